//! What an App's output may declare: the confinement to its namespace, and the policies that a source may have.

use std::sync::Arc;

use muster_object::{Digest, ObjectKey, generated};
use serde_json::Value;

use super::reader::DocumentReader;
use crate::{
    BuildRequest, BuildTool, CommonMetadata, InterpretedTools, json,
    model::{Item, hooks::HookAnnotations},
};

/// The context of a file that is part of an App's output.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct OutputContext {
    /// The default for objects without a namespace.
    pub namespace: Arc<str>,
    pub tool: BuildTool,
    /// Whether everything must be in `namespace`.
    pub is_confined: bool,
    /// Whether the App has `variables`.
    pub has_variables: bool,
    pub interpreted_tools: InterpretedTools,
    pub common_metadata: CommonMetadata,
    pub disabled_hook_events: Vec<String>,
    /// The App's id, if the file comes from a source or a submodule, whose policies are read only as that App's output.
    pub source_app: Option<Arc<str>>,
}

impl OutputContext {
    /// Whether the output takes whole directories of the fleet repository, with the Apps and policies in them.
    pub(super) fn includes_fleet_files(&self) -> bool {
        let is_generated_kustomization = self.tool == BuildTool::Kustomize && !self.interpreted_tools.is_empty();
        self.source_app.is_none() && (self.tool == BuildTool::Plain || is_generated_kustomization)
    }
}

impl OutputContext {
    /// The context of what `tool` prints for `build`, in the fleet repository.
    pub fn new(build: &BuildRequest, tool: BuildTool) -> Self {
        Self {
            namespace: build.helm.namespace.as_str().into(),
            tool,
            is_confined: build.is_confined,
            has_variables: build.has_variables,
            interpreted_tools: build.interpreted_tools,
            common_metadata: build.common_metadata.clone(),
            disabled_hook_events: build.disabled_hook_events.clone(),
            source_app: None,
        }
    }
}

impl DocumentReader<'_> {
    /// Whether the document is in the output of an App that must stay in its namespace.
    pub fn is_confined(&self) -> bool {
        self.output_context().is_some_and(|context| context.is_confined)
    }

    /// The App whose output has the document, if it comes from a source or a submodule.
    pub fn get_source_app(&self) -> Option<&Arc<str>> {
        self.output_context()?.source_app.as_ref()
    }

    /// Admits `document`, which is of a dialect and in an App's output, if it comes from a source. One in a plain directory
    /// or an interpreted output of the fleet repository is skipped, since it has been read directly. Any other is an error.
    pub(super) fn admit_dialect_document(&mut self, document: &Value) -> Option<()> {
        let context = self.output_context()?;
        if context.source_app.is_none() {
            if !context.includes_fleet_files() || self.location.path().starts_with("../") {
                self.error("kind", "an App's output can contain only objects to deploy")
                    .help("keep this in a file that the build does not use; muster reads it wherever it is");
            }
            return None;
        }
        if !document["metadata"]["annotations"][generated::ANNOTATION].is_null() {
            return self.fail("kind", "a policy or a wrapper cannot have values that a chart generates");
        }
        if HookAnnotations::parse(document).is_some() {
            return self.fail("metadata/annotations", "a policy or a wrapper cannot be a hook");
        }
        let mut rules = document.clone();
        muster_object::patch::take(&mut rules, "/spec/template");
        let is_wrapper = rules != *document;
        // Charts label each document with their version, and only a wrapper's metadata has an effect.
        let rules = if is_wrapper { &rules } else { &rules["spec"] };
        self.rules_digest = Some(Digest::hash_bytes(json::to_compact(rules)));
        Some(())
    }

    /// Reports an error if the App whose output has the document may not declare `item` under `key`.
    pub(super) fn check_output_item(&mut self, key: &ObjectKey, item: &Item) {
        if self.get_source_app().is_some() {
            self.check_source_item(key, item);
        }
        if self.is_confined() && self.check_no_errors().is_some() {
            self.check_confinement(key, item);
        }
    }

    fn check_source_item(&mut self, key: &ObjectKey, item: &Item) {
        const MOVE_HELP: &str = "declare it in the fleet repository, or name its file in the source's .musterignore";
        match item {
            Item::Object(object) if !object.is_namespace() || object.get_direct_placement().is_none() => {}
            Item::Split(_) | Item::Drift(_) if key.namespace().is_empty() => {
                self.error("metadata", "without a namespace this policy is fleet-wide, which a source cannot declare")
                    .help("set `metadata.namespace` to the App's namespace");
            }
            Item::Propagation(_) | Item::Override(_) | Item::Preference(_) | Item::Split(_) | Item::Drift(_)
                if !key.namespace().is_empty() => {}
            _ => {
                let message = format!("a source cannot declare the kind {}, which acts beyond its App", self.kind);
                self.error("kind", message).help(MOVE_HELP);
            }
        }
    }

    fn check_confinement(&mut self, key: &ObjectKey, item: &Item) {
        let Some(namespace) = self.output_context().map(|context| context.namespace.clone()) else { return };
        let rule = format!(
            "its App may use only the namespace {namespace}, since it has a `source` and no `allowClusterScope`"
        );
        if key.namespace().is_empty() {
            let help = if key.is("", "Namespace") && *key.name() == *namespace {
                "remove it, since muster creates the namespace; or declare it in the fleet repository"
            } else {
                "declare it in the fleet repository, or set `allowClusterScope: true` in the App"
            };
            self.error("kind", format!("it is cluster-scoped, and {rule}")).help(help);
        } else if *key.namespace() != *namespace {
            self.error("metadata/namespace", format!("it is in the namespace {}, and {rule}", key.namespace()))
                .help("remove the field, change the App's `namespace`, or set `allowClusterScope: true` in the App");
        } else if matches!(item, Item::Object(object) if object.may_leave_default_namespace()) {
            self.error("kind", format!("it may be cluster-scoped, and {rule}"))
                .help("give the App a `namespace` other than `default`, or add the kind's CRD to the fleet repository");
        }
    }
}
