//! Resolves a [source](muster_manifests::SourceRef) to an exact version, and downloads it. The hub and the offline
//! commands share it.
//!
//! Whatever its kind, a source's files end up in a commit of a local bare repository, one for each URL. So builds and
//! the hub's archive read only Git objects, and no source can reach another's.

mod credentials;
mod download;
mod error;
mod fetcher;
pub mod git;
mod mirrors;
mod objects;
mod options;
pub mod packs;
mod repository;
mod runtime;
mod store;
mod text_file;
mod tls;

pub use credentials::{Credentials, Endpoint, HostKind};
pub use download::{ChartLocation, ChartPackage, DOWNLOADED_FILE, RegistryChart};
pub use error::{FetchError, FetchErrorKind};
pub use fetcher::Fetcher;
pub use mirrors::UrlMirror;
pub use options::FetchOptions;
pub use repository::{Repository, parse_object_id, read_author_and_subject};
pub use text_file::{TextFileError, read_text};
