//! The agent's connection to the hub: joining, fetching and reporting. The controller keeps working if all three fail.

pub mod credentials;
mod fetcher;
mod report_limits;
mod reporter;

pub use credentials::CredentialManager;
pub use fetcher::{Fetcher, HubEvent};
pub use reporter::{Reporter, StatusSnapshot};
