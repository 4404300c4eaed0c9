//! Apps from other repositories, remote bases and submodules, through the offline commands.

use std::{path::Path, process::Command};

use muster_sandbox::Repository;

use super::{PROGRAMS, Repo, format_app, format_config_map};
use crate::support::{CommandOutput, assert_contains, format_native};

pub const HOST: &str = "https://git.example.com";

/// A fleet's checkout, and a directory of repositories that mirrors [`HOST`].
pub struct Fixture {
    pub repo: Repo,
    host: tempfile::TempDir,
}

pub fn run_git(directory: &Path, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "protocol.file.allow=always", "-c", "user.name=test", "-c", "user.email=test@example.com"]);
    let output = CommandOutput::from_command(git.current_dir(directory).args(arguments.split(' ')));
    assert_eq!(output.exit_code, 0, "git {arguments}: {}", output.stderr);
    output.stdout.trim().to_owned()
}

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self { repo: Repo::from_files(&[]), host: tempfile::tempdir().unwrap() };
        run_git(fixture.repo.checkout.path(), "init -q -b main");
        run_git(fixture.repo.checkout.path(), &format!("remote add origin {HOST}/platform/fleet.git"));
        fixture
    }

    /// Commits `files` to the repository `project`, which is created if necessary.
    pub fn push(&self, project: &str, files: &[(&str, &str)]) -> Repository {
        let repository = Repository::init(self.host.path().join(project)).unwrap();
        for (path, text) in files {
            repository.write(path, text).unwrap();
        }
        repository.commit("A change").unwrap();
        repository
    }

    /// Declares the App `shop` with the fields `spec`, in which `HOST` stands for the host.
    fn declare_app(&self, spec: &str) {
        self.repo
            .write("apps/shop.yaml", &format_app("shop", &format!("namespace: shop, {}", spec.replace("HOST", HOST))));
    }

    pub fn run(&self, arguments: &str) -> CommandOutput {
        let mirror = format!("{HOST}={}", self.host.path().display());
        CommandOutput::from_command(self.repo.create_command(arguments).env("MUSTER_MIRRORS", mirror))
    }

    #[track_caller]
    pub fn render(&self) -> String {
        let output = self.run("render --cluster a");
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
        output.stdout
    }

    /// Asserts that `check` fails with `expected`, in which `HOST` stands for the host.
    #[track_caller]
    pub fn assert_rejected(&self, expected: &str) {
        let output = self.run("check");
        assert_eq!(output.exit_code, 1, "{}", output.stderr);
        assert_contains(output.stderr, &expected.replace("HOST", HOST));
    }
}

#[test]
fn each_cluster_gets_the_version_that_its_selector_chooses() {
    let fixture = Fixture::new();
    let mut commits = Vec::new();
    for (value, reference) in
        [("first", "tag v1.0.0"), ("second", "tag -m Release v1.2.0"), ("third", "branch a"), ("last", "tag v2.0.0")]
    {
        let repository = fixture.push("shop/app", &[("deploy/one.yaml", &format_config_map("shop/one", value))]);
        run_git(repository.path(), reference);
        commits.push(run_git(repository.path(), "rev-parse HEAD"));
    }
    for (selector, expected) in [
        ("", "last"),
        ("branch: '${cluster.name}'", "third"),
        ("tag: v1.2.0", "second"),
        ("semver: '>=1 <2'", "second"),
        (&format!("commit: '{}'", commits[0]), "first"),
    ] {
        fixture.declare_app(&format!(
            "clusters: {{clusterNames: [a]}}, path: deploy, source: {{repo: 'HOST/shop/app', {selector}}}"
        ));
        assert_contains(fixture.render(), &format!("value: {expected}"));
    }
    for (source, expected) in [
        ("repo: 'HOST/shop/app', branch: gone", "cannot fetch HOST/shop/app (branch gone)"),
        ("repo: 'HOST/shop/app', branch: a, tag: b", "set only one of"),
        ("repo: 'HOST/shop/app', commit: abc1234", "not a whole commit hash"),
        ("repo: 'HOST/shop/app', branch: 'a:refs/heads/b'", "not a valid branch or tag name"),
        ("repo: 'HOST/shop/../../etc'", "must not contain `..`"),
        ("repo: 'oci://example.com/a', branch: a", "`branch` does not apply to an OCI repository"),
        ("branch: a", "needs a `repo`"),
    ] {
        fixture.declare_app(&format!("source: {{{source}}}"));
        fixture.assert_rejected(expected);
    }
}

#[test]
fn a_chart_in_a_source_takes_values_from_the_source_and_then_from_the_fleet() {
    let fixture = Fixture::new();
    let template = format_config_map("shop/one", "{{ .Values.team }}-{{ .Values.platform }}");
    let chart = "{apiVersion: v2, name: shop, version: 1.0.0}";
    fixture.push(
        "shop/app",
        &[("chart/Chart.yaml", chart), ("chart/templates/one.yaml", &template), ("team.yaml", "team: x")],
    );
    fixture.repo.write("values/a.yaml", "platform: z");
    let helm = "{valuesFiles: [team.yaml], optionalValuesFiles: ['values/${cluster.name}.yaml']}";
    fixture.declare_app(&format!("source: {{repo: 'HOST/shop/app'}}, path: chart, helm: {helm}"));
    assert_contains(fixture.render(), "value: x-z");
    assert_contains(fixture.run("explain . app/shop").stdout, &format!("{HOST}/shop/app//team.yaml:1"));
}

#[test]
fn nested_remote_bases_give_what_kustomize_gives() {
    let fixture = Fixture::new();
    let get_url = |project: &str| format!("file://{}/{project}", fixture.host.path().display());
    let inner = fixture.push(
        "lib/inner",
        &[("kustomization.yaml", "resources: [one.yaml]"), ("one.yaml", &format_config_map("shop/one", "tagged"))],
    );
    run_git(inner.path(), "tag v1");
    fixture.push("lib/inner", &[("one.yaml", &format_config_map("shop/one", "newest"))]);
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {tier: gold}}";
    fixture.push(
        "lib/outer",
        &[
            ("base/kustomization.yaml", &format!("resources: ['{}?ref=v1']", get_url("lib/inner"))),
            ("overlay/kustomization.yaml", "{resources: [../base], namePrefix: outer-}"),
            ("gold/kustomization.yaml", component),
        ],
    );
    let outer = get_url("lib/outer");
    let kustomization =
        format!("{{resources: ['{outer}//overlay?ref=main'], components: ['{outer}//gold'], nameSuffix: -own}}");
    fixture.repo.write("shop/kustomization.yaml", &kustomization);
    fixture.declare_app("path: shop");
    let mut kustomize = Command::new(&PROGRAMS.kustomize);
    let expected =
        CommandOutput::from_command(kustomize.arg("build").arg(fixture.repo.checkout.path().join("shop"))).stdout;
    assert_contains(&expected, "outer-one-own");
    let parse = |text: String| muster_manifests::yaml::from_slice(text.as_bytes()).unwrap().pop();
    assert_eq!(parse(fixture.render()), parse(expected));

    fixture.push("lib/outer", &[("overlay/kustomization.yaml", "resources: [../gone]")]);
    fixture.assert_rejected("lib/outer//overlay/kustomization.yaml: `../gone` does not exist");
}

#[test]
fn submodules_are_read_from_the_checkout_or_fetched() {
    let fixture = Fixture::new();
    let checkout = fixture.repo.checkout.path();
    let library = fixture.push(
        "platform/lib",
        &[("deploy/one.yaml", &format_config_map("shop/one", "recorded")), ("ci.yaml", "on: push")],
    );
    run_git(checkout, &format!("submodule add -q {} vendor/lib", library.path().display()));
    run_git(checkout, "config -f .gitmodules submodule.vendor/lib.url ../lib");
    fixture.assert_rejected("no App uses this submodule");

    fixture.declare_app("path: vendor/lib/deploy");
    run_git(checkout, "add -A");
    run_git(checkout, "commit -qm Add");
    fixture.push("platform/lib", &[("deploy/one.yaml", &format_config_map("shop/one", "later"))]);
    fixture.repo.write("vendor/lib/deploy/one.yaml", &format_config_map("shop/one", "edited"));
    let diff = fixture.run("diff").stdout;
    assert!(diff.contains("recorded") && diff.contains("edited"), "{diff}");
    run_git(checkout, "submodule deinit -f vendor/lib");
    assert_contains(fixture.render(), "value: recorded");

    // A source's own submodules are followed too.
    let team = fixture.push("shop/app", &[("kustomization.yaml", "resources: [lib/deploy/one.yaml]")]);
    run_git(team.path(), &format!("submodule add -q {} lib", library.path().display()));
    run_git(team.path(), "config -f .gitmodules submodule.lib.url ../../platform/lib");
    run_git(team.path(), "commit -qam Add");
    fixture.repo.write(".musterignore", "vendor");
    fixture.declare_app("source: {repo: 'HOST/shop/app'}");
    assert_contains(fixture.render(), "value: later");
}

#[test]
fn a_source_reaches_no_file_outside_itself() {
    let fixture = Fixture::new();
    fixture.repo.write("secret/one.yaml", &format_config_map("shop/one", "confidential"));
    let other = fixture.push("other/app", &[("kustomization.yaml", "resources: []")]);
    fixture.declare_app("source: {repo: 'HOST/shop/app'}");
    let team = fixture.push("shop/app", &[]);
    std::os::unix::fs::symlink("../../../secret/one.yaml", team.path().join("link.yaml")).unwrap();
    for (resource, expected) in [
        ("../../../secret/one.yaml", "is outside the repository"),
        ("link.yaml", "is outside the repository"),
        (".git/sources/../../../../../secret/one.yaml", "is outside the repository"),
        (&format!("{HOST}/shop/app//../../../secret?ref=main"), "is outside the repository"),
        (&format!("file://{}", other.path().display()), "is a local path, which a remote source cannot name"),
        (
            &format!("{HOST}/platform/fleet//secret/one.yaml?ref=main"),
            "is the fleet repository, so the App's source may name it only",
        ),
    ] {
        fixture.push("shop/app", &[("kustomization.yaml", &format!("resources: ['{resource}']"))]);
        fixture.assert_rejected(expected);
    }
}

#[test]
fn a_tenant_names_only_the_urls_that_its_guardrail_lists() {
    let fixture = Fixture::new();
    let write_guardrail = |fields: &str| {
        let spec = format!("paths: [apps, shop], onlyNamespaces: [shop], {}", fields.replace("HOST", HOST));
        fixture.repo.write("guardrail.yaml", &format_native("Guardrail", "shop", &spec));
    };
    let other = fixture.push(
        "other/app",
        &[("kustomization.yaml", "resources: [one.yaml]"), ("one.yaml", &format_config_map("shop/one", "other"))],
    );
    fixture.push("shop/app", &[("kustomization.yaml", &format!("resources: ['{HOST}/other/app']"))]);
    fixture.declare_app("source: {repo: 'HOST/shop/app'}");
    write_guardrail("");
    fixture.assert_rejected("HOST/shop/app is not among the `onlySources` of Guardrail shop");
    assert!(!fixture.repo.cache.path().join("muster/apps/v1/sources").exists());
    write_guardrail("onlySources: ['HOST/shop']");
    fixture.assert_rejected("HOST/other/app is not among the `onlySources` of Guardrail shop");
    write_guardrail("onlySources: ['HOST/shop', 'HOST/other/app.git']");
    assert_contains(fixture.render(), "value: other");

    let local_path = other.path().display();
    write_guardrail(&format!("onlySources: ['{local_path}']"));
    fixture.declare_app(&format!("source: {{repo: '{local_path}'}}"));
    fixture.assert_rejected("is a local path, which files under Guardrail shop cannot name");

    // The Guardrail of a base binds it, even in an App that is not the tenant's.
    fixture.repo.remove("apps");
    fixture.repo.write("platform.yaml", &format_app("platform", "path: shop"));
    fixture.repo.write("shop/kustomization.yaml", &format!("resources: ['{HOST}/other/app']"));
    fixture.assert_rejected("HOST/other/app is not among the `onlySources` of Guardrail shop");
}

#[test]
fn a_confined_source_cannot_use_another_repositorys_credentials() {
    let fixture = Fixture::new();
    let other = fixture.push(
        "other/app",
        &[("kustomization.yaml", "resources: [one.yaml]"), ("one.yaml", &format_config_map("shop/one", "other"))],
    );
    fixture.push("shop/app", &[("kustomization.yaml", &format!("resources: ['{HOST}/other/app']"))]);
    let credentials = fixture.host.path().join("credentials.yaml");
    std::fs::write(&credentials, format!("- {{url: '{}', password: secret}}", other.path().display())).unwrap();
    let check = format!("check --credentials {}", credentials.display());
    fixture.declare_app("source: {repo: 'HOST/shop/app'}");
    assert_contains(fixture.run(&check).stderr, "other/app has credentials of its own");
    let guardrail = format!("paths: [apps], onlySources: ['{HOST}/shop', '{HOST}/other']");
    fixture.repo.write("guardrail.yaml", &format_native("Guardrail", "shop", &guardrail));
    assert_eq!(fixture.run(&check).exit_code, 0);
}

#[test]
fn the_fleets_own_url_means_the_files_being_planned() {
    let fixture = Fixture::new();
    fixture.repo.write("shop/one.yaml", &format_config_map("shop/one", "committed"));
    fixture.declare_app("source: {repo: 'git@git.example.com:platform/fleet', branch: main}, path: shop");
    fixture.repo.checkout.commit();
    run_git(fixture.repo.checkout.path(), "switch -qc proposal");
    fixture.repo.edit("shop/one.yaml", "committed", "uncommitted");
    assert_contains(fixture.run("diff").stdout, "uncommitted");
}

#[test]
fn a_team_previews_its_checkout_without_access_to_other_teams_sources() {
    let fixture = Fixture::new();
    let team = fixture.push("shop/app", &[("one.yaml", &format_config_map("shop/one", "merged"))]);
    fixture.declare_app("source: {repo: 'HOST/shop/app'}");
    fixture.repo.write("private.yaml", &format_app("private", &format!("source: {{repo: '{HOST}/private/app'}}")));
    fixture.repo.checkout.commit();
    fixture.assert_rejected("cannot fetch HOST/private/app");

    run_git(team.path(), "remote add origin git@git.example.com:shop/app.git");
    team.write("one.yaml", format_config_map("shop/one", "proposed")).unwrap();
    let source = format!("--source {}", team.path().display());
    let output = fixture.run(&format!("diff {source}"));
    assert!(
        output.exit_code == 0 && output.stdout.contains("merged") && output.stdout.contains("proposed"),
        "{}",
        output.stderr
    );
    assert_contains(output.stderr, "App private: it is left out");

    team.write("kustomization.yaml", format!("resources: ['{HOST}/shop/misspelled']")).unwrap();
    assert_eq!(fixture.run(&format!("check {source}")).exit_code, 1);
    let output = fixture.run(&format!("check --source {HOST}/shop/unknown={}", team.path().display()));
    assert_contains(output.stderr, "no App reads");
}

#[tokio::test(flavor = "multi_thread")]
async fn remote_files_give_what_kustomize_gives_and_stay_cached_while_their_host_is_down() {
    let router = axum::Router::new()
        .route("/one.yaml", axum::routing::get(async || format_config_map("shop/one", "base")))
        .route("/patch.yaml", axum::routing::get(async || format_config_map("shop/one", "patched")))
        .route("/board.json", axum::routing::get(async || "{}"));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = muster_sandbox::Proxy::start(listener.local_addr().unwrap()).unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    let url = format!("http://{}", proxy.address());
    let fixture = Fixture::new();
    let generator = format!("{{name: boards, namespace: shop, files: ['{url}/board.json', 'copy={url}/board.json']}}");
    let fields = format!(
        "resources: ['{url}/one.yaml'], patches: [{{path: '{url}/patch.yaml'}}], configMapGenerator: [{generator}]"
    );
    fixture.repo.write("shop/kustomization.yaml", &format!("{{{fields}}}"));
    fixture.declare_app("path: shop");
    let expected = fixture.repo.run_program(&PROGRAMS.kustomize, "build shop");
    let rendered = fixture.render();
    let objects = muster_manifests::yaml::from_slice(rendered.as_bytes()).unwrap();
    assert!(expected.len() == 2 && expected.iter().all(|object| objects.contains(object)), "{rendered}");

    drop(proxy);
    let output = fixture.run("render --cluster a");
    assert_eq!(output.stdout, rendered);
    assert_contains(output.stderr, "so its cached version sha256:");

    let plugin =
        format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: x}}, path: \"{url}/patch.yaml\"}}");
    fixture.repo.write("shop/kustomization.yaml", &format!("transformers: ['{plugin}']"));
    fixture.assert_rejected("a plugin's configuration can have neither");
}

#[test]
fn the_demo_reads_a_repositorys_sources() {
    let fixture = Fixture::new();
    fixture.push(
        "lib/base",
        &[("kustomization.yaml", "resources: [one.yaml]"), ("one.yaml", &format_config_map("shop/one", ""))],
    );
    fixture.repo.write("kustomization.yaml", &format!("resources: ['{HOST}/lib/base']"));
    fixture.repo.checkout.commit();
    // That error comes only after the build has succeeded, and before any server starts.
    assert_contains(fixture.run("demo --repo .").stderr, "the repository declares no cluster");
}
