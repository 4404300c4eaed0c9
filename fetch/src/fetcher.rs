//! The entry point: applies mirrors and credentials, and passes each source to the module for its kind.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_manifests::{Chart, SourceRef, SourceVersion, VersionSelector};
use parking_lot::Mutex;

use crate::{
    Credentials, Endpoint, FetchError, FetchErrorKind, FetchOptions, Repository,
    credentials::CredentialsTable,
    download::{ChartLocation, ChartPackage, Downloader},
    git::{GitFetcher, Remote, is_same_or_descendant},
    mirrors::rewrite_url,
    parse_object_id,
    store::{Store, get_store_name},
};

/// Fetches sources into a directory. Its methods block, and any number of threads may call them.
pub struct Fetcher {
    directory: PathBuf,
    options: FetchOptions,
    credentials: CredentialsTable,
    /// By URL, after mirrors.
    stores: Mutex<HashMap<String, Arc<Store>>>,
    /// By URL, after mirrors.
    git_fetchers: Mutex<HashMap<String, Arc<GitFetcher>>>,
    downloader: Downloader,
}

impl Fetcher {
    /// Stores sources under `directory`, which is created on first use. `fleet_credentials` are those of the fleet
    /// repository's own flags: they apply to its URL, and every other URL inherits their CAs and host keys.
    pub fn new(directory: PathBuf, options: FetchOptions, fleet_credentials: Credentials) -> Self {
        let credentials = CredentialsTable::new(&options, fleet_credentials);
        let downloader = Downloader::new(directory.clone(), &options);
        Self { directory, options, credentials, downloader, stores: Mutex::default(), git_fetchers: Mutex::default() }
    }

    /// Returns the URL from which `url` is fetched.
    pub fn apply_mirrors(&self, url: &str) -> String {
        rewrite_url(&self.options.mirrors, url)
    }

    /// Applies the mirrors to `url`, and finds the credentials for the result. It does not use the network.
    pub fn locate_endpoint(&self, url: &str) -> Result<Endpoint, FetchError> {
        let url = self.apply_mirrors(url);
        Ok(Endpoint { credentials: self.credentials.find_credentials(&url)?, url })
    }

    /// Returns the store of `endpoint_url`, to which the mirrors have been applied.
    fn get_store(&self, endpoint_url: &str) -> Arc<Store> {
        let mut stores = self.stores.lock();
        if let Some(store) = stores.get(endpoint_url) {
            return store.clone();
        }
        let store = Arc::new(Store::new(self.directory.join(get_store_name(endpoint_url))));
        stores.insert(endpoint_url.into(), store.clone());
        store
    }

    /// Resolves `source` to its current version, and downloads that unless it is a chart. `known` is the version that
    /// the caller has: if it is still current, it is returned, and nothing is downloaded that is already stored.
    pub fn fetch_source(&self, source: &SourceRef, known: Option<&SourceVersion>) -> Result<SourceVersion, FetchError> {
        let endpoint = self.locate_endpoint(&source.repo)?;
        let store = self.get_store(&endpoint.url);
        if !source.is_git() {
            return self.downloader.fetch_source(source, known, &store, &|url| self.locate_endpoint(url));
        }
        let git = self.get_git_fetcher(endpoint)?;
        match git.fetch_selector(&store, &source.selector, known) {
            // The store has been emptied.
            Err(error) if error.kind == FetchErrorKind::MirrorCorrupt => {
                git.fetch_selector(&store, &source.selector, known)
            }
            result => result,
        }
    }

    /// Downloads exactly `version` of `source`, which may no longer be the current one.
    pub fn fetch_version(&self, source: &SourceRef, version: &SourceVersion) -> Result<(), FetchError> {
        let endpoint = self.locate_endpoint(&source.repo)?;
        let store = self.get_store(&endpoint.url);
        if !source.is_git() {
            return self.downloader.fetch_version(source, version, &store, &endpoint);
        }
        let commit =
            parse_object_id(&version.id).map_err(|error| FetchError::new(FetchErrorKind::NotFound, error.message()))?;
        self.get_git_fetcher(endpoint)?.fetch_commit(&store, commit)?.add_version(commit, None)
    }

    /// Finds the package of `chart`, whose version is exact, after mirrors.
    pub fn locate_chart(&self, chart: &Chart) -> Result<ChartLocation, FetchError> {
        self.downloader.locate_chart(chart, &|url| self.locate_endpoint(url))
    }

    /// Downloads `package`, and writes the chart's files to `directory`, which must be empty or absent.
    pub fn unpack_chart(&self, package: &ChartPackage, directory: &Path) -> Result<(), FetchError> {
        self.downloader.unpack_chart(package, directory)
    }

    /// Returns the repository that has the files of `version`, if they are stored. It never waits for a fetch. The files
    /// stay readable while the result is held.
    pub fn open_version(&self, source: &SourceRef, version: &SourceVersion) -> Option<Repository> {
        let commit = parse_object_id(version.get_files_commit()).ok()?;
        self.get_store(&self.apply_mirrors(&source.repo)).open_commit(commit)
    }

    /// Whether `version` of `source` is the commit that the hash `prefix` abbreviates, was built from it, or descends
    /// from it. History is known from the source's first fetch on. It does not use the network.
    pub fn is_same_or_descendant(&self, source: &SourceRef, version: &SourceVersion, prefix: &str) -> bool {
        if !source.is_git() {
            return version.origin_commit.as_ref().is_some_and(|commit| commit.starts_with(prefix));
        }
        let is_descendant = || {
            Some(is_same_or_descendant(
                &self.open_version(source, version)?,
                parse_object_id(&version.id).ok()?,
                prefix,
            ))
        };
        version.id.starts_with(prefix) || is_descendant().unwrap_or(false)
    }

    /// Returns the Git repository from which `url` is fetched, with its current credentials and its host's API client.
    /// Returns `None` if that is a local path. It does not use the network.
    pub fn get_remote(&self, url: &str) -> Result<Option<Arc<Remote>>, FetchError> {
        Ok(self.get_git_fetcher(self.locate_endpoint(url)?)?.get_remote())
    }

    fn get_git_fetcher(&self, endpoint: Endpoint) -> Result<Arc<GitFetcher>, FetchError> {
        let mut fetchers = self.git_fetchers.lock();
        if let Some(fetcher) = fetchers.get(&endpoint.url).filter(|fetcher| fetcher.credentials == endpoint.credentials)
        {
            return Ok(fetcher.clone());
        }
        let url = endpoint.url.clone();
        let fetcher = Arc::new(GitFetcher::new(endpoint, &self.options)?);
        fetchers.insert(url, fetcher.clone());
        Ok(fetcher)
    }

    /// Deletes what is stored for every source but those of `sources`. A store that is being fetched into, or whose
    /// files are open, is left for a later call.
    pub fn retain_sources<'a>(&self, sources: impl IntoIterator<Item = &'a SourceRef>) {
        let sources: HashSet<_> = sources.into_iter().collect();
        self.downloader.retain_sources(&sources, |url| self.apply_mirrors(url));
        let mut selectors = HashMap::<String, HashSet<VersionSelector>>::new();
        for source in sources {
            selectors.entry(self.apply_mirrors(&source.repo)).or_default().insert(source.selector.clone());
        }
        self.git_fetchers.lock().retain(|url, fetcher| selectors.contains_key(url) || fetcher.credentials.is_fleet);
        let mut stores = self.stores.lock();
        stores.retain(|url, store| selectors.contains_key(url) || Arc::strong_count(store) > 1 || store.is_in_use());
        let retained_names: HashSet<_> = selectors.keys().chain(stores.keys()).map(|url| get_store_name(url)).collect();
        drop(stores);
        for (url, selectors) in selectors {
            self.get_store(&url).retain_selectors(selectors);
        }
        for entry in std::fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            if entry.path().is_dir() && !retained_names.contains(&*entry.file_name().to_string_lossy()) {
                Store::new(entry.path()).delete();
            }
        }
    }
}

#[cfg(test)]
mod download_tests;
#[cfg(test)]
mod git_tests;
