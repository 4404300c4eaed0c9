//! The reference workload, for tests and benchmarks.
//!
//! Every app is a Deployment, a Service and a ConfigMap on every cluster. The Deployment has four replicas for each
//! cluster, divided 3:2:1 between the regions, and one region pulls its image from a mirror. Both dialects are equivalent.

use std::path::Path;
use std::{fs, io};

const REGIONS: [&str; 3] = ["us", "eu", "ap"];
const MIRRORED_REGION: usize = 1;
const APPS_PER_NAMESPACE: usize = 20;

/// The kinds in which the workload is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Plain objects with Karmada's policies.
    Karmada,
    /// KubeFed's federated kinds.
    KubeFed,
}

/// The size and dialect of a generated repository.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// The number of clusters.
    pub clusters: usize,
    /// The number of apps.
    pub apps: usize,
    /// The dialect of the files.
    pub dialect: Dialect,
}

/// Returns the name of the cluster with this index.
pub fn format_cluster_name(index: usize) -> String {
    format!("{}-{index:04}", REGIONS[index % REGIONS.len()])
}

/// Returns the name of the app with this index.
pub fn format_app_name(index: usize) -> String {
    format!("app-{index:04}")
}

/// Returns the namespace of the app with this index.
pub fn format_namespace(app: usize) -> String {
    format!("team-{:03}", app / APPS_PER_NAMESPACE)
}

fn get_weight(cluster: usize) -> usize {
    REGIONS.len() - cluster % REGIONS.len()
}

/// Formats a YAML document. `rest` continues inside `metadata`. An empty `namespace` is omitted.
fn format_document(api_version: &str, kind: &str, namespace: &str, name: &str, rest: &str) -> String {
    let namespace = if namespace.is_empty() { String::new() } else { format!("  namespace: {namespace}\n") };
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{namespace}{rest}")
}

impl Workload {
    /// Generates every file as (path, text), with each image at tag `v1`.
    pub fn generate_files(self) -> impl Iterator<Item = (String, String)> {
        let shared = [
            ("clusters.yaml".to_owned(), self.format_clusters()),
            ("namespaces.yaml".to_owned(), self.format_namespaces()),
        ];
        shared.into_iter().chain((0..self.apps).map(move |app| self.generate_app_file(app, "v1")))
    }

    /// Writes every file under `root`.
    pub fn write(self, root: &Path) -> io::Result<()> {
        fs::create_dir_all(root.join("apps"))?;
        self.generate_files().try_for_each(|(path, text)| fs::write(root.join(path), text))
    }

    /// Generates one app's file as (path, text), with its image at `tag`.
    pub fn generate_app_file(self, index: usize, tag: &str) -> (String, String) {
        let app = format_app_name(index);
        let namespace = format_namespace(index);
        let text = match self.dialect {
            Dialect::Karmada => self.format_karmada_app(&namespace, &app, tag),
            Dialect::KubeFed => self.format_kubefed_app(&namespace, &app, tag),
        };
        (format!("apps/{app}.yaml"), text)
    }

    fn get_replica_count(self) -> usize {
        4 * self.clusters
    }

    fn format_clusters(self) -> String {
        let (api_version, kind) = match self.dialect {
            Dialect::Karmada => ("cluster.karmada.io/v1alpha1", "Cluster"),
            Dialect::KubeFed => ("core.kubefed.io/v1beta1", "KubeFedCluster"),
        };
        let labels = |index: usize| format!("  labels: {{env: prod, region: {}}}\n", REGIONS[index % REGIONS.len()]);
        (0..self.clusters)
            .map(|index| format_document(api_version, kind, "", &format_cluster_name(index), &labels(index)))
            .collect()
    }

    fn format_namespaces(self) -> String {
        let declare = |name: String| match self.dialect {
            Dialect::Karmada => format_document("v1", "Namespace", "", &name, ""),
            Dialect::KubeFed => format_document(
                "types.kubefed.io/v1beta1",
                "FederatedNamespace",
                &name,
                &name,
                "spec:\n  placement: {clusterSelector: {}}\n",
            ),
        };
        (0..self.apps).step_by(APPS_PER_NAMESPACE).map(format_namespace).map(declare).collect()
    }

    /// Formats the objects of `app`, each as (apiVersion, kind, body).
    fn format_objects(self, app: &str, tag: &str) -> [(&'static str, &'static str, String); 3] {
        let deployment =
            format!(include_str!("workload/deployment.txt"), app = app, tag = tag, replicas = self.get_replica_count());
        let service =
            format!("spec:\n  selector: {{app: {app}}}\n  ports:\n    - {{name: http, port: 80, targetPort: http}}\n");
        let settings: String = (0..12).map(|number| format!("  SETTING_{number}: {app}-value-{number}\n")).collect();
        [
            ("apps/v1", "Deployment", deployment),
            ("v1", "Service", service),
            ("v1", "ConfigMap", format!("data:\n{settings}")),
        ]
    }

    fn format_karmada_app(self, namespace: &str, app: &str, tag: &str) -> String {
        let objects = self
            .format_objects(app, tag)
            .map(|(api_version, kind, body)| format_document(api_version, kind, namespace, app, &body));
        objects.concat() + &format!(include_str!("workload/policies.txt"), app = app, namespace = namespace)
    }

    fn format_kubefed_app(self, namespace: &str, app: &str, tag: &str) -> String {
        let mirror =
            format!("{{path: /spec/template/spec/containers/0/image, value: \"eu.registry.example.com/{app}:{tag}\"}}");
        let mirrored = (MIRRORED_REGION..self.clusters).step_by(REGIONS.len());
        let overrides: String = mirrored
            .map(|index| {
                format!(
                    "    - clusterName: {}\n      clusterOverrides:\n        - {mirror}\n",
                    format_cluster_name(index)
                )
            })
            .collect();
        let wrappers = self.format_objects(app, tag).map(|(_, kind, body)| {
            let template: String = body.lines().map(|line| format!("    {line}\n")).collect();
            let overrides = if kind == "Deployment" { format!("  overrides:\n{overrides}") } else { String::new() };
            let spec = format!("spec:\n  template:\n{template}  placement:\n    clusterSelector:\n      matchLabels: {{env: prod}}\n{overrides}");
            format_document("types.kubefed.io/v1beta1", &format!("Federated{kind}"), namespace, app, &spec)
        });
        let weights: String = (0..self.clusters)
            .map(|index| format!("    {}: {{weight: {}}}\n", format_cluster_name(index), get_weight(index)))
            .collect();
        let preference = format!(
            "spec:\n  targetKind: FederatedDeployment\n  totalReplicas: {}\n  clusters:\n{weights}",
            self.get_replica_count()
        );
        wrappers.concat()
            + &format_document(
                "scheduling.kubefed.io/v1alpha1",
                "ReplicaSchedulingPreference",
                namespace,
                app,
                &preference,
            )
    }
}
