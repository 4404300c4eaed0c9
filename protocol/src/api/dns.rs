//! The DNS records that the hub derives from the load balancers that agents report.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::sync_options::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::ObjectName;

/// Lists the [`RecordSet`]s.
pub const DNS: &str = "/v1/dns";

/// The DNS records of one ServiceDNSRecord or IngressDNSRecord.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordSet {
    /// The Service or Ingress.
    #[serde(flatten)]
    pub object: ObjectName,
    /// The clusters whose addresses are in the answers.
    pub clusters: Vec<String>,
    /// No cluster serves it, so these are the last good answers.
    pub last_good: bool,
    /// Sorted by name.
    pub endpoints: Vec<Endpoint>,
}

/// One DNS record, in the format of external-dns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Endpoint {
    pub dns_name: String,
    pub record_type: RecordType,
    pub targets: BTreeSet<String>,
    #[serde(rename = "recordTTL")]
    pub record_ttl: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

/// The type of a DNS record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum RecordType {
    A,
    Aaaa,
    Cname,
}

impl std::fmt::Display for RecordType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::A => "A",
            Self::Aaaa => "AAAA",
            Self::Cname => "CNAME",
        })
    }
}
