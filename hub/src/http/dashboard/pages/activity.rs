//! The history, which can be filtered by category.

use askama::Template;
use muster_protocol::api::{Filter, Topic};

use crate::{
    http::dashboard::{
        components::timeline::Timeline,
        request::{Layout, PageRequest, PageResult, render_page},
        url::PageUrl,
    },
    service::query,
};

const RECORDS_PER_PAGE: u32 = 100;

/// The values of the `kind` parameter, and the topics that each selects.
const CATEGORIES: [(&str, &[Topic]); 5] = [
    ("commits", &[Topic::Commit, Topic::Rejection, Topic::Rollout, Topic::Halt]),
    ("drift", &[Topic::Drift]),
    ("scheduling", &[Topic::Failover, Topic::Move, Topic::Drain, Topic::Dns]),
    ("removals", &[Topic::Removal]),
    ("people", &[Topic::Approval, Topic::Pause, Topic::Drain, Topic::Access, Topic::Membership]),
];

#[derive(Template)]
#[template(path = "activity.html")]
struct Page {
    layout: Layout,
    timeline: Timeline,
    older: Option<PageUrl>,
}

/// Renders `/activity`.
pub async fn render(request: PageRequest) -> PageResult {
    let topics = CATEGORIES.iter().find(|(kind, _)| *kind == request.url.get("kind")).map(|(_, topics)| *topics);
    let filter = Filter { limit: Some(RECORDS_PER_PAGE), ..request.get_filter() };
    let page = query::get_history_page(&request.take_snapshot(), &filter, |record| {
        topics.is_none_or(|topics| topics.contains(&record.topic))
    })
    .await?;
    let older = page.next.map(|next| request.url.with("after", next));
    render_page(Page {
        layout: request.build_layout("/activity", "Activity"),
        timeline: Timeline::new(page.items),
        older,
    })
}
