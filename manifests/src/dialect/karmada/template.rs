//! What Karmada infers from a resource template: its kind, namespace, labels and annotations.

use muster_object::sync_options::AdoptionPolicy;

use crate::model::{Exclusion, Marker, MarkerEffect, Object, Placement};

const SKIP_AUTO_PROPAGATION_LABEL: &str = "namespace.karmada.io/skip-auto-propagation";

static IN_SYSTEM_NAMESPACE: Exclusion = Exclusion {
    reason: "propagation policies do not apply in system namespaces",
    help: Some("a Federated<Kind> wrapper can place an object there"),
};
static EXCLUDED_OBJECT: Exclusion =
    Exclusion { reason: "Events, Leases and system namespaces are excluded", help: None };

pub(super) const MARKERS: &[Marker] = &[
    Marker {
        metadata_field: "annotations",
        key: "work.karmada.io/conflict-resolution",
        group_kind: None,
        effects: &[
            ("overwrite", MarkerEffect::Conflict(AdoptionPolicy::Adopt)),
            ("abort", MarkerEffect::Conflict(AdoptionPolicy::AdoptFromKarmada)),
        ],
        invalid_value_error: Some("`work.karmada.io/conflict-resolution` must be `overwrite` or `abort`"),
    },
    Marker {
        metadata_field: "labels",
        key: "resourcetemplate.karmada.io/retain-replicas",
        group_kind: Some(("apps", "Deployment")),
        effects: &[("true", MarkerEffect::RetainReplicas)],
        invalid_value_error: None,
    },
];

fn is_system_namespace(name: &str) -> bool {
    name.starts_with("kube-")
        || name.starts_with("karmada-es-")
        || ["karmada-system", "karmada-cluster"].contains(&name)
}

/// Returns the placement of an object that Karmada does not leave to propagation policies.
pub(super) fn infer_placement(object: &Object) -> Option<Placement> {
    let key = &object.key;
    if is_system_namespace(key.namespace()) {
        return Some(Placement::Excluded(&IN_SYSTEM_NAMESPACE));
    }
    if (object.is_namespace() && is_system_namespace(key.name()))
        || key.is("", "Event")
        || key.is("events.k8s.io", "Event")
        || key.is("coordination.k8s.io", "Lease")
    {
        return Some(Placement::Excluded(&EXCLUDED_OBJECT));
    }
    let is_auto_propagated = object.is_namespace()
        && key.name() != "default"
        && !object.labels.get(SKIP_AUTO_PROPAGATION_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    is_auto_propagated.then_some(Placement::AllClusters)
}
