//! Sprig's functions on lists and maps.

use std::rc::Rc;

use super::{ANY, Call, Function, numbers::convert_to_integer};
use crate::go_template::{Map, Result, STEP_COST, Value, fail};

pub(super) const FUNCTIONS: &[Function] = &[
    ("list tuple", 0..=ANY, |call| Ok(call.arguments.iter().cloned().collect())),
    ("first mustFirst", 1..=1, |call| Ok(call.get_list(0)?.first().cloned().unwrap_or_default())),
    ("last mustLast", 1..=1, |call| Ok(call.get_list(0)?.last().cloned().unwrap_or_default())),
    ("rest mustRest", 1..=1, |call| Ok(call.get_list(0)?.iter().skip(1).cloned().collect())),
    ("initial mustInitial", 1..=1, |call| Ok(call.get_list(0)?.iter().rev().skip(1).rev().cloned().collect())),
    ("reverse mustReverse", 1..=1, |call| Ok(call.get_list(0)?.iter().rev().cloned().collect())),
    ("append push mustAppend mustPush", 2..=2, |call| {
        Ok(call.get_list(0)?.iter().chain(&call.arguments[1..]).cloned().collect())
    }),
    ("prepend mustPrepend", 2..=2, |call| Ok(call.arguments[1..].iter().chain(call.get_list(0)?).cloned().collect())),
    ("concat", 0..=ANY, |call| {
        let lists = (0..call.arguments.len()).map(|index| call.get_list(index)).collect::<Result<Vec<_>>>()?;
        call.collect_list(lists.into_iter().flatten().cloned())
    }),
    ("compact mustCompact", 1..=1, |call| {
        Ok(call.get_list(0)?.iter().filter(|item| item.is_truthy()).cloned().collect())
    }),
    ("has mustHas", 2..=2, |call| {
        let items = if matches!(call.arguments[1], Value::Nil) { &[] } else { call.get_list(1)? };
        contains_value(call, items, &call.arguments[0]).map(Value::Bool)
    }),
    ("uniq mustUniq", 1..=1, |call| {
        let mut unique = Vec::new();
        for item in call.get_list(0)? {
            if !contains_value(call, &unique, item)? {
                unique.push(item.clone());
            }
        }
        Ok(unique.into_iter().collect())
    }),
    ("without mustWithout", 1..=ANY, |call| {
        let mut kept = Vec::new();
        for item in call.get_list(0)? {
            if !contains_value(call, &call.arguments[1..], item)? {
                kept.push(item.clone());
            }
        }
        Ok(kept.into_iter().collect())
    }),
    ("slice mustSlice", 1..=3, |call| {
        let items = call.get_list(0)?;
        let get_bound = |index: usize| call.arguments.get(index).map(|bound| convert_to_integer(bound) as usize);
        match items.get(get_bound(1).unwrap_or(0)..get_bound(2).unwrap_or(items.len())) {
            _ if items.is_empty() => Ok(Value::Nil),
            Some(items) => Ok(items.iter().cloned().collect()),
            None => fail("the bounds are out of range"),
        }
    }),
    ("chunk mustChunk", 2..=2, |call| match (call.get_count(0)?, call.get_list(1)?) {
        (0, _) => fail("the size must be positive"),
        (size, items) => call.collect_list(items.chunks(size).map(|chunk| chunk.iter().cloned().collect::<Value>())),
    }),
    ("dict", 0..=ANY, |call| {
        let entries = call
            .arguments
            .chunks(2)
            .map(|pair| Ok((call.engine.format_value(&pair[0])?, pair.get(1).cloned().unwrap_or_else(|| "".into()))));
        entries.collect::<Result<Map>>().map(Value::from)
    }),
    ("get", 2..=2, |call| Ok(call.get_map(0)?.get(call.get_string(1)?).unwrap_or_else(|| "".into()))),
    ("hasKey", 2..=2, |call| Ok(call.get_map(0)?.get(call.get_string(1)?).is_some().into())),
    ("set", 3..=3, |call| {
        let map = call.get_map(0)?;
        map.insert(call.get_string(1)?, call.arguments[2].clone());
        call.engine.containers.push(map.clone().into());
        Ok(map.into())
    }),
    ("unset", 2..=2, |call| {
        let map = call.get_map(0)?;
        map.entries.borrow_mut().remove(call.get_string(1)?);
        Ok(map.into())
    }),
    ("pluck", 1..=ANY, |call| {
        let (key, maps) = (call.get_string(0)?, list_maps(call, 1)?);
        call.engine.charge(key.len() * maps.len())?;
        Ok(maps.iter().filter_map(|map| map.get(key)).collect())
    }),
    ("keys", 0..=ANY, |call| {
        let maps = list_maps(call, 0)?;
        call.collect_list(maps.iter().flat_map(|map| map.list_entries()).map(|(key, _)| key))
    }),
    ("values", 1..=1, |call| Ok(call.get_map(0)?.list_entries().into_iter().map(|(_, value)| value).collect())),
    ("pick", 1..=ANY, |call| {
        let map = call.get_map(0)?;
        Ok(list_keys(call)?.into_iter().filter_map(|key| Some((key, map.get(key)?))).collect::<Map>().into())
    }),
    ("omit", 1..=ANY, |call| {
        let mut entries = call.get_map(0)?.entries.clone();
        for key in list_keys(call)? {
            entries.get_mut().remove(key);
        }
        Ok(Map { entries, is_string_map: false }.into())
    }),
    ("dig", 3..=ANY, |call| {
        let default_index = call.arguments.len() - 2;
        let mut current = Value::Map(call.get_map(default_index + 1)?);
        for index in 0..default_index {
            let Value::Map(map) = current else { return fail("a key leads to a value that is not a map") };
            match map.get(call.get_string(index)?) {
                Some(value) => current = value,
                None => return Ok(call.arguments[default_index].clone()),
            }
        }
        Ok(current)
    }),
    ("merge mustMerge", 1..=ANY, |call| merge_arguments(call, false)),
    ("mergeOverwrite mustMergeOverwrite", 1..=ANY, |call| merge_arguments(call, true)),
];

fn contains_value(call: &mut Call, items: &[Value], expected: &Value) -> Result<bool> {
    for item in items {
        if call.engine.is_deeply_equal(item, expected, 0)? {
            return Ok(true);
        }
    }
    call.engine.charge(STEP_COST).map(|()| false)
}

fn list_maps(call: &Call, first_index: usize) -> Result<Vec<Rc<Map>>> {
    (first_index..call.arguments.len()).map(|index| call.get_map(index)).collect()
}

/// Returns the arguments after the first.
fn list_keys<'a>(call: &Call<'a>) -> Result<Vec<&'a str>> {
    (1..call.arguments.len()).map(|index| call.get_string(index)).collect()
}

fn merge_arguments(call: &mut Call, overwrites: bool) -> Result<Value> {
    let target = call.get_map(0)?;
    for source in list_maps(call, 1)? {
        call.engine.merge_maps(&target, &source, overwrites, 0)?;
    }
    Ok(target.into())
}
