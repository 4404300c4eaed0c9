//! The files that earlier releases wrote, in tests/formats.

use std::path::{Path, PathBuf};

use muster_object::diff::{self, Change};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub fn get_path(name: &str) -> PathBuf {
    let ancestors = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    ancestors.map(|directory| directory.join("tests/formats").join(name)).find(|path| path.exists()).expect(name)
}

pub fn read_json<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&std::fs::read(get_path(name)).unwrap()).expect(name)
}

/// Asserts that `current` has every value of `stored`. It may have further fields.
#[track_caller]
pub fn assert_preserved(stored: &Value, current: &impl Serialize) {
    let mut changes = diff::find_changes(stored, &serde_json::to_value(current).unwrap());
    changes.retain(|change| change.before.is_some());
    assert_eq!(changes, Vec::<Change>::new());
}

/// Parses `json` as a `T`, and asserts that no value is dropped or changed, as by a renamed field with a default.
#[track_caller]
pub fn parse_losslessly<T: Serialize + DeserializeOwned>(json: &[u8]) -> T {
    let parsed = serde_json::from_slice(json).unwrap_or_else(|error| panic!("{}: {error}", std::any::type_name::<T>()));
    assert_preserved(&serde_json::from_slice(json).unwrap(), &parsed);
    parsed
}
