//! A source's change is a revision like a commit: it is recorded, and rollouts stage it.

use muster_protocol::api::Status;

use super::Team;
use crate::support::{Fleet, clusters, wait_until, wait_until_equal};

async fn list_history_messages(fleet: &Fleet) -> Vec<String> {
    let history = fleet.run_json("history").await;
    let records = history.as_array().unwrap().iter().filter(|record| record["topic"] == "commit");
    records.map(|record| record["message"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_new_tag_in_range_is_recorded_and_staged_across_a_restart_without_its_repository() {
    let mut fleet = Fleet::new("staged-source");
    let (canary, main) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let team = Team::new(&fleet, "shop");
    let git = git2::Repository::open(team.repository.path()).unwrap();
    let create_tag = |name: &str| {
        git.reference(&format!("refs/tags/{name}"), git.head().unwrap().target().unwrap(), false, "").map(drop).unwrap()
    };
    create_tag("v1.0.0");
    team.declare_app(&fleet, &format!("repo: '{}', semver: 1.x", team.repository.path().display()));
    let stages = "[{name: canary, clusters: {clusterNames: [canary]}}, {name: rest, approval: true}]";
    let metadata = format!("{{name: shop, namespace: {}}}", team.namespace);
    fleet.write_file(
        "rollout.yaml",
        format!("{{apiVersion: muster.dev/v1alpha1, kind: Rollout, metadata: {metadata}, spec: {{stages: {stages}}}}}"),
    );
    fleet.set_hub_flag("poll", "200ms");
    fleet.start(&[("canary", canary), ("main", main)]).await;
    team.wait_for_image(main, "web:1").await;
    let fleet_commit = fleet.get_status().await.commit;

    team.commit_image("web:3");
    create_tag("v2.0.0");
    let commit = team.commit_image("web:2");
    create_tag("v1.1.0");
    team.wait_for_image(canary, "web:2").await;
    let history = list_history_messages(&fleet).await;
    assert_eq!(history.len(), 3, "{history:?}");
    assert!(
        history.iter().any(|message| message.starts_with(&format!("v1.1.0@{commit:.8} Deploy web:2, from "))),
        "{history:?}"
    );

    fleet.hub = None;
    for directory in [team.repository.path(), &fleet.get_state_directory().join("builds")] {
        std::fs::remove_dir_all(directory).unwrap();
    }
    fleet.start_hub().await;
    let is_waiting = |status: &Status| status.rollouts.first().is_some_and(|rollout| rollout.approval.is_some());
    let status = wait_until("the approval gate", async || fleet.get_status().await, is_waiting).await;
    assert_eq!((status.commit, team.get_image(main).await), (fleet_commit, "web:1".into()));
    fleet.run_successfully("approve --all").await;
    team.wait_for_image(main, "web:2").await;
    assert_eq!(list_history_messages(&fleet).await, history);
}

#[tokio::test]
async fn a_version_that_would_reject_the_commit_is_rejected_by_itself() {
    let mut fleet = Fleet::new("rejected-version");
    let [base, team] = ["base", "shop"].map(|name| Team::new(&fleet, name));
    base.repository.write("kustomization.yaml", "resources: [web.yaml]").unwrap();
    base.repository.commit("Add a kustomization").unwrap();
    team.declare_app(&fleet, &format!("repo: '{}'", team.repository.path().display()));
    fleet.declare_clusters(["east"]);
    let resources = format!("clusters.yaml, {}.yaml, 'file://{}'", team.namespace, base.repository.path().display());
    fleet.write_file("kustomization.yaml", format!("resources: [{resources}]"));
    fleet.set_hub_flag("poll", "200ms");
    fleet.set_hub_flag("kustomize", muster_sandbox::programs::KUSTOMIZE.get_path().await.unwrap());
    fleet.start(&[]).await;
    let wait_for_publication = async |commit: String| {
        let is_published =
            async || list_history_messages(&fleet).await.iter().any(|message| message.starts_with(&commit[..8]));
        wait_until_equal("the source's publication", is_published, true).await;
    };
    wait_for_publication(team.commit_image("web:2")).await;

    base.repository.write("web.yaml", "kind: [").unwrap();
    let rejected_commit = base.repository.commit("Break it").unwrap();
    let get_history = async || fleet.run_successfully("history").await;
    wait_until("the rejection", get_history, |history| history.contains(&format!("{rejected_commit:.8} was rejected")))
        .await;
    wait_for_publication(team.commit_image("web:3")).await;
    fleet.declare_clusters(["east", "west"]);
    wait_for_publication(fleet.commit()).await;
    wait_for_publication(base.commit_image("web:2")).await;
}
