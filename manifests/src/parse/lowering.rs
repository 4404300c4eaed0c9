//! The state of lowering one document into a child App, for the clusters that agree on all that it looks up.

mod secret_values;

use std::{fmt::Display, sync::Arc};

use muster_object::{
    ObjectKey,
    ignore_rule::{IgnoreRule, PathStep},
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::schema::{Schema, SchemaOwner};
use crate::{
    BuildError, BuildRequest, ClusterSet, FileQuery, FileQueryResult, Fleet, MatchedFile, SourceRef, UsedSources,
    diagnostics::{PendingDiagnostic, PendingDiagnostics, location::SourceLocation},
    model::{
        Object,
        child::Lineage,
        document_index::{DocumentIndex, IndexEntry, Provider, Versions},
        secret_access::SecretAccess,
    },
};
use secret_values::SecretUses;

/// Runs a query with the access of a build, and of the App that the provider's documents declare.
pub(crate) type ReadFilesFn<'a> = &'a dyn Fn(BuildRequest, &FileQuery) -> FileQueryResult;

/// What one lowering has found out, besides its spec.
#[derive(Default)]
pub(crate) struct LoweringOutcome {
    /// The clusters for which the result is valid. Each look-up narrows them, and keeps the first.
    pub clusters: ClusterSet,
    /// The clusters that get the child, if not `clusters`.
    pub destination: Option<ClusterSet>,
    pub problems: PendingDiagnostics,
    pub sources: UsedSources,
    /// Whether a source that it reads is still being fetched.
    pub is_awaiting_sources: bool,
}

/// Lowers one document. Each `pointer` argument is a JSON Pointer into that document.
pub(crate) struct LoweringContext<'a> {
    pub key: &'a ObjectKey,
    pub location: &'a SourceLocation,
    pub fleet: &'a Fleet,
    pub lineage: &'a Lineage,
    /// Whether it should do without a missing input that the child's own output may have. A later round requires it.
    pub is_bootstrapping: bool,
    provider: &'a Provider,
    index: &'a DocumentIndex,
    read_files: ReadFilesFn<'a>,
    secret_uses: SecretUses,
    outcome: LoweringOutcome,
}

impl<'a> LoweringContext<'a> {
    /// Starts to lower the document of `entry` for `clusters`, which are not empty.
    pub fn new(
        entry: &'a IndexEntry,
        clusters: ClusterSet,
        index: &'a DocumentIndex,
        fleet: &'a Fleet,
        read_files: ReadFilesFn<'a>,
    ) -> Self {
        let mut outcome = LoweringOutcome { clusters, ..LoweringOutcome::default() };
        let mut secret_uses = SecretUses::default();
        secret_uses.add_document(entry, true, &mut outcome.problems);
        Self {
            key: &entry.object.key,
            location: &entry.object.location,
            fleet,
            lineage: &entry.provider.lineage,
            is_bootstrapping: false,
            provider: &entry.provider,
            index,
            read_files,
            secret_uses,
            outcome,
        }
    }

    /// What the child may take from Secrets that only agents can read.
    pub fn get_secret_access(&mut self) -> &mut SecretAccess {
        &mut self.secret_uses.access
    }

    /// Returns the values of Secrets that the lowering has come across.
    pub fn take_secret_uses(&mut self) -> SecretUses {
        std::mem::take(&mut self.secret_uses)
    }

    /// Ends the lowering.
    pub fn into_outcome(self) -> LoweringOutcome {
        self.outcome
    }

    /// The parent's clusters for which the document is being lowered.
    pub fn get_clusters(&self) -> &ClusterSet {
        &self.outcome.clusters
    }

    /// The argument of [`Self::set_destination`], if that has been called.
    pub fn get_destination(&self) -> Option<&ClusterSet> {
        self.outcome.destination.as_ref()
    }

    /// Sends the child to `clusters` instead of its parent's. Call it before anything can fail.
    pub fn set_destination(&mut self, clusters: ClusterSet) {
        self.outcome.destination = Some(clusters);
    }

    /// Finds an interpreted document, a ConfigMap or a Secret in any App's output. A tenant sees no other's ConfigMaps
    /// and Secrets.
    pub fn find_object(&mut self, key: &ObjectKey) -> Option<&'a Object> {
        if key.group().is_empty() && !self.provider.allows_namespace(key.namespace()) {
            return None;
        }
        let entry = self.select_version(self.index.find_versions(key)?)?;
        self.secret_uses.add_document(entry, false, &mut self.outcome.problems);
        Some(&entry.object)
    }

    /// Finds an interpreted document with the kind and the name of `preferred`, in any namespace. It takes that of the
    /// least restricted App, and among those the one in the namespace of `preferred`, or else in the lowered document's.
    /// Outside those two namespaces, it ignores what an App with more restrictions than the parent's declares.
    pub fn find_least_restricted_object(&mut self, preferred: &ObjectKey) -> Option<&'a Object> {
        let namespaces = [preferred.namespace(), self.key.namespace()];
        let (own_restriction_count, _) = self.provider.compute_rank();
        let index = self.index;
        let candidates = index.iter_kind(preferred.group(), preferred.kind());
        let mut ranked: Vec<_> = (candidates.filter(|(key, _)| key.name() == preferred.name()))
            .filter_map(|(key, versions)| {
                let (restriction_count, _) = versions.entries.first()?.provider.compute_rank();
                let position = namespaces.iter().position(|namespace| *namespace == key.namespace());
                (position.is_some() || restriction_count <= own_restriction_count)
                    .then_some(((restriction_count, position.unwrap_or(namespaces.len())), versions))
            })
            .collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().find_map(|(_, versions)| self.select_version(versions)).map(|entry| &*entry.object)
    }

    /// Like [`Self::find_object`], but the first cluster's answer stands for all, so the clusters are not narrowed.
    pub fn find_object_on_first_cluster(&mut self, key: &ObjectKey) -> Option<&'a Object> {
        let clusters = self.outcome.clusters.clone();
        let object = self.find_object(key);
        self.outcome.clusters = clusters;
        object
    }

    /// Returns the version that the first cluster has, and narrows the clusters to those that agree with it.
    fn select_version(&mut self, versions: &'a Versions) -> Option<&'a IndexEntry> {
        let clusters = &mut self.outcome.clusters;
        let first = clusters.iter().next()?;
        // A document that declares a child is indexed even if it is outside its provider's namespaces.
        let Some(entry) = versions.entries.iter().find(|entry| entry.clusters.contains(first)) else {
            clusters.difference_with(&versions.clusters);
            return None;
        };
        clusters.intersect_with(&entry.clusters);
        let is_visible = entry.provider.allows_namespace(entry.object.key.namespace());
        is_visible.then_some(entry)
    }

    /// Runs `query` on `source`, or on the fleet repository. A failure is reported at `pointer`.
    pub fn read_files(
        &mut self,
        pointer: &str,
        source: Option<SourceRef>,
        query: &FileQuery,
    ) -> Option<Arc<[MatchedFile]>> {
        let mut build = BuildRequest { source, ..BuildRequest::default() };
        self.lineage.restrict_build(&mut build);
        let FileQueryResult { sources, files } = (self.read_files)(build, query);
        self.outcome.sources.extend(sources);
        let report_error = |error: BuildError| {
            self.outcome.is_awaiting_sources |= matches!(error.get_root_cause(), BuildError::SourcePending(_));
            match error.get_root_cause() {
                cause @ BuildError::SourceSkipped { .. } => self.warn(pointer, cause.to_string()),
                _ => self.error(pointer, error.to_string()).help_if_some(error.get_help()),
            };
        };
        files.map_err(report_error).ok()
    }

    /// Reports an error, which fails the child on the clusters that are being lowered.
    pub fn error(&mut self, pointer: impl Display, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.error_at(self.location.join(pointer), message)
    }

    /// Reports a warning.
    pub fn warn(&mut self, pointer: impl Display, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.warn_at(self.location.join(pointer), message)
    }

    /// Reports an error and returns `None`.
    pub fn fail<T>(&mut self, pointer: impl Display, message: impl Into<String>) -> Option<T> {
        self.error(pointer, message);
        None
    }

    /// Like [`Self::error`], at a location in any document.
    pub fn error_at(&mut self, location: SourceLocation, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.outcome.problems.error(location, message)
    }

    /// Like [`Self::warn`], at a location in any document.
    pub fn warn_at(&mut self, location: SourceLocation, message: impl Into<String>) -> &mut PendingDiagnostic {
        self.outcome.problems.warn(location, message)
    }

    /// Like [`Self::parse_field`], for the fields `names` of the `spec` of `document`, which is the one being lowered.
    pub fn parse_spec_fields<T: DeserializeOwned + JsonSchema + 'static>(
        &mut self,
        document: &Value,
        names: &[&str],
    ) -> Option<T> {
        let fields = names.iter().filter_map(|name| Some((*name, document["spec"].get(name)?.clone())));
        self.parse_field(&self.location.join("spec"), fields.collect())
    }

    /// Parses `text`, a JSON Pointer to fields that are not drift. An invalid one gets a warning at `pointer`.
    pub fn parse_ignored_path(&mut self, pointer: impl Display, text: &str) -> Option<Vec<PathStep>> {
        if text.is_empty() || text.starts_with('/') {
            return Some(IgnoreRule::parse_path(text));
        }
        self.warn(pointer, "this path has no effect: a JSON Pointer starts with `/`");
        None
    }

    /// Deserializes `value`, which is at `location`. A wrong type is an error, and an unknown field a warning.
    pub fn parse_field<T: DeserializeOwned + JsonSchema + 'static>(
        &mut self,
        location: &SourceLocation,
        mut value: Value,
    ) -> Option<T> {
        if value.is_null() {
            value = serde_json::json!({});
        }
        let mut problems = PendingDiagnostics::default();
        for violation in Schema::from_type::<T>().check(&mut value, SchemaOwner::OtherTool) {
            let location = location.join(&violation.pointer);
            violation.report(location, &mut problems);
        }
        self.outcome.problems.extend(&problems);
        if problems.has_errors() {
            return None;
        }
        serde_json::from_value(value).map_err(|error| _ = self.error_at(location.clone(), error.to_string())).ok()
    }
}
