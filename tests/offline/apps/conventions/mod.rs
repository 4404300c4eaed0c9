//! Builds with the options of Flux's and Argo CD's documents, requested directly from the source tree.

mod access;
mod argocd;
mod artifacts;
mod chart_options;
mod flux;

use muster_manifests::{BuildError, BuildRequest, SourceTree, yaml};
use serde_json::Value;

use super::{Repo, format_config_map};
use crate::support::assert_contains;

const CHART: &str = "{apiVersion: v2, name: api, version: 1.0.0}";
/// A template that prints the chart's version and values.
const VALUES_TEMPLATE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, \
    data: {version: {{ quote .Chart.Version }}, values: {{ toJson .Values | quote }}}}";

/// What a build returned.
struct BuildOutcome {
    objects: Result<Vec<Value>, BuildError>,
    input_paths: Vec<String>,
    source_count: usize,
}

/// Parses a child's request from the flow-style `fields` of its serialized form.
fn parse_request(fields: &str) -> BuildRequest {
    let document = yaml::from_slice(format!("{{isRooted: true, {fields}}}").as_bytes()).unwrap().remove(0);
    let mut request: BuildRequest = serde_json::from_value(document).unwrap();
    request.helm.namespace = "shop".into();
    if request.helm.release.is_empty() {
        request.helm.release = "api".into();
    }
    request
}

impl Repo {
    /// Writes a ConfigMap to each of `paths`, named after its file.
    fn write_config_maps(&self, paths: &[&str]) {
        for path in paths {
            self.write(path, &format_config_map(path.rsplit('/').next().unwrap().split('.').next().unwrap(), path));
        }
    }

    fn write_link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.checkout.path().join(path)).unwrap();
    }

    /// Writes a chart with [`VALUES_TEMPLATE`] to `directory`.
    fn write_chart(&self, directory: &str, values: &str) {
        for (name, text) in [("Chart.yaml", CHART), ("templates/a.yaml", VALUES_TEMPLATE), ("values.yaml", values)] {
            self.write(&format!("{directory}/{name}"), text);
        }
    }

    /// Runs the request with `fields`.
    fn run_build(&self, fields: &str) -> BuildOutcome {
        let snapshot = self.open_snapshot();
        let result = snapshot.run_builds(&[&parse_request(fields)]).remove(0);
        let objects = result.output.map(|(_, files)| {
            files.iter().flat_map(|file| yaml::from_slice(&(file.load)().unwrap()).unwrap()).collect()
        });
        assert_eq!(result.unmatched_fields, [""; 0]);
        BuildOutcome { objects, input_paths: result.input_paths, source_count: result.sources.len() }
    }
}

impl BuildOutcome {
    #[track_caller]
    fn get_objects(&self) -> &[Value] {
        self.objects.as_ref().unwrap_or_else(|error| panic!("{error}"))
    }

    /// The objects' names, sorted and separated by spaces.
    #[track_caller]
    fn format_names(&self) -> String {
        let mut names: Vec<_> =
            self.get_objects().iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect();
        names.sort_unstable();
        names.join(" ")
    }

    #[track_caller]
    fn get_object(&self, name: &str) -> &Value {
        self.get_objects().iter().find(|object| object["metadata"]["name"] == name).expect(name)
    }

    /// The values of the chart with [`VALUES_TEMPLATE`].
    #[track_caller]
    fn parse_values(&self) -> Value {
        serde_json::from_str(self.get_objects()[0]["data"]["values"].as_str().unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_error(&self, expected: &str) {
        assert_contains(self.objects.as_ref().expect_err(expected), expected);
    }
}
