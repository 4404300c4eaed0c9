//! Knows the newest version of each source that the fleet uses, besides the fleet repository itself.
//!
//! Planning only reads this table. Each fetch runs on a thread of its own, so no source delays another.

mod ancestry;
mod scheduler;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_manifests::{SourceRef, SourceVersion};
use muster_source::Builder;
use parking_lot::{Condvar, Mutex};

use super::{FetchError, FetchErrorKind, SourceLock};

/// How long the stored copy of an unused source stays, in case the commit that removed it is reverted.
const CLEANUP_DELAY: Duration = Duration::from_secs(300);

/// What is known about one source.
#[derive(Clone, Default)]
pub struct SourceStatus {
    /// The newest version that may be planned. A failed fetch does not change it.
    pub version: Option<Arc<SourceVersion>>,
    /// Why the last fetch failed, or why its version is not used.
    pub error: Option<FetchError>,
    /// The errors with which the rejected version was planned. They can concern any team.
    plan_errors: Option<String>,
    /// When `version` replaced an earlier one.
    pub updated_at: Option<Instant>,
}

impl SourceStatus {
    /// Whether the first fetch has yet to end.
    pub fn is_pending(&self) -> bool {
        self.version.is_none() && self.error.is_none()
    }

    /// Returns the source's newest version if it was rejected.
    pub fn get_rejected_version(&self) -> Option<&SourceVersion> {
        self.error.as_ref()?.rejected_version.as_deref()
    }

    /// Formats the error. `is_fleet_viewer` says whether the reader may see every team's errors.
    pub fn format_error(&self, is_fleet_viewer: bool) -> Option<String> {
        let error = self.error.as_ref()?;
        let details = self.plan_errors.as_ref().filter(|_| is_fleet_viewer);
        Some(details.map_or_else(|| error.to_string(), |details| format!("{error}: {details}")))
    }

    /// Like [`Self::format_error`], after the name of `source` and the version at which it stays.
    pub fn describe_failure(&self, source: &SourceRef, is_fleet_viewer: bool) -> Option<String> {
        let effect = self.version.as_ref().map(|version| format!(" stays at {version}")).unwrap_or_default();
        Some(format!("{source}{effect}: {}", self.format_error(is_fleet_viewer)?))
    }
}

/// A change of a source's [`SourceStatus`].
pub struct SourceChange {
    pub source: SourceRef,
    pub previous: SourceStatus,
    pub current: SourceStatus,
}

/// A fetched version with which the fleet cannot be planned.
struct RejectedVersion {
    version: Arc<SourceVersion>,
    /// What stays in use.
    fallback: SourceStatus,
}

#[derive(Default)]
struct TrackedSource {
    fetched: SourceStatus,
    /// Whether a fetch has succeeded, so that the version does not only come from the database or a cluster.
    is_confirmed: bool,
    rejected: Option<RejectedVersion>,
    /// When the next fetch may start. `None` for an exact version that is stored.
    due_at: Option<Instant>,
    /// A webhook asked for that fetch, so it does not wait for others to the same host.
    is_urgent: bool,
    running_since: Option<Instant>,
}

impl TrackedSource {
    fn new(version: Option<Arc<SourceVersion>>) -> Self {
        Self {
            fetched: SourceStatus { version, ..SourceStatus::default() },
            due_at: Some(Instant::now()),
            ..Self::default()
        }
    }

    fn get_status(&self) -> &SourceStatus {
        match &self.rejected {
            Some(rejected) if Some(&rejected.version) == self.fetched.version.as_ref() => &rejected.fallback,
            _ => &self.fetched,
        }
    }
}

#[derive(Default)]
struct TrackerState {
    sources: BTreeMap<SourceRef, TrackedSource>,
    /// Counts the new versions of sources that already had one.
    update_count: u64,
    /// The earlier versions that are being downloaded again, by their ids.
    version_downloads: BTreeSet<String>,
    cleanup_at: Option<Instant>,
}

/// The sources of one leader term.
pub struct SourceTracker {
    pub builder: Arc<Builder>,
    poll_interval: Duration,
    state: Mutex<TrackerState>,
    /// Notified when a fetch is requested or has ended.
    state_changed: Condvar,
    ancestry: ancestry::AncestryCache,
}

impl SourceTracker {
    /// Creates a tracker without sources. Nothing is fetched until [`Self::run`] is called.
    pub fn new(builder: Arc<Builder>, poll_interval: Duration) -> Arc<Self> {
        Arc::new(Self {
            builder,
            poll_interval,
            state: Mutex::default(),
            state_changed: Condvar::new(),
            ancestry: Default::default(),
        })
    }

    /// Tracks the sources of `lock`, which was published. Until their hosts answer, they stay at its versions.
    pub fn add_published_versions(&self, lock: &SourceLock) {
        let mut state = self.state.lock();
        for (source, version) in lock.get_versions() {
            let tracked = state.sources.entry(source.clone()).or_insert_with(|| TrackedSource::new(None));
            tracked.fetched.version.get_or_insert_with(|| version.clone());
        }
        self.state_changed.notify_all();
    }

    /// Uses `version`, which a cluster runs, until the host of `source` has a usable one. Returns whether that changes
    /// the version in use.
    pub fn adopt_version(&self, source: &SourceRef, version: Arc<SourceVersion>) -> bool {
        let mut state = self.state.lock();
        let Some(tracked) = state.sources.get_mut(source) else { return false };
        let previous = tracked.get_status().version.clone();
        if let Some(rejected) = &mut tracked.rejected {
            rejected.fallback.version = Some(version.clone());
        }
        if !tracked.is_confirmed {
            tracked.fetched.version = Some(version);
        }
        tracked.get_status().version != previous
    }

    /// Lists the sources that `lock` has at the version which a fetch of this term returned last.
    pub fn list_confirmed_sources<'a>(&self, lock: &'a SourceLock) -> Vec<&'a SourceRef> {
        let state = self.state.lock();
        let confirmed = lock.get_versions().iter().filter(|(source, version)| {
            let tracked = state.sources.get(source);
            tracked.is_some_and(|tracked| tracked.is_confirmed && tracked.fetched.version.as_ref() == Some(version))
        });
        confirmed.map(|(source, _)| source).collect()
    }

    /// Whether this term's first fetch of any source has yet to end.
    pub fn is_any_unpolled(&self) -> bool {
        self.state.lock().sources.values().any(|tracked| !tracked.is_confirmed && tracked.fetched.error.is_none())
    }

    /// Whether [`Self::request_version`] is downloading `version`.
    pub fn is_downloading(&self, version: &SourceVersion) -> bool {
        self.state.lock().version_downloads.contains(&version.id)
    }

    /// Returns the status of `source`, and starts to track it if it is new.
    pub fn track_source(&self, source: &SourceRef) -> SourceStatus {
        let mut state = self.state.lock();
        let tracked = state.sources.entry(source.clone()).or_insert_with(|| {
            self.state_changed.notify_all();
            TrackedSource::new(None)
        });
        tracked.get_status().clone()
    }

    /// Stops tracking every source but those that satisfy `is_used`.
    pub fn retain_sources(&self, is_used: impl Fn(&SourceRef) -> bool) {
        let mut state = self.state.lock();
        let source_count = state.sources.len();
        state.sources.retain(|source, _| is_used(source));
        if state.sources.len() < source_count {
            state.cleanup_at.get_or_insert_with(|| Instant::now() + CLEANUP_DELAY);
        }
    }

    /// Returns the status of `source` if it is tracked.
    pub fn find_status(&self, source: &SourceRef) -> Option<SourceStatus> {
        self.state.lock().sources.get(source).map(|tracked| tracked.get_status().clone())
    }

    /// Returns the status of each source.
    pub fn list_statuses(&self) -> BTreeMap<SourceRef, SourceStatus> {
        self.state
            .lock()
            .sources
            .iter()
            .map(|(source, tracked)| (source.clone(), tracked.get_status().clone()))
            .collect()
    }

    /// Returns the newest usable version of each source that has one.
    pub fn get_newest_versions(&self) -> SourceLock {
        self.list_statuses().into_iter().filter_map(|(source, status)| Some((source, status.version?))).collect()
    }

    /// Fetches the sources that satisfy `is_selected` at once, and returns their number. A fetch that is running is
    /// followed by another.
    pub fn request_polls(&self, is_selected: impl Fn(&SourceRef) -> bool) -> usize {
        let mut state = self.state.lock();
        let mut source_count = 0;
        for (_, tracked) in state.sources.iter_mut().filter(|(source, _)| is_selected(source)) {
            tracked.due_at = Some(Instant::now());
            tracked.is_urgent = true;
            source_count += 1;
        }
        self.state_changed.notify_all();
        source_count
    }

    /// Whether the first fetch of any of `sources` has yet to end.
    pub fn is_any_pending(&self, sources: &BTreeSet<SourceRef>) -> bool {
        self.state.lock().is_any_pending(sources)
    }

    /// Waits until the first fetches of `sources` have ended, another source has a new version, or `deadline`.
    pub fn wait_for_first_fetches(&self, sources: &BTreeSet<SourceRef>, deadline: Instant) {
        let mut state = self.state.lock();
        let update_count = state.update_count;
        let should_wait =
            |state: &mut TrackerState| state.update_count == update_count && state.is_any_pending(sources);
        self.state_changed.wait_while_until(&mut state, should_wait, deadline);
    }

    /// Keeps `source` at `fallback` for as long as `version` is its newest, or until [`Self::clear_rejections`].
    pub fn reject_version(
        &self,
        source: &SourceRef,
        version: &Arc<SourceVersion>,
        fallback: Option<Arc<SourceVersion>>,
        reason: &str,
    ) -> Option<SourceChange> {
        let mut state = self.state.lock();
        let tracked = state.sources.get_mut(source)?;
        let previous = tracked.get_status().clone();
        let message = format!("{version} was rejected, because the fleet cannot be planned with it");
        let error = FetchError {
            rejected_version: Some(version.clone()),
            ..FetchError::new(FetchErrorKind::Rejected, message)
        };
        let fallback =
            SourceStatus { version: fallback, error: Some(error), plan_errors: Some(reason.into()), updated_at: None };
        tracked.rejected = Some(RejectedVersion { version: version.clone(), fallback });
        Some(SourceChange { source: source.clone(), previous, current: tracked.get_status().clone() })
    }

    /// Lets every rejected version be tried again. Returns whether there was one.
    pub fn clear_rejections(&self) -> bool {
        self.state.lock().sources.values_mut().filter_map(|tracked| tracked.rejected.take()).count() > 0
    }

    /// Starts to download an earlier `version` of `source`, which neither the cache nor the archive has.
    pub fn request_version(self: &Arc<Self>, source: &SourceRef, version: &SourceVersion) {
        if !self.state.lock().version_downloads.insert(version.id.clone()) {
            return;
        }
        let (tracker, source, version) = (self.clone(), source.clone(), version.clone());
        std::thread::spawn(move || {
            if let Err(error) = tracker.builder.get_fetcher().fetch_version(&source, &version) {
                let message = format!("cannot fetch {version} of {source}, which is in use: {error}");
                tracing::warn!("{}", muster_manifests::escape_controls(&message));
            }
            tracker.state.lock().version_downloads.remove(&version.id);
        });
    }
}

impl TrackerState {
    fn is_any_pending(&self, sources: &BTreeSet<SourceRef>) -> bool {
        sources.iter().filter_map(|source| self.sources.get(source)).any(|tracked| tracked.get_status().is_pending())
    }
}
