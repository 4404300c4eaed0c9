//! Flux's and Argo CD's repositories on real clusters.

mod approval;
mod listing;
mod secrets;
mod sync;
