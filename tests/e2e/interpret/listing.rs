//! Child Apps in `status`, the API and the dashboard.

use serde_json::json;

use crate::support::{reporter::start_hub_with_clusters, wait_until};

fn format_application(name: &str, path: &str, namespace: &str, url: &str) -> String {
    let spec = json!({"source": {"repoURL": url, "path": path}, "destination": {"name": "in-cluster", "namespace": namespace}});
    let metadata = json!({"name": name, "namespace": "argocd"});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec}).to_string()
}

#[tokio::test]
async fn children_are_listed_with_their_kinds_and_parents_to_their_own_readers() {
    let fleet = start_hub_with_clusters("child-listing", &["east"], &[]).await;
    let url = fleet.repository.path().to_str().unwrap().to_owned();
    fleet.write_file(
        "muster.yaml",
        "{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {name: root}, spec: {path: platform.yaml, interpret: [argocd]}}",
    );
    fleet.write_file("platform.yaml", format_application("platform", "teams", "argocd", &url));
    for name in ["shop", "bank"] {
        fleet.write_file(&format!("teams/{name}.yaml"), format_application(name, "web", name, &url));
    }
    fleet.write_file("web/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}");
    fleet.commit();

    let list_apps = async || fleet.run_json("status --apps").await;
    let apps = wait_until("four Apps", list_apps, |apps| apps.as_array().is_some_and(|apps| apps.len() == 4)).await;
    let shop = ["name", "kind", "parents", "origin", "reason", "objectCount"].map(|field| &apps[2][field]);
    assert_eq!(
        json!(shop),
        json!(["argocd/shop", "Application", ["argocd/platform"], "teams/shop.yaml:1", "Built", 1])
    );

    let page = fleet.get_page("/apps?parent=argocd%2Fplatform").await;
    assert!(page.contains("app-argocd/bank") && !page.contains("app-root"), "{page}");
    assert!(fleet.get_page("/apps").await.contains("2 child Apps"));

    let token = fleet.run_successfully("token issue first --role operator:shop").await;
    for path in ["/apps", "/v1/apps"] {
        let text = fleet.get_page_with_token(path, token.trim()).await;
        assert!(text.contains("argocd/shop") && !text.contains("bank") && !text.contains("platform"), "{text}");
    }
}
