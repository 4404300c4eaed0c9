//! Assembles a tree from copies of other sources' files, as Flux's ArtifactGenerator does. No file is copied or hashed:
//! the tree has the originals' handles, and records their paths for messages and Guardrails.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use globset::GlobMatcher;
use muster_manifests::{ArtifactCopy, BuildError, CopyStrategy, yaml};
use muster_object::Digest;
use parking_lot::Mutex;

use super::{
    Exclusions, FileSystem, format_mount_directory,
    traversal::{compile_path_glob, is_glob, split_glob},
};
use crate::{
    entry::{
        EntryError, EntryKind, MAX_ENTRY_COUNT, Node, get_file_name, join_path, remove_dot_segments, strip_directory,
    },
    values::{merge_values, parse_values_file},
};

/// The trees of one snapshot, by directory. Many builds can share one.
pub type AssemblyCache = Mutex<HashMap<String, Arc<Mutex<Option<Arc<Assembly>>>>>>;

/// An assembled tree. It is mounted like a source.
pub struct Assembly {
    pub(super) directory: String,
    pub(super) root: Node,
    /// The originals of each file, and of each directory that is copied whole, by path from `root`. The last names it.
    origins: HashMap<String, Vec<String>>,
    /// The root of the first copy's source.
    source_root: String,
    /// The paths that lead through every submodule that the copies entered.
    entered_paths: Vec<String>,
}

impl Assembly {
    /// The paths from which `path` was copied. `None` unless it is in this tree.
    pub(super) fn list_origins(&self, path: &str) -> Option<&[String]> {
        Some(self.origins.get(strip_directory(path, &self.directory)?).map_or(&[], Vec::as_slice))
    }

    /// The path by which messages name `path`, which need not exist. `None` unless it is in this tree.
    pub(super) fn to_original_path(&self, path: &str) -> Option<String> {
        let path = strip_directory(path, &self.directory)?;
        let ends = [path.len()].into_iter().chain(path.rmatch_indices('/').map(|(index, _)| index)).chain([0]);
        let mut origins = ends.filter_map(|end| Some((self.origins.get(&path[..end])?.last()?, &path[end..])));
        let (origin, rest) = origins.next().unwrap_or((&self.source_root, path));
        Some(match rest.trim_start_matches('/') {
            "" => origin.clone(),
            rest => join_path(origin, rest),
        })
    }

    /// Replaces each of this tree's paths in `text` by its original.
    pub(super) fn replace_paths(&self, text: &str) -> String {
        let mut parts = text.split(&self.directory);
        let mut result = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (path, rest) = part.split_at(part.find([' ', '\'', '"', ':', '`']).unwrap_or(part.len()));
            result.extend([&*self.to_original_path(&format!("{}{path}", self.directory)).unwrap_or_default(), rest]);
        }
        result
    }
}

struct Assembler<'a> {
    file_system: &'a FileSystem<'a>,
    files: BTreeMap<String, Node>,
    origins: HashMap<String, Vec<String>>,
    entered_paths: Vec<String>,
}

/// What one copy selects below a directory of its source.
struct Selection {
    /// The directory's path from the source's root.
    directory: String,
    /// One for each level below it. An entry that matches all of them is copied with its content.
    segments: Vec<GlobMatcher>,
    /// The path to which the directory corresponds in the tree.
    destination: String,
}

impl Assembler<'_> {
    /// Runs `copy`, whose source is mounted at `root`.
    fn run_copy(&mut self, copy: &ArtifactCopy, root: &str) -> Result<(), BuildError> {
        if copy.strategy == CopyStrategy::Extract {
            return Err(BuildError::from_invalid_input("the strategy `Extract` is not supported; commit the files"));
        }
        if [&copy.from, &copy.to].iter().any(|path| path.split('/').any(|segment| segment == "..")) {
            return Err(BuildError::from_invalid_input("`from` and `to` must not contain `..`"));
        }
        let excluded_globs = copy.exclude.iter().map(|glob| compile_path_glob(glob)).collect::<Result<Vec<_>, _>>()?;
        let is_in_exclude = |path: &str| excluded_globs.iter().any(|glob| glob.is_match(path));
        let mut exclusions = Exclusions::new(self.file_system, &copy.filter);
        let [from, to] = [&copy.from, &copy.to].map(|path| remove_dot_segments(path));
        let (literal_path, glob) = if is_glob(&from) { split_glob(&from) } else { (&*from, "") };
        let to_missing_error = || BuildError::from_invalid_input("it matches no file");
        let (start, node) = match self.file_system.resolve_path(&join_path(root, literal_path)) {
            Err(EntryError::DanglingLink) => return if copy.is_optional { Ok(()) } else { Err(to_missing_error()) },
            entry => entry.map_err(|error| error.into_read_error(literal_path))?,
        };
        self.entered_paths.push(start.clone());
        let to_child_path = || remove_dot_segments(&join_path(&to, get_file_name(&from)));
        if node.kind == EntryKind::File && glob.is_empty() && !exclusions.is_excluded(&start, false)? {
            if is_in_exclude(&from) || is_in_exclude(get_file_name(&from)) {
                return Ok(());
            }
            let is_directory = to.is_empty() || copy.to.ends_with('/') || self.has_directory(&to);
            let destination = if is_directory { to_child_path() } else { to.clone() };
            return self.add_file(destination, &start, node, copy.strategy);
        }
        // Flux matches with Go's `fs.Glob`, in which `**` is `*`.
        let segments = glob.split_terminator('/').map(|segment| compile_path_glob(&segment.replace("**", "*")));
        let selection = Selection {
            directory: literal_path.to_owned(),
            segments: segments.collect::<Result<_, _>>()?,
            destination: match glob {
                "" => to_child_path(),
                "**" if !literal_path.is_empty() => to.clone(),
                _ => remove_dot_segments(&join_path(&to, literal_path)),
            },
        };
        let is_whole_directory = ["", "*", "**"].contains(&glob);
        let mut file_count = 0;
        if node.kind == EntryKind::Directory {
            self.file_system.walk_directory(&start, |entry| {
                let depth = entry.relative_path.matches('/').count();
                let name = get_file_name(entry.path);
                let is_selected = depth + 1 >= selection.segments.len();
                let paths = [name, entry.relative_path, &join_path(&selection.directory, entry.relative_path)];
                if selection.segments.get(depth).is_some_and(|segment| !segment.is_match(name))
                    || (is_selected && paths.into_iter().any(is_in_exclude))
                    || exclusions.is_excluded(entry.path, entry.is_directory())?
                {
                    return Ok(false);
                }
                let destination = join_path(&selection.destination, entry.relative_path);
                if entry.node.kind == EntryKind::Submodule {
                    self.entered_paths.push(entry.path.to_owned());
                }
                if is_selected && entry.is_directory() {
                    self.origins.entry(destination).or_default().push(entry.path.to_owned());
                } else if is_selected && entry.node.kind == EntryKind::File {
                    // Only the files that the glob itself matches are merged.
                    let is_direct_match = depth + 1 == selection.segments.len();
                    let strategy = if is_direct_match { copy.strategy } else { CopyStrategy::Overwrite };
                    self.add_file(destination, entry.path, entry.node.clone(), strategy)?;
                    file_count += 1;
                }
                Ok(true)
            })?;
        }
        if file_count == 0 && !copy.is_optional {
            return Err(to_missing_error());
        }
        if is_whole_directory {
            self.origins.entry(selection.destination).or_default().push(start);
        }
        Ok(())
    }

    fn has_directory(&self, path: &str) -> bool {
        let prefix = format!("{path}/");
        self.files.range(prefix.clone()..).next().is_some_and(|(file, _)| file.starts_with(&prefix))
    }

    fn add_file(
        &mut self,
        path: String,
        origin: &str,
        mut node: Node,
        strategy: CopyStrategy,
    ) -> Result<(), BuildError> {
        if self.files.len() >= MAX_ENTRY_COUNT || path.matches('/').count() > muster_manifests::limits::MAX_DEPTH {
            return Err(BuildError::from_invalid_input("the artifact has too many files, or too many levels"));
        }
        let origins = self.origins.entry(path.clone()).or_default();
        match self.files.get(&path).zip(origins.last()).filter(|_| strategy == CopyStrategy::Merge) {
            Some((earlier_node, earlier_origin)) => {
                let mut documents = Vec::new();
                for (node, origin) in [(earlier_node, earlier_origin.as_str()), (&node, origin)] {
                    let name = self.file_system.format_path(origin);
                    documents.extend(parse_values_file(&name, &node.handle.read_file(&name)?, yaml::from_slice)?);
                }
                node = Node::from_content(yaml::to_string(&merge_values(documents)));
            }
            None => origins.clear(),
        }
        origins.push(origin.to_owned());
        self.files.insert(path, node);
        Ok(())
    }
}

impl FileSystem<'_> {
    /// Makes the tree that `copies` assemble readable, and returns its root's path.
    pub fn mount_assembly(&self, copies: &[ArtifactCopy]) -> Result<String, BuildError> {
        // Every source is asked for before an error is returned, so that they are fetched at the same time.
        let roots: Vec<_> = copies.iter().map(|copy| self.mount_repository(copy.source.as_ref())).collect();
        let roots = roots.into_iter().collect::<Result<Vec<_>, _>>()?;
        let json = serde_json::to_vec(copies).expect("a copy is made of strings");
        let directory = format_mount_directory(Digest::hash_bytes(json));
        let slot = self.fleet.assemblies.lock().entry(directory.clone()).or_default().clone();
        let mut cached = slot.lock();
        let assembly = match cached.clone() {
            Some(assembly) => assembly,
            None => Arc::new(self.record_error(self.assemble_tree(&directory, copies, &roots), None)?),
        };
        *cached = Some(assembly.clone());
        drop(cached);
        // Each build checks and records its own sources. A failure stays in the file system.
        for path in &assembly.entered_paths {
            _ = self.resolve_path(path);
        }
        self.state.lock().assembly = Some(assembly);
        Ok(directory)
    }

    fn assemble_tree(
        &self,
        directory: &str,
        copies: &[ArtifactCopy],
        roots: &[String],
    ) -> Result<Assembly, BuildError> {
        let mut assembler =
            Assembler { file_system: self, files: BTreeMap::new(), origins: HashMap::new(), entered_paths: Vec::new() };
        for (copy, root) in copies.iter().zip(roots) {
            assembler.run_copy(copy, root).map_err(|error| error.in_file(format!("the copy of `{}`", copy.from)))?;
        }
        let Assembler { files, origins, entered_paths, .. } = assembler;
        Ok(Assembly {
            directory: directory.to_owned(),
            root: Node::from_files(files.iter().map(|(path, node)| (path.as_str(), node.clone()))),
            origins,
            source_root: roots.first().cloned().unwrap_or_default(),
            entered_paths,
        })
    }
}
