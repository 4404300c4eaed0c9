//! `muster wait`.

use std::{process::ExitCode, time::Duration};

use muster_manifests::escape_controls;
use muster_protocol::{
    api::{self, CommitProgress, CommitStage},
    parse_duration,
};
use tokio::time::Instant;

use crate::{
    connection::{Connection, FilterArguments, is_transient},
    output::Output,
};

/// The minimum interval between progress lines, which keeps CI logs short.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// The arguments of `muster wait`.
#[derive(clap::Args)]
pub struct Wait {
    /// A commit of the fleet repository or of a source: its hash, an OCI digest, or a revision of the repository in the
    /// working directory, such as HEAD [default: the newest commit and sources that the hub has fetched]
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// Stop waiting after this long, with exit status 1
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    scope: FilterArguments,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    hub: Connection,
}

impl Wait {
    /// Polls the commit's progress. Exits with 1 if the commit is rejected, its rollout fails, or `--timeout` elapses.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let api::Filter { cluster, selector, namespace, .. } = self.scope.to_filter();
        let commit = self.commit.as_deref().map(resolve_revision).transpose()?;
        let hub = self.hub.create_client()?;
        let query = api::ProgressQuery { commit, cluster, selector, namespace };
        let start = Instant::now();
        let mut last_response = Err(anyhow::anyhow!("the hub did not respond within --timeout"));
        let mut printed_line = String::new();
        let mut last_printed_at = None::<Instant>;
        let poll = async {
            loop {
                let response = hub.get::<CommitProgress>(api::PROGRESS, &query).await;
                let line =
                    response.as_ref().map_or_else(ToString::to_string, |progress| format_summary(progress, &query));
                // Transient errors are retried. If no request ever succeeds, the last error is returned.
                let should_continue = match &response {
                    Ok(progress) => {
                        !matches!(progress.stage, CommitStage::Done | CommitStage::Rejected | CommitStage::Halted)
                    }
                    Err(error) => is_transient(error),
                };
                if response.is_ok() || last_response.is_err() || !should_continue {
                    last_response = response.map_err(Into::into);
                }
                if !should_continue {
                    return;
                }
                if line != printed_line && last_printed_at.is_none_or(|time| time.elapsed() >= PROGRESS_INTERVAL) {
                    eprintln!("{}", escape_controls(&line));
                    printed_line = line;
                    last_printed_at = Some(Instant::now());
                }
                tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_secs(1)))
                    .await;
            }
        };
        let timed_out = tokio::time::timeout(self.timeout, poll).await.is_err();
        let progress = last_response?;
        self.output.print(&progress, |progress| {
            let conclusion =
                format!("{}{}", if timed_out { "timed out: " } else { "" }, format_summary(progress, &query));
            let others = progress.waiting.iter().skip(1).map(|reason| format!("  {reason}"));
            let mut lines: Vec<_> = [conclusion].into_iter().chain(others).collect();
            if progress.held > 0 {
                lines.push(format!("removals that wait for `muster approve`: {}", progress.held));
            }
            lines
        })?;
        Ok(if progress.stage == CommitStage::Done { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Resolves `revision` to a commit hash. A hash that the local repository lacks is returned as is, for the hub.
fn resolve_revision(revision: &str) -> anyhow::Result<String> {
    let local = git2::Repository::open_from_env()
        .and_then(|repository| Ok(repository.revparse_single(revision)?.peel_to_commit()?.id().to_string()));
    let digits = revision.strip_prefix("sha256:").unwrap_or(revision);
    let is_hash = digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    match local {
        Ok(hash) => Ok(hash),
        Err(_) if is_hash => Ok(revision.into()),
        Err(_) => anyhow::bail!("{revision:?} is neither a hash nor a revision of the repository in this directory"),
    }
}

fn format_summary(progress: &CommitProgress, query: &api::ProgressQuery) -> String {
    let CommitProgress { clusters, ready, .. } = progress;
    let commit =
        progress.source.clone().unwrap_or_else(|| format!("{:.8}", progress.commit.as_deref().unwrap_or_default()));
    let error = progress.error.as_deref().unwrap_or_default();
    match progress.stage {
        CommitStage::Rejected => error.into(),
        CommitStage::Unpublished if progress.reason == api::FleetReason::SourcePending => {
            format!("waiting for a source: {error}")
        }
        CommitStage::Unpublished => {
            let cause = if error.is_empty() { String::new() } else { format!(": {error}") };
            let awaited = query
                .commit
                .as_ref()
                .map_or("the newest commit".into(), |commit| format!("{:.8}", commit.trim_start_matches("sha256:")));
            format!("the hub has not published {awaited}{cause}")
        }
        CommitStage::Done | CommitStage::Rolling | CommitStage::Halted => {
            let first = progress.waiting.first().map(|reason| format!("; {reason}")).unwrap_or_default();
            format!("{ready} of {clusters} clusters run {commit} and are healthy{first}")
        }
    }
}
