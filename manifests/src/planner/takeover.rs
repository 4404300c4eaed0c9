//! Rejects a commit that hides plain manifests in a kustomization while an App fails.
//!
//! The inputs of a failing App are unknown, so one of its bases cannot be told from an unused kustomization. Objects
//! hidden in either would be pruned from the clusters that the App does not select.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::apps::AppCandidate;
use crate::LoadedModel;
use crate::diagnostics::PendingDiagnostics;
use crate::model::Object;

/// Reports the plain objects of `previous` whose files are in `owned_files` but are read by no working App.
pub(super) fn find_hidden_objects(
    candidates: &[AppCandidate],
    owned_files: &BTreeSet<Arc<str>>,
    model: &LoadedModel,
    previous: &LoadedModel,
) -> PendingDiagnostics {
    let mut problems = PendingDiagnostics::default();
    let failing = candidates.iter().find_map(|candidate| Some((&candidate.app.meta, candidate.get_error()?)));
    let Some((app, error)) = failing else { return problems };
    let working_outputs = || {
        let working = candidates
            .iter()
            .filter(|candidate| candidate.last_good.as_ref().is_none_or(|fallback| fallback.is_partial));
        working.filter_map(AppCandidate::get_output)
    };
    let is_hidden = |object: &Object| {
        let path = object.location.path();
        object.app.is_none()
            && owned_files.contains(path)
            && model.find_objects(&object.key).iter().all(|guarded| guarded.object.app.is_some())
            && !working_outputs().any(|output| output.input_paths.contains(&**path))
    };
    let hidden = previous.objects.iter().filter(|guarded| is_hidden(&guarded.object));
    let (tenant_objects, other_objects): (Vec<_>, Vec<_>) =
        hidden.partition(|guarded| guarded.guardrails.iter().any(|guardrail| guardrail.is_tenant()));
    // The failing App can be another tenant's, so these errors do not name it.
    for object in tenant_objects.iter().map(|guarded| &guarded.object) {
        let message = format!("the commit makes {} part of a directory that no working App builds", object.key);
        problems.error(object.location.clone(), message);
    }
    if let Some(key) = other_objects.first().map(|guarded| &guarded.object.key) {
        let cause = error.lines().next().unwrap_or_default();
        let message =
            format!("{} fails, and the commit makes {key} part of a directory that no App builds: {cause}", app.key);
        problems.error(app.location.clone(), message);
    }
    problems
}
