//! The URL of a Git repository, a chart repository or an OCI repository, and the comparison of such URLs.
//!
//! Guardrails, credentials and mirrors all select URLs by prefix. Only characters that no client or server
//! reinterprets are accepted, so a URL that matches a prefix cannot lead anywhere else.

/// How a repository is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// `https://`.
    Https,
    /// `http://`.
    Http,
    /// `ssh://`, or `user@host:path`.
    Ssh,
    /// `git://`.
    Git,
    /// `oci://`.
    Oci,
    /// `file://`, or an absolute path.
    Local,
}

/// Why a URL is invalid. No variant quotes it, since it may contain a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    /// It has another scheme, or no host.
    #[error("a repository's URL starts with https://, http://, ssh:// or oci://, or has the form user@host:path")]
    UnknownForm,
    /// It has a password.
    #[error("a repository's URL must not contain a password; pass it with --credentials")]
    ContainsPassword,
    /// It could escape a prefix.
    #[error("a repository's URL must not contain `..`, a backslash, a space, `?` or `#`")]
    ForbiddenText,
}

/// The parts of a URL.
#[derive(Clone, Copy, Debug)]
pub struct RepoUrl<'a> {
    /// From the scheme.
    pub transport: Transport,
    /// Empty for [`Transport::Local`].
    pub host: &'a str,
    /// `None` for the transport's default.
    pub port: Option<u16>,
    /// Without slashes at its ends. It may be empty.
    pub path: &'a str,
}

impl<'a> RepoUrl<'a> {
    /// Parses `text`, which may also be a prefix such as `https://example.com` or `git@example.com:`.
    pub fn parse(text: &'a str) -> Result<Self, UrlError> {
        let split_path = |address: &'a str| address.split_once('/').unwrap_or((address, ""));
        let (transport, (authority, path)) = match text.split_once("://") {
            Some(("https", address)) => (Transport::Https, split_path(address)),
            Some(("http", address)) => (Transport::Http, split_path(address)),
            Some(("ssh", address)) => (Transport::Ssh, split_path(address)),
            Some(("git", address)) => (Transport::Git, split_path(address)),
            Some(("oci", address)) => (Transport::Oci, split_path(address)),
            Some(("file", path)) if path.starts_with('/') => (Transport::Local, ("", path)),
            None if text.starts_with('/') => (Transport::Local, ("", text)),
            None => match text.split_once(':') {
                Some(parts) if parts.0.contains('@') => (Transport::Ssh, parts),
                _ => return Err(UrlError::UnknownForm),
            },
            Some(_) => return Err(UrlError::UnknownForm),
        };
        let (user, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        if user.contains(':') || (path.contains('@') && transport != Transport::Local) {
            return Err(UrlError::ContainsPassword);
        }
        let lower_case = text.to_ascii_lowercase();
        let is_forbidden = |c: char| c.is_control() || (transport != Transport::Local && " \\?#".contains(c));
        if ["%2e", "%2f", "%5c", "%25", ".."].iter().any(|part| lower_case.contains(part))
            || text.contains(is_forbidden)
            || path.split('/').any(|segment| segment == ".")
        {
            return Err(UrlError::ForbiddenText);
        }
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| UrlError::UnknownForm)?)),
            None => (address, None),
        };
        let is_host = host.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]:".contains(c));
        if !is_host && transport != Transport::Local {
            return Err(UrlError::UnknownForm);
        }
        let default_port = match transport {
            Transport::Https | Transport::Oci => 443,
            Transport::Http => 80,
            Transport::Ssh => 22,
            Transport::Git | Transport::Local => 9418,
        };
        Ok(Self { transport, host, port: port.filter(|port| *port != default_port), path: path.trim_matches('/') })
    }

    /// The path without the suffix `.git`, such as `team/shop`.
    pub fn get_project(&self) -> &'a str {
        self.path.strip_suffix(".git").unwrap_or(self.path)
    }

    /// If this is `prefix` or below it, returns the rest of the path, which is empty or starts with `/` or `.git`.
    /// Paths are compared by whole segments.
    pub fn strip_prefix(&self, prefix: &RepoUrl) -> Option<&'a str> {
        let is_same_server = (self.transport, self.port) == (prefix.transport, prefix.port)
            && self.host.eq_ignore_ascii_case(prefix.host);
        let rest = self.path.strip_prefix(prefix.get_project()).filter(|_| is_same_server)?;
        (prefix.path.is_empty() || ["", ".git"].contains(&rest) || rest.starts_with('/')).then_some(rest)
    }

    /// Whether both name one repository, possibly over different transports, as HTTPS and SSH do.
    pub fn is_same_repository(&self, other: &RepoUrl) -> bool {
        (self.transport == Transport::Oci) == (other.transport == Transport::Oci)
            && (self.transport != other.transport || self.port == other.port)
            && self.host.eq_ignore_ascii_case(other.host)
            && self.get_project().trim_end_matches('/').eq_ignore_ascii_case(other.get_project().trim_end_matches('/'))
    }
}

/// Whether `url` is `prefix` or below it. False if either is invalid.
pub fn is_url_under(url: &str, prefix: &str) -> bool {
    matches!((RepoUrl::parse(url), RepoUrl::parse(prefix)), (Ok(url), Ok(prefix)) if url.strip_prefix(&prefix).is_some())
}

/// Whether `a` and `b` [name one repository](RepoUrl::is_same_repository). False if either is invalid.
pub fn is_same_repository(a: &str, b: &str) -> bool {
    matches!((RepoUrl::parse(a), RepoUrl::parse(b)), (Ok(a), Ok(b)) if a.is_same_repository(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_whole_segments_of_the_same_server() {
        for (url, prefix) in [
            ("https://example.com/team/shop.git", "https://example.com"),
            ("https://Example.com:443/team/shop.git", "https://example.com/team/"),
            ("https://example.com/team/shop.git", "https://example.com/team/shop"),
            ("https://org@example.com/team/shop/", "https://example.com/team/shop.git"),
            ("git@example.com:team/shop.git", "ssh://git@example.com/team"),
            ("oci://[::1]:5000/team/shop", "oci://[::1]:5000"),
        ] {
            assert!(is_url_under(url, prefix), "{url} {prefix}");
        }
        for url in [
            "https://example.com/team-b/shop",
            "https://example.com/team.github/shop",
            "https://example.com.evil.test/team/shop",
            "https://example.com@evil.test/team/shop",
            "https://evil.test\\@example.com/team/shop",
            "https://evil.test#@example.com/team/shop",
            "https://example.com:8443/team/shop",
            "http://example.com/team/shop",
            "https://example.com/team/../other/shop",
            "https://example.com/team/%2E%2e/other",
            "https://example.com/team/%252e%252e/other",
            "https://example.com/team/shop?x=/../../other",
            "/team/shop",
        ] {
            assert!(!is_url_under(url, "https://example.com/team"), "{url}");
        }
    }

    #[test]
    fn one_repository_has_several_urls() {
        let url = "https://example.com/team/fleet.git";
        for other in
            ["https://example.com/Team/fleet/", "git@example.com:team/fleet", "ssh://git@example.com:2222/team/fleet"]
        {
            assert!(is_same_repository(url, other), "{other}");
        }
        for other in ["https://example.com:8443/team/fleet", "https://example.com/team", "oci://example.com/team/fleet"]
        {
            assert!(!is_same_repository(url, other), "{other}");
        }
        assert!(is_same_repository("file:///srv/fleet/.git", "/srv/fleet"));
    }

    #[test]
    fn passwords_and_options_are_rejected() {
        for url in ["https://me:secret@example.com/a", "https://me:12/3@example.com/a", "ssh://me:secret@example.com"] {
            assert_eq!(RepoUrl::parse(url).unwrap_err(), UrlError::ContainsPassword, "{url}");
        }
        for url in ["example.com/a", "ext::sh", "ssh://-oProxyCommand=x/a", "https:///a", "../a", ""] {
            assert_eq!(RepoUrl::parse(url).unwrap_err(), UrlError::UnknownForm, "{url}");
        }
    }
}
