//! The charts and kustomize bases, on real API servers.

use std::{collections::BTreeMap, path::Path};

use muster_sandbox::{Cluster, ClusterSpec, programs};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{
    Fleet, Kubectl, clusters, create_muster_command, expect_exit_code, get_stdout, pods, wait_until_equal,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

async fn create_helm_command(arguments: &str) -> Command {
    let mut helm = Command::new(programs::HELM.get_path().await.unwrap());
    helm.current_dir(ROOT).env("HOME", clusters::get_run_directory()).env("KUBECONFIG", "/dev/null");
    helm.args(arguments.split_whitespace());
    helm
}

async fn render_chart(name: &str, values: &str) -> String {
    get_stdout(
        &mut create_helm_command(&format!("template muster charts/muster-{name} -n muster-system {values}")).await,
    )
    .await
}

async fn run_kustomize(directory: &Path) -> String {
    get_stdout(Command::new(programs::KUSTOMIZE.get_path().await.unwrap()).arg("build").arg(directory)).await
}

/// Builds a user's overlay, next to a copy of `kustomize/`.
async fn build_overlay(fleet: &Fleet, name: &str, kustomization: Value) -> String {
    if !fleet.directory.join("kustomize").exists() {
        get_stdout(Command::new("cp").arg("-r").arg(Path::new(ROOT).join("kustomize")).arg(&fleet.directory)).await;
    }
    std::fs::create_dir(fleet.directory.join(name)).unwrap();
    fleet.write_temporary_file(&format!("{name}/kustomization.yaml"), kustomization.to_string());
    run_kustomize(&fleet.directory.join(name)).await
}

/// Parses `yaml` into objects by kind, namespace and name, and sorts the lists whose order is insignificant.
fn parse_objects(yaml: &str) -> BTreeMap<String, Value> {
    let objects = muster_manifests::yaml::from_slice(yaml.as_bytes()).unwrap().into_iter().filter(Value::is_object);
    let keyed = objects.map(|mut object| {
        for list in ["containers/0/env", "containers/0/volumeMounts", "volumes"] {
            if let Some(Value::Array(list)) = object.pointer_mut(&format!("/spec/template/spec/{list}")) {
                list.sort_by_key(|item| item["name"].to_string());
            }
        }
        let key = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
        (key.map(|part| part.as_str().unwrap_or_default()).join("/"), object)
    });
    keyed.collect()
}

/// Renders every kustomize base and component, each with the chart output that must equal it.
async fn render_variants(fleet: &Fleet) -> Vec<(String, String)> {
    let url = "--set url=https://hub.example.com";
    let mut rendered = Vec::new();
    for (base, component, values) in [
        ("hub", "", ""),
        ("hub", "git-token", "--set git.secret=muster-git,git.tokenKey=token"),
        ("hub", "git-ssh", "--set git.secret=muster-git,git.sshKey=identity,git.knownHostsKey=known_hosts"),
        ("hub", "source-credentials", "--set sources.secret=muster-sources"),
        ("hub", "high-availability", "--set replicas=2,databaseSecret=muster-database,keysSecret=muster-keys"),
        ("hub", "ingress", "--set ingress.enabled=true,tls.secret=muster-hub-tls"),
        ("hub", "cert-manager", &format!("{url} --set certManager.enabled=true")),
        ("hub", "dns", "--set dns.enabled=true"),
        ("hub", "hub-monitor", "--set serviceMonitor.enabled=true"),
        ("agent/deployment", "", ""),
        ("agent/daemonset", "", "--set kind=DaemonSet"),
        ("agent/deployment", "agent-monitor", "--set serviceMonitor.enabled=true"),
        ("agent/daemonset", "agent-namespaced", "--set kind=DaemonSet,namespaces={default}"),
    ] {
        let mut resources = vec![format!("../kustomize/{base}")];
        if component == "agent-namespaced" {
            build_overlay(fleet, "tenant", json!({"namespace": "default", "resources": ["../kustomize/agent/tenant"]}))
                .await;
            resources.push("../tenant".into());
        }
        let mut components = Vec::new();
        if !component.is_empty() {
            components.push(format!("../kustomize/components/{component}"));
        }
        let kustomization = json!({"resources": resources, "components": components});
        let built = build_overlay(fleet, &rendered.len().to_string(), kustomization).await;
        rendered.push((built, render_chart(base.split('/').next().unwrap(), values).await));
    }
    rendered
}

#[tokio::test]
async fn charts_match_kustomize_and_an_empty_cluster_accepts_them() {
    let fleet = Fleet::new("manifests");
    let cluster = clusters::start_dedicated(ClusterSpec::bare("manifests")).await;
    cluster.run_kubectl("create namespace muster-system").await;
    cluster.run_kubectl("label namespace muster-system pod-security.kubernetes.io/warn=restricted").await;
    for (built, templated) in render_variants(&fleet).await {
        assert_eq!(parse_objects(&built), parse_objects(&templated));
        assert!(!built.contains("image:") || built.contains(concat!("image: muster:", env!("CARGO_PKG_VERSION"))));
        let mut objects = parse_objects(&built);
        objects.retain(|key, _| !key.starts_with("ServiceMonitor/") && !key.starts_with("Certificate/"));
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects.values())});
        let file = fleet.write_temporary_file("objects.json", list.to_string());
        cluster.run_kubectl(&format!("apply --dry-run=server --warnings-as-errors -f {}", file.display())).await;
    }
}

#[tokio::test]
async fn every_variable_of_a_chart_is_a_flag_and_invalid_values_are_rejected() {
    let keys = "tokenKey sshKey knownHostsKey caKey githubAppKey webhookSecretKey allowedSignersKey pgpKeysKey path";
    let git: String = keys.split(' ').map(|key| format!(",git.{key}=x")).collect();
    let hub = format!(
        "--set git.secret=x{git},git.githubAppId=x,git.status=gitea,git.poll=1s,dns.enabled=true,dns.clusters=x,tls.secret=x,tls.caKey=x \
         --set delays.failoverAfter=1s,delays.failbackAfter=1s,delays.unschedulableAfter=1s,databaseSecret=x,keysSecret=x \
         --set sources.secret=x,sources.mirrors[0].from=https://a.test,sources.mirrors[0].to=https://b.test"
    );
    let common = "--set leaderElection.leaseDuration=9s,nodeSelector.disk=ssd,tolerations[0].operator=Exists";
    for (name, values) in [("hub", &*hub), ("agent", "--set namespaces={a},adopt=false")] {
        let help = get_stdout(Command::from(create_muster_command()).args([name, "--help"])).await;
        let rendered = parse_objects(&render_chart(name, &format!("{values} {common}")).await);
        let pod = rendered.values().find_map(|object| object.pointer("/spec/template/spec")).unwrap();
        assert_eq!(
            (&pod["nodeSelector"]["disk"], &pod["tolerations"][0]["operator"]),
            (&json!("ssd"), &json!("Exists"))
        );
        for variable in pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|variable| variable["name"] != "MUSTER_CONFIG")
        {
            let mut help_tokens = help.split(|character: char| !character.is_ascii_uppercase() && character != '_');
            assert!(help_tokens.any(|token| variable["name"] == token), "{variable}");
        }
    }
    for (arguments, expected_error) in
        [("hub --set replicas=2", "databaseSecret"), ("agent --set replicaCount=2", "replicaCount")]
    {
        let stderr = expect_exit_code(
            create_helm_command(&format!("template charts/muster-{arguments}")).await.output().await.unwrap(),
            1,
        );
        assert!(stderr.contains(expected_error), "{stderr}");
    }
}

async fn install_chart(cluster: &Cluster, arguments: &str) {
    get_stdout(
        create_helm_command(&format!("install --create-namespace {arguments}"))
            .await
            .env("KUBECONFIG", cluster.kubeconfig()),
    )
    .await;
}

#[tokio::test]
async fn a_hub_and_a_namespaced_agent_run_as_their_charts_install_them() {
    let mut fleet = Fleet::new("charts");
    let cluster = clusters::get_shared(0).await;
    fleet.declare_clusters(["east"]);
    fleet.write_web(2);
    fleet.commit();
    let hub =
        format!("hub charts/muster-hub -n charts-system --set git.repo=file://{}", fleet.repository.path().display());
    install_chart(cluster, &hub).await;
    let root = fleet.directory.join("hub-pod");
    fleet.hub =
        Some(pods::run_workload(cluster, ["StatefulSet", "charts-system", "muster-hub"], &root, fleet.hub_port).await);
    std::os::unix::fs::symlink(root.join("var/lib/muster"), fleet.get_state_directory()).unwrap();

    cluster.run_kubectl("create namespace charts").await;
    cluster.run_kubectl("-n charts create deployment web --image web:0").await;
    let token = fleet.run_successfully("token create east").await;
    let values = format!("--set hub={},token={},namespaces={{charts}},adopt=false", fleet.get_hub_url(), token.trim());
    install_chart(cluster, &format!("agent charts/muster-agent -n charts-system {values}")).await;
    let agent = ["Deployment", "charts-system", "muster-agent"];
    let agent = pods::run_workload(cluster, agent, &fleet.directory.join("agent-pod"), 0).await;
    let has_adoption_error = async || {
        fleet.get_status().await.clusters[0].message.as_ref().is_some_and(|message| message.contains("--adopt"))
    };
    wait_until_equal("the adoption error", has_adoption_error, true).await;
    cluster.run_kubectl("-n charts delete deployment web").await;
    fleet.write_web(3);
    fleet.commit();
    wait_until_equal("web", async || cluster.get_replicas("charts", "web").await, Some((3, 3))).await;

    for process in [&agent, fleet.hub.as_ref().unwrap()] {
        assert!(process.terminate().await.success());
        for line in process.read_log().lines() {
            assert!(serde_json::from_str::<Value>(line).is_ok() && !line.contains("forbidden"), "{line}");
        }
    }
}
