//! Reconstructs what a hub that had followed the checkout's history would publish, when some commits have errors.

use std::sync::Arc;

use anyhow::{Context, bail};
use muster_manifests::{Diagnostics, LoadedModel, OwnerKind, Plan, Planner, SourceTree, discovery, escape_controls};
use muster_source::{Error, Repository};

use super::workspace::Workspace;

/// Limits the search for a commit without errors. Commits in which only tenants have errors do not count, because
/// they block no other tenant and so can persist for many commits.
const MAX_FAILING_COMMIT_COUNT: usize = 50;

/// Limits that search while only child Apps fail. One that muster does not support can fail in every commit.
const MAX_FAILING_CHILD_COMMIT_COUNT: usize = 3;

/// The plan that a hub publishes once it has read a revision.
pub struct PublishedPlan {
    pub plan: Arc<Plan>,
    /// The revision that was asked for.
    pub requested_commit: git2::Oid,
    /// The newest commit up to `requested_commit` that a hub accepts.
    pub accepted_commit: Option<git2::Oid>,
    /// Whether the revision has nothing for muster, and was planned with the clusters and Apps of the files on disk.
    pub uses_local_fleet: bool,
}

/// Plans `files` as a hub does while it publishes `previous`.
pub fn plan_after(
    planner: &mut Planner,
    files: &dyn SourceTree,
    previous: &LoadedModel,
) -> Result<Arc<Plan>, Diagnostics> {
    let model = planner.read_after(files, previous)?;
    planner.plan(&model)
}

/// Finds the last commit up to `revision` that has no error, and plans each later one after it.
pub fn plan_revision(planner: &mut Planner, workspace: &Workspace, revision: &str) -> anyhow::Result<PublishedPlan> {
    let repository = Repository::open(&workspace.path.root)
        .ok()
        .with_context(|| format!("{} is not in a Git checkout", workspace.get_path().display()))?;
    let resolved = repository
        .lock()
        .revparse_single(revision)
        .and_then(|object| object.peel_to_commit())
        .map(|commit| commit.id());
    let Ok(requested_commit) = resolved else {
        bail!("there is no revision {revision:?} in this checkout; a shallow clone may need to fetch it first")
    };
    if let Some(plan) = plan_with_local_fleet(planner, workspace, &repository, requested_commit) {
        return Ok(PublishedPlan {
            plan,
            requested_commit,
            accepted_commit: Some(requested_commit),
            uses_local_fleet: true,
        });
    }
    let mut commit = requested_commit;
    // The oldest commit so far in which only child Apps fail, with the number of later commits.
    let mut oldest_usable = None;
    let mut later_commits = Vec::new();
    let mut failing_commit_count = 0;
    let (mut accepted_commit, mut plan) = loop {
        let result = match workspace.open_commit(&repository, commit) {
            Err(Error::NoSuchDirectory(_)) => plan_empty_fleet(planner),
            files => plan_after(planner, &files?, &LoadedModel::default()),
        };
        match result {
            Ok(plan) if has_only_source_errors(plan.model()) => break (Some(commit), plan),
            Ok(plan) if plan.model().list_isolated_errors().all(|error| error.kind == OwnerKind::Tenant) => {}
            Ok(plan) if has_only_child_errors(plan.model()) => {
                oldest_usable = Some((commit, plan, later_commits.len()));
                failing_commit_count += 1;
            }
            _ => failing_commit_count += 1,
        }
        later_commits.push(commit);
        let parent = repository.lock().find_commit(commit)?.parent_id(0).ok();
        let is_exhausted = parent.is_none() || failing_commit_count >= MAX_FAILING_CHILD_COMMIT_COUNT;
        if let Some((usable_commit, plan, later_count)) = oldest_usable.take_if(|_| is_exhausted) {
            later_commits.truncate(later_count);
            break (Some(usable_commit), plan);
        }
        match parent {
            Some(parent) if failing_commit_count < MAX_FAILING_COMMIT_COUNT => commit = parent,
            // A shallow clone hides the parents of its oldest commit, and the fleet may run one of those.
            None if !repository.lock().is_shallow() => break (None, plan_empty_fleet(planner)?),
            _ => bail!(
                "{revision} and the {} commits before it have errors, so there is nothing to compare with; a shallow \
                 clone may need to fetch more",
                later_commits.len() - 1
            ),
        }
    };
    for &next in later_commits.iter().rev() {
        if let Ok(accepted) = plan_after(planner, &workspace.open_commit(&repository, next)?, plan.model()) {
            accepted_commit = Some(next);
            plan = accepted;
        }
    }
    Ok(PublishedPlan { plan, requested_commit, accepted_commit, uses_local_fleet: false })
}

/// Plans `commit` with the clusters and Apps of the files on disk, if those interpret another tool's documents and
/// `commit` has nothing for muster. That tool has deployed the commit, so an empty fleet would be the wrong base.
fn plan_with_local_fleet(
    planner: &mut Planner,
    workspace: &Workspace,
    repository: &Repository,
    commit: git2::Oid,
) -> Option<Arc<Plan>> {
    let mut files = workspace.open_commit(repository, commit).ok()?;
    discovery::detect_tool(&files)?;
    files.add_missing_files(&workspace.directory, &discovery::list_fleet_files(&workspace.directory));
    let plan = plan_after(planner, &files, &LoadedModel::default()).ok()?;
    plan.model().apps().iter().any(|app| !app.parents.is_empty()).then_some(plan)
}

fn has_only_child_errors(model: &LoadedModel) -> bool {
    model.list_isolated_errors().all(|error| error.kind == OwnerKind::App)
        && model.apps().iter().all(|app| app.error.is_none() || !app.parents.is_empty())
}

/// Whether nothing fails but Apps that have sources. Every commit gets the sources' current versions, so an earlier one
/// would not build those either.
fn has_only_source_errors(model: &LoadedModel) -> bool {
    model.list_isolated_errors().all(|error| error.kind == OwnerKind::App)
        && model.apps().iter().all(|app| app.error.is_none() || !app.sources.is_empty())
}

fn plan_empty_fleet(planner: &mut Planner) -> Result<Arc<Plan>, Diagnostics> {
    planner.plan_files(&Vec::<(&str, &str)>::new())
}

/// Plans the files of `workspace`, and prints its errors. If they affect only Apps or tenants, returns what a hub would publish
/// after `previous` (default: HEAD). Returns `None` if a hub would reject the files, or if HEAD cannot be planned.
pub fn plan_directory(
    planner: &mut Planner,
    workspace: &Workspace,
    previous: Option<&Arc<Plan>>,
) -> anyhow::Result<Option<Arc<Plan>>> {
    let plan = plan_or_fall_back(planner, workspace, previous);
    if plan.is_some() {
        workspace.check_sources()?;
    }
    Ok(plan)
}

fn plan_or_fall_back(planner: &mut Planner, workspace: &Workspace, previous: Option<&Arc<Plan>>) -> Option<Arc<Plan>> {
    let directory = &workspace.directory;
    let diagnostics = match workspace.plan_directory(planner) {
        Ok(plan) => return Some(plan),
        Err(diagnostics) => diagnostics,
    };
    super::print_diagnostics(&diagnostics);
    eprintln!("{}", super::format_counts(&diagnostics));
    let previous = previous.cloned().or_else(|| Some(plan_revision(planner, workspace, "HEAD").ok()?.plan))?;
    let plan = plan_after(planner, directory, previous.model()).ok()?;
    for error in plan.model().list_isolated_errors() {
        eprintln!("{}; the rest of the commit would be published", escape_controls(&error.format_summary()));
    }
    Some(plan)
}
