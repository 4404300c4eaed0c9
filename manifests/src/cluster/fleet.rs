//! The declared clusters, indexed so that a selector is resolved without visiting every cluster.

use std::collections::BTreeMap;

use muster_object::Digest;
use muster_object::capacity::{Capacity, Taint};
use muster_object::prune::PathValues;

use crate::{ClusterId, ClusterSet, HashMap, api_versions::KubeRelease};

/// A cluster as Git declares it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    /// Unique in the fleet.
    pub name: String,
    /// What label selectors match.
    pub labels: BTreeMap<String, String>,
    /// Parameters for an ApplicationSet's cluster generator.
    pub annotations: BTreeMap<String, String>,
    /// Repel the objects whose policies do not tolerate them.
    pub taints: Vec<ClusterTaint>,
    /// The cloud provider, for field selectors and spread constraints.
    pub provider: Option<String>,
    /// For field selectors, spread constraints and DNS names.
    pub region: Option<String>,
    /// The availability zones within `region`.
    pub zones: Vec<String>,
    /// Whether it is expected to be unreachable at times, so that rollouts and `wait` do not wait for it.
    pub intermittent: bool,
    /// In any unit, for `weighBy` and `fillBy`.
    pub cost: Option<f64>,
    /// By location, for `weighBy` and `fillBy`.
    pub latency_ms: BTreeMap<String, f64>,
    /// The declared available capacity, which is used until the agent reports it.
    pub capacity: Option<Capacity>,
    /// The Kubernetes version for which charts are rendered, and against which API versions are checked.
    pub kube_version: Option<String>,
    /// Typed values for the placeholders of Apps.
    pub values: serde_json::Map<String, serde_json::Value>,
    /// Those of `values` that some App has in a path or a name, as digests of the variable and of its value. Set only
    /// in a [`Fleet`].
    pub path_values: PathValues,
}

impl Cluster {
    /// The URL by which Argo CD's documents name the cluster: `values.server`, without a trailing slash.
    pub(crate) fn get_server(&self) -> Option<&str> {
        Some(self.values.get("server")?.as_str()?.trim_end_matches('/'))
    }

    /// Returns the release that `kube_version` names, if it is set and valid.
    pub fn parse_release(&self) -> Option<KubeRelease> {
        self.kube_version.as_ref()?.parse().ok()
    }
}

/// A taint on a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterTaint {
    /// Its key, value and effect.
    pub taint: Taint,
    /// When it was added, from which a toleration's period is counted.
    pub time_added: Option<jiff::Timestamp>,
}

/// For one label or field: the clusters that have each value.
pub(crate) type ClustersByValue = HashMap<String, Vec<ClusterId>>;

/// All declared clusters, sorted by name.
#[derive(Debug, Default)]
pub struct Fleet {
    clusters: Vec<Cluster>,
    ids: HashMap<String, ClusterId>,
    /// The stable hash of each cluster's name.
    name_hashes: Vec<u64>,
    pub(crate) labels: HashMap<String, ClustersByValue>,
    pub(crate) fields: HashMap<&'static str, ClustersByValue>,
    /// By [`Cluster::get_server`].
    pub(crate) servers: ClustersByValue,
    pub(crate) tainted: ClusterSet,
    /// The clusters that declare each release.
    pub(crate) releases: BTreeMap<KubeRelease, ClusterSet>,
}

impl Fleet {
    /// `clusters` must be sorted by name, and within the cluster limit.
    pub(crate) fn new(clusters: Vec<Cluster>) -> Self {
        let mut fleet = Self::default();
        for (id, cluster) in (0..).map(ClusterId).zip(&clusters) {
            fleet.ids.insert(cluster.name.clone(), id);
            fleet.name_hashes.push(stable_hash(&cluster.name));
            for (key, value) in &cluster.labels {
                fleet.labels.entry(key.clone()).or_default().entry(value.clone()).or_default().push(id);
            }
            for (field, values) in [
                ("provider", cluster.provider.as_slice()),
                ("region", cluster.region.as_slice()),
                ("zone", &cluster.zones),
            ] {
                for value in values {
                    fleet.fields.entry(field).or_default().entry(value.clone()).or_default().push(id);
                }
            }
            if let Some(server) = cluster.get_server() {
                fleet.servers.entry(server.to_owned()).or_default().push(id);
            }
            if let Some(release) = cluster.parse_release() {
                fleet.releases.entry(release).or_default().insert(id);
            }
            if !cluster.taints.is_empty() {
                fleet.tainted.insert(id);
            }
        }
        Self { clusters, ..fleet }
    }

    /// The clusters, indexed by [`ClusterId`].
    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    /// The cluster with `id`. Panics if `id` is out of range.
    pub fn cluster(&self, id: ClusterId) -> &Cluster {
        &self.clusters[id.index()]
    }

    /// Finds the id of the cluster `name`.
    pub fn id(&self, name: &str) -> Option<ClusterId> {
        self.ids.get(name).copied()
    }

    /// All ids, in ascending order.
    pub fn ids(&self) -> impl Iterator<Item = ClusterId> + use<> {
        (0..self.clusters.len() as u16).map(ClusterId)
    }

    /// The set of all clusters.
    pub fn all(&self) -> ClusterSet {
        ClusterSet::from_count(self.clusters.len())
    }

    /// The set of the clusters in `names`. Unknown names are ignored.
    pub fn resolve_names<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> ClusterSet {
        names.into_iter().filter_map(|name| self.id(name.as_ref())).collect()
    }

    /// Formats the first few names in `clusters`, and the number of the others.
    pub fn format_names(&self, clusters: &ClusterSet) -> String {
        const MAX_LISTED_NAMES: usize = 4;
        let names: Vec<_> = clusters.iter().take(MAX_LISTED_NAMES).map(|id| self.cluster(id).name.as_str()).collect();
        match clusters.len().saturating_sub(MAX_LISTED_NAMES) {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    /// A tie-breaker that depends only on the cluster's name and on `salt`.
    pub(crate) fn compute_tie_breaker(&self, id: ClusterId, salt: u64) -> u64 {
        mix_hash(self.name_hashes[id.index()] ^ salt)
    }
}

/// Must be the same on every machine and in every release, since it breaks ties in replica division.
pub(crate) fn stable_hash(text: &str) -> u64 {
    u64::from_le_bytes(*Digest::hash_bytes(text).0.first_chunk().expect("a digest has 32 bytes"))
}

/// SplitMix64's finaliser.
pub(crate) fn mix_hash(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
