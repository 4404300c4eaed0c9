//! The sync options and the removals that follow from Flux's and Argo CD's documents.

use muster_object::{
    SyncOptions,
    prune::RemovalAction,
    sync_options::{AwaitedState, DriftMode, PrunePolicy, ReplacePolicy},
};

use crate::{
    apps::{Repo, format_app, format_config_map},
    support::{assert_contains, format_deployment, format_native, format_object, format_with_spec},
};

const FLEET_URL: &str = "https://git.example.com/fleet.git";
const SOURCE_REF: &str = "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}";
const FINALIZER: &str = "finalizers: [resources-finalizer.argocd.argoproj.io/background]";
const CHART: &str = "{apiVersion: v2, name: chart, version: 1.0.0}";

/// Creates a repository whose App interprets `root/documents.yaml` for the cluster `a`.
fn create_repo(documents: &[String]) -> Repo {
    let app = format_app("root", "path: root, interpret: [flux, argocd], clusters: {clusterNames: [a]}");
    let repo = Repo::from_files(&[("app.yaml", &app), ("root/documents.yaml", &documents.concat())]);
    git2::Repository::init_opts(repo.checkout.path(), git2::RepositoryInitOptions::new().initial_head("main").unwrap())
        .unwrap()
        .remote("origin", FLEET_URL)
        .unwrap();
    repo
}

fn format_kustomization(name: &str, spec: &str) -> String {
    let spec = format!("path: {name}, targetNamespace: shop, {SOURCE_REF}, {spec}");
    format_with_spec("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &format!("shop/{name}"), &spec)
}

fn format_helm_release(id: &str, spec: &str) -> String {
    let spec = format!("chart: {{spec: {{chart: ./chart, {SOURCE_REF}}}}}, {spec}");
    format_with_spec("helm.toolkit.fluxcd.io/v2", "HelmRelease", &format!("shop/{id}"), &spec)
}

fn format_application(name: &str, metadata: &str, spec: &str) -> String {
    let spec =
        format!("source: {{repoURL: '{FLEET_URL}', path: {name}}}, destination: {{name: a, namespace: shop}}, {spec}");
    format_with_spec("argoproj.io/v1alpha1", "Application", &format!("argocd/{name}, {metadata}"), &spec)
}

fn format_annotated(name: &str, annotation: &str) -> String {
    format_config_map(&format!("{name}, annotations: {{{annotation}}}"), "1")
}

/// Writes a chart with one ConfigMap, which is named after the release.
fn write_chart(repo: &Repo) {
    repo.write("chart/Chart.yaml", CHART);
    repo.write(
        "chart/templates/map.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} } }",
    );
}

fn format_crd(plural: &str, kind: &str) -> String {
    let spec = format!(
        "group: example.com, scope: Namespaced, names: {{plural: {plural}, kind: {kind}}}, \
         versions: [{{name: v1, served: true, storage: true, schema: {{openAPIV3Schema: {{type: object}}}}}}]"
    );
    format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.example.com"), &spec)
}

#[test]
fn a_kustomization_sets_its_objects_options_unless_a_policy_or_an_annotation_does() {
    let ignore = "ignore: [{paths: [/data/value], target: {kind: Config.*, labelSelector: 'tier in (web)'}}]";
    let checks = "healthChecks: [{apiVersion: apps/v1, kind: Deployment, name: checked}]";
    let expressions = "healthCheckExprs: [{apiVersion: example.com/v1, current: 'true'}, \
                       {apiVersion: example.com/v2, kind: Widget, current: status.ready}, {apiVersion: v1, current: '('}]";
    let repo = create_repo(&[
        format_kustomization("one", &format!("prune: true, force: true, {ignore}, {checks}")),
        format_kustomization("two", &format!("prune: true, wait: true, {expressions}")),
    ]);
    let markers = [
        format_annotated("skipped", "kustomize.toolkit.fluxcd.io/ssa: ignore"),
        format_annotated("once", "kustomize.toolkit.fluxcd.io/ssa: IfNotPresent, argocd.argoproj.io/sync-wave: '3'"),
        format_annotated("forced", "kustomize.toolkit.fluxcd.io/force: Enabled"),
    ];
    let one = [
        format_deployment("checked", 1),
        format_deployment("unchecked", 1),
        format_config_map("selected, labels: {tier: web}", "1"),
        format_annotated("own", "muster.dev/replace: 'false'"),
    ];
    repo.write("one/objects.yaml", &one.concat());
    let custom = [("example.com/v1", "Widget"), ("other.example.com/v1", "Gadget")];
    let custom = custom.map(|(api_version, kind)| format_object(api_version, kind, "custom", ""));
    let service = format_with_spec("v1", "Service", "public", "type: LoadBalancer, ports: [{port: 80}]");
    repo.write("two/objects.yaml", &(markers.concat() + &custom.concat() + &service));
    repo.write("plain.yaml", &format_app("plain", "path: plain, namespace: other"));
    repo.write("plain/objects.yaml", &markers.concat().replace("{name: ", "{name: plain-"));
    repo.write("policy.yaml", &format_native("DriftPolicy", "report", "mode: Report, resources: [{name: own}]"));

    let plan = repo.plan();
    plan.assert_warning("this CEL cannot be compiled");
    let get_options = |id: &str| plan.get_sync_options(id, "a");
    for (id, expected) in [
        ("Deployment/checked", AwaitedState::Healthy),
        ("Deployment/unchecked", AwaitedState::Applied),
        ("Service/public", AwaitedState::Applied),
        ("Gadget/custom", AwaitedState::ConditionsMet),
        ("Widget/custom", AwaitedState::Healthy),
    ] {
        assert_eq!(get_options(id).dependants_await, expected, "{id}");
    }
    assert_eq!(get_options("Widget/custom").health_expressions.unwrap().healthy, "status.ready");
    let [selected, own, skipped, once, forced] =
        ["selected", "own", "skipped", "once", "forced"].map(|name| get_options(&format!("ConfigMap/{name}")));
    assert_eq!((selected.ignore_rules.len(), selected.replace), (1, ReplacePolicy::WithDependants));
    assert_eq!((own.ignore_rules.len(), own.replace, own.drift.mode), (0, ReplacePolicy::Never, DriftMode::Report));
    assert_eq!((skipped.is_skipped, skipped.prune), (true, PrunePolicy::Keep));
    assert_eq!((once.is_skipped, once.create_only, once.wave), (false, true, 0));
    assert_eq!(forced.replace, ReplacePolicy::WithDependants);
    for (name, wave) in [("skipped", 0), ("once", 3), ("forced", 0)] {
        let expected = SyncOptions { app: Some("plain".into()), wave, ..SyncOptions::default() };
        assert_eq!(get_options(&format!("ConfigMap/plain-{name}")), expected, "without `interpret`");
    }
}

#[test]
fn a_helm_release_keeps_its_crds_and_is_suspended_with_its_kustomization() {
    let repo = create_repo(&[
        format_helm_release("repaired", "driftDetection: {mode: enabled}"),
        format_kustomization("frozen", "prune: true, suspend: true"),
    ]);
    repo.write("frozen/release.yaml", &format_helm_release("nested", ""));
    write_chart(&repo);
    let plan = repo.plan();
    let [repaired, nested] =
        ["repaired", "nested"].map(|name| plan.get_sync_options(&format!("ConfigMap/{name}"), "a"));
    assert_eq!((repaired.suspended, repaired.drift.mode), (false, DriftMode::Repair));
    assert_eq!((nested.suspended, nested.drift.mode), (true, DriftMode::Report));
    assert_eq!(nested.removal.actions.on_drop, RemovalAction::Hold);

    repo.remove("frozen");
    repo.write("chart/crds/widgets.yaml", &format_crd("widgets", "Widget"));
    repo.write("chart/templates/crds/gadgets.yaml", &format_crd("gadgets", "Gadget"));
    let post_renderer = "postRenderers: [{kustomize: {images: [{name: web, newTag: '2'}]}}]";
    for (spec, is_create_only) in [("", true), ("upgrade: {crds: CreateReplace}", false), (post_renderer, true)] {
        repo.write("root/documents.yaml", &format_helm_release("repaired", spec));
        let plan = repo.plan();
        let [widgets, gadgets] = ["widgets", "gadgets"]
            .map(|plural| plan.get_sync_options(&format!("CustomResourceDefinition/{plural}.example.com"), "a"));
        assert_eq!((widgets.prune, widgets.create_only), (PrunePolicy::Keep, is_create_only), "{spec}");
        assert_eq!((gadgets.prune, gadgets.create_only), (PrunePolicy::Guarded, false), "{spec}");
    }
}

#[test]
fn an_applications_options_are_honoured_or_get_a_warning_at_their_line() {
    let spec = "syncPolicy: {automated: {selfHeal: true}, syncOptions: [ServerSideApply=true, Validate=false, Bogus=true, \
                PrunePropagationPolicy=foreground, RespectIgnoreDifferences=true]}, \
                ignoreDifferences: [{kind: ConfigMap, name: ignored, jsonPointers: [/data, data], \
                jqPathExpressions: ['.a | keys'], managedFieldsManagers: [operator]}, {kind: Deployment, jsonPointers: [/spec]}]";
    let repo = create_repo(&[format_application("web", "", spec)]);
    repo.edit("app.yaml", "[flux, argocd]", "[argocd]");
    let objects = [
        format_object("example.com/v1", "Deployment", "web", ""),
        format_config_map("ignored", "1"),
        format_annotated("annotated", "argocd.argoproj.io/ignore-differences: 'jsonPointers: [/data]'"),
        format_annotated("replaced", "argocd.argoproj.io/sync-options: 'Force=true, Replace=true'"),
        format_annotated("forced", "argocd.argoproj.io/sync-options: 'Force=true,Prune=never'"),
        format_annotated("extraneous", "argocd.argoproj.io/compare-options: IgnoreExtraneous"),
    ];
    repo.write("web/objects.yaml", &objects.concat());
    let plan = repo.plan();
    let get_options = |name: &str| plan.get_sync_options(&format!("ConfigMap/{name}"), "a");
    let ignored = get_options("ignored");
    assert_eq!((ignored.ignore_rules.len(), ignored.drift.mode), (2, DriftMode::Repair));
    assert_eq!(ignored.delete_options.unwrap()["propagationPolicy"], "Foreground");
    assert!(get_options("annotated").ignore_rules[0].is_create_only);
    assert_eq!(plan.get_sync_options("Deployment/web", "a").ignore_rules, [], "an empty group is the core group");
    assert_eq!(
        ["replaced", "forced"].map(|name| get_options(name).replace),
        [ReplacePolicy::WithDependants, ReplacePolicy::Never]
    );
    assert_eq!(get_options("extraneous").prune, PrunePolicy::Keep);
    let output = repo.run("check");
    let messages = output.stdout + &output.stderr;
    for expected in [
        "`Bogus=true` is unknown",
        "`Prune=never` has no effect",
        "starts with `/`",
        "jq expression",
        "documents.yaml:5",
    ] {
        assert_contains(&messages, expected);
    }
    assert_eq!((output.exit_code, messages.contains("Validate=false` ")), (0, false), "{messages}");
}

#[test]
fn a_removal_follows_the_rules_of_its_app_and_of_that_apps_parents() {
    let pruning = "syncPolicy: {automated: {prune: true}}";
    // Each App's name, its document, and the outcomes for an object that it drops and for one that leaves with it.
    let apps = [
        ("pruned", format_kustomization("pruned", "prune: true"), ["deleted", "deleted"]),
        ("unpruned", format_kustomization("unpruned", "prune: false"), ["kept", "kept"]),
        ("orphaning", format_kustomization("orphaning", "prune: true, deletionPolicy: Orphan"), ["deleted", "kept"]),
        ("deleting", format_kustomization("deleting", "prune: false, deletionPolicy: Delete"), ["kept", "deleted"]),
        ("suspended", format_kustomization("suspended", "prune: true, suspend: true"), ["held", "kept"]),
        ("cascading", format_application("cascading", FINALIZER, "syncPolicy: {automated: {}}"), ["held", "deleted"]),
        ("automated", format_application("automated", "", pruning), ["deleted", "kept"]),
    ];
    let repo = create_repo(&Vec::from_iter(apps.iter().map(|(_, document, _)| document.clone())));
    write_chart(&repo);
    let filler: String = (0..60).map(|index| format_config_map(&format!("filler-{index}"), "1")).collect();
    repo.write("root/filler.yaml", &filler);
    for (name, ..) in &apps {
        repo.write(&format!("{name}/kept.yaml"), &format_config_map(&format!("{name}-1"), "1"));
        let release = format_helm_release(&format!("{name}-release"), "");
        repo.write(&format!("{name}/dropped.yaml"), &(format_config_map(&format!("{name}-0"), "1") + &release));
    }
    repo.checkout.commit();
    let assert_outcomes = |index: usize| {
        let report = repo.run("diff -o json").parse_json();
        let deletions = report["deletions"].as_array().unwrap();
        for (name, _, outcomes) in &apps {
            for object in [format!("{name}-{index}"), format!("{name}-release")] {
                let deletion = deletions.iter().find(|deletion| deletion["name"] == object);
                assert_eq!(deletion.expect(&object)["outcome"], outcomes[index], "{object}: {deletion:?}");
            }
        }
    };
    for (name, ..) in &apps {
        repo.remove(&format!("{name}/dropped.yaml"));
    }
    assert_outcomes(0);
    for (name, ..) in &apps {
        repo.remove(name);
    }
    repo.remove("chart");
    repo.remove("root/documents.yaml");
    assert_outcomes(1);
}
