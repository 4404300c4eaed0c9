//! The sources of the offline commands, which are fetched on demand and cached for when a host is down.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use muster_fetch::{FetchError, Fetcher, Repository};
use muster_manifests::{BuildError, SourceRef, SourceVersion, is_same_repository};
use muster_object::Digest;
use parking_lot::Mutex;

use crate::{
    build::Builder,
    resolver::{FleetIdentity, SourceResolver},
};

/// A local directory that stands for every version of a source.
#[derive(Clone, Debug)]
pub struct SourceCheckout {
    /// The source's URL, over any transport.
    pub url: String,
    /// The directory that corresponds to the source's root.
    pub directory: PathBuf,
}

type FetchResult = Result<Arc<SourceVersion>, FetchError>;

/// What all resolvers of one command share, so that each source has one version.
struct SharedState {
    builder: Arc<Builder>,
    /// The root of the fleet's checkout.
    root: PathBuf,
    branch: Option<String>,
    checkouts: Vec<SourceCheckout>,
    fleet: OnceLock<FleetIdentity>,
    versions: Mutex<HashMap<SourceRef, Arc<OnceLock<FetchResult>>>>,
    stale_sources: Mutex<BTreeMap<SourceRef, String>>,
    used_checkouts: Mutex<Vec<String>>,
}

/// Resolves sources for a checkout of the fleet repository.
#[derive(Clone)]
pub struct LocalSources {
    shared: Arc<SharedState>,
    uses_checkouts: bool,
}

impl LocalSources {
    /// `root` is the fleet's checkout, and `branch` is the one that the hub follows, if it is known. With `checkouts`,
    /// the Apps of any other source that cannot be fetched are left out, since a team may lack other teams' credentials.
    pub fn new(builder: Arc<Builder>, root: PathBuf, branch: Option<String>, checkouts: Vec<SourceCheckout>) -> Self {
        let shared = SharedState {
            builder,
            root,
            branch,
            checkouts,
            fleet: OnceLock::new(),
            versions: Mutex::default(),
            stale_sources: Mutex::default(),
            used_checkouts: Mutex::default(),
        };
        Self { shared: Arc::new(shared), uses_checkouts: true }
    }

    /// The same sources as a hub has them, with no checkout in place of any.
    pub fn without_checkouts(&self) -> Self {
        Self { shared: self.shared.clone(), uses_checkouts: false }
    }

    /// One message for each source that could not be fetched, and whose cached version was used.
    pub fn list_stale_sources(&self) -> Vec<String> {
        self.shared.stale_sources.lock().values().cloned().collect()
    }

    /// The checkouts that no build has read.
    pub fn list_unused_checkouts(&self) -> Vec<&SourceCheckout> {
        let used = self.shared.used_checkouts.lock();
        self.shared.checkouts.iter().filter(|checkout| !used.contains(&checkout.url)).collect()
    }

    fn match_checkout(&self, source: &SourceRef) -> Option<&SourceCheckout> {
        self.shared.checkouts.iter().find(|checkout| is_same_repository(&checkout.url, &source.repo))
    }

    fn fetch_or_use_cache(&self, source: &SourceRef) -> FetchResult {
        let fetcher = self.get_fetcher();
        let key =
            serde_json::to_vec(&(source, fetcher.apply_mirrors(&source.repo))).expect("a source is made of strings");
        let directory = self.shared.builder.get_cache_directory().join("versions");
        let path = directory.join(Digest::hash_bytes(key).to_string());
        let cached = fs::read(&path).ok().and_then(|json| serde_json::from_slice::<SourceVersion>(&json).ok());
        match (fetcher.fetch_source(source, cached.as_ref()), cached) {
            (Ok(version), cached) => {
                if cached.as_ref() != Some(&version) {
                    // Without this record the source only has no fallback.
                    _ = fs::create_dir_all(&directory).and_then(|()| fs::write(&path, serde_json::to_vec(&version)?));
                }
                Ok(version.into())
            }
            (Err(error), Some(cached)) if error.is_transient() => {
                let message = format!("cannot fetch {source}, so its cached version {cached} is used: {error}");
                self.shared.stale_sources.lock().insert(source.clone(), message);
                Ok(cached.into())
            }
            (Err(error), _) => Err(error),
        }
    }
}

/// Reads the identity of the checkout at `root`. A pull request's checkout is on a branch of its own, so without
/// `branch`, the default branch stands for its files too.
fn read_fleet_identity(root: &Path, branch: Option<&str>) -> FleetIdentity {
    let repository = git2::Repository::open(root).ok();
    let read_target = |name| Some(repository.as_ref()?.find_reference(name).ok()?.symbolic_target().ok()??.to_owned());
    let urls = repository.as_ref().and_then(read_origin_url).into_iter().chain(root.to_str().map(Into::into)).collect();
    if let Some(branch) = branch {
        return FleetIdentity::new(urls, &to_reference_name(branch));
    }
    let default_branches = match read_target("refs/remotes/origin/HEAD") {
        Some(target) => vec![target.replacen("refs/remotes/origin/", "refs/heads/", 1)],
        None => vec!["refs/heads/main".into(), "refs/heads/master".into()],
    };
    let references = default_branches.into_iter().chain(read_target("HEAD")).chain(["HEAD".into()]).collect();
    FleetIdentity { urls, references }
}

/// Returns the whole name of the reference that `--branch` gives.
pub fn to_reference_name(branch: &str) -> String {
    if branch.starts_with("refs/") { branch.to_owned() } else { format!("refs/heads/{branch}") }
}

/// Returns the URL of the remote `origin`, without the credentials that CI systems put in it.
pub fn read_origin_url(repository: &git2::Repository) -> Option<String> {
    let url = repository.config().ok()?.get_string("remote.origin.url").ok()?;
    Some(match url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) {
        Some((scheme, address)) => format!("{scheme}://{}", address.rsplit('@').next().unwrap_or(address)),
        None => url,
    })
}

impl SourceResolver for LocalSources {
    fn resolve_version(&self, source: &SourceRef) -> Result<Arc<SourceVersion>, BuildError> {
        let slot = self.shared.versions.lock().entry(source.clone()).or_default().clone();
        slot.get_or_init(|| self.fetch_or_use_cache(source)).clone().map_err(|error| {
            let (reference, reason) = (source.clone().into(), error.message);
            match self.shared.checkouts.is_empty() || self.match_checkout(source).is_some() {
                true => BuildError::SourceUnavailable { reference, reason },
                false => BuildError::SourceSkipped { reference, reason },
            }
        })
    }

    fn open_version(&self, source: &SourceRef, version: &SourceVersion) -> Result<Repository, BuildError> {
        let to_error = |reason: String| BuildError::SourceUnavailable { reference: source.clone().into(), reason };
        let open = || self.get_fetcher().open_version(source, version);
        if let Some(repository) = open() {
            return Ok(repository);
        }
        self.get_fetcher().fetch_version(source, version).map_err(|error| to_error(error.message))?;
        open().ok_or_else(|| to_error(format!("the cache has lost {version}")))
    }

    fn get_fleet(&self) -> &FleetIdentity {
        self.shared.fleet.get_or_init(|| read_fleet_identity(&self.shared.root, self.shared.branch.as_deref()))
    }

    fn get_fetcher(&self) -> &Fetcher {
        self.shared.builder.get_fetcher()
    }

    fn find_checkout(&self, source: &SourceRef) -> Option<PathBuf> {
        let checkout = self.match_checkout(source).filter(|_| self.uses_checkouts)?;
        self.shared.used_checkouts.lock().push(checkout.url.clone());
        Some(checkout.directory.clone())
    }
}
