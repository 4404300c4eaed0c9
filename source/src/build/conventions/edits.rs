//! Applies [`KustomizeEdits`] to a copy of the root kustomization, as Flux's generator and `kustomize edit` do.

use std::collections::BTreeMap;

use muster_manifests::{BuildConventions, BuildError, KUSTOMIZATION_FILES, KustomizeEdits, yaml};
use serde_json::{Map, Value, json};

use crate::{
    build::{
        context::BuildContext,
        inputs::BuildInputs,
        kustomize,
        references::{collect_references, fold_case},
        remote_paths::{RemotePath, is_remote},
    },
    entry::{Node, join_path},
};

const FIELD_NAMES: &str = "apiVersion kind metadata openapi namePrefix nameSuffix namespace commonLabels labels \
    commonAnnotations patchesStrategicMerge patchesJson6902 patches images imageTags replacements replicas vars \
    sortOptions resources components crds bases configMapGenerator secretGenerator helmGlobals helmCharts \
    helmChartInflationGenerator generatorOptions configurations generators transformers validators buildMetadata";

/// The field of a kustomization for which Kustomize takes `name`.
pub(super) fn find_field_name(name: &str) -> Option<&'static str> {
    let folded_name = fold_case(name);
    FIELD_NAMES.split(' ').find(|known| known.eq_ignore_ascii_case(&folded_name))
}

/// The kustomization at a build's path.
pub(super) struct RootKustomization {
    file_name: &'static str,
    canonical_path: String,
    /// Known fields have their standard spelling, and none is null.
    pub fields: Map<String, Value>,
}

impl RootKustomization {
    /// Reads the file `file_name` of `directory`.
    pub fn read(context: &BuildContext, directory: &str, file_name: &'static str) -> Result<Self, BuildError> {
        let (canonical_path, node) = context.resolve_path(directory, file_name)?;
        let fields = match context.parse_yaml(&canonical_path, &node.handle)?.into_iter().next() {
            None | Some(Value::Null) => Map::new(),
            Some(Value::Object(fields)) => fields,
            Some(_) => {
                let error = BuildError::from_invalid_input("a kustomization must be a map");
                return Err(error.in_file(context.format_path(&canonical_path)));
            }
        };
        let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
        let fields = fields.map(|(name, value)| (find_field_name(&name).map_or(name, Into::into), value)).collect();
        Ok(Self { file_name, canonical_path, fields })
    }

    /// The kustomization that Flux generates for `resources` in `directory`.
    pub fn generate(directory: &str, resources: Vec<String>) -> Self {
        // Kustomize rejects a kustomization without any content.
        let field =
            if resources.is_empty() { ("namespace", json!("_placeholder")) } else { ("resources", json!(resources)) };
        let file_name = KUSTOMIZATION_FILES[0];
        Self {
            file_name,
            canonical_path: join_path(directory, file_name),
            fields: Map::from_iter([(field.0.into(), field.1)]),
        }
    }

    fn get_list(&mut self, name: &str) -> Result<&mut Vec<Value>, BuildError> {
        let list = self.fields.entry(name).or_insert_with(|| json!([])).as_array_mut();
        list.ok_or_else(|| BuildError::InvalidInput(format!("`{name}` must be a list")))
    }

    /// The entry of the list `list_name` for which `is_match` holds. If there is none, `default` is appended.
    fn get_entry(
        &mut self,
        list_name: &str,
        default: Value,
        is_match: impl Fn(&Value) -> bool,
    ) -> Result<&mut Value, BuildError> {
        let list = self.get_list(list_name)?;
        let index = list.iter().position(|entry| entry.is_object() && is_match(entry)).unwrap_or_else(|| {
            list.push(default);
            list.len() - 1
        });
        Ok(&mut list[index])
    }

    fn get_named_entry(&mut self, list_name: &str, name: &str) -> Result<&mut Value, BuildError> {
        self.get_entry(list_name, json!({"name": name}), |entry| entry["name"] == name)
    }

    /// Applies all of `edits` but their components.
    fn apply_edits(&mut self, edits: &KustomizeEdits) -> Result<(), BuildError> {
        let names =
            [("namespace", &edits.namespace), ("namePrefix", &edits.name_prefix), ("nameSuffix", &edits.name_suffix)];
        self.fields.extend(names.into_iter().filter_map(|(field, name)| Some((field.into(), name.clone()?.into()))));
        for patch in &edits.patches {
            self.get_list("patches")?.push(json!(patch));
        }
        for image in &edits.images {
            let entry = self.get_named_entry("images", &image.name)?;
            let image = json!(image);
            let is_set = |field: &&str| image[*field].as_str().is_some_and(|text| !text.is_empty());
            for fields in
                [&["newName"][..], &["newTag", "digest"]].into_iter().filter(|fields| fields.iter().any(is_set))
            {
                for field in fields {
                    entry[*field] = image[*field].clone();
                }
            }
        }
        for argument in &edits.image_arguments {
            self.set_image(argument)?;
        }
        if !edits.image_arguments.is_empty() {
            self.get_list("images")?.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
        }
        for (name, count) in &edits.replicas {
            self.get_named_entry("replicas", name)?["count"] = json!(count);
        }
        if !edits.labels.is_empty() {
            let labels = if edits.labels_skip_selectors {
                let default = json!({"includeTemplates": edits.labels_include_templates});
                let is_match = |entry: &Value| {
                    entry["includeSelectors"] != true
                        && (entry["includeTemplates"] == true) == edits.labels_include_templates
                };
                &mut self.get_entry("labels", default, is_match)?["pairs"]
            } else {
                self.fields.entry("commonLabels").or_insert(Value::Null)
            };
            add_pairs(labels, &edits.labels, edits.forces_labels, "forceCommonLabels")?;
        }
        if !edits.annotations.is_empty() {
            let annotations = self.fields.entry("commonAnnotations").or_insert(Value::Null);
            add_pairs(annotations, &edits.annotations, edits.forces_annotations, "forceCommonAnnotations")?;
        }
        if !edits.build_metadata.is_empty() {
            self.fields.insert("buildMetadata".into(), json!(edits.build_metadata));
        }
        Ok(())
    }

    /// Applies `argument`, which is `[NAME=]IMAGE[:TAG][@DIGEST]`. A `*` keeps that part of the existing entry.
    fn set_image(&mut self, argument: &str) -> Result<(), BuildError> {
        let (old_name, image) = argument.split_once('=').unwrap_or(("", argument));
        let (image, digest) = image.split_once('@').unwrap_or((image, ""));
        let (name, tag) = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((image, ""));
        if name == argument {
            return Err(BuildError::InvalidInput(format!("the image `{argument}` has no new name, tag or digest")));
        }
        let (name, new_name) = if old_name.is_empty() { (name, "") } else { (old_name, name) };
        let entry = self.get_named_entry("images", name)?;
        let mut replacement = json!({"name": name});
        for (field, text) in [("newName", new_name), ("newTag", tag), ("digest", digest)] {
            replacement[field] = if text == "*" { entry[field].take() } else { text.into() };
        }
        *entry = replacement;
        Ok(())
    }
}

/// Adds `pairs` to `map`. Replacing a key needs `is_forced`, which is the Application's field `force_field`.
fn add_pairs(
    map: &mut Value,
    pairs: &BTreeMap<String, String>,
    is_forced: bool,
    force_field: &str,
) -> Result<(), BuildError> {
    if !map.is_null() && !map.is_object() {
        return Err(BuildError::from_invalid_input("its labels and annotations must be maps"));
    }
    for (key, value) in pairs {
        if !is_forced && map.get(key).is_some() {
            return Err(BuildError::InvalidInput(format!("it sets `{key}` too; set `{force_field}` to replace that")));
        }
        map[key] = value.as_str().into();
    }
    Ok(())
}

/// Applies `edits` to `root`, and adds the result and all that it references to `build_inputs`.
pub(super) fn collect_inputs(
    context: &BuildContext,
    root: &mut RootKustomization,
    edits: &KustomizeEdits,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let directory = build_inputs.directory.clone();
    build_inputs.visited_paths.insert(directory.clone());
    // The App names these URLs, and may have less access than the kustomization's file.
    let mut references = Vec::new();
    collect_references(&json!({"components": edits.components, "patches": edits.patches}), &mut references)?;
    for (kind, reference) in references.iter().filter(|(_, reference)| is_remote(reference)) {
        if let Some(remote) = RemotePath::from_reference(*kind, reference) {
            context.file_system.mount_source(&remote.source, None)?;
        }
    }
    let is_present = |component: &str| match context.conventions {
        BuildConventions::Flux => context.resolve_path(&directory, component).is_ok(),
        _ => context.find_kustomization(&join_path(&directory, component)).is_some(),
    };
    let components = edits.components.iter().filter(|path| !edits.ignores_missing_components || is_present(path));
    let path = context.format_path(&root.canonical_path);
    let apply_all = || {
        for component in components {
            let list = root.get_list("components")?;
            // `kustomize edit add component` skips a duplicate, and Flux does not.
            if context.conventions == BuildConventions::Flux || !list.iter().any(|entry| entry == component) {
                list.push(component.as_str().into());
            }
        }
        root.apply_edits(edits)
    };
    apply_all().map_err(|error| error.in_file(path))?;
    let node = Node::from_content(yaml::to_string(&std::mem::take(&mut root.fields).into()));
    kustomize::collect_file(context, &directory, root.file_name, (root.canonical_path.clone(), node), build_inputs, 0)
}
