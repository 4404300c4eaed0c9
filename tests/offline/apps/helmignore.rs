//! Which files of a chart and its dependencies Helm sees.

use super::{PROGRAMS, Repo, assert_delivered, charts::ChartServer, format_app, format_config_map};

/// Writes a chart whose ConfigMap lists its files. `rules` is its `.helmignore`.
fn write_chart(repo: &Repo, directory: &str, version: &str, dependencies: &str, rules: &str) {
    let name = directory.rsplit('/').next().unwrap();
    let metadata = format!("{{apiVersion: v2, name: {name}, version: {version}, dependencies: [{dependencies}]}}");
    repo.write(&format!("{directory}/Chart.yaml"), &metadata);
    repo.write(&format!("{directory}/.helmignore"), rules);
    let listing = "{{ .Chart.Version }} {{ range $path, $_ := .Files }}{{ $path }} {{ end }}";
    repo.write(&format!("{directory}/templates/all.yaml"), &format_config_map("'{{ .Chart.Name }}'", listing));
    for file in ["a.txt", "b.conf", "{x}.ini", "x.ini", "files/a.txt", "files/b.conf", "files/deep/files"] {
        repo.write(&format!("{directory}/{file}"), "content");
    }
}

#[test]
fn the_output_equals_that_of_helm_dependency_build() {
    let repo = Repo::from_files(&[("app.yaml", &format_app("web", "path: web"))]);
    let dependencies = "{name: local, version: 1.0.0, repository: 'file://../one/local', alias: first}, \
         {name: local, version: 1.0.0, repository: 'file://../one/local', alias: second}, \
         {name: local, version: 2.0.0, repository: 'file://../two/local', alias: third}, \
         {name: vendored, version: 1.0.0}";
    write_chart(&repo, "web", "1.0.0", dependencies, "\u{feff}*.txt\r\n# b.conf\n  {x}.ini \n/b.conf\nfiles/deep/");
    write_chart(&repo, "web/charts/vendored", "1.0.0", "", "*.conf");
    write_chart(&repo, "one/local", "1.0.0", "", "files/*.conf");
    write_chart(
        &repo,
        "two/local",
        "2.0.0",
        "{name: nested, version: 1.0.0, repository: 'file://../nested'}",
        "files/",
    );
    write_chart(&repo, "two/nested", "1.0.0", "", "[a-b].???");
    for directory in ["web", "one/local"] {
        repo.write(&format!("{directory}/templates/.hidden"), "{{");
    }
    let plan = repo.plan();
    for directory in ["two/local", "web"] {
        let mut command = std::process::Command::new(&PROGRAMS.helm);
        command.env_clear().env("HOME", repo.cache.path()).current_dir(repo.checkout.path());
        assert!(command.args(["dependency", "build", directory]).output().unwrap().status.success());
    }
    let output = repo.run_program(&PROGRAMS.helm, "template web web");
    assert_eq!(output.len(), 6);
    assert_delivered(&plan, "a", &output);
    // The dependencies are now vendored packages.
    repo.remove("one");
    repo.remove("two");
    assert_delivered(&repo.plan(), "a", &output);
}

#[test]
fn a_file_dependency_within_charts_has_only_its_own_helmignore() {
    for rules in ["*.txt", "charts/sub/"] {
        let repo = Repo::from_files(&[("app.yaml", &format_app("web", "path: web"))]);
        write_chart(&repo, "web", "1.0.0", "{name: sub, version: 1.0.0, repository: 'file://./charts/sub'}", rules);
        write_chart(&repo, "web/charts/sub", "1.0.0", "", "*.conf");
        assert_delivered(&repo.plan(), "a", &repo.run_program(&PROGRAMS.helm, "template web web/charts/sub"));
    }
}

#[test]
fn no_helmignore_applies_to_the_files_of_a_fetched_chart() {
    let published = Repo::from_files(&[]);
    write_chart(&published, "api", "1.0.0", "{name: sub, version: 1.0.0, repository: 'file://../sub'}", "*.txt");
    write_chart(&published, "sub", "1.0.0", "", "*.conf");
    published.run_program(&PROGRAMS.helm, "package sub -d api/charts");
    let mut charts = ChartServer::from_directory(&PROGRAMS.helm, &published.checkout.path().join("api"));
    charts.serve();
    let output = published.run_program(&PROGRAMS.helm, "template web api");
    assert_eq!(output.len(), 2);

    let url = format!("http://{}", charts.address);
    let mut repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", &format!("helm: {{repo: '{url}', chart: api, version: 1.0.0}}"))),
        ("credentials.txt", &charts.format_credentials()),
    ]);
    repo.options.fetch.chart_credentials = Some(repo.checkout.path().join("credentials.txt"));
    assert_delivered(&repo.plan(), "a", &output);

    repo.write("app.yaml", &format_app("web", "path: web"));
    write_chart(&repo, "web", "1.0.0", &format!("{{name: api, version: 1.0.0, repository: '{url}'}}"), "files/\n*.ini");
    assert_delivered(&repo.plan(), "a", &output);
}

#[test]
fn a_damaged_package_or_pattern_fails_with_its_file() {
    let repo = Repo::from_files(&[("app.yaml", &format_app("web", "path: web"))]);
    write_chart(&repo, "web", "1.0.0", "", "\n[z-a]");
    repo.assert_rejected(".helmignore:2: ");
    repo.write("web/.helmignore", "");
    repo.write("web/charts/sub-1.0.0.tgz", "this is not a gzip stream");
    repo.assert_rejected("charts/sub-1.0.0.tgz: ");
}
