//! Each rollout in progress, as a pipeline of its stages.

use askama::Template;
use muster_protocol::api::rollout::{RolloutProgress, StageProgress, State};

use super::approvals;
use crate::{
    http::dashboard::{
        components::{
            objects::ObjectLabel,
            widgets::{
                Badge, Pager, RelativeTime, ReplicaBar, format_count, format_number, format_sentence, format_short_hash,
            },
        },
        request::{Layout, PageRequest, PageResult, render_page},
        url::PageUrl,
    },
    service::query::{self, Condition, Scope},
};

const ROLLOUTS_PER_PAGE: usize = 20;
const MAX_LISTED_OBJECTS: usize = 8;

#[derive(Template)]
#[template(path = "rollouts.html")]
struct Page {
    layout: Layout,
    /// Each with the URL at which the principal can approve its pending request.
    rollouts: Vec<(RolloutProgress, Option<PageUrl>)>,
    declared_count: usize,
    pager: Pager,
}

/// Renders `/rollouts`.
pub async fn render(request: PageRequest) -> PageResult {
    let snapshot = request.take_snapshot();
    let mut rollouts = query::list_rollouts(&snapshot, &Scope::new(&snapshot, &request.get_filter())?);
    rollouts.sort_by_key(|rollout| (!rollout.state.has_failed(), rollout.approval.is_none()));
    let pager = Pager::paginate(&mut rollouts, ROLLOUTS_PER_PAGE, &request.url);
    let groups = approvals::list_approval_groups(&request)?;
    let with_review = |rollout: RolloutProgress| {
        let group = groups.iter().rfind(|group| rollout.approval.as_ref() == Some(&group.approvals[0].id));
        (rollout, group.and_then(|group| group.get_review_url(&request)))
    };
    let rollouts = rollouts.into_iter().map(with_review).collect();
    let declared_count = snapshot.current.as_ref().map_or(0, |current| current.plan.model().count_rollouts());
    render_page(Page { layout: request.build_layout("/rollouts", "Rollouts"), rollouts, declared_count, pager })
}

fn to_condition(state: impl std::borrow::Borrow<State>) -> Condition {
    match state.borrow() {
        State::Pending => Condition::Never,
        State::Progressing | State::Soaking => Condition::Progressing,
        State::Waiting => Condition::Held,
        State::Halted | State::RolledBack => Condition::Failed,
        State::Passed => Condition::Healthy,
    }
}

fn build_bar(stage: &StageProgress) -> ReplicaBar {
    let total = stage.clusters as u64;
    ReplicaBar { planned: total, published: total, ready: stage.healthy as u64, is_unreported: false, scale: total }
}
