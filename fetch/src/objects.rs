//! Walks over Git objects. A source's history is incomplete, which libgit2's own walks report as an error.

use std::collections::{HashMap, HashSet, VecDeque};

use git2::{ObjectType, Oid};

/// What each object or tree entry counts toward a size limit besides its content, as in a tar archive.
pub(crate) const ENTRY_OVERHEAD_BYTES: u64 = 512;
/// How many commits of history are kept or searched, starting at a version.
pub(crate) const MAX_ANCESTORS: usize = 1000;
const MAX_TREE_DEPTH: usize = 128;

/// Lists `commit` and up to [`MAX_ANCESTORS`] of its ancestors, nearest first. The parents of a commit that is absent
/// or `is_boundary` are not listed.
pub(crate) fn list_ancestors(
    repository: &git2::Repository,
    commit: Oid,
    is_boundary: impl Fn(Oid) -> bool,
) -> Vec<Oid> {
    let mut ancestors = Vec::new();
    let mut visited = HashSet::from([commit]);
    let mut pending = VecDeque::from([commit]);
    while let Some(id) = pending.pop_front().filter(|_| ancestors.len() <= MAX_ANCESTORS) {
        ancestors.push(id);
        if !is_boundary(id)
            && let Ok(commit) = repository.find_commit(id)
        {
            pending.extend(commit.parent_ids().filter(|parent| visited.insert(*parent)));
        }
    }
    ancestors
}

/// Lists the trees and blobs of `commit` that are not in `visited`, each with its file name, and adds them to it.
pub(crate) fn list_tree_objects(
    repository: &git2::Repository,
    commit: Oid,
    visited: &mut HashSet<Oid>,
) -> Result<Vec<(Oid, String)>, git2::Error> {
    let mut objects = Vec::new();
    let mut pending = vec![(repository.find_commit(commit)?.tree_id(), String::new(), true)];
    while let Some((id, name, is_tree)) = pending.pop() {
        if !visited.insert(id) {
            continue;
        }
        objects.push((id, name));
        if is_tree {
            for entry in repository.find_tree(id)?.iter().filter(|entry| entry.kind() != Some(ObjectType::Commit)) {
                let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
                pending.push((entry.id(), name, entry.kind() == Some(ObjectType::Tree)));
            }
        }
    }
    Ok(objects)
}

/// Returns the size of a checkout of `commit`, or any value over `max_bytes` if it is larger or too deeply nested. Fails
/// if an object is missing. The cost is that of the distinct trees, however often they repeat.
pub(crate) fn measure_commit(repository: &git2::Repository, commit: Oid, max_bytes: u64) -> Result<u64, git2::Error> {
    let mut walk =
        SizeWalk { repository, database: repository.odb()?, sizes: HashMap::new(), tree_bytes: 0, max_bytes };
    walk.measure_tree(repository.find_commit(commit)?.tree_id(), 0)
}

struct SizeWalk<'a> {
    repository: &'a git2::Repository,
    database: git2::Odb<'a>,
    sizes: HashMap<Oid, u64>,
    /// The size of the tree objects that have been loaded, which bounds the walk's memory.
    tree_bytes: u64,
    max_bytes: u64,
}

impl SizeWalk<'_> {
    fn measure_tree(&mut self, id: Oid, depth: usize) -> Result<u64, git2::Error> {
        if let Some(size) = self.sizes.get(&id) {
            return Ok(*size);
        }
        self.tree_bytes += self.database.read_header(id)?.0 as u64;
        if depth > MAX_TREE_DEPTH || self.tree_bytes > self.max_bytes {
            return Ok(u64::MAX);
        }
        let mut total = 0u64;
        for entry in self.repository.find_tree(id)?.iter() {
            let size = match entry.kind() {
                Some(ObjectType::Tree) => self.measure_tree(entry.id(), depth + 1)?,
                Some(ObjectType::Commit) => 0,
                _ => self.database.read_header(entry.id())?.0 as u64,
            };
            total = total.saturating_add(size).saturating_add(ENTRY_OVERHEAD_BYTES);
            if total > self.max_bytes {
                break;
            }
        }
        self.sizes.insert(id, total);
        Ok(total)
    }
}
