//! Watches the branch of a local repository, so that a commit is seen without waiting for the next poll.

use std::path::{Path, PathBuf};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::source::PollTrigger;

/// Fires `trigger` whenever `reference` of the repository at `path` may have moved.
pub fn watch_reference(path: &Path, reference: &str, trigger: PollTrigger) -> Option<RecommendedWatcher> {
    let git_directory = git2::Repository::open(path).ok()?.commondir().to_owned();
    let reference_file = git_directory.join(reference);
    let packed_refs = git_directory.join("packed-refs");
    let on_event = move |event: notify::Result<notify::Event>| {
        // Git moves a branch by renaming a lock file onto it, so directories are watched rather than the file.
        let is_relevant = |path: &PathBuf| reference_file.starts_with(path) || *path == packed_refs;
        if event.is_ok_and(|event| event.need_rescan() || event.paths.iter().any(is_relevant)) {
            trigger.request_poll();
        }
    };
    let start_watcher = || {
        let mut watcher =
            RecommendedWatcher::new(on_event, notify::Config::default().with_event_kinds(EventKindMask::CORE))?;
        watcher.watch(&git_directory.join("refs"), RecursiveMode::Recursive)?;
        watcher.watch(&git_directory, RecursiveMode::NonRecursive)?;
        Ok::<_, notify::Error>(watcher)
    };
    start_watcher().inspect_err(|error| tracing::warn!(%error, "cannot watch the repository; polling only")).ok()
}
