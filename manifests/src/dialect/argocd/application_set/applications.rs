//! Renders an Application for each parameter set.

use muster_object::names::is_dns_subdomain;
use serde_json::{Map, Value, json};

use super::{
    Failure, Result,
    generators::{Evaluator, check_count, parse_generator},
    render::{Parameters, Renderer},
    spec::ApplicationSetSpec,
};
use crate::{HashSet, dialect::argocd::sync::RESOURCES_FINALIZER, json::get_string};

/// Returns the Applications of `spec`, all in `namespace`, in the order of its generators.
pub(super) fn generate_applications(
    evaluator: &mut Evaluator,
    spec: &ApplicationSetSpec,
    namespace: &str,
) -> Result<Vec<Value>> {
    // All generators run first, so that too many Applications are refused before any is rendered.
    let (mut batches, mut application_count) = (Vec::new(), 0);
    for (index, value) in spec.generators.iter().enumerate() {
        let pointer = format!("/spec/generators/{index}");
        let generator = parse_generator(value, &pointer)?;
        for (kind, own_template) in generator.list_kinds() {
            let parameter_sets = evaluator.evaluate_kind(&generator, kind, &pointer)?;
            application_count += parameter_sets.len();
            check_count(application_count).map_err(|failure| failure.nest_under(&pointer))?;
            batches.push((format!("{pointer}/{kind}"), own_template.clone(), parameter_sets));
        }
    }
    let mut applications = Vec::with_capacity(application_count);
    let mut names = HashSet::default();
    for (pointer, own_template, parameter_sets) in batches.into_iter().filter(|batch| !batch.2.is_empty()) {
        let mut template = own_template.clone();
        fill_empty_fields(&mut template, &spec.template);
        let (template, own_template) = (Value::Object(template), Value::Object(own_template));
        let locate = |failure: Failure| match &failure {
            Failure::At { pointer: field, .. } if own_template.pointer(field).is_some_and(Value::is_string) => {
                failure.nest_under(&format!("{pointer}/template"))
            }
            _ => failure.nest_under("/spec/template"),
        };
        for (index, parameters) in parameter_sets.iter().enumerate() {
            let describe = |failure: Failure| failure.add_detail(describe_parameters(parameters, index, &pointer));
            let renderer = &mut evaluator.renderer;
            let mut application = renderer.render_document(&template, parameters).map_err(locate).map_err(describe)?;
            if !application["metadata"].is_object() {
                application["metadata"] = json!({});
            }
            complete_application(renderer, spec, &mut application, parameters).map_err(describe)?;
            check_name(&mut names, get_string(&application, "/metadata/name")).map_err(locate).map_err(describe)?;
            application["apiVersion"] = "argoproj.io/v1alpha1".into();
            application["kind"] = "Application".into();
            application["metadata"]["namespace"] = namespace.into();
            applications.push(application);
        }
    }
    Ok(applications)
}

/// Identifies a parameter set in a message, by its path or name if it has one.
fn describe_parameters(parameters: &Parameters, index: usize, generator_pointer: &str) -> String {
    use crate::go_template::Value::{Map, String};
    let label = ["name", "path"].into_iter().find_map(|key| {
        let value = match parameters.get(key)? {
            Map(map) => map.get(key)?,
            value => value,
        };
        if let String(text) = value { Some(format!(", with the {key} `{text:.200}`")) } else { None }
    });
    let generator = generator_pointer.trim_start_matches("/spec/");
    format!("in parameter set {} of {generator}{}", index + 1, label.unwrap_or_default())
}

fn check_name(used_names: &mut HashSet<String>, name: &str) -> Result<()> {
    let message = if name.is_empty() {
        "a generated Application has no name".to_owned()
    } else if !is_dns_subdomain(name) {
        let cause = if name.contains("{{") || name.contains("<no value>") {
            "it refers to a parameter that does not exist"
        } else {
            "it must be lower-case letters, digits and inner dashes or dots"
        };
        format!("the generated name `{name:.300}` is invalid: {cause}")
    } else if !used_names.insert(name.to_owned()) {
        format!("two generated Applications have the name `{name}`")
    } else {
        return Ok(());
    };
    Err(Failure::new("/metadata/name", message))
}

/// Copies each field of `defaults` that is missing or empty in `template`. Maps are merged, but not Helm's values.
fn fill_empty_fields(template: &mut Map<String, Value>, defaults: &Map<String, Value>) {
    for (key, default) in defaults {
        match (template.entry(key).or_insert(Value::Null), default) {
            (Value::Object(inner), Value::Object(default)) if key != "valuesObject" => {
                fill_empty_fields(inner, default)
            }
            (value, _) if [Value::Null, json!(""), json!(false), json!([])].contains(value) => {
                value.clone_from(default)
            }
            _ => {}
        }
    }
}

/// Applies the `syncPolicy` and the `templatePatch` of `spec` to `application`, whose `metadata` is a map.
fn complete_application(
    renderer: &mut Renderer,
    spec: &ApplicationSetSpec,
    application: &mut Value,
    parameters: &Parameters,
) -> Result<()> {
    if !spec.sync_policy.preserves_objects() && application["metadata"]["finalizers"][0].is_null() {
        application["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    }
    if let Some(text) = &spec.template_patch {
        let result = apply_template_patch(renderer, text, application, parameters);
        result.map_err(|failure| failure.nest_under("/spec/templatePatch"))?;
    }
    if !spec.sync_policy.allows_deletion()
        && let Some(Value::Object(metadata)) = application.get_mut("metadata")
    {
        metadata.remove("finalizers");
    }
    Ok(())
}

fn apply_template_patch(
    renderer: &mut Renderer,
    text: &str,
    application: &mut Value,
    parameters: &Parameters,
) -> Result<()> {
    let text = renderer.render_text(text, parameters)?;
    let parsed = renderer.engine.parse_yaml(&text);
    let mut patch = match parsed.map_err(|error| Failure::new("", format!("after rendering: {error}")))? {
        Value::Null => return Ok(()),
        patch @ Value::Object(_) => patch,
        _ => return Err(Failure::new("", "the rendered `templatePatch` must be a map")),
    };
    // Of an Application's lists, only this one has a merge strategy.
    if let Some(Value::Array(finalizers)) = patch.pointer_mut("/metadata/finalizers") {
        let added: HashSet<_> = finalizers.iter().cloned().collect();
        let existing = muster_object::pod::iter_items(&application["metadata"]["finalizers"]);
        finalizers.extend(existing.filter(|finalizer| !added.contains(*finalizer)).cloned());
    }
    let project = application["spec"].get("project").cloned();
    merge_patch(application, patch)?;
    // As in Argo CD, a patch cannot move an Application to a project with more rights.
    if let Some(Value::Object(application_spec)) = application.get_mut("spec") {
        application_spec.remove("project");
        application_spec.extend(project.map(|project| ("project".to_owned(), project)));
    }
    Ok(())
}

/// Applies a strategic merge patch to a value whose lists have no merge keys.
fn merge_patch(target: &mut Value, patch: Value) -> Result<()> {
    let Value::Object(mut fields) = patch else {
        *target = patch;
        return Ok(());
    };
    let mut merged = match (fields.remove("$patch"), target.take()) {
        (None, Value::Object(existing)) => existing,
        (None, _) => Map::new(),
        (Some(directive), _) if directive == "replace" => Map::new(),
        (Some(directive), _) if directive == "delete" => {
            fields.clear();
            Map::new()
        }
        (Some(_), _) => return Err(Failure::new("", "`$patch` must be `replace` or `delete`")),
    };
    for (key, value) in fields {
        if ["$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"].iter().any(|name| key.starts_with(name)) {
            return Err(Failure::new("", format!("the directive `{key}` is not supported")));
        } else if value.is_null() {
            merged.remove(&key);
        } else {
            merge_patch(merged.entry(key).or_insert(Value::Null), value)?;
        }
    }
    *target = merged.into();
    Ok(())
}
