//! Warns of Flux's and Argo CD's objects that are deployed without the controller that would act on them.

use muster_object::ObjectKey;

use crate::{diagnostics::PendingDiagnostics, model::Model};

/// For the kinds that `interpret` reads: the tool's name, and its value in that field.
fn find_tool(key: &ObjectKey) -> Option<(&'static str, &'static str)> {
    match (key.group(), key.kind()) {
        ("kustomize.toolkit.fluxcd.io" | "helm.toolkit.fluxcd.io" | "source.toolkit.fluxcd.io", _) => {
            Some(("Flux", "flux"))
        }
        ("argoproj.io", "Application" | "ApplicationSet" | "AppProject") => Some(("Argo CD", "argocd")),
        _ => None,
    }
}

fn has_definition(model: &Model, key: &ObjectKey) -> bool {
    let kind = key.kind().to_lowercase();
    let plural = kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"));
    let name = format!("{plural}.{}", key.group());
    !model.find_objects(&ObjectKey::new("apiextensions.k8s.io", "CustomResourceDefinition", "", &name)).is_empty()
}

/// Call once the objects of `model` are sorted.
pub(super) fn check_controllers(model: &Model, problems: &mut PendingDiagnostics) {
    let list_objects = || model.objects.iter().map(|guarded| &guarded.object);
    // Flux's operator installs the CRDs for a FluxInstance.
    let has_flux_instance = std::cell::LazyCell::new(|| {
        list_objects().any(|object| object.key.is("fluxcd.controlplane.io", "FluxInstance"))
    });
    for object in list_objects() {
        let Some((tool, value)) = find_tool(&object.key) else { continue };
        if has_definition(model, &object.key) || (value == "flux" && *has_flux_instance) {
            continue;
        }
        let mut warnings = PendingDiagnostics::default();
        let message = format!("it is deployed as it is, and does nothing without {tool}, whose CRD is not deployed");
        warnings.warn(object.location.join("kind"), message).help(format!(
            "to have muster deploy what it describes, set `interpret: [{value}]` in its App; `muster init --from {value}` writes one"
        ));
        problems.extend(&object.attribute_problems(warnings));
    }
}
