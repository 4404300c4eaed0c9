//! The generated values of every App: which objects need them, whether they are resolved, and the running resolutions.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use kube::runtime::watcher;
use muster_object::{
    BundleItem, ObjectKey, SyncOptions,
    generated::{ValueId, ValueKind, list_templates},
};
use muster_protocol::agent::{bundle::Bundle, directives::Regeneration};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{
    certificates::find_expiry,
    requirements::Requirements,
    resolver::{Consumer, HubConnection, Job, Resolution, Resolver, build_store_query, format_secret_name},
    store::ValueStore,
};
use crate::{
    desired::{FilledManifest, ManagedScope},
    drift::redactor::Redactor,
    kubernetes::{
        ApiClient, ApiError,
        informer::{CacheEvent, run_informer},
    },
    retry::Retry,
    secret_values::SecretValueTable,
    state::inventory::Inventory,
    task::unwrap_joined,
};

/// One App that has placeholders or a store.
#[derive(Default)]
struct AppValues {
    /// The objects with placeholders, and their effective options.
    consumers: BTreeMap<ObjectKey, (Arc<BundleItem>, Arc<SyncOptions>)>,
    requirements: Arc<Requirements>,
    /// One of `consumers` lacks a value from a Secret, on which the requirements depend.
    is_awaiting_secrets: bool,
    /// As last loaded or saved.
    store: Option<Arc<ValueStore>>,
    /// The store's Secret may have been deleted.
    is_store_missing: bool,
    is_running: bool,
    retry: Option<Box<Retry>>,
    redactor: Redactor,
}

impl AppValues {
    /// Returns the store, if it has the value of every requirement.
    fn get_resolved_store(&self) -> Option<&ValueStore> {
        self.store
            .as_deref()
            .filter(|store| !self.is_awaiting_secrets && store.signature == self.requirements.signature)
    }

    /// An App without placeholders waits only for the record that its values are out of use, and not if that fails.
    fn is_held(&self) -> bool {
        let is_optional = self.consumers.is_empty() && (self.store.is_none() || self.retry.is_some());
        self.get_resolved_store().is_none() && !is_optional
    }

    fn has_completed(&self, regeneration: &Regeneration) -> bool {
        self.store.as_ref().is_some_and(|store| store.regenerations.contains(&regeneration.id))
    }

    fn set_store(&mut self, store: ValueStore) {
        self.redactor.add_values(store.iter_secret_texts());
        self.store = Some(Arc::new(store));
    }
}

/// A resolution of `app` has succeeded or failed, or a Secret from which it takes values has changed.
pub struct ValuesEvent {
    pub app: String,
    /// The paths at which values were replaced, by object.
    pub replaced_paths: BTreeMap<ObjectKey, Vec<String>>,
}

/// The generated values of every App in the bundle, and those that it takes from Secrets.
pub struct ValueTable {
    secrets: SecretValueTable,
    resolver: Arc<Resolver>,
    apps: HashMap<String, AppValues>,
    app_by_consumer: HashMap<ObjectKey, String>,
    /// The Apps that may need a resolution.
    unsettled_apps: BTreeSet<String>,
    regenerations: Vec<Regeneration>,
    jobs: JoinSet<(String, Result<Resolution, ApiError>)>,
    /// The watch of the stores' Secrets, which runs once there is one.
    store_watch: Option<(AbortOnDropHandle<()>, mpsc::UnboundedReceiver<CacheEvent>)>,
    /// The names in the watch's current list.
    listed_secrets: BTreeSet<String>,
}

/// Queries.
impl ValueTable {
    /// Whether `app` has placeholders or stored values.
    pub fn contains_app(&self, app: Option<&str>) -> bool {
        self.get_app(app).is_some()
    }

    /// Whether the updates and removals of `app` wait for its values.
    pub fn is_held(&self, app: Option<&str>) -> bool {
        self.get_app(app).is_some_and(AppValues::is_held)
    }

    /// Whether the hooks of `app` wait. They also do for its Secrets, without which a takeover would count as an upgrade.
    pub fn are_hooks_held(&self, app: &str) -> bool {
        self.is_held(Some(app)) || self.secrets.get_app_failure(Some(app)).is_some()
    }

    /// The values that come from Secrets.
    pub fn secrets(&self) -> &SecretValueTable {
        &self.secrets
    }

    /// Returns the failure of the last resolution of `app`.
    pub fn get_failure(&self, app: Option<&str>) -> Option<&Retry> {
        self.get_app(app)?.retry.as_deref()
    }

    /// Returns the redactor of the values of `app`, which also covers those that it gets later.
    pub fn get_redactor(&self, app: Option<&str>) -> Option<Redactor> {
        self.get_app(app).map(|values| values.redactor.clone())
    }

    /// Returns the objects of `app` that have placeholders.
    pub fn list_consumers(&self, app: &str) -> Vec<Arc<BundleItem>> {
        let Some(AppValues { consumers, .. }) = self.apps.get(app) else { return Vec::new() };
        let others = self.secrets.iter_consumers(app).filter(|item| !consumers.contains_key(item.key()));
        consumers.values().map(|(item, _)| item).chain(others).cloned().collect()
    }

    /// Iterates over the ids of the regenerations that are saved, or whose App has no values to replace.
    pub fn iter_completed_regenerations(&self) -> impl Iterator<Item = &String> {
        let is_completed = |regeneration: &&Regeneration| {
            let values = self.apps.get(&regeneration.app);
            values.is_none_or(|values| values.consumers.is_empty() || values.has_completed(regeneration))
        };
        self.regenerations.iter().filter(is_completed).map(|regeneration| &regeneration.id)
    }

    /// Returns the manifest of `item` with its values, unless they are unresolved. `options` are those of `item`.
    pub fn fill_manifest(&self, item: &Arc<BundleItem>, options: &SyncOptions) -> Option<FilledManifest> {
        let values = self.get_app(options.app.as_deref()).filter(|_| options.has_placeholders())?;
        let item = self.secrets.fill_item(item, options)?;
        let Some(generated) = &options.generated else {
            return Some(FilledManifest { item, certificate_expiry: None });
        };
        let current = values.get_resolved_store()?.get_current_values();
        let generator = values.requirements.find_generator(generated.generator)?;
        let find_text = |id: &ValueId| Some(&current.get(values.requirements.find_value(generator, id)?)?.text);
        let mut manifest = item.parse_object().ok()?;
        for (pointer, template) in list_templates(&manifest) {
            *manifest.pointer_mut(&pointer)? = template.fill(&|id| find_text(id).cloned().ok_or(())).ok()?.into();
        }
        let blocks = generated.values.iter().filter(|(_, spec)| spec.kind == ValueKind::Pem);
        let filled_options = SyncOptions { generated: None, secret_values: BTreeMap::new(), ..options.clone() };
        Some(FilledManifest {
            item: Arc::new(BundleItem::new(item.key().clone(), &manifest, &filled_options)),
            certificate_expiry: blocks.filter_map(|(id, spec)| find_expiry(&spec.name, find_text(id)?)).min(),
        })
    }

    fn get_app(&self, app: Option<&str>) -> Option<&AppValues> {
        self.apps.get(app?)
    }
}

/// Changes.
impl ValueTable {
    /// `stores` are the result of [`super::load_stores`] for the namespace `agent_id`.
    pub fn new(api: &ApiClient, agent_id: &str, hub: HubConnection, stores: Vec<ValueStore>) -> Self {
        let mut apps = HashMap::<String, AppValues>::new();
        let no_requirements = Arc::new(Requirements::from_items([]));
        for store in stores {
            let values = apps.entry(store.app.clone()).or_default();
            values.requirements = no_requirements.clone();
            values.set_store(store);
        }
        let resolver = Resolver { api: api.clone(), agent_id: agent_id.into(), hub, hub_lock: Default::default() };
        Self {
            secrets: SecretValueTable::new(api),
            resolver: Arc::new(resolver),
            unsettled_apps: apps.keys().cloned().collect(),
            apps,
            app_by_consumer: HashMap::new(),
            regenerations: Vec::new(),
            jobs: JoinSet::new(),
            store_watch: None,
            listed_secrets: BTreeSet::new(),
        }
    }

    /// Updates the requirements from `bundle`, whose new and changed items are `items`. Returns the Apps that this
    /// concerns.
    pub fn update_items(
        &mut self,
        bundle: &Bundle,
        items: &[Arc<BundleItem>],
        scope: &ManagedScope,
    ) -> BTreeSet<String> {
        let mut changed_apps = self.secrets.update_items(bundle, items, scope);
        let mut removed: Vec<_> = self.app_by_consumer.extract_if(|key, _| bundle.items.get(key).is_none()).collect();
        removed.extend(items.iter().filter_map(|item| self.app_by_consumer.remove_entry(item.key())));
        for (key, app) in removed {
            self.apps.entry(app.clone()).or_default().consumers.remove(&key);
            changed_apps.insert(app);
        }
        for item in items {
            if let (options, None) = scope.resolve_options(item)
                && let Some(app) = options.app.clone().filter(|_| options.generated.is_some())
            {
                let consumers = &mut self.apps.entry(app.clone()).or_default().consumers;
                consumers.insert(item.key().clone(), (item.clone(), Arc::new(options)));
                self.app_by_consumer.insert(item.key().clone(), app.clone());
                changed_apps.insert(app);
            }
        }
        for app in &changed_apps {
            self.update_requirements(app);
        }
        changed_apps
    }

    fn update_requirements(&mut self, app: &str) {
        let values = self.apps.entry(app.into()).or_default();
        self.secrets.refresh_app(app, &values.redactor);
        let items = values.consumers.values().map(|(item, options)| self.secrets.fill_item(item, options));
        let items: Option<Vec<_>> = items.collect();
        values.is_awaiting_secrets = items.is_none();
        values.requirements = Arc::new(Requirements::from_items(items.iter().flatten()));
        values.retry = None;
        self.unsettled_apps.insert(app.into());
    }

    /// Replaces the regenerations that the hub requests.
    pub fn set_regenerations(&mut self, regenerations: &[Regeneration]) {
        for regeneration in regenerations.iter().filter(|regeneration| !self.regenerations.contains(regeneration)) {
            if let Some(values) = self.apps.get_mut(&regeneration.app) {
                if let Some(retry) = &mut values.retry {
                    retry.next_attempt = Instant::now();
                }
                self.unsettled_apps.insert(regeneration.app.clone());
            }
        }
        self.regenerations = regenerations.to_vec();
    }

    /// Starts the resolutions that are due, and returns when the next retry is. Unless `is_bundle_newest`, a store may
    /// be ahead of `bundle`, so only a missing one is resolved.
    pub fn start_jobs(
        &mut self,
        bundle: &Arc<Bundle>,
        is_bundle_newest: bool,
        inventory: &Inventory,
    ) -> Option<Instant> {
        let mut retry_times = Vec::new();
        self.unsettled_apps.retain(|app| {
            let Some(values) =
                self.apps.get_mut(app).filter(|values| !values.is_running && !values.is_awaiting_secrets)
            else {
                return false;
            };
            let is_pending = |regeneration: &&Regeneration| {
                regeneration.app == *app && !values.consumers.is_empty() && !values.has_completed(regeneration)
            };
            let regenerations: Vec<_> = self.regenerations.iter().filter(is_pending).cloned().collect();
            let is_unused = values.store.is_none() && values.consumers.is_empty();
            let is_resolved = values.get_resolved_store().is_some();
            if is_unused || (is_resolved && !values.is_store_missing && regenerations.is_empty()) {
                values.retry = None;
                return false;
            }
            if !is_bundle_newest && !is_resolved && values.store.is_some() {
                return true;
            }
            if let Some(retry) = values.retry.as_ref().filter(|retry| retry.next_attempt > Instant::now()) {
                retry_times.push(retry.next_attempt);
                return true;
            }
            let consumers = values.consumers.iter().map(|(key, (item, sync_options))| Consumer {
                item: item.clone(),
                sync_options: sync_options.clone(),
                recorded_uid: inventory.get(key).and_then(|record| record.uid.clone()),
            });
            let job = Job {
                app: app.clone(),
                bundle: bundle.clone(),
                requirements: values.requirements.clone(),
                consumers: consumers.collect(),
                known_store: values.store.clone(),
                regenerations,
            };
            values.is_running = true;
            values.is_store_missing = false;
            let resolver = self.resolver.clone();
            self.jobs.spawn(async move { (job.app.clone(), resolver.resolve(job).await) });
            false
        });
        retry_times.into_iter().min()
    }

    /// Waits until a resolution ends or a Secret changes. Returns no event once a store's Secret may need to be
    /// rewritten. Cancel-safe.
    pub async fn receive_events(&mut self) -> Vec<ValuesEvent> {
        if self.store_watch.is_none() && self.apps.values().any(|values| values.store.is_some()) {
            let (sender, receiver) = mpsc::unbounded_channel();
            let query = build_store_query(&self.resolver.agent_id).with_metadata_only();
            let informer = run_informer(self.resolver.api.clone(), query, move |event| drop(sender.send(event)));
            self.store_watch = Some((AbortOnDropHandle::new(tokio::spawn(informer)), receiver));
        }
        let store_watch = &mut self.store_watch;
        tokio::select! {
            Some(joined) = self.jobs.join_next() => {
                let (app, result) = unwrap_joined(joined);
                vec![self.finish_job(app, result)]
            }
            Some(event) = async { store_watch.as_mut()?.1.recv().await } => {
                self.handle_store_event(event);
                Vec::new()
            }
            apps = self.secrets.receive_change() => {
                apps.iter().for_each(|app| self.update_requirements(app));
                apps.into_iter().map(|app| ValuesEvent { app, replaced_paths: BTreeMap::new() }).collect()
            }
        }
    }

    fn finish_job(&mut self, app: String, result: Result<Resolution, ApiError>) -> ValuesEvent {
        let values = self.apps.entry(app.clone()).or_default();
        values.is_running = false;
        let mut replaced_paths = BTreeMap::<_, Vec<_>>::new();
        match result {
            Ok(Resolution { store, replaced_fields }) => {
                values.retry = None;
                values.set_store(store);
                for field in replaced_fields {
                    replaced_paths.entry(field.object).or_default().push(field.path);
                }
            }
            Err(error) => {
                let message = format!("the generated values of App {app} are unresolved: {error}");
                let previous_message = values.retry.as_ref().map(|retry| retry.error.message.clone());
                // An operator may restore a deleted object at any time, so even a permanent error is retried soon.
                let mut retry = Retry::after_failure(values.retry.take(), ApiError::transient(message));
                retry.error.is_permanent = error.is_permanent;
                if previous_message.as_ref() != Some(&retry.error.message) {
                    tracing::warn!("{}", retry.error.message.replace(char::is_control, " "));
                }
                values.retry = Some(retry);
                values.is_store_missing = values.store.is_some();
            }
        }
        self.unsettled_apps.insert(app.clone());
        ValuesEvent { app, replaced_paths }
    }

    fn handle_store_event(&mut self, event: CacheEvent) {
        match event {
            Ok(watcher::Event::Init) => return self.listed_secrets.clear(),
            Ok(watcher::Event::InitApply(secret) | watcher::Event::Apply(secret)) => {
                self.listed_secrets.insert(secret.meta.name);
                return;
            }
            Ok(watcher::Event::Delete(secret)) => drop(self.listed_secrets.remove(&secret.meta.name)),
            Ok(watcher::Event::InitDone) => {}
            Err(error) => return tracing::debug!("cannot watch the generated values: {error}"),
        }
        for (app, values) in &mut self.apps {
            if !self.listed_secrets.contains(&format_secret_name(app)) {
                values.is_store_missing = true;
                self.unsettled_apps.insert(app.clone());
            }
        }
    }
}
