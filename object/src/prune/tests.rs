use serde_json::{Value, json};

use super::*;
use crate::{BundleItem, SyncOptions, sync_options::CustomKind};

const DELETE: PruneAction = PruneAction::Delete;
const MASS: PruneAction = PruneAction::Hold(HoldReason::Mass);

#[derive(Clone)]
struct TestObject {
    key: ObjectKey,
    properties: PruneProperties,
    prune: PrunePolicy,
    prune_cause: PruneCause,
    trigger: PruneTrigger,
    may_have_moved: bool,
    is_added: bool,
}

fn parse_object(key: &str, manifest: &Value, sync_options: &SyncOptions) -> TestObject {
    let key: ObjectKey = key.parse().unwrap();
    TestObject {
        properties: PruneProperties::from_item(&BundleItem::new(key.clone(), manifest, sync_options), sync_options),
        key,
        prune: PrunePolicy::Guarded,
        prune_cause: PruneCause::LeftGit,
        trigger: PruneTrigger::Commit,
        may_have_moved: false,
        is_added: false,
    }
}

fn create_object(key: &str) -> TestObject {
    parse_object(key, &Value::Null, &SyncOptions::default())
}

fn create_config_maps(count: usize, app: Option<&str>) -> Vec<TestObject> {
    let sync_options = SyncOptions { app: app.map(Into::into), ..SyncOptions::default() };
    (0..count)
        .map(|index| parse_object(&format!("/ConfigMap/shop/item-{index}"), &Value::Null, &sync_options))
        .collect()
}

fn create_context() -> PruneContext<'static> {
    PruneContext {
        is_relabelled: false,
        is_other_hub: false,
        held_namespaces: HashSet::new(),
        get_app_state: &|app| match app {
            "declared" => AppState::Declared,
            "empty" => AppState::Empty,
            _ => AppState::Undeclared,
        },
    }
}

fn evaluate_objects(removed: &[TestObject], remaining: &[TestObject], context: &PruneContext) -> Vec<PruneAction> {
    let removals: Vec<_> = removed
        .iter()
        .map(|object| PruneCandidate {
            key: &object.key,
            prune: object.prune,
            properties: &object.properties,
            prune_cause: object.prune_cause,
            trigger: object.trigger,
            may_have_moved: object.may_have_moved,
        })
        .collect();
    let remaining = remaining.iter().map(|object| RetainedObject {
        key: &object.key,
        properties: &object.properties,
        is_added: object.is_added,
    });
    evaluate_prunes(&removals, remaining, context)
}

/// In a cluster that is large enough for no mass rule to apply.
fn evaluate_in_large_cluster(removed: &[TestObject]) -> Vec<PruneAction> {
    evaluate_objects(removed, &create_config_maps(200, None), &create_context())
}

#[test]
fn the_cluster_mass_rule_holds_everything_or_five_and_over_half_or_ten_and_over_a_fifth() {
    let cases =
        [(2, 2, MASS), (4, 5, DELETE), (5, 10, DELETE), (5, 9, MASS), (9, 10, MASS), (10, 50, DELETE), (10, 49, MASS)];
    let implied =
        parse_object("/Namespace//shop", &Value::Null, &SyncOptions { create_only: true, ..SyncOptions::default() });
    for (removed_count, total, expected) in cases {
        let mut remaining = create_config_maps(total - removed_count, None);
        remaining.push(implied.clone());
        let actions = evaluate_objects(&create_config_maps(removed_count, None), &remaining, &create_context());
        assert_eq!(actions[0], expected, "{removed_count} of {total}");
    }
}

#[test]
fn the_app_mass_rule_applies_while_the_app_is_declared() {
    let held = PruneAction::Hold(HoldReason::MassInApp);
    for (app, removed_count, retained_count, expected) in [
        ("declared", 5, 4, held),
        ("declared", 40, 0, held),
        ("declared", 5, 5, DELETE),
        ("declared", 4, 0, DELETE),
        ("empty", 1, 0, PruneAction::Hold(HoldReason::EmptyApp)),
        ("undeclared", 40, 0, DELETE),
    ] {
        let remaining = [create_config_maps(retained_count, Some(app)), create_config_maps(170, None)].concat();
        let actions = evaluate_objects(&create_config_maps(removed_count, Some(app)), &remaining, &create_context());
        assert_eq!(actions[0], expected, "{app}: {removed_count} removed, {retained_count} retained");
    }
}

#[test]
fn only_rescheduling_is_exempt_from_the_mass_rule_and_it_deletes_no_data() {
    let stateful_set = json!({"spec": {"volumeClaimTemplates": [{}]}});
    let mut removed = vec![
        create_object("/Namespace//shop"),
        parse_object("apps/StatefulSet/shop/db", &stateful_set, &SyncOptions::default()),
    ];
    removed.extend(create_config_maps(20, None));
    removed.iter_mut().for_each(|object| object.prune_cause = PruneCause::InReserve);
    assert_eq!(evaluate_objects(&removed[2..], &[], &create_context())[0], MASS);

    removed.iter_mut().for_each(|object| object.trigger = PruneTrigger::Rescheduling);
    assert_eq!(
        evaluate_objects(&removed, &[], &create_context())[..3],
        [PruneAction::Hold(HoldReason::Protected), PruneAction::Hold(HoldReason::ClaimTemplates), DELETE]
    );
}

#[test]
fn a_finalizer_holds_a_custom_resource_unless_its_kind_is_stateless() {
    let finalized = json!({"metadata": {"finalizers": ["example.com/cleanup"]}});
    let held = PruneAction::Hold(HoldReason::Finalizer);
    for (key, manifest, holds_data, expected) in [
        ("example.com/Bucket/shop/assets", &finalized, None, held),
        ("example.com/Bucket/shop/assets", &finalized, Some(false), DELETE),
        ("example.com/Bucket/shop/assets", &Value::Null, None, DELETE),
        ("example.com/Bucket/shop/assets", &Value::Null, Some(true), PruneAction::Hold(HoldReason::Protected)),
        ("keda.sh/ScaledObject/shop/web", &finalized, None, DELETE),
        ("/Service/shop/web", &finalized, None, DELETE),
    ] {
        let custom = Some(Box::new(CustomKind { holds_data, ..CustomKind::default() }));
        let object = parse_object(key, manifest, &SyncOptions { custom, ..SyncOptions::default() });
        assert_eq!(evaluate_in_large_cluster(&[object]), [expected], "{key}, holdsData {holds_data:?}");
    }
}

#[test]
fn an_added_load_balancer_is_the_successor_of_one_removed_load_balancer() {
    let create_load_balancer = |key: &str, app: &str| {
        let spec = json!({"type": "LoadBalancer", "selector": {"app": app}, "ports": [{"port": 80}]});
        parse_object(key, &json!({"spec": spec}), &SyncOptions::default())
    };
    let removed =
        [create_load_balancer("/Service/shop/admin", "admin"), create_load_balancer("/Service/shop/web", "web")];
    let held = PruneAction::Hold(HoldReason::LoadBalancer);
    for (key, is_added, expected) in [
        ("/Service/shop/frontend", true, [held, DELETE]),
        ("/Service/store/web", true, [held, DELETE]),
        ("/Service/store/frontend", true, [held, held]),
        ("/Service/shop/internal", false, [held, held]),
    ] {
        let remaining =
            [TestObject { is_added, ..create_load_balancer(key, "web") }, create_object("/Secret/shop/other")];
        assert_eq!(evaluate_objects(&removed, &remaining, &create_context()), expected, "{key}");
    }
    let unrelated = TestObject { is_added: true, ..create_load_balancer("/Service/shop/search", "search") };
    assert_eq!(
        evaluate_objects(&removed, &[unrelated, create_object("/Secret/shop/other")], &create_context()),
        [held; 2]
    );
}

#[test]
fn the_contents_of_a_held_namespace_are_held() {
    let mut removed = ["/Namespace//shop", "/Secret/shop/key", "/Secret/store/key"].map(create_object);
    let held = PruneAction::Hold(HoldReason::InHeldNamespace);
    assert_eq!(evaluate_in_large_cluster(&removed)[1..], [held, DELETE]);
    removed[0].prune = PrunePolicy::Allow;
    assert_eq!(evaluate_in_large_cluster(&removed), [DELETE; 3]);
    let context = PruneContext { held_namespaces: ["store"].into(), ..create_context() };
    assert_eq!(evaluate_objects(&removed[1..], &create_config_maps(1, None), &context), [DELETE, held]);
}

#[test]
fn a_numbered_series_does_not_count_as_generated_names() {
    let create_secrets = |format_name: fn(usize) -> String| -> Vec<_> {
        (0..46).map(|index| create_object(&format!("/Secret/shop/{}", format_name(index)))).collect()
    };
    let relabelled = PruneContext { is_relabelled: true, ..create_context() };
    let series = create_secrets(|index| format!("tenant-{}", 10_000_001 + index));
    assert_eq!(evaluate_objects(&series[1..], &series[..1], &create_context()), [MASS; 45]);
    assert_eq!(
        evaluate_objects(&series[..2], &series[2..], &relabelled),
        [PruneAction::Hold(HoldReason::Relabelled); 2]
    );
    let old = create_secrets(|index| format!("app{index}-7b2f9c8d4h"));
    let new = create_secrets(|index| format!("app{index}-5g6k8m9t2c"));
    assert_eq!(evaluate_objects(&old, &new, &relabelled), [DELETE; 46]);
}

#[test]
fn markers_override_the_rules() {
    let mut claims = vec![create_object("/PersistentVolumeClaim/shop/data"); 4];
    claims[1].prune = PrunePolicy::Allow;
    claims[2].prune = PrunePolicy::KeepIfLeavesGit;
    claims[3] = TestObject { prune_cause: PruneCause::OtherClusters, ..claims[2].clone() };
    let held = PruneAction::Hold(HoldReason::Protected);
    assert_eq!(evaluate_in_large_cluster(&claims), [held, DELETE, PruneAction::Orphan, held]);
}

#[test]
fn a_failing_app_and_another_hub_hold_even_what_a_marker_allows() {
    let mut removed = create_config_maps(4, None);
    removed[1].prune = PrunePolicy::Allow;
    removed[2].prune = PrunePolicy::Keep;
    removed[3].trigger = PruneTrigger::Rescheduling;
    let held = PruneAction::Hold(HoldReason::OtherHub);
    let other_hub = PruneContext { is_other_hub: true, ..create_context() };
    assert_eq!(
        evaluate_objects(&removed, &create_config_maps(50, None), &other_hub),
        [held, held, PruneAction::Orphan, held]
    );

    removed.iter_mut().for_each(|object| object.may_have_moved = true);
    let held = PruneAction::Hold(HoldReason::Unbuilt);
    assert_eq!(evaluate_in_large_cluster(&removed), [held, held, PruneAction::Orphan, DELETE]);
}

#[test]
fn only_generated_names_have_a_suffix() {
    let get_stem = |name| strip_generated_suffix(&ObjectKey::new("", "ConfigMap", "shop", name)).map(str::to_owned);
    assert_eq!(get_stem("settings-7b2f9c8d4h").as_deref(), Some("/ConfigMap/shop/settings"));
    assert_eq!(get_stem("settings-production"), None);
}

#[test]
fn a_new_image_version_changes_no_property() {
    let get_properties = |image: &str| {
        let manifest = json!({"spec": {"template": {"spec": {"containers": [{"image": image}]}}}});
        parse_object("apps/Deployment/shop/web", &manifest, &SyncOptions::default()).properties
    };
    let properties = get_properties("registry:5000/web");
    assert_eq!(Vec::from_iter(&properties.images), ["registry:5000/web"]);
    assert_eq!(properties, get_properties("registry:5000/web:2@sha256:0a"));
}

#[test]
fn a_child_apps_rules_decide_by_the_cause_of_the_removal() {
    use RemovalAction::{Delete, Hold, Orphan};
    const HELD: PruneAction = PruneAction::Hold(HoldReason::PruningDisabled);
    const ORPHANED: PruneAction = PruneAction::Orphan;
    let build_actions = |(on_drop, on_app_removal)| RemovalActions { on_drop, on_app_removal };
    let create_child = |app: &str, actions, parent: Option<(&str, _)>| {
        let ancestors = parent.map(|(name, actions)| (name.to_owned(), build_actions(actions))).into_iter().collect();
        let removal = RemovalRules { actions: build_actions(actions), allows_empty: true, ancestors };
        let options = SyncOptions { app: Some(app.into()), removal, ..SyncOptions::default() };
        parse_object("/ConfigMap/shop/child", &Value::Null, &options)
    };
    let evaluate_child = |removed: TestObject, sibling: Option<TestObject>| {
        let remaining: Vec<_> = create_config_maps(3, None).into_iter().chain(sibling).collect();
        evaluate_objects(&[removed], &remaining, &create_context())[0]
    };
    for (app, actions, parent, expected) in [
        ("declared", (Hold, Delete), None, HELD),
        ("declared", (Orphan, Delete), None, ORPHANED),
        ("declared", (Delete, Orphan), Some(("declared", (Orphan, Orphan))), DELETE),
        ("empty", (Delete, Orphan), None, DELETE),
        ("removed", (Hold, Delete), None, DELETE),
        ("removed", (Delete, Orphan), None, ORPHANED),
        ("removed", (Delete, Delete), Some(("empty", (Hold, Delete))), HELD),
        ("removed", (Delete, Delete), Some(("declared", (Delete, Orphan))), DELETE),
        ("removed", (Delete, Delete), Some(("removed-parent", (Delete, Orphan))), ORPHANED),
    ] {
        assert_eq!(evaluate_child(create_child(app, actions, parent), None), expected, "{app} {actions:?} {parent:?}");
    }
    let [pruning, preserving] = [Delete, Orphan].map(|action| create_child("declared", (action, action), None));
    assert_eq!(evaluate_child(pruning, Some(preserving.clone())), ORPHANED, "the new rules apply");
    assert_eq!(evaluate_child(TestObject { prune: PrunePolicy::Allow, ..preserving.clone() }, None), DELETE);
    assert_eq!(evaluate_child(TestObject { trigger: PruneTrigger::Rescheduling, ..preserving }, None), DELETE);
}
