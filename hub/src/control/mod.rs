//! The control loop's logic: from a plan, the clusters' reports and the time to what each cluster should run.
//!
//! [`step()`] is the entry point for both the reconciler and the simulator. It does no I/O, and the time is an input. It
//! runs these stages, each of which owns its state and returns the [`Changes`] that must be stored:
//!
//! | Stage | Reads | Decides |
//! |---|---|---|
//! | [`recovery`] | the bundles that clusters run after a restore | what the next two stages must adopt |
//! | [`scheduler`] | reports, and which removed workloads a rollout still stages | replica shares |
//! | [`rollout`] | reports, and the scheduler's state | which revision each cluster has |
//! | [`dns`] | reports, lost clusters, and the resulting objects | each record's addresses |

mod changes;
pub mod dns;
mod input;
mod observation;
pub mod recovery;
pub mod rollout;
pub mod scheduler;
mod share;
pub mod status;
mod step;
#[cfg(test)]
mod tests;

pub use changes::Changes;
pub use input::{PlannedRevision, Plans, StageInput};
pub use observation::{BundleReport, ClusterObservation, ReplicaStatus};
pub use step::{ControlState, DesiredState, StepInput, StepOutput, step};
