//! The use cases behind the HTTP handlers: enrollment, agent updates, commands and queries. Nothing here knows HTTP.

pub mod agents;
pub mod commands;
pub mod enrollment;
mod error;
pub mod query;
mod query_context;

pub use error::{Error, PauseCause};
pub use query_context::QueryContext;
