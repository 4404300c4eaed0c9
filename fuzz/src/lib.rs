//! Invariants that must hold for any input to muster's own parsers.
//!
//! A [`Target`] panics when one is violated. `tests/seeded.rs` runs each on a fixed series of mutated seeds, and
//! `fuzz/run` gives the same targets and seeds to libFuzzer.

mod go_template;
mod manifests;
mod mutate;
mod protocol;
mod scalars;
pub mod sops;
mod variables;

use std::path::Path;

pub use mutate::Mutator;

/// A parser under test, with its invariants and seeds.
pub struct Target {
    /// The name that `fuzz/run` takes.
    pub name: &'static str,
    /// Checks the invariants. Returns whether the input was accepted, which shows that mutations get past validation.
    pub check: fn(&[u8]) -> bool,
    /// Returns valid inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every fuzz target.
pub const TARGETS: [Target; 11] = [
    Target { name: "yaml", check: manifests::check_yaml, seeds: manifests::list_seeds },
    Target { name: "plan", check: manifests::check_plan, seeds: manifests::list_seeds },
    Target { name: "sops", check: sops::check, seeds: sops::list_seeds },
    Target { name: "quantity", check: scalars::check_quantity, seeds: scalars::list_quantity_seeds },
    Target { name: "image", check: scalars::check_image, seeds: scalars::list_image_seeds },
    Target { name: "expression", check: scalars::check_expression, seeds: scalars::list_expression_seeds },
    Target { name: "variables", check: variables::check, seeds: variables::list_seeds },
    Target { name: "go_template", check: go_template::check, seeds: go_template::list_seeds },
    Target { name: "token", check: protocol::check_token, seeds: protocol::list_token_seeds },
    Target { name: "bundle", check: protocol::check_bundle, seeds: protocol::list_bundle_seeds },
    Target { name: "report", check: protocol::check_report, seeds: protocol::list_report_seeds },
];

impl Target {
    /// Returns the target `name`. Panics if there is none.
    pub fn find_by_name(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
            panic!("the targets are {}", TARGETS.map(|target| target.name).join(", "));
        })
    }
}

/// Reads the files of `directory`, which is relative to the workspace root, sorted by name.
fn read_files(directory: &str) -> Vec<Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory);
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().filter(|path| path.is_file()).map(|path| std::fs::read(path).unwrap()).collect()
}
