//! PropagationPolicy and ClusterPropagationPolicy.

use std::time::Duration;

use muster_object::{ObjectKey, capacity::Toleration, names::is_label_key, sync_options::AdoptionPolicy};
use serde_json::Value;

use super::propagation_spec::*;
use crate::{
    model::{
        AffinityGroup, ApplicationFailover, ClusterToleration, CountRange, Item, PropagationPolicy, Purge,
        ReplicaStrategy, SpreadConstraints,
    },
    parse::{reader::DocumentReader, validate::find_duplicates},
    select::Affinity,
};

const PLACEMENT_POINTER: &str = "spec/placement";
const DEFAULT_GRACE_SECONDS: u32 = 600;

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let spec: PropagationSpec = reader.parse_spec(&mut document)?;
    let selectors = &spec.resource_selectors;
    reader.require(
        !selectors.is_empty(),
        "spec/resourceSelectors",
        "a propagation policy needs at least one resource selector",
    );
    let lacks_name =
        spec.preemption == Some(Preemption::Always) && selectors.iter().any(|selector| selector.name.is_empty());
    reader.require(!lacks_name, "spec/preemption", "with `preemption: Always`, every resource selector needs a `name`");
    let is_default_scheduler = ["", "default-scheduler"].contains(&spec.scheduler_name.as_str());
    reader.require(
        is_default_scheduler,
        "spec/schedulerName",
        "only `default-scheduler` is supported; a Split with `weighBy` or `fillBy` can replace a custom scheduler",
    );
    if let Some(index) = selectors.iter().position(|selector| selector.kind == "ServiceImport") {
        reader.warn(
            format!("spec/resourceSelectors/{index}"),
            "the Service and EndpointSlices that Karmada derives from a ServiceImport are not supported",
        );
    }
    let placement = spec.placement;
    let strategy = lower_strategy(reader, placement.replica_scheduling);
    let [affinity_label, anti_affinity_label] = [
        ("affinity", placement.workload_affinity.affinity),
        ("antiAffinity", placement.workload_affinity.anti_affinity),
    ]
    .map(|(field, term)| {
        let key = term?.group_by_label_key;
        reader.require(
            is_label_key(&key),
            format!("{PLACEMENT_POINTER}/workloadAffinity/{field}"),
            "`groupByLabelKey` must be a valid label key",
        );
        Some(key)
    });
    reader.require(
        affinity_label.is_none() || affinity_label != anti_affinity_label,
        format!("{PLACEMENT_POINTER}/workloadAffinity"),
        "affinity and anti-affinity cannot use the same key",
    );
    let (meta, scope) = super::lower_scope(reader, spec.resource_selectors);
    let override_kind = if meta.key.namespace().is_empty() { "ClusterOverridePolicy" } else { "OverridePolicy" };
    let dependent_overrides = spec.dependent_overrides.iter().enumerate().map(|(index, name)| {
        let key = ObjectKey::new(meta.key.group(), override_kind, meta.key.namespace(), name);
        (meta.location.join(format!("spec/dependentOverrides/{index}")), key)
    });
    let policy = PropagationPolicy {
        scope,
        priority: spec.priority,
        groups: lower_groups(reader, placement.cluster_affinity, placement.cluster_affinities, &strategy),
        tolerations: lower_tolerations(reader, placement.cluster_tolerations),
        spread: lower_spread(reader, &placement.spread_constraints),
        affinity_label,
        anti_affinity_label,
        strategy,
        propagate_dependencies: spec.propagate_deps,
        application_failover: spec
            .failover
            .application
            .map(|failover| lower_application_failover(reader, failover, spec.propagate_deps)),
        cluster_failover: spec.failover.cluster.map(|failover| {
            warn_about_state_preservation(reader, "cluster", &failover.state_preservation);
            reader.require(
                failover.purge_mode != PurgeMode::Never,
                "spec/failover/cluster/purgeMode",
                "`purgeMode` must be Gracefully or Directly",
            );
            lower_purge_mode(failover.purge_mode, DEFAULT_GRACE_SECONDS)
        }),
        suspended_clusters: lower_suspension(reader, spec.suspension),
        conflict: match spec.conflict_resolution {
            Some(ConflictResolution::Overwrite) => AdoptionPolicy::Adopt,
            _ => AdoptionPolicy::AdoptFromKarmada,
        },
        preserve_on_deletion: spec.preserve_resources_on_deletion,
        dependent_overrides: dependent_overrides.collect(),
        placement_pointer: PLACEMENT_POINTER,
        strategy_pointer: "spec/placement/replicaScheduling",
        meta,
    };
    reader.declare(policy.meta.key.clone(), Item::Propagation(policy.into()))
}

fn lower_strategy(reader: &mut DocumentReader, scheduling: Option<ReplicaScheduling>) -> ReplicaStrategy {
    let Some(scheduling) =
        scheduling.filter(|scheduling| scheduling.replica_scheduling_type != Some(SchedulingType::Duplicated))
    else {
        return ReplicaStrategy::Duplicated;
    };
    if scheduling.replica_division_preference == Some(DivisionPreference::Aggregated) {
        return ReplicaStrategy::Aggregated;
    }
    if scheduling.weight_preference.dynamic_weight.is_some() {
        return ReplicaStrategy::ByCapacity;
    }
    let weights = scheduling.weight_preference.static_weight_list.into_iter().enumerate().map(|(index, entry)| {
        reader.check_affinity(
            &format!("{PLACEMENT_POINTER}/replicaScheduling/weightPreference/staticWeightList/{index}/targetCluster"),
            &entry.target_cluster,
        );
        (entry.target_cluster, entry.weight)
    });
    ReplicaStrategy::Weighted(weights.collect())
}

fn lower_groups(
    reader: &mut DocumentReader,
    single: Option<Affinity>,
    ordered: Vec<AffinityTerm>,
    strategy: &ReplicaStrategy,
) -> Vec<AffinityGroup> {
    if ordered.is_empty() {
        let affinity = single.unwrap_or_default();
        reader.check_affinity(&format!("{PLACEMENT_POINTER}/clusterAffinity"), &affinity);
        return vec![AffinityGroup { name: String::new(), tiers: vec![affinity] }];
    }
    let list_path = format!("{PLACEMENT_POINTER}/clusterAffinities");
    reader.require(single.is_none(), &list_path, "give `clusterAffinity` or `clusterAffinities`, not both");
    for index in find_duplicates(ordered.iter().map(|term| &term.own.affinity_name)) {
        reader.error(format!("{list_path}/{index}/affinityName"), "another group has this name");
    }
    let group = |(index, AffinityTerm { own, overflow_affinities: overflow })| {
        let path = format!("{list_path}/{index}");
        let overflow_path = format!("{path}/overflowAffinities");
        if !overflow.is_empty() {
            reader.require(
                !own.affinity.is_empty(),
                &overflow_path,
                "a group that overflows needs an affinity of its own",
            );
            reader.require(
                matches!(strategy, ReplicaStrategy::ByCapacity | ReplicaStrategy::Aggregated),
                &overflow_path,
                "overflow needs `dynamicWeight` or `Aggregated` division",
            );
        }
        let name = own.affinity_name.clone();
        let terms = Vec::from_iter([own].into_iter().chain(overflow));
        for tier in find_duplicates(terms.iter().map(|term| &term.affinity_name)) {
            reader
                .error(format!("{overflow_path}/{}/affinityName", tier - 1), "this name is already used in the group");
        }
        for (tier, term) in terms.iter().enumerate() {
            let path = if tier == 0 { path.clone() } else { format!("{overflow_path}/{}", tier - 1) };
            let is_valid_name = term.affinity_name.len() <= 32 && is_label_key(&term.affinity_name);
            reader.require(
                is_valid_name,
                format!("{path}/affinityName"),
                "`affinityName` must be a valid label key of at most 32 characters",
            );
            reader.check_affinity(&path, &term.affinity);
        }
        AffinityGroup { name, tiers: terms.into_iter().map(|term| term.affinity).collect() }
    };
    ordered.into_iter().enumerate().map(group).collect()
}

fn lower_tolerations(reader: &mut DocumentReader, specs: Vec<TolerationSpec>) -> Vec<ClusterToleration> {
    let toleration = |(index, TolerationSpec { key, operator, value, effect, toleration_seconds })| {
        let path = format!("{PLACEMENT_POINTER}/clusterTolerations/{index}");
        reader.require(
            ["", "Equal", "Exists"].contains(&operator.as_str()),
            format!("{path}/operator"),
            "`operator` must be Equal or Exists",
        );
        let is_known_effect = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect.as_str());
        reader.require(is_known_effect, format!("{path}/effect"), "`effect` must be NoSchedule or NoExecute");
        let period = toleration_seconds.map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()));
        ClusterToleration { toleration: Toleration { key, operator, value, effect }, period }
    };
    specs.into_iter().enumerate().map(toleration).collect()
}

fn lower_spread(reader: &mut DocumentReader, constraints: &[SpreadConstraint]) -> Option<SpreadConstraints> {
    let list_path = format!("{PLACEMENT_POINTER}/spreadConstraints");
    let field = |constraint: &SpreadConstraint| {
        constraint.spread_by_field.or(constraint.spread_by_label.is_none().then_some(SpreadField::Cluster))
    };
    let mut spread = SpreadConstraints::default();
    for (index, constraint) in constraints.iter().enumerate() {
        let path = format!("{list_path}/{index}");
        let range = CountRange {
            min: constraint.min_groups.max(1) as usize,
            max: if constraint.max_groups == 0 { usize::MAX } else { constraint.max_groups as usize },
        };
        reader.require(range.min <= range.max, format!("{path}/maxGroups"), "`maxGroups` is below `minGroups`");
        let has_both = constraint.spread_by_field.is_some() && constraint.spread_by_label.is_some();
        reader.require(!has_both, &path, "give `spreadByField` or `spreadByLabel`, not both");
        let Some(spread_field) = field(constraint) else {
            reader.warn(path, "`spreadByLabel` is not supported, and has no effect");
            continue;
        };
        reader.require(
            !constraints[..index].iter().any(|earlier| field(earlier) == Some(spread_field)),
            &path,
            "another constraint has the same field",
        );
        match spread_field {
            SpreadField::Cluster => spread.clusters = range,
            SpreadField::Region => spread.regions = Some(range),
            SpreadField::Zone => spread.needs_zone = true,
            SpreadField::Provider => spread.needs_provider = true,
        }
        if matches!(spread_field, SpreadField::Zone | SpreadField::Provider) && range != CountRange::default() {
            reader.warn(
                path,
                "counts of zones and providers are not supported; the constraint only excludes clusters without the field",
            );
        }
    }
    let fields: Vec<_> = constraints.iter().filter_map(field).collect();
    reader.require(
        fields.is_empty() || fields.contains(&SpreadField::Cluster),
        list_path,
        "a constraint by field needs one with `spreadByField: cluster` beside it",
    );
    (!fields.is_empty()).then_some(spread)
}

fn lower_purge_mode(mode: PurgeMode, grace_seconds: u32) -> Purge {
    match mode {
        PurgeMode::Gracefully | PurgeMode::Graciously => Purge::Gracefully(Duration::from_secs(grace_seconds.into())),
        PurgeMode::Directly | PurgeMode::Immediately => Purge::Directly,
        PurgeMode::Never => Purge::Never,
    }
}

fn warn_about_state_preservation(reader: &mut DocumentReader, failover: &str, state: &Option<Value>) {
    if state.is_some() {
        reader.warn(
            format!("spec/failover/{failover}/statePreservation"),
            "`statePreservation` is not supported, and has no effect",
        );
    }
}

fn lower_application_failover(
    reader: &mut DocumentReader,
    spec: ApplicationFailoverSpec,
    propagate_deps: bool,
) -> ApplicationFailover {
    let path = "spec/failover/application";
    reader.require(propagate_deps, path, "application failover needs `propagateDeps: true`");
    warn_about_state_preservation(reader, "application", &spec.state_preservation);
    let purge = lower_purge_mode(spec.purge_mode, spec.grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS));
    let is_period_applicable = spec.grace_period_seconds.is_none() || matches!(purge, Purge::Gracefully(_));
    reader.require(
        is_period_applicable,
        format!("{path}/gracePeriodSeconds"),
        "`gracePeriodSeconds` requires `purgeMode: Gracefully`",
    );
    ApplicationFailover {
        toleration: Duration::from_secs(spec.decision_conditions.toleration_seconds.unwrap_or(300).into()),
        purge,
    }
}

fn lower_suspension(reader: &mut DocumentReader, suspension: Suspension) -> Option<Affinity> {
    let path = "spec/suspension/dispatchingOnClusters";
    let affinity = Affinity { cluster_names: suspension.dispatching_on_clusters.cluster_names, ..Affinity::default() };
    let has_cluster_names = !affinity.cluster_names.is_empty();
    reader.check_affinity(path, &affinity);
    reader.require(
        !(has_cluster_names && suspension.dispatching),
        path,
        "give `dispatching: true` or cluster names, not both",
    );
    (has_cluster_names || suspension.dispatching).then_some(affinity)
}
