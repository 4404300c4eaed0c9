//! The dashboard in a real browser.

use serde_json::json;

use crate::support::{Fleet, Kubectl, browser::Browser, clusters, format_deployment, wait_until, wait_until_equal};

const MARKUP: &str = "<img/src=x/onerror=alert(1)>";
const OBJECTS: &str = "---
apiVersion: v1
kind: Secret
metadata: {name: db, namespace: dashboard}
stringData: {password: swordfish}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all, namespace: dashboard}
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: v1, kind: Secret}
    - {apiVersion: v1, kind: ConfigMap}
";
const GUARDED: &str = "apiVersion: v1
kind: ConfigMap
metadata: {name: ledger, namespace: dashboard, annotations: {argocd.argoproj.io/sync-options: Prune=confirm}}
";

/// A single scenario, because a browser and a cluster are slow to start.
#[tokio::test]
async fn drift_appears_without_a_reload_and_is_reverted_by_click() {
    let mut fleet = Fleet::new("dashboard");
    let east = clusters::get_shared(0).await;
    fleet.write_file("web.yaml", format_deployment("dashboard", "web", 2, "web:1") + OBJECTS);
    fleet.write_file("ledger.yaml", GUARDED);
    fleet.hub_flags = vec!["--failover-after".into(), "10s".into()];
    fleet.start(&[("east", east)]).await;
    let mut browser = Browser::start(&fleet.directory).await;
    let url = fleet.get_hub_url();
    browser.open(&format!("{url}/clusters/east")).await;
    browser.wait_for_text("Sign in with a token").await;
    browser.open(fleet.run_successfully("dashboard").await.trim()).await;
    browser.wait_for_text("east matches Git and is healthy").await;
    browser.type_keys("/eas\r").await;
    browser.wait_until("location.search.includes('q=eas')").await;

    // A live update preserves the DOM nodes, the input and the scroll position.
    browser.click(".card", "east").await;
    browser.type_keys("/half").await;
    let last_row = "document.querySelector('#objects tbody tr:last-child a')";
    browser.evaluate_script(&format!("window.row = {last_row}; window.scrollTo(0, 60)")).await;
    east.run_kubectl(&format!("-n dashboard annotate deployment web note={MARKUP}")).await;
    browser.wait_for_text("kubectl-annotate").await;
    browser.wait_for_text(MARKUP).await;
    let preserved_state =
        "[row.isConnected, document.activeElement.value, scrollY >= 60, document.querySelectorAll('main img').length]";
    assert_eq!(browser.evaluate_script(preserved_state).await, json!([true, "half", true, 0]));

    browser.click("a", "Revert to Git").await;
    browser.wait_for_text("/metadata/annotations/note").await;
    let get_note =
        async || east.get_object("Deployment", "dashboard", "web").await["metadata"]["annotations"]["note"].clone();
    assert_eq!(get_note().await, MARKUP, "nothing happens before it is confirmed");
    east.run_kubectl("-n dashboard annotate deployment web unseen=1").await;
    wait_until("the new drift", async || fleet.run_successfully("drift").await, |drift| drift.contains("unseen")).await;
    browser.click("button", "Revert").await;
    wait_until_equal("the annotation", get_note, json!(null)).await;
    browser.wait_for_text("drift reverted on request").await;
    assert_eq!(east.get_object("Deployment", "dashboard", "web").await["metadata"]["annotations"]["unseen"], "1");

    // A revert of the whole cluster shows every field, and leaves an object that drifts after that.
    let labels: String = (0..35).map(|index| format!(" label-{index:02}=1")).collect();
    east.run_kubectl(&format!("-n dashboard label deployment web{labels}")).await;
    browser.wait_for_text("label-00").await;
    browser.click(".heading a", "Revert all drift").await;
    browser.wait_for_text("/metadata/labels/label-34").await;
    east.run_kubectl("-n dashboard label configmap ledger unseen=2").await;
    wait_until("the new drift", async || fleet.run_successfully("drift").await, |drift| drift.contains("ledger")).await;
    browser.click("button", "Revert").await;
    wait_until_equal("the drifted objects", async || fleet.run_json("drift").await.as_array().unwrap().len(), 1).await;
    assert_eq!(east.get_object("ConfigMap", "dashboard", "ledger").await["metadata"]["labels"]["unseen"], "2");
    browser.wait_for_text("/metadata/labels/label-34").await;
    fleet.run_successfully("revert east").await;

    // A live update preserves the text selection, even if the selected element's class has changed.
    browser.evaluate_script("window.h1 = document.querySelector('h1'); h1.className = 'marked lost'").await;
    browser.evaluate_script("getSelection().selectAllChildren(h1)").await;
    east.run_kubectl(r#"-n dashboard patch secret db -p {"stringData":{"password":"hunter2"}}"#).await;
    browser.wait_for_text("/data/password").await;
    assert_eq!(browser.evaluate_script("getSelection().toString()").await, "east");

    browser.click(".heading a", "Pause").await;
    browser.click("button", "Pause").await;
    browser.wait_for_text("The pause ends in 60 min").await;
    let applied = fleet.get_status().await.commit;
    fleet.edit_file("web.yaml", "web:1", "web:2");
    fleet.commit();
    browser.wait_for_text("/spec/template/spec/containers/0/image").await;
    assert_eq!(fleet.get_status().await.clusters[0].commit, applied, "a paused cluster applies no commit");
    assert!(!fleet.run_command("wait --timeout 1s").await.status.success());
    browser.click(".heading a", "Resume").await;
    browser.click("button", "Resume").await;
    browser.wait_until("!document.body.innerText.includes('Paused by')").await;

    fleet.remove_file("ledger.yaml");
    fleet.commit();
    browser.click("nav a", "Approvals").await;
    browser.click("a", "Review and approve").await;
    browser.wait_for_text("Delete 1 object from east?").await;
    browser.wait_for_text("ConfigMap dashboard/ledger").await;
    browser.click("button", "Approve").await;
    wait_until_equal("ledger", async || east.get_object("ConfigMap", "dashboard", "ledger").await, json!(null)).await;

    fleet.edit_file("web.yaml", "replicas: 2", "replicas: two");
    fleet.commit();
    browser.wait_for_text("web.yaml:6").await;

    browser.resize(360, 700).await;
    for (page, text) in [
        ("/?view=matrix", "dashboard"),
        ("/clusters/east", "Drift already repaired"),
        ("/drift", "/data/password"),
        ("/workloads", "2 of 2"),
        ("/workload?object=apps/Deployment/dashboard/web", "image: web:2"),
        ("/workload?object=/Secret/dashboard/db", "password: (hidden)"),
        ("/activity", "approved the removal"),
        ("/approvals", "Nothing waits"),
    ] {
        browser.open(&format!("{url}{page}")).await;
        browser.wait_for_text(text).await;
        let html = browser.evaluate_script("document.documentElement.outerHTML").await.to_string();
        assert!(
            !["swordfish", "c3dvcmRmaXNo", "hunter2", "aHVudGVyMg"].iter().any(|secret| html.contains(secret)),
            "{page}"
        );
        assert_eq!(
            browser.evaluate_script("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{page} is too wide"
        );
    }

    fleet.kill_agent("east");
    for page in ["/", "/?view=matrix", "/clusters/east", "/workloads", "/workload?object=apps/Deployment/dashboard/web"]
    {
        browser.open(&format!("{url}{page}")).await;
        browser
            .wait_until("document.querySelector('.lost') && !document.querySelector(':not(.timeline *).healthy')")
            .await;
    }
    browser.open(&format!("{url}/act?do=pause&cluster=east&back=/clusters/east")).await;
    browser.wait_for_text("is not connected").await;
    browser.click("button", "Pause").await;
    browser.wait_for_text("has not acknowledged the pause").await;
    browser.wait_until("!document.body.innerText.includes('The agent writes nothing')").await;
    fleet.hub = None;
    browser.wait_for_text("The hub does not respond").await;
    fleet.start_hub().await;
    browser.wait_until("!document.body.innerText.includes('The hub does not respond')").await;
    assert_eq!(browser.errors, [""; 0]);
}
