//! The conditions under which a child App's changes are released, and the Rollout that they imply.

use std::sync::Arc;

use jiff::Timestamp;
use muster_object::{Digest, ObjectKey};
use serde::{Deserialize, Serialize};

use super::Window;
use crate::ClusterSet;

const GROUP: &str = "muster.dev";
const KIND: &str = "App";
/// Bounds the search for a time at which several schedules are open.
const MAX_SEARCH_STEPS: usize = 1000;

/// What the changes of one App wait for before the first stage. Unlike a declared Rollout, these also stage the App's
/// first creation, and the replica counts that no Split divides.
pub struct AppGates {
    /// The App's id.
    pub app: Arc<str>,
    /// The clusters on which the gates apply.
    pub(crate) clusters: ClusterSet,
    /// Why each change needs approval, if it does.
    pub approval_cause: Option<String>,
    /// Set if the document that declares the App is in the output of an App whose changes need approval.
    pub parent_approval: Option<ParentApproval>,
    /// The App's position among those that are updated in order.
    pub step: Option<SyncStep>,
    /// All must be open for a release.
    pub schedules: Vec<SyncSchedule>,
    /// Whether the stages are those of a declared Rollout that selects the App's objects.
    pub has_declared_stages: bool,
}

/// Requires approval for an App's creation, and for the changes that come with a change of its own document.
pub struct ParentApproval {
    /// The id of the nearest ancestor whose changes need approval.
    pub parent: Arc<str>,
    /// Identifies what the App's document asks to build.
    pub declaration_digest: Digest,
}

/// One step of a group of Apps. A step starts once no App of an earlier step has a change in progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncStep {
    /// Names the group, such as `ApplicationSet argocd/web`.
    pub group: String,
    /// Counted from 1.
    pub number: usize,
    /// How many Apps of the step are updated at a time. `None` if there is no limit.
    pub batch_size: Option<usize>,
}

/// The times at which changes may be released.
#[derive(Clone)]
pub struct SyncSchedule {
    /// Names the declaration that it comes from.
    pub description: String,
    /// The schedule is open while any of these is. With none, it is never open.
    pub(crate) windows: Vec<Window>,
    /// Whether an approval releases a change while the schedule is closed.
    pub allows_approval: bool,
}

impl SyncSchedule {
    /// The earliest time from `now` at which all `schedules` are open, or `None` if there is none.
    pub fn find_common_opening(schedules: &[&Self], now: Timestamp) -> Option<Timestamp> {
        let mut time = now;
        for _ in 0..MAX_SEARCH_STEPS {
            let mut latest = time;
            for schedule in schedules {
                let openings = schedule.windows.iter().map(|window| window.find_next_opening(time));
                latest = latest.max(openings.min().filter(|opening| *opening < Timestamp::MAX)?);
            }
            if latest == time {
                return Some(time);
            }
            time = latest;
        }
        None
    }
}

impl AppGates {
    /// Returns the key of the Rollout that the gates of the App `id` imply.
    pub(crate) fn build_rollout_key(id: &str) -> ObjectKey {
        let (namespace, name) = id.split_once('/').unwrap_or(("", id));
        ObjectKey::new(GROUP, KIND, namespace, name)
    }

    /// Returns the id of the App whose gates imply the Rollout `key`, or `None` for a declared Rollout.
    pub fn parse_app_id(key: &ObjectKey) -> Option<String> {
        key.is(GROUP, KIND).then(|| match key.namespace() {
            "" => key.name().to_owned(),
            namespace => format!("{namespace}/{}", key.name()),
        })
    }

    /// Says why a change needs approval, if it does. `earlier` are the App's gates at the content that clusters have,
    /// and `None` if some cluster does not have the App.
    pub fn find_approval_cause(&self, earlier: Option<&Self>) -> Option<String> {
        let get_digest = |gates: &Self| Some(gates.parent_approval.as_ref()?.declaration_digest);
        let is_redeclared = earlier.and_then(get_digest) != get_digest(self);
        let inherited = self.parent_approval.as_ref().filter(|_| is_redeclared);
        let describe = |ParentApproval { parent, .. }: &ParentApproval| {
            format!("App {parent}, whose changes need approval, creates it or changes its document")
        };
        self.approval_cause.clone().or_else(|| inherited.map(describe))
    }

    /// Whether the App must become healthy for its rollout to end, because other Apps or clusters wait for that.
    pub fn awaits_health(&self) -> bool {
        self.step.is_some() || self.has_declared_stages
    }
}
