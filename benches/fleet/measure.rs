//! Measurement of other processes' time and memory, and printing of tables.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use muster_protocol::{api, client::Client};
use muster_sandbox::Process;

pub fn get_program_path() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_muster"))
}

/// Creates a directory on tmpfs if that has enough space, because other tools were measured with etcd in memory.
pub fn create_fast_directory() -> anyhow::Result<tempfile::TempDir> {
    let has_space = nix::sys::statvfs::statvfs("/dev/shm")
        .is_ok_and(|stats| stats.blocks_available() * stats.fragment_size() > 2 << 30);
    Ok(if has_space { tempfile::tempdir_in("/dev/shm")? } else { tempfile::tempdir()? })
}

/// Returns the peak resident memory in MiB, including the executable's pages.
pub fn read_peak_mib(process: &Process) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()?.div_ceil(1024))
}

pub fn read_cpu_time(process: &Process) -> anyhow::Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid()))?;
    let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

pub fn get_median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.1 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

pub fn print_heading(title: &str, columns: &[&str]) {
    println!("\n## {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn print_row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// One column of a table. Each row has a description, the measured value, and the target.
#[derive(Default)]
pub struct Column(Vec<(String, String, &'static str)>);

impl Column {
    pub fn add(&mut self, description: impl Into<String>, value: String, target: &'static str) {
        self.0.push((description.into(), value, target));
    }
}

/// Prints a table with the rows of the longest column.
pub fn print_table(title: &str, columns: &[(String, &Column)]) {
    let names = columns.iter().map(|(name, _)| name.as_str());
    print_heading(title, &[""].into_iter().chain(names).chain(["Target"]).collect::<Vec<_>>());
    for (description, _, target) in
        columns.iter().map(|(_, column)| &column.0).max_by_key(|rows| rows.len()).into_iter().flatten()
    {
        let values = columns
            .iter()
            .map(|(_, column)| column.0.iter().find(|cell| cell.0 == *description).map_or("", |cell| &cell.1));
        print_row(&[description.as_str()].into_iter().chain(values).chain([*target]).collect::<Vec<_>>());
    }
}

/// Runs `work` `repeats` times, and formats the median duration.
pub async fn measure_median(
    repeats: usize,
    mut work: impl AsyncFnMut() -> anyhow::Result<()>,
) -> anyhow::Result<String> {
    let mut times = Vec::new();
    for _ in 0..repeats {
        let start = Instant::now();
        work().await?;
        times.push(start.elapsed());
    }
    Ok(format_duration(get_median(times)))
}

/// Runs `command` to success, discarding its output. Simulated agents keep running on the runtime's other threads.
pub fn run_successfully(command: &mut Command) -> anyhow::Result<()> {
    let output = command.stdout(Stdio::null()).output()?;
    ensure!(output.status.success(), "{command:?}: {:.2000}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

pub async fn wait_until_published(admin: &Client, commit: &str) -> anyhow::Result<()> {
    let newest = api::HistoryQuery { limit: Some(1), ..Default::default() };
    let mentions_commit =
        |page: api::Page<api::HistoryEvent>| page.items.iter().any(|entry| entry.message.starts_with(&commit[..8]));
    wait_until("the commit", async || Ok(mentions_commit(admin.get(api::HISTORY, &newest).await?))).await
}

/// Polls until `predicate` is true. The interval is 2% of the elapsed time, from 2 to 200 ms.
pub async fn wait_until(
    description: &str,
    mut predicate: impl AsyncFnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while !predicate().await? {
        ensure!(start.elapsed() < Duration::from_secs(900), "timed out waiting for {description}");
        tokio::time::sleep((start.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(200))).await;
    }
    Ok(())
}
