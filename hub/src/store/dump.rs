//! A snapshot of the whole database, portable between SQLite and PostgreSQL.

use serde::{Deserialize, Serialize};
use sqlx::Executor;

use super::{ArchiveRow, Batch, Error, Store, archive};

/// The rows of every table except `leadership`.
#[derive(Serialize, Deserialize)]
pub struct Dump {
    documents: Vec<(String, String, String)>,
    publications: Vec<(i64, String)>,
    history: Vec<(i64, String, String, String)>,
    #[serde(default)]
    pub archive: Vec<ArchiveRow>,
}

impl Dump {
    /// Applies the document writes and deletions of `batch`.
    pub fn apply_documents(&mut self, batch: Batch) {
        for (kind, name, body) in batch.documents {
            self.documents.retain(|old| (&*old.0, &old.1) != (kind, &name));
            self.documents.extend(body.map(|body| (kind.into(), name, body)));
        }
    }
}

impl Store {
    /// Returns a consistent snapshot, also while a hub writes.
    pub async fn dump(&self) -> Result<Dump, Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared {
            transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        let connection = &mut *transaction;
        let archive_rows: Vec<(String, String, String)> =
            sqlx::query_as("SELECT id, name, body FROM archive").fetch_all(&mut *connection).await?;
        Ok(Dump {
            archive: archive_rows.into_iter().map(ArchiveRow::from).collect(),
            documents: sqlx::query_as("SELECT kind, name, body FROM documents").fetch_all(&mut *connection).await?,
            publications: sqlx::query_as("SELECT sequence, commit_id FROM publications")
                .fetch_all(&mut *connection)
                .await?,
            history: sqlx::query_as("SELECT id, cluster, namespace, body FROM history").fetch_all(connection).await?,
        })
    }

    /// Replaces all data with `dump`, and ends the current term, so that a running hub loads it again.
    pub async fn restore_dump(&self, dump: Dump, hub_id: &str) -> Result<(), Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared {
            // A running hub's transaction locks these tables in this order, and `leadership` last. Any other order
            // can deadlock with it.
            transaction.execute("LOCK TABLE documents, archive, publications, history IN EXCLUSIVE MODE").await?;
        }
        let end_term = sqlx::query("UPDATE leadership SET hub = $1, term = term + 1, holder = '', address = ''");
        transaction.execute(end_term.bind(hub_id)).await?;
        for statement in
            ["DELETE FROM documents", "DELETE FROM publications", "DELETE FROM history", "DELETE FROM archive"]
        {
            transaction.execute(statement).await?;
        }
        for (kind, name, body) in dump.documents {
            let insert = sqlx::query("INSERT INTO documents (kind, name, body) VALUES ($1, $2, $3)");
            transaction.execute(insert.bind(kind).bind(name).bind(body)).await?;
        }
        for (sequence, commit) in dump.publications {
            let insert = sqlx::query("INSERT INTO publications (sequence, commit_id) VALUES ($1, $2)");
            transaction.execute(insert.bind(sequence).bind(commit)).await?;
        }
        for (id, cluster, namespace, body) in dump.history {
            let insert = sqlx::query("INSERT INTO history (id, cluster, namespace, body) VALUES ($1, $2, $3, $4)");
            transaction.execute(insert.bind(id).bind(cluster).bind(namespace).bind(body)).await?;
        }
        archive::upsert_rows(&mut transaction, &dump.archive).await?;
        Ok(transaction.commit().await?)
    }
}
