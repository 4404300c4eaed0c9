//! Simulates a kubelet: runs muster as a workload's pod template specifies, with its ServiceAccount, environment and
//! Secrets. Mounts are mapped to directories, and container ports to free ports.

use std::{fs, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_sandbox::{Cluster, Process, reserve_port};
use serde_json::Value;

use super::{Kubectl, create_muster_command, wait_until};

fn get_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Returns once the readiness probe passes. `hub_port` replaces the container's port 8443.
pub async fn run_workload(
    cluster: &Cluster,
    [kind, namespace, name]: [&str; 3],
    root: &Path,
    hub_port: u16,
) -> Process {
    let workload =
        wait_until(name, async || cluster.get_object(kind, namespace, name).await, |workload| !workload.is_null())
            .await;
    let pod = &workload["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let probe_port = reserve_port();
    for mount in get_items(&container["volumeMounts"]) {
        let directory = root.join(&get_string(&mount["mountPath"])[1..]);
        fs::create_dir_all(&directory).unwrap();
        let volume = get_items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        if let Some(secret) = volume.and_then(|volume| volume["secret"]["secretName"].as_str()) {
            for (key, value) in cluster.get_object("Secret", namespace, secret).await["data"].as_object().unwrap() {
                fs::write(directory.join(key), STANDARD.decode(get_string(value)).unwrap()).unwrap();
            }
        }
    }
    let mut command = create_muster_command();
    command.args(get_items(&container["args"]).iter().map(get_string));
    for variable in get_items(&container["env"]) {
        let value = match (variable["value"].as_str(), variable["valueFrom"]["fieldRef"]["fieldPath"].as_str()) {
            (Some("0.0.0.0:8443"), _) => format!("127.0.0.1:{hub_port}"),
            (Some("0.0.0.0:9090"), _) => format!("127.0.0.1:{probe_port}"),
            (Some(path), _) if path.starts_with('/') => format!("{}{path}", root.display()),
            (Some(value), _) => value.into(),
            (_, Some("metadata.namespace")) => namespace.into(),
            (_, Some("status.podIP")) => "127.0.0.1".into(),
            _ => panic!("cannot provide {variable}"),
        };
        command.env(get_string(&variable["name"]), value);
    }
    if pod["automountServiceAccountToken"] != false {
        let token = cluster
            .run_kubectl(&format!("-n {namespace} create token {}", get_string(&pod["serviceAccountName"])))
            .await;
        cluster.write_kubeconfig(&root.join("kubeconfig"), cluster.address(), Some(token.trim())).unwrap();
        command.env("KUBECONFIG", root.join("kubeconfig"));
    }
    let process = Process::spawn(&mut command, root.join("log")).unwrap();
    muster_protocol::install_tls_provider();
    for probe in ["livenessProbe", "readinessProbe"] {
        let url = format!("http://127.0.0.1:{probe_port}{}", get_string(&container[probe]["httpGet"]["path"]));
        process
            .wait_until(async || reqwest::get(&url).await.is_ok_and(|response| response.status().is_success()))
            .await
            .unwrap();
    }
    process
}
