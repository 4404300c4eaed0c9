//! The dialects. Each lowers its documents into the model, and no later stage knows which one a document used.
//!
//! To add one, implement [`Dialect`](crate::parse::Dialect) or [`Interpreter`](crate::parse::interpreter::Interpreter),
//! and list it in [`DIALECTS`].

mod argocd;
mod cluster;
mod flux;
mod json_schema;
mod karmada;
mod kubefed;
mod muster;

use crate::parse::Dialects;
pub use json_schema::{build_repository_schema, list_kind_schemas};

pub(crate) const DIALECTS: Dialects = Dialects {
    native: &[&muster::Muster, &karmada::Karmada, &kubefed::KubeFed],
    interpreters: &[&flux::Flux, &argocd::ArgoCd],
};
