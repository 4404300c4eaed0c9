//! Selects the objects of a child App by patterns over their identity, and by selectors over their metadata.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::select::{LabelSelector, SelectorError, parse_selector};

/// Selects the objects that match every given field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectSelector {
    pub group: Option<NamePattern>,
    pub version: Option<NamePattern>,
    pub kind: Option<NamePattern>,
    pub namespace: Option<NamePattern>,
    pub name: Option<NamePattern>,
    pub labels: Option<MapSelector>,
    pub annotations: Option<MapSelector>,
}

impl ObjectSelector {
    /// Whether it selects the object `key`, whose manifest is `value`.
    pub fn matches(&self, key: &ObjectKey, value: &Value) -> bool {
        let version = value["apiVersion"].as_str().and_then(|text| text.rsplit('/').next()).unwrap_or_default();
        let names = [
            (&self.kind, key.kind()),
            (&self.group, key.group()),
            (&self.version, version),
            (&self.namespace, key.namespace()),
            (&self.name, key.name()),
        ];
        let maps = [(&self.labels, "labels"), (&self.annotations, "annotations")];
        names.iter().all(|(pattern, name)| pattern.as_ref().is_none_or(|pattern| pattern.matches(name)))
            && maps.iter().all(|(selector, map)| {
                selector.as_ref().is_none_or(|selector| selector.matches(&value["metadata"][map]))
            })
    }
}

/// A regular expression that must match a whole name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct NamePattern {
    source: String,
    regex: Arc<Regex>,
}

impl NamePattern {
    /// Whether it matches all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name)
    }
}

impl TryFrom<String> for NamePattern {
    type Error = regex_lite::Error;

    fn try_from(source: String) -> Result<Self, Self::Error> {
        Ok(Self { regex: Arc::new(Regex::new(&format!("^(?:{source})$"))?), source })
    }
}

impl From<NamePattern> for String {
    fn from(pattern: NamePattern) -> Self {
        pattern.source
    }
}

impl PartialEq for NamePattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

/// A label selector in text form, over labels or annotations.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct MapSelector {
    source: String,
    selector: LabelSelector,
}

impl MapSelector {
    fn matches(&self, map: &Value) -> bool {
        let keys = self.selector.match_expressions.iter().map(|requirement| &requirement.key);
        let entries = keys.filter_map(|key| Some((key.clone(), map[key].as_str()?.to_owned())));
        self.selector.matches(&BTreeMap::from_iter(entries))
    }
}

impl TryFrom<String> for MapSelector {
    type Error = SelectorError;

    fn try_from(source: String) -> Result<Self, Self::Error> {
        Ok(Self { selector: parse_selector(&source)?, source })
    }
}

impl From<MapSelector> for String {
    fn from(selector: MapSelector) -> Self {
        selector.source
    }
}

impl PartialEq for MapSelector {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
