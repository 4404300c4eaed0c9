//! Applies an object's [`IgnoreRule`]s to its drift and to the body of an update.

use muster_object::{
    diff::join_pointer,
    ignore_rule::{IgnoreRule, PathStep, get_child},
    patch,
};
use serde_json::Value;

use super::{Difference, field_set, field_set::FieldManager};
use crate::markers;

/// Whether `rules` cover all of `difference`, which is one of `live`.
pub fn is_covered_by_rules(rules: &[IgnoreRule], difference: &Difference, live: &Value) -> bool {
    let desired = difference.desired.as_ref().unwrap_or(&Value::Null);
    let has_manager = |rule: &&IgnoreRule| {
        rule.managers.is_empty() || difference.manager.as_ref().is_some_and(|name| rule.managers.contains(name))
    };
    let paths = rules.iter().filter(has_manager);
    let paths: Vec<_> = paths.filter_map(|rule| rule.find_remaining_steps(&difference.path, live, desired)).collect();
    if paths.is_empty() {
        return false;
    }
    // An atomic list or map differs as a whole, even if the rules cover each part that has changed.
    let [desired, live] = [&difference.desired, &difference.live].map(|value| {
        let mut value = value.clone().unwrap_or_default();
        let remains = paths.iter().all(|path| !remove_selected(&mut value, path));
        remains.then_some(value)
    });
    desired == live
}

/// Removes what `path` selects below `value`. Returns whether it selects `value` itself.
fn remove_selected(value: &mut Value, path: &[PathStep]) -> bool {
    let Some((step, rest)) = path.split_first() else { return true };
    let is_kept = |key: &str, child: &mut Value| !(enters_child(step, key) && remove_selected(child, rest));
    match (step, value) {
        (PathStep::Select(filter), value) => return filter.matches(value) && remove_selected(value, rest),
        (_, Value::Object(members)) => members.retain(|key, child| is_kept(key, child)),
        (_, Value::Array(items)) => {
            let mut indices = 0usize..;
            items.retain_mut(|item| is_kept(&indices.next().unwrap_or_default().to_string(), item));
        }
        _ => {}
    }
    false
}

fn enters_child(step: &PathStep, key: &str) -> bool {
    !matches!(step, PathStep::Key(expected) if expected != key)
}

/// Gives the fields of `body` that `rules` cover their values in `live`.
pub fn retain_ignored_fields(rules: &[IgnoreRule], body: &mut Value, live: &Value) {
    // At adoption it is unknown who set a value, and changing one could restart pods.
    let is_adoption = live["metadata"]["annotations"][markers::REVISION_ANNOTATION].is_null();
    for rule in rules {
        let retains_all = rule.managers.is_empty() && (rule.is_create_only || is_adoption);
        let mut retained = Vec::new();
        if retains_all {
            retained.push(String::new());
        }
        let is_included = |manager: &FieldManager| match &rule.managers[..] {
            [] => !retains_all && manager.name() != markers::FIELD_MANAGER,
            names => names.iter().any(|name| name == manager.name()),
        };
        for manager in FieldManager::iter_all(live).filter(is_included) {
            collect_leaf_pointers(manager.field_set(), live, "", &mut retained);
        }
        copy_selected(&rule.path, body, Some(live), "", &retained);
    }
}

/// Adds the JSON Pointer into the live object of each leaf of the field set `set`, which describes `value` at `pointer`.
fn collect_leaf_pointers(set: &Value, value: &Value, pointer: &str, pointers: &mut Vec<String>) {
    for (step, child_set) in field_set::iter_children(set) {
        let Some(child) = field_set::get_child(step, value) else { continue };
        let pointer = field_set::extend_pointer(pointer, step, value);
        if child_set.as_object().is_some_and(|steps| steps.is_empty()) {
            pointers.push(pointer);
        } else {
            collect_leaf_pointers(child_set, child, &pointer, pointers);
        }
    }
}

/// Copies the fields that `path` selects and that are within one of `retained` from `live`, which is at `pointer`, to
/// `body`. Returns whether `body` is to be removed, because `live` is missing.
fn copy_selected(
    path: &[PathStep],
    body: &mut Value,
    live: Option<&Value>,
    pointer: &str,
    retained: &[String],
) -> bool {
    let is_retained = retained.iter().any(|ancestor| patch::is_within(pointer, ancestor));
    if !is_retained && !retained.iter().any(|descendant| patch::is_within(descendant, pointer)) {
        return false;
    }
    let (step, rest) = match (path.split_first(), live) {
        (Some((PathStep::Select(filter), rest)), _) => {
            return filter.matches(live.unwrap_or(body)) && copy_selected(rest, body, live, pointer, retained);
        }
        (Some(split), _) => split,
        (None, None) => return is_retained,
        // Only the manifest's own members are sent, so that muster does not become an owner of the others.
        (None, Some(live)) if (body.is_object() && live.is_object()) || (!is_retained && has_named_items(body)) => {
            (&PathStep::Each, path)
        }
        (None, Some(live)) => {
            body.clone_from(live);
            return false;
        }
    };
    let Some(live) = live else { return false };
    let is_kept = |live_key: &str, child: &mut Value| {
        !copy_selected(rest, child, get_child(live, live_key), &join_pointer(pointer, live_key), retained)
    };
    let is_named = has_named_items(body);
    match body {
        Value::Object(members) => members.retain(|key, child| !enters_child(step, key) || is_kept(key, child)),
        Value::Array(items) => {
            let live_items = live.as_array().map_or(&[][..], Vec::as_slice);
            let mut indices = 0usize..;
            items.retain_mut(|item| {
                let index = indices.next().unwrap_or_default();
                // Others may have inserted elements, so the same index can have another element.
                let find_by_name = || live_items.iter().position(|live_item| live_item["name"] == item["name"]);
                let live_index = if is_named { find_by_name() } else { Some(index) };
                !enters_child(step, &index.to_string())
                    || live_index.is_none_or(|live_index| is_kept(&live_index.to_string(), item))
            });
        }
        _ => {}
    }
    false
}

/// Whether `list` is a list whose elements have distinct names.
fn has_named_items(list: &Value) -> bool {
    let mut names = std::collections::HashSet::new();
    list.as_array()
        .is_some_and(|items| items.iter().all(|item| item["name"].as_str().is_some_and(|name| names.insert(name))))
}

#[cfg(test)]
mod tests {
    use muster_object::ignore_rule::{Comparison, Filter, Operator};
    use serde_json::json;

    use super::*;

    /// Returns the rule for `field` of the container `web`.
    fn build_container_rule(field: &str) -> IgnoreRule {
        let name = Comparison { pointer: "/name".into(), operator: Operator::Equals, operand: "web".into() };
        let mut path = IgnoreRule::parse_path("/containers");
        path.extend([PathStep::Each, PathStep::Select(Filter(vec![vec![name]])), PathStep::Key(field.into())]);
        IgnoreRule { path, ..IgnoreRule::default() }
    }

    fn build_live() -> Value {
        let fields = json!({"f:containers": {r#"k:{"name":"web"}"#: {"f:image": {}}}});
        json!({
            "metadata": {
                "annotations": {markers::REVISION_ANNOTATION: "1"},
                "managedFields": [{"manager": "updater", "operation": "Update", "fieldsV1": fields}],
            },
            "containers": [{"name": "injected", "image": "live"}, {"name": "web", "image": "live", "user": "live"}],
        })
    }

    #[test]
    fn an_update_retains_a_field_that_is_edited_or_create_only() {
        let create_only = |rule| IgnoreRule { is_create_only: true, ..rule };
        let by_manager = |name: &str| IgnoreRule { managers: vec![name.into()], ..IgnoreRule::default() };
        for (rule, expected) in [
            (build_container_rule("image"), json!({"name": "web", "image": "live", "user": "git", "new": 1})),
            (build_container_rule("user"), json!({"name": "web", "image": "git", "user": "git", "new": 1})),
            (
                create_only(build_container_rule("user")),
                json!({"name": "web", "image": "git", "user": "live", "new": 1}),
            ),
            (create_only(build_container_rule("new")), json!({"name": "web", "image": "git", "user": "git"})),
            (by_manager("updater"), json!({"name": "web", "image": "live", "user": "git", "new": 1})),
            (by_manager("other"), json!({"name": "web", "image": "git", "user": "git", "new": 1})),
        ] {
            let mut body = json!({"containers": [{"name": "web", "image": "git", "user": "git", "new": 1}]});
            retain_ignored_fields(std::slice::from_ref(&rule), &mut body, &build_live());
            assert_eq!(body, json!({"containers": [expected]}), "{rule:?}");
        }
    }

    #[test]
    fn adoption_retains_a_field_that_no_manager_owns() {
        let mut body = json!({"containers": [{"name": "web", "user": "git"}]});
        let live = json!({"containers": build_live()["containers"]});
        retain_ignored_fields(&[build_container_rule("user")], &mut body, &live);
        assert_eq!(body["containers"][0]["user"], "live");
    }

    #[test]
    fn a_difference_is_covered_only_if_all_of_it_is() {
        let live = build_live();
        let mut containers = live["containers"].clone();
        containers[1]["image"] = "git".into();
        let mut other_containers = containers.clone();
        other_containers[0]["image"] = "git".into();
        for (path, desired, expected) in [
            ("/containers/1/image", json!("git"), true),
            ("/containers/0/image", json!("git"), false),
            ("/containers/1/user", json!("git"), false),
            ("/containers/-", json!({"name": "web", "image": "git"}), false),
            ("/containers", containers, true),
            ("/containers", other_containers, false),
        ] {
            let difference = Difference {
                path: path.into(),
                desired: Some(desired),
                live: live.pointer(path).cloned(),
                ..Difference::for_missing_object()
            };
            let is_covered = is_covered_by_rules(&[build_container_rule("image")], &difference, &live);
            assert_eq!(is_covered, expected, "{difference:?}");
        }
    }
}
