//! The edits that overrides make to an object for a cluster.

mod embedded;
mod image;

use std::collections::BTreeMap;

use muster_object::{
    ObjectKey,
    diff::join_pointer,
    kinds,
    patch::{self, Operation},
    pod,
};
use serde_json::{Value, json};

use crate::{
    limits::{MAX_IMAGE_BYTES, MAX_OBJECT_BYTES},
    select::Affinity,
};
use embedded::DocumentError;
pub(crate) use embedded::EmbeddedFormat;
pub(crate) use image::ImageComponent;

/// Maps that an API server always defaults, so that policies written for Karmada assume that they exist.
const DEFAULTED_MAPS: [&str; 7] =
    ["labels", "annotations", "resources", "securityContext", "strategy", "updateStrategy", "metadata"];

/// Edits, and the clusters on which they apply.
pub(crate) struct OverrideRule {
    pub clusters: Affinity,
    pub edits: Vec<Edit>,
}

/// One edit, and its location for diagnostics.
pub(crate) struct Edit {
    /// The edit's pointer, relative to its policy or to its cluster's entry in a direct placement.
    pub pointer: String,
    pub action: EditAction,
}

/// One JSON Patch operation.
pub(crate) struct Patch {
    pub op: Operation,
    pub path: String,
    pub value: Value,
}

/// The change that an [`Edit`] makes.
pub(crate) enum EditAction {
    /// A JSON Patch whose path may have a redundant `/spec/template` prefix, and that can append to a missing list.
    TemplatePatch(Patch),
    /// A JSON Patch that can write into a missing map which an API server would default.
    Patch(Patch),
    Image {
        component: ImageComponent,
        op: Operation,
        value: String,
        path: Option<String>,
    },
    /// A container's `command` or `args`.
    Arguments {
        field: &'static str,
        container: String,
        op: Operation,
        arguments: Vec<String>,
    },
    /// `labels` or `annotations`.
    Metadata {
        field: &'static str,
        op: Operation,
        entries: BTreeMap<String, String>,
    },
    Embedded {
        path: String,
        format: EmbeddedFormat,
        patches: Vec<Patch>,
    },
}

/// The pointers that an edit wrote, and its warning if it had no effect or was reinterpreted.
#[derive(Default)]
pub(crate) struct EditResult {
    pub written_pointers: Vec<String>,
    pub warning: Option<String>,
}

/// Why an edit cannot be applied. Each `String` is the JSON Pointer of the edited field.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OverrideError {
    #[error(transparent)]
    Patch(#[from] patch::Error),
    #[error("`{0}` does not contain {1}")]
    WrongType(String, &'static str),
    #[error("`{0}` does not contain {1}")]
    InvalidDocument(String, DocumentError),
    #[error("`{0}` would be longer than the limit of {1} bytes")]
    TooLong(String, usize),
    #[error("inside `{0}`, {1}")]
    Embedded(String, patch::Error),
}

impl EditAction {
    /// Whether it can change the object's labels, under any interpretation of its path.
    pub fn may_relabel(&self) -> bool {
        let path = match self {
            Self::TemplatePatch(Patch { path, .. }) => path.strip_prefix("/spec/template").unwrap_or(path),
            Self::Patch(Patch { path, .. }) | Self::Embedded { path, .. } | Self::Image { path: Some(path), .. } => {
                path
            }
            Self::Metadata { field, .. } => return *field == "labels",
            Self::Image { path: None, .. } | Self::Arguments { .. } => return false,
        };
        patch::is_within(path, "/metadata/labels") || patch::is_within("/metadata/labels", path)
    }

    /// Applies the edit to `object`, whose key is `key`. On error, `object` may be partly edited.
    pub fn apply(&self, key: &ObjectKey, object: &mut Value) -> Result<EditResult, OverrideError> {
        let mut result = EditResult::default();
        match self {
            Self::TemplatePatch(edit) => edit.apply_to_template(object, &mut result)?,
            Self::Patch(edit) => {
                edit.fill_defaulted_parent(key, object)?;
                edit.apply_at(object, &edit.path, &mut result)?;
            }
            Self::Image { component, op, value, path } => {
                let list_image_pointers = || {
                    list_container_pointers(key, object)
                        .into_iter()
                        .map(|container| format!("{container}/image"))
                        .collect()
                };
                for path in path.clone().map_or_else(list_image_pointers, |path| vec![path]) {
                    let image = patch::get_mut(object, &path)?;
                    let parsed = image.as_str().and_then(image::ImageReference::parse);
                    let mut reference =
                        parsed.ok_or_else(|| OverrideError::WrongType(path.clone(), "a valid image reference"))?;
                    if !reference.edit(*component, *op, value) {
                        result.warning =
                            Some("this override changes nothing: the result is neither a tag nor a digest".to_owned());
                    }
                    *image = check_length(reference.to_string(), &path, MAX_IMAGE_BYTES)?;
                    result.written_pointers.push(path);
                }
            }
            Self::Arguments { field, container, op, arguments } => {
                let container_pointers = list_container_pointers(key, object);
                let is_named =
                    |pointer: &&String| object.pointer(pointer).is_some_and(|found| found["name"] == **container);
                let Some(pointer) =
                    container_pointers.iter().find(is_named).map(|pointer| join_pointer(pointer, field))
                else {
                    if !container_pointers.is_empty() {
                        result.warning =
                            Some(format!("this override changes nothing: there is no container `{container}`"));
                    }
                    return Ok(result);
                };
                let mut list: Vec<_> =
                    object.pointer(&pointer).into_iter().flat_map(pod::iter_items).cloned().collect();
                match op {
                    Operation::Remove => list.retain(|argument| !arguments.iter().any(|removed| argument == removed)),
                    _ => list.extend(arguments.iter().map(|argument| json!(argument))),
                }
                patch::set(object, &pointer, list.into())?;
                result.written_pointers.push(pointer);
            }
            Self::Metadata { field, op, entries } => {
                for (name, value) in entries {
                    let pointer = join_pointer(&format!("/metadata/{field}"), name);
                    match op {
                        Operation::Remove | Operation::Replace if object.pointer(&pointer).is_none() => continue,
                        Operation::Remove => _ = patch::take(object, &pointer),
                        Operation::Add | Operation::Replace => patch::set(object, &pointer, json!(value))?,
                    }
                    result.written_pointers.push(pointer);
                }
            }
            Self::Embedded { path, format, patches } => {
                let field = patch::get_mut(object, path)?;
                let text = field.as_str().ok_or_else(|| OverrideError::WrongType(path.clone(), "a string"))?;
                *field = check_length(format.patch(path, text, patches)?, path, MAX_OBJECT_BYTES)?;
                result.written_pointers.push(path.clone());
            }
        }
        Ok(result)
    }
}

/// Limits an edit whose output can be far larger than its input, before the size check of the whole object.
fn check_length(text: String, path: &str, limit: usize) -> Result<Value, OverrideError> {
    if text.len() > limit { Err(OverrideError::TooLong(path.to_owned(), limit)) } else { Ok(text.into()) }
}

/// Pointers to the containers that image and argument edits apply to. As in Karmada, that excludes init containers and CronJobs.
fn list_container_pointers(key: &ObjectKey, object: &Value) -> Vec<String> {
    let kind = kinds::find_by_key(key).filter(|kind| !["CronJob", "ReplicationController"].contains(&kind.kind));
    let Some(list) = kind.and_then(|kind| kind.pod_spec).map(|spec| format!("{spec}/containers")) else {
        return Vec::new();
    };
    (0..object.pointer(&list).into_iter().flat_map(pod::iter_items).count())
        .map(|index| format!("{list}/{index}"))
        .collect()
}

fn split_pointer(pointer: &str) -> (&str, &str) {
    pointer.rsplit_once('/').unwrap_or_default()
}

fn has_value(object: &Value, pointer: &str) -> bool {
    patch::get(object, pointer).is_ok_and(|value| !value.is_null())
}

impl Patch {
    fn apply_at(&self, object: &mut Value, path: &str, result: &mut EditResult) -> Result<(), patch::Error> {
        patch::apply(object, self.op, path, self.value.clone())?;
        // Later checks identify list items by non-negative index.
        let appended = path.strip_suffix("/-").map(|list| format!("{list}/-1"));
        let normalized = patch::normalize_pointer(object, appended.as_deref().unwrap_or(path));
        result.written_pointers.push(match normalized {
            Ok(pointer) if self.op != Operation::Remove => pointer,
            _ => path.to_owned(),
        });
        Ok(())
    }

    fn fill_defaulted_parent(&self, key: &ObjectKey, object: &mut Value) -> Result<(), patch::Error> {
        let parent = split_pointer(&self.path).0;
        let (grandparent, name) = split_pointer(parent);
        let is_defaulted = match name {
            "labels" | "annotations" => grandparent == "/metadata",
            _ if kinds::find_by_key(key).is_none_or(|kind| kind.pod_spec.is_none()) => false,
            "securityContext" => grandparent.ends_with("/spec"),
            _ => DEFAULTED_MAPS.contains(&name),
        };
        if self.op != Operation::Remove && is_defaulted && has_value(object, grandparent) && !has_value(object, parent)
        {
            patch::set(object, parent, json!({}))?;
        }
        Ok(())
    }

    /// Published examples write paths relative to the wrapper as well as to its template, so both are tried.
    fn apply_to_template(&self, object: &mut Value, result: &mut EditResult) -> Result<(), patch::Error> {
        let starts_list = |object: &Value, path| {
            let (list, index) = split_pointer(path);
            self.op == Operation::Add
                && ["0", "-"].contains(&index)
                && !has_value(object, list)
                && has_value(object, split_pointer(list).0)
        };
        let resolves = |path| match self.op {
            Operation::Add => has_value(object, split_pointer(path).0) || starts_list(object, path),
            Operation::Remove | Operation::Replace => patch::get(object, path).is_ok(),
        };
        let is_pod_metadata =
            patch::is_within(&self.path, "/spec/template/metadata") && has_value(object, "/spec/template");
        let mut path = self.path.as_str();
        if let Some(inner) = path.strip_prefix("/spec/template").filter(|inner| inner.starts_with('/'))
            && !resolves(path)
            && !is_pod_metadata
            && resolves(inner)
        {
            result.warning =
                Some(format!("`{path}` is read as `{inner}`: paths start at the target object, not at its wrapper"));
            path = inner;
        }
        if starts_list(object, path) {
            patch::set(object, split_pointer(path).0, json!([]))?;
        }
        self.apply_at(object, path, result)
    }
}
