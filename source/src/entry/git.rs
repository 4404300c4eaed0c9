//! The entries of a commit, read from the object database without a checkout.

use std::sync::Arc;

use git2::{Oid, TreeEntry};
use muster_fetch::Repository;
use muster_manifests::{ContentId, ReadError};

use super::{Children, EntryError, EntryKind, Handle, Node, to_content_id};
use crate::archive::Archive;

/// A repository, and the archive that records what is read from it.
struct ObjectStore {
    repository: Repository,
    archive: Option<Arc<dyn Archive>>,
}

/// A tree, a blob or a submodule's commit.
#[derive(Clone)]
pub struct GitEntry {
    store: Arc<ObjectStore>,
    pub(super) id: Oid,
}

impl Handle {
    /// Opens the root directory of `commit`. `archive` records every object that is read through the result.
    pub fn from_commit(
        repository: Repository,
        commit: Oid,
        archive: Option<Arc<dyn Archive>>,
    ) -> Result<Self, git2::Error> {
        let id = repository.lock().find_commit(commit)?.tree()?.id();
        let root = GitEntry { store: Arc::new(ObjectStore { repository, archive }), id };
        root.record_object(commit);
        Ok(Self::Git(root))
    }
}

impl GitEntry {
    fn record_object(&self, id: Oid) {
        if let Some(archive) = &self.store.archive {
            archive.record_git_object(&self.store.repository, id);
        }
    }

    fn create_node(&self, entry: &TreeEntry) -> Node {
        let kind = match entry.kind() {
            Some(git2::ObjectType::Tree) => EntryKind::Directory,
            Some(git2::ObjectType::Commit) => EntryKind::Submodule,
            _ if entry.filemode() == i32::from(git2::FileMode::Link) => EntryKind::Link,
            _ => EntryKind::File,
        };
        Node { kind, handle: Handle::Git(Self { store: self.store.clone(), id: entry.id() }) }
    }

    fn with_tree<T>(&self, read: impl FnOnce(&git2::Tree) -> T) -> Result<T, EntryError> {
        self.record_object(self.id);
        Ok(self.store.repository.lock().find_tree(self.id).map(|tree| read(&tree))?)
    }

    pub(super) fn list_children(&self) -> Result<Children, EntryError> {
        self.with_tree(|tree| {
            tree.iter()
                .map(|entry| (String::from_utf8_lossy(entry.name_bytes()).into_owned(), self.create_node(&entry)))
                .collect()
        })
    }

    pub(super) fn find_child(&self, name: &str) -> Result<Node, EntryError> {
        self.with_tree(|tree| tree.get_name(name).map(|entry| self.create_node(&entry)))?.ok_or(EntryError::NotFound)
    }

    pub(super) fn read_link(&self) -> Result<String, EntryError> {
        const MAX_PATH_BYTES: usize = 4096;
        let target = self.read_file("")?;
        if target.len() > MAX_PATH_BYTES {
            return Err(EntryError::LinkTooLong);
        }
        Ok(String::from_utf8_lossy(&target).into_owned())
    }

    pub(super) fn get_content_id(&self) -> ContentId {
        self.record_object(self.id);
        to_content_id(self.id.as_bytes())
    }

    pub(super) fn read_file(&self, path: &str) -> Result<Vec<u8>, ReadError> {
        self.record_object(self.id);
        let to_error = |error: git2::Error| ReadError::from_io(path, error.message());
        let repository = self.store.repository.lock();
        let database = repository.odb().map_err(to_error)?;
        ReadError::check_size(path, database.read_header(self.id).map_err(to_error)?.0 as u64)?;
        Ok(database.read(self.id).map_err(to_error)?.data().to_vec())
    }
}
