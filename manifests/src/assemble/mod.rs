//! Builds a [`Model`] from parsed files, and runs the checks that involve more than one document.

mod app_rollouts;
mod controllers;
mod dns;
mod fleet;
mod guardrails;
mod namespaces;
mod policies;

use std::{collections::hash_map::Entry, sync::Arc};

use muster_object::ObjectKey;

use crate::{
    Cluster, HashMap,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    dialect::DIALECTS,
    model::{DeclaredItem, GuardedObject, Guardrail, Item, Model, Object},
    parse::ParsedFile,
};
pub(crate) use fleet::collect_fleet;

/// A file that is read directly, and not as the output of a build.
pub(crate) struct PlainFile<'a> {
    pub file: &'a ParsedFile,
    /// Whether an App owns its plain objects. Clusters, Apps and policies are read regardless, so no App can hide one.
    pub is_app_owned: bool,
}

/// A model under construction: create it from the plain files, add each App's objects, then [finish](Self::finish) it.
pub(crate) struct ModelBuilder {
    /// Has all clusters and policies. Its objects are unsorted and unchecked.
    pub model: Model,
}

impl ModelBuilder {
    /// Adds everything in `files`, which are sorted by path. Shares the fleet and settings of `previous` if they are equal.
    pub fn from_files(files: &[PlainFile], previous: &Model, mut problems: PendingDiagnostics) -> Self {
        for &PlainFile { file, is_app_owned } in files {
            if is_app_owned {
                problems.extend(&file.list_policy_problems());
            } else {
                problems.extend(&file.problems);
            }
        }
        let path_guardrails =
            files.iter().flat_map(|plain| &plain.file.items).filter_map(|declared| match &declared.item {
                Item::Guardrail(guardrail) if !guardrail.paths.is_empty() => Some(guardrail.clone()),
                _ => None,
            });
        let model = Model {
            path_guardrails: path_guardrails.collect(),
            markers: DIALECTS.iter().flat_map(|dialect| dialect.list_markers()).collect(),
            is_partial: problems.has_errors(),
            problems,
            ..Model::default()
        };
        let mut builder = Self { model };
        let mut items_by_key: HashMap<&ObjectKey, &DeclaredItem> = HashMap::default();
        let mut clusters = Vec::new();
        for &PlainFile { file, is_app_owned } in files {
            let guardrails =
                builder.model.path_guardrails.iter().filter(|guardrail| guardrail.paths.is_match(&*file.source.path));
            let guardrails: Vec<_> = guardrails.cloned().collect();
            for declared in &file.items {
                if let Item::Object(object) = &declared.item {
                    if !is_app_owned || object.get_direct_placement().is_some() {
                        builder.add_object(&declared.location, object, &guardrails);
                    }
                    continue;
                }
                builder.check_tenancy(declared, &guardrails);
                match items_by_key.entry(&declared.key) {
                    Entry::Occupied(first) => builder.report_duplicate(declared, &first.get().location),
                    Entry::Vacant(vacant) => builder.add_item(vacant.insert(declared), &mut clusters),
                }
            }
        }
        builder.set_fleet(clusters, &fleet::list_path_variables(files.iter().map(|plain| plain.file)), &previous.fleet);
        if builder.model.settings == previous.settings {
            builder.model.settings = previous.settings.clone();
        }
        builder.check_dependent_overrides(&items_by_key);
        builder
    }

    /// Adds `object`, which is declared at `location` in a file that matches the `paths` of `guardrails`.
    pub fn add_object(&mut self, location: &SourceLocation, object: &Arc<Object>, guardrails: &[Arc<Guardrail>]) {
        let to_declared = || DeclaredItem {
            location: location.clone(),
            key: object.key.clone(),
            item: Item::KindDeclaration,
            rules_digest: None,
        };
        if object.key.namespace().is_empty() {
            self.check_tenancy(&to_declared(), guardrails);
        }
        self.check_assumed_scope(location, object, guardrails);
        if object.get_direct_placement().is_some()
            && object.is_namespace()
            && let Some(first) = self.model.placed_namespaces.insert(object.key.name().to_owned(), object.clone())
        {
            return self.report_duplicate(&to_declared(), &first.location);
        }
        self.model.objects.push(GuardedObject { object: object.clone(), guardrails: guardrails.to_vec() });
    }

    /// Sorts and validates the model. `paths` are all files that were read, directly or by a build.
    pub fn finish(mut self, paths: &[&str]) -> Model {
        self.check_guardrail_paths(paths);
        self.model.objects.sort_by(|a, b| a.object.key.cmp(&b.object.key));
        self.resolve_namespaces();
        let mut problems = std::mem::take(&mut self.model.problems);
        let mut model = self.model;
        // A missing reference in a partial model is most likely a consequence of the parse error.
        if !model.is_partial {
            policies::check_preferences(&model, &mut problems);
            namespaces::check_directly_placed_objects(&model, &mut problems);
            guardrails::check_selector_kinds(&model, &mut problems);
            controllers::check_controllers(&model, &mut problems);
        }
        policies::check_rollouts(&model, &mut problems);
        model.app_rollouts = app_rollouts::build_app_rollouts(&model, &mut problems);
        if !model.is_partial {
            dns::check_records(&model, &mut problems);
        }
        if model.settings.are_preferences_disabled {
            model.preferences.clear();
        }
        Model { problems, ..model }
    }

    /// Reports that `second` has the key of the document at `first`.
    pub fn report_duplicate(&mut self, second: &DeclaredItem, first: &SourceLocation) {
        let message = format!("{} is declared twice: here and at {}", second.key, first.origin());
        self.model.problems.error(second.location.clone(), message).involve_document(first);
    }

    /// Adds a policy to the model, or a cluster to `clusters`.
    pub fn add_item<'a>(&mut self, declared: &'a DeclaredItem, clusters: &mut Vec<(&'a Cluster, &'a DeclaredItem)>) {
        let model = &mut self.model;
        match &declared.item {
            Item::Cluster(cluster) => clusters.push((cluster, declared)),
            Item::Propagation(policy) => model.propagation_policies.insert(policy),
            Item::Override(policy) if policy.scope.namespace.is_empty() => model.cluster_overrides.insert(policy),
            Item::Override(policy) => model.overrides.insert(policy),
            Item::Preference(preference) => {
                _ = model.preferences.insert((None, preference.target.clone()), preference.clone())
            }
            Item::Split(split) => model.splits.insert(split),
            Item::Guardrail(guardrail) => {
                model.has_guardrails = true;
                if guardrail.has_selector {
                    model.guardrails.insert(guardrail);
                }
            }
            Item::Domain(domain) => _ = model.dns.domains.insert(declared.key.name().into(), (**domain).clone()),
            Item::DnsRecord(record) => model.dns.records.push(record.clone()),
            Item::Rollout(rollout) => model.rollouts.insert(rollout),
            Item::Drift(policy) => model.drift_policies.insert(policy),
            Item::Settings(settings) => model.settings = Arc::new((**settings).clone()),
            Item::App(_) | Item::Object(_) | Item::KindDeclaration => {}
        }
    }
}
