//! Deletes the rows that no commit uses, and encrypts the others again after a key rotation.

use std::{sync::Arc, time::Duration};

use muster_object::Digest;

use super::{Archive, State, entry};
use crate::store::{self, ARCHIVE_PAGE_SIZE, Batch};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_DELETIONS_PER_TRANSACTION: usize = 1000;

impl State {
    /// Moves the unused rows to `garbage_row_ids`. A commit that needs such an entry later stores it in a new row.
    fn collect_garbage(&mut self) {
        if !std::mem::take(&mut self.needs_collection) {
            return;
        }
        let usages: Vec<_> = self.revisions.values().map(|open| open.usage.lock()).collect();
        let unused = self.rows.extract_if(|name, row| {
            (self.may_delete_inherited || !row.is_inherited)
                && !usages.iter().any(|usage| usage.entries.contains_key(name))
        });
        self.garbage_row_ids.extend(unused.map(|(_, row)| row.id));
        if self.may_delete_inherited {
            self.garbage_row_ids.append(&mut self.undecryptable_row_ids);
        }
    }
}

impl Archive {
    /// Deletes unused rows and re-encrypts outdated ones, until it is dropped.
    pub async fn run_maintenance(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            let result = self.maintain_rows().await;
            if !was_failing && let Err(error) = &result {
                tracing::warn!(%error, "cannot delete or re-encrypt archive rows; retrying");
            }
            was_failing = result.is_err();
        }
    }

    pub(super) async fn maintain_rows(&self) -> Result<(), store::Error> {
        self.delete_garbage().await?;
        self.reencrypt_outdated_rows(self.create_cipher().get_active_key_id()).await
    }

    async fn delete_garbage(&self) -> Result<(), store::Error> {
        self.state.lock().collect_garbage();
        loop {
            let row_ids: Vec<_> =
                self.state.lock().garbage_row_ids.iter().take(MAX_DELETIONS_PER_TRANSACTION).cloned().collect();
            let row_count = row_ids.len();
            if row_count == 0 {
                return Ok(());
            }
            self.store.write(Batch::default().delete_archive_rows(row_ids)).await?;
            self.state.lock().garbage_row_ids.drain(..row_count);
        }
    }

    async fn reencrypt_outdated_rows(&self, active_key_id: Digest) -> Result<(), store::Error> {
        let (names, row_ids): (Vec<_>, Vec<_>) = (self.state.lock().rows.iter())
            .filter(|(_, row)| row.key_id != active_key_id)
            .map(|(name, row)| (name.clone(), row.id.clone()))
            .unzip();
        for (names, row_ids) in names.chunks(ARCHIVE_PAGE_SIZE).zip(row_ids.chunks(ARCHIVE_PAGE_SIZE)) {
            let cipher = self.create_cipher();
            let old_rows = self.store.load_archive_rows(row_ids).await?;
            let rows: Vec<_> = old_rows.iter().filter_map(|row| entry::reencrypt_row(&cipher, &cipher, row)).collect();
            let (intact, corrupt): (Vec<_>, Vec<_>) =
                names.iter().zip(row_ids).partition(|(_, id)| rows.iter().any(|row| row.id == **id));
            self.store.write(Batch::default().put_archive_rows(rows)).await?;
            for (name, _) in corrupt {
                self.discard_corrupt_entry(name);
            }
            let mut state = self.state.lock();
            for (name, _) in intact {
                state.rows.entry(name.clone()).and_modify(|row| row.key_id = cipher.get_active_key_id());
            }
        }
        Ok(())
    }
}
