//! Carries values that only agents can read through Helm.
//!
//! Helm gets an alias for each. Replacing that alias in the output equals rendering the real value only if the chart
//! copies it, so the chart is also rendered with *probes* in its place.
//!
//! | Module | Does |
//! |---|---|
//! | `probes` | Finds out which texts the chart copies unchanged |
//! | `comparison` | Compares the render of a probe with the expected one. No I/O |
//! | `checksums` | Turns a checksum that covers such a value into a generated one. No I/O |

mod checksums;
mod comparison;
mod probes;

use std::collections::BTreeMap;

use muster_manifests::{BuildError, yaml};
use muster_object::{
    Digest, generated,
    secret_values::{
        SecretValue, TextFeature, has_placeholder, replace_aliases, replace_placeholders, rewrite_strings,
    },
};
use serde_json::Value;

use super::VALUES_FILE;
use crate::build::{RenderedFiles, cache::OutputEntry, generated::parse_objects, program::Workspace};

/// Where the renders of probes save what nothing reads, relative to the workspace.
const PROBE_OUTPUT_DIRECTORY: &str = "probe-output";

/// A release's inline values, with aliases instead of placeholders.
pub(super) struct AliasedValues {
    /// As JSON.
    pub json: String,
    by_alias: BTreeMap<String, SecretValue>,
}

/// Renders a chart with the values file that the workspace has.
pub(super) struct ChartRenderer<'a> {
    pub workspace: &'a Workspace,
    /// Runs Helm once.
    pub render_once: &'a dyn Fn() -> Result<RenderedFiles, BuildError>,
    /// Replaces what the chart generates by placeholders.
    pub render_stably: &'a dyn Fn(OutputEntry) -> Result<RenderedFiles, BuildError>,
}

impl AliasedValues {
    /// Replaces the placeholders in `json`.
    pub fn new(json: &str) -> Self {
        let mut by_alias = BTreeMap::<String, SecretValue>::new();
        let Some(mut values) = has_placeholder(json).then(|| serde_json::from_str::<Value>(json).ok()).flatten() else {
            return Self { json: json.into(), by_alias };
        };
        rewrite_strings(&mut values, &mut |text| {
            replace_placeholders(text, |value| {
                let alias = value.to_alias();
                let is_whole_string = text == value.to_placeholder();
                let known = by_alias.entry(alias.clone()).or_insert_with(|| value.source.into());
                known.forbidden.extend(value.forbidden);
                known.forbidden.insert(TextFeature::TemplateSyntax);
                // A chart takes an empty string as unset, and may print any other without quotes.
                if is_whole_string {
                    known.forbidden.extend([TextFeature::Empty, TextFeature::NonString]);
                }
                alias
            })
        });
        Self { json: values.to_string(), by_alias }
    }

    /// Returns the chart's output, in which each value's placeholder forbids what the chart would not copy. Fails if
    /// the output depends on a value in any other way.
    pub fn render(mut self, renderer: &ChartRenderer, entry: OutputEntry) -> Result<RenderedFiles, BuildError> {
        let generator = entry.key;
        let mut files = (renderer.render_stably)(entry)?;
        if self.by_alias.is_empty() {
            return Ok(files);
        }
        let is_deterministic =
            !files.iter().any(|(_, text)| text.contains(generated::ANNOTATION)) && (renderer.render_once)()? == files;
        let render_probes = |probes: &BTreeMap<String, String>| {
            let mut values = serde_json::from_str(&self.json).expect("it was parsed before");
            rewrite_strings(&mut values, &mut |text| replace_aliases(text, probes));
            let json = values.to_string();
            renderer.workspace.write_file(VALUES_FILE, &json)?;
            if is_deterministic {
                return (renderer.render_once)();
            }
            // With a key of its own, a generated value that may depend on any input gets another fingerprint.
            let directory = renderer.workspace.home().join(PROBE_OUTPUT_DIRECTORY);
            (renderer.render_stably)(OutputEntry { key: Digest::hash_bytes(json), directory: &directory })
        };
        let original = parse_objects(&files)?;
        let prober = probes::Prober { files: &files, objects: &original, render: &render_probes };
        let dependencies = prober.restrict_values(&mut self.by_alias)?;

        let mut objects = original.clone();
        checksums::add_checksums(&mut objects, &dependencies, generator);
        let placeholders = self.by_alias.iter().map(|(alias, value)| (alias.clone(), value.to_placeholder())).collect();
        for (_, object) in &mut objects {
            rewrite_strings(object, &mut |text| replace_aliases(text, &placeholders));
        }
        for (changed, unchanged) in objects.chunk_by(|a, b| a.0 == b.0).zip(original.chunk_by(|a, b| a.0 == b.0)) {
            if changed != unchanged {
                let documents = changed.iter().map(|(_, object)| yaml::to_string(object));
                files[changed[0].0].1 = documents.collect::<Vec<_>>().join("---\n");
            }
        }
        Ok(files)
    }
}
