//! The commands that need no hub and no cluster.

mod check;
mod diff;
mod explain;
mod explain_app;
mod explain_dependencies;
mod explain_values;
mod explain_variables;
mod federate;
mod history;
mod init;
mod init_from;
mod live;
mod render;
mod schema;
mod workspace;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Context;
use muster_manifests::{ClusterId, Diagnostics, Fleet, Plan, Severity, find_nearest};

use crate::output::format_count;

/// The subcommands that read only local files.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every error and warning in a repository
    Check(check::Check),
    /// Print what each cluster would run
    Render(render::Render),
    /// Show what uncommitted changes or a branch would do to the fleet
    Diff(diff::Diff),
    /// Show why each cluster gets an object or not, with its share and overrides
    Explain(explain::Explain),
    /// Write a starter repository, or the one file that a Flux or Argo CD repository needs
    Init(init::Init),
    /// Wrap plain objects as federated ones
    Federate(federate::Federate),
    /// Print JSON Schemas for editors
    Schema(schema::Schema),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Runs the command, with buffered standard output.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut output = std::io::BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        let outcome = match self {
            Self::Check(check) => check.run(&mut output),
            Self::Render(render) => render.run(&mut output),
            Self::Diff(diff) => diff.run(&mut output),
            Self::Explain(explain) => explain.run(&mut output),
            Self::Init(init) => init.run(),
            Self::Federate(federate) => federate.run(&mut output),
            Self::Schema(schema) => schema.run(&mut output),
            Self::Completions { shell } => print_completions(shell, &mut output),
        };
        let outcome = outcome?;
        output.flush()?;
        Ok(match outcome {
            Outcome::Success => ExitCode::SUCCESS,
            Outcome::Failure => ExitCode::FAILURE,
        })
    }
}

fn print_completions(shell: clap_complete::Shell, output: &mut dyn Write) -> anyhow::Result<Outcome> {
    // The generator panics if a write fails, so it writes to a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut <crate::Cli as clap::CommandFactory>::command(), "muster", &mut script);
    output.write_all(&script)?;
    Ok(Outcome::Success)
}

/// The result of a command that ran to completion, which determines its exit code.
enum Outcome {
    Success,
    Failure,
}

impl Outcome {
    /// Fails if `plan` has an App or a tenant with an error.
    fn from_plan(plan: &Plan) -> Self {
        if plan.model().list_isolated_errors().next().is_some() { Self::Failure } else { Self::Success }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ReportFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ManifestFormat {
    Yaml,
    Json,
}

fn should_use_colour(stream: &(impl IsTerminal + anstream::stream::RawStream)) -> bool {
    anstream::AutoStream::choice(stream) != anstream::ColorChoice::Never
}

/// Formats cluster names, abbreviated if there are many.
fn format_cluster_names(names: &[&str], fleet_size: usize) -> String {
    const MAX_NAME_COUNT: usize = 8;
    match names.len() {
        count if count == fleet_size && count > 3 => format!("all {count} clusters"),
        count if count > MAX_NAME_COUNT => format!("{count} clusters ({}, ...)", names[..MAX_NAME_COUNT].join(", ")),
        _ => names.join(", "),
    }
}

/// Formats `value` as JSON, truncated if it is long.
fn format_value(value: &serde_json::Value) -> String {
    const MAX_VALUE_CHARS: usize = 200;
    let text = value.to_string();
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()),
        None => text,
    }
}

fn format_counts(diagnostics: &Diagnostics) -> String {
    format!(
        "{}, {}",
        format_count(diagnostics.count(Severity::Error), "error"),
        format_count(diagnostics.count(Severity::Warning), "warning")
    )
}

fn print_diagnostics(diagnostics: &Diagnostics) {
    _ = std::io::stderr().write_all(diagnostics.render(should_use_colour(&std::io::stderr())).as_bytes());
}

fn print_json(output: &mut dyn Write, value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(output, "{}", serde_json::to_string_pretty(value)?)?)
}

fn find_cluster(fleet: &Fleet, name: &str) -> anyhow::Result<ClusterId> {
    fleet.id(name).with_context(|| {
        match find_nearest(name, fleet.clusters().iter().map(|cluster| cluster.name.as_str())) {
            Some(suggestion) => format!("no cluster named {name:?} is declared; did you mean {suggestion:?}?"),
            None if fleet.clusters().is_empty() => "the repository declares no cluster".to_owned(),
            None => format!("no cluster named {name:?} is declared; there are {}", fleet.format_names(&fleet.all())),
        }
    })
}
