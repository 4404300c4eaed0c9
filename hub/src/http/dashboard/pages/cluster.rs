//! One cluster: its problems, its repaired drift, and all its objects.

use askama::Template;
use axum::extract::Path;
use muster_object::{ObjectKey, capacity::Capacity};
use muster_protocol::{
    agent::{
        directives::Pause,
        report::{ClusterInfo, ObjectStatus},
    },
    api::{
        Connection, DirectiveKind, Filter,
        live::{DrainProgress, DrainState},
    },
};

use super::fleet::build_cluster_badges;
use crate::{
    http::{
        ApiError,
        dashboard::{
            components::{
                objects::{ObjectCard, ObjectLabel},
                timeline::{Timeline, is_drift_repair},
                widgets::{
                    Badge, ConditionFilter, Pager, RelativeTime, format_count, format_number, format_sentence,
                    format_short_hash, matches_search,
                },
            },
            request::{Layout, PageRequest, PageResult, render_page},
            url::PageUrl,
        },
    },
    service::query::{self, ClusterView, Condition, Scope, Snapshot},
};

const MAX_CARDS: usize = 12;
const MAX_REPAIRS: u32 = 5;
const OBJECTS_PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "cluster.html")]
struct Page<'a> {
    layout: Layout,
    view: &'a ClusterView<'a>,
    cluster_info: Option<&'a ClusterInfo>,
    gauges: Vec<Gauge>,
    /// Only once the agent has acknowledged it.
    pause: Option<Pause>,
    pending_directives: Vec<(DirectiveKind, Option<ObjectKey>)>,
    drain: Option<(String, DrainProgress)>,
    actions: Vec<(&'static str, PageUrl)>,
    cards: Vec<ObjectCard<'a>>,
    omitted_card_count: usize,
    repairs: Timeline,
    condition_filter: ConditionFilter,
    lines: Vec<ObjectLine<'a>>,
    pager: Pager,
}

struct ObjectLine<'a> {
    key: &'a ObjectKey,
    condition: Condition,
    status: Option<&'a ObjectStatus>,
}

struct Gauge {
    name: &'static str,
    requested: String,
    percent: u64,
}

/// Renders `/clusters/{name}`.
pub async fn render(request: PageRequest, Path(name): Path<String>) -> PageResult {
    let snapshot = request.take_snapshot();
    let url = &request.url.with_fragment("#objects");
    let filter = Filter { cluster: Some(name.clone()), namespace: url.get_non_empty("namespace"), ..Filter::default() };
    let repairs = Filter { limit: Some(MAX_REPAIRS), ..filter.clone() };
    let repairs = query::get_history_page(&snapshot, &repairs, is_drift_repair).await?.items;
    let scope = Scope::new(&snapshot, &filter)?;
    let visible = Scope::all_visible(&snapshot);
    let id = snapshot
        .find_cluster_id(&name)
        .ok_or_else(|| ApiError::not_found(format!("Git declares no cluster {name:?}")))?;
    let view = &snapshot.get_cluster_view(id, &visible);

    let mut problems: Vec<_> = view.list_reported_objects().filter(|status| scope.has_object(&status.key)).collect();
    problems.retain(|status| Condition::from_status(status) <= Condition::Paused);
    problems.sort_by_key(|status| Condition::from_status(status));
    let mut lines = list_object_lines(&snapshot, view, &scope);
    lines.retain(|line| matches_search(line.key.as_str(), url.get("q")));
    let condition_filter = ConditionFilter::apply(&mut lines, url, |line, condition| line.condition == condition);
    let pager = Pager::paginate(&mut lines, OBJECTS_PER_PAGE, url);

    let pause = view.find_pause(None);
    let drained = view.get_drained_by();
    let actions = [
        (view.counts.drifted > 0, "Revert all drift", "revert"),
        (pause.is_none(), "Pause", "pause"),
        (pause.is_some(), "Resume", "resume"),
        (drained.is_none(), "Drain", "drain"),
        (drained.is_some(), "Undrain", "undrain"),
    ];
    let may_change = request.principal.authorize_change(None).is_ok();
    let actions = actions.into_iter().filter(|(applies, ..)| *applies && may_change);
    let cluster_info = view.observed.as_ref().map(|observed| &*observed.cluster_info);
    render_page(Page {
        layout: request.build_layout("/", &name),
        gauges: cluster_info
            .and_then(|cluster_info| cluster_info.capacity.as_ref())
            .map(build_gauges)
            .unwrap_or_default(),
        drain: drained.map(|by| (by, query::get_drain_progress(&snapshot, &name))),
        actions: actions.map(|(_, label, action)| (label, request.get_action_url(action, &name, None))).collect(),
        cards: problems
            .iter()
            .take(MAX_CARDS)
            .map(|status| ObjectCard::new(view, status).with_actions(&request, view))
            .collect(),
        omitted_card_count: problems.len().saturating_sub(MAX_CARDS),
        repairs: Timeline::new(repairs),
        view,
        cluster_info,
        pause: if view.is_pending(DirectiveKind::Pause, None) { None } else { pause },
        pending_directives: view.list_pending_directives(),
        condition_filter,
        lines,
        pager,
    })
}

fn describe_drain(progress: &DrainProgress) -> &'static str {
    match progress.get_state() {
        DrainState::Pending | DrainState::Moving => "replicas are still moving",
        DrainState::Stranded => "some replicas cannot move",
        DrainState::Unconfirmed => "there is no evidence that it is empty",
        DrainState::Safe => "safe to take down",
    }
}

/// Lists the objects that are placed on the cluster or being removed from it, the most severe first.
fn list_object_lines<'a>(snapshot: &'a Snapshot, view: &'a ClusterView, scope: &Scope) -> Vec<ObjectLine<'a>> {
    let placed = snapshot.rows().iter().filter(|row| row.variant(view.id).is_some()).map(|row| row.key());
    let unlisted = placed.filter(|key| view.get_object_status(key).is_none());
    let keys =
        view.list_reported_objects().map(|status| &status.key).chain(unlisted).filter(|key| scope.has_object(key));
    let build_line =
        |key| ObjectLine { key, condition: view.get_object_condition(key), status: view.get_object_status(key) };
    let mut lines: Vec<_> = keys.map(build_line).collect();
    lines.sort_by_key(|line| line.condition);
    lines
}

fn build_gauges(capacity: &Capacity) -> Vec<Gauge> {
    let build_gauge = |(name, resource, unit, suffix): (_, &str, f64, &str)| {
        let mut allocatable = 0u64;
        let mut free = 0u64;
        for node in &capacity.nodes {
            allocatable = allocatable.saturating_add(node.allocatable.get(resource).copied().unwrap_or(0));
            free = free.saturating_add(node.free.get(resource).copied().unwrap_or(0));
        }
        let used = allocatable.saturating_sub(free);
        let to_unit = |amount: u64| (amount as f64 / unit * 10.0).round() / 10.0;
        let requested = format!("{} of {}{suffix}", to_unit(used), to_unit(allocatable));
        Some(Gauge { name, requested, percent: used.saturating_mul(100).checked_div(allocatable)? })
    };
    let resources =
        [("CPU requested", "cpu", 1000.0, " cores"), ("Memory requested", "memory", f64::from(1 << 30), " GiB")];
    resources.into_iter().filter_map(build_gauge).collect()
}
