//! Within one App or namespace, an update waits until every object in a lower wave is applied and healthy, and every
//! hook in a lower wave has succeeded.

use std::collections::{BTreeSet, HashMap};

use muster_object::{ObjectKey, SyncOptions, kinds};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum WaveScope {
    App(String),
    Namespace(String),
}

impl WaveScope {
    fn from_object(key: &ObjectKey, options: &SyncOptions) -> Self {
        options.app.clone().map_or_else(|| Self::Namespace(key.namespace().into()), Self::App)
    }
}

/// Objects with their waves, in the order of their waves.
type WaveSet = BTreeSet<(i32, ObjectKey)>;

/// The objects of one scope that others may wait for.
#[derive(Default)]
struct PendingObjects {
    /// Not applied and healthy.
    unfinished: WaveSet,
    unapplied: WaveSet,
}

/// What the updates in each scope wait for.
#[derive(Default)]
pub struct Waves {
    /// Has only the Apps with hooks, and the scopes in which some object has a wave other than 0.
    by_scope: HashMap<WaveScope, PendingObjects>,
    /// For each App with hooks, its first hook that has not succeeded, with that hook's wave.
    hook_barriers: HashMap<String, Option<(i32, ObjectKey)>>,
}

/// Adds the object `key` to `pending`, or removes it if `is_done`. Returns the objects of the wave that this unblocks.
fn update_wave_set(pending: &mut WaveSet, wave: i32, key: &ObjectKey, is_done: bool) -> Vec<ObjectKey> {
    let member = (wave, key.clone());
    if !is_done {
        pending.insert(member);
    } else if pending.remove(&member)
        && let Some((next_wave, _)) = pending.first().filter(|(lowest_wave, _)| *lowest_wave > wave)
    {
        return pending.iter().take_while(|(wave, _)| wave == next_wave).map(|(_, key)| key.clone()).collect();
    }
    Vec::new()
}

impl Waves {
    /// Replaces the objects. All `objects` start as unfinished and unapplied.
    pub fn regroup<'a>(&mut self, objects: impl Iterator<Item = (&'a ObjectKey, &'a SyncOptions)> + Clone) {
        let hook_scopes = self.hook_barriers.keys().map(|app| WaveScope::App(app.clone()));
        let wave_scopes = objects.clone().filter(|(_, options)| options.wave != 0);
        let scopes = hook_scopes.chain(wave_scopes.map(|(key, options)| WaveScope::from_object(key, options)));
        self.by_scope = scopes.map(|scope| (scope, PendingObjects::default())).collect();
        for (key, options) in objects {
            self.set_finished(key, options, false);
            self.set_applied(key, options, false);
        }
    }

    /// Sets the Apps that have hooks. Returns whether they have changed, in which case call [`Self::regroup`].
    pub fn set_hook_apps(&mut self, apps: BTreeSet<String>) -> bool {
        let mut previous = std::mem::take(&mut self.hook_barriers);
        let has_changed = apps.len() != previous.len() || apps.iter().any(|app| !previous.contains_key(app));
        for app in apps {
            let barrier = previous.remove(&app).flatten();
            self.hook_barriers.insert(app, barrier);
        }
        has_changed
    }

    /// Sets the hook that the higher waves of `app` wait for. Returns whether it has changed.
    pub fn set_hook_barrier(&mut self, app: &str, barrier: Option<(i32, ObjectKey)>) -> bool {
        let Some(current) = self.hook_barriers.get_mut(app).filter(|current| **current != barrier) else {
            return false;
        };
        *current = barrier;
        true
    }

    /// Returns the hook that the higher waves of `app` wait for.
    pub fn get_hook_barrier(&self, app: &str) -> Option<&(i32, ObjectKey)> {
        self.hook_barriers.get(app)?.as_ref()
    }

    /// Whether any App has hooks, or any object has a wave other than 0.
    pub fn are_used(&self) -> bool {
        !self.by_scope.is_empty()
    }

    fn get_scope_mut(&mut self, key: &ObjectKey, options: &SyncOptions) -> Option<&mut PendingObjects> {
        if self.are_used() { self.by_scope.get_mut(&WaveScope::from_object(key, options)) } else { None }
    }

    /// Records whether the object `key` is applied and healthy. Returns the objects that this unblocks.
    pub fn set_finished(&mut self, key: &ObjectKey, options: &SyncOptions, is_finished: bool) -> Vec<ObjectKey> {
        let pending = self.get_scope_mut(key, options);
        pending.map_or_default(|pending| update_wave_set(&mut pending.unfinished, options.wave, key, is_finished))
    }

    /// Records whether the object `key` is applied. Returns the objects that this may unblock.
    pub fn set_applied(&mut self, key: &ObjectKey, options: &SyncOptions, is_applied: bool) -> Vec<ObjectKey> {
        let pending = self.get_scope_mut(key, options);
        pending.map_or_default(|pending| update_wave_set(&mut pending.unapplied, options.wave, key, is_applied))
    }

    /// Returns the unfinished object in the lowest wave of `app`.
    pub fn find_unfinished(&self, app: &str) -> Option<&(i32, ObjectKey)> {
        self.by_scope.get(&WaveScope::App(app.into()))?.unfinished.first()
    }

    /// Iterates by wave over the unapplied objects of `app`.
    pub fn iter_unapplied(&self, app: &str) -> impl Iterator<Item = &(i32, ObjectKey)> + use<'_> {
        self.by_scope.get(&WaveScope::App(app.into())).into_iter().flat_map(|pending| &pending.unapplied)
    }

    /// Returns an object or a hook in a lower wave that the object `key` waits for, with that wave.
    pub fn find_blocker(&self, key: &ObjectKey, options: &SyncOptions) -> Option<&(i32, ObjectKey)> {
        // A hook in wave -1 could not be created while its Namespace or CRD waited in wave 0.
        if !self.are_used() || (options.wave == 0 && kinds::get_phase(key) == kinds::ApplyPhase::Definitions) {
            return None;
        }
        let pending = self.by_scope.get(&WaveScope::from_object(key, options))?;
        let hook = options.hook.as_deref();
        let waits_for_health =
            hook.is_none_or(|hook| hook.find_first_apply_event().is_none_or(|event| hook.waits_for_health(event)));
        let object = if waits_for_health { pending.unfinished.first() } else { pending.unapplied.first() };
        let barrier = options.app.as_ref().and_then(|app| self.get_hook_barrier(app));
        barrier.into_iter().chain(object).min().filter(|(wave, _)| *wave < options.wave)
    }
}
