//! The objects that take values from Secrets, by App.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use muster_object::{
    BundleItem, Digest, ObjectKey, SyncOptions,
    secret_values::{Lookup, ResolveError, SecretValue, replace_aliases, rewrite_strings},
};
use muster_protocol::agent::bundle::Bundle;

use super::cache::SecretCache;
use crate::{desired::ManagedScope, drift::redactor::Redactor, kubernetes::ApiClient};

/// An object whose manifest has aliases, and its effective options.
type Consumer = (Arc<BundleItem>, SyncOptions);

#[derive(Default)]
struct AppConsumers {
    consumers: BTreeMap<ObjectKey, Consumer>,
    secrets: BTreeSet<ObjectKey>,
    /// Why the first value that is unresolved is so.
    failure: Option<ResolveError>,
}

impl AppConsumers {
    fn iter_values(&self) -> impl Iterator<Item = &SecretValue> {
        self.consumers.values().flat_map(|(_, options)| options.secret_values.values())
    }
}

/// Every object of the bundle that takes a value from a Secret, and those Secrets.
pub struct SecretValueTable {
    cache: SecretCache,
    apps: HashMap<String, AppConsumers>,
    app_by_consumer: HashMap<ObjectKey, String>,
}

/// Queries.
impl SecretValueTable {
    /// Iterates over the objects of `app` that take values from Secrets.
    pub fn iter_consumers(&self, app: &str) -> impl Iterator<Item = &Arc<BundleItem>> {
        self.apps.get(app).into_iter().flat_map(|app| app.consumers.values()).map(|(item, _)| item)
    }

    /// Returns why some object of `app` lacks a value, as of the last [`Self::refresh_app`].
    pub fn get_app_failure(&self, app: Option<&str>) -> Option<&ResolveError> {
        self.apps.get(app?)?.failure.as_ref()
    }

    /// Returns the text of each alias in `options`.
    pub fn resolve_values(&self, options: &SyncOptions) -> Result<BTreeMap<String, String>, ResolveError> {
        options.secret_values.iter().map(|(alias, value)| Ok((alias.clone(), self.resolve_value(value)?))).collect()
    }

    /// Returns `item` with its values in place of the aliases, unless one is unresolved. `options` are those of `item`.
    pub fn fill_item(&self, item: &Arc<BundleItem>, options: &SyncOptions) -> Option<Arc<BundleItem>> {
        if options.secret_values.is_empty() {
            return Some(item.clone());
        }
        let texts = self.resolve_values(options).ok()?;
        let mut manifest = item.parse_object().ok()?;
        rewrite_strings(&mut manifest, &mut |text| replace_aliases(text, &texts));
        let mut options = SyncOptions { secret_values: BTreeMap::new(), ..options.clone() };
        // The fingerprint of a chart's checksum has the aliases of the values that it covers.
        for spec in options.generated.iter_mut().flat_map(|generated| generated.values.values_mut()) {
            let filled = replace_aliases(&spec.fingerprint, &texts);
            if filled != spec.fingerprint {
                spec.fingerprint = Digest::hash_bytes(filled).to_string();
            }
        }
        Some(Arc::new(BundleItem::new(item.key().clone(), &manifest, &options)))
    }

    fn resolve_value(&self, value: &SecretValue) -> Result<String, ResolveError> {
        value.resolve(&|secret, key| self.cache.read_entry(secret, key))
    }

    /// Returns the texts that the Secrets of `lookup` have under its key.
    fn list_entries(&self, lookup: &Lookup) -> Vec<String> {
        let read_entry = |secret| self.cache.read_entry(&secret, &lookup.key).ok().flatten();
        let entries = lookup.secrets.iter().filter_map(|secret| read_entry(secret.to_key()));
        entries.filter_map(|bytes| String::from_utf8(bytes).ok()).collect()
    }

    fn add_to_redactor(&self, (item, options): &Consumer, redactor: &Redactor) {
        let values = options.secret_values.values().filter(|value| !value.is_assertion());
        let entries = values.flat_map(SecretValue::list_lookups).flat_map(|lookup| self.list_entries(lookup));
        redactor.add_values(Vec::from_iter(entries).iter().map(String::as_str));
        let (Ok(texts), Ok(mut manifest)) = (self.resolve_values(options), item.parse_object()) else { return };
        redactor.add_values(texts.values().map(String::as_str));
        rewrite_strings(&mut manifest, &mut |text| {
            let filled = replace_aliases(text, &texts);
            if filled != text {
                redactor.add_field(&filled);
            }
            filled
        });
    }
}

/// Changes.
impl SecretValueTable {
    /// Creates an empty table, which watches no Secret.
    pub fn new(api: &ApiClient) -> Self {
        Self { cache: SecretCache::new(api), apps: HashMap::new(), app_by_consumer: HashMap::new() }
    }

    /// Updates the consumers from `bundle`, whose new and changed items are `items`. Returns the Apps that this concerns.
    pub fn update_items(
        &mut self,
        bundle: &Bundle,
        items: &[Arc<BundleItem>],
        scope: &ManagedScope,
    ) -> BTreeSet<String> {
        let mut changed_apps = BTreeSet::new();
        let mut removed: Vec<_> = self.app_by_consumer.extract_if(|key, _| bundle.items.get(key).is_none()).collect();
        removed.extend(items.iter().filter_map(|item| self.app_by_consumer.remove_entry(item.key())));
        for (key, app) in removed {
            self.apps.entry(app.clone()).or_default().consumers.remove(&key);
            changed_apps.insert(app);
        }
        for item in items {
            if let (options, None) = scope.resolve_options(item)
                && let Some(app) = options.app.clone().filter(|_| !options.secret_values.is_empty())
            {
                self.apps.entry(app.clone()).or_default().consumers.insert(item.key().clone(), (item.clone(), options));
                self.app_by_consumer.insert(item.key().clone(), app.clone());
                changed_apps.insert(app);
            }
        }
        for name in &changed_apps {
            let app = self.apps.entry(name.clone()).or_default();
            let references = app.iter_values().flat_map(SecretValue::list_lookups).flat_map(|lookup| &lookup.secrets);
            app.secrets = references.map(|secret| secret.to_key()).collect();
        }
        if !changed_apps.is_empty() {
            self.apps.retain(|_, app| !app.consumers.is_empty());
            let keys = self.apps.values().flat_map(|app| &app.secrets).cloned().collect();
            self.cache.set_watched_keys(keys, |key| scope.contains(key));
        }
        changed_apps
    }

    /// Resolves the values of the App `name` again, and adds them to its `redactor`.
    pub fn refresh_app(&mut self, name: &str, redactor: &Redactor) {
        let app = self.apps.get(name);
        for consumer in app.iter().flat_map(|app| app.consumers.values()) {
            self.add_to_redactor(consumer, redactor);
        }
        let failure = app.and_then(|app| app.iter_values().find_map(|value| self.resolve_value(value).err()));
        redactor.set_incomplete(failure.is_some());
        if let Some(app) = self.apps.get_mut(name) {
            app.failure = failure;
        }
    }

    /// Waits until a Secret changes, and returns the Apps that take values from it. Cancel-safe.
    pub async fn receive_change(&mut self) -> Vec<String> {
        let key = self.cache.receive_change().await;
        self.apps.iter().filter(|(_, app)| app.secrets.contains(&key)).map(|(name, _)| name.clone()).collect()
    }
}
