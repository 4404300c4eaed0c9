//! The versions of the sources behind one cluster's bundle, and the check that a recovery sends it no older ones.
//!
//! A revision's id has only a digest of its lock, which a restored database may lack. So a checkpoint has the versions
//! of those sources that the cluster's Apps use. They are keyed by short digests, and have no URL, author or subject.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use muster_manifests::{ClusterId, ClusterSet, Fleet, Plan, SourceRef, SourceVersion};
use muster_object::Digest;
use serde::{Deserialize, Serialize};

use crate::{ids::RevisionId, source::SourceLock};

/// The limit of a serialized [`SourceCheckpoint`]. It allows about 4,000 Git sources on one cluster.
pub(super) const MAX_CHECKPOINT_BYTES: usize = 256 << 10;
/// The JSON punctuation of one entry, once it is escaped in a fetch.
const ENTRY_OVERHEAD_BYTES: usize = 10;
/// The size of a [`LockRecord`] without versions.
const LOCK_OVERHEAD_BYTES: usize = 100;

/// A short digest of a [`SourceRef`].
pub type SourceKey = Arc<str>;
/// A [`SourceVersion`]'s id, unpacked commit and tag, separated by spaces.
pub type EncodedVersion = Arc<str>;

/// Returns the key of `source`.
pub fn hash_source(source: &SourceRef) -> SourceKey {
    Digest::hash_bytes(serde_json::to_vec(source).expect("a source is made of strings")).to_short_hex().into()
}

/// Encodes what is needed to fetch and open `version`.
pub fn encode_version(version: &SourceVersion) -> EncodedVersion {
    let [unpacked_commit, tag] = [&version.unpacked_commit, &version.tag].map(|part| part.as_deref().unwrap_or(""));
    format!("{} {unpacked_commit} {tag}", version.id).trim_end().into()
}

/// Reverses [`encode_version`].
pub fn decode_version(encoded: &str) -> SourceVersion {
    let mut parts = encoded.splitn(3, ' ').map(|part| Some(part.to_owned()).filter(|part| !part.is_empty()));
    SourceVersion {
        id: parts.next().flatten().unwrap_or_default(),
        unpacked_commit: parts.next().flatten(),
        tag: parts.next().flatten(),
        ..SourceVersion::default()
    }
}

/// The part of a checkpoint from which the locks of its revisions are rebuilt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceCheckpoint {
    /// Every lock in use, newest first.
    pub(super) locks: Vec<LockRecord>,
    /// For each source of which a failing App has another version than the published one: all versions in use.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    last_good: BTreeMap<SourceKey, BTreeSet<EncodedVersion>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LockRecord {
    id: String,
    /// When the lock was accepted, in Unix milliseconds.
    at: u64,
    /// The differences from the preceding record. `None` for a source that this lock lacks.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    versions: BTreeMap<SourceKey, Option<EncodedVersion>>,
}

/// What one checkpoint says about one lock.
pub struct PartialLock<'a> {
    pub id: &'a str,
    pub accepted_at: u64,
    /// `None` for a source that the lock is known to lack.
    pub versions: BTreeMap<&'a SourceKey, Option<&'a EncodedVersion>>,
}

/// The versions of one source in a cluster's published revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningSource {
    /// The version in the revision's lock.
    pub locked: Option<EncodedVersion>,
    /// The versions from which the outputs of the cluster's Apps were built.
    pub in_use: BTreeSet<EncodedVersion>,
}

impl RunningSource {
    /// Whether every App has the locked version.
    fn is_up_to_date(&self) -> bool {
        self.in_use.iter().eq(&self.locked)
    }
}

impl SourceCheckpoint {
    /// Decodes the locks, newest first.
    pub fn list_locks(&self) -> impl Iterator<Item = PartialLock<'_>> {
        let keys = self.locks.iter().flat_map(|record| record.versions.keys());
        let mut versions: BTreeMap<_, _> = keys.map(|key| (key, None)).collect();
        self.locks.iter().map(move |record| {
            versions.extend(record.versions.iter().map(|(key, version)| (key, version.as_ref())));
            PartialLock { id: &record.id, accepted_at: record.at, versions: versions.clone() }
        })
    }

    /// Returns the cluster's sources in `revision`, which must be the checkpoint's published one.
    pub fn list_running_sources(&self, revision: &RevisionId) -> BTreeMap<SourceKey, RunningSource> {
        let lock = self.list_locks().find(|lock| Some(lock.id) == revision.get_lock_id());
        let mut sources = BTreeMap::new();
        for (key, version) in lock.into_iter().flat_map(|lock| lock.versions) {
            let Some(version) = version else { continue };
            sources
                .insert(key.clone(), RunningSource { locked: Some(version.clone()), in_use: [version.clone()].into() });
        }
        for (key, versions) in &self.last_good {
            sources.entry(key.clone()).or_default().in_use.clone_from(versions);
        }
        sources
    }

    fn estimate_size(&self) -> usize {
        let locked =
            self.locks.iter().flat_map(|record| &record.versions).map(|(key, version)| (key, version.as_ref()));
        let last_good =
            self.last_good.iter().flat_map(|(key, versions)| versions.iter().map(move |version| (key, Some(version))));
        let entry_sizes = locked
            .chain(last_good)
            .map(|(key, version)| key.len() + version.map_or(2, |version| version.len()) + ENTRY_OVERHEAD_BYTES);
        entry_sizes.sum::<usize>() + self.locks.len() * LOCK_OVERHEAD_BYTES
    }
}

/// The locks in use, each with the time at which it was accepted. Newest first.
pub type DatedLocks = Vec<(u64, SourceLock)>;

/// Which clusters get which version of each source in one plan.
pub struct SourceUsage {
    fleet: Arc<Fleet>,
    sources: BTreeMap<SourceKey, UsedSource>,
}

struct UsedSource {
    source: SourceRef,
    locked: Option<EncodedVersion>,
    clusters_by_version: BTreeMap<EncodedVersion, ClusterSet>,
    /// Whether an App that asks for it has no output.
    has_unbuilt_app: bool,
}

impl UsedSource {
    fn find_running_source(&self, cluster: ClusterId) -> Option<RunningSource> {
        let versions = self.clusters_by_version.iter().filter(|(_, clusters)| clusters.contains(cluster));
        let in_use: BTreeSet<_> = versions.map(|(version, _)| version.clone()).collect();
        (!in_use.is_empty()).then(|| RunningSource { locked: self.locked.clone(), in_use })
    }
}

impl SourceUsage {
    /// Indexes `plan`, which is that of `revision`. `locks` must have those of the revision and its last good builds.
    pub fn new(revision: &RevisionId, plan: &Plan, locks: &DatedLocks) -> Self {
        let find_lock = |revision: &RevisionId| {
            locks.iter().map(|(_, lock)| lock).find(|lock| lock.get_id() == revision.get_lock_id())
        };
        let lock = find_lock(revision).cloned().unwrap_or_default();
        let fleet = plan.fleet();
        let mut sources = HashMap::<&SourceRef, UsedSource>::new();
        let create_entry = |source: &SourceRef| UsedSource {
            source: source.clone(),
            locked: lock.get_versions().get(source).map(|version| encode_version(version)),
            clusters_by_version: BTreeMap::new(),
            has_unbuilt_app: false,
        };
        for app in plan.model().apps() {
            for source in &app.sources {
                sources.entry(source).or_insert_with(|| create_entry(source)).has_unbuilt_app |= app.output.is_none();
            }
            if app.list_source_versions().next().is_none() {
                continue;
            }
            let mut clusters = app.list_clusters(fleet);
            let mut earlier_locks = Vec::new();
            for (earlier_revision, earlier_clusters) in app.group_failed_clusters(fleet) {
                clusters = clusters.difference(&earlier_clusters);
                earlier_locks.extend(find_lock(&earlier_revision.into()).map(|lock| (lock, earlier_clusters)));
            }
            for (source, version) in app.list_source_versions() {
                let used = sources.entry(source).or_insert_with(|| create_entry(source));
                let earlier =
                    earlier_locks.iter().filter_map(|(lock, ids)| Some((&**lock.get_versions().get(source)?, ids)));
                for (version, ids) in earlier.chain([(version, &clusters)]) {
                    used.clusters_by_version.entry(encode_version(version)).or_default().union_with(ids);
                }
            }
        }
        for source in plan.model().list_root_sources() {
            let used = sources.entry(source).or_insert_with(|| create_entry(source));
            used.clusters_by_version.extend(used.locked.clone().map(|version| (version, fleet.all())));
        }
        Self {
            fleet: fleet.clone(),
            sources: sources.into_values().map(|used| (hash_source(&used.source), used)).collect(),
        }
    }

    fn list_running_sources(&self, cluster: &str) -> impl Iterator<Item = (&SourceKey, RunningSource)> {
        let id = self.fleet.id(cluster);
        self.sources.iter().filter_map(move |(key, used)| Some((key, used.find_running_source(id?)?)))
    }

    fn has_cluster(&self, key: &str, cluster: &str) -> bool {
        let Some((used, id)) = self.sources.get(key).zip(self.fleet.id(cluster)) else { return false };
        used.clusters_by_version.values().any(|clusters| clusters.contains(id))
    }
}

/// The data for every cluster's [`SourceCheckpoint`] in one publication. It is indexed on first use.
pub struct SourceCheckpoints {
    /// The published plan first.
    plans: Vec<(RevisionId, Arc<Plan>)>,
    locks: DatedLocks,
    index: OnceLock<(Vec<SourceUsage>, Vec<LockRecord>)>,
}

impl SourceCheckpoints {
    /// `plans` are those in use, with the published one first. Returns `None` for a fleet without sources.
    pub fn new(plans: Vec<(RevisionId, Arc<Plan>)>, locks: DatedLocks) -> Option<Self> {
        (!locks.is_empty()).then(|| Self { plans, locks, index: OnceLock::new() })
    }

    fn build_index(&self) -> (Vec<SourceUsage>, Vec<LockRecord>) {
        let usages: Vec<_> =
            self.plans.iter().map(|(revision, plan)| SourceUsage::new(revision, plan, &self.locks)).collect();
        let mut preceding = &SourceLock::default();
        let mut records = Vec::new();
        for (at, lock) in &self.locks {
            let changed = lock.list_changes(preceding).map(|(source, version)| (source, Some(encode_version(version))));
            let absent = preceding.get_versions().keys().filter(|source| !lock.get_versions().contains_key(source));
            let differences = changed.chain(absent.map(|source| (source, None)));
            let versions = differences.map(|(source, version)| (hash_source(source), version)).collect();
            records.push(LockRecord { id: lock.get_id().unwrap_or_default().into(), at: *at, versions });
            preceding = lock;
        }
        (usages, records)
    }

    /// Builds the part for the cluster `name`. Returns `None` if it would exceed [`MAX_CHECKPOINT_BYTES`].
    pub(super) fn build_checkpoint(&self, name: &str) -> Option<SourceCheckpoint> {
        let (usages, records) = self.index.get_or_init(|| self.build_index());
        let filter_record = |record: &LockRecord| {
            let versions =
                record.versions.iter().filter(|(key, _)| usages.iter().any(|usage| usage.has_cluster(key, name)));
            let versions = versions.map(|(key, version)| (key.clone(), version.clone())).collect();
            LockRecord { id: record.id.clone(), at: record.at, versions }
        };
        let last_good = usages[0].list_running_sources(name).filter(|(_, running)| !running.is_up_to_date());
        let checkpoint = SourceCheckpoint {
            locks: records.iter().map(filter_record).collect(),
            last_good: last_good.map(|(key, running)| (key.clone(), running.in_use)).collect(),
        };
        (checkpoint.estimate_size() <= MAX_CHECKPOINT_BYTES).then_some(checkpoint)
    }
}

/// For each source: no bundle up to this sequence has a newer version of it than the hub.
pub type CoveredSequences = BTreeMap<SourceKey, u64>;

/// The sources of the accepted plan, against which presented bundles are checked.
pub struct PlannedSources {
    pub usage: SourceUsage,
    /// The sources whose locked version this leader has read from their hosts, and not only from the database.
    pub confirmed: BTreeSet<SourceKey>,
}

impl PlannedSources {
    /// Records in `covered` that no bundle has anything newer of the sources that are at their hosts' versions.
    pub(super) fn cover_confirmed_sources(&self, covered: &mut CoveredSequences) {
        for (key, used) in self.usage.sources.iter().filter(|(key, _)| self.confirmed.contains(*key)) {
            if !used.has_unbuilt_app && used.clusters_by_version.keys().eq(&used.locked) {
                covered.insert(key.clone(), u64::MAX);
            }
        }
    }

    /// Lists the sources of which the plan may have an older version than `running`, the sources of the bundle that
    /// `cluster` got at `sequence`. Records the others in `covered`.
    pub fn list_regressions(
        &self,
        cluster: ClusterId,
        sequence: u64,
        running: &BTreeMap<SourceKey, RunningSource>,
        covered: &mut CoveredSequences,
    ) -> Vec<Regression<'_>> {
        let mut regressions = Vec::new();
        for (key, used) in &self.usage.sources {
            if covered.get(key).is_some_and(|covered| *covered >= sequence) {
                continue;
            }
            let is_confirmed = self.confirmed.contains(key);
            let planned = used.find_running_source(cluster);
            let is_safe = match (&planned, running.get(key)) {
                (None, None) => continue,
                (None, Some(_)) if !used.has_unbuilt_app => continue,
                (None, Some(_)) => false,
                // The App is new to the cluster, unless it fails: its last good output may be of a former source.
                (Some(planned), None) if planned.is_up_to_date() => continue,
                (Some(_), None) => false,
                (Some(planned), Some(running)) if is_confirmed => {
                    planned.in_use.difference(&running.in_use).all(|version| Some(version) == planned.locked.as_ref())
                }
                (Some(planned), Some(running)) => planned.in_use == running.in_use,
            };
            // The bundle says nothing about the Apps of other clusters.
            let has_every_version =
                planned.is_some_and(|planned| planned.in_use.len() == used.clusters_by_version.len());
            if is_safe && has_every_version && !used.has_unbuilt_app {
                covered.insert(key.clone(), sequence);
            } else if !is_safe {
                regressions.push(Regression { used, is_confirmed });
            }
        }
        regressions
    }
}

/// A source of which a cluster may run a newer version than the plan has.
pub struct Regression<'a> {
    used: &'a UsedSource,
    is_confirmed: bool,
}

impl Regression<'_> {
    /// Returns the source if its Apps fail, and only `pending` clusters would get their last good outputs. The hub may
    /// then replace those outputs with the ones that the cluster runs.
    pub fn find_replaceable_source(&self, pending: &ClusterSet) -> Option<&SourceRef> {
        let UsedSource { source, locked, clusters_by_version, has_unbuilt_app, .. } = self.used;
        let last_good: Vec<_> =
            clusters_by_version.iter().filter(|(version, _)| Some(*version) != locked.as_ref()).collect();
        let is_undelivered = last_good.iter().all(|(_, clusters)| clusters.difference(pending).is_empty());
        ((*has_unbuilt_app || !last_good.is_empty()) && is_undelivered).then_some(source)
    }
}

impl std::fmt::Display for Regression<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let remedy = if self.is_confirmed { "Fix the App's error" } else { "Make that source readable" };
        let source = &self.used.source;
        write!(
            f,
            "it may run newer content of {source} than the hub has. {remedy}, or approve to send what the hub has"
        )
    }
}

#[cfg(test)]
mod tests {
    use muster_manifests::{Planner, VersionSelector};
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_of_version_survives_encoding() {
        for version in [
            json!({"id": "0a1b"}),
            json!({"id": "0a1b", "tag": "v1.2.0"}),
            json!({"id": "sha256:2c3d", "unpackedCommit": "4e5f"}),
            json!({"id": "sha256:2c3d", "unpackedCommit": "4e5f", "tag": "1.2.0"}),
        ] {
            let version = SourceVersion::deserialize(version).unwrap();
            assert_eq!(decode_version(&encode_version(&version)), version);
        }
    }

    #[test]
    fn each_lock_is_a_difference_from_the_next_newer_one() {
        let json = json!({
            "locks": [
                {"id": "l3", "at": 3, "versions": {"added": "a1", "broken": "b2"}},
                {"id": "l2", "at": 2, "versions": {"broken": "b1", "removed": "r1"}},
                {"id": "l1", "at": 1, "versions": {"added": null}},
            ],
            "lastGood": {"broken": ["b1"]},
        });
        let checkpoint = SourceCheckpoint::deserialize(&json).unwrap();
        assert_eq!(json!(checkpoint), json);
        assert_eq!(
            json!(Vec::from_iter(checkpoint.list_locks().map(|lock| lock.versions))),
            json!([
                {"added": "a1", "broken": "b2", "removed": null},
                {"added": "a1", "broken": "b1", "removed": "r1"},
                {"added": null, "broken": "b1", "removed": "r1"},
            ])
        );
        let running = checkpoint.list_running_sources(&"c3+l3".into());
        assert_eq!(Vec::from_iter(running.into_values()), [create_source("a1", &["a1"]), create_source("b2", &["b1"])]);
        let escaped = serde_json::to_string(&json.to_string()).unwrap();
        assert!(escaped.len() <= checkpoint.estimate_size());
    }

    fn create_source(locked: &str, in_use: &[&str]) -> RunningSource {
        RunningSource { locked: Some(locked.into()), in_use: in_use.iter().map(|version| (*version).into()).collect() }
    }

    #[test]
    fn a_cluster_is_sent_no_version_that_may_be_older_than_its_own() {
        let declaration = "{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: east}}".to_owned();
        let Ok(plan) = Planner::default().plan_files(&vec![("fleet.yaml", declaration)]) else {
            panic!("invalid fleet")
        };
        let fleet = plan.fleet();
        let key = SourceKey::from("key");
        // The hub's versions, whether its locked one is confirmed, the cluster's versions, and whether that is safe.
        for (planned, is_confirmed, running, expected) in [
            (create_source("3", &["3"]), true, Some(create_source("2", &["2"])), true),
            (create_source("2", &["2"]), false, Some(create_source("2", &["2"])), true),
            (create_source("1", &["1"]), false, Some(create_source("2", &["2"])), false),
            (create_source("1", &["1"]), false, None, true),
            (create_source("4", &["2"]), true, Some(create_source("3", &["2"])), true),
            (create_source("3", &["1"]), true, Some(create_source("3", &["2"])), false),
            (create_source("3", &["1"]), true, None, false),
            (create_source("4", &["2", "4"]), true, Some(create_source("3", &["2", "3"])), true),
            (create_source("2", &["2"]), false, Some(create_source("3", &["2", "3"])), false),
            (create_source("3", &[]), true, Some(create_source("3", &["2"])), false),
            (create_source("3", &[]), true, None, true),
        ] {
            let used = UsedSource {
                source: SourceRef { repo: "https://example.com/shop.git".into(), selector: VersionSelector::Default },
                locked: planned.locked.clone(),
                clusters_by_version: planned.in_use.iter().map(|version| (version.clone(), fleet.all())).collect(),
                has_unbuilt_app: planned.in_use.is_empty(),
            };
            let sources = PlannedSources {
                usage: SourceUsage { fleet: fleet.clone(), sources: [(key.clone(), used)].into() },
                confirmed: is_confirmed.then(|| key.clone()).into_iter().collect(),
            };
            let running = running.into_iter().map(|running| (key.clone(), running)).collect();
            let is_safe = |covered_sequence| {
                let mut covered = [(key.clone(), covered_sequence)].into();
                sources.list_regressions(ClusterId(0), 10, &running, &mut covered).is_empty()
            };
            assert_eq!((is_safe(9), is_safe(10)), (expected, true), "{planned:?} {running:?}");
        }
    }
}
