//! Compares two plans, for `muster diff` and for the hub.
//!
//! [`pair_resources`] matches the resources of two plans by key, and everything else builds on it. [`BundleDiff`] is the update
//! that the hub sends to one cluster, [`Comparison`] finds the content changes that a Rollout stages, and
//! [`DiffReport`] describes a change for the whole fleet, with the deletions that each agent will perform or hold.

mod app_changes;
mod apps;
mod bundle;
mod chart_labels;
mod comparison;
mod encryption;
mod generated;
mod hooks;
mod immutable;
mod prune;
mod report;
mod resources;
mod stages;

pub use app_changes::StagedChanges;
pub use apps::{AppChange, DependencyChange};
pub use bundle::BundleDiff;
pub use chart_labels::{ChartLabelChanges, LabelChange, LabelTargets, PodEffect, is_in_pod_template};
pub use comparison::Comparison;
pub use encryption::EncryptionChange;
pub use generated::ReplacedValue;
pub use hooks::HookRun;
pub use immutable::{ImmutableChange, ImmutableOutcome};
pub use prune::{AppStates, Deletion, list_relocated_keys};
pub use report::{Addition, DiffReport, FieldChanges, ObjectEffect, ReplicaMove, Suspension};
pub use resources::{ResourcePair, get_bundle_item, has_same_variants, pair_resources};
pub use stages::{RolloutPreview, StagePreview};
