//! The logging flags of the hub and the agent.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

/// The log filter and format.
#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// A level such as `debug`, or a filter such as `info,muster_agent=debug`
    #[arg(long, env = "MUSTER_LOG", default_value = "info")]
    log: String,
    /// Log format
    #[arg(long, env = "MUSTER_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Logging {
    /// Installs the global subscriber.
    pub fn install_subscriber(&self) -> anyhow::Result<()> {
        // kube logs bodies, which can hold Secret values, and hickory every query, so they are disabled at every level.
        const SILENCED: &str = "kube_client=off,kube_runtime=off,hickory_server=off,hickory_net=off";
        let filter = EnvFilter::try_new(format!("{},{SILENCED}", self.log))?;
        // Reporting a failed log write, as on a full disk, would panic.
        let subscriber =
            tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => subscriber.with_target(false).with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => subscriber.json().flatten_event(true).init(),
        }
        Ok(())
    }
}
