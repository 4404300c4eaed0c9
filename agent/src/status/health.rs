//! The reported health of an object: its own status, refined by its pods and by `FailedCreate` Events.

use std::{cell::OnceCell, collections::HashMap};

use muster_object::{ObjectKey, kinds};
use muster_protocol::agent::report::{self, StatusReason, SyncState};

use super::StatusView;
use crate::{
    cache::{ClusterCache, PodProblem, Workload},
    health::{Cause, Health},
    objects::{LiveState, ObjectState},
};

/// The problems that pods and Events show. Each map is built on first use, at most once per report.
pub struct PodDiagnostics<'a> {
    cache: &'a ClusterCache,
    pod_problems: OnceCell<HashMap<Workload, Vec<PodProblem>>>,
    /// By the workload's UID.
    create_failures: OnceCell<HashMap<String, String>>,
}

impl<'a> PodDiagnostics<'a> {
    /// Reads nothing from `cache` until a problem is looked up.
    pub fn new(cache: &'a ClusterCache) -> Self {
        Self { cache, pod_problems: OnceCell::new(), create_failures: OnceCell::new() }
    }

    /// Returns a problem for each pod template of the workload `key` whose pods have one.
    pub fn get_pod_problems(&self, key: &ObjectKey) -> &[PodProblem] {
        let by_workload = self.pod_problems.get_or_init(|| self.cache.collect_pod_problems());
        let find_problems = |kind: &str| {
            by_workload.get(&Workload { namespace: key.namespace().into(), kind: kind.into(), name: key.name().into() })
        };
        // The cache lists pods that are owned through a ReplicaSet under an empty kind.
        let may_own_replica_sets = kinds::find_by_key(key).is_none_or(|built_in| built_in.kind == "Deployment");
        match find_problems(key.kind()) {
            None if may_own_replica_sets => find_problems("").map_or(&[], Vec::as_slice),
            problems => problems.map_or(&[], Vec::as_slice),
        }
    }

    fn get_create_failure(&self, workload_uid: &str) -> Option<&String> {
        self.create_failures.get_or_init(|| self.cache.collect_create_failures()).get(workload_uid)
    }
}

impl StatusView<'_> {
    /// Returns the health of `object`, with its cause if the sync state `sync` does not explain it.
    pub(super) fn get_health(
        self,
        object: &ObjectState,
        sync: SyncState,
        pod_problems: &[PodProblem],
        diagnostics: &PodDiagnostics,
    ) -> (report::Health, Option<Cause>) {
        use report::Health::{Degraded, Healthy, Progressing, Unknown};
        let objects = self.objects();
        if objects.is_unread_workload(object) {
            return (Unknown, None);
        }
        // The health of the previous revision does not predict that of the revision being applied.
        if !object.is_applied() && sync == SyncState::Syncing {
            return (Progressing, None);
        }
        let observed = match object.live() {
            _ if objects.is_healthy(object) => return (Healthy, None),
            LiveState::Present(observed) => observed,
            LiveState::Expired if object.is_applied() => {
                let message = objects.get_job_failure(object).unwrap_or_default();
                return (Degraded, Some(Cause::new(StatusReason::JobFailed, message)));
            }
            _ if matches!(sync, SyncState::Failed | SyncState::Drifted) => return (Degraded, None),
            _ => return (Progressing, None),
        };
        // Failing pods of an older template must not make the rollout that replaces them look degraded.
        let template_id = observed.pod_template_id.as_deref();
        let current_problem =
            pod_problems.iter().find(|problem| template_id.is_none_or(|id| id == problem.template_id));
        let (health, cause) = match (&observed.health, current_problem) {
            (Health::Progressing(cause), _) if cause.reason == StatusReason::GenerationNotObserved => {
                (Progressing, cause.clone())
            }
            (Health::Progressing(cause), None) if let Some(old_problem) = pod_problems.first() => {
                let message = format!("{}; an old pod has {}", cause.message, old_problem.message);
                (Progressing, Cause::new(cause.reason, message))
            }
            (_, Some(problem)) => (Degraded, Cause::new(problem.reason, &problem.message)),
            (Health::Degraded(cause), _) => (Degraded, cause.clone()),
            // An Event outlives its cause, so it counts only while pods are missing.
            (Health::Progressing(_), _)
                if observed.has_missing_pods
                    && let Some(message) = diagnostics.get_create_failure(&observed.uid) =>
            {
                (Degraded, Cause::new(StatusReason::FailedCreate, message))
            }
            (Health::Progressing(cause), _) => (Progressing, cause.clone()),
            (Health::Unbound { storage_class }, _) => {
                let message = format!("the claim is not bound to a volume of StorageClass {storage_class}");
                (Progressing, Cause::new(StatusReason::VolumePending, message))
            }
            (Health::Healthy, _) => return (Healthy, None),
        };
        (health, Some(cause))
    }
}
