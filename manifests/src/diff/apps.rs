//! Attributes the changed objects to Apps.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;
use serde::Serialize;

use super::{DiffReport, ObjectEffect};
use crate::Plan;

/// An App whose source, dependencies or objects change.
#[derive(Serialize)]
pub struct AppChange {
    /// `name`, or `namespace/name`.
    pub name: String,
    /// The kind of its document.
    pub kind: String,
    /// The Apps whose outputs declare it. Empty unless it is a child App.
    pub parents: Vec<Arc<str>>,
    /// Its path or chart in the old plan. `None` if the App is new.
    pub from: Option<String>,
    /// Its path or chart in the new plan. `None` if the App is removed.
    pub to: Option<String>,
    /// The number of its objects that are affected.
    #[serde(rename = "objects")]
    pub object_count: usize,
    /// `None` if its dependencies are unchanged.
    #[serde(rename = "dependsOn", skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<DependencyChange>,
}

/// The Apps that an App depends on directly, in each plan.
#[derive(Serialize)]
pub struct DependencyChange {
    /// Their names in the old plan, sorted.
    pub from: Vec<String>,
    /// Their names in the new plan, sorted.
    pub to: Vec<String>,
}

fn list_targets<'a, T>(effects: &'a [ObjectEffect<T>]) -> impl Iterator<Item = (&'a ObjectKey, &'a [&'a str])> {
    effects.iter().map(|effect| (effect.key, &effect.clusters[..]))
}

pub(super) fn list_app_changes(report: &DiffReport, old: &Plan, new: &Plan) -> Vec<AppChange> {
    let declared_apps = [old, new].into_iter().flat_map(|plan| plan.model().apps());
    let mut keys_by_app: BTreeMap<_, _> = declared_apps.map(|app| (app.name.to_string(), BTreeSet::new())).collect();
    if keys_by_app.is_empty() {
        return Vec::new();
    }
    let targets = list_targets(&report.deletions)
        .chain(list_targets(&report.moves))
        .chain(list_targets(&report.changes))
        .chain(list_targets(&report.additions));
    for (key, clusters) in targets {
        for plan in [old, new] {
            let Some(resource) = plan.find_resource(key) else { continue };
            let indices: BTreeSet<_> =
                clusters.iter().filter_map(|name| resource.variant_index(plan.fleet().id(name)?)).collect();
            for app in
                indices.into_iter().filter_map(|index| resource.variants()[index].item.parse_sync_options().ok()?.app)
            {
                keys_by_app.entry(app).or_default().insert(key);
            }
        }
    }
    let changes = keys_by_app.into_iter().map(|(name, keys)| {
        let get_source = |plan: &Plan| plan.model().find_app(&name).map(|app| app.source.clone());
        let [from, to] = [old, new]
            .map(|plan| Vec::from_iter(plan.model().dependencies().iter_dependencies(&name).map(String::from)));
        let dependencies = (from != to).then_some(DependencyChange { from, to });
        let app = new.model().find_app(&name).or_else(|| old.model().find_app(&name));
        let (kind, parents) = app.map(|app| (app.kind.clone(), app.parents.clone())).unwrap_or_default();
        AppChange {
            kind,
            parents,
            from: get_source(old),
            to: get_source(new),
            object_count: keys.len(),
            dependencies,
            name,
        }
    });
    changes
        .filter(|change| change.object_count > 0 || change.from != change.to || change.dependencies.is_some())
        .collect()
}
