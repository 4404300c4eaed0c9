//! The configuration of a cluster.

/// The configuration of a [`Cluster`](crate::Cluster).
#[derive(Clone, Debug)]
pub struct ClusterSpec {
    /// Unique within its sandbox.
    pub name: String,
    /// Whether a controller manager, a scheduler and the simulated kubelet run. Without them there are no nodes and
    /// no pods, and nothing collects garbage or finishes the deletion of a Namespace.
    pub controllers: bool,
    /// The number of simulated nodes.
    pub nodes: u32,
    /// The CPU of each node, as a Kubernetes quantity.
    pub node_cpu: String,
    /// The memory of each node, as a Kubernetes quantity.
    pub node_memory: String,
    /// Whether the API server writes the audit log that [`list_requests`](crate::Cluster::list_requests) reads.
    pub audit_log: bool,
    /// Whether the audit log omits reads, and adds the result of each write.
    pub audit_outcomes: bool,
    /// Whether the API server calls webhooks and aggregated API servers, which succeeds only at loopback addresses.
    /// If false, their objects are accepted and have no effect.
    pub calls_extensions: bool,
    /// Whether Services of type `LoadBalancer` and Ingresses get a simulated address. It needs `controllers`.
    pub assigns_addresses: bool,
}

impl ClusterSpec {
    /// A cluster with controllers, and three nodes of 8 CPUs and 32 GiB.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            controllers: true,
            nodes: 3,
            node_cpu: "8".into(),
            node_memory: "32Gi".into(),
            audit_log: false,
            audit_outcomes: false,
            calls_extensions: true,
            assigns_addresses: false,
        }
    }

    /// A cluster with only an API server.
    pub fn bare(name: impl Into<String>) -> Self {
        Self { controllers: false, ..Self::new(name) }
    }
}
