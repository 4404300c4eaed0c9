//! Computes each App's status in a model.

use std::collections::BTreeSet;

use muster_object::prune::NamespaceScope;

use super::apps::AppCandidate;
use crate::{
    ClusterSet, HashMap, IsolatedError, LoadedModel, OwnerKind,
    app::{AppReason, AppStatus},
    model::owners::find_owner_namespaces,
};

#[derive(Default)]
struct AppObjects<'a> {
    count: usize,
    namespaces: BTreeSet<&'a str>,
}

impl LoadedModel {
    /// Call once the objects are sorted. Also records the namespaces in which failing Apps might have objects.
    pub(super) fn add_app_statuses(&mut self, candidates: &[AppCandidate]) {
        let mut objects_by_app: HashMap<&str, AppObjects> = HashMap::default();
        for duplicates in self.objects.chunk_by(|a, b| a.object.key == b.object.key) {
            let apps: BTreeSet<_> = duplicates.iter().filter_map(|guarded| guarded.object.app_id()).collect();
            for app in apps {
                let objects = objects_by_app.entry(app).or_default();
                objects.count += 1;
                objects.namespaces.insert(duplicates[0].object.key.namespace());
            }
        }
        let mut statuses = Vec::new();
        let mut unbuilt_scopes = Vec::new();
        for candidate in candidates {
            let scopes = candidate.compute_namespace_scopes(self);
            let objects = objects_by_app.remove(&*candidate.app.id).unwrap_or_default();
            statuses.push(candidate.build_status(self, &objects, &scopes));
            unbuilt_scopes.extend(scopes);
        }
        self.apps = statuses;
        self.unbuilt_scopes.extend(unbuilt_scopes);
    }
}

impl AppCandidate {
    /// See [`AppStatus::unbuilt_clusters`].
    fn find_unbuilt_clusters(&self, model: &LoadedModel) -> ClusterSet {
        let Some(last_good) = self.last_good.as_ref().filter(|last_good| !last_good.is_output_current) else {
            return ClusterSet::new();
        };
        match &last_good.output {
            Some(output) if last_good.is_partial => {
                model.fleet.resolve_names(output.list_failed_clusters().map(|(name, _)| name))
            }
            _ => self.app.select_clusters(&model.fleet),
        }
    }

    /// The clusters and namespaces in which the App might have unbuilt objects. Empty unless it has an error.
    fn compute_namespace_scopes(&self, model: &LoadedModel) -> Vec<(ClusterSet, NamespaceScope)> {
        let last_good = self.last_good.as_ref();
        let Some(last_good) = last_good.filter(|last_good| last_good.error.is_some() && !last_good.is_output_current)
        else {
            return Vec::new();
        };
        let clusters = self.find_unbuilt_clusters(model);
        let has_file = |path: &str| model.sources.files.contains_key(path);
        self.app.compute_namespace_scopes(clusters, last_good.output.as_deref(), model, &has_file)
    }

    fn build_status(
        &self,
        model: &LoadedModel,
        objects: &AppObjects,
        scopes: &[(ClusterSet, NamespaceScope)],
    ) -> AppStatus {
        let target_namespace =
            self.app.get_representative_build().map(|build| &*build.helm.namespace).filter(|name| !name.contains('$'));
        // A failure can hide which of its tenant's namespaces the App uses.
        let tenant_namespaces = scopes.iter().flat_map(|(_, scope)| &scope.namespaces).map(String::as_str);
        let namespaces = objects.namespaces.iter().copied().chain(target_namespace).chain(tenant_namespaces.clone());
        // An App that names no namespace has `default`, which says nothing about its owner.
        let declared = objects.namespaces.iter().copied().chain(target_namespace.filter(|name| *name != "default"));
        let mut owners = find_owner_namespaces(&self.guardrails, declared);
        if owners.is_empty() {
            owners.extend(tenant_namespaces.map(String::from));
        }
        // Whatever namespace a tenant's App names, it affects only the tenant's own.
        let is_allowed = |name: &&str| self.guardrails.iter().all(|guardrail| guardrail.allows_namespace(name));
        let mut status = AppStatus {
            name: self.app.id.clone(),
            kind: self.app.meta.key.kind().into(),
            parents: self.app.list_parents(),
            origin: self.app.meta.location.to_lazy_origin(),
            app: self.app.clone(),
            source: self.app.describe_source(),
            sources: match &self.last_good {
                Some(last_good) => last_good.sources.clone(),
                None => self.current_build.iter().flat_map(|build| build.sources.keys().cloned()).collect(),
            },
            clusters: self.get_output().map_or(0, |output| output.list_clusters(&model.fleet).len()),
            builds: self.get_output().map_or(0, |output| output.count_builds()),
            objects: objects.count,
            namespaces: namespaces.filter(|name| !name.is_empty()).filter(is_allowed).map(String::from).collect(),
            owners,
            error: self.get_error().map(String::from),
            reason: AppReason::Built,
            isolated_error: None,
            uses_fallback: self.last_good.is_some(),
            is_output_current: self.last_good.as_ref().is_some_and(|last_good| last_good.is_output_current),
            unbuilt_clusters: self.find_unbuilt_clusters(model),
            output: self.get_output().cloned(),
        };
        status.isolated_error = self.describe_error(&status);
        if let Some(error) = &status.isolated_error {
            status.reason = match (error.is_pending, error.has_fallback) {
                (true, _) => AppReason::AwaitingSource,
                (false, true) => AppReason::UsingLastGoodBuild,
                (false, false) => AppReason::BuildFailed,
            };
        }
        status
    }

    fn describe_error(&self, status: &AppStatus) -> Option<IsolatedError> {
        let details = status.error.clone()?;
        let partial_output = self
            .last_good
            .as_ref()
            .filter(|last_good| last_good.is_partial)
            .and_then(|last_good| last_good.output.as_ref());
        let has_fallback = match partial_output {
            Some(output) => output.list_failed_clusters().any(|(_, revision)| revision.is_some()),
            None => status.output.is_some(),
        };
        let mut effect = if has_fallback { "stays at its last good output" } else { "is not deployed" }.to_owned();
        if let Some(output) = partial_output {
            effect += &format!(" on {}", output.fleet.format_names(&output.failed_clusters));
        }
        Some(IsolatedError {
            kind: OwnerKind::App,
            subject: format!("App {}", status.name),
            effect,
            details,
            has_fallback,
            is_pending: self.last_good.as_ref().is_some_and(|last_good| last_good.is_pending),
            namespaces: status.namespaces.clone(),
            owners: status.owners.clone(),
        })
    }
}
