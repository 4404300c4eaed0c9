//! Compares muster with recordings of kubectl and Karmada, and with samples from KubeFed, Karmada and Argo CD.
//! They are kept outside the repository, so these tests are ignored by default. To run them:
//! `MUSTER_CASES=DIRECTORY cargo test --test cases -- --ignored`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use muster_manifests::{Plan, Planner, SourceTree, yaml};
use muster_object::health::{self, Assessment};
use muster_object::{ObjectKey, custom_kinds, diff, kinds};
use muster_sandbox::{ClusterSpec, Sandbox, programs};
use muster_source::Snapshot;
use serde_json::{Value, json};

const KUBEFED_CLUSTER: &str = "apiVersion: core.kubefed.io/v1beta1\nkind: KubeFedCluster";
const KARMADA_CLUSTER: &str = "apiVersion: cluster.karmada.io/v1alpha1\nkind: Cluster";

fn get_case_path(path: &str) -> PathBuf {
    let path =
        PathBuf::from(std::env::var_os("MUSTER_CASES").expect("set MUSTER_CASES to the directory of recordings"))
            .join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

fn read_recording(path: &str) -> Value {
    serde_json::from_slice(&fs::read(get_case_path(path)).unwrap()).unwrap()
}

/// Go prints a large whole float without an exponent, so numbers are compared as floats once they are past i64.
fn normalize_numbers(value: Value) -> Value {
    match value {
        Value::Number(number) if !number.is_i64() => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(normalize_numbers).collect(),
        Value::Object(map) => map.into_iter().map(|(key, value)| (key, normalize_numbers(value))).collect(),
        other => other,
    }
}

#[test]
#[ignore = "needs the recordings in MUSTER_CASES"]
fn yaml_parses_as_in_kubectl_and_round_trips() {
    let cases = read_recording("yaml.json");
    assert!(cases.as_array().unwrap().len() > 100);
    let mut mismatches = Vec::new();
    for case in cases.as_array().unwrap() {
        let read = yaml::from_slice(case["yaml"].as_str().unwrap().as_bytes());
        let is_match = match read.as_deref() {
            Ok([only]) => {
                assert_eq!(yaml::from_slice(yaml::to_string(only).as_bytes()), read, "{}", case["name"]);
                only["spec"] == normalize_numbers(case["spec"].clone()) && case["error"].is_null()
            }
            Ok(_) => false,
            Err(_) => case["error"] == true,
        };
        if !is_match {
            mismatches.push(format!("{}: {read:?}", case["name"]));
        }
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

fn index_by_cluster_and_key(fleet: &Value) -> BTreeMap<String, &Value> {
    let objects = fleet
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(cluster, objects)| objects.as_array().unwrap().iter().map(move |object| (cluster, object)));
    objects
        .filter(|(_, object)| object["kind"] != "Namespace")
        .map(|(cluster, object)| (format!("{cluster}: {}", ObjectKey::from_manifest(object).unwrap()), object))
        .collect()
}

#[test]
#[ignore = "needs the recordings in MUSTER_CASES"]
fn render_equals_what_karmada_sent() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_muster"))
        .args(["render", "-o", "json"])
        .arg(get_case_path("karmada/repo"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rendered = serde_json::from_slice(&output.stdout).unwrap();
    let expected = read_recording("karmada/expected.json");
    let rendered = index_by_cluster_and_key(&rendered);
    let expected = index_by_cluster_and_key(&expected);
    assert!(!expected.is_empty());
    let mismatches = diff::find_changes(&json!(expected), &json!(rendered));
    assert!(
        mismatches.is_empty(),
        "{} differences: {}",
        mismatches.len(),
        mismatches.iter().map(|change| format!("\n{}", json!(change))).collect::<String>()
    );
}

fn plan_sample(directories: &[&str], cluster_header: &str, clusters: [&str; 2]) -> std::sync::Arc<Plan> {
    let mut files = Vec::new();
    for name in directories {
        let directory = Snapshot::open_directory(get_case_path(&format!("public/{name}"))).unwrap();
        files.extend(
            directory
                .list_files()
                .into_iter()
                .map(Result::unwrap)
                .map(|file| (format!("{name}/{}", file.path), directory.load_file(&file).unwrap())),
        );
    }
    files
        .extend(clusters.map(|name| {
            (format!("{name}.yaml"), format!("{cluster_header}\nmetadata: {{name: {name}}}").into_bytes())
        }));
    Planner::default().plan_files(&files).unwrap()
}

/// Returns the field at `pointer` on each of the two clusters, or null where it or the object is absent.
fn get_field(plan: &Plan, key: &str, pointer: &str) -> Value {
    let resource = plan.find_resource(&key.parse().unwrap()).unwrap();
    plan.fleet()
        .ids()
        .map(|id| {
            resource.variant(id).and_then(|variant| variant.item.parse_object().unwrap().pointer(pointer).cloned())
        })
        .collect()
}

#[test]
#[ignore = "needs the recordings in MUSTER_CASES"]
fn kubefeds_samples_render() {
    let read = |directories| plan_sample(directories, KUBEFED_CLUSTER, ["cluster1", "cluster2"]);
    let plan = read(&["kubefed/sample1"]);
    let deployment = "apps/Deployment/test-namespace/test-deployment";
    assert_eq!(plan.fleet().ids().map(|id| plan.bundle(id).count()).collect::<Vec<_>>(), [10, 10]);
    assert_eq!(get_field(&plan, deployment, "/spec/replicas"), json!([3, 5]));
    assert_eq!(
        get_field(&plan, deployment, "/spec/template/spec/containers/0/image"),
        json!(["nginx", "nginx:1.17.0-alpine"])
    );
    assert_eq!(get_field(&plan, "batch/Job/test-namespace/test-job", "/spec/parallelism"), json!([1, 2]));
    assert_eq!(get_field(&plan, "/ConfigMap/test-namespace/test-configmap", "/data/foo"), json!([null, "bar"]));
    assert_eq!(
        get_field(&read(&["kubefed/sample1", "kubefed/scheduling"]), deployment, "/spec/replicas"),
        json!([4, 6])
    );
}

#[tokio::test]
#[ignore = "needs the recordings in MUSTER_CASES"]
async fn a_real_api_server_accepts_the_samples() {
    let kubectl = programs::KUBECTL.get_path().await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let sandbox = Sandbox::start(directory.path()).await.unwrap();
    let cluster = sandbox.start_cluster(ClusterSpec::bare("samples")).await.unwrap();
    let run = |arguments: &[&str]| {
        let mut command = std::process::Command::new(&kubectl);
        command.arg("--kubeconfig").arg(cluster.kubeconfig()).args(["--cache-dir", "cache"]).args(arguments);
        command.current_dir(directory.path()).output().unwrap().status.success()
    };
    let plans = [
        plan_sample(&["kubefed/sample1", "kubefed/scheduling"], KUBEFED_CLUSTER, ["cluster1", "cluster2"]),
        plan_sample(&["karmada/nginx", "karmada/guestbook"], KARMADA_CLUSTER, ["member1", "member2"]),
    ];
    let mut items: Vec<_> = plans
        .iter()
        .flat_map(|plan| plan.resources())
        .flat_map(|resource| resource.variants())
        .map(|variant| &variant.item)
        .collect();
    items.sort_by_key(|item| kinds::get_phase(item.key()));
    let mut rejected = Vec::new();
    for item in items {
        fs::write(directory.path().join("object.yaml"), yaml::to_string(&item.parse_object().unwrap())).unwrap();
        if !run(&["apply", "--server-side", "-f", "object.yaml"]) {
            rejected.push(item.key().to_string());
        } else if item.key().kind() == "CustomResourceDefinition" {
            assert!(run(&["wait", "--for=condition=Established", "--timeout=60s", "-f", "object.yaml"]));
        }
    }
    // It has the backend fields of an API that Kubernetes has removed, and `check` warns about them.
    assert_eq!(rejected, ["Ingress test-namespace/test-ingress"]);
    assert!(plans[0].warnings().to_string().contains("unknown field `serviceName`"));
}

#[test]
#[ignore = "needs the recordings in MUSTER_CASES"]
fn karmadas_samples_render() {
    let plan = plan_sample(&["karmada/nginx", "karmada/guestbook"], KARMADA_CLUSTER, ["member1", "member2"]);
    let nginx = "apps/Deployment/default/nginx";
    assert_eq!(get_field(&plan, nginx, "/spec/replicas"), json!([1, 1]));
    assert_eq!(get_field(&plan, nginx, "/metadata/labels/env"), json!([null, "skoala-dev"]));
    assert_eq!(get_field(&plan, nginx, "/metadata/annotations/env"), json!(["skoala-stage", null]));
    assert_eq!(get_field(&plan, "webapp.my.domain/Guestbook/default/guestbook-sample", "/spec/size"), json!([4, null]));
}

/// Returns the shares of the health samples that agree, of the degraded ones that are read as healthy, and of the
/// healthy ones that are read as anything else. Each object counts as just created, with conditions as old as they say.
fn measure_health(uses_table: bool) -> [f64; 3] {
    let samples = read_recording("public/health.json");
    let pairs: Vec<_> = muster_object::pod::iter_items(&samples)
        .map(|sample| {
            let object = &sample["object"];
            let group = kinds::parse_group(object["apiVersion"].as_str().unwrap());
            let known_kind = custom_kinds::find_by_name(group, object["kind"].as_str().unwrap());
            let actual = match health::assess(object, known_kind.filter(|_| uses_table)) {
                Assessment::Healthy | Assessment::NoProblem => "healthy",
                Assessment::Degraded(_) | Assessment::NotReady { since: Some(_), .. } => "degraded",
                _ => "progressing",
            };
            (sample["expected"].as_str().unwrap(), actual)
        })
        .collect();
    let count = |predicate: fn(&str, &str) -> bool| {
        pairs.iter().filter(|(expected, actual)| predicate(expected, actual)).count() as f64
    };
    [
        count(|expected, actual| expected == actual) / pairs.len() as f64,
        count(|expected, actual| expected == "degraded" && actual == "healthy")
            / count(|expected, _| expected == "degraded"),
        count(|expected, actual| expected == "healthy" && actual != "healthy")
            / count(|expected, _| expected == "healthy"),
    ]
}

#[test]
#[ignore = "needs the recordings in MUSTER_CASES"]
fn health_agrees_with_the_labelled_samples() {
    let [agreement, missed_failures, false_alarms] = measure_health(true);
    assert!(agreement >= 0.9 && missed_failures <= 0.02 && false_alarms <= 0.05, "{:?}", measure_health(true));
    let [agreement, missed_failures, _] = measure_health(false);
    assert!(agreement >= 0.7 && missed_failures <= 0.15, "without the table: {:?}", measure_health(false));
}
