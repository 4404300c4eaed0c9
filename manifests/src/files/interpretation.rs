//! What a build's output is read with when its App has `interpret`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::BuildTool;

/// A tool whose objects muster can read instead of deploying them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InterpretedTool {
    Flux,
    ArgoCd,
}

/// A set of [`InterpretedTool`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct InterpretedTools {
    flux: bool,
    argocd: bool,
}

impl InterpretedTools {
    /// The set of `tools`.
    pub fn new(tools: &[InterpretedTool]) -> Self {
        Self { flux: tools.contains(&InterpretedTool::Flux), argocd: tools.contains(&InterpretedTool::ArgoCd) }
    }

    /// Whether `tool` is in the set.
    pub fn contains(self, tool: InterpretedTool) -> bool {
        match tool {
            InterpretedTool::Flux => self.flux,
            InterpretedTool::ArgoCd => self.argocd,
        }
    }

    /// Whether nothing is interpreted.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

/// Labels and annotations for each object of an output. They replace the object's own, and reach no pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CommonMetadata {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl CommonMetadata {
    /// Sets the labels and annotations in `object`. A field of the wrong type is left for validation to report.
    pub(crate) fn apply_to(&self, object: &mut Value) {
        let Some(metadata) = object.get_mut("metadata").filter(|metadata| metadata.is_object()) else { return };
        for (field, entries) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if metadata.get(field).is_none_or(|existing| existing.is_null() || existing.is_object()) {
                for (name, value) in entries {
                    metadata[field][name] = value.as_str().into();
                }
            }
        }
    }
}

impl BuildTool {
    /// Whether `path`, a part of this tool's output, is in the `crds/` of a chart or of a subchart.
    pub fn is_crds_part(self, path: &str) -> bool {
        let has_directory = |name| path.split('/').any(|segment| segment == name);
        self == Self::Helm && path.ends_with("(rendered)") && has_directory("crds") && !has_directory("templates")
    }
}
