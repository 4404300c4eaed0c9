//! The operator API.

use std::{sync::Arc, time::Duration};

use axum::Router;
use muster_protocol::{
    api,
    api::{
        ApproveRequest, Filter, Identity, JoinToken, NewJoinToken, NewPause, NewRevert, NewToken, ProgressQuery,
        Role::{Admin, Operator, Viewer},
        Target, TokenName, dns, live,
    },
};

use super::{
    ApiError,
    endpoints::{ApiBuilder, EmptyQuery},
};
use crate::{
    auth::{Principal, sessions, tokens},
    http::context::Hub,
    service::{
        commands,
        commands::{regenerate, revert},
        query,
    },
};

/// Returns the routes of the operator API and its OpenAPI document.
pub fn build_router() -> Router<Arc<Hub>> {
    add_administration(add_commands(add_queries(ApiBuilder::new()))).build()
}

fn add_queries(builder: ApiBuilder) -> ApiBuilder {
    builder
        .get(
            api::STATUS,
            Viewer,
            "Each cluster's connection, sync and health",
            async |hub, principal, filter: Filter| Ok(query::get_status(&hub.get_snapshot(&principal), &filter)?),
        )
        .get(api::APPS, Viewer, "The Apps, with their kinds and parents", async |hub, principal, filter: Filter| {
            Ok(query::get_apps_page(&hub.get_snapshot(&principal), &filter)?)
        })
        .get(api::SOURCES, Viewer, "The sources' versions and errors", async |hub, principal, filter: Filter| {
            Ok(query::get_sources_page(&hub.get_snapshot(&principal), &filter)?)
        })
        .get(api::DRIFT, Viewer, "Where clusters differ from Git now", async |hub, principal, filter: Filter| {
            Ok(query::get_drift_page(&hub.get_snapshot(&principal), &filter)?)
        })
        .get(api::REVERT, Viewer, "The drift that a revert would cover", async |hub, principal, target: Target| {
            Ok(revert::preview_revert(&hub.queries, &principal, &target)?)
        })
        .get(
            api::REGENERATE,
            Viewer,
            "The names of an App's generated values",
            async |hub, principal, target: api::AppTarget| {
                Ok(regenerate::list_generated_values(&hub.queries, &principal, &target)?)
            },
        )
        .get(api::DIRECTIVES, Viewer, "Directives that an agent has not acknowledged", get_pending_directives)
        .get(api::HISTORY, Viewer, "The history, newest first", async |hub, principal, filter: Filter| {
            Ok(query::get_history_page(&hub.get_snapshot(&principal), &filter, |_| true).await?)
        })
        .get(api::APPROVALS, Viewer, "The pending approval requests", async |hub, principal, filter: Filter| {
            Ok(query::get_approvals_page(&hub.get_snapshot(&principal), &filter)?)
        })
        .get(api::PROGRESS, Viewer, "Whether the fleet runs a commit yet", get_progress)
        .get(live::ADJUSTMENTS, Viewer, "Shares that differ from Git's, and why", list_adjustments)
        .get(dns::DNS, Viewer, "DNS names and their targets", list_record_sets)
        .get(live::DRAIN, Viewer, "What is still on a drained cluster", get_drain_progress)
}

fn add_commands(builder: ApiBuilder) -> ApiBuilder {
    builder
        .post(
            api::APPROVALS,
            Operator,
            "Approve all of these, or none",
            async |hub, principal, request: ApproveRequest| {
                Ok(hub.commands.approve(&principal, &request.ids.into_iter().map(Into::into).collect()).await?)
            },
        )
        .post(
            api::PAUSE,
            Operator,
            "Stop writing to a cluster or an object",
            async |hub, principal, request: NewPause| Ok(hub.commands.pause(&principal, request).await?),
        )
        .post(api::RESUME, Operator, "End a pause", async |hub, principal, target: Target| {
            Ok(hub.commands.resume(&principal, &target).await?)
        })
        .post(api::REVERT, Operator, "Make drifted fields match Git", async |hub, principal, request: NewRevert| {
            Ok(hub.commands.request_revert(&principal, &request).await?)
        })
        .post(
            api::REGENERATE,
            Operator,
            "Replace an App's generated values",
            async |hub, principal, request: api::NewRegeneration| {
                Ok(hub.commands.request_regeneration(&principal, &request).await?)
            },
        )
        .post(live::DRAIN, Operator, "Start or end a drain", async |hub, principal, request: live::DrainRequest| {
            Ok(hub.commands.set_drained(&principal, &request.cluster, request.drained).await?)
        })
}

fn add_administration(builder: ApiBuilder) -> ApiBuilder {
    builder
        .get(api::WHOAMI, Viewer, "The token's principal and role", async |_, principal, _: EmptyQuery| {
            Ok(Identity { name: principal.name, grant: principal.grant })
        })
        .post(
            api::SIGN_IN_LINKS,
            Viewer,
            "Create a single-use link to the dashboard",
            async |hub, principal, (): ()| Ok(sessions::create_link(&hub.authenticator, principal).await?),
        )
        .get(api::TOKENS, Admin, "The named tokens", async |hub, _, _: EmptyQuery| {
            Ok(tokens::list_tokens(&hub.authenticator).await?)
        })
        .post(api::TOKENS, Admin, "Issue a named token", async |hub, principal, request: NewToken| {
            Ok(tokens::issue_token(&hub.authenticator, &principal, request).await?)
        })
        .post(
            api::REVOKE_TOKEN,
            Admin,
            "Revoke a named token and its sessions",
            async |hub, principal, token: TokenName| {
                Ok(tokens::revoke_token(&hub.authenticator, &principal, &token.name).await?)
            },
        )
        .get(api::KEYS, Admin, "The progress of a key rotation", async |hub, _, _: EmptyQuery| {
            Ok(hub.enrollment.get_key_status())
        })
        .get(api::ENROLLMENT, Admin, "Which cluster has joined under a name", get_enrollment)
        .post(api::UNJOIN, Admin, "Revoke a cluster's credential", unjoin_cluster)
        .post(api::JOIN_TOKENS, Admin, "Create a single-use join token", create_join_token)
}

async fn get_pending_directives(
    hub: Arc<Hub>,
    principal: Principal,
    target: Target,
) -> Result<api::PendingDirectives, ApiError> {
    let (member, object) = commands::resolve_target(&hub.queries, &principal, &target)?;
    Ok(query::get_pending_directives(&hub.get_snapshot(&principal), &member, object.as_ref()))
}

async fn get_progress(
    hub: Arc<Hub>,
    principal: Principal,
    query: ProgressQuery,
) -> Result<api::CommitProgress, ApiError> {
    Ok(tokio::task::block_in_place(|| query::get_progress(&hub.get_snapshot(&principal), query))?)
}

async fn list_adjustments(
    hub: Arc<Hub>,
    principal: Principal,
    _: EmptyQuery,
) -> Result<Vec<live::Adjustments>, ApiError> {
    let live = hub.queries.state.get_control_status();
    let visible_keys = live.scheduler.workloads.keys().filter(|key| principal.grant.can_read(key.namespace()));
    Ok(visible_keys.filter_map(|key| live.get_adjustments(key)).collect())
}

async fn list_record_sets(hub: Arc<Hub>, principal: Principal, _: EmptyQuery) -> Result<Vec<dns::RecordSet>, ApiError> {
    let live = hub.queries.state.get_control_status();
    Ok(live.dns.sets.iter().filter(|set| principal.grant.can_read(&set.object.namespace)).cloned().collect())
}

async fn get_drain_progress(
    hub: Arc<Hub>,
    principal: Principal,
    request: live::ClusterQuery,
) -> Result<live::DrainProgress, ApiError> {
    let member = hub.queries.find_member(&request.cluster)?;
    Ok(query::get_drain_progress(&hub.get_snapshot(&principal), &member.name))
}

async fn get_enrollment(
    hub: Arc<Hub>,
    _: Principal,
    request: api::ClusterRequest,
) -> Result<api::Enrollment, ApiError> {
    let identity = hub.queries.members.get(&request.cluster).and_then(|member| member.get_record().identity.clone());
    Ok(api::Enrollment { hub: hub.keys.get_ring().file.id().into(), identity })
}

async fn unjoin_cluster(hub: Arc<Hub>, principal: Principal, request: api::ClusterRequest) -> Result<(), ApiError> {
    let member = hub.queries.find_member(&request.cluster)?;
    Ok(hub.enrollment.unjoin(&member, &principal.name).await?)
}

async fn create_join_token(hub: Arc<Hub>, principal: Principal, request: NewJoinToken) -> Result<JoinToken, ApiError> {
    let lifetime = Duration::from_secs(request.lifetime_seconds.into());
    let token = hub.enrollment.create_token(&request.cluster, lifetime, &principal.name).await?.to_string();
    let published = hub.queries.state.get_published();
    let declared = published.is_none_or(|published| published.publication.fleet.id(&request.cluster).is_some());
    Ok(JoinToken { token, declared })
}
