//! The directory given as `--state`.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::files::FileError;

/// The state directory. It is locked while this value exists, so that two hubs never share a mirror or a SQLite file.
pub struct StateDirectory {
    root: PathBuf,
    _lock: File,
}

impl StateDirectory {
    /// Creates the directory `root` if necessary, and locks it.
    pub fn open(root: &Path) -> Result<Self, FileError> {
        create_private_directory(root)?;
        let root = root.canonicalize().map_err(FileError::with_path(root))?;
        let lock = File::create(root.join("lock")).map_err(FileError::with_path(&root))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(FileError::StateDirectoryLocked(root)),
            Err(TryLockError::Error(source)) => Err(FileError::with_path(&root)(source)),
        }
    }

    /// Returns the absolute path of the entry `name`.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Reads the file `name`, or returns `None` if it does not exist.
    pub fn read(&self, name: &str) -> Result<Option<String>, FileError> {
        match std::fs::read_to_string(self.get_path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(FileError::with_path(&self.get_path(name))),
        }
    }

    /// Writes the file `name` with [`write_private_file`].
    pub fn write(&self, name: &str, content: &str) -> Result<(), FileError> {
        write_private_file(&self.get_path(name), content.as_bytes())
    }
}

/// Replaces the file at `path` atomically and durably, with mode 0600.
pub fn write_private_file(path: &Path, content: &[u8]) -> Result<(), FileError> {
    let write = || {
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        // Keeps the owner, so that the hub can still read a file that root has rewritten.
        if let Ok(old) = path.metadata() {
            _ = std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        }
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(FileError::with_path(path))
}

/// Creates `directory` and its parents with mode 0700.
pub fn create_private_directory(directory: &Path) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(FileError::with_path(directory))
}

/// Parses only the `version` field of `json`, since a newer format may differ in every other field.
pub fn parse_format_version(json: &[u8]) -> Option<u32> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_slice(json).ok().map(|Versioned { version }| version)
}
