//! Fetches from Git repositories, for sources and for the fleet repository.
//!
//! libgit2 speaks Git's protocol, but over the byte streams in `transport`: its own have one set of CAs and host keys
//! for the whole process, and open a connection for each poll.

mod address;
mod advertisement;
mod connection;
mod host;
mod local;
mod remote;
mod signers;
mod source;
mod transport;

pub use address::{Address, HostedAddress, InvalidAddress};
pub use advertisement::RemoteReference;
pub use connection::{Connection, PackRequest};
pub use host::{ApiError, Host};
pub use remote::Remote;
pub use signers::{SignatureError, Signers};
pub(crate) use source::{GitFetcher, is_same_or_descendant};
