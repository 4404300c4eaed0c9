//! The input files of one output, and the objects that they declare, with the names that Kustomize gives those.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use muster_object::pod::iter_items;
use serde_json::Value;

use super::documents::DocumentCache;
use crate::{
    ContentId, HashMap, HashSet, InputTree, InputTreeFile, KUSTOMIZATION_FILES, TraceableInputs,
    diagnostics::location::{SourceLocation, SourceText},
    files::path_globs::join_normalized,
    json, limits, yaml,
};

/// A base can be included along exponentially many paths.
const MAX_VISIT_COUNT: usize = 10_000;
/// The length of the content hash that a generator appends to a name, with its dash.
const HASH_SUFFIX_LENGTH: usize = 11;

/// A file's path and content id.
type FileKey = (Arc<str>, ContentId);

/// Loads the inputs of several outputs, which share the text of each common file.
#[derive(Default)]
pub(crate) struct InputLoader(Mutex<HashMap<FileKey, Arc<SourceText>>>);

impl InputLoader {
    /// Reads the files of `inputs` at once, since their repository may be gone when a location is traced.
    pub fn load_inputs(&self, inputs: &TraceableInputs) -> LoadedInputs {
        let InputTree { directory, files, children } = (inputs.list)();
        let files = files.into_iter().filter_map(|(path, file)| Some((path, (self.load_file(&file)?, file.is_data))));
        LoadedInputs { directory, files: files.collect(), children, index: OnceLock::new() }
    }

    fn load_file(&self, input: &InputTreeFile) -> Option<Arc<SourceText>> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (input.file.path.clone(), input.file.id);
        if let Some(source) = lock().get(&key) {
            return Some(source.clone());
        }
        let source = SourceText::new(input.file.path.clone(), &yaml::decode(&(input.load)().ok()?).ok()?);
        Some(lock().entry(key).or_insert(source).clone())
    }
}

/// An [`InputTree`] with its files' text.
pub(crate) struct LoadedInputs {
    directory: String,
    /// By path, each with [`InputTreeFile::is_data`].
    files: BTreeMap<String, (Arc<SourceText>, bool)>,
    children: BTreeMap<String, Vec<(String, String)>>,
    /// The objects by kind. It is built for the first location that is traced.
    index: OnceLock<HashMap<String, Vec<IndexedObject>>>,
}

/// A kustomization that applies to an object, or the part of an App that has the same fields.
#[derive(Clone)]
pub(super) struct Scope {
    pub location: SourceLocation,
    /// The directory from which its paths start. `None` for an App.
    pub directory: Option<String>,
}

/// One inclusion of a document, or of a generator's entry.
pub(super) struct IndexedObject {
    pub location: SourceLocation,
    pub is_generated: bool,
    pub kind: String,
    /// Its name as written, and then after each prefix or suffix.
    pub names: Vec<String>,
    /// Its namespace as written, and then after each change.
    pub namespaces: Vec<String>,
    /// From the innermost to the outermost.
    pub scopes: Vec<Scope>,
}

impl IndexedObject {
    fn new(location: SourceLocation, kind: &str, metadata: &Value, is_generated: bool) -> Self {
        let [names, namespaces] =
            ["/name", "/namespace"].map(|field| vec![json::get_string(metadata, field).to_owned()]);
        Self { location, is_generated, kind: kind.to_owned(), names, namespaces, scopes: Vec::new() }
    }

    /// Whether it has `name` at any step of the build.
    pub fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    fn get_final_name(&self) -> &str {
        self.names.last().map_or("", String::as_str)
    }

    fn has_final_name(&self, name: &str) -> bool {
        name.strip_prefix(self.get_final_name()).is_some_and(|rest| {
            rest.is_empty() || (self.is_generated && rest.len() == HASH_SUFFIX_LENGTH && rest.starts_with('-'))
        })
    }
}

/// The entries of `kustomization`, which is at `location`, that generate objects of `kind`.
pub(super) fn list_generators<'a>(
    location: &SourceLocation,
    kustomization: &'a Value,
    kind: &str,
) -> Vec<(SourceLocation, &'a Value)> {
    let field = match kind {
        "ConfigMap" => "configMapGenerator",
        "Secret" => "secretGenerator",
        _ => return Vec::new(),
    };
    let entries = iter_items(&kustomization[field]).enumerate();
    entries.map(|(index, entry)| (location.join(format!("{field}/{index}")), entry)).collect()
}

/// Returns how many scalars `declared` has, and how many of them `output` has too.
fn count_shared_scalars(declared: &Value, output: &Value) -> (usize, usize) {
    let add = |a: (usize, usize), b: (usize, usize)| (a.0 + b.0, a.1 + b.1);
    match declared {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| count_shared_scalars(value, &output[key])).fold((0, 0), add)
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| count_shared_scalars(item, &output[index])).fold((0, 0), add)
        }
        _ => (1, usize::from(declared == output)),
    }
}

impl LoadedInputs {
    /// The file that `reference` names from `directory`.
    pub(super) fn find_file(&self, directory: &str, reference: &str) -> Option<&Arc<SourceText>> {
        self.files.get(&join_normalized(directory, reference)).map(|(source, _)| source)
    }

    /// Finds the input from which the document `output` was built.
    pub(super) fn find_object(&self, output: &Value, documents: &mut DocumentCache) -> Option<&IndexedObject> {
        let index = self.index.get_or_init(|| Indexer::build_index(self, documents));
        let same_kind = index.get(json::get_string(output, "/kind"))?;
        let name = json::get_string(output, "/metadata/name");
        let namespace = json::get_string(output, "/metadata/namespace");
        let mut candidates: Vec<_> = same_kind.iter().filter(|object| object.has_final_name(name)).collect();
        if let [only] = candidates[..] {
            return Some(only);
        }
        // An App's prefix, a transformer in a file of its own or a patch can change a name too.
        let is_renamed = candidates.is_empty();
        if is_renamed {
            candidates.extend(same_kind.iter().filter(|object| name.contains(object.get_final_name())));
        }
        let ranked = candidates.into_iter().filter_map(|object| {
            let declared = documents.read_value(&object.location)?;
            let (total_count, shared_count) = count_shared_scalars(&declared, output);
            let has_namespace = object.namespaces.last().is_some_and(|last| last == namespace);
            let rank = (object.get_final_name().len(), has_namespace, shared_count * 1000 / total_count.max(1));
            // Without this bound, a chart's object could pass for a document whose name is a part of its own.
            (!is_renamed || object.is_generated || shared_count * 2 >= total_count).then_some((rank, object))
        });
        ranked.max_by_key(|(rank, _)| *rank).map(|(_, object)| object)
    }
}

/// Follows the kustomizations of one build.
struct Indexer<'a> {
    inputs: &'a LoadedInputs,
    documents: &'a mut DocumentCache,
    visited_files: HashSet<String>,
    visit_count: usize,
}

impl<'a> Indexer<'a> {
    fn build_index(inputs: &'a LoadedInputs, documents: &'a mut DocumentCache) -> HashMap<String, Vec<IndexedObject>> {
        let mut indexer = Self { inputs, documents, visited_files: HashSet::default(), visit_count: 0 };
        let mut objects = Vec::new();
        indexer.visit_directory(&inputs.directory, &mut objects, 0);
        // No file lists the resources of a generated kustomization, or of a plain directory with patches.
        for (path, (_, is_data)) in &inputs.files {
            if !is_data && !indexer.visited_files.contains(path) {
                indexer.visit_file(path.clone(), &mut objects);
            }
        }
        let mut index = HashMap::<_, Vec<_>>::default();
        for object in objects {
            index.entry(object.kind.clone()).or_default().push(object);
        }
        index
    }

    fn visit_file(&mut self, path: String, objects: &mut Vec<IndexedObject>) {
        let Some((source, _)) = self.inputs.files.get(&path) else { return };
        self.visited_files.insert(path);
        for (location, value) in self.documents.parse_file(source) {
            let mut add_object = |location, value: &Value| {
                objects.push(IndexedObject::new(location, json::get_string(value, "/kind"), &value["metadata"], false));
            };
            if json::get_string(&value, "/kind").ends_with("List") && value["items"].is_array() {
                for (index, item) in iter_items(&value["items"]).enumerate() {
                    add_object(location.join(format!("items/{index}")), item);
                }
            } else {
                add_object(location, &value);
            }
        }
    }

    /// Adds the objects of the kustomization in `directory`, and applies it to all `objects`, as a component is applied.
    fn visit_directory(&mut self, directory: &str, objects: &mut Vec<IndexedObject>, depth: usize) {
        self.visit_count += 1;
        if depth >= limits::MAX_DEPTH || self.visit_count > MAX_VISIT_COUNT {
            return;
        }
        let inputs = self.inputs;
        let source = KUSTOMIZATION_FILES.iter().find_map(|name| inputs.find_file(directory, name));
        let parsed = source.and_then(|source| self.documents.parse_file(source).into_iter().next());
        let kustomization = parsed.as_ref().map_or(&Value::Null, |(_, value)| value);
        let list_references = |field: &str| iter_items(&kustomization[field]).filter_map(Value::as_str);
        for reference in list_references("resources").chain(list_references("bases")) {
            self.visit_file(join_normalized(directory, reference), objects);
        }
        let (mut components, bases): (Vec<_>, Vec<_>) =
            inputs.children.get(directory).into_iter().flatten().partition(|(_, child)| self.is_component(child));
        for (_, base) in bases {
            let mut base_objects = Vec::new();
            self.visit_directory(base, &mut base_objects, depth + 1);
            objects.append(&mut base_objects);
        }
        if let Some((location, _)) = &parsed {
            for kind in ["ConfigMap", "Secret"] {
                let entries = list_generators(location, kustomization, kind).into_iter();
                let created =
                    entries.filter(|(_, entry)| !matches!(entry["behavior"].as_str(), Some("merge" | "replace")));
                objects.extend(created.map(|(location, entry)| IndexedObject::new(location, kind, entry, true)));
            }
        }
        components.sort_by_key(|(reference, _)| {
            list_references("components").position(|listed| listed == reference).unwrap_or(usize::MAX)
        });
        for (_, component) in components {
            self.visit_directory(component, objects, depth + 1);
        }
        let Some((location, _)) = &parsed else { return };
        let [prefix, suffix, namespace] =
            ["/namePrefix", "/nameSuffix", "/namespace"].map(|field| json::get_string(kustomization, field));
        for object in objects {
            let keeps_name = ["CustomResourceDefinition", "APIService", "Namespace"].contains(&&*object.kind);
            if !keeps_name && (prefix, suffix) != ("", "") {
                object.names.push(format!("{prefix}{}{suffix}", object.get_final_name()));
            }
            if !namespace.is_empty() {
                if object.kind == "Namespace" {
                    object.names.push(namespace.to_owned());
                }
                object.namespaces.push(namespace.to_owned());
            }
            object.scopes.push(Scope { location: location.clone(), directory: Some(directory.to_owned()) });
        }
    }

    fn is_component(&mut self, directory: &str) -> bool {
        let source = KUSTOMIZATION_FILES.iter().find_map(|name| self.inputs.find_file(directory, name));
        source.is_some_and(|source| {
            self.documents.parse_file(source).iter().any(|(_, value)| value["kind"] == "Component")
        })
    }
}
