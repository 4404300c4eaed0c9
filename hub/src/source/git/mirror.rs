//! The hub's own copy of the repository: verifies, replaces and compacts it.

use std::{
    collections::{BTreeSet, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use git2::{ErrorCode, ObjectFormat, ObjectType, Oid, PackBuilder};
use muster_fetch::packs::{compact_packs, create_repository, to_git_error, write_pack};
use muster_source::Repository;
use parking_lot::Mutex;

use crate::source::{FetchError, FetchErrorKind};

/// The prefix of the references that keep the commits in use.
const PIN_PREFIX: &str = "refs/muster/pinned/";
/// The mirror's reference to the fetched head.
pub const HEAD_REFERENCE: &str = "refs/muster/head";
/// A file that grows by one byte for each commit that is copied from a local repository.
const COPY_COUNTER_FILE: &str = "copied";
const MAX_COPIED_COMMITS: u64 = 200;

/// A bare repository in the state directory: a fetched mirror, or copies of a local repository's commits.
pub struct Mirror {
    pub directory: PathBuf,
    pub repository: Repository,
    /// Objects that have been read completely without an error.
    verified: Mutex<HashSet<Oid>>,
}

/// Removes the files that a killed process left. The lock on the state directory excludes any running process.
fn remove_stale_files(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_stale_files(&entry.path());
        } else if name.ends_with(".lock") || name.starts_with("pack_git2_") || name.starts_with("tmp_") {
            _ = fs::remove_file(entry.path());
        }
    }
}

fn list_pinned_commits(repository: &git2::Repository) -> Result<Vec<Oid>, git2::Error> {
    Ok(repository.references_glob(&format!("{PIN_PREFIX}*"))?.filter_map(|pin| pin.ok()?.target()).collect())
}

/// Keeps `commit` and its history in `repository`.
pub fn create_pin(repository: &git2::Repository, commit: Oid) -> Result<(), git2::Error> {
    repository.reference(&format!("{PIN_PREFIX}{commit}"), commit, true, "in use").map(drop)
}

impl Mirror {
    /// Opens the mirror in `directory`, or creates an empty one if that fails.
    pub fn open(directory: PathBuf) -> Result<Self, git2::Error> {
        remove_stale_files(&directory);
        let repository = git2::Repository::open_bare(&directory)
            .or_else(|_| create_repository(&directory, ObjectFormat::Sha1))?
            .into();
        Ok(Self { directory, repository, verified: Mutex::default() })
    }

    /// Returns false if the mirror's directory was deleted.
    pub fn exists(&self) -> bool {
        self.directory.join("objects/pack").is_dir()
    }

    /// Opens the mirror again if a fetch has replaced it with one of the object format `format`.
    pub fn follow_format(&self, format: ObjectFormat) -> Result<(), git2::Error> {
        let mut mirror = self.repository.lock();
        if mirror.object_format() == format { Ok(()) } else { self.reopen(&mut mirror) }
    }

    /// Keeps exactly these commits, copying them from `origin` if there is one.
    pub fn pin_commits(&self, mut commits: BTreeSet<Oid>, origin: Option<Repository>) -> Result<(), git2::Error> {
        let format = origin.as_ref().map(|origin| origin.lock().object_format());
        let mut mirror = self.repository.lock();
        if let Some(format) = format.filter(|format| *format != mirror.object_format()) {
            *mirror = create_repository(&self.directory, format)?;
        }
        let outdated: Vec<_> =
            list_pinned_commits(&mirror)?.into_iter().filter(|pinned| !commits.remove(pinned)).collect();
        let pin_commit = |commit| {
            if let Some(origin) = &origin {
                copy_commit(&origin.lock(), &mirror, commit)?;
                let counter =
                    fs::OpenOptions::new().create(true).append(true).open(self.directory.join(COPY_COUNTER_FILE));
                counter.and_then(|mut counter| io::Write::write_all(&mut counter, b".")).map_err(to_git_error)?;
            }
            create_pin(&mirror, commit)
        };
        // Every commit is attempted even after an error. The old pins then stay, since they may be all that is left.
        commits.into_iter().map(pin_commit).collect::<Vec<_>>().into_iter().collect::<Result<(), _>>()?;
        outdated.into_iter().try_for_each(|commit| mirror.find_reference(&format!("{PIN_PREFIX}{commit}"))?.delete())
    }

    /// Reads the objects of `commit` that are not verified yet, to distinguish corruption from an invalid commit.
    pub fn verify_commit(&self, commit: Oid) -> Result<(), git2::Error> {
        let mirror = self.repository.lock();
        let mut verified = self.verified.lock();
        let objects = mirror.odb()?;
        for id in list_objects(&mirror, commit, |id| verified.contains(&id))? {
            objects.read(id)?;
            verified.insert(id);
        }
        Ok(())
    }

    /// Fetches a whole new mirror, and carries over the pinned commits that can still be read.
    pub fn refetch<T>(&self, fetch: impl FnOnce(&Path) -> Result<T, FetchError>) -> Result<T, FetchError> {
        let to_fetch_error = |error: git2::Error| {
            FetchError::new(FetchErrorKind::Unavailable, error.message())
                .with_context("cannot replace the corrupt mirror")
        };
        let directory = self.directory.with_extension("new");
        create_repository(&directory, ObjectFormat::Sha1).map_err(to_fetch_error)?;
        let fetched = fetch(&directory)?;
        let replacement = git2::Repository::open_bare(&directory).map_err(to_fetch_error)?;
        let mut mirror = self.repository.lock();
        for commit in list_pinned_commits(&mirror).unwrap_or_default() {
            let is_present =
                replacement.find_commit(commit).is_ok() || copy_history(&mirror, commit, &directory).is_ok();
            if !is_present || create_pin(&replacement, commit).is_err() {
                tracing::warn!(%commit, "a commit in use was lost with the corrupt mirror");
            }
        }
        self.replace_directory(&mut mirror, &directory).map_err(to_fetch_error)?;
        Ok(fetched)
    }

    fn replace_directory(&self, mirror: &mut git2::Repository, replacement: &Path) -> Result<(), git2::Error> {
        let old = self.directory.with_extension("old");
        _ = fs::remove_dir_all(&old);
        _ = fs::rename(&self.directory, &old);
        fs::rename(replacement, &self.directory).map_err(to_git_error)?;
        _ = fs::remove_dir_all(&old);
        self.reopen(mirror)
    }

    fn reopen(&self, mirror: &mut git2::Repository) -> Result<(), git2::Error> {
        self.verified.lock().clear();
        *mirror = git2::Repository::open_bare(&self.directory)?;
        Ok(())
    }

    /// For a mirror of copies: drops all but the pinned commits, once `MAX_COPIED_COMMITS` have accumulated.
    pub fn drop_old_copies(&self) -> Result<(), git2::Error> {
        if fs::metadata(self.directory.join(COPY_COUNTER_FILE)).map_or(0, |counter| counter.len()) < MAX_COPIED_COMMITS
        {
            return Ok(());
        }
        let directory = self.directory.with_extension("new");
        let mut mirror = self.repository.lock();
        let replacement = create_repository(&directory, mirror.object_format())?;
        fs::write(directory.join(COPY_COUNTER_FILE), "").map_err(to_git_error)?;
        for commit in list_pinned_commits(&mirror)? {
            copy_commit(&mirror, &replacement, commit)?;
            create_pin(&replacement, commit)?;
        }
        self.replace_directory(&mut mirror, &directory)
    }

    /// For a fetched mirror: compacts the packs, and drops what force-pushes have orphaned, except the history of
    /// `recent`. No fetch may be running.
    pub fn repack(&self, recent: &[Oid]) -> Result<(), git2::Error> {
        let obsolete = compact_packs(&self.directory, |repository, pack| {
            let head = Vec::from_iter(repository.refname_to_id(HEAD_REFERENCE).ok());
            insert_history(repository, &[recent, &head, &list_pinned_commits(repository)?].concat(), pack)
        })?;
        if obsolete.is_empty() {
            return Ok(());
        }
        let mut mirror = self.repository.lock();
        obsolete.iter().try_for_each(fs::remove_file).map_err(to_git_error)?;
        self.reopen(&mut mirror)
    }
}

/// Inserts `commits` and their ancestors into `pack`.
fn insert_history(from: &git2::Repository, commits: &[Oid], pack: &mut PackBuilder) -> Result<(), git2::Error> {
    let mut walk = from.revwalk()?;
    commits.iter().try_for_each(|commit| walk.push(*commit))?;
    pack.insert_walk(&mut walk)
}

/// Writes `commit` and its ancestors as one pack of the repository in `target`.
fn copy_history(from: &git2::Repository, commit: Oid, target: &Path) -> Result<(), git2::Error> {
    let mut pack = from.packbuilder()?;
    insert_history(from, &[commit], &mut pack)?;
    write_pack(pack, target).map(drop)
}

/// Lists the objects of `commit` that are not `is_known`, children first. Files over the size limit are omitted.
fn list_objects(from: &git2::Repository, commit: Oid, is_known: impl Fn(Oid) -> bool) -> Result<Vec<Oid>, git2::Error> {
    let objects = from.odb()?;
    let mut found = Vec::new();
    let mut visited = HashSet::new();
    let mut pending = vec![(commit, ObjectType::Commit, false)];
    while let Some((id, kind, is_expanded)) = pending.pop() {
        if is_expanded {
            found.push(id);
            continue;
        }
        if is_known(id) || !visited.insert(id) {
            continue;
        }
        match kind {
            ObjectType::Blob => match objects.read_header(id) {
                Ok((size, _)) if size as u64 > muster_manifests::limits::MAX_FILE_BYTES as u64 => {}
                // A copy lacks such files.
                Err(error) if error.code() == ErrorCode::NotFound && from.path().join(COPY_COUNTER_FILE).exists() => {}
                other => found.push(other.map(|_| id)?),
            },
            ObjectType::Commit => {
                pending.extend([(id, kind, true), (from.find_commit(id)?.tree_id(), ObjectType::Tree, false)]);
            }
            _ => {
                pending.push((id, kind, true));
                let tree = from.find_tree(id)?;
                let entries = tree.iter().filter_map(|entry| Some((entry.id(), entry.kind()?, false)));
                pending.extend(entries.filter(|(_, kind, _)| *kind != ObjectType::Commit));
            }
        }
    }
    Ok(found)
}

/// Copies `commit` without its parents. Trees are written after their entries, so a tree that exists is complete.
fn copy_commit(from: &git2::Repository, to: &git2::Repository, commit: Oid) -> Result<(), git2::Error> {
    let source = from.odb()?;
    let target = to.odb()?;
    for id in list_objects(from, commit, |id| target.exists_ext(id, git2::OdbLookupFlags::NO_REFRESH))? {
        let object = source.read(id)?;
        target.write(object.kind(), object.data())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use muster_fetch::packs::MAX_PACKS;

    use super::*;

    fn create_commit(origin: &git2::Repository, content: &[u8], parent: Option<Oid>) -> Oid {
        let mut tree = origin.treebuilder(None).unwrap();
        tree.insert("file", origin.blob(content).unwrap(), 0o100644).unwrap();
        let tree = origin.find_tree(tree.write().unwrap()).unwrap();
        let author = git2::Signature::now("test", "test@example.com").unwrap();
        let parent = parent.map(|parent| origin.find_commit(parent).unwrap());
        origin.commit(None, &author, &author, "", &tree, &Vec::from_iter(&parent)).unwrap()
    }

    fn list_file_sizes(directory: &Path) -> Vec<u64> {
        let entries = fs::read_dir(directory).unwrap().flatten().map(|entry| entry.path());
        entries
            .flat_map(|path| if path.is_dir() { list_file_sizes(&path) } else { vec![path.metadata().unwrap().len()] })
            .collect()
    }

    fn create_fixture() -> (tempfile::TempDir, git2::Repository, Mirror) {
        let directory = tempfile::tempdir().unwrap();
        let origin = create_repository(&directory.path().join("origin"), ObjectFormat::Sha1);
        let mirror = Mirror::open(directory.path().join("mirror.git"));
        (directory, origin.unwrap(), mirror.unwrap())
    }

    #[test]
    fn fetches_and_force_pushes_leave_few_packs_and_every_commit_in_use() {
        let (_directory, origin, mirror) = create_fixture();
        let receive = |commit| {
            let mut pack = origin.packbuilder().unwrap();
            pack.insert_commit(commit).unwrap();
            write_pack(pack, &mirror.directory).unwrap();
            mirror.repack(&[commit]).unwrap();
            mirror.verify_commit(commit).unwrap();
        };
        let mut history = Vec::new();
        for number in 0..2 * MAX_PACKS {
            history.push(create_commit(&origin, &number.to_be_bytes(), history.last().copied()));
            receive(history[number]);
            assert!(list_file_sizes(&mirror.directory.join("objects")).len() <= 2 * MAX_PACKS);
        }
        mirror.pin_commits(history.last().copied().into_iter().collect(), None).unwrap();
        for number in 0..20u8 {
            let mut noise = vec![0; 300_000];
            blake3::Hasher::new().update(&[number]).finalize_xof().fill(&mut noise);
            receive(create_commit(&origin, &noise, None));
            assert!(list_file_sizes(&mirror.directory.join("objects")).iter().sum::<u64>() < 2_000_000);
        }
        for commit in history {
            mirror.verify_commit(commit).unwrap();
        }
    }

    #[test]
    fn old_copies_are_dropped_and_pinned_ones_stay() {
        let (_directory, origin, mirror) = create_fixture();
        let commits: Vec<_> =
            (0..MAX_COPIED_COMMITS).map(|number| create_commit(&origin, &number.to_be_bytes(), None)).collect();
        let origin = Repository::from(origin);
        for commit in &commits {
            mirror.pin_commits([commits[0], *commit].into(), Some(origin.clone())).unwrap();
            mirror.drop_old_copies().unwrap();
        }
        assert_eq!(list_file_sizes(&mirror.directory.join("objects")).len(), 6);
        for commit in [commits[0], *commits.last().unwrap()] {
            mirror.verify_commit(commit).unwrap();
        }
    }
}
