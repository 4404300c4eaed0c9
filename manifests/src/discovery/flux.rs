//! Finds the directory that Flux syncs in each cluster.

use std::collections::BTreeMap;

use muster_object::pod::iter_items;
use serde_json::Value;

use super::{
    DiscoveredCluster, DiscoveredFleet, DiscoveredRoot,
    graph::{self, DeploymentGraph},
    repository::{Repository, get_parent, is_of_kind, is_within},
};
use crate::{
    app::{derive_app_names, remove_empty_segments},
    json,
};

/// The name that `flux bootstrap` and a FluxInstance give the cluster's own source and Kustomization.
const SYNC_NAME: &str = "flux-system";
/// Segments of a root's path that do not name its cluster.
const GENERIC_SEGMENTS: [&str; 12] = [
    "",
    "base",
    "cluster",
    "clusters",
    "config",
    "flux",
    "flux-system",
    "gitops",
    "k8s",
    "kubernetes",
    "setup",
    "bootstrap",
];

fn is_kustomization(document: &Value) -> bool {
    is_of_kind(document, "kustomize.toolkit.fluxcd.io", &["Kustomization"])
}

/// The files with a Kustomization, a HelmRelease or an ArtifactGenerator.
pub(super) fn list_declaring_files(repository: &Repository) -> Vec<&str> {
    let is_declaration = |document: &Value| {
        is_of_kind(document, "source.extensions.fluxcd.io", &["ArtifactGenerator"])
            || is_kustomization(document)
            || is_of_kind(document, "helm.toolkit.fluxcd.io", &["HelmRelease"])
    };
    let files = repository.files.iter().filter(|(_, file)| file.documents.iter().any(is_declaration));
    files.map(|(path, _)| path.as_str()).collect()
}

/// The `sync` section of a FluxInstance, or of the values of its chart.
fn find_instance_sync(document: &Value) -> Option<&Value> {
    if is_of_kind(document, "fluxcd.controlplane.io", &["FluxInstance"]) {
        return document.pointer("/spec/sync");
    }
    document.pointer("/spec/values/instance/sync").or(document.pointer("/instance/sync"))
}

/// The directory that `spec`, of a Kustomization or a `sync` section, names, if the repository has it.
fn find_directory(repository: &Repository, spec: &Value) -> Option<String> {
    Some(remove_empty_segments(spec["path"].as_str()?)).filter(|path| repository.directories.contains(path))
}

fn build_graph(repository: &Repository) -> DeploymentGraph<'_> {
    let list_deployed = |file: &str| {
        let kustomizations = repository.files[file].documents.iter().filter(|document| is_kustomization(document));
        // The root of another repository is a far more common path than that of this one.
        let paths = kustomizations.filter_map(|document| find_directory(repository, &document["spec"]));
        let artifacts =
            repository.files[file].documents.iter().flat_map(|document| iter_items(&document["spec"]["artifacts"]));
        let copied_paths = artifacts.flat_map(|artifact| iter_items(&artifact["copy"])).filter_map(|copy| {
            let (_alias, pattern) = copy["from"].as_str()?.split_once('/')?;
            pattern.split('*').next().map(remove_empty_segments)
        });
        paths
            .chain(copied_paths)
            .filter(|path| !path.is_empty())
            .flat_map(|path| repository.list_deployed_files(&path, true))
            .collect()
    };
    let edges = list_declaring_files(repository).into_iter().map(|file| (file, list_deployed(file)));
    DeploymentGraph { repository, edges: edges.collect() }
}

/// The directories that the repository says are synced, each with the evidence.
fn list_declared_roots(repository: &Repository) -> BTreeMap<String, String> {
    let mut roots = BTreeMap::new();
    for (file, document) in repository.iter_documents() {
        let is_bootstrap = file.ends_with("gotk-sync.yaml") || document["metadata"]["name"] == SYNC_NAME;
        let spec = if is_kustomization(document) && is_bootstrap {
            Some(&document["spec"])
        } else {
            find_instance_sync(document)
        };
        if let Some(path) = spec.and_then(|spec| find_directory(repository, spec)) {
            // `flux bootstrap` commits its Kustomization into the directory that it syncs.
            if !is_kustomization(document) || is_within(file, &path) {
                roots.entry(path).or_insert_with(|| format!("the path that {file} syncs"));
            }
        }
    }
    roots
}

/// The directory `clusters/NAME` in which `path` is.
fn find_cluster_directory(path: &str) -> Option<String> {
    let index = graph::find_cluster_segment(path)?;
    Some(path.split('/').take(index + 1).collect::<Vec<_>>().join("/"))
}

/// Infers the roots of a repository that declares none.
fn infer_roots(graph: &DeploymentGraph, directory: &str) -> Vec<String> {
    let repository = graph.repository;
    let mut candidates = Vec::new();
    let mut self_managed = Vec::new();
    for (file, document) in repository.iter_documents().filter(|(_, document)| is_kustomization(document)) {
        let path = find_directory(repository, &document["spec"]).filter(|path| !path.is_empty());
        self_managed.extend(path.filter(|path| graph.list_own_files(path).contains(&file)));
        candidates.push(find_cluster_directory(get_parent(file)).unwrap_or_else(|| get_parent(file).to_owned()));
    }
    if candidates.is_empty() {
        // There are only HelmReleases, so the root is a directory that has them all.
        let has_all = |path: &&String| graph.edges.keys().all(|file| is_within(file, path));
        candidates.extend(repository.directories.iter().rfind(has_all).cloned());
        candidates.extend(repository.directories.iter().filter_map(|path| find_cluster_directory(path)));
    }
    candidates.extend(repository.list_outermost_kustomizations().into_iter().map(String::from));
    if !self_managed.is_empty() {
        candidates = self_managed;
    }
    graph::prefer_active_paths(&mut candidates, directory);
    graph::prefer_paths(&mut candidates, |path| find_cluster_directory(path).as_deref() == Some(path));
    let mut roots = graph.select_undeployed(candidates);
    // The other undeployed directories are most likely disabled applications, unless each is another cluster's.
    let first = roots.first().cloned().unwrap_or_default();
    let min_file_count = graph.find_reachable_files(&first).len().div_ceil(10);
    roots.retain(|root| {
        let is_peer = graph::find_cluster_pattern(&[first.clone(), root.clone()]).is_some();
        *root == first
            || (is_peer && graph::find_cluster_segment(root).is_some())
            || (is_peer && graph.find_reachable_files(root).len() >= min_file_count.max(2))
    });
    roots
}

fn find_own_url(repository: &Repository) -> Option<String> {
    let documents = || repository.iter_documents().map(|(_, document)| document);
    let local_specs = documents().filter(|document| is_kustomization(document)).map(|document| &document["spec"]);
    let source_names = (local_specs
        .filter(|spec| find_directory(repository, spec).is_some_and(|path| !path.is_empty())))
    .filter(|spec| spec["sourceRef"]["kind"] != "ExternalArtifact")
    .filter_map(|spec| spec["sourceRef"]["name"].as_str());
    let source_name = graph::find_most_frequent(source_names).unwrap_or_else(|| SYNC_NAME.into());
    let is_own_source = |document: &&Value| {
        is_of_kind(document, "source.toolkit.fluxcd.io", &["GitRepository", "OCIRepository"])
            && document["metadata"]["name"] == *source_name
    };
    let specs = documents().filter(is_own_source).map(|document| &document["spec"]);
    let urls = specs.chain(documents().filter_map(find_instance_sync)).map(|spec| json::get_string(spec, "/url"));
    graph::find_most_frequent(urls.filter(|url| !url.is_empty()))
}

pub(super) fn discover_fleet(repository: &Repository, directory: &str) -> DiscoveredFleet {
    let graph = build_graph(repository);
    let declared_roots = list_declared_roots(repository);
    let mut paths: Vec<_> = declared_roots.keys().cloned().collect();
    // A cluster that has not been bootstrapped yet has a directory beside those that have.
    let siblings = repository.directories.iter().filter(|path| {
        let is_sibling = |root: &String| get_parent(root) == get_parent(path) && get_parent(root).ends_with("clusters");
        declared_roots.keys().any(is_sibling) && !declared_roots.contains_key(*path)
    });
    let reached: Vec<_> = paths.iter().flat_map(|path| graph.find_reachable_files(path)).collect();
    paths
        .extend(siblings.filter(|path| graph.list_own_files(path).iter().any(|file| !reached.contains(file))).cloned());
    graph::prefer_active_paths(&mut paths, directory);
    if paths.is_empty() {
        paths = infer_roots(&graph, directory);
    }
    paths.sort();
    let describe_root = |path: &String| {
        let inferred = || "a directory with Flux's documents that no other Kustomization deploys".to_owned();
        declared_roots.get(path).cloned().unwrap_or_else(inferred)
    };
    let create_root = |path, clusters, evidence| DiscoveredRoot { path, clusters, namespace: None, evidence };
    let roots: Vec<_> = match graph::find_cluster_pattern(&paths) {
        Some((pattern, names)) => vec![create_root(pattern, names, describe_root(&paths[0]))],
        None => {
            let remove_generic_segments = |path: &String| {
                let segments: Vec<_> = path.split('/').filter(|segment| !GENERIC_SEGMENTS.contains(segment)).collect();
                if segments.is_empty() { "main".to_owned() } else { segments.join("/") }
            };
            let specific_paths: Vec<_> = paths.iter().map(remove_generic_segments).collect();
            let names = derive_app_names(&Vec::from_iter(specific_paths.iter().map(String::as_str)));
            paths
                .iter()
                .zip(names)
                .map(|(path, name)| create_root(path.clone(), vec![name], describe_root(path)))
                .collect()
        }
    };
    let mut warnings = Vec::new();
    if paths.iter().any(String::is_empty) && !repository.kustomizations.contains_key("") {
        warnings.push(
            "Flux applies every file of this repository; add muster.yaml to .sourceignore before you commit it".into(),
        );
    }
    let names = roots.iter().flat_map(|root| root.clusters.iter().cloned());
    DiscoveredFleet {
        clusters: names.map(|name| DiscoveredCluster { name, ..DiscoveredCluster::default() }).collect(),
        roots,
        own_url: find_own_url(repository),
        unused_files: graph.list_unused_files(&paths),
        warnings,
    }
}
