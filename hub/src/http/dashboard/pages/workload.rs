//! One object across the fleet: where its replicas are and why, and the manifest that each cluster receives.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use muster_manifests::{ClusterExplanation, Explanation, PlannedResource, explain, yaml};
use muster_object::{ObjectKey, redact};
use muster_protocol::api::live::{Adjustment, Adjustments};

use crate::{
    http::{
        ApiError,
        dashboard::{
            components::{
                dns_names::DnsNames,
                objects::{ObjectCard, ObjectLabel},
                widgets::{
                    Badge, ConditionFilter, Pager, ReplicaBar, format_count, format_number, format_sentence,
                    matches_search,
                },
            },
            request::{Layout, PageRequest, PageResult, render_page},
            url::PageUrl,
        },
    },
    service::query::{ClusterView, Condition, Scope},
};

const CLUSTERS_PER_PAGE: usize = 25;
const MAX_CARDS: usize = 2;
const MAX_REASONS: usize = 20;
const MAX_CLUSTERS_PER_REASON: usize = 8;
const MAX_YAML_BYTES: usize = 200_000;

#[derive(Template)]
#[template(path = "workload.html")]
struct Page<'a> {
    layout: Layout,
    row: &'a PlannedResource,
    explanation: &'a Explanation,
    adjustments: Option<&'a Adjustments>,
    /// In the whole fleet.
    planned_total: u64,
    ready_total: u64,
    cards: Vec<ObjectCard<'a>>,
    condition_filter: ConditionFilter,
    lines: Vec<ClusterLine<'a>>,
    pager: Pager,
    names: DnsNames,
    /// The clusters that do not have the object, grouped by reason.
    absent: Vec<(&'a str, Vec<&'a str>)>,
    rendered: Option<(&'a ClusterExplanation, String)>,
}

struct ClusterLine<'a> {
    view: &'a ClusterView<'a>,
    details: &'a ClusterExplanation,
    adjustment: Option<&'a Adjustment>,
    condition: Condition,
    bar: ReplicaBar,
}

/// Renders `/workload`.
pub async fn render(request: PageRequest) -> PageResult {
    let snapshot = request.take_snapshot();
    let url = &request.url.with_fragment("#placed");
    let unfiltered = Scope::default();
    let key: ObjectKey = url.get("object").parse().map_err(ApiError::invalid)?;
    let is_visible = request.principal.grant.can_read(key.namespace());
    let found = match &snapshot.current {
        Some(current) if is_visible => current.publication.find_resource(&key).map(|row| (&current.plan, row)),
        _ => None,
    };
    let (plan, row) =
        found.ok_or_else(|| ApiError::not_found(format!("the published commit has no {key} that you may see")))?;
    let explanation = explain(plan.model(), plan, &key);
    let adjustments = request.hub.queries.state.get_control_status().get_adjustments(&key);
    let adjusted: HashMap<_, _> = adjustments
        .iter()
        .flat_map(|workload| &workload.clusters)
        .map(|adjustment| (&*adjustment.cluster, adjustment))
        .collect();
    let views: Vec<_> = snapshot.list_cluster_views(&unfiltered).collect();

    let mut lines = Vec::new();
    let mut absent = BTreeMap::<_, Vec<_>>::new();
    for (view, details) in views.iter().zip(&explanation.clusters) {
        let adjustment = adjusted.get(view.name()).copied();
        if row.variant(view.id).is_some() || adjustment.is_some() || view.get_object_status(&key).is_some() {
            lines.push(ClusterLine {
                view,
                details,
                adjustment,
                condition: view.get_object_condition(&key),
                bar: build_bar(row, view),
            });
        } else {
            absent.entry(details.reason.as_str()).or_default().push(view.name());
        }
    }
    let unplaced: u64 = row.workload().map_or(0, |workload| workload.unplaced().into());
    let planned_total = unplaced + lines.iter().map(|line| line.bar.planned).sum::<u64>();
    let ready_total = lines.iter().map(|line| line.bar.ready).sum();
    lines.sort_by_key(|line| (line.condition, line.adjustment.is_none()));
    let cards = lines.iter().filter_map(|ClusterLine { view, .. }| {
        let status = view.get_object_status(&key).filter(|status| !status.drift.is_empty())?;
        Some(ObjectCard::new(view, status).with_cluster().with_actions(&request, view))
    });
    let cards = cards.take(MAX_CARDS).collect();
    let list_variants = || lines.iter().filter_map(|line| Some((line.details, row.variant(line.view.id)?)));
    let selected =
        list_variants().find(|(details, _)| details.cluster == url.get("on")).or_else(|| list_variants().next());
    let rendered = selected.map(|(details, variant)| (details, render_yaml(&variant.item)));

    lines.retain(|line| matches_search(line.view.name(), url.get("q")));
    let condition_filter = ConditionFilter::apply(&mut lines, url, |line, condition| line.condition == condition);
    let pager = Pager::paginate(&mut lines, CLUSTERS_PER_PAGE, url);
    let scale =
        lines.iter().map(|ClusterLine { bar, .. }| bar.planned.max(bar.published).max(bar.ready)).max().unwrap_or(0);
    for line in &mut lines {
        line.bar.scale = scale;
    }
    let mut absent: Vec<_> = absent.into_iter().collect();
    absent.sort_by_key(|(_, clusters)| std::cmp::Reverse(clusters.len()));
    let layout = request.build_layout("/workloads", &key);
    let explanation = &explanation;
    let adjustments = adjustments.as_ref();
    let names = DnsNames::find(&request.hub.queries.state.get_control_status(), snapshot.rows(), row);
    render_page(Page {
        names,
        layout,
        row,
        explanation,
        adjustments,
        planned_total,
        ready_total,
        cards,
        condition_filter,
        lines,
        pager,
        absent,
        rendered,
    })
}

fn build_bar(row: &PlannedResource, view: &ClusterView) -> ReplicaBar {
    let published = row.variant(view.id).and_then(|variant| variant.share);
    let planned = row.workload().and_then(|workload| workload.get_share(view.id));
    let [published, planned] = [published, planned].map(|share| share.unwrap_or_default().replicas.into());
    let ready = view.get_ready_replicas(row);
    ReplicaBar { planned, published, ready: ready.unwrap_or(0).into(), is_unreported: ready.is_none(), scale: 0 }
}

/// Returns the manifest with its secrets redacted, truncated to `MAX_YAML_BYTES`.
fn render_yaml(item: &muster_object::BundleItem) -> String {
    let mut object = item.parse_object().unwrap_or_default();
    redact::redact_field(item.key(), "", &mut object);
    let text = yaml::to_string(&object);
    match text.floor_char_boundary(MAX_YAML_BYTES) {
        end if end < text.len() => format!("{}\n# Truncated; `muster render` prints all of it.", &text[..end]),
        _ => text,
    }
}
