//! `muster sources`.

use std::process::ExitCode;

use muster_protocol::api::{self, SourceReason, SourceStatus, SourceVersion};

use super::listing::ListArguments;
use crate::output::{DIM, ERROR, Line, PLAIN, SUCCESS, format_table};

/// How many of a source's Apps the table names.
const MAX_LISTED_APPS: usize = 3;

/// The arguments of `muster sources`.
#[derive(clap::Args)]
pub struct Sources {
    #[command(flatten)]
    listing: ListArguments,
}

impl Sources {
    /// Prints the status of each source.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.listing.hub.create_client()?;
        let fetch_sources = async || self.listing.fetch_all_pages(&hub, api::SOURCES).await;
        self.listing.print_or_watch(true, fetch_sources, |sources| format_sources(sources)).await
    }
}

fn format_sources(sources: &[SourceStatus]) -> Vec<Line> {
    if sources.is_empty() {
        return vec![Line::new(DIM, "No matching App has a source besides the fleet repository.")];
    }
    let format_version =
        |version: &Option<SourceVersion>| (PLAIN, version.as_ref().map_or("-", |version| &version.label).to_owned());
    let format_row = |source: &SourceStatus| {
        let (style, state) = match source.reason {
            SourceReason::Published => (SUCCESS, "published"),
            SourceReason::NotPublished => (PLAIN, "planning"),
            SourceReason::FetchPending => (PLAIN, "fetching"),
            SourceReason::FetchFailed => (ERROR, "fetch failed"),
            SourceReason::VersionRejected => (ERROR, "rejected"),
            SourceReason::AppFailed => (ERROR, "App failed"),
            SourceReason::Unknown => (DIM, "unknown"),
        };
        let apps = match source.apps.split_at_checked(MAX_LISTED_APPS) {
            Some((listed, others @ [_, ..])) => format!("{} and {} more", listed.join(", "), others.len()),
            _ => source.apps.join(", "),
        };
        [
            (PLAIN, source.repo.clone()),
            (PLAIN, if source.selector.is_empty() { "-".into() } else { source.selector.clone() }),
            (style, state.into()),
            format_version(&source.published),
            format_version(&source.newest),
            (PLAIN, apps),
        ]
    };
    let mut lines =
        format_table(["SOURCE", "SELECTOR", "STATE", "PUBLISHED", "NEWEST", "APPS"], sources.iter().map(format_row));
    let format_error = |source: &SourceStatus| {
        Some(Line::new(ERROR, "error: ").append(PLAIN, format!("{}: {}", source.repo, source.error.as_ref()?)))
    };
    lines.extend(sources.iter().filter_map(format_error));
    lines
}
