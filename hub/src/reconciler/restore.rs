//! The I/O for the recovery stage: verifies the bundles that clusters present after a restore, plans the revisions that
//! those refer to, and derives the last good builds again.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use muster_manifests::{ClusterId, Fleet};

use super::Reconciler;
use crate::{
    control::{
        PlannedRevision,
        recovery::{BaselineUpdate, Checkpoint, PresentedBundles, RecoveryInput, UnrecordedBundle},
        scheduler::FallbackBaseline,
    },
    planning::Replanned,
    sequence_log::PresentedBundle,
};

/// Each revision is planned on the reconciler's thread and held in memory, so one step loads about this many.
const MAX_REVISIONS_PER_STEP: usize = 8;

/// The progress of deriving the last good builds of failing Apps and tenants from a cluster's bundle.
pub(super) enum BaselineSearch {
    NotStarted,
    Running(FallbackBaseline),
    Finished(FallbackBaseline),
}

impl Reconciler {
    /// Builds the recovery stage's input. Returns `None` while a recovery cannot begin, so that no step may run.
    pub(super) fn prepare_recovery(
        &mut self,
        planned: &PlannedRevision,
        is_plan_published: bool,
    ) -> Option<RecoveryInput> {
        let mut input = RecoveryInput { is_head_confirmed: self.is_head_confirmed, ..RecoveryInput::default() };
        if self.context.sequence_log.has_recovered_since_last_publication() {
            input.baseline_update = Some(BaselineUpdate::Begin(self.find_initial_baseline(planned)?));
            return Some(input);
        }
        let found = self.take_search_result();
        if is_plan_published && let Some(recovery) = &self.control.scheduler.get_state().fleet.recovery {
            let newer = found.as_ref().filter(|found| found.sequence > recovery.baseline.sequence);
            let baseline = newer.unwrap_or(&recovery.baseline).clone();
            let pending = recovery.pending.iter().map(|name| name.as_str());
            input.bundles = self.collect_bundles(planned.plan.fleet(), pending);
            self.rebuild_locks(&mut input.bundles.unrecorded);
            input.bundles.planned_sources = self.collect_planned_sources(planned);
            self.search_late_bundles(&input.bundles.unrecorded, &baseline, planned);
            self.search_last_good_outputs(&mut input.bundles, planned);
            self.load_bundle_revisions(&mut input.bundles.unrecorded);
            self.discard_incomplete_plans(&input.bundles.unrecorded, planned);
            input.bundles.drained = self.collect_drains(&input.bundles, planned.plan.fleet());
            self.load_drain_revisions(&mut input.bundles, planned.plan.fleet());
        }
        if self.control.scheduler.get_state().fleet.recovery.is_none() {
            self.source_recovery = None;
        }
        input.baseline_update = found.map(BaselineUpdate::Advance);
        Some(input)
    }

    fn take_search_result(&mut self) -> Option<FallbackBaseline> {
        let BaselineSearch::Finished(baseline) = &self.baseline_search else { return None };
        let baseline = baseline.clone();
        self.baseline_search = BaselineSearch::NotStarted;
        Some(baseline)
    }

    /// Returns the baseline with which a recovery begins, or `None` while the plan worker derives it from the newest
    /// presented bundle. The last good builds in a restored database may be far older than what clusters run.
    fn find_initial_baseline(&mut self, planned: &PlannedRevision) -> Option<FallbackBaseline> {
        if !self.is_head_confirmed && !self.can_recover_without_git(planned) {
            return None;
        }
        match &self.baseline_search {
            BaselineSearch::NotStarted => {}
            BaselineSearch::Running(_) => return None,
            BaselineSearch::Finished(baseline) => return Some(baseline.clone()),
        }
        let fleet = planned.plan.fleet();
        let mut bundles = self.collect_all_bundles(fleet);
        let has_errors = self.planning.list_isolated_errors().next().is_some();
        let have_all_fetched = bundles.recorded.len() + bundles.unrecorded.len() == fleet.clusters().len();
        let are_sources_settled = self.settle_sources(&mut bundles.unrecorded);
        let needs_all_bundles = has_errors || self.has_unconfirmed_sources();
        if !are_sources_settled || (needs_all_bundles && !have_all_fetched && self.is_awaiting_first_fetches()) {
            return None;
        }
        let recovered_sequence = self.control.scheduler.get_state().fleet.recovered_sequence;
        let newest = bundles.unrecorded.into_iter().max_by_key(|bundle| bundle.sequence);
        let Some(newest) = newest.filter(|bundle| bundle.sequence > recovered_sequence) else {
            return Some(self.get_recorded_baseline());
        };
        let Checkpoint { revision, revisions_in_use, .. } = newest.checkpoint;
        let baseline = FallbackBaseline { sequence: newest.sequence, revision: revision.clone() };
        if !has_errors && revisions_in_use.is_empty() {
            return Some(baseline);
        }
        self.planning.request_replan(revisions_in_use, revision);
        self.baseline_search = BaselineSearch::Running(baseline);
        None
    }

    pub(super) fn is_awaiting_first_fetches(&self) -> bool {
        self.started_at.elapsed() < self.context.state.get_delays().get_report_timeout()
    }

    /// A restored database may name a commit that is older than what clusters run. Without Git, that commit is used
    /// only after Git and the clusters have had time to respond, and if no cluster has presented another.
    fn can_recover_without_git(&self, planned: &PlannedRevision) -> bool {
        if self.is_awaiting_first_fetches() {
            return false;
        }
        let bundles = self.collect_all_bundles(planned.plan.fleet());
        bundles.unrecorded.iter().all(|bundle| bundle.checkpoint.revision.get_commit() == planned.revision.get_commit())
    }

    fn get_recorded_baseline(&self) -> FallbackBaseline {
        FallbackBaseline {
            sequence: self.control.scheduler.get_state().fleet.recovered_sequence,
            revision: self.context.sequence_log.get_last_revision().unwrap_or_default(),
        }
    }

    /// Derives the last good builds again if one of `bundles` is newer than the recovery's `baseline`.
    fn search_late_bundles(
        &mut self,
        bundles: &[UnrecordedBundle],
        baseline: &FallbackBaseline,
        planned: &PlannedRevision,
    ) {
        let is_new =
            |bundle: &&UnrecordedBundle| bundle.sequence > self.searched_sequence && bundle.may_be_newer_than(baseline);
        let Some(newest) = bundles.iter().filter(is_new).max_by_key(|bundle| bundle.sequence) else { return };
        let has_fallbacks = self.planning.list_isolated_errors().any(|error| error.has_fallback);
        let is_commit_known =
            self.is_head_confirmed || newest.checkpoint.revision.get_commit() == planned.revision.get_commit();
        if !is_commit_known || !has_fallbacks || !matches!(self.baseline_search, BaselineSearch::NotStarted) {
            return;
        }
        let Checkpoint { revision, revisions_in_use, .. } = &newest.checkpoint;
        // The hub's own last good builds may be newer still.
        let earlier =
            revisions_in_use.iter().chain([revision]).cloned().chain(self.planning.get_builds().list_source_commits());
        self.planning.request_replan(earlier.collect(), planned.revision.clone());
        self.searched_sequence = newest.sequence;
        self.baseline_search =
            BaselineSearch::Running(FallbackBaseline { sequence: newest.sequence, revision: revision.clone() });
    }

    /// Ends the running search. If a revision was unreadable, a recovery begins with the baseline that the database
    /// records, and one in progress keeps its own.
    pub(super) fn finish_baseline_search(&mut self, replanned: Replanned) {
        let BaselineSearch::Running(baseline) = &self.baseline_search else { return };
        let baseline = match &replanned.output {
            Some(_) => baseline.clone(),
            None if self.context.sequence_log.has_recovered_since_last_publication() => self.get_recorded_baseline(),
            None => FallbackBaseline::default(),
        };
        self.baseline_search = BaselineSearch::Finished(baseline);
        self.planning.add_recovered_builds(replanned.builds);
        if let Some(output) = replanned.output
            && let Some(accepted) = self.planning.get_accepted_commit()
        {
            self.accept_plan(accepted.commit.clone(), output);
        }
    }

    /// Plans the revisions that `bundles` refer to. The bundles beyond [`MAX_REVISIONS_PER_STEP`] are removed, and are
    /// recovered in a later step.
    fn load_bundle_revisions(&mut self, bundles: &mut Vec<UnrecordedBundle>) {
        // Newest first, and those with unreadable revisions last, so that they delay no other cluster.
        bundles.sort_by_cached_key(|bundle| {
            let is_unreadable = bundle
                .checkpoint
                .list_all_revisions()
                .into_iter()
                .any(|revision| self.planning.is_unreadable(revision));
            (is_unreadable, Reverse(bundle.sequence))
        });
        let mut missing = BTreeSet::new();
        bundles.retain(|bundle| {
            let mut revisions = bundle.checkpoint.list_all_revisions();
            revisions
                .retain(|revision| !self.planning.get_plans().contains_key(*revision) && !missing.contains(*revision));
            if missing.len() >= MAX_REVISIONS_PER_STEP {
                return revisions.is_empty();
            }
            missing.extend(revisions.into_iter().cloned());
            true
        });
        for UnrecordedBundle { checkpoint, .. } in bundles.iter() {
            self.planning.derive_builds(checkpoint, &missing);
        }
        self.planning.load_revisions(missing);
    }

    /// Plans the revisions of the recorded bundles that prove a drain which the database lacks.
    fn load_drain_revisions(&mut self, bundles: &mut PresentedBundles, fleet: &Fleet) {
        let mut revisions = BTreeSet::new();
        for (&id, checkpoint) in &mut bundles.drained {
            let member = self.context.members.get(&fleet.cluster(id).name);
            if bundles.recorded.contains(id) && member.is_none_or(|member| member.get_record().drained_by.is_none()) {
                // The archive has only the locks that were in use at the backup.
                let mut rebuilt = vec![UnrecordedBundle::new(id, 0, checkpoint.clone(), true)];
                self.rebuild_locks(&mut rebuilt);
                if let Some(bundle) = rebuilt.pop() {
                    *checkpoint = bundle.checkpoint;
                }
                let mut missing: BTreeSet<_> = checkpoint.list_all_revisions().into_iter().cloned().collect();
                missing.retain(|revision| !self.planning.get_plans().contains_key(revision));
                if revisions.len() < MAX_REVISIONS_PER_STEP {
                    self.planning.derive_builds(checkpoint, &missing);
                    revisions.extend(missing);
                }
            }
        }
        self.planning.load_revisions(revisions);
    }

    fn collect_all_bundles(&self, fleet: &Fleet) -> PresentedBundles {
        self.collect_bundles(fleet, fleet.clusters().iter().map(|cluster| cluster.name.as_str()))
    }

    /// Collects the bundles of those clusters in `names` that have fetched, without their drains.
    fn collect_bundles<'a>(&self, fleet: &Fleet, names: impl Iterator<Item = &'a str>) -> PresentedBundles {
        let mut bundles = PresentedBundles::default();
        for name in names {
            let Some(cluster) = fleet.id(name) else { continue };
            let Some(presented) = self.context.sequence_log.get_presented_bundle(name) else { continue };
            match self.verify_unrecorded_bundle(cluster, name, &presented) {
                Some(bundle) => bundles.unrecorded.push(bundle),
                None => bundles.recorded.insert(cluster),
            }
        }
        bundles
    }

    /// Collects the checkpoints of those `bundles` that prove a drain.
    fn collect_drains(&self, bundles: &PresentedBundles, fleet: &Fleet) -> BTreeMap<ClusterId, Checkpoint> {
        let clusters = bundles.recorded.iter().chain(bundles.unrecorded.iter().map(|bundle| bundle.cluster));
        clusters.filter_map(|id| Some((id, self.verify_drain(&fleet.cluster(id).name)?))).collect()
    }

    /// Returns the bundle that the cluster `name` `presented`, if this hub signed it and the database does not record
    /// it.
    fn verify_unrecorded_bundle(
        &self,
        cluster: ClusterId,
        name: &str,
        presented: &PresentedBundle,
    ) -> Option<UnrecordedBundle> {
        let signed = presented.as_ref()?;
        let header = signed.parse_unverified()?;
        if header.cluster != name
            || self.context.sequence_log.has_recorded(header.sequence)
            || !self.context.keys.has_signed(signed)
        {
            return None;
        }
        let checkpoint = signed.read_checkpoint::<Checkpoint>();
        let is_exact = checkpoint.is_some();
        let checkpoint = checkpoint.unwrap_or_else(|| Checkpoint::from_revision(header.commit.into()));
        Some(UnrecordedBundle::new(cluster, header.sequence, checkpoint, is_exact))
    }

    /// Returns the checkpoint of the bundle that the cluster `name` presented, if it proves a drain. A drain that
    /// moves nothing causes no publication, so even a recorded bundle can.
    fn verify_drain(&self, name: &str) -> Option<Checkpoint> {
        let signed = self.context.sequence_log.get_presented_bundle(name).flatten()?;
        let checkpoint = signed.read_checkpoint::<Checkpoint>().filter(|checkpoint| checkpoint.drained)?;
        let header = signed.parse_unverified()?;
        // A cluster that was down when its drain ended still presents the bundle with the drain.
        let undrained_at = self.context.members.get(name).map_or(0, |member| member.get_record().undrained_at);
        (header.cluster == name && header.sequence > undrained_at && self.context.keys.has_signed(&signed))
            .then_some(checkpoint)
    }
}
