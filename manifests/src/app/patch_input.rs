//! Reads a build's output as the input of an App's patches.

use muster_object::kinds::parse_group;
use serde_json::Value;

use crate::{BuildError, BuildTool, dialect::DIALECTS, json, list, sops, strip, yaml};

/// Returns the objects in `bytes`, a part of the output of `tool`. A plain file gets the processing that the planner
/// gives it and omits for a program's output, so that a patch changes nothing else. If it `is_read_directly` by the
/// planner too, its Apps and policies are left out.
pub fn read_patch_input(bytes: Vec<u8>, tool: BuildTool, is_read_directly: bool) -> Result<Vec<Value>, BuildError> {
    let is_plain = tool == BuildTool::Plain;
    let prepared = if is_plain { sops::prepare_for_kustomize(&bytes)? } else { None };
    let mut objects = Vec::new();
    for document in yaml::from_slice(&prepared.unwrap_or(bytes)).map_err(BuildError::from_invalid_input)? {
        match document["items"].as_array().filter(|_| list::get_item_kind(&document).is_some()) {
            Some(items) => objects.extend(items.iter().cloned().map(|mut item| {
                list::inherit_type(&mut item, &document);
                item
            })),
            None => objects.push(document),
        }
    }
    if is_plain {
        objects.retain(|object| !is_read_directly || !is_dialect_document(object));
        for object in objects.iter_mut().filter(|object| object.is_object() && !sops::is_encrypted(object)) {
            strip::remove_assigned_fields(object);
        }
    }
    Ok(objects)
}

/// Whether `document` is a cluster, an App, a policy or a wrapper, which the planner reads wherever it is.
pub fn is_dialect_document(document: &Value) -> bool {
    DIALECTS.is_reserved_group(parse_group(json::get_string(document, "/apiVersion")))
}
