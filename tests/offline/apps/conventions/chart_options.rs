//! Flux's and Argo CD's options for charts in Git, in a chart repository and in an OCI artifact.

use muster_manifests::SourceTree;
use serde_json::json;

use super::{BuildOutcome, Repo, parse_request};
use crate::{
    apps::{PROGRAMS, charts::ChartServer},
    support::format_object,
};

fn create_repo() -> Repo {
    let repo = Repo::from_files(&[
        ("charts/api/values-prod.yaml", "{prod: 1, last: prod}"),
        ("env/a.yaml", "{a: 1, last: a}"),
        ("env/z.yaml", "{z: 1, last: z}"),
        ("env/nested/c.yaml", "{c: 1, last: c}"),
        ("script.sh", "echo a, b\n"),
    ]);
    repo.write_chart("charts/api", "{last: default, kept: 1}");
    repo
}

/// Builds the chart that the request's `fields` name.
fn build_chart(repo: &Repo, fields: &str, conventions: &str, options: &str) -> BuildOutcome {
    repo.run_build(&format!(
        "{fields}, requiresHelm: true, toolOptions: {{conventions: {conventions}, chart: {{{options}}}}}"
    ))
}

#[test]
fn value_files_are_merged_in_argo_cds_order() {
    let repo = create_repo();
    let build = |options: &str| build_chart(&repo, "path: charts/api", "argoCd", options);
    for (files, expected) in [
        ("{local: ../../env/a.yaml}, {local: values-prod.yaml}", "prod"),
        ("{local: /env/z.yaml}, {inSource: {path: /env/a.yaml}}", "a"),
        ("{local: '/env/*.yaml'}", "z"),
        ("{local: '/env/**/*.yaml'}", "c"),
        ("{local: /env/z.yaml}, {local: '/env/*.yaml'}", "a"),
        ("{local: absent.yaml}, {local: 'absent/*.yaml'}", "default"),
    ] {
        assert_eq!(
            build(&format!("valuesFiles: [{files}], ignoresMissingValuesFiles: true")).parse_values()["last"],
            expected
        );
    }
    assert!(build("valuesFiles: [{local: /env/a.yaml}]").input_paths.contains(&"env/a.yaml".into()));
    build("valuesFiles: [{local: absent.yaml}]").assert_error("the file `absent.yaml` does not exist");
    build("valuesFiles: [{local: ../../../x}], ignoresMissingValuesFiles: true")
        .assert_error("is outside the repository");
    repo.write("env/a.yaml", "a: [");
    build("valuesFiles: [{local: /env/a.yaml}]").assert_error("env/a.yaml:");
}

#[test]
fn parameters_override_all_values() {
    let repo = create_repo();
    let build =
        |options: &str| build_chart(&repo, "path: charts/api, helm: {values: '{last: inline}'}", "argoCd", options);
    assert_eq!(build("valuesFiles: [{local: values-prod.yaml}]").parse_values()["last"], "inline");
    let parameters = r"{name: last, value: 'a,b\,c'}, {name: count, value: '2'}, {name: tag, value: '2', forceString: true},
        {name: list, value: '{a,b}'}, {name: 'map.a\.b', value: 'true'}, {name: kept, value: 'null'}";
    assert_eq!(
        build(&format!("parameters: [{parameters}], fileParameters: [[script, {{local: /script.sh}}]]")).parse_values(),
        json!({"last": "a,b,c", "count": 2, "tag": "2", "list": ["a", "b"], "map": {"a.b": true}, "script": "echo a, b\n"})
    );
    build("fileParameters: [['a=values,b', {local: /script.sh}]]").assert_error("must not contain `=` or `,`");
    repo.write("charts/api/values.schema.json", r#"{"required": ["absent"]}"#);
    build("").assert_error("absent");
    assert_eq!(build("skipsSchemaValidation: true").format_names(), "api");
}

#[test]
fn generated_values_are_rendered_again_with_the_parameters() {
    let repo = create_repo();
    let data = "stringData:\n  password: {{ randAlphaNum (int .Values.length) }}\n  script: {{ quote .Values.script }}";
    repo.write("charts/api/templates/secret.yaml", &format_object("v1", "Secret", "login", data));
    let options = "parameters: [{name: length, value: '24'}], fileParameters: [[script, {local: /script.sh}]]";
    let outcome = build_chart(&repo, "path: charts/api", "argoCd", options);
    let annotation = &outcome.get_object("login")["metadata"]["annotations"][muster_object::generated::ANNOTATION];
    let generated: muster_object::generated::GeneratedValues =
        serde_json::from_str(annotation.as_str().unwrap()).unwrap();
    let values = repo.create_builder().generate_values(generated.generator, &|_| None).unwrap();
    assert_eq!(Vec::from_iter(values.values().map(String::len)), [24]);
}

#[test]
fn fluxs_values_files_replace_the_defaults_of_a_chart_from_any_source() {
    let mut repo = create_repo();
    let mut server = ChartServer::from_directory(&PROGRAMS.helm, &repo.checkout.path().join("charts/api"));
    server.serve();
    repo.write(".credentials", &server.format_credentials());
    repo.options.fetch.credentials = Some(repo.checkout.path().join(".credentials"));
    let remote = format!("helm: {{chart: {{repo: 'http://{}', name: api, version: 1.0.0}}}}", server.address);
    let artifact = format!("source: {{repo: 'oci://{}/charts/api', selector: {{tag: 1.0.0}}}}", server.address);
    for (fields, directory, packaging) in
        [("path: ./charts/api", "./charts/api/", ""), (&remote, "", ""), (&artifact, "", "isPackaged: true,")]
    {
        let build = |names: &[&str], options: &str| {
            let files: Vec<_> = names.iter().map(|name| format!("{directory}{name}")).collect();
            build_chart(&repo, fields, "flux", &format!("{packaging} defaultValuesFiles: {files:?}, {options}"))
        };
        assert_eq!(build(&["values-prod.yaml"], "").parse_values(), json!({"prod": 1, "last": "prod"}));
        let names = ["values.yaml", "absent.yaml", "values-prod.yaml"];
        build(&names, "").assert_error("absent.yaml`");
        assert_eq!(
            build(&names, "ignoresMissingValuesFiles: true").parse_values(),
            json!({"kept": 1, "prod": 1, "last": "prod"})
        );
    }

    let files = "valuesFiles: [{inSource: {path: env/a.yaml}}, {local: './values-*.yaml'}]";
    let values = build_chart(&repo, &remote, "argoCd", files).parse_values();
    assert_eq!(values, json!({"a": 1, "kept": 1, "prod": 1, "last": "prod"}));
    build_chart(&repo, &remote, "argoCd", "valuesFiles: [{local: ../x}]").assert_error("is outside the chart");
    assert_eq!(
        repo.run_build(&format!("{artifact}, path: ., toolOptions: {{conventions: argoCd}}")).format_names(),
        "api"
    );

    let sources = repo.open_snapshot().run_builds(&[&parse_request(&artifact)]).remove(0).sources;
    let digest = sources.into_values().flatten().next().unwrap().id.clone();
    let patches = "patches: {patches: [{target: {kind: Job}, patch: '- {op: remove, path: /spec}'}], images: []}";
    for fields in [format!("{artifact}, {patches}"), artifact.replace("tag: 1.0.0", &format!("digest: '{digest}'"))] {
        let outcome = build_chart(&repo, &fields, "flux", "isPackaged: true, appendsDigest: true");
        assert_eq!(outcome.get_object("api")["data"]["version"], format!("1.0.0+{}", &digest[7..19]));
    }
}
