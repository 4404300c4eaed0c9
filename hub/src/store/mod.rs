//! The database: decisions, history and the archive of sources. Every write is one [`Batch`], in one transaction.

mod archive;
mod batch;
mod dump;
mod error;
mod history;
mod lease;
mod pool;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

pub use archive::{ARCHIVE_PAGE_SIZE, ArchiveRow};
pub use batch::{Batch, Document};
pub use dump::Dump;
pub use error::{Error, OpenError};
pub use lease::{LeaseRecord, Term};
use muster_object::ObjectKey;
use muster_protocol::api::{HistoryEvent, HistoryQuery};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{AnyPool, Executor, Row, migrate::MigrateError};

use crate::{config::files::FileError, ids::RevisionId};

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HISTORY_ENTRIES: i64 = 200_000;
const DEFAULT_HISTORY_PAGE_SIZE: u32 = 100;
const MAX_HISTORY_PAGE_SIZE: u32 = 1000;

/// Without a timeout, a query on a connection whose packets are dropped would never return.
async fn with_timeout<T, E: Into<Error>>(query: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    tokio::time::timeout(QUERY_TIMEOUT, query).await.map_err(|_| Error::Timeout)?.map_err(Into::into)
}

fn serialize_document(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored values have string keys")
}

fn parse_document<T: DeserializeOwned>(kind: &'static str, name: &str, body: &str) -> Result<T, Error> {
    serde_json::from_str(body).map_err(|source| Error::InvalidDocument { kind, name: name.into(), source })
}

/// A handle to the database. Clones share its connection pools.
#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    /// Separate from `pool`, so that a busy hub can still renew its lease.
    lease_pool: AnyPool,
    /// True for PostgreSQL, which other replicas can use too.
    pub is_shared: bool,
    /// The fencing token of writes. Without one, every write fails.
    term: Option<Term>,
    /// The id of the newest history entry. The lock serializes writers.
    last_history_id: Arc<tokio::sync::Mutex<i64>>,
}

impl Store {
    /// The name of the SQLite file in the state directory.
    pub const SQLITE_FILE: &str = "hub.db";

    /// Opens and migrates PostgreSQL at `database`, or else SQLite in the directory `state`.
    pub async fn open(state: &Path, database: Option<&str>) -> Result<Self, OpenError> {
        let url = match database.map(str::trim) {
            Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => url.into(),
            Some(_) => return Err(OpenError::InvalidUrl),
            None => {
                let file = state.canonicalize().map_err(FileError::with_path(state))?.join(Self::SQLITE_FILE);
                let mut create = std::fs::OpenOptions::new();
                std::os::unix::fs::OpenOptionsExt::mode(&mut create, 0o600);
                create.create(true).append(true).open(&file).map_err(FileError::with_path(&file))?;
                format!("sqlite://{}", reqwest::Url::from_file_path(&file).expect("the path is absolute").path())
            }
        };
        Ok(Self::connect(&url, database.is_some()).await?)
    }

    async fn connect(url: &str, is_shared: bool) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let options = pool::build_pool_options(is_shared);
        let pool = options.clone().max_connections(if is_shared { 4 } else { 2 }).connect(url).await?;
        let lease_pool = if is_shared { options.max_connections(2).connect_lazy(url)? } else { pool.clone() };
        if !is_shared {
            pool.execute("PRAGMA journal_mode = WAL").await?;
        }
        sqlx::migrate!().run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => Error::NewerSchema(version),
            other => Error::Migration(other),
        })?;
        Ok(Self { pool, lease_pool, is_shared, term: None, last_history_id: Arc::default() })
    }

    /// An empty SQLite database in a temporary directory, with a term that never ends.
    #[cfg(test)]
    pub async fn create_for_test() -> (tempfile::TempDir, Self) {
        let directory = tempfile::tempdir().unwrap();
        let store = Self::open(directory.path(), None).await.unwrap();
        let term =
            store.acquire_lease(&store.read_lease().await.unwrap(), "hub", "", Duration::MAX).await.unwrap().unwrap();
        (directory, store.with_term(term).await.unwrap())
    }

    /// Returns a handle whose writes succeed only while `term` lasts.
    pub async fn with_term(&self, term: Term) -> Result<Self, Error> {
        let last_history_id =
            with_timeout(sqlx::query_scalar("SELECT COALESCE(MAX(id), 0) FROM history").fetch_one(&self.pool)).await?;
        Ok(Self {
            term: Some(term),
            last_history_id: Arc::new(tokio::sync::Mutex::new(last_history_id)),
            ..self.clone()
        })
    }

    /// Writes `batch` in one transaction.
    pub async fn write(&self, batch: Batch) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut last_history_id = self.last_history_id.lock().await;
        with_timeout(self.commit_batch(batch, &mut last_history_id)).await
    }

    async fn begin_transaction(&self, term: &Term) -> Result<sqlx::Transaction<'static, sqlx::Any>, Error> {
        let mut transaction = self.pool.begin().await?;
        if self.is_shared {
            // A replica that freezes here must not keep its successor waiting for locks.
            let limit = sqlx::query("SELECT set_config('idle_in_transaction_session_timeout', $1, true)");
            transaction.execute(limit.bind(term.lease_duration.as_millis().to_string())).await?;
        }
        Ok(transaction)
    }

    async fn commit_batch(&self, batch: Batch, last_history_id: &mut i64) -> Result<(), Error> {
        let term = self.term.as_ref().ok_or(Error::NotLeader)?;
        let mut transaction = self.begin_transaction(term).await?;
        for (kind, name, body) in batch.documents {
            let query = match body {
                Some(body) => sqlx::query(
                    "INSERT INTO documents (kind, name, body) VALUES ($1, $2, $3)
                     ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body",
                )
                .bind(kind)
                .bind(name)
                .bind(body),
                None => sqlx::query("DELETE FROM documents WHERE kind = $1 AND name = $2").bind(kind).bind(name),
            };
            transaction.execute(query).await?;
        }
        archive::upsert_rows(&mut transaction, &batch.archive_rows).await?;
        archive::delete_rows(&mut transaction, &batch.deleted_archive_row_ids).await?;
        if let Some((sequence, revision)) = batch.publication {
            let insert = sqlx::query("INSERT INTO publications (sequence, commit_id) VALUES ($1, $2)");
            transaction.execute(insert.bind(sequence.cast_signed()).bind(revision.to_string())).await?;
        }
        if let Some(sequence) = batch.oldest_retained_sequence {
            let delete = sqlx::query("DELETE FROM publications WHERE sequence < $1");
            transaction.execute(delete.bind(sequence.cast_signed())).await?;
        }
        for mut event in batch.history {
            *last_history_id += 1;
            event.id = *last_history_id;
            let namespace = event.object.as_ref().map(|object| object.namespace.clone()).unwrap_or_default();
            let insert = sqlx::query("INSERT INTO history (id, cluster, namespace, body) VALUES ($1, $2, $3, $4)");
            let cluster = event.cluster.clone().unwrap_or_default();
            transaction
                .execute(insert.bind(event.id).bind(cluster).bind(namespace).bind(serialize_document(&event)))
                .await?;
            if event.id > MAX_HISTORY_ENTRIES && event.id % 1000 == 0 {
                history::trim_history(&mut transaction, MAX_HISTORY_ENTRIES).await?;
            }
        }
        term.check_fence(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the document `name`, if it exists.
    pub async fn get<D: Document>(&self, name: &str) -> Result<Option<D>, Error> {
        let query = sqlx::query_scalar("SELECT body FROM documents WHERE kind = $1 AND name = $2");
        let body: Option<String> = with_timeout(query.bind(D::KIND).bind(name).fetch_optional(&self.pool)).await?;
        body.map(|body| parse_document(D::KIND, name, &body)).transpose()
    }

    /// Deletes and returns the document `name`. Of concurrent callers, only one gets it.
    pub async fn take<D: Document>(&self, name: &str) -> Result<Option<D>, Error> {
        with_timeout(self.delete_returning(name)).await
    }

    async fn delete_returning<D: Document>(&self, name: &str) -> Result<Option<D>, Error> {
        let term = self.term.as_ref().ok_or(Error::NotLeader)?;
        let mut transaction = self.begin_transaction(term).await?;
        let query = sqlx::query_scalar("DELETE FROM documents WHERE kind = $1 AND name = $2 RETURNING body");
        let body: Option<String> = query.bind(D::KIND).bind(name).fetch_optional(&mut *transaction).await?;
        term.check_fence(&mut transaction).await?;
        transaction.commit().await?;
        body.map(|body| parse_document(D::KIND, name, &body)).transpose()
    }

    /// Returns every document of a kind, by name.
    pub async fn list<D: Document>(&self) -> Result<BTreeMap<String, D>, Error> {
        let query = sqlx::query_as("SELECT name, body FROM documents WHERE kind = $1").bind(D::KIND);
        let rows: Vec<(String, String)> = with_timeout(query.fetch_all(&self.pool)).await?;
        rows.into_iter()
            .map(|(name, body)| parse_document(D::KIND, &name, &body).map(|document| (name, document)))
            .collect()
    }

    /// Returns the documents that [`Batch::update`] has stored.
    pub async fn list_by_key<D: Document, V: From<D>>(&self) -> Result<BTreeMap<ObjectKey, V>, Error> {
        let documents = self.list::<D>().await?.into_iter();
        Ok(documents.filter_map(|(key, document)| Some((key.parse().ok()?, document.into()))).collect())
    }

    /// Returns the revision of each publication, by sequence.
    pub async fn list_publications(&self) -> Result<BTreeMap<u64, RevisionId>, Error> {
        let query = sqlx::query_as("SELECT sequence, commit_id FROM publications");
        let rows: Vec<(i64, String)> = with_timeout(query.fetch_all(&self.pool)).await?;
        Ok(rows.into_iter().map(|(sequence, revision)| (sequence.cast_unsigned(), revision.into())).collect())
    }

    /// Returns one page of the history entries that match `query`, newest first.
    pub async fn query_history(&self, query: &HistoryQuery) -> Result<Vec<HistoryEvent>, Error> {
        // Two statements, because a condition with OR would not use the index.
        let rows = sqlx::query(match query.cluster {
            Some(_) => {
                "SELECT body FROM history
                 WHERE id < $1 AND cluster = $2 AND ($3 = '' OR namespace = $3) ORDER BY id DESC LIMIT $4"
            }
            None => {
                "SELECT body FROM history
                 WHERE id < $1 AND $2 = '' AND ($3 = '' OR namespace = $3) ORDER BY id DESC LIMIT $4"
            }
        })
        .bind(query.before.unwrap_or(i64::MAX))
        .bind(query.cluster.clone().unwrap_or_default())
        .bind(query.namespace.clone().unwrap_or_default())
        .bind(i64::from(query.limit.unwrap_or(DEFAULT_HISTORY_PAGE_SIZE).min(MAX_HISTORY_PAGE_SIZE)));
        let rows = with_timeout(rows.fetch_all(&self.pool)).await?;
        rows.iter().map(|row| parse_document("history", "", &row.try_get::<String, _>(0)?)).collect()
    }
}
