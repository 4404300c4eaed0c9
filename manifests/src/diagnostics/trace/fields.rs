//! Finds a field of an output document in the manifests, patches and transformers that may have set it.

use muster_object::{diff::join_pointer, patch::unescape_segment, pod::iter_items};
use serde_json::Value;

use super::index::IndexedObject;
use crate::{diagnostics::location::SourceLocation, json};

/// The fields by which a list's items are merged, in order of precedence.
const MERGE_KEYS: [&str; 7] = ["mountPath", "devicePath", "containerPort", "port", "ip", "topologyKey", "name"];

enum Step<'a> {
    Key(String),
    /// An index, and the list in the output.
    Item(usize, &'a [Value]),
}

/// The longest prefix of a pointer that exists in an output document.
pub(super) struct FieldPath<'a> {
    steps: Vec<Step<'a>>,
    value: &'a Value,
}

/// How much of a [`FieldPath`] one input has.
pub(super) struct FieldMatch {
    pub location: SourceLocation,
    step_count: usize,
    /// Whether it has the whole path, with the output's value.
    is_equal: bool,
}

/// Resolves a pointer's `segment` in `items`. The segment is an index or `key=value`, whose value is substituted while
/// those in `items` are not.
fn find_item_index(items: &[Value], segment: &str) -> Option<usize> {
    let Some((key, expected)) = segment.split_once('=') else { return segment.parse().ok() };
    let texts = || {
        let values = items.iter().map(|item| if key.is_empty() { item } else { &item[key] });
        values.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    texts().position(|text| text == expected).or_else(|| texts().position(|text| text.contains("${")))
}

/// Finds the item of `items` that became `output_items[index]`.
fn find_source_item(items: &[Value], index: usize, output_items: &[Value]) -> Option<usize> {
    let output = &output_items[index];
    if items.get(index) == Some(output) {
        return Some(index);
    }
    let merge_key = MERGE_KEYS.into_iter().find(|key| !output[key].is_null());
    (items.iter().position(|item| item == output))
        .or_else(|| items.iter().position(|item| merge_key.is_some_and(|key| item[key] == output[key])))
        .or((items.len() == output_items.len()).then_some(index))
}

impl<'a> FieldPath<'a> {
    pub fn resolve(output: &'a Value, pointer: &str) -> Self {
        let mut path = Self { steps: Vec::new(), value: output };
        for segment in pointer.split('/').skip(1).map(unescape_segment) {
            let next = match path.value {
                Value::Array(items) => find_item_index(items, &segment)
                    .and_then(|index| Some((items.get(index)?, Step::Item(index, items)))),
                value => value.get(&segment).map(|child| (child, Step::Key(segment))),
            };
            let Some((value, step)) = next else { break };
            path.steps.push(step);
            path.value = value;
        }
        path
    }

    pub fn is_root(&self) -> bool {
        self.steps.is_empty()
    }

    /// The keys of the path, with an empty one for each list item.
    fn list_keys(&self) -> Vec<&str> {
        self.steps.iter().map(|step| if let Step::Key(key) = step { key.as_str() } else { "" }).collect()
    }

    /// Follows the steps from `step_count` on in `value`, which is at `location`.
    fn follow_steps(&self, location: &SourceLocation, mut value: &Value, mut step_count: usize) -> FieldMatch {
        let mut pointer = String::new();
        for step in &self.steps[step_count..] {
            let next = match (step, value) {
                (Step::Key(key), _) => value.get(key).map(|child| (key.clone(), child)),
                (Step::Item(index, output_items), Value::Array(items)) => {
                    find_source_item(items, *index, output_items).map(|index| (index.to_string(), &items[index]))
                }
                (Step::Item(..), _) => None,
            };
            let Some((segment, child)) = next else { break };
            pointer = join_pointer(&pointer, &segment);
            value = child;
            step_count += 1;
        }
        let is_equal = step_count == self.steps.len() && value == self.value;
        FieldMatch { location: location.join(pointer), step_count, is_equal }
    }

    /// Matches a document or a strategic merge patch.
    pub fn match_manifest(&self, location: &SourceLocation, manifest: &Value) -> FieldMatch {
        self.follow_steps(location, manifest, 0)
    }

    /// Matches an operation of a JSON patch, if it writes the field or a parent of it.
    pub fn match_operation(&self, location: &SourceLocation, operation: &Value) -> Option<FieldMatch> {
        let value = operation.get("value").filter(|_| operation["op"] != "test")?;
        let segments: Vec<_> = json::get_string(operation, "/path").split('/').skip(1).map(unescape_segment).collect();
        let is_same_step = |(segment, step): (&String, &Step)| match step {
            Step::Key(key) => segment == key,
            Step::Item(index, items) => *segment == index.to_string() || (segment == "-" && items[*index] == *value),
        };
        if !segments.iter().zip(self.steps.get(..segments.len())?).all(is_same_step) {
            return None;
        }
        let field = if segments.len() == self.steps.len() { "path" } else { "value" };
        Some(self.follow_steps(&location.join(field), value, segments.len()))
    }

    /// Matches an entry of `configMapGenerator` or `secretGenerator`.
    pub fn match_generator(&self, location: &SourceLocation, entry: &Value) -> FieldMatch {
        let pointer = match self.list_keys()[..] {
            ["data" | "binaryData", key] => ["literals", "files"].into_iter().find_map(|field| {
                let has_key = |text: &str| match text.split_once('=') {
                    Some((name, _)) => name == key,
                    None => text.rsplit('/').next() == Some(key),
                };
                let index = iter_items(&entry[field]).position(|item| item.as_str().is_some_and(has_key))?;
                Some(format!("/{field}/{index}"))
            }),
            ["metadata", field, key] => Some(join_pointer(&format!("/options/{field}"), key)),
            ["metadata", field] | [field] => Some(join_pointer("", field)),
            _ => None,
        };
        match pointer.filter(|pointer| entry.pointer(pointer).is_some()) {
            Some(pointer) => self.create_equal_match(location.join(pointer)),
            None => FieldMatch { location: location.clone(), step_count: 0, is_equal: false },
        }
    }

    /// Matches the fields with which `kustomization` sets namespaces, labels, annotations, images and replica counts.
    pub fn match_transformers(
        &self,
        location: &SourceLocation,
        kustomization: &Value,
        object: &IndexedObject,
    ) -> Option<FieldMatch> {
        let find_entry = |field: &str, predicate: &dyn Fn(&Value) -> bool| {
            iter_items(&kustomization[field]).position(predicate).map(|index| format!("/{field}/{index}"))
        };
        let keep_equal = |pointer: String| (kustomization.pointer(&pointer) == Some(self.value)).then_some(pointer);
        let pointer = match self.list_keys()[..] {
            ["metadata", "namespace"] => {
                keep_equal("/namespace".into()).or_else(|| keep_equal("/targetNamespace".into()))
            }
            [.., "annotations", key] => keep_equal(join_pointer("/commonAnnotations", key)),
            [.., "labels" | "matchLabels" | "selector", key] => {
                keep_equal(join_pointer("/commonLabels", key)).or_else(|| {
                    let entry = find_entry("labels", &|entry| entry["pairs"].get(key) == Some(self.value))?;
                    Some(join_pointer(&format!("{entry}/pairs"), key))
                })
            }
            ["spec", "replicas"] => find_entry("replicas", &|entry| {
                entry["count"] == *self.value && object.has_name(json::get_string(entry, "/name"))
            }),
            [.., "image"] => find_entry("images", &|entry| {
                let name = entry["newName"].as_str().or(entry["name"].as_str());
                let version = name.zip(self.value.as_str()).and_then(|(name, image)| image.strip_prefix(name));
                version.is_some_and(|version| version.is_empty() || version.starts_with([':', '@']))
            }),
            _ => None,
        };
        pointer.map(|pointer| self.create_equal_match(location.join(pointer)))
    }

    fn create_equal_match(&self, location: SourceLocation) -> FieldMatch {
        FieldMatch { location, step_count: self.steps.len(), is_equal: true }
    }

    /// Selects the input that set the field. `matches` are in the order in which their inputs apply.
    pub fn select_match(&self, matches: Vec<FieldMatch>) -> Option<SourceLocation> {
        // A patch repeats the fields that identify its object and its list items, without setting them.
        let is_identity = matches!(self.list_keys()[..], ["apiVersion" | "kind"] | [.., "", "name"]);
        let mut equal_matches = matches.iter().filter(|field_match| field_match.is_equal);
        let equal_match = match self.list_keys()[..] {
            ["metadata", "name"] => matches.first(),
            _ if is_identity => equal_matches.next(),
            _ => equal_matches.next_back(),
        };
        // Of equal maxima, `max_by_key` returns the last.
        let selected = equal_match.or_else(|| matches.iter().rev().max_by_key(|field_match| field_match.step_count));
        selected.map(|field_match| field_match.location.clone())
    }
}
