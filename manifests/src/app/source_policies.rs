//! Adds the policies in a source's output to the model. They select only the objects of their own App.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;

use super::{OutputCache, ResolvedApp, outputs::BuildOutput};
use crate::{
    BuildTool, ClusterSet, HashSet,
    assemble::ModelBuilder,
    model::{DeclaredItem, Guardrail, Item},
};

const DISAGREEMENT_HELP: &str =
    "make it the same for all clusters, and select clusters within it; or use one App for each";

impl ModelBuilder {
    /// Adds the policies of `build_outputs`, which are the App's builds with their clusters. A policy decides for all of
    /// those clusters at once, so every build must have the same.
    pub(super) fn add_source_policies(
        &mut self,
        resolved_app: &ResolvedApp,
        build_outputs: &[(&BuildOutput, ClusterSet)],
        outputs: &OutputCache,
    ) {
        let mut declarations = BTreeMap::<&ObjectKey, (&DeclaredItem, ClusterSet)>::new();
        let mut checked_files = HashSet::default();
        let mut reported_keys = HashSet::default();
        for (build_output, clusters) in build_outputs {
            let mut build_items = BTreeMap::new();
            let files = build_output.iter_files().filter(|(key, _)| key.context.source_app.is_some());
            for file in files.map(|(key, _)| outputs.get_file(key)) {
                let is_new_file = checked_files.insert(std::ptr::from_ref(file));
                if is_new_file {
                    self.model.problems.extend(&file.check_cluster_names(&self.model.fleet));
                }
                for declared in file.items.iter().filter(|declared| declared.rules_digest.is_some()) {
                    if !matches!(declared.item, Item::Object(_)) {
                        if let Some(first) = build_items.insert(&declared.key, declared) {
                            self.report_duplicate(declared, &first.location);
                        }
                        if is_new_file {
                            self.check_policy_guardrails(declared, resolved_app, build_output);
                        }
                    }
                    let (first, agreeing) = declarations.entry(&declared.key).or_insert((declared, ClusterSet::new()));
                    if first.rules_digest == declared.rules_digest {
                        agreeing.union_with(clusters);
                    } else if reported_keys.insert(&declared.key) {
                        let [names, first_names] = [clusters, agreeing].map(|set| self.model.fleet.format_names(set));
                        let subject = match declared.item {
                            Item::Object(_) => format!("outside its template, {}", declared.key),
                            _ => declared.key.to_string(),
                        };
                        let message =
                            format!("{subject} differs between the App's outputs for {first_names} and for {names}");
                        self.model.problems.error(declared.location.clone(), message).help(DISAGREEMENT_HELP);
                    }
                }
            }
        }
        declarations.retain(|_, (declared, _)| !matches!(declared.item, Item::Object(_)));
        let all_clusters = ClusterSet::union(build_outputs.iter().map(|(_, clusters)| clusters));
        for (key, (declared, agreeing)) in &declarations {
            let lacking = all_clusters.difference(agreeing);
            if !lacking.is_empty() && !reported_keys.contains(key) {
                let message =
                    format!("{key} is missing from the App's output for {}", self.model.fleet.format_names(&lacking));
                self.model.problems.error(declared.location.clone(), message).help(DISAGREEMENT_HELP);
            }
            self.add_source_policy(declared, &resolved_app.app.id);
        }
        self.check_source_references(declarations.values().map(|(declared, _)| *declared), &resolved_app.app.id);
    }

    fn add_source_policy(&mut self, declared: &DeclaredItem, app_id: &Arc<str>) {
        let Item::Preference(preference) = &declared.item else { return self.add_item(declared, &mut Vec::new()) };
        match self.model.preferences.get(&(None, preference.target.clone())) {
            Some(first) => self.report_duplicate(declared, &first.meta.location.clone()),
            None => {
                _ = self.model.preferences.insert((Some(app_id.clone()), preference.target.clone()), preference.clone())
            }
        }
    }

    /// Rejects a propagation policy that requires an override policy which neither its App nor the fleet repository has.
    fn check_source_references<'a>(&mut self, policies: impl Iterator<Item = &'a DeclaredItem>, app_id: &Arc<str>) {
        let model = &mut self.model;
        for declared in policies {
            let Item::Propagation(policy) = &declared.item else { continue };
            for (location, required) in &policy.dependent_overrides {
                let mut overrides = model.overrides.all().iter().chain(model.cluster_overrides.all());
                if !overrides.any(|other| other.meta.key == *required && other.scope.covers_app(Some(app_id))) {
                    let message = format!("{} depends on {required}, which does not exist", declared.key);
                    model.problems.error(location.clone(), message);
                }
            }
        }
    }

    /// Rejects a policy in a guarded submodule of a plain directory, if it could select the App's unguarded objects.
    fn check_policy_guardrails(
        &mut self,
        declared: &DeclaredItem,
        resolved_app: &ResolvedApp,
        build_output: &BuildOutput,
    ) {
        let binds_only_part = |guardrail: &&Arc<Guardrail>| {
            guardrail.paths.is_match(declared.location.path())
                && !resolved_app.guardrails.iter().any(|own| Arc::ptr_eq(own, guardrail))
                && !build_output.files.iter().all(|(key, _)| guardrail.paths.is_match(&key.path))
        };
        if build_output.tool == BuildTool::Plain
            && let Some(guardrail) = self.model.path_guardrails.iter().find(binds_only_part)
        {
            let message =
                format!("{} could select objects outside the `paths` of {}", declared.key, guardrail.meta.key);
            self.model.problems.error(declared.location.clone(), message).help("give its submodule an App of its own");
        }
    }
}
