//! Values from an encrypted Secret, and from one that a person creates, on their way to a cluster.

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_sandbox::programs;
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

const NAME: &str = "flux-secrets";
const SOURCE: &str = "sourceRef: {kind: GitRepository, name: flux-system}";
const CHART_TEMPLATE: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {password: {{ .Values.password | b64enc }}, token: {{ .Values.token | b64enc }}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations: {checksum/secret: {{ .Values.token | sha256sum | quote }}}
    spec:
      containers: [{name: db, image: nginx, env: [{name: HOST, value: {{ .Values.host | quote }}}]}]
"#;

fn format_document(api_version: &str, kind: &str, name: &str, fields: &str) -> String {
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}, namespace: {NAME}}}, {fields}}}\n"
    )
}

fn format_kustomization(name: &str, fields: &str) -> String {
    let decryption = "decryption: {provider: sops, secretRef: {name: flux-keys}}";
    let spec =
        format!("spec: {{{SOURCE}, path: {name}, prune: true, targetNamespace: {NAME}, {decryption}, {fields}}}");
    format_document("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, &spec)
}

async fn create_fleet() -> Fleet {
    let mut fleet = Fleet::new(NAME);
    for (flag, program) in [("helm", programs::HELM), ("kustomize", programs::KUSTOMIZE)] {
        fleet.set_hub_flag(flag, program.get_path().await.unwrap());
    }
    let post_build = "postBuild: {substituteFrom: [{kind: Secret, name: cluster-secrets}]}";
    let values_from = "{kind: Secret, name: cluster-secrets, valuesKey: DB_PASSWORD, targetPath: password}, \
                       {kind: Secret, name: manual, valuesKey: token, targetPath: token}";
    let release = format!(
        "spec: {{chart: {{spec: {{chart: chart, {SOURCE}}}}}, driftDetection: {{mode: enabled}}, \
         values: {{host: 'db.${{SECRET_DOMAIN}}'}}, valuesFrom: [{values_from}]}}"
    );
    let tls = "[{hosts: ['www.${SECRET_DOMAIN}'], secretName: '${SECRET_DOMAIN/./-}-tls'}]";
    let ingress = format!("spec: {{rules: [{{host: 'www.${{SECRET_DOMAIN}}'}}], tls: {tls}}}");
    let invalid_ingress = "spec: {rules: [{host: 'in_valid.${SECRET_DOMAIN}'}]}";
    for (path, text) in [
        ("muster.yaml", format_document("muster.dev/v1alpha1", "App", "root", "spec: {path: root, interpret: [flux]}")),
        ("root/all.yaml", format_kustomization("vars", "") + &format_kustomization("web", post_build)),
        ("vars/secrets.yaml", include_str!("../../shared/cluster-secrets.sops.yaml").into()),
        ("web/secrets.yaml", include_str!("expressions.sops.yaml").into()),
        ("web/release.yaml", format_document("helm.toolkit.fluxcd.io/v2", "HelmRelease", "db", &release)),
        ("web/ingress.yaml", format_document("networking.k8s.io/v1", "Ingress", "web", &ingress)),
        ("web/invalid.yaml", format_document("networking.k8s.io/v1", "Ingress", "invalid", invalid_ingress)),
        (
            "web/settings.yaml",
            format_document("v1", "ConfigMap", "settings", "data: {url: 'https://${SECRET_DOMAIN}'}"),
        ),
        ("web/port.yaml", format_document("v1", "ConfigMap", "port", "data: {port: '${SECRET_PORT}'}")),
        ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}".into()),
        ("chart/templates/all.yaml", CHART_TEMPLATE.into()),
    ] {
        fleet.write_file(path, text);
    }
    fleet
}

#[tokio::test]
async fn agents_fill_in_the_values_of_secrets_follow_their_changes_and_report_none() {
    let mut fleet = create_fleet().await;
    let cluster = clusters::get_shared(0).await;
    fleet.start(&[("east", cluster)]).await;
    let get_object = async |kind, name| cluster.get_object(kind, NAME, name).await;
    let run_kubectl = async |arguments: &str| cluster.run_kubectl(&format!("-n {NAME} {arguments}")).await;
    let wait_for_messages = async |fleet: &Fleet, messages: &[&str]| {
        let get_page = async || fleet.get_page("/clusters/east").await;
        wait_until("the messages", get_page, |page| messages.iter().all(|message| page.contains(message))).await
    };
    // The cluster's page exists once the commit is published.
    let get_status = async || fleet.run_json("status").await;
    wait_until("the cluster", get_status, |status| status["clusters"][0]["name"] == "east").await;
    let missing_secret = format!("waiting for Secret {NAME}/cluster-secrets, which does not exist");
    wait_for_messages(&fleet, &[&missing_secret, "has no key for age1"]).await;
    assert_eq!(get_object("Ingress", "web").await, Value::Null);

    let key = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/apps/example.agekey");
    run_kubectl(&format!("create secret generic flux-keys --from-file={key}")).await;
    let tls = json!([{"hosts": ["www.quince.example"], "secretName": "quince-example-tls"}]);
    wait_until_equal("the Ingress", async || get_object("Ingress", "web").await["spec"]["tls"].clone(), tls).await;
    let missing_secret = format!("waiting for Secret {NAME}/manual, which does not exist");
    let messages =
        [&*missing_secret, "reads as a number", "in_valid.(hidden)", "stringData.url has a `${…}` expression"];
    let mut outputs = wait_for_messages(&fleet, &messages).await;
    let get_data = async |name| get_object("Secret", name).await["data"].clone();
    wait_until_equal("the escapes", async || get_data("escaped").await, json!({"hash": STANDARD.encode("$2y${x}")}))
        .await;

    // The checksum follows the value that it covers.
    let get_template = async || get_object("Deployment", "db").await["spec"]["template"].clone();
    run_kubectl("create secret generic manual --from-literal=token=first-medlar").await;
    let first_template = wait_until("the Deployment", get_template, Value::is_object).await;
    assert_eq!(first_template["spec"]["containers"][0]["env"][0]["value"], "db.quince.example");
    run_kubectl(r#"patch secret manual -p {"stringData":{"token":"second-medlar"}}"#).await;
    let expected = json!({"password": STANDARD.encode("p&ss\"w0rd $x#"), "token": STANDARD.encode("second-medlar")});
    wait_until_equal("the new token", async || get_data("db").await, expected).await;
    let second_template = wait_until("the new checksum", get_template, |template| *template != first_template).await;

    // A restarted agent repairs drift, and restarts no pod.
    let get_url = async || get_object("ConfigMap", "settings").await["data"]["url"].clone();
    let read_logs = |fleet: &Fleet| {
        [fleet.hub.as_ref(), fleet.agents["east"].process.as_ref()].map(|process| process.unwrap().read_log()).concat()
    };
    outputs += &read_logs(&fleet);
    fleet.kill_agent("east");
    run_kubectl(r#"patch configmap settings -p {"data":{"url":"http://quince.example"}}"#).await;
    run_kubectl("delete deployment db").await;
    fleet.start_agent("east");
    wait_until_equal("the repair", get_url, "https://quince.example").await;
    wait_until_equal("the same template", get_template, second_template).await;
    let get_history = async || fleet.run_successfully("history -o json").await;
    outputs += &wait_until("the repair's entry", get_history, |history| history.contains("/data/url")).await;

    outputs +=
        &(read_logs(&fleet) + &fleet.run_successfully("drift -o json").await + &fleet.get_page("/clusters/east").await);
    for text in ["quince", "medlar", "w0rd", &STANDARD.encode("second-medlar")] {
        assert!(!outputs.contains(text), "{text} is in {outputs}");
    }
}
