//! What else a deletion would affect: data that it would cascade to, and pods that reference the object.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use muster_object::{ObjectKey, pod, pod::iter_items};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::kubernetes::{ApiClient, ApiError, Resource, json::get_text, watch::ObjectQuery};

/// How many levels of owner references are followed from a claim, as through a StatefulSet to a database resource.
const MAX_OWNER_DEPTH: usize = 4;

/// Finds the dependents of objects. It caches its lists, so create a new one for each batch of removals.
pub struct DependentsIndex {
    api: ApiClient,
    resources: RequestCache<Option<Resource>>,
    data_by_owner: RequestCache<HashMap<String, BTreeSet<ObjectKey>>>,
    pod_by_reference: RequestCache<HashMap<ObjectKey, String>>,
}

/// Keyed by namespace or by kind. Concurrent callers share one request.
type RequestCache<T> = Mutex<HashMap<String, Arc<OnceCell<T>>>>;

fn get_claims_resource() -> Resource {
    Resource::namespaced("v1", "persistentvolumeclaims")
}

/// Whether `key` has a kind that a pod spec can reference.
pub fn is_referenced_by_pods(key: &ObjectKey) -> bool {
    ["ConfigMap", "Secret", "PersistentVolumeClaim", "ServiceAccount"].iter().any(|kind| key.is("", kind))
}

impl DependentsIndex {
    /// Creates an empty index.
    pub fn new(api: &ApiClient) -> Self {
        Self {
            api: api.clone(),
            resources: Mutex::default(),
            data_by_owner: Mutex::default(),
            pod_by_reference: Mutex::default(),
        }
    }

    /// Finds the resource of `kind` in any version of `group`.
    pub async fn find_resource(&self, group: &str, kind: &str) -> Result<Option<Resource>, ApiError> {
        let cell = self.resources.lock().entry(format!("{group}/{kind}")).or_default().clone();
        cell.get_or_try_init(|| self.api.discover_any_version(group, kind)).await.cloned()
    }

    /// Returns the protected objects that the garbage collector would delete with `live`.
    pub async fn find_owned_data(&self, live: &Value) -> Result<BTreeSet<ObjectKey>, ApiError> {
        let namespace = get_text(&live["metadata"]["namespace"]);
        let cell = self.data_by_owner.lock().entry(namespace.into()).or_default().clone();
        let by_owner = cell.get_or_try_init(|| self.index_data_by_owner(namespace)).await?;
        Ok(by_owner.get(get_text(&live["metadata"]["uid"])).cloned().unwrap_or_default())
    }

    /// Returns the data that would be deleted with `live`: a Namespace's claims, a CRD's objects, or its dependents.
    pub async fn find_cascaded_data(&self, key: &ObjectKey, live: &Value) -> Result<BTreeSet<ObjectKey>, ApiError> {
        let spec = &live["spec"];
        let (query, group, kind) = if key.is("", "Namespace") {
            (ObjectQuery::new(&get_claims_resource(), key.name()), "", "PersistentVolumeClaim")
        } else if key.is("apiextensions.k8s.io", "CustomResourceDefinition") {
            let group = get_text(&spec["group"]);
            let kind = get_text(&spec["names"]["kind"]);
            let Some(resource) = self.find_resource(group, kind).await? else { return Ok(BTreeSet::new()) };
            (ObjectQuery::new(&resource, ""), group, kind)
        } else {
            return self.find_owned_data(live).await;
        };
        let mut keys = BTreeSet::new();
        let add_key = |metadata: Value| {
            keys.insert(ObjectKey::new(group, kind, get_text(&metadata["namespace"]), get_text(&metadata["name"])));
        };
        query.visit_metadata(&self.api, add_key).await?;
        Ok(keys)
    }

    /// Returns the name of an active pod that mounts or otherwise references `key`.
    pub async fn find_referencing_pod(&self, key: &ObjectKey) -> Result<Option<String>, ApiError> {
        if !is_referenced_by_pods(key) {
            return Ok(None);
        }
        let namespace = key.namespace();
        let build_index = || async {
            let mut pod_by_reference = HashMap::new();
            let index_pod = |pod: Value| {
                let name = get_text(&pod["metadata"]["name"]);
                pod_by_reference.extend(
                    pod::find_references(&pod["spec"], namespace)
                        .into_iter()
                        .map(|reference| (reference, name.to_owned())),
                );
            };
            ObjectQuery::for_active_pods(namespace).visit_objects(&self.api, index_pod).await.map(|()| pod_by_reference)
        };
        let cell = self.pod_by_reference.lock().entry(namespace.into()).or_default().clone();
        Ok(cell.get_or_try_init(build_index).await?.get(key).cloned())
    }

    /// Indexes the protected objects in `namespace` by the UIDs of their direct and indirect owners. Only a cluster-scoped
    /// owner, for which `namespace` is empty, can have dependents that are cluster-scoped or in any namespace.
    async fn index_data_by_owner(&self, namespace: &str) -> Result<HashMap<String, BTreeSet<ObjectKey>>, ApiError> {
        let mut kinds = vec![("", "PersistentVolumeClaim", get_claims_resource())];
        if namespace.is_empty() {
            let definitions = Resource::cluster_scoped("apiextensions.k8s.io/v1", "customresourcedefinitions");
            kinds.push(("", "PersistentVolume", Resource::cluster_scoped("v1", "persistentvolumes")));
            kinds.push(("", "Namespace", Resource::cluster_scoped("v1", "namespaces")));
            kinds.push(("apiextensions.k8s.io", "CustomResourceDefinition", definitions));
        }
        let mut pending_references = Vec::new();
        for (group, kind, resource) in kinds {
            let add_references = |metadata: Value| {
                let data = ObjectKey::new(group, kind, get_text(&metadata["namespace"]), get_text(&metadata["name"]));
                pending_references
                    .extend(iter_items(&metadata["ownerReferences"]).map(|owner| (data.clone(), owner.clone(), 1)));
            };
            ObjectQuery::new(&resource, namespace).visit_metadata(&self.api, add_references).await?;
        }
        let mut by_owner = HashMap::<_, BTreeSet<_>>::new();
        let mut owners_by_uid = HashMap::<String, Value>::new();
        while let Some((data, owner, depth)) = pending_references.pop() {
            let uid = get_text(&owner["uid"]);
            // A pod's ephemeral volume is meant to be deleted with it.
            if owner["kind"] == "Pod" || !by_owner.entry(uid.to_owned()).or_default().insert(data.clone()) {
                continue;
            }
            if depth < MAX_OWNER_DEPTH {
                if !owners_by_uid.contains_key(uid) {
                    owners_by_uid.insert(uid.into(), self.fetch_owner_references(&owner, data.namespace()).await?);
                }
                pending_references
                    .extend(iter_items(&owners_by_uid[uid]).map(|owner| (data.clone(), owner.clone(), depth + 1)));
            }
        }
        Ok(by_owner)
    }

    async fn fetch_owner_references(&self, reference: &Value, namespace: &str) -> Result<Value, ApiError> {
        let group = muster_object::kinds::parse_group(get_text(&reference["apiVersion"]));
        let Some(resource) = self.find_resource(group, get_text(&reference["kind"])).await? else {
            return Ok(Value::Null);
        };
        let owner = self.api.find::<Value>(&resource.get_object_path(namespace, get_text(&reference["name"]))).await?;
        Ok(owner.map_or(Value::Null, |owner| owner["metadata"]["ownerReferences"].clone()))
    }
}
