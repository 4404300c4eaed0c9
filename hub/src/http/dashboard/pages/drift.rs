//! Drift across the fleet: what is unrepaired, and the latest repairs.

use askama::Template;
use muster_protocol::api::{Connection, Filter};

use crate::{
    http::dashboard::{
        components::{
            objects::ObjectCard,
            timeline::{Timeline, is_drift_repair},
            widgets::{Pager, format_count},
        },
        request::{Layout, PageRequest, PageResult, render_page},
    },
    service::query::{self, Scope},
};

const OBJECTS_PER_PAGE: usize = 25;
const MAX_REPAIRS: u32 = 10;

#[derive(Template)]
#[template(path = "drift.html")]
struct Page<'a> {
    layout: Layout,
    object_count: usize,
    cluster_count: usize,
    disconnected_count: usize,
    cards: Vec<ObjectCard<'a>>,
    pager: Pager,
    repairs: Timeline,
}

/// Renders `/drift`.
pub async fn render(request: PageRequest) -> PageResult {
    let repairs = Filter { limit: Some(MAX_REPAIRS), ..request.get_filter() };
    let repairs = query::get_history_page(&request.take_snapshot(), &repairs, is_drift_repair).await?;
    let snapshot = request.take_snapshot();
    let scope = Scope::new(&snapshot, &request.get_filter())?;
    let views: Vec<_> = snapshot.list_cluster_views(&scope).collect();
    let statuses = views.iter().flat_map(|view| view.list_reported_objects().map(move |status| (view, status)));
    let mut drifted: Vec<_> = statuses.filter(|(_, status)| !status.drift.is_empty()).collect();
    let object_count = drifted.len();
    let cluster_count = drifted.chunk_by(|a, b| a.0.id == b.0.id).count();
    let pager = Pager::paginate(&mut drifted, OBJECTS_PER_PAGE, &request.url);
    let cards =
        drifted.iter().map(|(view, status)| ObjectCard::new(view, status).with_cluster().with_actions(&request, view));
    render_page(Page {
        layout: request.build_layout("/drift", "Drift"),
        disconnected_count: views.iter().filter(|view| view.connection != Connection::Connected).count(),
        cards: cards.collect(),
        repairs: Timeline::new(repairs.items),
        object_count,
        cluster_count,
        pager,
    })
}
