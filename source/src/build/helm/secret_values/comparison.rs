//! Compares the render of probes with the one that has aliases.

use std::collections::{BTreeMap, BTreeSet};

use muster_manifests::BuildError;
use muster_object::{
    diff,
    generated::{self, GeneratedValues, ValueId, ValueKind},
    secret_values::{replace_aliases, rewrite_strings},
};
use serde_json::Value;

use crate::build::{
    generated::{describe_field, is_checksum_field},
    placeholders::take_annotation,
};

/// Charts cut a digest to no fewer digits.
const MIN_DIGEST_LENGTH: usize = 8;

/// A checksum in the object at an index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Checksum {
    /// With its JSON Pointer.
    Field(usize, String),
    /// It also covers a generated value, so it has a placeholder already.
    Generated(usize, ValueId),
}

/// How the render of probes differs from the expected one.
pub(super) enum Mismatch {
    Failure(BuildError),
    ObjectCount,
    Field { object_index: usize, name: String },
}

/// Removes and parses the description of the values that the chart generates for `object`.
pub(super) fn take_generated_values(object: &mut Value) -> Option<GeneratedValues> {
    serde_json::from_str(take_annotation(object, generated::ANNOTATION)?.as_str()?).ok()
}

fn is_digest(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| text.len() >= MIN_DIGEST_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns the checksums that differ, if `probed` otherwise equals `objects` with `probes` in place of their aliases.
pub(super) fn compare_renders(
    objects: &[(usize, Value)],
    probed: Vec<(usize, Value)>,
    probes: &BTreeMap<String, String>,
) -> Result<BTreeSet<Checksum>, Mismatch> {
    if objects.len() != probed.len() {
        return Err(Mismatch::ObjectCount);
    }
    let mut checksums = BTreeSet::new();
    for (object_index, ((_, object), (_, mut actual))) in objects.iter().zip(probed).enumerate() {
        let mut expected = object.clone();
        let [specs, actual_specs] = [&mut expected, &mut actual]
            .map(|object| take_generated_values(object).map(|generated| generated.values).unwrap_or_default());
        rewrite_strings(&mut expected, &mut |text| replace_aliases(text, probes));
        for change in diff::find_changes(&expected, &actual) {
            let pointer = change.path;
            let is_identity = ["/metadata/name", "/metadata/generateName", "/metadata/namespace"].contains(&&*pointer);
            let are_digests = [change.before, change.after].iter().all(|side| side.as_ref().is_some_and(is_digest));
            if is_identity
                || !are_digests
                || !is_checksum_field(object, &pointer) && !pointer.contains("/podAnnotations/")
            {
                return Err(Mismatch::Field { object_index, name: describe_field(object, &pointer) });
            }
            checksums.insert(Checksum::Field(object_index, pointer));
        }
        for (id, spec) in specs {
            if actual_specs.get(&id).is_some_and(|actual| actual.fingerprint == spec.fingerprint) {
                continue;
            }
            if !matches!(spec.kind, ValueKind::Checksum { .. }) {
                return Err(Mismatch::Field { object_index, name: spec.name });
            }
            checksums.insert(Checksum::Generated(object_index, id));
        }
    }
    Ok(checksums)
}
