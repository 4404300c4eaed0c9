//! Sources: the repositories, artifacts and chart ranges that builds read besides the fleet repository.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    repo_url::{RepoUrl, Transport, UrlError},
    version_range::{RangeError, VersionRange},
};

/// A source as it is declared. What it stands for can change, unless its selector is exact.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceRef {
    /// The URL as it is written, before any mirror applies.
    pub repo: String,
    /// Which of its versions is used.
    pub selector: VersionSelector,
}

/// Chooses one version of a source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VersionSelector {
    /// A Git repository's default branch, or an OCI repository's tag `latest`.
    Default,
    /// The head of a Git branch.
    Branch(String),
    /// A Git or OCI tag.
    Tag(String),
    /// A Git commit's whole hash, in lower case.
    Commit(String),
    /// An OCI manifest's digest.
    Digest(String),
    /// The highest Git or OCI tag in a [`VersionRange`].
    Semver(String),
    /// A Git tag, or else a branch, or a whole reference name, as in a remote base's `?ref=`.
    Reference(String),
    /// The highest version of a chart in a [`VersionRange`]. The URL is that of a chart repository or registry.
    Chart {
        /// The chart's name.
        name: String,
        /// The range as it is written.
        range: String,
    },
    /// The URL is that of one file, which is downloaded over HTTP.
    File,
}

/// Why a [`SourceRef`] is invalid.
#[derive(Debug, thiserror::Error)]
pub enum SourceRefError {
    /// The URL is invalid.
    #[error(transparent)]
    Url(#[from] UrlError),
    /// The range is invalid.
    #[error(transparent)]
    Range(#[from] RangeError),
    /// The URL names a host, and no repository on it.
    #[error("the URL has no repository path")]
    MissingPath,
    /// The selector is for another kind of source.
    #[error("`{0}` does not apply to {1}")]
    WrongKind(&'static str, &'static str),
    /// The branch or tag has invalid characters.
    #[error("`{0}` is not a valid branch or tag name")]
    InvalidName(String),
    /// The commit is abbreviated, or is not a hash.
    #[error("`{0}` is not a whole commit hash of 40 or 64 hexadecimal digits")]
    InvalidCommit(String),
    /// The digest has another form.
    #[error("`{0}` is not a digest, which is `sha256:` and 64 hexadecimal digits")]
    InvalidDigest(String),
}

fn is_hash(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The rules of `git check-ref-format`. They also keep a name from changing the meaning of a refspec.
fn is_reference_name(name: &str) -> bool {
    let is_segment = |segment: &str| !segment.is_empty() && !segment.starts_with('.') && !segment.ends_with(".lock");
    name.split('/').all(is_segment)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|part| name.contains(part))
        && !name.ends_with('.')
}

impl VersionSelector {
    /// Reads the value of a remote base's `ref`.
    pub fn from_reference(text: &str) -> Self {
        match text.to_ascii_lowercase() {
            _ if ["", "HEAD"].contains(&text) => Self::Default,
            hash if is_hash(&hash, &[40, 64]) => Self::Commit(hash),
            _ => Self::Reference(text.to_owned()),
        }
    }

    /// Whether it always selects the same content.
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Commit(_) | Self::Digest(_))
    }

    /// Applies `substitute` to the text of a selector that an App can declare.
    pub(crate) fn map_text<E>(&self, substitute: impl Fn(&String) -> Result<String, E>) -> Result<Self, E> {
        Ok(match self {
            Self::Branch(name) => Self::Branch(substitute(name)?),
            Self::Tag(name) => Self::Tag(substitute(name)?),
            Self::Commit(hash) => Self::Commit(substitute(hash)?.to_ascii_lowercase()),
            Self::Digest(digest) => Self::Digest(substitute(digest)?),
            Self::Semver(range) => Self::Semver(substitute(range)?),
            other => other.clone(),
        })
    }
}

impl SourceRef {
    /// Whether the URL is that of an OCI repository.
    pub fn is_oci(&self) -> bool {
        self.repo.starts_with("oci://")
    }

    /// Whether the URL is a path on the machine that fetches it.
    pub fn is_local(&self) -> bool {
        RepoUrl::parse(&self.repo).is_ok_and(|url| url.transport == Transport::Local)
    }

    /// Whether it is a Git repository.
    pub fn is_git(&self) -> bool {
        !self.is_oci() && !matches!(self.selector, VersionSelector::Chart { .. } | VersionSelector::File)
    }

    /// Checks the URL and the selector.
    pub fn validate(&self) -> Result<(), SourceRefError> {
        use VersionSelector::*;
        const OCI: &str = "an OCI repository";
        let url = RepoUrl::parse(&self.repo)?;
        match &self.selector {
            Chart { range, .. } => _ = VersionRange::parse(range)?,
            _ if url.path.is_empty() => return Err(SourceRefError::MissingPath),
            Branch(_) if self.is_oci() => return Err(SourceRefError::WrongKind("branch", OCI)),
            Commit(_) if self.is_oci() => return Err(SourceRefError::WrongKind("commit", OCI)),
            Digest(_) if !self.is_oci() => return Err(SourceRefError::WrongKind("digest", "a Git repository")),
            Branch(name) | Tag(name) | Reference(name) if !is_reference_name(name) => {
                return Err(SourceRefError::InvalidName(name.clone()));
            }
            Commit(hash) if !is_hash(hash, &[40, 64]) => return Err(SourceRefError::InvalidCommit(hash.clone())),
            Digest(digest) if !digest.strip_prefix("sha256:").is_some_and(|hash| is_hash(hash, &[64])) => {
                return Err(SourceRefError::InvalidDigest(digest.clone()));
            }
            Semver(range) => _ = VersionRange::parse(range)?,
            _ => {}
        }
        Ok(())
    }
}

/// Formats the kind and the value, or nothing for a selector that has neither.
impl fmt::Display for VersionSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default | Self::File => Ok(()),
            Self::Branch(name) => write!(f, "branch {name}"),
            Self::Tag(name) => write!(f, "tag {name}"),
            Self::Commit(hash) => write!(f, "commit {hash:.8}"),
            Self::Digest(digest) => write!(f, "{digest:.19}"),
            Self::Semver(range) => write!(f, "semver {range}"),
            Self::Reference(name) => write!(f, "ref {name}"),
            Self::Chart { name, range } => write!(f, "chart {name} {range}"),
        }
    }
}

/// Formats the URL, and the selector in parentheses.
impl fmt::Display for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.selector {
            VersionSelector::Default | VersionSelector::File => f.write_str(&self.repo),
            selector => write!(f, "{} ({selector})", self.repo),
        }
    }
}

/// The exact version that a [`SourceRef`] resolved to. It depends only on the source's content, not on when it was
/// fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceVersion {
    /// A Git commit's hash, an OCI manifest's or a file's digest, or a chart's version.
    pub id: String,
    /// The tag that a range selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// For an OCI artifact or a file: the hash of the local commit into which it is unpacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpacked_commit: Option<String>,
    /// For an OCI artifact: the hash of the commit that its annotations say it was built from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin_commit: Option<String>,
    /// A commit's author. Empty for other kinds.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub author: String,
    /// A commit's subject. Empty if another kind has nothing like it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
}

impl SourceVersion {
    /// The hash of the commit that holds the files. It is not a hash for a chart.
    pub fn get_files_commit(&self) -> &str {
        self.unpacked_commit.as_deref().unwrap_or(&self.id)
    }
}

/// Formats the tag, if there is one, and the abbreviated id.
impl fmt::Display for SourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(tag) = &self.tag {
            write!(f, "{tag}@")?;
        }
        match &self.id {
            id if is_hash(id, &[40, 64]) => write!(f, "{id:.8}"),
            id if id.starts_with("sha256:") => write!(f, "{id:.19}"),
            id => f.write_str(id),
        }
    }
}

/// The sources that builds asked for. A version is `None` if the source is unavailable, or is a local checkout.
pub type UsedSources = BTreeMap<SourceRef, Option<Arc<SourceVersion>>>;
