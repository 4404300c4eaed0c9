//! The part of a recovery that concerns sources: rebuilds the locks in presented bundles, and keeps a source whose host
//! has not answered at the version that clusters run.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use muster_manifests::{SourceRef, SourceVersion};

use super::{Reconciler, restore::BaselineSearch};
use crate::{
    control::{
        PlannedRevision,
        recovery::{
            PresentedBundles, UnrecordedBundle,
            sources::{PlannedSources, SourceUsage, encode_version, hash_source},
        },
    },
    ids::RevisionId,
    planning::LockRebuilder,
};

/// How long the start of a recovery waits for the plan worker, after it has waited for the sources' hosts.
const PLANNING_TIMEOUT: Duration = Duration::from_secs(30);

/// The state of one recovery in this term.
pub(super) struct SourceRecovery {
    rebuilder: LockRebuilder,
    /// Until then, the recovery's start waits for downloads and for the plan worker.
    deadline: Instant,
    /// The revisions and the sources of each search by [`Reconciler::search_last_good_outputs`].
    searches: BTreeSet<(BTreeSet<RevisionId>, Vec<SourceRef>)>,
}

impl Reconciler {
    fn get_source_recovery(&mut self) -> &mut SourceRecovery {
        self.source_recovery.get_or_insert_with(|| {
            let timeout = self.context.state.get_delays().get_report_timeout();
            let rebuilder = self.planning.create_lock_rebuilder(self.published_lock.clone(), timeout);
            SourceRecovery {
                rebuilder,
                deadline: Instant::now() + timeout + PLANNING_TIMEOUT,
                searches: BTreeSet::new(),
            }
        })
    }

    /// Makes `bundles` refer to revisions whose locks the hub has. Removes those that wait for a download.
    pub(super) fn rebuild_locks(&mut self, bundles: &mut Vec<UnrecordedBundle>) {
        let rebuilder = &mut self.get_source_recovery().rebuilder;
        rebuilder.merge_bundles(bundles);
        bundles.retain_mut(|bundle| rebuilder.rebuild_checkpoint(bundle));
    }

    /// Call before a recovery begins. Like [`Self::rebuild_locks`], and also adopts the versions that `bundles` have.
    /// Returns false while the accepted plan may be older than those, or than the versions of hosts that answer.
    pub(super) fn settle_sources(&mut self, bundles: &mut Vec<UnrecordedBundle>) -> bool {
        self.rebuild_locks(bundles);
        let recovered_sequence = self.control.scheduler.get_state().fleet.recovered_sequence;
        let SourceRecovery { rebuilder, deadline, .. } = self.get_source_recovery();
        let has_adopted = rebuilder.adopt_running_versions(recovered_sequence);
        let is_downloading = rebuilder.is_downloading();
        let is_overdue = Instant::now() >= *deadline;
        if has_adopted {
            self.planning.request_source_update();
            return false;
        }
        let is_polling = self.is_awaiting_first_fetches() && self.context.tracker.is_any_unpolled();
        is_overdue || !(is_polling || is_downloading || !self.has_newest_versions())
    }

    fn has_newest_versions(&self) -> bool {
        let Some(accepted) = self.planning.get_accepted_commit() else { return true };
        let apps = accepted.planned.plan.model().apps();
        // The tracker also has the sources of a rejected commit.
        self.context.tracker.get_newest_versions().list_changes(&accepted.lock).all(|(source, _)| {
            !accepted.lock.get_versions().contains_key(source) && !apps.iter().any(|app| app.sources.contains(source))
        })
    }

    /// Whether the accepted plan has a source at a version that its host has not confirmed.
    pub(super) fn has_unconfirmed_sources(&self) -> bool {
        self.planning.get_accepted_commit().is_some_and(|accepted| {
            self.context.tracker.list_confirmed_sources(&accepted.lock).len() < accepted.lock.get_versions().len()
        })
    }

    /// Returns the sources of `planned`, which is the accepted plan, unless it has none.
    pub(super) fn collect_planned_sources(&self, planned: &PlannedRevision) -> Option<PlannedSources> {
        let lock = &self.planning.get_accepted_commit()?.lock;
        let locks = self.planning.list_locks_in_use();
        if locks.is_empty() && planned.plan.model().apps().iter().all(|app| app.sources.is_empty()) {
            return None;
        }
        Some(PlannedSources {
            usage: SourceUsage::new(&planned.revision, &planned.plan, &locks),
            confirmed: self.context.tracker.list_confirmed_sources(lock).into_iter().map(hash_source).collect(),
        })
    }

    /// Takes the last good outputs of failing Apps from one of `bundles`, if no recovered cluster has the hub's own.
    /// Those come from the backup if no cluster had presented the source, or its host was down. Removes the bundles
    /// that wait for such a search.
    pub(super) fn search_last_good_outputs(&mut self, bundles: &mut PresentedBundles, planned: &PlannedRevision) {
        let (Some(sources), Some(recovery), Some(SourceRecovery { rebuilder, searches, .. })) =
            (&bundles.planned_sources, &self.control.scheduler.get_state().fleet.recovery, &mut self.source_recovery)
        else {
            return;
        };
        let pending = planned.plan.fleet().resolve_names(&recovery.pending);
        let mut covered = recovery.source_sequences.clone();
        bundles.unrecorded.sort_by_key(|bundle| Reverse(bundle.sequence));
        bundles.unrecorded.retain(|UnrecordedBundle { cluster, sequence, checkpoint, running_sources, .. }| {
            let regressions = sources.list_regressions(*cluster, *sequence, running_sources, &mut covered);
            let replaceable = regressions.iter().filter_map(|regression| regression.find_replaceable_source(&pending));
            let replaceable: Vec<_> = replaceable.cloned().collect();
            if replaceable.is_empty() {
                return true;
            }
            if !matches!(self.baseline_search, BaselineSearch::NotStarted) {
                return false;
            }
            let mut earlier = checkpoint.revisions_in_use.clone();
            earlier.insert(checkpoint.revision.clone());
            if !searches.insert((earlier.clone(), replaceable.clone())) {
                return true;
            }
            // The order of rebuilt revisions is approximate, so only the versions that the cluster runs may build.
            let is_excluded = |source: &SourceRef, version: &SourceVersion| {
                let running = running_sources.get(&hash_source(source));
                replaceable.contains(source)
                    && running.is_none_or(|running| !running.in_use.contains(&encode_version(version)))
            };
            let revisions = earlier.into_iter().chain(self.planning.get_builds().list_source_commits());
            let revisions = revisions.filter_map(|revision| rebuilder.remove_versions(&revision, is_excluded));
            self.planning.request_replan(revisions.collect(), planned.revision.clone());
            self.baseline_search = BaselineSearch::Running(recovery.baseline.clone());
            false
        });
    }

    /// Discards the rebuilt plans in which an App fails that had built for the cluster of one of `bundles`, as when a
    /// chart cannot be downloaded. A rollout would otherwise pin that cluster to a revision without the App.
    pub(super) fn discard_incomplete_plans(&mut self, bundles: &[UnrecordedBundle], planned: &PlannedRevision) {
        for UnrecordedBundle { cluster, checkpoint, missing_version, .. } in bundles {
            if missing_version.is_some() || !checkpoint.revisions_in_use.is_empty() {
                continue;
            }
            let name = &planned.plan.fleet().cluster(*cluster).name;
            for revision in checkpoint.list_all_revisions() {
                let plan = self.planning.get_plans().get(revision);
                if plan.is_some_and(|plan| plan.model().compute_unbuilt_scope(name) != Default::default())
                    && self.planning.is_rebuilt(revision)
                    && !self.control.list_revisions().contains(revision)
                    && *revision != planned.revision
                {
                    self.planning.discard_plan(revision);
                }
            }
        }
    }
}
