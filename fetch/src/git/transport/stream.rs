//! What all transports share: a deadline for slow responses, and the conversion of a host's messages.

use std::{
    io::{self, Read},
    time::{Duration, Instant},
};

use muster_manifests::escape_controls;

use super::{Transport, create_timeout_error};
use crate::error::{FetchError, FetchErrorKind};

/// A host may take this many timeouts, and the time that its bytes need at [`MIN_BYTES_PER_SECOND`].
const GRACE_TIMEOUTS: u32 = 4;
const MIN_BYTES_PER_SECOND: f64 = 32.0 * 1024.0;
const MAX_MESSAGE_CHARS: usize = 300;

/// Fails when responses arrive too slowly, although no single read times out.
pub struct Stream {
    pub transport: Box<dyn Transport>,
    /// The total time spent in reads.
    pub wait_time: Duration,
    timeout: Duration,
    byte_count: u64,
}

impl Stream {
    pub fn new(transport: Box<dyn Transport>, timeout: Duration) -> Self {
        Self { transport, wait_time: Duration::ZERO, timeout, byte_count: 0 }
    }

    /// Converts an error of libgit2. The protocol has no error codes, so the kind is derived from the host's text.
    pub fn explain_error(&mut self, error: &git2::Error) -> FetchError {
        let text = match error.message().strip_prefix("remote error: ") {
            Some(text) => text.into(),
            None if error.code() == git2::ErrorCode::Eof => self.transport.read_error_output(),
            None => {
                let message = format!("cannot process the host's response: {}", self.sanitize_text(error.message()));
                return FetchError::new(FetchErrorKind::Unavailable, message);
            }
        };
        if text.trim().is_empty() {
            return FetchError::new(FetchErrorKind::Unavailable, "the host closed the connection early");
        }
        let lower_case = text.to_lowercase();
        let contains_any = |parts: &[&str]| parts.iter().any(|part| lower_case.contains(part));
        let kind = if contains_any(&["not found", "cannot find", "not be found", "not exist", "not appear to be"])
            || contains_any(&["not exported", "not our ref"])
        {
            FetchErrorKind::NotFound
        } else if contains_any(&["denied", "permission", "authorized"]) {
            FetchErrorKind::Unauthorized
        } else {
            FetchErrorKind::Unavailable
        };
        FetchError::new(kind, format!("the host responded: {}", self.sanitize_text(&text)))
    }

    /// Returns `text` as one short line without the password.
    fn sanitize_text(&self, text: &str) -> String {
        let text = self.transport.get_password().map_or(text.into(), |password| text.replace(password, "…"));
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        escape_controls(&line.chars().take(MAX_MESSAGE_CHARS).collect::<String>()).to_string()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let transfer_time = Duration::from_secs_f64(self.byte_count as f64 / MIN_BYTES_PER_SECOND);
        if self.wait_time > self.timeout.saturating_mul(GRACE_TIMEOUTS).saturating_add(transfer_time) {
            return Err(io::Error::other(create_timeout_error("sends too slowly for")));
        }
        let start = Instant::now();
        let length = self.transport.read(buffer)?;
        self.wait_time += start.elapsed();
        self.byte_count += length as u64;
        Ok(length)
    }
}
