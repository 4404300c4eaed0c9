//! The home page: the condition of every cluster.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use muster_protocol::{
    agent::report::SyncState,
    api::{Connection, Filter, Shortfall},
};

use crate::{
    http::dashboard::{
        components::{
            matrix::Matrix,
            timeline::Timeline,
            widgets::{
                Badge, ConditionFilter, Pager, RelativeTime, format_count, format_number, format_sentence,
                format_short_hash, matches_search,
            },
        },
        request::{Layout, PageRequest, PageResult, render_page},
        url::PageUrl,
    },
    ids::ClusterName,
    service::query::{self, ClusterView, Condition, Scope},
    source::git::Commit,
};

/// Up to this many clusters, each has a card. With more, only the most severe do, and the others get a small square.
const MAX_CARDS: usize = 48;
/// With more clusters than this, the squares of healthy ones shrink, so that unhealthy ones stay on the screen.
const SMALL_SQUARE_THRESHOLD: usize = 600;
const MAX_TIMELINE_ENTRIES: usize = 6;
const GROUPS_PER_PAGE: usize = 40;

#[derive(Template)]
#[template(path = "fleet.html")]
struct Page<'a> {
    layout: Layout,
    commit: Option<&'a Commit>,
    summary: (Condition, String),
    shortfalls: Vec<Shortfall>,
    condition_filter: ConditionFilter,
    labels: BTreeSet<&'a str>,
    groups: Vec<Group<'a>>,
    pager: Pager,
    matrix: Option<Matrix<'a>>,
    latest: Timeline,
    failed_over: &'a BTreeMap<ClusterName, String>,
    is_empty: bool,
    nothing_matches: bool,
    /// Only if no matching cluster has joined.
    first_unjoined: Option<&'a str>,
}

struct Group<'a> {
    /// Empty when the clusters are not grouped.
    title: String,
    filter_url: PageUrl,
    problem_count: usize,
    cards: &'a [&'a ClusterView<'a>],
    squares: &'a [&'a ClusterView<'a>],
}

impl<'a> Group<'a> {
    /// Splits the squares into one row for unhealthy clusters and one for healthy ones.
    fn split_squares(&self) -> impl Iterator<Item = &[&'a ClusterView<'a>]> {
        let (others, healthy) =
            self.squares.split_at(self.squares.partition_point(|view| !view.has_condition(Condition::Healthy)));
        [others, healthy].into_iter().filter(|squares| !squares.is_empty())
    }
}

/// Renders `/`.
pub async fn render(request: PageRequest) -> PageResult {
    let history_filter = Filter { limit: Some(10 * MAX_TIMELINE_ENTRIES as u32), ..Filter::default() };
    let latest = query::get_history_page(&request.take_snapshot(), &history_filter, |_| true).await?.items;
    let live = request.hub.queries.state.get_control_status();
    let snapshot = request.take_snapshot();
    let url = &request.url;
    // In the search box, `env=prod` is a label selector, and any other word is part of a name.
    let (labels, name_terms): (Vec<_>, Vec<_>) =
        url.get("q").split_whitespace().partition(|term| term.contains(['=', '!']));
    let filter = Filter { selector: Some(labels.join(",")), ..request.get_filter() };
    let scope = Scope::new(&snapshot, &filter)?;
    let name_terms = name_terms.join(" ");
    let matching: Vec<_> =
        snapshot.list_cluster_views(&scope).filter(|view| matches_search(view.name(), &name_terms)).collect();
    let mut listed: Vec<_> = matching.iter().collect();
    listed.sort_by_cached_key(|view| view.get_condition());
    let summary = summarize_fleet(&listed, snapshot.clusters().len());
    let condition_filter = ConditionFilter::apply(&mut listed, url, |view, condition| view.has_condition(condition));

    let label = url.get("group");
    let mut by_value: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for view in &listed {
        by_value.entry(view.cluster.labels.get(label)).or_default().push(*view);
    }
    let mut groups: Vec<_> = by_value.iter().collect();
    groups.sort_by_key(|(value, members)| (members[0].get_condition(), value.is_none()));
    let pager = Pager::paginate(&mut groups, GROUPS_PER_PAGE, url);
    let max_cards_per_group = if groups.len() == 1 { 12 } else { 4 };
    let build_group = |(value, members): (&Option<&String>, _)| {
        let members: &[&ClusterView] = Vec::as_slice(members);
        let severe_count = members.iter().take_while(|view| view.get_condition() <= Condition::Unknown).count();
        let cards = if listed.len() <= MAX_CARDS { members.len() } else { severe_count.min(max_cards_per_group) };
        let term = value.map_or(format!("!{label}"), |value| format!("{label}={value}"));
        Group {
            title: value
                .cloned()
                .unwrap_or_else(|| if label.is_empty() { label.into() } else { format!("no {label}") }),
            filter_url: url.with("q", format!("{} {term}", url.get("q")).trim()).with("group", ""),
            problem_count: members.iter().filter(|view| view.get_condition().needs_attention()).count(),
            cards: &members[..cards],
            squares: &members[cards..],
        }
    };
    render_page(Page {
        layout: request.build_layout("/", "Fleet"),
        commit: snapshot.current.as_ref().map(|current| &current.commit),
        labels: snapshot.clusters().iter().flat_map(|cluster| cluster.labels.keys()).map(String::as_str).collect(),
        groups: groups.into_iter().map(build_group).collect(),
        matrix: if url.get("view") == "matrix" {
            Some(Matrix::new(&snapshot, &scope, listed.clone(), url))
        } else {
            None
        },
        latest: Timeline::new_summary(latest, MAX_TIMELINE_ENTRIES),
        failed_over: &live.scheduler.fleet.lost,
        is_empty: snapshot.clusters().is_empty(),
        nothing_matches: listed.is_empty(),
        first_unjoined: if matching.iter().all(|view| view.has_condition(Condition::Never)) {
            matching.first().map(ClusterView::name)
        } else {
            None
        },
        shortfalls: query::list_shortfalls(&request.hub.queries, &scope),
        summary,
        condition_filter,
        pager,
    })
}

/// Returns the page's heading and its condition. `views` is sorted by severity.
fn summarize_fleet(views: &[&ClusterView], fleet_size: usize) -> (Condition, String) {
    let Some(worst) = views.first().map(|view| view.get_condition()) else {
        return (Condition::Never, if fleet_size == 0 { "No clusters yet" } else { "No cluster matches" }.into());
    };
    let is_counted =
        |condition: Condition| if worst.needs_attention() { condition.needs_attention() } else { condition == worst };
    let affected = views.iter().filter(|view| is_counted(view.get_condition())).count();
    let subject = match views {
        [only] => only.name().into(),
        _ if affected == views.len() => format!("All {}", format_count(affected, "cluster")),
        _ => format!("{} of {}", format_number(affected), format_count(views.len(), "cluster")),
    };
    let select_verb = |singular, plural| if affected == 1 { singular } else { plural };
    let predicate = match worst {
        _ if worst.needs_attention() => select_verb("needs attention", "need attention").into(),
        Condition::Healthy => select_verb("matches Git and is healthy", "match Git and are healthy").into(),
        Condition::Never => select_verb("has yet to join", "have yet to join").into(),
        Condition::Unknown => select_verb("is of unknown health", "are of unknown health").into(),
        _ => format!("{} {}", select_verb("is", "are"), worst.as_str()),
    };
    (worst, format!("{subject} {predicate}"))
}

/// Returns the badges for sync state and health, or only for the connection if the cluster does not report.
pub fn build_cluster_badges(view: &ClusterView) -> Vec<Badge> {
    if view.connection != Connection::Connected {
        return vec![Badge::from_condition(view.get_condition())];
    }
    let counts = view.counts;
    let objects =
        [(Condition::Failed, counts.failed), (Condition::Held, counts.held), (Condition::Drifted, counts.drifted)];
    let objects = objects.into_iter().filter(|(_, count)| *count > 0);
    let objects = objects
        .map(|(condition, count)| Badge::new(condition, format!("{} {}", format_number(count), condition.as_str())));
    let sync = match view.sync {
        SyncState::Synced => Some(Badge::new(Condition::Healthy, "synced")),
        SyncState::Syncing | SyncState::Paused => Some(Badge::from_condition(Condition::from(view.sync))),
        _ => None,
    };
    let drained = view.get_drained_by().map(|_| Badge::new(Condition::Away, "drained"));
    sync.into_iter()
        .chain(objects)
        .chain([Badge::from_condition(Condition::from(view.health))])
        .chain(drained)
        .collect()
}
