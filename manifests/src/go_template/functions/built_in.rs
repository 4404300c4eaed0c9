//! The functions of `text/template` itself, Sprig's logic and reflection functions, and `tpl`.

use std::cmp::Ordering;

use super::{ANY, Call, Function};
use crate::go_template::{Result, Value, fail};

/// Argo CD's limit on the depth of calls to `tpl`.
const MAX_TPL_DEPTH: usize = 3;

pub(super) const FUNCTIONS: &[Function] = &[
    // The evaluator returns earlier if an argument decides the result.
    ("and or", 1..=ANY, |call| Ok(call.arguments[call.arguments.len() - 1].clone())),
    ("not empty", 1..=1, |call| Ok((!call.arguments[0].is_truthy()).into())),
    ("eq", 2..=ANY, |call| equals_any(call).map(Value::Bool)),
    ("ne", 2..=2, |call| Ok((!equals_any(call)?).into())),
    ("lt", 2..=2, |call| Ok(compare_arguments(call)?.is_lt().into())),
    ("le", 2..=2, |call| Ok(compare_arguments(call)?.is_le().into())),
    ("gt", 2..=2, |call| Ok(compare_arguments(call)?.is_gt().into())),
    ("ge", 2..=2, |call| Ok(compare_arguments(call)?.is_ge().into())),
    ("len", 1..=1, |call| match call.arguments[0].get_length() {
        Some(length) => Ok((length as i64).into()),
        None => call.fail_type(0, "a string, a list or a map"),
    }),
    ("index", 1..=ANY, |call| call.arguments[1..].iter().try_fold(call.arguments[0].clone(), index_value)),
    ("print", 0..=ANY, |call| print_arguments(call, false).map(Value::from)),
    ("println", 0..=ANY, |call| Ok((print_arguments(call, true)? + "\n").into())),
    ("printf", 1..=ANY, |call| {
        let format = call.get_string(0)?;
        call.engine.format_arguments(format, &call.arguments[1..]).map(Value::from)
    }),
    ("urlquery", 0..=ANY, |call| {
        let escape_byte = |byte: u8| match byte {
            b' ' => "+".to_owned(),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        Ok(print_arguments(call, false)?.bytes().map(escape_byte).collect::<String>().into())
    }),
    ("default", 1..=ANY, |call| {
        Ok(call.arguments.get(1).filter(|given| given.is_truthy()).unwrap_or(&call.arguments[0]).clone())
    }),
    ("coalesce", 0..=ANY, |call| {
        Ok(call.arguments.iter().find(|value| value.is_truthy()).cloned().unwrap_or_default())
    }),
    ("all", 0..=ANY, |call| Ok(call.arguments.iter().all(Value::is_truthy).into())),
    ("any", 0..=ANY, |call| Ok(call.arguments.iter().any(Value::is_truthy).into())),
    ("ternary", 3..=3, |call| Ok(call.arguments[usize::from(!call.get_boolean(2)?)].clone())),
    ("fail", 1..=1, |call| fail(call.get_string(0)?)),
    ("kindOf", 1..=1, |call| Ok(call.arguments[0].get_kind().into())),
    ("kindIs", 2..=2, |call| Ok((call.get_string(0)? == call.arguments[1].get_kind()).into())),
    ("typeOf", 1..=1, |call| Ok(call.arguments[0].get_type_name().into())),
    ("typeIs typeIsLike", 2..=2, |call| Ok((call.get_string(0)? == call.arguments[1].get_type_name()).into())),
    ("deepEqual", 2..=2, |call| Ok(call.engine.is_deeply_equal(&call.arguments[0], &call.arguments[1], 0)?.into())),
    ("deepCopy mustDeepCopy", 1..=1, |call| call.engine.copy_value(&call.arguments[0], 0)),
    ("tpl", 2..=2, |call| {
        let text = call.get_string(0)?;
        if call.engine.tpl_depth == MAX_TPL_DEPTH {
            return fail(format!("calls are nested more than {MAX_TPL_DEPTH} levels deep"));
        }
        call.engine.tpl_depth += 1;
        let result = call.engine.render(text, &call.arguments[1]);
        call.engine.tpl_depth -= 1;
        Ok(result?.replace("<no value>", "").into())
    }),
];

fn fail_comparison<T>(left: &Value, right: &Value) -> Result<T> {
    fail(format!("the types {} and {} cannot be compared", left.get_type_name(), right.get_type_name()))
}

fn compare_values(left: &Value, right: &Value) -> Result<Ordering> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Ok(left.cmp(right)),
        (Value::Float(left), Value::Float(right)) => Ok(left.partial_cmp(right).unwrap_or(Ordering::Greater)),
        (Value::String(left), Value::String(right)) => Ok(left.cmp(right)),
        _ => fail_comparison(left, right),
    }
}

fn compare_arguments(call: &Call) -> Result<Ordering> {
    compare_values(&call.arguments[0], &call.arguments[1])
}

/// Whether the first argument equals any other.
fn equals_any(call: &Call) -> Result<bool> {
    for other in &call.arguments[1..] {
        let is_equal = match (&call.arguments[0], other) {
            (Value::Nil, value) | (value, Value::Nil) => matches!(value, Value::Nil),
            (Value::Bool(left), Value::Bool(right)) => left == right,
            (left, right) => compare_values(left, right)?.is_eq(),
        };
        if is_equal {
            return Ok(true);
        }
    }
    Ok(false)
}

fn index_value(container: Value, key: &Value) -> Result<Value> {
    let item = match (&container, key) {
        (Value::Map(map), Value::String(key)) => Some(map.get(key).unwrap_or_else(|| map.get_zero_value())),
        (Value::List(items), Value::Int(index)) => items.get(*index as usize).cloned(),
        (Value::String(text), Value::Int(index)) => {
            text.as_bytes().get(*index as usize).map(|byte| Value::Int((*byte).into()))
        }
        (Value::Nil, _) => return fail("the indexed value is missing or null"),
        _ => return fail(format!("{} cannot be indexed by {}", container.get_type_name(), key.get_type_name())),
    };
    item.map_or_else(|| fail("the index is out of range"), Ok)
}

/// Unless `separates_all` is set, a space separates only arguments of which neither is a string.
fn print_arguments(call: &mut Call, separates_all: bool) -> Result<String> {
    let is_string = |value: &Value| matches!(value, Value::String(_));
    let mut output = String::new();
    for (index, argument) in call.arguments.iter().enumerate() {
        if index > 0 && (separates_all || !(is_string(argument) || is_string(&call.arguments[index - 1]))) {
            output.push(' ');
        }
        call.engine.write_value(&mut output, argument, 0)?;
    }
    Ok(output)
}
