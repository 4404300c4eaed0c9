//! A change to every app, through a Rollout over the simulated fleet.

use crate::{
    fleet::{Fleet, HubCount},
    measure::{self, format_duration, print_heading, print_row},
    scale,
};

const ROLLOUT: &str = "apiVersion: muster.dev/v1alpha1
kind: Rollout
metadata: {name: all}
spec: {stages: [{name: all, atOnce: 10%}]}
";

pub async fn run() -> anyhow::Result<()> {
    let workload = scale::prepare_workload()?;
    let directory = tempfile::tempdir()?;
    let fleet = Fleet::start(workload, HubCount::One, directory.path()).await?;
    print_heading(
        &format!("A rollout of {} apps over {} simulated clusters", workload.apps, workload.clusters),
        &["", "muster", "Target"],
    );
    workload.write(fleet.repository.path())?;
    fleet.time_delivery().await?;
    let peak = || measure::read_peak_mib(fleet.hub.process()).map(|mib| format!("{mib} MiB"));
    print_row(&["Peak hub memory before it", &peak()?, ""]);
    fleet.repository.write("rollout.yaml", ROLLOUT)?;
    for app in 0..workload.apps {
        let (path, text) = workload.generate_app_file(app, "v2");
        fleet.repository.write(&path, text)?;
    }
    print_row(&["Every app changed, in ten batches", &format_duration(fleet.time_delivery().await?), ""]);
    print_row(&["Peak hub memory", &peak()?, "1,024 MiB"]);
    Ok(())
}
