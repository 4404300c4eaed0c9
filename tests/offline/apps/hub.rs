//! Simulates the hub's plan worker: it reads commits in order, and compares each plan with a replay.

use std::sync::Arc;

use muster_manifests::{Diagnostics, Fallbacks, LoadedModel, Plan, Planner};
use muster_source::{LocalSources, Repository};

use super::Repo;
use crate::support::TestPlan;

#[derive(Default)]
pub struct Hub {
    planner: Planner,
    pub model: Arc<LoadedModel>,
}

impl Hub {
    /// Commits and reads the files. Asserts that a new planner gets the same result from the stored record.
    #[track_caller]
    pub fn read_commit(&mut self, repo: &Repo) -> Result<TestPlan, Diagnostics> {
        repo.checkout.commit();
        let repository = Repository::open(repo.checkout.path()).unwrap();
        let commit = repository.lock().head().unwrap().target().unwrap().to_string();
        let open_commit = |commit: &str| {
            let builder = repo.create_builder();
            let sources = LocalSources::new(builder.clone(), repo.checkout.path().into(), None, Vec::new());
            Ok::<_, Diagnostics>(
                muster_source::Snapshot::open_commit(&repository, commit.parse().unwrap(), "", None)
                    .unwrap()
                    .with_builder(builder)
                    .with_resolver(Arc::new(sources)),
            )
        };
        self.model = self.planner.read_commit(&commit, &open_commit(&commit)?, &self.model)?;
        let plan = self.planner.plan(&self.model)?;

        let stored = serde_json::to_string(&self.model.record_fallbacks()).unwrap();
        let fallbacks: Fallbacks = serde_json::from_str(&stored).unwrap();
        let mut restarted = Planner::default();
        let replayed = restarted.replay(&commit, &fallbacks, open_commit).unwrap();
        assert_eq!(describe_plan(&restarted.plan(&replayed).unwrap()), describe_plan(&plan), "{stored}");
        assert_eq!(replayed.record_fallbacks(), fallbacks);
        Ok(TestPlan(plan))
    }

    pub fn list_errors(&self) -> Vec<String> {
        self.model.list_isolated_errors().map(ToString::to_string).collect()
    }

    /// Such as `App web` or `Tenant shop`.
    pub fn list_failing(&self) -> Vec<&str> {
        self.model.list_isolated_errors().map(|error| error.subject.as_str()).collect()
    }

    pub fn holds_removals(&self, cluster: &str, namespace: &str) -> bool {
        self.model.compute_unbuilt_scope(cluster).covers(&muster_object::ObjectKey::new(
            "",
            "ConfigMap",
            namespace,
            "any",
        ))
    }
}

/// Each cluster's objects and held removals, and the errors.
fn describe_plan(plan: &Plan) -> Vec<String> {
    let describe_cluster = |id| {
        let objects =
            plan.bundle(id).map(|(resource, variant)| format!("{} {}", resource.key(), variant.item.digest()));
        format!(
            "{:?} {:?}",
            Vec::from_iter(objects),
            plan.model().compute_unbuilt_scope(&plan.fleet().cluster(id).name)
        )
    };
    let errors = plan.model().list_isolated_errors().map(|error| format!("{error:?}"));
    plan.fleet().ids().map(describe_cluster).chain(errors).collect()
}
