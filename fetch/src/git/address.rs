//! Parses a Git repository's URL, and separates its credentials before anything can print them.

use std::{fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use reqwest::Url;

/// The location of a repository. It is displayed without credentials.
pub enum Address {
    /// A repository on this machine.
    Local(PathBuf),
    /// A repository on a Git host.
    Hosted(HostedAddress),
}

/// A repository on a Git host.
pub struct HostedAddress {
    /// Without the password or token.
    pub url: String,
    /// Whether it is fetched over SSH.
    pub is_ssh: bool,
    /// The name or address to connect to.
    pub(super) host: String,
    pub(super) port: u16,
    /// The argument of `git-upload-pack`.
    pub(super) path: String,
    /// The origin of the host's website, derived from the URL.
    pub site: String,
    /// Such as `team/fleet`.
    pub project: String,
    /// The user name in the URL.
    pub username: Option<String>,
    /// The password in the URL.
    pub password: Option<String>,
}

/// `--repo` cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[error(
    "--repo is not a path or an https://, ssh:// or user@host:path address; it is not shown, since it may hold a \
     password, which belongs in --git-token-file"
)]
pub struct InvalidAddress;

impl Address {
    /// Parses a path, a URL, or the scp-like form `user@host:path`.
    pub fn parse(repo: &str) -> Result<Self, InvalidAddress> {
        let repo = repo.trim();
        // As in Git, a colon before the first slash makes it a URL.
        if !repo.split('/').next().unwrap_or_default().contains(':') {
            return Ok(Self::Local(repo.into()));
        }
        let is_scp_like = !repo.contains("://");
        let full_url = if is_scp_like { format!("ssh://{}", repo.replacen(':', "/", 1)) } else { repo.into() };
        let mut url = Url::parse(&full_url).map_err(|_| InvalidAddress)?;
        if url.scheme() == "file" {
            return url.to_file_path().map(Self::Local).map_err(|()| InvalidAddress);
        }
        // An unescaped character in a password moves the rest of it into one of these.
        let has_misplaced_password = url.path().contains('@') || url.query().is_some() || url.fragment().is_some();
        if has_misplaced_password || !["https", "http", "ssh", "git"].contains(&url.scheme()) {
            return Err(InvalidAddress);
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = Some(decode(url.username()));
        let password = url.password().map(decode);
        let is_ssh = url.scheme() == "ssh";
        url.set_password(None).map_err(|()| InvalidAddress)?;
        if !is_ssh {
            // Tokens are often given as the username.
            url.set_username("").map_err(|()| InvalidAddress)?;
        }
        let site = match url.scheme() {
            "https" | "http" => url.origin().ascii_serialization(),
            _ => format!("https://{}", url.host_str().ok_or(InvalidAddress)?),
        };
        let path: String = match repo.split_once(':') {
            Some((_, path)) if is_scp_like => path.into(),
            _ if url.path().starts_with("/~") => decode(&url.path()[1..]),
            _ => decode(url.path()),
        };
        // The daemon's request separates its fields with NUL.
        if path.contains(char::is_control) {
            return Err(InvalidAddress);
        }
        Ok(Self::Hosted(HostedAddress {
            host: url.host_str().ok_or(InvalidAddress)?.trim_matches(['[', ']']).into(),
            port: url.port_or_known_default().unwrap_or(if is_ssh { 22 } else { 9418 }),
            path,
            project: url.path().trim_matches('/').trim_end_matches(".git").into(),
            url: if is_scp_like { repo.into() } else { url.into() },
            is_ssh,
            site,
            username: username.filter(|name| !name.is_empty()),
            password,
        }))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Hosted(hosted) => f.write_str(&hosted.url),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_url_form_yields_its_site_and_project() {
        for repo in [
            "https://me:p%40ss@example.com/team/fleet.git",
            "https://example.com/team/fleet/",
            "git@example.com:team/fleet.git",
            "ssh://git@example.com:2222/team/fleet",
        ] {
            let Ok(Address::Hosted(hosted)) = Address::parse(repo) else { panic!("{repo}") };
            assert_eq!((&*hosted.site, &*hosted.project), ("https://example.com", "team/fleet"));
            assert_eq!(hosted.password.as_deref(), repo.contains("me:").then_some("p@ss"));
        }
        assert!(matches!(Address::parse("./a:b"), Ok(Address::Local(_))));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn password_is_never_displayed(
            start in "(https://|https://me:|ssh://me:|me:)",
            before in "[0-9/?#@:%\\\\ ]{0,3}",
            after in "[0-9/?#@:%\\\\ ]{0,3}",
        ) {
            let repo = format!("{start}{before}hunter2{after}@example.com/team/fleet.git");
            let text = Address::parse(&repo).map_or_else(|error| error.to_string(), |address| address.to_string());
            prop_assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
