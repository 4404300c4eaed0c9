//! Chooses the tool for a directory and finds its files as Flux and Argo CD do. The tools run as for any App.
//!
//! | Module | Does |
//! |---|---|
//! | `flux` | Scans a directory that has no kustomization, and reads one as Flux does |
//! | `argocd` | Detects the tool, and lists a plain directory |
//! | `source_overrides` | Applies Argo CD's `.argocd-source.yaml` |
//! | `edits` | Changes the root kustomization |

pub(super) mod argocd;
mod edits;
pub(super) mod flux;
pub(super) mod source_overrides;
