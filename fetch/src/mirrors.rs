//! `--mirror`: rewrites URL prefixes.

use std::str::FromStr;

use muster_manifests::RepoUrl;

/// Fetches the URLs below one prefix from another.
#[derive(Clone, Debug)]
pub struct UrlMirror {
    from: String,
    to: String,
}

impl FromStr for UrlMirror {
    type Err = String;

    /// Parses `FROM=TO`.
    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text.trim().split_once('=').ok_or("expected FROM=TO")?;
        let (from, to) = (from.trim(), to.trim());
        for (side, url) in [("FROM", from), ("TO", to)] {
            RepoUrl::parse(url).map_err(|error| format!("{side}: {error}"))?;
        }
        Ok(Self { from: from.into(), to: to.into() })
    }
}

/// Rewrites `url` by the longest prefix among `mirrors` that it has. The result is not rewritten again.
pub(crate) fn rewrite_url(mirrors: &[UrlMirror], url: &str) -> String {
    let Ok(parsed) = RepoUrl::parse(url) else { return url.to_owned() };
    let matching = mirrors.iter().filter_map(|mirror| {
        let from = RepoUrl::parse(&mirror.from).ok()?;
        Some((parsed.strip_prefix(&from)?, from.path.is_empty(), mirror.to.trim_end_matches('/')))
    });
    match matching.min_by_key(|(rest, ..)| rest.len()) {
        None => url.to_owned(),
        Some(("", _, to) | (".git", false, to)) => to.to_owned(),
        Some((rest, _, to)) if to.ends_with(':') => format!("{to}{}", rest.trim_start_matches('/')),
        Some((rest, _, to)) => format!("{to}/{}", rest.trim_start_matches('/')),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_prefix_applies_by_whole_segments() {
        let mirrors = [
            "https://example.com=http://127.0.0.1:3000/all/",
            "https://example.com/team/=git@internal:",
            "https://example.com/team/shop.git=/srv/shop",
            "oci://example.com=oci://127.0.0.1:5000",
        ];
        let mirrors = mirrors.map(|mirror| mirror.parse().unwrap());
        for (url, expected) in [
            ("https://example.com/team-b/x.git", "http://127.0.0.1:3000/all/team-b/x.git"),
            ("https://example.com/", "http://127.0.0.1:3000/all"),
            ("https://example.com/team/x.git", "git@internal:x.git"),
            ("https://example.com/team/shop", "/srv/shop"),
            ("https://example.com/team/shop.git", "/srv/shop"),
            ("oci://example.com/charts", "oci://127.0.0.1:5000/charts"),
            ("https://example.com.test/team", "https://example.com.test/team"),
        ] {
            assert_eq!(rewrite_url(&mirrors, url), expected);
        }
    }
}
