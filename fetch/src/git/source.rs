//! Resolves a Git source's selector to a commit, and downloads that commit into the store of its URL.

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Instant};

use git2::Oid;
use muster_manifests::{SourceVersion, VersionRange, VersionSelector};
use muster_object::Digest;
use parking_lot::Mutex;

use super::{
    address::Address,
    advertisement::{References, RemoteReference},
    connection::{Connection, PackLimits, PackRequest, create_missing_reference_error, create_size_error},
    host::Host,
    local::{self, to_fetch_error},
    remote::Remote,
    signers::{SignatureError, Signers},
};
use crate::{
    credentials::{Credentials, Endpoint},
    error::{FetchError, FetchErrorKind},
    objects::{list_ancestors, measure_commit},
    options::FetchOptions,
    repository::{Repository, parse_object_id, read_author_and_subject},
    store::{Store, StoreLock},
};

/// If the commits since the previous version need a larger download, only the newest is fetched.
const MAX_INCREMENT_BYTES: u64 = 32 << 20;
/// How many times the objects of one version a whole history may have.
const HISTORY_OBJECT_FACTOR: u64 = 8;
const MAX_CACHED_RESULTS: usize = 1024;

enum Location {
    Local(PathBuf),
    Hosted(Arc<Remote>),
}

/// An open [`Location`].
enum Origin<'a> {
    Local(git2::Repository, References),
    Hosted(&'a Remote, Box<Connection<'a>>),
}

impl Origin<'_> {
    fn get_references(&self) -> &References {
        match self {
            Self::Local(_, references) => references,
            Self::Hosted(_, connection) => &connection.references,
        }
    }
}

/// Fetches the sources of one URL. It is replaced when the URL's credentials change.
pub(crate) struct GitFetcher {
    pub credentials: Credentials,
    location: Location,
    max_bytes: u64,
    /// Downloads that would fail again: by the digest of the requested objects.
    refusals: Mutex<HashMap<Digest, FetchError>>,
    /// For each accepted commit, the digest of the signers that it was verified with.
    verified: Mutex<HashMap<Oid, Digest>>,
}

fn insert_bounded<K: Eq + std::hash::Hash, V>(map: &Mutex<HashMap<K, V>>, key: K, value: V) {
    let mut map = map.lock();
    if map.len() >= MAX_CACHED_RESULTS {
        map.clear();
    }
    map.insert(key, value);
}

fn create_missing_commit_error(commit: Oid) -> FetchError {
    FetchError::new(FetchErrorKind::NotFound, format!("the repository has no commit {commit}"))
}

/// Lists the whole names that `selector` can stand for, in order of precedence. One that ends with a slash is a prefix.
fn list_candidate_names(selector: &VersionSelector) -> Vec<String> {
    match selector {
        VersionSelector::Branch(name) => vec![format!("refs/heads/{name}")],
        VersionSelector::Tag(name) => vec![format!("refs/tags/{name}")],
        VersionSelector::Semver(_) => vec!["refs/tags/".into()],
        VersionSelector::Reference(name) => {
            let whole_name = if name.starts_with("refs/") { name.clone() } else { format!("refs/{name}") };
            vec![format!("refs/tags/{name}"), format!("refs/heads/{name}"), whole_name]
        }
        _ => vec!["HEAD".into()],
    }
}

/// Returns the reference that `selector` chooses, and its tag if a range chose it.
fn select_reference(
    selector: &VersionSelector,
    references: &References,
) -> Result<(RemoteReference, Option<String>), FetchError> {
    let to_error = |message: String| FetchError::new(FetchErrorKind::NotFound, message);
    if let VersionSelector::Semver(text) = selector {
        let range =
            VersionRange::parse(text).map_err(|error| FetchError::new(FetchErrorKind::Rejected, error.to_string()))?;
        let tag = range.find_highest(references.keys().filter_map(|name| name.strip_prefix("refs/tags/")));
        let tag = tag.ok_or_else(|| to_error(format!("the repository has no tag in the range {text}")))?;
        return Ok((references[&format!("refs/tags/{tag}")], Some(tag.into())));
    }
    let reference = list_candidate_names(selector).iter().find_map(|name| references.get(name));
    reference.map(|reference| (*reference, None)).ok_or_else(|| match selector {
        VersionSelector::Default => to_error("the repository is empty, or its default branch does not exist".into()),
        VersionSelector::Reference(name) if name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            to_error(format!("`{name}` is no branch or tag, and a commit cannot be fetched by an abbreviated hash; write the whole hash"))
        }
        _ => create_missing_reference_error(),
    })
}

fn describe_commit(repository: &Repository, id: Oid, tag: Option<String>) -> Result<SourceVersion, git2::Error> {
    let [author, subject] = read_author_and_subject(&repository.lock().find_commit(id)?);
    Ok(SourceVersion { id: id.to_string(), tag, author, subject, ..SourceVersion::default() })
}

/// Whether `commit`, or an ancestor that `repository` knows of, has a hash that starts with `prefix`.
pub(crate) fn is_same_or_descendant(repository: &Repository, commit: Oid, prefix: &str) -> bool {
    list_ancestors(&repository.lock(), commit, |_| false).iter().any(|id| id.to_string().starts_with(prefix))
}

impl GitFetcher {
    pub fn new(Endpoint { url, credentials }: Endpoint, options: &FetchOptions) -> Result<Self, FetchError> {
        let address = Address::parse(&url);
        let location = match address.map_err(|_| FetchError::new(FetchErrorKind::Rejected, "it is not a Git URL"))? {
            Address::Local(path) => Location::Local(path),
            Address::Hosted(address) => {
                let host = Host::new(address, credentials.clone(), options.git_timeout);
                Location::Hosted(Remote::new(host, options.uses_ambient_credentials).into())
            }
        };
        let max_bytes = options.max_source_mib.saturating_mul(1 << 20);
        Ok(Self { credentials, location, max_bytes, refusals: Mutex::default(), verified: Mutex::default() })
    }

    /// Returns `None` for a local repository.
    pub fn get_remote(&self) -> Option<Arc<Remote>> {
        if let Location::Hosted(remote) = &self.location { Some(remote.clone()) } else { None }
    }

    fn open_origin(&self, selector: &VersionSelector) -> Result<Origin<'_>, FetchError> {
        let names = list_candidate_names(selector);
        match &self.location {
            Location::Hosted(remote) => Ok(Origin::Hosted(remote, Connection::open(remote, &names)?.into())),
            Location::Local(path) => {
                let repository = local::open_repository(path).map_err(to_fetch_error)?;
                let references = local::list_references(&repository, &names).map_err(to_fetch_error)?;
                Ok(Origin::Local(repository, references))
            }
        }
    }

    /// Resolves `selector`, stores its commit, and verifies the signature if one is required.
    pub fn fetch_selector(
        &self,
        store: &Store,
        selector: &VersionSelector,
        known: Option<&SourceVersion>,
    ) -> Result<SourceVersion, FetchError> {
        let signers = Signers::read(&self.credentials)?;
        let (mut lock, commit, tag) = if let VersionSelector::Commit(hash) = selector {
            let commit = parse_object_id(hash).map_err(to_fetch_error)?;
            (self.fetch_commit(store, commit).map_err(|error| error.with_version_id(commit))?, commit, None)
        } else {
            let mut origin = self.open_origin(selector)?;
            let (reference, tag) = select_reference(selector, origin.get_references())?;
            let mut lock = store.lock()?;
            if !lock.has_version(reference.peeled) {
                let previous = lock.find_version(selector);
                self.cache_refusal(&[reference.peeled], || self.download(&mut origin, &mut lock, reference, previous))
                    .map_err(|error| error.with_version_id(reference.peeled))?;
            }
            (lock, reference.peeled, tag)
        };
        let open_commit = || {
            let error = || FetchError::new(FetchErrorKind::MirrorCorrupt, "the local copy cannot be opened");
            store.open_commit(commit).ok_or_else(error)
        };
        if let Some(signers) = signers {
            lock.add_version(commit, None)?;
            self.verify_signature(&open_commit()?, commit, &signers, store)?;
        }
        lock.add_version(commit, Some(selector))?;
        let repository = open_commit().inspect_err(|_| lock.clear())?;
        if let Some(known) = known.filter(|known| known.id == commit.to_string() && known.tag == tag) {
            return Ok(known.clone());
        }
        describe_commit(&repository, commit, tag).map_err(|error| {
            lock.clear();
            FetchError::new(FetchErrorKind::MirrorCorrupt, error.message()).with_context("the local copy is corrupt")
        })
    }

    /// Downloads `commit` unless it is stored. The caller records it with the returned lock.
    pub fn fetch_commit<'a>(&self, store: &'a Store, commit: Oid) -> Result<StoreLock<'a>, FetchError> {
        let mut lock = store.lock()?;
        if lock.has_version(commit) {
            return Ok(lock);
        }
        let mut origin = self.open_origin(&VersionSelector::Default)?;
        let start = Instant::now();
        let reference = RemoteReference { target: commit, peeled: commit };
        let result = self.cache_refusal(&[commit], || self.download(&mut origin, &mut lock, reference, None));
        // Hosts refuse a request by hash in many ways, and none can be told from a missing commit.
        match (result, origin) {
            (Err(error), Origin::Hosted(remote, connection))
                if error.kind != FetchErrorKind::Rejected
                    && start.elapsed() < remote.host.timeout
                    && connection.object_format == commit.object_format() =>
            {
                self.download_history(remote, &mut lock, commit)?;
            }
            (result, _) => result?,
        }
        Ok(lock)
    }

    /// Calls `download`, unless it has failed for `objects` in a way that only other objects can change.
    fn cache_refusal(
        &self,
        objects: &[Oid],
        download: impl FnOnce() -> Result<(), FetchError>,
    ) -> Result<(), FetchError> {
        let key = Digest::hash_parts(objects.iter().map(Oid::as_bytes));
        if let Some(error) = self.refusals.lock().get(&key) {
            return Err(error.clone());
        }
        download().inspect_err(|error| {
            // A single commit that is missing can still be pushed.
            if error.kind == FetchErrorKind::Rejected || (error.kind == FetchErrorKind::NotFound && objects.len() > 1) {
                insert_bounded(&self.refusals, key, error.clone());
            }
        })
    }

    fn get_limits(&self) -> PackLimits {
        PackLimits { download: self.max_bytes, object: self.max_bytes, entries: self.max_bytes }
    }

    /// Writes the files of `reference`, and if that is cheap, the commits since `previous`.
    fn download(
        &self,
        origin: &mut Origin,
        lock: &mut StoreLock,
        reference: RemoteReference,
        previous: Option<Oid>,
    ) -> Result<(), FetchError> {
        let commit = reference.peeled;
        let connection = match origin {
            Origin::Hosted(_, connection) => connection,
            Origin::Local(repository, _) => {
                self.check_commit(repository, commit)?;
                let target = lock.open_repository(repository.object_format())?;
                return local::copy_commit(repository, &target, commit).map_err(to_fetch_error);
            }
        };
        if connection.object_format != commit.object_format() {
            return Err(create_missing_commit_error(commit));
        }
        let repository = lock.open_repository(connection.object_format)?;
        // The host assumes that the whole history of `previous` is stored. So it sends exactly the new commits, but
        // omits a file that only older history has, as after a force-push or a revert.
        if let Some(previous) = previous.filter(|previous| lock.has_version(*previous)) {
            let mut request = PackRequest::new(reference.target, vec![previous]);
            request.limits =
                Some(PackLimits { download: self.max_bytes.min(MAX_INCREMENT_BYTES), ..self.get_limits() });
            match connection.download_pack(&repository, &request) {
                Ok(()) => match self.check_commit(&repository, commit) {
                    Err(error) if error.kind != FetchErrorKind::Rejected => {}
                    result => return result,
                },
                Err(error) if error.kind == FetchErrorKind::Rejected => {}
                Err(error) => return Err(error),
            }
        }
        let mut request = PackRequest::new(reference.target, Vec::new());
        request.is_shallow = true;
        request.limits = Some(self.get_limits());
        connection.download_pack(&repository, &request)?;
        self.check_commit(&repository, commit)
    }

    /// Looks for `commit` in the history of every branch and tag.
    fn download_history(&self, remote: &Remote, lock: &mut StoreLock, commit: Oid) -> Result<(), FetchError> {
        let mut connection = Connection::open(remote, &["refs/heads/".into(), "refs/tags/".into()])?;
        let wants: Vec<_> = connection.references.values().map(|reference| reference.target).collect();
        if wants.is_empty() {
            return Err(create_missing_commit_error(commit));
        }
        self.cache_refusal(&[&wants[..], &[commit]].concat(), || {
            let repository = lock.open_repository(connection.object_format)?;
            let refspecs = ["refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"].map(Into::into).into();
            let entries = self.max_bytes.saturating_mul(HISTORY_OBJECT_FACTOR);
            let limits = Some(PackLimits { entries, ..self.get_limits() });
            let request = PackRequest { refspecs, haves: Vec::new(), is_shallow: false, limits };
            let context = format!("the host does not serve commit {commit} by its hash, so its history is needed");
            connection.download_pack(&repository, &request).map_err(|error| error.with_context(context))?;
            self.check_commit(&repository, commit)
        })
    }

    /// Fails unless `repository` has every file of `commit`, within the size limit.
    fn check_commit(&self, repository: &git2::Repository, commit: Oid) -> Result<(), FetchError> {
        if commit.object_format() != repository.object_format() || repository.find_object(commit, None).is_err() {
            return Err(create_missing_commit_error(commit));
        }
        let to_rejection = |_| FetchError::new(FetchErrorKind::Rejected, format!("{commit} is not a commit"));
        repository.find_commit(commit).map_err(to_rejection)?;
        match measure_commit(repository, commit, self.max_bytes) {
            Ok(size) if size > self.max_bytes => Err(create_size_error(self.max_bytes)),
            Ok(_) => Ok(()),
            Err(error) => Err(FetchError::new(FetchErrorKind::Unavailable, error.message())
                .with_context(format!("commit {commit} is incomplete"))),
        }
    }

    fn verify_signature(
        &self,
        repository: &Repository,
        commit: Oid,
        signers: &Signers,
        store: &Store,
    ) -> Result<(), FetchError> {
        let digest = signers.compute_digest();
        if self.verified.lock().get(&commit) == Some(&digest) {
            return Ok(());
        }
        signers.verify_commit(repository, commit, store.get_directory()).map_err(|error| {
            let is_local_failure = matches!(error, SignatureError::VerifierFailed { .. });
            let kind = if is_local_failure { FetchErrorKind::Misconfigured } else { FetchErrorKind::Rejected };
            FetchError::new(kind, format!("commit {:.8} was rejected: {error}", commit.to_string()))
                .with_version_id(commit)
        })?;
        insert_bounded(&self.verified, commit, digest);
        Ok(())
    }
}
