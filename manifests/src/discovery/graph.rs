//! Which files of a repository deploy which others, and the entry points from which they are reached.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_object::names::is_dns_label;

use super::repository::{Repository, is_within};

pub(super) const NAME_PLACEHOLDER: &str = "${cluster.name}";
/// Directories whose files are not deployed, by convention.
const INACTIVE_DIRECTORIES: [&str; 14] = [
    "archive",
    "archived",
    "attic",
    "backup",
    "demo",
    "deprecated",
    "disabled",
    "docs",
    "example",
    "examples",
    "hack",
    "old",
    "testdata",
    "unused",
];

/// The files that have a tool's documents, each with the files that those deploy.
pub(super) struct DeploymentGraph<'a> {
    pub repository: &'a Repository,
    pub edges: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> DeploymentGraph<'a> {
    /// The files with the tool's documents that deploying `path` reads itself.
    pub fn list_own_files(&self, path: &str) -> Vec<&'a str> {
        let mut files = self.repository.list_deployed_files(path, true);
        files.retain(|file| self.edges.contains_key(file));
        files
    }

    /// The files with the tool's documents that deploying `path` leads to.
    pub fn find_reachable_files(&self, path: &str) -> BTreeSet<&'a str> {
        let mut reached = BTreeSet::new();
        let mut pending = self.list_own_files(path);
        while let Some(file) = pending.pop() {
            if let Some(deployed) = self.edges.get(file)
                && reached.insert(file)
            {
                pending.extend(deployed);
            }
        }
        reached
    }

    /// The `candidates` that no other one deploys, with the one that leads to most files first. Of those that deploy each
    /// other, one is kept.
    pub fn select_undeployed(&self, candidates: impl IntoIterator<Item = String>) -> Vec<String> {
        let candidates: BTreeSet<_> = candidates.into_iter().collect();
        let mut ranked: Vec<_> = candidates.into_iter().map(|path| (self.find_reachable_files(&path), path)).collect();
        ranked.retain(|(reached, _)| !reached.is_empty());
        // A chart may need the values of the Application that deploys it.
        ranked.sort_by_key(|(reached, path)| {
            (Reverse(reached.len()), self.repository.is_chart(path), path.matches('/').count())
        });
        let mut deployed = BTreeSet::<&str>::new();
        let mut roots = Vec::new();
        for (reached, path) in ranked {
            if !self.list_own_files(&path).iter().all(|file| deployed.contains(file)) {
                deployed.extend(reached.iter().flat_map(|file| &self.edges[file]));
                roots.push(path);
            }
        }
        roots
    }

    /// The files with the tool's documents that none of `roots` leads to.
    pub fn list_unused_files(&self, roots: &[String]) -> Vec<String> {
        let reached: BTreeSet<_> = roots.iter().flat_map(|root| self.find_reachable_files(root)).collect();
        self.edges.keys().filter(|file| !reached.contains(*file)).map(|file| (*file).to_owned()).collect()
    }
}

/// Keeps the `paths` that satisfy `predicate`, unless none does.
pub(super) fn prefer_paths(paths: &mut Vec<String>, predicate: impl Fn(&str) -> bool) {
    if paths.iter().any(|path| predicate(path)) {
        paths.retain(|path| predicate(path));
    }
}

/// Prefers the `paths` below `directory`, and then those that are in no archive or example.
pub(super) fn prefer_active_paths(paths: &mut Vec<String>, directory: &str) {
    prefer_paths(paths, |path| is_within(path, directory));
    prefer_paths(paths, |path| {
        !path.split('/').any(|segment| INACTIVE_DIRECTORIES.contains(&segment.trim_matches('_')))
    });
}

/// The index of the segment of `path` that follows `clusters`.
pub(super) fn find_cluster_segment(path: &str) -> Option<usize> {
    let segments: Vec<_> = path.split('/').collect();
    segments[..segments.len() - 1].iter().position(|segment| *segment == "clusters").map(|index| index + 1)
}

/// If `paths` differ in only one segment, which is a cluster's name, returns them with a placeholder there, and the names.
pub(super) fn find_cluster_pattern(paths: &[String]) -> Option<(String, Vec<String>)> {
    let split_paths: Vec<Vec<_>> = paths.iter().map(|path| path.split('/').collect()).collect();
    let mut pattern = split_paths.first()?.clone();
    if split_paths.iter().any(|segments| segments.len() != pattern.len()) {
        return None;
    }
    let differs = |index: &usize| split_paths.iter().any(|segments| segments[*index] != pattern[*index]);
    let index = match (0..pattern.len()).filter(differs).collect::<Vec<_>>()[..] {
        [] => find_cluster_segment(&paths[0])?,
        [index] => index,
        _ => return None,
    };
    pattern[index] = NAME_PLACEHOLDER;
    let names: BTreeSet<_> = split_paths.iter().map(|segments| segments[index].to_owned()).collect();
    names.iter().all(|name| is_dns_label(name)).then(|| (pattern.join("/"), names.into_iter().collect()))
}

/// The most frequent of `values`.
pub(super) fn find_most_frequent<'a>(values: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value.to_owned())
}
