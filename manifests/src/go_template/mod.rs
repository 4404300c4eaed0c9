//! Go's `text/template`, with the deterministic functions of Sprig and Argo CD.
//!
//! An [`Engine`] has one budget for all that it parses, evaluates and allocates, so no input can exhaust time, memory or
//! the stack. Output depends only on the template and its data.

mod evaluate;
mod format;
mod functions;
mod parse;
mod value;

use std::rc::Rc;

use regex_lite::Regex;

use crate::{
    HashMap,
    limits::{MAX_OBJECT_BYTES, MIB},
};
pub(crate) use value::{Map, Value};

/// The budget of an [`Engine`]. A unit is about one byte that is allocated or scanned.
const MAX_COST: usize = 256 * MIB;
/// The cost of one evaluation step, or of one entry of a list or map.
const STEP_COST: usize = 32;
/// The cost of a map without its entries: one node of a B-tree.
const MAP_COST: usize = 512;
/// The cost of parsing one byte of a template or of a regular expression.
const PARSE_COST: usize = 32;
/// The cost of parsing one byte of YAML or JSON, besides the cost of the result.
const DOCUMENT_PARSE_COST: usize = 4;

/// Why a template cannot be parsed or evaluated.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("invalid Go template: {message}, in line {line} of the template")]
    Syntax { line: usize, message: String },
    #[error("there is no parameter or key `{0}`")]
    MissingKey(String),
    #[error("`{field}` cannot be read from a value of type {type_name}")]
    NotAMap { field: String, type_name: &'static str },
    #[error("{0}")]
    Evaluation(String),
    #[error("the evaluation exceeds its limit of {} MiB of memory and steps", MAX_COST / MIB)]
    BudgetExceeded,
    #[error("a template produces a string of more than {} MiB", MAX_OBJECT_BYTES / MIB)]
    StringTooLong,
    #[error("template calls or values are nested too deeply")]
    TooDeep,
}

type Result<T> = std::result::Result<T, Error>;

fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Evaluation(message.into()))
}

/// Go's `missingkey` option: the result of reading a field that a map lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum MissingKey {
    /// No value, which is printed as `<no value>`.
    #[default]
    Invalid,
    /// The zero value of the map's value type.
    Zero,
    Error,
}

/// Renders templates. It parses each distinct template and regular expression once.
#[derive(Default)]
pub(crate) struct Engine {
    pub missing_key: MissingKey,
    cost: usize,
    /// The current depth of blocks, parentheses and template calls.
    depth: usize,
    /// The current depth of calls to `tpl`.
    tpl_depth: usize,
    templates: HashMap<String, Rc<parse::Template>>,
    regexes: HashMap<String, Rc<Regex>>,
    /// The templates that are being rendered, whose definitions a call to `tpl` can use.
    active_templates: Vec<Rc<parse::Template>>,
    /// Each list and map that a function returned or changed, oldest first. See [`Engine::drop`].
    containers: Vec<Value>,
}

impl Drop for Engine {
    /// Templates can build reference cycles, and chains too long for a recursive drop. Clearing the maps breaks the
    /// cycles, and a list refers only to older values, so dropping the newest first never recurses far.
    fn drop(&mut self) {
        for container in &self.containers {
            if let Value::Map(map) = container {
                map.entries.take();
            }
        }
        while self.containers.pop().is_some() {}
    }
}

impl Engine {
    /// Subtracts `cost` from the budget.
    pub fn charge(&mut self, cost: usize) -> Result<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_COST { Err(Error::BudgetExceeded) } else { Ok(()) }
    }

    /// Appends `text` to `output`, within the budget and the length limit of a string.
    pub fn append_text(&mut self, output: &mut String, text: &str) -> Result<()> {
        check_length(output.len() + text.len())?;
        self.charge(text.len())?;
        output.push_str(text);
        Ok(())
    }

    /// Renders the template `text` with `data` as its dot.
    pub fn render(&mut self, text: &str, data: &Value) -> Result<String> {
        self.charge(STEP_COST + text.len())?;
        if !self.templates.contains_key(text) {
            self.charge(text.len() * PARSE_COST)?;
            self.templates.insert(text.to_owned(), Rc::new(parse::parse_template(text)?));
        }
        let template = self.templates[text].clone();
        let mut output = String::new();
        self.active_templates.push(template.clone());
        let result = self.run_template(&template.body, data, &mut output);
        self.active_templates.pop();
        result.map(|()| output)
    }

    /// Parses the first YAML or JSON document of `text`.
    pub fn parse_yaml(&mut self, text: &str) -> Result<serde_json::Value> {
        self.charge(STEP_COST + text.len() * DOCUMENT_PARSE_COST)?;
        let document =
            crate::yaml::parse_first_object(text).or_else(|error| fail(format!("invalid YAML, at {error}")))?;
        self.charge_json(&document).map(|()| document)
    }

    /// Subtracts the cost of allocating `json` from the budget.
    pub fn charge_json(&mut self, json: &serde_json::Value) -> Result<()> {
        self.charge(STEP_COST + json.as_str().map_or(0, str::len))?;
        if let Some(map) = json.as_object() {
            self.charge(MAP_COST + map.keys().map(String::len).sum::<usize>())?;
        }
        let fields = json.as_object().into_iter().flat_map(serde_json::Map::values);
        fields.chain(json.as_array().into_iter().flatten()).try_for_each(|item| self.charge_json(item))
    }
}

fn check_length(length: usize) -> Result<()> {
    if length > MAX_OBJECT_BYTES { Err(Error::StringTooLong) } else { Ok(()) }
}

pub(crate) use functions::normalize_name;

/// Renders the Go template `text` with `data` as its dot, as in an ApplicationSet. The error is its message.
pub fn render_go_template(text: &str, data: &serde_json::Value) -> std::result::Result<String, String> {
    let mut engine = Engine::default();
    engine.import_json(data).and_then(|data| engine.render(text, &data)).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests;
