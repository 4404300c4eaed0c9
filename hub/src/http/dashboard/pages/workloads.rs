//! Every workload, or every object, across the fleet.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use askama::Template;
use muster_manifests::{PlannedResource, Variant};
use muster_protocol::api::Connection;

use crate::{
    http::dashboard::{
        components::{
            objects::ObjectLabel,
            widgets::{Badge, ConditionFilter, Pager, ReplicaBar, format_count, format_number, matches_search},
        },
        request::{Layout, PageRequest, PageResult, render_page},
        url::PageUrl,
    },
    service::query::{ClusterView, Condition, Scope},
};

const ROWS_PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "workloads.html")]
struct Page<'a> {
    layout: Layout,
    condition_filter: ConditionFilter,
    lines: Vec<WorkloadLine<'a>>,
    pager: Pager,
}

struct WorkloadLine<'a> {
    row: &'a PlannedResource,
    /// With the number of clusters that are in each.
    conditions: BTreeMap<Condition, usize>,
    clusters: usize,
    bar: ReplicaBar,
}

/// Renders `/workloads`.
pub async fn render(request: PageRequest) -> PageResult {
    let snapshot = request.take_snapshot();
    let url = &request.url;
    let unfiltered = Scope::default();
    let scope = Scope::new(&snapshot, &request.get_filter())?;
    let live = request.hub.queries.state.get_control_status();
    let views: Vec<_> = snapshot.list_cluster_views(&unfiltered).collect();

    // Evaluating every pair of resource and cluster would be too slow, so only reported exceptions are visited.
    let mut reported: HashMap<_, BTreeSet<_>> = HashMap::new();
    for status in views
        .iter()
        .filter(|view| view.connection == Connection::Connected)
        .flat_map(ClusterView::list_reported_objects)
    {
        reported.entry(&status.key).or_default().insert(Condition::from_status(status));
    }
    let mut unconfirmed: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for view in views.iter().filter(|view| view.get_unlisted_condition() != Condition::Healthy) {
        unconfirmed.entry(view.get_unlisted_condition()).or_default().push(view.id);
    }
    let list_conditions = |row: &PlannedResource| {
        let mut conditions = reported.get(row.key()).cloned().unwrap_or_default();
        let has_shortfall = live.scheduler.workloads.get(row.key()).is_some_and(|state| state.shortfall > 0);
        conditions.extend(has_shortfall.then_some(Condition::Degraded));
        let applies = unconfirmed.iter().filter(|(_, ids)| ids.iter().any(|id| row.variant(*id).is_some()));
        conditions.extend(applies.map(|(condition, _)| *condition));
        conditions.remove(&Condition::Healthy);
        if conditions.is_empty() {
            conditions.insert(if row.is_unplaced() { Condition::Unknown } else { Condition::Healthy });
        }
        conditions
    };
    let is_in_app = |variant: &Variant| {
        variant.item.parse_sync_options().is_ok_and(|options| options.app.as_deref() == Some(url.get("app")))
    };
    let matches_filters = |row: &PlannedResource| {
        (row.workload().is_some() || url.get("kinds") == "all")
            && scope.has_object(row.key())
            && (url.get("app").is_empty() || row.variants().iter().any(is_in_app))
            && matches_search(row.key().as_str(), url.get("q"))
    };
    let mut rows: Vec<_> =
        snapshot.rows().iter().filter(|row| matches_filters(row)).map(|row| (list_conditions(row), &**row)).collect();
    // One lost cluster affects nearly every workload, and must not hide those that have a problem of their own.
    let get_sort_key = |conditions: &BTreeSet<_>| {
        conditions.iter().copied().find(|condition| *condition != Condition::Lost).unwrap_or(Condition::Away)
    };
    rows.sort_by_cached_key(|(conditions, _)| get_sort_key(conditions));
    let condition_filter =
        ConditionFilter::apply(&mut rows, url, |(conditions, _), condition| conditions.contains(&condition));
    let pager = Pager::paginate(&mut rows, ROWS_PER_PAGE, url);

    let build_line = |(conditions, row): (BTreeSet<_>, _)| {
        let conditions = conditions.into_iter().map(|condition| (condition, 0)).collect();
        let mut line = WorkloadLine { row, conditions, clusters: 0, bar: ReplicaBar::default() };
        for view in row.iter_placements().map(|(id, _)| &views[id.index()]) {
            line.clusters += 1;
            line.conditions.entry(view.get_object_condition(row.key())).and_modify(|clusters| *clusters += 1);
            line.bar.ready += u64::from(view.get_ready_replicas(row).unwrap_or(0));
        }
        let planned = row
            .workload()
            .into_iter()
            .flat_map(|workload| workload.list_shares().map(|(_, share)| share.replicas).chain([workload.unplaced()]));
        line.bar.published = planned.map(u64::from).sum();
        line.bar.planned = line.bar.published;
        line.bar.scale = line.bar.published.max(line.bar.ready);
        line
    };
    render_page(Page {
        layout: request.build_layout("/workloads", "Workloads"),
        lines: rows.into_iter().map(build_line).collect(),
        condition_filter,
        pager,
    })
}
