//! Merges values documents as Helm and Flux do.

use muster_manifests::{BuildError, merge_helm_values, yaml};
use serde_json::{Map, Value};

/// Parses YAML text into documents.
pub type Parser = fn(&[u8]) -> Result<Vec<Value>, yaml::Error>;

/// Parses `bytes`, the values file `name`.
pub fn parse_values_file(name: &str, bytes: &[u8], parse: Parser) -> Result<Vec<Value>, BuildError> {
    let documents = parse(bytes).map_err(|error| BuildError::from_invalid_input(error).in_file(name.into()))?;
    if !documents.iter().all(Value::is_object) {
        return Err(BuildError::from_invalid_input("a values file must be a map").in_file(name.into()));
    }
    Ok(documents)
}

/// Merges `documents` in increasing precedence.
pub fn merge_values(documents: impl IntoIterator<Item = Value>) -> Value {
    let mut values = Value::Object(Map::new());
    for document in documents {
        merge_helm_values(&mut values, document);
    }
    values
}
