//! Which repositories a child's build and a generator's query can read.

use muster_manifests::{FileQuery, FileQueryKind, SourceTree};
use muster_sandbox::Repository;

use super::{Repo, format_config_map, parse_request};

const REMOTE: &str = "{repo: 'https://git.example.com/team', selector: default}";

/// Returns a fleet, and the directory with the repositories `team`, which [`REMOTE`] names, and `private`.
fn create_repo() -> (Repo, tempfile::TempDir) {
    let host = tempfile::tempdir().unwrap();
    let private_url = format!("file://{}/private", host.path().display());
    for name in ["team", "private"] {
        let repository = Repository::init(host.path().join(name)).unwrap();
        repository.write("app/a.yaml", format_config_map(name, "1")).unwrap();
        repository.write("app/kustomization.yaml", "resources: [a.yaml]").unwrap();
        repository.write("local/kustomization.yaml", format!("resources: ['{private_url}//app']")).unwrap();
        repository.commit("A change").unwrap();
    }
    let mut repo = Repo::from_files(&[
        ("app/kustomization.yaml", "resources: [own.yaml]"),
        ("local/kustomization.yaml", &format!("resources: ['{private_url}//app']")),
    ]);
    repo.write_config_maps(&["app/own.yaml"]);
    repo.write_chart("chart", "{}");
    repo.options.fetch.mirrors = vec![format!("https://git.example.com={}", host.path().display()).parse().unwrap()];
    (repo, host)
}

#[test]
fn a_child_of_a_remote_source_cannot_name_a_local_path() {
    let (repo, host) = create_repo();
    let url = format!("file://{}/private", host.path().display());
    let local = format!("{{repo: '{url}', selector: default}}");
    for fields in [
        format!("path: app, source: {local}"),
        format!("path: app, toolOptions: {{conventions: flux, copies: [{{source: {local}, from: app}}]}}"),
        format!("path: app, toolOptions: {{furtherBuilds: [{{path: app, source: {local}}}]}}"),
        format!(
            "path: chart, toolOptions: {{chart: {{valuesFiles: [{{inSource: {{source: {local}, path: app/a.yaml}}}}]}}}}"
        ),
    ] {
        let outcome = repo.run_build(&fields);
        assert_eq!((outcome.get_objects().is_empty(), outcome.source_count), (false, 1));
        repo.run_build(&format!("{fields}, declaringSource: {REMOTE}"))
            .assert_error("which a remote source cannot name");
    }
    let edits = format!("toolOptions: {{conventions: argoCd, kustomize: {{components: ['{url}//app']}}}}");
    repo.run_build(&format!("path: app, {edits}, declaringSource: {REMOTE}"))
        .assert_error("which a remote source cannot name");

    let build_copy = |source| {
        repo.run_build(&format!(
            "path: local, toolOptions: {{conventions: flux, copies: [{{source: {source}, from: local}}]}}"
        ))
    };
    assert_eq!(build_copy("null").format_names(), "private");
    build_copy(REMOTE).assert_error("https://git.example.com/team//local/kustomization.yaml: file://");
}

#[test]
fn a_confined_child_reads_no_file_of_the_fleet_repository() {
    let (repo, _host) = create_repo();
    let build = |fields: &str| repo.run_build(&format!("isConfined: true, declaringSource: {REMOTE}, {fields}"));
    assert_eq!(build(&format!("path: app, source: {REMOTE}")).format_names(), "team");
    for fields in ["path: app", "path: app, toolOptions: {copies: [{from: app}]}"] {
        build(fields).assert_error("cannot read the fleet repository");
    }
    build(&format!("path: app, source: {REMOTE}, patches: {{patches: [{{path: app/own.yaml}}], images: []}}"))
        .assert_error("`app/own.yaml` does not exist");
}

#[test]
fn a_query_lists_the_files_and_directories_of_a_repository() {
    let (repo, _host) = create_repo();
    let run_query = |fields: &str, prefix: &str, globs: Option<&str>| {
        let kind = globs.map_or(FileQueryKind::Directories, |glob| FileQueryKind::Files(vec![glob.into()]));
        let result = repo
            .open_snapshot()
            .read_matching_files(&parse_request(fields), &FileQuery { prefix: prefix.into(), kind });
        let describe_file = |file: &muster_manifests::MatchedFile| format!("{}:{}", file.path, file.content.len());
        let text = result.files.map(|files| files.iter().map(describe_file).collect::<Vec<_>>().join(" "));
        (text.unwrap_or_else(|error| error.to_string()), result.sources.len())
    };
    let source = format!("source: {REMOTE}");
    assert_eq!(run_query("", "", None), ("app:0 chart:0 chart/templates:0 local:0".into(), 0));
    assert_eq!(run_query("", "chart", Some("*/v*.yaml")), ("chart/values.yaml:2".into(), 0));
    assert_eq!(run_query(&source, "./app/", Some("**k*")), ("app/kustomization.yaml:19".into(), 1));
    assert_eq!(run_query(&source, "absent", None), (String::new(), 1));
    assert_eq!(run_query(&source, "..", None).0, "`..` is outside the repository");
    assert!(run_query(&source.replace("team", "absent"), "", None).0.starts_with("cannot fetch"));
    let confined = format!("isConfined: true, declaringSource: {REMOTE}");
    assert!(run_query(&confined, "", None).0.contains("cannot read the fleet repository"));
}
