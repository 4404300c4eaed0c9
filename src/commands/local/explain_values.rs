//! Formats a Helm App's merged values for `muster explain`.

use std::collections::HashMap;

use muster_manifests::{BuildValues, MergedValue, ValueSetting, ValueSource, VariableOrigin};

use super::{format_cluster_names, format_count, format_value};

/// A value that replaces a map overrides each of its keys.
const MAX_OVERRIDE_COUNT: usize = 4;

fn format_origin(setting: &ValueSetting) -> String {
    match setting.source {
        ValueSource::ChartDefault => format!("(chart default, {})", setting.origin),
        ValueSource::ValuesFile | ValueSource::Inline => format!("({})", setting.origin),
    }
}

/// `variables` are those of `value` on all clusters that it is listed for.
fn format_merged_value(value: &MergedValue, mut variables: Vec<&VariableOrigin>) -> Vec<String> {
    let MergedValue { setting, is_deleted, overrides, .. } = value;
    let outcome =
        if *is_deleted { "is deleted by null".to_owned() } else { format!("= {}", format_value(&setting.value)) };
    let mut lines = vec![format!("  {} {outcome}  {}", setting.key, format_origin(setting))];
    variables.sort_by_key(|variable| (&variable.placeholder, &variable.cluster));
    for same_placeholder in variables.chunk_by(|a, b| a.placeholder == b.placeholder) {
        let VariableOrigin { placeholder, cluster, origin } = same_placeholder[0];
        let others = match same_placeholder.len() - 1 {
            0 => String::new(),
            count => format!(", and of {}", format_count(count, "other cluster")),
        };
        lines.push(format!("      from {placeholder} of {cluster}  ({origin}){others}"));
    }
    for lower in overrides.iter().take(MAX_OVERRIDE_COUNT) {
        let key = if lower.key == setting.key { String::new() } else { format!("{} = ", lower.key) };
        lines.push(format!("      overrides {key}{}  {}", format_value(&lower.value), format_origin(lower)));
    }
    if overrides.len() > MAX_OVERRIDE_COUNT {
        lines.push(format!("      overrides {} more", overrides.len() - MAX_OVERRIDE_COUNT));
    }
    lines
}

/// Lists the values that all of `builds` have in common, and then the others of each build.
pub(super) fn format_values(builds: &[BuildValues], fleet_size: usize) -> Vec<String> {
    let mut occurrences = HashMap::<_, Vec<&MergedValue>>::new();
    for value in builds.iter().flat_map(|build| &build.values) {
        occurrences.entry((&value.setting, &value.overrides)).or_default().push(value);
    }
    let mut lines = Vec::new();
    let mut add_section = |clusters: &[&str], body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), format!("values on {}", format_cluster_names(clusters, fleet_size))]);
            lines.extend(body);
        }
    };
    let mut common_lines = Vec::new();
    let mut own_lines = vec![Vec::new(); builds.len()];
    for (index, build) in builds.iter().enumerate() {
        for value in &build.values {
            let equal_values = &occurrences[&(&value.setting, &value.overrides)];
            if equal_values.len() < builds.len() {
                own_lines[index].extend(format_merged_value(value, value.variables.iter().collect()));
            } else if index == 0 {
                let variables = equal_values.iter().flat_map(|value| &value.variables).collect();
                common_lines.extend(format_merged_value(value, variables));
            }
        }
    }
    let mut all_clusters: Vec<_> = builds.iter().flat_map(|build| &build.clusters).map(String::as_str).collect();
    all_clusters.sort_unstable();
    all_clusters.dedup();
    add_section(&all_clusters, common_lines);
    for (build, body) in builds.iter().zip(own_lines) {
        add_section(&Vec::from_iter(build.clusters.iter().map(String::as_str)), body);
    }
    lines
}
