//! Reads a directory or a Git commit as the planner's [source tree](muster_manifests::SourceTree), and builds its Apps.
//!
//! The same code walks both, so `muster check` on a checkout lists the same files as the hub does in the commit.

mod archive;
mod artifact;
mod build;
mod entry;
mod file_system;
mod local_sources;
mod resolver;
mod revision;
mod snapshot;
mod values;
mod walk;

pub use archive::Archive;
pub use artifact::Artifact;
pub use build::{BuildOptions, Builder};
pub use local_sources::{LocalSources, SourceCheckout, read_origin_url, to_reference_name};
pub use muster_fetch::Repository;
pub use resolver::{FleetIdentity, SourceResolver};
pub use snapshot::{CheckoutPath, Error, Snapshot};

#[cfg(test)]
mod tests;
