//! A simulated fleet through deliveries, an idle period, a lost cluster and a restart of the hub.

use std::time::{Duration, Instant};

use anyhow::Context;
use muster_protocol::{Timestamp, api};
use muster_sandbox::workload::{self, Dialect, Workload};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{
    fleet::{Fleet, HubCount},
    measure::{self, Column, format_duration, get_median, wait_until},
    pages,
};

const FEW_APPS: usize = 50;
const REPEATS: usize = 5;
/// As long as a long poll, so that each agent renews its own once.
const IDLE_PERIOD: Duration = muster_protocol::wire::LONG_POLL_TIMEOUT;

fn get_numeric_variable(name: &str, default: usize) -> anyhow::Result<usize> {
    std::env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("{name} must be an integer")))
}

/// Returns the configured workload, and raises the open file limit to allow a connection per agent.
pub fn prepare_workload() -> anyhow::Result<Workload> {
    let (_, max_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, max_files, max_files)?;
    Ok(Workload {
        clusters: get_numeric_variable("CLUSTERS", 5000)?,
        apps: get_numeric_variable("APPS", 1000)?,
        dialect: Dialect::Karmada,
    })
}

pub async fn run() -> anyhow::Result<()> {
    let full = prepare_workload()?;
    if std::env::var_os("KEEP").is_some() {
        return run_until_interrupted(full).await;
    }
    let tenth = Workload { clusters: full.clusters.div_ceil(10), ..full };
    let mut measured = Vec::new();
    for (workload, hubs) in [(tenth, HubCount::One), (full, HubCount::One), (full, HubCount::Two)] {
        let directory = tempfile::tempdir()?;
        let mut run = Run { fleet: Fleet::start(workload, hubs, directory.path()).await?, column: Column::default() };
        run.measure_all().await?;
        let name = format!("{} clusters{}", workload.clusters, if hubs == HubCount::Two { ", two hubs" } else { "" });
        measured.push((name, [run.column, pages::measure_pages(&run.fleet).await?]));
    }
    let titles =
        [&format!("{} apps, with simulated agents that apply nothing", full.apps), "Pages, lists and commands"];
    for (index, title) in titles.into_iter().enumerate() {
        measure::print_table(
            title,
            &measured.iter().map(|(name, columns)| (name.clone(), &columns[index])).collect::<Vec<_>>(),
        );
    }
    Ok(())
}

async fn run_until_interrupted(workload: Workload) -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let fleet = Fleet::start(workload, HubCount::One, directory.path()).await?;
    workload.write(fleet.repository.path())?;
    fleet.time_delivery().await?;
    pages::inject_drift_and_failures(&fleet).await?;
    println!("MUSTER_CONFIG={}\nrepository: {}", fleet.hub.admin_file().display(), fleet.repository.path().display());
    Ok(tokio::signal::ctrl_c().await?)
}

struct Run {
    fleet: Fleet,
    column: Column,
}

impl Run {
    async fn measure_all(&mut self) -> anyhow::Result<()> {
        self.measure_first_delivery().await?;
        let plan = crate::commands::time_command(&["check"], self.fleet.repository.path()).await?;
        self.column.add("Cold plan (`muster check`)", plan, "3 s");
        self.measure_changes().await?;
        self.measure_failover().await?;
        let peak = measure::read_peak_mib(self.fleet.hub.process())?;
        self.measure_restart().await?;
        let peak = peak.max(measure::read_peak_mib(self.fleet.hub.process())?);
        self.column.add("Peak hub memory", format!("{peak} MiB"), "1,024 MiB");
        if let Some(standby) = &self.fleet.standby {
            self.column.add(
                "Peak memory of the other hub",
                format!("{} MiB", measure::read_peak_mib(standby.process())?),
                "",
            );
        }
        Ok(())
    }

    async fn measure_first_delivery(&mut self) -> anyhow::Result<()> {
        let Self { fleet, column } = self;
        let few = Workload { apps: FEW_APPS.min(fleet.workload.apps), ..fleet.workload };
        few.write(fleet.repository.path())?;
        column.add(
            format!("First delivery of {} apps", few.apps),
            format_duration(fleet.time_delivery().await?),
            "15 s",
        );
        if few.apps < fleet.workload.apps {
            fleet.workload.write(fleet.repository.path())?;
            column.add("First delivery of the other apps", format_duration(fleet.time_delivery().await?), "");
        }
        Ok(())
    }

    async fn measure_changes(&mut self) -> anyhow::Result<()> {
        let Self { fleet, column } = self;
        let mut one_app = Vec::new();
        let mut no_op_times = Vec::new();
        for app in 0..REPEATS {
            let (path, text) = fleet.workload.generate_app_file(app % fleet.workload.apps, &format!("v{}", app + 2));
            fleet.repository.write(&path, text)?;
            one_app.push(fleet.time_delivery().await?);
        }
        column.add("One app changed, until the last agent has it", format_duration(get_median(one_app)), "2 s");
        let updates = || fleet.list_agent_stats().map(|stats| stats.update_count).sum::<u32>();
        let before = updates();
        for round in 0..REPEATS {
            let (path, text) = fleet.workload.generate_app_file(fleet.workload.apps - 1, "v1");
            fleet.repository.write(&path, format!("{text}# Remark {round}\n"))?;
            let commit = fleet.repository.create_commit("A remark")?;
            let start = Instant::now();
            fleet.repository.move_branch(&commit)?;
            measure::wait_until_published(&fleet.admin, &commit).await?;
            no_op_times.push(start.elapsed());
        }
        let cpu = measure::read_cpu_time(fleet.hub.process())?;
        tokio::time::sleep(IDLE_PERIOD).await;
        let load = (measure::read_cpu_time(fleet.hub.process())? - cpu).div_duration_f64(IDLE_PERIOD);
        let no_op_result = format!("{}, {} updates sent", format_duration(get_median(no_op_times)), updates() - before);
        column.add("A commit that changes no bundle", no_op_result, "50 ms, none");
        column.add("At rest", format!("{:.1}% of a core", load * 100.0), "10%");
        Ok(())
    }

    async fn measure_failover(&mut self) -> anyhow::Result<()> {
        let Self { fleet, column } = self;
        fleet.agents.remove(0).stop();
        let start = Instant::now();
        let started = Timestamp::now();
        let query =
            api::HistoryQuery { cluster: Some(workload::format_cluster_name(0)), limit: Some(1), ..Default::default() };
        let mut decided = None;
        wait_until("the failover", async || {
            let page: api::Page<api::HistoryEvent> = fleet.admin.get(api::HISTORY, &query).await?;
            decided = page.items.iter().find(|record| record.topic == api::Topic::Failover).map(|record| record.at);
            Ok(decided.is_some())
        })
        .await?;
        fleet.wait_for_reports_after(Some(Instant::now())).await?;
        let decided = start + decided.unwrap_or(started).duration_since(started).unsigned_abs();
        let arrivals: Vec<_> =
            fleet.list_agent_stats().filter_map(|stats| stats.updated_at).filter(|at| *at > decided).collect();
        let last = arrivals.iter().max().context("no agent received an update after the failover")?;
        let result = format!("{} ({} agents)", format_duration(*last - decided), arrivals.len());
        column.add("One cluster lost: from the decision to the last agent", result, "2 s");
        Ok(())
    }

    async fn measure_restart(&mut self) -> anyhow::Result<()> {
        let Self { fleet, column } = self;
        let received = |fleet: &Fleet| fleet.list_agent_stats().map(|stats| stats.objects_received).sum::<usize>();
        let before = received(fleet);
        let start = Instant::now();
        fleet.hub.restart().await?;
        let has_published =
            async || Ok(fleet.admin.get::<api::Status>(api::STATUS, &[("limit", 1)]).await?.commit.is_some());
        wait_until("the hub's first publication", has_published).await?;
        fleet.wait_for_reports_after(Some(start)).await?;
        let result = format!("{}, {} objects sent again", format_duration(start.elapsed()), received(fleet) - before);
        column.add("Hub restarted, until all are back", result, "20 s, none");
        Ok(())
    }
}
