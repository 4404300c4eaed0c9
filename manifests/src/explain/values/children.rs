//! Where a child App's variables and Helm values come from, and which of them come from a Secret.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::{ObjectKey, diff::join_pointer, pod::iter_items, redact::HIDDEN, secret_values::has_placeholder};
use serde_json::{Value, json};

use super::{ExplainedVariable, ValuesQuery, VariableValue, credentials};
use crate::{
    HelmParameter, LoadedModel,
    app::{App, AppStatus},
    diagnostics::location::SourceLocation,
    explain::explainer::LocatorCache,
    json,
};

/// The name under which a spec stands for all entries of a Secret that only an agent can read.
const ANY_VARIABLE: &str = "*";

/// The declaration of one variable of a child App.
struct VariableSource {
    location: SourceLocation,
    is_secret: bool,
}

/// Finds the entry of the `postBuild` of `app` that sets the variable `name`.
fn find_variable_source(model: &LoadedModel, app: &App, name: &str, locator: &mut LocatorCache) -> VariableSource {
    let post_build = app.meta.location.join("spec/postBuild");
    let declared = locator.read_value(&post_build).unwrap_or_default();
    if declared["substitute"].get(name).is_some() {
        return VariableSource { location: post_build.join(join_pointer("/substitute", name)), is_secret: false };
    }
    let mut source: Option<VariableSource> = None;
    let mut is_secret = false;
    for (index, reference) in iter_items(&declared["substituteFrom"]).enumerate() {
        let [kind, object_name] = ["/kind", "/name"].map(|pointer| json::get_string(reference, pointer));
        let objects = model.find_objects(&ObjectKey::new("", kind, app.meta.key.namespace(), object_name));
        let entry = objects.iter().find_map(|guarded| {
            let value = guarded.object.parse_value();
            let field = ["stringData", "data"].into_iter().find(|field| value[field].get(name).is_some())?;
            Some(guarded.object.location.join(join_pointer(&format!("/{field}"), name)))
        });
        // Clusters can have different objects, so an entry of any Secret hides all values.
        is_secret |= kind == "Secret" && entry.is_some();
        let fallback =
            || (objects.is_empty() && source.is_none()).then(|| post_build.join(format!("substituteFrom/{index}")));
        let is_known = entry.is_some();
        if let Some(location) = entry.or_else(fallback) {
            source = Some(VariableSource { location, is_secret: !is_known });
        }
    }
    let source = source.unwrap_or(VariableSource { location: post_build, is_secret: true });
    VariableSource { is_secret: is_secret || source.is_secret, ..source }
}

/// The names and values of the variables from Secrets, of the Apps above one.
#[derive(Default)]
pub(super) struct SecretVariables {
    names: BTreeSet<String>,
    texts: BTreeSet<String>,
}

impl SecretVariables {
    pub fn collect(model: &LoadedModel, status: &AppStatus, locator: &mut LocatorCache) -> Self {
        let mut secrets = Self::default();
        let mut visited = BTreeSet::new();
        let mut pending = status.parents.clone();
        while let Some(name) = pending.pop() {
            let Some(ancestor) = model.find_app(&name).filter(|_| visited.insert(name.clone())) else { continue };
            pending.extend(ancestor.parents.iter().cloned());
            for (name, text) in ancestor.app.list_specs().iter().flat_map(|(spec, _)| spec.variables.iter().flatten()) {
                if secrets.names.contains(name) || find_variable_source(model, &ancestor.app, name, locator).is_secret {
                    secrets.names.insert(name.clone());
                    secrets.texts.extend((!text.is_empty()).then(|| text.clone()));
                }
            }
        }
        secrets
    }

    /// Whether `value`, which is `written` in its document, may have a part of one of these variables.
    fn affects(&self, value: &Value, written: &Value) -> bool {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let written_text = written.to_string();
        value != written
            && (has_placeholder(&text)
                || self.texts.iter().any(|secret| text.contains(secret))
                || self.names.iter().any(|name| written_text.contains(&format!("${{{name}"))))
    }

    /// Hides each of `values` that these variables affect. If the document `reads_secret`, also hides each that is not
    /// among its `written` values.
    pub fn hide_values(&self, values: &mut Value, written: &Value, reads_secret: bool) {
        match values {
            Value::Object(map) => {
                map.iter_mut().for_each(|(key, value)| self.hide_values(value, &written[key], reads_secret))
            }
            value if (reads_secret && value != written) || self.affects(value, written) => *value = HIDDEN.into(),
            _ => {}
        }
    }
}

/// Nests the value of `parameter` under the keys of its name.
pub(super) fn nest_parameter(parameter: &HelmParameter) -> Value {
    let keys = parameter.name.replace("\\.", "\0");
    let typed =
        serde_json::from_str(&parameter.value).ok().filter(|value: &Value| value.is_boolean() || value.is_i64());
    let value = typed.filter(|_| !parameter.force_string).unwrap_or_else(|| parameter.value.as_str().into());
    keys.rsplit('.').fold(value, |value, key| json!({key.replace('\0', "."): value}))
}

/// Returns the variables of a child App, sorted by name.
pub(super) fn explain_child_variables(model: &LoadedModel, query: &ValuesQuery) -> Vec<ExplainedVariable> {
    let app = &query.app.app;
    let mut locator = LocatorCache::default();
    let secrets = SecretVariables::collect(model, query.app, &mut locator);
    let written = locator.read_value(&app.meta.location.join("spec/postBuild/substitute")).unwrap_or_default();
    let mut texts_by_name = BTreeMap::<_, Vec<_>>::new();
    for (spec, clusters) in app.list_specs() {
        let clusters = clusters.intersection(query.clusters);
        for (name, text) in
            spec.variables.iter().flatten().filter(|(name, _)| *name != ANY_VARIABLE && !clusters.is_empty())
        {
            texts_by_name.entry(name).or_default().push((text, clusters.clone()));
        }
    }
    let mut variables = Vec::new();
    for (name, texts) in texts_by_name {
        let source = find_variable_source(model, app, name, &mut locator);
        let mut values = Vec::<VariableValue>::new();
        for (text, clusters) in texts {
            let mut value = Value::from(if source.is_secret { HIDDEN } else { text.as_str() });
            secrets.hide_values(&mut value, &written[name], false);
            credentials::hide_credentials(&mut value, &[name]);
            let names = clusters.iter().map(|id| model.fleet.cluster(id).name.clone());
            match values.iter_mut().find(|known| known.value == value) {
                Some(known) => known.clusters.extend(names),
                None => values.push(VariableValue { value, clusters: names.collect() }),
            }
        }
        values.iter_mut().for_each(|value| value.clusters.sort());
        values.sort_by(|a, b| a.clusters.cmp(&b.clusters));
        let origin = locator.find_origin(&source.location);
        variables.push(ExplainedVariable { name: name.clone(), origin, placeholders: Vec::new(), values });
    }
    variables
}
