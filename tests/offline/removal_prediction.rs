//! `muster diff` predicts the prune decisions that an agent's inventory makes from the hub's updates.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ed25519_dalek::SigningKey;
use muster_agent::Inventory;
use muster_hub::publication::{BundleHasher, PlacementIndex, Publication};
use muster_manifests::{OverrideApplier, Plan, Planner, ReplicaOverrides};
use muster_object::{Digest, ObjectKey, prune::HoldReason};
use muster_protocol::agent::{
    bundle::{Bundle, BundleUpdate},
    directives::Attachments,
    signing::BundleHeader,
};
use muster_source::Snapshot;
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::support::*;

/// By cluster and object: `deleted`, `kept`, or the reason for the hold.
type Outcomes = BTreeMap<(String, ObjectKey), String>;

const TAINTS: [&str; 2] = ["{key: gpu, effect: NoSchedule}", "{key: spot, effect: NoSchedule}"];
const OBJECT_COUNT: usize = 16;

#[derive(Clone, Debug)]
struct Repository {
    /// Indices into `TAINTS`, for cluster `a`.
    taints: Vec<usize>,
    /// The zone of cluster `b`.
    zone: &'static str,
    /// The policy's affinity groups, in order. With none, there is no policy.
    groups: Vec<&'static str>,
    /// Bit masks over the objects of `format_objects`.
    plain_objects: u16,
    app_objects: u16,
    /// The App's `spec`, apart from its path. With none, its files are plain manifests.
    app_spec: Option<&'static str>,
    has_namespace: bool,
    /// Objects on every cluster that no change touches.
    constant_count: usize,
}

/// `prefix` is empty or `namespace/`.
fn format_objects(prefix: &str, mask: u16) -> String {
    let format_item = |index: usize| {
        let id = format!("{prefix}item-{index}");
        let format_config_map = |id: &str| format_object("v1", "ConfigMap", id, "");
        match index {
            0 => format_deployment(&format!("{prefix}web"), 2),
            1 => format_with_spec(
                "apps/v1",
                "StatefulSet",
                &id,
                &(format_workload_spec(1, "") + ", volumeClaimTemplates: [{}]"),
            ),
            2 | 3 => format_with_spec("v1", "Service", &id, "type: LoadBalancer, ports: [{port: 80}]"),
            4 => format_object("example.com/v1", "Bucket", &format!("{id}, finalizers: [example.com/cleanup]"), ""),
            5 => format_config_map(&format!("{prefix}settings-7b2f9c8d4h")),
            6 => format_config_map(&format!("{prefix}settings-5g6k8m9t2c")),
            7 => format_config_map(&format!("{id}, annotations: {{muster.dev/prune: allow}}")),
            8 => format_config_map(&format!("{id}, annotations: {{muster.dev/prune: keep}}")),
            _ => format_config_map(&id),
        }
    };
    (0..OBJECT_COUNT).filter(|index| mask & (1 << index) != 0).map(format_item).collect()
}

impl Repository {
    fn write_files(&self, checkout: &Checkout) {
        let taints: Vec<_> = self.taints.iter().map(|index| TAINTS[*index]).collect();
        let specs = [format!("taints: [{}]", taints.join(", ")), format!("zones: [{}]", self.zone)];
        checkout.write("clusters.yaml", format_fleet_with([&specs[0], &specs[1], ""]));

        let groups: Vec<_> =
            self.groups.iter().map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}")).collect();
        let kinds =
            ["apps/v1 Deployment", "apps/v1 StatefulSet", "v1 Service", "v1 ConfigMap", "example.com/v1 Bucket"];
        let selectors = kinds.map(|kind| format!("{{apiVersion: {}}}", kind.replace(' ', ", kind: "))).join(", ");
        let placement =
            format!("clusterTolerations: [{{operator: Exists}}], clusterAffinities: [{}]", groups.join(", "));
        let spec = format!("resourceSelectors: [{selectors}], placement: {{{placement}}}");
        let policy = (!groups.is_empty()).then(|| format_with_spec(KARMADA, "PropagationPolicy", "shop/all", &spec));
        checkout.write("shop.yaml", policy.unwrap_or_default() + &format_objects("shop/", self.plain_objects));

        let namespace = self.has_namespace.then(|| format_object("v1", "Namespace", "store", ""));
        let app = self.app_spec.map(|spec| format_native("App", "store", &format!("path: store, {spec}")));
        checkout.write("app.yaml", app.unwrap_or_default() + &namespace.unwrap_or_default());
        checkout.write("store/objects.yaml", format_objects("", self.app_objects));

        let format_constant =
            |index| format_federated("Secret", &format!("base/key-{index}"), "placement: {clusterSelector: {}}");
        checkout.write("base.yaml", (0..self.constant_count).map(format_constant).collect::<String>());
    }
}

/// A value before and after a commit, which changes it with `probability`.
fn generate_change<T: Clone + std::fmt::Debug>(
    values: impl Strategy<Value = T> + Clone,
    probability: f64,
) -> impl Strategy<Value = [T; 2]> {
    (values.clone(), prop::option::weighted(probability, values))
        .prop_map(|(before, after)| [before.clone(), after.unwrap_or(before)])
}

fn generate_commit() -> impl Strategy<Value = [Repository; 2]> {
    let masks = || prop_oneof![Just(0), Just(u16::MAX), any::<u16>()];
    let app_specs = select(vec![
        Some("namespace: store"),
        Some("namespace: store"),
        Some("namespace: market"),
        Some("namespace: store, clusters: {clusterNames: [b]}"),
        None,
    ]);
    let changes = (
        generate_change(select(vec![vec![0, 1], vec![1, 0], vec![0, 1], vec![1, 0], vec![0]]), 0.5),
        generate_change(select(vec!["east", "west"]), 0.2),
        generate_change(select(vec![vec!["a", "b"], vec!["b", "a"], vec!["c"], vec![]]), 0.5),
        generate_change(masks(), 0.4),
        generate_change(masks(), 0.8),
        generate_change(app_specs, 0.4),
        select(vec![[true, false], [true, true], [false, false]]),
        select(vec![0, 3, 70, 70]),
    );
    changes.prop_map(|(taints, zone, groups, plain_objects, app_objects, app_spec, has_namespace, constant_count)| {
        [0, 1].map(|index| Repository {
            taints: taints[index].clone(),
            zone: zone[index],
            groups: groups[index].clone(),
            plain_objects: plain_objects[index],
            app_objects: app_objects[index],
            app_spec: app_spec[index],
            has_namespace: has_namespace[index],
            constant_count,
        })
    })
}

/// The hub's last publication, and each agent's bundle and inventory.
#[derive(Default)]
struct Simulation {
    key_seed: u8,
    hub_id: Option<Digest>,
    publication: Option<Publication>,
    agents: BTreeMap<String, (Option<Bundle>, Inventory)>,
}

impl Simulation {
    fn publish(&mut self, plan: &Plan) {
        let signing_key = SigningKey::from_bytes(&[self.key_seed; 32]);
        let base = self.publication.take();
        let publication = Publication {
            sequence: base.as_ref().map_or(1, |base| base.sequence + 1),
            revision: "".into(),
            fleet: plan.fleet().clone(),
            resources: plan.resources().to_vec(),
            digests: BundleHasher::default().compute_digests(plan.fleet(), plan.resources()),
            pinned: Vec::new(),
        };
        let index = PlacementIndex::new(plan, &publication, None);
        for (id, cluster) in plan.fleet().ids().zip(plan.fleet().clusters()) {
            let (difference, attachments) = publication.build_update(plan, &index, base.as_ref(), id, base.is_none());
            let attachments =
                serde_json::value::to_raw_value(&Attachments { hub_id: self.hub_id, ..attachments }).unwrap();
            let statement = BundleHeader {
                cluster: cluster.name.clone(),
                sequence: publication.sequence,
                commit: "".into(),
                digest: publication.digests[id.index()],
                attachments: Digest::hash_bytes(attachments.get()),
            };
            let (bundle, inventory) = self.agents.entry(cluster.name.clone()).or_default();
            for entry in &difference.put {
                inventory.record_item(entry, &entry.parse_sync_options().unwrap(), "v1");
            }
            let update = BundleUpdate {
                signed: statement.sign(&signing_key),
                base: base.as_ref().and_then(|base| base.find_digest(&cluster.name)),
                profile: cluster.compute_profile_digest(),
                put: difference.put,
                remove: difference.remove,
                attachments,
            };
            let accepted = Bundle::accept(bundle.as_ref(), update, &cluster.name, &(&signing_key).into()).unwrap();
            inventory.decide_removals(bundle.insert(accepted));
            // Simulates a restart.
            *inventory = serde_json::from_value(json!(inventory)).unwrap();
        }
        self.publication = Some(publication);
    }

    /// The prune decisions for the declared objects of `plan`.
    fn list_outcomes(&self, plan: &Plan) -> Outcomes {
        let mut outcomes = Outcomes::new();
        for (cluster, (_, inventory)) in &self.agents {
            let stored = json!(inventory);
            for (row, _) in plan.bundle(plan.fleet().id(cluster).unwrap()).filter(|(row, _)| !row.is_implied()) {
                let outcome = match &stored["objects"][row.key().as_str()]["removal"]["fate"] {
                    Value::Null => continue,
                    fate if fate == "delete" => "deleted".into(),
                    fate if fate == "release" => "kept".into(),
                    fate => serde_json::from_value::<HoldReason>(fate["hold"].clone()).unwrap().to_string(),
                };
                outcomes.insert((cluster.clone(), row.key().clone()), outcome);
            }
        }
        outcomes
    }
}

fn plan_checkout(checkout: &Checkout) -> Arc<Plan> {
    let planned = Planner::default().plan_files(&Snapshot::open_directory(checkout.path()).unwrap());
    planned.unwrap_or_else(|diagnostics| panic!("{}", diagnostics.render(false)))
}

fn predict_outcomes(checkout: &Checkout) -> Outcomes {
    let report = checkout.run("diff . --base HEAD -o json").parse_json();
    let mut outcomes = Outcomes::new();
    for deletion in report["deletions"].as_array().unwrap() {
        let get_field = |name: &str| deletion[name].as_str().unwrap();
        let key = ObjectKey::new(get_field("group"), get_field("kind"), get_field("namespace"), get_field("name"));
        let outcome = if get_field("outcome") == "held" { get_field("reason") } else { get_field("outcome") };
        for cluster in deletion["clusters"].as_array().unwrap() {
            outcomes.insert((cluster.as_str().unwrap().into(), key.clone()), outcome.into());
        }
    }
    outcomes
}

/// `after` during a gradual migration: `shop/web` still runs wherever `before` places it.
fn plan_migration(before: &Plan, after: &Plan) -> Plan {
    let key = ObjectKey::new("apps", "Deployment", "shop", "web");
    let shares = before.find_resource(&key).into_iter().flat_map(|row| row.iter_placements());
    let shares =
        shares.map(|(id, variant)| (before.fleet().cluster(id).name.clone(), variant.share.unwrap())).collect();
    OverrideApplier::default().apply(after, &ReplicaOverrides { shares: [(key, shares)].into() })
}

#[test]
fn diff_and_the_agent_agree_on_every_removal_of_a_random_commit() {
    let config = Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let seen_outcomes = std::cell::RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&generate_commit(), |[before, after]| {
        let checkout = Checkout::from_files(&[]);
        before.write_files(&checkout);
        checkout.commit();
        let before = plan_checkout(&checkout);
        after.write_files(&checkout);
        let after = plan_checkout(&checkout);
        let predicted = predict_outcomes(&checkout);
        let paced = plan_migration(&before, &after);
        for plans in [&[&*before, &after][..], &[&before, &paced, &after]] {
            let mut simulation = Simulation::default();
            for plan in plans {
                simulation.publish(plan);
            }
            prop_assert_eq!(&simulation.list_outcomes(&before), &predicted, "in {} bundles", plans.len());
        }
        seen_outcomes.borrow_mut().extend(predicted.into_values());
        Ok(())
    });
    result.unwrap();
    // `deleted`, `kept`, and every reason but `Marked`, `Unbuilt` and `OtherHub`.
    assert_eq!(seen_outcomes.borrow().len(), 12, "{seen_outcomes:#?}");
}

fn create_repository(groups: &[&'static str]) -> Repository {
    Repository {
        taints: vec![0, 1],
        zone: "east",
        groups: groups.to_vec(),
        plain_objects: 0b1111_1110_0000_0001,
        app_objects: 1,
        app_spec: Some("namespace: store"),
        has_namespace: false,
        constant_count: 0,
    }
}

fn plan_repository(repository: &Repository) -> Arc<Plan> {
    let checkout = Checkout::from_files(&[]);
    repository.write_files(&checkout);
    plan_checkout(&checkout)
}

#[test]
fn a_hub_is_identified_by_its_id_and_only_without_one_by_its_key() {
    let before = plan_repository(&create_repository(&["a"]));
    let after = plan_repository(&Repository { plain_objects: 0b0111_1110_0000_0001, ..create_repository(&["a"]) });
    let held = HoldReason::OtherHub.to_string();
    for (hubs, expected) in [
        ([(Some("first"), 1), (Some("first"), 2)], "deleted"),
        ([(Some("first"), 1), (Some("second"), 2)], &held),
        ([(None, 1), (Some("first"), 1)], "deleted"),
        ([(None, 1), (Some("second"), 2)], &held),
    ] {
        let mut simulation = Simulation::default();
        for ((hub_id, key_seed), plan) in hubs.into_iter().zip([&before, &after]) {
            simulation.hub_id = hub_id.map(Digest::hash_bytes);
            simulation.key_seed = key_seed;
            simulation.publish(plan);
        }
        assert_eq!(Vec::from_iter(simulation.list_outcomes(&before).into_values()), [expected], "{hubs:?}");
    }
}

#[test]
fn a_failback_is_exempt_from_the_mass_rule_only_if_git_never_placed_the_objects_on_the_standby() {
    let [a_first, b_first] = [["a", "b"], ["b", "a"]].map(|groups| plan_repository(&create_repository(&groups)));
    let failed_over = plan_migration(&b_first, &a_first);
    let held = HoldReason::Mass.to_string();
    let histories: [(&[&Plan], &str); 3] = [
        (&[&a_first, &failed_over, &a_first], "deleted"),
        (&[&a_first, &failed_over, &b_first, &failed_over, &a_first], &held),
        (&[&b_first, &a_first, &failed_over, &a_first], &held),
    ];
    for (index, (plans, expected)) in histories.into_iter().enumerate() {
        let mut simulation = Simulation::default();
        for plan in plans {
            simulation.publish(plan);
        }
        assert_eq!(Vec::from_iter(simulation.list_outcomes(&b_first).into_values()), [expected; 8], "history {index}");
    }
}

#[test]
fn reordered_taints_hold_nothing_and_the_objects_of_a_deleted_app_file_are_held() {
    let checkout = Checkout::from_files(&[]);
    let before = create_repository(&["a"]);
    before.write_files(&checkout);
    checkout.commit();
    Repository { taints: vec![1, 0], plain_objects: 0b0111_1110_0000_0001, app_spec: None, ..before }
        .write_files(&checkout);
    assert_contains(checkout.run("check .").stderr, "its removal waits for approval");
    let report = checkout.run("diff . --base HEAD").stdout;
    assert_contains(&report, "- ConfigMap shop/item-15 from a\n");
    assert_contains(&report, "! Deployment store/web from a, b, c: HELD for approval, because it is still in Git");
}

#[test]
fn the_autoscalers_of_a_drained_cluster_are_deleted_without_approval() {
    let names: Vec<_> = (0..12).map(|index| format!("web-{index}")).collect();
    let workloads = names.iter().map(|name| format_deployment(name, 2) + &format_autoscaler(name, 2, 10)).collect();
    let healthy = plan_files(&[format_fleet(), format_placement(&format_weights(&[("a", 1), ("b", 1)])), workloads]).0;
    let drained_shares = BTreeMap::from([("a".to_owned(), 0.into()), ("b".to_owned(), 2.into())]);
    let keys = names.iter().map(|name| ObjectKey::new("apps", "Deployment", "default", name));
    let decisions = ReplicaOverrides { shares: keys.map(|key| (key, drained_shares.clone())).collect() };
    let mut simulation = Simulation::default();
    simulation.publish(&healthy);
    simulation.publish(&OverrideApplier::default().apply(&healthy, &decisions));
    assert_eq!(Vec::from_iter(simulation.list_outcomes(&healthy).into_values()), ["deleted"; 12]);
}
