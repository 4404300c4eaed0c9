//! The sources that the hub polls for revisions.
//!
//! A [`Poller`] asks a [`Source`] for its head, and passes the result on. Building and publishing a revision is the
//! caller's job. [`git`], the fleet repository, is the only implementation. The [`SourceTracker`] polls the sources that
//! the fleet's Apps name, and a [`SourceLock`] has their versions in one revision.

mod error;
pub mod git;
mod lock;
mod poller;
mod tracker;

pub use error::HeadError;
pub use lock::SourceLock;
pub use muster_fetch::{FetchError, FetchErrorKind, git::SignatureError};
pub use poller::{PollTrigger, Poller};
pub use tracker::{SourceChange, SourceStatus, SourceTracker};

use crate::ids::SourceId;

/// An origin of manifests whose newest revision can be polled. All methods may block.
pub trait Source {
    /// One immutable version of the source's files.
    type Revision: PartialEq;
    /// Keeps the watch that [`Self::start_watch`] started until it is dropped.
    type Watch;

    /// Returns the source's identity, which contains no credentials.
    fn id(&self) -> &SourceId;

    /// Returns the trigger that requests an immediate poll of this source.
    fn trigger(&self) -> &PollTrigger;

    /// Fetches and verifies the newest revision.
    fn fetch_head(&self) -> Result<Self::Revision, HeadError<Self::Revision>>;

    /// Fires [`Self::trigger`] whenever the head may have changed. Returns `None` if the source can only be polled.
    fn start_watch(&self) -> Option<Self::Watch>;

    /// Frees local storage that no revision in use needs. Called after each poll.
    fn compact_storage(&self);
}
