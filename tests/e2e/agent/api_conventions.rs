//! Throttling, expired lists, size limits and other responses that any API request can get.

use std::{
    slice::from_ref,
    sync::mpsc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use serde_json::json;

use super::{api_proxy::ProxyAction, member::Member, objects::*, wait_until_ok};

/// Returns a rule that applies `action` to the first request that contains all of `fragments`.
fn build_single_use_rule(fragments: &'static [&str], action: ProxyAction) -> impl FnMut(&str) -> ProxyAction + use<> {
    let mut action = Some(action);
    move |request| {
        action.take_if(|_| fragments.iter().all(|fragment| request.contains(fragment))).unwrap_or(ProxyAction::Forward)
    }
}

#[tokio::test]
async fn a_throttled_request_is_retried_after_retry_after_and_is_not_a_failure() {
    let (member, proxy) = Member::start_with_api_proxy("throttled", &[]).await;
    let (sender, times) = mpsc::channel();
    let mut throttled_requests = 0..2;
    proxy.set_rule(move |request| {
        if !request.contains("/configmaps/settings") {
            return ProxyAction::Forward;
        }
        _ = sender.send(Instant::now());
        throttled_requests.next().map_or(ProxyAction::Forward, |_| ProxyAction::Throttle)
    });
    member.commit_and_sync(&[build_config_map("settings")]).await;
    let times: Vec<_> = times.try_iter().collect();
    assert_eq!(times.len(), 3);
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_secs(1)), "{times:?}");
    assert!(!member.get_agent_process().read_log().contains("status 429"), "{}", member.get_agent_process().read_log());
}

#[tokio::test]
async fn a_list_that_expires_between_pages_restarts_and_treats_nothing_as_deleted() {
    let (mut member, proxy) = Member::start_with_api_proxy("pages", &[]).await;
    member.commit_and_sync(&build_config_maps(105)).await;
    // A continue token is Base64-encoded JSON, so it starts with `ey`.
    const LATER_PAGE: &[&str] = &["/configmaps?", "continue=ey"];
    proxy.set_rule(build_single_use_rule(LATER_PAGE, ProxyAction::Reject(StatusCode::GONE, "Expired")));
    member.start_agent();
    wait_until_ok("a second list", async || (proxy.count_requests(LATER_PAGE) >= 2).then_some(()).ok_or("none yet"))
        .await;
    member.run_kubectl("delete configmap settings-99").await;
    member.wait_for_field(&build_config_map("settings-99"), "/data/colour", "green").await;
    assert_eq!(member.list_writes().len(), 106);
}

#[tokio::test]
async fn an_oversized_object_fails_permanently_and_blocks_no_other() {
    let member = Member::start("sizes").await;
    let group = member.get_api_group();
    let filler = |kibibytes: usize| "x".repeat(kibibytes << 10);
    let large = |name, size| build_widget(&group, name).with_patch(json!({"spec": {"text": filler(size)}}));
    let objects = [
        build_object("v1", "Secret", "secret", json!({"stringData": {"one": filler(600), "two": filler(600)}})),
        build_config_map("annotated").with_annotation("note", &filler(256)),
        large("for-etcd", 1700),
        large("for-its-client", 2200),
        build_widget_crd(&group),
        build_config_map("settings"),
    ];
    member.commit_and_wait_for_state(&objects, "failed").await;
    let too_large = ["for-etcd", "for-its-client"].map(|name| format!("{name}: it is too large for the cluster"));
    member.wait_for_logged_failures(&["1048576 bytes", "262144 bytes", &too_large[0], &too_large[1]]).await;
    member.wait_for_field(&build_config_map("settings"), "/data/colour", "green").await;
    assert!(!member.get_agent_process().read_log().contains("xxxx"));
}

#[tokio::test]
async fn characters_that_yaml_treats_specially_arrive_unchanged() {
    let member = Member::start("characters").await;
    let text = "a\u{7f}b\u{85}c\u{9f}d \u{2028} e\u{2029}f\u{feff}g\u{ffff}h\u{1f600}";
    let escaped: String = text.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect();
    let file = member.with_test_namespace(&build_config_map("settings")).to_string().replace("green", &escaped);
    member.commit_files(&[("objects.yaml", &file), ("placement.yaml", &Member::format_propagation_policy(&[]))]);
    member.wait_for_field(&build_config_map("settings"), "/data/colour", text).await;
}

#[tokio::test]
async fn a_404_from_a_proxy_is_not_treated_as_a_missing_object() {
    let (mut member, proxy) = Member::start_with_api_proxy("stray-404", &[]).await;
    let [kept, first, second] = ["kept", "first", "second"].map(build_config_map);
    member.commit_and_sync(&[kept.clone(), first.clone(), second.clone()]).await;
    proxy.set_rule(build_single_use_rule(&["GET", "/configmaps/first"], ProxyAction::Fail(StatusCode::NOT_FOUND)));
    member.commit_and_sync(&[kept.clone(), second.clone()]).await;
    member.wait_until_deleted(&first).await;

    member.kill_agent();
    proxy.set_rule(build_single_use_rule(
        &["GET", "/secrets/muster-inventory"],
        ProxyAction::Fail(StatusCode::NOT_FOUND),
    ));
    member.commit(&[kept]);
    member.start_agent();
    member.wait_until_deleted(&second).await;
}

#[tokio::test]
async fn a_lease_renewal_without_a_response_times_out_before_the_lease_expires() {
    const RENEWAL: &[&str] = &["PUT", "/leases/"];
    let (member, proxy) = Member::start_with_api_proxy("renewal", &[]).await;
    member.commit_and_sync(from_ref(&build_config_map("settings"))).await;
    proxy.set_rule(build_single_use_rule(RENEWAL, ProxyAction::DropResponse));
    member.wait_for_agent_log("cannot renew the Lease: the API server did not respond in time").await;
}
