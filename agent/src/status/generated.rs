//! The parts of an object's status that concern generated values and those from Secrets.

use jiff::Timestamp;
use muster_object::{SyncOptions, secret_values::ResolveError};
use muster_protocol::agent::report::{Health, ObjectStatus, StatusReason, SyncState};
use tokio::time::Instant;

use super::StatusView;
use crate::{objects::ObjectState, retry::FAILURE_GRACE_PERIOD};

impl StatusView<'_> {
    /// Adds the wait for the App's values and the expiry of a certificate to `status`, and redacts the values.
    pub(super) fn add_value_status(self, object: &ObjectState, mut status: ObjectStatus) -> ObjectStatus {
        let desired = object.desired();
        let app = desired.sync_options.app.as_deref();
        if !object.is_applied() {
            self.add_wait_for_values(&desired.sync_options, &mut status);
        }
        let now = Timestamp::now();
        if let Some(expiry) =
            desired.get_certificate_expiry().filter(|expiry| expiry.due_at <= now && object.is_applied())
        {
            let verb = if expiry.expires_at <= now { "expired" } else { "expires" };
            let message = format!(
                "the generated certificate {verb} at {}; replace it with `muster regenerate {} --value '{}'`",
                expiry.expires_at,
                app.unwrap_or_default(),
                expiry.name
            );
            status.health = Health::Degraded;
            status.reason.take_if(|reason| *reason == StatusReason::Ready);
            status.reason.get_or_insert(StatusReason::CertificateExpiring);
            status.message = if status.message.is_empty() { message } else { format!("{}; {message}", status.message) };
        }
        self.redact_status(app, status)
    }

    /// Like [`Self::add_value_status`], for the `status` of a transient hook.
    pub(super) fn add_hook_value_status(self, mut status: ObjectStatus) -> ObjectStatus {
        let Some(hook) = self.hooks.items.get(&status.key) else { return status };
        self.add_wait_for_values(&hook.options, &mut status);
        self.redact_status(hook.options.app.as_deref(), status)
    }

    /// If `status` is pending and waits for a value of the App in `options`, gives it the cause.
    fn add_wait_for_values(self, options: &SyncOptions, status: &mut ObjectStatus) {
        let app = options.app.as_deref();
        let is_pending = matches!(status.reason, Some(StatusReason::ApplyPending | StatusReason::WaitingForWave));
        if !is_pending {
            return;
        }
        if let Err(error) = self.values.secrets().resolve_values(options) {
            return add_secret_failure(&error, status);
        }
        let is_held = match options.get_transient_hook() {
            Some(_) => app.is_some_and(|app| self.values.are_hooks_held(app)),
            None => self.values.is_held(app),
        };
        if !is_held {
            return;
        }
        if let Some(error) = self.values.secrets().get_app_failure(app) {
            return add_secret_failure(error, status);
        }
        status.reason = Some(StatusReason::WaitingForValues);
        let Some(retry) = self.values.get_failure(app) else {
            status.message = format!("waiting for the generated values of App {}", app.unwrap_or_default());
            return;
        };
        status.message.clone_from(&retry.error.message);
        if retry.error.is_permanent || retry.failing_since + FAILURE_GRACE_PERIOD <= Instant::now() {
            status.sync = SyncState::Failed;
            status.permanent = retry.error.is_permanent;
            if options.generated.is_some() {
                status.reason = Some(StatusReason::ValuesUnresolved);
            }
        }
    }

    fn redact_status(self, app: Option<&str>, mut status: ObjectStatus) -> ObjectStatus {
        if let Some(redactor) = self.values.get_redactor(app) {
            status.message = redactor.redact_message(&status.message);
            if let Some(live_status) = &mut status.status {
                redactor.redact_json(live_status);
            }
        }
        status
    }
}

/// A Secret or an entry that does not exist is awaited, since it may be about to be applied.
fn add_secret_failure(error: &ResolveError, status: &mut ObjectStatus) {
    status.message = error.to_string();
    status.reason = Some(StatusReason::WaitingForValues);
    if !matches!(error, ResolveError::Pending(_) | ResolveError::MissingSecret(_) | ResolveError::MissingEntry(_)) {
        status.sync = SyncState::Failed;
        status.reason = Some(StatusReason::ValuesUnresolved);
    }
}
