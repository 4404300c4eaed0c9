//! Entries that a build creates: an edited file, or a directory that is assembled from other entries.

use std::{collections::BTreeMap, sync::Arc};

use muster_manifests::{ContentId, ReadError};

use super::{Children, EntryError, EntryKind, Handle, Node};

/// A file or directory in memory. A directory's entries can be of any storage.
#[derive(Clone)]
pub enum MemoryEntry {
    File(Arc<[u8]>),
    Directory(Arc<BTreeMap<String, Node>>),
}

impl Node {
    /// A file with `content`.
    pub fn from_content(content: impl AsRef<[u8]>) -> Self {
        Self { kind: EntryKind::File, handle: Handle::Memory(MemoryEntry::File(content.as_ref().into())) }
    }

    /// A directory with `files`, which are given by their paths from it.
    pub fn from_files<'a>(files: impl IntoIterator<Item = (&'a str, Node)>) -> Self {
        let mut children = BTreeMap::new();
        let mut subdirectories = BTreeMap::<_, Vec<_>>::new();
        for (path, node) in files {
            match path.split_once('/') {
                Some((name, rest)) => subdirectories.entry(name).or_default().push((rest, node)),
                None => _ = children.insert(path.to_owned(), node),
            }
        }
        children.extend(subdirectories.into_iter().map(|(name, files)| (name.to_owned(), Self::from_files(files))));
        Self { kind: EntryKind::Directory, handle: Handle::Memory(MemoryEntry::Directory(children.into())) }
    }
}

impl MemoryEntry {
    fn get_children(&self) -> Result<&BTreeMap<String, Node>, EntryError> {
        if let Self::Directory(children) = self { Ok(children) } else { Err(EntryError::NotFound) }
    }

    fn get_content(&self, path: &str) -> Result<&[u8], ReadError> {
        if let Self::File(content) = self { Ok(content) } else { Err(ReadError::new(path, EntryError::NotRegularFile)) }
    }

    pub(super) fn list_children(&self) -> Result<Children, EntryError> {
        Ok(self.get_children()?.clone().into_iter().collect())
    }

    pub(super) fn find_child(&self, name: &str) -> Result<Node, EntryError> {
        self.get_children()?.get(name).cloned().ok_or(EntryError::NotFound)
    }

    pub(super) fn read_file(&self, path: &str) -> Result<Vec<u8>, ReadError> {
        self.get_content(path).map(<[u8]>::to_vec)
    }

    pub(super) fn compute_content_id(&self, path: &str) -> Result<ContentId, ReadError> {
        self.get_content(path).map(ContentId::from_bytes)
    }
}
