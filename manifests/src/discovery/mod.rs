//! Inspects a Flux or Argo CD repository, and proposes the clusters and Apps with which muster interprets it.
//!
//! Nothing is built or fetched, so what a chart or a template deploys is estimated from its text.

mod argocd;
mod destinations;
mod flux;
mod graph;
mod repository;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{InterpretedTool, SourceFile, SourceTree, dialect::DIALECTS, yaml};
use repository::Repository;

/// What [`discover_fleet`] finds.
#[derive(Debug, Default)]
pub struct DiscoveredFleet {
    /// Those of the roots come first.
    pub clusters: Vec<DiscoveredCluster>,
    /// Empty if the repository has no entry point.
    pub roots: Vec<DiscoveredRoot>,
    /// The URL by which the repository's documents name the repository itself.
    pub own_url: Option<String>,
    /// Files with the tool's documents that no root leads to.
    pub unused_files: Vec<String>,
    /// What the user must check or complete.
    pub warnings: Vec<String>,
}

/// A cluster that the repository deploys to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiscoveredCluster {
    /// A valid cluster name.
    pub name: String,
    /// The URL by which Argo CD's destinations name it.
    pub server: Option<String>,
    /// Those of its Argo CD cluster Secret.
    pub labels: BTreeMap<String, String>,
    /// Those of the same Secret.
    pub annotations: BTreeMap<String, String>,
}

/// An entry point, which becomes an App with `interpret`.
#[derive(Debug)]
pub struct DiscoveredRoot {
    /// A directory or a file, from the repository's root. It may contain `${cluster.name}`.
    pub path: String,
    /// The names of its clusters.
    pub clusters: Vec<String>,
    /// The default for its documents.
    pub namespace: Option<String>,
    /// Why it is taken for an entry point.
    pub evidence: String,
}

/// The name of `tool`, and its value in `interpret`.
pub fn get_tool_names(tool: InterpretedTool) -> (&'static str, &'static str) {
    match tool {
        InterpretedTool::Flux => ("Flux", "flux"),
        InterpretedTool::ArgoCd => ("Argo CD", "argocd"),
    }
}

/// Inspects `files`, a whole repository. Entry points below `directory` are preferred to all others.
pub fn discover_fleet(files: &dyn SourceTree, tool: InterpretedTool, directory: &str) -> DiscoveredFleet {
    let repository = Repository::read(files);
    match tool {
        InterpretedTool::Flux => flux::discover_fleet(&repository, directory),
        InterpretedTool::ArgoCd => argocd::discover_fleet(&repository, directory),
    }
}

/// The files that have a cluster, an App, a policy or a wrapper, judging by their text.
pub fn list_fleet_files(files: &dyn SourceTree) -> Vec<SourceFile> {
    iter_fleet_files(files).collect()
}

fn iter_fleet_files(files: &dyn SourceTree) -> impl Iterator<Item = SourceFile> {
    let is_fleet_line = |line: &str| {
        let version = line.trim_start_matches(['{', ' ', '"']).strip_prefix("apiVersion");
        let group = version.and_then(|version| version.trim_start_matches([':', ' ', '"', '\'']).split_once('/'));
        group.is_some_and(|(group, _)| DIALECTS.is_reserved_group(group))
    };
    let is_fleet_file = move |file: &SourceFile| {
        files.load_file(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).lines().any(is_fleet_line))
    };
    files.list_files().into_iter().flatten().filter(is_fleet_file)
}

/// Returns the tool that most of the documents in `files` are for, with the first such file, if nothing in `files` is for
/// muster.
pub fn detect_tool(files: &dyn SourceTree) -> Option<(InterpretedTool, String)> {
    if iter_fleet_files(files).next().is_some() {
        return None;
    }
    let repository = Repository::read(files);
    let found = [
        (InterpretedTool::Flux, flux::list_declaring_files(&repository)),
        (InterpretedTool::ArgoCd, argocd::list_declaring_files(&repository)),
    ];
    let (tool, paths) = found.into_iter().max_by_key(|(_, paths)| paths.len())?;
    Some((tool, paths.into_iter().next()?.to_owned()))
}

impl DiscoveredFleet {
    /// Formats the clusters and Apps as YAML. `resolve_path` turns a path from the repository's root into an App's.
    pub fn format_documents(&self, tool: InterpretedTool, resolve_path: impl Fn(&str) -> String) -> String {
        let mut documents = Vec::new();
        let mut add_document = |comment: String, kind: &str, metadata: Value, spec: Value| {
            let spec = if spec == json!({}) { String::new() } else { yaml::to_string(&json!({"spec": spec})) };
            let metadata = yaml::to_string(&json!({"metadata": metadata}));
            documents.push(format!("{comment}apiVersion: muster.dev/v1alpha1\nkind: {kind}\n{metadata}{spec}"));
        };
        for DiscoveredCluster { name, server, labels, annotations } in &self.clusters {
            let mut metadata = json!({"name": name});
            for (field, entries) in [("labels", labels), ("annotations", annotations)] {
                if !entries.is_empty() {
                    metadata[field] = json!(entries);
                }
            }
            let spec = server.as_ref().map_or(json!({}), |server| json!({"values": {"server": server}}));
            add_document(String::new(), "Cluster", metadata, spec);
        }
        let paths: Vec<_> = self.roots.iter().map(|root| root.path.as_str()).collect();
        for (root, name) in self.roots.iter().zip(crate::app::derive_app_names(&paths)) {
            let mut spec = json!({"path": resolve_path(&root.path), "interpret": [get_tool_names(tool).1]});
            // A Flux root with a placeholder is right for each later cluster too.
            if tool != InterpretedTool::Flux || !root.path.contains(graph::NAME_PLACEHOLDER) || self.roots.len() > 1 {
                spec["clusters"] = json!({"clusterNames": root.clusters});
            }
            if let Some(namespace) = &root.namespace {
                spec["namespace"] = namespace.as_str().into();
            }
            let name = if self.roots.len() == 1 { "root".into() } else { format!("root-{name}") };
            let comment = format!("# {}\n", crate::escape_controls(&root.evidence));
            add_document(comment, "App", json!({"name": name}), spec);
        }
        documents.join("---\n")
    }
}
