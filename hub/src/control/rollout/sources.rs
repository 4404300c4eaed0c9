//! Which sources' versions a rollout stages.

use std::collections::{BTreeMap, BTreeSet};

use muster_manifests::Plan;
use muster_object::ObjectKey;
use muster_protocol::api::{SourceUpdate, describe_change};

use super::RolloutState;
use crate::control::StageInput;

/// Lists the sources of the Apps that own `objects`, if those Apps use another version in `new` than in `old`.
/// With `app`, lists only the sources of that App.
pub fn list_source_updates<'a>(
    app: Option<&str>,
    objects: impl Iterator<Item = &'a ObjectKey>,
    old: &Plan,
    new: &Plan,
) -> Vec<SourceUpdate> {
    let (old, new) = (old.model(), new.model());
    let owners = objects.flat_map(|key| new.iter_owning_apps(key).chain(old.iter_owning_apps(key)));
    let names: BTreeSet<&str> = app.map_or_else(|| owners.map(|name| &**name).collect(), |app| [app].into());
    let mut updates = BTreeMap::new();
    for app in names.into_iter().filter_map(|name| new.find_app(name)) {
        for (source, version) in app.list_source_versions() {
            let previous = old.find_app(&app.name).and_then(|app| app.find_source_version(source));
            if previous != Some(version) {
                let from = previous.map(ToString::to_string);
                updates.insert(source, SourceUpdate { source: source.to_string(), from, to: version.to_string() });
            }
        }
    }
    updates.into_values().collect()
}

impl RolloutState {
    /// Lists the updates since the last completed content.
    pub(super) fn list_source_updates(&self, input: &StageInput) -> Vec<SourceUpdate> {
        list_source_updates(
            self.app.as_deref(),
            self.objects.keys(),
            &input.plans[&self.versions[0].revision],
            &input.planned.plan,
        )
    }

    /// Names the change that is being rolled out. `updates` are those of [`Self::list_source_updates`].
    pub(super) fn describe_target(&self, updates: &[SourceUpdate]) -> String {
        describe_change(self.versions[0].revision.get_commit(), self.target.get_commit(), updates)
    }

    /// Names the last completed content.
    pub(super) fn describe_completed(&self, updates: &[SourceUpdate]) -> String {
        if self.versions[0].revision.is_null() {
            return "the state before its creation".into();
        }
        let commit = self.versions[0].revision.get_commit();
        let reverse = |update: &SourceUpdate| {
            Some(SourceUpdate { source: update.source.clone(), from: None, to: update.from.clone()? })
        };
        match &updates.iter().filter_map(reverse).collect::<Vec<_>>()[..] {
            [] => format!("{commit:.8}"),
            reversed => describe_change(self.target.get_commit(), commit, reversed),
        }
    }
}
