//! `muster diff`.

use serde_json::json;

use crate::support::*;

fn format_on_all_clusters(kind: &str, name: &str, template: &str) -> String {
    format_federated(kind, name, &format!("template: {{{template}}}, placement: {{clusterSelector: {{}}}}"))
}

fn create_shop_checkout() -> Checkout {
    let others =
        format_on_all_clusters("ConfigMap", "old", "") + &format_on_all_clusters("PersistentVolumeClaim", "data", "");
    let checkout = Checkout::from_files(&[
        format_fleet(),
        format_deployment("web", 6),
        format_placement(&format_weights(&[("a", 1), ("b", 1)])),
        others,
        format_on_all_clusters("Secret", "db", "stringData: {key: hunter2}"),
    ]);
    checkout.commit();
    checkout
}

#[test]
fn deletions_and_moves_come_first_and_equal_changes_are_grouped() {
    let checkout = create_shop_checkout();
    assert_eq!(checkout.run("diff . --base HEAD --exit-code").stdout, "No cluster changes.\n");
    checkout.write("1.yaml", format_deployment("web", 6).replace(":2.0", ":2.1"));
    checkout.write("2.yaml", format_placement(&format_weights(&[("a", 1), ("b", 2)])));
    checkout.write("3.yaml", format_federated("ConfigMap", "new", "placement: {clusters: [{name: c}]}"));
    checkout.write("4.yaml", format_on_all_clusters("Secret", "db", "stringData: {key: hunter3}"));
    assert_eq!(
        checkout.run("diff . --base HEAD").stdout,
        r#"Deletions
- ConfigMap default/old from a, b, c
! PersistentVolumeClaim default/data from a, b, c: HELD for approval, because deleting it would lose data

Replica moves
  Deployment default/web (same total)
-   3 -> 2 on a
+   3 -> 4 on b

Changes
  Secret default/db on a, b, c
-   /stringData/key: "(hidden)"
+   /stringData/key: "(hidden)"
  Deployment default/web on a, b, c
-   /spec/template/spec/containers/0/image: "team/api:2.0"
+   /spec/template/spec/containers/0/image: "team/api:2.1"

Additions
+ ConfigMap default/new to c

3 of 3 clusters affected: 1 object deleted, 1 object held for approval, 1 object rescaled, 2 objects changed, 1 object added.
"#
    );
    let output = checkout.run("diff . --base HEAD -o json --exit-code");
    let moved = json!({"group": "apps", "kind": "Deployment", "namespace": "default", "name": "web", "clusters": ["a"], "from": {"replicas": 3}, "to": {"replicas": 2}});
    assert_eq!(
        (output.exit_code, &output.parse_json()["moves"][0], &output.parse_json()["deletions"][1]["outcome"]),
        (1, &moved, &json!("held"))
    );
    assert!(!output.stdout.contains("hunter"));
}

#[test]
fn losing_a_policy_is_held_and_removing_a_cluster_deletes_nothing() {
    let checkout = create_shop_checkout();
    checkout.write("2.yaml", "");
    checkout.write("0.yaml", format_fleet().replace("name: c,", "name: d,"));
    let report = checkout.run("diff . --base HEAD -o json").parse_json();
    assert_eq!((&report["clustersRemoved"], &report["clustersAdded"]), (&json!(["c"]), &json!(["d"])));
    assert_eq!(report["deletions"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&report["deletions"][0]["clusters"], &report["deletions"][0]["reason"]),
        (&json!(["a", "b"]), &json!("it is still in Git, but placed nowhere"))
    );
}

#[test]
fn a_broken_base_is_replaced_by_what_the_fleet_runs() {
    let checkout = create_shop_checkout();
    checkout.write("1.yaml", "a: [");
    checkout.commit();
    checkout.write("1.yaml", format_deployment("web", 8));
    let output = checkout.run("diff . --base HEAD");
    assert_contains(output.stderr, "HEAD has errors, so the fleet runs");
    assert_contains(output.stdout, "(+2 in total)\n+   3 -> 4 on a, b\n");
}

#[test]
fn markdown_keeps_the_repositorys_text_inside_its_fences() {
    let checkout = create_shop_checkout();
    checkout.write("3.yaml", format_on_all_clusters("ConfigMap", "old", "data: {x: '``` @all'}"));
    assert_contains(
        checkout.run("diff . --base HEAD -o markdown").stdout,
        "#### Changes\n\n````diff\n  ConfigMap default/old on a, b, c\n+   /data: {\"x\":\"``` @all\"}\n````\n",
    );
}

#[test]
fn markdown_fits_a_comment_and_shows_every_section() {
    let manifests: String =
        (0..1000).map(|index| format_on_all_clusters("ConfigMap", &format!("x{index}"), "")).collect();
    let checkout = Checkout::from_files(&[format_fleet(), manifests]);
    checkout.commit();
    checkout.write("1.yaml", format_on_all_clusters("ConfigMap", "new", ""));
    let comment = checkout.run("diff . --base HEAD -o markdown").stdout;
    assert!(comment.len() < 65_536 && comment.contains("more lines not shown"), "{}", comment.len());
    assert_contains(comment, "+ ConfigMap default/new to a, b, c");
}

fn run_diff(before: &[String], after: &[String]) -> String {
    let checkout = Checkout::from_files(before);
    checkout.commit();
    for (path, text) in create_files(after) {
        checkout.write(&path, text);
    }
    checkout.run("diff . --base HEAD").stdout
}

#[test]
fn diff_predicts_only_the_scaling_holds_and_writes_that_the_agent_performs() {
    let uncounted = format_deployment("web", 8).replace("replicas: 8, ", "") + &format_autoscaler("web", 2, 10);
    let output = run_diff(
        &[format_fleet(), format_placement(""), format_deployment("web", 8)],
        &[format_fleet(), format_placement(""), uncounted],
    );
    assert!(output.contains("-   /spec/replicas: 8") && !output.contains("Replica moves"), "{output}");

    let manifests: String = (0..12).map(|index| format_deployment(&format!("web-{index}"), 1)).collect();
    let ordered = |[first, second]: [&str; 2]| {
        let group = |name| format!("{{affinityName: {name}, clusterNames: [{name}]}}");
        let stays = format_on_all_clusters("ConfigMap", "stays", "");
        [
            format_fleet(),
            manifests.clone(),
            stays,
            format_placement(&format!("clusterAffinities: [{}, {}]", group(first), group(second))),
        ]
    };
    assert_contains(run_diff(&ordered(["a", "b"]), &ordered(["b", "a"])), "12 objects held for approval");

    let suspended = |replicas| {
        [format_fleet(), format_policy("suspension: {dispatching: true}"), format_deployment("web", replicas)]
    };
    assert_contains(
        run_diff(&suspended(1), &suspended(2)),
        "Suspended, and so not applied yet\n! Deployment default/web on",
    );
}

#[test]
fn a_fix_for_a_broken_first_commit_is_compared_with_an_empty_fleet() {
    let checkout = Checkout::from_files(&[format_fleet(), "kind: [".into()]);
    checkout.commit();
    checkout.write("1.yaml", format_on_all_clusters("ConfigMap", "new", ""));
    let result = checkout.run("diff .");
    assert_eq!(result.exit_code, 0);
    assert!(result.stdout.contains("+ ConfigMap default/new to a, b, c"), "{}", result.stdout);

    // The same applies to the first commit that has the directory.
    checkout.write("fleet/clusters.yaml", format_fleet());
    checkout.write("fleet/objects.yaml", "kind: [");
    checkout.commit();
    checkout.write("fleet/objects.yaml", format_on_all_clusters("ConfigMap", "new", ""));
    assert_eq!(checkout.run("diff fleet --exit-code").exit_code, 1);
}
