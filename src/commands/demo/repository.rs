//! The Git repository that the demo's hub follows.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use muster_manifests::Planner;
use muster_sandbox::Repository;
use muster_source::{BuildOptions, Builder, LocalSources, Snapshot};

macro_rules! shop {
    ($($file:literal),*) => { [$(($file, include_str!(concat!("../../../examples/shop/", $file)))),*] };
}

const EXAMPLE: [(&str, &str); 5] =
    shop!("clusters.yaml", "namespace.yaml", "payments/app.yaml", "storefront/app.yaml", "storefront/policy.yaml");

/// The repository, and what the demo reads from its HEAD commit.
pub struct DemoRepository {
    pub path: PathBuf,
    pub branch: String,
    pub clusters: Vec<String>,
    pub is_example: bool,
}

/// Opens or creates the repository that `--repo` describes. Fails if a hub would reject its HEAD commit.
pub fn prepare_repository(repo_argument: Option<&Path>, temporary_directory: &Path) -> anyhow::Result<DemoRepository> {
    let default_path = temporary_directory.join("repo");
    let non_empty_path = repo_argument.filter(|path| path.read_dir().is_ok_and(|mut entries| entries.next().is_some()));
    let path = match non_empty_path {
        Some(path) if git2::Repository::open(path).is_ok() => path,
        Some(path) => create_repository(&default_path, |repository| copy_directory(path, Path::new(""), repository))?,
        None => create_repository(repo_argument.unwrap_or(&default_path), |repository| {
            EXAMPLE.iter().try_for_each(|(name, content)| repository.write(name, content))
        })?,
    };
    let git = git2::Repository::open(path)?;
    let head = git.head().with_context(|| format!("{} has no commit yet", path.display()))?;
    let branch = String::from_utf8_lossy(head.name_bytes()).into_owned();
    let builder = Builder::for_user(BuildOptions::from_environment()?)?;
    let sources = LocalSources::new(builder.clone(), path.canonicalize()?, Some(branch.clone()), Vec::new());
    let files = Snapshot::open_commit(&muster_source::Repository::open(path)?, head.peel_to_commit()?.id(), "", None)?;
    let files = files.with_builder(builder).with_resolver(Arc::new(sources));
    let model = Planner::default().read(&files).map_err(|diagnostics| {
        eprint!("{}", diagnostics.render(false));
        anyhow::anyhow!("the repository's HEAD commit has errors, so the hub would reject it")
    })?;
    let clusters: Vec<_> = model.fleet().clusters().iter().map(|cluster| cluster.name.clone()).collect();
    ensure!(!clusters.is_empty(), "the repository declares no cluster");
    Ok(DemoRepository { path: path.canonicalize()?, branch, clusters, is_example: non_empty_path.is_none() })
}

fn create_repository(path: &Path, populate: impl FnOnce(&Repository) -> std::io::Result<()>) -> anyhow::Result<&Path> {
    let create = || {
        let repository = Repository::init(path)?;
        populate(&repository)?;
        repository.commit("Add the fleet")
    };
    create().map(|_| path).with_context(|| format!("cannot create a Git repository in {}", path.display()))
}

fn copy_directory(root: &Path, relative_path: &Path, destination: &Repository) -> std::io::Result<()> {
    for entry in root.join(relative_path).read_dir()? {
        let entry = entry?;
        let name = relative_path.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_directory(root, &name, destination)?;
        } else {
            destination.write(&name.to_string_lossy(), std::fs::read(entry.path())?)?;
        }
    }
    Ok(())
}
