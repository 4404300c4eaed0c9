//! Substitutes a parameter set in strings and documents, in either template syntax.

use std::{collections::BTreeMap, rc::Rc};

use muster_object::diff::join_pointer;
use serde_json::Value as Json;

use super::{
    Failure, Result,
    spec::{ApplicationSetSpec, TemplateOption},
};
use crate::go_template::{Engine, Error, Map, MissingKey, Value};

/// The cost of one field of a rendered document, besides its text.
const FIELD_COST: usize = 160;

/// One output of a generator. With Go templates it is nested; otherwise its keys have dots and its values are strings.
pub(super) type Parameters = Rc<Map>;

/// Renders the templates of one ApplicationSet, within one budget.
pub(super) struct Renderer {
    pub engine: Engine,
    pub uses_go_templates: bool,
}

/// The part of a generator that is being rendered. It decides how the fields below it are treated.
#[derive(Clone, Copy)]
enum Section {
    Plain,
    /// An entry of `generators`, or the list of them.
    Generator,
    /// The body of a `matrix` or `merge`.
    Combination,
    /// The body of a generator that has `values`.
    ValuesOwner,
    /// `values`, which may refer to parameters that their own generator has yet to produce.
    Values,
}

impl Section {
    fn enter_field(self, key: &str) -> Self {
        match (self, key) {
            (Self::Generator, "matrix" | "merge") => Self::Combination,
            (Self::Generator, "clusters" | "git" | "oci") => Self::ValuesOwner,
            (Self::Combination, "generators") => Self::Generator,
            (Self::ValuesOwner, "values") | (Self::Values, _) => Self::Values,
            _ => Self::Plain,
        }
    }
}

impl Renderer {
    pub fn new(spec: &ApplicationSetSpec) -> Self {
        let mut engine = Engine::default();
        engine.missing_key = match spec.go_template_options.last() {
            Some(TemplateOption::Error) => MissingKey::Error,
            Some(TemplateOption::Zero) => MissingKey::Zero,
            Some(TemplateOption::Default | TemplateOption::Invalid) | None => MissingKey::Invalid,
        };
        Self { engine, uses_go_templates: spec.go_template }
    }

    pub fn render_text(&mut self, text: &str, parameters: &Parameters) -> std::result::Result<String, Error> {
        if self.uses_go_templates && text.contains("{{") {
            return self.engine.render(text, &parameters.clone().into());
        }
        self.engine.charge(text.len())?;
        let (mut output, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("{{")
            && let Some((tag, remainder)) = after.split_once("}}")
        {
            output.push_str(before);
            match parameters.get(tag.trim()) {
                Some(Value::String(value)) if !tag.trim().is_empty() => self.engine.append_text(&mut output, &value)?,
                // It may belong to another tool, such as Helm or Prometheus.
                _ => output.extend(["{{", tag, "}}"]),
            }
            rest = remainder;
        }
        Ok(output + rest)
    }

    /// Renders each string and key in `template`. A failure's pointer is relative to `template`.
    ///
    /// As in Argo CD, nothing is rendered if `parameters` is empty.
    pub fn render_document(&mut self, template: &Json, parameters: &Parameters) -> Result<Json> {
        if parameters.entries.borrow().is_empty() {
            self.engine.charge_json(template)?;
            return Ok(template.clone());
        }
        self.render_section(template, parameters, Section::Plain)
    }

    /// Renders the second generator of a matrix. A failure's pointer is relative to `generator`.
    pub fn render_generator(&mut self, generator: &Json, parameters: &Parameters) -> Result<Json> {
        self.render_section(generator, parameters, Section::Generator)
    }

    fn render_section(&mut self, template: &Json, parameters: &Parameters, section: Section) -> Result<Json> {
        self.engine.charge(FIELD_COST)?;
        match template {
            Json::String(text) if matches!(section, Section::Values) => {
                let missing_key = std::mem::replace(&mut self.engine.missing_key, MissingKey::Error);
                let result = self.render_text(text, parameters);
                self.engine.missing_key = missing_key;
                match result {
                    Err(Error::MissingKey(_) | Error::NotAMap { .. }) => Ok(template.clone()),
                    result => Ok(result?.into()),
                }
            }
            Json::String(text) => Ok(self.render_text(text, parameters)?.into()),
            Json::Array(items) => {
                let render_item = |(index, item)| {
                    let result = self.render_section(item, parameters, section);
                    result.map_err(|failure| failure.nest_under(&format!("/{index}")))
                };
                items.iter().enumerate().map(render_item).collect()
            }
            Json::Object(map) => {
                let mut rendered = serde_json::Map::new();
                for (key, value) in map {
                    let locate = |failure: Failure| failure.nest_under(&join_pointer("", key));
                    let value = self.render_section(value, parameters, section.enter_field(key)).map_err(locate)?;
                    rendered.insert(self.render_text(key, parameters).map_err(|error| locate(error.into()))?, value);
                }
                Ok(rendered.into())
            }
            _ => Ok(template.clone()),
        }
    }

    /// Renders a generator's `values` with `parameters`, and adds them to those. No value can refer to another.
    pub fn add_values(&mut self, values: &BTreeMap<String, String>, parameters: &Parameters) -> Result<()> {
        let mut rendered = Vec::new();
        for (key, text) in values {
            let locate = |error| Failure::new(join_pointer("/values", key), error);
            rendered.push((key, self.render_text(text, parameters).map_err(locate)?));
        }
        if rendered.is_empty() { Ok(()) } else { self.add_string_map(parameters, "values", rendered) }
    }

    /// Adds `entries` to `parameters` as the map `name`, or without Go templates as keys with the prefix `name`.
    pub fn add_string_map(
        &mut self,
        parameters: &Map,
        name: &str,
        entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<()> {
        let nested = Map { is_string_map: true, ..Map::default() };
        for (key, value) in entries {
            let (key, value) = (key.as_ref(), value.as_ref());
            self.engine.charge(FIELD_COST + key.len() + value.len())?;
            if self.uses_go_templates {
                nested.insert(key, value);
            } else {
                parameters.insert(&format!("{name}.{key}"), value);
            }
        }
        if self.uses_go_templates {
            parameters.insert(name, nested);
        }
        Ok(())
    }

    /// Formats each scalar in `parameters`, keyed by the map keys and list indexes that lead to it, joined by dots.
    pub fn flatten_parameters(&mut self, parameters: &Parameters) -> Result<BTreeMap<String, String>> {
        let mut flattened = BTreeMap::new();
        let mut pending: Vec<_> =
            parameters.list_entries().into_iter().map(|(key, value)| (key.to_string(), value)).collect();
        while let Some((path, value)) = pending.pop() {
            let children = match &value {
                Value::Map(map) => map.list_entries(),
                Value::List(items) => {
                    (0_usize..).map(|index| index.to_string().into()).zip(items.iter().cloned()).collect()
                }
                _ => {
                    flattened.insert(path, self.engine.format_value(&value)?);
                    continue;
                }
            };
            for (key, child) in children {
                self.engine.charge(FIELD_COST + path.len() + key.len())?;
                pending.push((format!("{path}.{key}"), child));
            }
        }
        Ok(flattened)
    }
}
