//! Determines which files belong to Apps, and so are not read as plain manifests.

use std::{collections::BTreeSet, sync::Arc};

use globset::{GlobBuilder, GlobSet};

use super::{
    App, KUSTOMIZATION_FILES,
    suggestions::{UnusedDirectory, report_unused_directories},
};
use crate::{
    HashMap, SUBMODULE_MARKER, SourceFile, SourceTree,
    diagnostics::PendingDiagnostics,
    model::{Guardrail, app::substitute_placeholders},
    yaml,
};

/// The ancestor directories of `path`, nearest first, ending with the root.
fn list_ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(index, _)| &path[..index]).chain([""])
}

/// Maps each directory that is a kustomization, a chart or a submodule to its marker: the kustomization file,
/// `Chart.yaml` or [`SUBMODULE_MARKER`].
#[derive(Default)]
pub(crate) struct Layout(HashMap<String, Arc<str>>);

impl Layout {
    /// Removes the marker files and the charts' templates from `listed`. Returns the layout and the markers.
    pub fn extract_from(listed: &mut Vec<SourceFile>) -> (Self, Vec<SourceFile>) {
        let is_marker = |file: &mut SourceFile| {
            let name = file.path.rsplit('/').next().unwrap_or_default();
            ["Chart.yaml", SUBMODULE_MARKER].contains(&name) || KUSTOMIZATION_FILES.contains(&name)
        };
        let markers: Vec<_> = listed.extract_if(.., is_marker).collect();
        let layout = Self::from_markers(&markers);
        if !layout.is_empty() {
            listed.retain(|file| !list_ancestors(&file.path).any(|directory| layout.is_templates_directory(directory)));
        }
        (layout, markers)
    }

    /// Indexes `markers` by directory. Where a directory has several, the first by path represents it.
    pub fn from_markers(markers: &[SourceFile]) -> Self {
        let mut layout = Self::default();
        for file in markers {
            let (directory, _) = file.path.rsplit_once('/').unwrap_or_default();
            let marker = layout.0.entry(directory.to_owned()).or_insert_with(|| file.path.clone());
            *marker = file.path.clone().min(marker.clone());
        }
        layout
    }

    fn is_templates_directory(&self, directory: &str) -> bool {
        let (chart, name) = directory.rsplit_once('/').unwrap_or(("", directory));
        name == "templates" && self.0.get(chart).is_some_and(|marker| marker.ends_with("Chart.yaml"))
    }

    /// Whether no directory has a marker file.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn contains(&self, path: &str) -> bool {
        list_ancestors(path).any(|directory| self.0.contains_key(directory))
    }
}

/// The paths that Apps own.
pub(crate) struct FileOwnership<'a> {
    layout: &'a Layout,
    /// For each owned directory or file, one entry per owning App: the Guardrails that match the App's own file.
    paths: HashMap<String, Vec<&'a [Arc<Guardrail>]>>,
}

/// Removes empty and `.` segments.
pub(crate) fn remove_empty_segments(path: &str) -> String {
    path.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

/// A glob that matches `path` with any values for its placeholders.
fn build_glob(path: &str) -> Option<globset::Glob> {
    let masked_path = substitute_placeholders(&remove_empty_segments(path), &mut |_| Ok("\0".to_owned())).ok()?;
    let parts: Vec<_> = masked_path.split('\0').map(globset::escape).collect();
    GlobBuilder::new(&parts.join("?*")).literal_separator(true).build().ok()
}

impl<'a> FileOwnership<'a> {
    /// Starts with no file owned by any App.
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, paths: HashMap::default() }
    }

    /// Records that an App under `guardrails` reads `paths`.
    pub fn add_paths<'p>(&mut self, paths: impl IntoIterator<Item = &'p String>, guardrails: &'a [Arc<Guardrail>]) {
        for path in paths {
            let owners = self.paths.entry(path.clone()).or_default();
            if !owners.iter().any(|earlier| earlier.is_empty()) {
                owners.push(guardrails);
            }
        }
    }

    /// Adds the overlays and values files that match an App's paths but that no cluster uses. Call after adding the
    /// paths that builds read.
    pub fn add_unused_paths(
        &mut self,
        apps: &[(&App, &'a [Arc<Guardrail>])],
        plain_files: &[&str],
        list_build_inputs: &dyn Fn(&str) -> Vec<String>,
        problems: &mut PendingDiagnostics,
    ) {
        let unowned_files: Vec<_> = plain_files.iter().copied().filter(|path| !self.has_owner(path)).collect();
        let markers = self.layout.0.values().map(|marker| &**marker).filter(|marker| !self.has_owner(marker));
        let candidates: BTreeSet<_> = unowned_files.iter().copied().chain(markers).flat_map(list_ancestors).collect();
        if candidates.is_empty() {
            return;
        }
        let mut globs = GlobSet::builder();
        let mut owners = Vec::new();
        for &(app, guardrails) in apps {
            let Some(build) = app.as_declared().map(|declared| &declared.template.build) else { continue };
            let patch_files = build.patches.patches.iter().flat_map(|patch| &patch.path);
            let files = build.helm.values_files.iter().chain(patch_files);
            let values = files.flat_map(|file| build.list_candidate_paths(file)).chain(build.list_optional_paths());
            let app_directory = build.get_own_directory().map(|path| (path.to_owned(), true));
            for (path, is_directory) in values.map(|file| (file, false)).chain(app_directory) {
                if let Some(glob) = build_glob(&path) {
                    globs.add(glob);
                    owners.push((app, guardrails, is_directory));
                }
            }
        }
        let Ok(globs) = globs.build() else { return };
        let paths = unowned_files.iter().map(|path| (*path, false)).chain(candidates.iter().map(|path| (*path, true)));
        for (path, is_directory) in paths {
            for (app, guardrails, _) in
                globs.matches(path).into_iter().map(|index| owners[index]).filter(|owner| owner.2 == is_directory)
            {
                if self.layout.0.contains_key(path) && is_directory {
                    self.add_paths(&list_build_inputs(path), guardrails);
                } else if is_directory && !self.paths.contains_key(path) {
                    let message =
                        format!("{}: {path} matches its path, but no cluster uses that directory", app.meta.key);
                    problems.warn(app.meta.location.join("spec/path"), message);
                }
                self.add_paths([&path.to_owned()], guardrails);
            }
        }
    }

    /// The marker files of all kustomizations, charts and submodules.
    pub fn list_markers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.layout.0.values().map(|marker| &**marker)
    }

    fn list_owners<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s &'a [Arc<Guardrail>]> {
        list_ancestors(path).chain([path]).filter_map(|path| self.paths.get(path)).flatten()
    }

    fn has_owner(&self, path: &str) -> bool {
        self.list_owners(path).next().is_some()
    }

    /// Whether `path` is excluded from the plain manifests. An App in a file that Guardrails match can own only paths
    /// that they match too, so that a tenant cannot hide other manifests.
    pub fn is_owned(&self, path: &str) -> bool {
        self.layout.contains(path)
            || self
                .list_owners(path)
                .any(|guardrails| guardrails.iter().all(|guardrail| guardrail.paths.is_match(path)))
    }

    /// Reports kustomizations, charts and submodules that no App uses. Skipping one would delete the objects that its directory had.
    pub fn report_unowned_directories<'n>(
        &self,
        files: &dyn SourceTree,
        markers: &[SourceFile],
        app_names: impl Iterator<Item = &'n str>,
        is_exempt: &dyn Fn(&str) -> bool,
        problems: &mut PendingDiagnostics,
    ) {
        let is_chart = |marker: &Arc<str>| marker.ends_with("Chart.yaml");
        let is_subchart = |directory: &str| {
            !directory.is_empty()
                && list_ancestors(directory).any(|parent| self.layout.0.get(parent).is_some_and(is_chart))
        };
        let unowned = (self.layout.0.iter())
            .filter(|(directory, marker)| !self.has_owner(marker) && !is_exempt(marker) && !is_subchart(directory));
        let describe_directory = |(path, marker): (&'a String, &'a Arc<str>)| {
            let file = markers.iter().find(|file| file.path == *marker);
            let documents =
                file.and_then(|file| yaml::from_slice(&files.load_file(file).ok()?).ok()).unwrap_or_default();
            let is_component = documents.iter().any(|document| document["kind"] == "Component");
            UnusedDirectory { path, marker, input_paths: files.list_build_inputs(path), is_component }
        };
        let mut directories: Vec<_> = unowned.map(describe_directory).collect();
        if directories.is_empty() {
            return;
        }
        directories.sort_by_key(|directory| directory.path);
        let used = self.layout.0.iter().filter(|(_, marker)| self.has_owner(marker) && !is_chart(marker));
        let used_kustomizations = used.map(|(directory, _)| directory.as_str()).collect();
        report_unused_directories(&directories, app_names.map(String::from).collect(), &used_kustomizations, problems);
    }
}
