//! The serialized form of a propagation policy.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::select::{Affinity, ResourceSelector};

/// Which objects to propagate, and to which clusters.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PropagationSpec {
    pub resource_selectors: Vec<ResourceSelector>,
    pub placement: PlacementSpec,
    /// Among policies of the same scope that select an object, the highest wins.
    pub priority: i32,
    /// Propagates a workload's ConfigMaps, Secrets, PersistentVolumeClaims and ServiceAccount with it.
    pub propagate_deps: bool,
    pub failover: FailoverSpec,
    pub suspension: Suspension,
    pub conflict_resolution: Option<ConflictResolution>,
    pub preserve_resources_on_deletion: bool,
    pub dependent_overrides: Vec<String>,
    pub scheduler_name: String,
    pub preemption: Option<Preemption>,
    #[serde(rename = "activationPreference")]
    _activation_preference: Option<Activation>,
    #[serde(rename = "schedulePriority")]
    _schedule_priority: Option<Value>,
    #[serde(rename = "association")]
    _association: Option<bool>,
}

/// Whether to adopt an object that already exists in a member cluster.
#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    Abort,
    Overwrite,
}

/// Karmada's setting for taking an object from a policy of lower priority.
#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum Preemption {
    Always,
    Never,
}

#[derive(Deserialize, JsonSchema)]
enum Activation {
    Lazy,
}

/// The clusters of the selected objects, and the division of their replicas.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSpec {
    pub cluster_affinity: Option<Affinity>,
    /// Tried in order; only the first that works is used.
    pub cluster_affinities: Vec<AffinityTerm>,
    pub cluster_tolerations: Vec<TolerationSpec>,
    pub spread_constraints: Vec<SpreadConstraint>,
    /// When absent, every cluster gets all the replicas.
    pub replica_scheduling: Option<ReplicaScheduling>,
    pub workload_affinity: WorkloadAffinity,
}

/// A cluster affinity with a name.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedAffinity {
    pub affinity_name: String,
    #[serde(flatten)]
    pub affinity: Affinity,
}

/// One group of clusters, with the further clusters to which its replicas may overflow.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AffinityTerm {
    #[serde(flatten)]
    pub own: NamedAffinity,
    #[serde(default)]
    pub overflow_affinities: Vec<NamedAffinity>,
}

/// A toleration of a cluster taint.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TolerationSpec {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

/// Bounds on the number of cluster groups over which an object is spread.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub spread_by_field: Option<SpreadField>,
    pub spread_by_label: Option<String>,
    pub min_groups: u32,
    pub max_groups: u32,
}

/// The cluster property by which a spread constraint groups clusters.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadField {
    Cluster,
    Region,
    Zone,
    Provider,
}

/// How a workload's replicas are assigned to its clusters.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaScheduling {
    pub replica_scheduling_type: Option<SchedulingType>,
    pub replica_division_preference: Option<DivisionPreference>,
    pub weight_preference: WeightPreference,
}

/// Whether each cluster gets all replicas, or a share of them.
#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum SchedulingType {
    Duplicated,
    Divided,
}

/// Whether replicas are divided by weight, or packed onto as few clusters as possible.
#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum DivisionPreference {
    Weighted,
    Aggregated,
}

/// The weights of a weighted division.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WeightPreference {
    pub static_weight_list: Vec<StaticWeight>,
    pub dynamic_weight: Option<DynamicWeight>,
}

/// The measurement from which cluster weights are computed.
#[derive(Deserialize, JsonSchema)]
pub enum DynamicWeight {
    AvailableReplicas,
}

/// The weight of each cluster that matches `targetCluster`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticWeight {
    pub target_cluster: Affinity,
    #[schemars(range(min = 1))]
    pub weight: u64,
}

/// Places related workloads on the same clusters, or on different ones.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadAffinity {
    pub affinity: Option<WorkloadAffinityTerm>,
    pub anti_affinity: Option<WorkloadAffinityTerm>,
}

/// Groups workloads by the value of a label.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadAffinityTerm {
    pub group_by_label_key: String,
}

/// The failures after which replicas move to other clusters.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FailoverSpec {
    pub application: Option<ApplicationFailoverSpec>,
    pub cluster: Option<ClusterFailoverSpec>,
}

/// Failover of a workload that is unhealthy in a cluster.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationFailoverSpec {
    pub decision_conditions: DecisionConditions,
    #[serde(default)]
    pub purge_mode: PurgeMode,
    #[schemars(range(min = 1))]
    pub grace_period_seconds: Option<u32>,
    pub state_preservation: Option<Value>,
}

/// How long a workload may be unhealthy before it fails over.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionConditions {
    pub toleration_seconds: Option<u32>,
}

/// Failover of the workloads of a failed cluster.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterFailoverSpec {
    pub purge_mode: PurgeMode,
    pub state_preservation: Option<Value>,
}

// `Graciously` and `Immediately` are the older names of the first two.
/// When a workload is removed from the cluster from which it failed over.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub enum PurgeMode {
    #[default]
    Gracefully,
    Directly,
    Never,
    Graciously,
    Immediately,
}

/// Suspends the propagation of changes, to all clusters or to some.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Suspension {
    pub dispatching: bool,
    pub dispatching_on_clusters: SuspendedClusters,
}

/// The clusters to which changes are not propagated.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SuspendedClusters {
    pub cluster_names: Vec<String>,
}
