//! Error messages of which a namespace-scoped operator may read only a part.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// Which namespace-scoped operators may read a text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Audience {
    Everyone,
    /// Those who see at least one of these namespaces.
    AnyOf(BTreeSet<String>),
    /// Those who see all of these namespaces. An empty set means the whole fleet, and so includes no such operator.
    AllOf(BTreeSet<String>),
}

impl Audience {
    /// Whether an operator who sees only the `visible` namespaces belongs to it.
    pub fn includes(&self, visible: &BTreeSet<String>) -> bool {
        match self {
            Self::Everyone => true,
            Self::AnyOf(namespaces) => !namespaces.is_disjoint(visible),
            Self::AllOf(namespaces) => !namespaces.is_empty() && namespaces.is_subset(visible),
        }
    }
}

/// A summary and its details, each with its own audience.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScopedMessage {
    pub audience: Audience,
    pub summary: String,
    pub details: Vec<(Audience, String)>,
}

impl ScopedMessage {
    const MAX_DETAILS: usize = 10;
    const HIDDEN_DETAILS: &str =
        "the errors are not limited to your namespaces; a viewer of the whole fleet can read them";

    /// A message that names no object, file or App.
    pub fn for_everyone(summary: impl Into<String>) -> Self {
        Self { audience: Audience::Everyone, summary: summary.into(), details: Vec::new() }
    }

    /// The details for an operator of the `visible` namespaces, or a notice if all of them are hidden.
    pub fn list_details(&self, visible: &BTreeSet<String>) -> Vec<&str> {
        let readable = self.details.iter().filter(|(audience, _)| audience.includes(visible));
        let lines: Vec<_> = readable.map(|(_, text)| text.as_str()).take(Self::MAX_DETAILS).collect();
        if lines.is_empty() && !self.details.is_empty() { vec![Self::HIDDEN_DETAILS] } else { lines }
    }

    /// One line for an operator of the `visible` namespaces. `None` if they may not read the summary.
    pub fn render(&self, visible: &BTreeSet<String>) -> Option<String> {
        if !self.audience.includes(visible) {
            return None;
        }
        let details = self.list_details(visible).join("; ");
        Some(if details.is_empty() { self.summary.clone() } else { format!("{}: {details}", self.summary) })
    }
}
