//! Argo CD's `ApplicationSet`, which is lowered into the Applications that it generates.
//!
//! `generators` turns each generator into parameter sets, `render` substitutes one set in a template, and
//! `applications` combines the two. `spec` has the document's types and the checks that need no parameters.

mod applications;
mod generators;
mod render;
mod settings;
mod spec;

use std::fmt::Display;

use serde_json::Value;

use super::repository::lower_repository;
use crate::{model::child::ChildSpec, parse::lowering::LoweringContext};
use generators::{Evaluator, GeneratorInputs};
pub(super) use settings::COMMAND_PARAMETERS_NAME;
use settings::Settings;

/// The number of Applications that one ApplicationSet may generate, and of the parameter sets of any generator.
const MAX_APPLICATIONS: usize = crate::limits::MAX_CLUSTERS;

/// Why an ApplicationSet generates nothing.
#[derive(Debug)]
enum Failure {
    /// The lowering's context already has the error.
    Reported,
    At {
        pointer: String,
        message: String,
    },
}

impl Failure {
    fn new(pointer: impl Into<String>, message: impl Display) -> Self {
        Self::At { pointer: pointer.into(), message: message.to_string() }
    }

    /// Prefixes the pointer with that of the enclosing value.
    fn nest_under(mut self, parent_pointer: &str) -> Self {
        if let Self::At { pointer, .. } = &mut self {
            pointer.insert_str(0, parent_pointer);
        }
        self
    }

    /// Appends `detail` to the message, in parentheses.
    fn add_detail(mut self, detail: impl Display) -> Self {
        if let Self::At { message, .. } = &mut self {
            *message += &format!(" ({detail})");
        }
        self
    }
}

impl From<crate::go_template::Error> for Failure {
    fn from(error: crate::go_template::Error) -> Self {
        Self::new("", error)
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// Lowers an ApplicationSet into a child without a build, whose documents are its Applications.
pub(super) fn lower_application_set(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let settings = Settings::read(context);
    let spec = spec::parse_spec(context, &document, |policy| settings.resolve_policy(policy))?;
    let (fleet, namespace) = (context.fleet, context.key.namespace().to_owned());
    let parent_clusters = context.get_clusters().clone();
    let mut read_files = |pointer: &str, url: &str, revision: &str, query: &_| {
        let pointer = format!("{pointer}/repoURL");
        let source = lower_repository(context, &pointer, url, revision)?;
        context.read_files(&pointer, Some(source), query)
    };
    let inputs = GeneratorInputs { fleet, settings, parent_clusters: &parent_clusters, read_files: &mut read_files };
    let mut evaluator = Evaluator::new(&spec, inputs);
    let result = applications::generate_applications(&mut evaluator, &spec, &namespace);
    for (pointer, message) in evaluator.into_warnings() {
        context.warn(pointer, message);
    }
    match result {
        Ok(mut documents) => {
            super::policy::assign_sync_steps(context, &document, &mut documents)?;
            Some(ChildSpec { documents, ..ChildSpec::default() })
        }
        Err(Failure::At { pointer, message }) => context.fail(pointer, message),
        Err(Failure::Reported) => None,
    }
}

#[cfg(test)]
mod tests;
