//! Lists a host's references, and lets libgit2 download packs from it.

use std::{
    cell::Cell,
    fs,
    io::Read,
    path::Path,
    time::{Duration, Instant},
};

use git2::{ErrorClass, ErrorCode, FetchOptions, ObjectFormat, ObjectType, Oid, RemoteCallbacks};

use super::{
    advertisement::{Advertisement, References, RemoteReference},
    remote::Remote,
    transport::{Bridge, Stream},
};
use crate::{
    error::{FetchError, FetchErrorKind},
    objects::ENTRY_OVERHEAD_BYTES,
    packs::{create_repository, limit_object_size, to_git_error},
};

/// In the repository that receives a pack.
const SCRATCH_DIRECTORY: &str = "incoming.git";
/// Bounds the work for a small pack that inflates to a huge size.
const MAX_INDEXING_TIME: Duration = Duration::from_secs(120);
/// libgit2 has no error code for an object over its size limit.
const OBJECT_SIZE_ERRORS: [&str; 2] = ["object too large", "overly large object"];

/// The limits of one pack, in bytes.
#[derive(Clone, Copy)]
pub(super) struct PackLimits {
    pub download: u64,
    /// Of one object, inflated.
    pub object: u64,
    /// Of the number of objects, at [`ENTRY_OVERHEAD_BYTES`] each.
    pub entries: u64,
}

/// Selects the objects of a pack: those of `refspecs` and their ancestors, except those of `haves` and theirs.
pub struct PackRequest {
    pub(super) refspecs: Vec<String>,
    pub(super) haves: Vec<Oid>,
    /// Whether ancestors are omitted, if the host can do that.
    pub(super) is_shallow: bool,
    pub(super) limits: Option<PackLimits>,
}

impl PackRequest {
    /// Creates a request for the whole history of `target`, without limits.
    pub fn new(target: Oid, haves: Vec<Oid>) -> Self {
        Self { refspecs: vec![target.to_string()], haves, is_shallow: false, limits: None }
    }
}

/// A connection to a [`Remote`], with the references that it had at the start.
pub struct Connection<'a> {
    remote: &'a Remote,
    /// A stateful stream ends with its pack.
    stream: Option<Stream>,
    advertisement: Advertisement,
    pub(super) references: References,
    /// The repository's hash function.
    pub object_format: ObjectFormat,
}

impl<'a> Connection<'a> {
    /// Connects, and lists the references whose whole names start with one of `prefixes`.
    pub fn open(remote: &'a Remote, prefixes: &[String]) -> Result<Self, FetchError> {
        let (mut stream, advertisement) = remote.connect()?;
        let (object_format, references) = remote.list_references(&advertisement, prefixes, &mut stream)?;
        Ok(Self { remote, stream: Some(stream), advertisement, references, object_format })
    }

    /// Returns the reference whose whole name is `name`.
    pub fn find_reference(&self, name: &str) -> Result<RemoteReference, FetchError> {
        self.references.get(name).copied().ok_or_else(create_missing_reference_error)
    }

    /// Adds a pack to `repository`, which is bare and has no other writer. Nothing is added if the download fails.
    pub fn download_pack(&mut self, repository: &git2::Repository, request: &PackRequest) -> Result<(), FetchError> {
        let to_store_error = |error: git2::Error| {
            FetchError::new(FetchErrorKind::Unavailable, error.message()).with_context("cannot store the host's pack")
        };
        let directory = repository.path().join(SCRATCH_DIRECTORY);
        let result = create_scratch_repository(&directory, repository, &request.haves)
            .map_err(to_store_error)
            .and_then(|scratch| self.receive_pack(&scratch, request))
            .and_then(|()| move_packs(&directory, repository.path()).map_err(to_git_error).map_err(to_store_error));
        _ = fs::remove_dir_all(directory);
        result
    }

    fn receive_pack(&mut self, scratch: &git2::Repository, request: &PackRequest) -> Result<(), FetchError> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let (stream, advertisement) = self.remote.connect()?;
                self.advertisement = advertisement;
                stream
            }
        };
        stream.wait_time = Duration::ZERO;
        let limits = request.limits.inspect(|limits| limit_object_size(limits.object));
        let stream = stream.take(limits.map_or(u64::MAX, |limits| limits.download));
        let bridge = Bridge::new(self.advertisement.decode_bytes()?, self.advertisement.is_stateless, Some(stream));
        let start = Instant::now();
        let is_cancelled = Cell::new(false);
        let mut callbacks = RemoteCallbacks::new();
        callbacks.transfer_progress(|progress| {
            let wait_time = bridge.state.lock().stream.as_ref().map(|stream| stream.get_ref().wait_time);
            is_cancelled.set(limits.is_some_and(|limits| {
                progress.total_objects() as u64 * ENTRY_OVERHEAD_BYTES > limits.entries
                    || start.elapsed().saturating_sub(wait_time.unwrap_or_default()) > MAX_INDEXING_TIME
            }));
            !is_cancelled.get()
        });
        let mut options = FetchOptions::new();
        options.remote_callbacks(callbacks).depth(request.is_shallow.into());
        // The remote outlives its access to the stream, because it writes to a stateful one when it is dropped.
        let mut remote = bridge.create_remote(Some(scratch));
        let result = remote.as_mut().map_err(|error| git2::Error::from_str(error.message())).and_then(|remote| {
            match remote.download(&request.refspecs, Some(&mut options)) {
                // The host lacks shallow fetches, and no request has been sent.
                Err(error) if error.code() == ErrorCode::Invalid && error.class() == ErrorClass::Net => {
                    remote.download(&request.refspecs, Some(options.depth(0)))
                }
                result => result,
            }
        });
        let (stream, stream_error) = {
            let mut state = bridge.state.lock();
            (state.stream.take().expect("the bridge was created with a stream"), state.error.take())
        };
        let exceeds_limits = is_cancelled.get() || stream.limit() == 0;
        let mut stream = stream.into_inner();
        let result = result.map_err(|error| {
            let has_large_object = OBJECT_SIZE_ERRORS.iter().any(|text| error.message().ends_with(text));
            stream_error.unwrap_or_else(|| match limits {
                Some(limits) if exceeds_limits || has_large_object => create_size_error(limits.object),
                None if has_large_object => FetchError::new(
                    FetchErrorKind::Rejected,
                    "a file in its history is too large; see --max-source-mib",
                ),
                _ => stream.explain_error(&error),
            })
        });
        self.stream = self.advertisement.is_stateless.then_some(stream);
        result
    }
}

/// Creates a repository in which libgit2 finds exactly `haves`, without parents. In `repository` it would fail on an
/// incomplete history, skip a commit whose files are missing, and write a `shallow` file.
///
/// The commits are grafts and not shallow roots: a host that is told of a shallow root sends the whole history as soon
/// as an older branch is merged.
fn create_scratch_repository(
    directory: &Path,
    repository: &git2::Repository,
    haves: &[Oid],
) -> Result<git2::Repository, git2::Error> {
    let scratch = create_repository(directory, repository.object_format())?;
    for id in haves {
        scratch.odb()?.write(ObjectType::Commit, repository.odb()?.read(*id)?.data())?;
        scratch.reference(&format!("refs/heads/{id}"), *id, true, "")?;
    }
    let grafts: String = haves.iter().map(|id| format!("{id}\n")).collect();
    fs::create_dir_all(directory.join("info"))
        .and(fs::write(directory.join("info/grafts"), grafts))
        .map_err(to_git_error)?;
    git2::Repository::open_bare(directory)
}

/// Moves each index after its pack, since readers find a pack by its index.
fn move_packs(source: &Path, target: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(source.join("objects/pack"))? {
        let name = Path::new("objects/pack").join(entry?.file_name());
        if name.extension().is_some_and(|extension| extension == "idx") {
            for name in [name.with_extension("pack"), name] {
                fs::rename(source.join(&name), target.join(&name))?;
            }
        }
    }
    Ok(())
}

pub(super) fn create_missing_reference_error() -> FetchError {
    FetchError::new(FetchErrorKind::NotFound, "the repository has no such branch or tag")
}

pub(super) fn create_size_error(max_bytes: u64) -> FetchError {
    let message = format!("it is larger than {} MiB; see --max-source-mib", max_bytes >> 20);
    FetchError::new(FetchErrorKind::Rejected, message)
}
