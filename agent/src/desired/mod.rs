//! The desired state: the current bundle, and whether the hub has confirmed it.

mod fallback;
mod object;
mod scope;

use std::sync::Arc;

pub use fallback::FallbackManifest;
use muster_protocol::agent::bundle::Bundle;
pub use object::{CertificateExpiry, DesiredObject, FilledManifest, Rejection};
pub use scope::ManagedScope;

/// Where a bundle comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum BundleSource {
    /// The Secret that an earlier term saved. The cluster may already run a later bundle.
    Cache,
    Hub,
}

/// The bundle that the controller reconciles the cluster to.
#[derive(Default)]
pub struct DesiredState {
    bundle: Option<Arc<Bundle>>,
    is_confirmed: bool,
}

/// How a new bundle differs from the one that it replaces.
pub struct BundleChange {
    pub previous: Option<Arc<Bundle>>,
    /// The new bundle is the first from the hub in this term.
    pub is_confirmation: bool,
    pub has_new_content: bool,
    pub has_new_pauses: bool,
    pub has_new_dependencies: bool,
    /// The hub's inputs to prune decisions have changed.
    pub has_new_removal_state: bool,
}

impl DesiredState {
    /// Returns `None` until a bundle has been loaded from the cache or received.
    pub fn bundle(&self) -> Option<&Arc<Bundle>> {
        self.bundle.as_ref()
    }

    /// Whether the hub has sent a bundle in this term.
    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Makes `bundle` the current one.
    pub fn replace_bundle(&mut self, bundle: &Arc<Bundle>, source: BundleSource) -> BundleChange {
        let is_confirmation = source == BundleSource::Hub && !self.is_confirmed;
        self.is_confirmed |= is_confirmation;
        let previous = self.bundle.replace(bundle.clone());
        let old = previous.as_deref();
        BundleChange {
            is_confirmation,
            has_new_content: old.is_none_or(|old| old.header.digest != bundle.header.digest),
            has_new_pauses: old
                .is_none_or(|old| old.attachments.directives.pauses != bundle.attachments.directives.pauses),
            has_new_dependencies: old.is_none_or(|old| old.attachments.dependencies != bundle.attachments.dependencies),
            has_new_removal_state: old.is_some_and(|old| !old.attachments.has_same_removal_state(&bundle.attachments)),
            previous,
        }
    }
}
