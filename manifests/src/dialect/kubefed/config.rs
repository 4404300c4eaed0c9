//! KubeFedConfig and FederatedTypeConfig.

use std::time::Duration;

use muster_object::{
    ObjectKey,
    names::{is_dns_label, is_dns_subdomain},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Item, KindDeclaration, Settings, TargetType},
    parse::{reader::DocumentReader, validate::find_duplicates},
};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum ApiScope {
    Cluster,
    Namespaced,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ConfigSpec {
    scope: ApiScope,
    #[serde(default)]
    cluster_health_check: HealthCheck,
    #[serde(default)]
    controller_duration: Durations,
    #[serde(default)]
    sync_controller: SyncController,
    #[serde(default)]
    feature_gates: Vec<FeatureGate>,
    #[serde(rename = "statusController")]
    _status_controller: Option<Value>,
    #[serde(rename = "leaderElect")]
    _leader_elect: Option<Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HealthCheck {
    period: Option<String>,
    timeout: Option<String>,
    #[schemars(range(min = 1))]
    failure_threshold: Option<u32>,
    #[schemars(range(min = 1))]
    success_threshold: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Durations {
    available_delay: Option<String>,
    unavailable_delay: Option<String>,
    cache_sync_timeout: Option<String>,
    cluster_monitor_period: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SyncController {
    adopt_resources: Option<Switch>,
    #[serde(rename = "maxConcurrentReconciles")]
    #[schemars(range(min = 1))]
    _concurrency: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
struct FeatureGate {
    name: Feature,
    configuration: Switch,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum Feature {
    PushReconciler,
    SchedulerPreferences,
    RawResourceStatusCollection,
    CrossClusterServiceDiscovery,
    FederatedIngress,
}

fn parse_duration(reader: &mut DocumentReader, path: &str, text: Option<String>) -> Option<Duration> {
    let parsed = text?
        .parse::<jiff::SignedDuration>()
        .ok()
        .filter(|duration| (1..=365 * 24 * 3600).contains(&duration.as_secs()));
    reader.require(
        parsed.is_some(),
        format!("spec/{path}"),
        "this must be a duration from a second to a year, such as 20s or 1m30s",
    );
    parsed.map(jiff::SignedDuration::unsigned_abs)
}

pub(super) fn lower_config(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let spec: ConfigSpec = reader.parse_spec(&mut document)?;
    let health = spec.cluster_health_check;
    let durations = spec.controller_duration;
    reader.require(reader.name == "kubefed", "metadata/name", "the KubeFedConfig must be named `kubefed`");
    for index in find_duplicates(spec.feature_gates.iter().map(|gate| gate.name as u8)) {
        reader.error(format!("spec/featureGates/{index}"), "this gate is already set");
    }
    if durations.cluster_monitor_period.is_some() {
        reader.warn(
            "spec/controllerDuration/clusterMonitorPeriod",
            "`clusterMonitorPeriod` has no effect, here or in KubeFed",
        );
    }
    parse_duration(reader, "controllerDuration/cacheSyncTimeout", durations.cache_sync_timeout);
    let periods = [
        parse_duration(reader, "clusterHealthCheck/period", health.period),
        parse_duration(reader, "clusterHealthCheck/timeout", health.timeout),
    ];
    if periods.iter().any(Option::is_some) || health.failure_threshold.or(health.success_threshold).is_some() {
        reader.warn(
            "spec/clusterHealthCheck",
            "`clusterHealthCheck` has no effect: the heartbeat follows `unavailableDelay` and `availableDelay`",
        );
    }
    let settings = Settings {
        unavailable_delay: parse_duration(reader, "controllerDuration/unavailableDelay", durations.unavailable_delay),
        available_delay: parse_duration(reader, "controllerDuration/availableDelay", durations.available_delay),
        is_adoption_disabled: spec.sync_controller.adopt_resources == Some(Switch::Disabled),
        are_preferences_disabled: spec
            .feature_gates
            .iter()
            .any(|gate| gate.name == Feature::SchedulerPreferences && gate.configuration == Switch::Disabled),
        control_namespace: Some(reader.namespace_or_default().to_owned()),
        is_namespace_scoped: spec.scope == ApiScope::Namespaced,
    };
    reader.declare(reader.build_meta("").key, Item::Settings(settings.into()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TypeConfigSpec {
    target_type: ApiResource,
    federated_type: ApiResource,
    propagation: Switch,
    #[serde(rename = "statusCollection")]
    _status_collection: Option<Switch>,
    #[serde(rename = "statusType")]
    _status_type: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ApiResource {
    group: Option<String>,
    version: String,
    kind: String,
    plural_name: Option<String>,
    scope: ApiScope,
}

pub(super) fn lower_type_config(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let TypeConfigSpec { target_type: target, federated_type: wrapper, propagation, .. } =
        reader.parse_spec(&mut document)?;
    let name = reader.name.clone();
    let (plural, group) = name.split_once('.').unwrap_or((&name, ""));
    let is_unset_or_equal =
        |given: &Option<String>, part| given.as_deref().is_none_or(|given| given.is_empty() || given == part);
    let is_named_after_target =
        is_unset_or_equal(&target.plural_name, plural) && is_unset_or_equal(&target.group, group);
    reader.require(
        is_named_after_target,
        "metadata/name",
        "the name must be the target's plural, followed by `.` and its group if it has one",
    );
    reader.require(
        group.is_empty() || is_dns_subdomain(group),
        "metadata/name",
        "the target's group must be a DNS subdomain",
    );
    for (field, resource) in [("targetType", &target), ("federatedType", &wrapper)] {
        let is_valid = is_dns_label(&resource.version) && is_dns_label(&resource.kind.to_lowercase());
        reader.require(
            is_valid,
            format!("spec/{field}"),
            "`version` and `kind` must be single words of letters and digits",
        );
    }
    let wrapper_group = wrapper.group.unwrap_or_default();
    reader.require(
        wrapper_group.contains('.'),
        "spec/federatedType/group",
        "`group` is required here, and must contain a dot",
    );
    let api_version = if group.is_empty() { target.version } else { format!("{group}/{}", target.version) };
    let target = TargetType {
        api_version,
        kind: target.kind,
        is_namespaced: target.scope == ApiScope::Namespaced,
        is_enabled: propagation == Switch::Enabled,
    };
    reader.declare(
        ObjectKey::new("core.kubefed.io", "FederatedTypeConfig", "", &format!("for {}.{wrapper_group}", wrapper.kind)),
        Item::KindDeclaration,
    )?;
    reader.declare_kind(KindDeclaration::Wrapper((wrapper_group, wrapper.kind), target));
    Some(())
}
