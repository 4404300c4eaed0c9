//! Objects that move between Apps or clusters while an App fails to build.

use muster_protocol::api::Status;
use muster_sandbox::programs;
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until, wait_until_equal};

const NAME: &str = "apps-moving";

fn format_config_map(name: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

#[tokio::test]
async fn nothing_that_a_failing_chart_might_own_is_deleted_and_other_changes_are_applied() {
    let mut fleet = Fleet::new(NAME);
    let cluster = clusters::get_shared(0).await;
    fleet.set_hub_flag("helm", programs::HELM.get_path().await.unwrap());
    let format_app = |name| {
        let spec = format!("{{path: {name}, namespace: {NAME}}}");
        format!("---\n{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: {name}}}, spec: {spec}}}\n")
    };
    fleet.write_file("apps.yaml", format_app("chart") + &format_app("plain"));
    fleet.write_file("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    fleet.write_file("chart/templates/own.yaml", format_config_map("own"));
    fleet.write_file("plain/all.yaml", ["ledger", "later", "dropped"].map(format_config_map).concat());
    fleet.start(&[("east", cluster)]).await;
    fleet.wait_until_synced().await;
    let get_uid = async |name| cluster.get_object("ConfigMap", NAME, name).await["metadata"]["uid"].clone();
    let get_uids = async || [get_uid("ledger").await, get_uid("later").await, get_uid("dropped").await];
    let before = get_uids().await;
    let get_held_count =
        async |fleet: &Fleet| fleet.get_status().await.clusters.first().map(|cluster| cluster.counts.held);

    // The object names are templated, so they appear in no file of the chart.
    let templated = ["{{ .Values.first }}ger", "{{ .Values.second.half }}er"];
    fleet.write_file("chart/templates/moved.yaml", templated.map(format_config_map).concat());
    fleet.write_file("chart/values.yaml", "first: led");
    fleet.edit_file("plain/all.yaml", "ledger", "added");
    fleet.commit();
    wait_until("the other App's change", async || get_uid("added").await, Value::is_string).await;
    wait_until_equal("the hold", async || get_held_count(&fleet).await, Some(1)).await;

    fleet.start_hub().await;
    fleet.start_agent("east");
    fleet.write_file("plain/all.yaml", format_config_map("added"));
    fleet.commit();
    wait_until_equal("the later holds", async || get_held_count(&fleet).await, Some(3)).await;
    assert_eq!(get_uids().await, before);
    let approvals = fleet.run_json("approve").await;
    assert!(approvals[0]["reason"].as_str().unwrap().ends_with("an App that did not build"), "{approvals}");

    fleet.write_file("chart/values.yaml", "{first: led, second: {half: lat}}");
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!(get_uids().await, [before[0].clone(), before[1].clone(), json!(null)]);

    // The bundle does not change when the chart fails or recovers, but the removal is still re-evaluated.
    fleet.write_file("chart/values.yaml", "first: led");
    fleet.write_file("plain/all.yaml", format_config_map("between"));
    fleet.commit();
    wait_until_equal("the hold", async || get_held_count(&fleet).await, Some(1)).await;
    fleet.write_file("chart/values.yaml", "{first: led, second: {half: lat}}");
    fleet.commit();
    wait_until_equal("the deletion", async || get_uid("added").await, json!(null)).await;

    fleet.write_file("plain/all.yaml", format_config_map("last"));
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!([get_uid("dropped").await, get_uid("between").await], [json!(null), json!(null)]);
}

#[tokio::test]
async fn an_app_that_recovers_without_a_commit_leaves_a_cluster_only_when_it_runs_elsewhere() {
    const NAME: &str = "apps-mended";
    let mut fleet = Fleet::new(NAME);
    let (east, west) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let program = fleet.directory.join("kustomize");
    fleet.set_hub_flag("kustomize", &program);
    fleet.set_hub_flag("poll", "300ms");
    let spec = "{path: web, clusters: {clusterNames: [east]}}";
    fleet.write_file(
        "app.yaml",
        format!("{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: web}}, spec: {spec}}}"),
    );
    fleet.write_file("web/web.yaml", format_deployment(NAME, "web", 2, "web:1"));
    fleet.start(&[("east", east), ("west", west)]).await;
    fleet.wait_until_synced().await;

    fleet.edit_file("app.yaml", "east", "west");
    fleet.edit_file("web/web.yaml", "web:1", "web:unready");
    fleet.write_file("web/kustomization.yaml", "resources: [web.yaml]");
    fleet.commit();
    fleet.wait_for_hub_error("App web stays").await;
    std::os::unix::fs::symlink(programs::KUSTOMIZE.get_path().await.unwrap(), program).unwrap();
    wait_until_equal("the new copy", async || west.get_replicas(NAME, "web").await, Some((2, 0))).await;
    fleet.start_hub().await;
    let has_caught_up = |status: &Status| status.commit.is_some() && status.clusters[0].commit == status.commit;
    let status = wait_until("east's report", async || fleet.get_status().await, has_caught_up).await;
    assert_eq!((status.clusters[0].counts.held, east.get_replicas(NAME, "web").await), (0, Some((2, 2))));
    assert_eq!(super::get_image(east, "Deployment", NAME, "web").await, "web:1");

    fleet.edit_file("web/web.yaml", "web:unready", "web:2");
    fleet.commit();
    // The Deployment is east's only object, so its removal is held.
    wait_until_equal("the end of the move", async || fleet.get_status().await.clusters[0].counts.held, 1).await;
}
