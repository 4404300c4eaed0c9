//! `muster restore`, which runs on the hub's host, with the hub's storage flags.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use muster_hub::StorageOptions;

/// The arguments of `muster restore`.
#[derive(clap::Args)]
pub struct Restore {
    /// The backup file, or - for standard input
    file: PathBuf,
    /// Discard the database even though clusters have joined it
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    storage: StorageOptions,
}

impl Restore {
    /// Replaces the keys and the database with those in the backup.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let input: Box<dyn io::Read> = match self.file == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?),
        };
        let created_at = muster_hub::restore(&self.storage, input, self.replace).await?;
        eprintln!(
            "Restored the backup of {created_at:.0}. The hub publishes nothing until `muster approve`; first repeat any \
             pause, drain, unjoin or token revocation made since then."
        );
        Ok(ExitCode::SUCCESS)
    }
}
