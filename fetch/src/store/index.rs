//! The file that lists a store's complete versions and its packs. It is replaced atomically, so what a killed process
//! wrote is never listed.

use std::{collections::BTreeMap, fs, io, os::unix::fs::MetadataExt, path::Path};

use git2::Oid;
use muster_manifests::VersionSelector;
use serde::{Deserialize, Serialize};

use crate::repository::parse_object_id;

/// The name of the index in a store's directory.
pub const INDEX_FILE: &str = "index.json";

/// A file's inode, size and time of last modification.
pub type FileStamp = (u64, u64, i64, i64);

pub fn read_stamp(path: &Path) -> Option<FileStamp> {
    path.metadata().ok().map(|metadata| (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec()))
}

/// A commit of which the store has every tree and blob.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredVersion {
    pub commit: String,
    /// The selectors that last resolved to it.
    pub selectors: Vec<VersionSelector>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Index {
    /// Newest first.
    pub versions: Vec<StoredVersion>,
    /// The files in `objects/pack`. One whose stamp differs may be corrupt.
    pub pack_files: BTreeMap<String, FileStamp>,
}

impl Index {
    /// Reads the index of the store in `directory`. A missing or invalid one is empty.
    pub fn read(directory: &Path) -> Self {
        fs::read(directory.join(INDEX_FILE))
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let temporary_file = directory.join("index.new");
        fs::write(&temporary_file, serde_json::to_vec(self)?)?;
        fs::rename(temporary_file, directory.join(INDEX_FILE))
    }

    pub fn list_commits(&self) -> impl Iterator<Item = Oid> {
        self.versions.iter().filter_map(|version| parse_object_id(&version.commit).ok())
    }
}
