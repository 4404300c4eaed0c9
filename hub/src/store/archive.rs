//! The `archive` table. [`crate::source::git::archive`] encrypts and interprets its rows.

use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::{Error, Store, with_timeout};

/// The maximum number of rows in one statement.
pub const ARCHIVE_PAGE_SIZE: usize = 100;

/// One row of the table.
#[derive(Serialize, Deserialize)]
pub struct ArchiveRow {
    pub id: String,
    pub name: String,
    pub body: String,
}

impl From<(String, String, String)> for ArchiveRow {
    fn from((id, name, body): (String, String, String)) -> Self {
        Self { id, name, body }
    }
}

/// For example `$3, $4`, for the indexes `2..4`.
fn format_placeholders(indexes: std::ops::Range<usize>) -> String {
    indexes.map(|index| format!("${}", index + 1)).collect::<Vec<_>>().join(", ")
}

pub(super) async fn upsert_rows(transaction: &mut AnyConnection, rows: &[ArchiveRow]) -> Result<(), Error> {
    for page in rows.chunks(ARCHIVE_PAGE_SIZE) {
        let tuples: Vec<_> = (0..page.len()).map(|index| format_placeholders(3 * index..3 * index + 3)).collect();
        let query = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO archive (id, name, body) VALUES ({})
             ON CONFLICT (id) DO UPDATE SET name = excluded.name, body = excluded.body",
            tuples.join("), (")
        )));
        let query = page.iter().fold(query, |query, row| query.bind(&row.id).bind(&row.name).bind(&row.body));
        query.execute(&mut *transaction).await?;
    }
    Ok(())
}

pub(super) async fn delete_rows(transaction: &mut AnyConnection, ids: &[String]) -> Result<(), Error> {
    for page in ids.chunks(ARCHIVE_PAGE_SIZE) {
        let sql = format!("DELETE FROM archive WHERE id IN ({})", format_placeholders(0..page.len()));
        page.iter()
            .fold(sqlx::query(AssertSqlSafe(sql)), |query, id| query.bind(id))
            .execute(&mut *transaction)
            .await?;
    }
    Ok(())
}

impl Store {
    /// Lists the `id` and `name` of every row.
    pub async fn list_archive_rows(&self) -> Result<Vec<(String, String)>, Error> {
        with_timeout(sqlx::query_as("SELECT id, name FROM archive").fetch_all(&self.pool)).await
    }

    /// `ids` has 1 to [`ARCHIVE_PAGE_SIZE`] elements. Rows that do not exist are omitted.
    pub async fn load_archive_rows(&self, ids: &[String]) -> Result<Vec<ArchiveRow>, Error> {
        let sql = format!("SELECT id, name, body FROM archive WHERE id IN ({})", format_placeholders(0..ids.len()));
        let query = ids.iter().fold(sqlx::query_as(AssertSqlSafe(sql)), |query, id| query.bind(id));
        let rows: Vec<(String, String, String)> = with_timeout(query.fetch_all(&self.pool)).await?;
        Ok(rows.into_iter().map(ArchiveRow::from).collect())
    }
}
