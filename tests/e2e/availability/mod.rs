//! Failures of a hub, its database, and their connections.

mod autoscaling;
mod backup;
mod database;
mod notifications;
pub mod replicas;
mod reports;
mod restores;
