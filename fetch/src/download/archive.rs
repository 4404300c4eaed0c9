//! Reads a tar archive as a stream, within limits, and validates its paths.

use std::{
    cell::Cell,
    fmt::Display,
    io::{self, BufRead, Read},
};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::limits::{SizeBudget, to_rejection};
use crate::error::FetchError;

/// The limit on one entry's headers, which the tar reader keeps in memory.
const MAX_HEADER_BYTES: u64 = 64 * 1024;
const MAX_SEGMENT_BYTES: usize = 255;
const MAX_SEGMENT_COUNT: usize = 64;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A regular file or a symbolic link.
pub(super) struct FileEntry<'a> {
    /// As [`normalize_path`] returns it.
    pub path: &'a str,
    /// Whether `content` is the target of a symbolic link.
    pub is_link: bool,
    pub size: u64,
    pub content: &'a mut dyn Read,
}

/// Where an archive's files are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ArchiveLayout {
    /// At their paths.
    Plain,
    /// In one directory, which is removed from their paths. Backslashes are separators, as in Helm.
    Chart,
}

/// Fails once `remaining_bytes` is used up.
struct MeteredReader<'a, R> {
    inner: R,
    remaining_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for MeteredReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(length as u64);
        let to_error = || io::Error::other(format!("an entry's headers exceed {MAX_HEADER_BYTES} bytes"));
        self.remaining_bytes.set(remaining_bytes.ok_or_else(to_error)?);
        Ok(length)
    }
}

/// Returns the rejection of the entry at `path`.
pub(super) fn reject_path(path: &str, reason: impl Display) -> FetchError {
    to_rejection(format!("`{:.200}` {reason}", path.escape_debug().to_string()))
}

/// Removes empty and `.` segments. Fails if `path` could lead out of the root, or is too long.
pub(super) fn normalize_path(path: &str) -> Result<String, FetchError> {
    let segments: Vec<_> = path.split('/').filter(|segment| !["", "."].contains(segment)).collect();
    if path.starts_with('/') {
        Err(reject_path(path, "is an absolute path"))
    } else if segments.contains(&"..") || path.contains('\0') {
        Err(reject_path(path, "contains `..` or a NUL character"))
    } else if segments.len() > MAX_SEGMENT_COUNT || segments.iter().any(|segment| segment.len() > MAX_SEGMENT_BYTES) {
        Err(reject_path(
            path,
            format!("has over {MAX_SEGMENT_COUNT} segments, or one of over {MAX_SEGMENT_BYTES} bytes"),
        ))
    } else {
        Ok(segments.join("/"))
    }
}

/// Calls `visit` for each file and symbolic link of `archive`, which may be compressed with gzip. Each entry is charged
/// to `budget` before its content is read.
pub(super) fn read_archive(
    mut archive: impl BufRead,
    layout: ArchiveLayout,
    budget: &mut SizeBudget,
    mut visit: impl FnMut(FileEntry) -> Result<(), FetchError>,
) -> Result<(), FetchError> {
    // The tar reader's messages can quote a whole header.
    let to_error = |error: io::Error| {
        to_rejection(format!(
            "not a valid tar or tar+gzip archive: {:.60}",
            error.to_string().escape_debug().to_string()
        ))
    };
    let inner: Box<dyn Read> = match archive.fill_buf().map_err(to_error)?.starts_with(&GZIP_MAGIC) {
        true => Box::new(MultiGzDecoder::new(archive)),
        false => Box::new(archive),
    };
    let remaining_bytes = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(MeteredReader { inner, remaining_bytes: &remaining_bytes });
    for entry in archive.entries().map_err(to_error)? {
        let mut entry = entry.map_err(to_error)?;
        let (entry_type, size) = (entry.header().entry_type(), entry.size());
        let link_target = entry.link_name_bytes().unwrap_or_default().into_owned();
        budget.charge_entry(size.saturating_add(link_target.len() as u64))?;
        remaining_bytes.set(size);
        let name = String::from_utf8(entry.path_bytes().into_owned())
            .map_err(|error| reject_path(&String::from_utf8_lossy(error.as_bytes()), "is not a UTF-8 path"))?;
        let name = if layout == ArchiveLayout::Chart { name.replace('\\', "/") } else { name };
        let find_path = || match (layout, normalize_path(&name)?) {
            (ArchiveLayout::Plain, path) => Ok(path),
            (ArchiveLayout::Chart, _) => match name.split_once('/') {
                Some((_, path)) => normalize_path(path),
                None => Err(reject_path(&name, "is outside the chart's directory")),
            },
        };
        match entry_type {
            EntryType::XGlobalHeader | EntryType::Directory => {}
            EntryType::Regular if name.ends_with('/') => {}
            EntryType::Regular | EntryType::Continuous => {
                visit(FileEntry { path: &find_path()?, is_link: false, size, content: &mut entry })?;
            }
            EntryType::Symlink => {
                let size = link_target.len() as u64;
                visit(FileEntry { path: &find_path()?, is_link: true, size, content: &mut &link_target[..] })?;
            }
            EntryType::Link => return Err(reject_path(&name, "is a hard link; use a copy or a symbolic link")),
            _ => return Err(reject_path(&name, "is a device, a pipe or another special file")),
        }
        io::copy(&mut entry, &mut io::sink()).map_err(to_error)?;
        remaining_bytes.set(MAX_HEADER_BYTES);
    }
    Ok(())
}
