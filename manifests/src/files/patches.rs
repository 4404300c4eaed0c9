//! An App's `patches` and `images`, which have the syntax of those fields of a kustomization.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What Kustomize applies to a build's output. Its serialized form is part of a stored artifact's key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Patches {
    /// Applied in order, before `images`.
    pub patches: Vec<Patch>,
    pub images: Vec<ImageReplacement>,
}

/// A strategic merge patch, or a JSON patch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Patch {
    /// The patch as YAML or JSON text.
    pub patch: Option<String>,
    /// A file with the patch. It is resolved against the App's `path`, then against the directory that muster reads.
    pub path: Option<String>,
    /// Without it, a strategic merge patch applies to the object that it names.
    pub target: Option<PatchTarget>,
    pub options: Option<PatchOptions>,
}

/// Selects the objects that match every given field. All but the two selectors are regular expressions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PatchTarget {
    group: Option<String>,
    version: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    label_selector: Option<String>,
    annotation_selector: Option<String>,
}

/// What a strategic merge patch may change of an object's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PatchOptions {
    allow_name_change: bool,
    allow_kind_change: bool,
}

/// Changes each image reference with a given name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageReplacement {
    /// The image as the output has it, without its tag and digest.
    pub name: String,
    pub new_name: Option<String>,
    new_tag: Option<String>,
    tag_suffix: Option<String>,
    digest: Option<String>,
}

impl Patches {
    /// Whether there is nothing to apply.
    pub fn is_empty(&self) -> bool {
        self.patches.is_empty() && self.images.is_empty()
    }

    /// Returns a copy in which each string is replaced by the result of `substitute`.
    pub(crate) fn substitute_strings<E>(&self, substitute: impl Fn(&str) -> Result<String, E>) -> Result<Self, E> {
        let mut copy = self.clone();
        let mut strings = Vec::new();
        for Patch { patch, path, target, .. } in &mut copy.patches {
            strings.extend([patch, path].into_iter().flatten());
            if let Some(PatchTarget { group, version, kind, name, namespace, label_selector, annotation_selector }) =
                target
            {
                let fields = [group, version, kind, name, namespace, label_selector, annotation_selector];
                strings.extend(fields.into_iter().flatten());
            }
        }
        for ImageReplacement { name, new_name, new_tag, tag_suffix, digest } in &mut copy.images {
            strings.extend([new_name, new_tag, tag_suffix, digest].into_iter().flatten().chain([name]));
        }
        for text in strings {
            *text = substitute(text)?;
        }
        Ok(copy)
    }
}
