//! The client of the member cluster's API server. Objects stay JSON, and a list is held in memory one page at a time.

mod api;
mod discovery;
mod error;
pub mod informer;
pub mod json;
pub mod lease;
mod resource;
pub mod watch;

pub use api::{ApiClient, PatchType};
pub use error::ApiError;
pub use resource::{ObjectPath, Resource};
