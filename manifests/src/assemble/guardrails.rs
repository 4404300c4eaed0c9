//! Checks Guardrails, and what the files in their `paths` may declare.

use std::{collections::BTreeSet, sync::Arc};

use muster_object::kinds;

use super::ModelBuilder;
use crate::{
    diagnostics::{PendingDiagnostics, find_nearest, location::SourceLocation},
    model::{DeclaredItem, Guardrail, Item, Model, Object},
};

impl ModelBuilder {
    /// Rejects a policy, cluster or kind declaration that would act outside the namespaces of `guardrails`.
    pub(super) fn check_tenancy(&mut self, declared: &DeclaredItem, guardrails: &[Arc<Guardrail>]) {
        let key = &declared.key;
        for guardrail in guardrails {
            let guardrail_key = &guardrail.meta.key;
            let message = match &declared.item {
                Item::Guardrail(own) if Arc::ptr_eq(own, guardrail) => continue,
                // The Guardrail applies to the App's output instead.
                Item::App(_) => continue,
                item if key.namespace().is_empty() || matches!(item, Item::Guardrail(_)) => {
                    format!("{key} is cluster-scoped, and {guardrail_key} forbids cluster-scoped objects in this file")
                }
                _ if !guardrail.allows_namespace(key.namespace()) => {
                    format!("{key} is outside the namespaces that {guardrail_key} allows")
                }
                _ => continue,
            };
            self.model.problems.error(declared.location.clone(), message).help(guardrail.format_location());
        }
    }

    /// A cluster-scoped object whose CRD is not in the repository is parsed as a namespaced one in `default`.
    pub(super) fn check_assumed_scope(
        &mut self,
        location: &SourceLocation,
        object: &Object,
        guardrails: &[Arc<Guardrail>],
    ) {
        if object.may_leave_default_namespace()
            && let Some(guardrail) = guardrails.first()
        {
            let message = format!(
                "{} may be cluster-scoped, and {} forbids cluster-scoped objects in this file",
                object.key, guardrail.meta.key
            );
            let problem = self.model.problems.error(location.clone(), message);
            problem.help("give it a namespace other than `default`, or add its CRD to the repository");
        }
    }

    /// Warns about each Guardrail whose `paths` match none of `paths`.
    pub(super) fn check_guardrail_paths(&mut self, paths: &[&str]) {
        for guardrail in &self.model.path_guardrails {
            if !paths.iter().any(|path| guardrail.paths.is_match(path)) {
                let message = format!("the `paths` of {} match no file", guardrail.meta.key);
                let problem = self.model.problems.warn(guardrail.meta.location.join("spec/paths"), message);
                problem.help("paths are relative to the directory that muster reads");
            }
        }
    }
}

/// Warns about a misspelled kind. It would leave objects unguarded, and the Guardrail's other selectors would hide that.
pub(super) fn check_selector_kinds(model: &Model, problems: &mut PendingDiagnostics) {
    if model.guardrails.all().is_empty() {
        return;
    }
    let declared_kinds = model.objects.iter().map(|guarded| guarded.object.key.kind());
    let known_kinds: BTreeSet<_> = declared_kinds.chain(kinds::BUILT_IN.iter().map(|known| known.kind)).collect();
    for guardrail in model.guardrails.all() {
        for (index, selector) in guardrail.scope.selectors.iter().enumerate() {
            let template_kind = selector.kind.strip_prefix("Federated").filter(|kind| known_kinds.contains(kind));
            if !selector.kind.is_empty()
                && !known_kinds.contains(&*selector.kind)
                && let Some(suggestion) =
                    template_kind.or_else(|| find_nearest(&selector.kind, known_kinds.iter().copied()))
            {
                let location = guardrail.meta.location.join(format!("spec/resources/{index}/kind"));
                let message = format!("this selector matches nothing: no object has the kind `{}`", selector.kind);
                problems.warn(location, message).help(format!("did you mean `{suggestion}`?"));
            }
        }
    }
}
