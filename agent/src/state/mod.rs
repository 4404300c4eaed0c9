//! The agent's state that outlives a leadership term, which is stored in Secrets.

pub mod inventory;
pub mod persister;
pub mod store;
