//! Planning and the commands that need no cluster.

mod api_versions;
mod apps;
mod commands;
mod diagnostics;
mod diff;
mod dns;
mod formats;
mod immutable_fields;
mod interpret;
mod karmada;
mod karmada_overrides;
mod kubefed;
mod limits;
mod list_duplicates;
mod live;
mod native;
mod properties;
mod real_files;
mod removal_prediction;
mod rollouts;
mod support;
mod validation;
