//! Differences from Git that are not drift: autoscalers, defaults, normalization and other controllers.

use serde_json::{Value, json};

use super::{api_proxy::ProxyAction, member::Member, objects::*, wait_until_ok};

#[tokio::test]
async fn an_autoscalers_count_survives_a_new_image_whether_git_has_the_autoscaler_or_not() {
    let member = Member::start("autoscaled").await;
    let web = build_deployment("web").with_replicas(2);
    let cart = build_deployment("cart").with_replicas(2);
    member.commit_and_sync(&[web.clone(), cart.clone(), build_autoscaler("web", 2)]).await;
    member.create(&build_autoscaler("cart", 3)).await;
    member.wait_for_field(&cart, "/spec/replicas", 3).await;
    member.run_kubectl("scale deployment web --replicas=6").await;
    let before = member.list_writes().len();
    let generation = member.get_object(&web).await["metadata"]["generation"].as_u64().unwrap();

    member.commit_and_sync(&[web.with_image("app:2"), cart.with_image("app:2"), build_autoscaler("web", 2)]).await;
    assert_eq!(member.get_object(&web).await["spec"]["replicas"], 6);
    assert_eq!(member.get_object(&cart).await["spec"]["replicas"], 3);
    assert_eq!(member.list_writes().len() - before, 2);
    assert!(member.get_object(&web).await["metadata"]["generation"].as_u64().unwrap() <= generation + 2);
    assert_eq!(member.get_drift().await, json!([]));

    member.run_kubectl("delete hpa cart").await;
    member.wait_for_field(&cart, "/spec/replicas", 2).await;
}

#[tokio::test]
async fn an_autoscaled_workload_is_scaled_up_from_a_zero_that_no_controller_set() {
    let member = Member::start("stalled").await;
    let [web, adopted, idle, asleep] =
        ["web", "adopted", "idle", "asleep"].map(|name| build_deployment(name).with_replicas(2));
    member.create(&adopted.with_replicas(0)).await;
    let owner = member.create(&build_config_map("scaler")).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "scaler", "uid": owner["metadata"]["uid"]});
    member.create(&build_autoscaler("idle", 1).with_patch(json!({"metadata": {"ownerReferences": [owner]}}))).await;
    let autoscalers = ["web", "adopted", "asleep"].map(|name| build_autoscaler(name, 1));
    let objects = [&[web.clone(), adopted.clone(), idle.clone(), asleep.clone()][..], &autoscalers].concat();
    member.commit_and_sync(&objects).await;
    member.wait_for_field(&adopted, "/spec/replicas", 2).await;

    member.run_kubectl("scale deployment idle --replicas=0").await;
    member.patch_as("downscaler", &asleep, json!({"spec": {"replicas": 0}})).await;
    member.run_kubectl("scale deployment web --replicas=0").await;
    member.wait_for_field(&web, "/spec/replicas", 2).await;
    member.wait_for_history(&["/spec/replicas"]).await;
    member
        .commit_and_sync(&objects.iter().map(|object| object.with_annotation("edition", "2")).collect::<Vec<_>>())
        .await;
    for unscaled in [&idle, &asleep] {
        assert_eq!(member.get_object(unscaled).await["spec"]["replicas"], 0);
    }
}

#[tokio::test]
async fn normalised_quantities_are_not_drift_but_a_manual_edit_is() {
    let mut member = Member::start("quantities").await;
    let resources = json!({"requests": {"cpu": 0.1, "memory": "3072Mi"}, "limits": {"cpu": "1000m"}});
    let web = build_deployment("web")
        .with_replicas(0)
        .with_container(json!({"resources": resources, "env": [], "stdin": false}));
    member.commit_and_sync(std::slice::from_ref(&web)).await;
    member.assert_restart_writes_nothing().await;

    member.run_kubectl("set resources deployment web --requests=memory=4Gi").await;
    member.wait_for_field(&web, "/spec/template/spec/containers/0/resources/requests/memory", "3Gi").await;
    member.wait_for_history(&["requests/memory", "3Gi", "4Gi", "kubectl-set"]).await;
}

#[tokio::test]
async fn a_renamed_string_data_key_is_removed_from_data() {
    let mut member = Member::start("string-data").await;
    let secret = |texts| build_object("v1", "Secret", "login", json!({"stringData": texts}));
    member.commit_and_sync(&[secret(json!({"user": "a", "pass": "b"}))]).await;
    member.assert_restart_writes_nothing().await;
    let renamed = secret(json!({"login": "a", "pass": "b"}));
    member.commit_and_sync(std::slice::from_ref(&renamed)).await;
    assert_eq!(member.get_object(&renamed).await["data"], json!({"login": "YQ==", "pass": "Yg=="}));
}

#[tokio::test]
async fn aggregated_rules_are_never_sent() {
    let mut member = Member::start("aggregated").await;
    let labels = json!({"part-of": member.namespace});
    let role = |name: &str, body| {
        build_object("rbac.authorization.k8s.io/v1", "ClusterRole", &format!("{}-{name}", member.namespace), body)
    };
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    member.create(&role("part", json!({"metadata": {"labels": labels}, "rules": rules}))).await;
    let absent = role("absent", json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": labels}]}}));
    let empty = role("empty", json!({"aggregationRule": absent["aggregationRule"], "rules": []}));
    member.commit_and_sync(&[absent.clone(), empty.clone()]).await;
    for role in [&absent, &empty] {
        member.wait_for_field(role, "/rules", rules.clone()).await;
    }
    member.commit_and_sync(&[absent.with_annotation("edition", "2"), empty.with_annotation("edition", "2")]).await;
    for role in [&absent, &empty] {
        let live = member.get_object(role).await;
        let muster_entry =
            live["metadata"]["managedFields"].as_array().unwrap().iter().find(|entry| entry["manager"] == "muster");
        assert_eq!((&live["rules"], &muster_entry.unwrap()["fieldsV1"]["f:rules"]), (&rules, &Value::Null));
    }
    member.assert_restart_writes_nothing().await;
}

#[tokio::test]
async fn an_injected_ca_bundle_survives_every_apply() {
    let mut member = Member::start("injected").await;
    let service = json!({"service": {"namespace": member.namespace, "name": "guard"}});
    for (client_config, injected) in
        [(service.clone(), "Zmlyc3Q="), (service.with_patch(json!({"caBundle": ""})), "c2Vjb25k")]
    {
        let hook = build_webhook(&member.namespace, &member.get_api_group(), "widgets", client_config);
        member.commit_and_sync(std::slice::from_ref(&hook)).await;
        let mut webhooks = member.get_object(&hook).await["webhooks"].clone();
        webhooks[0]["clientConfig"]["caBundle"] = injected.into();
        member.patch_as("cainjector", &hook, json!({"webhooks": webhooks})).await;
        member.commit_and_sync(&[hook.with_annotation("edition", injected)]).await;
        assert_eq!(member.get_object(&hook).await["webhooks"][0]["clientConfig"]["caBundle"], injected);
    }
    member.assert_restart_writes_nothing().await;
}

#[tokio::test]
async fn a_job_that_its_ttl_removed_runs_again_only_when_it_changes() {
    let mut member = Member::start("ttl").await;
    let migrate = build_job("migrate").with_patch(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    member.commit_and_sync(std::slice::from_ref(&migrate)).await;
    member.wait_until_deleted(&migrate).await;
    member.wait_for_state("healthy").await;
    member.assert_restart_writes_nothing().await;
    member.wait_for_state("healthy").await;

    member.commit_and_sync(&[migrate.with_image("app:2")]).await;
    member.wait_until_deleted(&migrate).await;
    member.wait_for_state("healthy").await;
    assert_eq!(member.list_writes().iter().filter(|write| *write == "patch jobs/migrate").count(), 2);
}

#[tokio::test]
async fn fields_added_by_controllers_and_a_rollout_restart_are_not_drift() {
    let mut member = Member::start("controllers").await;
    let web = build_deployment("web").with_container(json!({"resources": {}, "ports": [{"containerPort": 80}]}));
    let exposed = build_service("web").with_patch(json!({"spec": {"type": "NodePort", "clusterIP": ""}}));
    let account = build_object("v1", "ServiceAccount", "web", json!({"secrets": [], "imagePullSecrets": []}));
    member.commit_and_sync(&[web.clone(), exposed, account.clone(), build_claim("data")]).await;
    member.run_kubectl("rollout restart deployment web").await;
    member.patch_as("registry-operator", &account, json!({"imagePullSecrets": [{"name": "pull"}]})).await;
    member
        .patch_as(
            "policy-engine",
            &web,
            json!({"metadata": {"labels": {"audited": "yes"}, "finalizers": ["example.com/x"]}}),
        )
        .await;
    member.assert_restart_writes_nothing().await;
    assert_eq!(member.list_writes().len(), 4);
}

#[tokio::test]
async fn an_autoscaler_that_the_agent_may_not_list_is_not_overwritten() {
    let mut member = Member::prepare("blind", &[], &[]).await;
    let forbidden = axum::http::StatusCode::FORBIDDEN;
    member.start_api_proxy().await.set_rule(move |request| {
        if request.contains("autoscalers") { ProxyAction::Fail(forbidden) } else { ProxyAction::Forward }
    });
    member.start_agent();
    let web = build_deployment("web");
    member.commit_and_sync(std::slice::from_ref(&web)).await;
    member.create(&build_autoscaler("web", 3)).await;
    member.wait_for_field(&web, "/status/readyReplicas", 3).await;
    member.commit_and_sync(&[web.with_image("app:2")]).await;
    member.assert_restart_writes_nothing().await;
    assert_eq!((&member.get_object(&web).await["spec"]["replicas"], member.list_writes().len()), (&json!(3), 2));
}

#[tokio::test]
async fn every_kind_is_drift_free_recreated_and_pruned() {
    let mut member = Member::start("kinds").await;
    let namespace = member.namespace.clone();
    let rbac = "rbac.authorization.k8s.io/v1";
    let spec = |version, kind, name: &str, spec| build_object(version, kind, name, json!({"spec": spec}));
    let container = json!({
        "args": [], "env": [{"name": "EMPTY", "value": ""}, {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "ports": [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}], "securityContext": {},
        "readinessProbe": {"tcpSocket": {"port": 53}, "initialDelaySeconds": 0},
    });
    let web = build_deployment("web")
        .with_container(container)
        .with_pod(json!({"volumes": [{"name": "scratch", "emptyDir": {}}], "hostNetwork": false}));
    let mut with_nulls = web.with_patch(json!({"metadata": {"name": "nulls"}}));
    with_nulls["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    with_nulls["spec"]["template"]["spec"]["tolerations"] = Value::Null;
    with_nulls["metadata"]["annotations"] = Value::Null;
    let pod =
        web["spec"]["template"]["spec"].with_patch(json!({"tolerations": [{"key": "spot", "operator": "Exists"}]}));
    let role = format!("system:{namespace}:reader");
    let subjects = json!({"subjects": [{"kind": "User", "name": "jo"}], "roleRef": {"kind": "Role", "name": role}});
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let volume = json!({"capacity": {"storage": "1024Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}, "storageClassName": namespace});
    let token = json!({"type": "kubernetes.io/service-account-token"});
    let objects = [
        with_nulls,
        web.with_patch(json!({"kind": "DaemonSet", "metadata": {"name": "everywhere"}})).with_replicas(Value::Null),
        build_deployment("set").with_patch(json!({"kind": "ReplicaSet"})),
        build_stateful_set("db"),
        spec("v1", "Pod", "bare", pod),
        spec(
            "batch/v1",
            "CronJob",
            "yearly",
            json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": build_job("")["spec"]}}),
        ),
        build_service("web").with_patch(json!({"spec": {"type": "LoadBalancer"}})),
        build_service("headless").with_patch(json!({"spec": {"clusterIP": "None"}})),
        spec("networking.k8s.io/v1", "Ingress", "web", json!({"defaultBackend": backend})),
        spec(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "web",
            json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}], "egress": []}),
        ),
        spec("policy/v1", "PodDisruptionBudget", "web", json!({"maxUnavailable": "50%", "selector": {}})),
        spec("v1", "LimitRange", "limits", json!({"limits": [{"type": "Container", "max": {"cpu": 0.5}}]})),
        spec("v1", "ResourceQuota", "quota", json!({"hard": {"requests.storage": "102400Mi"}})),
        spec("v1", "PersistentVolume", &namespace, volume),
        build_claim("data").with_patch(json!({"spec": {"storageClassName": namespace, "volumeName": ""}})),
        build_config_map("binary")
            .with_patch(json!({"binaryData": {"a.bin": "AAE="}, "data": {"blank": ""}, "immutable": true})),
        build_object("v1", "Secret", "token", token).with_annotation("kubernetes.io/service-account.name", "default"),
        build_object(rbac, "Role", &role, json!({"rules": []})),
        build_object(rbac, "RoleBinding", &role, subjects),
        build_object("scheduling.k8s.io/v1", "PriorityClass", &namespace, json!({"value": 0, "globalDefault": false})),
        web,
    ];
    wait_until_ok("the default account", async || member.try_run_kubectl("get serviceaccount default").await).await;
    member.commit_and_sync(&objects).await;
    member.wait_for_field(&build_claim("data"), "/status/phase", "Bound").await;
    member.assert_restart_writes_nothing().await;
    member.commit_and_sync(&objects.clone().map(|object| object.with_annotation("edition", "2"))).await;
    assert_eq!(member.list_writes().len(), 2 * objects.len());

    let uid = member.get_uid(&objects[0]).await;
    let kinds = "deploy,ds,sts,cronjob,svc,ingress,netpol,pdb,limits,cm,secret,role,rolebinding";
    member.run_kubectl(&format!("delete {kinds} -l muster.dev/agent --wait=false")).await;
    for object in &objects {
        member.wait_for_field(object, "/metadata/annotations/edition", "2").await;
    }
    assert_ne!(member.get_uid(&objects[0]).await, uid);

    member.commit_and_wait_for_state(&[], "held").await;
    member.wait_for_held_removals(objects.len()).await;
    member.fleet.run_successfully("approve --all").await;
    crate::support::wait_until_equal("the deletions", async || member.list_deletions().len(), objects.len()).await;
}
