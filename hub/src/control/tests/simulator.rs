//! Replaces the reconciler's I/O: a virtual clock, an in-memory store and Git, and simulated members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use muster_manifests::{ClusterId, Share};
use muster_object::ObjectKey;
use muster_protocol::api::{Approval, ApprovalKind, rollout::RolloutProgress};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    fixtures::{CLUSTER_NAMES, build_plan, get_autoscaler_key, get_web_key},
    member::{Bundle, Member},
};
use crate::{
    config::Delays,
    control::{
        self, Changes, ClusterObservation, ControlState, DesiredState, PlannedRevision, Plans, StepInput, StepOutput,
        dns::DnsController,
        recovery::{BaselineUpdate, Checkpoints, PresentedBundles, RecoveryInput, UnrecordedBundle},
        rollout::{RolloutController, RolloutId, RolloutState},
        scheduler::{AutoscaledSizes, ClusterSizes, FallbackBaseline, Scheduler, SchedulerState},
    },
    ids::{ApprovalId, ClusterName},
    publication::Publication,
};

const TICK: Duration = Duration::from_secs(5);
const DELAYS: Delays = Delays {
    failover: Duration::from_secs(30),
    failback: Duration::from_secs(20),
    unschedulable: Duration::from_secs(30),
};

/// The content of the store. The default is a lost database.
#[derive(Clone, Default)]
pub struct Database {
    scheduler: SchedulerState,
    sizes: BTreeMap<ClusterName, ClusterSizes>,
    rollouts: BTreeMap<RolloutId, RolloutState>,
    published: Option<PlannedRevision>,
    sequences: BTreeSet<u64>,
    drained: [bool; 4],
    /// The newest sequence at the time when each member's last drain ended.
    undrained_at: [u64; 4],
}

impl Database {
    /// Writes only the documents that `changes` lists, so that a restart loses any change that a stage did not report.
    fn apply_changes(&mut self, control: &ControlState, changes: &Changes) {
        let scheduler = control.scheduler.get_state();
        if changes.fleet {
            self.scheduler.fleet = round_trip(&scheduler.fleet);
        }
        copy_documents(&changes.workloads, &scheduler.workloads, &mut self.scheduler.workloads);
        copy_documents(&changes.sizes, &control.scheduler.get_sizes().clusters, &mut self.sizes);
        copy_documents(&changes.rollouts, control.rollouts.get_rollouts(), &mut self.rollouts);
        for id in &changes.rollouts {
            assert_eq!(RolloutId::from_name(&id.to_name()).as_ref(), Some(id));
        }
    }
}

fn copy_documents<K: Ord + Clone, V: Clone>(keys: &BTreeSet<K>, source: &BTreeMap<K, V>, target: &mut BTreeMap<K, V>) {
    for key in keys {
        match source.get(key) {
            Some(document) => target.insert(key.clone(), document.clone()),
            None => target.remove(key),
        };
    }
}

fn round_trip<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

/// A hub and four members.
pub struct Simulator {
    pub members: [Member; 4],
    /// The head of the branch.
    pub planned: PlannedRevision,
    pub publication: Arc<Publication>,
    pub control: ControlState,
    /// The plan cache.
    pub plans: Plans,
    /// Each history record, as `Reason: message`.
    pub history: Vec<String>,
    /// Whether the clusters other than the four members are drained.
    pub drains_other_clusters: bool,
    now: Duration,
    started_at: Duration,
    /// Whether the running hub made `publication`.
    has_published: bool,
    /// The clusters that get no bundle of `publication`.
    incomplete: BTreeSet<ClusterName>,
    checkpoints: Checkpoints,
    /// Each member's replica count in the last publication that it could fetch.
    served_replicas: [u32; 4],
    approved: BTreeSet<ApprovalId>,
    /// The plan of every commit.
    git: Plans,
    database: Database,
}

impl Simulator {
    /// Starts with `planned` published, before any step or tick.
    pub fn new(planned: PlannedRevision) -> Self {
        let control = ControlState::default();
        let plans = Plans::from([(planned.revision.clone(), planned.plan.clone())]);
        let publication = Publication {
            sequence: 1,
            revision: planned.revision.clone(),
            fleet: planned.plan.fleet().clone(),
            resources: planned.plan.resources().to_vec(),
            digests: Vec::new(),
            pinned: Vec::new(),
        };
        let mut simulator = Self {
            members: std::array::from_fn(|_| Member::new()),
            publication: Arc::new(publication),
            history: Vec::new(),
            drains_other_clusters: false,
            now: Duration::ZERO,
            started_at: Duration::ZERO,
            has_published: true,
            incomplete: BTreeSet::new(),
            checkpoints: Checkpoints::new(&planned.revision, control.scheduler.get_state(), &control.rollouts),
            served_replicas: [0; 4],
            approved: BTreeSet::new(),
            git: plans.clone(),
            database: Database { published: Some(planned.clone()), sequences: [1].into(), ..Database::default() },
            control,
            plans,
            planned,
        };
        simulator.served_replicas = simulator.get_shares();
        simulator
    }

    /// Starts with all of `yaml` ready.
    pub fn start_ready(yaml: &str) -> Self {
        let mut simulator = Self::new(build_plan(yaml));
        simulator.run_for(10);
        simulator
    }

    /// Pushes `planned` and runs a step.
    pub fn commit(&mut self, planned: PlannedRevision) {
        self.push_commit(planned);
        self.run_step();
    }

    /// Makes `planned` the head for the next step.
    pub fn push_commit(&mut self, planned: PlannedRevision) {
        self.plans.insert(planned.revision.clone(), planned.plan.clone());
        self.git.insert(planned.revision.clone(), planned.plan.clone());
        self.planned = planned;
    }

    /// Restarts the hub, which keeps only the database and the plans that it refers to.
    pub fn restart(&mut self) {
        self.load_database();
        let in_use = self.control.list_revisions();
        self.plans.retain(|revision, _| in_use.contains(revision) || *revision == self.planned.revision);
        self.run_step();
    }

    pub fn back_up(&mut self) -> Database {
        self.store_drains();
        self.database.clone()
    }

    /// Restores `backup` and approves the recovery. Git keeps its head.
    pub fn restore(&mut self, backup: Database) {
        for (member, is_drained) in self.members.iter_mut().zip(backup.drained) {
            member.is_drained = is_drained;
        }
        self.database = backup;
        self.load_database();
        self.plans = self.git.clone();
        self.run_step_with(Some(BaselineUpdate::Begin(FallbackBaseline::default())));
    }

    fn load_database(&mut self) {
        let Database { scheduler, sizes, rollouts, published, .. } = &self.database;
        let state = SchedulerState { fleet: scheduler.fleet.clone(), workloads: round_trip(&scheduler.workloads) };
        let rollouts = rollouts.iter().map(|(id, rollout)| (id.clone(), round_trip(rollout))).collect();
        self.control = ControlState::new(
            Scheduler::resume(state, AutoscaledSizes::new(round_trip(sizes)), published.clone()),
            RolloutController::resume(rollouts, published.as_ref().map(|planned| planned.revision.clone())),
            DnsController::default(),
        );
        self.started_at = self.now;
        self.has_published = false;
        for member in &mut self.members {
            member.observation = ClusterObservation::default();
        }
    }

    /// Writes the drains that a test has set on the members to the database.
    fn store_drains(&mut self) {
        for (index, member) in self.members.iter().enumerate() {
            if self.database.drained[index] && !member.is_drained {
                self.database.undrained_at[index] = self.publication.sequence;
            }
            self.database.drained[index] = member.is_drained;
        }
    }

    /// Whether the member at `index` has not been recovered since a restore.
    pub fn is_pending(&self, index: usize) -> bool {
        self.get_state().fleet.list_pending_clusters().any(|name| name.as_str() == CLUSTER_NAMES[index])
    }

    /// Collects the bundles of the pending members that have reached the hub.
    fn collect_bundles(&self) -> PresentedBundles {
        let mut bundles = PresentedBundles::default();
        for (index, member) in self.members.iter().enumerate() {
            if !self.is_pending(index) || member.observation.reported_at.is_none() {
                continue;
            }
            let cluster = ClusterId(index as u16);
            let Some((sequence, checkpoint)) = member.header.clone() else {
                bundles.recorded.insert(cluster);
                continue;
            };
            if checkpoint.drained && sequence > self.database.undrained_at[index] {
                bundles.drained.insert(cluster, checkpoint.clone());
            }
            if self.database.sequences.contains(&sequence) {
                bundles.recorded.insert(cluster);
            } else {
                bundles.unrecorded.push(UnrecordedBundle::new(cluster, sequence, checkpoint, true));
            }
        }
        bundles
    }

    pub fn run_for(&mut self, seconds: u64) {
        for _ in 0..seconds / TICK.as_secs() {
            self.run_tick();
        }
    }

    pub fn run_tick(&mut self) {
        self.advance_members();
        self.run_step();
    }

    /// Advances the clock by one tick, in which each member fetches, applies and reports.
    pub fn advance_members(&mut self) {
        self.now += TICK;
        let uptime = self.now - self.started_at;
        let shares = self.get_shares();
        let images = self.get_images();
        let bounds = self.get_bounds();
        for (index, member) in self.members.iter_mut().enumerate().filter(|(_, member)| member.is_joined) {
            let cluster = ClusterId(index as u16);
            let is_served = !self.incomplete.contains(CLUSTER_NAMES[index]);
            if member.is_connected && member.is_lagging {
                member.observation.reported_at = Some(uptime);
                continue;
            }
            if member.is_connected && !member.is_paused && is_served {
                let is_drained = member.is_drained;
                let bundle =
                    Bundle { replicas: shares[index], image: images[index].clone(), bounds: bounds[index], is_drained };
                if bundle != member.bundle || member.header.is_none() {
                    let checkpoint = self.checkpoints.build_checkpoint(cluster, CLUSTER_NAMES[index], is_drained);
                    member.header = Some((self.publication.sequence, checkpoint));
                    member.bundle = bundle;
                }
            }
            member.advance_pods();
            if member.loses_reports
                && let Some(report) = &mut member.observation.report
            {
                report.later_publications.push(self.publication.clone());
            } else if member.is_connected {
                member.send_report(cluster, &self.publication, uptime);
                if !is_served {
                    member.observation.report = None;
                }
            }
        }
    }

    pub fn run_step(&mut self) {
        self.run_step_with(None);
    }

    fn run_step_with(&mut self, baseline_update: Option<BaselineUpdate>) {
        self.store_drains();
        let other = ClusterObservation { is_drained: self.drains_other_clusters, ..ClusterObservation::default() };
        let observations = self.members.iter().map(Member::observe).chain(std::iter::repeat(other));
        let is_head = |published: &PlannedRevision| {
            published.revision == self.planned.revision && Arc::ptr_eq(&published.plan, &self.planned.plan)
        };
        let input = StepInput {
            now: self.now - self.started_at,
            wall_time: Timestamp::UNIX_EPOCH + self.now,
            delays: DELAYS,
            planned: &self.planned,
            plans: &self.plans,
            observations: observations.take(self.planned.plan.fleet().clusters().len()).collect(),
            is_plan_published: self.has_published && self.database.published.as_ref().is_some_and(is_head),
            recovery: RecoveryInput { baseline_update, bundles: self.collect_bundles(), is_head_confirmed: true },
            approved: &std::mem::take(&mut self.approved),
            publication: self.has_published.then_some(&*self.publication),
            dns_clusters: None,
        };
        let desired = match control::step(&mut self.control, input) {
            StepOutput::Blocked { .. } => return,
            StepOutput::Unchanged { .. } => None,
            StepOutput::Changed { desired, .. } => Some(desired),
        };
        let changes = std::mem::take(&mut self.control.unsaved);
        self.database.apply_changes(&self.control, &changes);
        for (member, name) in self.members.iter_mut().zip(CLUSTER_NAMES) {
            member.is_drained |= changes.restored_drains.contains(name);
        }
        self.history.extend(changes.history.iter().map(|record| format!("{}: {}", record.reason, record.message)));
        if let Some(desired) = desired {
            self.publish(*desired);
        }
    }

    fn publish(&mut self, desired: DesiredState) {
        let DesiredState { plan, resources, pinned, incomplete, checkpoints } = desired;
        let sequence = self.publication.sequence + 1;
        self.publication = Arc::new(Publication {
            sequence,
            revision: self.planned.revision.clone(),
            fleet: plan.fleet().clone(),
            resources,
            digests: Vec::new(),
            pinned,
        });
        self.has_published = true;
        self.incomplete = incomplete;
        self.checkpoints = checkpoints;
        self.database.sequences.insert(sequence);
        self.database.published = Some(self.planned.clone());
        self.assert_drained_members_do_not_grow();
    }

    /// An invariant of every test: no publication gives a drained cluster more replicas than it was served or runs.
    fn assert_drained_members_do_not_grow(&mut self) {
        for (index, replicas) in self.get_shares().into_iter().enumerate() {
            let name = CLUSTER_NAMES[index];
            if self.incomplete.contains(name) {
                continue;
            }
            let member = &self.members[index];
            let served = std::mem::replace(&mut self.served_replicas[index], replicas);
            // Raising an autoscaler's minimum up to its current size adds no replica.
            let limit = served.max(member.bundle.replicas).max(member.desired);
            assert!(!member.is_drained || replicas <= limit, "drained cluster {name} grew from {limit} to {replicas}");
        }
    }

    pub fn get_state(&self) -> &SchedulerState {
        self.control.scheduler.get_state()
    }

    pub fn get_rollouts(&self) -> &BTreeMap<RolloutId, RolloutState> {
        self.control.rollouts.get_rollouts()
    }

    pub fn get_progress(&self) -> &[RolloutProgress] {
        self.control.rollouts.get_progress()
    }

    pub fn get_rollout_approvals(&self) -> &[Approval] {
        self.control.rollouts.get_approvals()
    }

    pub fn list_approval_kinds(&self) -> Vec<ApprovalKind> {
        self.control.list_approvals().iter().map(|approval| approval.kind).collect()
    }

    /// Approves the rollouts' requests, with effect from the next step.
    pub fn approve_rollouts(&mut self) {
        self.approved = self.get_rollout_approvals().iter().map(|approval| approval.id.as_str().into()).collect();
    }

    /// Approves the request of the App `id`, and runs a tick.
    pub fn approve_app(&mut self, id: &str) {
        let requests = self.get_rollout_approvals().iter().filter(|approval| approval.app.as_deref() == Some(id));
        self.approved = requests.map(|approval| approval.id.as_str().into()).collect();
        self.run_tick();
    }

    /// Approves every request, and runs a tick.
    pub fn approve_all(&mut self) {
        self.approved = self.control.list_approvals().into_iter().map(|approval| approval.id.as_str().into()).collect();
        self.run_tick();
    }

    /// Returns each member's published replica count of `key`, or `None` if its bundle lacks the object.
    pub fn get_placement(&self, key: &ObjectKey) -> [Option<u32>; 4] {
        let resource = self.publication.find_resource(key);
        std::array::from_fn(|index| {
            Some(resource?.variant(ClusterId(index as u16))?.share.unwrap_or_default().replicas)
        })
    }

    /// Returns the published replica counts of `web`.
    pub fn get_shares(&self) -> [u32; 4] {
        self.get_placement(&get_web_key()).map(Option::unwrap_or_default)
    }

    /// Returns the published images of `web`.
    pub fn get_images(&self) -> [Option<String>; 4] {
        let resource = self.publication.find_resource(&get_web_key());
        std::array::from_fn(|index| {
            let object = resource?.variant(ClusterId(index as u16))?.item.parse_object().unwrap();
            Some(object["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?.into())
        })
    }

    /// Returns the published bounds of the autoscaler.
    pub fn get_bounds(&self) -> [Option<Share>; 4] {
        let resource = self.publication.find_resource(&get_autoscaler_key());
        std::array::from_fn(|index| {
            let spec = &resource?.variant(ClusterId(index as u16))?.item.parse_object().unwrap()["spec"];
            let read_bound = |name: &str| spec[name].as_u64().map(|bound| bound as u32);
            Some(Share { replicas: read_bound("minReplicas")?, max: read_bound("maxReplicas") })
        })
    }

    /// Returns the images that the members run. They differ from the published ones for a member that gets no bundle.
    pub fn get_running_images(&self) -> [Option<String>; 4] {
        self.members.each_ref().map(|member| member.bundle.image.clone())
    }

    pub fn get_ready_counts(&self) -> [u32; 4] {
        self.members.each_ref().map(|member| member.ready)
    }

    pub fn count_ready(&self) -> u32 {
        self.get_ready_counts().iter().sum()
    }
}
