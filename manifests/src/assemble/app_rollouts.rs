//! Builds the Rollout that the policies of each child App imply.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::Digest;

use crate::{
    ClusterSet, HashMap,
    diagnostics::PendingDiagnostics,
    model::{
        GuardedObject, Model, PolicyMeta,
        child_policies::{DeployedApp, ScheduleSpec},
        rollout::{AppGates, ParentApproval, Rollout, Stage},
    },
    select::PolicyScope,
};

/// The name of the only stage of an App whose objects no declared Rollout selects.
const STAGE_NAME: &str = "sync";

/// Returns the implied Rollouts by App id. Each has the stages of the declared Rollout that selects the App's objects.
pub(super) fn build_app_rollouts(model: &Model, problems: &mut PendingDiagnostics) -> BTreeMap<Arc<str>, Arc<Rollout>> {
    let gated: Vec<_> =
        model.deployed_apps.values().filter_map(|deployed| Some((deployed, build_gates(model, deployed)?))).collect();
    let declared_rollouts = if gated.is_empty() { HashMap::default() } else { list_declared_rollouts(model) };
    let build_rollout = |(deployed, mut gates): (&DeployedApp, AppGates)| {
        let app = &deployed.app;
        let declared = declared_rollouts.get(&app.id).map_or(&[][..], Vec::as_slice);
        if let [first, second, ..] = declared {
            let (first, second) = (first.key(), second.key());
            let message = format!(
                "{first} and {second} select objects of App {}, whose changes are released together; all of them pass \
                 the stages of {first}",
                app.id
            );
            problems.warn(app.meta.location.clone(), message).attribute_to_apps([&app.id]);
        }
        let declared = declared.first();
        gates.has_declared_stages = declared.is_some();
        let create_stages = || vec![Stage { name: STAGE_NAME.into(), ..Stage::default() }];
        let rollout = Rollout {
            meta: PolicyMeta { location: app.meta.location.clone(), key: AppGates::build_rollout_key(&app.id) },
            scope: PolicyScope::default(),
            apps: Vec::new(),
            gates: Some(gates),
            stages: declared.map_or_else(create_stages, |declared| declared.stages.clone()),
            rolls_back: declared.is_some_and(|declared| declared.rolls_back),
            rules_digest: declared.map(|declared| declared.rules_digest).unwrap_or_default(),
        };
        (app.id.clone(), Arc::new(rollout))
    };
    gated.into_iter().map(build_rollout).collect()
}

/// Lists by App the declared Rollouts that select one of its objects.
fn list_declared_rollouts(model: &Model) -> HashMap<&Arc<str>, Vec<Arc<Rollout>>> {
    let mut rollouts_by_app: HashMap<_, Vec<_>> = HashMap::default();
    for GuardedObject { object, .. } in model.objects.iter().filter(|_| !model.rollouts().is_empty()) {
        let Some(app) = object.app_id() else { continue };
        let known = rollouts_by_app.entry(app).or_default();
        for rollout in model.list_selecting_rollouts(object) {
            if !known.iter().any(|other| Arc::ptr_eq(other, &rollout)) {
                known.push(rollout);
            }
        }
    }
    rollouts_by_app
}

/// Returns `None` if no change of `deployed` waits. Where its clusters have different gates, all of those apply to each
/// cluster that has any.
fn build_gates(model: &Model, deployed: &DeployedApp) -> Option<AppGates> {
    let parent_approval = find_parent_approval(model, deployed);
    let specs = deployed.specs.iter().filter(|(spec, _)| parent_approval.is_some() || spec.policies.has_gates());
    let specs: Vec<_> = specs.filter(|(spec, _)| spec.build.is_some()).collect();
    if specs.is_empty() {
        return None;
    }
    let list_policies = || specs.iter().map(|(spec, _)| &spec.policies);
    let mut schedules: Vec<&ScheduleSpec> = Vec::new();
    for schedule in list_policies().flat_map(|policies| &policies.schedules) {
        if !schedules.contains(&schedule) {
            schedules.push(schedule);
        }
    }
    Some(AppGates {
        app: deployed.app.id.clone(),
        clusters: ClusterSet::union(specs.iter().map(|(_, clusters)| clusters)),
        approval_cause: list_policies().find_map(|policies| policies.approval_cause.clone()),
        parent_approval,
        step: list_policies().filter_map(|policies| policies.step.clone()).max_by_key(|step| step.number),
        schedules: schedules.into_iter().map(ScheduleSpec::to_schedule).collect(),
        has_declared_stages: false,
    })
}

fn find_parent_approval(model: &Model, deployed: &DeployedApp) -> Option<ParentApproval> {
    let needs_approval =
        |ancestor: &&DeployedApp| ancestor.specs.iter().any(|(spec, _)| spec.policies.approval_cause.is_some());
    let parent = model.list_ancestry(&deployed.app.id).into_iter().skip(1).find(needs_approval)?;
    let builds = deployed.specs.iter().map(|(spec, _)| serde_json::to_string(&spec.build).unwrap_or_default());
    let builds: std::collections::BTreeSet<_> = builds.collect();
    Some(ParentApproval { parent: parent.app.id.clone(), declaration_digest: Digest::hash_parts(builds) })
}
