//! Operator actions. Each has a confirmation page that describes its effect, and a form that executes it.

use askama::Template;
use axum::{
    Form,
    extract::Query,
    response::{IntoResponse, Redirect},
};
use muster_object::ObjectKey;
use muster_protocol::api::{ApprovalKind, Connection, NewPause, NewRevert, Target, live::RemainingWorkload};
use serde::Deserialize;

use super::approvals::{self, ApprovalGroup};
use crate::{
    http::{
        ApiError,
        dashboard::{
            components::{
                objects::{ObjectCard, ObjectLabel},
                widgets::format_count,
            },
            request::{Layout, PageRequest, PageResult, render_page},
            url::sanitize_redirect,
        },
    },
    service::{
        commands::revert,
        query::{Scope, get_drain_progress},
    },
};

const MAX_CARDS: usize = 100;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Approve,
    Revert,
    Pause,
    Resume,
    Drain,
    Undrain,
}

/// The parameters of an action: in the query of its confirmation page, and in the posted form.
#[derive(Deserialize)]
pub struct ActionForm {
    #[serde(rename = "do")]
    action: Action,
    #[serde(default)]
    cluster: String,
    object: Option<ObjectKey>,
    #[serde(default)]
    back: String,
    /// The space-separated ids of the approvals, or of the fields to revert.
    #[serde(default)]
    ids: String,
    /// Zero stands for "until it is resumed".
    #[serde(default)]
    seconds: u32,
    #[serde(default)]
    reason: String,
}

#[derive(Template)]
#[template(path = "action.html")]
struct Page<'a> {
    layout: Layout,
    form: &'a ActionForm,
    description: &'static str,
    button: &'static str,
    is_destructive: bool,
    group: Option<ApprovalGroup>,
    cards: Vec<ObjectCard<'a>>,
    omitted_card_count: usize,
    /// The action is a directive to an agent that is not connected.
    is_deferred: bool,
    /// For a drain: the replicas that are on the cluster.
    running: Vec<RemainingWorkload>,
}

/// Renders the confirmation page at `/act`.
pub async fn render_confirmation(request: PageRequest, Query(mut form): Query<ActionForm>) -> PageResult {
    let snapshot = request.take_snapshot();
    let visible = Scope::all_visible(&snapshot);
    let view = snapshot.find_cluster_id(&form.cluster).map(|id| snapshot.get_cluster_view(id, &visible));
    let mut group = None;
    if form.action == Action::Approve {
        let found =
            approvals::list_approval_groups(&request)?.into_iter().find(|group| group.id == request.url.get("case"));
        let mut found =
            found.ok_or_else(|| ApiError::conflict("the pending approvals have changed; review them again"))?;
        found.approvals.iter().try_for_each(|approval| request.principal.authorize_approval(approval))?;
        form.ids = found.approvals.iter().map(|approval| approval.id.as_str()).collect::<Vec<_>>().join(" ");
        found.max_listed = usize::MAX;
        group = Some(found);
    } else {
        request.hub.queries.find_member(&form.cluster)?;
        request.principal.authorize_change(form.object.as_ref())?;
    }
    let statuses = view.iter().flat_map(|view| view.list_reported_objects().map(move |status| (view, status)));
    let mut drifted = Vec::new();
    if form.action == Action::Revert {
        drifted.extend(statuses.filter(|(_, status)| revert::is_revertible(status, form.object.as_ref())));
        let listed = drifted.iter().take(MAX_CARDS);
        let ids = listed.flat_map(|(_, status)| status.drift.iter().map(|field| field.get_id(&status.key)));
        form.ids = ids.collect::<Vec<_>>().join(" ");
    }
    let mut running = Vec::new();
    if form.action == Action::Drain {
        let progress = get_drain_progress(&snapshot, &form.cluster);
        running.extend([progress.moving, progress.stranded, progress.copies].into_iter().flatten());
    }

    let (button, description) = describe_action(form.action);
    let object = form.object.as_ref().map(|key| format!("{key} on ")).unwrap_or_default();
    let title = group
        .as_ref()
        .map_or_else(|| format!("{button} {object}{}?", form.cluster), |group| group.format_title() + "?");
    let is_removal = group.as_ref().is_some_and(|group| group.approvals[0].kind == ApprovalKind::Removal);
    render_page(Page {
        layout: Layout { auto_refresh: false, ..request.build_layout("", title) },
        form: &form,
        is_destructive: is_removal || matches!(form.action, Action::Revert | Action::Drain),
        cards: drifted
            .iter()
            .take(MAX_CARDS)
            .map(|(view, status)| ObjectCard::new(view, status).with_all_fields())
            .collect(),
        is_deferred: matches!(form.action, Action::Pause | Action::Resume | Action::Revert)
            && view.as_ref().is_none_or(|view| view.connection != Connection::Connected),
        omitted_card_count: drifted.len().saturating_sub(MAX_CARDS),
        running,
        description: if is_removal {
            "The agents delete exactly these objects. Their data cannot be recovered."
        } else {
            description
        },
        button,
        group,
    })
}

/// Returns the label of the button, and the description of the effect.
fn describe_action(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Approve => ("Approve", "The hub proceeds immediately."),
        Action::Revert => (
            "Revert",
            "The agent restores Git's value in exactly these fields, and removes those that were added by hand. What \
             changes from now on, and what is paused, is not covered.",
        ),
        Action::Pause => {
            ("Pause", "Once the agent has acknowledged the pause, it applies no commit to it and repairs no drift.")
        }
        Action::Resume => ("Resume", "The agent applies what Git has now, and repairs drift again."),
        Action::Drain => (
            "Drain",
            "Replicas that can move start on other clusters, and leave this one as those get ready. The cluster's \
             page then lists what cannot move.",
        ),
        Action::Undrain => ("Undrain", "Replicas return here, and leave the other clusters as these get ready."),
    }
}

/// Executes a posted action, and redirects to the page that it came from.
pub async fn execute(PageRequest { hub, principal, .. }: PageRequest, Form(form): Form<ActionForm>) -> PageResult {
    let target = Target { cluster: form.cluster, object: form.object.map(|key| key.as_str().into()) };
    match form.action {
        Action::Approve => {
            let ids = form.ids.split_whitespace().map(Into::into).collect();
            hub.commands.approve(&principal, &ids).await.map(drop)
        }
        Action::Pause => {
            let seconds = Some(form.seconds).filter(|seconds| *seconds > 0);
            let reason = Some(form.reason).filter(|reason| !reason.is_empty());
            hub.commands.pause(&principal, NewPause { target, seconds, reason }).await
        }
        Action::Revert => {
            let field_ids = Some(form.ids.split_whitespace().map(String::from).collect());
            hub.commands.request_revert(&principal, &NewRevert { target, field_ids, unlisted: false }).await
        }
        Action::Resume => hub.commands.resume(&principal, &target).await,
        Action::Drain => hub.commands.set_drained(&principal, &target.cluster, true).await,
        Action::Undrain => hub.commands.set_drained(&principal, &target.cluster, false).await,
    }?;
    Ok(Redirect::to(sanitize_redirect(&form.back)).into_response())
}
