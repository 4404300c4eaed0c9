//! The rules for directly placed Namespaces, which KubeFed declares as FederatedNamespaces.

use super::ModelBuilder;
use crate::{
    diagnostics::PendingDiagnostics,
    model::{GuardedObject, Model},
};

const DEFAULT_CONTROL_NAMESPACE: &str = "kube-federation-system";

impl ModelBuilder {
    /// Drops each plain Namespace that a directly placed one replaces, and each directly placed system namespace.
    pub(super) fn resolve_namespaces(&mut self) {
        let Model { objects, placed_namespaces: namespaces, settings, problems, .. } = &mut self.model;
        if namespaces.is_empty() {
            return;
        }
        let control_namespace = settings.control_namespace.as_deref().unwrap_or(DEFAULT_CONTROL_NAMESPACE);
        objects.retain(|GuardedObject { object, .. }| {
            if !object.is_namespace() {
                return true;
            }
            let name = object.key.name();
            let Some(placed_namespace) = namespaces.get(name) else { return true };
            let is_system = ["default", "kube-system", "kube-public", control_namespace].contains(&name);
            if object.get_direct_placement().is_some() && !is_system {
                return true;
            }
            let metadata = &object.parse_value()["metadata"];
            let has_metadata = metadata.get("labels").is_some() || metadata.get("annotations").is_some();
            if has_metadata && (is_system || !object.has_same_content(placed_namespace)) {
                let reason = if is_system {
                    "muster does not modify system namespaces".to_owned()
                } else {
                    format!("the template of {} is applied instead", placed_namespace.format_document_key())
                };
                let message = format!("the labels and annotations of {} are not propagated: {reason}", object.key);
                problems.warn(object.location.join("metadata"), message);
            }
            false
        });
    }
}

/// Rejects a directly placed object in a namespace that the settings exclude, or that is not directly placed itself.
pub(super) fn check_directly_placed_objects(model: &Model, problems: &mut PendingDiagnostics) {
    let settings = &model.settings;
    for GuardedObject { object, .. } in &model.objects {
        let Some(placement) = object.get_direct_placement() else { continue };
        let key = &object.key;
        let namespace = key.effective_namespace();
        let locate_namespace = || placement.location.join("metadata/namespace");
        if settings.is_namespace_scoped && Some(namespace) != settings.control_namespace.as_deref() {
            let message =
                format!("{key} is outside the KubeFedConfig's namespace, the only one that `scope: Namespaced` allows");
            problems.error(locate_namespace(), message).attribute_to_apps(object.app_id());
        } else if !(model.placed_namespaces.is_empty()
            || ["", "default"].contains(&namespace)
            || model.placed_namespaces.contains_key(namespace))
        {
            let kind = format!("{}Namespace", placement.syntax.kind_prefix);
            problems
                .error(locate_namespace(), format!("{key} is in a namespace that has no {kind}"))
                .help(format!("once a repository has any {kind}, every namespace but `default` needs one"))
                .attribute_to_apps(object.app_id())
                .suggest(namespace, model.placed_namespaces.keys().map(String::as_str));
        }
    }
}
