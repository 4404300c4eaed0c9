//! `muster check`: reports every error and warning in a directory.

use std::io::Write;
use std::path::PathBuf;

use muster_manifests::{Planner, Severity};
use serde_json::json;

use super::{
    Outcome, ReportFormat, format_count, format_counts, print_diagnostics, print_json,
    workspace::{SourceArguments, Workspace},
};

/// The arguments of `muster check`.
#[derive(clap::Args)]
pub struct Check {
    /// The directory that the hub reads
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: ReportFormat,
    #[command(flatten)]
    sources: SourceArguments,
}

impl Check {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let workspace = Workspace::open(&self.dir, &self.sources)?;
        let result = workspace.plan_directory(&mut Planner::with_schema_validation());
        if result.is_ok() {
            workspace.check_sources()?;
        }
        let diagnostics = result.as_ref().map_or_else(|diagnostics| diagnostics, |plan| plan.warnings());
        let passed = result.is_ok() && (!self.strict || diagnostics.is_empty());
        if self.output == ReportFormat::Json {
            let errors = diagnostics.count(Severity::Error);
            let warnings = diagnostics.count(Severity::Warning);
            print_json(
                output,
                &json!({"ok": passed, "errors": errors, "warnings": warnings, "diagnostics": Vec::from_iter(diagnostics)}),
            )?;
        } else {
            print_diagnostics(diagnostics);
            let summary = result.as_ref().map(|plan| {
                let objects = plan.resources().iter().filter(|row| !row.is_implied()).count();
                format!(
                    "{} for {}: ",
                    format_count(objects, "object"),
                    format_count(plan.fleet().clusters().len(), "cluster")
                )
            });
            eprintln!("{}{}", summary.unwrap_or_default(), format_counts(diagnostics));
        }
        Ok(if passed { Outcome::Success } else { Outcome::Failure })
    }
}
