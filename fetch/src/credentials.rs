//! `--credentials`: credentials and trust settings by URL prefix.

use std::{
    collections::HashMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use muster_manifests::{RepoUrl, yaml};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    error::{FetchError, FetchErrorKind},
    mirrors::rewrite_url,
    options::FetchOptions,
    text_file::{TextFileError, read_text},
};

/// A user name and a password.
pub(crate) type Login = (String, String);

/// The API dialect in which commit statuses are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "doc comments would appear in --help")]
pub enum HostKind {
    Github,
    Gitlab,
    /// Also Forgejo
    Gitea,
}

/// The settings for the URLs below one prefix. Once it is read, its paths are absolute.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Credentials {
    /// The prefix. Empty if no entry applies.
    pub url: String,
    /// The user name for HTTPS or SSH.
    pub username: Option<String>,
    /// A password or token.
    pub password: Option<String>,
    /// A file with the password.
    pub password_file: Option<PathBuf>,
    /// A private key without a passphrase.
    pub ssh_key_file: Option<PathBuf>,
    /// The ID or client ID of a GitHub App.
    pub github_app_id: Option<String>,
    /// That App's private key.
    pub github_app_key_file: Option<PathBuf>,
    /// CA certificates to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    /// The SSH host keys to accept.
    pub known_hosts_file: Option<PathBuf>,
    /// The SSH keys by which commits must be signed.
    pub allowed_signers_file: Option<PathBuf>,
    /// The PGP keys by which commits must be signed.
    pub pgp_keys_file: Option<PathBuf>,
    /// Whether a registry is reached without TLS.
    pub plain_http: bool,
    /// The secret of these repositories' webhooks.
    pub webhook_secret_file: Option<PathBuf>,
    /// The API to which commit statuses are reported.
    pub status: Option<HostKind>,
    /// The root of the host's API.
    pub api_url: Option<String>,
    /// Whether these are the fleet repository's, whose settings have flags.
    #[serde(skip)]
    pub is_fleet: bool,
}

/// Where a URL is really fetched from, and how.
pub struct Endpoint {
    /// After mirrors.
    pub url: String,
    /// Those of `url`, so that a mirror never gets the credentials of the host that it replaces.
    pub credentials: Credentials,
}

impl Credentials {
    /// Whether it grants access that an anonymous client lacks.
    pub fn has_secret(&self) -> bool {
        self.password.is_some()
            || [&self.password_file, &self.ssh_key_file, &self.github_app_key_file].iter().any(|file| file.is_some())
    }

    /// Returns the content of `password_file`, or else `password`.
    pub fn read_password(&self) -> Result<Option<String>, TextFileError> {
        Ok(self.password_file.as_deref().map(read_text).transpose()?.or_else(|| self.password.clone()))
    }

    /// Returns how a message names a setting: by `flag` for the fleet repository, and otherwise by `field`.
    pub(crate) fn format_setting(&self, flag: &str, field: &str) -> String {
        if self.is_fleet { flag.into() } else { format!("`{field}` in --credentials") }
    }

    /// Completes the fleet repository's flags with `entry`, which `--credentials` has for its URL.
    fn complete_with(&self, entry: &Self) -> Self {
        let mut merged = Self { is_fleet: true, ..self.clone() };
        merged.ssh_key_file = merged.ssh_key_file.or_else(|| entry.ssh_key_file.clone());
        if !self.has_secret() {
            merged.username = merged.username.or_else(|| entry.username.clone());
            merged.password.clone_from(&entry.password);
            merged.password_file.clone_from(&entry.password_file);
            merged.github_app_id.clone_from(&entry.github_app_id);
            merged.github_app_key_file.clone_from(&entry.github_app_key_file);
        }
        merged.inherit_from(entry);
        merged
    }

    /// Takes the trust and host settings that are not set from `outer`, a shorter prefix's entry. Otherwise an entry
    /// that only adds a token would turn off signature checks. Secrets are never inherited.
    fn inherit_from(&mut self, outer: &Self) {
        if self.allowed_signers_file.is_none() && self.pgp_keys_file.is_none() {
            self.allowed_signers_file.clone_from(&outer.allowed_signers_file);
            self.pgp_keys_file.clone_from(&outer.pgp_keys_file);
        }
        self.ca_file = self.ca_file.take().or_else(|| outer.ca_file.clone());
        self.known_hosts_file = self.known_hosts_file.take().or_else(|| outer.known_hosts_file.clone());
        self.webhook_secret_file = self.webhook_secret_file.take().or_else(|| outer.webhook_secret_file.clone());
        self.api_url = self.api_url.take().or_else(|| outer.api_url.clone());
        self.status = self.status.or(outer.status);
    }

    fn resolve_paths(&mut self, directory: &Path) {
        for path in [
            &mut self.password_file,
            &mut self.ssh_key_file,
            &mut self.github_app_key_file,
            &mut self.ca_file,
            &mut self.known_hosts_file,
            &mut self.allowed_signers_file,
            &mut self.pgp_keys_file,
            &mut self.webhook_secret_file,
        ] {
            *path = path.take().map(|path| directory.join(path));
        }
    }
}

/// Returns the entry with the longest prefix of `url`, with what it inherits from shorter ones and from `defaults`.
fn select_credentials<'a>(
    entries: impl Iterator<Item = &'a Credentials>,
    defaults: &Credentials,
    url: &str,
) -> Credentials {
    // Most hosts ignore the case of a path, so its case must not decide whether signatures are required.
    let url = url.to_ascii_lowercase();
    let url = RepoUrl::parse(&url).ok();
    let find_rest_length = |entry: &Credentials| {
        let prefix = entry.url.to_ascii_lowercase();
        Some(url?.strip_prefix(&RepoUrl::parse(&prefix).ok()?)?.len())
    };
    let mut matching: Vec<_> = entries.filter_map(|entry| Some((find_rest_length(entry)?, entry))).collect();
    matching.sort_by_key(|(rest_length, _)| std::cmp::Reverse(*rest_length));
    let mut selected = matching.pop().map(|(_, entry)| entry.clone()).unwrap_or_default();
    for outer in matching.into_iter().rev().map(|(_, entry)| entry).chain([defaults]) {
        selected.inherit_from(outer);
    }
    selected
}

/// The credentials of each URL that was looked up, and the files' entries from which they were selected.
#[derive(Default)]
struct Selections {
    files: Vec<Arc<[Credentials]>>,
    by_url: HashMap<String, Credentials>,
}

/// The credentials of every URL: those of the files, and the fleet repository's flags.
pub(crate) struct CredentialsTable {
    chart_file: Option<CredentialsFile>,
    file: Option<CredentialsFile>,
    fleet_flags: Credentials,
    /// The fleet repository's credentials when `file` could last be read.
    last_fleet_credentials: Mutex<Option<Credentials>>,
    /// A selection reads every entry, and each poll needs one.
    selections: Mutex<Selections>,
}

impl CredentialsTable {
    pub fn new(options: &FetchOptions, mut fleet_flags: Credentials) -> Self {
        let url = rewrite_url(&options.mirrors, &fleet_flags.url);
        // The password is from the URL, so it belongs to the host that the mirror replaces.
        if url != fleet_flags.url && fleet_flags.password.take().is_some() {
            fleet_flags.username = None;
        }
        Self {
            chart_file: options.chart_credentials.as_deref().map(CredentialsFile::new),
            file: options.credentials.as_deref().map(CredentialsFile::new),
            fleet_flags: Credentials { url, ..fleet_flags },
            last_fleet_credentials: Mutex::default(),
            selections: Mutex::default(),
        }
    }

    /// Returns the credentials of `url`, to which the mirrors have been applied.
    pub fn find_credentials(&self, url: &str) -> Result<Credentials, FetchError> {
        const MAX_SELECTIONS: usize = 8192;
        if self.is_fleet_url(url) {
            return self.find_fleet_credentials(url);
        }
        let files = self.chart_file.iter().chain(&self.file).map(CredentialsFile::read_entries);
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let mut selections = self.selections.lock();
        if !selections.files.iter().map(Arc::as_ptr).eq(files.iter().map(Arc::as_ptr))
            || selections.by_url.len() > MAX_SELECTIONS
        {
            *selections = Selections { files: files.clone(), by_url: HashMap::new() };
        }
        let select = || {
            let Credentials { ca_file, known_hosts_file, .. } = self.fleet_flags.clone();
            let defaults = Credentials { ca_file, known_hosts_file, ..Credentials::default() };
            select_credentials(files.iter().flat_map(|entries| entries.iter()), &defaults, url)
        };
        Ok(selections.by_url.entry(url.into()).or_insert_with(select).clone())
    }

    /// An invalid edit of the file does not stop the fleet's commits. A file that was never valid does, since it may
    /// require signatures.
    fn find_fleet_credentials(&self, url: &str) -> Result<Credentials, FetchError> {
        let mut last = self.last_fleet_credentials.lock();
        match self.file.as_ref().map(CredentialsFile::read_entries).transpose() {
            Ok(entries) => {
                let entry = select_credentials(entries.unwrap_or_default().iter(), &Credentials::default(), url);
                Ok(last.insert(self.fleet_flags.complete_with(&entry)).clone())
            }
            Err(error) => last.clone().ok_or(error),
        }
    }

    /// The transport must be the same too, or a source could have the fleet repository's token sent without TLS.
    fn is_fleet_url(&self, url: &str) -> bool {
        match (RepoUrl::parse(url), RepoUrl::parse(&self.fleet_flags.url)) {
            (Ok(url), Ok(fleet)) => matches!(url.strip_prefix(&fleet), Some("" | ".git")),
            _ => url == self.fleet_flags.url,
        }
    }
}

/// A file's inode, size and time of last change.
type FileVersion = (u64, u64, i64, i64);

/// A file of [`Credentials`]. It is read again whenever it changes, so a rotated password needs no restart.
struct CredentialsFile {
    path: PathBuf,
    cached: Mutex<Option<(FileVersion, Arc<[Credentials]>)>>,
}

impl CredentialsFile {
    pub fn new(path: &Path) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.into()), cached: Mutex::default() }
    }

    pub fn read_entries(&self) -> Result<Arc<[Credentials]>, FetchError> {
        let to_error = |reason: &dyn std::fmt::Display| {
            let message = format!("cannot read the credentials in {}: {reason}", self.path.display());
            FetchError::new(FetchErrorKind::Misconfigured, message)
        };
        let metadata = self.path.metadata().map_err(|error| to_error(&error))?;
        let version = (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        let mut cached = self.cached.lock();
        if let Some((_, entries)) = cached.as_ref().filter(|(cached_version, _)| *cached_version == version) {
            return Ok(entries.clone());
        }
        let bytes = std::fs::read(&self.path).map_err(|error| to_error(&error))?;
        let mut entries = Vec::new();
        for document in yaml::from_slice(&bytes).map_err(|error| to_error(&error))? {
            let Value::Array(list) = document else {
                return Err(to_error(&"expected a list of entries, each with a `url`"));
            };
            for value in list {
                let number = entries.len() + 1;
                let mut entry = parse_entry(value).map_err(|reason| to_error(&format!("entry {number}: {reason}")))?;
                entry.resolve_paths(self.path.parent().unwrap_or(&self.path));
                entries.push(entry);
            }
        }
        Ok(cached.insert((version, entries.into())).1.clone())
    }
}

/// Serde's own messages would quote a password of the wrong type, so each field is tried alone to find the invalid one.
fn parse_entry(value: Value) -> Result<Credentials, String> {
    let Value::Object(fields) = &value else { return Err("expected a map with a `url`".into()) };
    let entry = Credentials::deserialize(&value).map_err(|_| {
        let is_invalid =
            |(name, value): &(&String, &Value)| Credentials::deserialize(serde_json::json!({*name: value})).is_err();
        let name = fields.iter().find(is_invalid).map_or("", |(name, _)| name);
        format!("`{name}` is an unknown field or has an invalid value; write numbers in quotes")
    })?;
    RepoUrl::parse(&entry.url).map_err(|error| format!("`url`: {error}"))?;
    if entry.github_app_id.is_some() != entry.github_app_key_file.is_some() {
        return Err("`githubAppId` and `githubAppKeyFile` require each other".into());
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_file(text: &str) -> Result<Arc<[Credentials]>, FetchError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        CredentialsFile::new(file.path()).read_entries()
    }

    #[test]
    fn a_longer_prefix_inherits_trust_and_never_secrets() {
        let entries = read_file(
            "- {url: 'https://example.com/team/shop', username: shop}\n\
             - {url: 'https://example.com', password: all, allowedSignersFile: /signers}",
        );
        let entries = entries.unwrap();
        let defaults = Credentials { ca_file: Some("/ca".into()), ..Credentials::default() };
        let select = |url| select_credentials(entries.iter(), &defaults, url);
        let shop = select("https://example.com/Team/shop.git");
        assert_eq!((shop.username.as_deref(), shop.has_secret()), (Some("shop"), false));
        assert_eq!((shop.allowed_signers_file, shop.ca_file), (Some("/signers".into()), Some("/ca".into())));
        assert_eq!(select("https://example.com/team/shop-b").password.as_deref(), Some("all"));
        assert!(select("https://example.org/team/shop") == defaults);
    }

    #[test]
    fn the_fleet_flags_apply_to_its_url_only_and_its_ca_to_all() {
        let fleet = Credentials {
            url: "https://example.com/team/fleet.git".into(),
            password: Some("fleet".into()),
            ca_file: Some("/ca".into()),
            allowed_signers_file: Some("/signers".into()),
            ..Credentials::default()
        };
        let table = CredentialsTable::new(&FetchOptions::default(), fleet);
        for (url, is_fleet) in [
            ("https://example.com/team/fleet", true),
            ("https://example.com/team/fleet.git/", true),
            ("http://example.com/team/fleet.git", false),
            ("https://example.com/team/fleet/other.git", false),
            ("https://example.com/team/fleet-b.git", false),
        ] {
            let found = table.find_credentials(url).unwrap();
            assert_eq!([found.has_secret(), found.allowed_signers_file.is_some()], [is_fleet; 2], "{url}");
            assert_eq!(found.ca_file, Some("/ca".into()));
        }
    }

    #[test]
    fn an_error_names_the_entry_and_the_field_without_its_value() {
        let error = read_file("- {url: 'oci://a'}\n- {url: 'oci://b', password: 4711}").err().unwrap().message;
        assert!(error.contains("entry 2: `password`") && !error.contains("4711"), "{error}");
    }
}
