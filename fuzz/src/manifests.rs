//! Manifests and policies, from bytes to a plan.

use std::{cell::RefCell, sync::Arc};

use muster_manifests::{ClusterSet, Diagnostics, Plan, Planner, Severity, explain_without, yaml};
use muster_object::ObjectKey;

use crate::read_files;

/// Returns the seeds, each a whole repository in one file.
pub fn list_seeds() -> Vec<Vec<u8>> {
    let examples = ["active-active", "active-passive", "burst", "dns", "rollout"];
    let examples = examples.map(|name| read_files(&format!("examples/{name}")).join(&b"---\n"[..]));
    let starter = read_files("src/commands/local/starter");
    let starters = starter[1..].iter().map(|dialect| [&starter[0][..], b"---\n", dialect].concat());
    read_files("fuzz/seeds/plan").into_iter().chain(examples).chain(starters).collect()
}

fn is_valid_line_number(input: &[u8], line: u32) -> bool {
    (1..=1 + input.iter().filter(|byte| b"\r\n".contains(byte)).count()).contains(&(line as usize))
}

/// Checks that parsed YAML round-trips, and that an error has a valid line number.
pub fn check_yaml(input: &[u8]) -> bool {
    let read = yaml::from_slice(input).inspect_err(|error| assert!(is_valid_line_number(input, error.line), "{error}"));
    for document in read.iter().flatten() {
        let printed = yaml::to_string(document);
        assert_eq!(yaml::from_slice(printed.as_bytes()).as_deref(), Ok(std::slice::from_ref(document)), "{printed}");
    }
    read.is_ok()
}

thread_local! {
/// A planner whose caches have every earlier input, as a hub's have every earlier commit.
    static WARM_PLANNER: RefCell<Planner> = RefCell::default();
}

const FILE: &str = "fleet.yaml";

/// Checks that a warm and a new planner agree, and that every diagnostic has a valid location.
pub fn check_plan(input: &[u8]) -> bool {
    let files = vec![(FILE, input)];
    let fresh = Planner::default().plan_files(&files);
    let warm = WARM_PLANNER.with_borrow_mut(|planner| planner.plan_files(&files));
    let summarize = |planned: &Result<Arc<Plan>, Diagnostics>| match planned {
        Ok(plan) => (
            plan.resources().iter().map(|resource| resource.variants().to_vec()).collect(),
            plan.warnings().to_string(),
        ),
        Err(errors) => (Vec::new(), errors.to_string()),
    };
    assert_eq!(summarize(&fresh), summarize(&warm));

    let diagnostics = fresh.as_ref().map_or_else(|errors| errors, |plan| plan.warnings());
    assert_eq!(fresh.is_ok(), diagnostics.count(Severity::Error) == 0, "{diagnostics}");
    for diagnostic in diagnostics {
        assert!(&*diagnostic.file == FILE && is_valid_line_number(input, diagnostic.line), "{diagnostic}");
    }
    let printed = diagnostics.render(false);
    assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
    fresh.inspect(|plan| assert_deliverable(plan)).is_ok()
}

/// Asserts that an agent can parse every object, that shares add up to the total, and that each resource can be explained.
fn assert_deliverable(plan: &Plan) {
    let lost: ClusterSet = plan.fleet().ids().take(1).collect();
    for resource in plan.resources() {
        for variant in resource.variants() {
            assert_eq!(ObjectKey::from_manifest(&variant.item.parse_object().unwrap()).as_ref(), Some(resource.key()));
            variant.item.parse_sync_options().unwrap();
        }
        assert_eq!(resource.key().as_str().parse::<ObjectKey>().unwrap(), *resource.key());
        if let Some(workload) =
            resource.workload().filter(|workload| workload.is_divided() && workload.total_max().is_none())
        {
            let placed: u64 = workload.list_shares().map(|(_, share)| u64::from(share.replicas)).sum();
            assert_eq!(placed + u64::from(workload.unplaced()), u64::from(workload.total()), "{}", resource.key());
        }
        let explained = explain_without(plan.model(), plan, resource.key(), &lost);
        assert_eq!(
            explained.clusters.iter().filter(|cluster| cluster.placed).count(),
            resource.iter_placements().count(),
            "{}",
            resource.key()
        );
    }
}
