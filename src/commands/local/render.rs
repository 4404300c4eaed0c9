//! `muster render`: prints each cluster's manifests.

use std::fs;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Context;
use muster_manifests::{ClusterId, Plan, PlannedResource, yaml};
use muster_object::kinds;

use super::{
    ManifestFormat, Outcome, find_cluster, format_count, print_diagnostics,
    workspace::{SourceArguments, Workspace},
};

/// The arguments of `muster render`.
#[derive(clap::Args)]
pub struct Render {
    /// The directory that the hub reads
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Only this cluster; may be repeated
    #[arg(long)]
    cluster: Vec<String>,
    /// Write a file for each cluster into this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The output format
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: ManifestFormat,
    #[command(flatten)]
    live: super::live::LiveOptions,
    #[command(flatten)]
    sources: SourceArguments,
}

impl Render {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let workspace = Workspace::open(&self.dir, &self.sources)?;
        let Some((plan, _)) = self.live.plan_directory(&workspace)? else { return Ok(Outcome::Failure) };
        let fleet = plan.fleet();
        let selected_clusters: muster_manifests::ClusterSet =
            self.cluster.iter().map(|name| find_cluster(fleet, name)).collect::<Result<_, _>>()?;
        let clusters = if self.cluster.is_empty() { fleet.all() } else { selected_clusters };
        print_diagnostics(plan.warnings());
        let printer = Printer::new(&plan);
        if let Some(directory) = &self.out {
            fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
            clusters.iter().try_for_each(|id| printer.write_file(directory, id, self.output))?;
            eprintln!("wrote {} to {}", format_count(clusters.len(), "file"), directory.display());
        } else if self.output == ManifestFormat::Yaml {
            clusters.iter().try_for_each(|id| printer.write_yaml(output, id))?;
        } else {
            write!(output, "{{")?;
            for (index, id) in clusters.iter().enumerate() {
                write!(
                    output,
                    "{}\n{}: ",
                    if index == 0 { "" } else { "," },
                    serde_json::to_string(&fleet.cluster(id).name)?
                )?;
                printer.write_json(output, id)?;
            }
            writeln!(output, "\n}}")?;
        }
        Ok(Outcome::from_plan(&plan))
    }
}

/// Streams the manifests of one cluster at a time. Each variant is converted to YAML once.
struct Printer<'a> {
    plan: &'a Plan,
    /// In apply order, each with the YAML of its variants.
    rows: Vec<(&'a PlannedResource, Vec<OnceLock<String>>)>,
}

impl<'a> Printer<'a> {
    fn new(plan: &'a Plan) -> Self {
        let declared = plan.resources().iter().filter(|row| !row.is_implied());
        let mut rows: Vec<_> = declared.map(|row| (&**row, vec![OnceLock::new(); row.variants().len()])).collect();
        rows.sort_by_cached_key(|(row, _)| kinds::get_phase(row.key()));
        Self { plan, rows }
    }

    fn write_yaml(&self, output: &mut dyn Write, cluster: ClusterId) -> std::io::Result<()> {
        let header = format!("---\n# cluster: {}\n", self.plan.fleet().cluster(cluster).name);
        for (row, cached_yaml) in &self.rows {
            let Some(index) = row.variant_index(cluster) else { continue };
            let text = cached_yaml[index].get_or_init(|| {
                yaml::to_string(
                    &row.variants()[index].item.parse_object().expect("the planner limits the nesting depth"),
                )
            });
            output.write_all(header.as_bytes())?;
            output.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    fn write_json(&self, output: &mut dyn Write, cluster: ClusterId) -> std::io::Result<()> {
        output.write_all(b"[")?;
        for (index, variant) in self.rows.iter().filter_map(|(row, _)| row.variant(cluster)).enumerate() {
            output.write_all(if index == 0 { b"\n  " } else { b",\n  " })?;
            output.write_all(variant.item.json().get().as_bytes())?;
        }
        output.write_all(b"\n]")
    }

    fn write_file(&self, directory: &Path, cluster: ClusterId, format: ManifestFormat) -> anyhow::Result<()> {
        let extension = if format == ManifestFormat::Json { "json" } else { "yaml" };
        let path = directory.join(format!("{}.{extension}", self.plan.fleet().cluster(cluster).name));
        let write = || {
            let mut file = BufWriter::new(fs::File::create(&path)?);
            if format == ManifestFormat::Json {
                file.write_all(br#"{"apiVersion": "v1", "kind": "List", "items": "#)?;
                self.write_json(&mut file, cluster)?;
                file.write_all(b"}\n")?;
            } else {
                self.write_yaml(&mut file, cluster)?;
            }
            file.flush()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
