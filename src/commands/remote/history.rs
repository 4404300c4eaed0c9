//! `muster history`.

use std::process::ExitCode;

use muster_protocol::{api, client};

use super::{drift::format_field_drift, listing::ListArguments};
use crate::{
    connection::fetch_all_pages,
    output::{BOLD, DIM, Line, PLAIN, format_time},
};

/// The arguments of `muster history`.
#[derive(clap::Args)]
pub struct History {
    /// Maximum number of entries. The newest is printed first, or last with --watch
    #[arg(long, default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    listing: ListArguments,
}

impl History {
    /// Prints the history entries.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { limit, listing } = self;
        let hub = listing.hub.create_client()?;
        let filter = listing.scope.to_filter();
        let mut newest_id = None;
        let fetch = async || {
            let mut records: Vec<api::HistoryEvent> = match newest_id {
                None => {
                    fetch_all_pages(&hub, api::HISTORY, api::Filter { limit: Some(limit), ..filter.clone() }).await?
                }
                Some(newest_id) => fetch_entries_after(&hub, filter.clone(), newest_id).await?,
            };
            newest_id = records.first().map(|record| record.id).or(newest_id);
            if listing.watch {
                records.reverse();
            }
            Ok(records)
        };
        let format_entry = |record: &api::HistoryEvent| {
            let subject = [record.cluster.clone(), record.object.as_ref().map(|object| object.key().to_string())];
            let subject: String = subject.into_iter().flatten().map(|part| part + ": ").collect();
            let by = match &record.by {
                Some(by) if record.fields.is_empty() => format!(" ({by})"),
                _ => String::new(),
            };
            let heading = Line::new(DIM, format_time(record.at) + "  ")
                .append(BOLD, subject)
                .append(PLAIN, &record.message)
                .append(DIM, by);
            [heading].into_iter().chain(record.fields.iter().map(format_field_drift)).collect::<Vec<_>>()
        };
        listing.print_or_watch(false, fetch, |records| records.iter().flat_map(format_entry).collect()).await
    }
}

/// Fetches the history entries whose id is greater than `newest_id`, newest first.
async fn fetch_entries_after(
    hub: &client::Client,
    mut filter: api::Filter,
    newest_id: i64,
) -> Result<Vec<api::HistoryEvent>, client::Error> {
    let mut records = Vec::new();
    filter.limit = Some(100);
    loop {
        let page: api::Page<api::HistoryEvent> = hub.get(api::HISTORY, &filter).await?;
        let is_done = page.next.is_none() || page.items.iter().any(|record| record.id <= newest_id);
        records.extend(page.items.into_iter().filter(|record| record.id > newest_id));
        if is_done {
            return Ok(records);
        }
        filter.after = page.next;
    }
}
