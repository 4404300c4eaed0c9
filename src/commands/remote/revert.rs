//! `muster revert`.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::Context;
use muster_protocol::{
    api::{self, DirectiveKind},
    client::Client,
};

use super::{drift::format_drift, target::Target};
use crate::output::format_count;

/// The arguments of `muster revert`.
#[derive(clap::Args)]
pub struct Revert {
    #[command(flatten)]
    target: Target,
    /// Revert only this field, if its value is unchanged. IDs are in `fieldIds` of `muster drift -o json`
    #[arg(long = "field", value_name = "ID")]
    field_ids: Vec<String>,
    /// Revert all drift that exists when the agent receives the request, including fields that were never listed
    #[arg(long, conflicts_with = "field_ids")]
    unlisted: bool,
}

impl Revert {
    /// Requests the revert. Exits with 1 if a listed field is still drifted after the agent has acknowledged it.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.target.hub.create_client()?;
        let mut request = api::NewRevert { target: self.target.to_request(), field_ids: None, unlisted: self.unlisted };
        if self.unlisted {
            hub.post::<()>(api::REVERT, &request).await?;
            if self.target.wait_for_acknowledgement(&hub, DirectiveKind::Revert).await {
                eprintln!("The agent has run the revert of {}.", self.target.describe());
            }
            return Ok(ExitCode::SUCCESS);
        }
        let requested_ids = BTreeSet::from_iter(self.field_ids);
        let listed = list_drift(&hub, &request.target, &requested_ids).await?;
        let listed_ids: BTreeSet<_> = listed.iter().flat_map(|drift| drift.field_ids.clone()).collect();
        request.field_ids = Some(&listed_ids | &requested_ids);
        hub.post::<()>(api::REVERT, &request).await?;
        if listed.is_empty() {
            eprintln!("No drift is known for {}, so nothing is reverted.", self.target.describe());
            return Ok(ExitCode::SUCCESS);
        }
        crate::output::print_lines(listed.iter().flat_map(format_drift))?;
        if !self.target.wait_for_acknowledgement(&hub, DirectiveKind::Revert).await {
            return Ok(ExitCode::SUCCESS);
        }
        let remaining = list_drift(&hub, &request.target, &BTreeSet::new()).await?;
        let (unreverted, unlisted): (Vec<_>, Vec<_>) =
            remaining.iter().flat_map(|drift| &drift.field_ids).partition(|id| listed_ids.contains(*id));
        if unreverted.is_empty() && unlisted.is_empty() {
            eprintln!("Reverted {} of {}.", format_count(listed_ids.len(), "field"), self.target.describe());
        } else {
            eprintln!(
                "Drift remains on {}: {} of the listed fields, and {} that were not listed with their current values; see `muster drift`.",
                self.target.describe(),
                unreverted.len(),
                unlisted.len()
            );
        }
        Ok(if unreverted.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Lists the drift that a revert of `target` covers, limited to `field_ids` unless that is empty.
async fn list_drift(
    hub: &Client,
    target: &api::Target,
    field_ids: &BTreeSet<String>,
) -> anyhow::Result<Vec<api::Drift>> {
    let mut listed: Vec<api::Drift> = match hub.get(api::REVERT, target).await {
        Err(error @ muster_protocol::client::Error::Rejected { status, .. }) if status.as_u16() == 405 => {
            return Err(error).context("the hub cannot limit a revert to listed fields; upgrade it, or use --unlisted");
        }
        result => result?,
    };
    if !field_ids.is_empty() {
        for drift in &mut listed {
            let fields = std::mem::take(&mut drift.fields).into_iter().zip(std::mem::take(&mut drift.field_ids));
            (drift.fields, drift.field_ids) = fields.filter(|(_, id)| field_ids.contains(id)).unzip();
        }
        listed.retain(|drift| !drift.fields.is_empty());
    }
    Ok(listed)
}
