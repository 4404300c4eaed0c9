//! `muster schema`: prints JSON Schemas for editors.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::{Outcome, format_count, print_json};

/// The arguments of `muster schema`.
#[derive(clap::Args)]
pub struct Schema {
    /// Only this kind, such as Split; every wrapper is `Federated`
    #[arg(conflicts_with = "out")]
    kind: Option<String>,
    /// Write a file for each kind into this directory, and muster.json for them all
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Schema {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let mut schemas = muster_manifests::list_kind_schemas();
        schemas.push(("muster".to_owned(), muster_manifests::build_repository_schema()));
        if let Some(directory) = &self.out {
            let write = |(name, schema): &(String, _)| {
                fs::write(directory.join(format!("{name}.json")), format!("{schema:#}\n"))
            };
            fs::create_dir_all(directory)
                .and_then(|()| schemas.iter().try_for_each(write))
                .with_context(|| format!("cannot write to {}", directory.display()))?;
            eprintln!("wrote {} to {}", format_count(schemas.len(), "file"), directory.display());
            return Ok(Outcome::Success);
        }
        let kind = self.kind.as_deref().unwrap_or("muster").to_lowercase();
        let matching =
            schemas.iter().find(|(name, _)| *name == kind || (name == "federated" && kind.starts_with(name)));
        let list_names = || schemas.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
        print_json(
            output,
            &matching.with_context(|| format!("there is no schema {kind:?}; there are {}", list_names()))?.1,
        )?;
        Ok(Outcome::Success)
    }
}
