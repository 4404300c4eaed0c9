//! Replaces the placeholders of Secrets' values by aliases, and describes those in the object's sync options.

use muster_object::{
    ObjectKey,
    diff::join_pointer,
    hooks::is_shareable,
    patch,
    secret_values::{Occurrence, SecretValue, list_occurrences, replace_placeholders, rewrite_strings},
};

use super::{
    inputs::PlanInputs,
    render::{ClusterClass, Rendering},
};
use crate::{
    model::{
        Object,
        child::ChildSpec,
        secret_access::{PLAIN_VALUE_HELP, describe_occurrence},
    },
    sops,
    variables::{ASSERTIONS_ANNOTATION, is_opted_out},
};

/// Returns the spec of the child App of `object` on the clusters of `class`.
fn find_spec<'a>(object: &'a Object, class: &ClusterClass) -> Option<&'a ChildSpec> {
    let first_cluster = class.clusters.iter().next()?;
    let (spec, _) = object.app.as_ref()?.specs.iter().find(|(_, clusters)| clusters.contains(first_cluster))?;
    Some(spec)
}

/// Whether the object of `inputs` is unconfined, or `secret` is in one of its tenant's namespaces.
fn is_in_own_namespace(inputs: &PlanInputs, secret: &ObjectKey) -> bool {
    (!inputs.object.is_confined || secret.namespace() == inputs.object.key.namespace())
        && inputs.path_guardrails.iter().all(|guardrail| guardrail.allows_namespace(secret.namespace()))
}

/// Whether [`is_in_own_namespace`] holds for every Secret that `value` depends on.
fn reads_own_namespaces(inputs: &PlanInputs, value: &SecretValue) -> bool {
    let mut secrets = value.list_lookups().into_iter().flat_map(|lookup| &lookup.secrets);
    secrets.all(|secret| is_in_own_namespace(inputs, &secret.to_key()))
}

/// Moves the values that `rendering` takes from Secrets to its sync options, and names the keys that decrypt it.
pub(super) fn take_secret_values(inputs: &PlanInputs, class: &ClusterClass, rendering: &mut Rendering) {
    let object = &*inputs.object;
    let Some(ChildSpec { secrets: access, variables, .. }) = find_spec(object, class) else { return };
    if sops::is_encrypted(&rendering.value) {
        rendering.sync_options.key_secret = access.key_secret.clone().filter(|key| is_in_own_namespace(inputs, key));
        if variables.is_some() && !is_opted_out(&rendering.value) {
            rendering.value["sops"]["substituted"] = true.into();
        }
    }
    if access.entries.is_empty() {
        return;
    }
    // An override may belong to a tenant, so it can only keep or move the values that the object has.
    let declared = (!rendering.writes.is_empty())
        .then(|| list_occurrences(&class.get_build_variant().unwrap_or(object).parse_value()));
    let find_error = |Occurrence { is_in_key, value, .. }: &Occurrence| {
        let Some(value) = value else { return Some(("a build step has cut it", Some(PLAIN_VALUE_HELP))) };
        let is_declared = |declared: &Vec<Occurrence>| declared.iter().any(|other| other.value.as_ref() == Some(value));
        if !access.allows_value(value) || !declared.as_ref().is_none_or(is_declared) {
            Some(("no `substituteFrom` or `valuesFrom` gives it to this object", None))
        } else if !reads_own_namespaces(inputs, value) {
            Some(("a tenant or a confined App can use only the Secrets of its own namespaces", None))
        } else {
            is_in_key.then_some(("the keys of a map must be in the plan", Some(PLAIN_VALUE_HELP)))
        }
    };
    let occurrences = list_occurrences(&rendering.value);
    for occurrence in &occurrences {
        if let Some((cause, help)) = find_error(occurrence) {
            let location = rendering.locate_fields(object, class, &[&occurrence.pointer]);
            let message = format!("{}, but {cause}", describe_occurrence(occurrence));
            rendering.problems.error(location, message).help_if_some(help);
        }
    }
    let Rendering { value: manifest, sync_options, .. } = rendering;
    let mut add_value = |value: SecretValue| {
        let alias = value.to_alias();
        let known = sync_options.secret_values.entry(alias.clone()).or_insert_with(|| value.source.into());
        known.forbidden.extend(value.forbidden);
        alias
    };
    if !occurrences.is_empty() {
        rewrite_strings(manifest, &mut |text| replace_placeholders(text, &mut add_value));
    }
    if !is_shareable(&object.key) {
        // A failed assertion would show a tenant which keys another's Secret has.
        for assertion in access.assertions.iter().filter(|assertion| reads_own_namespaces(inputs, assertion)) {
            add_value(assertion.clone());
        }
    }
    if patch::take(manifest, &join_pointer("/metadata/annotations", ASSERTIONS_ANNOTATION)).is_some()
        && manifest["metadata"]["annotations"].as_object().is_some_and(|annotations| annotations.is_empty())
    {
        patch::take(manifest, "/metadata/annotations");
    }
}
