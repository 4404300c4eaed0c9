//! What a child App's own document says about the removal of its objects.

use serde::{Deserialize, Serialize};

use crate::defaults::is_default;

/// An App after the change, for one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppState {
    Undeclared,
    Declared,
    /// It selects the cluster, and its build for that cluster has no object.
    Empty,
}

/// What happens to an object that a commit removes. The variants are ordered from the least to the most preserving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalAction {
    /// Deleted, unless another rule holds it.
    #[default]
    Delete,
    Hold,
    Orphan,
}

/// An App's action for each cause of a removal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemovalActions {
    /// For an object that leaves the App's output.
    #[serde(skip_serializing_if = "is_default")]
    pub on_drop: RemovalAction,
    /// For the objects of an App that leaves the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub on_app_removal: RemovalAction,
}

/// The rules of an App for the objects that have no [prune policy](crate::sync_options::PrunePolicy) of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemovalRules {
    #[serde(flatten)]
    pub actions: RemovalActions,
    /// A build without objects is not held for that reason.
    #[serde(skip_serializing_if = "is_default")]
    pub allows_empty: bool,
    /// The ids and actions of the App's parent, that App's parent and so on, up to the last whose actions are not the default.
    #[serde(skip_serializing_if = "is_default")]
    pub ancestors: Vec<(String, RemovalActions)>,
}

impl RemovalRules {
    /// Whether they can preserve an object that would otherwise be deleted.
    pub(crate) fn may_preserve(&self) -> bool {
        !is_default(&self.actions) || !self.ancestors.is_empty()
    }

    /// Returns the action for an object whose App has left the cluster. An App's document is one of its parent's objects,
    /// so a parent that would not delete the document preserves the App's objects.
    pub(crate) fn get_app_removal_action(&self, get_app_state: &dyn Fn(&str) -> AppState) -> RemovalAction {
        let mut action = self.actions.on_app_removal;
        for (app, actions) in &self.ancestors {
            if get_app_state(app) != AppState::Undeclared {
                return action.max(actions.on_drop);
            }
            action = action.max(actions.on_app_removal);
        }
        action
    }
}
