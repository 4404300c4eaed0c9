//! Helpers that write repositories and query their plans.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use muster_manifests::{Diagnostics, Plan, PlannedResource, Planner, Variant};
use muster_object::SyncOptions;
use serde_json::Value;

/// The API version of Karmada's policies.
pub const KARMADA: &str = "policy.karmada.io/v1alpha1";

/// A YAML document. `id` is `name` or `namespace/name`, optionally followed by a comma and more metadata fields.
/// `fields` are the other top-level fields.
pub fn format_object(api_version: &str, kind: &str, id: &str, fields: &str) -> String {
    let (name, extra_metadata) = id.split_once(',').unwrap_or((id, ""));
    let identity = name
        .split_once('/')
        .map_or(format!("name: {name}"), |(namespace, name)| format!("name: {name}, namespace: {namespace}"));
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{{identity},{extra_metadata}}}\n{fields}\n")
}

/// A YAML document with the flow-style fields `spec`.
pub fn format_with_spec(api_version: &str, kind: &str, id: &str, spec: &str) -> String {
    format_object(api_version, kind, id, &format!("spec: {{{spec}}}"))
}

/// A document of one of muster's own kinds.
pub fn format_native(kind: &str, id: &str, spec: &str) -> String {
    format_with_spec("muster.dev/v1alpha1", kind, id, spec)
}

/// A document of the KubeFed kind that wraps `kind`.
pub fn format_federated(kind: &str, id: &str, spec: &str) -> String {
    format_with_spec("types.kubefed.io/v1beta1", &format!("Federated{kind}"), id, spec)
}

/// `a` and `b` are production clusters in the US, and `c` is a development cluster in Europe.
pub fn format_fleet() -> String {
    format_fleet_with(["", "", ""])
}

/// The default fleet, with `specs` added to the clusters' specs.
pub fn format_fleet_with(specs: [&str; 3]) -> String {
    let clusters = [("a", "prod", "us"), ("b", "prod", "us"), ("c", "dev", "eu")].into_iter().zip(specs);
    clusters
        .map(|((name, tier, region), spec)| {
            format_native("Cluster", &format!("{name}, labels: {{tier: {tier}}}"), &format!("region: {region}, {spec}"))
        })
        .collect()
}

/// The spec of a workload whose pods request one core, with `pod` added to the pod spec.
pub fn format_workload_spec(replicas: u32, pod: &str) -> String {
    let container = "{name: main, image: 'team/api:2.0', args: [serve, -v, -v], resources: {requests: {cpu: 1}}}";
    format!("replicas: {replicas}, template: {{spec: {{containers: [{container}], {pod}}}}}")
}

/// A Deployment whose pods request one core.
pub fn format_deployment(id: &str, replicas: u32) -> String {
    format_with_spec("apps/v1", "Deployment", id, &format_workload_spec(replicas, ""))
}

/// A HorizontalPodAutoscaler for the Deployment `name`.
pub fn format_autoscaler(name: &str, min: u32, max: u32) -> String {
    let spec = format!(
        "scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {name}}}, minReplicas: {min}, maxReplicas: {max}"
    );
    format_with_spec("autoscaling/v2", "HorizontalPodAutoscaler", name, &spec)
}

/// A PropagationPolicy for the workloads, autoscalers and Services of `default`.
pub fn format_policy(spec: &str) -> String {
    let kinds = [
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("batch/v1", "Job"),
        ("v1", "Service"),
        ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ];
    let selectors = kinds.map(|(api_version, kind)| format!("{{apiVersion: {api_version}, kind: {kind}}}")).join(", ");
    format_with_spec(KARMADA, "PropagationPolicy", "all", &format!("resourceSelectors: [{selectors}], {spec}"))
}

/// The same policy with only a `placement`.
pub fn format_placement(placement: &str) -> String {
    format_policy(&format!("placement: {{{placement}}}"))
}

/// `replicaScheduling` with a weight for each list of names.
pub fn format_weights(entries: &[(&str, u32)]) -> String {
    let entries: Vec<_> = entries
        .iter()
        .map(|(names, weight)| format!("{{targetCluster: {{clusterNames: [{names}]}}, weight: {weight}}}"))
        .collect();
    format!("replicaScheduling: {{weightPreference: {{staticWeightList: [{}]}}}}", entries.join(", "))
}

/// Each part becomes a file: `0.yaml`, `1.yaml` and so on.
pub fn create_files(parts: &[String]) -> Vec<(String, String)> {
    parts.iter().enumerate().map(|(index, text)| (format!("{index}.yaml"), text.clone())).collect()
}

/// Plans the files `parts`, and panics on errors.
pub fn plan_files(parts: &[String]) -> TestPlan {
    TestPlan(
        Planner::default().plan_files(&create_files(parts)).unwrap_or_else(|errors| panic!("{}", errors.render(false))),
    )
}

/// Plans the files `parts`, and returns the diagnostics of the expected failure.
pub fn get_diagnostics(parts: &[String]) -> Diagnostics {
    Planner::default().plan_files(&create_files(parts)).expect_err("the repository should be rejected")
}

/// Asserts that `text` contains `expected`.
#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// Asserts that planning `parts` fails with an error that contains `expected`.
#[track_caller]
pub fn assert_rejected(parts: &[String], expected: &str) {
    assert_contains(get_diagnostics(parts).errors().map(|error| format!("{error}\n")).collect::<String>(), expected);
}

/// A plan whose objects are addressed as `Kind/name`.
pub struct TestPlan(pub Arc<Plan>);

impl TestPlan {
    /// `id` is `Kind/name`.
    #[track_caller]
    pub fn get_resource(&self, id: &str) -> &Arc<PlannedResource> {
        self.0
            .resources()
            .iter()
            .find(|resource| format!("{}/{}", resource.key().kind(), resource.key().name()) == id)
            .expect("the plan has no such resource")
    }

    /// Formats the placement as `a=5 b=3`, or as cluster names alone for an object without replicas.
    #[track_caller]
    pub fn describe_placement(&self, id: &str) -> String {
        let format_cluster = |(id, variant): (_, &Variant)| {
            format!(
                "{}{}",
                self.0.fleet().cluster(id).name,
                variant.share.map(|share| format!("={share}")).unwrap_or_default()
            )
        };
        self.get_resource(id).iter_placements().map(format_cluster).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn get_variant(&self, id: &str, cluster: &str) -> &Variant {
        self.get_resource(id).variant(self.0.fleet().id(cluster).unwrap()).expect("not placed there")
    }

    /// The value at `pointer` in the object that `cluster` gets, or null.
    #[track_caller]
    pub fn get_field(&self, id: &str, cluster: &str, pointer: &str) -> Value {
        self.get_variant(id, cluster).item.parse_object().unwrap().pointer(pointer).cloned().unwrap_or_default()
    }

    /// The sync options of the object on `cluster`.
    #[track_caller]
    pub fn get_sync_options(&self, id: &str, cluster: &str) -> SyncOptions {
        self.get_variant(id, cluster).item.parse_sync_options().unwrap()
    }

    /// Asserts that a warning contains `expected`.
    #[track_caller]
    pub fn assert_warning(&self, expected: &str) -> &Self {
        assert_contains(self.0.warnings(), expected);
        self
    }
}

/// The exit code and output of a command.
pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion, without colour.
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.env("NO_COLOR", "1").output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { exit_code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Parses the standard output.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

/// A temporary directory in which `muster` runs.
pub struct Checkout(tempfile::TempDir);

impl Checkout {
    /// Writes `parts` as numbered files.
    pub fn from_files(parts: &[String]) -> Self {
        let checkout = Self(tempfile::tempdir().unwrap());
        for (path, text) in create_files(parts) {
            checkout.write(&path, text);
        }
        checkout
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file, creating its parent directories.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Commits all files, initializing the repository if necessary.
    pub fn commit(&self) {
        let repository = git2::Repository::init(self.path()).unwrap();
        let mut index = repository.index().unwrap();
        index.add_all(["*"], git2::IndexAddOption::DEFAULT, None).unwrap();
        let tree = repository.find_tree(index.write_tree().unwrap()).unwrap();
        let author = git2::Signature::now("test", "test@example.com").unwrap();
        let parent = repository.head().and_then(|head| head.peel_to_commit()).ok();
        repository.commit(Some("HEAD"), &author, &author, "change", &tree, &Vec::from_iter(&parent)).unwrap();
    }

    /// Runs `muster` with the space-separated `arguments`.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(
            Command::new(env!("CARGO_BIN_EXE_muster")).current_dir(self.path()).args(arguments.split(' ')),
        )
    }
}
