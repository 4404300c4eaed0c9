//! Converts the members' records and reports into the observations of a control step.

use std::time::Instant;

use muster_manifests::Fleet;
use muster_object::Digest;

use crate::{
    control::{BundleReport, ClusterObservation},
    members::{Member, Members},
    state::PublishedState,
};

/// Observes each cluster of `fleet`, indexed by cluster id. Times are relative to `origin`.
pub fn observe_fleet(
    fleet: &Fleet,
    members: &Members,
    current: Option<&PublishedState>,
    origin: Instant,
) -> Vec<ClusterObservation> {
    let observe_cluster = |name: &str| members.get(name).map(|member| observe_member(name, &member, current, origin));
    fleet.clusters().iter().map(|cluster| observe_cluster(&cluster.name).unwrap_or_default()).collect()
}

fn observe_member(
    name: &str,
    member: &Member,
    current: Option<&PublishedState>,
    origin: Instant,
) -> ClusterObservation {
    let record = member.get_record();
    let without_report = ClusterObservation {
        is_joined: record.identity.is_some(),
        is_drained: record.drained_by.is_some(),
        pauses: record.list_active_pauses().map(|pause| pause.object.clone()).collect(),
        ..ClusterObservation::default()
    };
    if !without_report.is_joined {
        return without_report;
    }
    // Read before the report, so that a report which arrives in between can only lower the count of ready replicas.
    let unreported = member.list_unreported_bundles();
    let Some(observed) = member.get_reported_state() else { return without_report };
    let find_publication = |digest: &Digest| current?.find_publication(name, *digest).cloned();
    let resolve_report = || {
        let publication = find_publication(&observed.digest?)?;
        Some(BundleReport {
            cluster: publication.fleet.id(name)?,
            publication,
            is_truncated: observed.is_truncated,
            exceptions: observed.exceptions.clone(),
            later_publications: unreported.iter().map(find_publication).collect::<Option<_>>()?,
        })
    };
    ClusterObservation {
        reported_at: Some(observed.received_instant.saturating_duration_since(origin)),
        is_api_server_down: observed.api_server_error.is_some(),
        report: resolve_report(),
        cluster_info: Some(observed.cluster_info.clone()),
        ..without_report
    }
}
