//! Runs one [`ObjectState`] against a model of a ConfigMap in an API server.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use muster_object::{BundleItem, ObjectKey, SyncOptions};
use serde_json::{Value, json};

use crate::{
    apply::{
        dry_run::{DryRunDiff, DryRunResult},
        manifest,
        operation::ApplyOutcome,
    },
    desired::DesiredObject,
    drift::Baseline,
    kubernetes::{ApiError, watch::RawObject},
    markers::{self, Revision},
    objects::{Effects, Environment, LiveState, ObjectEvent, ObjectState, ReconcileContext, Repair, Step, UpdateGates},
    telemetry::recorder::ObjectAction,
    watchers::WatchTarget,
};

const AGENT_ID: &str = "muster-system";
pub const ENVIRONMENT: Environment =
    Environment { agent_id: AGENT_ID, recorded_uid: None, are_autoscalers_known: true, has_status_subresource: true };

/// Returns `manifest` as an object of a bundle.
pub fn build_desired(key: &str, manifest: &Value, options: SyncOptions) -> DesiredObject {
    let key: ObjectKey = key.parse().unwrap();
    let target = WatchTarget { api_version: "v1".into(), kind: key.kind().into(), namespace: String::new() };
    DesiredObject::new(
        Arc::new(BundleItem::new(key, manifest, &options)),
        manifest,
        Arc::new(options),
        Arc::new(target),
    )
}

/// Returns the ConfigMap `name`, whose only key has the value `release`.
pub fn build_config_map(name: &str, release: u32, options: SyncOptions) -> DesiredObject {
    let manifest = json!({"metadata": {"namespace": "shop", "name": name}, "data": {"release": release.to_string()}});
    build_desired(&format!("/ConfigMap/shop/{name}"), &manifest, options)
}

/// How the API server responds to an operation.
#[derive(Clone, Copy, Debug)]
pub enum Response {
    Success,
    /// A permanent error. Nothing is stored.
    Rejection,
    /// A write is stored, but the response is lost.
    Timeout,
}

struct Operation {
    step: Step,
    item: Arc<BundleItem>,
    revision: Revision,
    repair: Option<Repair>,
}

pub struct Simulator {
    pub state: ObjectState,
    pub context: ReconcileContext,
    pub gates: UpdateGates,
    /// The recorded actions, oldest first.
    pub actions: Vec<ObjectAction>,
    /// The release of each stored write, oldest first.
    pub written_releases: Vec<u32>,
    options: SyncOptions,
    stored: Option<Value>,
    resource_version: u64,
    recorded_uid: Option<String>,
    undelivered_events: VecDeque<ObjectEvent>,
    running: Option<Operation>,
}

impl Simulator {
    /// Starts with release 1 in the bundle, and no object in the cluster.
    pub fn new(options: SyncOptions) -> Self {
        Self {
            state: ObjectState::new(build_config_map("settings", 1, options.clone()), LiveState::Absent, None),
            context: ReconcileContext { now: Timestamp::now(), is_paused: false, is_bundle_newest: true },
            gates: UpdateGates::default(),
            actions: Vec::new(),
            written_releases: Vec::new(),
            options,
            stored: None,
            resource_version: 0,
            recorded_uid: None,
            undelivered_events: VecDeque::new(),
            running: None,
        }
    }

    /// Starts with release 1 applied and observed.
    pub fn new_synced(options: SyncOptions) -> Self {
        let mut simulator = Self::new(options);
        simulator.run_step(Response::Success);
        simulator.actions.clear();
        simulator
    }

    pub fn set_release(&mut self, release: u32) {
        self.state.set_desired(build_config_map("settings", release, self.options.clone()), false);
    }

    /// Replaces the state with that of a restarted agent whose cached bundle has `release`, after its first list.
    pub fn restart_from_cache(&mut self, release: u32) {
        let desired = build_config_map("settings", release, self.options.clone());
        let assumed_revision = Some(desired.revision);
        self.state = ObjectState::new(desired, LiveState::Absent, assumed_revision);
        self.context.is_bundle_newest = false;
        self.undelivered_events = self.stored.iter().map(build_present_event).collect();
        self.deliver_all_events();
    }

    /// Returns the stored value of the ConfigMap's key.
    pub fn get_stored_value(&self) -> Option<&str> {
        self.stored.as_ref()?["data"]["release"].as_str()
    }

    /// Changes the stored value as the field manager `manager`, which takes the field from muster.
    pub fn edit_object(&mut self, manager: &str) {
        let Some(mut object) = self.stored.clone() else { return };
        object["data"]["release"] = "edited".into();
        let mut muster_entry = object["metadata"]["managedFields"][0].take();
        let data_fields = muster_entry["fieldsV1"].as_object_mut().unwrap().remove("f:data");
        let fields = json!({"f:data": data_fields.unwrap_or(json!({"f:release": {}}))});
        object["metadata"]["managedFields"] =
            json!([muster_entry, {"manager": manager, "operation": "Update", "fieldsV1": fields}]);
        self.store_object(object);
    }

    pub fn delete_object(&mut self) {
        if let Some(object) = self.stored.take() {
            self.resource_version += 1;
            let resource_version = self.resource_version.to_string();
            let last_state = Some(to_watched_object(&object));
            self.undelivered_events.push_back(ObjectEvent::Deleted { resource_version, last_state });
        }
    }

    /// Delivers the oldest undelivered watch event. Returns whether there was one.
    pub fn deliver_event(&mut self) -> bool {
        let Some(event) = self.undelivered_events.pop_front() else { return false };
        if self.running.is_some() {
            self.state.defer_event(event);
        } else {
            self.run_transition(|state, environment| state.handle_event(event, environment));
        }
        true
    }

    pub fn deliver_all_events(&mut self) {
        while self.deliver_event() {}
    }

    pub fn get_next_step(&self) -> Step {
        self.state.get_next_step(self.context)
    }

    /// Starts the next step without waiting for any delay, unless an operation is running or the step needs none.
    pub fn start_operation(&mut self) {
        let step = self.get_next_step();
        let desired = self.state.desired();
        let (step, (item, revision)) = match (step, self.state.find_fallback(step, self.gates)) {
            _ if self.running.is_some() => return,
            (Step::Idle | Step::AwaitHub | Step::LookUpRevision, _) => return,
            (_, Some((step, fallback))) => (step, (fallback.item.clone(), fallback.revision)),
            (Step::Update, None) if self.gates.is_blocked => return,
            (_, None) => (step, (desired.item.clone(), desired.revision)),
        };
        let repair = (step == Step::Repair).then(|| self.state.plan_repair());
        self.running = Some(Operation { step, item, revision, repair });
    }

    /// Finishes the running operation, if there is one.
    pub fn finish_operation(&mut self, response: Response) {
        let Some(Operation { step, item, revision, repair }) = self.running.take() else { return };
        let body = manifest::prepare_manifest(&item, item.parse_object().unwrap(), revision, AGENT_ID).unwrap();
        let result = match response {
            Response::Success => Ok(()),
            Response::Rejection => Err(ApiError::permanent("denied by a webhook")),
            Response::Timeout => Err(ApiError::transient("timed out")),
        };
        let applied = self.build_applied_object(&body);
        let baseline = Baseline::capture(&applied, &body);
        if step == Step::DryRun {
            let dry_run = self.stored.clone().map(|live| DryRunResult { live, baseline, diff: DryRunDiff::default() });
            self.run_transition(|state, environment| {
                state.finish_dry_run(revision, result.map(|()| dry_run), environment)
            });
        } else {
            let created = self.stored.is_none();
            if !matches!(response, Response::Rejection) {
                self.written_releases.push(body["data"]["release"].as_str().unwrap().parse().unwrap());
                self.store_object(applied);
            }
            let live = self.stored.clone().unwrap_or_default();
            let result = result.map(|()| ApplyOutcome::Applied { live, baseline, created, overwritten: Vec::new() });
            self.run_transition(|state, environment| state.finish_apply(revision, repair, result, environment));
        }
        self.run_transition(ObjectState::handle_deferred_event);
    }

    /// Delivers all events, runs the next step to its end, and delivers the events that it causes.
    pub fn run_step(&mut self, response: Response) {
        self.deliver_all_events();
        self.start_operation();
        self.finish_operation(response);
        self.deliver_all_events();
    }

    pub fn run_transition(&mut self, transition: impl FnOnce(&mut ObjectState, Environment) -> Effects) {
        let effects =
            transition(&mut self.state, Environment { recorded_uid: self.recorded_uid.as_deref(), ..ENVIRONMENT });
        self.actions.extend(effects.action.map(|(action, _)| action));
        if let Some(observation) = self.state.to_observation() {
            self.recorded_uid = Some(observation.uid.into());
        }
    }

    /// Returns the object that a server-side apply of `body` would store.
    fn build_applied_object(&self, body: &Value) -> Value {
        let mut object = body.clone();
        object["metadata"]["uid"] = match &self.stored {
            Some(stored) => stored["metadata"]["uid"].clone(),
            None => format!("uid-{}", self.resource_version).into(),
        };
        let fields = json!({
            "f:data": {"f:release": {}},
            "f:metadata": {
                "f:labels": {format!("f:{}", markers::AGENT_LABEL): {}},
                "f:annotations": {format!("f:{}", markers::REVISION_ANNOTATION): {}},
            },
        });
        object["metadata"]["managedFields"] =
            json!([{"manager": markers::FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
        object
    }

    fn store_object(&mut self, mut object: Value) {
        self.resource_version += 1;
        object["metadata"]["resourceVersion"] = self.resource_version.to_string().into();
        self.undelivered_events.push_back(build_present_event(&object));
        self.stored = Some(object);
    }
}

fn build_present_event(object: &Value) -> ObjectEvent {
    ObjectEvent::Present(to_watched_object(object))
}

/// Returns `object` as a watch delivers it.
pub fn to_watched_object(object: &Value) -> RawObject {
    RawObject::from_json(serde_json::value::to_raw_value(object).unwrap()).unwrap()
}
