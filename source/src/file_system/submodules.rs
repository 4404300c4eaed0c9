//! Mounts Git submodules, each as a source at the commit that its parent records.

use std::{collections::BTreeSet, io::Write};

use muster_manifests::{BuildError, RepoKind, SourceRef, VersionSelector};

use super::{FileSystem, Mount};
use crate::entry::{EntryKind, Handle};

const MODULES_FILE: &str = ".gitmodules";

impl FileSystem<'_> {
    /// The paths of the fleet repository's submodules that the build has tried to enter.
    pub fn list_fleet_submodules(&self) -> BTreeSet<String> {
        self.state.lock().fleet_submodules.clone()
    }

    /// Returns the root of the submodule `entry`, which is at `path`.
    pub(super) fn mount_submodule(&self, path: &str, entry: &Handle) -> Result<Handle, BuildError> {
        let (parent_root, parent_url, inner_path) = match self.find_mount(path) {
            Some(mount) if mount.directory == path => return Ok(mount.root),
            Some(mount) => (mount.root, Some(mount.source.repo), &path[mount.directory.len() + 1..]),
            None => {
                self.state.lock().fleet_submodules.insert(path.to_owned());
                (self.fleet.root.clone(), self.get_resolver()?.get_fleet().urls.first().cloned(), path)
            }
        };
        let (url, commit) =
            find_submodule_url(&parent_root, inner_path)?.zip(entry.get_submodule_commit()).ok_or_else(|| {
                BuildError::InvalidInput(format!(
                    "this is a Git repository of its own, and {MODULES_FILE} has no URL for it"
                ))
            })?;
        let repo = resolve_relative_url(parent_url.as_deref(), &url).ok_or_else(|| {
            BuildError::InvalidInput(format!("the relative URL {url} does not resolve against the repository's own"))
        })?;
        let source = SourceRef { repo, selector: VersionSelector::Commit(commit.to_string()) };
        source.validate().map_err(BuildError::from_invalid_input)?;
        let naming_paths = self.check_access(&source.repo, RepoKind::Source, Some(path))?;
        let root = match entry.open_checked_out_submodule() {
            Some(root) if self.get_resolver()?.find_checkout(&source).is_none() => root,
            _ => self.open_source(&source)?,
        };
        self.state.lock().mounts.push(Mount { directory: path.to_owned(), source, root: root.clone(), naming_paths });
        Ok(root)
    }
}

/// Finds the URL of the submodule at `path` in the repository whose root directory is `root`.
fn find_submodule_url(root: &Handle, path: &str) -> Result<Option<String>, BuildError> {
    let Some(file) = root.find_child(MODULES_FILE).ok().filter(|node| node.kind == EntryKind::File) else {
        return Ok(None);
    };
    let content = file.handle.read_file(MODULES_FILE)?;
    // libgit2 reads a configuration only from a file, and would read every file on this host that it includes.
    if String::from_utf8_lossy(&content).to_lowercase().contains("[include") {
        return Err(BuildError::InvalidInput(format!("{MODULES_FILE} must not include other files")));
    }
    let copy = tempfile::NamedTempFile::new().and_then(|mut copy| copy.write_all(&content).map(|()| copy));
    let copy = copy.map_err(|error| BuildError::from_io(format!("copy {MODULES_FILE}"), error))?;
    let find_url = || {
        let modules = git2::Config::open(copy.path())?;
        let mut entries = modules.entries(Some(r"^submodule\..*\.path$"))?;
        while let Some(entry) = entries.next().transpose()? {
            if entry.has_value() && entry.value()?.trim_end_matches('/') == path {
                return Ok(modules.get_string(&format!("{}url", entry.name()?.trim_end_matches("path"))).ok());
            }
        }
        Ok(None)
    };
    find_url().map_err(|_: git2::Error| {
        BuildError::InvalidInput(format!("{MODULES_FILE} is not a valid Git configuration file"))
    })
}

/// Resolves `./` and `../` as Git does, with `parent_url` taken as a directory. Returns `None` if that leaves its host.
fn resolve_relative_url(parent_url: Option<&str>, mut url: &str) -> Option<String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Some(url.to_owned());
    }
    let parent_url = parent_url?.trim_end_matches('/');
    let path_start = match parent_url.split_once("://") {
        Some((_, address)) => parent_url.len() - address.len() + address.find('/')? + 1,
        None => parent_url.find(':').unwrap_or(0) + 1,
    };
    let (server, path) = parent_url.split_at_checked(path_start)?;
    let mut segments: Vec<_> = path.split('/').collect();
    while let Some((first @ ("." | ".."), rest)) = url.split_once('/') {
        if first == ".." {
            segments.pop()?;
        }
        url = rest;
    }
    segments.push(url);
    Some(format!("{server}{}", segments.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_urls_resolve_within_the_parents_host() {
        for (parent, url, expected) in [
            ("https://example.com/team/fleet.git", "../lib.git", Some("https://example.com/team/lib.git")),
            ("https://example.com/team/fleet/", "./../../other/lib", Some("https://example.com/other/lib")),
            ("git@example.com:team/fleet.git", "../../other/lib", Some("git@example.com:other/lib")),
            ("/srv/fleet", "../lib", Some("/srv/lib")),
            ("https://example.com/team/fleet", "https://example.org/lib", Some("https://example.org/lib")),
            ("https://example.com/team/fleet", "../../../example.org/lib", None),
        ] {
            assert_eq!(resolve_relative_url(Some(parent), url).as_deref(), expected, "{parent} {url}");
        }
    }
}
