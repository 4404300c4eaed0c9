//! The leader's control loop: the I/O around [`control::step`], on a dedicated thread.
//!
//! Each iteration handles [`events`], collects the members' reports ([`observe`]) and, after a restore, the bundles
//! that they run ([`restore`]). It then runs one step, stores what changed ([`persist`]), and only then [`publish`]es.

mod events;
mod observe;
mod persist;
mod publish;
mod restore;
mod restore_sources;
mod sources;

use std::{
    collections::BTreeSet,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

pub use events::ReconcileEvent;
use jiff::Timestamp;
use restore::BaselineSearch;
use restore_sources::SourceRecovery;
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Options,
    control::{self, ControlState, StepInput, StepOutput},
    ids::ApprovalId,
    keys::Keys,
    members::Members,
    planning::{AcceptedCommit, PlanContext, PlanManager},
    publication::BundleHasher,
    sequence_log::SequenceLog,
    source::{
        SourceLock, SourceTracker,
        git::{Commit, GitSource},
    },
    state::SharedState,
    store::{self, Store},
};

/// How long agents get to fetch a new publication before the cleanup after it competes for the CPU.
const CLEANUP_DELAY: Duration = Duration::from_millis(15);
/// The maximum time between steps while a timer, a migration or a rollout is in progress.
const MAX_ACTIVE_INTERVAL: Duration = Duration::from_millis(200);
/// The maximum time between steps otherwise.
const MAX_IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// The dependencies of the reconciler during one term.
pub struct ReconcilerContext {
    pub options: Arc<Options>,
    pub keys: Keys,
    pub store: Store,
    pub sequence_log: Arc<SequenceLog>,
    pub source: GitSource,
    pub tracker: Arc<SourceTracker>,
    pub members: Arc<Members>,
    pub state: Arc<SharedState>,
    /// The sender of the reconciler's own events, for the plan worker.
    pub events: mpsc::Sender<ReconcileEvent>,
    /// Cancelled when the term ends.
    pub shutdown: CancellationToken,
}

struct Reconciler {
    context: ReconcilerContext,
    runtime: Handle,
    control: ControlState,
    planning: PlanManager,
    bundle_hasher: BundleHasher,
    /// The origin of [`StepInput::now`].
    started_at: Instant,
    /// The newest head of the branch that was received.
    head: Option<Commit>,
    /// Whether the accepted commit has been the head during this term, and is not only known from the database.
    is_head_confirmed: bool,
    /// The sources' versions in the last publication.
    published_lock: SourceLock,
    /// The ids that operators have approved since the last step.
    approved: BTreeSet<ApprovalId>,
    baseline_search: BaselineSearch,
    /// Present during a recovery.
    source_recovery: Option<SourceRecovery>,
    /// The highest sequence of a late bundle for which a baseline search has run.
    searched_sequence: u64,
    sizes_stored_at: Instant,
    /// Whether a publication has changed the set of commits to pin.
    must_pin_commits: bool,
}

/// Starts the reconciler's thread. The result is `Ok` at shutdown, or the error with which loading the stored state
/// failed. A panic closes the channel.
pub fn start(
    context: ReconcilerContext,
    events: mpsc::Receiver<ReconcileEvent>,
) -> oneshot::Receiver<Result<(), store::Error>> {
    let (result_sender, result) = oneshot::channel();
    let runtime = Handle::current();
    std::thread::spawn(move || {
        _ = result_sender.send(Reconciler::resume(context, runtime).map(|reconciler| reconciler.run(&events)));
    });
    result
}

impl Reconciler {
    /// Starts from the last publication, so that a restart changes no bundle even if Git is unreachable.
    fn resume(context: ReconcilerContext, runtime: Handle) -> Result<Self, store::Error> {
        let published = context.sequence_log.get_last_revision();
        let stored = runtime.block_on(persist::load_state(&context.store, published.clone()))?;
        let plan_context = PlanContext::new(
            &context.options,
            context.source.clone(),
            context.tracker.clone(),
            context.sequence_log.clone(),
        );
        let events = context.events.clone();
        let send_event = move |event| _ = events.send(ReconcileEvent::Plan(event));
        let revisions = &stored.scheduler.list_revisions() | &stored.rollouts.list_revisions();
        let planning = PlanManager::start(
            plan_context,
            (stored.builds, stored.lock_times),
            revisions,
            published.as_ref(),
            send_event,
        );
        let planned = planning.get_accepted_commit().map(|accepted| accepted.planned.clone());
        let scheduler = control::scheduler::Scheduler::resume(stored.scheduler, stored.sizes, planned);
        Ok(Self {
            context,
            runtime,
            control: ControlState::new(scheduler, stored.rollouts, stored.dns),
            published_lock: planning.get_accepted_commit().map(|accepted| accepted.lock.clone()).unwrap_or_default(),
            planning,
            bundle_hasher: BundleHasher::default(),
            started_at: Instant::now(),
            head: None,
            is_head_confirmed: false,
            approved: BTreeSet::new(),
            baseline_search: BaselineSearch::NotStarted,
            source_recovery: None,
            searched_sequence: 0,
            sizes_stored_at: Instant::now(),
            must_pin_commits: false,
        })
    }

    fn run(mut self, events: &mpsc::Receiver<ReconcileEvent>) {
        while !self.context.shutdown.is_cancelled() {
            let previous_publication = self.context.state.get_published();
            let result = self.reconcile();
            self.set_store_error(result.err());
            // Pinning the new commit and freeing the old plan cost as much as planning, so agents are served first.
            if std::mem::take(&mut self.must_pin_commits) {
                std::thread::sleep(CLEANUP_DELAY);
                self.pin_commits();
            }
            drop(previous_publication);
            self.wait_for_next_step(events);
        }
    }

    fn set_store_error(&self, error: Option<store::Error>) {
        let message = error.map(|error| format!("nothing new can be published: {error}"));
        let state = &self.context.state;
        if std::mem::replace(&mut state.sync_errors.write().store, message.clone()) != message {
            if let Some(message) = message {
                tracing::error!("{message}");
            }
            state.notify_changed();
        }
    }

    /// Handles events until one of them needs a step, or the step interval has passed.
    fn wait_for_next_step(&mut self, events: &mpsc::Receiver<ReconcileEvent>) {
        let max_interval = if self.control.is_active() { MAX_ACTIVE_INTERVAL } else { MAX_IDLE_INTERVAL };
        let deadline =
            Instant::now() + (self.context.state.get_delays().get_heartbeat_interval() / 2).min(max_interval);
        while let Ok(first) = events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            let mut needs_step = false;
            for event in [first].into_iter().chain(events.try_iter()) {
                needs_step |= self.handle_event(event);
            }
            if needs_step {
                break;
            }
        }
    }

    /// Runs one control step, and stores and publishes its result.
    fn reconcile(&mut self) -> Result<(), store::Error> {
        let Some(AcceptedCommit { commit, lock, planned }) = self.planning.get_accepted_commit().cloned() else {
            return Ok(());
        };
        if self.context.sequence_log.is_suspended() {
            return Ok(());
        }
        let state = self.context.state.clone();
        let current = state.get_published();
        let is_plan_published = current.as_ref().is_some_and(|current| {
            current.commit == commit
                && Arc::ptr_eq(current.plan.model(), planned.plan.model())
                && self.context.sequence_log.is_current(current.publication.sequence)
        });
        let Some(recovery) = self.prepare_recovery(&planned, is_plan_published) else { return Ok(()) };
        let input = StepInput {
            now: self.started_at.elapsed(),
            wall_time: Timestamp::now(),
            delays: self.context.options.resolve_delays(planned.plan.model().settings()),
            planned: &planned,
            plans: self.planning.get_plans(),
            observations: observe::observe_fleet(
                planned.plan.fleet(),
                &self.context.members,
                current.as_deref(),
                self.started_at,
            ),
            approved: &std::mem::take(&mut self.approved),
            publication: current.as_ref().map(|current| &*current.publication),
            is_plan_published,
            recovery,
            dns_clusters: self.context.options.dns.dns_clusters.as_ref(),
        };
        let output = control::step(&mut self.control, input);
        self.store_restored_drains()?;
        match output {
            StepOutput::Blocked { status } => {
                if state.set_control_status(status) {
                    state.notify_changed();
                }
                // Git may have been unreachable when this term began.
                self.planning.load_revisions(self.control.rollouts.list_revisions().into_iter().cloned().collect());
                return Ok(());
            }
            StepOutput::Unchanged { status } => {
                if state.set_control_status(status) {
                    state.notify_changed();
                }
            }
            StepOutput::Changed { status, desired } => {
                self.publish(commit, lock, &planned.revision, *desired)?;
                state.set_control_status(status);
                state.notify_changed();
            }
        }
        self.store_observations()
    }
}
