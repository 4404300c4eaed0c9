//! Applies changes of the keys file and the TLS certificate without a restart.

use std::{fmt::Display, time::Duration};

use super::{Error, Replica};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

impl Replica {
    /// Runs until it is dropped. A file that cannot be loaded leaves its previous content in use.
    pub(super) async fn reload_files_periodically(&self) {
        let mut key_errors = ErrorLog::default();
        let mut certificate_errors = ErrorLog::default();
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            key_errors.check("cannot reload the keys, so the previous ones stay in use", self.reload_keys());
            let result = self.certificates.reload(&self.options.network);
            certificate_errors.check("cannot reload the certificate, so the previous one stays in use", result);
        }
    }

    /// Reads the keys again and, if they have changed, updates the certificate and `admin.yaml`.
    pub(super) fn reload_keys(&self) -> Result<(), Error> {
        if self.keys.reload(&self.options)? {
            tracing::info!(key = %self.keys.get_trust().key, "the hub's keys or CAs have changed");
            self.certificates.reissue(&self.keys)?;
            self.refresh_admin_file()?;
        }
        Ok(())
    }
}

/// Logs the errors of a periodic operation, omitting consecutive duplicates.
#[derive(Default)]
pub(super) struct ErrorLog {
    last_message: Option<String>,
}

impl ErrorLog {
    /// Returns the value of `result`, or logs its error after `context`.
    pub(super) fn check<T>(&mut self, context: &str, result: Result<T, impl Display>) -> Option<T> {
        let message = result.as_ref().err().map(|error| format!("{context}: {error}"));
        if message != self.last_message
            && let Some(message) = &message
        {
            tracing::error!("{message}");
        }
        self.last_message = message;
        result.ok()
    }
}
