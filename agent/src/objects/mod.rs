//! The state of every object in the bundle.

mod aliases;
mod dependencies;
mod observed;
mod repair_backoff;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod view;
mod waves;

pub use dependencies::{DependencyWait, UnreadyCause};
pub use observed::{ObservedObject, WriteBlocker};
pub use state::{
    Effects, Environment, LiveState, ObjectEvent, ObjectState, ReconcileContext, Repair, Step, UpdateGates,
};
pub use table::ObjectTable;
pub use view::ObjectView;
