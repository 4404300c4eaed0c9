//! Stores files as a Git commit whose hash depends only on their paths, their content and a message.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
};

use git2::{FileMode, ObjectType, Oid, Repository, Signature, Time};

use super::{
    archive::{FileEntry, reject_path},
    limits::{SizeBudget, to_storage_error},
};
use crate::error::FetchError;

type Directory = BTreeMap<String, Node>;

enum Node {
    Directory(Directory),
    /// The id is `None` in a dry run.
    Blob(Option<Oid>, FileMode),
}

/// Collects the files of a commit.
pub(super) struct TreeWriter<'a> {
    /// `None` for a dry run, which only validates the paths.
    repository: Option<&'a Repository>,
    root: Directory,
    /// Counts every node, since one path can imply many directories.
    budget: SizeBudget,
}

impl<'a> TreeWriter<'a> {
    pub fn new(repository: Option<&'a Repository>) -> Self {
        Self { repository, root: Directory::new(), budget: SizeBudget::new("the unpacked content", 0) }
    }

    /// Adds `file`, unless it is in a `.git` directory, which no Git tree can have.
    pub fn add_file(&mut self, FileEntry { path, is_link, size, content }: FileEntry) -> Result<(), FetchError> {
        if path.split('/').any(|segment| segment.eq_ignore_ascii_case(".git")) {
            return Ok(());
        }
        let mut segments = path.split('/');
        let name = segments.next_back().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| reject_path(".", "is not a valid name for a file"))?;
        let mut directory = &mut self.root;
        for segment in segments {
            if !directory.contains_key(segment) {
                self.budget.charge_entry(0)?;
            }
            directory = match directory.entry(segment.into()).or_insert_with(|| Node::Directory(Directory::new())) {
                Node::Directory(inner) => inner,
                Node::Blob(..) => return Err(reject_path(path, "is below a file or a symbolic link")),
            };
        }
        let Entry::Vacant(slot) = directory.entry(name.into()) else { return Err(reject_path(path, "occurs twice")) };
        self.budget.charge_entry(0)?;
        let write_blob = |repository: &Repository| {
            let objects = repository.odb().map_err(to_storage_error)?;
            let mut writer = objects.writer(size as usize, ObjectType::Blob).map_err(to_storage_error)?;
            io::copy(content, &mut writer).map_err(to_storage_error)?;
            writer.finalize().map_err(to_storage_error)
        };
        let mode = if is_link { FileMode::Link } else { FileMode::Blob };
        slot.insert(Node::Blob(self.repository.map(write_blob).transpose()?, mode));
        Ok(())
    }

    /// Writes a commit without parents, and returns its id.
    pub fn write_commit(self, message: &str) -> Result<Oid, FetchError> {
        let repository = self.repository.expect("a dry run is not committed");
        let tree = repository.find_tree(write_tree(repository, &self.root)?).map_err(to_storage_error)?;
        let signature = Signature::new("muster", "muster@localhost", &Time::new(0, 0)).map_err(to_storage_error)?;
        repository.commit(None, &signature, &signature, message, &tree, &[]).map_err(to_storage_error)
    }
}

fn write_tree(repository: &Repository, directory: &Directory) -> Result<Oid, FetchError> {
    let mut builder = repository.treebuilder(None).map_err(to_storage_error)?;
    for (name, node) in directory {
        let (id, mode) = match node {
            Node::Directory(inner) => (write_tree(repository, inner)?, FileMode::Tree),
            Node::Blob(id, mode) => (id.expect("a dry run is not committed"), *mode),
        };
        builder.insert(name, id, mode.into()).map_err(|_| reject_path(name, "is a name that Git reserves"))?;
    }
    builder.write().map_err(to_storage_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn implied_directories_count_as_entries() {
        let mut tree = TreeWriter::new(None);
        let error = (0..2000).find_map(|index| {
            let path = format!("{index}/{}file", "a/".repeat(60));
            tree.add_file(FileEntry { path: &path, is_link: false, size: 0, content: &mut std::io::empty() }).err()
        });
        assert!(error.unwrap().message.contains("100000 files and directories"));
    }
}
