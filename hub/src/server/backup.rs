//! Backup and restore of a hub's keys and database as one file. Both work while the hub is running.

use std::io::{self, Read, Write};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    config::{StorageOptions, files::FileError, state_directory},
    keys::{self, Cipher, KeyFile},
    members::MemberRecord,
    sequence_log,
    source::git::archive::reencrypt_row,
    store::{self, Dump, Store},
};

const VERSION: u32 = 1;

/// Why a backup was not written or not restored.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("no hub with these keys has used this database; pass the hub's --state, --database and --keys-file")]
    ForeignDatabase,
    #[error("cannot write the backup: {0}")]
    Write(io::Error),
    #[error("nothing was restored: {0}")]
    Read(io::Error),
    #[error("nothing was restored: the backup has format version {0}, which needs a newer muster")]
    NewerVersion(u32),
    /// Omits the parser's message, which could quote a key.
    #[error("nothing was restored: the input is not a complete file from `muster backup`")]
    Malformed,
    #[error("nothing was restored: clusters have joined this hub; pass --replace to discard its database")]
    DatabaseInUse,
    #[error("nothing was restored: {0}")]
    NewerKeysFile(FileError),
    #[error("nothing was restored: --keys-file has another hub's keys; pass a new path for the backup's keys")]
    ForeignKeysFile,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Keys(#[from] keys::Error),
    #[error(transparent)]
    OpenStore(#[from] store::OpenError),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Serialize, Deserialize)]
struct Backup {
    version: u32,
    #[serde(rename = "made")]
    created_at: Timestamp,
    keys: KeyFile,
    database: Dump,
}

/// Writes the keys and a consistent snapshot of the database in `storage` to `output`.
pub async fn back_up(storage: &StorageOptions, mut output: impl Write) -> Result<(), BackupError> {
    let keys = KeyFile::read(&storage.get_keys_path())?;
    let store = Store::open(&storage.state, storage.database.as_deref()).await?;
    if store.read_lease().await?.hub_id != keys.id() {
        return Err(BackupError::ForeignDatabase);
    }
    let backup = Backup { version: VERSION, created_at: Timestamp::now(), keys, database: store.dump().await? };
    serde_json::to_writer(&mut output, &backup).map_err(|error| BackupError::Write(error.into()))?;
    output.flush().map_err(BackupError::Write)
}

/// Restores the backup in `input`, and returns its creation time. The hub then publishes nothing until an operator
/// approves. Without `replace`, a database in which clusters have joined is left unchanged.
pub async fn restore(storage: &StorageOptions, input: impl Read, replace: bool) -> Result<Timestamp, BackupError> {
    let Backup { created_at, keys, mut database, .. } = read_backup(input)?;
    state_directory::create_private_directory(&storage.state)?;
    let store = Store::open(&storage.state, storage.database.as_deref()).await?;
    if !replace && store.list::<MemberRecord>().await?.values().any(|member| member.identity.is_some()) {
        return Err(BackupError::DatabaseInUse);
    }
    let keys_path = storage.get_keys_path();
    match KeyFile::read(&keys_path) {
        Err(keys::Error::File(error @ FileError::NewerVersion { .. })) => {
            return Err(BackupError::NewerKeysFile(error));
        }
        // The hub's current keys are kept, since agents may use a generation that is newer than the backup. They may
        // no longer include the generation with which the backup's archive is encrypted.
        Ok(current_keys) if current_keys.id() == keys.id() => {
            let old_cipher = Cipher::from(keys.clone());
            let new_cipher = Cipher::from(current_keys);
            database.archive =
                database.archive.iter().filter_map(|row| reencrypt_row(&old_cipher, &new_cipher, row)).collect();
        }
        _ if storage.keys_file.is_some() && keys_path.exists() => return Err(BackupError::ForeignKeysFile),
        _ => {
            _ = std::fs::copy(&keys_path, keys_path.with_extension("replaced"));
            keys.write(&keys_path)?;
        }
    }
    database.apply_documents(sequence_log::build_restore_marker(created_at));
    store.restore_dump(database, keys.id()).await?;
    Ok(created_at)
}

fn read_backup(mut input: impl Read) -> Result<Backup, BackupError> {
    let mut json = Vec::new();
    input.read_to_end(&mut json).map_err(BackupError::Read)?;
    if let Some(version) = state_directory::parse_format_version(&json).filter(|version| *version > VERSION) {
        return Err(BackupError::NewerVersion(version));
    }
    serde_json::from_slice(&json).ok().filter(|backup: &Backup| backup.keys.is_valid()).ok_or(BackupError::Malformed)
}
