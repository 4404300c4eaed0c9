//! Drift detection and repair, drift policies and pauses.

use std::slice::from_ref;

use serde_json::json;

use super::wait_until_ok;
use super::{member::Member, objects::*};

#[tokio::test]
async fn a_scale_a_deletion_and_a_lost_label_each_cost_one_write_and_are_recorded() {
    let member = Member::start("repair").await;
    let web = build_deployment("web");
    let settings = build_config_map("settings");
    member.commit_and_sync(&[web.clone(), settings.clone()]).await;
    member.run_kubectl("scale deployment web --replicas=5").await;
    member.wait_for_history(&["/spec/replicas", "kubectl"]).await;
    assert_eq!(member.get_object(&web).await["spec"]["replicas"], 1);
    member.run_kubectl("delete configmap settings --wait=false").await;
    member.wait_for_history(&["settings", r#""path":"""#]).await;
    member.get_object(&settings).await;
    assert_eq!(member.list_writes()[2..], ["patch deployments/web", "patch configmaps/settings"]);
    assert_eq!(member.list_object_reads(), [""; 0]);

    member.run_kubectl("label configmap settings muster.dev/agent-").await;
    member.wait_for_history(&["/metadata/labels/muster.dev~1agent"]).await;
    wait_until_ok("an Event", async || {
        let described = member.run_kubectl("describe deployment web").await;
        if described.contains("DriftRepaired") { Ok(()) } else { Err(described) }
    })
    .await;
}

#[tokio::test]
async fn an_edit_that_displaces_a_managed_field_is_repaired_even_after_a_restart() {
    let mut member = Member::start("displaced").await;
    let exposed = build_service("web");
    let isolated = json!({"spec": {"podSelector": {}}});
    let isolated = build_object("networking.k8s.io/v1", "NetworkPolicy", "deny-all", isolated);
    member.commit_and_sync(&[exposed.clone(), isolated.clone()]).await;
    member.patch(&isolated, json!({"spec": {"podSelector": {"matchLabels": {"nothing": "matches"}}}})).await;
    member.wait_for_field(&isolated, "/spec/podSelector", json!({})).await;

    let renumbered = json!({"spec": {"ports": [{"name": "http", "port": 81}]}});
    member.patch(&exposed, renumbered.clone()).await;
    member.wait_for_field(&exposed, "/spec/ports/0/port", 80).await;
    member.stop_agent().await;
    member.patch(&exposed, renumbered).await;
    member.start_agent();
    member.wait_for_field(&exposed, "/spec/ports/0/port", 80).await;
    assert_eq!(member.get_object(&exposed).await["spec"]["ports"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_added_field_stays_until_it_is_reverted_or_a_policy_removes_it() {
    let member = Member::start("added").await;
    let web = build_deployment("web").with_replicas(0);
    let env = "/spec/template/spec/containers/0/env";
    member.commit_and_sync(from_ref(&web)).await;
    member.run_kubectl("set env deployment/web DEBUG=1").await;
    let live_value = json!([{"name": "DEBUG", "value": "1"}]);
    member.wait_for_drift(env, json!(null), live_value.clone(), "kubectl-set").await;
    member.commit_and_wait_for_state(&[web.with_image("app:2")], "drifted").await;
    assert_eq!(member.get_object(&web).await.pointer(env), Some(&live_value));

    member.fleet.run_successfully("revert a deployment/web").await;
    member.wait_for_field(&web, env, json!(null)).await;
    member.wait_for_state("synced").await;
    // A revert runs once, so a field that is added later remains.
    member.run_kubectl("label deployment web note=1").await;
    member.wait_for_drift("/metadata/labels/note", json!(null), json!("1"), "kubectl-label").await;

    member.commit_and_sync(&[web.clone(), build_drift_policy(json!({"added": "Remove"}))]).await;
    member.wait_for_field(&web, "/metadata/labels/note", json!(null)).await;
}

#[tokio::test]
async fn report_mode_shows_drift_across_a_restart_and_writes_nothing() {
    let mut member = Member::start("report").await;
    let edited = build_config_map("edited");
    let deleted = build_config_map("deleted");
    member.commit_and_sync(&[edited.clone(), deleted.clone(), build_drift_policy(json!({"mode": "Report"}))]).await;
    member.patch(&edited, json!({"data": {"colour": "red"}})).await;
    member.run_kubectl("delete configmap deleted").await;
    member.wait_for_drift("/data/colour", json!("green"), json!("red"), "kubectl-patch").await;
    member.stop_agent().await;
    member.patch(&edited, json!({"data": {"colour": "pink"}})).await;
    member.start_agent();
    member.wait_for_drift("/data/colour", json!("green"), json!("pink"), "kubectl-patch").await;
    let count_drifted = async || member.get_drift().await.as_array().unwrap().len();
    crate::support::wait_until_equal("the number of drifted objects", count_drifted, 2).await;
    assert_eq!(member.list_writes().len(), 2);

    member.fleet.run_successfully("revert a configmap/deleted").await;
    member.wait_for_field(&deleted, "/data/colour", "green").await;
    assert_eq!(member.get_object(&edited).await["data"]["colour"], "pink");
}

#[tokio::test]
async fn an_ignored_field_keeps_its_live_value_through_repairs_and_commits() {
    let member = Member::start("ignored").await;
    let settings = build_config_map("settings").with_patch(json!({"data": {"size": "1"}}));
    let policy = build_drift_policy(json!({"ignore": ["/data/size"]}));
    member.commit_and_sync(&[settings.clone(), policy.clone()]).await;
    member.patch(&settings, json!({"data": {"size": "9", "colour": "red"}})).await;
    member.wait_for_field(&settings, "/data", json!({"size": "9", "colour": "green"})).await;
    let blue = settings.with_patch(json!({"data": {"colour": "blue"}}));
    member.commit_and_sync(&[blue.clone(), policy]).await;
    assert_eq!(member.get_object(&settings).await["data"], json!({"size": "9", "colour": "blue"}));
    member.commit_and_sync(&[blue]).await;
    member.wait_for_field(&settings, "/data/size", "1").await;
}

#[tokio::test]
async fn a_paused_cluster_gets_no_writes_and_shows_what_would_change() {
    let member = Member::start("paused").await;
    let [changed, removed, added, adopted] = ["changed", "removed", "added", "adopted"].map(build_config_map);
    member.commit_and_sync(&[changed.clone(), removed.clone()]).await;
    member.create(&adopted.with_patch(json!({"data": {"colour": "grey"}}))).await;
    member.fleet.run_successfully("pause a").await;
    member.wait_for_state("paused").await;
    member.commit(&[changed.with_patch(json!({"data": {"colour": "blue"}})), added.clone(), adopted.clone()]);
    member.wait_for_drift("/data/colour", json!("blue"), json!("green"), "").await;
    member.wait_for_drift("/data/colour", json!("green"), json!("grey"), "").await;
    assert_eq!(member.list_writes().len(), 2);

    member.fleet.run_successfully("resume a").await;
    member.wait_for_field(&changed, "/data/colour", "blue").await;
    member.wait_for_field(&adopted, "/data/colour", "green").await;
    member.wait_for_field(&added, "/data/colour", "green").await;
    member.wait_until_deleted(&removed).await;
}

#[tokio::test]
async fn the_pause_annotation_pauses_one_object_and_expires_without_the_hub() {
    let mut member = Member::start("incident").await;
    let edited = build_config_map("edited");
    let other = build_config_map("other");
    member.commit_and_sync(&[edited.clone(), other.clone()]).await;
    let build_pause_patch = |time: &str| json!({"metadata": {"annotations": {"muster.dev/pause-until": time}}});
    member
        .patch(&edited, build_pause_patch("2999-01-01T00:00:00Z").with_patch(json!({"data": {"colour": "red"}})))
        .await;
    member.patch(&other, json!({"data": {"colour": "red"}})).await;
    member.wait_for_field(&other, "/data/colour", "green").await;
    member.wait_for_drift("/data/colour", json!("green"), json!("red"), "kubectl-patch").await;
    member.wait_for_status_message("2999-01-01").await;

    member.stop_hub();
    let end = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    member.patch(&edited, build_pause_patch(&end.to_string())).await;
    member.wait_for_field(&edited, "/data/colour", "green").await;
    assert!(jiff::Timestamp::now() >= end);
}

#[tokio::test]
async fn a_field_manager_conflict_backs_off_and_names_the_manager() {
    let member = Member::start("fight").await;
    let settings = build_config_map("settings");
    member.commit_and_sync(from_ref(&settings)).await;
    let conflicting_manager = async {
        loop {
            member.patch_as("paint-operator", &settings, json!({"data": {"colour": "red"}})).await;
            member.wait_for_field(&settings, "/data/colour", "green").await;
        }
    };
    tokio::select! {
        () = member.wait_for_status_message("paint-operator repeatedly reverts") => assert!(member.list_writes().len() < 14, "{:?}", member.list_writes()),
        () = conflicting_manager => {}
    }
}

#[tokio::test]
async fn no_secret_value_leaks_even_when_the_api_server_quotes_it() {
    let member = Member::start("secrets").await;
    let secret = |name, value: &str| build_object("v1", "Secret", name, json!({"stringData": {"password": value}}));
    let quote = json!({"expression": "object.metadata.name != 'refused'", "messageExpression": "'weak: ' + string(object.data.password)"});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let namespace_selector = json!({"matchLabels": {"kubernetes.io/metadata.name": member.namespace}});
    let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespace_selector}, "validations": [quote]});
    let binding = json!({"policyName": member.namespace, "validationActions": ["Deny"]});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)] {
        member
            .create(&build_object("admissionregistration.k8s.io/v1", kind, &member.namespace, json!({"spec": spec})))
            .await;
    }
    let probe = "create secret generic refused --from-literal=password=x --dry-run=server";
    wait_until_ok("the policy to take effect", async || member.try_run_kubectl(probe).await.err().ok_or("allowed"))
        .await;

    member.commit_and_wait_for_state(&[secret("login", "swordfish"), secret("refused", "marmalade")], "failed").await;
    member.wait_for_status_message("weak: (hidden)").await;
    member
        .run_kubectl_with_file(
            "apply",
            &secret("login", "liquorice").with_patch(json!({"stringData": {"extra": "aubergine"}})),
        )
        .await;
    member.wait_for_history(&["/data/password"]).await;
    member.wait_for_drift("/data/extra", json!(null), json!("(hidden)"), "kubectl-client-side-apply").await;

    let outputs = [
        member.get_json_output(&["status", "drift", "history", "approve"]).await,
        member.get_agent_process().read_log(),
        member.get_agent_endpoint("metrics").await,
        member.run_kubectl("get events -o json").await,
    ]
    .concat();
    for value in ["swordfish", "marmalade", "liquorice", "aubergine"] {
        let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, value);
        assert!(!outputs.contains(value) && !outputs.contains(&encoded), "{value} is in {outputs}");
    }
}

#[tokio::test]
async fn a_deleted_namespace_is_recreated_with_its_contents_and_a_stuck_deletion_is_reported() {
    let member = Member::start("wiped").await;
    let shop = format!("{}-shop", member.namespace);
    let settings = build_config_map("settings").with_patch(json!({"metadata": {"namespace": shop}}));
    let guarded = build_config_map("guarded").with_patch(json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    member.commit_and_sync(&[build_namespace(&shop), settings.clone(), guarded.clone()]).await;
    let uid = member.get_uid(&build_namespace(&shop)).await;
    member.run_kubectl(&format!("delete namespace {shop} --wait=false")).await;
    member.run_kubectl("delete configmap guarded --wait=false").await;
    member.wait_for_output("drift", &["waiting for finalizer example.com/slow", r#""reason":"Terminating""#]).await;
    member.patch(&guarded, json!({"metadata": {"finalizers": null}})).await;
    member.wait_for_history(&[r#""kind":"Namespace""#]).await;
    member.wait_for_field(&settings, "/data/colour", "green").await;
    member.wait_for_field(&guarded, "/metadata/deletionTimestamp", json!(null)).await;
    assert_ne!(member.get_uid(&build_namespace(&shop)).await, uid);
    member.wait_for_state("synced").await;
}

#[tokio::test]
async fn a_rollout_undo_is_drift() {
    let member = Member::start("undo").await;
    let web = build_deployment("web");
    let image = "/spec/template/spec/containers/0/image";
    for tag in ["app:1", "app:2"] {
        member.commit_and_sync(&[web.with_image(tag), build_drift_policy(json!({"mode": "Report"}))]).await;
        member.wait_for_state("healthy").await;
    }
    member.run_kubectl("rollout undo deployment web").await;
    member.wait_for_drift(image, json!("app:2"), json!("app:1"), "kubectl").await;
    member.commit_and_sync(&[web.with_image("app:2")]).await;
    assert_eq!(member.get_object(&web).await.pointer(image).unwrap(), "app:2");
}

#[tokio::test]
async fn drift_is_repaired_with_the_earlier_content_while_a_change_waits_or_fails() {
    let member = Member::start("waiting-drift").await;
    let first = build_deployment("web");
    let later = build_config_map("later").with_annotation("muster.dev/wave", "1");
    member.commit_and_sync(&[first.clone(), later.clone()]).await;
    let changed = later.with_patch(json!({"data": {"colour": "blue"}}));
    member.commit_and_wait_for_state(&[first.with_image("app:unready"), changed.clone()], "syncing").await;
    assert_eq!(member.get_object(&later).await["data"]["colour"], "green");
    member.patch(&later, json!({"data": {"colour": "red"}})).await;
    member.wait_for_field(&later, "/data/colour", "green").await;
    let first = first.with_image("app:2");
    member.commit_and_sync(&[first.clone(), changed.clone()]).await;
    assert_eq!(member.get_object(&later).await["data"]["colour"], "blue");

    member
        .commit_and_wait_for_state(
            &[first, changed.with_patch(json!({"data": {"no spaces": "in a key", "colour": "pink"}}))],
            "failed",
        )
        .await;
    member.patch(&later, json!({"data": {"colour": "red"}})).await;
    member.wait_for_field(&later, "/data/colour", "blue").await;
    member.run_kubectl("delete configmap later").await;
    member.wait_for_field(&later, "/data/colour", "blue").await;
    member.wait_for_state("failed").await;
}

#[tokio::test]
async fn reordered_environment_variables_are_repaired_even_after_a_restart() {
    let mut member = Member::start("order").await;
    let host = json!({"name": "HOST", "value": "db"});
    let url = json!({"name": "URL", "value": "//$(HOST)"});
    let web = build_deployment("web").with_container(json!({"env": [host, url]}));
    let env = "/spec/template/spec/containers/0/env";
    let swap = format!(
        "patch deployment web --type=json -p {}",
        json!([{"op": "replace", "path": env, "value": [url, host]}])
    );
    member.commit_and_sync(std::slice::from_ref(&web)).await;
    member.run_kubectl(&swap).await;
    member.wait_for_field(&web, env, json!([host, url])).await;
    member.wait_for_history(&[env, r#"["URL","HOST"]"#]).await;
    member.kill_agent();
    member.run_kubectl(&swap).await;
    member.start_agent();
    member.wait_for_field(&web, env, json!([host, url])).await;
    member.assert_restart_writes_nothing().await;
}

#[tokio::test]
async fn a_pause_reports_where_resuming_would_fail_or_replace_an_object() {
    let member = Member::start("forecast").await;
    let [kept, replaced] =
        ["kept", "replaced"].map(|name| build_config_map(name).with_patch(json!({"immutable": true})));
    member.commit_and_sync(&[kept.clone(), replaced.clone()]).await;
    member.fleet.run_successfully("pause a").await;
    member.wait_for_state("paused").await;
    let blue = json!({"data": {"colour": "blue"}});
    member.commit(&[
        kept.with_patch(blue.clone()),
        replaced.with_patch(blue).with_annotation("muster.dev/replace", "true"),
        build_config_map("new"),
    ]);
    let expected_messages = ["resuming would fail: data is immutable", "would DELETE it and create it again"];
    member.wait_for_output("drift", &expected_messages).await;
    member.wait_for_output("drift", &[r#""reason":"PausedByOperator""#]).await;
    crate::support::wait_until(
        "the drift of the new object",
        async || member.fleet.run_successfully("drift").await,
        |output| output.contains("missing from the cluster"),
    )
    .await;
    assert_eq!(member.list_writes().len(), 2);
}
