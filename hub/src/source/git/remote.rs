//! Fetches the fleet repository from its Git host into the mirror, with its whole history.

use std::path::Path;

use git2::Oid;
use muster_fetch::{
    git::{Connection, PackRequest, Remote},
    packs::create_repository,
};

use super::mirror::{HEAD_REFERENCE, create_pin};
use crate::source::{FetchError, FetchErrorKind};

fn to_corruption_error(error: git2::Error) -> FetchError {
    FetchError::new(FetchErrorKind::MirrorCorrupt, error.message())
}

/// Fetches `reference` into `mirror`, and returns its commit. It opens the mirror separately, so that a slow host blocks
/// no reader. A mirror with another object format is emptied. Only one fetch may run at a time.
pub fn fetch_reference(remote: &Remote, mirror: &Path, reference: &str) -> Result<Oid, FetchError> {
    let mut connection = Connection::open(remote, &[reference.into()])?;
    let head = connection.find_reference(reference)?;
    let mut repository = git2::Repository::open_bare(mirror).map_err(to_corruption_error)?;
    if repository.object_format() != connection.object_format {
        repository = create_repository(mirror, connection.object_format).map_err(to_corruption_error)?;
    }
    if repository.find_commit(head.peeled).is_err() {
        download_history(&mut connection, &repository, head.target)?;
    }
    let commit = repository.find_object(head.peeled, None).map_err(to_corruption_error)?.into_commit();
    let commit = commit.map_err(|_| FetchError::new(FetchErrorKind::NotFound, "it is not a commit"))?.id();
    if repository.refname_to_id(HEAD_REFERENCE).ok() != Some(commit) {
        repository.reference(HEAD_REFERENCE, commit, true, "fetch").map_err(to_corruption_error)?;
    }
    Ok(commit)
}

/// Fetches and pins a commit that is no longer reachable from the branch. Not every host allows that.
pub fn fetch_commit(remote: &Remote, mirror: &Path, commit: Oid) -> Result<(), FetchError> {
    let repository = git2::Repository::open_bare(mirror).map_err(to_corruption_error)?;
    download_history(&mut Connection::open(remote, &["HEAD".into()])?, &repository, commit)?;
    create_pin(&repository, commit).map_err(to_corruption_error)
}

fn download_history(connection: &mut Connection, mirror: &git2::Repository, target: Oid) -> Result<(), FetchError> {
    let references = mirror.references().map_err(to_corruption_error)?;
    let haves = references.filter_map(|reference| Some(reference.ok()?.peel_to_commit().ok()?.id())).collect();
    connection.download_pack(mirror, &PackRequest::new(target, haves))
}
