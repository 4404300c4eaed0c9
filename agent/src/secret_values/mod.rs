//! Reads the values that manifests take from Secrets in the cluster, and fills them in.
//!
//! The live Secret is read, as Flux does, whether the agent has decrypted it or someone else has created it.

mod cache;
mod table;

pub use table::SecretValueTable;
