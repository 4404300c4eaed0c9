//! The interface between the parser and a dialect.

use serde_json::Value;

use super::{
    interpreter::{ChildKind, Interpreter},
    reader::DocumentReader,
};
use crate::model::{Marker, Object, Placement};

/// Lowers a document into the model through its reader. Returns `None` after reporting why it cannot.
pub(crate) type LowerFn = fn(&mut DocumentReader, Value) -> Option<()>;

/// A kind that muster interprets, and never sends to clusters.
pub(crate) struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub lower: LowerFn,
    pub schema: fn(&mut schemars::SchemaGenerator) -> schemars::Schema,
}

/// A family of API groups whose documents lower into the model.
pub(crate) trait Dialect: Sync {
    /// The API group that the dialect reserves, with its subgroups. No document in them is sent to clusters.
    fn get_api_domain(&self) -> &'static str;

    /// The kinds with a fixed `apiVersion` and `kind`.
    fn list_kinds(&self) -> &'static [Kind];

    /// Returns the lowering for the reader's document, whose API group is `group`, if its kind is not a fixed one.
    fn find_dynamic_kind(&self, _reader: &mut DocumentReader, _group: &str) -> Option<LowerFn> {
        None
    }

    /// Returns the intended `apiVersion` if `group` and `kind` look like a misspelled dynamic kind.
    fn suggest_api_version(&self, _group: &str, _kind: &str) -> Option<&'static str> {
        None
    }

    /// Returns the warning for a kind that the dialect knows and skips.
    fn describe_skipped_kind(&self, _kind: &str) -> Option<&'static str> {
        None
    }

    /// Returns the placement of a plain object, if the dialect does not leave it to propagation policies.
    fn infer_placement(&self, _object: &Object) -> Option<Placement> {
        None
    }

    /// The labels and annotations that set sync options.
    fn list_markers(&self) -> &'static [Marker] {
        &[]
    }
}

/// The dialects that a file is parsed with, in order of precedence.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialects {
    /// Those that are read in any file.
    pub native: &'static [&'static dyn Dialect],
    /// Those that are read only in the output of an App with `interpret`.
    pub interpreters: &'static [&'static dyn Interpreter],
}

impl Dialects {
    /// Yields the dialects in the order in which they are tried.
    pub fn iter(self) -> impl Iterator<Item = &'static dyn Dialect> {
        self.native.iter().copied()
    }

    /// The fixed kinds of every dialect.
    pub fn list_kinds(self) -> impl Iterator<Item = &'static Kind> {
        self.iter().flat_map(|dialect| dialect.list_kinds())
    }

    /// The kinds that any interpreter lowers into child Apps.
    pub fn list_child_kinds(self) -> impl Iterator<Item = &'static ChildKind> {
        self.interpreters.iter().flat_map(|interpreter| interpreter.list_child_kinds())
    }

    /// Whether `group` is a dialect's API domain or a subgroup of it.
    pub fn is_reserved_group(self, group: &str) -> bool {
        self.iter().any(|dialect| crate::model::dns::is_in_domain(group, dialect.get_api_domain()))
    }
}
