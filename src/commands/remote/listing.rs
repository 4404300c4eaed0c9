//! The flags and the watch loop of the commands that list.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use muster_protocol::{
    api::{Filter, Page},
    client,
};

use crate::{
    connection::{Connection, FilterArguments, is_transient},
    output::{Line, Output},
};

/// The minimum interval between requests with `--watch`.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// The flags that `status`, `sources`, `drift` and `history` share.
#[derive(clap::Args)]
pub struct ListArguments {
    #[command(flatten)]
    pub scope: FilterArguments,
    /// Keep running, and print again when something changes
    #[arg(short, long)]
    pub watch: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub hub: Connection,
}

impl ListArguments {
    /// Returns the items of every page of the list at `path`.
    pub async fn fetch_all_pages<T: serde::de::DeserializeOwned>(
        &self,
        hub: &client::Client,
        path: &str,
    ) -> Result<Vec<T>, client::Error> {
        let mut filter = self.scope.to_filter();
        let mut items = Vec::new();
        loop {
            let page: Page<T> = hub.get(path, &filter).await?;
            items.extend(page.items);
            let Some(next) = page.next else { return Ok(items) };
            filter = Filter { after: Some(next), ..filter };
        }
    }

    /// Prints the result of `fetch` once or, with `--watch`, whenever its text changes. A snapshot replaces the
    /// previous output; any other result is appended to it.
    pub async fn print_or_watch<T: serde::Serialize>(
        &self,
        is_snapshot: bool,
        mut fetch: impl AsyncFnMut() -> Result<T, client::Error>,
        format_text: impl Fn(&T) -> Vec<Line>,
    ) -> anyhow::Result<ExitCode> {
        let mut printed_lines = None;
        let mut is_unreachable = false;
        loop {
            let started = Instant::now();
            match fetch().await {
                Ok(value) => {
                    let lines = format_text(&value);
                    let has_changed = if is_snapshot {
                        is_unreachable || printed_lines.as_ref() != Some(&lines)
                    } else {
                        !lines.is_empty()
                    };
                    if has_changed || printed_lines.is_none() {
                        if self.watch && is_snapshot && !self.output.is_json() && std::io::stdout().is_terminal() {
                            write!(std::io::stdout(), "{CLEAR_SCREEN}")?;
                        }
                        self.output.print(&value, |_| lines.clone())?;
                    }
                    printed_lines = Some(lines);
                    is_unreachable = false;
                }
                Err(error) if printed_lines.is_some() && is_transient(&error) => {
                    if !std::mem::replace(&mut is_unreachable, true) {
                        eprintln!("warning: {}; retrying", muster_manifests::escape_controls(&error.to_string()));
                    }
                }
                Err(error) => return Err(error.into()),
            }
            if !self.watch {
                return Ok(ExitCode::SUCCESS);
            }
            tokio::time::sleep(WATCH_INTERVAL.max(4 * started.elapsed())).await;
        }
    }
}
