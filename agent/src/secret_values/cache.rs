//! The entries of the Secrets that manifests take values from, each kept up to date by a watch of its own.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::runtime::watcher;
use muster_object::{ObjectKey, secret_values::ResolveError};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::kubernetes::{
    ApiClient, Resource,
    informer::{CacheEvent, run_informer},
    json::get_text,
    watch::ObjectQuery,
};

#[derive(PartialEq)]
enum SecretState {
    Pending,
    /// With the cause. A Secret that has been read keeps its state when its watch fails.
    Unreadable(String),
    Missing,
    Present(BTreeMap<String, Vec<u8>>),
}

struct WatchedSecret {
    state: SecretState,
    /// Whether the watch's current list has had the Secret.
    is_listed: bool,
    _watch: Option<AbortOnDropHandle<()>>,
}

/// The watched Secrets.
pub(super) struct SecretCache {
    api: ApiClient,
    secrets: BTreeMap<ObjectKey, WatchedSecret>,
    sender: mpsc::UnboundedSender<(ObjectKey, CacheEvent)>,
    receiver: mpsc::UnboundedReceiver<(ObjectKey, CacheEvent)>,
}

impl SecretCache {
    pub fn new(api: &ApiClient) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { api: api.clone(), secrets: BTreeMap::new(), sender, receiver }
    }

    /// Returns the entry `key` of `secret`, or `None` if that exists without it.
    pub fn read_entry(&self, secret: &ObjectKey, key: &str) -> Result<Option<Vec<u8>>, ResolveError> {
        match self.secrets.get(secret).map_or(&SecretState::Pending, |watched| &watched.state) {
            SecretState::Pending => Err(ResolveError::Pending(secret.clone())),
            SecretState::Unreadable(cause) => {
                Err(ResolveError::Unreadable { secret: secret.clone(), cause: cause.clone() })
            }
            SecretState::Missing => Err(ResolveError::MissingSecret(secret.clone())),
            SecretState::Present(entries) => Ok(entries.get(key).cloned()),
        }
    }

    /// Watches exactly the Secrets with `keys`, as far as `may_read` allows.
    pub fn set_watched_keys(&mut self, keys: BTreeSet<ObjectKey>, may_read: impl Fn(&ObjectKey) -> bool) {
        self.secrets.retain(|key, _| keys.contains(key));
        for key in keys {
            self.secrets.entry(key).or_insert_with_key(|key| {
                if !may_read(key) {
                    let state = SecretState::Unreadable("it is outside this agent's --namespaces".into());
                    return WatchedSecret { state, is_listed: false, _watch: None };
                }
                let query = ObjectQuery::new(&Resource::namespaced("v1", "secrets"), key.namespace())
                    .with_fields(&format!("metadata.name={}", key.name()));
                let sender = self.sender.clone();
                let key = key.clone();
                let informer =
                    run_informer(self.api.clone(), query, move |event| drop(sender.send((key.clone(), event))));
                let watch = AbortOnDropHandle::new(tokio::spawn(informer));
                WatchedSecret { state: SecretState::Pending, is_listed: false, _watch: Some(watch) }
            });
        }
    }

    /// Waits until the state or the entries of a Secret change, and returns its key. Cancel-safe.
    pub async fn receive_change(&mut self) -> ObjectKey {
        loop {
            let (key, event) = self.receiver.recv().await.expect("the cache has a sender");
            if self.secrets.get_mut(&key).is_some_and(|watched| watched.handle_event(event)) {
                return key;
            }
        }
    }
}

impl WatchedSecret {
    /// Returns whether the state has changed.
    fn handle_event(&mut self, event: CacheEvent) -> bool {
        let state = match event {
            Ok(watcher::Event::Init) => {
                self.is_listed = false;
                return false;
            }
            Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                self.is_listed = true;
                let secret = secret.parse();
                let entries = secret["data"].as_object().into_iter().flatten();
                let decode = |value| STANDARD.decode(get_text(value)).unwrap_or_default();
                SecretState::Present(entries.map(|(key, value)| (key.clone(), decode(value))).collect())
            }
            Ok(watcher::Event::InitDone) if self.is_listed => return false,
            Ok(watcher::Event::InitDone | watcher::Event::Delete(_)) => SecretState::Missing,
            Err(_) if matches!(self.state, SecretState::Present(_) | SecretState::Missing) => return false,
            Err(error) => SecretState::Unreadable(error.to_string()),
        };
        std::mem::replace(&mut self.state, state) != self.state
    }
}
