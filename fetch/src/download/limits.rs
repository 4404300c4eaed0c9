//! The limits on what is downloaded and unpacked.

use crate::error::{FetchError, FetchErrorKind};

pub(super) const MIB: u64 = 1024 * 1024;
/// The limit on the files, links and directories of one version.
const MAX_ENTRY_COUNT: usize = 100_000;

pub(super) fn to_rejection(message: impl Into<String>) -> FetchError {
    FetchError::new(FetchErrorKind::Rejected, message)
}

/// Reports a failure of the local disk, which says nothing about the content.
pub(super) fn to_storage_error(error: impl std::fmt::Display) -> FetchError {
    FetchError::new(FetchErrorKind::Unavailable, format!("cannot store the download: {error}"))
}

/// Counts bytes against `--max-source-mib`, and entries against [`MAX_ENTRY_COUNT`].
pub(super) struct SizeBudget {
    /// What is measured, such as `the download`.
    subject: &'static str,
    max_mib: u64,
    byte_count: u64,
    entry_count: usize,
}

impl SizeBudget {
    pub fn new(subject: &'static str, max_mib: u64) -> Self {
        Self { subject, max_mib, byte_count: 0, entry_count: 0 }
    }

    pub fn charge_bytes(&mut self, size: u64) -> Result<(), FetchError> {
        self.byte_count = self.byte_count.saturating_add(size);
        let Self { subject, max_mib, .. } = *self;
        match self.byte_count > max_mib.saturating_mul(MIB) {
            true => Err(to_rejection(format!("{subject} exceeds the limit of {max_mib} MiB (--max-source-mib)"))),
            false => Ok(()),
        }
    }

    pub fn charge_entry(&mut self, size: u64) -> Result<(), FetchError> {
        self.entry_count += 1;
        if self.entry_count > MAX_ENTRY_COUNT {
            let subject = self.subject;
            return Err(to_rejection(format!(
                "{subject} exceeds the limit of {MAX_ENTRY_COUNT} files and directories"
            )));
        }
        self.charge_bytes(size)
    }
}
