//! Reports the kustomizations, charts and submodules that no App uses, with Apps that could all be added together.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    SUBMODULE_MARKER,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
};

const MAX_NAME_LENGTH: usize = 56;

/// A directory that needs a build, and that no App has.
pub(super) struct UnusedDirectory<'a> {
    pub path: &'a str,
    /// Its kustomization file, `Chart.yaml` or [`SUBMODULE_MARKER`].
    pub marker: &'a str,
    /// The directories and files that building it would read.
    pub input_paths: Vec<String>,
    pub is_component: bool,
}

/// Replaces what a DNS label cannot have, and leaves room for a prefix or a suffix.
pub(crate) fn to_dns_label(text: &str) -> String {
    let lowercase = text.to_ascii_lowercase();
    let words: Vec<_> = lowercase.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let label = format!("{:.MAX_NAME_LENGTH$}", words.join("-"));
    if label.is_empty() { "app".into() } else { label.trim_end_matches('-').into() }
}

/// Returns a distinct name for each of `paths`: its last segments, as few as tell it from the others.
pub(crate) fn derive_app_names(paths: &[&str]) -> Vec<String> {
    derive_unused_names(paths, BTreeSet::new())
}

fn derive_unused_names(paths: &[&str], mut used_names: BTreeSet<String>) -> Vec<String> {
    let list_names = |path: &&str| {
        let stem = [".yaml", ".yml", ".json"].iter().find_map(|extension| path.strip_suffix(extension)).unwrap_or(path);
        let starts = stem.rmatch_indices('/').map(|(index, _)| index + 1).chain([0]);
        starts.map(|start| to_dns_label(&stem[start..])).collect::<Vec<_>>()
    };
    let names_by_path: Vec<_> = paths.iter().map(list_names).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for name in names_by_path.iter().flatten() {
        *counts.entry(name).or_default() += 1;
    }
    let select_name = |names: &Vec<String>| {
        let distinct = names.iter().find(|name| counts[name] == 1 && !used_names.contains(*name));
        let stem = distinct.or(names.last()).cloned().unwrap_or_default();
        let mut numbered = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        numbered.find(|name| used_names.insert(name.clone())).expect("the numbers are unbounded")
    };
    names_by_path.iter().map(select_name).collect()
}

/// Reports each of `directories`, which are sorted, unless it is a base or a component of another. `app_names` are taken.
/// `used_kustomizations` are the directories of those that Apps build.
pub(super) fn report_unused_directories(
    directories: &[UnusedDirectory],
    app_names: BTreeSet<String>,
    used_kustomizations: &BTreeSet<&str>,
    problems: &mut PendingDiagnostics,
) {
    let by_path: BTreeMap<_, _> = directories.iter().map(|directory| (directory.path, directory)).collect();
    let mut included_paths = BTreeSet::new();
    for directory in directories {
        // Kustomizations that include each other are both reported.
        let is_cyclic = |other: &&UnusedDirectory| other.input_paths.iter().any(|path| path == directory.path);
        let inputs = directory.input_paths.iter().map(String::as_str);
        included_paths.extend(inputs.filter(|path| by_path.get(path).is_some_and(|other| !is_cyclic(other))));
    }
    // An App has everything below its directory too.
    let is_enclosed = |path: &str| {
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        ancestors.any(|ancestor| by_path.get(ancestor).is_some_and(|other| other.marker.ends_with(SUBMODULE_MARKER)))
    };
    let outermost: Vec<_> = directories
        .iter()
        .filter(|directory| !included_paths.contains(directory.path) && !is_enclosed(directory.path))
        .collect();
    let mut user_counts = BTreeMap::<&str, usize>::new();
    for path in outermost.iter().flat_map(|directory| &directory.input_paths) {
        *user_counts.entry(path).or_default() += 1;
    }
    let names = derive_unused_names(&Vec::from_iter(outermost.iter().map(|directory| directory.path)), app_names);
    for (directory, name) in outermost.into_iter().zip(names) {
        let (tool, file) = match directory.marker {
            marker if marker.ends_with("Chart.yaml") => ("chart", marker),
            marker if marker.ends_with(SUBMODULE_MARKER) => ("submodule", directory.path),
            marker if directory.is_component => ("component", marker),
            marker => ("kustomization", marker),
        };
        let is_shared_base = |path: &&String| {
            let is_base = by_path.get(path.as_str()).is_some_and(|base| !base.is_component);
            (is_base && user_counts[path.as_str()] > 1) || used_kustomizations.contains(path.as_str())
        };
        let shared_base = directory.input_paths.iter().find(is_shared_base).filter(|_| tool == "kustomization");
        let path = serde_json::Value::from(if directory.path.is_empty() { "." } else { directory.path });
        let format_help = |clusters: &str| {
            format!(
                "name it in .musterignore, or add: {{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: {name}}}, spec: {{path: {path}, clusters: {clusters}}}}}"
            )
        };
        let mut message = format!("no App uses this {tool}, and it is not read as plain manifests");
        let help = match shared_base {
            _ if directory.is_component => {
                "list it in a kustomization's `components`, or name it in .musterignore".into()
            }
            Some(base) => {
                message += &format!("; it shares {base} with another overlay, so it needs clusters of its own");
                format_help(&format!("{{labelSelector: {{matchLabels: {{overlay: {name}}}}}}}"))
            }
            None => format_help("{}"),
        };
        problems.error(SourceLocation::from_file(file), message).help(help);
    }
}
