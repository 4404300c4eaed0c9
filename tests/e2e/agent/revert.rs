//! A revert covers what was listed for it, and the history keeps every value that the agent overwrites.

use serde_json::{Map, Value, json};

use super::{member::Member, objects::*, wait_until_ok};

fn build_secret(password: &str) -> Value {
    build_object("v1", "Secret", "db", json!({"stringData": {"password": password}}))
}

/// Waits until the history has `expected_count` fields in records with `reason`, and returns them.
async fn wait_for_recorded_fields(member: &Member, reason: &str, expected_count: usize) -> Vec<Value> {
    wait_until_ok(reason, async || {
        let history = member.fleet.run_json("history").await;
        let records = history.as_array().unwrap().iter().filter(|record| record["reason"] == reason);
        let fields: Vec<_> = records.flat_map(|record| record["fields"].as_array().unwrap().clone()).collect();
        if fields.len() == expected_count { Ok(fields) } else { Err(history) }
    })
    .await
}

#[tokio::test]
async fn a_revert_leaves_drift_that_appears_after_it_was_listed() {
    let mut member = Member::start("revert-scope").await;
    let [listed, unlisted] = ["listed", "unlisted"].map(build_config_map);
    let secret = build_secret("swordfish");
    member.commit_and_sync(&[listed.clone(), unlisted.clone(), secret.clone()]).await;
    let letters: Map<_, _> = ('a'..='z').map(|letter| (letter.to_string(), json!("old"))).collect();
    member.patch(&listed, json!({"data": letters})).await;
    member.patch(&secret, json!({"stringData": {"extra": "hunter2"}})).await;
    member.wait_for_drift("/data/z", json!(null), json!("old"), "kubectl-patch").await;
    member.wait_for_drift("/data/extra", json!(null), json!("(hidden)"), "kubectl-patch").await;

    member.stop_agent().await;
    let output = member.fleet.run_command("revert a").await;
    let [listing, warning] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(listing.matches("/data/").count(), 27, "{listing}");
    assert!(warning.contains("has not acknowledged"), "{warning}");
    member.patch(&listed, json!({"data": {"a": "new", "late": "1"}})).await;
    member.patch(&unlisted, json!({"data": {"late": "2"}})).await;
    member.start_agent();

    wait_for_recorded_fields(&member, "DriftReverted", 26).await;
    assert_eq!(member.get_object(&listed).await["data"], json!({"colour": "green", "a": "new", "late": "1"}));
    assert_eq!(member.get_object(&unlisted).await["data"]["late"], "2");
    assert_eq!(member.get_object(&secret).await["data"]["extra"], Value::Null);
    assert!(!member.get_json_output(&["history"]).await.contains("aHVudGVyMg"));

    member.wait_for_drift("/data/late", json!(null), json!("2"), "kubectl-patch").await;
    member.wait_for_drift("/data/a", json!(null), json!("new"), "kubectl-patch").await;
    let field_id = member.get_drift().await[0]["fieldIds"][0].as_str().unwrap().to_owned();
    member.fleet.run_successfully(&format!("revert a --field {field_id}")).await;
    assert_eq!(member.get_object(&listed).await["data"], json!({"colour": "green", "late": "1"}));
    assert_eq!(member.fleet.run_command(&format!("revert a --field {field_id}")).await.status.code(), Some(2));
    member.fleet.run_successfully("revert a --unlisted").await;
    assert_eq!(member.get_drift().await, json!([]));
}

#[tokio::test]
async fn reported_drift_is_not_reverted_together_with_an_unlisted_change() {
    let member = Member::start("revert-report").await;
    let long_value = "x".repeat(844);
    let settings = build_config_map("settings").with_patch(json!({"data": {"long": format!("{long_value}1")}}));
    member.commit_and_sync(&[settings.clone(), build_drift_policy(json!({"mode": "Report"}))]).await;
    member.patch(&settings, json!({"data": {"colour": "red"}})).await;
    member.wait_for_drift("/data/colour", json!("green"), json!("red"), "kubectl-patch").await;
    let field_id = member.get_drift().await[0]["fieldIds"][0].as_str().unwrap().to_owned();
    let edited = json!(format!("{long_value}2"));
    member.patch(&settings, json!({"data": {"long": edited}})).await;
    member.wait_for_drift("/data/long", settings["data"]["long"].clone(), edited.clone(), "kubectl-patch").await;

    assert_eq!(member.fleet.run_command(&format!("revert a --field {field_id}")).await.status.code(), Some(1));
    member.wait_for_history(&["not reverted"]).await;
    assert_eq!(member.get_object(&settings).await["data"], json!({"colour": "red", "long": edited}));

    member.fleet.run_successfully("revert a").await;
    assert_eq!(member.get_object(&settings).await["data"], settings["data"]);
    let fields = wait_for_recorded_fields(&member, "DriftReverted", 2).await;
    assert_eq!(fields[1]["have"], edited);
}

#[tokio::test]
async fn an_edit_that_a_commit_overwrites_is_recorded() {
    const REASON: &str = "DriftOverwritten";
    let mut member = Member::start("overwritten").await;
    let build_objects = |version: &str| {
        [
            build_config_map("settings").with_patch(json!({"data": {"version": version}})),
            build_secret(&format!("swordfish{version}")),
        ]
    };
    let [settings, secret] = build_objects("1");
    member.commit_and_sync(&build_objects("1")).await;

    assert_eq!(member.fleet.run_command("pause a").await.stderr, b"Paused a.\n");
    member.patch(&settings, json!({"data": {"colour": "hotfix", "added": "stays"}})).await;
    member.patch(&secret, json!({"stringData": {"password": "hunter2"}})).await;
    member.commit(&build_objects("2"));
    member.wait_for_drift("/data/version", json!("2"), json!("1"), "").await;
    assert_eq!(member.fleet.run_command("resume a").await.stderr, b"Resumed a.\n");
    let fields = wait_for_recorded_fields(&member, REASON, 2).await;
    let mut values: Vec<_> = fields.iter().map(|field| json!([field["path"], field["want"], field["have"]])).collect();
    values.sort_by_key(Value::to_string);
    assert_eq!(values, [json!(["/data/colour", "green", "hotfix"]), json!(["/data/password", "(hidden)", "(hidden)"])]);

    // An agent that starts on new content has no baseline to find the edit with.
    member.stop_agent().await;
    member.fleet.run_successfully("pause a").await;
    assert!(member.fleet.get_page("/clusters/a").await.contains("has not acknowledged the pause"));
    assert!(!member.fleet.get_page("/clusters/a").await.contains("The agent writes nothing"));
    member.patch(&settings, json!({"data": {"colour": "unseen"}})).await;
    member.fleet.wait_until_published(&member.commit(&build_objects("3"))).await;
    member.start_agent();
    member.wait_for_drift("/data/version", json!("3"), json!("2"), "").await;
    member.wait_for_state("paused").await;
    // The agent acknowledges the pause only after its running writes have finished.
    member.wait_for_page_text("The agent writes nothing").await;
    member.fleet.run_successfully("resume a").await;
    assert_eq!(wait_for_recorded_fields(&member, REASON, 3).await[0]["have"], "unseen");
}
