//! Compares several renders of a chart, and replaces what differs by placeholders. No I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
};

use muster_manifests::{BuildError, yaml};
use muster_object::{
    Digest,
    generated::{self, GeneratedValues, Segment, Template, ValueId, ValueKind, ValueSpec, Values},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    classification::{self, Context, Variable},
    fields::{self, Field, UnsupportedField},
    inference::{self, Part, Samples, transpose},
};
use crate::build::RenderedFiles;

/// A variable that is shorter suggests others that have agreed by chance in a few renders.
const MIN_CERTAIN_LENGTH: usize = 4;

/// The objects of one render, with the index of each one's file.
type Objects = Vec<(usize, Value)>;

/// The result of comparing renders.
pub struct Analysis {
    /// The first render, in which the files that differ are rewritten with placeholders.
    pub files: RenderedFiles,
    pub extractor: Extractor,
    /// More renders could find more variables, or move a boundary.
    pub is_uncertain: bool,
}

/// Reads the generated values from a further render.
#[derive(Default, Serialize, Deserialize)]
pub struct Extractor {
    /// The object's index, the JSON Pointer and the text with placeholders.
    templates: Vec<(usize, String, String)>,
    /// The values that it returns.
    ids: Vec<ValueId>,
    /// The identity of the object at each index.
    #[serde(default)]
    identities: Vec<String>,
}

impl Extractor {
    /// Whether the chart has no value to generate.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Whether `other` differs from `sample`, one of the analyzed renders, only in generated values.
    pub fn explains_difference(&self, sample: &RenderedFiles, other: &RenderedFiles) -> bool {
        let parse_without_values = |render| {
            let mut objects = align_objects(parse_objects(render).ok()?, &self.identities);
            for (index, pointer, _) in &self.templates {
                objects.get_mut(*index)?.1.pointer_mut(pointer)?.take();
            }
            Some(objects)
        };
        self.extract(other).is_some() && parse_without_values(sample) == parse_without_values(other)
    }

    /// Returns `None` if `render` does not have the structure that the analysis found.
    pub fn extract(&self, render: &RenderedFiles) -> Option<Values> {
        let objects = align_objects(parse_objects(render).ok()?, &self.identities);
        let mut values = Values::new();
        let mut templates: Vec<_> = (self.templates.iter())
            .map(|(index, pointer, text)| {
                Some((Template::parse(text)?, objects.get(*index)?.1.pointer(pointer)?.as_str()?))
            })
            .collect::<Option<_>>()?;
        // A field that is one value is unambiguous, and the others need only confirm it.
        templates.sort_by_key(|(template, _)| !template.is_single_value());
        for (template, text) in templates {
            match template.fill(&|id| values.get(id).cloned().ok_or(())) {
                Ok(filled) if filled == text => {}
                Ok(_) => return None,
                Err(()) => {
                    let found = template.extract(text)?;
                    found.iter().all(|(id, value)| values.get(id).is_none_or(|known| known == value)).then_some(())?;
                    values.extend(found);
                }
            }
        }
        self.ids.iter().map(|id| values.remove_entry(id)).collect()
    }
}

/// Flattens lists, so that each object can have its own annotation.
pub fn parse_objects(files: &RenderedFiles) -> Result<Objects, BuildError> {
    let mut objects = Objects::new();
    for (index, (name, text)) in files.iter().enumerate() {
        let documents = yaml::from_slice(text.as_bytes())
            .map_err(|error| BuildError::from_invalid_input(error).in_file(name.clone()))?;
        for mut document in documents.into_iter().filter(Value::is_object) {
            let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
            match document.get_mut("items").filter(|_| is_list) {
                Some(Value::Array(items)) => objects.extend(items.drain(..).map(|item| (index, item))),
                _ => objects.push((index, document)),
            }
        }
    }
    Ok(objects)
}

fn format_identity((file_index, object): &(usize, Value)) -> String {
    let metadata = &object["metadata"];
    format!("{file_index} {} {} {}", object["kind"], metadata["namespace"], metadata["name"])
}

/// Moves each object to the index of its identity in `identities`, since a template that ranges over `keys` prints
/// objects in random order. Those with generated names take the remaining indices, in their own order.
fn align_objects(objects: Objects, identities: &[String]) -> Objects {
    let mut indices = BTreeMap::<_, VecDeque<_>>::new();
    for (index, identity) in identities.iter().enumerate() {
        indices.entry(identity).or_default().push_back(index);
    }
    let mut slots = vec![None; identities.len()];
    let mut unmatched = VecDeque::new();
    for object in objects {
        match indices.get_mut(&format_identity(&object)).and_then(VecDeque::pop_front) {
            Some(index) => slots[index] = Some(object),
            None => unmatched.push_back(object),
        }
    }
    let mut aligned: Objects = slots.into_iter().filter_map(|slot| slot.or_else(|| unmatched.pop_front())).collect();
    aligned.extend(unmatched);
    aligned
}

/// Names the field at `pointer` in `object`, for people.
pub fn describe_field(object: &Value, pointer: &str) -> String {
    let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|field| field.as_str().unwrap_or_default());
    format!("{kind} {name} {pointer}")
}

/// Compares `renders`. `values` are the build's values documents, and `generator` is its key.
pub fn analyze(renders: &[RenderedFiles], values: &[Value], generator: Digest) -> Result<Analysis, BuildError> {
    let parsed = renders.iter().map(parse_objects).collect::<Result<Vec<_>, _>>()?;
    let identities: Vec<_> = parsed[0].iter().map(format_identity).collect();
    let parsed: Vec<_> = parsed.into_iter().map(|objects| align_objects(objects, &identities)).collect();
    let rows: Vec<Vec<_>> = parsed.iter().map(|objects| objects.iter().map(|(_, object)| object).collect()).collect();
    let columns = transpose(&rows)
        .ok_or_else(|| BuildError::from_invalid_input("the chart renders a different number of objects each time"))?;
    let to_error = |index: usize, UnsupportedField { pointer, cause }| {
        let field = describe_field(columns[index][0], &pointer);
        let message = format!("{field} differs in each render, and {cause}; set it in the chart's values");
        BuildError::InvalidInput(message).in_file(renders[0][parsed[0][index].0].0.clone())
    };
    let mut fields = Vec::new();
    let mut objects = Vec::new();
    for (index, samples) in columns.iter().enumerate() {
        objects.push(fields::collect_fields(index, "", samples, &mut fields).map_err(|error| to_error(index, error))?);
    }
    fields::refine_fields(&mut fields);
    for field in &fields {
        field.check_variables().map_err(|error| to_error(field.object_index, error))?;
    }

    let name_suffixes = choose_name_suffixes(&fields, &objects, |index| &renders[0][parsed[0][index].0].0);
    for field in fields.iter().filter(|field| field.pointer == "/metadata/name") {
        write_field(&mut objects, field, &|samples| Segment::Literal(name_suffixes[samples].clone()));
    }
    let variables = list_variables(&fields, &objects, &name_suffixes);
    let to_segment = |samples: &Samples| match variables.iter().find(|variable| variable.samples == *samples) {
        Some(variable) => Segment::Value(variable.id.clone()),
        None => Segment::Literal(name_suffixes[samples].clone()),
    };
    let mut extractor = Extractor { identities, ..Extractor::default() };
    for field in &fields {
        write_field(&mut objects, field, &to_segment);
        let to_any_value = |samples: &Samples| match to_segment(samples) {
            Segment::Literal(suffix) => Segment::Value(ValueId::from_location(&suffix)),
            value => value,
        };
        let template = build_template(&field.parts, &to_any_value).to_string();
        extractor.templates.push((field.object_index, field.pointer.clone(), template));
    }
    let specs = classification::classify(&Context { objects: &objects, variables: &variables, values, generator });
    let is_rendered = |(_, spec): &(&ValueId, &ValueSpec)| !matches!(spec.kind, ValueKind::Checksum { .. });
    extractor.ids = specs.iter().filter(is_rendered).map(|(id, _)| id.clone()).collect();
    if let (Some(field), false) = (fields.first(), renders.iter().all(|render| extractor.extract(render).is_some())) {
        let cause = "the chart's generated values cannot be separated";
        return Err(to_error(field.object_index, UnsupportedField { pointer: field.pointer.clone(), cause }));
    }

    let mut files = renders[0].clone();
    for (file_index, (_, text)) in files.iter_mut().enumerate() {
        let indices = (0..objects.len()).filter(|index| parsed[0][*index].0 == file_index);
        if indices.clone().any(|index| columns[index].iter().any(|sample| **sample != objects[index])) {
            let documents = indices.map(|index| yaml::to_string(&annotate_object(&objects[index], &specs, generator)));
            *text = documents.collect::<Vec<_>>().join("---\n");
        }
    }
    let is_uncertain = variables.iter().any(|variable| variable.samples[0].len() < MIN_CERTAIN_LENGTH)
        || fields.iter().any(|field| inference::has_boundary_within_word(&field.parts));
    Ok(Analysis { files, extractor, is_uncertain })
}

/// An object's identity must be in the plan, so each variable in a name becomes a constant. That of a Job or Pod follows
/// its content, since the suffix is there to run it again.
fn choose_name_suffixes<'a>(
    fields: &[Field],
    objects: &[Value],
    get_file_name: impl Fn(usize) -> &'a String,
) -> BTreeMap<Samples, String> {
    let mut suffixes = BTreeMap::new();
    for field in fields.iter().filter(|field| field.pointer == "/metadata/name") {
        let object = &objects[field.object_index];
        let content =
            if object["kind"] == "Job" || object["kind"] == "Pod" { object["spec"].to_string() } else { String::new() };
        let literal_name = build_template(&field.parts, &|_| Segment::Literal("*".into())).to_string();
        for (index, samples) in inference::list_variables(&field.parts).into_iter().enumerate() {
            let digest =
                Digest::hash_parts([get_file_name(field.object_index), &literal_name, &content, &index.to_string()]);
            let taken_count = suffixes.values().filter(|(other, _)| *other == digest).count();
            let text = Digest::hash_parts([digest.to_string(), taken_count.to_string()]).to_string();
            suffixes.entry(samples.clone()).or_insert((digest, text[..samples[0].len().clamp(1, 16)].to_owned()));
        }
    }
    suffixes.into_iter().map(|(samples, (_, suffix))| (samples, suffix)).collect()
}

/// Returns the variables, each named after its first field. Fields of Secrets come first, and of those the whole ones.
fn list_variables(fields: &[Field], objects: &[Value], name_suffixes: &BTreeMap<Samples, String>) -> Vec<Variable> {
    let mut fields: Vec<_> = fields.iter().collect();
    fields.sort_by_cached_key(|field| {
        let object = &objects[field.object_index];
        let is_whole = build_template(&field.parts, &|_| Segment::Value(ValueId::from_location(""))).is_single_value();
        (object["kind"] != "Secret", !is_whole, describe_field(object, &field.pointer))
    });
    let mut variables = Vec::<Variable>::new();
    for field in fields {
        let object = &objects[field.object_index];
        let occurrences = inference::list_variables(&field.parts).into_iter().enumerate();
        for (ordinal, samples) in occurrences.filter(|(_, samples)| !name_suffixes.contains_key(*samples)) {
            let location = (field.object_index, field.pointer.clone());
            if let Some(variable) = variables.iter_mut().find(|variable| variable.samples == *samples) {
                variable.fields.push(location);
                continue;
            }
            let field_name = describe_field(object, &field.pointer);
            let name = if ordinal == 0 { field_name } else { format!("{field_name} #{}", ordinal + 1) };
            let mut id = ValueId::from_location(&name);
            // Objects of one kind and name can be in several namespaces or groups.
            while variables.iter().any(|variable| variable.id == id) {
                id = ValueId::from_location(&id.to_placeholder());
            }
            variables.push(Variable { id, name, samples: samples.clone(), fields: vec![location] });
        }
    }
    variables
}

fn build_template(parts: &[Part], to_segment: &dyn Fn(&Samples) -> Segment) -> Template {
    let segments = parts.iter().map(|part| match part {
        Part::Literal(text) => Segment::Literal(text.clone()),
        Part::Variable(samples) => to_segment(samples),
        Part::Base64(inner) => Segment::Base64(build_template(inner, to_segment)),
    });
    segments.collect()
}

fn write_field(objects: &mut [Value], field: &Field, to_segment: &dyn Fn(&Samples) -> Segment) {
    let Ok(text) = build_template(&field.parts, to_segment).fill(&|id| Ok::<_, Infallible>(id.to_placeholder()));
    *objects[field.object_index].pointer_mut(&field.pointer).expect("the field was found there") = text.into();
}

/// Adds the specs of the object's placeholders, if it has any.
fn annotate_object(object: &Value, specs: &BTreeMap<ValueId, ValueSpec>, generator: Digest) -> Value {
    let templates = generated::list_templates(object);
    let ids = templates.iter().flat_map(|(_, template)| template.list_ids());
    let values: BTreeMap<_, _> = ids.filter_map(|id| Some((id.clone(), specs.get(id)?.clone()))).collect();
    let mut object = object.clone();
    if !values.is_empty() && object["metadata"].is_object() && !object["metadata"]["annotations"].is_array() {
        let json = serde_json::to_string(&GeneratedValues { generator, values }).expect("its keys are strings");
        let annotations = &mut object["metadata"]["annotations"];
        if annotations.is_null() || annotations.is_object() {
            annotations[generated::ANNOTATION] = json.into();
        }
    }
    object
}
