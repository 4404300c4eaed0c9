//! Validates a value against the schema of a Rust type, and reports every violation where serde stops at the first.

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, LazyLock, PoisonError, RwLock},
};

use muster_object::{diff::join_pointer, quantity::Quantity};
use schemars::JsonSchema;
use serde_json::Value;

use crate::{
    HashMap,
    diagnostics::{PendingDiagnostics, Severity, find_nearest, location::SourceLocation},
    json,
};

pub(crate) enum Schema {
    Any,
    Bool,
    Integer { min: i64, max: i64 },
    Number,
    String,
    OneOf(Vec<String>),
    IntegerOrString,
    Quantity,
    List(Arc<Schema>),
    Map(Arc<Schema>),
    Struct { fields: BTreeMap<String, Arc<Schema>>, required: Vec<String> },
}

/// Who defines the fields. An unknown field is an error for muster; a newer Kubernetes may have added it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SchemaOwner {
    Muster,
    Kubernetes,
    /// Like `Muster`, except that an unknown field is only a warning.
    OtherTool,
}

pub(crate) struct Violation {
    pub pointer: String,
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
}

impl Violation {
    /// Adds the violation to `problems` as a diagnostic at `location`.
    pub fn report(self, location: SourceLocation, problems: &mut PendingDiagnostics) {
        let problem = problems.add(self.severity, location, self.message);
        if let Some(help) = self.help {
            problem.help(help);
        }
    }
}

impl Schema {
    /// The compiled JSON Schema of `T`, cached for the life of the process.
    pub fn from_type<T: JsonSchema + 'static>() -> Arc<Self> {
        static COMPILED_SCHEMAS: LazyLock<RwLock<HashMap<TypeId, Arc<Schema>>>> = LazyLock::new(RwLock::default);
        if let Some(compiled) = COMPILED_SCHEMAS.read().unwrap_or_else(PoisonError::into_inner).get(&TypeId::of::<T>())
        {
            return compiled.clone();
        }
        let mut generator = schemars::SchemaGenerator::default();
        let schema = generator.subschema_for::<T>();
        let compiled = SchemaCompiler { definitions: generator.definitions(), compiled: HashMap::default() }
            .compile(schema.as_value());
        COMPILED_SCHEMAS.write().unwrap_or_else(PoisonError::into_inner).insert(TypeId::of::<T>(), compiled.clone());
        compiled
    }

    /// Returns all violations. For muster's own types, also removes null fields, which are equivalent to missing ones.
    pub fn check(&self, value: &mut Value, authority: SchemaOwner) -> Vec<Violation> {
        let mut checker = SchemaChecker { owner: authority, violations: Vec::new() };
        checker.check(self, value, &ValuePath::Root);
        checker.violations
    }

    fn describe_expected_type(&self) -> &'static str {
        match self {
            Self::Any => "anything",
            Self::Bool => "true or false",
            Self::Integer { .. } => "a whole number",
            Self::Number => "a number",
            Self::String | Self::OneOf(_) => "a string",
            Self::IntegerOrString => "a whole number or a string",
            Self::Quantity => "a quantity such as 500m, 2 or 3Gi",
            Self::List(_) => "a list",
            Self::Map(_) | Self::Struct { .. } => "a map",
        }
    }
}

struct SchemaCompiler<'a> {
    definitions: &'a serde_json::Map<String, Value>,
    compiled: HashMap<&'a str, Arc<Schema>>,
}

impl<'a> SchemaCompiler<'a> {
    fn compile_reference(&mut self, name: &'a str) -> Arc<Schema> {
        if let Some(schema) = self.compiled.get(name) {
            return schema.clone();
        }
        let schema = match name.rsplit('.').next() {
            Some("Quantity") => Arc::new(Schema::Quantity),
            Some("IntOrString") => Arc::new(Schema::IntegerOrString),
            // The only recursive type. Its published schema is also stricter than API servers are.
            Some("JSONSchemaProps") => Arc::new(Schema::Any),
            _ => self.compile(&self.definitions[name]),
        };
        self.compiled.insert(name, schema.clone());
        schema
    }

    fn compile(&mut self, schema: &'a Value) -> Arc<Schema> {
        let list = |key| muster_object::pod::iter_items(&schema[key]);
        let strings = |key| list(key).filter_map(Value::as_str).map(str::to_owned).collect::<Vec<_>>();
        if let Some(reference) = schema["$ref"].as_str() {
            return self.compile_reference(reference.rsplit('/').next().unwrap_or_default());
        }
        // schemars uses these for `Option<T>`, and for a reference that has a description.
        if let Some(inner) = list("anyOf").chain(list("allOf")).next() {
            return self.compile(inner);
        }
        let compiled = match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("boolean") => Schema::Bool,
            Some("number") => Schema::Number,
            Some("integer") => {
                let (min, max) = if schema["format"] == "int32" || schema["format"] == "uint32" {
                    (i32::MIN.into(), i32::MAX.into())
                } else {
                    (i64::MIN, i64::MAX)
                };
                Schema::Integer {
                    min: schema["minimum"].as_i64().unwrap_or(min),
                    max: schema["maximum"].as_i64().unwrap_or(max),
                }
            }
            Some("string") if schema["enum"].is_array() => Schema::OneOf(strings("enum")),
            Some("string") => Schema::String,
            Some("array") => Schema::List(self.compile(&schema["items"])),
            Some("object") => match (schema["properties"].as_object(), schema.get("additionalProperties")) {
                (Some(fields), _) => Schema::Struct {
                    fields: fields.iter().map(|(name, field)| (name.clone(), self.compile(field))).collect(),
                    required: strings("required"),
                },
                (None, Some(values)) => Schema::Map(self.compile(values)),
                (None, None) => Schema::Any,
            },
            _ => Schema::Any,
        };
        Arc::new(compiled)
    }
}

/// A position in the value. It is formatted as a pointer only for a violation.
enum ValuePath<'a> {
    Root,
    Key(&'a ValuePath<'a>, &'a str),
    Item(&'a ValuePath<'a>, usize),
}

impl ValuePath<'_> {
    fn to_pointer(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(parent, key) => join_pointer(&parent.to_pointer(), key),
            Self::Item(parent, index) => format!("{}/{index}", parent.to_pointer()),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Root => "this".to_owned(),
            Self::Key(_, key) => format!("`{key}`"),
            Self::Item(parent, _) => format!("an item of {}", parent.describe()),
        }
    }
}

struct SchemaChecker {
    owner: SchemaOwner,
    violations: Vec<Violation>,
}

impl SchemaChecker {
    fn error(&mut self, path: &ValuePath, message: String, help: Option<String>) {
        self.violations.push(Violation { pointer: path.to_pointer(), severity: Severity::Error, message, help });
    }

    fn check(&mut self, schema: &Schema, value: &mut Value, path: &ValuePath) {
        match (schema, value) {
            (Schema::Any, _) | (Schema::Bool, Value::Bool(_)) | (Schema::Number, Value::Number(_)) => {}
            (Schema::String | Schema::IntegerOrString, Value::String(_)) => {}
            (_, Value::Null) if self.owner == SchemaOwner::Kubernetes => {}
            (Schema::IntegerOrString, Value::Number(number)) if number.is_i64() => {}
            (Schema::Quantity, value) if Quantity::from_json(value).is_ok() => {}
            (Schema::Integer { min, max }, Value::Number(number)) if number.is_i64() => match number.as_i64() {
                Some(number) if number < *min => {
                    self.error(path, format!("{} must be at least {min}", path.describe()), None)
                }
                Some(number) if number > *max => {
                    self.error(path, format!("{} must be at most {max}", path.describe()), None)
                }
                _ => {}
            },
            (Schema::OneOf(choices), Value::String(text)) => {
                if !choices.contains(text) {
                    let help = find_nearest(text, choices.iter().map(String::as_str))
                        .map(|suggestion| format!("did you mean `{suggestion}`?"));
                    let non_empty_choices: Vec<_> =
                        choices.iter().map(String::as_str).filter(|choice| !choice.is_empty()).collect();
                    self.error(
                        path,
                        format!("{} must be one of {}", path.describe(), non_empty_choices.join(", ")),
                        help,
                    );
                }
            }
            (Schema::List(item), Value::Array(items)) => {
                for (index, value) in items.iter_mut().enumerate() {
                    self.check(item, value, &ValuePath::Item(path, index));
                }
            }
            (Schema::Map(item), Value::Object(map)) => {
                for (key, value) in map {
                    if value.is_null() && self.owner == SchemaOwner::Muster && matches!(**item, Schema::Struct { .. }) {
                        *value = Value::Object(serde_json::Map::new());
                    }
                    self.check(item, value, &ValuePath::Key(path, key));
                }
            }
            (Schema::Struct { fields, required }, Value::Object(map)) => self.check_fields(fields, required, map, path),
            (schema, value) => {
                let needs_quotes =
                    matches!(schema, Schema::String | Schema::OneOf(_)) && (value.is_boolean() || value.is_number());
                let help = needs_quotes.then(|| json::QUOTING_HELP.to_owned());
                let found = if matches!(schema, Schema::Quantity) {
                    String::new()
                } else {
                    format!(", not {}", json::describe_type(value))
                };
                self.error(
                    path,
                    format!("{} must be {}{found}", path.describe(), schema.describe_expected_type()),
                    help,
                );
            }
        }
    }

    fn check_fields(
        &mut self,
        fields: &BTreeMap<String, Arc<Schema>>,
        required: &[String],
        map: &mut serde_json::Map<String, Value>,
        path: &ValuePath,
    ) {
        let is_strict = self.owner != SchemaOwner::Kubernetes;
        if is_strict {
            map.retain(|key, value| !value.is_null() || !fields.contains_key(key));
        }
        let mut suggested_fields = Vec::new();
        for key in map.keys().filter(|key| !fields.contains_key(*key)) {
            // A newer release may add `ips` next to `ip`. Any other near match is a typo.
            let is_extension_of = |field: &str| !is_strict && map.contains_key(field) && key.starts_with(field);
            let suggestion =
                find_nearest(key, fields.keys().map(String::as_str).filter(|field| !is_extension_of(field)));
            suggested_fields.extend(suggestion);
            let (severity, help) = match suggestion {
                _ if self.owner == SchemaOwner::OtherTool => (
                    Severity::Warning,
                    suggestion.map_or("it has no effect".to_owned(), |field| format!("did you mean `{field}`?")),
                ),
                Some(suggestion) => (Severity::Error, format!("did you mean `{suggestion}`?")),
                None if is_strict => (
                    Severity::Error,
                    format!("the fields here are {}", Vec::from_iter(fields.keys().cloned()).join(", ")),
                ),
                None => (
                    Severity::Warning,
                    "Kubernetes 1.34 has no such field here; only an API server that knows the field will accept the object"
                        .to_owned(),
                ),
            };
            let pointer = ValuePath::Key(path, key).to_pointer();
            self.violations.push(Violation {
                pointer,
                severity,
                message: format!("unknown field `{key}`"),
                help: Some(help),
            });
        }
        for field in required
            .iter()
            .filter(|field| is_strict && !map.contains_key(*field) && !suggested_fields.contains(&field.as_str()))
        {
            self.error(path, format!("the field `{field}` is missing"), None);
        }
        for (key, value) in map {
            if let Some(schema) = fields.get(key) {
                self.check(schema, value, &ValuePath::Key(path, key));
            }
        }
    }
}
