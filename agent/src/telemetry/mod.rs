//! Logs, metrics, Kubernetes Events and history events.

pub mod events;
pub mod metrics;
pub mod recorder;
