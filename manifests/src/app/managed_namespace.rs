//! Adds the Namespace whose metadata a child App manages to that App's output.

use std::sync::Arc;

use super::{AppOutput, BuildTool, OutputCache, outputs::OutputFileKey};
use crate::{
    ContentId,
    dialect::DIALECTS,
    json,
    model::{Item, KindRegistry, child::MANAGED_NAMESPACE_FILE},
    parse::{OutputContext, ParsedFile},
};

impl OutputCache {
    /// Adds each spec's managed Namespace to its build, unless that declares the Namespace itself.
    pub(super) fn add_managed_namespaces(&mut self, output: &mut AppOutput, kind_registry: &KindRegistry) {
        for build_output in &mut output.build_outputs {
            let Some(spec) = &build_output.spec else { continue };
            let (Some(namespace), Some(build)) = (&spec.managed_namespace, &spec.build) else { continue };
            let name = json::get_string(namespace, "/metadata/name");
            let mut items = build_output.files.iter().flat_map(|(_, file)| &file.items);
            if items.any(|declared| {
                matches!(&declared.item, Item::Object(object) if object.is_namespace() && object.key.name() == name)
            }) {
                continue;
            }
            let bytes = crate::yaml::to_string(namespace).into_bytes();
            let context = OutputContext::new(build, BuildTool::Kustomize);
            let key = OutputFileKey {
                path: MANAGED_NAMESPACE_FILE.into(),
                id: ContentId::from_bytes(&bytes),
                context,
                inputs_id: None,
            };
            let file = self.parsed.entry(key.clone()).or_insert_with(|| {
                Arc::new(ParsedFile::parse_with_own_budget(|budget| {
                    ParsedFile::from_bytes(DIALECTS, &key.path, bytes, Some(&key.context), kind_registry, budget)
                }))
            });
            build_output.files = build_output.files.iter().cloned().chain([(key, file.clone())]).collect();
        }
    }
}
