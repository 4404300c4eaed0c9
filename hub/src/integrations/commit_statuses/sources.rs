//! Reports the newest commit of each Git source to its host, with that source's credentials.
//!
//! What was posted is stored, so a restart repeats nothing. Each request is a task of its own, so no host delays another.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff};
use muster_fetch::{
    git::{ApiError, Host},
    parse_object_id,
};
use muster_manifests::{RepoUrl, escape_controls};
use muster_object::Digest;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinSet, block_in_place};

use super::{
    BACKOFF, CommitStatus, MAX_RETRY_DELAY, MAX_STATE_CHANGES, POLL_INTERVAL, Reporter, State,
    evaluation::evaluate_source_commit,
};
use crate::{
    service::{
        QueryContext,
        query::{Scope, Snapshot, SourceView},
    },
    store::{Batch, Document},
    token_buckets::TokenBuckets,
};

/// A commit that stays pending or failed is evaluated less and less often, and at last at this interval.
const MAX_EVALUATION_INTERVAL: Duration = Duration::from_secs(30);
/// For one entry of `--credentials`. GitHub accepts 80 writes a minute.
const POST_INTERVAL: Duration = Duration::from_secs(1);
/// For one host, between the first statuses of its repositories. GitHub accepts 500 writes an hour.
const FIRST_POST_INTERVAL: Duration = Duration::from_secs(20);
const POST_BURST: u32 = 10;
/// After a rate limit, for the other repositories with the same credentials.
const RATE_LIMIT_DELAY: Duration = Duration::from_secs(60);

/// The last status that a host accepted for a source's commit.
#[derive(Serialize, Deserialize)]
struct PostedStatus {
    repo: String,
    commit: String,
    state: State,
}

impl Document for PostedStatus {
    const KIND: &'static str = "commitStatus";
}

/// One commit has one status, however many sources name it and however they spell its repository's URL.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CommitKey {
    repository: String,
    commit: String,
}

impl CommitKey {
    fn new(repo: &str, commit: &str) -> Self {
        let repository = RepoUrl::parse(repo).map(|url| format!("{}/{}", url.host, url.get_project()));
        Self { repository: repository.unwrap_or_default().to_ascii_lowercase(), commit: commit.into() }
    }

    fn to_document_name(&self) -> String {
        Digest::hash_parts([&self.repository, &self.commit]).to_string()
    }
}

struct TrackedCommit {
    /// The URL whose credentials are used.
    repo: String,
    posted: Option<State>,
    /// The repository had no earlier commit, so this one is probably old, and nobody waits for its status.
    is_first: bool,
    first_seen: Instant,
    due_at: Instant,
    is_posting: bool,
    change_count: u32,
    backoff: ExponentialBackoff,
}

impl TrackedCommit {
    fn new(repo: String, posted: Option<State>, is_first: bool) -> Self {
        let (now, backoff) = (Instant::now(), BACKOFF.build());
        Self { repo, posted, is_first, first_seen: now, due_at: now, is_posting: false, change_count: 0, backoff }
    }

    fn is_due(&self, now: Instant) -> bool {
        !self.is_posting && self.posted != Some(State::Success) && self.due_at <= now
    }
}

/// The outcome of one request.
struct PostResult {
    key: CommitKey,
    state: State,
    /// The prefix of the credentials that were used.
    credentials_url: String,
    result: Result<(), ApiError>,
}

struct SourceReporter {
    context: QueryContext,
    reporter: Reporter,
    commits: BTreeMap<CommitKey, TrackedCommit>,
    unsaved: BTreeSet<CommitKey>,
    posts: JoinSet<PostResult>,
    /// By the prefix of the credentials.
    post_budgets: TokenBuckets<String>,
    /// By site.
    first_post_budgets: TokenBuckets<String>,
    /// By the prefix of the credentials.
    limited_until: HashMap<String, Instant>,
}

/// Posts each change of a commit's state until it is dropped, for the sources whose credentials have `status`.
pub(super) async fn report_source_statuses(context: QueryContext, reporter: Reporter) {
    let stored = loop {
        match context.store.list::<PostedStatus>().await {
            Ok(stored) => break stored,
            Err(error) => tracing::warn!(%error, "cannot load the commit statuses of sources"),
        }
        tokio::time::sleep(MAX_EVALUATION_INTERVAL).await;
    };
    let to_entry = |PostedStatus { repo, commit, state }| {
        (CommitKey::new(&repo, &commit), TrackedCommit::new(repo, Some(state), false))
    };
    let mut changes = context.state.changes.subscribe();
    changes.mark_changed();
    let mut reporter = SourceReporter {
        context,
        reporter,
        commits: stored.into_values().map(to_entry).collect(),
        unsaved: BTreeSet::new(),
        posts: JoinSet::new(),
        post_budgets: TokenBuckets::new(POST_INTERVAL, POST_BURST),
        first_post_budgets: TokenBuckets::new(FIRST_POST_INTERVAL, POST_BURST),
        limited_until: HashMap::new(),
    };
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        while let Some(result) = reporter.posts.try_join_next() {
            reporter.record_result(result.expect("a request does not panic"));
        }
        let now = Instant::now();
        if changes.has_changed().unwrap_or(false) || reporter.commits.values().any(|commit| commit.is_due(now)) {
            changes.mark_unchanged();
            block_in_place(|| reporter.start_posts(now));
        }
        reporter.save_statuses().await;
    }
}

impl SourceReporter {
    fn start_posts(&mut self, now: Instant) {
        let context = self.context.clone();
        let snapshot = Snapshot::new(&context);
        if snapshot.current.is_none() {
            return;
        }
        let views = snapshot.list_source_views(&Scope::default());
        let mut newest = BTreeMap::<_, Vec<_>>::new();
        for view in views.iter().filter(|view| view.source.is_git() && view.is_in_use()) {
            for version in view.status.version.as_deref().into_iter().chain(view.status.get_rejected_version()) {
                newest.entry(CommitKey::new(&view.source.repo, &version.id)).or_default().push(view);
            }
        }
        self.update_commits(&newest, now);
        let due = self.commits.iter().filter(|(_, commit)| commit.is_due(now)).map(|(key, _)| key.clone());
        for key in due.collect::<Vec<_>>() {
            self.start_post(&key, now, || match newest.get(&key) {
                Some(views) => evaluate_source_commit(&snapshot, &key.commit, views),
                None => {
                    let successor = newest.keys().find(|other| other.repository == key.repository);
                    let description = successor.map(|other| format!("Superseded by {:.8}", other.commit));
                    Some((State::Superseded, description.unwrap_or_else(|| "No App uses this commit any more".into())))
                }
            });
        }
    }

    /// Tracks the commits of `newest`. An older one stays only until its pending status is superseded.
    fn update_commits(&mut self, newest: &BTreeMap<CommitKey, Vec<&SourceView>>, now: Instant) {
        for (key, views) in newest {
            if !self.commits.contains_key(key) {
                let is_first = self.commits.keys().all(|other| other.repository != key.repository);
                let mut repos = views.iter().map(|view| &view.source.repo);
                let repo = repos.find(|repo| self.find_host(repo).is_some()).unwrap_or(&views[0].source.repo);
                self.commits.insert(key.clone(), TrackedCommit::new(repo.clone(), None, is_first));
                let older = self.commits.iter_mut().filter(|(other, _)| other.repository == key.repository);
                older.for_each(|(_, commit)| commit.due_at = now);
            }
        }
        self.commits.retain(|key, commit| {
            let is_kept = newest.contains_key(key) || commit.is_posting || commit.posted == Some(State::Pending);
            if !is_kept && commit.posted.is_some() {
                self.unsaved.insert(key.clone());
            }
            is_kept
        });
    }

    /// Returns `None` unless the credentials of `repo` have `status`. The fleet repository has its own reporter.
    fn find_host(&self, repo: &str) -> Option<Arc<Host>> {
        let host = self.context.tracker.builder.get_fetcher().get_remote(repo).ok()??.host.clone();
        (host.credentials.status.is_some() && !host.credentials.is_fleet).then_some(host)
    }

    /// Calls `evaluate` if a request may be sent for the commit `key`, and sends one if its state has changed.
    fn start_post(&mut self, key: &CommitKey, now: Instant, evaluate: impl FnOnce() -> Option<(State, String)>) {
        let host = self.find_host(&self.commits[key].repo);
        let commit = self.commits.get_mut(key).expect("the key is from this map");
        let Some((host, id)) = host.zip(parse_object_id(&key.commit).ok()) else {
            commit.due_at = now + MAX_EVALUATION_INTERVAL;
            self.unsaved.extend(commit.posted.take().map(|_| key.clone()));
            return;
        };
        let credentials_url = host.credentials.url.clone();
        let (budgets, budget_key) = match commit.is_first && commit.posted.is_none() {
            true => (&self.first_post_budgets, &host.address.site),
            false => (&self.post_budgets, &credentials_url),
        };
        let interval = (now.saturating_duration_since(commit.first_seen) / 10).min(MAX_EVALUATION_INTERVAL);
        commit.due_at = now + interval;
        let is_limited = self.limited_until.get(&credentials_url).is_some_and(|until| *until > now);
        if is_limited || !budgets.try_take(budget_key.clone(), 0, now) {
            return;
        }
        let Some((state, description)) = evaluate() else { return };
        if commit.posted == Some(state) || (state == State::Pending && commit.change_count >= MAX_STATE_CHANGES) {
            return;
        }
        budgets.try_take(budget_key.clone(), 1, now);
        commit.is_posting = true;
        let (reporter, key) = (self.reporter.clone(), key.clone());
        self.posts.spawn(async move {
            let kind = host.credentials.status.expect("`find_host` has checked it");
            let result = reporter.post_status(&host, kind, &CommitStatus { commit: id, state, description }).await;
            PostResult { key, state, credentials_url, result }
        });
    }

    fn record_result(&mut self, PostResult { key, state, credentials_url, result }: PostResult) {
        let commit = self.commits.get_mut(&key).expect("a commit is kept while it is being posted");
        let now = Instant::now();
        (commit.is_posting, commit.due_at) = (false, now);
        let Err(error) = result else {
            (commit.posted, commit.backoff) = (Some(state), BACKOFF.build());
            commit.change_count += 1;
            self.unsaved.insert(key);
            return;
        };
        let message = format!("cannot set the status of {:.8} in {}: {error}", key.commit, commit.repo);
        tracing::warn!("{}", escape_controls(&message));
        commit.due_at = now + commit.backoff.next().unwrap_or(MAX_RETRY_DELAY);
        if matches!(error, ApiError::RateLimited | ApiError::Status { is_rate_limit: true, .. }) {
            self.limited_until.insert(credentials_url, now + RATE_LIMIT_DELAY);
        } else if state == State::Superseded {
            // The host may never accept a status for a commit that a force-push removed.
            commit.posted = Some(state);
            self.unsaved.insert(key);
        }
    }

    async fn save_statuses(&mut self) {
        let mut batch = Batch::default();
        for key in &self.unsaved {
            let name = key.to_document_name();
            batch = match self.commits.get(key).and_then(|commit| Some((commit.repo.clone(), commit.posted?))) {
                Some((repo, state)) => batch.put(&name, &PostedStatus { repo, commit: key.commit.clone(), state }),
                None => batch.delete::<PostedStatus>(&name),
            };
        }
        // The reconciler reports a database that fails.
        if self.context.store.write(batch).await.is_ok() {
            self.unsaved.clear();
        }
    }
}
