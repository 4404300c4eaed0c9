//! `muster backup`, which runs on the hub's host, with the hub's storage flags.

use std::{
    io::{self, BufWriter, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::ensure;
use muster_hub::StorageOptions;

/// The arguments of `muster backup`.
#[derive(clap::Args)]
pub struct Backup {
    /// The output file, or - for standard output. It will contain the hub's keys
    file: PathBuf,
    #[command(flatten)]
    storage: StorageOptions,
}

impl Backup {
    /// Writes the backup.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.file == Path::new("-") {
            ensure!(!io::stdout().is_terminal(), "a backup contains the hub's keys; send it to a file, not a terminal");
            muster_hub::back_up(&self.storage, BufWriter::new(io::stdout())).await?;
        } else {
            let mut content = Vec::new();
            muster_hub::back_up(&self.storage, &mut content).await?;
            muster_hub::write_private_file(&self.file, &content)?;
            eprintln!("Wrote {}. It contains the hub's keys.", self.file.display());
        }
        Ok(ExitCode::SUCCESS)
    }
}
