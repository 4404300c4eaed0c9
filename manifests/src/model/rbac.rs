//! RBAC rules, and whether one set of them covers another.

use std::collections::BTreeSet;

use muster_object::pod::iter_items;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PolicyRule {
    pub api_groups: BTreeSet<String>,
    pub resources: BTreeSet<String>,
    pub verbs: BTreeSet<String>,
    /// With none, every name.
    #[serde(default)]
    pub resource_names: BTreeSet<String>,
}

impl PolicyRule {
    /// Reads the `rules` of a Role or ClusterRole. A null list item is the empty string, as in the API server.
    pub fn parse_rules(role: &Value) -> Vec<Self> {
        let read_strings = |list| iter_items(list).map(|item| item.as_str().unwrap_or_default().to_owned()).collect();
        let rules = iter_items(&role["rules"]).map(|rule| Self {
            api_groups: read_strings(&rule["apiGroups"]),
            resources: read_strings(&rule["resources"]),
            verbs: read_strings(&rule["verbs"]),
            resource_names: read_strings(&rule["resourceNames"]),
        });
        rules.collect()
    }

    /// Describes the first permission of this rule that none of `allowed` grants. Only a wildcard covers a wildcard.
    pub fn find_uncovered_permission(&self, allowed: &[&Self]) -> Option<String> {
        let matches = |list: &BTreeSet<String>, value: &str| list.contains("*") || list.contains(value);
        let covers_names = |rule: &Self| {
            rule.resource_names.is_empty()
                || (!self.resource_names.is_empty() && self.resource_names.is_subset(&rule.resource_names))
        };
        for group in &self.api_groups {
            let group_rules = allowed.iter().filter(|rule| matches(&rule.api_groups, group) && covers_names(rule));
            let group_rules: Vec<_> = group_rules.collect();
            for resource in &self.resources {
                let subresource_wildcard = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
                let resource_rules = group_rules.iter().filter(|rule| {
                    matches(&rule.resources, resource)
                        || subresource_wildcard.as_ref().is_some_and(|wildcard| rule.resources.contains(wildcard))
                });
                let is_covered = |verb: &str| resource_rules.clone().any(|rule| matches(&rule.verbs, verb));
                if is_covered("*") {
                    continue;
                }
                if let Some(verb) = self.verbs.iter().find(|verb| !is_covered(verb)) {
                    return Some(format!("`{verb}` on `{resource}` in API group \"{group}\""));
                }
            }
        }
        None
    }
}
