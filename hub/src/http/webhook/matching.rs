//! Finds the sources that a webhook is about. A wrong match costs one poll, so the comparison is lenient.

use muster_manifests::{RepoUrl, SourceRef, Transport, VersionSelector};

/// The path segments that only some of a repository's URLs have, on Azure DevOps and Bitbucket Data Center.
const OPTIONAL_SEGMENTS: [&str; 4] = ["_git", "v3", "defaultcollection", "scm"];

/// How closely a source matches. The closest is the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    SameRepository,
    /// The host's public name, port or path prefix can differ from the address that the hub uses.
    SamePath,
}

/// The repositories that one payload names.
pub struct NamedRepositories<'a>(Vec<(RepoUrl<'a>, Vec<String>)>);

/// Lists the segments of the path of `url` in lower case, last first.
fn list_segments(url: &RepoUrl) -> Vec<String> {
    let segments = url.get_project().rsplit('/').map(str::to_ascii_lowercase);
    segments.filter(|segment| !segment.is_empty() && !OPTIONAL_SEGMENTS.contains(&segment.as_str())).collect()
}

/// Whether the paths are equal, or one ends with the other and that has an owner besides its name.
fn has_same_path(left: &[String], right: &[String]) -> bool {
    let common_length = left.len().min(right.len());
    (common_length > 1 && left[..common_length] == right[..common_length]) || (common_length == 1 && left == right)
}

impl<'a> NamedRepositories<'a> {
    /// Ignores invalid `urls`.
    pub fn new(urls: &'a [String]) -> Self {
        Self(urls.iter().filter_map(|url| RepoUrl::parse(url).ok()).map(|url| (url, list_segments(&url))).collect())
    }

    /// Compares the URL of `source`, and `mirrored_url`, from which it is fetched.
    pub fn match_source(&self, source: &SourceRef, mirrored_url: &str) -> Option<Match> {
        let match_repo = |repo: &str| match &source.selector {
            VersionSelector::Chart { name, .. } => self.match_url(&format!("{}/{name}", repo.trim_end_matches('/'))),
            _ => self.match_url(repo),
        };
        [source.repo.as_str(), mirrored_url].into_iter().filter_map(match_repo).min()
    }

    fn match_url(&self, url: &str) -> Option<Match> {
        let url = RepoUrl::parse(url).ok()?;
        if self.0.iter().any(|(named, _)| named.is_same_repository(&url)) {
            return Some(Match::SameRepository);
        }
        let segments = list_segments(&url);
        let is_oci = |url: &RepoUrl| url.transport == Transport::Oci;
        let mut same_kind = self.0.iter().filter(|(named, _)| is_oci(named) == is_oci(&url));
        same_kind.any(|(_, named)| has_same_path(named, &segments)).then_some(Match::SamePath)
    }
}

#[cfg(test)]
mod tests {
    use super::{Match::*, *};

    #[test]
    fn a_source_matches_by_any_of_its_urls_and_under_another_host_name() {
        let shop = "https://git.example.com/team/shop";
        let azure = "https://dev.azure.com/org/Web%20Shop/_git/shop";
        for (named, repo, expected) in [
            (shop, "git@git.example.com:Team/shop.git", Some(SameRepository)),
            (shop, "http://gitea.git.svc:3000/team/shop.git", Some(SamePath)),
            (shop, "https://internal/git/team/shop", Some(SamePath)),
            (shop, "https://git.example.com/other/shop", None),
            (shop, "https://git.example.com/shop", None),
            (shop, "oci://git.example.com/team/shop", None),
            ("https://example.com/a/deploy/k8s", "https://example.com/b/deploy/k8s", None),
            (azure, "https://org@dev.azure.com/org/Web%20Shop/_git/shop", Some(SameRepository)),
            (azure, "git@ssh.dev.azure.com:v3/org/Web%20Shop/shop", Some(SamePath)),
            (azure, "https://org.visualstudio.com/DefaultCollection/Web%20Shop/_git/shop", Some(SamePath)),
            ("https://example.com/scm/team/shop.git", "ssh://git@example.com:7999/team/shop.git", Some(SamePath)),
            ("oci://registry:5000/shop", "oci://registry.example.com/shop", Some(SamePath)),
        ] {
            let source = SourceRef { repo: repo.into(), selector: VersionSelector::Default };
            assert_eq!(NamedRepositories::new(&[named.into()]).match_source(&source, repo), expected, "{repo}");
        }
        let selector = VersionSelector::Chart { name: "redis".into(), range: "1.x".into() };
        let chart = SourceRef { repo: "oci://example.com/charts".into(), selector };
        let urls = ["oci://mirror/cache/redis".into()];
        assert_eq!(NamedRepositories::new(&urls).match_source(&chart, "oci://mirror/cache/"), Some(SameRepository));
    }
}
