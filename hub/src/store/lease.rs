//! Leader election over the single row of the `leadership` table.

use std::time::Duration;

use sqlx::AnyConnection;

use super::{Error, Store};

/// The row as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    /// The id of the hub's keys; empty until a hub has used the database.
    pub hub_id: String,
    pub term: i64,
    /// Increases with each renewal.
    pub renewal_count: i64,
    /// The leader's random token; empty if the lease is released.
    pub holder: String,
    /// Where standbys reach the leader.
    pub address: String,
    pub duration: Duration,
}

/// One period of leadership. `holder` is the fencing token that each write checks.
#[derive(Clone)]
pub struct Term {
    pub number: i64,
    pub holder: String,
    pub lease_duration: Duration,
    renewal_count: i64,
}

impl Term {
    /// Fails if the term has ended. This is the last step of a transaction, and locks the row: a takeover either
    /// precedes the commit and fails it, or follows it and sees its writes.
    pub(super) async fn check_fence(&self, transaction: &mut AnyConnection) -> Result<(), Error> {
        let check = sqlx::query("UPDATE leadership SET term = term WHERE holder = $1").bind(&self.holder);
        if check.execute(transaction).await?.rows_affected() == 1 { Ok(()) } else { Err(Error::NotLeader) }
    }
}

impl Store {
    /// Reads the lease.
    pub async fn read_lease(&self) -> Result<LeaseRecord, Error> {
        let query = sqlx::query_as("SELECT hub, term, beat, holder, address, lease_ms FROM leadership");
        let (hub_id, term, renewal_count, holder, address, lease_ms): (_, _, _, _, _, i64) =
            query.fetch_one(&self.lease_pool).await?;
        Ok(LeaseRecord {
            hub_id,
            term,
            renewal_count,
            holder,
            address,
            duration: Duration::from_millis(lease_ms.unsigned_abs()),
        })
    }

    /// Acquires the lease and begins a term. Returns `None` if the row is no longer equal to `observed`.
    pub async fn acquire_lease(
        &self,
        observed: &LeaseRecord,
        hub_id: &str,
        address: &str,
        lease_duration: Duration,
    ) -> Result<Option<Term>, Error> {
        let term = Term {
            number: observed.term + 1,
            holder: muster_protocol::generate_secret(),
            lease_duration,
            renewal_count: observed.renewal_count,
        };
        let update = sqlx::query(
            "UPDATE leadership SET hub = $1, term = $2, holder = $3, address = $4, lease_ms = $5
             WHERE term = $6 AND beat = $7",
        );
        let update = update.bind(hub_id).bind(term.number).bind(&term.holder).bind(address);
        let update = update
            .bind(i64::try_from(lease_duration.as_millis()).unwrap_or(i64::MAX))
            .bind(observed.term)
            .bind(observed.renewal_count);
        Ok((update.execute(&self.lease_pool).await?.rows_affected() == 1).then_some(term))
    }

    /// Renews the lease. Returns false if the term has ended, or if a lower renewal count shows that the database has
    /// been rolled back.
    pub async fn renew_lease(&self, term: &mut Term) -> Result<bool, Error> {
        if !self.is_shared {
            return Ok(self.read_lease().await?.holder == term.holder);
        }
        let renew = sqlx::query("UPDATE leadership SET beat = beat + 1 WHERE holder = $1 AND beat >= $2");
        let renewed =
            renew.bind(&term.holder).bind(term.renewal_count).execute(&self.lease_pool).await?.rows_affected();
        term.renewal_count += 1;
        Ok(renewed == 1)
    }

    /// Ends `term`, so that a standby need not wait for the lease to expire.
    pub async fn release_lease(&self, term: &Term) -> Result<(), Error> {
        let release = sqlx::query("UPDATE leadership SET holder = '', address = '' WHERE holder = $1");
        Ok(release.bind(&term.holder).execute(&self.lease_pool).await.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use muster_protocol::api::{HistoryEvent, HistoryReason, Topic};

    use super::{super::Batch, *};

    #[tokio::test]
    async fn one_of_two_candidates_acquires_the_lease_and_a_former_leader_cannot_write() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), None).await.unwrap();
        let acquire = async |observed: &LeaseRecord| {
            store.acquire_lease(observed, "hub", "", Duration::from_secs(1)).await.unwrap()
        };
        let build_batch = |text: &str| {
            Batch::default().append_history([HistoryEvent::new(Topic::Other, HistoryReason::Unknown, text)])
        };
        let empty = store.read_lease().await.unwrap();
        let first = store.with_term(acquire(&empty).await.unwrap()).await.unwrap();
        assert!(acquire(&empty).await.is_none());
        first.write(build_batch("kept")).await.unwrap();
        acquire(&store.read_lease().await.unwrap()).await.unwrap();
        assert!(matches!(first.write(build_batch("late")).await, Err(Error::NotLeader)));
        assert_eq!(store.query_history(&Default::default()).await.unwrap().len(), 1);
    }
}
