//! A sandbox API server opens no connection beyond loopback. All targets are under `.invalid`, which never resolves.

use muster_sandbox::{Cluster, ClusterSpec};
use serde_json::{Value, json};

use crate::{
    agent::objects::{ManifestBuilder, build_object, build_webhook, build_widget_crd},
    support::{Kubectl, clusters, wait_until},
};

async fn apply_objects(cluster: &Cluster, objects: &[Value]) {
    let file = clusters::get_run_directory().join("egress.json");
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    cluster.run_kubectl(&format!("create --validate=false -f {}", file.display())).await;
}

/// Returns the error, or an empty string on success.
async fn send_request(cluster: &Cluster, path: &str, body: Option<Value>) -> String {
    let request = axum::http::Request::builder().method(if body.is_some() { "POST" } else { "GET" }).uri(path);
    let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default()).unwrap();
    cluster.create_client().request_text(request).await.err().map(|error| error.to_string()).unwrap_or_default()
}

#[tokio::test]
async fn webhooks_api_services_and_the_node_proxy_reach_no_host_beyond_loopback() {
    let cluster = clusters::start_dedicated(ClusterSpec::bare("egress")).await;
    let mut objects = Vec::new();
    let mut expected_destinations = Vec::new();
    let mut create_client_config = |name: &str, by_service: bool| {
        let host = format!("{name}.invalid");
        expected_destinations.push(format!("{host}:443"));
        objects.push(build_object(
            "v1",
            "Service",
            name,
            json!({"spec": {"type": "ExternalName", "externalName": host}}),
        ));
        match by_service {
            true => json!({"service": {"namespace": "default", "name": name}}),
            false => json!({"url": format!("https://{host}/")}),
        }
    };
    let mut extensions = Vec::new();
    let mut writes = Vec::new();
    for (suffix, by_service) in [("url", false), ("service", true)] {
        for kind in ["Validating", "Mutating"] {
            let name = format!("{}-{suffix}", kind.to_lowercase());
            let mut configuration = build_webhook("default", "", "configmaps", create_client_config(&name, by_service));
            configuration["webhooks"][0]["objectSelector"] = json!({"matchLabels": {"webhook": name}});
            let identity = json!({"kind": format!("{kind}WebhookConfiguration"), "metadata": {"name": name}});
            extensions.push(configuration.with_patch(identity));
            let config_map = build_object("v1", "ConfigMap", &name, json!({"metadata": {"labels": {"webhook": name}}}));
            writes.push(("/api/v1/namespaces/default/configmaps?dryRun=All".into(), config_map));
        }
        let group = format!("{suffix}.example.com");
        let client_config = create_client_config(&format!("conversion-{suffix}"), by_service);
        let conversion_webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
        let mut definition = build_widget_crd(&group);
        let stored_version = definition["spec"]["versions"][0].clone();
        definition["spec"]["versions"] =
            json!([stored_version, stored_version.with_patch(json!({"name": "v2", "storage": false}))]);
        definition["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": conversion_webhook});
        extensions.push(definition);
        let widget = build_object(&format!("{group}/v2"), "Widget", "converted", json!({}));
        writes.push((format!("/apis/{group}/v2/namespaces/default/widgets"), widget));
    }
    let api_service =
        json!({"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1})
            .with_patch(create_client_config("aggregated", true));
    extensions.push(build_object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.metrics.example.com",
        json!({"spec": api_service}),
    ));
    let addresses =
        ["Hostname", "InternalIP", "InternalDNS"].map(|kind| json!({"type": kind, "address": "node.invalid"}));
    objects.push(build_object("v1", "Node", "named", json!({"status": {"addresses": addresses}})));
    apply_objects(&cluster, &[objects, extensions].concat()).await;

    for (path, body) in writes {
        let write = async || send_request(&cluster, &path, Some(body.clone())).await;
        wait_until("the proxy's rejection", write, |error| error.contains("connects only to loopback")).await;
    }
    expected_destinations.sort();
    let get_destinations = async || Vec::from_iter(cluster.get_blocked_destinations());
    wait_until("all destinations to be blocked", get_destinations, |blocked| *blocked == expected_destinations).await;
    // With a usable address, the error would be that of the name lookup.
    let error = send_request(&cluster, "/api/v1/nodes/named/proxy/metrics", None).await;
    assert!(error.contains("no preferred addresses found"), "{error}");
}
