//! One module for each page: its handler, and the data of its template.

pub mod action;
pub mod activity;
pub mod approvals;
pub mod apps;
pub mod cluster;
pub mod drift;
pub mod fleet;
pub mod rollouts;
pub mod sign_in;
pub mod workload;
pub mod workloads;
