//! The retention of history entries.

use sqlx::AnyConnection;

use super::Error;

/// Deletes the oldest entries until `limit` remain. Those of a cluster that has over a tenth of `limit` go first, so
/// that one cluster cannot evict the entries of all others.
pub(super) async fn trim_history(transaction: &mut AnyConnection, limit: i64) -> Result<(), Error> {
    let counts = sqlx::query_as("SELECT cluster, COUNT(*) FROM history GROUP BY cluster");
    let counts: Vec<(String, i64)> = counts.fetch_all(&mut *transaction).await?;
    let mut excess = counts.iter().map(|(_, count)| count).sum::<i64>() - limit;
    let largest = counts.iter().filter(|(cluster, _)| !cluster.is_empty()).max_by_key(|(_, count)| count);
    if let Some((cluster, count)) = largest.filter(|(_, count)| excess > 0 && *count > limit / 10) {
        let cluster_excess = excess.min(count - limit / 10);
        let statement =
            "DELETE FROM history WHERE id IN (SELECT id FROM history WHERE cluster = $1 ORDER BY id LIMIT $2)";
        sqlx::query(statement).bind(cluster).bind(cluster_excess).execute(&mut *transaction).await?;
        excess -= cluster_excess;
    }
    let statement = sqlx::query("DELETE FROM history WHERE id IN (SELECT id FROM history ORDER BY id LIMIT $1)");
    statement.bind(excess.max(0)).execute(transaction).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use muster_protocol::api::{HistoryEvent, HistoryQuery, HistoryReason, Topic};

    use super::*;
    use crate::store::{Batch, Store};

    #[tokio::test]
    async fn flood_from_one_cluster_evicts_only_its_own_entries() {
        let (_directory, store) = Store::create_for_test().await;
        let append_and_trim = async |clusters: Vec<String>| {
            let events = clusters
                .iter()
                .map(|cluster| HistoryEvent::new(Topic::Drift, HistoryReason::DriftRepaired, "").with_cluster(cluster));
            store.write(Batch::default().append_history(events)).await.unwrap();
            trim_history(&mut store.pool.acquire().await.unwrap(), 100).await.unwrap();
            let entries = store.query_history(&HistoryQuery { limit: Some(1000), ..Default::default() }).await.unwrap();
            Vec::from_iter(entries.iter().rev().map(|event| event.id))
        };
        let name_clusters = |count: usize| (0..count).map(|number| number.to_string()).collect();
        assert_eq!(append_and_trim(name_clusters(30)).await, Vec::from_iter(1..=30));
        assert_eq!(append_and_trim(vec!["noisy".into(); 470]).await, Vec::from_iter((1..=30).chain(431..=500)));
        assert_eq!(append_and_trim(name_clusters(70)).await, Vec::from_iter((11..=30).chain(491..=570)));
    }
}
