//! Decides what happens to the recorded objects that a bundle drops. No I/O.

use std::collections::HashSet;

use jiff::Timestamp;
use muster_object::{
    Digest, ObjectKey, prune,
    prune::{HoldReason, PruneAction, PruneCause, PruneContext, PruneTrigger, RetainedObject},
};
use muster_protocol::agent::{bundle::Bundle, signing::HubKey};
use serde::{Deserialize, Serialize};

use super::{Arrival, Departure, Inventory, InventoryRecord, PendingRemoval, PruneDecision};

/// The hub whose bundles built the inventory, and this cluster's name there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    cluster: String,
    hub_id: Option<Digest>,
    /// Compared only if a `hub_id` is missing, since a rotation changes it.
    hub_key: HubKey,
}

impl Origin {
    fn from_bundle(bundle: &Bundle) -> Self {
        Self {
            cluster: bundle.header.cluster.clone(),
            hub_id: bundle.attachments.hub_id,
            hub_key: bundle.hub_key.clone(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        let is_same_hub = match self.hub_id.zip(other.hub_id) {
            Some((own_id, other_id)) => own_id == other_id,
            None => self.hub_key == other.hub_key,
        };
        is_same_hub && self.cluster == other.cluster
    }
}

/// The records, grouped into the inputs of [`prune::evaluate_prunes`].
#[derive(Default)]
struct Classification<'a> {
    /// Objects that Git had placed on this cluster. `muster diff` predicts the decisions on exactly these.
    planned: CandidateSet<'a>,
    /// Objects that are here only through rescheduling. They are counted separately, so that they do not lower the
    /// share that the mass deletion rule measures.
    temporary: CandidateSet<'a>,
    held_namespaces: HashSet<&'a str>,
}

#[derive(Default)]
struct CandidateSet<'a> {
    removals: Vec<prune::PruneCandidate<'a>>,
    remaining: Vec<RetainedObject<'a>>,
}

impl Inventory {
    /// Attributes an inventory of release 0.1.0, which has no origin, to the hub of the `cached` bundle.
    pub fn assume_origin(&mut self, cached: &Bundle) {
        self.origin.get_or_insert_with(|| Origin::from_bundle(cached));
    }

    /// Decides on each recorded object that `bundle` drops, and returns their keys. Earlier decisions are kept, except
    /// holds for an App that no longer fails. Call it after the bundle's objects have been recorded.
    pub fn decide_removals(&mut self, bundle: &Bundle) -> Vec<ObjectKey> {
        let is_relabelled = self.replace_profile(bundle.profile, &bundle.attachments.path_values);
        let is_other_hub = self.replace_origin(Origin::from_bundle(bundle));
        self.track_placement(bundle);

        let Classification { planned, temporary, held_namespaces } = self.classify_records(bundle, is_other_hub);
        let get_app_state = |app: &str| bundle.attachments.get_app_state(app);
        let context = PruneContext { is_relabelled, is_other_hub, held_namespaces, get_app_state: &get_app_state };
        let mut actions = Vec::new();
        for (removals, also_remaining) in [(&planned.removals, &[][..]), (&temporary.removals, &temporary.remaining)] {
            if !removals.is_empty() {
                let remaining = planned.remaining.iter().chain(also_remaining).copied();
                let keys = removals.iter().map(|removal| (removal.key.clone(), removal.trigger));
                actions.extend(keys.zip(prune::evaluate_prunes(removals, remaining, &context)));
            }
        }

        for record in self.objects.values_mut() {
            record.arrival = None;
        }
        let since = Timestamp::now();
        let mut removed_keys = Vec::new();
        for ((key, trigger), action) in actions {
            let decision = PruneDecision::from(action);
            if bundle.items.get(&key).is_some() {
                self.update_record(&key, false, |record| record.departure = Some(Departure::from(decision)));
            } else {
                let removal = PendingRemoval::new(decision, &bundle.header.commit, since);
                let is_rescheduled = trigger == PruneTrigger::Rescheduling;
                self.set_removal(&key, PendingRemoval { is_rescheduled, ..removal });
                removed_keys.push(key);
            }
        }
        removed_keys
    }

    /// Returns whether the inventory had another known profile, or another value for one of `path_values`.
    fn replace_profile(&mut self, profile: Digest, path_values: &prune::PathValues) -> bool {
        let previous_values = std::mem::replace(&mut self.path_values, path_values.clone());
        let previous = self.profile.replace(profile);
        self.version += u64::from(previous != Some(profile) || previous_values != *path_values);
        previous.is_some_and(|previous| previous != profile) || path_values.is_changed_since(&previous_values)
    }

    /// Returns whether the inventory had another origin, or an unknown one.
    fn replace_origin(&mut self, origin: Origin) -> bool {
        let is_same = self.origin.as_ref().is_some_and(|previous| previous.is_same(&origin));
        self.version += u64::from(self.origin.as_ref() != Some(&origin));
        self.origin = Some(origin);
        !is_same
    }

    /// Updates [`InventoryRecord::is_temporary`], and cancels the departure of objects that Git places here again.
    fn track_placement(&mut self, bundle: &Bundle) {
        for (key, record) in &mut self.objects {
            let was_unplanned = record.is_temporary || record.departure.is_some();
            if record.arrival == Some(Arrival::Created) {
                // Its creation is not saved yet, so this is saved with it.
                record.is_temporary = bundle.attachments.is_unplanned(key);
            } else if was_unplanned && bundle.items.get(key).is_some() && !bundle.attachments.is_unplanned(key) {
                record.is_temporary = false;
                record.departure = None;
                record.arrival = Some(Arrival::Returned);
                self.version += 1;
            }
        }
    }

    fn classify_records<'a>(&'a self, bundle: &Bundle, is_other_hub: bool) -> Classification<'a> {
        let attachments = &bundle.attachments;
        let mut classification = Classification::default();
        for (key, record) in &self.objects {
            if key.is("", "Namespace") && record.get_persistent_hold().is_some() {
                classification.held_namespaces.insert(key.name());
            }
            let candidate_set =
                if record.is_temporary { &mut classification.temporary } else { &mut classification.planned };
            let build_candidate = |prune_cause, may_have_moved| prune::PruneCandidate {
                key,
                prune: record.prune_policy,
                properties: &record.properties,
                prune_cause,
                trigger: record.get_trigger(prune_cause),
                may_have_moved,
            };
            if bundle.items.get(key).is_none() {
                let may_have_moved = attachments.unbuilt.covers(key);
                let needs_decision = record.removal.as_ref().is_none_or(|removal| {
                    removal.decision == PruneDecision::Hold(HoldReason::Unbuilt) && (is_other_hub || !may_have_moved)
                });
                if needs_decision {
                    candidate_set.removals.push(build_candidate(attachments.get_prune_cause(key), may_have_moved));
                }
            } else if record.is_temporary || !attachments.is_unplanned(key) {
                candidate_set.remaining.push(RetainedObject {
                    key,
                    properties: &record.properties,
                    is_added: record.arrival.is_some(),
                });
            } else if record.departure.is_none() {
                // A gradual migration removes it later. It counts now, with the other removals of its commit.
                candidate_set.removals.push(build_candidate(PruneCause::OtherClusters, false));
            }
        }
        classification
    }
}

impl InventoryRecord {
    fn get_trigger(&self, prune_cause: PruneCause) -> PruneTrigger {
        match (self.departure, prune_cause) {
            (Some(departure), _) => PruneTrigger::EarlierCommit(departure.hold),
            (None, PruneCause::Evacuated) => PruneTrigger::Rescheduling,
            (None, PruneCause::InReserve) if self.is_temporary => PruneTrigger::Rescheduling,
            (None, _) => PruneTrigger::Commit,
        }
    }

    /// Returns the current or pending hold, unless it ends automatically when an App builds.
    fn get_persistent_hold(&self) -> Option<HoldReason> {
        self.removal.as_ref().map_or(self.departure, |removal| Some(removal.decision.into()))?.hold
    }
}

impl From<PruneAction> for PruneDecision {
    fn from(action: PruneAction) -> Self {
        match action {
            PruneAction::Delete => Self::Delete,
            PruneAction::Orphan => Self::Orphan,
            PruneAction::Hold(reason) => Self::Hold(reason),
        }
    }
}

impl From<PruneDecision> for Departure {
    fn from(decision: PruneDecision) -> Self {
        match decision {
            PruneDecision::Hold(reason) if reason != HoldReason::Unbuilt => Self { hold: Some(reason) },
            _ => Self { hold: None },
        }
    }
}
