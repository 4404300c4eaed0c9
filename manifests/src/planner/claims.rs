//! Lets an App with `interpret` claim the files that no build reads. Flux and Argo CD ignore such files, so their
//! repositories have many: unused overlays, scripts' settings, machine configuration.

use std::{collections::BTreeSet, sync::Arc};

use muster_object::ObjectKey;

use super::{Planner, apps::AppCandidate};
use crate::{
    HashSet, LoadedModel, SourceFile, SourceTree, app::FileOwnership, diagnostics::PendingDiagnostics, loaded::Listing,
    model::Item, yaml,
};

/// The top-level directory or file that contains `path`.
fn get_top_level_entry(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
}

/// Whether a top-level file among `listed` has an App with `interpret`, and the kustomization at the root does not read
/// that file. The kustomization is then the other tool's, and does not replace the files.
pub(super) fn has_top_level_interpreter(files: &dyn SourceTree, listed: &[SourceFile]) -> bool {
    let has_interpreter = |file: &&SourceFile| {
        let documents = files.load_file(file).ok().and_then(|bytes| yaml::from_slice(&bytes).ok());
        documents.into_iter().flatten().any(|document| {
            document["kind"] == "App" && document["spec"]["interpret"].as_array().is_some_and(|tools| !tools.is_empty())
        })
    };
    let mut app_files = listed.iter().filter(|file| !file.path.contains('/')).filter(has_interpreter);
    app_files.any(|file| !files.list_build_inputs(".").iter().any(|path| **path == *file.path))
}

impl AppCandidate {
    /// Whether it is an App with `interpret` whose directory is in the fleet repository.
    fn claims_remaining_files(&self) -> bool {
        self.app.is_interpreting() && self.app.as_declared().is_some_and(|app| app.template.build.source.is_none())
    }
}

impl Planner {
    /// Adds every file to `ownership`, except in the top-level directories with plain manifests that a policy places.
    /// Call after adding the paths that builds read.
    pub(super) fn claim_remaining_files<'a>(
        &self,
        candidates: &'a [AppCandidate],
        listing: &Listing,
        ownership: &mut FileOwnership<'a>,
    ) {
        let roots: Vec<_> = candidates.iter().filter(|candidate| candidate.claims_remaining_files()).collect();
        if roots.is_empty() {
            return;
        }
        let plain_entries = self.find_plain_entries(ownership);
        let paths = (self.files.keys().map(|path| &**path))
            .chain(ownership.list_markers())
            .chain(listing.unreadable.iter().map(|error| error.path.as_str()));
        let paths: Vec<_> = paths.filter(|path| !plain_entries.contains(get_top_level_entry(path))).collect();
        for root in roots {
            let to_claim = |path: &str| match &root.guardrails[..] {
                [] => Some(get_top_level_entry(path).to_owned()),
                guardrails => {
                    guardrails.iter().all(|guardrail| guardrail.paths.is_match(path)).then(|| path.to_owned())
                }
            };
            ownership.add_paths(&BTreeSet::from_iter(paths.iter().copied().filter_map(to_claim)), &root.guardrails);
        }
    }

    /// The top-level entries with an unowned object that a propagation policy selects, or that such an object needs.
    fn find_plain_entries(&self, ownership: &FileOwnership) -> HashSet<&str> {
        let mut policies = Vec::new();
        let mut objects = Vec::new();
        for (path, cached) in &self.files {
            for declared in &cached.parsed.items {
                match &declared.item {
                    Item::Propagation(policy) => policies.push(policy),
                    Item::Object(object) if object.get_direct_placement().is_none() && !ownership.is_owned(path) => {
                        objects.push((get_top_level_entry(path), object));
                    }
                    _ => {}
                }
            }
        }
        let mut keys = HashSet::default();
        for (_, object) in &objects {
            if policies.iter().any(|policy| policy.scope.rank(object.subject()).is_some()) {
                keys.extend(object.references.iter().cloned());
                keys.extend([object.key.clone(), ObjectKey::for_namespace(object.key.namespace())]);
            }
        }
        objects.iter().filter(|(_, object)| keys.contains(&object.key)).map(|(entry, _)| *entry).collect()
    }

    /// Returns the errors of the claimed files that had plain objects in `previous`. Such an error hides the objects that
    /// kept the file's directory from being claimed, and they would be pruned.
    pub(super) fn find_hidden_errors(
        &self,
        candidates: &[AppCandidate],
        owned_files: &BTreeSet<Arc<str>>,
        previous: &LoadedModel,
    ) -> PendingDiagnostics {
        let mut problems = PendingDiagnostics::default();
        if candidates.iter().any(AppCandidate::claims_remaining_files) {
            let plain_objects = previous.objects.iter().filter(|guarded| guarded.object.app.is_none());
            let paths: BTreeSet<_> = plain_objects.map(|guarded| guarded.object.location.path()).collect();
            for path in paths.into_iter().filter(|path| owned_files.contains(*path)) {
                problems.extend(&self.files[path].parsed.problems.clone().into_errors());
            }
        }
        problems
    }
}
