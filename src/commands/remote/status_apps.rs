//! The table of `muster status --apps`.

use muster_protocol::api::AppSummary;

use crate::output::{DIM, ERROR, Line, PLAIN, SUCCESS, format_table};

/// Formats one row for each of `apps`, and then their errors.
pub(super) fn format_apps(apps: &[AppSummary]) -> Vec<Line> {
    if apps.is_empty() {
        return vec![Line::new(DIM, "No App matches.")];
    }
    let format_row = |app: &AppSummary| {
        let (style, state) = match app.reason.as_str() {
            "Built" => (SUCCESS, "built"),
            "UsingLastGoodBuild" => (ERROR, "last good output"),
            "BuildFailed" => (ERROR, "not deployed"),
            "AwaitingSource" => (PLAIN, "waiting for its source"),
            other => (DIM, other),
        };
        [
            (PLAIN, app.name.clone()),
            (PLAIN, app.kind.clone()),
            (PLAIN, if app.parents.is_empty() { "-".into() } else { app.parents.join(", ") }),
            (style, state.into()),
            (PLAIN, app.cluster_count.to_string()),
            (PLAIN, app.object_count.to_string()),
        ]
    };
    let mut lines =
        format_table(["APP", "KIND", "PARENT", "BUILD", "CLUSTERS", "OBJECTS"], apps.iter().map(format_row));
    lines.extend(apps.iter().flat_map(|app| &app.error).map(|error| Line::new(ERROR, "error: ").append(PLAIN, error)));
    lines
}
