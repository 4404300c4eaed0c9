//! Apps, built with the real `kustomize` and `helm`.

mod capabilities;
#[path = "../../shared/charts.rs"]
mod charts;
mod conventions;
mod dependencies;
mod explained_values;
mod failing;
mod folded_diff;
mod generated;
mod helm;
mod helm_charts;
mod helmignore;
mod hooks;
pub mod hub;
mod kustomize;
mod patches;
mod placing;
mod rbac;
mod registries;
mod restarts;
mod secrets;
pub mod sources;
mod tenants;
mod unknown_scope;
mod values;
mod version_ranges;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use muster_manifests::{Diagnostics, Plan, Planner};
use muster_sandbox::programs;
use muster_source::{BuildOptions, Builder, Snapshot};

use crate::support::{Checkout, CommandOutput, TestPlan, assert_contains, format_fleet, format_native, format_object};

struct Programs {
    helm: PathBuf,
    kustomize: PathBuf,
}

static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let [helm, kustomize] =
        [programs::HELM, programs::KUSTOMIZE].map(|program| runtime.block_on(program.get_path()).unwrap());
    Programs { helm, kustomize }
});

pub fn format_app(name: &str, spec: &str) -> String {
    format_native("App", name, spec)
}

pub fn format_config_map(id: &str, value: &str) -> String {
    format_object("v1", "ConfigMap", id, &format!("data: {{value: '{value}'}}"))
}

/// A checkout with its own build cache.
pub struct Repo {
    pub checkout: Checkout,
    pub cache: tempfile::TempDir,
    pub options: BuildOptions,
}

impl Repo {
    /// With clusters `a`, `b` and `c`.
    pub fn from_files(files: &[(&str, &str)]) -> Self {
        let helm = Some(PROGRAMS.helm.clone());
        let kustomize = Some(PROGRAMS.kustomize.clone());
        let options = BuildOptions { helm, kustomize, ..BuildOptions::default() };
        let repo = Self { checkout: Checkout::from_files(&[]), cache: tempfile::tempdir().unwrap(), options };
        repo.write("clusters.yaml", &format_fleet());
        for (path, text) in files {
            repo.write(path, text);
        }
        repo
    }

    pub fn from_example() -> Self {
        let repo = Self::from_files(&[]);
        charts::copy_example(repo.checkout.path());
        repo
    }

    pub fn write(&self, path: &str, text: &str) {
        self.checkout.write(path, text);
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.checkout.path().join(path)).unwrap()
    }

    pub fn edit(&self, path: &str, from: &str, to: &str) {
        assert_contains(self.read(path), from);
        self.write(path, &self.read(path).replace(from, to));
    }

    pub fn remove(&self, path: &str) {
        let path = self.checkout.path().join(path);
        std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path)).unwrap();
    }

    pub fn create_builder(&self) -> Arc<Builder> {
        Builder::new(self.cache.path().into(), self.options.clone(), Default::default())
    }

    pub fn open_snapshot(&self) -> Snapshot {
        let builder = self.create_builder();
        let sources = muster_source::LocalSources::new(builder.clone(), self.checkout.path().into(), None, Vec::new());
        Snapshot::open_directory(self.checkout.path()).unwrap().with_builder(builder).with_resolver(Arc::new(sources))
    }

    pub fn try_plan(&self) -> Result<Arc<Plan>, Diagnostics> {
        Planner::default().plan_files(&self.open_snapshot())
    }

    #[track_caller]
    pub fn plan(&self) -> TestPlan {
        TestPlan(self.try_plan().unwrap_or_else(|errors| panic!("{}", errors.render(false))))
    }

    /// Asserts that planning fails with an error or help text that contains `expected`. Returns the rendered errors.
    #[track_caller]
    pub fn assert_rejected(&self, expected: &str) -> String {
        let diagnostics = self.try_plan().expect_err("the repository should be rejected");
        assert_contains(
            diagnostics.errors().map(|error| format!("{error} {:?}\n", error.help)).collect::<String>(),
            expected,
        );
        diagnostics.render(false)
    }

    /// The number of distinct builds that have run.
    pub fn count_builds(&self) -> usize {
        std::fs::read_dir(self.cache.path().join("v1/outputs")).map_or(0, Iterator::count)
    }

    pub fn create_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
        command.env("MUSTER_HELM", &PROGRAMS.helm).env("MUSTER_KUSTOMIZE", &PROGRAMS.kustomize);
        command.env("XDG_CACHE_HOME", self.cache.path()).current_dir(self.checkout.path()).args(arguments.split(' '));
        command
    }

    pub fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.create_command(arguments))
    }

    /// Runs `program` in the checkout, and parses the objects that it prints.
    pub fn run_program(&self, program: &PathBuf, arguments: &str) -> Vec<serde_json::Value> {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.cache.path()).current_dir(self.checkout.path());
        let output = CommandOutput::from_command(command.args(arguments.split(' ')));
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
        muster_manifests::yaml::from_slice(output.stdout.as_bytes()).unwrap()
    }
}

/// Asserts that `cluster` gets each of `objects` unchanged, except for the namespace that its App sets.
#[track_caller]
fn assert_delivered(plan: &TestPlan, cluster: &str, objects: &[serde_json::Value]) {
    assert!(!objects.is_empty());
    for object in objects {
        let id = format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        let mut delivered = plan.get_field(&id, cluster, "");
        muster_object::patch::take(&mut delivered, "/metadata/namespace");
        assert_eq!(delivered, *object);
    }
}

#[test]
fn the_example_passes_check_and_explain_and_diff_show_its_apps() {
    let repo = Repo::from_example();
    let check_output = repo.run("check --strict");
    assert_eq!(check_output.exit_code, 0, "{}", check_output.stderr);
    let explained = repo.run("explain . deployment/web --without eu-1").stdout;
    assert_contains(&explained, "sent by App web (web/overlays/${cluster.labels.env})  (apps.yaml:2)");
    assert_contains(&explained, "in its App's output, from web/base/");
    assert_contains(
        repo.run("explain . deployment/api").stdout,
        "not selected by App api: the cluster has env=staging",
    );
    assert_contains(
        repo.run("explain . app/api").stdout,
        "wave -10000\n  Job shop/api-migrate on eu-1, us-1 (pre-install, pre-upgrade hook)\n",
    );

    repo.checkout.commit();
    repo.edit("web/overlays/staging/kustomization.yaml", "1.28", "1.29");
    let diff = repo.run("diff").stdout;
    assert_contains(
        &diff,
        "Apps\n  web (web/overlays/${cluster.labels.env}): 1 object\n\nChanges\n  Deployment shop/web on staging-1",
    );

    // The hub publishes the rest of a commit with a broken App, so a change is compared with that.
    repo.edit("charts/api/Chart.yaml", "name:", "nom:");
    repo.checkout.commit();
    repo.edit("charts/api/Chart.yaml", "nom:", "name:");
    let output = repo.run("diff");
    assert_contains(output.stderr, "App api stays at its last good output");
    assert_contains(output.stdout, "No cluster changes.");
}

#[test]
fn a_missing_program_is_a_transient_error() {
    let repo = Repo::from_example();
    let output = CommandOutput::from_command(
        repo.create_command("check").env_remove("MUSTER_HELM").env_remove("MUSTER_KUSTOMIZE").env("PATH", ""),
    );
    assert_eq!(output.exit_code, 1);
    assert_contains(&output.stderr, "the build needs helm, which is not on PATH; install it, or set MUSTER_HELM");
    assert_contains(&output.stderr, "this error is transient");
    assert_contains(&output.stderr, "the build needs kustomize");
}

#[test]
fn invalid_apps_are_rejected() {
    for (spec, expected) in [
        ("", "needs a `path`"),
        ("path: nowhere", "for a, b, c: `nowhere` does not exist"),
        ("path: ../..", "outside the repository"),
        ("path: /etc", "outside the repository"),
        ("path: web/one.yaml", "is not a directory"),
        ("path: empty", "has no manifests"),
        ("path: 'web/${cluster.nmae}'", "did you mean `name`?"),
        ("path: 'web/${cluster.labels.env}'", "for a, b, c: `${cluster.labels.env}` has no value"),
        ("path: web, namespace: 'A ${cluster.name}'", "`A a` is not a valid namespace"),
        ("path: web, helm: {}", "has no Chart.yaml"),
        ("helm: {repo: 'oci://localhost/x', chart: x, version: latest}", "is neither exact"),
        ("helm: {repo: 'oci://localhost/x', chart: x}", "needs a `version`"),
        ("helm: {repo: 'file:///x', chart: x, version: 1.0.0}", "starts with https://"),
        ("helm: {repo: 'https://me:pw@localhost', chart: x, version: 1.0.0}", "must not contain credentials"),
    ] {
        Repo::from_files(&[
            ("app.yaml", &format_app("x", spec)),
            ("web/one.yaml", &format_config_map("one", "")),
            ("empty/notes.txt", ""),
        ])
        .assert_rejected(expected);
    }
}
