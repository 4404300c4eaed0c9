//! Finds the live fields that make a valid manifest invalid as an update, such as a port that Git has renumbered.
//!
//! An error's paths index a merged object that the agent never sees, and may name only one side of a conflict. So they
//! only narrow the search, and dry runs decide: nothing is removed unless that makes the update valid.

use serde_json::Value;

use super::operation::ApplyOperation;
use crate::{
    drift::leftovers::{Leftover, MergedObject},
    kubernetes::{ApiError, PatchType},
};

impl ApplyOperation {
    /// Returns a minimal set of leftovers without which `body`, which was rejected with `error`, can be applied to
    /// `live`. It is empty if `error` has another cause. Writes nothing.
    pub(super) async fn find_blocking_fields(
        &self,
        error: &ApiError,
        body: &Value,
        live: &Value,
    ) -> Result<Vec<Leftover>, ApiError> {
        // Data that others have stored is not removed to meet a size limit.
        if error.is_already_allocated() || error.causes.iter().any(|cause| cause.reason == "FieldValueTooLong") {
            return Ok(Vec::new());
        }
        let merged = MergedObject::new(body, live, self.create_dry_run_copy(body, live).await.as_ref());
        let is_removable = |leftover: &&Leftover| {
            // A policy's objection to a field is for the field's owner to resolve.
            !(error.get_denial_message().is_some() && leftover.has_active_owner)
                && !self.is_pointer_ignored(&leftover.pointer, live)
        };
        let paths: Vec<_> = error.causes.iter().map(|cause| parse_field_names(&cause.field)).collect();
        let mut previous_count = 0;
        // Start at the fields that the error names, and widen the scope up to the whole object.
        for distance in 0..=paths.iter().map(Vec::len).max().unwrap_or(0) {
            let is_in_scope = |leftover: &&Leftover| {
                paths.is_empty()
                    || paths.iter().any(|names| leftover.is_below(&names[..names.len().saturating_sub(distance)]))
            };
            let candidates: Vec<_> = merged.leftovers.iter().filter(is_removable).filter(is_in_scope).collect();
            let is_wider = std::mem::replace(&mut previous_count, candidates.len()) < candidates.len();
            if is_wider && self.is_valid_without(&merged, live, &candidates).await? {
                return self.minimize_removals(&merged, live, candidates).await;
            }
        }
        Ok(Vec::new())
    }

    /// Bisects `removed`, without which the update is valid, to keep each leftover that can stay.
    async fn minimize_removals(
        &self,
        merged: &MergedObject,
        live: &Value,
        mut removed: Vec<&Leftover>,
    ) -> Result<Vec<Leftover>, ApiError> {
        // One leftover may need another, as a mount needs its volume, so passes repeat until one changes nothing.
        loop {
            let initial_count = removed.len();
            let mut groups = vec![removed.clone()];
            while let Some(mut group) = groups.pop() {
                let remaining: Vec<_> = removed.iter().copied().filter(|field| !group.contains(field)).collect();
                if self.is_valid_without(merged, live, &remaining).await? {
                    removed = remaining;
                } else if group.len() > 1 {
                    groups.extend([group.split_off(group.len() / 2), group]);
                }
            }
            if removed.len() == initial_count || removed.len() <= 1 {
                return Ok(removed.into_iter().cloned().collect());
            }
        }
    }

    async fn is_valid_without(
        &self,
        merged: &MergedObject,
        live: &Value,
        removed: &[&Leftover],
    ) -> Result<bool, ApiError> {
        self.is_patch_accepted(&merged.build_patch(live, removed)).await
    }

    /// Dry-runs the JSON Patch `patch`. Fails unless the API server either accepts or rejects the resulting object.
    pub(super) async fn is_patch_accepted(&self, patch: &Value) -> Result<bool, ApiError> {
        match self.api.patch(&self.get_path(), PatchType::JsonDryRun, patch).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_rejection() || error.is_permanent => Ok(false),
            Err(error) => Err(error),
        }
    }
}

/// Splits a path such as `spec.ports[1].name` into field names, without indexes and map keys.
fn parse_field_names(path: &str) -> Vec<&str> {
    let outside_brackets = path.split(['[', ']']).step_by(2);
    outside_brackets.flat_map(|part| part.split('.')).filter(|name| !name.is_empty()).collect()
}
