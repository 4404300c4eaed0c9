//! `muster approve`.

use std::process::ExitCode;

use muster_protocol::api;

use crate::{
    connection::{Connection, FilterArguments},
    output::Output,
};

/// The arguments of `muster approve`.
#[derive(clap::Args)]
pub struct Approve {
    /// Approval IDs, as listed by `muster approve`
    #[arg(value_name = "ID", conflicts_with_all = ["all", "app", "cluster", "selector", "namespace"])]
    ids: Vec<String>,
    /// Approve every pending request that matches --cluster, --selector and --namespace
    #[arg(long)]
    all: bool,
    /// Approve the waiting change of this App (NAME or NAMESPACE/NAME), and no other request; a final `*` matches any
    /// rest of a name
    #[arg(long, value_name = "APP", conflicts_with = "all")]
    app: Vec<String>,
    #[command(flatten)]
    scope: FilterArguments,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    hub: Connection,
}

impl Approve {
    /// Approves the selected requests, or lists the pending ones if none is selected.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.hub.create_client()?;
        let mut approvals: Vec<api::Approval> =
            crate::connection::fetch_all_pages(&hub, api::APPROVALS, self.scope.to_filter()).await?;
        let is_requested_by = |approval: &api::Approval, pattern: &String| {
            approval.app.as_deref().is_some_and(|app| matches_app(pattern, app))
        };
        for pattern in self.app.iter().filter(|pattern| !pattern.ends_with('*')) {
            let is_waiting = approvals.iter().any(|approval| is_requested_by(approval, pattern));
            anyhow::ensure!(
                is_waiting,
                "no change of App {pattern} waits for approval; `muster approve` lists the requests"
            );
        }
        if !self.app.is_empty() {
            approvals.retain(|approval| self.app.iter().any(|pattern| is_requested_by(approval, pattern)));
        }
        let approves_listed = self.all || !self.app.is_empty();
        let ids =
            if approves_listed { approvals.iter().map(|approval| approval.id.clone()).collect() } else { self.ids };
        let state = if ids.is_empty() { "waits" } else { "approved" };
        if !ids.is_empty() {
            approvals = hub.post(api::APPROVALS, &api::ApproveRequest { ids }).await?;
        }
        self.output.print(&approvals, |approvals| {
            let mut lines = Vec::new();
            for approval in approvals {
                let subject = approval.cluster.as_deref().unwrap_or("hub");
                lines.push(format!("{} {state}  {subject}: {}", approval.id, approval.reason));
                lines.extend(approval.objects.iter().map(|object| format!("  {}", object.key())));
                lines.extend(approval.cascaded_objects.iter().map(|object| format!("  also deletes {}", object.key())));
            }
            if lines.is_empty() { vec!["Nothing waits for approval.".into()] } else { lines }
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether `pattern` matches the App id `app`, with or without its namespace.
fn matches_app(pattern: &str, app: &str) -> bool {
    let mut names = [app].into_iter().chain(app.split_once('/').map(|(_, name)| name));
    names.any(|name| pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix)))
}
