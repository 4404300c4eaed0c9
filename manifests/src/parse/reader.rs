//! The state of lowering one document: its identity, its diagnostics, and the file that receives its items.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use muster_object::{Digest, ObjectKey, kinds::parse_group, names::is_dns_label};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    ClusterReferences, Dialects, FileContext, OutputContext, ParsedFile, built_in,
    schema::{Schema, SchemaOwner, Violation},
};
use crate::{
    cluster::set::ClusterNames,
    diagnostics::{PendingDiagnostic, PendingDiagnostics, find_nearest, location::SourceLocation},
    json,
    model::{DeclaredItem, Item, KindDeclaration, KindRegistry, Object, PolicyMeta},
    yaml,
};

const VARIABLE_HELP: &str =
    "set it in the App's `variables`, or in the `postBuild` of a Flux Kustomization that an App interprets";

/// Lowers one document. Each `path` argument is a JSON Pointer into that document.
pub(crate) struct DocumentReader<'a> {
    file: &'a mut ParsedFile,
    pub kind_registry: &'a KindRegistry,
    pub location: SourceLocation,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Empty if the document has none.
    pub namespace: String,
    /// See [`DeclaredItem::rules_digest`].
    pub(super) rules_digest: Option<Digest>,
    text: Option<&'a str>,
    problems: PendingDiagnostics,
}

/// The schema of a document whose fields are all under `spec`.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
pub(crate) struct Manifest<Spec> {
    api_version: String,
    kind: String,
    metadata: BTreeMap<String, Value>,
    spec: Spec,
    status: Option<Value>,
}

impl<'a> DocumentReader<'a> {
    /// Returns `None`, after reporting why, if `value` is not a Kubernetes object.
    pub(super) fn open(
        file: &'a mut ParsedFile,
        location: SourceLocation,
        value: &Value,
        context: &FileContext<'a>,
    ) -> Option<Self> {
        let read_string = |pointer| json::get_string(value, pointer).to_owned();
        let api_version = read_string("/apiVersion");
        let kind = read_string("/kind");
        let keys = || value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let problems = &mut file.problems;
        if parse_group(&api_version) == "kustomize.config.k8s.io" {
            problems
                .error(location, "Kustomize reads this only from a file named kustomization.yaml")
                .help("rename the file, or name it in .musterignore");
            return None;
        }
        // A document with `metadata` is an object with a damaged header. Skipping it would prune the object.
        let resembles_object =
            value["metadata"]["name"].is_string() || keys().any(|key| find_nearest(key, ["apiVersion"]).is_some());
        if value.get("apiVersion").is_none() && value.get("kind").is_none() && !resembles_object {
            problems
                .warn(location, "this document has neither `apiVersion` nor `kind`, so it is skipped")
                .help("name the file in .musterignore if it is not a manifest");
            return None;
        }
        let is_well_formed = |read_string: &str, max_slashes: usize| {
            let is_word = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_graphic());
            read_string.split('/').count() <= max_slashes + 1 && read_string.split('/').all(is_word)
        };
        for (field, is_valid) in [("apiVersion", is_well_formed(&api_version, 1)), ("kind", is_well_formed(&kind, 0))] {
            match find_nearest(field, keys()) {
                _ if is_valid => continue,
                _ if value.get(field).is_some() => problems
                    .error(location.join(field), format!("`{field}` is not valid"))
                    .help("write it like `apps/v1` or `Deployment`, in ASCII and without spaces"),
                Some(misspelled_key) => problems
                    .error(location.join(misspelled_key), format!("the field `{field}` is missing"))
                    .help(format!("did you mean `{field}`?")),
                None => problems.error(location, format!("the field `{field}` is missing")),
            };
            return None;
        }
        let name = read_string("/metadata/name");
        let namespace = read_string("/metadata/namespace");
        Some(Self {
            file,
            kind_registry: context.kind_registry,
            text: context.text,
            rules_digest: None,
            location,
            api_version,
            kind,
            name,
            namespace,
            problems: PendingDiagnostics::default(),
        })
    }

    /// Adds the document's problems to its file.
    pub fn close(self) {
        let subject = match (self.namespace.as_str(), self.name.as_str()) {
            (_, "") => self.kind,
            ("", name) => format!("{} {name}", self.kind),
            (namespace, name) => format!("{} {namespace}/{name}", self.kind),
        };
        self.file.problems.extend(&self.problems.with_subject(subject));
    }

    /// Reports an error at `path`, a JSON Pointer relative to the document.
    pub fn error(&mut self, path: impl Display, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.problems.error(self.location.join(path), message)
    }

    /// Reports a warning at `path`, a JSON Pointer relative to the document.
    pub fn warn(&mut self, path: impl Display, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.problems.warn(self.location.join(path), message)
    }

    /// Reports an error and returns `None`.
    pub fn fail<T>(&mut self, path: impl Display, message: impl Into<String>) -> Option<T> {
        self.error(path, message);
        None
    }

    /// Reports an error unless `condition` is true.
    pub fn require(&mut self, condition: bool, path: impl Display, message: &str) {
        if !condition {
            self.error(path, message);
        }
    }

    /// Reports schema `violations`, whose pointers are relative to `base_pointer`.
    pub fn report_violations(&mut self, base_pointer: &str, violations: Vec<Violation>) {
        for violation in violations {
            let location = self.location.join(format!("{base_pointer}{}", violation.pointer));
            violation.report(location, &mut self.problems);
        }
    }

    /// Returns `None` if the document has an error, for use with `?`.
    pub fn check_no_errors(&self) -> Option<()> {
        (!self.problems.has_errors()).then_some(())
    }

    /// Checks the name and namespace; the rest of the metadata is checked with the body.
    pub fn check_identity(&mut self, document: &Value) -> Option<()> {
        if self.name.is_empty() {
            return match &document["metadata"]["name"] {
                Value::Number(_) | Value::Bool(_) => {
                    self.fail("metadata/name", "`name` must be a string; put it in quotes")
                }
                _ if document["metadata"]["generateName"].is_string() => self.fail(
                    "metadata/generateName",
                    "an object in Git needs a fixed `name`; `generateName` would make a new one each time",
                ),
                _ => self.fail("metadata", "the field `metadata.name` is missing"),
            };
        }
        let is_valid_name = ![".", ".."].contains(&self.name.as_str())
            && !self.name.contains(|c: char| c.is_control() || "/%".contains(c));
        self.require(
            is_valid_name,
            "metadata/name",
            "a name cannot be `.` or `..`, or contain `/`, `%` or control characters",
        );
        if self.name.contains("${") {
            // An API server accepts any path segment as the name of these kinds.
            let is_accepted = self.kind == "Event"
                || ["rbac.authorization.k8s.io", "certificates.k8s.io", "policy"]
                    .contains(&parse_group(&self.api_version));
            let problem =
                self.warn("metadata/name", "its name has a variable that nothing substitutes").help(VARIABLE_HELP);
            if !is_accepted {
                problem.predict_rejection();
            }
        }
        if self.namespace.contains("${") {
            self.error("metadata/namespace", "its namespace has a variable that nothing substitutes")
                .help(VARIABLE_HELP);
        } else if !self.namespace.is_empty() && !is_dns_label(&self.namespace) {
            self.error("metadata/namespace", "a namespace is at most 63 lower-case letters, digits and inner dashes");
        }
        self.check_no_errors()
    }

    /// Checks the whole document and takes its `spec`, leaving the metadata and status.
    pub fn parse_spec<Spec: DeserializeOwned + JsonSchema + 'static>(&mut self, document: &mut Value) -> Option<Spec> {
        self.check_identity(document)?;
        if document["spec"].is_null() {
            document["spec"] = json!({});
        }
        self.report_violations("", built_in::find_metadata_violations(&mut document["metadata"]));
        self.report_violations("", Schema::from_type::<Manifest<Spec>>().check(document, SchemaOwner::Muster));
        self.check_no_errors()?;
        serde_json::from_value(document["spec"].take()).map_or_else(|error| self.fail("spec", error.to_string()), Some)
    }

    /// The document's namespace, or else its App's, or else `default`.
    pub fn namespace_or_default(&self) -> &str {
        match self.output_context() {
            _ if !self.namespace.is_empty() => &self.namespace,
            Some(output_context) => &output_context.namespace,
            None => "default",
        }
    }

    /// The dialects with which the file is parsed.
    pub fn get_dialects(&self) -> Dialects {
        self.file.dialects
    }

    /// Present if the document is part of an App's output.
    pub fn output_context(&self) -> Option<&OutputContext> {
        self.file.output_context.as_ref()
    }

    /// The document's location, and its key in `namespace`.
    pub fn build_meta(&self, namespace: &str) -> PolicyMeta {
        PolicyMeta {
            location: self.location.clone(),
            key: ObjectKey::new(parse_group(&self.api_version), &self.kind, namespace, &self.name),
        }
    }

    /// Adds `item` to the file, unless the document has an error.
    pub fn declare(&mut self, key: ObjectKey, item: Item) -> Option<()> {
        self.check_no_errors()?;
        self.check_output_item(&key, &item);
        self.check_no_errors()?;
        if let Item::App(app) = &item {
            self.file.apps.push(app.clone());
        }
        self.file.items.push(DeclaredItem {
            location: self.location.clone(),
            key,
            item,
            rules_digest: self.rules_digest,
        });
        Some(())
    }

    /// Adds `object` to the file's items, under the document's own kind and name.
    pub fn declare_object(&mut self, object: Object) -> Option<()> {
        self.declare(self.build_meta(object.key.namespace()).key, Item::Object(object.into()))
    }

    /// Adds `document` to those of the file that an interpreter reads.
    pub(super) fn add_interpreted_document(&mut self, document: Arc<Object>) {
        self.file.interpreted_documents.push(document);
    }

    /// Records a declaration for the kind registry, unless the document is one that its App's output may not have.
    pub fn declare_kind(&mut self, declaration: KindDeclaration) {
        let is_crd = matches!(declaration, KindDeclaration::Definition(..));
        if !self.is_confined() && (is_crd || self.get_source_app().is_none()) {
            self.file.kind_declarations.push(declaration);
        }
    }

    /// Returns the kind registry, and records that the file must be parsed again if its entry for `kind` changes.
    pub fn use_kind_registry(&mut self, kind: &str) -> &'a KindRegistry {
        if !self.file.used_kinds.contains(kind) {
            self.file.used_kinds.insert(kind.to_owned());
        }
        self.kind_registry
    }

    /// Records cluster `names` to be checked against the fleet.
    pub fn record_cluster_names(&mut self, path: impl Display, segment: &'static str, names: ClusterNames) {
        if names.iter().next().is_some() {
            self.file.cluster_references.push(ClusterReferences {
                location: self.location.join(path),
                segment_prefix: segment,
                names,
            });
        }
    }

    /// The document with every scalar as its source text. Null if that text is unavailable.
    pub fn parse_literals(&self) -> Value {
        let document = &self.location.document;
        let documents = self.text.and_then(|text| yaml::parse_literals(text, document.chunk).ok());
        documents.and_then(|mut documents| documents.pointer_mut(&document.root).map(Value::take)).unwrap_or_default()
    }

    /// Reports a kind in a reserved API group that no dialect lowers. Such a document is never sent to clusters.
    pub fn report_unsupported_kind(&mut self) -> Option<()> {
        let dialects = self.get_dialects();
        if let Some(warning) = dialects.iter().find_map(|dialect| dialect.describe_skipped_kind(&self.kind)) {
            self.warn("kind", warning);
            return None;
        }
        let kind = self.kind.clone();
        let problem = self.error("kind", format!("{} has no kind `{kind}`", self.api_version));
        match dialects.list_kinds().find(|known| known.kind == kind) {
            Some(known) => problem.help(format!("did you mean `apiVersion: {}`?", known.api_version)),
            None => problem.suggest(&kind, dialects.list_kinds().map(|known| known.kind)),
        };
        None
    }
}
