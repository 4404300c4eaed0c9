//! A cache of one projection per object. The objects themselves are not retained.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use kube::runtime::watcher::Event;

use crate::kubernetes::{informer::CacheEvent, watch::RawObject};

/// The projections of the objects that one informer watches.
pub struct ProjectionCache<T> {
    /// Keyed by a hash of namespace and name. The flag is set while the current list has not yet included the object.
    projections: HashMap<u64, (T, bool)>,
    hasher: RandomState,
    pub state: CacheState,
}

/// Whether a cache has data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheState {
    Starting,
    /// A list has completed, and the cache has the latest state that could be read.
    Synced,
    /// The API server rejected the first list with 403 or 404.
    Unreadable,
}

impl<T> Default for ProjectionCache<T> {
    fn default() -> Self {
        Self { projections: HashMap::new(), hasher: RandomState::new(), state: CacheState::Starting }
    }
}

impl<T: PartialEq> ProjectionCache<T> {
    /// Iterates over the projections, in no particular order.
    pub fn iter_projections(&self) -> impl Iterator<Item = &T> {
        self.projections.values().map(|(projection, _)| projection)
    }

    /// Updates the cache, and returns whether it changed. `projection` is that of an added or modified object;
    /// without one, the object is removed from the cache.
    pub fn apply_event(&mut self, event: &CacheEvent, projection: Option<T>) -> bool {
        let hash_name = |object: &RawObject| self.hasher.hash_one((&object.meta.namespace, &object.meta.name));
        match (event, projection) {
            (Ok(Event::Init), _) => {
                for (_, is_unlisted) in self.projections.values_mut() {
                    *is_unlisted = true;
                }
                false
            }
            (Ok(Event::InitDone), _) => {
                self.projections.retain(|_, (_, is_unlisted)| !*is_unlisted);
                self.state = CacheState::Synced;
                true
            }
            (Ok(Event::InitApply(object) | Event::Apply(object)), Some(projection)) => {
                let key = hash_name(object);
                let is_changed = self.projections.get(&key).is_none_or(|(cached, _)| *cached != projection);
                self.projections.insert(key, (projection, false));
                is_changed
            }
            (Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object)), _) => {
                self.projections.remove(&hash_name(object)).is_some()
            }
            // After any other error, the first list may still succeed.
            (Err(error), _) if self.state == CacheState::Starting && matches!(error.code, 403 | 404) => {
                self.state = CacheState::Unreadable;
                true
            }
            (Err(_), _) => false,
        }
    }
}

/// Deduplicates equal values, since thousands of pods have the same requests and run on the same few nodes.
pub struct Interner<T> {
    values: HashSet<Arc<T>>,
    sweep_threshold: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::new(), sweep_threshold: 64 }
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// Returns the shared copy of `value`. Occasionally drops the values that are no longer used.
    pub fn intern(&mut self, value: T) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return shared.clone();
        }
        if self.values.len() >= self.sweep_threshold {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_threshold = 64 + 2 * self.values.len();
        }
        let shared = Arc::new(value);
        self.values.insert(shared.clone());
        shared
    }
}
