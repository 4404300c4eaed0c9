//! CEL expressions over JSON variables.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{ComprehensionExpr, EntryExpr, Expr, IdedExpr, operators};
use serde_json::Value;

const MAX_SOURCE_BYTES: usize = 4096;
const MAX_LEVELS: u16 = 32;
const MAX_ITERATIONS: u64 = 100_000;

static ENVIRONMENT: LazyLock<Arc<cel::Env>> = LazyLock::new(|| {
    let mut environment = cel::Env::stdlib();
    environment.set_options(cel::RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(environment)
});

/// Why an expression cannot be compiled or evaluated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the expression is longer than {MAX_SOURCE_BYTES} bytes")]
    TooLong,
    #[error("the expression exceeds the nesting limit of {MAX_LEVELS} levels")]
    TooDeep,
    #[error("a macro can iterate only over a field or a list of constants, and `map` can only select a field")]
    UnboundedGrowth,
    #[error("{0}")]
    Syntax(String),
    #[error("{0}")]
    Evaluation(String),
    #[error("{0}")]
    MissingField(String),
    #[error("the expression must evaluate to {0}")]
    WrongType(&'static str),
}

/// Named values, converted once for any number of evaluations.
pub struct Variables<'a>(Vec<(&'a str, cel::Value)>);

impl<'a> Variables<'a> {
    /// Binds each name to its value.
    pub fn new<'b>(bindings: impl IntoIterator<Item = (&'a str, &'b Value)>) -> Self {
        Self(bindings.into_iter().map(|(name, value)| (name, convert_to_cel(value))).collect())
    }
}

/// A compiled expression whose evaluation is bounded in time and memory.
#[derive(Clone, Debug)]
pub struct Expression(Arc<IdedExpr>);

impl Expression {
    /// Parses `source`. Rejects an expression that is too long or too deep, or whose values could grow exponentially.
    pub fn compile(source: &str) -> Result<Self, Error> {
        parse_bounded(&ENVIRONMENT, source).map(|parsed| Self(Arc::new(parsed)))
    }

    /// Evaluates to a finite number, with `variable` bound to `value`.
    pub fn evaluate_number(&self, variable: &str, value: &Value) -> Result<f64, Error> {
        match self.evaluate(&Variables::new([(variable, value)]))? {
            cel::Value::Int(number) => Ok(number as f64),
            cel::Value::UInt(number) => Ok(number as f64),
            cel::Value::Float(number) if number.is_finite() => Ok(number),
            _ => Err(Error::WrongType("a finite number")),
        }
    }

    /// Evaluates to a boolean, with `variable` bound to `value`.
    pub fn evaluate_bool(&self, variable: &str, value: &Value) -> Result<bool, Error> {
        match self.evaluate(&Variables::new([(variable, value)]))? {
            cel::Value::Bool(result) => Ok(result),
            _ => Err(Error::WrongType("true or false")),
        }
    }

    /// Evaluates to a boolean, a string, or a map of which only those are kept.
    pub fn evaluate_json(&self, variables: &Variables) -> Result<Value, Error> {
        convert_to_json(&self.evaluate(variables)?).ok_or(Error::WrongType("a boolean, a string or a map"))
    }

    fn evaluate(&self, variables: &Variables) -> Result<cel::Value, Error> {
        run_with_large_stack(|| {
            let mut context = cel::Context::with_env(ENVIRONMENT.clone());
            for (name, value) in &variables.0 {
                context.add_variable_from_value(*name, value.clone());
            }
            cel::Value::resolve(&self.0, &context).map_err(|error| match error {
                cel::ExecutionError::NoSuchKey(_) => Error::MissingField(error.to_string()),
                _ => Error::Evaluation(error.to_string()),
            })
        })
    }
}

/// Parses `source` with the macros of `environment`, within the limits of [`Expression::compile`].
pub fn parse_bounded(environment: &cel::Env, source: &str) -> Result<IdedExpr, Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::TooLong);
    }
    let parse =
        || environment.parser().max_recursion_depth(MAX_LEVELS).parse(source).map_err(|error| error.to_string());
    let parsed = run_with_large_stack(parse)
        .map_err(|message| if message.contains("Recursion limit") { Error::TooDeep } else { Error::Syntax(message) })?;
    if can_grow_exponentially(&parsed) { Err(Error::UnboundedGrowth) } else { Ok(parsed) }
}

/// In a debug build the parser and the evaluator use about 100 KiB of stack per level, which overflows a worker thread.
pub fn run_with_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if !cfg!(debug_assertions) {
        return work();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, work);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn list_operands(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(comprehension) => vec![&comprehension.iter_range, &comprehension.loop_step],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        _ => Vec::new(),
    }
}

/// The evaluator limits iterations, not bytes. Only a macro can bind a value to a name, and so double it at each step.
fn can_grow_exponentially(expression: &IdedExpr) -> bool {
    let can_grow = |comprehension: &ComprehensionExpr| {
        can_exceed_operands(&comprehension.iter_range)
            || find_appended_item(&comprehension.loop_step)
                .is_some_and(|item| !is_field_of(item, &comprehension.iter_var))
    };
    matches!(&expression.expr, Expr::Comprehension(comprehension) if can_grow(comprehension))
        || list_operands(expression).into_iter().any(can_grow_exponentially)
}

/// Whether the value can be larger than each of its operands.
fn can_exceed_operands(expression: &IdedExpr) -> bool {
    // The result of `has` is a boolean.
    let has_fixed_size = |part: &&IdedExpr| {
        matches!(part.expr, Expr::Literal(_)) || matches!(&part.expr, Expr::Select(select) if select.test)
    };
    match &expression.expr {
        Expr::Call(call) if call.func_name == operators::ADD => true,
        Expr::Comprehension(comprehension) => can_exceed_operands(&comprehension.iter_range),
        Expr::List(_) | Expr::Map(_) | Expr::Struct(_) => !list_operands(expression).iter().all(has_fixed_size),
        _ => list_operands(expression).into_iter().any(can_exceed_operands),
    }
}

/// Returns the element that a step of `map` or `filter` appends to the result.
fn find_appended_item(step: &IdedExpr) -> Option<&IdedExpr> {
    let Expr::Call(call) = &step.expr else { return None };
    match (call.func_name.as_str(), &call.args[..]) {
        (operators::CONDITIONAL, [_, chosen, _]) => find_appended_item(chosen),
        (operators::ADD, [_, IdedExpr { expr: Expr::List(list), .. }]) => list.elements.first(),
        _ => None,
    }
}

fn is_field_of(expression: &IdedExpr, variable: &str) -> bool {
    match &expression.expr {
        Expr::Select(select) => is_field_of(&select.operand, variable),
        other => matches!(other, Expr::Ident(name) if name == variable),
    }
}

/// Integers become `int`, as in Kubernetes; through serde they would be `uint`, which cannot be added to `1`.
pub fn convert_to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Into::into),
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(convert_to_cel).collect::<Vec<_>>().into(),
        Value::Object(members) => {
            let members = members.iter().map(|(name, member)| (name.clone(), convert_to_cel(member)));
            members.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

fn convert_to_json(value: &cel::Value) -> Option<Value> {
    match value {
        cel::Value::Bool(flag) => Some((*flag).into()),
        cel::Value::String(text) => Some(text.as_str().into()),
        cel::Value::Map(members) => Some(Value::from_iter(
            members.map.iter().filter_map(|(name, member)| Some((name.to_string(), convert_to_json(member)?))),
        )),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn integers_support_arithmetic() {
        let expression = Expression::compile("self.ready + 1").unwrap();
        assert_eq!(expression.evaluate_number("self", &json!({"ready": 2})).unwrap(), 3.0);
        assert!(matches!(expression.evaluate_bool("self", &json!({"ready": 2})), Err(Error::WrongType(_))));
    }

    #[test]
    fn deep_nesting_is_rejected_before_the_stack_overflows() {
        for (open, close) in [("(", ")"), ("[", "][0]"), ("int(", ")"), ("{1: ", "}[1]"), ("1 * ", "")] {
            let nested = |levels| Expression::compile(&format!("{}1{}", open.repeat(levels), close.repeat(levels)));
            let deepest = (1..).map_while(|levels| nested(levels).ok()).enumerate().last().unwrap();
            assert!((14..=32).contains(&deepest.0), "{open}: {}", deepest.0);
            assert_eq!(deepest.1.evaluate_number("x", &Value::Null).unwrap(), 1.0);
            assert!(matches!(nested(400), Err(Error::TooDeep)), "{open}");
        }
    }

    #[test]
    fn macros_can_search_but_not_grow_values() {
        let conditions = json!({"all": [{"type": "Ready", "up": true}, {"type": "Old", "up": false}]});
        for source in [
            "x.all.filter(c, c.type == 'Ready').all(c, c.up)",
            "[has(x.all), has(x.other)].filter(is_set, is_set).size() == 1",
            "'Old' in x.all.map(c, c.type)",
            "['Ready', 'Old'].all(t, x.all.exists_one(c, c.type + '!' == t + '!'))",
        ] {
            assert!(Expression::compile(source).unwrap().evaluate_bool("x", &conditions).unwrap(), "{source}");
        }
        for source in [
            "['a'].map(a, a + a)",
            "x.map(a, true, [a, a])",
            "x.map(a, x)",
            "x.all(a, [a + a].all(b, true))",
            "x.all(a, (a + a).all(b, true))",
            "{1: x.all(a, dyn({1: a, 2: a}).all(b, true))}",
        ] {
            assert!(matches!(Expression::compile(source), Err(Error::UnboundedGrowth)), "{source}");
        }
    }

    #[test]
    fn evaluation_stops_at_the_iteration_limit() {
        let expression = Expression::compile("x.all(a, x.all(b, x.all(c, true)))").unwrap();
        assert!(matches!(expression.evaluate_bool("x", &json!(vec![0; 1000])), Err(Error::Evaluation(_))));
    }
}
