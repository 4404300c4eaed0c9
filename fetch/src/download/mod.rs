//! The sources that are not Git repositories: OCI artifacts, chart ranges and single files.

mod archive;
mod artifact;
mod certificates;
mod chart_index;
mod charts;
pub(crate) mod http;
mod limits;
mod registry;
mod tree;

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use git2::ObjectFormat;
use muster_manifests::{SourceRef, SourceVersion, VersionRange, VersionSelector};
use parking_lot::Mutex;

pub use self::charts::{ChartLocation, ChartPackage, RegistryChart};
use self::{
    archive::FileEntry,
    chart_index::ChartIndexes,
    charts::EndpointLocator,
    http::{Access, CachedResponse, Http},
    limits::{to_rejection, to_storage_error},
    registry::{Registry, Sessions},
    tree::TreeWriter,
};
use crate::{
    credentials::Endpoint,
    error::{FetchError, FetchErrorKind},
    options::FetchOptions,
    repository::parse_object_id,
    store::{Store, StoreLock},
};

/// The name of the only file in the commit of a [`VersionSelector::File`].
pub const DOWNLOADED_FILE: &str = "content";

/// What the last download of a source left.
#[derive(Default)]
struct SourceState {
    /// The last artifact that was downloaded or rejected, by its digest.
    artifact: Option<(String, Result<SourceVersion, FetchError>)>,
    file: Option<CachedResponse<SourceVersion>>,
}

/// Fetches every kind of source but Git, and remembers what makes the next poll cheap.
pub(crate) struct Downloader {
    http: Http,
    sessions: Sessions,
    indexes: ChartIndexes,
    states: Mutex<HashMap<SourceRef, Arc<Mutex<SourceState>>>>,
}

fn is_stored(store: &StoreLock, version: &SourceVersion) -> bool {
    parse_object_id(version.get_files_commit()).is_ok_and(|commit| store.has_version(commit))
}

fn record_version(
    store: &mut StoreLock,
    version: &SourceVersion,
    selector: Option<&VersionSelector>,
) -> Result<(), FetchError> {
    store.add_version(parse_object_id(version.get_files_commit()).map_err(to_storage_error)?, selector)
}

/// Fails if signatures are required, since only commits have any.
fn reject_signers(Endpoint { credentials, .. }: &Endpoint) -> Result<(), FetchError> {
    match credentials.allowed_signers_file.is_some() || credentials.pgp_keys_file.is_some() {
        true => {
            Err(to_rejection("signers are configured for this URL, and only a Git commit's signature can be verified"))
        }
        false => Ok(()),
    }
}

impl Downloader {
    /// Downloads go to unnamed files in `temporary_directory`.
    pub fn new(temporary_directory: PathBuf, options: &FetchOptions) -> Self {
        let http = Http::new(temporary_directory, options);
        Self { http, sessions: Sessions::default(), indexes: ChartIndexes::default(), states: Mutex::default() }
    }

    fn open_registry<'a>(&'a self, endpoint: &'a Endpoint) -> Result<Registry<'a>, FetchError> {
        Registry::open(&self.http, &self.sessions, &endpoint.url, &endpoint.credentials)
    }

    fn get_state(&self, source: &SourceRef) -> Arc<Mutex<SourceState>> {
        self.states.lock().entry(source.clone()).or_default().clone()
    }

    /// Implements [`Fetcher::fetch_source`](crate::Fetcher::fetch_source). `store` is that of the source's endpoint.
    pub fn fetch_source(
        &self,
        source: &SourceRef,
        known: Option<&SourceVersion>,
        store: &Store,
        locate: EndpointLocator,
    ) -> Result<SourceVersion, FetchError> {
        if let VersionSelector::Chart { name, range } = &source.selector {
            let id = self.resolve_chart_range(&source.repo, name, range, locate)?;
            return Ok(SourceVersion { id, ..SourceVersion::default() });
        }
        let endpoint = locate(&source.repo)?;
        reject_signers(&endpoint)?;
        if source.selector == VersionSelector::File {
            return self.fetch_file(source, &endpoint, store);
        }
        let mut registry = self.open_registry(&endpoint)?;
        let (digest, tag) = resolve_selector(&mut registry, &source.selector)?;
        let mut store = store.lock()?;
        let version = match known.filter(|known| known.id == digest && is_stored(&store, known)) {
            Some(known) => known.clone(),
            None => self
                .fetch_artifact(source, &mut registry, &digest, &mut store)
                .map_err(|error| error.with_version_id(&digest))?,
        };
        record_version(&mut store, &version, Some(&source.selector))?;
        Ok(SourceVersion { tag, ..version })
    }

    /// Implements [`Fetcher::fetch_version`](crate::Fetcher::fetch_version).
    pub fn fetch_version(
        &self,
        source: &SourceRef,
        version: &SourceVersion,
        store: &Store,
        endpoint: &Endpoint,
    ) -> Result<(), FetchError> {
        if matches!(source.selector, VersionSelector::Chart { .. }) || is_stored(&store.lock()?, version) {
            return Ok(());
        }
        let fetched = if source.selector == VersionSelector::File {
            self.fetch_file(source, endpoint, store)?
        } else {
            let mut store = store.lock()?;
            let fetched = self.fetch_artifact(source, &mut self.open_registry(endpoint)?, &version.id, &mut store)?;
            record_version(&mut store, &fetched, None)?;
            fetched
        };
        match fetched.unpacked_commit == version.unpacked_commit {
            true => Ok(()),
            false => Err(FetchError::new(FetchErrorKind::NotFound, format!("the server no longer has {version}"))),
        }
    }

    /// Writes the artifact `digest` to `store`, unless the last call for `source` did so or rejected it.
    fn fetch_artifact(
        &self,
        source: &SourceRef,
        registry: &mut Registry,
        digest: &str,
        store: &mut StoreLock,
    ) -> Result<SourceVersion, FetchError> {
        let state = self.get_state(source);
        let last_artifact = state.lock().artifact.clone();
        match last_artifact.filter(|(last_digest, _)| last_digest == digest) {
            Some((_, Ok(version))) if is_stored(store, &version) => return Ok(version),
            Some((_, Err(error))) if error.kind == FetchErrorKind::Rejected => return Err(error),
            _ => {}
        }
        let repository = store.open_repository(ObjectFormat::Sha1)?;
        let result = artifact::download_artifact(&self.http, registry, digest, &repository);
        state.lock().artifact = Some((digest.into(), result.clone()));
        result
    }

    fn fetch_file(&self, source: &SourceRef, endpoint: &Endpoint, store: &Store) -> Result<SourceVersion, FetchError> {
        let (url, access) = (http::parse_http_url(&endpoint.url)?, Access::read(&endpoint.credentials)?);
        let mut store = store.lock()?;
        let state = self.get_state(source);
        let cached = &mut state.lock().file;
        cached.take_if(|cached| cached.result.as_ref().is_ok_and(|version| !is_stored(&store, version)));
        let version = self.http.download_if_changed(&url, &access, cached, |mut body| {
            let repository = store.open_repository(ObjectFormat::Sha1)?;
            let mut tree = TreeWriter::new(Some(&repository));
            tree.add_file(FileEntry {
                path: DOWNLOADED_FILE,
                is_link: false,
                size: body.size,
                content: &mut body.file,
            })?;
            let unpacked_commit = Some(tree.write_commit(&body.digest)?.to_string());
            Ok(SourceVersion { id: body.digest, unpacked_commit, ..SourceVersion::default() })
        })?;
        record_version(&mut store, &version, Some(&source.selector))?;
        Ok(version)
    }

    /// Forgets the tokens, indexes and results of every source but those of `sources`.
    pub fn retain_sources(&self, sources: &HashSet<&SourceRef>, apply_mirrors: impl Fn(&str) -> String) {
        self.states.lock().retain(|source, _| sources.contains(source));
        let to_url = |source: &&SourceRef| match &source.selector {
            VersionSelector::Chart { name, .. } => match charts::parse_repo_url(&apply_mirrors(&source.repo)) {
                Ok(url) => url.into(),
                Err(_) => apply_mirrors(&format!("{}/{name}", source.repo)),
            },
            _ => apply_mirrors(&source.repo),
        };
        let urls: HashSet<_> = sources.iter().map(to_url).collect();
        self.sessions.lock().retain(|url, _| urls.contains(url));
        self.indexes.retain_indexes(&urls);
    }
}

/// Returns the digest that `selector` stands for, and the tag that a range selected.
fn resolve_selector(
    registry: &mut Registry,
    selector: &VersionSelector,
) -> Result<(String, Option<String>), FetchError> {
    match selector {
        VersionSelector::Digest(digest) => Ok((digest.clone(), None)),
        VersionSelector::Default => Ok((registry.resolve_tag("latest")?, None)),
        VersionSelector::Tag(tag) | VersionSelector::Reference(tag) => {
            Ok((registry.resolve_tag(&tag.replace('+', "_"))?, None))
        }
        VersionSelector::Semver(range) => {
            let parsed_range = VersionRange::parse(range).map_err(|error| to_rejection(error.to_string()))?;
            let versions = registry.list_versions()?;
            let version = parsed_range.find_highest(versions.iter().map(String::as_str));
            let to_error = || FetchError::new(FetchErrorKind::NotFound, format!("no tag is in the range `{range}`"));
            let tag = version.ok_or_else(to_error)?.replace('+', "_");
            Ok((registry.resolve_tag(&tag)?, Some(tag)))
        }
        _ => Err(to_rejection("an OCI repository has no branches or commits")),
    }
}
