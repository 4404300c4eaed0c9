//! The part of a revision that is not in the fleet repository: the exact version of every other source.

use std::{collections::BTreeMap, sync::Arc};

use muster_manifests::{SourceRef, SourceVersion};
use muster_object::Digest;

use crate::ids::RevisionId;

/// The hexadecimal digits of a lock's id. Each bundle's checkpoint has many ids, so they are shorter than a digest.
const ID_LENGTH: usize = 32;

/// The versions of the sources that one revision's builds ask for. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct SourceLock(Arc<LockContent>);

#[derive(Debug, Default)]
struct LockContent {
    versions: BTreeMap<SourceRef, Arc<SourceVersion>>,
    /// The stored form, a list of pairs. Empty without versions.
    json: Vec<u8>,
    id: Option<String>,
}

impl FromIterator<(SourceRef, Arc<SourceVersion>)> for SourceLock {
    fn from_iter<I: IntoIterator<Item = (SourceRef, Arc<SourceVersion>)>>(versions: I) -> Self {
        let versions = BTreeMap::from_iter(versions);
        if versions.is_empty() {
            return Self::default();
        }
        let json = serde_json::to_vec(&Vec::from_iter(&versions)).expect("versions are made of strings");
        Self::new(versions, json)
    }
}

impl PartialEq for SourceLock {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl SourceLock {
    fn new(versions: BTreeMap<SourceRef, Arc<SourceVersion>>, json: Vec<u8>) -> Self {
        let id = Some(Digest::hash_bytes(&json).to_string()[..ID_LENGTH].to_owned());
        Self(Arc::new(LockContent { versions, json, id }))
    }

    /// Reverses [`Self::as_json`]. The id stays that of `json`, even if a later release would write it differently.
    pub fn from_json(json: Vec<u8>) -> Option<Self> {
        let versions: Vec<(SourceRef, Arc<SourceVersion>)> = serde_json::from_slice(&json).ok()?;
        Some(Self::new(versions.into_iter().collect(), json))
    }

    /// Returns the stored form.
    pub fn as_json(&self) -> &[u8] {
        &self.0.json
    }

    /// Returns the version of each source.
    pub fn get_versions(&self) -> &BTreeMap<SourceRef, Arc<SourceVersion>> {
        &self.0.versions
    }

    /// Returns the id of the revision that has the fleet repository's `commit` and these versions.
    pub fn to_revision(&self, commit: git2::Oid) -> RevisionId {
        RevisionId::from_parts(&commit.to_string(), self.0.id.as_deref())
    }

    /// Returns the id by which revisions refer to it. `None` if it has no version.
    pub fn get_id(&self) -> Option<&str> {
        self.0.id.as_deref()
    }

    /// Lists the sources whose version is new or differs from that in `earlier`.
    pub fn list_changes<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (&'a SourceRef, &'a Arc<SourceVersion>)> {
        self.0.versions.iter().filter(|(source, version)| earlier.0.versions.get(source) != Some(version))
    }

    /// Returns this lock with `source` at `version`.
    pub fn with_version(&self, source: &SourceRef, version: &Arc<SourceVersion>) -> Self {
        let mut versions = self.0.versions.clone();
        versions.insert(source.clone(), version.clone());
        versions.into_iter().collect()
    }

    /// Returns this lock with only the sources that satisfy `is_used`.
    pub fn filter(&self, is_used: impl Fn(&SourceRef) -> bool) -> Self {
        if self.0.versions.keys().all(&is_used) {
            return self.clone();
        }
        self.0.versions.clone().into_iter().filter(|(source, _)| is_used(source)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_and_the_id_are_stable() {
        let json =
            r#"[[{"repo":"https://example.com/shop.git","selector":{"semver":"1.x"}},{"id":"0a1b","tag":"v1.2.0"}]]"#;
        let stored = SourceLock::from_json(json.into()).unwrap();
        let rebuilt: SourceLock = stored.get_versions().clone().into_iter().collect();
        assert_eq!((str::from_utf8(rebuilt.as_json()).unwrap(), &rebuilt), (json, &stored));
        let commit = git2::Oid::ZERO_SHA1;
        assert_eq!(stored.to_revision(commit).get_lock_id(), stored.get_id());
        assert_eq!(stored.filter(|_| false).to_revision(commit).as_str(), commit.to_string());
    }
}
