//! Go's dynamic values, and the operations that traverse them within an [`Engine`]'s limits.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use serde_json::Value as Json;

use super::{Engine, Error, MAP_COST, Result, STEP_COST, format::format_float};
use crate::limits::MAX_DEPTH;

/// A Go value. As in Go, a clone of a map shares its entries.
#[derive(Clone, Default)]
pub(crate) enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
}

/// A map with string keys.
#[derive(Default)]
pub(crate) struct Map {
    pub entries: RefCell<BTreeMap<Rc<str>, Value>>,
    /// Whether its Go type is `map[string]string`, whose zero value is the empty string.
    pub is_string_map: bool,
}

impl Map {
    pub fn get(&self, key: &str) -> Option<Value> {
        self.entries.borrow().get(key).cloned()
    }

    pub fn insert(&self, key: &str, value: impl Into<Value>) {
        self.entries.borrow_mut().insert(key.into(), value.into());
    }

    /// Returns a snapshot of the entries, sorted by key.
    pub fn list_entries(&self) -> Vec<(Rc<str>, Value)> {
        self.entries.borrow().iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    pub(super) fn get_zero_value(&self) -> Value {
        if self.is_string_map { "".into() } else { Value::Nil }
    }
}

impl<K: Into<Rc<str>>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let entries = entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self { entries: RefCell::new(entries), is_string_map: false }
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

macro_rules! implement_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

implement_from!(bool => Bool, i64 => Int, f64 => Float, &str => String, String => String, Rc<str> => String);
implement_from!(Map => Map, Rc<Map> => Map);

impl Value {
    /// Whether it is neither nil, nor zero, nor empty.
    pub(super) fn is_truthy(&self) -> bool {
        match self {
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            _ => self.get_length().is_some_and(|length| length > 0),
        }
    }

    /// The number of bytes of a string, or of entries of a list or map.
    pub(super) fn get_length(&self) -> Option<usize> {
        match self {
            Self::String(text) => Some(text.len()),
            Self::List(items) => Some(items.len()),
            Self::Map(map) => Some(map.entries.borrow().len()),
            _ => None,
        }
    }

    /// The name of Go's `reflect.Kind`.
    pub(super) fn get_kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::List(_) => "slice",
            Self::Map(_) => "map",
            _ => self.get_type_name(),
        }
    }

    /// The name that Go's `%T` prints.
    pub(super) fn get_type_name(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::String(_) => "string",
            Self::List(_) => "[]interface {}",
            Self::Map(map) if map.is_string_map => "map[string]string",
            Self::Map(_) => "map[string]interface {}",
        }
    }

    /// The cost of allocating it, without the values in it.
    pub(super) fn get_shallow_cost(&self) -> usize {
        let length = self.get_length().unwrap_or(0);
        match self {
            Self::Map(_) if length > 0 => MAP_COST + length * STEP_COST,
            Self::Map(_) | Self::List(_) => (1 + length) * STEP_COST,
            _ => length,
        }
    }
}

impl Engine {
    /// Charges a traversal for `value`, which is nested `depth` levels deep.
    fn visit_value(&mut self, value: &Value, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH { Err(Error::TooDeep) } else { self.charge(value.get_shallow_cost()) }
    }

    /// Converts `json` as Go's decoder does, which makes each number a float.
    pub fn import_json(&mut self, json: &Json) -> Result<Value> {
        let value = match json {
            Json::Null => Value::Nil,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => Value::Float(number.as_f64().unwrap_or_default()),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => items.iter().map(|item| self.import_json(item)).collect::<Result<_>>()?,
            Json::Object(map) => {
                self.charge(map.keys().map(String::len).sum())?;
                let entries = map.iter().map(|(key, value)| Ok((key.as_str(), self.import_json(value)?)));
                entries.collect::<Result<Map>>()?.into()
            }
        };
        self.charge(value.get_shallow_cost())?;
        Ok(value)
    }

    /// Converts `value`, which is nested `depth` levels deep. A float without a fraction becomes an integer.
    pub fn export_json(&mut self, value: &Value, depth: usize) -> Result<Json> {
        self.visit_value(value, depth)?;
        Ok(match value {
            Value::Nil => Json::Null,
            Value::Bool(value) => Json::Bool(*value),
            Value::Int(value) => Json::from(*value),
            Value::Float(value) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => Json::from(*value as i64),
            Value::Float(value) => Json::from(*value),
            Value::String(text) => {
                // A serializer may indent each line.
                self.charge(text.matches(['\n', ' ']).count() * 2 * depth)?;
                Json::from(&**text)
            }
            Value::List(items) => {
                self.charge(items.len() * 2 * depth)?;
                items.iter().map(|item| self.export_json(item, depth + 1)).collect::<Result<_>>()?
            }
            Value::Map(map) => {
                let mut object = serde_json::Map::new();
                for (key, value) in map.entries.borrow().iter() {
                    self.charge(key.len() + 2 * depth)?;
                    object.insert(key.to_string(), self.export_json(value, depth + 1)?);
                }
                Json::Object(object)
            }
        })
    }

    /// Formats `value` as Go's `%v` does.
    pub fn format_value(&mut self, value: &Value) -> Result<String> {
        let mut output = String::new();
        self.write_value(&mut output, value, 0).map(|()| output)
    }

    pub(super) fn write_value(&mut self, output: &mut String, value: &Value, depth: usize) -> Result<()> {
        self.visit_value(value, depth)?;
        match value {
            Value::Nil => self.append_text(output, "<nil>"),
            Value::Bool(value) => self.append_text(output, &value.to_string()),
            Value::Int(value) => self.append_text(output, &value.to_string()),
            Value::Float(value) => self.append_text(output, &format_float(*value)),
            Value::String(text) => self.append_text(output, text),
            Value::List(items) => {
                output.push('[');
                for (index, item) in items.iter().enumerate() {
                    output.push_str(if index > 0 { " " } else { "" });
                    self.write_value(output, item, depth + 1)?;
                }
                self.append_text(output, "]")
            }
            Value::Map(map) => {
                output.push_str("map[");
                for (index, (key, value)) in map.entries.borrow().iter().enumerate() {
                    output.push_str(if index > 0 { " " } else { "" });
                    self.append_text(output, key)?;
                    output.push(':');
                    self.write_value(output, value, depth + 1)?;
                }
                self.append_text(output, "]")
            }
        }
    }

    /// Go's `reflect.DeepEqual`.
    pub(super) fn is_deeply_equal(&mut self, left: &Value, right: &Value, depth: usize) -> Result<bool> {
        self.visit_value(left, depth)?;
        self.charge(1)?;
        let pairs: Vec<(Value, Value)> = match (left, right) {
            _ if left.get_length() != right.get_length() => return Ok(false),
            (Value::Nil, Value::Nil) => return Ok(true),
            (Value::Bool(left), Value::Bool(right)) => return Ok(left == right),
            (Value::Int(left), Value::Int(right)) => return Ok(left == right),
            (Value::Float(left), Value::Float(right)) => return Ok(left == right),
            (Value::String(left), Value::String(right)) => return Ok(left == right),
            (Value::List(left), Value::List(right)) => left.iter().cloned().zip(right.iter().cloned()).collect(),
            (Value::Map(left), Value::Map(right)) => {
                let pairs = left.list_entries().into_iter().zip(right.list_entries());
                pairs.flat_map(|(left, right)| [(left.0.into(), right.0.into()), (left.1, right.1)]).collect()
            }
            _ => return Ok(false),
        };
        for (left, right) in &pairs {
            if !self.is_deeply_equal(left, right, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a copy of `value` that shares no map with it.
    pub(super) fn copy_value(&mut self, value: &Value, depth: usize) -> Result<Value> {
        match value {
            Value::List(items) => {
                self.visit_value(value, depth)?;
                items.iter().map(|item| self.copy_value(item, depth + 1)).collect()
            }
            Value::Map(map) => self.copy_map(map, depth).map(Value::Map),
            _ => Ok(value.clone()),
        }
    }

    /// Returns a copy of `map`, which is nested `depth` levels deep, that shares no map with it.
    pub fn copy_map(&mut self, map: &Rc<Map>, depth: usize) -> Result<Rc<Map>> {
        self.visit_value(&map.clone().into(), depth)?;
        let entries = map.entries.borrow();
        let entries = entries.iter().map(|(key, value)| Ok((key.clone(), self.copy_value(value, depth + 1)?)));
        Ok(Rc::new(Map { is_string_map: map.is_string_map, ..entries.collect::<Result<Map>>()? }))
    }

    /// Merges `source` into `target` recursively, as the library mergo does. Unless `overwrites` is set, only missing
    /// and empty values of `target` are replaced.
    pub fn merge_maps(&mut self, target: &Rc<Map>, source: &Rc<Map>, overwrites: bool, depth: usize) -> Result<()> {
        self.visit_value(&source.clone().into(), depth)?;
        self.containers.push(target.clone().into());
        for (key, value) in source.list_entries() {
            self.charge(key.len())?;
            match (target.get(&key), value) {
                (Some(Value::Map(inner_target)), Value::Map(inner_source)) => {
                    self.merge_maps(&inner_target, &inner_source, overwrites, depth + 1)?;
                }
                (_, Value::Nil) if !overwrites => {}
                (Some(existing), _) if !overwrites && existing.is_truthy() => {}
                (_, value) => _ = target.entries.borrow_mut().insert(key, value),
            }
        }
        Ok(())
    }
}
