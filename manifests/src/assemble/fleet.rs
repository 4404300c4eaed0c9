//! Builds the fleet from the declared clusters.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use super::ModelBuilder;
use crate::{
    Cluster, Fleet, HashSet, limits,
    model::{DeclaredItem, Item},
    parse::ParsedFile,
};

/// Returns the fleet that `files` declare, without reporting errors. Shares `previous` if it is equal.
pub(crate) fn collect_fleet<'a>(files: impl Iterator<Item = &'a ParsedFile>, previous: &Arc<Fleet>) -> Arc<Fleet> {
    let mut clusters = Vec::new();
    let mut keys = HashSet::default();
    let files: Vec<_> = files.collect();
    for declared in files.iter().flat_map(|file| &file.items) {
        if let Item::Cluster(cluster) = &declared.item
            && keys.insert(&declared.key)
        {
            clusters.push((&**cluster, declared));
        }
    }
    build_fleet(clusters, &list_path_variables(files), previous).unwrap_or_default()
}

/// The typed variables that the Apps in `files` have in paths and names.
pub(super) fn list_path_variables<'a>(files: impl IntoIterator<Item = &'a ParsedFile>) -> BTreeSet<&'a str> {
    let apps = files.into_iter().flat_map(|file| &file.apps);
    apps.filter_map(|app| app.as_declared()).flat_map(|app| &app.template.path_variables).map(String::as_str).collect()
}

/// Fails with the first declaration past the cluster limit.
fn build_fleet<'a>(
    mut clusters: Vec<(&Cluster, &'a DeclaredItem)>,
    path_variables: &BTreeSet<&str>,
    previous: &Arc<Fleet>,
) -> Result<Arc<Fleet>, &'a DeclaredItem> {
    if let Some(&(_, first_excess)) = clusters.get(limits::MAX_CLUSTERS) {
        return Err(first_excess);
    }
    clusters.sort_by_key(|(cluster, _)| &cluster.name);
    let sorted: Vec<_> = clusters.iter().map(|(cluster, _)| cluster.with_path_values(path_variables)).collect();
    if sorted.iter().map(|cluster| &**cluster).eq(previous.clusters()) {
        return Ok(previous.clone());
    }
    Ok(Arc::new(Fleet::new(sorted.into_iter().map(Cow::into_owned).collect())))
}

impl ModelBuilder {
    pub(super) fn set_fleet(
        &mut self,
        clusters: Vec<(&Cluster, &DeclaredItem)>,
        path_variables: &BTreeSet<&str>,
        previous: &Arc<Fleet>,
    ) {
        match build_fleet(clusters, path_variables, previous) {
            Ok(fleet) => self.model.fleet = fleet,
            Err(first_excess) => {
                let message = format!("the fleet has more than the limit of {} clusters", limits::MAX_CLUSTERS);
                self.model.problems.error(first_excess.location.clone(), message);
                self.model.is_partial = true;
            }
        }
    }
}
