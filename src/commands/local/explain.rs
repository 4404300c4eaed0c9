//! `muster explain`: shows why each cluster gets an object or not.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use muster_manifests::{
    ClusterExplanation, ClusterSet, Explanation, Plan, Share, ValuesQuery, escape_controls, explain_values,
    explain_variables, explain_without, find_nearest,
};
use muster_object::{ObjectKey, reference::Reference};

use super::{
    Outcome, ReportFormat, explain_app, find_cluster, format_cluster_names, format_count, print_json,
    workspace::{SourceArguments, Workspace},
};

/// The arguments of `muster explain`.
#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Explain {
    /// The directory that the hub reads
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// KIND/NAME or KIND/NAMESPACE/NAME, such as deployment/web
    object: String,
    /// Needed only if several namespaces have such an object
    #[arg(short, long)]
    namespace: Option<String>,
    /// Show the shares if this cluster were lost; may be repeated
    #[arg(long, value_name = "CLUSTER")]
    without: Vec<String>,
    /// Only this cluster; may be repeated
    #[arg(long)]
    cluster: Vec<String>,
    /// For a Helm App, also list the chart's defaults that nothing overrides
    #[arg(long)]
    defaults: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "text")]
    output: ReportFormat,
    #[command(flatten)]
    live: super::live::LiveOptions,
    #[command(flatten)]
    sources: SourceArguments,
}

impl Explain {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let workspace = Workspace::open(&self.dir, &self.sources)?;
        let Some((plan, adjustments)) = self.live.plan_directory(&workspace)? else { return Ok(Outcome::Failure) };
        let resolve_clusters = |names: &[String]| {
            names.iter().map(|name| find_cluster(plan.fleet(), name)).collect::<anyhow::Result<ClusterSet>>()
        };
        let lost_clusters = resolve_clusters(&self.without)?;
        let clusters = if self.cluster.is_empty() { plan.fleet().all() } else { resolve_clusters(&self.cluster)? };
        if let Some(app) = explain_app::find_app(&plan, &self.object, self.namespace.as_deref())? {
            let query = ValuesQuery { app, clusters: &clusters, includes_defaults: self.defaults };
            let values = explain_values(plan.model(), &workspace.directory, &query);
            let variables = explain_variables(plan.model(), &query);
            return explain_app::explain_app(&plan, app, &values, &variables, self.output, output);
        }
        let Some(key) = self.find_object(&plan)? else { return Ok(Outcome::Failure) };
        let mut explanation = explain_without(plan.model(), &plan, key, &lost_clusters);
        super::live::add_adjustments(&mut explanation, &adjustments);
        explanation.clusters.retain(|entry| self.cluster.is_empty() || self.cluster.contains(&entry.cluster));
        match self.output {
            ReportFormat::Json => print_json(output, &explanation)?,
            ReportFormat::Text => {
                for line in self.format_lines(&explanation, plan.fleet().clusters().len()) {
                    writeln!(output, "{}", escape_controls(&line))?;
                }
            }
        }
        Ok(Outcome::from_plan(&plan))
    }

    fn find_object<'a>(&self, plan: &'a Plan) -> anyhow::Result<Option<&'a ObjectKey>> {
        let mut reference: Reference = self.object.parse()?;
        reference.namespace = reference.namespace.or(self.namespace.clone());
        let list_keys = || plan.resources().iter().map(|row| row.key()).filter(|key| reference.matches_namespace(key));
        let found = reference.find_key(list_keys())?;
        if found.is_none() {
            let similar_name = find_nearest(
                &reference.name,
                list_keys().filter(|key| reference.matches_kind(key)).map(ObjectKey::name),
            );
            let suggestion = list_keys().find(|key| {
                similar_name.map_or(key.name() == reference.name, |similar_name| {
                    key.name() == similar_name && reference.matches_kind(key)
                })
            });
            let hint =
                suggestion.map(|key| format!("; did you mean {}/{}?", key.kind(), key.name())).unwrap_or_default();
            eprintln!("{}", escape_controls(&format!("the repository has no {}{hint}", self.object)));
        }
        Ok(found)
    }

    fn format_lines(&self, explanation: &Explanation, fleet_size: usize) -> Vec<String> {
        let origin = explanation.origin.as_ref().map(ToString::to_string).unwrap_or_default();
        let mut lines = vec![format!("{}  ({origin})", explanation.key)];
        let influences = explanation.influences.iter();
        lines.extend(influences.map(|policy| format!("  {} {}  ({})", policy.role, policy.name, policy.origin)));
        if let Some(replicas) = &explanation.replicas {
            lines.push(format!("  replicas: {replicas}"));
        }
        // Clusters with equal details are listed together, as (is placed, details, cluster names).
        let mut groups = Vec::<(bool, Vec<String>, Vec<&str>)>::new();
        let mut indices = HashMap::new();
        for entry in &explanation.clusters {
            let details = self.format_details(entry);
            let index = *indices.entry(details.clone()).or_insert(groups.len());
            if index == groups.len() {
                groups.push((entry.placed || entry.share_without.is_some(), details, Vec::new()));
            }
            groups[index].2.push(&entry.cluster);
        }
        groups.sort_by_key(|(is_placed, ..)| !is_placed);
        for (_, details, clusters) in groups {
            lines.extend([String::new(), format!("{}: {}", format_cluster_names(&clusters, fleet_size), details[0])]);
            lines.extend(details[1..].iter().map(|detail| format!("  {detail}")));
        }
        if explanation.unplaced > 0 {
            let without =
                if self.without.is_empty() { String::new() } else { format!(" without {}", self.without.join(", ")) };
            lines.extend([
                String::new(),
                format!("{} would be unscheduled{without}.", format_count(explanation.unplaced as usize, "replica")),
            ]);
        }
        lines
    }

    /// The lines that describe one cluster. The first is the headline.
    fn format_details(&self, entry: &ClusterExplanation) -> Vec<String> {
        let format_replicas =
            |share: Share| if share == 1.into() { "1 replica".to_owned() } else { format!("{share} replicas") };
        let headline = match (entry.placed, entry.share) {
            (false, _) => "not placed".to_owned(),
            (true, None) => "placed".to_owned(),
            (true, Some(share)) => format!(
                "{}{}",
                format_replicas(share),
                entry.share_reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default()
            ),
        };
        let mut details = vec![headline, entry.reason.clone()];
        if self.without.contains(&entry.cluster) {
            details.push("lost".to_owned());
        } else if let Some(share) = entry.share_without {
            details.push(format!(
                "without {}: {}",
                self.without.join(", "),
                if Some(share) == entry.share { "unchanged".to_owned() } else { format_replicas(share) }
            ));
        }
        details.extend(entry.overrides.iter().map(|applied| {
            let value = applied.value.as_ref().map_or("removed".to_owned(), |value| format!("= {value}"));
            format!("{} {value}  by {}  ({})", applied.path, applied.by, applied.origin)
        }));
        details
    }
}
