//! The authoritative DNS server for the zones that [`crate::control::dns`] computes.
//!
//! [`server`] reads the zones from the store, so every replica answers as soon as it starts.

mod answer;
pub mod server;
#[cfg(test)]
mod tests;

pub use crate::control::dns::{DOCUMENT_NAME, Serial, Zones};
