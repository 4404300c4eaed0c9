//! Karmada's kinds, labels and annotations.

mod cluster;
mod override_policy;
mod propagation;
mod propagation_spec;
mod template;

use schemars::JsonSchema;

use crate::{
    model::{Marker, Object, Placement, PolicyMeta},
    parse::{
        Dialect, Kind,
        reader::{DocumentReader, Manifest},
    },
    select::{PolicyScope, ResourceSelector},
};
use override_policy::OverrideSpec;
use propagation_spec::PropagationSpec;

const POLICY_API_VERSION: &str = "policy.karmada.io/v1alpha1";

const KINDS: &[Kind] = &[
    Kind {
        api_version: "cluster.karmada.io/v1alpha1",
        kind: "Cluster",
        lower: cluster::lower,
        schema: Manifest::<cluster::KarmadaClusterSpec>::json_schema,
    },
    Kind {
        api_version: POLICY_API_VERSION,
        kind: "PropagationPolicy",
        lower: propagation::lower,
        schema: Manifest::<PropagationSpec>::json_schema,
    },
    Kind {
        api_version: POLICY_API_VERSION,
        kind: "ClusterPropagationPolicy",
        lower: propagation::lower,
        schema: Manifest::<PropagationSpec>::json_schema,
    },
    Kind {
        api_version: POLICY_API_VERSION,
        kind: "OverridePolicy",
        lower: override_policy::lower,
        schema: Manifest::<OverrideSpec>::json_schema,
    },
    Kind {
        api_version: POLICY_API_VERSION,
        kind: "ClusterOverridePolicy",
        lower: override_policy::lower,
        schema: Manifest::<OverrideSpec>::json_schema,
    },
];

/// The `karmada.io` API groups.
pub(super) struct Karmada;

impl Dialect for Karmada {
    fn get_api_domain(&self) -> &'static str {
        "karmada.io"
    }

    fn list_kinds(&self) -> &'static [Kind] {
        KINDS
    }

    fn describe_skipped_kind(&self, kind: &str) -> Option<&'static str> {
        match kind {
            "ResourceBinding" | "ClusterResourceBinding" | "Work" => {
                Some("this is a controller's internal state and not input, so it is skipped")
            }
            "ResourceInterpreterCustomization" | "ResourceInterpreterWebhookConfiguration" => Some(
                "muster runs no interpreter scripts or webhooks, so this is skipped; describe the kind with a ResourceType",
            ),
            "WorkloadRebalancer" => Some("this is skipped: placement is recomputed for every commit"),
            "FederatedHPA"
            | "CronFederatedHPA"
            | "FederatedResourceQuota"
            | "MultiClusterService"
            | "MultiClusterIngress"
            | "ClusterTaintPolicy"
            | "Remedy"
            | "ResourceRegistry" => Some("this kind is not supported, so it is skipped"),
            _ => None,
        }
    }

    fn infer_placement(&self, object: &Object) -> Option<Placement> {
        template::infer_placement(object)
    }

    fn list_markers(&self) -> &'static [Marker] {
        template::MARKERS
    }
}

/// Checks the `selectors` of a policy, and returns its identity and scope.
fn lower_scope(reader: &mut DocumentReader, selectors: Vec<ResourceSelector>) -> (PolicyMeta, PolicyScope) {
    let meta = reader.build_meta(if reader.kind.starts_with("Cluster") { "" } else { reader.namespace_or_default() });
    for (index, selector) in selectors.iter().enumerate() {
        let has_type = !selector.api_version.is_empty() && !selector.kind.is_empty();
        reader.require(
            has_type,
            format!("spec/resourceSelectors/{index}"),
            "a resource selector needs `apiVersion` and `kind`",
        );
    }
    let scope = reader.build_scope("spec/resourceSelectors", meta.key.namespace(), selectors);
    (meta, scope)
}
