//! The functions that a template can call.
//!
//! A call is charged for the length of each argument and for its result. A function whose work can exceed a small
//! multiple of those charges the engine itself, before it allocates.

mod built_in;
mod collections;
mod encoding;
mod names;
mod numbers;
mod strings;

use std::{ops::RangeInclusive, rc::Rc, sync::LazyLock};

use super::{Engine, Error, Map, Result, Value, check_length, fail};
use crate::HashMap;
pub(crate) use names::normalize_name;

/// A function's names, separated by spaces; the number of its arguments; and its implementation.
type Function = (&'static str, RangeInclusive<usize>, fn(&mut Call) -> Result<Value>);

/// The upper bound of a variadic function's argument count.
const ANY: usize = usize::MAX;

/// The prefixes of Sprig's functions whose results depend on time, randomness or the environment.
const NONDETERMINISTIC_PREFIXES: [&str; 14] = [
    "ago",
    "bcrypt",
    "date",
    "encryptAES",
    "env",
    "expandenv",
    "gen",
    "getHostByName",
    "htmlDate",
    "htpasswd",
    "now",
    "rand",
    "shuffle",
    "uuidv4",
];

static FUNCTIONS: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
    let tables = [
        built_in::FUNCTIONS,
        collections::FUNCTIONS,
        encoding::FUNCTIONS,
        names::FUNCTIONS,
        numbers::FUNCTIONS,
        strings::FUNCTIONS,
    ];
    tables.into_iter().flatten().flat_map(|function| function.0.split(' ').map(move |name| (name, function))).collect()
});

/// One call of a function.
struct Call<'a> {
    engine: &'a mut Engine,
    arguments: &'a [Value],
}

impl<'a> Call<'a> {
    fn fail_type<T>(&self, index: usize, expected: &str) -> Result<T> {
        let actual = match &self.arguments[index] {
            Value::Nil => "missing or null".to_owned(),
            other => format!("of type {}", other.get_type_name()),
        };
        fail(format!("argument {} must be {expected}, but is {actual}", index + 1))
    }

    fn get_string(&self, index: usize) -> Result<&'a str> {
        if let Value::String(text) = &self.arguments[index] { Ok(text) } else { self.fail_type(index, "a string") }
    }

    fn get_integer(&self, index: usize) -> Result<i64> {
        if let Value::Int(number) = self.arguments[index] { Ok(number) } else { self.fail_type(index, "an integer") }
    }

    fn get_count(&self, index: usize) -> Result<usize> {
        usize::try_from(self.get_integer(index)?).or_else(|_| fail(format!("argument {} is negative", index + 1)))
    }

    fn get_boolean(&self, index: usize) -> Result<bool> {
        if let Value::Bool(value) = self.arguments[index] { Ok(value) } else { self.fail_type(index, "a boolean") }
    }

    fn get_list(&self, index: usize) -> Result<&'a [Value]> {
        if let Value::List(items) = &self.arguments[index] { Ok(items) } else { self.fail_type(index, "a list") }
    }

    /// A nil is an empty map, as in Go.
    fn get_map(&self, index: usize) -> Result<Rc<Map>> {
        match &self.arguments[index] {
            Value::Map(map) => Ok(map.clone()),
            Value::Nil => Ok(Rc::default()),
            _ => self.fail_type(index, "a map"),
        }
    }

    /// Formats each of `values` that is not nil.
    fn format_values(&mut self, values: &[Value]) -> Result<Vec<String>> {
        let values = values.iter().filter(|value| !matches!(value, Value::Nil));
        values.map(|value| self.engine.charge(super::STEP_COST).and(self.engine.format_value(value))).collect()
    }

    /// Collects `items` into a list, and charges for each as it is produced.
    fn collect_list<T: Into<Value>>(&mut self, items: impl IntoIterator<Item = T>) -> Result<Value> {
        let items = items.into_iter().map(Into::<Value>::into);
        items.map(|item| self.engine.charge(super::STEP_COST + item.get_shallow_cost()).map(|()| item)).collect()
    }
}

impl Engine {
    pub(super) fn call_function(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        let Some((_, argument_counts, implementation)) = FUNCTIONS.get(name) else {
            return fail(if NONDETERMINISTIC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                format!("the function `{name}` is not deterministic, but a commit must always render the same")
            } else {
                format!("the function `{name}` is unknown or not supported")
            });
        };
        if !argument_counts.contains(&arguments.len()) {
            let expected = match (argument_counts.start(), argument_counts.end()) {
                (minimum, &ANY) => format!("at least {minimum}"),
                (minimum, maximum) if minimum == maximum => minimum.to_string(),
                (minimum, maximum) => format!("{minimum} to {maximum}"),
            };
            return fail(format!("`{name}` got {} arguments, but takes {expected}", arguments.len()));
        }
        self.charge(arguments.iter().filter_map(Value::get_length).sum())?;
        let result = implementation(&mut Call { engine: self, arguments }).map_err(|error| match error {
            Error::Evaluation(message) => Error::Evaluation(format!("`{name}`: {message}")),
            other => other,
        })?;
        let is_new_container = match &result {
            Value::String(text) => return check_length(text.len()).and(self.charge(text.len())).map(|()| result),
            Value::List(items) => Rc::strong_count(items) == 1,
            Value::Map(map) => Rc::strong_count(map) == 1,
            _ => false,
        };
        if is_new_container {
            self.charge(result.get_shallow_cost())?;
            self.containers.push(result.clone());
        }
        Ok(result)
    }
}
