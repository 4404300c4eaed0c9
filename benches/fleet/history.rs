//! A hub that fetches the reference workload, with a long history behind it, from `git daemon` on loopback.

use std::{fmt::Write, fs, path::Path, process::Command, time::Instant};

use muster_protocol::api;
use muster_sandbox::{Hub, Process, Repository, reserve_port};

use crate::{
    measure::{self, Column, format_duration, get_median},
    real::REFERENCE,
};

const REPEATS: usize = 9;
const SECRET: &str = "benchmark";

pub async fn run() -> anyhow::Result<()> {
    let typical = measure_history(5000).await?;
    let long = measure_history(50_000).await?;
    measure::print_table(
        "300 apps with a long history",
        &[("5,000 commits".into(), &typical), ("50,000 commits".into(), &long)],
    );
    Ok(())
}

/// Creates `commits` commits that each change one app's image. Returns the root commit.
fn generate_history(repository: &Repository, commits: usize, stream_path: &Path) -> anyhow::Result<String> {
    REFERENCE.write(repository.path())?;
    let first = repository.commit("The fleet")?;
    let mut stream = String::new();
    writeln!(stream, "reset refs/heads/main\nfrom {first}")?;
    for number in 0..commits {
        let (path, text) = REFERENCE.generate_app_file(number % REFERENCE.apps, &format!("v{number}"));
        let committer = format!("committer muster <sandbox@example.com> {} +0000", 1_700_000_000 + number);
        writeln!(
            stream,
            "commit refs/heads/main\n{committer}\ndata 0\nM 100644 inline {path}\ndata {}\n{text}",
            text.len()
        )?;
    }
    fs::write(stream_path, stream)?;
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        measure::run_successfully(
            git.args(arguments).current_dir(repository.path()).stdin(fs::File::open(stream_path)?),
        )
    };
    let steps: [&[_]; 3] = [&["fast-import", "--quiet"], &["reset", "--hard"], &["gc", "--quiet"]];
    steps.into_iter().try_for_each(git).map(|()| first)
}

async fn measure_history(commits: usize) -> anyhow::Result<Column> {
    let temporary_directory = tempfile::tempdir()?;
    let mut column = Column::default();
    let directory = temporary_directory.path();
    let port = reserve_port();
    let repository = Repository::init(directory.join("repo"))?;
    let secret = directory.join("secret");
    let first = generate_history(&repository, commits, &directory.join("history"))?;
    let head = repository.commit("The head")?;
    let mut daemon = Command::new("git");
    daemon.args(["daemon", "--export-all", "--listen=127.0.0.1", &format!("--port={port}")]);
    let daemon = Process::spawn(daemon.arg(format!("--base-path={}", directory.display())), directory.join("git.log"))?;
    daemon.wait_until(async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await?;
    fs::write(&secret, SECRET)?;

    let url = format!("git://127.0.0.1:{port}/repo");
    let start = Instant::now();
    let flags = ["--webhook-secret-file", &secret.to_string_lossy()];
    let mut hub = Hub::start(measure::get_program_path(), url.as_ref(), directory, &flags).await?;
    let admin = hub.create_client()?;
    let http = hub.create_http_client()?;
    let webhook = format!("{}/v1/webhook", hub.read_config()?.hub);
    measure::wait_until_published(&admin, &head).await?;
    column.add("First start, until published", format_duration(start.elapsed()), "");

    let mut times = Vec::new();
    for app in 0..REPEATS {
        let (path, text) = REFERENCE.generate_app_file(app, "new");
        repository.write(&path, text)?;
        let commit = repository.commit("A change")?;
        let start = Instant::now();
        http.post(&webhook).header("x-gitlab-token", SECRET).send().await?.error_for_status()?;
        measure::wait_until_published(&admin, &commit).await?;
        times.push(start.elapsed());
    }
    column.add("One app changed, from the webhook until published", format_duration(get_median(times)), "");
    for (description, commit) in [("a recent commit", &head), ("the first commit", &first)] {
        let get_progress =
            async || Ok(admin.get::<api::CommitProgress>(api::PROGRESS, &[("commit", commit)]).await.map(drop)?);
        column.add(format!("`/v1/progress` for {description}"), measure::measure_median(3, get_progress).await?, "");
    }
    let diff = crate::commands::time_command(&["diff", "--base", &first], repository.path()).await?;
    column.add("`muster diff` against the first commit", diff, "");
    column.add("Peak hub memory", format!("{} MiB", measure::read_peak_mib(hub.process())?), "");

    let start = Instant::now();
    hub.restart().await?;
    let has_published = async || Ok(admin.get::<api::Status>(api::STATUS, &()).await?.commit.is_some());
    measure::wait_until("the publication", has_published).await?;
    column.add("Restart, until published", format_duration(start.elapsed()), "");
    Ok(column)
}
