//! Lists a build's input files without leaving the repository, and stages them for the program.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use muster_manifests::{
    BuildConventions, BuildError, BuildRequest, BuildTool, Chart, ContentId, InterpretedTool, KUSTOMIZATION_FILES,
    ReadError, limits,
};
use muster_object::Digest;

use super::{
    chart_options::ChartSettings,
    context::{BuildContext, PathError, PathErrorKind},
    conventions::{argocd, flux, source_overrides::SourceOverrides},
    helm,
    inflation::Kustomization,
    kustomize,
};
use crate::{
    entry::{EntryKind, Handle, Node, get_file_name, strip_directory},
    file_system::find_mount_directory,
    walk,
};

/// The most input files of one build.
pub(super) const MAX_FILE_COUNT: usize = 50_000;
/// The largest total size of one build's input files.
pub(super) const MAX_TOTAL_BYTES: usize = 256 * limits::MIB;

#[derive(Clone)]
pub(super) struct InputFile {
    pub id: ContentId,
    pub handle: Handle,
}

/// The inputs of one build. Paths are relative to the repository root, and are the same in the staging directory.
#[derive(Clone)]
pub(super) struct BuildInputs {
    pub tool: BuildTool,
    pub directory: String,
    pub files: BTreeMap<String, InputFile>,
    /// Symbolic links to directories, as (link, target).
    pub links: BTreeMap<String, String>,
    /// Remote charts, by the path at which they are staged.
    pub charts: BTreeMap<String, Chart>,
    /// The paths at which `file://` dependencies are staged.
    pub local_dependencies: BTreeSet<String>,
    /// By canonical directory.
    pub kustomizations: BTreeMap<String, Arc<Kustomization>>,
    /// The kustomizations that name URLs, with local paths instead, by the path at which they are staged.
    pub rewritten_files: BTreeMap<String, String>,
    /// Values files, patches and generator inputs, in order of use: the inputs that are not whole objects.
    pub data_files: Vec<String>,
    /// The files that a generated kustomization lists.
    pub scanned_files: BTreeSet<String>,
    /// The changes to the request that the directory's files make.
    pub source_overrides: Vec<SourceOverrides>,
    pub chart_settings: ChartSettings,
    /// The canonical paths of the files and directories that were visited.
    pub visited_paths: BTreeSet<String>,
    /// The error that stopped the listing.
    pub error: Option<BuildError>,
}

impl BuildInputs {
    /// No inputs, as for a remote chart without values files.
    pub fn new(tool: BuildTool) -> Self {
        Self {
            tool,
            directory: String::new(),
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            charts: BTreeMap::new(),
            local_dependencies: BTreeSet::new(),
            kustomizations: BTreeMap::new(),
            rewritten_files: BTreeMap::new(),
            data_files: Vec::new(),
            scanned_files: BTreeSet::new(),
            source_overrides: Vec::new(),
            chart_settings: ChartSettings::default(),
            visited_paths: BTreeSet::new(),
            error: None,
        }
    }

    /// Detects the tool for the App's directory, and lists its inputs. A failure is stored in `error`.
    pub fn from_directory(context: &BuildContext, build: &BuildRequest) -> Self {
        let mut build_inputs = Self::new(BuildTool::Plain);
        build_inputs.error = build_inputs.collect_files(context, build).err();
        build_inputs
    }

    fn collect_files(&mut self, context: &BuildContext, build: &BuildRequest) -> Result<(), BuildError> {
        let path = &context.path;
        let (directory, node) = context.resolve_path(&context.origin, path)?;
        // A root Application often lies among files that are not deployed.
        if node.kind == EntryKind::File
            && build.tool_options.conventions == BuildConventions::Native
            && build.interpreted_tools.contains(InterpretedTool::ArgoCd)
        {
            return self.add_file(context, &directory, &directory, node.handle);
        }
        if node.kind != EntryKind::Directory {
            return Err(BuildError::InvalidInput(format!("`{path}` is not a directory")));
        }
        let has_file = |name: &str| node.handle.find_child(name).is_ok();
        self.directory.clone_from(&directory);
        let has_kustomization = KUSTOMIZATION_FILES.into_iter().any(has_file);
        let is_chart = !has_kustomization && has_file("Chart.yaml");
        let is_native = build.tool_options.conventions == BuildConventions::Native;
        let is_oci = build.source.as_ref().is_some_and(|source| source.is_oci());
        // Argo CD takes a chart at the root of an OCI artifact for a package.
        self.chart_settings.is_packaged = build.tool_options.chart.is_packaged
            || (context.conventions == BuildConventions::ArgoCd && is_oci && directory == context.origin);
        match context.conventions {
            BuildConventions::ArgoCd => argocd::collect_inputs(context, build, node, self),
            _ if is_native && is_chart => helm::collect_root_inputs(context, node, self),
            _ if !is_native && build.requires_helm => helm::collect_root_inputs(context, node, self),
            BuildConventions::Flux if !build.requires_helm => flux::collect_inputs(context, build, self),
            _ if has_kustomization => {
                self.tool = BuildTool::Kustomize;
                kustomize::collect_inputs(context, &directory, self, 0)
            }
            _ => self.collect_manifests(context, node, build.interpreted_tools.contains(InterpretedTool::ArgoCd)),
        }
    }

    /// Adds the files of the plain directory `node`. If it `has_applications`, the charts, kustomizations and values
    /// files in it are theirs, and are skipped.
    fn collect_manifests(
        &mut self,
        context: &BuildContext,
        node: Node,
        has_applications: bool,
    ) -> Result<(), BuildError> {
        let path = &context.path;
        let is_marker =
            |path: &str| get_file_name(path) == "Chart.yaml" || KUSTOMIZATION_FILES.contains(&get_file_name(path));
        self.visited_paths.insert(self.directory.clone());
        let file_system = &context.file_system;
        let mut entries =
            walk::list_app_manifests(file_system, &file_system.fleet.base, (self.directory.clone(), node));
        if has_applications {
            let markers = entries.iter().flatten().filter(|(path, _)| is_marker(path));
            let directories: Vec<_> =
                markers.filter_map(|(path, _)| Some(path.rsplit_once('/')?.0.to_owned())).collect();
            entries.retain(|entry| {
                let path = entry.as_ref().map_or_else(|error| &*error.path, |(path, _)| &**path);
                directories.iter().all(|directory| strip_directory(path, directory).is_none())
            });
        }
        for entry in entries {
            let (canonical_path, handle) =
                entry.map_err(|error| ReadError { path: context.format_path(&error.path), ..error })?;
            if has_applications && !argocd::is_manifest(&canonical_path, &context.read_file(&canonical_path, &handle)?)
            {
                continue;
            }
            if is_marker(&canonical_path) {
                return Err(BuildError::InvalidInput(format!(
                    "{} is not a plain manifest; give its directory an App of its own",
                    context.format_path(&canonical_path)
                )));
            }
            self.add_file(context, &canonical_path, &canonical_path, handle)?;
        }
        if self.files.is_empty() {
            return Err(BuildError::InvalidInput(format!(
                "`{path}` has no manifests; to remove an App's objects, remove the App"
            )));
        }
        Ok(())
    }

    /// Adds the file at `canonical_path`, to be staged at `path`.
    pub fn add_file(
        &mut self,
        context: &BuildContext,
        path: &str,
        canonical_path: &str,
        handle: Handle,
    ) -> Result<(), BuildError> {
        let id = handle.get_content_id(&context.format_path(canonical_path))?;
        self.files.insert(path.to_owned(), InputFile { id, handle });
        self.visited_paths.insert(canonical_path.to_owned());
        if self.files.len() > MAX_FILE_COUNT {
            return Err(BuildError::InvalidInput(format!(
                "the build reads more than the limit of {MAX_FILE_COUNT} files"
            )));
        }
        Ok(())
    }

    /// Whether `path` is one of `data_files`.
    pub fn is_data_file(&self, path: &str) -> bool {
        self.data_files.iter().any(|data_file| data_file == path)
    }

    /// The visited paths within the base directory, relative to it.
    pub fn list_read_paths(&self, context: &BuildContext) -> Vec<String> {
        (self.visited_paths.iter().flat_map(|path| context.file_system.list_origins(path)))
            .filter(|path| find_mount_directory(path).is_none())
            .chain(context.file_system.list_fleet_submodules())
            .map(|canonical_path| context.format_path(&canonical_path))
            .filter(|path| path.split('/').next() != Some(".."))
            .collect()
    }

    /// The inputs' part of the cache key. Archives store outputs under that key, so the serialization must not change.
    pub fn compute_digest(&self) -> Digest {
        let inputs: Vec<_> = self.files.iter().map(|(path, input)| (path, input.id.0)).collect();
        let fields = (&self.directory, inputs, &self.links, &self.charts, &self.data_files);
        let mut bytes = serde_json::to_vec(&fields).expect("the inputs are strings and numbers");
        bytes.extend(self.rewritten_files.values().flat_map(|text| text.bytes()));
        if self.chart_settings != ChartSettings::default() {
            bytes.extend(serde_json::to_vec(&self.chart_settings).expect("the settings are strings"));
        }
        Digest::hash_bytes(bytes)
    }

    /// Writes the input files under `root`, each transformed by `prepare`.
    pub fn stage_files(
        &self,
        context: &BuildContext,
        root: &Path,
        mut prepare: impl FnMut(&str, Vec<u8>) -> Result<Vec<u8>, BuildError>,
    ) -> Result<(), BuildError> {
        let mut size = 0;
        for (path, input) in &self.files {
            let bytes = context.read_file(path, &input.handle)?;
            size += bytes.len();
            if size > MAX_TOTAL_BYTES {
                return Err(BuildError::InvalidInput(format!(
                    "the build reads more than the limit of {} MiB",
                    MAX_TOTAL_BYTES / limits::MIB
                )));
            }
            if bytes.starts_with(muster_manifests::LFS_POINTER_PREFIX.as_bytes()) {
                return Err(BuildError::InvalidInput(format!(
                    "{} is a Git LFS pointer; commit the file itself",
                    context.format_path(path)
                )));
            }
            let bytes = prepare(path, bytes).map_err(|error| error.in_file(context.format_path(path)))?;
            create_staged_path(root, path, |destination| std::fs::write(destination, bytes))?;
        }
        self.links
            .iter()
            .try_for_each(|(path, canonical_path)| create_staged_link(root, path, &root.join(canonical_path)))
    }
}

/// Calls `create` with `root/path`, after creating its parent directories.
pub(super) fn create_staged_path(
    root: &Path,
    path: &str,
    create: impl FnOnce(&Path) -> std::io::Result<()>,
) -> Result<(), BuildError> {
    // A Git tree can contain an entry named `..`, although no checkout would create it.
    if path.starts_with('/') || path.split('/').any(|segment| segment == "..") {
        return Err(PathError { path: path.to_owned(), kind: PathErrorKind::OutsideRepository }.into());
    }
    let destination = root.join(path);
    let result = std::fs::create_dir_all(destination.parent().unwrap_or(root)).and_then(|()| create(&destination));
    result.map_err(|error| BuildError::from_io(format!("copy {path} for the build"), error))
}

/// Creates a symbolic link at `root/path`, unless an earlier link already makes that path exist.
pub(super) fn create_staged_link(root: &Path, path: &str, target: &Path) -> Result<(), BuildError> {
    create_staged_path(root, path, |link| if link.exists() { Ok(()) } else { std::os::unix::fs::symlink(target, link) })
}
