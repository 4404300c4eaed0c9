//! The schema validation of `muster check`: which CRD applies, where an error is located, and what it blocks.
//! `tests/e2e/validation` compares each kind of constraint with a real API server.

use muster_manifests::{Diagnostics, Planner};
use muster_source::Snapshot;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::support::{
    Checkout, KARMADA, assert_contains, format_fleet, format_native, format_object, format_with_spec,
};

type Files = Vec<(&'static str, String)>;

const ONLY_DEV: &str = "clusters: {labelSelector: {matchLabels: {tier: dev}}}";
const ONLY_PROD: &str = "clusters: {labelSelector: {matchLabels: {tier: prod}}}";

/// The CRD of Widgets, which serves `v1` and requires a `size` of at most `maximum`.
fn format_crd(maximum: u32) -> String {
    let spec_schema = format!(
        "{{type: object, required: [size], properties: {{size: {{type: integer, maximum: {maximum}}}, opaque: {{type: object}}}}}}"
    );
    let schema = format!("{{openAPIV3Schema: {{type: object, properties: {{spec: {spec_schema}}}}}}}");
    let versions =
        format!("[{{name: v1, served: true, schema: {schema}}}, {{name: v0, served: false, schema: {schema}}}]");
    let spec = format!(
        "group: example.com, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: {versions}"
    );
    format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", &spec)
}

/// A Widget whose `spec` is on line 5, with `field` on line 6.
fn format_widget(field: &str) -> String {
    format_object("example.com/v1", "Widget", "w", &format!("spec:\n  {field}"))
}

/// An App that deploys the CRD, and one that deploys a Widget with `field`.
fn create_repository(maximum: u32, field: &str) -> Files {
    vec![
        ("fleet.yaml", format_fleet()),
        ("operator.yaml", format_native("App", "operator", "path: operator")),
        ("operator/crd.yaml", format_crd(maximum)),
        ("shop.yaml", format_native("App", "shop", "path: shop")),
        ("shop/widget.yaml", format_widget(field)),
    ]
}

fn set_file(files: &mut Files, path: &'static str, text: String) {
    files.retain(|(other, _)| *other != path);
    files.push((path, text));
}

/// Calls `read` with `files` in a directory, since only there can an App be built.
fn read_directory<T>(files: &Files, read: impl FnOnce(&Snapshot) -> T) -> T {
    let checkout = create_checkout(files);
    read(&Snapshot::open_directory(checkout.path()).unwrap())
}

fn create_checkout(files: &Files) -> Checkout {
    let checkout = Checkout::from_files(&[]);
    for (path, text) in files {
        checkout.write(path, text);
    }
    checkout
}

fn check_with(planner: &mut Planner, files: &Files) -> String {
    let diagnostics: Diagnostics = read_directory(files, |directory| planner.plan_files(directory))
        .map_or_else(|errors| errors, |plan| plan.warnings().clone());
    Vec::from_iter(diagnostics.iter().map(|diagnostic| format!("{:?} {diagnostic}", diagnostic.severity))).join("\n")
}

fn check_files(files: &Files) -> String {
    check_with(&mut Planner::with_schema_validation(), files)
}

fn format_override(kind: &str, api_version: &str, edit: &str) -> String {
    let rule = format!("{{targetCluster: {{clusterNames: [b]}}, overriders: {{plaintext: [{edit}]}}}}");
    let spec = format!("resourceSelectors: [{{apiVersion: {api_version}, kind: {kind}}}], overrideRules: [{rule}]");
    format_with_spec(KARMADA, "ClusterOverridePolicy", "edit", &spec)
}

#[test]
fn check_fails_and_render_still_prints_the_object() {
    let checkout = create_checkout(&create_repository(5, "size: 1234567"));
    let output = checkout.run("check . -o json");
    let diagnostic = &output.parse_json()["diagnostics"][0];
    assert_eq!(
        (output.exit_code, &diagnostic["file"], &diagnostic["line"]),
        (1, &"shop/widget.yaml".into(), &6.into())
    );
    assert_eq!(diagnostic["message"], "Widget default/w: `spec.size` must be at most 5");
    assert_contains(&diagnostic["help"], "its CRD is at operator/crd.yaml:");
    assert_contains(checkout.run("render .").stdout, "size: 1234567");
}

#[test]
fn each_cluster_uses_the_crd_that_it_gets() {
    let mut files = create_repository(5, "size: 6");
    set_file(&mut files, "operator.yaml", format_native("App", "operator", &format!("path: operator, {ONLY_PROD}")));
    let expected = "Error shop/widget.yaml:6: Widget default/w: `spec.size` must be at most 5 (on a, b)";
    assert_eq!(check_files(&files), expected);
    set_file(&mut files, "next.yaml", format_native("App", "next", &format!("path: next, {ONLY_DEV}")));
    set_file(&mut files, "next/crd.yaml", format_crd(6));
    assert_eq!(check_files(&files), expected);
    set_file(&mut files, "shop.yaml", format_native("App", "shop", &format!("path: shop, {ONLY_DEV}")));
    assert_eq!(check_files(&files), "");

    let mut files = create_repository(9, "size: 6");
    let pointer = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/maximum";
    let edit = format!("{{path: {pointer}, operator: replace, value: 5}}");
    set_file(&mut files, "edit.yaml", format_override("CustomResourceDefinition", "apiextensions.k8s.io/v1", &edit));
    assert_eq!(check_files(&files), expected.replace("a, b", "b"));
}

#[test]
fn an_error_is_located_at_the_override_or_the_build_that_causes_it() {
    let mut files = create_repository(5, "size: 1");
    set_file(
        &mut files,
        "edit.yaml",
        format_override("Widget", "example.com/v1", "{path: /spec/size, operator: remove}"),
    );
    assert_eq!(check_files(&files), "Error edit.yaml:5: Widget default/w: `spec.size` is required (on b)");
    set_file(&mut files, "shop/widget.yaml", format_widget("opaque: {}"));
    let edit = "{path: /spec/size, operator: add, value: 1}";
    set_file(&mut files, "edit.yaml", format_override("Widget", "example.com/v1", edit));
    assert_eq!(check_files(&files), "Error shop/widget.yaml:5: Widget default/w: `spec.size` is required (on a, c)");

    let mut files = create_repository(5, "size: 1");
    files.pop();
    set_file(&mut files, "shop.yaml", format_native("App", "shop", "path: 'shop/${cluster.region}'"));
    set_file(&mut files, "shop/us/widget.yaml", format_widget("size: 1"));
    set_file(&mut files, "shop/eu/widget.yaml", format_widget("size: 6"));
    assert_eq!(
        check_files(&files),
        "Error shop/eu/widget.yaml:6: Widget default/w: `spec.size` must be at most 5 (on c)"
    );
}

#[test]
fn a_version_that_is_not_served_is_an_error() {
    for version in ["v0", "v2"] {
        let mut files = create_repository(5, "size: 1");
        set_file(&mut files, "shop/widget.yaml", format_widget("size: 1").replace("v1", version));
        let cause = format!("`apiVersion` names {version}, which its CRD does not serve; it serves [v1]");
        assert_eq!(check_files(&files), format!("Error shop/widget.yaml:2: Widget default/w: {cause}"));
    }
}

#[test]
fn a_mutating_webhook_downgrades_only_what_it_could_correct() {
    let check_with_webhook = |resource: &str, field: &str| {
        let rule =
            format!("{{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [{resource}]}}");
        let webhook = format!(
            "webhooks: [{{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], rules: [{rule}], \
             clientConfig: {{service: {{name: a, namespace: a}}}}}}]"
        );
        let configuration =
            format_object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "a", &webhook);
        let mut files = create_repository(5, field);
        set_file(&mut files, "hook.yaml", format_native("App", "hook", &format!("path: hook, {ONLY_PROD}")));
        set_file(&mut files, "hook/webhook.yaml", configuration);
        check_files(&files)
    };
    let missing = "shop/widget.yaml:5: Widget default/w: `spec.size` is required";
    assert_eq!(
        check_with_webhook("widgets", "opaque: {}"),
        format!("Error {missing} (on c)\nWarning {missing} (on a, b)")
    );
    assert_eq!(check_with_webhook("gadgets", "opaque: {}"), format!("Error {missing}"));
    assert_eq!(
        check_with_webhook("'*'", "size: large"),
        "Error shop/widget.yaml:6: Widget default/w: `spec.size` must be a whole number, not a string"
    );
}

#[test]
fn a_dropped_field_and_an_unreadable_schema_are_warnings() {
    assert_contains(
        check_files(&create_repository(5, "{size: 1, opaque: {a: 1}}")),
        "Warning shop/widget.yaml:6: Widget default/w: `spec.opaque.a` is not declared by its CRD",
    );
    let mut files = create_repository(5, "size: 6");
    set_file(&mut files, "operator/crd.yaml", format_crd(5).replace("required: [size]", "required: true"));
    assert_contains(
        check_files(&files),
        "Warning operator/crd.yaml:5: CustomResourceDefinition widgets.example.com: its objects are not validated",
    );
}

#[test]
fn an_annotation_exempts_a_partial_manifest() {
    let mut files = create_repository(5, "size: 1");
    set_file(&mut files, "shop/dns.yaml", format_with_spec("apps/v1", "Deployment", "dns", "replicas: 3"));
    let prefix = "Error shop/dns.yaml:5: Deployment default/dns:";
    assert_eq!(
        check_files(&files),
        format!("{prefix} `spec.selector` is required\n{prefix} `spec.template` is required")
    );
    let id = "dns, annotations: {muster.dev/validate: 'false'}";
    set_file(&mut files, "shop/dns.yaml", format_with_spec("apps/v1", "Deployment", id, "replicas: 3"));
    assert_eq!(check_files(&files), "");
}

#[test]
fn an_error_belongs_to_the_app_of_the_object() {
    let mut planner = Planner::with_schema_validation();
    let previous = read_directory(&create_repository(5, "size: 1"), |directory| planner.read(directory)).unwrap();
    let model =
        read_directory(&create_repository(6, "size: 7"), |directory| planner.read_after(directory, &previous)).unwrap();
    assert_eq!(Vec::from_iter(model.list_isolated_errors().map(|error| error.subject.clone())), ["App shop"]);
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reused_planner_agrees_with_a_new_one(commits in prop::collection::vec((1..4u32, 1..4u32), 1..8)) {
        let mut planner = Planner::with_schema_validation();
        for (maximum, size) in commits {
            let files = create_repository(maximum, &format!("size: {size}"));
            let diagnostics = check_with(&mut planner, &files);
            prop_assert_eq!(diagnostics.is_empty(), size <= maximum);
            prop_assert_eq!(diagnostics, check_files(&files));
        }
    }
}
