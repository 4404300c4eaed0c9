//! Defers the documents of an App's output that use its `variables`, and lowers them once for each set of values.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{FileContext, ParsedFile};
use crate::{
    InterpretedTool,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    json, limits,
    model::KindRegistry,
    variables::{self, FieldErrors, Variable, Variables},
};

/// A document before substitution.
pub(crate) struct Template {
    /// An alias, so that an error here is not taken for one in the file that all clusters of the build share.
    pub location: SourceLocation,
    /// The variables that it uses.
    pub names: BTreeSet<String>,
    /// Whether an unset variable is empty, with a warning, instead of being an error.
    allows_unset: bool,
    json: Vec<u8>,
}

impl Template {
    /// Returns the document with `variables` substituted.
    pub fn substitute_variables(&self, variables: &Variables) -> Result<Value, FieldErrors> {
        match self.substitute_strictly(variables) {
            Err(errors) if self.allows_unset && errors.iter().any(|(_, error)| error.is_unset()) => {
                let empty = Variable { text: String::new(), may_inject: false };
                let to_entry = |name: &String| (name.clone(), variables.get(name).unwrap_or(&empty).clone());
                self.substitute_strictly(&self.names.iter().map(to_entry).collect())
            }
            result => result,
        }
    }

    fn substitute_strictly(&self, variables: &Variables) -> Result<Value, FieldErrors> {
        let mut value = json::parse(&self.json);
        variables::substitute_object(&mut value, variables).map(|()| value)
    }

    /// Adds a warning to `problems` for each field below `location` in which an unset variable becomes empty.
    fn warn_of_unset_variables(
        &self,
        variables: &Variables,
        location: &SourceLocation,
        problems: &mut PendingDiagnostics,
    ) {
        if !self.allows_unset || self.names.iter().all(|name| variables.contains_key(name)) {
            return;
        }
        for (pointer, error) in self.substitute_strictly(variables).err().into_iter().flatten() {
            if error.is_unset() {
                problems
                    .warn(location.join(pointer), format!("{error}, so it is replaced by an empty string"))
                    .help("set it in `postBuild`, give it a default as in `${name:=text}`, or escape it as `$${name}`");
            }
        }
    }
}

impl ParsedFile {
    /// Adds `value` to the file's templates if it uses variables. Returns false if it can be lowered as it is.
    pub(super) fn defer_template(&mut self, location: &SourceLocation, value: &mut Value) -> bool {
        let Some(context) = self.output_context.as_ref().filter(|context| context.has_variables) else { return false };
        let group = muster_object::kinds::parse_group(json::get_string(value, "/apiVersion"));
        let is_read_directly = context.includes_fleet_files() && self.dialects.is_reserved_group(group);
        if is_read_directly || value.get("kind").is_none() {
            return false;
        }
        match variables::list_used_names(value) {
            Ok(None) => return false,
            Ok(Some(names)) => {
                let allows_unset = context.interpreted_tools.contains(InterpretedTool::Flux);
                let template =
                    Template { location: location.create_alias(), names, allows_unset, json: json::to_compact(value) };
                self.templates.push(template.into());
            }
            Err(errors) => {
                for (pointer, error) in errors {
                    self.problems.error(location.join(pointer), error.to_string()).help_if_some(error.get_help());
                }
            }
        }
        true
    }

    /// Lowers `value`, the result of substitution in `template`, which is one of this file's, as a file of its own.
    pub fn instantiate_template(
        &self,
        template: &Arc<Template>,
        variables: &Arc<Variables>,
        value: Value,
        kind_registry: &KindRegistry,
    ) -> Self {
        // With its own source, an error in the instance fails only the clusters that have these values.
        let location = template.location.create_alias();
        let mut instance = Self {
            dialects: self.dialects,
            output_context: self.output_context.clone(),
            substitution: Some((template.clone(), variables.clone())),
            ..Self::empty(&location.document.source)
        };
        template.warn_of_unset_variables(variables, &location, &mut instance.problems);
        if json::measure_depth(&value) > limits::MAX_DEPTH || json::to_compact(&value).len() > limits::MAX_OBJECT_BYTES
        {
            let (depth, size) = (limits::MAX_DEPTH, limits::MAX_OBJECT_BYTES / limits::MIB);
            let message = format!("variables take the object past the limit of {depth} levels or {size} MiB");
            instance.problems.error(location, message);
        } else if instance.check_ciphertext(&location, &value) {
            let context = FileContext { kind_registry, text: None, sops: None, has_expression: false };
            instance.lower_value(location, value, &context);
        }
        instance
    }

    /// Lowers the file again with `kind_registry`, if it is the instance of a template.
    pub(super) fn reparse_instance(&self, kind_registry: &KindRegistry) -> Option<Self> {
        let (template, variables) = self.substitution.as_ref()?;
        let value = template.substitute_variables(variables).expect("the same substitution gave this instance");
        Some(self.instantiate_template(template, variables, value, kind_registry))
    }
}
