//! The agent: fetches one cluster's bundle, applies it, repairs drift, prunes, and reports.
//!
//! The replica that holds the cluster's Lease runs one *term*: it loads the state that earlier terms saved in the
//! cluster, and then runs the controller, the hub client and the Event sender concurrently. Only the saved state
//! outlives a term, so a restart, a change of leader and a recovery from an outage all take the same code path.
//!
//! A module imports only those in its own row or in later rows, and never cyclically:
//!
//! | Modules | Job |
//! |---|---|
//! | `leader` | Leader election, and the start of a term |
//! | `controller` | The event loop, which owns the parts in the rows below |
//! | `status` | Object and cluster status, from read-only views |
//! | `prune`, `hooks` | The order and the execution of removals; the hooks of Apps |
//! | `objects` | The state machine of each object, and the table of them |
//! | `generated`, `hub`, `state` | Charts' generated values; the protocol client; the inventory and its persistence |
//! | `desired`, `directives`, `queue`, `watchers`, `definitions` | The bundle; pauses and reverts; the work queue; the watches of objects and of CRDs |
//! | `apply`, `health`, `cache`, `drift`, `telemetry` | Operations on one object, and what they need |
//! | `kubernetes` and the helper modules | The API server's client |

mod apply;
mod backoff;
mod cache;
mod controller;
mod definitions;
mod desired;
mod directives;
mod drift;
mod error;
#[cfg(test)]
mod formats;
mod generated;
mod health;
mod hooks;
mod hub;
mod kubernetes;
mod leader;
mod markers;
mod objects;
mod options;
mod panics;
mod prune;
mod queue;
mod retry;
mod secret_values;
mod state;
mod status;
mod task;
mod telemetry;
mod watchers;

pub use error::Error;
pub use options::{Options, parse_namespace};
pub use state::inventory::Inventory;
use tokio_util::sync::CancellationToken;

/// Runs the agent until `stop` is cancelled. It then saves its state and releases the Lease to a standby.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let mut panic_locations = panics::watch_panics();
    tokio::select! {
        biased;
        Some(location) = panic_locations.recv() => Err(Error::Panicked(location)),
        result = leader::run_election_loop(options, stop) => result,
    }
}
