//! Checks that a schema cannot express, shared by the dialects.

use std::collections::BTreeSet;

use muster_object::{
    expression::Expression,
    names::{is_dns_subdomain, is_label_key, is_label_value, is_within_dns_limits},
};

use super::reader::DocumentReader;
use crate::select::{Affinity, LabelSelector, Operator, PolicyScope, ResourceSelector};

/// Returns the index of each item that equals an earlier one.
pub(crate) fn find_duplicates<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    items.into_iter().enumerate().filter_map(|(index, item)| (!seen.insert(item)).then_some(index)).collect()
}

impl DocumentReader<'_> {
    /// Reports an error at `path` unless `pointer` is a JSON Pointer below the root.
    pub fn check_pointer(&mut self, path: impl std::fmt::Display, pointer: &str) {
        if !pointer.starts_with('/') {
            self.error(path, "a path is a JSON Pointer, which starts with `/`");
        } else if let Err(error) = muster_object::patch::parse_pointer(pointer) {
            self.error(path, error.to_string());
        }
    }

    /// Checks the DNS name `text`, and returns it in lower case and without a trailing dot.
    pub fn parse_dns_name(&mut self, path: &str, text: &str, allow_wildcard: bool) -> String {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let base_name = if allow_wildcard { name.strip_prefix("*.").unwrap_or(&name) } else { &name };
        self.require(
            is_dns_subdomain(base_name) && is_within_dns_limits(&name),
            path,
            "this must be a DNS name: letters, digits and inner dashes, between dots",
        );
        name
    }

    /// Compiles the CEL expression `source`, or reports the first line of its error at `path`.
    pub fn compile_expression(&mut self, path: &str, source: &str) -> Option<Expression> {
        match Expression::compile(source) {
            Ok(expression) => Some(expression),
            Err(error) => {
                self.fail(path, format!("invalid CEL: {}", error.to_string().lines().next().unwrap_or_default()))
            }
        }
    }

    /// Reports an error at `path` unless `key` and `value` form a valid Kubernetes label.
    pub fn check_label(&mut self, path: impl std::fmt::Display, key: &str, value: &str) {
        if !is_label_key(key) {
            self.error(path, format!("`{key}` is not a valid label key"));
        } else if !is_label_value(value) {
            self.error(path, format!("the value of `{key}` is not a valid label value"))
                .help("at most 63 letters, digits and inner `-`, `_` or `.`");
        }
    }

    /// Validates the labels and operators of the `selector` at `path`.
    pub fn check_label_selector(&mut self, path: &str, selector: &LabelSelector) {
        for (key, value) in &selector.match_labels {
            self.check_label(muster_object::diff::join_pointer(&format!("{path}/matchLabels"), key), key, value);
        }
        for (index, requirement) in selector.match_expressions.iter().enumerate() {
            let path = format!("{path}/matchExpressions/{index}");
            self.check_label(&path, &requirement.key, "");
            match requirement.operator {
                Operator::In | Operator::NotIn => {
                    self.require(!requirement.values.is_empty(), path, "`In` and `NotIn` need `values`")
                }
                _ => self.require(requirement.values.is_empty(), path, "`Exists` and `DoesNotExist` take no `values`"),
            }
        }
    }

    /// Validates the selectors of the `affinity` at `path`, and records its cluster names for a check against the fleet.
    pub fn check_affinity(&mut self, path: &str, affinity: &Affinity) {
        self.record_cluster_names(format!("{path}/clusterNames"), "=", affinity.cluster_names.iter().collect());
        self.record_cluster_names(format!("{path}/exclude"), "=", affinity.exclude.iter().collect());
        if let Some(selector) = &affinity.label_selector {
            self.check_label_selector(&format!("{path}/labelSelector"), selector);
        }
        for (index, requirement) in affinity.field_requirements().iter().enumerate() {
            let path = format!("{path}/fieldSelector/matchExpressions/{index}");
            let is_known_field = ["provider", "region", "zone"].contains(&requirement.key.as_str());
            self.require(is_known_field, format!("{path}/key"), "a field selector's key is provider, region or zone");
            let has_value_list =
                matches!(requirement.operator, Operator::In | Operator::NotIn) && !requirement.values.is_empty();
            self.require(
                has_value_list,
                format!("{path}/operator"),
                "a field selector's operator is In or NotIn, with `values`",
            );
        }
    }

    /// Checks a policy's `selectors`. `namespace` is the policy's own, or empty if it is fleet-wide.
    pub fn build_scope(
        &mut self,
        path: &'static str,
        namespace: &str,
        selectors: Vec<ResourceSelector>,
    ) -> PolicyScope {
        for (index, selector) in selectors.iter().enumerate() {
            let is_own_namespace =
                namespace.is_empty() || selector.namespace.is_empty() || selector.namespace == namespace;
            self.require(
                is_own_namespace,
                format!("{path}/{index}/namespace"),
                "a policy in a namespace can select only in that namespace",
            );
            if let Some(labels) = &selector.label_selector {
                let path = format!("{path}/{index}/labelSelector");
                self.check_label_selector(&path, labels);
                if !selector.name.is_empty() {
                    self.warn(path, "`labelSelector` is ignored when `name` is given");
                }
            }
        }
        PolicyScope { namespace: namespace.to_owned(), app: self.get_source_app().cloned(), selectors, pointer: path }
    }
}
