//! The DNS example on real clusters, resolved through a real CoreDNS. The sandbox has no load balancers, so the test
//! writes the status that a cloud's controller would.

use std::{collections::BTreeSet, net::SocketAddr, process::Command};

use muster_sandbox::{Cluster, Process, programs, reserve_port};
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

const GLOBAL: &str = "web.dns.corp.svc.example.org.";
const EUROPE: &str = "web.dns.corp.svc.eu.example.org.";

/// Builds external-dns's CRD with the fields that muster writes. The API server rejects any other.
fn build_endpoint_crd() -> Value {
    let text = json!({"type": "string"});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let endpoint = object(json!({
        "dnsName": text, "recordType": text, "recordTTL": {"type": "integer", "format": "int64"},
        "targets": {"type": "array", "items": text}, "labels": {"type": "object", "additionalProperties": text},
    }));
    let schema = object(json!({"spec": object(json!({"endpoints": {"type": "array", "items": endpoint}}))}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "dnsendpoints.externaldns.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "externaldns.k8s.io",
            "names": {"kind": "DNSEndpoint", "plural": "dnsendpoints"},
            "scope": "Namespaced",
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

/// Queries the server on the loopback `port` with c-ares. Returns the data of each record, or else the response code.
async fn resolve_name(port: u16, transport: &str, name: &str, record_type: &str) -> BTreeSet<String> {
    let mut adig = tokio::process::Command::new(programs::ADIG.get_path().await.unwrap());
    adig.args(["-r", &format!("@127.0.0.1:{port}"), "-q", name, "-t", record_type, transport, "+nosearch", "+tries=1"]);
    let output = String::from_utf8(adig.output().await.unwrap().stdout).unwrap();
    let answers = output.lines().skip_while(|line| !line.contains("ANSWER SECTION")).skip(1);
    let data = answers.take_while(|line| !line.is_empty()).filter_map(|line| line.split_whitespace().last());
    let data: BTreeSet<_> = data.map(String::from).collect();
    let code = || output.split_once("status: ").and_then(|(_, rest)| rest.split(',').next()).unwrap_or(&output);
    if data.is_empty() { to_set([code()]) } else { data }
}

fn to_set<const N: usize>(items: [&str; N]) -> BTreeSet<String> {
    items.map(String::from).into()
}

async fn set_load_balancer_status(cluster: &Cluster, ingress: Value) {
    wait_until("the Service", async || cluster.get_object("Service", "dns", "web").await, Value::is_object).await;
    let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    cluster.run_kubectl(&format!("-n dns patch service web --subresource status --type merge -p {status}")).await;
}

#[tokio::test]
async fn dns_follows_the_replicas_through_a_failover_a_hub_restart_and_a_failback() {
    let mut fleet = Fleet::new("dns");
    let (eu, us) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    fleet.copy_example("dns");
    let hub_port = reserve_port();
    let forwarder_port = reserve_port();
    let definition = fleet.directory.join("crd.json");
    std::fs::write(&definition, build_endpoint_crd().to_string()).unwrap();
    for cluster in [eu, us] {
        cluster.run_kubectl(&format!("apply -f {}", definition.display())).await;
    }
    let listen = SocketAddr::from(([127, 0, 0, 1], hub_port));
    let flags = format!("--dns-listen {listen} --dns-clusters dns=public --failover-after 8s --failback-after 1s");
    fleet.hub_flags = flags.split(' ').map(String::from).collect();
    fleet.start(&[("eu-1", eu), ("us-1", us)]).await;
    let corefile = fleet.directory.join("Corefile");
    std::fs::write(&corefile, format!("example.org:{forwarder_port} {{\nbind 127.0.0.1\nforward . {listen}\n}}\n"))
        .unwrap();
    let mut coredns = Command::new(programs::COREDNS.get_path().await.unwrap());
    let _coredns = Process::spawn(coredns.arg("-conf").arg(corefile), fleet.directory.join("coredns.log")).unwrap();
    let query = async |name, record_type| resolve_name(forwarder_port, "+notcp", name, record_type).await;
    let resolve_ipv4 = async |name| query(name, "A").await;
    wait_until_equal("the global name", async || resolve_ipv4(GLOBAL).await, to_set(["NXDOMAIN"])).await;

    set_load_balancer_status(eu, json!([{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}])).await;
    set_load_balancer_status(us, json!([{"hostname": "localhost"}])).await;
    let both = || to_set([GLOBAL, "192.0.2.1", "127.0.0.1"]);
    wait_until_equal("www", async || resolve_ipv4("www.example.org.").await, both()).await;
    assert_eq!(query(EUROPE, "AAAA").await, to_set(["2001:db8::1"]));
    assert_eq!(query(EUROPE, "TXT").await, to_set(["NOERROR"]));
    assert_eq!(resolve_name(hub_port, "+tcp", EUROPE, "A").await, to_set(["192.0.2.1"]));
    fleet.wait_until_synced().await;
    let page = fleet.get_page("/workload?object=apps/Deployment/dns/web").await;
    assert!(page.contains("www.example.org") && page.contains("2001:db8::1"), "{page}");

    fleet.kill_agent("eu-1");
    let fallen_back = || to_set([GLOBAL, "127.0.0.1"]);
    wait_until_equal("Europe's name", async || resolve_ipv4(EUROPE).await, fallen_back()).await;
    let get_delivered_endpoint = async || {
        let object: Value =
            serde_json::from_str(&us.run_kubectl("-n dns get dnsendpoint service-web -o json").await).unwrap();
        object["spec"]["endpoints"]
            .as_array()
            .unwrap()
            .iter()
            .find(|endpoint| endpoint["dnsName"] == EUROPE.trim_end_matches('.'))
            .cloned()
    };
    let alias = json!({"dnsName": EUROPE.trim_end_matches('.'), "recordType": "CNAME", "recordTTL": 30, "targets": [GLOBAL.trim_end_matches('.')]});
    wait_until_equal("the DNSEndpoint", get_delivered_endpoint, Some(alias)).await;

    fleet.kill_agent("us-1");
    fleet.start_hub().await;
    assert_eq!(resolve_name(hub_port, "+notcp", EUROPE, "A").await, fallen_back());
    for name in ["eu-1", "us-1"] {
        fleet.start_agent(name);
    }
    wait_until_equal("www", async || resolve_ipv4("www.example.org.").await, both()).await;

    // The Service and its load balancer stay in the US, but with no pod behind them.
    let only_europe = "{kind: Deployment, name: web}]\n  groups: [{clusters: {clusterNames: [eu-1]}}]";
    fleet.edit_file("web.yaml", "{kind: Deployment, name: web}]", only_europe);
    fleet.commit();
    wait_until_equal("the global name", async || resolve_ipv4(GLOBAL).await, to_set(["192.0.2.1"])).await;

    fleet.remove_file("names.yaml");
    fleet.commit();
    wait_until_equal("the DNSEndpoints", async || us.run_kubectl("-n dns get dnsendpoints -o name").await, "").await;
}
