//! Evaluates generators into parameter sets.

mod clusters;
mod combinations;
mod list;
mod repository;

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::{
    Failure, MAX_APPLICATIONS, Result,
    render::{Parameters, Renderer},
    settings::Settings,
    spec::{ApplicationSetSpec, Generator},
};
use crate::{ClusterSet, FileQuery, Fleet, MatchedFile};

/// Answers a query in a repository, given the generator's pointer, the URL and the revision. It reports its own errors.
pub(super) type FileReader<'a> = dyn FnMut(&str, &str, &str, &FileQuery) -> Option<Arc<[MatchedFile]>> + 'a;

/// All that generators read besides the ApplicationSet.
pub(super) struct GeneratorInputs<'a> {
    pub fleet: &'a Fleet,
    pub settings: Settings,
    /// The clusters whose Apps have the ApplicationSet.
    pub parent_clusters: &'a ClusterSet,
    pub read_files: &'a mut FileReader<'a>,
}

/// The state of one ApplicationSet's evaluation.
pub(super) struct Evaluator<'a> {
    pub renderer: Renderer,
    inputs: GeneratorInputs<'a>,
    /// The clusters that stand for the one in which Argo CD runs. The first cluster generator finds them.
    local_clusters: Option<ClusterSet>,
    /// By pointer, so that a generator that is evaluated many times warns once.
    warnings: BTreeMap<String, String>,
}

/// Fails if `count` parameter sets are too many.
pub(super) fn check_count(count: usize) -> Result<()> {
    if count <= MAX_APPLICATIONS {
        return Ok(());
    }
    Err(Failure::new("", format!("an ApplicationSet may generate at most {MAX_APPLICATIONS} Applications; split it")))
}

pub(super) fn parse_generator(value: &Value, pointer: &str) -> Result<Generator> {
    Generator::deserialize(value).map_err(|error| Failure::new(pointer, format!("invalid generator: {error}")))
}

impl<'a> Evaluator<'a> {
    pub fn new(spec: &ApplicationSetSpec, inputs: GeneratorInputs<'a>) -> Self {
        Self { renderer: Renderer::new(spec), inputs, local_clusters: None, warnings: BTreeMap::new() }
    }

    /// Returns each warning's message by its pointer.
    pub fn into_warnings(self) -> BTreeMap<String, String> {
        self.warnings
    }

    /// Evaluates the field `kind` of `generator`, which is at `pointer`, and applies the generator's selector.
    pub fn evaluate_kind(&mut self, generator: &Generator, kind: &str, pointer: &str) -> Result<Vec<Parameters>> {
        let pointer = format!("{pointer}/{kind}");
        let result = match (kind, generator) {
            ("list", Generator { list: Some(list), .. }) => self.evaluate_list(list),
            ("clusters", Generator { clusters: Some(clusters), .. }) => self.evaluate_clusters(clusters, &pointer),
            ("git", Generator { git: Some(git), .. }) => {
                self.evaluate_repository(git, self.inputs.settings.uses_new_globbing, &pointer)
            }
            ("oci", Generator { oci: Some(oci), .. }) => self.evaluate_repository(oci, true, &pointer),
            ("matrix", Generator { matrix: Some(matrix), .. }) => self.evaluate_matrix(matrix, &pointer),
            ("merge", Generator { merge: Some(merge), .. }) => self.evaluate_merge(merge, &pointer),
            _ => unreachable!("`kind` comes from `Generator::list_kinds`"),
        };
        let result = result.and_then(|parameter_sets| self.filter_parameter_sets(generator, parameter_sets));
        // The pointer of a nested generator's failure is already absolute.
        result.map_err(|failure| match &failure {
            Failure::At { pointer: inner, .. } if inner.starts_with(&pointer) => failure,
            _ => failure.nest_under(&pointer),
        })
    }

    fn filter_parameter_sets(
        &mut self,
        generator: &Generator,
        parameter_sets: Vec<Parameters>,
    ) -> Result<Vec<Parameters>> {
        check_count(parameter_sets.len())?;
        let Some(selector) = &generator.selector else { return Ok(parameter_sets) };
        let selector_cost = clusters::count_terms(selector);
        let mut selected = Vec::new();
        for parameters in parameter_sets {
            self.renderer.engine.charge(selector_cost)?;
            if selector.matches(&self.renderer.flatten_parameters(&parameters)?) {
                selected.push(parameters);
            }
        }
        Ok(selected)
    }

    /// Evaluates the generator `value` of a matrix or merge, which is at `pointer`.
    fn evaluate_nested(&mut self, value: &Value, pointer: &str) -> Result<Vec<Parameters>> {
        let generator = parse_generator(value, pointer)?;
        match generator.list_kinds()[..] {
            [(kind, _)] => self.evaluate_kind(&generator, kind, pointer),
            _ => Err(Failure::new(pointer, "a nested generator must have exactly one kind")),
        }
    }
}
