//! Argo CD's Applications without automated sync, on a real cluster.

use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

const NAMESPACE: &str = "manual-sync";
/// The fleet repository's origin, which the hub never contacts.
const FLEET_URL: &str = "https://git.example.invalid/fleet";

fn write_application(fleet: &Fleet, name: &str, sync_policy: &str) {
    let application = format!(
        "apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: {name}, namespace: argocd}}
spec:
  source: {{repoURL: '{FLEET_URL}', path: {name}}}
  destination: {{name: in-cluster, namespace: {NAMESPACE}}}
  syncPolicy: {{{sync_policy}}}
"
    );
    fleet.write_file(&format!("root/{name}.yaml"), application);
    write_value(fleet, name, "one");
}

fn write_value(fleet: &Fleet, name: &str, value: &str) {
    let config_map =
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{value: {name}-{value}}}}}");
    fleet.write_file(&format!("{name}/map.yaml"), config_map);
}

#[tokio::test]
async fn manual_applications_wait_for_approval_across_a_restart_and_a_failed_build() {
    let mut fleet = Fleet::new(NAMESPACE);
    let cluster = clusters::get_shared(0).await;
    git2::Repository::open(fleet.repository.path()).unwrap().remote("origin", FLEET_URL).unwrap();
    let root =
        "{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {name: root}, spec: {path: root, interpret: [argocd]}}";
    fleet.write_file("muster.yaml", root);
    write_application(&fleet, "auto", "automated: {}");
    for name in ["first", "second", "third"] {
        write_application(&fleet, name, "");
    }
    fleet.start(&[("member", cluster)]).await;
    let list_values =
        async || cluster.run_kubectl(&format!("-n {NAMESPACE} get configmaps -o jsonpath={{..value}}")).await;
    wait_until_equal("the automated Application", list_values, "auto-one").await;
    let page = fleet.get_page("/approvals").await;
    assert!(page.contains("Release the changes of 3 Apps") && page.contains("App argocd/first"), "{page}");
    assert!(!fleet.run_command("approve --app auto").await.status.success());
    fleet.run_successfully("approve --app first").await;
    wait_until_equal("the approved Application", list_values, "auto-one first-one").await;

    write_value(&fleet, "first", "two");
    fleet.wait_until_published(&fleet.commit()).await;
    fleet.write_file("first/map.yaml", "{");
    fleet.wait_until_published(&fleet.commit()).await;
    fleet.start_hub().await;
    write_value(&fleet, "auto", "two");
    fleet.commit();
    wait_until_equal("the automated change alone", list_values, "auto-two first-one").await;

    write_value(&fleet, "first", "three");
    let commit = fleet.commit();
    let list_requests = async || fleet.run_successfully("approve").await;
    wait_until("the request for the fix", list_requests, |requests| requests.contains(&commit[..8])).await;
    fleet.run_successfully("approve --app argocd/*").await;
    wait_until_equal("all Applications", list_values, "auto-two first-three second-one third-one").await;
    fleet.wait_until_synced().await;
}
