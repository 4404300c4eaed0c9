//! Finds the Applications and ApplicationSets that no other one deploys.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use globset::GlobBuilder;
use muster_object::pod::iter_items;
use regex_lite::Regex;
use serde_json::Value;

use super::{
    DiscoveredFleet, DiscoveredRoot,
    destinations::{self, LOCAL_CLUSTER, list_generators},
    graph::{self, DeploymentGraph},
    repository::{Repository, get_parent, is_of_kind, is_within},
};
use crate::{app::remove_empty_segments, is_same_repository, json};

const DEFAULT_NAMESPACE: &str = "argocd";
/// The most paths that one template is expanded to.
const MAX_EXPANSION_COUNT: usize = 1000;

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(.*?)\}\}").expect("the pattern is valid"));

/// A directory that an Application deploys. `url` and `pattern` have `*` where a template has a placeholder.
struct SourcePattern {
    url: String,
    pattern: String,
    is_recursive: bool,
}

pub(super) fn is_application(document: &Value) -> bool {
    is_of_kind(document, "argoproj.io", &["Application", "ApplicationSet"])
}

/// The directory of the chart whose template is at `path`.
fn find_chart<'a>(repository: &Repository, path: &'a str) -> Option<&'a str> {
    let chart =
        path.rsplit_once("/templates/").map(|(chart, _)| chart).or(path.starts_with("templates/").then_some(""));
    chart.filter(|chart| repository.is_chart(chart))
}

/// The values of `key` on the lines of `text`, which need not be valid YAML.
fn scan_values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let values =
        text.lines().filter_map(move |line| line.trim_start_matches([' ', '-']).strip_prefix(key)?.strip_prefix(':'));
    values.map(|value| value.trim().trim_matches(['"', '\'']))
}

/// The files with an Application or an ApplicationSet, including charts' templates.
pub(super) fn list_declaring_files(repository: &Repository) -> Vec<&str> {
    let is_template = |path: &str, text: &str| {
        find_chart(repository, path).is_some()
            && scan_values(text, "apiVersion").any(|version| version.starts_with("argoproj.io/"))
            && scan_values(text, "kind").any(|kind| ["Application", "ApplicationSet"].contains(&kind))
    };
    let files = (repository.files.iter())
        .filter(|(path, file)| file.documents.iter().any(is_application) || is_template(path, &file.text));
    files.map(|(path, _)| path.as_str()).collect()
}

/// The values, or globs of the values, that the generators of `document` give the parameter `name`.
fn list_parameter_values(document: &Value, name: &str) -> Vec<String> {
    let mut values = Vec::new();
    for generator in list_generators(document) {
        let elements = iter_items(&generator["list"]["elements"]);
        values.extend(elements.filter_map(|element| element[name].as_str()).map(String::from));
        let directories = iter_items(&generator["git"]["directories"]).map(|entry| json::get_string(entry, "/path"));
        let files = iter_items(&generator["git"]["files"]).map(|entry| get_parent(json::get_string(entry, "/path")));
        for directory in directories.chain(files) {
            match name {
                "path" | "path.path" => values.push(directory.to_owned()),
                "path.basename" => values.extend(directory.rsplit('/').next().map(String::from)),
                _ => {}
            }
        }
    }
    if values.is_empty() { vec!["*".into()] } else { values }
}

/// Replaces the placeholders in `template` with each value that the generators of `document` may give them.
fn expand_template(document: &Value, template: &str) -> Vec<String> {
    let mut expansions = vec![String::new()];
    let mut offset = 0;
    for placeholder in PLACEHOLDER.find_iter(template) {
        let values = list_parameter_values(document, placeholder.as_str().trim_matches(['{', '}', ' ', '.']));
        let literal = &template[offset..placeholder.start()];
        let extended =
            expansions.iter().flat_map(|start| values.iter().map(move |value| format!("{start}{literal}{value}")));
        expansions = extended.take(MAX_EXPANSION_COUNT).collect();
        offset = placeholder.end();
    }
    expansions.into_iter().map(|start| start + &template[offset..]).collect()
}

fn list_source_patterns(repository: &Repository, path: &str) -> Vec<SourcePattern> {
    let file = &repository.files[path];
    let mut patterns = Vec::new();
    if let Some(chart) = find_chart(repository, path) {
        let values_path = format!("{chart}/values.yaml");
        let values = repository.files.get(values_path.trim_start_matches('/')).map_or("", |file| &file.text);
        let scan_both = |key| scan_values(&file.text, key).chain(scan_values(values, key));
        let url = scan_both("repoURL").find(|url| url.contains(':') && !url.contains("{{")).unwrap_or("*");
        // An entry of the values often has only a name, which is its path too.
        for template in scan_both("path").chain(scan_values(values, "name")) {
            let pattern = PLACEHOLDER.replace_all(template, "*").into_owned();
            // A path that is all placeholders would match every directory.
            if pattern.contains(char::is_alphanumeric) {
                patterns.push(SourcePattern { url: url.into(), pattern: pattern.clone(), is_recursive: false });
                patterns.push(SourcePattern { url: "*".into(), pattern, is_recursive: false });
            }
        }
        return patterns;
    }
    for document in file.documents.iter().filter(|document| is_application(document)) {
        let spec = document.pointer("/spec/template/spec").unwrap_or(&document["spec"]);
        for source in iter_items(&spec["sources"]).chain([&spec["source"]]) {
            let Some(template) = source["path"].as_str() else { continue };
            let url = json::get_string(source, "/repoURL");
            let url = if url.contains("{{") { "*" } else { url };
            let is_recursive = source["directory"]["recurse"] == true;
            let expansions = expand_template(document, template).into_iter().filter(|pattern| pattern != "*");
            patterns.extend(expansions.map(|pattern| SourcePattern { url: url.into(), pattern, is_recursive }));
        }
    }
    patterns
}

impl SourcePattern {
    fn list_directories<'a>(&self, repository: &'a Repository) -> Vec<&'a str> {
        let pattern = remove_empty_segments(&self.pattern);
        if !pattern.contains(['*', '?', '[']) {
            return repository.directories.get(&pattern).map(String::as_str).into_iter().collect();
        }
        let Ok(glob) = GlobBuilder::new(&pattern).literal_separator(true).build() else { return Vec::new() };
        let matcher = glob.compile_matcher();
        repository
            .directories
            .iter()
            .map(String::as_str)
            .filter(|path| !path.is_empty() && matcher.is_match(path))
            .collect()
    }
}

/// Returns the graph, and the URL by which most Applications name directories of `repository`.
fn build_graph(repository: &Repository) -> (DeploymentGraph<'_>, Option<String>) {
    let files = list_declaring_files(repository).into_iter();
    let sources: Vec<_> = files.map(|file| (file, list_source_patterns(repository, file))).collect();
    let local_sources = sources.iter().flat_map(|(_, patterns)| patterns).filter(|source| {
        source.url.contains(':') && source.list_directories(repository).iter().any(|path| !path.is_empty())
    });
    let own_url = graph::find_most_frequent(local_sources.map(|source| source.url.as_str()));
    let is_local = |source: &&SourcePattern| {
        source.url == "*"
            || own_url.as_ref().is_some_and(|url| *url == source.url || is_same_repository(url, &source.url))
    };
    let mut edges = BTreeMap::<_, Vec<_>>::new();
    for (file, patterns) in &sources {
        let deployed = edges.entry(*file).or_default();
        for source in patterns.iter().filter(is_local) {
            for directory in source.list_directories(repository) {
                deployed.extend(repository.list_deployed_files(directory, source.is_recursive));
            }
        }
    }
    (DeploymentGraph { repository, edges }, own_url)
}

/// The outermost kustomizations and the charts that have Applications, and the files that are in neither.
fn list_candidates(graph: &DeploymentGraph) -> Vec<String> {
    let repository = graph.repository;
    let mut candidates = repository.list_outermost_kustomizations();
    let listed_files: BTreeSet<_> = candidates.iter().flat_map(|path| graph.list_own_files(path)).collect();
    for &file in graph.edges.keys().filter(|file| !listed_files.contains(*file)) {
        // A kustomization's directory has files that it leaves out on purpose.
        let is_disabled = repository.kustomizations.contains_key(get_parent(file))
            && !graph.edges[file].iter().any(|deployed| graph.edges.contains_key(deployed));
        if !is_disabled {
            candidates.push(find_chart(repository, file).unwrap_or(file));
        }
    }
    candidates.into_iter().map(String::from).collect()
}

/// The Applications and ApplicationSets in the files that deploying `path` reads.
fn list_own_documents<'a>(graph: &DeploymentGraph<'a>, path: &str) -> Vec<&'a Value> {
    let repository = graph.repository;
    let documents = graph.list_own_files(path).into_iter().flat_map(|file| &repository.files[file].documents);
    documents.filter(|document| is_application(document)).collect()
}

/// Removes each of `paths` that declares a name that an earlier one does, since it is an alternative to that.
fn remove_alternatives(graph: &DeploymentGraph, paths: &mut Vec<String>) {
    let mut declared = BTreeSet::new();
    paths.retain(|path| {
        let read_identity = |document| ["/kind", "/metadata/name"].map(|pointer| json::get_string(document, pointer));
        let identities: BTreeSet<_> = list_own_documents(graph, path).into_iter().map(read_identity).collect();
        let is_new = declared.is_disjoint(&identities);
        if is_new {
            declared.extend(identities);
        }
        is_new
    });
}

/// Replaces the files among `paths` with their directory, where that has no other file.
fn merge_files(repository: &Repository, paths: &[String]) -> BTreeSet<String> {
    let is_merged = |directory: &&str| {
        !directory.is_empty()
            && repository.iter_files_below(directory).all(|file| paths.iter().any(|path| path == file))
    };
    let find_outermost = |path: &String| {
        let directory = path.match_indices('/').map(|(end, _)| &path[..end]).find(is_merged);
        directory.unwrap_or(path).to_owned()
    };
    paths.iter().map(find_outermost).collect()
}

pub(super) fn discover_fleet(repository: &Repository, directory: &str) -> DiscoveredFleet {
    let (graph, own_url) = build_graph(repository);
    let mut paths = graph.select_undeployed(list_candidates(&graph));
    graph::prefer_active_paths(&mut paths, directory);
    // If most Applications are deployed by others, one that is neither deployed nor deploys any has been disabled.
    let deploys_applications = |path: &str| graph.find_reachable_files(path).len() > graph.list_own_files(path).len();
    let reached: BTreeSet<_> = (paths.iter().filter(|path| deploys_applications(path)))
        .flat_map(|path| graph.find_reachable_files(path))
        .collect();
    if reached.len() * 2 > graph.edges.len() {
        graph::prefer_paths(&mut paths, deploys_applications);
    }
    let mut distinct_paths = paths.clone();
    remove_alternatives(&graph, &mut distinct_paths);
    // Roots with the same names, or in `clusters/NAME`, are those of one Argo CD in each cluster.
    let per_cluster = graph::find_cluster_pattern(&paths).filter(|(pattern, names)| {
        names.len() > 1 && (distinct_paths.len() < paths.len() || pattern.contains("clusters/$"))
    });
    let create_root = |path: String, example: &str, clusters: Vec<String>| {
        let documents = list_own_documents(&graph, example);
        let namespaces = documents.iter().filter_map(|document| document["metadata"]["namespace"].as_str());
        let namespace = graph::find_most_frequent(namespaces.filter(|name| muster_object::names::is_dns_label(name)));
        let evidence = match documents[..] {
            [only] if !repository.is_chart(example) => {
                let [kind, name] = ["/kind", "/metadata/name"].map(|pointer| json::get_string(only, pointer));
                format!("{kind} {name}, which no other one deploys")
            }
            _ => "Applications that no other one deploys".to_owned(),
        };
        DiscoveredRoot { path, clusters, namespace: namespace.or(Some(DEFAULT_NAMESPACE.into())), evidence }
    };
    let mut roots: Vec<_> = match per_cluster {
        Some((pattern, names)) => vec![create_root(pattern, &paths[0], names)],
        None => {
            paths = distinct_paths;
            let merged_paths = merge_files(repository, &paths).into_iter();
            merged_paths.map(|path| create_root(path.clone(), &path, vec![LOCAL_CLUSTER.into()])).collect()
        }
    };
    let reached: BTreeSet<_> = paths.iter().flat_map(|path| graph.find_reachable_files(path)).collect();
    let local_names = roots.first().map_or(&[][..], |root| &root.clusters);
    let (clusters, mut warnings) = destinations::discover_clusters(repository, &reached, local_names);
    for root in roots.iter_mut().filter(|root| root.clusters == [LOCAL_CLUSTER]) {
        root.clusters = vec![clusters[0].name.clone()];
    }
    let reads_directory = |source: &SourcePattern| {
        let path = remove_empty_segments(&source.pattern);
        let is_plain = !repository.kustomizations.contains_key(&path) && !repository.is_chart(&path);
        own_url.as_ref() == Some(&source.url)
            && is_plain
            && (path == directory || (source.is_recursive && is_within(directory, &path)))
    };
    if let Some(file) = reached.iter().find(|file| list_source_patterns(repository, file).iter().any(reads_directory)) {
        warnings.push(format!(
            "{file} may make Argo CD apply muster.yaml; add that to its `directory.exclude` before you commit it"
        ));
    }
    DiscoveredFleet { clusters, roots, own_url, unused_files: graph.list_unused_files(&paths), warnings }
}
