//! Builds the manifests and the plans for the simulator.

use muster_manifests::Planner;
use muster_object::{Digest, ObjectKey};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::control::PlannedRevision;

/// The simulated clusters, in the order of their ids.
pub const CLUSTER_NAMES: [&str; 4] = ["a", "b", "c", "d"];

/// Creates a property test runner with a fixed seed.
pub fn create_runner(case_count: u32) -> TestRunner {
    TestRunner::new(Config {
        cases: case_count,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

pub fn build_document(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}\n")
}

pub fn build_native_document(kind: &str, name: &str, spec: &str) -> String {
    build_document("muster.dev/v1alpha1", kind, name, spec)
}

/// Builds a Deployment whose pods request one core each, a Service, and a PropagationPolicy with the fields `policy`.
pub fn build_app(name: &str, replicas: u32, policy: &str) -> String {
    let pod = "{containers: [{name: main, image: web, resources: {requests: {cpu: 1}}}]}";
    let template = format!("{{metadata: {{labels: {{app: {name}}}}}, spec: {pod}}}");
    let spec = format!("{{replicas: {replicas}, selector: {{matchLabels: {{app: {name}}}}}, template: {template}}}");
    let selectors = format!(
        "[{{apiVersion: apps/v1, kind: Deployment, name: {name}}}, {{apiVersion: v1, kind: Service, name: {name}}}]"
    );
    let policy = format!("{{resourceSelectors: {selectors}, {policy}}}");
    build_document("apps/v1", "Deployment", name, &spec)
        + &build_document("v1", "Service", name, "{ports: [{port: 80}]}")
        + &build_document("policy.karmada.io/v1alpha1", "PropagationPolicy", name, &policy)
}

/// Builds a weighted placement. A cluster whose weight is `None` is not selected.
pub fn build_placement(weights: &[Option<u32>]) -> String {
    let selected: Vec<_> =
        CLUSTER_NAMES.iter().zip(weights).filter_map(|(name, weight)| Some((*name, (*weight)?))).collect();
    let format_entry =
        |(name, weight): &(&str, u32)| format!("{{targetCluster: {{clusterNames: [{name}]}}, weight: {weight}}}");
    let entries: Vec<_> = selected.iter().filter(|(_, weight)| *weight > 0).map(format_entry).collect();
    let names: Vec<_> = selected.iter().map(|(name, _)| *name).collect();
    format!(
        "placement: {{clusterAffinity: {{clusterNames: [{}]}}, replicaScheduling: {{weightPreference: {{staticWeightList: [{}]}}}}}}",
        names.join(", "),
        entries.join(", ")
    )
}

/// Replaces the image in `yaml`, which comes from [`build_app`].
pub fn set_image(yaml: &str, image: &str) -> String {
    yaml.replace("image: web", &format!("image: {image}"))
}

/// Adds an autoscaler for `web` to `yaml`, which comes from [`build_app`], under the same policy.
pub fn add_autoscaler(yaml: &str, min: u32, max: u32) -> String {
    let target = "{apiVersion: apps/v1, kind: Deployment, name: web}";
    let spec = format!("{{scaleTargetRef: {target}, minReplicas: {min}, maxReplicas: {max}}}");
    let selectors = "kind: Service}, {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}";
    yaml.replace("kind: Service, name: web}", selectors)
        + &build_document("autoscaling/v2", "HorizontalPodAutoscaler", "web", &spec)
}

/// Plans `yaml`, with a Cluster added for each of [`CLUSTER_NAMES`] that it does not declare.
pub fn try_plan(planner: &mut Planner, yaml: &str) -> Result<PlannedRevision, String> {
    let is_undeclared = |name: &&&str| !yaml.contains(&format!("kind: Cluster, metadata: {{name: {name}}}"));
    let clusters: String =
        CLUSTER_NAMES.iter().filter(is_undeclared).map(|name| build_native_document("Cluster", name, "{}")).collect();
    let text = clusters + yaml;
    let revision = Digest::hash_bytes(&text).to_short_hex().into();
    let plan = planner.plan_files(&vec![("fleet.yaml", text)]).map_err(|diagnostics| diagnostics.render(false))?;
    Ok(PlannedRevision { revision, plan })
}

pub fn build_plan(yaml: &str) -> PlannedRevision {
    try_plan(&mut Planner::default(), yaml).unwrap_or_else(|errors| panic!("{errors}"))
}

pub fn get_web_key() -> ObjectKey {
    ObjectKey::new("apps", "Deployment", "default", "web")
}

pub fn get_autoscaler_key() -> ObjectKey {
    ObjectKey::new("autoscaling", "HorizontalPodAutoscaler", "default", "web")
}
