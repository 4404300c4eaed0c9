//! The writes of one transaction.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

use muster_object::ObjectKey;
use muster_protocol::api::HistoryEvent;
use serde::{Serialize, de::DeserializeOwned};

use super::{ArchiveRow, serialize_document};
use crate::ids::RevisionId;

/// A value that is stored as JSON under a name. Give new fields defaults, so that older entries still read.
pub trait Document: Serialize + DeserializeOwned {
    /// The namespace of the names. It is stored, so it never changes.
    const KIND: &'static str;
}

/// Writes that are committed together or not at all.
#[derive(Default)]
pub struct Batch {
    pub(super) documents: Vec<(&'static str, String, Option<String>)>,
    pub(super) publication: Option<(u64, RevisionId)>,
    pub(super) oldest_retained_sequence: Option<u64>,
    pub(super) history: Vec<HistoryEvent>,
    pub(super) archive_rows: Vec<ArchiveRow>,
    pub(super) deleted_archive_row_ids: Vec<String>,
}

impl Batch {
    /// Creates or replaces the document `name`.
    pub fn put<D: Document>(mut self, name: &str, document: &D) -> Self {
        self.documents.push((D::KIND, name.into(), Some(serialize_document(document))));
        self
    }

    /// Deletes the document `name`, if it exists.
    pub fn delete<D: Document>(mut self, name: &str) -> Self {
        self.documents.push((D::KIND, name.into(), None));
        self
    }

    /// Stores what `documents` has under each of `keys`, and deletes those that it lacks.
    pub fn update<D: Document>(
        self,
        keys: &BTreeSet<ObjectKey>,
        documents: &BTreeMap<ObjectKey, impl Borrow<D>>,
    ) -> Self {
        keys.iter().fold(self, |batch, key| match documents.get(key) {
            Some(document) => batch.put(key.as_str(), document.borrow()),
            None => batch.delete::<D>(key.as_str()),
        })
    }

    /// Records that `revision` is published with `sequence`.
    pub fn add_publication(self, sequence: u64, revision: RevisionId) -> Self {
        Self { publication: Some((sequence, revision)), ..self }
    }

    /// Deletes the publications whose sequence is lower than `sequence`.
    pub fn delete_publications_before(self, sequence: u64) -> Self {
        Self { oldest_retained_sequence: Some(sequence), ..self }
    }

    /// Appends `events` to the history.
    pub fn append_history(mut self, events: impl IntoIterator<Item = HistoryEvent>) -> Self {
        self.history.extend(events);
        self
    }

    /// Creates or replaces `rows` in the archive.
    pub fn put_archive_rows(mut self, rows: Vec<ArchiveRow>) -> Self {
        self.archive_rows.extend(rows);
        self
    }

    /// Deletes the archive rows with `ids`.
    pub fn delete_archive_rows(mut self, ids: Vec<String>) -> Self {
        self.deleted_archive_row_ids.extend(ids);
        self
    }

    /// Returns true if there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.documents.is_empty()
            && self.publication.is_none()
            && self.history.is_empty()
            && self.archive_rows.is_empty()
            && self.deleted_archive_row_ids.is_empty()
    }
}
