//! The matrix and merge generators.

use std::collections::hash_map::Entry;

use serde_json::Value as Json;

use super::{Evaluator, Failure, Parameters, Result, check_count};
use crate::{
    HashMap,
    dialect::argocd::application_set::spec::{MatrixGenerator, MergeGenerator},
};

impl Evaluator<'_> {
    pub(super) fn evaluate_matrix(&mut self, generator: &MatrixGenerator, pointer: &str) -> Result<Vec<Parameters>> {
        let [first, second] = &generator.generators[..] else {
            return Err(Failure::new("/generators", "a matrix must have exactly two generators"));
        };
        let outer_sets = self.evaluate_nested(first, &format!("{pointer}/generators/0"))?;
        let second_pointer = format!("{pointer}/generators/1");
        let static_text = Some(second.to_string()).filter(|text| !text.contains("{{"));
        // The second generator runs once for each distinct rendering of it.
        let mut inner_sets_by_text: HashMap<String, std::rc::Rc<[Parameters]>> = HashMap::default();
        let mut batches: Vec<(Parameters, std::rc::Rc<[Parameters]>)> = Vec::new();
        let mut count = 0;
        for outer in outer_sets {
            let inner_sets = match (&static_text, batches.first()) {
                (Some(_), Some((_, inner_sets))) => inner_sets.clone(),
                _ => {
                    let rendered = self.renderer.render_generator(second, &outer);
                    let rendered = rendered.map_err(|failure| failure.nest_under(&second_pointer))?;
                    match inner_sets_by_text.entry(rendered.to_string()) {
                        Entry::Occupied(entry) => entry.get().clone(),
                        Entry::Vacant(entry) => {
                            entry.insert(self.evaluate_nested(&rendered, &second_pointer)?.into()).clone()
                        }
                    }
                }
            };
            count += inner_sets.len();
            check_count(count)?;
            batches.push((outer, inner_sets));
        }
        let pairs = batches.iter().flat_map(|(outer, inner_sets)| inner_sets.iter().map(move |inner| (outer, inner)));
        pairs.map(|(outer, inner)| self.combine_parameters(outer, inner)).collect()
    }

    /// With Go templates `outer` wins a conflict. Otherwise a conflict is an error, and all values become strings.
    fn combine_parameters(&mut self, outer: &Parameters, inner: &Parameters) -> Result<Parameters> {
        let engine = &mut self.renderer.engine;
        if self.renderer.uses_go_templates {
            let (combined, outer) = (engine.copy_map(inner, 0)?, engine.copy_map(outer, 0)?);
            engine.merge_maps(&combined, &outer, true, 0)?;
            return Ok(combined);
        }
        let mut combined = HashMap::default();
        for (key, value) in outer.list_entries().into_iter().chain(inner.list_entries()) {
            let text = engine.format_value(&value)?;
            engine.charge(size_of::<(String, String)>() + key.len())?;
            if combined.insert(key.clone(), text.clone()).is_some_and(|existing| existing != text) {
                let message = format!(
                    "both generators have the parameter `{key}`, with different values; a Git generator can use `pathParamPrefix`"
                );
                return Err(Failure::new("", message));
            }
        }
        Ok(Parameters::new(combined.into_iter().collect()))
    }

    pub(super) fn evaluate_merge(&mut self, generator: &MergeGenerator, pointer: &str) -> Result<Vec<Parameters>> {
        if generator.generators.len() < 2 {
            return Err(Failure::new("/generators", "a merge must have at least two generators"));
        } else if generator.merge_keys.is_empty() {
            return Err(Failure::new("", "`mergeKeys` must not be empty"));
        }
        let mut base_sets = Vec::new();
        let mut base_indexes = HashMap::default();
        for (index, value) in generator.generators.iter().enumerate() {
            let nested_pointer = format!("{pointer}/generators/{index}");
            let parameter_sets = self.evaluate_nested(value, &nested_pointer)?;
            let indexes = self.index_by_merge_key(&parameter_sets, &generator.merge_keys, pointer);
            let indexes = indexes.map_err(|failure| failure.nest_under(&nested_pointer))?;
            if index == 0 {
                (base_sets, base_indexes) = (parameter_sets, indexes);
                continue;
            }
            for (key, source_index) in &indexes {
                if let Some(base_index) = base_indexes.get(key) {
                    self.renderer.engine.merge_maps(
                        &base_sets[*base_index],
                        &parameter_sets[*source_index],
                        true,
                        0,
                    )?;
                }
            }
        }
        Ok(base_sets)
    }

    /// Maps the values of `merge_keys` in each of `parameter_sets`, as JSON, to that set's index.
    fn index_by_merge_key(
        &mut self,
        parameter_sets: &[Parameters],
        merge_keys: &[String],
        merge_pointer: &str,
    ) -> Result<HashMap<String, usize>> {
        if self.renderer.uses_go_templates
            && let Some(index) = merge_keys.iter().position(|name| name.contains('.'))
            && !parameter_sets.is_empty()
            && parameter_sets.iter().all(|parameters| parameters.get(&merge_keys[index]).is_none())
        {
            let message = "with `goTemplate: true`, a merge key cannot name a nested parameter, as in Argo CD";
            self.warnings.insert(format!("{merge_pointer}/mergeKeys/{index}"), message.to_owned());
        }
        let mut indexes = HashMap::default();
        for (index, parameters) in parameter_sets.iter().enumerate() {
            let mut key = serde_json::Map::new();
            for name in merge_keys {
                self.renderer.engine.charge(size_of::<(String, Json)>() + name.len())?;
                key.insert(
                    name.clone(),
                    self.renderer.engine.export_json(&parameters.get(name).unwrap_or_default(), 0)?,
                );
            }
            let key = Json::Object(key).to_string();
            if indexes.insert(key.clone(), index).is_some() {
                return Err(Failure::new("", format!("two parameter sets have the same merge key, {key:.300}")));
            }
        }
        Ok(indexes)
    }
}
