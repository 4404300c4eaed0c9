//! The scenario's work tree, and a record of what each commit allows on each cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{CLUSTERS, GATED_STAGE, Placement, WORKLOADS, Workload, pods::Image};
use crate::{
    agent::objects::{ManifestBuilder, build_object, build_widget_crd},
    faults::{
        NAMESPACE,
        invariants::Expectations,
        objects::{WIDGET_GROUP, create_manifest, create_policy, create_weighted_split, holds_data},
        rng::Rng,
    },
    support::Fleet,
};

/// The manifest directories of the two Apps that can fail: plain files, and a Helm chart.
pub const APP_DIRECTORIES: [&str; 2] = ["apps/plain", "apps/chart/templates"];
/// An App that never fails.
const BASE_DIRECTORY: &str = "apps/base";
pub const DATA_PREFIXES: [&str; 4] = ["claim", "set", "widget", "balancer"];
/// A ConfigMap on every cluster that no Rollout binds.
pub const MARKER: &str = "map-marker";
/// Holds data, and has the placement of the ordered workloads.
pub const ORDERED_WIDGET: &str = "widget-ordered";
const MAX_APP_OBJECT_COUNT: usize = 12;

#[derive(Default)]
pub struct Repository {
    pub commit_count: u32,
    /// Of the first workload. The others have the same version, and are never bad.
    pub image: Image,
    /// In Git for a fixed workload; as set by the load for an autoscaled one.
    pub sizes: BTreeMap<Workload, u32>,
    /// The objects in the Apps that can fail, each with its index in [`APP_DIRECTORIES`].
    pub app_objects: BTreeMap<String, usize>,
    pub failing_app: Option<usize>,
    pub expectations: [Expectations; CLUSTERS.len()],
    is_order_reversed: bool,
}

fn write_object(fleet: &Fleet, directory: &str, object: &Value) {
    fleet.write_file(&format!("{directory}/{}.yaml", object["metadata"]["name"].as_str().unwrap()), object.to_string());
}

fn create_native_object(kind: &str, name: &str, spec: Value) -> Value {
    build_object("muster.dev/v1alpha1", kind, name, json!({"spec": spec}))
}

impl Repository {
    pub fn create(fleet: &Fleet, rng: &mut Rng) -> Self {
        let mut repository = Self { commit_count: 1, ..Self::default() };
        fleet.declare_clusters(CLUSTERS);
        for name in ["base", "plain", "chart"] {
            let spec = json!({"path": format!("apps/{name}"), "namespace": NAMESPACE});
            write_object(fleet, "fleet", &create_native_object("App", name, spec));
        }
        fleet.write_file("apps/chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
        // Keeps the directory in Git when the App has no objects.
        fleet.write_file("apps/plain/README.md", "");
        let definition = build_widget_crd(WIDGET_GROUP);
        write_object(fleet, BASE_DIRECTORY, &definition);
        for expectation in &mut repository.expectations {
            expectation.placed.insert((definition["metadata"]["name"].as_str().unwrap().into(), 0));
            // A move may delete these. The capacity invariant decides whether it was too early.
            let ordered_names = WORKLOADS
                .into_iter()
                .filter(|workload| workload.placement == Placement::Ordered)
                .map(|workload| workload.name);
            let autoscalers = WORKLOADS.into_iter().filter_map(|workload| workload.autoscaler);
            for name in ordered_names.chain(autoscalers).chain([ORDERED_WIDGET]) {
                expectation.removed.insert(name.into(), u32::MAX);
            }
        }
        let widget = create_manifest(ORDERED_WIDGET, 1).with_patch(json!({"metadata": {"labels": {"on": "ordered"}}}));
        write_object(fleet, "fleet", &widget);
        repository.allow_content(ORDERED_WIDGET, 1, Placement::Ordered.get_candidates());
        repository.sizes = WORKLOADS.into_iter().map(|workload| (workload, 6)).collect();
        repository.write_marker(fleet);
        repository.write_release(fleet, false);
        repository.write_weights(fleet, rng);
        repository.write_order(fleet);
        Self::write_rollouts(fleet, true);
        for (index, prefix) in DATA_PREFIXES.iter().enumerate() {
            repository.write_app_object(fleet, &format!("{prefix}-1"), index % APP_DIRECTORIES.len());
        }
        repository
    }

    /// Without `has_stages`, one stage has every cluster and no gate.
    pub fn write_rollouts(fleet: &Fleet, has_stages: bool) {
        for placement in Placement::ALL {
            let stages = placement.get_candidates().map(|index| {
                let name = CLUSTERS[index];
                json!({"name": name, "clusters": {"clusterNames": [name]}, "approval": index == GATED_STAGE})
            });
            let stages = if has_stages { stages.collect() } else { vec![json!({"name": "all"})] };
            let selector =
                json!({"kind": "Deployment", "labelSelector": {"matchLabels": {"on": placement.get_label()}}});
            let rollout = create_native_object(
                "Rollout",
                placement.get_label(),
                json!({"resources": [selector], "stages": stages}),
            );
            write_object(fleet, "fleet", &rollout.with_patch(json!({"metadata": {"namespace": NAMESPACE}})));
        }
    }

    fn allow_content(&mut self, name: &str, stamp: u32, clusters: std::ops::Range<usize>) {
        for expectation in &mut self.expectations[clusters] {
            expectation.placed.insert((name.into(), stamp));
            if holds_data(name) {
                expectation.held.insert(name.into());
            }
        }
    }

    pub fn write_marker(&mut self, fleet: &Fleet) {
        self.allow_content(MARKER, self.commit_count, 0..CLUSTERS.len());
        write_object(fleet, BASE_DIRECTORY, &create_manifest(MARKER, self.commit_count));
    }

    /// Gives every workload a new version, which is the commit's number.
    pub fn write_release(&mut self, fleet: &Fleet, is_bad: bool) {
        self.image = Image { version: self.commit_count, is_bad };
        self.write_workloads(fleet);
    }

    pub fn write_workloads(&mut self, fleet: &Fleet) {
        for workload in WORKLOADS {
            let label = json!({"metadata": {"labels": {"on": workload.placement.get_label()}}});
            let image = Image { is_bad: self.image.is_bad && workload == WORKLOADS[0], ..self.image };
            let replica_count = workload.autoscaler.is_none().then_some(self.sizes[&workload]);
            let deployment = create_manifest(workload.name, image.version).with_image(&image.to_string());
            write_object(fleet, "fleet", &deployment.with_replicas(replica_count).with_patch(label.clone()));
            self.allow_content(workload.name, image.version, workload.placement.get_candidates());
            if let Some(name) = workload.autoscaler {
                let bounds = json!({"spec": {"minReplicas": 6, "maxReplicas": 100}});
                write_object(fleet, "fleet", &create_manifest(name, 1).with_patch(bounds).with_patch(label));
                self.allow_content(name, 1, workload.placement.get_candidates());
            }
        }
    }

    pub fn write_weights(&self, fleet: &Fleet, rng: &mut Rng) {
        let split = create_weighted_split(CLUSTERS.into_iter().map(|name| (name, 1 + rng.next_below(3))));
        write_object(
            fleet,
            "fleet",
            &create_policy("split", &["workload", "hpa"], json!({"replicaScheduling": split})),
        );
    }

    pub fn reverse_order(&mut self, fleet: &Fleet) {
        self.is_order_reversed ^= true;
        self.write_order(fleet);
    }

    fn write_order(&self, fleet: &Fleet) {
        let order = if self.is_order_reversed { [CLUSTERS[2], CLUSTERS[1]] } else { [CLUSTERS[1], CLUSTERS[2]] };
        let groups = order.map(|name| json!({"affinityName": name, "clusterNames": [name]}));
        let policy = create_policy("ordered", &["workload", "hpa", "widget"], json!({"clusterAffinities": groups}));
        write_object(fleet, "fleet", &policy);
    }

    pub fn set_failing_app(&mut self, fleet: &Fleet, app: Option<usize>) {
        if let Some(old_app) = std::mem::replace(&mut self.failing_app, app) {
            fleet.remove_file(&format!("{}/broken.yaml", APP_DIRECTORIES[old_app]));
        }
        if let Some(app) = app {
            fleet.write_file(&format!("{}/broken.yaml", APP_DIRECTORIES[app]), "kind: [");
        }
    }

    pub fn write_app_object(&mut self, fleet: &Fleet, name: &str, app: usize) {
        if let Some(old_app) = self.app_objects.insert(name.into(), app) {
            fleet.remove_file(&format!("{}/{name}.yaml", APP_DIRECTORIES[old_app]));
        }
        self.allow_content(name, self.commit_count, 0..CLUSTERS.len());
        write_object(fleet, APP_DIRECTORIES[app], &create_manifest(name, self.commit_count));
    }

    pub fn remove_app_object(&mut self, fleet: &Fleet, name: &str) {
        let app = self.app_objects.remove(name).unwrap();
        fleet.remove_file(&format!("{}/{name}.yaml", APP_DIRECTORIES[app]));
        for expectation in &mut self.expectations {
            expectation.removed.insert(name.into(), self.commit_count);
        }
    }

    pub fn fill_empty_apps(&mut self, fleet: &Fleet) {
        for app in 0..APP_DIRECTORIES.len() {
            if !self.app_objects.values().any(|owner| *owner == app) {
                self.write_app_object(fleet, &format!("map-{}-{app}", self.commit_count), app);
            }
        }
    }

    /// Adds, changes or removes an object, moves it to the other App, or empties an App. No name is used twice.
    pub fn change_apps(&mut self, fleet: &Fleet, rng: &mut Rng) {
        let app = rng.next_below(APP_DIRECTORIES.len());
        let names: Vec<_> = self.app_objects.keys().cloned().collect();
        if names.len() <= rng.next_below(MAX_APP_OBJECT_COUNT) {
            let prefix = rng.choose_weighted(DATA_PREFIXES.into_iter().chain(["map"]).map(|prefix| (prefix, 1)));
            return self.write_app_object(fleet, &format!("{prefix}-{}", self.commit_count), app);
        }
        let name = &names[rng.next_below(names.len())];
        match rng.next_below(12) {
            0 => {
                let app_names: Vec<_> = names.iter().filter(|name| self.app_objects[*name] == app).collect();
                for name in app_names {
                    self.remove_app_object(fleet, name);
                }
            }
            1..6 => self.remove_app_object(fleet, name),
            _ => self.write_app_object(fleet, name, app),
        }
    }
}
