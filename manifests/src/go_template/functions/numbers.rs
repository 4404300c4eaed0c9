//! Sprig's arithmetic, number conversions, sequences and version comparison.

use super::{ANY, Call, Function};
use crate::{
    VersionRange,
    go_template::{PARSE_COST, Result, Value, fail, parse::parse_integer},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("int int64", 1..=1, |call| Ok(convert_to_integer(&call.arguments[0]).into())),
    ("float64", 1..=1, |call| Ok(convert_to_float(&call.arguments[0]).into())),
    ("atoi", 1..=1, |call| Ok(call.get_string(0)?.parse::<i64>().unwrap_or(0).into())),
    ("add1", 1..=1, |call| Ok(convert_to_integer(&call.arguments[0]).wrapping_add(1).into())),
    ("add", 1..=ANY, |call| reduce_integers(call, |left, right| Some(left.wrapping_add(right)))),
    ("sub", 2..=2, |call| reduce_integers(call, |left, right| Some(left.wrapping_sub(right)))),
    ("mul", 1..=ANY, |call| reduce_integers(call, |left, right| Some(left.wrapping_mul(right)))),
    ("div", 2..=2, |call| reduce_integers(call, i64::checked_div)),
    ("mod", 2..=2, |call| reduce_integers(call, i64::checked_rem)),
    ("max biggest", 1..=ANY, |call| reduce_integers(call, |left, right| Some(left.max(right)))),
    ("min", 1..=ANY, |call| reduce_integers(call, |left, right| Some(left.min(right)))),
    ("floor", 1..=1, |call| Ok(convert_to_float(&call.arguments[0]).floor().into())),
    ("ceil", 1..=1, |call| Ok(convert_to_float(&call.arguments[0]).ceil().into())),
    ("round", 2..=2, |call| {
        let scale = 10_f64.powi(call.get_integer(1)?.clamp(-308, 308) as i32);
        let scaled = convert_to_float(&call.arguments[0]) * scale;
        Ok(((if scaled.fract() >= 0.5 { scaled.ceil() } else { scaled.floor() }) / scale).into())
    }),
    ("until", 1..=1, |call| {
        let end = call.get_integer(0)?;
        call.collect_list(iterate_range(0, end, end.signum()))
    }),
    ("untilStep", 3..=3, |call| {
        let range = iterate_range(call.get_integer(0)?, call.get_integer(1)?, call.get_integer(2)?);
        call.collect_list(range)
    }),
    ("semverCompare", 2..=2, |call| {
        let (range, version) = (call.get_string(0)?, call.get_string(1)?);
        call.engine.charge(range.len() * (PARSE_COST + version.len()))?;
        // Without a `v`, a single number does not count as a version.
        let version = format!("v{}", version.strip_prefix('v').unwrap_or(version));
        let is_in_range = |range: &str| match VersionRange::parse(range) {
            Ok(range) => Ok(range.find_highest([version.as_str()]).is_some()),
            Err(error) => fail(error.to_string()),
        };
        if is_in_range(">=0.0.0-0")? {
            is_in_range(range).map(Value::Bool)
        } else {
            fail("argument 2 is not a version")
        }
    }),
];

/// As in Sprig, a value that cannot be converted is 0.
pub(super) fn convert_to_integer(value: &Value) -> i64 {
    match value {
        Value::Int(number) => *number,
        Value::String(text) => {
            let has_zero_fraction = |(_, fraction): &(&str, &str)| fraction.bytes().all(|digit| digit == b'0');
            parse_integer(text.split_once('.').filter(has_zero_fraction).map_or(text, |parts| parts.0)).unwrap_or(0)
        }
        _ => convert_to_float(value) as i64,
    }
}

fn convert_to_float(value: &Value) -> f64 {
    match value {
        Value::Bool(value) => u8::from(*value).into(),
        Value::Int(number) => *number as f64,
        Value::Float(number) => *number,
        Value::String(text) => text.parse().unwrap_or(0.0),
        _ => 0.0,
    }
}

fn reduce_integers(call: &Call, combine: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let result =
        call.arguments[1..].iter().map(convert_to_integer).try_fold(convert_to_integer(&call.arguments[0]), combine);
    result.map_or_else(|| fail("division by zero, or overflow"), |number| Ok(number.into()))
}

fn iterate_range(start: i64, end: i64, step: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(start), move |number| number.checked_add(step))
        .take_while(move |number| (step > 0 && *number < end) || (step < 0 && *number > end))
}
