//! The selectors that every dialect shares: of labels, of clusters and of objects.

mod index;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ClusterId, ClusterSet, Fleet, cluster::fleet::ClustersByValue};
pub(crate) use index::{HasScope, LabelState, PolicyIndex};
pub use text::{SelectorError, parse_selector};

/// A Kubernetes label selector. An empty one matches everything.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    pub match_expressions: Vec<Requirement>,
}

/// A condition on one label or field.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label or field.
    pub key: String,
    /// How its value is compared.
    pub operator: Operator,
    /// The operands of `In` and `NotIn`.
    #[serde(default)]
    pub values: Vec<String>,
}

/// The operator of a requirement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    fn matches(&self, value: Option<&String>) -> bool {
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn filter_clusters(&self, clusters: &mut ClusterSet, postings: Option<&ClustersByValue>) {
        let matching = match self.operator {
            Operator::In | Operator::NotIn => find_clusters_with_values(postings, &self.values),
            Operator::Exists | Operator::DoesNotExist => {
                postings.into_iter().flat_map(ClustersByValue::values).flatten().copied().collect()
            }
        };
        match self.operator {
            Operator::In | Operator::Exists => clusters.intersect_with(&matching),
            Operator::NotIn | Operator::DoesNotExist => clusters.difference_with(&matching),
        }
    }
}

fn find_clusters_with_values(postings: Option<&ClustersByValue>, values: &[String]) -> ClusterSet {
    values.iter().filter_map(|value| postings?.get(value)).flatten().copied().collect()
}

impl LabelSelector {
    /// Whether `labels` satisfy every term.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.matches(labels.get(&requirement.key)))
    }

    /// The clusters of `fleet` whose labels match.
    pub fn select_clusters(&self, fleet: &Fleet) -> ClusterSet {
        let mut clusters = fleet.all();
        for (key, value) in &self.match_labels {
            clusters.intersect_with(&find_clusters_with_values(fleet.labels.get(key), std::slice::from_ref(value)));
        }
        for requirement in &self.match_expressions {
            requirement.filter_clusters(&mut clusters, fleet.labels.get(&requirement.key));
        }
        clusters
    }

    /// Describes the first term that `labels` do not satisfy.
    pub(crate) fn describe_mismatch(&self, labels: &BTreeMap<String, String>) -> Option<String> {
        let describe_label =
            |key: &str| labels.get(key).map_or(format!("has no label {key}"), |value| format!("has {key}={value}"));
        if let Some((key, value)) = self.match_labels.iter().find(|(key, value)| labels.get(*key) != Some(value)) {
            return Some(format!("the cluster {}, and the selector requires {key}={value}", describe_label(key)));
        }
        let failed =
            self.match_expressions.iter().find(|requirement| !requirement.matches(labels.get(&requirement.key)))?;
        Some(format!("the cluster {}, and the selector requires {failed}", describe_label(&failed.key)))
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.key, self.operator)?;
        if self.values.is_empty() { Ok(()) } else { write!(f, " ({})", self.values.join(", ")) }
    }
}

/// Selects the clusters that satisfy every given part. An empty affinity selects all clusters.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    /// If not empty, only these clusters.
    pub cluster_names: Vec<String>,
    /// Never these clusters.
    pub exclude: Vec<String>,
    /// Requirements on the cluster's labels.
    pub label_selector: Option<LabelSelector>,
    /// Requirements on its provider, region and zones.
    pub field_selector: Option<FieldSelector>,
}

/// Requirements on `provider`, `region` and `zone`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldSelector {
    /// Requirements that must all hold.
    pub match_expressions: Vec<Requirement>,
}

impl Affinity {
    /// Whether it has no terms, and so selects every cluster.
    pub(crate) fn is_empty(&self) -> bool {
        let labels =
            self.label_selector.iter().map(|labels| labels.match_labels.len() + labels.match_expressions.len());
        self.cluster_names.len() + self.exclude.len() + self.field_requirements().len() + labels.sum::<usize>() == 0
    }

    pub(crate) fn field_requirements(&self) -> &[Requirement] {
        self.field_selector.as_ref().map_or(&[], |selector| &selector.match_expressions)
    }

    /// The selected clusters of `fleet`.
    pub fn select_clusters(&self, fleet: &Fleet) -> ClusterSet {
        let mut clusters =
            self.label_selector.as_ref().map_or_else(|| fleet.all(), |selector| selector.select_clusters(fleet));
        if !self.cluster_names.is_empty() {
            clusters.intersect_with(&fleet.resolve_names(&self.cluster_names));
        }
        clusters.difference_with(&fleet.resolve_names(&self.exclude));
        for requirement in self.field_requirements() {
            requirement.filter_clusters(&mut clusters, fleet.fields.get(requirement.key.as_str()));
        }
        clusters
    }

    /// Describes why this affinity does not select cluster `id`.
    pub(crate) fn describe_mismatch(&self, fleet: &Fleet, id: ClusterId) -> String {
        let cluster = fleet.cluster(id);
        if self.exclude.contains(&cluster.name) {
            return "listed in exclude".to_owned();
        }
        if !self.cluster_names.is_empty() && !self.cluster_names.contains(&cluster.name) {
            return "not listed in clusterNames".to_owned();
        }
        self.label_selector.as_ref().and_then(|selector| selector.describe_mismatch(&cluster.labels)).unwrap_or_else(
            || {
                let terms: Vec<_> = self.field_requirements().iter().map(Requirement::to_string).collect();
                format!("the field selector requires {}", terms.join(" and "))
            },
        )
    }
}

/// Selects the objects that match every non-empty field.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSelector {
    /// The object's `apiVersion`.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// Ignored if `name` is given.
    pub label_selector: Option<LabelSelector>,
}

/// The fields of an object that a [`ResourceSelector`] matches.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    /// The App whose output has the object.
    pub app: Option<&'a str>,
}

impl ResourceSelector {
    /// Returns 3 for a match by name, 2 for one by labels, and 1 for any other.
    fn rank(&self, subject: Subject) -> Option<u8> {
        let matches_field = |expected: &str, actual| expected.is_empty() || expected == actual;
        if !(matches_field(&self.kind, subject.kind)
            && matches_field(&self.api_version, subject.api_version)
            && matches_field(&self.namespace, subject.namespace))
        {
            return None;
        }
        match &self.label_selector {
            _ if !self.name.is_empty() => (self.name == subject.name).then_some(3),
            Some(selector) => selector.matches(subject.labels).then_some(2),
            None => Some(1),
        }
    }
}

/// The objects that a policy selects.
#[derive(Clone, Debug, Default)]
pub struct PolicyScope {
    /// Empty for the whole fleet.
    pub namespace: String,
    /// For a policy in a source: the App whose output has it. It selects no other objects than that App's.
    pub app: Option<Arc<str>>,
    /// An object must match one of them. If there are none, every object matches.
    pub selectors: Vec<ResourceSelector>,
    /// Where the policy's document lists `selectors`, for diagnostics.
    pub pointer: &'static str,
}

impl PolicyScope {
    /// Whether it can select objects of `app`, which is `None` for plain manifests.
    pub fn covers_app(&self, app: Option<&str>) -> bool {
        self.app.as_deref().is_none_or(|own| Some(own) == app)
    }

    /// The highest rank of the selectors that match `subject`. `None` if it is not selected.
    pub fn rank(&self, subject: Subject) -> Option<u8> {
        if (!self.namespace.is_empty() && self.namespace != subject.namespace) || !self.covers_app(subject.app) {
            return None;
        }
        if self.selectors.is_empty() {
            Some(1)
        } else {
            self.selectors.iter().filter_map(|selector| selector.rank(subject)).max()
        }
    }
}
