//! Errors that block one App or one tenant, while the rest of their commit is published.

use std::{collections::BTreeSet, fmt};

use crate::{Diagnostics, diagnostics::PendingDiagnostics};

/// What an [`IsolatedError`] blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnerKind {
    /// One App's output.
    App,
    /// All files that one Guardrail confines.
    Tenant,
}

/// The errors of one App or tenant, and their effect.
#[derive(Clone, Debug)]
pub struct IsolatedError {
    /// Whether `subject` is an App or a tenant.
    pub kind: OwnerKind,
    /// `App NAME` or `Tenant NAME`.
    pub subject: String,
    /// What the fleet runs instead, such as `stays at its last good output`.
    pub effect: String,
    /// One error per line, each with its file and line number.
    pub details: String,
    /// Whether content from an earlier commit is in use.
    pub has_fallback: bool,
    /// Whether the App only waits for the first fetch of a source. That is not reported as a failure.
    pub is_pending: bool,
    /// The namespaces in which the App or tenant has, or may have, objects. Empty if unknown.
    pub namespaces: BTreeSet<String>,
    /// The namespaces whose operators own it.
    pub owners: BTreeSet<String>,
}

impl IsolatedError {
    /// The subject and the effect, without the details.
    pub fn format_summary(&self) -> String {
        format!("{} {}", self.subject, self.effect)
    }

    /// Whether it may affect objects in `namespaces`. `None` stands for all namespaces.
    pub fn affects_namespaces(&self, namespaces: Option<&BTreeSet<String>>) -> bool {
        self.namespaces.is_empty() || namespaces.is_none_or(|namespaces| !namespaces.is_disjoint(&self.namespaces))
    }
}

/// Formats the summary and the details on one line.
impl fmt::Display for IsolatedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.format_summary(), self.details.replace('\n', "; "))
    }
}

/// The first few of `errors`, for [`IsolatedError::details`].
pub(crate) fn format_details(errors: &PendingDiagnostics) -> String {
    const MAX_LINE_COUNT: usize = 10;
    let diagnostics = Diagnostics::from(errors.clone());
    diagnostics.errors().take(MAX_LINE_COUNT).map(ToString::to_string).collect::<Vec<_>>().join("\n")
}
