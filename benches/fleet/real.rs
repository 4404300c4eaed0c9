//! The reference workload on real API servers, from the moment the branch moves until a watch sees the result.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures::future::try_join_all;
use muster_protocol::{agent::report::SyncState, api};
use muster_sandbox::{
    Hub, Process, Repository, Sandbox,
    workload::{self, Dialect, Workload},
};
use serde_json::{Value, json};

use crate::{
    baseline::Member,
    measure::{self, format_duration, get_median, print_heading, print_row},
};

pub const REFERENCE: Workload = Workload { clusters: 3, apps: 300, dialect: Dialect::Karmada };
const ROUNDS: usize = 3;
const SINGLE_CHANGES: usize = 25;
/// The pause before each change, so that the API servers are idle.
const IDLE_PAUSE: Duration = Duration::from_millis(150);

/// Fresh members, and a repository in which only the clusters are declared.
struct Bench {
    workload: Workload,
    members: Vec<Member>,
    repository: Repository,
    /// The hub and agents. Without them, objects are applied directly to the API servers.
    muster: Option<(Hub, Vec<Process>)>,
    directory: tempfile::TempDir,
    _etcd: tempfile::TempDir,
}

#[derive(Default)]
struct Times {
    first_sync: Vec<Duration>,
    all_apps: Vec<Duration>,
    one_app: Vec<Duration>,
    repairs: Vec<Duration>,
}

impl Bench {
    async fn new(workload: Workload) -> anyhow::Result<Self> {
        let directory = tempfile::tempdir()?;
        let _etcd = measure::create_fast_directory()?;
        let members = Member::start(&Sandbox::start(_etcd.path()).await?, workload.clusters).await?;
        let repository = Repository::init(directory.path().join("repo"))?;
        Workload { apps: 0, ..workload }.write(repository.path())?;
        repository.commit("Declare the clusters")?;
        Ok(Self { workload, members, repository, muster: None, directory, _etcd })
    }

    async fn start_muster(&mut self) -> anyhow::Result<()> {
        let hub = Hub::start(measure::get_program_path(), self.repository.path(), self.directory.path(), &[]).await?;
        let kubeconfigs: Vec<_> =
            self.members.iter().map(|member| (member.cluster.name(), member.cluster.kubeconfig())).collect();
        let agents =
            try_join_all(kubeconfigs.iter().map(|(name, path)| hub.start_agent(name, path, hub.address(), &[])))
                .await?;
        self.muster = Some((hub, agents));
        self.wait_until_synced().await
    }

    async fn wait_until_synced(&self) -> anyhow::Result<()> {
        if let Some((hub, _)) = &self.muster {
            let client = hub.create_client()?;
            let is_synced = |cluster: &api::ClusterStatus| cluster.sync == SyncState::Synced;
            let list_clusters = async || anyhow::Ok(client.get::<api::Status>(api::STATUS, &()).await?.clusters);
            measure::wait_until("the agents", async || {
                list_clusters().await.map(|clusters| !clusters.is_empty() && clusters.iter().all(is_synced))
            })
            .await?;
        }
        tokio::time::sleep(IDLE_PAUSE).await;
        Ok(())
    }

    fn render_bundles(&self) -> anyhow::Result<BTreeMap<String, Vec<Value>>> {
        let mut render = muster_sandbox::create_isolated_command(measure::get_program_path());
        let output = render.args(["render", "-o", "json"]).arg(self.repository.path()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Times the delivery of the work tree's changes, which are the objects for which `changed` is true.
    async fn time_delivery(&self, changed: impl Fn(&Value) -> bool) -> anyhow::Result<Duration> {
        let mut bundles = self.render_bundles()?;
        for objects in bundles.values_mut() {
            objects.retain(&changed);
        }
        let commit = self.repository.create_commit("A change")?;
        self.wait_until_synced().await?;
        let start = Instant::now();
        let arrivals = self.members.iter().map(|member| {
            let objects = &bundles[member.cluster.name()];
            let deployments = objects.iter().filter(|object| object["kind"] == "Deployment").count();
            let generation_sum = member.get_generation_sum() + deployments as i64;
            async move {
                if self.muster.is_none() {
                    member.apply(objects).await?;
                }
                member
                    .wait_until(|observed| {
                        observed.generations.len() == 3 * self.workload.apps
                            && observed.generation_sum >= generation_sum
                    })
                    .await
            }
        });
        let arrivals = try_join_all(arrivals.collect::<Vec<_>>());
        self.repository.move_branch(&commit)?;
        Ok(arrivals.await?.into_iter().max().unwrap_or(start) - start)
    }

    async fn time_first_sync(&self) -> anyhow::Result<Duration> {
        self.workload.write(self.repository.path())?;
        self.time_delivery(|_| true).await
    }

    async fn time_new_image(&self, apps: std::ops::Range<usize>, tag: &str) -> anyhow::Result<Duration> {
        for (path, text) in apps.clone().map(|app| self.workload.generate_app_file(app, tag)) {
            self.repository.write(&path, text)?;
        }
        let names: Vec<_> = apps.map(workload::format_app_name).collect();
        self.time_delivery(|object| {
            object["kind"] == "Deployment" && names.iter().any(|name| object["metadata"]["name"] == *name)
        })
        .await
    }

    async fn time_all(&self, times: &mut Times) -> anyhow::Result<()> {
        times.first_sync.push(self.time_first_sync().await?);
        times.all_apps.push(self.time_new_image(0..self.workload.apps, "v2").await?);
        for app in 0..SINGLE_CHANGES {
            times.one_app.push(self.time_new_image(app..app + 1, "v3").await?);
        }
        self.time_repairs(&mut times.repairs).await
    }

    /// Times each repair, from the start of a manual edit until the watch has observed both it and its repair. Without
    /// muster, the repair is sent as soon as the edit returns.
    async fn time_repairs(&self, times: &mut Vec<Duration>) -> anyhow::Result<()> {
        let member = &self.members[0];
        let objects = self.render_bundles()?.remove(member.cluster.name()).unwrap_or_default();
        for deployment in objects.iter().filter(|object| object["kind"] == "Deployment").take(SINGLE_CHANGES) {
            self.wait_until_synced().await?;
            let repaired = member.get_generation_sum() + 2;
            let start = Instant::now();
            member.edit_manually(deployment).await?;
            if self.muster.is_none() {
                member.apply(std::slice::from_ref(deployment)).await?;
            }
            times.push(member.wait_until(|observed| observed.generation_sum >= repaired).await? - start);
        }
        Ok(())
    }
}

pub async fn measure_latency() -> anyhow::Result<()> {
    let mut baseline = Times::default();
    let mut muster = Times::default();
    let mut hub_cpu = Duration::ZERO;
    let mut hub_memory = 0;
    let mut agent_memory = 0;
    for _ in 0..ROUNDS {
        Bench::new(REFERENCE).await?.time_all(&mut baseline).await?;
        let mut bench = Bench::new(REFERENCE).await?;
        bench.start_muster().await?;
        bench.time_all(&mut muster).await?;
        let Some((hub, agents)) = &bench.muster else { continue };
        hub_cpu = hub_cpu.max(measure::read_cpu_time(hub.process())?);
        hub_memory = hub_memory.max(measure::read_peak_mib(hub.process())?);
        agent_memory = agents
            .iter()
            .try_fold(agent_memory, |maximum, agent| measure::read_peak_mib(agent).map(|mib| mib.max(maximum)))?;
    }
    print_heading(
        &format!("On three real API servers, 2,700 objects (medians of {ROUNDS} rounds; CPU and memory are the worst)"),
        &["", "Floor", "muster", "Ratio", "Target"],
    );
    for (description, baseline, muster, target) in [
        ("First sync", baseline.first_sync, muster.first_sync, "1.25"),
        ("New image for all 300 apps", baseline.all_apps, muster.all_apps, "1.25"),
        ("New image for one app", baseline.one_app.clone(), muster.one_app, "1.8"),
        ("Drift repaired, against the floor for one app", baseline.one_app, muster.repairs.clone(), "0.6"),
        ("Drift repaired, against the edit and an apply in a row", baseline.repairs, muster.repairs, ""),
    ] {
        let baseline = get_median(baseline);
        let muster = get_median(muster);
        print_row(&[
            description,
            &format_duration(baseline),
            &format_duration(muster),
            &format!("{:.2}", muster.div_duration_f64(baseline)),
            target,
        ]);
    }
    print_row(&["Hub CPU for all of it", "", &format_duration(hub_cpu), "", "2 s"]);
    print_row(&["Hub memory", "", &format!("{hub_memory} MiB"), "", "50 MiB"]);
    print_row(&["Agent memory", "", &format!("{agent_memory} MiB"), "", "30 MiB"]);
    Ok(())
}

pub async fn measure_agent_memory() -> anyhow::Result<()> {
    const FOREIGN: usize = 2000;
    print_heading(
        &format!("One agent beside {FOREIGN} foreign pods and {FOREIGN} foreign Secrets of 8 KiB"),
        &["Objects", "First sync", "Peak memory", "Target", "Restart, until synced"],
    );
    for (apps, target) in [(300, "30 MiB"), (3000, "100 MiB")] {
        let mut bench = Bench::new(Workload { clusters: 1, apps, ..REFERENCE }).await?;
        let object = |kind, name: String| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}});
        bench.members[0].apply(&[object("ServiceAccount", "default".into())]).await?;
        let foreign = (0..FOREIGN).flat_map(|index| {
            let [mut pod, mut secret] = ["Pod", "Secret"].map(|kind| object(kind, format!("foreign-{index}")));
            pod["spec"] = json!({"nodeName": format!("node-{}", index / 100), "containers": [{"name": "main", "image": "foreign"}]});
            secret["stringData"] = json!({"value": "x".repeat(8192)});
            [pod, secret]
        });
        bench.members[0].apply(&foreign.collect::<Vec<_>>()).await?;
        bench.start_muster().await?;
        let first_sync = bench.time_first_sync().await?;
        bench.wait_until_synced().await?;
        let (cluster, Some((hub, agents))) = (&bench.members[0].cluster, &mut bench.muster) else { continue };
        let peak = measure::read_peak_mib(&agents[0])?;
        agents[0].terminate().await;
        // A restarted hub has no reports from the old agent, so only the new one can make the cluster synced.
        hub.restart().await?;
        let start = Instant::now();
        agents[0] = hub.start_agent(cluster.name(), &cluster.kubeconfig(), hub.address(), &[]).await?;
        bench.wait_until_synced().await?;
        let restart = start.elapsed() - IDLE_PAUSE;
        let peak = bench
            .muster
            .iter()
            .try_fold(peak, |peak, (_, agents)| measure::read_peak_mib(&agents[0]).map(|mib| mib.max(peak)))?;
        print_row(&[
            &(3 * apps).to_string(),
            &format_duration(first_sync),
            &format!("{peak} MiB"),
            target,
            &format_duration(restart),
        ]);
    }
    Ok(())
}
