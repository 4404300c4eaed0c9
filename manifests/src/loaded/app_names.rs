//! Finds Apps by the names that users type, and by their parents.

use muster_object::ObjectKey;

use super::LoadedModel;
use crate::app::AppStatus;

/// The most candidates that an [`AmbiguousAppName`] names.
const MAX_LISTED_NAMES: usize = 5;

/// A name without a namespace that several Apps have.
#[derive(Debug, thiserror::Error)]
#[error("{} Apps are named {name:?}; write one of {}", candidates.len(), candidates[..candidates.len().min(MAX_LISTED_NAMES)].join(", "))]
pub struct AmbiguousAppName {
    name: String,
    candidates: Vec<String>,
}

impl AppStatus {
    /// The key of the document that declares it.
    pub fn get_document_key(&self) -> &ObjectKey {
        &self.app.meta.key
    }
}

impl LoadedModel {
    /// Finds the App that satisfies `predicate` and is named `name`. The namespace may be left out if the rest is unique,
    /// and so may the kind that a child's name ends with.
    pub fn resolve_app_name(
        &self,
        name: &str,
        predicate: impl Fn(&AppStatus) -> bool,
    ) -> Result<Option<&AppStatus>, AmbiguousAppName> {
        let (namespace, short_name) =
            name.split_once('/').map_or((None, name), |(namespace, rest)| (Some(namespace), rest));
        let is_document = |app: &AppStatus| {
            let key = app.get_document_key();
            key.name() == short_name && namespace.is_none_or(|namespace| key.namespace() == namespace)
        };
        let rules: [&dyn Fn(&AppStatus) -> bool; 3] = [
            &|app| *app.name == *name,
            &|app| app.name.split_once('/').is_some_and(|(_, rest)| rest == name),
            &is_document,
        ];
        for rule in rules {
            match self.apps.iter().filter(|app| rule(app) && predicate(app)).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => return Ok(Some(only)),
                ref several => {
                    let candidates = several.iter().map(|app| app.name.to_string()).collect();
                    return Err(AmbiguousAppName { name: name.to_owned(), candidates });
                }
            }
        }
        Ok(None)
    }

    /// The child Apps that the output of the App `name` declares, sorted by name.
    pub fn iter_children<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a AppStatus> {
        self.apps.iter().filter(move |app| app.parents.iter().any(|parent| **parent == *name))
    }
}
