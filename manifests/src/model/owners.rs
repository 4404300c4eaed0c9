//! The namespaces whose operators own an error, and so may read it.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Diagnostic,
    files::path_globs::is_source_path,
    model::{Guardrail, Model},
};

/// Returns those of the `declared` namespaces that all `guardrails` of a file allow. If none is left, returns the
/// namespaces of the tenant whose file it is, so that a tenant cannot address its errors to another.
pub(crate) fn find_owner_namespaces<'a>(
    guardrails: &'a [Arc<Guardrail>],
    declared: impl IntoIterator<Item = &'a str>,
) -> BTreeSet<String> {
    let is_allowed =
        |name: &&str| !name.is_empty() && guardrails.iter().all(|guardrail| guardrail.allows_namespace(name));
    let owners: BTreeSet<_> = declared.into_iter().filter(is_allowed).map(String::from).collect();
    if !owners.is_empty() {
        return owners;
    }
    let listed = guardrails.iter().flat_map(|guardrail| guardrail.only_namespaces.iter().flatten());
    listed.map(String::as_str).filter(is_allowed).map(String::from).collect()
}

impl Model {
    /// The namespaces that own `diagnostic`, by this model's Guardrails. Empty if it belongs to the whole fleet.
    pub fn find_diagnostic_owners(&self, diagnostic: &Diagnostic) -> BTreeSet<String> {
        // A source can name any namespace, including another team's.
        if is_source_path(&diagnostic.file) {
            return BTreeSet::new();
        }
        let guardrails = self.path_guardrails.iter().filter(|guardrail| guardrail.paths.is_match(&*diagnostic.file));
        let guardrails: Vec<_> = guardrails.cloned().collect();
        find_owner_namespaces(&guardrails, diagnostic.namespace.as_deref())
    }
}
