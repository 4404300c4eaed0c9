//! The hub: follows Git, schedules workloads, and publishes one bundle per cluster.
//!
//! A module imports only from those below it:
//!
//! | Module | Responsibility |
//! |---|---|
//! | `server` | Start-up, leader election, task supervision, TLS, backup |
//! | `http` | The gateway, the agent and operator APIs and the dashboard; maps errors to status codes |
//! | `integrations` | Metrics, commit statuses, the DNS server, notifications |
//! | `service` | Enrollment, agent updates, commands and queries |
//! | `reconciler` | The thread that runs the control step, stores its decisions and publishes them |
//! | `planning` | The thread that turns commits into plans |
//! | `state` | The reconciler's output, which services read |
//! | `control` | The pure control step: scheduling, rollouts, DNS, recovery |
//! | `source` | The Git mirror, its poller and its archive |
//! | `auth`, `members`, `sequence_log`, `publication` | Principals, member clusters, issued sequences, bundles |
//! | `keys`, `store` | The key ring and the database |
//! | `config`, `changes`, `error`, `ids`, `token_buckets` | Flags and files, change notification, error classes, identifiers, rate limits |
//!
//! The reconciler is the only writer of what is published. Whatever must survive a restart is in the database before
//! any client can see it. Services and in-memory state exist for one term of the leader, to which standbys forward.

mod auth;
mod changes;
mod config;
mod control;
mod error;
#[cfg(test)]
mod formats;
mod http;
mod ids;
mod integrations;
mod keys;
mod members;
mod planning;
pub mod publication;
mod reconciler;
mod sequence_log;
mod server;
mod service;
mod source;
mod state;
mod store;
mod token_buckets;

pub use config::{Options, StorageOptions, state_directory::write_private_file};
pub use keys::KeyFile;
pub use server::{
    Error,
    backup::{BackupError, back_up, restore},
    run,
};
