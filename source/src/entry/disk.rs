//! The entries of a directory on disk.

use std::{
    collections::HashMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::Oid;
use muster_manifests::{ContentId, ReadError, limits};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};

use super::{Children, EntryError, EntryKind, Handle, Node, to_content_id};

/// A file or directory of a checkout.
#[derive(Clone)]
pub struct DiskEntry {
    path: PathBuf,
    /// The checkout's submodules. One that is not checked out looks like an empty directory.
    submodule_commits: Arc<HashMap<PathBuf, Oid>>,
}

fn read_submodule_commits(root: &Path) -> Option<HashMap<PathBuf, Oid>> {
    root.join(".gitmodules").symlink_metadata().ok()?;
    let index = git2::Repository::open(root).ok()?.index().ok()?;
    let submodules = index.iter().filter(|entry| entry.mode == u32::from(git2::FileMode::Commit));
    Some(submodules.map(|entry| (root.join(&*String::from_utf8_lossy(&entry.path)), entry.id)).collect())
}

impl Handle {
    /// Opens the directory `root`, which is the root of a checkout or is in none.
    pub fn from_directory(root: &Path) -> Self {
        let submodule_commits = Arc::new(read_submodule_commits(root).unwrap_or_default());
        Self::Disk(DiskEntry { path: root.to_owned(), submodule_commits })
    }

    /// Opens `directory`, which is below this one on disk, without resolving each segment.
    pub fn with_disk_path(&self, directory: PathBuf) -> Self {
        match self {
            Self::Disk(root) => Self::Disk(DiskEntry { path: directory, ..root.clone() }),
            _ => unreachable!("only a checkout has a path on disk"),
        }
    }
}

impl DiskEntry {
    fn create_node(&self, path: PathBuf, file_type: fs::FileType) -> Node {
        let kind = match file_type {
            _ if file_type.is_symlink() => EntryKind::Link,
            _ if file_type.is_file() => EntryKind::File,
            _ if !file_type.is_dir() => EntryKind::Special,
            _ if self.submodule_commits.contains_key(&path) || path.join(".git").exists() => EntryKind::Submodule,
            _ => EntryKind::Directory,
        };
        Node { kind, handle: Handle::Disk(Self { path, submodule_commits: self.submodule_commits.clone() }) }
    }

    pub(super) fn list_children(&self) -> Result<Children, EntryError> {
        let read_child = |entry: std::io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), self.create_node(entry.path(), entry.file_type()?)))
        };
        fs::read_dir(&self.path)?.map(read_child).collect()
    }

    pub(super) fn find_child(&self, name: &str) -> Result<Node, EntryError> {
        let path = self.path.join(name);
        let file_type = path.symlink_metadata()?.file_type();
        Ok(self.create_node(path, file_type))
    }

    pub(super) fn read_link(&self) -> Result<String, EntryError> {
        Ok(self.path.read_link()?.to_string_lossy().into_owned())
    }

    pub(super) fn compute_content_id(&self, path: &str) -> Result<ContentId, ReadError> {
        // libgit2 is avoided because its start-up loads every system certificate, which doubles a small check's time.
        let bytes = self.read_file(path)?;
        let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hash.update(format!("blob {}\0", bytes.len()).as_bytes());
        hash.update(&bytes);
        Ok(to_content_id(hash.finish().as_ref()))
    }

    pub(super) fn read_file(&self, path: &str) -> Result<Vec<u8>, ReadError> {
        let to_error = |error| ReadError::from_io(path, error);
        let file = fs::File::open(&self.path).map_err(to_error)?;
        let size = file.metadata().map_err(to_error)?.len();
        ReadError::check_size(path, size)?;
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(limits::MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(to_error)?;
        ReadError::check_size(path, bytes.len() as u64).map(|()| bytes)
    }

    pub(super) fn get_submodule_commit(&self) -> Option<Oid> {
        self.submodule_commits.get(&self.path).copied()
    }

    pub(super) fn open_nested_checkout(&self) -> Option<Handle> {
        self.path.join(".git").exists().then(|| Handle::from_directory(&self.path))
    }
}
