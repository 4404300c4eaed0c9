use std::collections::HashMap;

use muster_object::{ObjectKey, SyncOptions};
use serde_json::json;

use super::simulator::{build_config_map, build_desired};
use crate::{
    cache::Autoscaler,
    objects::{LiveState, ObjectState, ObjectTable},
};

fn insert_config_map(table: &mut ObjectTable, name: &str, wave: i32) -> ObjectKey {
    let desired = build_config_map(name, 1, SyncOptions { wave, ..SyncOptions::default() });
    let key = desired.key().clone();
    table.insert(ObjectState::new(desired, LiveState::Absent, None));
    key
}

/// Reindexes the dirty objects as unfinished exceptions, and returns their names.
fn reindex_dirty_objects(table: &mut ObjectTable) -> Vec<String> {
    let mut names = Vec::new();
    while let Some(key) = table.pop_dirty() {
        names.push(key.name().to_owned());
        table.reindex(key, false, true);
    }
    names
}

#[test]
fn each_change_marks_only_its_object_as_dirty_and_a_removal_clears_the_indexes() {
    let mut table = ObjectTable::default();
    let first = insert_config_map(&mut table, "first", 0);
    let second = insert_config_map(&mut table, "second", 0);
    assert_eq!(reindex_dirty_objects(&mut table), ["first", "second"]);
    assert!(table.get_mut(&first).is_some());
    assert_eq!(reindex_dirty_objects(&mut table), ["first"]);

    table.retain(|key| *key == first);
    assert_eq!(reindex_dirty_objects(&mut table), ["second"]);
    for index in [table.exceptions(), table.unapplied()] {
        assert!(index.contains(&first) && !index.contains(&second));
    }
}

#[test]
fn finishing_a_wave_unblocks_only_the_next_one() {
    let mut table = ObjectTable::default();
    let [first, second, third] =
        [("first", 0), ("second", 1), ("third", 2)].map(|(name, wave)| insert_config_map(&mut table, name, wave));
    table.rebuild_waves();
    reindex_dirty_objects(&mut table);
    let find_blocker = |table: &ObjectTable, key| table.find_wave_blocker(table.get(key).unwrap()).cloned();
    assert_eq!(find_blocker(&table, &second), Some((0, first.clone())));

    table.reindex(first, true, false);
    assert_eq!(reindex_dirty_objects(&mut table), ["second"]);
    assert_eq!(find_blocker(&table, &second), None);
    assert_eq!(find_blocker(&table, &third), Some((1, second.clone())));
}

#[test]
fn a_live_autoscaler_owns_the_count_unless_it_is_managed_and_the_manifest_has_zero() {
    for (replicas, is_managed, expected) in [(2, true, true), (0, true, false), (0, false, true)] {
        let desired =
            build_desired("apps/Deployment/shop/web", &json!({"spec": {"replicas": replicas}}), SyncOptions::default());
        let key = desired.key().clone();
        let mut table = ObjectTable::default();
        table.insert(ObjectState::new(desired, LiveState::Absent, None));
        let autoscaler = Autoscaler { is_managed, may_scale_to_zero: false };
        table.set_live_autoscalers(HashMap::from([(key.clone(), autoscaler)]), true);
        assert_eq!(table.get(&key).unwrap().is_autoscaled(), expected, "{replicas} replicas, managed: {is_managed}");
    }
}
