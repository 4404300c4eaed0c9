//! The labels and annotations by which Flux, Helm and Argo CD recognize an object as one that they may delete.

use serde_json::Value;

const FLUX_LABELS: &[&str] = &[
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
];
const ARGO_TRACKING_ANNOTATION: &str = "argocd.argoproj.io/tracking-id";
const ANNOTATIONS: &[&str] = &[
    ARGO_TRACKING_ANNOTATION,
    "argocd.argoproj.io/installation-id",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    // It is a stale copy of the manifest, with the tracking annotation and any Secret values.
    "kubectl.kubernetes.io/last-applied-configuration",
];
/// Argo CD tracks by one of these if it does not use its annotation.
const ARGO_LABELS: &[&str] = &["app.kubernetes.io/instance", "argocd.argoproj.io/instance"];

/// Returns the steps to the tracking labels and annotations that `live` has and `manifest` lacks.
pub fn find_tracking_fields(live: &Value, manifest: &Value) -> Vec<Vec<String>> {
    let to_steps = |map: &str, name: &str| vec!["f:metadata".to_owned(), format!("f:{map}"), format!("f:{name}")];
    let is_argo_label = |name: &&&str| {
        live["metadata"]["annotations"][ARGO_TRACKING_ANNOTATION].is_null()
            && super::field_set::FieldManager::iter_all(live)
                .any(|manager| manager.name().starts_with("argocd-") && manager.has_field(&to_steps("labels", name)))
    };
    let labels = FLUX_LABELS.iter().chain(ARGO_LABELS.iter().filter(is_argo_label)).map(|name| ("labels", *name));
    labels
        .chain(ANNOTATIONS.iter().map(|name| ("annotations", *name)))
        .filter(|(map, name)| !live["metadata"][map][name].is_null() && manifest["metadata"][map][name].is_null())
        .map(|(map, name)| to_steps(map, name))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_instance_label_counts_only_if_argo_cd_tracks_by_it() {
        let labels = json!({"app.kubernetes.io/instance": "web"});
        let fields = json!({"f:metadata": {"f:labels": {"f:app.kubernetes.io/instance": {}}}});
        for (manager, annotations, manifest_labels, expected) in [
            ("argocd-controller", json!({}), json!({}), Some("f:app.kubernetes.io/instance")),
            ("argocd-controller", json!({}), labels.clone(), None),
            ("operator", json!({}), json!({}), None),
            (
                "argocd-controller",
                json!({ARGO_TRACKING_ANNOTATION: "a"}),
                json!({}),
                Some("f:argocd.argoproj.io/tracking-id"),
            ),
        ] {
            let managers = json!([{"manager": manager, "fieldsV1": fields}]);
            let live = json!({"metadata": {"labels": labels, "annotations": annotations, "managedFields": managers}});
            let found = find_tracking_fields(&live, &json!({"metadata": {"labels": manifest_labels}}));
            assert_eq!(Vec::from_iter(found.iter().map(|steps| steps[2].as_str())), Vec::from_iter(expected), "{live}");
        }
    }
}
