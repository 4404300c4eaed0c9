//! Parses the URLs that a kustomization can give instead of a path, as Kustomize does.

use muster_manifests::{SourceRef, VersionSelector};

use super::references::ReferenceKind;

/// A remote base or file.
#[derive(Debug, PartialEq)]
pub(super) struct RemotePath {
    pub source: SourceRef,
    /// Relative to the source's root.
    pub path: String,
}

/// Whether Kustomize would fetch `path`, or might.
pub(super) fn is_remote(path: &str) -> bool {
    let path = path.to_lowercase();
    let is_scp_like =
        path.split_once(':').is_some_and(|(server, _)| server.contains('@') && !server.contains(['/', ' ']));
    path.contains(":/")
        || is_scp_like
        || ["git@", "git::", "http:", "https:", "github.com/", "github.com:"]
            .iter()
            .any(|prefix| path.starts_with(prefix))
}

impl RemotePath {
    /// Reads the URL `text`, which a kustomization uses as `kind`. `None` if no such reference can be remote.
    pub fn from_reference(kind: ReferenceKind, text: &str) -> Option<Self> {
        match kind {
            ReferenceKind::Resource => Self::from_resource_url(text),
            ReferenceKind::Data => Self::from_file_url(text),
            ReferenceKind::Plugin => None,
        }
    }

    /// Reads `text` as the URL of one file.
    pub fn from_file_url(text: &str) -> Option<Self> {
        let is_http = text.starts_with("https://") || text.starts_with("http://");
        let source = SourceRef { repo: text.to_owned(), selector: VersionSelector::File };
        is_http.then(|| Self { source, path: muster_fetch::DOWNLOADED_FILE.to_owned() })
    }

    /// Reads an entry of `resources`. Kustomize downloads every HTTP URL to see whether it is a file. Here the URL
    /// decides, so that each is fetched in one way.
    pub fn from_resource_url(text: &str) -> Option<Self> {
        if [".yaml", ".yml", ".json"].iter().any(|extension| text.ends_with(extension)) && !text.contains('?') {
            return Self::from_file_url(text);
        }
        let (url, query) = text.split_once('?').unwrap_or((text, ""));
        let find_parameter =
            |name| form_urlencoded::parse(query.as_bytes()).find(|(key, value)| key == name && !value.is_empty());
        let reference = find_parameter("ref").or_else(|| find_parameter("version")).unwrap_or_default().1;
        let url = url.strip_prefix("git::").unwrap_or(url);
        let (server, rest) = match url.split_once("://") {
            Some(("file", path)) => ("file://".to_owned(), path),
            Some((scheme, address)) => match address.split_once('/')? {
                // As in `ssh://git@github.com:org/repo`.
                (authority, _)
                    if authority.contains("github.com:") && !authority.ends_with(|c: char| c.is_ascii_digit()) =>
                {
                    let (host, path) = address.split_once(':')?;
                    (format!("{scheme}://{host}/"), path)
                }
                (authority, path) => (format!("{scheme}://{authority}/"), path),
            },
            None => match url.split_once([':', '/'])? {
                (host, path) if host.eq_ignore_ascii_case("github.com") => ("https://github.com/".to_owned(), path),
                (authority, path) => (format!("{authority}:"), path),
            },
        };
        let (project, path) = split_project(rest, server == "file://");
        let source =
            SourceRef { repo: format!("{server}{project}"), selector: VersionSelector::from_reference(&reference) };
        Some(Self { source, path: path.trim_matches('/').to_owned() })
    }
}

/// Splits `path` into the repository's path and the directory in it.
fn split_project(path: &str, is_local: bool) -> (&str, &str) {
    let find_segments_end = |start: usize, count: usize| {
        path[start..].match_indices('/').nth(count - 1).map_or(path.len(), |(index, _)| start + index)
    };
    let end = (path.find("_git/").map(|index| find_segments_end(index, 2)))
        .or_else(|| path.find("//"))
        .or_else(|| path.find(".git/").map(|index| index + ".git".len()))
        .unwrap_or_else(|| if is_local || path.ends_with(".git") { path.len() } else { find_segments_end(0, 2) });
    path.split_at(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_remote_base_gives_its_repository_version_and_directory() {
        for (text, source, path) in [
            ("https://example.com/org/repo//a/b?ref=v1.2&timeout=90", "https://example.com/org/repo (ref v1.2)", "a/b"),
            ("https://example.com/org/repo/a/?version=main", "https://example.com/org/repo (ref main)", "a"),
            ("https://example.com:8443/group/sub/repo.git/a", "https://example.com:8443/group/sub/repo.git", "a"),
            ("https://example.com/group/sub/repo.git?ref=HEAD", "https://example.com/group/sub/repo.git", ""),
            ("https://example.com/org/project/_git/repo/a", "https://example.com/org/project/_git/repo", "a"),
            ("github.com/org/repo.github.io/a?ref=x%2Fy", "https://github.com/org/repo.github.io (ref x/y)", "a"),
            ("git::https://example.com/org/repo", "https://example.com/org/repo", ""),
            ("git@example.com:org/repo.git//a", "git@example.com:org/repo.git", "a"),
            ("git@example.com/org/repo/a", "git@example.com:org/repo", "a"),
            ("ssh://git@github.com:org/repo/a", "ssh://git@github.com/org/repo", "a"),
            ("ssh://git@example.com:2222/org/repo/a", "ssh://git@example.com:2222/org/repo", "a"),
            ("file:///srv/git/org/repo//a", "file:///srv/git/org/repo", "a"),
            (
                "https://example.com/org/repo/install.yaml",
                "https://example.com/org/repo/install.yaml",
                muster_fetch::DOWNLOADED_FILE,
            ),
        ] {
            let remote = RemotePath::from_resource_url(text).filter(|_| is_remote(text)).unwrap();
            assert_eq!((&*remote.source.to_string(), &*remote.path), (source, path), "{text}");
        }
    }
}
