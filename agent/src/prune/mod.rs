//! Removes objects that have left the bundle.

pub mod conflict;
pub mod operation;
mod order;
mod succession;
mod table;
mod view;

pub use order::{PendingItem, RemovalOrder};
pub use table::{PruneProgress, PruneState, PruneTable};
pub use view::{PruneParameters, PruneStep, PruneView};
