//! `muster check` on Apps that are half overlays and half charts: with a cold cache, with a warm cache, and after
//! a change to one App.

use std::time::Instant;

use anyhow::ensure;
use muster_sandbox::{Repository, programs};

use crate::measure::{self, format_duration, get_median, print_heading, print_row};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/apps");
const OVERLAY: [&str; 4] = [
    "web/base/kustomization.yaml",
    "web/base/deployment.yaml",
    "web/base/service.yaml",
    "web/overlays/staging/kustomization.yaml",
];
const CHART: [&str; 4] = [
    "charts/api/Chart.yaml",
    "charts/api/values.yaml",
    "charts/api/templates/deployment.yaml",
    "charts/api/templates/migrate.yaml",
];

pub async fn run() -> anyhow::Result<()> {
    let helm = programs::HELM.get_path().await?;
    let kustomize = programs::KUSTOMIZE.get_path().await?;
    let read_example = |file: &str| std::fs::read_to_string(format!("{EXAMPLE}/{file}"));
    print_heading("Apps", &["Apps", "Cold", "Nothing changed", "One overlay changed", "One chart changed"]);
    for apps in [100, 1000] {
        let directory = tempfile::tempdir()?;
        let cache = tempfile::tempdir()?;
        let repository = Repository::init(directory.path())?;
        repository.write("clusters.yaml", read_example("clusters.yaml")?)?;
        for app in 0..apps {
            let (files, path) = if app % 2 == 0 { (OVERLAY, "web/overlays/staging") } else { (CHART, "charts/api") };
            for file in files {
                repository.write(&format!("{app}/{file}"), read_example(file)?)?;
            }
            let rest = format!("metadata: {{name: app-{app}}}\nspec: {{path: {app}/{path}, namespace: team-{app}}}");
            repository
                .write(&format!("{app}/app.yaml"), format!("apiVersion: muster.dev/v1alpha1\nkind: App\n{rest}\n"))?;
        }
        let check = || {
            let mut command = muster_sandbox::create_isolated_command(measure::get_program_path());
            command.env("MUSTER_HELM", &helm).env("MUSTER_KUSTOMIZE", &kustomize).env("XDG_CACHE_HOME", cache.path());
            let start = Instant::now();
            let output = command.arg("check").current_dir(&directory).output()?;
            ensure!(output.status.success(), "muster check: {:.2000}", String::from_utf8_lossy(&output.stderr));
            Ok(start.elapsed())
        };
        let time_after_change = |app: usize, file: &str| {
            let round = |round| {
                repository
                    .write(&format!("{app}/{file}"), read_example(file)?.replace("1.2", &format!("{round}.2")))?;
                check()
            };
            (2..5).map(round).collect::<anyhow::Result<_>>().map(get_median)
        };
        let cold = check()?;
        let warm = get_median(vec![check()?, check()?, check()?]);
        let times =
            [cold, warm, time_after_change(0, OVERLAY[3])?, time_after_change(1, CHART[1])?].map(format_duration);
        print_row(&[&apps.to_string(), &times[0], &times[1], &times[2], &times[3]]);
    }
    Ok(())
}
