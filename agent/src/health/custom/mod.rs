//! The health of a custom resource: what its status shows, and how that changes as the status ages.

use jiff::{SignedDuration, Timestamp};
use muster_object::{
    ObjectKey, custom_kinds,
    expression::Expression,
    health::{self, Assessment, HealthExpressions},
    sync_options::CustomKind,
};
use muster_protocol::agent::report::StatusReason::{
    self, ConditionFailed, ConditionNotMet, HealthRuleNotMet, ReplicasUnavailable, StatusPending,
};
use serde_json::Value;

use super::{Evaluation, Health, Replicas, history::StatusHistory, parse_count};
use crate::kubernetes::json::{get_text, truncate_message};

/// How long a controller has to write a first status, or to rewrite one that does not name its generation.
const STATUS_TIMEOUT: SignedDuration = SignedDuration::from_secs(30);
/// How long an object may be not ready without saying why, or lack the status that its kind requires. It equals a Deployment's default progress deadline.
const READINESS_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// What the evaluation of a custom resource needs besides the live object.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// What a `ResourceType`, the CRD or the table of kinds declares.
    pub custom_kind: Option<&'a CustomKind>,
    /// They apply unless `custom_kind` has a `healthy` rule.
    pub expressions: Option<&'a HealthExpressions>,
    pub has_status_subresource: bool,
    pub now: Timestamp,
}

/// What is kept of a custom resource between observations.
pub struct CustomState {
    history: StatusHistory,
    /// The ready replicas according to the last status that was not awaiting a rewrite.
    ready_count: u32,
    /// The evaluation that takes effect at a later time, unless the object changes first.
    pub next: Option<(Timestamp, Evaluation)>,
}

impl CustomState {
    /// Takes [`Self::next`] if its time has come.
    pub fn take_due_evaluation(&mut self, now: Timestamp) -> Option<Evaluation> {
        let (_, evaluation) = self.next.take_if(|(deadline, _)| *deadline <= now)?;
        self.ready_count = count_ready(&evaluation);
        Some(evaluation)
    }
}

fn count_ready(evaluation: &Evaluation) -> u32 {
    evaluation.replicas.map_or(0, |replicas| replicas.ready)
}

/// Evaluates `live`. `previous` is the state from the last observation of the same object.
pub fn evaluate(
    key: &ObjectKey,
    live: &Value,
    context: Context,
    previous: Option<&CustomState>,
) -> (Evaluation, CustomState) {
    let Context { custom_kind, has_status_subresource, now, .. } = context;
    let (assessment, unmet_reason) = assess(key, live, context);
    let is_not_ready = matches!(assessment, Assessment::NotReady { .. });
    let history = StatusHistory::record(previous.map(|state| &state.history), live, is_not_ready, now);
    let evaluate_as = |health| complete_evaluation(live, custom_kind, health, assessment == Assessment::Healthy);
    let progressing = |reason, message: &str| Health::progressing(reason, truncate_message(message.into()));
    let degraded = |message: &str| Health::degraded(ConditionFailed, truncate_message(message.into()));

    let created_at = get_text(&live["metadata"]["creationTimestamp"]).parse().ok();
    let lacks_required_status = matches!(assessment, Assessment::Progressing(_))
        && unmet_reason != HealthRuleNotMet
        && !health::has_status(live);

    // The health that holds from some time on, and the health until then.
    let (health, mut interim) = match &assessment {
        Assessment::Inconclusive if has_status_subresource || health::has_status(live) => {
            let message =
                if health::has_status(live) { "its status is not conclusive" } else { health::NO_STATUS_MESSAGE };
            let until = history.changed_at.filter(|_| health::has_status(live)).or(created_at);
            (
                Health::Healthy,
                until.map(|time| (add_timeout(time, STATUS_TIMEOUT), progressing(StatusPending, message))),
            )
        }
        Assessment::Inconclusive | Assessment::NoProblem | Assessment::Healthy => (Health::Healthy, None),
        Assessment::NotReady { since, message } => {
            let since = since.as_deref().and_then(|time| time.parse().ok()).or(history.not_ready_since);
            let deadline = since.max(history.changed_at).map(|time| add_timeout(time, READINESS_TIMEOUT));
            (degraded(message), deadline.map(|time| (time, progressing(ConditionNotMet, message))))
        }
        Assessment::Outdated => (Health::generation_not_observed(), None),
        Assessment::Progressing(message) if lacks_required_status => {
            let health = progressing(StatusPending, message);
            (health.clone(), created_at.map(|time| (add_timeout(time, READINESS_TIMEOUT), health)))
        }
        Assessment::Progressing(message) => (progressing(unmet_reason, message), None),
        Assessment::Degraded(message) => (degraded(message), None),
    };
    let rewrite_deadline = history.get_unanswered_change().map(|time| add_timeout(time, STATUS_TIMEOUT));
    let rewrite_deadline = rewrite_deadline.filter(|deadline| {
        *deadline > now
            && assessment != Assessment::Outdated
            && health::has_status(live)
            && !health::names_current_generation(live)
    });
    interim.take_if(|(until, _)| *until <= now);
    if let (Some(deadline), None) = (rewrite_deadline, &interim) {
        interim = Some((deadline, progressing(StatusPending, "its status has not been rewritten since the change")));
    }

    let settled = Evaluation { is_status_overdue: lacks_required_status, ..evaluate_as(health) };
    let Some((until, health)) = interim else {
        let ready_count = count_ready(&settled);
        return (settled, CustomState { history, ready_count, next: None });
    };
    let mut current = evaluate_as(health);
    if let (Some(replicas), Some(previous), Some(_)) = (&mut current.replicas, previous, rewrite_deadline) {
        // The replicas that the status did vouch for still serve.
        replicas.ready = previous.ready_count.min(count_ready(&settled));
    }
    let ready_count = count_ready(&current);
    (current, CustomState { history, ready_count, next: Some((until, settled)) })
}

/// `time` may come from a status, so it can be the latest that there is.
fn add_timeout(time: Timestamp, timeout: SignedDuration) -> Timestamp {
    time.checked_add(timeout).unwrap_or(Timestamp::MAX)
}

/// Returns the assessment of `live`, and the reason to report if it is progressing.
fn assess(
    key: &ObjectKey,
    live: &Value,
    Context { custom_kind, expressions, .. }: Context,
) -> (Assessment, StatusReason) {
    let assessment = health::assess(live, custom_kinds::find_by_key(key));
    let Some(rule) = custom_kind.and_then(|custom_kind| custom_kind.healthy.as_deref()) else {
        let result = expressions.and_then(|expressions| expressions.assess(live));
        return result.map_or((assessment, ConditionNotMet), |assessment| (assessment, HealthRuleNotMet));
    };
    if health::is_status_outdated(live) {
        return (Assessment::Outdated, HealthRuleNotMet);
    }
    let assessment = match Expression::compile(rule).and_then(|rule| rule.evaluate_bool("self", live)) {
        Ok(true) => Assessment::Healthy,
        _ if matches!(assessment, Assessment::Degraded(_)) => assessment,
        Ok(false) => Assessment::Progressing(format!("the health rule {rule} is false")),
        // Usually the rule reads a status field that the controller has not written yet.
        Err(error) => Assessment::Progressing(format!("the health rule {rule} cannot be evaluated: {error}")),
    };
    (assessment, HealthRuleNotMet)
}

/// Adds the replica counts to `health`. `shows_readiness` is false if the status merely shows no problem.
fn complete_evaluation(
    live: &Value,
    custom_kind: Option<&CustomKind>,
    mut health: Health,
    shows_readiness: bool,
) -> Evaluation {
    let is_ready = shows_readiness && health == Health::Healthy;
    let read_count = |pointer: &str| live.pointer(pointer).map(parse_count);
    let Some((custom_kind, pointer)) = custom_kind.and_then(|kind| Some((kind, kind.replicas.as_deref()?))) else {
        let ready_count = read_count("/status/readyReplicas").max(read_count("/status/availableReplicas"));
        let is_available = is_ready || ready_count.unwrap_or(0) >= read_count("/spec/replicas").unwrap_or(1);
        return Evaluation { health, replicas: None, is_available, is_status_overdue: false };
    };
    let desired = read_count(pointer).unwrap_or(0);
    let ready = match &custom_kind.ready_replicas {
        Some(pointer) => read_count(pointer).unwrap_or(0),
        // If a kind does not count its ready replicas, all are ready while the object is.
        None => read_count("/status/readyReplicas").unwrap_or(if is_ready { desired } else { 0 }),
    };
    if health == Health::Healthy
        && ready < desired
        && custom_kind.ready_replicas.is_some()
        && custom_kind.healthy.is_none()
    {
        health = Health::progressing(ReplicasUnavailable, format!("{ready} of {desired} replicas are ready"));
    }
    Evaluation {
        health,
        replicas: Some(Replicas { desired, ready }),
        is_available: ready >= desired,
        is_status_overdue: false,
    }
}

#[cfg(test)]
mod tests;
