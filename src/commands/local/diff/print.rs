//! Formats a [`DiffReport`] for a terminal or for a pull request comment.

use anstyle::{AnsiColor, Style};
use muster_manifests::diff::{
    AppChange, Deletion, DiffReport, HookRun, ImmutableChange, ImmutableOutcome, ObjectEffect, ReplicaMove,
    RolloutPreview,
};
use muster_manifests::{Share, escape_controls};

use super::changes::{Detail, format_changes};
use crate::commands::local::{format_cluster_names, format_count};

/// GitHub rejects a comment of more than 65,536 characters.
const MAX_COMMENT_BYTES: usize = 60_000;

struct Section {
    title: &'static str,
    /// Each line starts with `-`, `+`, `!` or a space, as in a patch.
    lines: Vec<String>,
}

impl Section {
    fn new(title: &'static str, lines: impl Iterator<Item = String>) -> Self {
        Self { title, lines: lines.map(|line| escape_controls(&line).into_owned()).collect() }
    }
}

fn group_by_object<'a, 'b, T>(effects: &'a [ObjectEffect<'b, T>]) -> impl Iterator<Item = &'a [ObjectEffect<'b, T>]> {
    effects.chunk_by(|a, b| a.key == b.key)
}

fn format_summary(report: &DiffReport) -> String {
    if report.is_empty() {
        return "No cluster changes.".to_owned();
    }
    let count_deletions = |predicate: fn(&Deletion) -> bool| {
        group_by_object(&report.deletions)
            .filter(|effects| effects.iter().any(|effect| predicate(&effect.change)))
            .count()
    };
    let totals = [
        (count_deletions(Deletion::is_deleted), "deleted"),
        (count_deletions(|deletion| matches!(deletion, Deletion::Held(_))), "held for approval"),
        (count_deletions(|deletion| *deletion == Deletion::Orphaned), "released"),
        (group_by_object(&report.moves).count(), "rescaled"),
        (group_by_object(&report.changes).count(), "changed"),
        (group_by_object(&report.additions).count(), "added"),
    ];
    let totals: Vec<_> = totals
        .into_iter()
        .filter(|(object_count, _)| *object_count > 0)
        .map(|(object_count, outcome)| format!("{} {outcome}", format_count(object_count, "object")))
        .collect();
    let totals = if totals.is_empty() { "no object changes".to_owned() } else { totals.join(", ") };
    let mut summary =
        format!("{} of {} affected: {totals}.", report.clusters_affected, format_count(report.fleet_size, "cluster"));
    for (is_replaced, outcome) in [(false, "fail to apply"), (true, "be replaced")] {
        let has_outcome = |effect: &ObjectEffect<ImmutableChange>| {
            (effect.change.outcome == ImmutableOutcome::Replaced) == is_replaced
        };
        let object_count = group_by_object(&report.immutable).filter(|effects| effects.iter().any(has_outcome)).count();
        if object_count > 0 {
            summary += &format!(" {} will {outcome}.", format_count(object_count, "object"));
        }
    }
    summary
}

fn format_immutable_change(effect: &ObjectEffect<ImmutableChange>, fleet_size: usize) -> Vec<String> {
    let outcome = match effect.change.outcome {
        ImmutableOutcome::Replaced => "will be REPLACED (deleted and created again)",
        ImmutableOutcome::Fails => "the apply will FAIL; undo the change, or annotate it muster.dev/replace: \"true\"",
        ImmutableOutcome::FailsToProtectData => {
            "the apply will FAIL; replacing it would lose data, so it also needs muster.dev/prune: allow"
        }
        ImmutableOutcome::FailsToShrink => "the apply will FAIL; a claim cannot shrink",
    };
    let heading = format!("! {} on {}: {outcome}", effect.key, format_cluster_names(&effect.clusters, fleet_size));
    [heading].into_iter().chain(effect.change.paths.iter().map(|path| format!("    {path} is immutable"))).collect()
}

/// `moves` are those of one workload.
fn format_moves(moves: &[ObjectEffect<ReplicaMove>], fleet_size: usize) -> Vec<String> {
    let format_share = |share: Option<Share>| share.map_or("none".to_owned(), |share| share.to_string());
    let get_replicas = |share: Option<Share>| i64::from(share.unwrap_or_default().replicas);
    let mut net_change = 0;
    let mut lines = Vec::new();
    for ObjectEffect { clusters, change: ReplicaMove { from, to }, .. } in moves {
        let delta = get_replicas(*to) - get_replicas(*from);
        net_change += delta * clusters.len() as i64;
        let sign = if delta < 0 { '-' } else { '+' };
        lines.push(format!(
            "{sign}   {} -> {} on {}",
            format_share(*from),
            format_share(*to),
            format_cluster_names(clusters, fleet_size)
        ));
    }
    let total = if net_change == 0 { "same total".to_owned() } else { format!("{net_change:+} in total") };
    lines.insert(0, format!("  {} ({total})", moves[0].key));
    lines
}

fn format_app(AppChange { name, kind, parents, from, to, object_count, dependencies }: &AppChange) -> Vec<String> {
    let name = if parents.is_empty() { name.clone() } else { format!("{name}, {kind} of {}", parents.join(", ")) };
    let objects = format_count(*object_count, "object");
    let heading = match (from, to) {
        (Some(from), Some(to)) if from != to => format!("! {name} ({from} -> {to}): {objects}"),
        (Some(_), Some(to)) => format!("  {name} ({to}): {objects}"),
        (None, to) => format!("+ {name} ({}): {objects}", to.as_deref().unwrap_or_default()),
        (Some(from), None) => format!("- {name} ({from}): {objects}"),
    };
    let dependencies = dependencies.iter().filter(|_| to.is_some());
    let dependencies =
        dependencies.map(|change| format!("!   dependsOn: [{}] -> [{}]", change.from.join(", "), change.to.join(", ")));
    [heading].into_iter().chain(dependencies).collect()
}

fn format_hook_run(ObjectEffect { key, clusters, change }: &ObjectEffect<HookRun>, fleet_size: usize) -> String {
    let HookRun { app, event, condition } = change;
    let condition = condition.map(|condition| format!(", {condition}")).unwrap_or_default();
    format!("! {key} runs as a {event} hook of App {app} on {}{condition}", format_cluster_names(clusters, fleet_size))
}

fn format_rollout(preview: &RolloutPreview) -> Vec<String> {
    let outcome = if preview.rolls_back { "rolls back" } else { "halts" };
    let objects = format_count(preview.objects.len(), "object");
    let heading = match &preview.waits_for[..] {
        [] => format!("  {} stages {objects}, and {outcome} on failure", preview.rollout),
        gates => format!("! {} changes {objects}, and waits for {}", preview.rollout, gates.join(", and for ")),
    };
    let mut lines = vec![heading];
    for (number, stage) in (1..).zip(&preview.stages) {
        if stage.clusters.is_empty() {
            lines.push(format!("!   {number}. {}: no cluster, so it will ask for approval", stage.name));
            continue;
        }
        let mut line = format!("    {number}. {}: {}", stage.name, format_cluster_names(&stage.clusters, 0));
        if stage.requires_approval {
            line += "; after approval";
        }
        if let Some(window) = &stage.window {
            line += &format!("; within {window}");
        }
        if stage.batch_size < stage.clusters.len() {
            line += &format!("; {} at once", stage.batch_size);
        }
        if let Some(soak) = &stage.soak {
            line += &format!("; then soaks {soak}");
        }
        lines.push(line);
    }
    lines
}

fn build_sections(report: &DiffReport, detail: Detail) -> Vec<Section> {
    let format_clusters = |clusters: &[&str]| format_cluster_names(clusters, report.fleet_size);
    let deletions = report.deletions.iter().map(|ObjectEffect { key, clusters, change }| {
        let clusters = format_clusters(clusters);
        match change {
            Deletion::Deleted => format!("- {key} from {clusters}"),
            Deletion::Conditional(condition) => format!("- {key} from {clusters} (held if {condition})"),
            Deletion::Held(reason) => format!("! {key} from {clusters}: HELD for approval, because {reason}"),
            Deletion::Orphaned => format!("  {key} stays on {clusters}, no longer managed"),
        }
    });
    let immutable = report.immutable.iter().flat_map(|effect| format_immutable_change(effect, report.fleet_size));
    let moves = group_by_object(&report.moves).flat_map(|moves| format_moves(moves, report.fleet_size));
    let changes = format_changes(report, detail);
    let additions = report.additions.iter().map(|ObjectEffect { key, clusters, change }| {
        let replicas = change.share.map(|share| format!(" (replicas: {share})")).unwrap_or_default();
        format!("+ {key} to {}{replicas}", format_clusters(clusters))
    });
    let suspended = report.suspended.iter().map(|effect| {
        let note = if effect.change.is_permanent { ": it is never updated" } else { "" };
        format!("! {} on {}{note}", effect.key, format_clusters(&effect.clusters))
    });
    let clusters = [
        ("- removed (their objects keep running):", &report.clusters_removed),
        ("! labels or taints changed:", &report.clusters_relabelled),
        ("! a value in an App's path changed:", &report.clusters_with_new_paths),
        ("+ added:", &report.clusters_added),
    ];
    let clusters = clusters
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(label, names)| format!("{label} {}", format_cluster_names(names, 0)));
    let sections = [
        Section::new("Deletions", deletions),
        Section::new("Immutable fields", immutable),
        Section::new("Replica moves", moves),
        Section::new("Clusters", clusters),
        Section::new("Apps", report.apps.iter().flat_map(format_app)),
        Section::new("Hooks", report.hooks.iter().map(|effect| format_hook_run(effect, report.fleet_size))),
        Section::new("Rollout order", report.rollouts.iter().flat_map(format_rollout)),
        Section::new("Suspended, and so not applied yet", suspended),
        Section::new("Chart labels", changes.chart_labels.into_iter()),
        Section::new("Changes", changes.fields.into_iter()),
        Section::new("Additions", additions),
    ];
    sections.into_iter().filter(|section| !section.lines.is_empty()).collect()
}

/// Formats `report` for a terminal.
pub(super) fn format_text(report: &DiffReport, detail: Detail, use_colour: bool) -> String {
    let format_line =
        |style: Style, text: &str| if use_colour { format!("{style}{text}{style:#}\n") } else { format!("{text}\n") };
    let mut output = String::new();
    for section in build_sections(report, detail) {
        output += &format_line(Style::new().bold(), section.title);
        for line in &section.lines {
            let style = match line.chars().next() {
                Some('-') => AnsiColor::Red.on_default(),
                Some('+') => AnsiColor::Green.on_default(),
                Some('!') => AnsiColor::Yellow.on_default(),
                _ => Style::new(),
            };
            output += &format_line(style, line);
        }
        output.push('\n');
    }
    output + &format_line(Style::new().bold(), &format_summary(report))
}

/// Formats `report` as Markdown. Text from the repository appears only in code blocks, whose fence it cannot close.
pub(super) fn format_markdown(report: &DiffReport, detail: Detail) -> String {
    let mut output = format!("### muster: fleet preview\n\n**{}**\n", format_summary(report));
    let sections = build_sections(report, detail);
    for (index, Section { title, lines }) in sections.iter().enumerate() {
        // A twelfth of the limit is reserved for each later section.
        let reserved_bytes = (sections.len() - index - 1) * MAX_COMMENT_BYTES / 12;
        let mut available_bytes = MAX_COMMENT_BYTES.saturating_sub(output.len() + reserved_bytes);
        let mut shown_count = 0;
        // A line of backticks also lengthens both fences.
        while let Some(line) = lines.get(shown_count).filter(|line| line.len() * 3 <= available_bytes) {
            available_bytes -= line.len() + 1;
            shown_count += 1;
        }
        let body = lines[..shown_count].join("\n");
        let fence = "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
        output += &format!("\n#### {title}\n\n{fence}diff\n{body}\n{fence}\n");
        if shown_count < lines.len() {
            let omitted = format_count(lines.len() - shown_count, "more line");
            output += &format!("\n{omitted} not shown; `muster diff` prints them all.\n");
        }
    }
    output
}
