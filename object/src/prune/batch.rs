//! The removal rules that depend on the whole batch and on what stays in the cluster.

use std::collections::{HashMap, HashSet};

use super::{
    AppState, HoldReason, PruneCandidate, PruneCause, PruneContext, PruneTrigger, RemovalAction, RemovalRules,
    RetainedObject, ServingRole, strip_generated_suffix,
};
use crate::{ObjectKey, sync_options::PrunePolicy};

/// Object counts of a cluster, or of one App in it.
#[derive(Default)]
struct Counts<'a> {
    /// Before the change.
    total: usize,
    retained: usize,
    /// Removals that count toward the mass rules.
    removed: usize,
    /// The rules of one of its objects in the new bundle, added ones included. `None` if that has none of them.
    current_rules: Option<&'a RemovalRules>,
}

impl<'a> Counts<'a> {
    fn is_majority_removed(&self) -> bool {
        self.removed >= 5 && self.removed * 2 > self.total
    }

    fn count_remaining(&mut self, object: &RetainedObject<'a>) {
        let retained = usize::from(!object.is_added && !object.properties.is_implied);
        self.total += retained;
        self.retained += retained;
        self.current_rules = Some(&object.properties.removal);
    }
}

/// Counts and matches for the removals that leave one cluster together.
#[derive(Default)]
pub(super) struct Batch<'a> {
    cluster: Counts<'a>,
    /// Only Apps with removals.
    apps: HashMap<&'a str, Counts<'a>>,
    superseded_prefixes: HashSet<&'a str>,
    replaced_load_balancers: HashSet<&'a ObjectKey>,
}

impl<'a> Batch<'a> {
    /// Indexes `removals` against the objects that are `remaining` in the bundle.
    pub fn new(
        removals: &[PruneCandidate<'a>],
        remaining: impl Iterator<Item = RetainedObject<'a>>,
        context: &PruneContext,
    ) -> Self {
        let apps = removals.iter().filter_map(|removal| Some((removal.properties.app.as_deref()?, Counts::default())));
        let mut batch = Self { apps: apps.collect(), ..Self::default() };
        let mut prefix_counts = HashMap::<_, usize>::new();
        for prefix in removals.iter().filter_map(|removal| strip_generated_suffix(removal.key)) {
            *prefix_counts.entry(prefix).or_default() += 1;
        }
        // A generator replaces one object per prefix at a time. Several are a numbered series, such as `tenant-10000001`.
        prefix_counts.retain(|_, count| *count == 1);

        let mut added_load_balancers = Vec::new();
        for object in remaining {
            batch.cluster.count_remaining(&object);
            if let Some(counts) = object.properties.app.as_deref().and_then(|app| batch.apps.get_mut(app)) {
                counts.count_remaining(&object);
            }
            if !prefix_counts.is_empty() {
                batch
                    .superseded_prefixes
                    .extend(strip_generated_suffix(object.key).filter(|prefix| prefix_counts.contains_key(prefix)));
            }
            if object.is_added && object.properties.role == Some(ServingRole::LoadBalancer) {
                added_load_balancers.push(object);
            }
        }
        let is_new = |removal: &&PruneCandidate| !matches!(removal.trigger, PruneTrigger::EarlierCommit(_));
        for removal in removals.iter().filter(is_new).filter(|removal| !removal.properties.is_implied) {
            let is_counted = !batch.is_routine(removal)
                && batch.get_action(removal, context) == RemovalAction::Delete
                && removal.prune != PrunePolicy::Allow;
            let app_counts = removal.properties.app.as_deref().and_then(|app| batch.apps.get_mut(app));
            for counts in app_counts.into_iter().chain([&mut batch.cluster]) {
                counts.total += 1;
                counts.removed += usize::from(is_counted);
            }
        }
        batch.replaced_load_balancers = match_load_balancers(removals, added_load_balancers);
        batch
    }

    /// Returns the action that the object's prune policy or its App's rules ask for. A live move follows no App's rules.
    pub fn get_action(&self, removal: &PruneCandidate, context: &PruneContext) -> RemovalAction {
        let app = match (removal.prune, removal.properties.app.as_deref()) {
            (PrunePolicy::Keep, _) => return RemovalAction::Orphan,
            (PrunePolicy::KeepIfLeavesGit, _) if removal.prune_cause == PruneCause::LeftGit => {
                return RemovalAction::Orphan;
            }
            (PrunePolicy::Guarded, Some(app)) if removal.trigger != PruneTrigger::Rescheduling => app,
            _ => return RemovalAction::Delete,
        };
        let recorded = &removal.properties.removal;
        match self.apps[app].current_rules {
            // The commit that removes the object may also have changed the rules.
            Some(current) => current.actions.on_drop,
            None if (context.get_app_state)(app) != AppState::Undeclared => recorded.actions.on_drop,
            None => recorded.get_app_removal_action(context.get_app_state),
        }
    }

    /// Whether the bundle has a newer version of this generated ConfigMap or Secret.
    pub fn is_superseded(&self, removal: &PruneCandidate) -> bool {
        strip_generated_suffix(removal.key).is_some_and(|prefix| self.superseded_prefixes.contains(prefix))
    }

    /// Whether the removal results from rescheduling or a generator, and so does not count toward the mass rules.
    pub fn is_routine(&self, removal: &PruneCandidate) -> bool {
        removal.trigger == PruneTrigger::Rescheduling || self.is_superseded(removal)
    }

    /// Whether it is a LoadBalancer Service without a successor.
    pub fn is_unreplaced_load_balancer(&self, removal: &PruneCandidate) -> bool {
        removal.properties.role == Some(ServingRole::LoadBalancer)
            && !self.replaced_load_balancers.contains(removal.key)
    }

    /// Applies the rules that limit how much of a cluster or an App is removed at once.
    pub fn find_mass_hold(&self, removal: &PruneCandidate, context: &PruneContext) -> Option<HoldReason> {
        let cluster = &self.cluster;
        let is_over_a_fifth = cluster.removed >= 10 && cluster.removed * 5 > cluster.total;
        if cluster.retained == 0 || is_over_a_fifth || cluster.is_majority_removed() {
            return Some(HoldReason::Mass);
        }
        let app = removal.properties.app.as_deref()?;
        let counts = &self.apps[app];
        match (context.get_app_state)(app) {
            AppState::Empty if !removal.properties.removal.allows_empty => Some(HoldReason::EmptyApp),
            AppState::Undeclared if counts.current_rules.is_none() => None,
            _ => counts.is_majority_removed().then_some(HoldReason::MassInApp),
        }
    }
}

/// Returns the removed LoadBalancer Services that have a successor in `added`. Each added Service replaces at most one.
fn match_load_balancers<'a>(removals: &[PruneCandidate<'a>], mut added: Vec<RetainedObject>) -> HashSet<&'a ObjectKey> {
    let mut replaced = HashSet::new();
    // Equal selectors are matched first, so that a Service which only shares the ports cannot take the successor.
    for needs_equal_selector in [true, false] {
        for old in removals.iter().filter(|removal| removal.properties.role == Some(ServingRole::LoadBalancer)) {
            let is_successor = |new: &RetainedObject| {
                let is_related = new.key.name() == old.key.name()
                    || new.key.namespace() == old.key.namespace()
                    || new.properties.has_same_app(old.properties);
                let is_equivalent = match needs_equal_selector {
                    true => !old.properties.selector.is_empty() && new.properties.selector == old.properties.selector,
                    // Ports 80 and 443 are too common to identify a Service by themselves.
                    false => {
                        let shares_label = |(name, value)| new.properties.selector.get(name) == Some(value);
                        new.properties.ports == old.properties.ports
                            && (new.key.name() == old.key.name() || old.properties.selector.iter().any(shares_label))
                    }
                };
                is_related && is_equivalent
            };
            if !replaced.contains(old.key)
                && let Some(index) = added.iter().position(is_successor)
            {
                added.remove(index);
                replaced.insert(old.key);
            }
        }
    }
    replaced
}
