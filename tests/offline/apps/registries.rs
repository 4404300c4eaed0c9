//! OCI artifacts and charts in a real registry, pushed by the real `flux`, `oras` and `helm`.

use std::{
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use muster_sandbox::{Process, programs, reserve_port};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use super::{PROGRAMS, Repo, charts::ChartServer, format_app, format_config_map};
use crate::support::{CommandOutput, assert_contains};

const PASSWORD: &str = "open sesame";
/// The user `reader` with [`PASSWORD`].
const HTPASSWD: &str = "reader:$2a$10$1Hwouzp0l.CFLax9mNFCo.AuRhNtyI9gMuTq.mHgVdiV6xMZ4h5Hu";

/// A `docker-registry` process, and a directory of files to push to it.
struct Registry {
    address: String,
    is_secure: bool,
    process: Process,
    files: Repo,
}

fn find_program(program: programs::Program) -> PathBuf {
    tokio::runtime::Runtime::new().unwrap().block_on(program.get_path()).unwrap()
}

impl Registry {
    /// With `certificate_kind`, it requires the password, and TLS with a self-signed certificate of that kind.
    fn start(certificate_kind: Option<IsCa>) -> Self {
        let is_secure = certificate_kind.is_some();
        let files = Repo::from_files(&[("htpasswd", HTPASSWD), ("password", PASSWORD)]);
        let root = files.checkout.path();
        let address = format!("127.0.0.1:{}", reserve_port());
        let storage = json!({"filesystem": {"rootdirectory": root.join("storage")}});
        let mut config = json!({"version": "0.1", "storage": storage, "http": {"addr": address}});
        if let Some(kind) = certificate_kind {
            let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
            parameters.is_ca = kind;
            let key = KeyPair::generate().unwrap();
            files.write("ca.pem", &parameters.self_signed(&key).unwrap().pem());
            files.write("key.pem", &key.serialize_pem());
            config["http"]["tls"] = json!({"certificate": root.join("ca.pem"), "key": root.join("key.pem")});
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": root.join("htpasswd")}});
        }
        files.write("config.json", &config.to_string());
        let mut command = Command::new("docker-registry");
        let process = Process::spawn(command.arg("serve").arg(root.join("config.json")), root.join("log")).unwrap();
        let is_listening = process.wait_until(|| async { TcpStream::connect(&address).is_ok() });
        tokio::runtime::Runtime::new().unwrap().block_on(is_listening).unwrap();
        Self { address, is_secure, process, files }
    }

    /// Runs a client with the space-separated `arguments`, in which `HOST` is the address. Returns its output.
    #[track_caller]
    fn run_client(&self, program: &Path, arguments: &str) -> String {
        let root = self.files.checkout.path();
        let logins = json!({"auths": {&self.address: {"auth": "cmVhZGVyOm9wZW4gc2VzYW1l"}}});
        self.files.write(".docker/config.json", &logins.to_string());
        let mut command = Command::new(program);
        command.env_clear().env("HOME", root).current_dir(root);
        command.env("HELM_REGISTRY_CONFIG", root.join(".docker/config.json"));
        command.envs(self.is_secure.then(|| ("SSL_CERT_FILE", root.join("ca.pem"))));
        let output = CommandOutput::from_command(command.args(arguments.replace("HOST", &self.address).split(' ')));
        assert_eq!(output.exit_code, 0, "{}{}", output.stderr, self.process.read_log());
        output.stdout
    }

    /// Pushes a ConfigMap with `value`, as `flux push artifact` does. Returns the digest.
    fn push_artifact(&self, tag: &str, value: &str) -> String {
        self.files.write("artifact/deploy/one.yaml", &format_config_map("one", value));
        let origin = format!("--source=https://example.com/app.git --revision=main@sha1:{}", "ab".repeat(20));
        let arguments = format!("push artifact oci://HOST/team/app:{tag} --path=artifact {origin} --output=json");
        let output = self.run_client(&find_program(programs::FLUX), &arguments);
        serde_json::from_str::<serde_json::Value>(&output).unwrap()["digest"].as_str().unwrap().into()
    }

    /// Pushes the chart `charts/web`, whose ConfigMap has its version as the value.
    fn push_chart(&self, version: &str) {
        self.files.write("web/Chart.yaml", &format!("{{apiVersion: v2, name: web, version: {version}}}"));
        self.files.write("web/templates/one.yaml", &format_config_map("one", "{{ .Chart.Version }}"));
        self.run_client(&PROGRAMS.helm, "package web");
        let flag = if self.is_secure { "" } else { " --plain-http" };
        self.run_client(&PROGRAMS.helm, &format!("push web-{version}.tgz oci://HOST/charts{flag}"));
    }

    /// Renders an App with `spec`, in which `HOST` is the address.
    fn render_app(&self, repo: &Repo, spec: &str, flags: &str) -> CommandOutput {
        repo.write("app.yaml", &format_app("web", &spec.replace("HOST", &self.address)));
        repo.run(format!("render --cluster a -o json {}", flags.replace("HOST", &self.address)).trim())
    }
}

/// Asserts that the rendered ConfigMaps have the `expected` values, in the order of their names.
#[track_caller]
fn assert_values(output: &CommandOutput, expected: &[&str]) {
    let rendered = output.parse_json();
    let objects = rendered["a"].as_array().unwrap().iter().filter(|object| object["kind"] == "ConfigMap");
    assert_eq!(objects.map(|object| object["data"]["value"].as_str().unwrap()).collect::<Vec<_>>(), expected);
}

#[test]
fn flux_artifacts_are_read_by_tag_digest_and_range_and_cached_for_an_outage() {
    let (registry, repo) = (Registry::start(None), Repo::from_files(&[]));
    let digest = registry.push_artifact("v1.2.0", "first");
    registry.push_artifact("1.10.0_build.1", "second");
    registry.push_artifact("latest", "third");
    let render = |selector: &str| {
        registry.render_app(&repo, &format!("source: {{repo: 'oci://HOST/team/app', {selector}}}, path: deploy"), "")
    };
    assert_values(&render(""), &["third"]);
    assert_values(&render("tag: v1.2.0"), &["first"]);
    assert_values(&render(&format!("digest: '{digest}'")), &["first"]);
    assert_values(&render("semver: '>=1.2 <2'"), &["second"]);
    assert_contains(render("tag: missing").stderr, "manifests/missing responded with 404");
    assert_contains(render("semver: 2.x").stderr, "no tag is in the range `2.x`");
    registry.push_artifact("latest", "fourth");
    assert_values(&render(""), &["fourth"]);
    registry.process.kill();
    let output = render("");
    assert_values(&output, &["fourth"]);
    assert_contains(output.stderr, "cached version");
}

#[test]
fn oras_files_and_directories_are_read_through_a_mirror_and_within_the_limit() {
    let (registry, repo) = (Registry::start(None), Repo::from_files(&[]));
    let oras = find_program(programs::ORAS);
    registry.files.write("kustomization.yaml", "resources: [base, extra/two.yaml]");
    registry.files.write("base/kustomization.yaml", "resources: [one.yaml]");
    registry.files.write("base/one.yaml", &format_config_map("one", "directory"));
    registry.files.write("extra/two.yaml", &format_config_map("two", "file"));
    registry.run_client(&oras, "push --plain-http HOST/all/app:v1 kustomization.yaml base extra/two.yaml");
    let flags = "--mirror oci://127.0.0.1:1/team=oci://HOST/all --max-source-mib 1";
    let render = |tag| {
        registry.render_app(
            &repo,
            &format!("source: {{repo: 'oci://127.0.0.1:1/team/app', tag: {tag}}}, path: ."),
            flags,
        )
    };
    assert_values(&render("v1"), &["directory", "file"]);
    registry.files.write("base/large.txt", &"0".repeat(2 << 20));
    registry.run_client(&oras, "push --plain-http HOST/all/app:v2 base");
    assert_contains(render("v2").stderr, "the unpacked content exceeds the limit of 1 MiB");
}

#[test]
fn a_chart_in_a_registry_is_read_by_range_and_as_a_source() {
    let (registry, repo) = (Registry::start(None), Repo::from_files(&[]));
    for version in ["1.2.0", "1.10.0+build.1", "1.11.0-rc.1"] {
        registry.push_chart(version);
    }
    for (range, expected) in [("~1.2", "1.2.0"), ("1.x", "1.10.0+build.1"), (">=1.0.0-0", "1.11.0-rc.1")] {
        let spec = format!("helm: {{repo: 'oci://127.0.0.1:1', chart: web, version: '{range}'}}");
        assert_values(&registry.render_app(&repo, &spec, "--mirror oci://127.0.0.1:1=oci://HOST/charts"), &[expected]);
    }
    let spec = "source: {repo: 'oci://HOST/charts/web', semver: '<1.3'}, path: .";
    assert_values(&registry.render_app(&repo, spec, ""), &["1.2.0"]);
}

#[test]
fn a_secure_registry_needs_its_ca_and_password() {
    check_secure_registry(IsCa::NoCa);
}

#[test]
fn a_registry_may_serve_the_certificate_of_its_ca_file() {
    check_secure_registry(IsCa::Ca(BasicConstraints::Unconstrained));
}

fn check_secure_registry(certificate_kind: IsCa) {
    let (registry, repo) = (Registry::start(Some(certificate_kind)), Repo::from_files(&[]));
    registry.push_artifact("latest", "artifact");
    registry.push_chart("1.0.0");
    let flags = format!("--credentials {}", registry.files.checkout.path().join("credentials.yaml").display());
    for (spec, expected) in [
        ("source: {repo: 'oci://HOST/team/app'}, path: deploy", "artifact"),
        ("helm: {repo: 'oci://HOST/charts', chart: web, version: ^1}", "1.0.0"),
    ] {
        let render = |fields: &str| {
            registry.files.write("credentials.yaml", &format!("- {{url: 'oci://{}', {fields}}}", registry.address));
            registry.render_app(&repo, spec, &flags)
        };
        assert_contains(render("username: reader, passwordFile: password").stderr, "`caFile`");
        assert_contains(render("caFile: ca.pem").stderr, "401 Unauthorized");
        let errors = render("caFile: ca.pem, username: reader, password: swordfish").stderr;
        assert!(errors.contains("401 Unauthorized") && !errors.contains("swordfish"), "{errors}");
        assert_values(&render("caFile: ca.pem, username: reader, passwordFile: password"), &[expected]);
    }
}

#[test]
fn a_chart_repository_is_read_by_range_through_a_mirror() {
    let mut server = ChartServer::new(&PROGRAMS.helm);
    server.serve();
    let app = format_app("api", "helm: {repo: 'https://127.0.0.1:1/charts', chart: api, version: '>=0.9 <2'}");
    let repo = Repo::from_files(&[("app.yaml", &app), ("credentials.txt", &server.format_credentials())]);
    let flags = format!("--credentials credentials.txt --mirror https://127.0.0.1:1/charts=http://{}", server.address);
    let output = repo.run(&format!("render --cluster a {flags}"));
    assert!(output.stdout.contains("kind: Deployment"), "{}", output.stderr);
    repo.edit("app.yaml", ">=0.9", ">1.0.0");
    assert_contains(repo.run(&format!("check {flags}")).stderr, "no version of the chart api is in the range");
}

#[test]
fn a_kustomization_reads_a_remote_file() {
    let mut server = ChartServer::new(&PROGRAMS.helm);
    server.serve();
    let generator = format!("configMapGenerator: [{{name: index, files: ['http://{}/index.yaml']}}]", server.address);
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/kustomization.yaml", &generator),
        ("credentials.txt", &server.format_credentials()),
    ]);
    assert_contains(repo.run("check").stderr, "401 Unauthorized");
    let output = repo.run("render --cluster a -o json --credentials credentials.txt");
    assert_contains(&output.parse_json()["a"][0]["data"]["index.yaml"], "api-1.0.0.tgz");
}
