//! Records which entries one revision needs, while it is read and built.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use git2::Oid;
use muster_manifests::limits::MAX_FILE_BYTES;
use muster_object::Digest;
use muster_source::{Artifact, Repository};
use parking_lot::Mutex;

use super::{
    Archive,
    entry::{EntryName, encode_git_object},
};
use crate::source::SourceLock;

/// Where the content of an entry is read from, if it must be stored.
#[derive(Clone)]
pub enum EntryContent {
    GitObject(Repository, Oid),
    Artifact(Artifact),
    Lock(SourceLock),
    Empty,
}

/// The entries that one revision depends on.
#[derive(Default)]
pub struct Usage {
    pub entries: HashMap<EntryName, EntryContent>,
    /// Those of `entries` that are not known to be stored.
    pub unsaved: HashSet<EntryName>,
}

impl Usage {
    /// Adds `name`, which counts as unsaved if it is new.
    pub fn add_entry(&mut self, name: EntryName, content: EntryContent) {
        if self.entries.insert(name.clone(), content).is_none() {
            self.unsaved.insert(name);
        }
    }
}

/// Reads the entry `name`. `None` for a file over the size limit, and for a chart that was never downloaded.
pub fn read_content(usage: &Mutex<Usage>, name: &EntryName) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error>> {
    let content = usage.lock().entries.get(name).cloned();
    match content {
        Some(EntryContent::GitObject(repository, id)) => {
            let repository = repository.lock();
            let objects = repository.odb()?;
            let (size, kind) = objects.read_header(id)?;
            if kind == git2::ObjectType::Blob && size > MAX_FILE_BYTES {
                return Ok(None);
            }
            Ok(Some(encode_git_object(&objects.read(id)?)))
        }
        Some(EntryContent::Artifact(artifact)) => Ok(artifact.pack()?),
        Some(EntryContent::Lock(lock)) => Ok(Some(lock.as_json().to_vec())),
        Some(EntryContent::Empty) => Ok(Some(Vec::new())),
        None => Ok(None),
    }
}

/// Adds what a build reads to its revision's [`Usage`], and serves archived artifacts to the build.
pub struct Recorder {
    pub archive: Arc<Archive>,
    pub commit: Oid,
    pub usage: Arc<Mutex<Usage>>,
    pub stored_programs: Vec<String>,
}

impl muster_source::Archive for Recorder {
    fn record_git_object(&self, repository: &Repository, id: Oid) {
        self.usage.lock().add_entry(EntryName::GitObject(id), EntryContent::GitObject(repository.clone(), id));
    }

    fn record_artifact(&self, artifact: Artifact) {
        self.usage.lock().add_entry(EntryName::Artifact(artifact.key), EntryContent::Artifact(artifact));
    }

    fn record_program(&self, identity: &str) {
        self.usage
            .lock()
            .add_entry(EntryName::Program { commit: self.commit, identity: identity.into() }, EntryContent::Empty);
    }

    fn list_programs(&self) -> Vec<String> {
        self.stored_programs.clone()
    }

    fn has_artifact(&self, key: Digest) -> bool {
        self.archive.has_entry(&EntryName::Artifact(key))
    }

    fn load_artifact(&self, key: Digest) -> Option<Vec<u8>> {
        self.archive.load_artifact(key)
    }
}

impl Archive {
    /// Returns the lock `id`, if an open revision has it or it is stored. Blocks.
    pub fn load_lock(&self, id: &str) -> Option<SourceLock> {
        let name = EntryName::Lock(id.into());
        let content =
            self.state.lock().revisions.values().find_map(|open| open.usage.lock().entries.get(&name).cloned());
        match content {
            Some(EntryContent::Lock(lock)) => Some(lock),
            _ => SourceLock::from_json(self.load_entries(&[name])?.pop()?.1),
        }
    }

    /// Returns the packed chart or build output `key`, whichever commit uses it. Blocks.
    pub fn load_artifact(&self, key: Digest) -> Option<Vec<u8>> {
        Some(self.load_entries(&[EntryName::Artifact(key)])?.pop()?.1)
    }
}
