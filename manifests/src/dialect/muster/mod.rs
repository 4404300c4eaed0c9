//! muster's own kinds.

mod app;
mod cluster;
mod drift_policy;
mod guardrail;
mod resource_type;
mod rollout;
mod split;

use schemars::JsonSchema;

use crate::parse::{Dialect, Kind, reader::Manifest};

const API_VERSION: &str = "muster.dev/v1alpha1";

const KINDS: &[Kind] = &[
    Kind { api_version: API_VERSION, kind: "App", lower: app::lower, schema: Manifest::<app::AppSpec>::json_schema },
    Kind {
        api_version: API_VERSION,
        kind: "Cluster",
        lower: cluster::lower,
        schema: Manifest::<cluster::ClusterSpec>::json_schema,
    },
    Kind {
        api_version: API_VERSION,
        kind: "Split",
        lower: split::lower,
        schema: Manifest::<split::SplitSpec>::json_schema,
    },
    Kind {
        api_version: API_VERSION,
        kind: "Guardrail",
        lower: guardrail::lower,
        schema: Manifest::<guardrail::GuardrailSpec>::json_schema,
    },
    Kind {
        api_version: API_VERSION,
        kind: "DriftPolicy",
        lower: drift_policy::lower,
        schema: Manifest::<drift_policy::DriftPolicySpec>::json_schema,
    },
    Kind {
        api_version: API_VERSION,
        kind: "ResourceType",
        lower: resource_type::lower,
        schema: Manifest::<resource_type::ResourceTypeSpec>::json_schema,
    },
    Kind {
        api_version: API_VERSION,
        kind: "Rollout",
        lower: rollout::lower,
        schema: Manifest::<rollout::RolloutSpec>::json_schema,
    },
];

/// The `muster.dev` API group.
pub(super) struct Muster;

impl Dialect for Muster {
    fn get_api_domain(&self) -> &'static str {
        "muster.dev"
    }

    fn list_kinds(&self) -> &'static [Kind] {
        KINDS
    }
}
