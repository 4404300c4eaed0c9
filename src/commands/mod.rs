//! The subcommands, grouped by what they need: a repository, a hub, or the state of a hub or an agent.

pub mod admin;
pub mod demo;
pub mod local;
pub mod remote;
