//! The `muster` binary: argument parsing and terminal output. The logic is in the workspace's crates.

mod commands;
mod connection;
mod output;
mod shutdown;

use std::process::ExitCode;

use clap::Parser;

/// Federated Kubernetes from Git: one light hub, and a pull agent in each cluster.
///
/// Exit status: 0 success, 1 negative result (such as a failed check), 2 error.
#[derive(Parser)]
#[command(name = "muster", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run real local clusters with a hub and agents, to try muster
    Demo(commands::demo::Demo),
    #[command(flatten)]
    Local(commands::local::Command),
    #[command(flatten)]
    Admin(commands::admin::Command),
    #[command(flatten)]
    Remote(commands::remote::Command),
}

fn main() -> ExitCode {
    muster_protocol::install_tls_provider();
    let result = match Cli::parse().command {
        Command::Demo(demo) => demo.run(),
        Command::Local(command) => command.run(),
        Command::Admin(command) => command.run(),
        Command::Remote(command) => command.run(),
    };
    result.unwrap_or_else(|error| {
        // The reader, such as `head`, has closed the pipe.
        if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {}", muster_manifests::escape_controls(&format_error_chain(&error)));
        ExitCode::from(2)
    })
}

/// Formats the chain of causes of `error`, omitting those that an earlier message already contains.
fn format_error_chain(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}
