//! Resolves the hooks of one build against its other objects: shared names, and what each hook depends on.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::{
    Digest, ObjectKey,
    hooks::{self, Hook, HookEvent, KEY_SUFFIX_SEPARATOR, Naming},
    pod::iter_items,
};

use super::{HookContext, is_persistent};
use crate::{
    HashMap, json,
    model::{Guardrail, Object},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

/// An object of a build, with the Guardrails that apply to it by path.
type BuildObject = (Arc<Object>, Vec<Arc<Guardrail>>);

/// Adds `declared_hooks`, which are in the order of the build's output, to its plain `objects`. Returns for each object
/// that a hook in a negative wave depends on the lowest such wave.
pub(crate) fn add_hooks(
    app_id: &str,
    objects: &mut BTreeMap<ObjectKey, BuildObject>,
    declared_hooks: Vec<BuildObject>,
) -> HashMap<ObjectKey, i32> {
    let mut waves = HashMap::default();
    if declared_hooks.is_empty() {
        return waves;
    }
    let mut lower_wave = |key: &ObjectKey, wave: i32| {
        waves.entry(key.clone()).and_modify(|lowest: &mut i32| *lowest = wave.min(*lowest)).or_insert(wave);
    };
    let mut name_counts = HashMap::<ObjectKey, usize>::default();
    for (object, _) in &declared_hooks {
        *name_counts.entry(object.key.clone()).or_default() += 1;
    }
    let plain_keys: BTreeSet<_> = objects.keys().cloned().collect();
    let mut resolved = Vec::new();
    for (object, guardrails) in declared_hooks {
        let Some(mut hook) = object.hook.as_deref().cloned() else { continue };
        let has_plain_copy = plain_keys.contains(&object.key);
        let is_runnable = hooks::runs_to_completion(&object.key);
        if hook.naming != Naming::Generated && has_plain_copy && !is_runnable {
            // The plain object serves the hook's events for as long as it exists.
            if let Some(wave) = find_negative_wave(&hook) {
                lower_wave(&object.key, wave);
            }
            if !hook.events.contains(&HookEvent::PostDelete) {
                continue;
            }
        }
        if hook.naming == Naming::Generated || (has_plain_copy && is_runnable) {
            hook.naming = Naming::Generated;
        } else if has_plain_copy || name_counts[&object.key] > 1 {
            hook.naming = Naming::Shared;
        }
        let key = find_free_key(app_id, &object.key, hook.naming, objects);
        objects.insert(key.clone(), (object, guardrails));
        resolved.push((key, hook));
    }

    let dependencies = DependencyIndex::new(objects);
    for (key, hook) in &resolved {
        if let Some(wave) = find_negative_wave(hook) {
            dependencies.list_dependencies(&objects[key].0).for_each(|dependency| lower_wave(dependency, wave));
        }
    }
    let persistent_keys = resolved.iter().filter(|(key, hook)| is_persistent(key, hook, false)).map(|(key, _)| key);
    let users = plain_keys.iter().chain(persistent_keys).map(|key| &objects[key].0);
    let used_keys: BTreeSet<_> = users.flat_map(|user| dependencies.list_dependencies(user)).cloned().collect();
    let object_set = Digest::hash_parts(objects.keys().map(ObjectKey::as_str));
    for (key, hook) in resolved {
        let Some((source, _)) = objects.get_mut(&key) else { continue };
        let is_used = used_keys.contains(&key);
        let mut copy = source.copy_with(key, &source.parse_value());
        let context = HookContext { source: source.clone(), naming: hook.naming, is_used, object_set };
        copy.hook_context = Some(Box::new(context));
        copy.hook = Some(Box::new(hook));
        *source = Arc::new(copy);
    }
    waves
}

fn find_negative_wave(hook: &Hook) -> Option<i32> {
    hook.find_first_apply_event().map(|event| hook.get_wave(event)).filter(|wave| *wave < 0)
}

/// Returns `key`, with a suffix if `objects` has it. A generated name's key has the App's id, since several Apps in one
/// namespace may use the same prefix.
fn find_free_key(
    app_id: &str,
    key: &ObjectKey,
    naming: Naming,
    objects: &BTreeMap<ObjectKey, BuildObject>,
) -> ObjectKey {
    let add_suffix = |name: &str, suffix: &str| format!("{name}{KEY_SUFFIX_SEPARATOR}{suffix}");
    let name = match naming {
        Naming::Generated => add_suffix(key.name(), &app_id.replace('/', ".")),
        _ => key.name().to_owned(),
    };
    let numbered_names = (2..).map(|number: usize| add_suffix(&name, &number.to_string()));
    let mut keys = [name.clone()].into_iter().chain(numbered_names).map(|name| hooks::rename_key(key, &name));
    keys.find(|key| !objects.contains_key(key)).expect("the sequence of keys is infinite")
}

/// The bindings of each ServiceAccount in a build, with their roles.
struct DependencyIndex(HashMap<ObjectKey, Vec<ObjectKey>>);

impl DependencyIndex {
    fn new(objects: &BTreeMap<ObjectKey, BuildObject>) -> Self {
        let mut grants = HashMap::<_, Vec<_>>::default();
        let is_binding =
            |key: &ObjectKey| key.is(RBAC_GROUP, "RoleBinding") || key.is(RBAC_GROUP, "ClusterRoleBinding");
        for (key, (object, _)) in objects.iter().filter(|(key, _)| is_binding(key)) {
            let binding = object.parse_value();
            let role_kind = json::get_string(&binding, "/roleRef/kind");
            let role_namespace = if role_kind == "Role" { key.namespace() } else { "" };
            let role =
                ObjectKey::new(RBAC_GROUP, role_kind, role_namespace, json::get_string(&binding, "/roleRef/name"));
            for subject in iter_items(&binding["subjects"]).filter(|subject| subject["kind"] == "ServiceAccount") {
                let namespace = subject["namespace"].as_str().filter(|namespace| !namespace.is_empty());
                let name = json::get_string(subject, "/name");
                let account = ObjectKey::new("", "ServiceAccount", namespace.unwrap_or(key.namespace()), name);
                grants.entry(account).or_default().extend([key.clone(), role.clone()]);
            }
        }
        Self(grants)
    }

    /// Returns what `object` references, and the bindings and roles of the ServiceAccount that its pods run as.
    fn list_dependencies<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a ObjectKey> {
        let is_account = |key: &&ObjectKey| key.is("", "ServiceAccount");
        let default_account = ObjectKey::new("", "ServiceAccount", object.key.namespace(), "default");
        let account = object.references.iter().find(is_account);
        let grants = object.find_pod_spec_pointer().and_then(|_| self.0.get(account.unwrap_or(&default_account)));
        object.references.iter().chain(grants.into_iter().flatten())
    }
}
