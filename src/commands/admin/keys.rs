//! `muster keys`. The commands edit the keys file, which a running hub reloads.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use muster_hub::KeyFile;
use muster_protocol::{
    api::{self, KeyStatus},
    parse_duration,
};

use crate::{connection::Connection, output::Output};

/// The time allowed for updating a shared file's Secret, and for Kubernetes to propagate it to every replica.
const PROPAGATION_DELAY: Duration = Duration::from_secs(300);
const MAX_LISTED_CLUSTERS: usize = 20;

/// The subcommands of `muster keys`.
#[derive(clap::Subcommand)]
pub enum Keys {
    /// Write keys for replicas to share through --keys-file
    Create { file: PathBuf },
    /// Add a new key and CA, which agents fetch automatically
    Rotate(KeyFileArguments),
    /// Show which clusters do not have the newest key and CAs yet
    Status {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        hub: Connection,
    },
    /// Stop accepting older keys, once every cluster has the newest
    Retire {
        #[command(flatten)]
        edit: KeyFileArguments,
        /// Skip the check with the hub; clusters without the newest key must join again
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        hub: Connection,
    },
}

/// The flags that select the keys file, and the time at which a change to it takes effect.
#[derive(clap::Args)]
pub struct KeyFileArguments {
    /// The hub's state directory, if its keys are stored there
    #[arg(long, env = "MUSTER_STATE", value_name = "DIR", required_unless_present = "keys_file")]
    state: Option<PathBuf>,
    /// A copy of the keys that replicas share
    #[arg(long, env = "MUSTER_KEYS_FILE", value_name = "FILE")]
    keys_file: Option<PathBuf>,
    /// Delay until the change takes effect; every replica needs the file by then [default: 5m with --keys-file, else 0]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    after: Option<Duration>,
}

impl KeyFileArguments {
    fn get_path(&self) -> PathBuf {
        self.keys_file.clone().unwrap_or_else(|| self.state.clone().unwrap_or_default().join(KeyFile::NAME))
    }

    fn get_delay(&self) -> Duration {
        self.after.or(self.keys_file.as_ref().map(|_| PROPAGATION_DELAY)).unwrap_or_default()
    }

    fn save(&self, keys: &KeyFile, message: &str) -> anyhow::Result<()> {
        keys.write(&self.get_path())?;
        match self.get_delay() {
            Duration::ZERO => eprintln!("{message}."),
            delay => {
                eprintln!("{message}, in {delay:?}. Give every replica {} before then.", self.get_path().display())
            }
        }
        Ok(())
    }
}

fn format_progress(status: &KeyStatus) -> String {
    match status.outdated_clusters.len() {
        0 => "Every cluster has the current key and CAs.".into(),
        count @ ..=MAX_LISTED_CLUSTERS => format!("Behind ({count}): {}", status.outdated_clusters.join(", ")),
        count => format!("Behind ({count}): {}, …", status.outdated_clusters[..MAX_LISTED_CLUSTERS].join(", ")),
    }
}

impl Keys {
    /// Runs the subcommand. `retire` exits with 1 while the newest key is not in use everywhere.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Create { file } => {
                ensure!(!file.exists(), "{} already exists, and clusters may depend on it", file.display());
                KeyFile::generate()?.write(&file)?;
            }
            Self::Rotate(edit) => {
                let mut keys = KeyFile::read(&edit.get_path())?;
                keys.rotate(edit.get_delay())?;
                edit.save(&keys, "Agents get a new key and CA")?;
            }
            Self::Status { output, hub } => {
                let status: KeyStatus = hub.create_client()?.get(api::KEYS, &()).await?;
                let heading = format!("Key {}, and {} older.", status.key, status.older_key_count);
                output.print(&status, |status| vec![heading, format_progress(status)])?;
            }
            Self::Retire { edit, force, hub } => {
                let mut keys = KeyFile::read(&edit.get_path())?;
                if !force {
                    let status: KeyStatus = hub
                        .create_client()?
                        .get(api::KEYS, &())
                        .await
                        .context("cannot get the key status from the hub")?;
                    let is_in_use = status.key == keys.get_newest_key().to_string();
                    if !is_in_use || !status.outdated_clusters.is_empty() {
                        let reason = if is_in_use {
                            format_progress(&status)
                        } else {
                            "The hub does not use the newest key yet.".into()
                        };
                        eprintln!("Nothing was retired. {}", muster_manifests::escape_controls(&reason));
                        return Ok(ExitCode::FAILURE);
                    }
                }
                match keys.retire(edit.get_delay()) {
                    0 => eprintln!("There is no older key to retire."),
                    _ => edit.save(&keys, "Older keys and CAs stop working; copy admin.yaml again")?,
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
