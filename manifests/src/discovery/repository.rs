//! A repository's documents, and the files that building one of its directories reads.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::{kinds::parse_group, pod::iter_items};
use rayon::prelude::*;
use serde_json::Value;

use crate::{KUSTOMIZATION_FILES, SourceTree, files::path_globs::join_normalized, json, yaml};

/// A file's text, and its documents if it is valid YAML.
pub(super) struct RepositoryFile {
    pub text: String,
    pub documents: Vec<Value>,
}

pub(super) struct Repository {
    /// By path.
    pub files: BTreeMap<String, RepositoryFile>,
    /// Every directory that has a file at any depth, including the root, which is empty.
    pub directories: BTreeSet<String>,
    /// The paths that each kustomization reads, by its directory.
    pub kustomizations: BTreeMap<String, BTreeSet<String>>,
}

/// The directory of `path`.
pub(super) fn get_parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

/// Whether `path` is `directory` or is below it.
pub(super) fn is_within(path: &str, directory: &str) -> bool {
    directory.is_empty() || path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether `document` has the API group `group` and one of `kinds`.
pub(super) fn is_of_kind(document: &Value, group: &str, kinds: &[&str]) -> bool {
    parse_group(json::get_string(document, "/apiVersion")) == group
        && kinds.contains(&json::get_string(document, "/kind"))
}

/// The directories and manifests that the kustomization in `root` reads. Unlike a build, this goes on past a URL or a plugin.
fn collect_inputs(files: &BTreeMap<String, RepositoryFile>, root: &str) -> BTreeSet<String> {
    let mut inputs = BTreeSet::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let marker = KUSTOMIZATION_FILES.iter().find_map(|name| files.get(&join_normalized(&path, name)));
        if !inputs.insert(path.clone()) {
            continue;
        }
        for kustomization in marker.into_iter().flat_map(|file| &file.documents) {
            for field in ["resources", "bases", "components", "patches", "patchesStrategicMerge"] {
                let references =
                    iter_items(&kustomization[field]).filter_map(|entry| entry.as_str().or(entry["path"].as_str()));
                pending.extend(references.map(|reference| join_normalized(&path, reference)));
            }
        }
    }
    inputs
}

impl Repository {
    /// Reads all files of `tree`. One that cannot be read is left out.
    pub fn read(tree: &dyn SourceTree) -> Self {
        let read_file = |file: crate::SourceFile| {
            let bytes = tree.load_file(&file).ok()?;
            let documents = yaml::from_slice(&bytes).unwrap_or_default().into_iter().flat_map(|document| {
                let items = document["items"].as_array().filter(|_| crate::list::get_item_kind(&document).is_some());
                items.cloned().unwrap_or_else(|| vec![document])
            });
            let text = String::from_utf8_lossy(&bytes).into_owned();
            Some((file.path.to_string(), RepositoryFile { text, documents: documents.collect() }))
        };
        let files: BTreeMap<_, _> = tree.list_files().into_par_iter().flatten().filter_map(read_file).collect();
        let ancestors = files.keys().flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
        let directories = ancestors.chain([""]).map(String::from).collect();
        let is_marker = |path: &&String| KUSTOMIZATION_FILES.contains(&path.rsplit('/').next().unwrap_or_default());
        let markers = files.keys().filter(is_marker).map(|marker| get_parent(marker));
        let kustomizations =
            markers.map(|directory| (directory.to_owned(), collect_inputs(&files, directory))).collect();
        Self { files, directories, kustomizations }
    }

    /// Each document with its file's path.
    pub fn iter_documents(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.files.iter().flat_map(|(path, file)| file.documents.iter().map(move |document| (&**path, document)))
    }

    /// Whether `directory` has a `Chart.yaml`.
    pub fn is_chart(&self, directory: &str) -> bool {
        self.files.contains_key(format!("{directory}/Chart.yaml").trim_start_matches('/'))
    }

    /// The files at any depth below `directory`.
    pub fn iter_files_below<'a>(&'a self, directory: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        self.files.range(prefix.clone()..).map(|(path, _)| &**path).take_while(move |path| path.starts_with(&prefix))
    }

    /// The files that deploying the directory or file at `path` reads. If `is_recursive`, a plain directory includes its
    /// subdirectories, each by its kustomization if it has one.
    pub fn list_deployed_files(&self, path: &str, is_recursive: bool) -> Vec<&str> {
        if let Some((file, _)) = self.files.get_key_value(path) {
            return vec![file];
        }
        if let Some(inputs) = self.kustomizations.get(path) {
            return inputs.iter().map(String::as_str).collect();
        }
        if self.is_chart(path) {
            return self.iter_files_below(path).collect();
        }
        let mut files = Vec::new();
        let mut visited_directories = BTreeSet::new();
        for file in self.iter_files_below(path).filter(|file| is_recursive || get_parent(file) == path) {
            let mut subdirectories =
                file.match_indices('/').map(|(end, _)| &file[..end]).filter(|directory| directory.len() > path.len());
            match subdirectories.find_map(|directory| self.kustomizations.get_key_value(directory)) {
                Some((directory, inputs)) if visited_directories.insert(directory) => {
                    files.extend(inputs.iter().map(String::as_str));
                }
                Some(_) => {}
                None => files.push(file),
            }
        }
        files
    }

    /// The kustomizations that no other one includes.
    pub fn list_outermost_kustomizations(&self) -> Vec<&str> {
        let included: BTreeSet<_> = (self.kustomizations.iter())
            .flat_map(|(directory, inputs)| inputs.iter().filter(move |input| *input != directory))
            .collect();
        self.kustomizations.keys().filter(|directory| !included.contains(directory)).map(String::as_str).collect()
    }
}
