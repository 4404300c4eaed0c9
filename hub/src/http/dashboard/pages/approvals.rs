//! The pending approval requests.

use std::collections::BTreeMap;

use askama::{Template, filters::HtmlSafe};
use muster_object::Digest;
use muster_protocol::api::{Approval, ApprovalKind};

use crate::{
    http::{
        ApiError,
        dashboard::{
            components::{
                objects::ObjectLabel,
                widgets::{Pager, RelativeTime, format_count, format_number, format_sentence},
            },
            request::{Layout, PageRequest, PageResult, render_page},
            url::PageUrl,
        },
    },
    service::query::{self, Scope},
};

const GROUPS_PER_PAGE: usize = 20;
const MAX_LISTED_NAMES: usize = 12;

#[derive(Template)]
#[template(path = "approvals.html")]
struct Page {
    layout: Layout,
    groups: Vec<ApprovalGroup>,
    pager: Pager,
}

/// Approvals that differ only in their cluster, or those of several Apps.
#[derive(Template)]
#[template(path = "components/approval_group.html")]
pub struct ApprovalGroup {
    /// Identifies exactly this set of approvals.
    pub id: String,
    pub approvals: Vec<Approval>,
    review_url: Option<PageUrl>,
    /// The limit of the objects, and of the clusters, that are listed.
    pub max_listed: usize,
}

impl HtmlSafe for ApprovalGroup {}

impl ApprovalGroup {
    /// Returns the URL of the confirmation page, if the principal may approve these.
    pub fn get_review_url(&self, request: &PageRequest) -> Option<PageUrl> {
        self.approvals.iter().try_for_each(|approval| request.principal.authorize_approval(approval)).ok()?;
        Some(request.url.with_path("/act").with("do", "approve").with("case", &self.id).with("back", &request.url))
    }

    fn is_app_batch(&self) -> bool {
        self.approvals.len() > 1 && self.approvals[0].app.is_some()
    }

    /// Describes what approving does.
    pub fn format_title(&self) -> String {
        let first = &self.approvals[0];
        let target = match (&first.cluster, self.approvals.len()) {
            (Some(cluster), 1) => cluster.clone(),
            (_, cluster_count) => format_count(cluster_count, "cluster"),
        };
        match first.kind {
            ApprovalKind::Removal => format!("Delete {} from {target}", format_count(first.objects.len(), "object")),
            ApprovalKind::Recovery => "Publish again from the database as it is".into(),
            ApprovalKind::SuspendedFailover => "Fail over the unreachable clusters".into(),
            ApprovalKind::Move => "Finish a stalled move".into(),
            ApprovalKind::Failback => "Move replicas back".into(),
            _ if self.is_app_batch() => format!("Release the changes of {} Apps", self.approvals.len()),
            ApprovalKind::Rollout if let Some(app) = &first.app => format!("Release the change of App {app}"),
            ApprovalKind::Rollout => "Continue a rollout".into(),
            _ => "Continue".into(),
        }
    }
}

/// Groups the pending approvals that match the request's filters. Removals come last. If several Apps wait,
/// the first group has all of their requests once more.
pub fn list_approval_groups(request: &PageRequest) -> Result<Vec<ApprovalGroup>, ApiError> {
    let snapshot = request.take_snapshot();
    let scope = Scope::new(&snapshot, &request.get_filter())?;
    let mut by_content: BTreeMap<_, Vec<Approval>> = BTreeMap::new();
    for approval in query::list_approvals_in_scope(&snapshot, &scope) {
        let objects = approval.objects.iter().chain(&approval.cascaded_objects);
        let names = objects.flat_map(|object| [&object.group, &object.kind, &object.namespace, &object.name]);
        by_content.entry(Digest::hash_parts(names.chain([&approval.reason]))).or_default().push(approval);
    }
    let build_group = |approvals: Vec<Approval>| {
        let id = Digest::hash_parts(approvals.iter().map(|approval| &approval.id)).to_string();
        ApprovalGroup { id, approvals, review_url: None, max_listed: MAX_LISTED_NAMES }
    };
    let mut groups: Vec<_> = by_content.into_values().map(build_group).collect();
    groups.sort_by_key(|group| (group.approvals[0].kind == ApprovalKind::Removal, group.approvals[0].since));
    let app_approvals = groups.iter().flat_map(|group| &group.approvals).filter(|approval| approval.app.is_some());
    let mut app_approvals: Vec<_> = app_approvals.cloned().collect();
    if app_approvals.len() > 1 {
        app_approvals.sort_by(|a, b| a.app.cmp(&b.app));
        groups.insert(0, build_group(app_approvals));
    }
    Ok(groups)
}

/// Renders `/approvals`.
pub async fn render(request: PageRequest) -> PageResult {
    let mut groups = list_approval_groups(&request)?;
    let pager = Pager::paginate(&mut groups, GROUPS_PER_PAGE, &request.url);
    for group in &mut groups {
        group.review_url = group.get_review_url(&request);
    }
    render_page(Page { layout: request.build_layout("/approvals", "Approvals"), groups, pager })
}
