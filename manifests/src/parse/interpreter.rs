//! The interface between the planner and a dialect that lowers another tool's documents into child Apps.

use std::sync::Arc;

use muster_object::{ObjectKey, kinds::parse_group};
use serde_json::Value;

use super::{lowering::LoweringContext, reader::DocumentReader};
use crate::{
    InterpretedTool,
    model::{Object, child::ChildSpec},
};

/// Lowers a document for the context's clusters. Returns `None` after reporting why it cannot.
pub(crate) type LowerChildFn = fn(&mut LoweringContext, Value) -> Option<ChildSpec>;

/// A kind whose documents become child Apps.
pub(crate) struct ChildKind {
    pub group: &'static str,
    pub kind: &'static str,
    /// Whether it is lowered only once the other kinds are stable, because a build with incomplete inputs is costly.
    pub is_deferred: bool,
    /// Whether it generates documents, one of which may have its name.
    pub is_generator: bool,
    pub lower: LowerChildFn,
}

/// What becomes of a document in an interpreted output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DocumentRole {
    /// It is an ordinary object.
    Deployed,
    /// It is lowered into a child App, or lowerings look it up.
    Interpreted,
    /// It is neither deployed nor read, like the tool's own controllers.
    Omitted,
}

/// Reads the objects of one tool.
pub(crate) trait Interpreter: Sync {
    /// The entry of an App's `interpret` that turns it on.
    fn get_tool(&self) -> InterpretedTool;

    /// Returns the role of `document`, in which variables have been substituted. It may report a warning.
    fn classify_document(&self, reader: &mut DocumentReader, document: &Value) -> DocumentRole;

    /// The kinds that become child Apps.
    fn list_child_kinds(&self) -> &'static [ChildKind];
}

/// Removes `disabled_events` from the Helm hook annotation of `document`. Returns `None` if no event remains.
fn remove_hook_events(document: &mut Value, disabled_events: &[String]) -> Option<()> {
    if !disabled_events.is_empty()
        && let Some(Value::String(annotation)) = document.pointer_mut("/metadata/annotations/helm.sh~1hook")
    {
        let is_enabled = |event: &&str| !disabled_events.contains(&event.trim().to_lowercase());
        *annotation = Vec::from_iter(annotation.split(',').filter(is_enabled)).join(",");
        return (!annotation.is_empty()).then_some(());
    }
    Some(())
}

impl DocumentReader<'_> {
    /// Records `document` for the planner if one of its App's interpreters reads it. Returns it if it is to be deployed.
    pub(super) fn interpret_document(&mut self, mut document: Value) -> Option<Value> {
        let Some(context) = self.output_context() else { return Some(document) };
        context.common_metadata.apply_to(&mut document);
        remove_hook_events(&mut document, &context.disabled_hook_events)?;
        let tools = context.interpreted_tools;
        let role = (self.get_dialects().interpreters.iter())
            .filter(|interpreter| tools.contains(interpreter.get_tool()))
            .map(|interpreter| interpreter.classify_document(self, &document))
            .find(|role| *role != DocumentRole::Deployed);
        match role {
            None => return Some(document),
            Some(DocumentRole::Interpreted) => {
                self.check_identity_is_known(&document)?;
                self.check_identity(&document)?;
                let namespace = self.namespace_or_default();
                document["metadata"]["namespace"] = namespace.into();
                let key = ObjectKey::new(parse_group(&self.api_version), &self.kind, namespace, &self.name);
                self.add_interpreted_document(Arc::new(Object::new(key, self.location.clone(), &document, None)));
            }
            Some(_) => {}
        }
        None
    }
}
