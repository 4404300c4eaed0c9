//! Copies commits from a repository on this machine.

use std::{collections::HashSet, path::Path};

use git2::{ErrorCode, ObjectType, OdbLookupFlags, Oid};

use super::advertisement::{References, RemoteReference};
use crate::{
    error::{FetchError, FetchErrorKind},
    objects::{list_ancestors, list_tree_objects},
};

pub fn to_fetch_error(error: git2::Error) -> FetchError {
    let kind = if error.code() == ErrorCode::NotFound { FetchErrorKind::NotFound } else { FetchErrorKind::Unavailable };
    FetchError::new(kind, error.message())
}

/// Opens the repository at `path`. As in Git, the suffix `.git` is optional.
pub fn open_repository(path: &Path) -> Result<git2::Repository, git2::Error> {
    let alternative = match path.extension() {
        Some(extension) if extension == "git" => path.with_extension(""),
        _ => path.with_added_extension("git"),
    };
    git2::Repository::open(path).or_else(|error| git2::Repository::open(alternative).map_err(|_| error))
}

/// Lists the references that `prefixes` name. Only one that ends with a slash stands for several.
pub fn list_references(origin: &git2::Repository, prefixes: &[String]) -> Result<References, git2::Error> {
    let mut found = Vec::new();
    for prefix in prefixes {
        match prefix.ends_with('/') {
            true => found.extend(origin.references_glob(&format!("{prefix}*"))?.flatten()),
            false => found.extend(origin.find_reference(prefix).ok()),
        }
    }
    let peel = |reference: git2::Reference| {
        let peeled = reference.peel(ObjectType::Commit).ok()?.id();
        Some((String::from_utf8_lossy(reference.name_bytes()).into_owned(), RemoteReference { target: peeled, peeled }))
    };
    Ok(found.into_iter().filter_map(peel).collect())
}

/// Writes a pack into `target` with the files of `commit` and the commit objects of its history that `target` lacks.
pub fn copy_commit(origin: &git2::Repository, target: &git2::Repository, commit: Oid) -> Result<(), git2::Error> {
    let database = target.odb()?;
    let is_stored = |id| database.exists_ext(id, OdbLookupFlags::NO_REFRESH);
    let mut pack = origin.packbuilder()?;
    for id in list_ancestors(origin, commit, is_stored) {
        // The origin may be a shallow clone.
        if !is_stored(id) && origin.find_commit(id).is_ok() {
            pack.insert_object(id, None)?;
        }
    }
    for (id, name) in list_tree_objects(origin, commit, &mut HashSet::new())? {
        if !is_stored(id) {
            pack.insert_object(id, Some(&name))?;
        }
    }
    if pack.object_count() > 0 {
        pack.write(&target.path().join("objects/pack"), 0)?;
    }
    Ok(())
}
