//! The directory that an offline command reads, with its builder and its sources.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use muster_manifests::{Diagnostics, Plan, Planner, RepoUrl, escape_controls};
use muster_source::{
    BuildOptions, Builder, CheckoutPath, Error, LocalSources, Repository, Snapshot, SourceCheckout, read_origin_url,
};

/// The flags that say how Apps are built, and where their sources come from.
#[derive(clap::Args)]
#[command(next_help_heading = "Apps and sources")]
pub struct SourceArguments {
    /// Read the checkout DIR instead of the source URL, which defaults to the checkout's origin; may be repeated
    #[arg(long = "source", value_name = "[URL=]DIR")]
    checkouts: Vec<String>,
    /// The branch that the hub follows, if it is neither the default branch nor the one checked out
    #[arg(long, env = "MUSTER_BRANCH")]
    branch: Option<String>,
    #[command(flatten)]
    builds: BuildOptions,
}

fn parse_checkout(argument: &str) -> anyhow::Result<SourceCheckout> {
    let (url, path) = argument.split_once('=').map_or((None, argument), |(url, path)| (Some(url), path));
    let CheckoutPath { root, subpath } = CheckoutPath::locate(path.as_ref())?;
    // An OCI artifact is often made from a subdirectory, so a directory that comes with its URL is taken as it is.
    if let Some(url) = url {
        RepoUrl::parse(url)?;
        return Ok(SourceCheckout { url: url.into(), directory: root.join(subpath) });
    }
    let url = git2::Repository::open(&root).ok().as_ref().and_then(read_origin_url);
    Ok(SourceCheckout {
        url: url.with_context(|| format!("{path} has no remote `origin`; write URL={path}"))?,
        directory: root,
    })
}

/// A checkout of the fleet repository. All of its snapshots get the same version of each source.
pub struct Workspace {
    pub path: CheckoutPath,
    /// The directory as the user named it.
    argument: PathBuf,
    /// The files on disk.
    pub directory: Snapshot,
    builder: Arc<Builder>,
    sources: LocalSources,
}

impl Workspace {
    /// Lists the manifests in `directory`. Nothing is fetched until a build needs it.
    pub fn open(directory: &Path, arguments: &SourceArguments) -> anyhow::Result<Self> {
        let path = CheckoutPath::locate(directory)?;
        let checkouts = arguments.checkouts.iter().map(|argument| parse_checkout(argument).context("--source"));
        let checkouts = checkouts.collect::<Result<_, _>>()?;
        let mut options = arguments.builds.clone();
        options.fetch.uses_ambient_credentials = true;
        let builder = Builder::for_user(options)?;
        let sources = LocalSources::new(builder.clone(), path.root.clone(), arguments.branch.clone(), checkouts);
        let argument = directory.to_owned();
        let directory =
            Snapshot::open_directory(directory)?.with_builder(builder.clone()).with_resolver(Arc::new(sources.clone()));
        Ok(Self { path, argument, directory, builder, sources })
    }

    /// Plans the files on disk. For another tool's repository that has nothing for muster, the only error says so.
    pub fn plan_directory(&self, planner: &mut Planner) -> Result<Arc<Plan>, Diagnostics> {
        match planner.plan_files(&self.directory) {
            Ok(plan) if !plan.fleet().clusters().is_empty() => Ok(plan),
            result => super::init_from::suggest_init(&self.directory, &self.argument).map_or(result, Err),
        }
    }

    /// The directory's absolute path.
    pub fn get_path(&self) -> PathBuf {
        self.path.root.join(&self.path.subpath)
    }

    /// Opens the same directory in `commit` of `repository`, with its sources as a hub has them.
    pub fn open_commit(&self, repository: &Repository, commit: git2::Oid) -> Result<Snapshot, Error> {
        let snapshot = Snapshot::open_commit(repository, commit, &self.path.subpath, None)?;
        Ok(snapshot.with_builder(self.builder.clone()).with_resolver(Arc::new(self.sources.without_checkouts())))
    }

    /// Call once the directory has a plan. Warns of stale sources, and fails if a `--source` replaced nothing, since the
    /// result would then say nothing about that checkout.
    pub fn check_sources(&self) -> anyhow::Result<()> {
        for message in self.sources.list_stale_sources() {
            eprintln!("warning: {}", escape_controls(&message));
        }
        if let Some(checkout) = self.sources.list_unused_checkouts().first() {
            bail!("--source: no App reads {}, for which {} stands", checkout.url, checkout.directory.display());
        }
        Ok(())
    }
}
