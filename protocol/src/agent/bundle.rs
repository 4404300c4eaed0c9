//! A cluster's bundle, and the signed deltas that update it.

use std::sync::Arc;

use muster_object::{BundleItem, Digest, ObjectKey};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::agent::{
    directives::Attachments,
    items::BundleItems,
    signing::{BundleHeader, HubKey, InvalidSignature, SignedMessage},
};

/// The request of the long poll.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FetchRequest {
    /// The signed header of the agent's current bundle.
    #[serde(rename = "have")]
    pub current_header: Option<SignedMessage>,
    /// `None` requests an immediate response, with which a restarted agent confirms its cached bundle.
    #[serde(rename = "ordersVersion")]
    pub directives_version: Option<Digest>,
    /// Requests the full bundle, after a delta failed verification.
    #[serde(rename = "whole")]
    pub is_full_requested: bool,
}

/// A full bundle, or a delta from the agent's current one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BundleUpdate {
    pub signed: SignedMessage,
    /// The digest that `put` and `remove` apply to; `None` means that `put` is the full bundle.
    pub base: Option<Digest>,
    /// A digest of the cluster's labels and taints, with which the agent detects that they have changed.
    pub profile: Digest,
    pub put: Vec<Arc<BundleItem>>,
    pub remove: Vec<ObjectKey>,
    pub attachments: Box<RawValue>,
}

/// Why an agent rejects a [`BundleUpdate`].
#[derive(Debug, thiserror::Error)]
pub enum InvalidBundle {
    #[error(transparent)]
    InvalidSignature(#[from] InvalidSignature),
    #[error("the bundle is for cluster {0:?}")]
    OtherCluster(String),
    #[error("the bundle (sequence {offered}) is not newer than the one in use (sequence {current})")]
    StaleSequence { offered: u64, current: u64 },
    #[error("the bundle's content does not match its signed digest")]
    DigestMismatch,
    #[error("cannot parse the bundle's attachments: {0}")]
    Attachments(#[from] serde_json::Error),
}

/// A verified bundle. To store it, serialize [`Bundle::to_update`]. To load it, pass that to [`Bundle::accept`] with no
/// current bundle.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub header: BundleHeader,
    pub profile: Digest,
    pub items: BundleItems,
    pub attachments: Attachments,
    /// The hub's key at the time when the agent accepted this bundle.
    pub hub_key: HubKey,
    signed: SignedMessage,
    signed_attachments: Box<RawValue>,
}

impl Bundle {
    /// Applies `update` to `current`, and verifies the signature, cluster, sequence and resulting digest. Unchanged items
    /// keep their `Arc`.
    pub fn accept(
        current: Option<&Self>,
        update: BundleUpdate,
        cluster: &str,
        key: &HubKey,
    ) -> Result<Self, InvalidBundle> {
        let header = update.signed.verify(key)?;
        if header.cluster != cluster {
            return Err(InvalidBundle::OtherCluster(header.cluster));
        }
        if let Some(BundleHeader { sequence, digest, .. }) = current.map(|current| &current.header)
            && (header.sequence < *sequence || (header.sequence == *sequence && header.digest != *digest))
        {
            return Err(InvalidBundle::StaleSequence { offered: header.sequence, current: *sequence });
        }
        let reuse_unchanged = |item: Arc<BundleItem>| match current.and_then(|bundle| bundle.items.get(item.key())) {
            Some(existing) if *existing == item => existing.clone(),
            _ => item,
        };
        let base = match current {
            Some(current) if update.base.is_some() => current.items.clone(),
            _ => BundleItems::default(),
        };
        let items = base.with_changes(&update.remove, update.put.into_iter().map(reuse_unchanged));
        if items.compute_digest(update.profile) != header.digest
            || Digest::hash_bytes(update.attachments.get()) != header.attachments
        {
            return Err(InvalidBundle::DigestMismatch);
        }
        Ok(Self {
            header,
            profile: update.profile,
            items,
            attachments: serde_json::from_str(update.attachments.get())?,
            hub_key: key.clone(),
            signed: update.signed,
            signed_attachments: update.attachments,
        })
    }

    /// Converts it to a full update with the original signature.
    pub fn to_update(&self) -> BundleUpdate {
        BundleUpdate {
            signed: self.signed.clone(),
            base: None,
            profile: self.profile,
            put: self.items.list_all(),
            remove: Vec::new(),
            attachments: self.signed_attachments.clone(),
        }
    }

    /// Returns the request that waits for a newer bundle or newer directives.
    pub fn build_next_fetch(&self) -> FetchRequest {
        FetchRequest {
            current_header: Some(self.signed.clone()),
            directives_version: Some(self.attachments.directives_version),
            is_full_requested: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use ed25519_dalek::SigningKey;
    use muster_object::SyncOptions;
    use serde_json::json;

    use super::*;

    fn create_item(name: &str, value: u32) -> Arc<BundleItem> {
        let key = ObjectKey::new("", "ConfigMap", "shop", name);
        Arc::new(BundleItem::new(key, &json!({"value": value}), &SyncOptions::default()))
    }

    fn create_key(seed: u8) -> SigningKey {
        SigningKey::from_bytes(&[seed; 32])
    }

    /// Creates a full update, serialized and parsed again.
    fn create_full_update(cluster: &str, sequence: u64, put: Vec<Arc<BundleItem>>) -> BundleUpdate {
        let profile = Digest::default();
        let attachments = RawValue::from_string("{\"newer\":1}".into()).unwrap();
        let header = BundleHeader {
            cluster: cluster.into(),
            sequence,
            commit: "abc".into(),
            digest: BundleItems::default().with_changes(&[], put.clone()).compute_digest(profile),
            attachments: Digest::hash_bytes(attachments.get()),
        };
        let update =
            BundleUpdate { signed: header.sign(&create_key(1)), base: None, profile, put, remove: vec![], attachments };
        serde_json::from_slice(&serde_json::to_vec(&update).unwrap()).unwrap()
    }

    fn accept_update(current: Option<&Bundle>, update: BundleUpdate) -> Result<Bundle, InvalidBundle> {
        Bundle::accept(current, update, "east", &HubKey::from(&create_key(1)))
    }

    #[test]
    fn a_delta_produces_the_signed_bundle_which_can_be_stored() {
        let first = accept_update(
            None,
            create_full_update("east", 1, vec![create_item("a", 1), create_item("b", 1), create_item("c", 1)]),
        )
        .unwrap();
        let mut update = create_full_update("east", 2, vec![create_item("a", 1), create_item("b", 2)]);
        update.base = Some(first.header.digest);
        update.put = vec![create_item("b", 2)];
        assert!(matches!(accept_update(Some(&first), update.clone()), Err(InvalidBundle::DigestMismatch)));
        update.remove.push(create_item("c", 1).key().clone());
        let stored = accept_update(Some(&first), update).unwrap().to_update();
        assert_eq!(accept_update(None, stored).unwrap().items.list_all(), [create_item("a", 1), create_item("b", 2)]);
    }

    #[test]
    fn foreign_older_and_altered_bundles_are_rejected() {
        let current = accept_update(None, create_full_update("east", 5, vec![create_item("a", 1)])).unwrap();
        let get_error = |update| accept_update(Some(&current), update).unwrap_err();
        assert!(matches!(get_error(create_full_update("west", 6, vec![])), InvalidBundle::OtherCluster(_)));
        assert!(matches!(get_error(create_full_update("east", 4, vec![])), InvalidBundle::StaleSequence { .. }));
        assert!(matches!(get_error(create_full_update("east", 5, vec![])), InvalidBundle::StaleSequence { .. }));
        assert!(matches!(
            get_error(BundleUpdate { put: vec![], ..create_full_update("east", 6, vec![create_item("a", 1)]) }),
            InvalidBundle::DigestMismatch
        ));
        let attachments = RawValue::from_string("{}".into()).unwrap();
        assert!(matches!(
            get_error(BundleUpdate { attachments, ..create_full_update("east", 6, vec![]) }),
            InvalidBundle::DigestMismatch
        ));
        let signed = current.header.sign(&create_key(2));
        assert!(matches!(
            get_error(BundleUpdate { signed, ..current.to_update() }),
            InvalidBundle::InvalidSignature(_)
        ));
    }
}
