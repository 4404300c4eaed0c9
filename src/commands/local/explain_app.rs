//! `muster explain DIR app/NAME`: lists an App's objects by wave, with their clusters, and its Helm values.

use std::collections::BTreeMap;
use std::io::Write;

use muster_manifests::{AmbiguousAppName, AppStatus, BuildValues, ExplainedVariable, Plan, escape_controls};
use muster_object::{SyncOptions, hooks::HookEvent};
use serde_json::json;

use super::{Outcome, ReportFormat, explain_dependencies, format_cluster_names, format_count, print_json};

/// Returns the App that `reference` names, if it has the form `app/NAME`, or `KIND/NAME` for a child App's document.
pub(super) fn find_app<'a>(
    plan: &'a Plan,
    reference: &str,
    namespace: Option<&str>,
) -> Result<Option<&'a AppStatus>, AmbiguousAppName> {
    let Some((kind, name)) = reference.split_once('/') else { return Ok(None) };
    let kind = kind.strip_suffix('s').unwrap_or(kind);
    let name = namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"));
    let has_kind = |app: &AppStatus| ["app", &app.kind].iter().any(|known| kind.eq_ignore_ascii_case(known));
    plan.model().resolve_app_name(&name, has_kind)
}

/// Formats the kind and parents of a child App, and the list of an App's children.
fn format_relatives(plan: &Plan, app: &AppStatus) -> Vec<String> {
    let mut lines = Vec::new();
    if !app.parents.is_empty() {
        lines.push(format!("  {}, declared by App {}", app.get_document_key(), app.parents.join(", ")));
    }
    let children: Vec<_> = plan.model().iter_children(&app.name).collect();
    if !children.is_empty() {
        lines.extend([String::new(), "children".into()]);
    }
    lines.extend(children.into_iter().map(|child| {
        let outcome = if child.error.is_some() { "has errors".into() } else { format_count(child.objects, "object") };
        format!("  {} ({}): {outcome}  ({})", child.name, child.kind, child.origin)
    }));
    lines
}

/// Returns the waves of an object with `options`, each with the events for which it runs there as a hook.
fn list_steps(options: &SyncOptions) -> BTreeMap<i32, Vec<HookEvent>> {
    let Some(hook) = options.get_transient_hook() else { return BTreeMap::from([(options.wave, Vec::new())]) };
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for &event in &hook.events {
        steps.entry(hook.get_wave(event)).or_default().push(event);
    }
    steps
}

/// Writes the source of `app`, its dependencies, its objects by wave, its `variables` and its Helm `values`.
pub(super) fn explain_app(
    plan: &Plan,
    app: &AppStatus,
    values: &[BuildValues],
    variables: &[ExplainedVariable],
    format: ReportFormat,
    writer: &mut dyn Write,
) -> anyhow::Result<Outcome> {
    let fleet = plan.fleet();
    let mut objects = Vec::new();
    for row in plan.resources() {
        let options_by_variant: Vec<_> =
            row.variants().iter().map(|variant| variant.item.parse_sync_options().unwrap_or_default()).collect();
        let mut by_wave: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (id, options) in fleet.ids().filter_map(|id| Some((id, &options_by_variant[row.variant_index(id)?]))) {
            if options.app.as_deref() == Some(&app.name) {
                for step in list_steps(options) {
                    by_wave.entry(step).or_default().push(&fleet.cluster(id).name);
                }
            }
        }
        objects.extend(by_wave.into_iter().map(|((wave, events), clusters)| (wave, row.key(), events, clusters)));
    }
    objects.sort();
    if format == ReportFormat::Json {
        let objects = objects.iter().map(|(wave, key, events, clusters)| {
            let mut object = json!({"key": key, "wave": wave, "clusters": clusters});
            if !events.is_empty() {
                object["hookEvents"] = json!(events);
            }
            object
        });
        let children: Vec<_> = plan.model().iter_children(&app.name).map(|child| &child.name).collect();
        return print_json(
            writer,
            &json!({"app": app, "children": children, "dependencies": explain_dependencies::build_json(plan.model().dependencies(), &app.name), "objects": Vec::from_iter(objects), "builds": values, "variables": variables}),
        )
        .map(|()| Outcome::from_plan(plan));
    }
    let mut lines = vec![
        format!("App {}  ({})", app.name, app.origin),
        format!(
            "  {}: {} for {}",
            app.source,
            format_count(app.builds, "distinct output"),
            format_count(app.clusters, "cluster")
        ),
    ];
    lines.extend(format_relatives(plan, app));
    lines.extend(explain_dependencies::format_trees(plan.model().dependencies(), &app.name));
    for wave in objects.chunk_by(|a, b| a.0 == b.0) {
        lines.extend([String::new(), format!("wave {}", wave[0].0)]);
        lines.extend(wave.iter().map(|(_, key, events, clusters)| {
            let events: Vec<_> = events.iter().map(HookEvent::to_string).collect();
            let events = if events.is_empty() { String::new() } else { format!(" ({} hook)", events.join(", ")) };
            format!("  {key} on {}{events}", format_cluster_names(clusters, fleet.clusters().len()))
        }));
    }
    lines.extend(super::explain_variables::format_variables(variables, fleet.clusters().len()));
    lines.extend(super::explain_values::format_values(values, fleet.clusters().len()));
    lines.iter().try_for_each(|line| writeln!(writer, "{}", escape_controls(line)))?;
    Ok(Outcome::from_plan(plan))
}
