//! Lists the values that an App's `variables` have on its clusters.

use std::collections::BTreeMap;

use muster_object::redact::HIDDEN;
use serde::Serialize;
use serde_json::Value;

use super::{ValuesQuery, children::explain_child_variables, credentials};
use crate::{LoadedModel, Origin, explain::explainer::LocatorCache, model::app::check_placeholders};

/// One of an App's `variables`.
#[derive(Serialize)]
pub struct ExplainedVariable {
    /// Its name.
    pub name: String,
    /// Its file and line.
    pub origin: Origin,
    /// The cluster fields that it uses, such as `${cluster.region}`.
    pub placeholders: Vec<String>,
    /// Each distinct value, in the order of the clusters.
    pub values: Vec<VariableValue>,
}

/// The value of a variable on some clusters.
#[derive(Serialize)]
pub struct VariableValue {
    /// With credentials hidden.
    pub value: Value,
    /// The names of those clusters.
    pub clusters: Vec<String>,
}

/// Returns the `variables` of an App, sorted by name. A cluster for which one has no value is left out.
pub fn explain_variables(model: &LoadedModel, query: &ValuesQuery) -> Vec<ExplainedVariable> {
    let app = &query.app.app;
    if app.as_child().is_some() {
        return explain_child_variables(model, query);
    }
    let Some(declared) = app.as_declared().and_then(|app| app.template.output_variables.as_ref()) else {
        return Vec::new();
    };
    let Some(resolved) = app.expand(&model.fleet).variables else { return Vec::new() };
    let mut locator = LocatorCache::default();
    let explain_variable = |(name, template): (&String, &String)| {
        let mut placeholders = Default::default();
        _ = check_placeholders(template, &mut placeholders);
        let is_sensitive =
            placeholders.iter().any(|field| credentials::is_sensitive_name(&Vec::from_iter(field.split('.'))));
        let mut clusters_by_text = BTreeMap::<_, Vec<_>>::new();
        for (id, variables) in resolved.iter().filter(|(id, _)| query.clusters.contains(*id)) {
            clusters_by_text.entry(&variables[name].text).or_default().push(model.fleet.cluster(id).name.clone());
        }
        let to_value = |(text, clusters): (&String, _)| {
            let mut value = Value::from(if is_sensitive { HIDDEN } else { text });
            credentials::hide_credentials(&mut value, &[name]);
            VariableValue { value, clusters }
        };
        let mut values: Vec<_> = clusters_by_text.into_iter().map(to_value).collect();
        values.sort_by(|a, b| a.clusters.cmp(&b.clusters));
        ExplainedVariable {
            name: name.clone(),
            origin: locator.find_origin(&app.meta.location.join(format!("spec/variables/{name}"))),
            placeholders: placeholders.iter().map(|field| format!("${{cluster.{field}}}")).collect(),
            values,
        }
    };
    declared.values.iter().map(explain_variable).collect()
}
