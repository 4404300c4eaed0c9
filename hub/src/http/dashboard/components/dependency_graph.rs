//! The graph of the dependencies between Apps, with each App to the right of those that it depends on.
//!
//! A graph that does not fit is drawn in part, and the other Apps are links that put it in focus on them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use askama::{Template, filters::HtmlSafe};
use muster_manifests::{AppStatus, ClusterId, DependencyGraph as Graph, LoadedModel};
use muster_protocol::{agent::report::StatusReason, api::Connection};

use super::widgets::format_count;
use crate::{
    http::dashboard::url::PageUrl,
    service::query::{Condition, Scope, Snapshot},
};

const MAX_COLUMNS: usize = 5;
const MAX_ROWS: usize = 10;
const MAX_LISTED_WAITS: usize = 10;
const MAX_LABEL_CHARS: usize = 24;
const BOX_WIDTH: usize = 196;
const BOX_HEIGHT: usize = 44;
const COLUMN_GAP: usize = 52;
const ROW_GAP: usize = 14;

/// The `/apps` page's graph. It renders as nothing if no visible App depends on another.
#[derive(Default, Template)]
#[template(path = "components/dependency_graph.html")]
pub struct DependencyGraph<'a> {
    /// The App whose dependencies and dependants are drawn, with the URL that ends the focus.
    focus: Option<(&'a str, PageUrl)>,
    width: usize,
    height: usize,
    boxes: Vec<AppBox<'a>>,
    /// SVG path data, each with its description.
    edges: Vec<(String, String)>,
    omitted: Vec<(&'a str, PageUrl)>,
    waits: Vec<(&'a str, Wait)>,
}

impl HtmlSafe for DependencyGraph<'_> {}

struct AppBox<'a> {
    name: &'a str,
    url: PageUrl,
    x: usize,
    y: usize,
    /// The class of its condition, and whether it is in focus.
    classes: String,
    note: String,
}

/// The clusters on which an App waits for a dependency, and the message of the first.
#[derive(Clone, Default)]
struct Wait {
    clusters: BTreeSet<ClusterId>,
    message: String,
}

/// Shortens `name` in the middle, since both its namespace and its end tell Apps apart.
fn format_label(name: &str) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= MAX_LABEL_CHARS {
        return name.into();
    }
    let (head, tail) =
        (&characters[..MAX_LABEL_CHARS / 3], &characters[characters.len() - MAX_LABEL_CHARS * 2 / 3 + 1..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

impl<'a> DependencyGraph<'a> {
    /// Draws the Apps of `snapshot` that are `is_visible`, around the one that `url` names in `app`, if any.
    pub fn new(snapshot: &'a Snapshot, is_visible: impl Fn(&AppStatus) -> bool, url: &PageUrl) -> Self {
        let Some(model) = snapshot.current.as_ref().map(|current| &**current.plan.model()) else {
            return Self::default();
        };
        let graph = model.dependencies();
        let visible: Vec<_> =
            graph.nodes.iter().map(|node| model.find_app(&node.name).is_some_and(&is_visible)).collect();
        let focus = graph.find_index(url.get("app")).filter(|&index| visible[index]);
        let columns = assign_columns(graph, &visible, focus);
        if columns.is_empty() {
            return Self::default();
        }
        let waits = collect_waits(snapshot, model, &columns);
        let has_error = |index: usize| model.find_app(&graph.nodes[index].name).is_some_and(|app| app.error.is_some());
        let cells = assign_cells(graph, &columns, focus, |index| has_error(index) || waits.contains_key(&index));
        let get_name = |index: usize| &*graph.nodes[index].name;
        let build_url = |name: &str| PageUrl::from_path("/apps").with("app", name);

        let mut component = Self { focus: focus.map(|index| (get_name(index), build_url(""))), ..Self::default() };
        for (&index, &cell) in &cells {
            let node = &graph.nodes[index];
            let count_visible = |indices: &[usize]| indices.iter().filter(|&&other| visible[other]).count();
            let (condition, note) = match (waits.get(&index), count_visible(&node.dependants)) {
                _ if has_error(index) => (Condition::Failed.as_str(), "has errors".into()),
                (Some(wait), _) => {
                    (Condition::Syncing.as_str(), format!("waits on {}", format_count(wait.clusters.len(), "cluster")))
                }
                (None, 0) => ("", format!("depends on {}", format_count(count_visible(&node.dependencies), "App"))),
                (None, count) => ("", format!("required by {}", format_count(count, "App"))),
            };
            let classes = if focus == Some(index) { format!("{condition} focused") } else { condition.into() };
            let (x, y) = get_position(cell);
            component.width = component.width.max(x + BOX_WIDTH + 2);
            component.height = component.height.max(y + BOX_HEIGHT + ROW_GAP);
            component.boxes.push(AppBox { name: &node.name, url: build_url(&node.name), x, y, classes, note });
            for (dependency, source) in node.dependencies.iter().filter_map(|other| cells.get_key_value(other)) {
                let description = format!("{} depends on {}", node.name, get_name(*dependency));
                component.edges.push((format_edge(*source, cell), description));
            }
        }
        let omitted = columns.keys().filter(|index| !cells.contains_key(index));
        component.omitted = omitted.map(|&index| (get_name(index), build_url(get_name(index)))).collect();
        let waits = waits.into_iter().take(MAX_LISTED_WAITS);
        component.waits = waits.map(|(index, wait)| (get_name(index), wait)).collect();
        component
    }
}

/// Returns the column of each `visible` node that has a visible neighbour. With a `focus`, only of the nodes that it
/// reaches in either direction, each as close to it as the edges allow.
fn assign_columns(graph: &Graph, visible: &[bool], focus: Option<usize>) -> BTreeMap<usize, isize> {
    let mut columns = BTreeMap::from_iter(focus.map(|index| (index, 0)));
    for &index in graph.order.iter().filter(|&&index| visible[index] && Some(index) != focus) {
        let node = &graph.nodes[index];
        let column = node.dependencies.iter().filter_map(|dependency| Some(columns.get(dependency)? + 1)).max();
        let is_root = focus.is_none() && node.dependants.iter().any(|&dependant| visible[dependant]);
        columns.extend(column.or(is_root.then_some(0)).map(|column| (index, column)));
    }
    let before_focus = graph.order.iter().rev().skip_while(|&&index| Some(index) != focus).skip(1);
    for &index in before_focus.filter(|&&index| visible[index]) {
        let dependant_columns = graph.nodes[index].dependants.iter().filter_map(|dependant| columns.get(dependant));
        let column = dependant_columns.copied().min().filter(|column| *column <= 0);
        columns.extend(column.map(|column| (index, column - 1)));
    }
    columns
}

/// Returns the column and row of each node that fits. The nodes that are `is_urgent` or have most dependants fit first.
fn assign_cells(
    graph: &Graph,
    columns: &BTreeMap<usize, isize>,
    focus: Option<usize>,
    is_urgent: impl Fn(usize) -> bool,
) -> BTreeMap<usize, (usize, usize)> {
    let mut by_column = BTreeMap::<isize, Vec<usize>>::new();
    for (&index, &column) in columns {
        by_column.entry(column).or_default().push(index);
    }
    let mut by_column: Vec<_> = by_column.into_iter().collect();
    by_column.sort_by_key(|(column, _)| column.abs());
    by_column.truncate(MAX_COLUMNS);
    by_column.sort_by_key(|(column, _)| *column);
    let mut cells = BTreeMap::<usize, (usize, usize)>::new();
    for (column, (_, mut indices)) in by_column.into_iter().enumerate() {
        // The mean row of the dependencies that are drawn, so that few edges cross.
        let get_mean_row = |index: usize| {
            let rows: Vec<_> = graph.nodes[index].dependencies.iter().filter_map(|other| cells.get(other)).collect();
            (rows.iter().map(|(_, row)| row * 100).sum::<usize>()).checked_div(rows.len())
        };
        indices.sort_by_cached_key(|&index| {
            let is_detached = focus.is_none() && get_mean_row(index).is_none();
            (!is_urgent(index), is_detached, Reverse(graph.nodes[index].dependants.len()))
        });
        indices.truncate(MAX_ROWS);
        indices.sort_by_cached_key(|&index| get_mean_row(index));
        cells.extend(indices.into_iter().enumerate().map(|(row, index)| (index, (column, row))));
    }
    cells
}

/// Returns the waits that connected clusters report for the nodes in `columns`.
fn collect_waits(snapshot: &Snapshot, model: &LoadedModel, columns: &BTreeMap<usize, isize>) -> BTreeMap<usize, Wait> {
    let graph = model.dependencies();
    let scope = Scope::all_visible(snapshot);
    let mut waits = BTreeMap::<usize, Wait>::new();
    for view in snapshot.list_cluster_views(&scope).filter(|view| view.connection == Connection::Connected) {
        for status in view.list_reported_objects() {
            if status.reason != Some(StatusReason::WaitingForDependency) {
                continue;
            }
            let owners = model.iter_owning_apps(&status.key).filter_map(|app| graph.find_index(app));
            for index in
                owners.filter(|index| columns.contains_key(index) && graph.nodes[*index].clusters.contains(view.id))
            {
                let create_wait = || Wait { message: status.message.clone(), ..Wait::default() };
                waits.entry(index).or_insert_with(create_wait).clusters.insert(view.id);
            }
        }
    }
    waits
}

/// Returns the top left corner of the box in a column and row.
fn get_position((column, row): (usize, usize)) -> (usize, usize) {
    (column * (BOX_WIDTH + COLUMN_GAP) + 2, row * (BOX_HEIGHT + ROW_GAP) + 2)
}

/// Returns the path between two cells. One that skips a column runs in the gap between two rows.
fn format_edge(source: (usize, usize), target: (usize, usize)) -> String {
    let ((left, top), (end_x, end_top)) = (get_position(source), get_position(target));
    let (start_x, start_y, end_y) = (left + BOX_WIDTH, top + BOX_HEIGHT / 2, end_top + BOX_HEIGHT / 2);
    let format_curve = |x: usize, from_y: usize, to_y: usize| {
        let middle = x + COLUMN_GAP / 2;
        format!("C{middle} {from_y} {middle} {to_y} {} {to_y}", x + COLUMN_GAP)
    };
    let last_x = end_x - COLUMN_GAP;
    if target.0 == source.0 + 1 {
        return format!("M{start_x} {start_y}{}", format_curve(start_x, start_y, end_y));
    }
    let gap_y = top + BOX_HEIGHT + ROW_GAP / 2;
    format!(
        "M{start_x} {start_y}{}H{last_x}{}",
        format_curve(start_x, start_y, gap_y),
        format_curve(last_x, gap_y, end_y)
    )
}
