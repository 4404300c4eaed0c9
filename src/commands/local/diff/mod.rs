//! `muster diff`: compares the working tree's plan with that of a Git revision.

mod changes;
mod print;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use muster_manifests::diff::DiffReport;
use muster_manifests::{Plan, Planner, escape_controls};

use super::history::{PublishedPlan, plan_directory, plan_revision};
use super::workspace::{SourceArguments, Workspace};
use super::{Outcome, print_diagnostics, print_json, should_use_colour};

/// The arguments of `muster diff`.
#[derive(clap::Args)]
pub struct Diff {
    /// The directory that the hub reads, inside a Git checkout
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The revision to compare the files with, such as origin/main
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    base: String,
    /// Exit with 1 if anything changes
    #[arg(long)]
    exit_code: bool,
    /// Print every changed field, including repeated chart labels and SOPS metadata
    #[arg(long)]
    full: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: Format,
    #[command(flatten)]
    sources: SourceArguments,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Markdown,
}

impl Diff {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let workspace = Workspace::open(&self.dir, &self.sources)?;
        let mut planner = Planner::default();
        let (base, old_plan) = self.plan_base(&mut planner, &workspace)?;
        let Some(new_plan) = plan_directory(&mut planner, &workspace, Some(&old_plan))? else {
            return Ok(Outcome::Failure);
        };
        print_diagnostics(new_plan.warnings());
        let report = DiffReport::new(base, &old_plan, &new_plan);
        let detail = if self.full { changes::Detail::Full } else { changes::Detail::Folded };
        match self.output {
            Format::Json => print_json(output, &report)?,
            Format::Text => output
                .write_all(print::format_text(&report, detail, should_use_colour(&std::io::stdout())).as_bytes())?,
            Format::Markdown => output.write_all(print::format_markdown(&report, detail).as_bytes())?,
        }
        Ok(if self.exit_code && !report.is_empty() { Outcome::Failure } else { Outcome::from_plan(&new_plan) })
    }

    /// The fleet runs the last commit without errors, so a change that fixes a broken base is compared with that commit.
    fn plan_base(&self, planner: &mut Planner, workspace: &Workspace) -> anyhow::Result<(String, Arc<Plan>)> {
        let PublishedPlan { plan, requested_commit, accepted_commit, uses_local_fleet } =
            plan_revision(planner, workspace, &self.base)?;
        if uses_local_fleet {
            eprintln!("{} declares no cluster and no App; reading it with those of the files on disk", self.base);
        }
        for error in plan.model().list_isolated_errors() {
            eprintln!(
                "{} has errors: {}; comparing with the plan that a hub would publish",
                self.base,
                escape_controls(&error.format_summary())
            );
        }
        match accepted_commit {
            Some(commit) if commit == requested_commit => {}
            Some(commit) => {
                eprintln!("{} has errors, so the fleet runs {commit:.12}; comparing with that commit", self.base)
            }
            None => eprintln!("every commit up to {} has errors; comparing with an empty fleet", self.base),
        }
        Ok((accepted_commit.unwrap_or(requested_commit).to_string(), plan))
    }
}
