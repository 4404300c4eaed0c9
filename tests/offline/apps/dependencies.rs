//! `dependsOn`: its names and errors, what the hub holds back for them, and what `explain` and `diff` show.

use serde_json::json;

use super::{Repo, format_app, format_config_map, hub::Hub};
use crate::support::{TestPlan, assert_contains, format_native};

/// Writes the App `id` to `directory`, with the extra fields `spec` and one ConfigMap that has `value`.
fn write_app(repo: &Repo, directory: &str, id: &str, spec: &str, value: &str) {
    let name = id.replace('/', "-");
    repo.write(&format!("{directory}/{name}.yaml"), &format_app(id, &format!("path: {directory}/{name}, {spec}")));
    repo.write(&format!("{directory}/{name}/all.yaml"), &format_config_map(&name, value));
}

fn create_repo(apps: &[(&str, &str)]) -> Repo {
    let repo = Repo::from_files(&[]);
    for (id, spec) in apps {
        write_app(&repo, "apps", id, spec, "1");
    }
    repo
}

fn list_dependencies(plan: &TestPlan, app: &str) -> Vec<String> {
    plan.0.model().dependencies().iter_dependencies(app).map(String::from).collect()
}

fn get_value(plan: &TestPlan, name: &str) -> serde_json::Value {
    plan.get_field(&format!("ConfigMap/{name}"), "a", "/data/value")
}

#[test]
fn a_bare_name_prefers_the_own_namespace_and_only_a_dependant_gets_other_bytes() {
    let apps = [("db", ""), ("shop/db", ""), ("shop/web", ""), ("blog/web", ""), ("report", "")];
    let repo = create_repo(&apps);
    let before = repo.plan();
    for (id, names) in [("shop/web", "db, db"), ("blog/web", "db"), ("report", "shop/db, db")] {
        write_app(&repo, "apps", id, &format!("dependsOn: [{names}]"), "1");
    }
    let plan = repo.plan();
    assert_eq!(list_dependencies(&plan, "shop/web"), ["shop/db"]);
    assert_eq!(list_dependencies(&plan, "blog/web"), ["db"]);
    assert_eq!(list_dependencies(&plan, "report"), ["db", "shop/db"]);

    let get_item = |plan: &TestPlan, id| plan.get_resource(id).variants()[0].item.clone();
    assert_eq!(get_item(&plan, "ConfigMap/db"), get_item(&before, "ConfigMap/db"));
    let dependant = get_item(&plan, "ConfigMap/report");
    assert_eq!(dependant.json().get(), get_item(&before, "ConfigMap/report").json().get());
    // An agent that does not know dependencies cannot parse this, and so does not apply the object out of order.
    assert_eq!(json!(*dependant)["handling"]["conflict"], json!({"policy": "Adopt"}));
}

#[test]
fn invalid_dependencies_are_errors_at_their_line() {
    for (names, expected) in [
        ("qeueu", "it depends on App `qeueu`, which is not declared"),
        ("queu", "did you mean `queue`?"),
        ("db", "did you mean `shop/db`?"),
        ("other/queue", "did you mean `queue`?"),
        ("''", "which is not declared"),
        ("worker", "it depends on itself"),
        ("web", "`dependsOn` forms a cycle: worker -> web -> api -> worker"),
        ("canary", "it depends on App canary, which clusters b, c do not get"),
    ] {
        let repo = create_repo(&[
            ("queue", ""),
            ("shop/db", ""),
            ("canary", "clusters: {clusterNames: [a]}"),
            ("worker", ""),
            ("api", "dependsOn: [worker]"),
            ("web", "dependsOn: [api]"),
        ]);
        let spec = format!("spec:\n  path: apps/worker\n  dependsOn:\n    - queue\n    - {names}\n");
        repo.write(
            "apps/worker.yaml",
            &format!("apiVersion: muster.dev/v1alpha1\nkind: App\nmetadata: {{name: worker}}\n{spec}"),
        );
        repo.assert_rejected(expected);
        repo.assert_rejected("apps/worker.yaml:8: App worker: ");
    }
}

#[test]
fn an_invalid_dependency_holds_back_only_the_app_that_adds_it() {
    for names in ["missing", "queue", "worker", "canary"] {
        let repo = create_repo(&[
            ("queue", ""),
            ("worker", "dependsOn: [queue]"),
            ("canary", "clusters: {clusterNames: [a]}"),
        ]);
        let mut hub = Hub::default();
        hub.read_commit(&repo).unwrap();
        write_app(&repo, "apps", "queue", &format!("dependsOn: [{names}]"), "2");
        for value in ["2", "3"] {
            write_app(&repo, "apps", "worker", "dependsOn: [queue]", value);
            write_app(&repo, "apps", "canary", "clusters: {clusterNames: [a]}", value);
            let plan = hub.read_commit(&repo).unwrap();
            assert_eq!(hub.list_failing(), ["App queue"], "{names}");
            assert_eq!(["queue", "worker", "canary"].map(|name| get_value(&plan, name)), ["1", value, value]);
            assert_eq!(list_dependencies(&plan, "worker"), ["queue"]);
            assert_eq!(hub.model.find_app("queue").unwrap().unbuilt_clusters.len(), 3);
        }
        write_app(&repo, "apps", "queue", "", "2");
        assert_eq!(get_value(&hub.read_commit(&repo).unwrap(), "queue"), "2");
        assert!(hub.list_failing().is_empty());
    }
}

#[test]
fn deleting_a_dependency_fails_its_dependant_and_is_not_held() {
    let repo = create_repo(&[("queue", ""), ("worker", "dependsOn: [queue]")]);
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    repo.remove("apps/queue.yaml");
    repo.remove("apps/queue");
    let plan = hub.read_commit(&repo).unwrap();
    assert_contains(&hub.list_errors()[0], "App worker stays at its last good output: apps/worker.yaml:5: ");
    assert_eq!(plan.0.resources().len(), 1);
    assert!(!hub.holds_removals("a", "default"));
    repo.assert_rejected("App `queue`, which is not declared");
}

#[test]
fn a_tenant_can_neither_fail_another_app_with_a_cycle_nor_capture_its_names() {
    let repo = create_repo(&[("db", ""), ("shop/web", "dependsOn: [db]"), ("gateway", "dependsOn: [team/api]")]);
    repo.write("tenant.yaml", &format_native("Guardrail", "team", "paths: [team], onlyNamespaces: [team]"));
    write_app(&repo, "team", "team/api", "", "1");
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    write_app(&repo, "team", "team/api", "dependsOn: [gateway]", "1");
    repo.write("team/capture.yaml", &format_app("shop/db", "path: nowhere"));
    write_app(&repo, "apps", "gateway", "dependsOn: [team/api]", "2");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App shop/db", "App team/api"]);
    assert_eq!(get_value(&plan, "gateway"), "2");
    assert_eq!(list_dependencies(&plan, "shop/web"), ["db"]);
    assert!(hub.model.find_app("team/api").unwrap().unbuilt_clusters.is_empty());
}

#[test]
fn a_dependency_is_unbuilt_only_on_the_clusters_whose_build_fails() {
    let repo = create_repo(&[("worker", "dependsOn: [queue]")]);
    repo.write("queue.yaml", &format_app("queue", "path: 'queue/${cluster.labels.tier}'"));
    repo.write("queue/prod/all.yaml", &format_config_map("queue", "1"));
    let mut hub = Hub::default();
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App queue"]);
    assert_eq!(plan.0.fleet().format_names(&hub.model.find_app("queue").unwrap().unbuilt_clusters), "c");
}

#[test]
fn explain_shows_both_directions_and_diff_shows_a_changed_list() {
    let repo = create_repo(&[
        ("storage", ""),
        ("db", "dependsOn: [storage]"),
        ("queue", "dependsOn: [db]"),
        ("api", "dependsOn: [queue, db]"),
        ("web", "dependsOn: [api]"),
        ("other", ""),
    ]);
    let expected = "\ndepends on\n  db\n    storage\n  queue\n    db (see above)\n\nrequired by\n  web\n\nwave 0\n";
    assert_contains(repo.run("explain . app/api").stdout, expected);
    let graph = json!([
        {"name": "storage", "dependsOn": []},
        {"name": "db", "dependsOn": ["storage"]},
        {"name": "queue", "dependsOn": ["db"]},
        {"name": "api", "dependsOn": ["db", "queue"]},
        {"name": "web", "dependsOn": ["api"]},
    ]);
    assert_eq!(
        repo.run("explain . app/api -o json").parse_json()["dependencies"],
        json!({"dependsOn": ["db", "queue"], "requiredBy": ["web"], "graph": graph})
    );

    repo.checkout.commit();
    write_app(&repo, "apps", "other", "dependsOn: [db]", "1");
    let diff = repo.run("diff --exit-code");
    assert_contains(
        &diff.stdout,
        "Apps\n  other (apps/other): 0 objects\n!   dependsOn: [] -> [db]\n\n0 of 3 clusters",
    );
    assert_eq!(diff.exit_code, 1);
    assert_eq!(repo.run("diff -o json").parse_json()["apps"][0]["dependsOn"], json!({"from": [], "to": ["db"]}));
}

#[test]
fn a_chain_of_a_thousand_apps_is_ordered_and_its_cycle_is_printed_a_limited_number_of_times() {
    const APP_COUNT: usize = 1000;
    let repo = create_repo(&[("app-0", "")]);
    for index in 1..APP_COUNT {
        write_app(&repo, "apps", &format!("app-{index}"), &format!("dependsOn: [app-{}]", index - 1), "1");
    }
    let plan = repo.plan();
    let graph = plan.0.model().dependencies();
    let names = graph.order.iter().map(|&index| graph.nodes[index].name.to_string());
    assert!(names.eq((0..APP_COUNT).map(|index| format!("app-{index}"))));
    write_app(&repo, "apps", "app-0", "dependsOn: [app-999]", "1");
    let errors = repo.try_plan().unwrap_err().to_string();
    assert_contains(&errors, "a cycle: app-0 -> app-999 -> app-998 -> ");
    assert!(errors.len() < 500 * APP_COUNT);
}
