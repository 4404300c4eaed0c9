//! The takeover, repair, ordering and removal of child Apps' objects.

use muster_sandbox::programs;
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until, wait_until_equal};

const NAME: &str = "interpret-sync";
const SOURCE_REF: &str = "sourceRef: {kind: GitRepository, name: flux-system}";
const PASSWORD_TEMPLATE: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 16 | quote }} }\n";

fn format_document(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}, namespace: {NAME}}}\nspec: {{{spec}}}\n"
    )
}

fn format_kustomization(name: &str, spec: &str) -> String {
    format_document(
        "kustomize.toolkit.fluxcd.io/v1",
        "Kustomization",
        name,
        &format!("path: {name}, {SOURCE_REF}, {spec}"),
    )
}

fn format_config_map(name: &str, metadata: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, namespace: {NAME}, {metadata}}}\ndata: {{ready: 'no'}}\n"
    )
}

/// Returns a Deployment with `metadata`, and with a field that a later commit drops.
fn format_workload(name: &str, metadata: &str) -> String {
    format_deployment(NAME, name, 1, "web:1")
        .replace(&format!("namespace: {NAME}"), &format!("namespace: {NAME}, {metadata}"))
        .replace("  replicas: 1\n", "  replicas: 1\n  progressDeadlineSeconds: 77\n")
}

fn write_repository(fleet: &Fleet) {
    let root = "apiVersion: muster.dev/v1alpha1\nkind: App\nmetadata: {name: root}\nspec: {path: root, interpret: [flux, argocd]}";
    fleet.write_file("app.yaml", root);
    let application = format!(
        "source: {{repoURL: '{}', path: argo}}, destination: {{name: east, namespace: {NAME}}}, \
         syncPolicy: {{automated: {{selfHeal: true}}}}, \
         ignoreDifferences: [{{group: apps, kind: Deployment, managedFieldsManagers: [scaler], \
         jqPathExpressions: ['.spec.template.spec.containers[] | select(.name == \"main\") | .image']}}]",
        fleet.repository.path().display()
    );
    let documents = [
        format_kustomization("base", "prune: false"),
        format_kustomization("flux", "prune: true, dependsOn: [{name: base}]"),
        format_kustomization(
            "gate",
            "prune: true, wait: true, healthCheckExprs: [{apiVersion: v1, current: data.ready == 'yes'}]",
        ),
        format_kustomization("gated", "prune: true, suspend: false, dependsOn: [{name: gate}]"),
        format_document(
            "helm.toolkit.fluxcd.io/v2",
            "HelmRelease",
            "db",
            &format!("chart: {{spec: {{chart: ./chart, {SOURCE_REF}}}}}"),
        ),
        format_document("argoproj.io/v1alpha1", "Application", "argo", &application),
    ];
    fleet.write_file("root/documents.yaml", documents.concat());
    fleet.write_file("base/workload.yaml", format_deployment(NAME, "base", 1, "base:unready"));
    let skipped = format_config_map("skipped", "annotations: {kustomize.toolkit.fluxcd.io/reconcile: disabled}");
    fleet.write_file("flux/workload.yaml", format_workload("flux", "") + &skipped);
    fleet.write_file("argo/workload.yaml", format_workload("argo", ""));
    for app in ["base", "flux", "gate", "gated", "argo"] {
        fleet.write_file(&format!("{app}/map.yaml"), format_config_map(app, ""));
    }
    fleet.write_file("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    fleet.write_file("chart/templates/secret.yaml", PASSWORD_TEMPLATE);
    fleet.write_file("chart/templates/workload.yaml", format_workload("db", ""));
}

#[tokio::test]
async fn child_apps_take_over_live_objects_and_follow_their_documents_rules() {
    let mut fleet = Fleet::new(NAME);
    let east = clusters::get_shared(0).await;
    let helm_path = programs::HELM.get_path().await.unwrap();
    let kustomize_path = programs::KUSTOMIZE.get_path().await.unwrap();
    fleet.set_hub_flag("helm", &helm_path);
    fleet.set_hub_flag("kustomize", kustomize_path);
    fleet.set_hub_flag("poll", "300ms");
    write_repository(&fleet);

    // Each tool's field manager, way of applying and tracking metadata.
    let mut helm = tokio::process::Command::new(&helm_path);
    helm.env_clear().env("HOME", &fleet.directory).env("KUBECONFIG", east.kubeconfig());
    let install = format!("install db chart -n {NAME} --create-namespace");
    let installed = helm.current_dir(fleet.repository.path()).args(install.split(' ')).output().await.unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let run_kubectl = async |arguments: &str| east.run_kubectl(&format!("-n {NAME} {arguments}")).await;
    run_kubectl("label deployment db helm.toolkit.fluxcd.io/name=db --field-manager helm-controller").await;
    for (name, metadata, flags) in [
        (
            "flux",
            "labels: {kustomize.toolkit.fluxcd.io/name: flux}",
            "--server-side --field-manager kustomize-controller",
        ),
        ("argo", "annotations: {argocd.argoproj.io/tracking-id: argo}", "--field-manager argocd-controller"),
    ] {
        let file = fleet.write_temporary_file(name, format_workload(name, metadata));
        run_kubectl(&format!("apply {flags} -f {}", file.display())).await;
    }
    let get_field = async |kind, name, pointer| {
        east.get_object(kind, NAME, name).await.pointer(pointer).cloned().unwrap_or_default()
    };
    let list_adopted_fields = async || {
        let mut fields = vec![get_field("Secret", "db", "/data").await];
        for name in ["flux", "argo", "db"] {
            fields.extend([
                get_field("Deployment", name, "/metadata/uid").await,
                get_field("Deployment", name, "/spec").await,
            ]);
        }
        fields
    };
    let original_fields = list_adopted_fields().await;
    fleet.start(&[("east", east)]).await;

    // `flux` does not wait for the health of `base`, while `gated` waits for the expression of `gate`.
    wait_until("flux", async || get_field("ConfigMap", "flux", "").await, Value::is_object).await;
    let message = "waits for App interpret-sync/gate: ConfigMap";
    wait_until(message, async || fleet.get_page("/apps").await, |page| page.contains(message)).await;
    assert_eq!(get_field("ConfigMap", "gated", "").await, Value::Null);
    fleet.edit_file("gate/map.yaml", "'no'", "'yes'");
    fleet.edit_file("base/workload.yaml", "base:unready", "base:1");
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!(list_adopted_fields().await, original_fields);
    assert_eq!(get_field("ConfigMap", "skipped", "").await, Value::Null);
    for name in ["flux", "argo", "db"] {
        let metadata = get_field("Deployment", name, "/metadata").await;
        let names = ["labels", "annotations"].map(|map| metadata[map].to_string()).concat();
        assert!(["fluxcd.io", "argoproj.io", "meta.helm.sh"].iter().all(|tool| !names.contains(tool)), "{names}");
    }

    // A repair retains the ignored fields, and a HelmRelease without drift detection is not repaired.
    const DEADLINE: &str = "/spec/progressDeadlineSeconds";
    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    run_kubectl("set image deployment/argo main=web:edited").await;
    run_kubectl(r#"patch deployment argo --field-manager scaler -p {"spec":{"replicas":2}}"#).await;
    run_kubectl(r#"patch deployment db argo -p {"spec":{"progressDeadlineSeconds":88}}"#).await;
    wait_until_equal("the repair", async || get_field("Deployment", "argo", DEADLINE).await, 77).await;
    wait_until("the drift", async || fleet.run_successfully("drift").await, |drift| drift.contains("88")).await;
    assert_eq!(get_field("Deployment", "db", DEADLINE).await, 88);

    for file in ["flux/workload.yaml", "argo/workload.yaml", "chart/templates/workload.yaml"] {
        fleet.edit_file(file, "  progressDeadlineSeconds: 77\n", "");
    }
    for app in ["base", "flux", "argo"] {
        fleet.remove_file(&format!("{app}/map.yaml"));
    }
    fleet.edit_file("root/documents.yaml", "suspend: false", "suspend: true");
    fleet.write_file("gated/map.yaml", format_config_map("renamed", ""));
    fleet.commit();
    for name in ["flux", "argo"] {
        wait_until_equal("the default", async || get_field("Deployment", name, DEADLINE).await, 600).await;
    }
    let retained =
        [get_field("Deployment", "argo", IMAGE).await, get_field("Deployment", "argo", "/spec/replicas").await];
    assert_eq!(retained, [json!("web:edited"), json!(2)]);
    wait_until("the deletion", async || get_field("ConfigMap", "flux", "").await, Value::is_null).await;
    let is_orphaned = |map: &Value| map.is_object() && map["metadata"]["labels"]["muster.dev/agent"].is_null();
    wait_until("the orphan", async || get_field("ConfigMap", "base", "").await, is_orphaned).await;
    let has_holds = |listed: &String| ["argo", "gated"].iter().all(|name| listed.contains(&format!("{NAME}/{name}")));
    wait_until("the holds", async || fleet.run_successfully("approve").await, has_holds).await;
    assert_eq!(get_field("ConfigMap", "renamed", "").await, Value::Null);
    assert_eq!(get_field("Secret", "db", "/data").await, original_fields[0]);

    fleet.edit_file("root/documents.yaml", "suspend: true", "suspend: false");
    fleet.commit();
    fleet.run_successfully("approve --all").await;
    wait_until("the approved deletion", async || get_field("ConfigMap", "argo", "").await, Value::is_null).await;
    wait_until("the resumed App", async || get_field("ConfigMap", "renamed", "").await, Value::is_object).await;
}
