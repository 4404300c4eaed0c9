//! Formats an App's `variables` for `muster explain`.

use muster_manifests::ExplainedVariable;

use super::{format_cluster_names, format_value};

/// A variable can have a value for each cluster. `--cluster` and `-o json` show the rest.
const MAX_VALUE_COUNT: usize = 10;

/// Lists each of `variables` with its distinct values.
pub(super) fn format_variables(variables: &[ExplainedVariable], fleet_size: usize) -> Vec<String> {
    let mut lines = if variables.is_empty() { Vec::new() } else { vec![String::new(), "variables".to_owned()] };
    for ExplainedVariable { name, origin, placeholders, values } in variables {
        if let ([], [only]) = (&placeholders[..], &values[..]) {
            lines.push(format!("  {name} = {}  ({origin})", format_value(&only.value)));
            continue;
        }
        let sources =
            if placeholders.is_empty() { String::new() } else { format!(" from {}", placeholders.join(", ")) };
        lines.push(format!("  {name}{sources}  ({origin})"));
        for value in values.iter().take(MAX_VALUE_COUNT) {
            let clusters = Vec::from_iter(value.clusters.iter().map(String::as_str));
            let clusters = format_cluster_names(&clusters, fleet_size);
            lines.push(format!("      = {} on {clusters}", format_value(&value.value)));
        }
        if values.len() > MAX_VALUE_COUNT {
            lines.push(format!("      and {} more", values.len() - MAX_VALUE_COUNT));
        }
    }
    lines
}
