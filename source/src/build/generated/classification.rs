//! Decides what each variable is, and which variables belong together.

use std::collections::BTreeMap;

use muster_object::{
    Digest, ObjectKey,
    generated::{ValueId, ValueKind, ValueSpec, decode_text, list_templates},
    pod,
};
use serde_json::Value;

use super::{certificates::PemBlock, inference::Samples};

/// Each check of a bcrypt hash takes about 60 ms.
const MAX_BCRYPT_CHECKS: usize = 32;

/// A generated value, with the fields that have it as (object index, JSON Pointer).
pub struct Variable {
    pub id: ValueId,
    pub name: String,
    pub samples: Samples,
    pub fields: Vec<(usize, String)>,
}

/// What a build's variables are classified against.
pub struct Context<'a> {
    /// The rendered objects, with placeholders.
    pub objects: &'a [Value],
    pub variables: &'a [Variable],
    /// The build's values documents.
    pub values: &'a [Value],
    /// Changes with any input of the build.
    pub generator: Digest,
}

/// Returns the spec of each variable.
pub fn classify(context: &Context) -> BTreeMap<ValueId, ValueSpec> {
    let variables = context.variables;
    let blocks: Vec<_> = variables.iter().map(|variable| PemBlock::parse(&variable.samples[0])).collect();
    let mut specs: BTreeMap<_, _> = (variables.iter().zip(&blocks))
        .map(|(variable, block)| {
            let (kind, fingerprint) = match block {
                Some(_) => (ValueKind::Pem, fingerprint_names(variable)),
                None => context.classify_text(variable),
            };
            (
                variable.id.clone(),
                ValueSpec { name: variable.name.clone(), kind, group: variable.id.clone(), fingerprint },
            )
        })
        .collect();
    let blocks: Vec<_> =
        variables.iter().zip(&blocks).filter_map(|(variable, block)| Some((&variable.id, block.as_ref()?))).collect();
    for (id, block) in &blocks {
        for (other_id, _) in blocks.iter().filter(|(other_id, other)| other_id != id && block.depends_on(other)) {
            let groups = [specs[*id].group.clone(), specs[*other_id].group.clone()];
            for spec in specs.values_mut().filter(|spec| groups.contains(&spec.group)) {
                spec.group = groups.iter().min().expect("there are two").clone();
            }
        }
    }
    specs
}

fn compute_fingerprint(text: &str) -> String {
    Digest::hash_bytes(text).to_short_hex()
}

/// Names that are themselves generated are left out.
fn fingerprint_names(variable: &Variable) -> String {
    let names: Vec<_> =
        variable.samples.iter().filter_map(|sample| Some(PemBlock::parse(sample)?.format_names())).collect();
    if names[0].is_empty() || names.iter().any(|other| *other != names[0]) {
        String::new()
    } else {
        compute_fingerprint(&names[0])
    }
}

fn is_configuration(object: &Value) -> bool {
    object["apiVersion"] == "v1" && (object["kind"] == "Secret" || object["kind"] == "ConfigMap")
}

impl Context<'_> {
    /// Returns the kind and the fingerprint of a variable that is not a PEM block.
    fn classify_text(&self, variable: &Variable) -> (ValueKind, String) {
        let sample = &variable.samples[0];
        let is_digest = variable.samples.iter().all(|sample| {
            matches!(sample.len(), 40 | 63 | 64 | 128)
                && sample.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        });
        let are_all_fields = |predicate: &dyn Fn(&Value, &str) -> bool| {
            variable.fields.iter().all(|(index, pointer)| predicate(&self.objects[*index], pointer))
        };
        let is_pod_metadata = |_: &Value, pointer: &str| {
            pointer.starts_with("/spec/")
                && (pointer.contains("/metadata/annotations/") || pointer.contains("/podAnnotations/"))
        };
        let find_input = |is_input: &dyn Fn(&str) -> bool| {
            let mut others = self.variables.iter().filter(|other| other.id != variable.id);
            others.find(|other| is_input(&other.samples[0])).map(|other| other.id.clone())
        };
        let hash_sha256 = |text: &str| hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
        let checksum =
            || (ValueKind::Checksum { length: sample.len().min(64) }, self.fingerprint_configuration(variable));
        if are_all_fields(&is_pod_metadata) {
            checksum()
        } else if let Some(input) = find_input(&|text| hash_sha256(text) == *sample) {
            (ValueKind::Sha256(input), String::new())
        } else if is_digest && are_all_fields(&|object, pointer| is_checksum_field(object, pointer)) {
            checksum()
        } else if is_digest {
            (ValueKind::Digest, String::new())
        } else if sample.starts_with("$2") && sample.len() == 60 {
            let is_password = |text: &str| {
                text.len() <= 72 && !text.starts_with("$2") && bcrypt::verify(text, sample).unwrap_or(false)
            };
            match find_input(&is_password) {
                Some(input) => (ValueKind::Bcrypt(input), String::new()),
                None => (ValueKind::Random, self.fingerprint_password(&is_password)),
            }
        } else {
            (ValueKind::Random, String::new())
        }
    }

    /// Returns a digest of the password from Git that a hash is of. If that is not found, any input could be it.
    fn fingerprint_password(&self, is_password: &dyn Fn(&str) -> bool) -> String {
        fn collect_strings<'a>(value: &'a Value, name: &str, strings: &mut Vec<(bool, &'a str)>) {
            match value {
                Value::String(text) if !text.is_empty() => strings.push((!name.to_lowercase().contains("pass"), text)),
                Value::Array(items) => items.iter().for_each(|item| collect_strings(item, name, strings)),
                Value::Object(members) => {
                    members.iter().for_each(|(name, member)| collect_strings(member, name, strings))
                }
                _ => {}
            }
        }
        let secrets = self.objects.iter().filter(|object| object["kind"] == "Secret");
        let mut candidates = Vec::new();
        for source in self.values.iter().chain(secrets.flat_map(|secret| [&secret["data"], &secret["stringData"]])) {
            collect_strings(source, "", &mut candidates);
        }
        candidates.sort_by_key(|(is_unlikely, _)| *is_unlikely);
        let texts = candidates.into_iter().flat_map(|(_, text)| decode_text(text).into_iter().chain([text.into()]));
        let password = texts.take(MAX_BCRYPT_CHECKS).find(|text| is_password(text));
        compute_fingerprint(&password.unwrap_or_else(|| self.generator.to_string()))
    }

    /// Returns a digest of the data of the ConfigMaps and Secrets that the pods with the checksum `variable` use. If
    /// those have no generated value, the checksum is of something else, so all of the build's count.
    fn fingerprint_configuration(&self, variable: &Variable) -> String {
        let references: Vec<_> = (variable.fields.iter())
            .filter_map(|(index, pointer)| {
                let template = pointer.split_once("/metadata/").map_or("/spec/template", |(template, _)| template);
                self.objects[*index].pointer(&format!("{template}/spec"))
            })
            .flat_map(|spec| pod::find_references(spec, ""))
            .collect();
        let is_referenced = |object: &&Value| {
            let [kind, name] =
                [&object["kind"], &object["metadata"]["name"]].map(|field| field.as_str().unwrap_or_default());
            references.contains(&ObjectKey::new("", kind, "", name))
        };
        let mut sources: Vec<_> = self.objects.iter().filter(|object| is_configuration(object)).collect();
        if sources.iter().copied().filter(is_referenced).any(|object| !list_templates(object).is_empty()) {
            sources.retain(is_referenced);
        }
        let data =
            sources.iter().flat_map(|object| ["data", "stringData", "binaryData"].map(|name| object[name].to_string()));
        compute_fingerprint(&data.collect::<String>())
    }
}

/// Whether a digest at `pointer` is bookkeeping: in metadata, or in a variable that is named as a checksum.
pub fn is_checksum_field(object: &Value, pointer: &str) -> bool {
    let variable_name = pointer.strip_suffix("/value").and_then(|entry| object.pointer(entry)?["name"].as_str());
    let is_named_checksum =
        |name: &str| ["checksum", "hash", "sha"].iter().any(|word| name.to_lowercase().contains(word));
    pointer.contains("/metadata/") || variable_name.is_some_and(is_named_checksum)
}
