//! The recovery stage: resumes from a restored or lost database without changing what clusters run.
//!
//! The hub continues from everything that the database records. Each cluster gets no bundle until it has presented the
//! one that it runs. If that bundle is newer than the database, the scheduler and the rollout controller adopt the
//! shares and revisions in its [`Checkpoint`]. From there, migrations and rollouts proceed as usual.

mod checkpoint;
pub mod sources;

use std::{cmp::Reverse, collections::BTreeMap};

pub use checkpoint::{Checkpoint, Checkpoints, MAX_FETCH_BYTES};
use muster_manifests::{ClusterId, ClusterSet};
use muster_protocol::api::{Approval, ApprovalKind};
use sources::{PlannedSources, RunningSource, SourceKey};

use super::{
    Changes, PlannedRevision, StageInput,
    input::find_request_time,
    rollout::{RolloutController, RunningContent},
    scheduler::{FallbackBaseline, RecoveryState, RunningShare, Scheduler},
};
use crate::ids::ApprovalId;

/// The inputs of the recovery stage. The default is that of a hub that is not recovering.
#[derive(Default)]
pub struct RecoveryInput {
    pub baseline_update: Option<BaselineUpdate>,
    pub bundles: PresentedBundles,
    /// Whether this leader has read the head of the branch, and not only the commit that the database names.
    pub is_head_confirmed: bool,
}

/// A new [`FallbackBaseline`].
pub enum BaselineUpdate {
    /// A restore was approved: a recovery begins, with every cluster pending.
    Begin(FallbackBaseline),
    /// The recovery in progress adopts this baseline if it is newer.
    Advance(FallbackBaseline),
}

/// The bundles that pending clusters have presented in their fetches.
#[derive(Default)]
pub struct PresentedBundles {
    /// The clusters whose bundle the database records, or that have none.
    pub recorded: ClusterSet,
    pub unrecorded: Vec<UnrecordedBundle>,
    /// The checkpoints of the bundles that were signed during a drain which has not ended since.
    pub drained: BTreeMap<ClusterId, Checkpoint>,
    /// What the versions in `unrecorded` are compared with. `None` if the plan has no source.
    pub planned_sources: Option<PlannedSources>,
}

/// A bundle that a cluster runs and that the database does not record.
pub struct UnrecordedBundle {
    pub cluster: ClusterId,
    pub sequence: u64,
    pub checkpoint: Checkpoint,
    /// False if the bundle was signed without a checkpoint, so that only its commit is known.
    pub is_exact: bool,
    /// The cluster's sources in the revision that was published with the bundle.
    pub running_sources: BTreeMap<SourceKey, RunningSource>,
    /// Set if the revisions of `checkpoint` only approximate those of the bundle.
    pub missing_version: Option<MissingVersion>,
}

/// What the hub lacks in order to rebuild the revisions of a bundle.
pub enum MissingVersion {
    /// Neither the checkpoint nor the database has the versions of a lock.
    UnknownLock,
    /// The files of the version with this description cannot be fetched.
    Unavailable(String),
}

impl UnrecordedBundle {
    /// `checkpoint` must be as it was signed.
    pub fn new(cluster: ClusterId, sequence: u64, checkpoint: Checkpoint, is_exact: bool) -> Self {
        let running_sources =
            checkpoint.sources.as_ref().map(|sources| sources.list_running_sources(&checkpoint.revision));
        let running_sources = running_sources.unwrap_or_default();
        Self { cluster, sequence, checkpoint, is_exact, running_sources, missing_version: None }
    }

    /// Whether the bundle may have newer content than the publication that the last good builds come from.
    pub fn may_be_newer_than(&self, baseline: &FallbackBaseline) -> bool {
        self.sequence > baseline.sequence && self.checkpoint.revision != baseline.revision
    }
}

/// Holds the approval requests of the clusters that cannot be recovered automatically.
#[derive(Default)]
pub struct RecoveryController {
    approvals: Vec<Approval>,
}

/// Begins a recovery, or advances its baseline.
pub fn update_baseline(
    scheduler: &mut Scheduler,
    planned: &PlannedRevision,
    update: Option<BaselineUpdate>,
) -> Changes {
    let fleet = &scheduler.get_state().fleet;
    let recovered_sequence = fleet.recovered_sequence;
    let recovery = match (update, &fleet.recovery) {
        (Some(BaselineUpdate::Begin(baseline)), _) => RecoveryState {
            pending: planned.plan.fleet().clusters().iter().map(|cluster| cluster.name.as_str().into()).collect(),
            revision: planned.revision.clone(),
            highest_sequence: recovered_sequence,
            has_recovered_cluster: false,
            baseline,
            source_sequences: BTreeMap::new(),
        },
        (Some(BaselineUpdate::Advance(baseline)), Some(recovery)) if baseline.sequence > recovery.baseline.sequence => {
            RecoveryState { baseline, ..recovery.clone() }
        }
        _ => return Changes::default(),
    };
    scheduler.set_recovery(Some(recovery), recovered_sequence)
}

impl RecoveryController {
    /// Returns the pending approval requests.
    pub fn get_approvals(&self) -> &[Approval] {
        &self.approvals
    }

    /// Recovers the clusters that have presented `bundles`, except those that need approval.
    ///
    /// `scheduler` and `rollouts` must have had a step with the plan of `input`.
    pub fn step(
        &mut self,
        input: &StageInput,
        mut bundles: PresentedBundles,
        is_head_confirmed: bool,
        scheduler: &mut Scheduler,
        rollouts: &mut RolloutController,
    ) -> Changes {
        let Some(recovery) = &scheduler.get_state().fleet.recovery else { return Changes::default() };
        let previous_approvals = std::mem::take(&mut self.approvals);
        let mut source_sequences = recovery.source_sequences.clone();
        if let Some(sources) = &bundles.planned_sources {
            sources.cover_confirmed_sources(&mut source_sequences);
        }
        // A bundle that has the hub's version of a source also covers the older bundles.
        bundles.unrecorded.sort_by_key(|bundle| Reverse(bundle.sequence));
        bundles.unrecorded.retain(|bundle| {
            let regression = bundles.planned_sources.as_ref().and_then(|sources| {
                let UnrecordedBundle { cluster, sequence, running_sources, .. } = bundle;
                let regressions = sources.list_regressions(*cluster, *sequence, running_sources, &mut source_sequences);
                regressions.first().map(ToString::to_string)
            });
            let blockers =
                [regression, describe_blocker(input, bundle, &recovery.baseline, is_head_confirmed, rollouts)];
            let blocker = blockers.into_iter().flatten().reduce(|first, second| format!("{first}. Also, {second}"));
            let approval =
                blocker.and_then(|blocker| build_approval(input, bundle.cluster, &blocker, &previous_approvals));
            let is_recoverable = approval.is_none();
            self.approvals.extend(approval);
            is_recoverable
        });
        let has_bundles = !bundles.recorded.is_empty() || !bundles.unrecorded.is_empty();
        if !has_bundles && source_sequences == recovery.source_sequences {
            return Changes::default();
        }
        let recovery = RecoveryState { source_sequences, ..recovery.clone() };
        if !has_bundles {
            let recovered_sequence = scheduler.get_state().fleet.recovered_sequence;
            return scheduler.set_recovery(Some(recovery), recovered_sequence);
        }
        recover_clusters(input, recovery, &bundles, scheduler, rollouts)
    }
}

/// Says why the hub cannot determine what the cluster with `bundle` should keep, if it cannot. The text is part of the
/// approval's id.
fn describe_blocker(
    input: &StageInput,
    bundle: &UnrecordedBundle,
    baseline: &FallbackBaseline,
    is_head_confirmed: bool,
    rollouts: &RolloutController,
) -> Option<String> {
    let model = input.planned.plan.model();
    let commit = &bundle.checkpoint.revision;
    let may_be_newer = bundle.may_be_newer_than(baseline);
    if may_be_newer && !is_head_confirmed && commit.get_commit() != baseline.revision.get_commit() {
        return Some(format!(
            "it runs commit {commit:.8}, which may be newer than the published one, and the hub has not read Git's \
             newest commit. Make Git readable, or approve to send the published commit"
        ));
    }
    if may_be_newer && model.list_isolated_errors().any(|error| error.has_fallback) {
        return Some(format!(
            "it runs commit {commit:.8}, which may be newer than the last good content that the hub has of a failing \
             App or tenant. Fix that error, or approve to send that older content"
        ));
    }
    if let Some(MissingVersion::UnknownLock) = bundle.missing_version {
        return Some("its bundle does not record the versions of its sources. Approve to send what the hub has".into());
    }
    if !model.has_rollouts() && rollouts.get_rollouts().is_empty() {
        return None;
    }
    if let Some(MissingVersion::Unavailable(version)) = &bundle.missing_version {
        return Some(format!(
            "its rollouts need {version}, which cannot be fetched. Make that version available, or approve to \
             continue without it"
        ));
    }
    let commit =
        bundle.checkpoint.list_revisions().into_iter().find(|revision| !input.plans.contains_key(*revision))?;
    Some(format!(
        "it runs content from commit {commit:.8}, which cannot be read. Push that commit again, or approve to \
         continue from the stage that the database records"
    ))
}

/// Builds the request to recover `cluster` despite `blocker`. Returns `None` once it is approved.
fn build_approval(input: &StageInput, cluster: ClusterId, blocker: &str, previous: &[Approval]) -> Option<Approval> {
    let name: &str = &input.planned.plan.fleet().cluster(cluster).name;
    let id = ApprovalId::from_parts([name, blocker]);
    if input.approved.contains(&id) {
        return None;
    }
    let message = format!("Cluster {name} gets no bundle since the restore: {blocker}.");
    let since = find_request_time(previous, &id).unwrap_or(input.wall_time);
    Some(Approval {
        cluster: Some(name.into()),
        ..Approval::from_hub(id.to_string(), ApprovalKind::Rollout, message, since)
    })
}

/// Ends the recovery of all clusters in `bundles`. A bundle whose revisions are not in `input.plans` is assumed to have
/// the newest content.
fn recover_clusters(
    input: &StageInput,
    mut recovery: RecoveryState,
    bundles: &PresentedBundles,
    scheduler: &mut Scheduler,
    rollouts: &mut RolloutController,
) -> Changes {
    let PlannedRevision { revision, plan } = input.planned;
    let fleet = plan.fleet();
    let mut changes = Changes::default();
    let pending = fleet.resolve_names(&recovery.pending);
    let is_readable = |bundle: &&UnrecordedBundle| {
        bundle.checkpoint.list_revisions().into_iter().all(|id| input.plans.contains_key(id))
    };
    let readable: Vec<_> = bundles.unrecorded.iter().filter(is_readable).collect();

    // Only the newest bundle says which content has passed its stages. It is outdated once a further commit is
    // published.
    if let Some(newest) = readable.iter().max_by_key(|bundle| bundle.sequence)
        && newest.sequence > recovery.highest_sequence
        && (recovery.revision == *revision || !recovery.has_recovered_cluster)
    {
        changes.merge(rollouts.rebase_rollouts(input, &newest.checkpoint, &pending, newest.is_exact));
        recovery.highest_sequence = newest.sequence;
    }
    if !readable.is_empty() {
        let contents: Vec<_> = readable.iter().map(|bundle| (bundle.cluster, &bundle.checkpoint)).collect();
        changes.merge(rollouts.adopt_revisions(input, &contents));
    }

    let unjoined: ClusterSet = pending.iter().filter(|id| !input.observations[id.index()].is_joined).collect();
    let exact =
        bundles.unrecorded.iter().filter(|bundle| bundle.is_exact).map(|bundle| (&bundle.cluster, &bundle.checkpoint));
    // The scheduler may have raised a cluster's share while it was unaware of the drain, even if the bundle is
    // recorded.
    let newly_drained = bundles.drained.iter().filter(|(id, checkpoint)| {
        bundles.recorded.contains(**id)
            && !input.observations[id.index()].is_drained
            && checkpoint.list_all_revisions().into_iter().all(|revision| input.plans.contains_key(revision))
    });
    for (cluster, checkpoint) in exact.chain(newly_drained) {
        let running_plan = input.plans.get(&checkpoint.revision).unwrap_or(plan);
        let running_id = running_plan.fleet().id(&fleet.cluster(*cluster).name);
        changes.merge(scheduler.adopt_shares(*cluster, plan, running_plan, &unjoined, |workload| {
            let adjusted = checkpoint.get_share(workload);
            let get_planned = || running_plan.find_resource(workload)?.workload()?.get_share(running_id?);
            RunningShare {
                share: adjusted.map(|adjusted| adjusted.share).or_else(get_planned).unwrap_or_default(),
                revision: adjusted.and_then(|adjusted| adjusted.departure.as_ref()).unwrap_or(&checkpoint.revision),
            }
        }));
    }

    let recovered: ClusterSet =
        bundles.recorded.iter().chain(bundles.unrecorded.iter().map(|bundle| bundle.cluster)).collect();
    let list_names = |clusters: ClusterSet| clusters.iter().map(|id| fleet.cluster(id).name.as_str().into()).collect();
    changes.restored_drains = list_names(recovered.intersection(&bundles.drained.keys().copied().collect()));
    recovery.pending = list_names(pending.difference(&recovered));
    recovery.has_recovered_cluster = true;
    let recovery = if recovery.pending.is_empty() { None } else { Some(recovery) };
    changes.merge(scheduler.set_recovery(recovery, input.published_sequence));
    changes
}
