//! The agent without its hub: the cached bundle, leader election and restricted permissions.

use std::slice::from_ref;

use axum::http::StatusCode;
use serde_json::json;

use super::wait_until_ok;
use super::{api_proxy::ProxyAction, member::Member, objects::*};

/// A proxy rule under which the agent cannot save its state.
fn fail_secret_updates(request: &str) -> ProxyAction {
    let is_secret_update = request.starts_with("PUT") && request.contains("/secrets/");
    if is_secret_update { ProxyAction::Fail(StatusCode::BAD_GATEWAY) } else { ProxyAction::Forward }
}

#[tokio::test]
async fn drift_is_repaired_with_the_hub_down_and_the_agent_restarted() {
    let mut member = Member::start("alone").await;
    let objects = [
        build_config_map("edited"),
        build_config_map("deleted"),
        build_config_map("untouched"),
        build_deployment("web"),
        build_claim("data"),
    ];
    member.commit_and_sync(&objects).await;
    member.stop_hub();
    member.kill_agent();
    member.patch(&objects[0], json!({"data": {"colour": "red"}})).await;
    member.run_kubectl("delete configmap deleted").await;
    member.start_agent();
    member.wait_for_field(&objects[0], "/data/colour", "green").await;
    member.wait_for_field(&objects[1], "/data/colour", "green").await;

    member.fleet.start_hub().await;
    member.wait_for_history(&["/data/colour", "red"]).await;
    assert_eq!(member.list_writes().len(), objects.len() + 2);
}

#[tokio::test]
async fn a_stale_cache_rolls_nothing_back() {
    let (mut member, proxy) = Member::start_with_api_proxy("behind", &[]).await;
    let [changed, deleted, unmarked, other, other_deleted] =
        ["changed", "deleted", "unmarked", "other", "other-deleted"].map(build_config_map);
    let newer = [changed, deleted, unmarked];
    let unchanged = [other, other_deleted];
    member.commit_and_sync(&[&newer[..], &unchanged].concat()).await;
    proxy.set_rule(fail_secret_updates);
    member.commit(
        &[&newer.each_ref().map(|object| object.with_patch(json!({"data": {"colour": "blue"}})))[..], &unchanged]
            .concat(),
    );
    for object in &newer {
        member.wait_for_field(object, "/data/colour", "blue").await;
    }
    member.kill_agent();
    member.stop_hub();
    proxy.set_rule(|_| ProxyAction::Forward);
    let write_count = member.list_writes().len();
    member.patch(&unchanged[0], json!({"data": {"colour": "red"}})).await;
    member.run_kubectl("annotate configmap unmarked muster.dev/revision-").await;
    member.run_kubectl("delete configmap deleted other-deleted").await;
    member.start_agent();
    for object in &unchanged {
        member.wait_for_field(object, "/data/colour", "green").await;
    }
    member.wait_for_agent_log("/deleted is missing, and waits for the hub").await;
    member.wait_for_agent_log("unmarked has drifted, and waits for the hub").await;
    assert_eq!(member.list_writes().len(), write_count + unchanged.len());
    member.fleet.start_hub().await;
    member.wait_for_field(&newer[1], "/data/colour", "blue").await;
}

#[tokio::test]
async fn a_deletion_older_than_the_watch_history_is_repaired_only_from_a_sealed_cache() {
    let (mut member, proxy) = Member::start_with_api_proxy("sealed", &[]).await;
    let settings = build_config_map("settings");
    let is_replay = |request: &str| request.ends_with("resourceVersion=1");
    proxy.set_rule(
        move |request| if is_replay(request) { ProxyAction::Fail(StatusCode::GONE) } else { ProxyAction::Forward },
    );
    let delete_and_restart = async |member: &mut Member| {
        member.kill_agent();
        member.stop_hub();
        member.run_kubectl("delete configmap settings").await;
        member.start_agent();
    };
    member.commit_and_sync(from_ref(&settings)).await;
    member.stop_agent().await;
    delete_and_restart(&mut member).await;
    member.wait_for_field(&settings, "/data/colour", "green").await;

    // Reconnecting to the hub removes the seal, so the inventory has none after a crash.
    member.fleet.start_hub().await;
    member.commit_and_sync(&[settings.with_patch(json!({"data": {"colour": "blue"}}))]).await;
    delete_and_restart(&mut member).await;
    member.wait_for_agent_log("settings is missing, and waits for the hub").await;

    member.fleet.start_hub().await;
    member.wait_for_field(&settings, "/data/colour", "blue").await;
    member.commit_and_sync(&[settings.with_patch(json!({"data": {"colour": "red"}}))]).await;
    let inventory =
        build_object("v1", "Secret", "muster-inventory", json!({"metadata": {"namespace": member.state_namespace}}));
    let unsealed = member.get_object(&inventory).await;
    member.stop_hub();
    crate::support::wait_until("the seal", async || member.get_object(&inventory).await, |live| *live != unsealed)
        .await;
    delete_and_restart(&mut member).await;
    member.wait_for_field(&settings, "/data/colour", "red").await;
}

#[tokio::test]
async fn updates_and_repairs_wait_until_the_unsealed_inventory_is_saved() {
    let (mut member, proxy) = Member::start_with_api_proxy("unsealing", &[]).await;
    let settings = build_config_map("settings");
    member.commit_and_sync(from_ref(&settings)).await;
    proxy.set_rule(fail_secret_updates);
    member.stop_hub();
    member.wait_for_agent_log("cannot save").await;
    member.commit(&[settings.with_patch(json!({"data": {"colour": "blue"}}))]);
    member.fleet.start_hub().await;
    member.wait_for_agent_log("not written until the inventory can be saved").await;
    member.patch(&settings, json!({"data": {"colour": "red"}})).await;
    member.wait_for_drift("/data/colour", json!("green"), json!("red"), "kubectl-patch").await;
    proxy.set_rule(|_| ProxyAction::Forward);
    member.wait_for_field(&settings, "/data/colour", "blue").await;
}

#[tokio::test]
async fn a_bundle_larger_than_one_secret_survives_a_restart() {
    let mut member = Member::start("chunks").await;
    // Hashes are incompressible.
    let generate_incompressible_text = |seed: usize| {
        (0..11_000).map(|n| muster_object::Digest::hash_bytes(format!("{seed} {n}")).to_string()).collect::<String>()
    };
    let build_large_config_map = |seed| {
        build_config_map(&format!("large-{}", seed % 3))
            .with_patch(json!({"data": {"noise": generate_incompressible_text(seed)}}))
    };
    member.commit_and_sync(&[0, 1, 2].map(build_large_config_map)).await;
    member.commit_and_sync(&[3, 4, 5].map(build_large_config_map)).await;
    // The chunks of the previous bundle are deleted after the new one is saved.
    let list_chunks = format!("-n {} get secrets -l muster.dev/chunk-of -o name", member.state_namespace);
    crate::support::wait_until(
        "a single chunk",
        async || member.run_kubectl(&list_chunks).await,
        |chunks| chunks.lines().count() == 1,
    )
    .await;
    member.stop_hub();
    member.kill_agent();
    member.run_kubectl("delete configmap large-2").await;
    member.start_agent();
    member.wait_for_field(&build_config_map("large-2"), "/data/noise", generate_incompressible_text(5)).await;
}

#[tokio::test]
async fn state_from_a_newer_release_is_rejected() {
    let mut member = Member::start("newer").await;
    member.commit_and_sync(&[build_config_map("settings")]).await;
    member.stop_agent().await;
    member
        .run_kubectl(&format!(
            "-n {} annotate secret muster-inventory muster.dev/format=2 --overwrite",
            member.state_namespace
        ))
        .await;
    let agent = member.start_standby();
    let status = wait_until_ok("the agent to exit", async || agent.exit_status().ok_or("running")).await;
    assert_eq!(status.code(), Some(2));
    assert!(agent.read_log().contains("muster-inventory has format 2"), "{}", agent.read_log());
}

#[tokio::test]
async fn a_standby_takes_over_immediately_after_a_graceful_shutdown() {
    // Longer than any timeout in a test, so the takeover cannot be caused by the Lease's expiry.
    let mut member = Member::start_with("standby", &[], &["--lease-duration=1h"]).await;
    let settings = build_config_map("settings");
    member.commit_and_sync(from_ref(&settings)).await;
    let standby = member.start_standby();
    standby.wait_until(|| async { standby.read_log().contains("standing by") }).await.unwrap();
    member.stop_agent().await;
    member.commit_and_sync(&[settings.with_patch(json!({"data": {"colour": "blue"}}))]).await;
    assert_eq!(member.list_writes().len(), 2);
}

#[tokio::test]
async fn a_suspended_agent_loses_the_lease_and_writes_nothing_when_resumed() {
    let mut member = Member::start_with("frozen", &[], &["--lease-duration=4s"]).await;
    let settings = build_config_map("settings");
    member.commit_and_sync(from_ref(&settings)).await;
    member.get_agent_process().suspend();
    let _standby = member.start_standby();
    member.commit_and_sync(&[settings.with_patch(json!({"data": {"colour": "blue"}}))]).await;
    member.get_agent_process().resume();
    member.wait_for_agent_log("standing by").await;
    assert_eq!(
        (member.list_writes().len(), &member.get_object(&settings).await["data"]["colour"]),
        (2, &json!("blue"))
    );
}

#[tokio::test]
async fn roles_suffice_for_listed_namespaces() {
    let mut member = Member::prepare("roles", &[], &["--namespaces=agent-roles"]).await;
    let state_namespace = member.state_namespace.clone();
    let managed = member.namespace.clone();
    member.create(&build_namespace(&state_namespace)).await;
    member.run_kubectl(&format!("-n {state_namespace} create serviceaccount agent")).await;
    for (namespace, name, rule) in [
        (&state_namespace, "state", "--resource=leases,secrets --verb=get,list,watch,create,update,delete"),
        (&managed, "kinds", "--resource=configmaps,deployments --verb=get,list,watch,create,patch,delete"),
        (&managed, "around", "--resource=pods,persistentvolumeclaims,horizontalpodautoscalers --verb=list,watch"),
        (&managed, "events", "--resource=events --verb=list,watch,create"),
    ] {
        member.run_kubectl(&format!("-n {namespace} create role {name} {rule}")).await;
        member
            .run_kubectl(&format!(
                "-n {namespace} create rolebinding {name} --role={name} --serviceaccount={state_namespace}:agent"
            ))
            .await;
    }
    member.use_token(member.run_kubectl(&format!("-n {state_namespace} create token agent")).await.trim());

    member.start_agent();

    let web = build_deployment("web").with_image("app:missing");
    member.commit_and_sync(&[web.clone(), build_config_map("settings")]).await;
    member.wait_for_status_message("ImagePullBackOff").await;
    member.run_kubectl("scale deployment web --replicas=0").await;
    member.wait_for_field(&web, "/spec/replicas", 1).await;
    member
        .commit_and_wait_for_state(
            &[web, build_config_map("outside").with_patch(json!({"metadata": {"namespace": state_namespace}}))],
            "failed",
        )
        .await;
    member.wait_for_status_message("manages only objects in the namespaces").await;
    member.wait_until_deleted(&build_config_map("settings")).await;
    assert!(!member.get_agent_process().read_log().contains("forbidden"), "{}", member.get_agent_process().read_log());
}

#[tokio::test]
async fn an_idle_agent_writes_only_the_lease_and_polls_nothing() {
    let (member, proxy) = Member::start_with_api_proxy("rest", &["--lease-duration=5s"]).await;
    member.commit_and_sync(&[build_config_maps(30), vec![build_deployment("web")]].concat()).await;
    member.wait_for_state("healthy").await;
    let count_other_requests = || {
        proxy.count_requests(&[])
            - proxy.count_requests(&["/leases/"])
            - proxy.count_requests(&["watch=true"])
            - proxy.count_requests(&["/version"])
    };
    let count_renewals = || proxy.count_requests(&["PUT", "/leases/"]);
    // Events are written shortly after the sync. Wait for three renewals with no other request between them.
    let mut baseline = (count_other_requests(), count_renewals());
    wait_until_ok("an idle period", async || {
        if count_other_requests() != baseline.0 {
            baseline = (count_other_requests(), count_renewals());
        }
        if count_renewals() >= baseline.1 + 3 { Ok(()) } else { Err(count_other_requests()) }
    })
    .await;
    assert_eq!((member.list_writes().len(), member.list_object_reads().len()), (31, 0));

    let metrics = member.get_agent_endpoint("metrics").await;
    assert!(metrics.contains("muster_agent_objects{state=\"managed\"} 32"), "{metrics}");
    assert!(metrics.contains("muster_agent_actions_total{action=\"Created\"} 31"), "{metrics}");
    assert_eq!(
        [member.get_agent_endpoint("healthz").await, member.get_agent_endpoint("readyz").await],
        ["ok\n", "ok\n"]
    );
}

#[tokio::test]
async fn an_api_server_outage_ends_leadership_and_the_next_term_catches_up() {
    let (member, proxy) = Member::start_with_api_proxy("outage", &["--lease-duration=4s"]).await;
    let edited = build_config_map("edited");
    let removed = build_config_map("removed");
    member.commit_and_sync(&[edited.clone(), removed.clone()]).await;
    proxy.set_rule(|_| ProxyAction::Fail(StatusCode::SERVICE_UNAVAILABLE));
    proxy.end_watches();
    member.wait_for_agent_log("stopped writing").await;
    member.patch(&edited, json!({"data": {"colour": "red"}})).await;
    member.commit(&[edited.clone(), build_config_map("added")]);
    proxy.set_rule(|_| ProxyAction::Forward);
    member.wait_for_field(&edited, "/data/colour", "green").await;
    member.wait_for_field(&build_config_map("added"), "/data/colour", "green").await;
    member.wait_until_deleted(&removed).await;
}

#[tokio::test]
async fn an_agent_that_cannot_save_its_state_still_repairs_and_reports() {
    let (mut member, proxy) = Member::start_with_api_proxy("unsaved", &[]).await;
    let settings = build_config_map("settings");
    member.commit_and_sync(from_ref(&settings)).await;
    member.stop_agent().await;
    proxy.set_rule(fail_secret_updates);
    member.start_agent();
    member.wait_for_status_message("cannot save its state").await;
    member.patch(&settings, json!({"data": {"colour": "red"}})).await;
    member.wait_for_field(&settings, "/data/colour", "green").await;

    // New content is not written until the unsealed inventory is saved. Drift in the meantime must not block the agent.
    member.commit(&[settings.with_patch(json!({"data": {"colour": "blue"}}))]);
    member.wait_for_agent_log("not written until the inventory can be saved").await;
    member.patch(&settings, json!({"data": {"colour": "red"}})).await;
    member.wait_for_output("drift", &["\"red\""]).await;
    proxy.set_rule(|_| ProxyAction::Forward);
    member.wait_for_field(&settings, "/data/colour", "blue").await;
}
