//! The model of a Kubernetes object that the hub and the agent share.
//!
//! Objects are plain JSON here, because typed structs would drop unknown fields.
//! Nothing in this crate does I/O or reads a clock.

pub mod app_content;
mod bundle_item;
pub mod capacity;
pub mod custom_kinds;
mod defaults;
pub mod diff;
mod digest;
pub mod expression;
pub mod generated;
pub mod graph;
mod group;
pub mod health;
pub mod hooks;
pub mod ignore_rule;
mod key;
pub mod kinds;
pub mod names;
pub mod patch;
pub mod pod;
pub mod prune;
pub mod quantity;
pub mod redact;
pub mod reference;
mod removal_rules;
mod resources;
pub mod restart;
pub mod secret_values;
pub mod sync_options;
pub mod text_operator;

pub use bundle_item::BundleItem;
pub use digest::Digest;
pub use key::ObjectKey;
pub use sync_options::SyncOptions;
