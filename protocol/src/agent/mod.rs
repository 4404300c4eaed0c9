//! The contract between the hub and its agents.
//!
//! An agent [`join`]s once, then long-polls for [`bundle`] updates and [`directives`], and sends [`report`]s.

pub mod bundle;
pub mod dependencies;
pub mod directives;
pub mod generation;
pub mod items;
pub mod join;
mod reason;
pub mod report;
pub mod signing;
