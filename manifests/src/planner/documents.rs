//! Indexes the documents that lowerings look up, from the outputs of all Apps.

use std::sync::Arc;

use muster_object::ObjectKey;

use super::apps::AppCandidate;
use crate::{
    BuildTool, ClusterSet, Fleet, HashMap, SourceRef, VersionSelector,
    app::{BuildOutput, OutputFileKey},
    diagnostics::PendingDiagnostics,
    dialect::DIALECTS,
    model::{
        Guardrail, Item, Object,
        child::Lineage,
        document_index::{DocumentIndex, IndexEntry, Provider},
    },
    parse::ParsedFile,
};

/// One document in one build's output.
struct Occurrence {
    /// The index of its App among the candidates.
    candidate_index: usize,
    object: Arc<Object>,
    provider: Arc<Provider>,
    clusters: Arc<ClusterSet>,
}

/// The documents of `file` that a lowering can look up.
fn list_documents(file: &ParsedFile) -> impl Iterator<Item = &Arc<Object>> {
    let objects = file.items.iter().filter_map(|declared| match &declared.item {
        Item::Object(object) if object.key.is("", "ConfigMap") || object.key.is("", "Secret") => Some(object),
        _ => None,
    });
    file.interpreted_documents.iter().chain(objects.filter(|object| object.hook.is_none()))
}

fn declares_child(key: &ObjectKey) -> bool {
    DIALECTS.list_child_kinds().any(|kind| key.is(kind.group, kind.kind))
}

impl AppCandidate {
    /// Returns the provider of the documents in `file` of `build_output`, or of those that its spec generates.
    fn create_provider(
        &self,
        build_output: &BuildOutput,
        file: Option<&OutputFileKey>,
        guardrails: &[Arc<Guardrail>],
    ) -> Provider {
        let (source, ..) = &build_output.overlay;
        let mut lineage = build_output.spec.as_ref().map(|spec| spec.lineage.clone()).unwrap_or_else(|| Lineage {
            root: self.app.id.clone(),
            tools: file.map(|file| file.context.interpreted_tools).unwrap_or_default(),
            root_source: source.clone(),
            confining_namespace: file
                .filter(|file| file.context.is_confined)
                .map(|file| file.context.namespace.to_string()),
            ..Lineage::default()
        });
        let chart = self.app.get_representative_build().and_then(|build| build.helm.chart.as_ref());
        let chart_repo = chart.map(|chart| SourceRef { repo: chart.repo.clone(), selector: VersionSelector::Default });
        let other_source = source.clone().filter(|_| file.is_some_and(|file| file.context.source_app.is_some()));
        // A confined App's source keeps its access to itself, and lends none.
        if lineage.confining_namespace.is_some() {
            lineage.declaring_source.clone_from(&lineage.root_source);
        } else {
            let build = build_output.spec.as_ref().and_then(|spec| spec.build.as_ref());
            let combined_source = build.and_then(|build| build.tool_options.find_remote_source());
            lineage.declaring_source = combined_source.or(other_source).or(chart_repo).or(lineage.declaring_source);
        }
        if let Some(spec) = &build_output.spec {
            lineage.inherit_policies(&spec.policies);
        }
        lineage.guarded_paths.extend(self.app.list_guarded_paths().cloned());
        // A program's output cannot be traced to single files, so a Guardrail that matches one input applies to all of it.
        let read_paths: Vec<_> = match build_output.tool {
            BuildTool::Plain => file.iter().map(|file| &*file.path).collect(),
            BuildTool::Kustomize | BuildTool::Helm => build_output.input_paths.iter().map(String::as_str).collect(),
        };
        let mut applicable = Vec::new();
        for guardrail in guardrails.iter().filter(|guardrail| !guardrail.paths.is_empty()) {
            let mut paths = lineage.guarded_paths.iter().map(|path| &**path).chain(read_paths.iter().copied());
            if let Some(path) = paths.find(|path| guardrail.paths.is_match(path)).map(Arc::from) {
                lineage.guarded_paths.insert(path);
                applicable.push(guardrail.clone());
            }
        }
        Provider { app_id: self.app.id.clone(), spec: build_output.spec.clone(), lineage, guardrails: applicable }
    }

    fn list_occurrences(
        &self,
        candidate_index: usize,
        fleet: &Arc<Fleet>,
        guardrails: &[Arc<Guardrail>],
    ) -> Vec<Occurrence> {
        let mut occurrences = Vec::new();
        let Some(output) = self.get_output() else { return occurrences };
        // Builds that differ only in variables share their files, and a root's also share their providers.
        let mut providers = HashMap::default();
        for build_output in &output.build_outputs {
            let clusters = Arc::new(output.map_clusters(build_output, fleet));
            let mut add_occurrence = |object: Arc<Object>, file: Option<&OutputFileKey>| {
                // The plan reports a forbidden document. If it took effect, it could replace the App's own.
                let guardrail = build_output.spec.as_ref().and_then(|spec| spec.policies.guardrail.as_ref());
                if guardrail.is_some_and(|guardrail| guardrail.describe_violation(&object.key, false).is_some()) {
                    return;
                }
                let addresses = (Arc::as_ptr(&build_output.files).addr(), build_output.spec.as_ref().map(Arc::as_ptr));
                let provider = providers
                    .entry((addresses, file.map(|file| file.path.clone())))
                    .or_insert_with(|| Arc::new(self.create_provider(build_output, file, guardrails)));
                // A tenant cannot supply another's sources and values. Its children are confined wherever they are declared.
                if declares_child(&object.key) || provider.allows_namespace(object.key.namespace()) {
                    let (provider, clusters) = (provider.clone(), clusters.clone());
                    occurrences.push(Occurrence { candidate_index, object, provider, clusters });
                }
            };
            for (key, file) in build_output.iter_files() {
                for object in list_documents(file) {
                    add_occurrence(object.clone(), Some(key));
                }
            }
            for document in build_output.spec.iter().flat_map(|spec| &spec.documents) {
                if let Some(key) = ObjectKey::from_manifest(document) {
                    let location = self.app.meta.location.join("spec/template");
                    add_occurrence(Arc::new(Object::new(key, location, document, None)), None);
                }
            }
        }
        occurrences
    }
}

/// Indexes the outputs of `candidates`, and sets their `document_problems`.
pub(super) fn index_documents(
    candidates: &mut [AppCandidate],
    fleet: &Arc<Fleet>,
    guardrails: &[Arc<Guardrail>],
) -> DocumentIndex {
    let mut occurrences = Vec::new();
    for (index, candidate) in candidates.iter_mut().enumerate() {
        candidate.document_problems = PendingDiagnostics::default();
        occurrences.extend(candidate.list_occurrences(index, fleet, guardrails));
    }
    occurrences.sort_by_key(|occurrence| occurrence.provider.compute_rank());
    let mut index = DocumentIndex::default();
    for occurrence in &occurrences {
        if let Some(first) = index.insert(&occurrence.object, &occurrence.provider, &occurrence.clusters) {
            report_conflict(occurrence, first, &mut candidates[occurrence.candidate_index].document_problems);
        }
    }
    index
}

/// Reports that `first` is used instead of `second`, which has other content.
fn report_conflict(second: &Occurrence, first: &IndexEntry, problems: &mut PendingDiagnostics) {
    let Occurrence { object, provider, .. } = second;
    let is_superseded = provider.app_id == first.provider.lineage.root && provider.app_id != first.provider.app_id;
    // The plan reports two ConfigMaps or Secrets like any other objects.
    if is_superseded || object.key.group().is_empty() {
        return;
    }
    let message = format!("{} is declared twice: here and at {}", object.key, first.object.location.origin());
    if declares_child(&object.key) {
        problems.error(object.location.clone(), message).force_fallback(&provider.app_id);
    } else {
        problems.warn(object.location.clone(), message).help("the other one is used");
    }
}
