//! `muster drift`.

use std::process::ExitCode;

use muster_protocol::{
    agent::report::FieldDrift,
    api::{self, Connection::Connected},
};

use super::listing::ListArguments;
use crate::{
    connection::fetch_all_pages,
    output::{BOLD, DIM, ERROR, Line, PLAIN, SUCCESS, format_count, format_time},
};

/// The arguments of `muster drift`.
#[derive(clap::Args)]
pub struct Drift {
    #[command(flatten)]
    listing: ListArguments,
}

impl Drift {
    /// Prints the drift, with a warning about the clusters and objects whose drift is unknown.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.listing.hub.create_client()?;
        let filter = self.listing.scope.to_filter();
        let format_text = |drift: &Vec<api::Drift>| {
            if drift.is_empty() {
                vec![Line::new(PLAIN, "No drift.")]
            } else {
                drift.iter().flat_map(format_drift).collect()
            }
        };
        let mut printed_warnings = Vec::new();
        let fetch = async || {
            let warnings = list_drift_warnings(&hub.get(api::STATUS, &filter).await?);
            for warning in warnings.iter().filter(|warning| !printed_warnings.contains(*warning)) {
                eprintln!("warning: {warning}");
            }
            printed_warnings = warnings;
            fetch_all_pages(&hub, api::DRIFT, filter.clone()).await
        };
        self.listing.print_or_watch(true, fetch, format_text).await
    }
}

/// Formats a heading for the object, and a line for each drifted field.
pub fn format_drift(drift: &api::Drift) -> Vec<Line> {
    let notes = [drift.message.as_str(), if drift.stale { "as last reported; the cluster is lost" } else { "" }];
    let notes: String = notes.iter().filter(|note| !note.is_empty()).map(|note| format!("  ({note})")).collect();
    let heading = Line::new(BOLD, format!("{}: {}", drift.cluster, drift.object.key())).append(DIM, notes);
    [heading].into_iter().chain(drift.fields.iter().map(format_field_drift)).collect()
}

/// Returns warnings about the clusters and objects whose drift is unknown.
fn list_drift_warnings(status: &api::Status) -> Vec<String> {
    let (reporting, disconnected): (Vec<_>, Vec<_>) =
        status.clusters.iter().partition(|cluster| cluster.connection == Connected);
    let failed_count: usize = reporting.iter().map(|cluster| cluster.counts.failed as usize).sum();
    let warnings = [
        (
            disconnected.len(),
            format!("there is no current report from {}", format_count(disconnected.len(), "cluster")),
        ),
        (failed_count, format!("{} cannot be applied or compared", format_count(failed_count, "object"))),
    ];
    warnings.into_iter().filter(|(count, _)| *count > 0).map(|(_, warning)| warning + "; see `muster status`").collect()
}

/// Formats the desired and the live value of a field, and who changed it.
pub fn format_field_drift(drift: &FieldDrift) -> Line {
    let format_value = |value: &serde_json::Value| if value.is_null() { "nothing".into() } else { value.to_string() };
    let line = match drift.path.as_str() {
        "" => Line::new(ERROR, "  missing from the cluster"),
        path => Line::new(PLAIN, format!("  {path}: Git has "))
            .append(SUCCESS, format_value(&drift.desired))
            .append(PLAIN, ", the cluster ")
            .append(ERROR, format_value(&drift.live)),
    };
    let origin =
        [drift.by.as_ref().map(|by| format!(", by {by}")), drift.at.map(|at| format!(" at {}", format_time(at)))];
    line.append(DIM, origin.into_iter().flatten().collect::<String>())
}
