//! Checks what policies refer to and select.

use std::sync::Arc;

use muster_object::ObjectKey;

use super::ModelBuilder;
use crate::{
    HashMap, HashSet,
    diagnostics::PendingDiagnostics,
    model::{DeclaredItem, GuardedObject, Model},
};

impl ModelBuilder {
    /// Rejects a propagation policy that requires an override policy which is not among `items_by_key`.
    pub(super) fn check_dependent_overrides(&mut self, items_by_key: &HashMap<&ObjectKey, &DeclaredItem>) {
        if self.model.is_partial {
            return;
        }
        for policy in self.model.propagation_policies.all() {
            for (location, required) in &policy.dependent_overrides {
                if !items_by_key.contains_key(required) {
                    let candidates = items_by_key
                        .keys()
                        .filter(|key| key.kind() == required.kind() && key.namespace() == required.namespace());
                    let message = format!("{} depends on {required}, which does not exist", policy.meta.key);
                    let problem = self.model.problems.error(location.clone(), message);
                    problem.suggest(required.name(), candidates.map(|key| key.name()));
                }
            }
        }
    }
}

/// Warns about each replica preference that is disabled or has no target.
pub(super) fn check_preferences(model: &Model, problems: &mut PendingDiagnostics) {
    for ((app, target), preference) in &model.preferences {
        let is_target = |GuardedObject { object, .. }: &GuardedObject| {
            object.get_direct_placement().is_some() && (app.is_none() || app.as_ref() == object.app_id())
        };
        let reason = if model.settings.are_preferences_disabled {
            "the KubeFedConfig disables SchedulerPreferences".to_owned()
        } else if !model.find_objects(target).iter().any(is_target) {
            format!("there is no Federated{target}")
        } else {
            continue;
        };
        let message = format!("this {} has no effect: {reason}", preference.meta.key.kind());
        problems.warn(preference.meta.location.clone(), message);
    }
}

/// Rejects an object that two Rollouts select, and warns about a Rollout that selects none.
pub(super) fn check_rollouts(model: &Model, problems: &mut PendingDiagnostics) {
    if model.rollouts().is_empty() {
        return;
    }
    let mut used_rollouts = HashSet::default();
    for GuardedObject { object, .. } in &model.objects {
        let rollouts = model.list_selecting_rollouts(object);
        if let [first, second, ..] = &rollouts[..] {
            let message = format!("{} is selected by both {} and {}", object.key, first.key(), second.key());
            problems
                .error(second.meta.location.join(second.scope.pointer), message)
                .attribute_to_apps(object.get_source_app_id())
                .help(format!("an object has at most one Rollout; the other is at {}", first.meta.location.origin()));
        }
        used_rollouts.extend(rollouts.iter().map(Arc::as_ptr));
    }
    if model.is_partial {
        return;
    }
    for rollout in model.rollouts().iter().filter(|rollout| !used_rollouts.contains(&Arc::as_ptr(rollout))) {
        problems
            .warn(rollout.meta.location.join(rollout.scope.pointer), format!("{} selects no object", rollout.key()));
    }
}
