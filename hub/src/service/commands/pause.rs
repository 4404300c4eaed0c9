//! Pauses, which stop an agent from writing to its cluster or to one object.

use std::time::Duration;

use jiff::Timestamp;
use muster_object::ObjectKey;
use muster_protocol::{
    agent::{
        directives::Pause,
        report::{ObjectStatus, StatusReason, SyncState},
    },
    api::{HistoryEvent, HistoryReason, NewPause, Target, Topic},
};

use super::CommandService;
use crate::{
    auth::Principal,
    members::MemberRecord,
    service::{Error, PauseCause, error::format_target},
};

impl CommandService {
    /// Pauses the target of `request`, replacing an earlier pause of the same target.
    pub async fn pause(&self, principal: &Principal, request: NewPause) -> Result<(), Error> {
        let NewPause { target, seconds, reason } = request;
        let until = seconds.map(|seconds| Timestamp::now() + Duration::from_secs(seconds.into()));
        let end = until.map_or("it is resumed".into(), |until| format!("{until:.0}"));
        let suffix = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let message = format!("paused {} until {end}{suffix}", format_target(&target));
        let event = HistoryEvent::new(Topic::Pause, HistoryReason::Paused, message);
        self.update_member(principal, &target, event, |record, object| {
            record.pauses.retain(|pause| pause.object != object);
            record.resumed_pauses.retain(|pause| pause.object != object);
            record.pauses.push(Pause {
                object,
                until,
                by: principal.name.clone(),
                reason,
                since: Some(Timestamp::now()),
            });
            Ok(())
        })
        .await
    }

    /// Ends the pause of `target`. Resuming a cluster does not end the pauses of its single objects.
    pub async fn resume(&self, principal: &Principal, target: &Target) -> Result<(), Error> {
        let event =
            HistoryEvent::new(Topic::Pause, HistoryReason::Resumed, format!("resumed {}", format_target(target)));
        self.update_member(principal, target, event, |record, object| {
            let Some(index) = record.pauses.iter().position(|pause| pause.object == object) else {
                return Err(match self.find_pause_cause(&target.cluster, record, object.as_ref()) {
                    Some(cause) => Error::PausedIndirectly { target: target.clone(), cause },
                    None if object.is_none() && !record.pauses.is_empty() => Error::OnlyObjectsPaused(target.clone()),
                    None => Error::NotPaused(target.clone()),
                });
            };
            let resumed = record.pauses.remove(index);
            record.resumed_pauses.push(resumed);
            Ok(())
        })
        .await
    }

    /// Returns what pauses `object`, or with `None` the whole of `cluster`.
    pub(super) fn find_pause_cause(
        &self,
        cluster: &str,
        record: &MemberRecord,
        object: Option<&ObjectKey>,
    ) -> Option<PauseCause> {
        if let Some(pause) = record.list_active_pauses().find(|pause| applies_to(pause, object)) {
            let by = pause.by.clone();
            return Some(if pause.object.is_some() { PauseCause::Object { by } } else { PauseCause::Cluster { by } });
        }
        let observed = self.queries.members.get(cluster)?.get_reported_state()?;
        let status = observed.exceptions.get(object?).filter(|status| is_paused_declaratively(status, record))?;
        Some(PauseCause::Declared { message: status.message.clone() })
    }
}

fn applies_to(pause: &Pause, object: Option<&ObjectKey>) -> bool {
    pause.object.is_none() || pause.object.as_ref() == object
}

/// Returns true if `status` is paused by the object's annotation or by a policy, and not by an operator's pause that
/// has ended since the report.
fn is_paused_declaratively(status: &ObjectStatus, record: &MemberRecord) -> bool {
    if status.sync != SyncState::Paused {
        return false;
    }
    match status.reason {
        Some(StatusReason::PausedByAnnotation | StatusReason::SuspendedByPolicy) => true,
        Some(StatusReason::PausedByOperator) => false,
        // Agents of version 0.1.0 send no reason.
        _ => !record.acknowledged_pauses.iter().any(|pause| applies_to(pause, Some(&status.key))),
    }
}

#[cfg(test)]
mod tests {
    use muster_protocol::agent::report::Health;

    use super::*;

    #[test]
    fn status_reason_takes_precedence_over_acknowledged_pauses() {
        let is_declarative = |reason, has_acknowledged_pause: bool| {
            let key = ObjectKey::new("", "ConfigMap", "shop", "settings");
            let status = ObjectStatus { reason, ..ObjectStatus::new(key, SyncState::Paused, Health::Healthy) };
            let mut record = MemberRecord::default();
            if has_acknowledged_pause {
                record.acknowledged_pauses.push(Pause {
                    object: None,
                    until: None,
                    by: "admin".into(),
                    reason: None,
                    since: None,
                });
            }
            is_paused_declaratively(&status, &record)
        };
        assert!(is_declarative(Some(StatusReason::PausedByAnnotation), true));
        assert!(is_declarative(Some(StatusReason::SuspendedByPolicy), true));
        assert!(!is_declarative(Some(StatusReason::PausedByOperator), false));
        assert!(is_declarative(None, false));
        assert!(!is_declarative(None, true));
    }
}
