//! A restore keeps each cluster at the versions of the sources that it runs, although the backup lacks them.

use std::fs;

use muster_protocol::api::Status;
use muster_sandbox::{Cluster, LinkState, Proxy};

use super::Team;
use crate::support::{Fleet, Kubectl, clusters, servers::GitDaemon, wait_until};

const STAGED_CLUSTERS: [&str; 2] = ["canary", "main"];

/// A fleet in the middle of two rollouts, with a backup from before any of its sources changed.
struct Scenario {
    fleet: Fleet,
    /// `canary`, `main`, and `other`, which runs neither staged App.
    clusters: [&'static Cluster; 3],
    /// Follows a branch, under a Rollout.
    shop: Team,
    /// Has a tag that the fleet repository changes, under a Rollout.
    news: Team,
    /// Has a broken head.
    blog: Team,
    /// On every cluster. It is the only source that is not behind `proxy`.
    marker: Team,
    marker_count: u32,
    proxy: Proxy,
    _daemon: GitDaemon,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    /// The outdated backup is restored.
    Changes,
    /// Likewise, and the hub's copies of the sources are deleted.
    ChangesAndCache,
    DatabaseAndCache,
}

fn select_clusters(fleet: &Fleet, team: &Team, names: &str) {
    let clusters = format!("spec: {{clusters: {{clusterNames: [{names}]}}, ");
    fleet.edit_file(&format!("{}.yaml", team.namespace), "spec: {", &clusters);
}

fn write_rollout(fleet: &Fleet, team: &Team) {
    let stages = "[{name: canary, clusters: {clusterNames: [canary]}}, {name: rest, approval: true}]";
    let metadata = format!("{{name: staged, namespace: {}}}", team.namespace);
    fleet.write_file(
        &format!("{}-rollout.yaml", team.namespace),
        format!("{{apiVersion: muster.dev/v1alpha1, kind: Rollout, metadata: {metadata}, spec: {{stages: {stages}}}}}"),
    );
}

fn create_tag(team: &Team, name: &str) {
    let git = git2::Repository::open(team.repository.path()).unwrap();
    git.reference(&format!("refs/tags/{name}"), git.head().unwrap().target().unwrap(), false, "").unwrap();
}

impl Scenario {
    async fn start(name: &str) -> Self {
        let mut fleet = Fleet::new(name);
        let clusters = clusters::get_all_shared().await;
        let [canary, main, other] = clusters;
        let [shop, news, blog, marker] = ["shop", "news", "blog", "marker"].map(|name| Team::new(&fleet, name));
        let daemon = GitDaemon::start(&fleet.directory).await;
        let proxy = Proxy::start(daemon.address).unwrap();
        create_tag(&news, "v1");
        shop.declare_app(&fleet, &format!("repo: 'git://{}/shop'", proxy.address()));
        news.declare_app(&fleet, &format!("repo: 'git://{}/news', tag: v1", proxy.address()));
        blog.declare_app(&fleet, &format!("repo: 'git://{}/blog'", proxy.address()));
        marker.declare_app(&fleet, &format!("repo: 'git://{}/marker'", daemon.address));
        for team in [&shop, &news] {
            select_clusters(&fleet, team, "canary, main");
            write_rollout(&fleet, team);
        }
        select_clusters(&fleet, &blog, "main");
        for (flag, value) in [("poll", "200ms"), ("git-timeout", "10m"), ("failover-after", "6s")] {
            fleet.set_hub_flag(flag, value);
        }
        fleet.start(&[("canary", canary), ("main", main), ("other", other)]).await;
        let scenario = Self { fleet, clusters, shop, news, blog, marker, marker_count: 1, proxy, _daemon: daemon };
        scenario.approve_until_deployed(1).await;
        scenario.blog.wait_for_image(main, "web:1").await;
        scenario.run_backup_command("backup").await;

        scenario.blog.commit_image("web:2");
        scenario.release_version(2).await;
        scenario.approve_until_deployed(2).await;
        scenario.blog.wait_for_image(main, "web:2").await;
        scenario.blog.repository.write("web.yaml", "kind: [").unwrap();
        scenario.blog.repository.commit("Break it").unwrap();
        scenario.fleet.wait_for_hub_error("stays at its last good output").await;
        scenario.release_version(3).await;
        scenario.wait_for_gates().await;
        scenario
    }

    /// Changes both staged Apps to `version`, and waits until the canary has it.
    async fn release_version(&self, version: u32) {
        let image = format!("web:{version}");
        self.shop.commit_image(&image);
        self.news.commit_image(&image);
        create_tag(&self.news, &format!("v{version}"));
        let tags = [version - 1, version].map(|version| format!("tag: v{version}"));
        self.fleet.edit_file(&format!("{}.yaml", self.news.namespace), &tags[0], &tags[1]);
        self.fleet.commit();
        for team in [&self.shop, &self.news] {
            team.wait_for_image(self.clusters[0], &image).await;
        }
    }

    async fn approve_until_deployed(&self, version: u32) {
        let poll = async || {
            self.fleet.run_command("approve --all").await;
            let images = [self.shop.get_image(self.clusters[1]).await, self.news.get_image(self.clusters[1]).await];
            (images, self.fleet.get_status().await.rollouts.len())
        };
        let expected = format!("web:{version}");
        wait_until("the end of the rollouts", poll, |(images, rollout_count)| {
            *rollout_count == 0 && images.iter().all(|image| *image == expected)
        })
        .await;
    }

    async fn wait_for_gates(&self) {
        let are_waiting =
            |status: &Status| status.rollouts.iter().filter(|rollout| rollout.approval.is_some()).count() == 2;
        wait_until("both approval gates", async || self.fleet.get_status().await, are_waiting).await;
    }

    async fn run_backup_command(&self, command: &str) {
        let [file, state] = [self.fleet.directory.join("backup"), self.fleet.get_state_directory()];
        self.fleet.run_successfully(&format!("{command} {} --state {}", file.display(), state.display())).await;
    }

    /// Restarts the hub after `loss`, and approves the recovery.
    async fn recover_from(&mut self, loss: Loss) {
        self.fleet.hub = None;
        let state_directory = self.fleet.get_state_directory();
        if loss != Loss::Changes {
            fs::remove_dir_all(state_directory.join("builds")).unwrap();
        }
        if loss == Loss::DatabaseAndCache {
            for file in ["hub.db", "hub.db-wal", "hub.db-shm"] {
                _ = fs::remove_file(state_directory.join(file));
            }
        } else {
            self.run_backup_command("restore --replace").await;
        }
        self.fleet.start_hub().await;
        self.fleet.wait_for_hub_error("muster approve").await;
        self.fleet.run_successfully("approve --all").await;
    }

    /// Returns once each of `clusters` has applied a bundle that was made after this call.
    async fn deliver_marker(&mut self, clusters: &[&Cluster]) {
        self.marker_count += 1;
        let image = format!("web:{}", self.marker_count);
        self.marker.commit_image(&image);
        for cluster in clusters {
            // The approval requests say why a cluster gets no bundle, if the wait times out.
            let poll = async || (self.marker.get_image(cluster).await, self.fleet.run_json("approve").await);
            wait_until(&format!("the marker {image}"), poll, |(actual, _)| *actual == image).await;
        }
    }

    /// Lists the UID and generation of each Deployment but the marker. Any write to a spec or deletion changes them.
    async fn list_generations(&self) -> Vec<String> {
        let [canary, main, _] = self.clusters;
        let mut generations = Vec::new();
        for (team, cluster) in
            [(&self.shop, canary), (&self.shop, main), (&self.news, canary), (&self.news, main), (&self.blog, main)]
        {
            let metadata = &cluster.get_object("Deployment", &team.namespace, "web").await["metadata"];
            generations.push(format!("{} {} {}", team.namespace, metadata["uid"], metadata["generation"]));
        }
        generations
    }

    /// Waits until each of `clusters` has an approval request that contains `text`.
    async fn wait_for_blockers(&self, clusters: &[&str], text: &str) {
        let has_blockers = |approvals: &serde_json::Value| {
            clusters.iter().all(|cluster| {
                let mut approvals = approvals.as_array().unwrap().iter();
                approvals.any(|approval| approval["cluster"] == *cluster && approval.to_string().contains(text))
            })
        };
        wait_until(text, async || self.fleet.run_json("approve").await, has_blockers).await;
    }
}

#[tokio::test]
async fn rollouts_and_a_last_good_output_survive_a_restore_with_the_host_up_or_down() {
    let mut scenario = Scenario::start("restored-sources").await;
    let clusters @ [canary, main, other] = scenario.clusters;
    let expected = scenario.list_generations().await;
    for (loss, link) in [
        (Loss::ChangesAndCache, LinkState::Open),
        (Loss::Changes, LinkState::Blackholed),
        (Loss::DatabaseAndCache, LinkState::Open),
    ] {
        scenario.proxy.set_state(link);
        scenario.recover_from(loss).await;
        scenario.deliver_marker(&clusters).await;
        scenario.wait_for_gates().await;
        assert_eq!(scenario.list_generations().await, expected, "after {loss:?} with the link {link:?}");
    }

    // Nothing has the versions that two clusters run. Only those wait, and only until the host is back.
    for loss in [Loss::ChangesAndCache, Loss::DatabaseAndCache] {
        scenario.proxy.set_state(LinkState::Cut);
        scenario.recover_from(loss).await;
        scenario.deliver_marker(&[other]).await;
        scenario.wait_for_blockers(&STAGED_CLUSTERS, &format!("of git://{}/", scenario.proxy.address())).await;
        scenario.proxy.restore();
        scenario.deliver_marker(&clusters).await;
        scenario.wait_for_gates().await;
        assert_eq!(scenario.list_generations().await, expected, "after {loss:?} without any copy");
    }

    // A push while the hub is down passes the stages too.
    scenario.fleet.hub = None;
    scenario.shop.commit_image("web:4");
    scenario.recover_from(Loss::ChangesAndCache).await;
    scenario.shop.wait_for_image(canary, "web:4").await;
    scenario.deliver_marker(&clusters).await;
    scenario.wait_for_gates().await;
    assert_eq!(scenario.list_generations().await[1..], expected[1..]);
    scenario.fleet.run_successfully("approve --all").await;
    scenario.shop.wait_for_image(main, "web:4").await;
}

#[tokio::test]
async fn clusters_that_return_after_a_restore_keep_the_versions_that_no_other_cluster_has() {
    let mut scenario = Scenario::start("late-sources").await;
    let clusters @ [_, _, other] = scenario.clusters;
    let expected = scenario.list_generations().await;
    for loss in [Loss::ChangesAndCache, Loss::DatabaseAndCache] {
        for name in STAGED_CLUSTERS {
            scenario.fleet.kill_agent(name);
        }
        // The newest bundle is that of a cluster which uses none of the other sources.
        scenario.deliver_marker(&[other]).await;
        scenario.recover_from(loss).await;
        scenario.deliver_marker(&[other]).await;
        for name in STAGED_CLUSTERS {
            scenario.fleet.start_agent(name);
        }
        scenario.deliver_marker(&clusters).await;
        scenario.wait_for_gates().await;
        assert_eq!(scenario.list_generations().await, expected, "after {loss:?}");
    }
}
