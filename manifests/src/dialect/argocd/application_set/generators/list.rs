//! The list generator.

use muster_object::diff::join_pointer;
use serde_json::Value as Json;

use super::{Evaluator, Failure, Parameters, Result, check_count};
use crate::{dialect::argocd::application_set::spec::ListGenerator, go_template::Value, json::describe_type};

impl Evaluator<'_> {
    pub(super) fn evaluate_list(&mut self, generator: &ListGenerator) -> Result<Vec<Parameters>> {
        let mut parameter_sets = Vec::new();
        for (index, element) in generator.elements.iter().enumerate() {
            let result = self.convert_element(element);
            parameter_sets.push(result.map_err(|failure| failure.nest_under(&format!("/elements/{index}")))?);
        }
        let result = self.parse_elements(&generator.elements_yaml);
        parameter_sets.extend(result.map_err(|failure| failure.nest_under("/elementsYaml"))?);
        Ok(parameter_sets)
    }

    fn convert_element(&mut self, element: &Json) -> Result<Parameters> {
        let parameters = self.import_parameters(element)?;
        if self.renderer.uses_go_templates {
            return Ok(parameters);
        }
        for (key, value) in element.as_object().into_iter().flatten() {
            let pointer = join_pointer("", key);
            match value {
                Json::Object(values) if key == "values" => {
                    values.iter().try_for_each(|(key, value)| require_string(value, join_pointer(&pointer, key)))?;
                }
                _ => require_string(value, pointer)?,
            }
        }
        Ok(Parameters::new(self.renderer.flatten_parameters(&parameters)?.into_iter().collect()))
    }

    fn parse_elements(&mut self, text: &str) -> Result<Vec<Parameters>> {
        match self.renderer.engine.parse_yaml(text)? {
            Json::Null => Ok(Vec::new()),
            Json::Array(elements) => {
                check_count(elements.len())?;
                elements.iter().map(|element| self.import_parameters(element)).collect()
            }
            other => Err(Failure::new("", format!("this must be a list, but is {}", describe_type(&other)))),
        }
    }

    /// Converts `element`, which must be a map or null.
    pub(super) fn import_parameters(&mut self, element: &Json) -> Result<Parameters> {
        match self.renderer.engine.import_json(element)? {
            Value::Map(parameters) => Ok(parameters),
            Value::Nil => Ok(Parameters::default()),
            _ => Err(Failure::new("", format!("parameters must be a map, but are {}", describe_type(element)))),
        }
    }
}

fn require_string(value: &Json, pointer: String) -> Result<()> {
    if value.is_string() {
        return Ok(());
    }
    let message = format!("without `goTemplate: true`, a parameter must be a string, but is {}", describe_type(value));
    Err(Failure::new(pointer, message))
}
