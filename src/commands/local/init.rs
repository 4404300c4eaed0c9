//! `muster init`: writes a starter repository.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::{
    Outcome,
    init_from::{self, SourceTool},
};

/// The arguments of `muster init`.
#[derive(clap::Args)]
pub struct Init {
    /// Created if it is missing; no file in it is overwritten
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The style in which placement and overrides are written
    #[arg(long, value_enum, default_value = "karmada")]
    dialect: Dialect,
    /// Inspect this tool's repository, and write only muster.yaml, with its clusters and an App that interprets it
    #[arg(long, value_enum, value_name = "TOOL", conflicts_with = "dialect")]
    from: Option<SourceTool>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dialect {
    Karmada,
    Kubefed,
}

impl Init {
    pub(super) fn run(self) -> anyhow::Result<Outcome> {
        if let Some(tool) = self.from {
            return init_from::write_configuration(&self.dir, tool.into());
        }
        let app = match self.dialect {
            Dialect::Karmada => include_str!("starter/karmada.yaml"),
            Dialect::Kubefed => include_str!("starter/kubefed.yaml"),
        };
        let files = [("clusters.yaml", include_str!("starter/clusters.yaml")), ("apps/hello.yaml", app)]
            .map(|(path, text)| (self.dir.join(path), text));
        for (path, _) in &files {
            ensure!(path.symlink_metadata().is_err(), "{} already exists, so nothing was written", path.display());
        }
        for (path, text) in &files {
            let write = || {
                if let Some(parent) = path.parent() {
                    fs::create_dir_all(parent)?;
                }
                fs::File::create_new(path)?.write_all(text.as_bytes())
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!("wrote {}", path.display());
        }
        let dir = self.dir.display();
        eprintln!(
            "\nPut your own clusters in clusters.yaml, then try:\n  muster check {dir}\n  muster explain {dir} deployment/hello\n  muster render {dir} --cluster eu-1"
        );
        Ok(Outcome::Success)
    }
}
