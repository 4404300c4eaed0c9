//! Tests that open the databases that release 0.1.0 wrote.

#[path = "../../tests/shared/formats.rs"]
mod stored;

use std::collections::{BTreeMap, BTreeSet};

use muster_protocol::api::HistoryQuery;
use serde_json::Value;
use sqlx::{Connection, Executor, SqliteConnection};
use stored::parse_losslessly;
use tempfile::TempDir;

use crate::{
    KeyFile, auth,
    control::{self, rollout, scheduler},
    integrations::{dns, notifications},
    members, planning, sequence_log,
    service::enrollment,
    store::{Document, Store},
};

/// Opens a copy of the database in the fixture `directory`, and a second connection to it.
async fn open_fixture(directory: &str) -> (TempDir, Store, SqliteConnection) {
    let state_directory = tempfile::tempdir().unwrap();
    let path = state_directory.path().join(Store::SQLITE_FILE);
    std::fs::copy(stored::get_path(&format!("{directory}/hub.db")), &path).unwrap();
    let store = Store::open(state_directory.path(), None).await.unwrap();
    let connection = SqliteConnection::connect(path.to_str().unwrap()).await.unwrap();
    (state_directory, store, connection)
}

fn build_parser<D: Document>() -> (&'static str, fn(&[u8])) {
    (D::KIND, |json| _ = parse_losslessly::<D>(json))
}

#[tokio::test]
async fn every_kind_of_document_is_read_losslessly() {
    let parsers = BTreeMap::from([
        build_parser::<auth::sessions::SignInLinkRecord>(),
        build_parser::<auth::tokens::TokenRecord>(),
        build_parser::<scheduler::FleetState>(),
        build_parser::<scheduler::WorkloadState>(),
        build_parser::<dns::Serial>(),
        build_parser::<control::dns::DnsTargets>(),
        build_parser::<dns::Zones>(),
        build_parser::<planning::LastGoodBuilds>(),
        build_parser::<enrollment::JoinTokenRecord>(),
        build_parser::<sequence_log::SequenceLogState>(),
        build_parser::<members::MemberRecord>(),
        build_parser::<notifications::NotifierState>(),
        build_parser::<rollout::RolloutState>(),
        build_parser::<auth::sessions::SessionRecord<false>>(),
    ]);
    let mut parsed_kinds = BTreeSet::new();
    for directory in ["v1", "v1/in-progress"] {
        let (_state_directory, _store, mut connection) = open_fixture(directory).await;
        let query = sqlx::query_as::<_, (String, String)>("SELECT kind, body FROM documents");
        for (kind, body) in query.fetch_all(&mut connection).await.unwrap() {
            parsers[kind.as_str()](body.as_bytes());
            parsed_kinds.insert(kind);
        }
    }
    assert_eq!(Vec::from_iter(parsed_kinds), Vec::from_iter(parsers.into_keys()));
}

#[tokio::test]
async fn the_history_and_the_keys_are_read_losslessly() {
    let (_state_directory, store, _) = open_fixture("v1").await;
    let expected: Value = stored::read_json("v1/messages/history.json");
    stored::assert_preserved(&expected["items"], &store.query_history(&HistoryQuery::default()).await.unwrap());
    let keys: KeyFile = parse_losslessly(&std::fs::read(stored::get_path("v1/keys.json")).unwrap());
    assert_eq!(store.read_lease().await.unwrap().hub_id, keys.id());
}

#[tokio::test]
async fn a_newer_schema_is_rejected_by_name() {
    let (state_directory, _store, mut connection) = open_fixture("v1").await;
    let newer_migration = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                           VALUES (9999, '', TRUE, x'00', 0)";
    connection.execute(newer_migration).await.unwrap();
    let error = Store::open(state_directory.path(), None).await.err().unwrap();
    assert_eq!(error.to_string(), "the database has schema version 9999, which needs a newer muster");
}
