//! Reports the state of the newest commit to the Git host, for the fleet repository and for each of the [`sources`].

mod evaluation;
mod sources;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use git2::Oid;
use muster_fetch::{
    FetchOptions,
    git::{ApiError, Host},
};
use muster_manifests::escape_controls;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::block_in_place;

use crate::{
    config::git::HostKind,
    service::{QueryContext, query::Snapshot},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(2))
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times();
/// GitHub rejects a longer description.
const MAX_DESCRIPTION_CHARS: usize = 140;
/// After this many changes a commit does not return to pending. GitHub accepts 1,000 statuses for a commit, and a
/// flapping cluster must not use them up before the final one.
const MAX_STATE_CHANGES: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Pending,
    Success,
    Failure,
    Superseded,
}

struct CommitStatus {
    commit: Oid,
    state: State,
    description: String,
}

/// What every status says about the hub.
#[derive(Clone)]
struct Reporter {
    name: String,
    hub_url: String,
}

/// Posts statuses, which link to `hub_url`, until it is dropped. Success is final, since a later failure is not caused
/// by the commit.
pub async fn report_commit_statuses(context: QueryContext, options: FetchOptions, hub_url: String) {
    let reporter = Reporter { name: context.source.get_status_name().into(), hub_url };
    // Each has a task of its own, since a blocking call stops all futures of a task.
    let mut tasks = tokio::task::JoinSet::new();
    if options.has_credentials() {
        tasks.spawn(sources::report_source_statuses(context.clone(), reporter.clone()));
    }
    tasks.spawn(report_fleet_statuses(context, reporter));
    tasks.join_all().await;
}

/// Posts each change of the head's state, if `--git-status` is set.
async fn report_fleet_statuses(context: QueryContext, reporter: Reporter) {
    let mut posted = None::<(Oid, State)>;
    let mut change_count = 0;
    let mut backoff = BACKOFF.build();
    let mut delay = POLL_INTERVAL;
    loop {
        tokio::time::sleep(delay).await;
        let Some(host) = context.source.get_host() else { continue };
        let Some(kind) = host.credentials.status else { continue };
        let Some(head) = context.source.get_head_id() else { continue };
        let status = match posted {
            Some((commit, State::Pending)) if commit != head => {
                let description = format!("Superseded by {:.8}", head.to_string());
                CommitStatus { commit, state: State::Superseded, description }
            }
            Some((commit, State::Success)) if commit == head => continue,
            _ => {
                let Some((state, description)) =
                    block_in_place(|| evaluation::evaluate_head(&Snapshot::new(&context), head))
                else {
                    continue;
                };
                CommitStatus { commit: head, state, description }
            }
        };
        let CommitStatus { commit, state, .. } = status;
        let is_same_commit = posted.is_some_and(|(posted_commit, _)| posted_commit == commit);
        let is_flapping = is_same_commit && state == State::Pending && change_count >= MAX_STATE_CHANGES;
        if posted == Some((commit, state)) || is_flapping {
            continue;
        }
        match reporter.post_status(&host, kind, &status).await {
            Ok(()) => {
                posted = Some((commit, state));
                change_count = if is_same_commit { change_count + 1 } else { 0 };
                backoff = BACKOFF.build();
                delay = POLL_INTERVAL;
            }
            Err(error) => {
                tracing::warn!(%commit, "cannot set the commit's status: {}", escape_controls(&error.to_string()));
                // This is not retried, since the host may never accept a status for a commit that a force-push removed.
                if state == State::Superseded {
                    posted = None;
                }
                delay = backoff.next().unwrap_or(MAX_RETRY_DELAY);
            }
        }
    }
}

impl Reporter {
    async fn post_status(&self, host: &Host, kind: HostKind, status: &CommitStatus) -> Result<(), ApiError> {
        let CommitStatus { commit, state, description } = status;
        let project = &host.address.project;
        let path = match kind {
            HostKind::Gitlab => {
                format!("projects/{}/statuses/{commit}", utf8_percent_encode(project, NON_ALPHANUMERIC))
            }
            // Only owner and name are used. If the site is served under a path prefix, the API's URL has that.
            _ => {
                let start = project.rmatch_indices('/').nth(1).map_or(0, |(index, _)| index + 1);
                format!("repos/{}/statuses/{commit}", &project[start..])
            }
        };
        let state = match (state, kind) {
            (State::Pending, HostKind::Gitlab) => "running",
            (State::Failure, HostKind::Gitlab) => "failed",
            (State::Superseded, HostKind::Gitlab) => "canceled",
            (State::Pending, _) => "pending",
            (State::Success, _) => "success",
            (State::Failure, _) => "failure",
            (State::Superseded, _) => "error",
        };
        // GitHub rejects characters of four bytes, such as an emoji in an author's name.
        let characters = description.chars().filter(|character| character.len_utf8() < 4);
        let description: String = characters.take(MAX_DESCRIPTION_CHARS).collect();
        let body =
            json!({"state": state, "context": self.name, "description": description, "target_url": self.hub_url});
        let token = host.get_token().await?.ok_or(ApiError::NoCredentials)?;
        match host.send_request(host.build_request(kind, Method::POST, &path)?.bearer_auth(token).json(&body)).await {
            // GitLab rejects the state that a commit already has, as after a restart, and says so only in this text.
            Err(ApiError::Status { message, .. }) if message.contains("Cannot transition status") => Ok(()),
            result => result.map(drop),
        }
    }
}
