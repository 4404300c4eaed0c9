//! Removals that wait for approval, or for a successor.

use serde_json::{Value, json};

use super::{member::Member, objects::*};
use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

fn format_app(name: &str, path: &str, namespace: &str) -> String {
    build_object("muster.dev/v1alpha1", "App", name, json!({"spec": {"path": path, "namespace": namespace}}))
        .to_string()
}

fn format_documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn build_database(name: &str) -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": build_claim_spec("1Gi")});
    build_stateful_set(name)
        .with_image("postgres:1")
        .with_replicas(0)
        .with_patch(json!({"spec": {"volumeClaimTemplates": [template]}}))
}

/// Waits until exactly these objects, as sorted `Kind/name`s, wait for approval.
async fn wait_for_holds(fleet: &Fleet, expected: &[&str]) -> Value {
    let list_held = |approvals: &Value| {
        let objects = approvals.as_array().unwrap().iter().flat_map(|approval| approval["objects"].as_array().unwrap());
        let format_name =
            |object: &Value| format!("{}/{}", object["kind"].as_str().unwrap(), object["name"].as_str().unwrap());
        let mut names: Vec<_> = objects.map(format_name).collect();
        names.sort();
        names
    };
    let description = format!("holds on {expected:?}");
    wait_until(&description, async || fleet.run_json("approve").await, |approvals| list_held(approvals) == expected)
        .await
}

#[tokio::test]
async fn finalizers_claim_templates_and_load_balancers_hold_a_removal() {
    let member = Member::start("data-holds").await;
    let group = member.get_api_group();
    member.create(&build_widget_crd(&group)).await;
    let [finalized, plain, stateless] = ["finalized", "plain", "stateless"].map(|name| build_widget(&group, name));
    let load_balancer = build_service("public").with_patch(json!({"spec": {"type": "LoadBalancer"}}));
    let role = build_object("rbac.authorization.k8s.io/v1", "Role", "db", json!({}));
    let mut retained = build_config_maps(6);
    retained.push(stateless.clone());
    let removed = [finalized.clone(), plain.clone(), load_balancer, build_database("db"), build_service("db"), role];
    member.commit_and_sync(&[&retained[..], &removed].concat()).await;
    for object in [&finalized, &stateless] {
        member.patch_as("operator", object, json!({"metadata": {"finalizers": ["example.com/cleanup"]}})).await;
    }

    let spec = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "holdsData": false});
    let resource_type = build_object("muster.dev/v1alpha1", "ResourceType", "widget", json!({"spec": spec}));
    member.commit(&retained);
    wait_for_holds(&member.fleet, &["Service/public", "StatefulSet/db", "Widget/finalized"]).await;
    member.wait_until_deleted(&plain).await;
    assert_eq!(member.list_deletions(), ["delete widgets/plain"]);

    member.fleet.run_successfully("approve --all").await;
    member.wait_until_deleted(&build_service("db")).await;
    member.patch_as("operator", &finalized, json!({"metadata": {"finalizers": null}})).await;
    member.commit_and_sync(&[&retained[..], &[resource_type]].concat()).await;
    member.commit(&build_config_maps(6));
    let is_deleted = async || member.list_deletions().contains(&"delete widgets/stateless".to_owned());
    wait_until_equal("the deletion of the stateless Widget", is_deleted, true).await;
}

#[tokio::test]
async fn an_emptied_app_and_an_app_without_its_file_are_held() {
    let member = Member::start("app-holds").await;
    let format_apps = |names: &[&str]| {
        names.iter().map(|name| format!("---\n{}\n", format_app(name, name, &member.namespace))).collect::<String>()
    };
    member.commit_files(&[
        ("apps.yaml", &format_apps(&["base", "emptied", "web"])),
        ("base/objects.yaml", &format_documents(&build_config_maps(8))),
        ("emptied/objects.yaml", &build_config_map("only").to_string()),
        // Without the App, `web` falls back to the namespace `default`, and `worker` keeps its identity.
        (
            "web/objects.yaml",
            &format_documents(&[build_deployment("web"), member.with_test_namespace(&build_deployment("worker"))]),
        ),
    ]);
    member.fleet.wait_until_synced().await;

    member.commit_files(&[("apps.yaml", &format_apps(&["base", "emptied"])), ("emptied/objects.yaml", "")]);
    let approvals =
        wait_for_holds(&member.fleet, &["ConfigMap/only", "Deployment/web", "Deployment/worker"]).await.to_string();
    assert!(approvals.contains("its App builds to nothing") && approvals.contains("placed nowhere"), "{approvals}");
    assert_eq!(member.list_deletions(), [""; 0]);
    for name in ["web", "worker"] {
        assert_eq!(member.cluster.get_replicas(&member.namespace, name).await, Some((1, 1)), "{name}");
    }
}

#[tokio::test]
async fn a_replaced_workload_and_its_service_serve_until_the_successor_is_ready() {
    let mut member = Member::start("succession").await;
    let create_gateway = |app: &str| build_service("gateway").with_patch(json!({"spec": {"selector": {"app": app}}}));
    let commit = |member: &Member, workload: Value, app: &str| {
        member.commit(&[build_config_maps(4), vec![workload, build_service(app), create_gateway(app)]].concat());
    };
    commit(&member, build_deployment("web"), "web");
    member.fleet.wait_until_synced().await;

    // The name, the kind and the image all change.
    commit(&member, build_stateful_set("shop").with_image("other:unready"), "shop");
    member.wait_for_field(&build_stateful_set("shop"), "/status/replicas", 1).await;
    let wait_until_blocked = async |member: &Member| {
        let get_page = async || member.fleet.get_page("/clusters/a").await;
        let messages = ["removal waits for StatefulSet", "removal waits for Deployment", "new selector waits for"];
        wait_until("the three waits", get_page, |page| messages.iter().all(|message| page.contains(message))).await;
    };
    wait_until_blocked(&member).await;
    member.start_agent();
    member.patch(&build_config_map("settings-0"), json!({"data": {"colour": "red"}})).await;
    member.wait_for_field(&build_config_map("settings-0"), "/data/colour", "green").await;
    wait_until_blocked(&member).await;
    assert_eq!(member.get_object(&build_service("gateway")).await["spec"]["selector"]["app"], "web");
    assert_eq!(member.list_deletions(), [""; 0]);

    commit(&member, build_deployment("shop"), "shop");
    member.fleet.wait_until_synced().await;
    let writes = member.list_writes();
    let find_write = |write: &str| writes.iter().rposition(|candidate| candidate == write).expect(write);
    assert!(find_write("patch services/gateway") < find_write("delete deployments/web"), "{writes:?}");
    member.wait_until_deleted(&build_service("web")).await;

    // Scaling the old workload to zero ends the wait.
    commit(&member, build_deployment("store").with_image("app:unready"), "store");
    member.wait_for_field(&build_deployment("store"), "/status/replicas", 1).await;
    member.patch(&build_deployment("shop"), json!({"spec": {"replicas": 0}})).await;
    member.wait_until_deleted(&build_deployment("shop")).await;
    member.wait_for_field(&build_service("gateway"), "/spec/selector/app", "store").await;
}

#[tokio::test]
async fn a_renamed_namespace_is_held_with_its_contents_and_then_waits_for_their_successors() {
    let member = Member::start("renamed-namespace").await;
    let [old_name, new_name] = ["old", "new"].map(|suffix| format!("{}-{suffix}", member.namespace));
    let commit = |name: &str, image: &str| {
        let web = build_deployment("web").with_image(image).with_patch(json!({"metadata": {"namespace": name}}));
        member.commit(&[build_config_map("other"), build_namespace(name), web]);
    };
    commit(&old_name, "app:1");
    member.fleet.wait_until_synced().await;

    commit(&new_name, "app:unready");
    let approvals = wait_for_holds(&member.fleet, &["Deployment/web", &format!("Namespace/{old_name}")]).await;
    let is_namespace = |approval: &&Value| approval["objects"][0]["kind"] == "Namespace";
    let approval_id = approvals.as_array().unwrap().iter().find(is_namespace).unwrap()["id"].as_str().unwrap();
    member.fleet.run_successfully(&format!("approve {approval_id}")).await;
    let get_page = async || member.fleet.get_page("/clusters/a").await;
    let messages = [&old_name, &new_name].map(|name| format!("removal waits for Deployment {name}/web"));
    wait_until("both waits", get_page, |page| messages.iter().all(|message| page.contains(message))).await;
    assert_eq!(member.list_deletions(), [""; 0]);

    commit(&new_name, "app:2");
    let expected = ["delete deployments/web".to_owned(), format!("delete namespaces/{old_name}")];
    wait_until_equal("the deletions", async || member.list_deletions(), expected).await;
}

#[tokio::test]
async fn an_agent_that_joins_another_hub_holds_the_first_hubs_objects() {
    let mut member = Member::start("first-hub").await;
    let objects = build_config_maps(5);
    member.commit_and_sync(&objects).await;
    member.stop_agent().await;

    let mut other_fleet = Fleet::new("agent-second-hub");
    other_fleet.declare_clusters(["a"]);
    other_fleet.write_file("objects.yaml", member.with_test_namespace(&objects[0]).to_string());
    other_fleet.write_file("placement.yaml", Member::format_propagation_policy(&objects));
    other_fleet.commit();
    other_fleet.start_hub().await;
    let flags = member.get_agent_settings().flags.clone();
    other_fleet.add_agent("a", &member.cluster.kubeconfig()).await.flags = flags;
    other_fleet.start_agent("a");
    let expected = ["ConfigMap/settings-1", "ConfigMap/settings-2", "ConfigMap/settings-3", "ConfigMap/settings-4"];
    let approvals = wait_for_holds(&other_fleet, &expected).await;
    assert!(approvals.to_string().contains("another hub"), "{approvals}");
    assert_eq!(member.list_deletions(), [""; 0]);
}

#[tokio::test]
async fn a_standby_is_emptied_after_a_drain_but_a_commit_that_swaps_the_groups_is_held() {
    let mut fleet = Fleet::new("agent-swapped-groups");
    let (east, west) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    fleet.set_hub_flag("failback-after", "1s");
    let namespace = fleet.name.clone();
    let write_objects = |fleet: &Fleet, groups: [&str; 2]| {
        let groups = groups.map(|name| json!({"affinityName": name, "clusterNames": [name]}));
        let selectors =
            [json!({"apiVersion": "v1", "kind": "ConfigMap"}), json!({"apiVersion": "apps/v1", "kind": "Deployment"})];
        let spec = json!({"resourceSelectors": selectors, "placement": {"clusterAffinities": groups}});
        let policy = build_object("policy.karmada.io/v1alpha1", "PropagationPolicy", "all", json!({"spec": spec}));
        let objects = build_config_maps(5).into_iter().chain([build_deployment("web"), policy]);
        let objects: Vec<_> =
            objects.map(|object| object.with_patch(json!({"metadata": {"namespace": namespace}}))).collect();
        fleet.write_file("objects.yaml", format_documents(&objects));
    };
    write_objects(&fleet, ["east", "west"]);
    fleet.start(&[("east", east), ("west", west)]).await;
    fleet.wait_until_synced().await;

    fleet.run_successfully("drain east").await;
    wait_until_equal("the standby's replicas", async || west.get_replicas(&namespace, "web").await, Some((1, 1))).await;
    assert!(west.get_object("ConfigMap", &namespace, "settings-0").await.is_object());
    fleet.run_successfully("undrain east").await;
    wait_until_equal(
        "the standby's ConfigMap",
        async || west.get_object("ConfigMap", &namespace, "settings-0").await,
        Value::Null,
    )
    .await;
    fleet.wait_until_synced().await;

    write_objects(&fleet, ["west", "east"]);
    fleet.commit();
    let mut expected: Vec<_> = (0..5).map(|index| format!("ConfigMap/settings-{index}")).collect();
    expected.push("Deployment/web".into());
    wait_for_holds(&fleet, &Vec::from_iter(expected.iter().map(String::as_str))).await;
    assert!(east.get_object("ConfigMap", &namespace, "settings-0").await.is_object());
    wait_until_equal("the new primary's replicas", async || west.get_replicas(&namespace, "web").await, Some((1, 1)))
        .await;
}
