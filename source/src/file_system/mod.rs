//! The files that one build can read: the fleet repository, and the sources that the build has mounted.
//!
//! A source is mounted below `.git`, which no path in a repository can name, and no path leads out of its mount. A
//! submodule appears in its own directory, as in a checkout. A tree that is assembled from copies is mounted like a source.

mod access;
mod assembly;
mod exclusions;
mod submodules;
mod traversal;

use std::{collections::BTreeSet, sync::Arc};

use muster_fetch::parse_object_id;
use muster_manifests::{
    BuildError, BuildRequest, Chart, RepoKind, RepoRestrictions, SourceRef, SourceVersion, UsedSources,
};
use muster_object::{Digest, patch::is_within};
use parking_lot::Mutex;

use crate::{
    archive::Archive,
    entry::{EntryError, EntryKind, Handle, Node, join_path},
    resolver::SourceResolver,
};
use assembly::{Assembly, AssemblyCache};
pub use exclusions::Exclusions;
pub use traversal::{compile_path_glob, compile_text_glob, is_glob, split_glob};

const MOUNT_PREFIX: &str = ".git/sources/";
const MAX_LINK_HOPS: usize = 40;
/// The most sources of one build. Remote bases can name each other without end.
const MAX_SOURCE_COUNT: usize = 100;

/// A canonical path relative to the fleet repository's root, and its node.
pub type ResolvedEntry = (String, Node);

/// The fleet repository, and what all of its builds share.
#[derive(Clone)]
pub struct FleetTree {
    pub root: Handle,
    /// The directory that is read, relative to `root`.
    pub base: String,
    /// The commit that `root` is from, or its checkout's `HEAD`.
    pub commit: Option<git2::Oid>,
    pub archive: Option<Arc<dyn Archive>>,
    pub resolver: Option<Arc<dyn SourceResolver>>,
    assemblies: Arc<AssemblyCache>,
}

impl FleetTree {
    /// The repository at `root`, with that as its base directory and no resolver.
    pub fn new(root: Handle, commit: Option<git2::Oid>, archive: Option<Arc<dyn Archive>>) -> Self {
        Self { root, base: String::new(), commit, archive, resolver: None, assemblies: Arc::default() }
    }
}

/// A source or a submodule that a build has opened.
#[derive(Clone)]
struct Mount {
    directory: String,
    source: SourceRef,
    root: Handle,
    /// The fleet repository's files that led to it, relative to the base directory. Their Guardrails apply to it.
    naming_paths: Vec<String>,
}

#[derive(Clone, Default)]
struct MountState {
    mounts: Vec<Mount>,
    assembly: Option<Arc<Assembly>>,
    sources: UsedSources,
    fleet_submodules: BTreeSet<String>,
    /// Whether a local checkout stands for one of `sources`.
    has_checkout: bool,
    /// The first source that could not be used. A failure takes precedence over a pending fetch.
    error: Option<BuildError>,
}

/// One build's view of the files.
pub struct FileSystem<'a> {
    pub fleet: &'a FleetTree,
    restrictions: RepoRestrictions,
    is_confined: bool,
    /// The source whose files declare the build, and whose access the App has.
    declaring_source: Option<SourceRef>,
    state: Mutex<MountState>,
}

impl Clone for FileSystem<'_> {
    fn clone(&self) -> Self {
        Self {
            restrictions: self.restrictions.clone(),
            declaring_source: self.declaring_source.clone(),
            state: Mutex::new(self.state.lock().clone()),
            ..*self
        }
    }
}

/// The directory of the mounted source that contains `path`. `None` for a path of the fleet repository.
pub fn find_mount_directory(path: &str) -> Option<&str> {
    let rest = path.strip_prefix(MOUNT_PREFIX)?;
    Some(&path[..MOUNT_PREFIX.len() + rest.find('/').unwrap_or(rest.len())])
}

fn format_mount_directory(digest: Digest) -> String {
    format!("{MOUNT_PREFIX}{:.32}", digest.to_string())
}

impl<'a> FileSystem<'a> {
    /// The files for `build`, with no source mounted yet.
    pub fn new(fleet: &'a FleetTree, build: &BuildRequest) -> Self {
        Self {
            fleet,
            restrictions: build.repo_restrictions.clone(),
            is_confined: build.is_confined,
            declaring_source: build.declaring_source.clone(),
            state: Mutex::default(),
        }
    }

    pub fn get_archive(&self) -> Option<&'a dyn Archive> {
        self.fleet.archive.as_deref()
    }

    /// The sources that were asked for.
    pub fn list_sources(&self) -> UsedSources {
        self.state.lock().sources.clone()
    }

    /// Why some source could not be used. It must fail the build even if the caller went on without that source, as
    /// when it looks for a file in several directories.
    pub fn get_source_error(&self) -> Option<BuildError> {
        self.state.lock().error.clone()
    }

    /// The innermost source or submodule that contains `path`.
    fn find_mount(&self, path: &str) -> Option<Mount> {
        let state = self.state.lock();
        let containing = state.mounts.iter().filter(|mount| is_within(path, &mount.directory));
        containing.max_by_key(|mount| mount.directory.len()).cloned()
    }

    fn get_assembly(&self) -> Option<Arc<Assembly>> {
        self.state.lock().assembly.clone()
    }

    /// The paths from which `path` was copied if it is in an assembled tree, and otherwise `path` itself.
    pub fn list_origins(&self, path: &str) -> Vec<String> {
        let origins = self.get_assembly().and_then(|assembly| assembly.list_origins(path).map(<[_]>::to_vec));
        origins.unwrap_or_else(|| vec![path.to_owned()])
    }

    /// Formats `path` for users: relative to the base directory, or as `URL//PATH` within a source.
    pub fn format_path(&self, path: &str) -> String {
        if find_mount_directory(path).is_some() {
            return match self.get_assembly().and_then(|assembly| assembly.to_original_path(path)) {
                Some(original_path) => self.format_path(&original_path),
                None => self.replace_mount_paths(path),
            };
        }
        let split_path = |path| Vec::from_iter(str::split(path, '/').filter(|segment| !segment.is_empty()));
        let base = split_path(&self.fleet.base);
        let path = split_path(path);
        let common_length = base.iter().zip(&path).take_while(|(a, b)| a == b).count();
        let parents = base[common_length..].iter().map(|_| "..");
        parents.chain(path[common_length..].iter().copied()).collect::<Vec<_>>().join("/")
    }

    /// Replaces each mount's directory in `text` with its source's URL, and each copy's path with its original's.
    pub fn replace_mount_paths(&self, text: &str) -> String {
        let state = self.state.lock();
        let mounts =
            state.mounts.iter().filter(|mount| find_mount_directory(&mount.directory) == Some(&mount.directory));
        let text = state.assembly.as_ref().map_or_else(|| text.to_owned(), |assembly| assembly.replace_paths(text));
        mounts.fold(text, |text, Mount { directory, source, .. }| {
            let repo = source.repo.trim_end_matches('/');
            text.replace(&format!("{directory}/"), &format!("{repo}//")).replace(directory, repo)
        })
    }

    /// Resolves the links and submodules in `path`, which is relative to the fleet repository's root.
    pub fn resolve_path(&self, path: &str) -> Result<ResolvedEntry, EntryError> {
        let root_path = find_mount_directory(path).unwrap_or_default();
        let handle = match root_path {
            "" => self.fleet.root.clone(),
            _ if let Some(assembly) = self.get_assembly().filter(|assembly| assembly.directory == root_path) => {
                assembly.root.handle.clone()
            }
            _ => self.find_mount(root_path).ok_or(EntryError::OutsideRepository)?.root,
        };
        let root = (root_path.to_owned(), Node { kind: EntryKind::Directory, handle });
        let mut resolved: Vec<ResolvedEntry> = Vec::new();
        let mut pending: Vec<String> = path[root_path.len()..].rsplit('/').map(str::to_owned).collect();
        let mut hop_count = 0;
        while let Some(name) = pending.pop() {
            match name.as_str() {
                "" | "." => {}
                ".." => _ = resolved.pop().ok_or(EntryError::OutsideRepository)?,
                _ if name.eq_ignore_ascii_case(".git") => return Err(EntryError::OutsideRepository),
                _ => {
                    let (parent_path, parent) = resolved.last().unwrap_or(&root);
                    if parent.kind != EntryKind::Directory {
                        return Err(EntryError::DanglingLink);
                    }
                    let node = parent.handle.find_child(&name).map_err(|_| EntryError::DanglingLink)?;
                    let path = join_path(parent_path, &name);
                    match node.kind {
                        EntryKind::Link => {
                            hop_count += 1;
                            match node.handle.read_link()? {
                                _ if hop_count > MAX_LINK_HOPS => return Err(EntryError::LinkLoop),
                                target if target.starts_with('/') => return Err(EntryError::OutsideRepository),
                                target => pending.extend(target.rsplit('/').map(str::to_owned)),
                            }
                        }
                        EntryKind::Submodule => {
                            let handle = self.record_error(self.mount_submodule(&path, &node.handle), Some(&path))?;
                            resolved.push((path, Node { kind: EntryKind::Directory, handle }));
                        }
                        _ => resolved.push((path, node)),
                    }
                }
            }
        }
        Ok(resolved.pop().unwrap_or(root))
    }

    /// Makes `source` readable, and returns its root's path. `naming_path` is the file that names it, or `None` for
    /// the App's own source.
    pub fn mount_source(&self, source: &SourceRef, naming_path: Option<&str>) -> Result<String, BuildError> {
        let mount = || {
            source.validate().map_err(BuildError::from_invalid_input)?;
            let naming_paths = self.check_access(&source.repo, RepoKind::Source, naming_path)?;
            if self.is_fleet_url(&source.repo)? && self.get_resolver()?.get_fleet().has_selector(&source.selector) {
                return Ok(String::new());
            }
            let digest = Digest::hash_bytes(serde_json::to_vec(source).expect("a source is made of strings"));
            let directory = format_mount_directory(digest);
            if self.find_mount(&directory).is_none() {
                let root = self.open_source(source)?;
                let mount = Mount { directory: directory.clone(), source: source.clone(), root, naming_paths };
                self.state.lock().mounts.push(mount);
            }
            Ok(directory)
        };
        self.record_error(mount(), naming_path)
    }

    /// Makes a repository that the App names readable, and returns its root's path. `None` is the fleet repository.
    pub fn mount_repository(&self, source: Option<&SourceRef>) -> Result<String, BuildError> {
        match source {
            Some(source) => self.mount_source(source, None),
            None => self.record_error(self.check_fleet_access(), None).map(|()| String::new()),
        }
    }

    /// Checks that `naming_path`, or else the App, may use `chart`. Returns the chart at an exact version.
    pub fn resolve_chart(&self, chart: &Chart, naming_path: Option<&str>) -> Result<Chart, BuildError> {
        self.check_access(&chart.repo, RepoKind::Chart, naming_path)?;
        let Some(source) = chart.to_range_source() else { return Ok(chart.clone()) };
        Ok(Chart { version: self.resolve_version(&source)?.id.clone(), ..chart.clone() })
    }

    fn get_resolver(&self) -> Result<&'a dyn SourceResolver, BuildError> {
        self.fleet.resolver.as_deref().ok_or_else(|| BuildError::from_invalid_input("no source can be fetched here"))
    }

    fn resolve_version(&self, source: &SourceRef) -> Result<Arc<SourceVersion>, BuildError> {
        if self.state.lock().sources.len() >= MAX_SOURCE_COUNT {
            return Err(BuildError::InvalidInput(format!(
                "the build uses more than the limit of {MAX_SOURCE_COUNT} sources"
            )));
        }
        let version = self.get_resolver()?.resolve_version(source);
        let mut state = self.state.lock();
        state.sources.insert(source.clone(), version.as_ref().ok().cloned());
        match version {
            // The App that is being previewed is never left out.
            Err(BuildError::SourceSkipped { reference, reason }) if state.has_checkout => {
                Err(BuildError::SourceUnavailable { reference, reason })
            }
            other => other,
        }
    }

    fn open_source(&self, source: &SourceRef) -> Result<Handle, BuildError> {
        let resolver = self.get_resolver()?;
        if let Some(directory) = resolver.find_checkout(source) {
            let mut state = self.state.lock();
            state.sources.insert(source.clone(), None);
            state.has_checkout = true;
            return Ok(Handle::from_directory(&directory));
        }
        let version = self.resolve_version(source)?;
        let repository = resolver.open_version(source, &version)?;
        parse_object_id(version.get_files_commit())
            .and_then(|commit| Handle::from_commit(repository, commit, self.fleet.archive.clone()))
            .map_err(|error| BuildError::SourceUnavailable {
                reference: source.clone().into(),
                reason: error.message().into(),
            })
    }

    /// Locates the error of `result` at `naming_path`, and keeps it for [`Self::get_source_error`].
    fn record_error<T>(&self, result: Result<T, BuildError>, naming_path: Option<&str>) -> Result<T, BuildError> {
        result.map_err(|cause| {
            let error = match naming_path {
                Some(path) => cause.in_file(self.format_path(path)),
                None => BuildError::InAppField { field: "source".into(), cause: cause.into() },
            };
            let is_pending = |error: &BuildError| matches!(error.get_root_cause(), BuildError::SourcePending(_));
            let recorded = &mut self.state.lock().error;
            if recorded.as_ref().is_none_or(|recorded| is_pending(recorded) && !is_pending(&error)) {
                *recorded = Some(error.clone());
            }
            error
        })
    }
}
