//! Captures and restores a commit's parsed files. A model retains them as the fallback for its tenants.

use std::{collections::BTreeSet, sync::Arc};

use rayon::prelude::*;

use super::Planner;
use crate::{
    ContentId, HashSet,
    app::Layout,
    loaded::{HeldTenant, Listing, SourceSet},
    model::{Guardrail, Item},
    parse::ParsedFile,
};

pub(super) fn list_guardrails(file: &ParsedFile) -> impl Iterator<Item = &Arc<Guardrail>> {
    file.items.iter().filter_map(|declared| match &declared.item {
        Item::Guardrail(guardrail) => Some(guardrail),
        _ => None,
    })
}

impl SourceSet {
    pub(super) fn list_guardrails(&self) -> impl Iterator<Item = &Arc<Guardrail>> {
        self.files.values().flat_map(|cached| list_guardrails(&cached.parsed))
    }

    /// Every path with its content id, which is `None` if the file could not be loaded.
    pub(super) fn list_entries(&self) -> impl Iterator<Item = (&str, Option<ContentId>)> {
        (self.files.iter().map(|(path, cached)| (&**path, cached.id)))
            .chain(self.listing.markers.iter().map(|marker| (&*marker.path, Some(marker.id))))
            .chain(self.listing.unreadable.iter().map(|error| (error.path.as_str(), None)))
    }

    /// The paths that were added, removed or changed since `earlier`.
    pub(super) fn list_changed_paths<'a>(&'a self, earlier: &'a Self) -> BTreeSet<&'a str> {
        let entries: HashSet<_> = self.list_entries().collect();
        let earlier_entries: HashSet<_> = earlier.list_entries().collect();
        entries.symmetric_difference(&earlier_entries).map(|(path, _)| *path).collect()
    }
}

impl Planner {
    /// Call while the planner's files are those of `commit`, with no tenant held.
    pub(super) fn capture_sources(&self, commit: &str, listing: &Arc<Listing>) -> Arc<SourceSet> {
        Arc::new(SourceSet {
            commit: Some(commit.into()),
            files: self.files.clone(),
            kind_registry: self.kind_registry.clone(),
            listing: listing.clone(),
        })
    }

    /// Sets the planner's files to `sources`, with each held tenant's paths replaced by its last good files.
    pub(super) fn activate_sources(&mut self, sources: &SourceSet, held_tenants: &[HeldTenant]) -> Arc<Listing> {
        let mut listing =
            Listing { root_build_inputs: sources.listing.root_build_inputs.clone(), ..Listing::default() };
        self.files.clear();
        let last_good = held_tenants.iter().enumerate().map(|(index, tenant)| (Some(index), &*tenant.last_good));
        for (tenant_index, source_set) in last_good.chain([(None, sources)]) {
            let is_selected = |path: &str| {
                tenant_index.is_none_or(|index| held_tenants[index].contains_path(path))
                    && held_tenants.iter().position(|tenant| tenant.contains_path(path)) == tenant_index
            };
            let changed_kinds = self.kind_registry.list_changed_kinds(&source_set.kind_registry);
            let selected = source_set.files.par_iter().filter(|(path, _)| is_selected(path));
            let files: Vec<_> = selected
                .map(|(path, cached)| {
                    let is_valid = cached.parsed.used_kinds.is_disjoint(&changed_kinds);
                    (path.clone(), if is_valid { cached.clone() } else { cached.reparse(&self.kind_registry) })
                })
                .collect();
            self.files.extend(files);
            let Listing { markers, unreadable, .. } = &*source_set.listing;
            listing.markers.extend(markers.iter().filter(|marker| is_selected(&marker.path)).cloned());
            listing.unreadable.extend(unreadable.iter().filter(|error| is_selected(&error.path)).cloned());
        }
        listing.layout = Layout::from_markers(&listing.markers);
        Arc::new(listing)
    }
}
