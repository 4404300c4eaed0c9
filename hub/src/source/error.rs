//! Why a poll yields no revision.

use muster_fetch::{FetchError, git::SignatureError};

/// Why the head of a source is not passed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeadError<Revision> {
    /// The head is unknown.
    Fetch(FetchError),
    /// The head was fetched, but signatures are required and it has none that is accepted.
    Signature { revision: Revision, error: Box<SignatureError> },
}
