//! KubeFed's kinds.

mod cluster;
mod config;
mod dns;
mod preference;
mod wrapper;

use schemars::JsonSchema;

use crate::{
    diagnostics::find_nearest,
    parse::{
        Dialect, Kind, LowerFn,
        reader::{DocumentReader, Manifest},
    },
};
pub(super) use wrapper::WrapperSpec;

const CORE_API_VERSION: &str = "core.kubefed.io/v1beta1";
const DNS_API_VERSION: &str = "multiclusterdns.kubefed.io/v1alpha1";
const WRAPPER_GROUP: &str = "types.kubefed.io";
pub(super) const WRAPPER_API_VERSION: &str = "types.kubefed.io/v1beta1";
const WRAPPER_PREFIX: &str = "Federated";

const KINDS: &[Kind] = &[
    Kind {
        api_version: CORE_API_VERSION,
        kind: "KubeFedCluster",
        lower: cluster::lower,
        schema: Manifest::<cluster::KubeFedClusterSpec>::json_schema,
    },
    Kind {
        api_version: CORE_API_VERSION,
        kind: "KubeFedConfig",
        lower: config::lower_config,
        schema: Manifest::<config::ConfigSpec>::json_schema,
    },
    Kind {
        api_version: CORE_API_VERSION,
        kind: "FederatedTypeConfig",
        lower: config::lower_type_config,
        schema: Manifest::<config::TypeConfigSpec>::json_schema,
    },
    Kind {
        api_version: "scheduling.kubefed.io/v1alpha1",
        kind: "ReplicaSchedulingPreference",
        lower: preference::lower,
        schema: Manifest::<preference::PreferenceSpec>::json_schema,
    },
    Kind {
        api_version: DNS_API_VERSION,
        kind: "Domain",
        lower: dns::lower_domain,
        schema: dns::DomainDocument::json_schema,
    },
    Kind {
        api_version: DNS_API_VERSION,
        kind: "ServiceDNSRecord",
        lower: dns::lower_service_record,
        schema: Manifest::<dns::ServiceSpec>::json_schema,
    },
    Kind {
        api_version: DNS_API_VERSION,
        kind: "IngressDNSRecord",
        lower: dns::lower_ingress_record,
        schema: Manifest::<dns::IngressSpec>::json_schema,
    },
];

/// The `kubefed.io` API groups, and the wrapper kinds that FederatedTypeConfigs declare.
pub(super) struct KubeFed;

impl Dialect for KubeFed {
    fn get_api_domain(&self) -> &'static str {
        "kubefed.io"
    }

    fn list_kinds(&self) -> &'static [Kind] {
        KINDS
    }

    fn find_dynamic_kind(&self, reader: &mut DocumentReader, group: &str) -> Option<LowerFn> {
        wrapper::is_wrapper(reader, group).then_some(wrapper::lower)
    }

    fn suggest_api_version(&self, group: &str, kind: &str) -> Option<&'static str> {
        (kind.starts_with(WRAPPER_PREFIX) && find_nearest(group, [WRAPPER_GROUP]).is_some())
            .then_some(WRAPPER_API_VERSION)
    }

    fn describe_skipped_kind(&self, kind: &str) -> Option<&'static str> {
        match kind {
            "DNSEndpoint" | "PropagatedVersion" | "ClusterPropagatedVersion" | "FederatedServiceStatus" => {
                Some("this is a controller's internal state and not input, so it is skipped")
            }
            "EnableTypeDirective" => Some(
                "this gives neither kind nor scope, so it is skipped; built-in kinds and CRDs in the repository need no enabling",
            ),
            _ => None,
        }
    }
}
