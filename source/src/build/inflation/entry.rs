//! Parses an entry of a kustomization's `helmCharts`.

use muster_manifests::BuildError;
use serde_json::{Map, Value};

use crate::build::references::list_fields;

/// How `valuesInline` combines with the values file.
#[derive(Clone, Copy, Default)]
pub(super) enum ValuesMerge {
    /// The inline values take precedence.
    #[default]
    Override,
    /// The file takes precedence.
    Merge,
    /// The file is not read.
    Replace,
}

/// One entry. An empty string is a field that is not set.
#[derive(Default)]
pub(super) struct ChartEntry {
    pub name: String,
    pub version: String,
    pub repo: String,
    pub release_name: String,
    pub namespace: String,
    pub values_file: String,
    pub additional_values_files: Vec<String>,
    pub values_inline: Map<String, Value>,
    pub values_merge: ValuesMerge,
    pub includes_crds: bool,
    pub skips_hooks: bool,
    pub skips_tests: bool,
    pub api_versions: Vec<String>,
    pub kube_version: String,
}

/// A field of an entry or of `helmGlobals`. Its errors never quote the value, which may be a secret.
struct Field<'a> {
    name: &'a str,
    value: &'a Value,
}

impl Field<'_> {
    fn create_error(&self, expected: &str) -> BuildError {
        BuildError::InvalidInput(format!("`{}` {expected}", self.name))
    }

    fn read_string(&self) -> Result<String, BuildError> {
        self.value.as_str().map(Into::into).ok_or_else(|| self.create_error("must be a string"))
    }

    fn read_bool(&self) -> Result<bool, BuildError> {
        self.value.as_bool().ok_or_else(|| self.create_error("must be true or false"))
    }

    fn read_strings(&self) -> Result<Vec<String>, BuildError> {
        serde_json::from_value(self.value.clone()).map_err(|_| self.create_error("must be a list of strings"))
    }
}

/// The fields of `map` that are not null, with their case-folded names.
fn read_fields(map: &Value) -> Result<impl Iterator<Item = (String, Field<'_>)>, BuildError> {
    let names = map.as_object().ok_or_else(|| BuildError::from_invalid_input("it must be a map"))?.keys();
    let fields = list_fields(map).zip(names).filter(|((_, value), _)| !value.is_null());
    Ok(fields.map(|((folded_name, value), name)| (folded_name, Field { name, value })))
}

/// Returns the `chartHome` of `globals`, which is null if the kustomization has no `helmGlobals`.
pub(super) fn read_chart_home(globals: &Value) -> Result<String, BuildError> {
    let mut chart_home = String::new();
    if !globals.is_null() {
        for (name, field) in read_fields(globals)? {
            match name.as_str() {
                "charthome" => chart_home = field.read_string()?,
                // Helm's own configuration never affects a build.
                "confighome" => {}
                _ => return Err(field.create_error("is not a known field")),
            }
        }
    }
    Ok(if chart_home.is_empty() { "charts".into() } else { chart_home })
}

impl ChartEntry {
    /// Rejects unknown fields, as Kustomize does.
    pub fn parse(value: &Value) -> Result<Self, BuildError> {
        let mut entry = Self::default();
        let mut name_template = String::new();
        for (name, field) in read_fields(value)? {
            match name.as_str() {
                "name" => entry.name = field.read_string()?,
                "version" => entry.version = field.read_string()?,
                "repo" => entry.repo = field.read_string()?,
                "releasename" => entry.release_name = field.read_string()?,
                "nametemplate" => name_template = field.read_string()?,
                "namespace" => entry.namespace = field.read_string()?,
                "valuesfile" => entry.values_file = field.read_string()?,
                "additionalvaluesfiles" => entry.additional_values_files = field.read_strings()?,
                "valuesinline" => {
                    entry.values_inline =
                        field.value.as_object().ok_or_else(|| field.create_error("must be a map"))?.clone();
                }
                "valuesmerge" => {
                    entry.values_merge = match field.read_string()?.as_str() {
                        "" | "override" => ValuesMerge::Override,
                        "merge" => ValuesMerge::Merge,
                        "replace" => ValuesMerge::Replace,
                        _ => return Err(field.create_error("must be `merge`, `override` or `replace`")),
                    };
                }
                "includecrds" => entry.includes_crds = field.read_bool()?,
                "skiphooks" => entry.skips_hooks = field.read_bool()?,
                "skiptests" => entry.skips_tests = field.read_bool()?,
                "apiversions" => entry.api_versions = field.read_strings()?,
                "kubeversion" => entry.kube_version = field.read_string()?,
                // Neither changes the objects of an exact version.
                "debug" | "devel" => _ = field.read_bool()?,
                _ => return Err(field.create_error("is not a known field")),
            }
        }
        if entry.name.is_empty() {
            return Err(BuildError::from_invalid_input("it needs a `name`"));
        }
        // Helm would run the template with functions that draw random names and look up hosts.
        if name_template.contains("{{") {
            return Err(BuildError::from_invalid_input("`nameTemplate` must be a constant name; set `releaseName`"));
        }
        if !name_template.is_empty() && !entry.release_name.is_empty() {
            return Err(BuildError::from_invalid_input("`releaseName` and `nameTemplate` exclude each other"));
        }
        entry.release_name.push_str(&name_template);
        Ok(entry)
    }
}
