//! Makes a checksum that covers a Secret's value a generated value, whose fingerprint has that value's alias.
//!
//! The agent fills in the fingerprint, so the checksum changes with the value, and reveals nothing about it.

use std::collections::BTreeMap;

use muster_object::{
    Digest,
    diff::join_pointer,
    generated::{self, GeneratedValues, ValueId, ValueKind, ValueSpec},
    patch,
};
use serde_json::Value;

use super::comparison::{Checksum, take_generated_values};
use crate::build::generated::describe_field;

/// An agent makes no longer checksum.
const MAX_CHECKSUM_LENGTH: usize = 64;

/// The aliases of the values that each checksum covers.
pub(super) type ChecksumDependencies = BTreeMap<Checksum, Vec<String>>;

/// Rewrites the checksums of `dependencies` in `objects`. `generator` is the key of their build.
pub(super) fn add_checksums(objects: &mut [(usize, Value)], dependencies: &ChecksumDependencies, generator: Digest) {
    for (checksum, aliases) in dependencies {
        let (Checksum::Field(index, _) | Checksum::Generated(index, _)) = checksum;
        let (_, object) = &mut objects[*index];
        let mut generated =
            take_generated_values(object).unwrap_or(GeneratedValues { generator, values: BTreeMap::new() });
        let id = match checksum {
            Checksum::Generated(_, id) => id.clone(),
            Checksum::Field(_, pointer) => {
                let name = describe_field(object, pointer);
                let id = ValueId::from_location(&name);
                let Some(Value::String(text)) = object.pointer_mut(pointer) else { continue };
                let fingerprint = std::mem::replace(text, id.to_placeholder());
                let kind = ValueKind::Checksum { length: fingerprint.len().min(MAX_CHECKSUM_LENGTH) };
                generated.values.insert(id.clone(), ValueSpec { name, kind, group: id.clone(), fingerprint });
                id
            }
        };
        generated.values.entry(id).and_modify(|spec| spec.fingerprint += &format!(" {}", aliases.join(" ")));
        let json = serde_json::to_string(&generated).expect("its keys are strings");
        // Metadata of the wrong type is left for validation to report.
        _ = patch::set(object, &join_pointer("/metadata/annotations", generated::ANNOTATION), json.into());
    }
}
