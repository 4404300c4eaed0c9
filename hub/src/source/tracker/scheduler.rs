//! Starts each source's fetches when they are due, at a rate that its host tolerates.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_manifests::{Chart, RepoUrl, SourceRef, SourceVersion, VersionSelector};
use parking_lot::MutexGuard;
use tokio_util::sync::CancellationToken;

use super::{SourceChange, SourceTracker, TrackedSource, TrackerState};
use crate::source::{FetchError, FetchErrorKind};

/// How many fetches run at once for one host, not counting slow ones.
const MAX_FETCHES_PER_HOST: usize = 8;
/// A fetch that has run this long no longer counts, so that hanging repositories hold up no other on their host.
const SLOW_FETCH_DURATION: Duration = Duration::from_millis(200);
/// The longest sleep, after which the end of the term is noticed.
const MAX_SLEEP: Duration = Duration::from_secs(1);

fn get_host(source: &SourceRef) -> &str {
    RepoUrl::parse(&source.repo).map_or("", |url| url.host)
}

impl TrackerState {
    /// Marks the fetches that start `now` as running, and returns their sources and when to look again.
    fn start_due_fetches(&mut self, now: Instant) -> (Vec<SourceRef>, Instant) {
        let mut wake_at = now + MAX_SLEEP;
        let mut fetch_counts = HashMap::<&str, usize>::new();
        let mut due = Vec::new();
        for (source, tracked) in &mut self.sources {
            match (tracked.running_since, tracked.due_at) {
                (Some(start), _) if start + SLOW_FETCH_DURATION > now => {
                    *fetch_counts.entry(get_host(source)).or_default() += 1
                }
                (None, Some(due_at)) if due_at <= now => due.push((source, tracked)),
                (None, Some(due_at)) => wake_at = wake_at.min(due_at),
                _ => {}
            }
        }
        due.sort_by_key(|(_, tracked)| (!tracked.is_urgent, !tracked.fetched.is_pending(), tracked.due_at));
        let mut started = Vec::new();
        for (source, tracked) in due {
            let fetch_count = fetch_counts.entry(get_host(source)).or_default();
            // One webhook can make many sources urgent, so those have a limit too.
            if *fetch_count >= MAX_FETCHES_PER_HOST * if tracked.is_urgent { 2 } else { 1 } {
                wake_at = wake_at.min(now + SLOW_FETCH_DURATION / 4);
                continue;
            }
            *fetch_count += 1;
            (tracked.running_since, tracked.due_at, tracked.is_urgent) = (Some(now), None, false);
            started.push(source.clone());
        }
        (started, wake_at)
    }
}

impl TrackedSource {
    /// `next_poll_at` is `None` if the source cannot change.
    fn record_result(&mut self, result: Result<SourceVersion, FetchError>, next_poll_at: Option<Instant>) {
        self.running_since = None;
        self.is_confirmed |= result.is_ok();
        self.due_at = self.due_at.or(next_poll_at);
        match result {
            Ok(version) if self.fetched.version.as_deref() == Some(&version) => self.fetched.error = None,
            Ok(version) => {
                self.fetched.updated_at = self.fetched.version.replace(version.into()).map(|_| Instant::now());
                self.fetched.error = None;
            }
            Err(error) => self.fetched.error = Some(error),
        }
    }
}

impl SourceTracker {
    /// Polls the sources until `stop` is cancelled, and passes each change to `on_change`. Blocks.
    pub fn run(self: &Arc<Self>, stop: &CancellationToken, on_change: impl Fn(SourceChange) + Send + Sync + 'static) {
        let on_change = Arc::new(on_change);
        let mut state = self.state.lock();
        while !stop.is_cancelled() {
            let now = Instant::now();
            if state.cleanup_at.take_if(|cleanup_at| *cleanup_at <= now).is_some() {
                let (tracker, sources) = (self.clone(), Vec::from_iter(state.sources.keys().cloned()));
                std::thread::spawn(move || tracker.builder.get_fetcher().retain_sources(&sources));
            }
            let (sources, wake_at) = state.start_due_fetches(now);
            if sources.is_empty() {
                self.state_changed.wait_until(&mut state, wake_at);
            }
            MutexGuard::unlocked(&mut state, || {
                for source in sources {
                    let (tracker, on_change) = (self.clone(), on_change.clone());
                    std::thread::spawn(move || tracker.poll_source(source).map(&*on_change));
                }
            });
        }
    }

    fn poll_source(&self, source: SourceRef) -> Option<SourceChange> {
        let known = self.state.lock().sources.get(&source)?.fetched.version.clone();
        let result =
            catch_unwind(AssertUnwindSafe(|| self.fetch_source(&source, known.as_deref()))).unwrap_or_else(|_| {
                Err(FetchError::new(
                    FetchErrorKind::Rejected,
                    "the fetch panicked, which is a bug in muster; see the hub's log",
                ))
            });
        let is_final = result.is_ok() && source.selector.is_exact();
        let mut state = self.state.lock();
        self.state_changed.notify_all();
        let tracked = state.sources.get_mut(&source)?;
        let previous = tracked.get_status().clone();
        tracked.record_result(result, (!is_final).then(|| Instant::now() + self.poll_interval));
        let current = tracked.get_status().clone();
        let is_updated = previous.version != current.version;
        state.update_count += u64::from(is_updated && previous.version.is_some());
        (is_updated || previous.error != current.error).then_some(SourceChange { source, previous, current })
    }

    /// A chart is downloaded before its version is announced, so that no build waits for its repository.
    fn fetch_source(&self, source: &SourceRef, known: Option<&SourceVersion>) -> Result<SourceVersion, FetchError> {
        let version = self.builder.get_fetcher().fetch_source(source, known)?;
        if let VersionSelector::Chart { name, .. } = &source.selector
            && known != Some(&version)
        {
            let chart = Chart { repo: source.repo.clone(), name: name.clone(), version: version.id.clone() };
            let to_fetch_error = |error: &dyn ToString| FetchError::new(FetchErrorKind::Unavailable, error.to_string());
            chart.validate().map_err(|error| to_fetch_error(&error))?;
            self.builder.prefetch_chart(&chart).map_err(|error| to_fetch_error(&error))?;
        }
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_source(host: &str, index: usize) -> SourceRef {
        SourceRef { repo: format!("https://{host}/{index}"), selector: VersionSelector::Default }
    }

    #[test]
    fn hanging_fetches_hold_up_no_other_host_no_webhook_and_their_own_host_only_briefly() {
        let mut state = TrackerState::default();
        let sources = (0..3 * MAX_FETCHES_PER_HOST).map(|index| create_source("a.test", index));
        state.sources.extend(sources.map(|source| (source, TrackedSource::new(None))));
        let now = Instant::now() + Duration::from_secs(60);
        assert_eq!(state.start_due_fetches(now).0.len(), MAX_FETCHES_PER_HOST);

        let expected = [create_source("a.test", 100), create_source("b.test", 0)];
        state.sources.insert(expected[0].clone(), TrackedSource { is_urgent: true, ..TrackedSource::new(None) });
        state.sources.insert(expected[1].clone(), TrackedSource::new(None));
        let (started, wake_at) = state.start_due_fetches(now);
        assert!(started == expected && wake_at <= now + SLOW_FETCH_DURATION);
        assert_eq!(state.start_due_fetches(now + SLOW_FETCH_DURATION).0.len(), MAX_FETCHES_PER_HOST);
    }

    #[test]
    fn a_failed_fetch_keeps_the_version_and_a_request_during_a_fetch_causes_another() {
        let version = Arc::new(SourceVersion { id: "1.0.0".into(), ..SourceVersion::default() });
        let mut tracked = TrackedSource::new(Some(version.clone()));
        let requested_at = tracked.due_at;
        let error = FetchError::new(FetchErrorKind::NotFound, "no such branch");
        tracked.record_result(Err(error), Some(Instant::now() + Duration::from_secs(15)));
        assert_eq!((&tracked.get_status().version, tracked.due_at), (&Some(version), requested_at));
    }
}
