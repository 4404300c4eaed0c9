//! Whether a source's version contains a commit. `muster wait` asks that of every source, many times a second.

use std::collections::HashMap;

use muster_manifests::{SourceRef, SourceVersion};
use muster_object::Digest;
use parking_lot::Mutex;

use super::SourceTracker;

/// The cache is cleared at this size.
const MAX_CACHED_RESULTS: usize = 1 << 15;

/// The results by the digest of repository, version and prefix.
#[derive(Default)]
pub(super) struct AncestryCache(Mutex<HashMap<Digest, bool>>);

impl SourceTracker {
    /// Whether `version` of `source` has the hash or digest that `prefix` abbreviates, descends from that commit, or
    /// was built from it. Blocks on Git.
    pub fn contains_commit(&self, source: &SourceRef, version: &SourceVersion, prefix: &str) -> bool {
        if version.id.trim_start_matches("sha256:").starts_with(prefix) {
            return true;
        }
        let key = Digest::hash_parts([source.repo.as_bytes(), version.id.as_bytes(), prefix.as_bytes()]);
        if let Some(result) = self.ancestry.0.lock().get(&key) {
            return *result;
        }
        let result = self.builder.get_fetcher().is_same_or_descendant(source, version, prefix);
        let mut results = self.ancestry.0.lock();
        if results.len() >= MAX_CACHED_RESULTS {
            results.clear();
        }
        results.insert(key, result);
        result
    }
}
