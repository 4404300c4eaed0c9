//! An object to deploy.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::{
    ObjectKey,
    capacity::PodRequirements,
    hooks::{self, Hook},
    kinds, pod,
    sync_options::CustomKind,
};
use serde_json::Value;

use super::{
    DirectPlacement, Placement, ReplicaFields, Replicas, app::AppMembership, hooks::HookContext, replicas::read_count,
};
use crate::{
    ClusterSet,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    json,
    select::Subject,
};

/// An object as compact JSON, with the fields that planning needs already extracted.
pub(crate) struct Object {
    pub key: ObjectKey,
    /// The location of the object's content: its document, or a template within it.
    pub location: SourceLocation,
    pub api_version: String,
    pub labels: BTreeMap<String, String>,
    json: Box<[u8]>,
    /// What the repository declares about its kind, if that is a custom one.
    pub custom_kind: Option<Box<CustomKind>>,
    /// The objects in its namespace that it references, sorted.
    pub references: Vec<ObjectKey>,
    pub replicas: Option<Replicas>,
    /// For an autoscaler, its scale target.
    pub scale_target: Option<ObjectKey>,
    pub placement: Placement,
    pub app: Option<Box<AppMembership>>,
    /// Set only for an object in an App's output.
    pub hook: Option<Box<Hook>>,
    /// Set for a hook once its build has been merged into the model.
    pub hook_context: Option<Box<HookContext>>,
    /// Whether its kind is assumed to be namespaced because the repository does not define it.
    pub is_scope_assumed: bool,
    /// Whether it is in the output of an App that must stay in its namespace.
    pub is_confined: bool,
}

impl Object {
    /// Stores `value` as compact JSON, and extracts the fields that planning reads.
    pub fn new(key: ObjectKey, location: SourceLocation, value: &Value, custom_kind: Option<Box<CustomKind>>) -> Self {
        let mut object = Self {
            location,
            api_version: json::get_string(value, "/apiVersion").to_owned(),
            labels: Self::read_labels(value),
            json: json::to_compact(value).as_slice().into(),
            custom_kind,
            references: Vec::new(),
            replicas: None,
            scale_target: None,
            placement: Placement::ByPolicy,
            app: None,
            hook: None,
            hook_context: None,
            is_scope_assumed: false,
            is_confined: false,
            key,
        };
        object.references = object.find_references(value);
        object.replicas = object.read_replicas(value);
        if object.is_autoscaler() {
            let target = |field| value["spec"]["scaleTargetRef"][field].as_str().unwrap_or_default();
            object.scale_target = Some(ObjectKey::new(
                kinds::parse_group(target("apiVersion")),
                target("kind"),
                object.key.namespace(),
                target("name"),
            ));
        }
        object
    }

    /// Returns an object with `key` and `value`, and with this one's location, placement and scope.
    pub fn copy_with(&self, key: ObjectKey, value: &Value) -> Self {
        Self {
            placement: self.placement.clone(),
            is_scope_assumed: self.is_scope_assumed,
            is_confined: self.is_confined,
            ..Self::new(key, self.location.clone(), value, self.custom_kind.clone())
        }
    }

    /// Whether it is in `default` with a kind of unknown scope. Agents apply such an object even if it is cluster-scoped.
    pub fn may_leave_default_namespace(&self) -> bool {
        self.is_scope_assumed && self.key.namespace() == "default"
    }

    /// The id of its App, if that or its root has a `source`.
    pub fn get_source_app_id(&self) -> Option<&Arc<str>> {
        let app = &self.app.as_ref()?.app;
        let has_source = match app.as_declared() {
            Some(declared) => declared.template.build.source.is_some(),
            None => app.list_specs().iter().any(|(spec, _)| spec.lineage.root_source.is_some()),
        };
        has_source.then_some(&app.id)
    }

    /// Returns `metadata.labels` of `value`. A label that is not a string becomes empty.
    pub fn read_labels(value: &Value) -> BTreeMap<String, String> {
        let labels = value["metadata"]["labels"].as_object().into_iter().flatten();
        labels.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().to_owned())).collect()
    }

    /// Parses the stored JSON. The result is not cached.
    pub fn parse_value(&self) -> Value {
        json::parse(&self.json)
    }

    /// The manifest as compact JSON.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The id of the App whose output contains the object.
    pub fn app_id(&self) -> Option<&Arc<str>> {
        self.app.as_ref().map(|membership| &membership.app.id)
    }

    /// Whether one cluster could get both objects. False only for objects of Apps with disjoint clusters.
    pub fn may_share_cluster(&self, other: &Self) -> bool {
        self.app.as_ref().zip(other.app.as_ref()).is_none_or(|(a, b)| !a.clusters.intersection(&b.clusters).is_empty())
    }

    /// Whether both manifests are equal, whatever their locations and placements.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.json == other.json
    }

    /// The placement that the object's own document declares, if any.
    pub fn get_direct_placement(&self) -> Option<&DirectPlacement> {
        if let Placement::Direct(placement) = &self.placement { Some(placement) } else { None }
    }

    /// Whether its own document or its App chooses its clusters, so that it needs no propagation policy.
    pub fn has_own_placement(&self) -> bool {
        self.app.is_some() || self.get_direct_placement().is_some()
    }

    /// The location of the document that contains the object.
    pub fn document_location(&self) -> &SourceLocation {
        self.get_direct_placement().map_or(&self.location, |placement| &placement.location)
    }

    /// The field of its document that declares its clusters, or that would declare them.
    pub fn locate_placement(&self) -> SourceLocation {
        self.document_location()
            .join(self.get_direct_placement().map_or("spec/placement", |placement| placement.syntax.placement_pointer))
    }

    /// The object's key with the kind of its document, for messages.
    pub fn format_document_key(&self) -> String {
        let kind_prefix = self.get_direct_placement().map_or("", |placement| placement.syntax.kind_prefix);
        format!("{kind_prefix}{}", self.key)
    }

    /// The document that adds the object to the fleet: its App's, or its own.
    pub fn get_declaration(&self) -> &SourceLocation {
        self.app.as_ref().map_or(&self.location, |membership| &membership.app.meta.location)
    }

    /// Attributes `problems` to this object, its file and its App.
    pub fn attribute_problems(&self, problems: PendingDiagnostics) -> PendingDiagnostics {
        let problems = match self.app.as_ref().map(|membership| &membership.app.meta) {
            Some(app) => problems.with_app_document(&app.key, &app.location),
            None => problems,
        };
        problems.involve_document(self.get_declaration()).with_subject(&self.key).with_apps(self.app_id())
    }

    /// The fields that resource selectors match.
    pub fn subject(&self) -> Subject<'_> {
        let key = &self.key;
        Subject {
            api_version: &self.api_version,
            kind: key.kind(),
            namespace: key.namespace(),
            name: hooks::get_manifest_name(key),
            labels: &self.labels,
            app: self.app_id().map(|id| &**id),
        }
    }

    /// What a Guardrail can select it by: its own labels, or those of the document that contains it.
    pub fn list_guardrail_subjects(&self) -> impl Iterator<Item = Subject<'_>> {
        let document_labels = self.get_direct_placement().map(|placement| &placement.document_labels);
        let document =
            document_labels.filter(|labels| !labels.is_empty()).map(|labels| Subject { labels, ..self.subject() });
        [self.subject()].into_iter().chain(document)
    }

    /// Whether the object is a HorizontalPodAutoscaler.
    pub fn is_autoscaler(&self) -> bool {
        self.key.is("autoscaling", "HorizontalPodAutoscaler")
    }

    /// Whether `other` may have the same key. Teams may share a Namespace, and two releases of a chart its CRDs. Flux
    /// and Argo CD let their Apps share any object.
    pub fn allows_duplicate(&self, other: &Self) -> bool {
        match self.get_child_membership().zip(other.get_child_membership()) {
            Some((own, other)) => own.variants.iter().all(|(body, clusters)| {
                let mut differing = other.variants.iter().filter(|(other_body, _)| !body.has_same_content(other_body));
                differing.all(|(_, other_clusters)| clusters.intersection(other_clusters).is_empty())
            }),
            None => hooks::is_shareable(&self.key) && self.has_same_content(other),
        }
    }

    /// See [`AppMembership::peer_clusters`].
    pub fn get_peer_clusters(&self) -> Option<&Arc<ClusterSet>> {
        self.app.as_ref()?.peer_clusters.as_ref()
    }

    /// Its App and variants, if that is a child App.
    pub fn get_child_membership(&self) -> Option<&AppMembership> {
        self.app.as_deref().filter(|membership| membership.app.as_child().is_some())
    }

    /// Whether the object is a Namespace.
    pub fn is_namespace(&self) -> bool {
        self.key.is("", "Namespace")
    }

    /// The JSON Pointer to the pod spec, if the kind has one.
    pub fn find_pod_spec_pointer(&self) -> Option<String> {
        match &self.custom_kind {
            Some(custom) => custom.pod_template.as_ref().map(|template| format!("{template}/spec")),
            None => kinds::find_by_key(&self.key)?.pod_spec.map(str::to_owned),
        }
    }

    /// Returns the objects that `value`, this object before or after overrides, references in its namespace.
    pub fn find_references(&self, value: &Value) -> Vec<ObjectKey> {
        let namespace = self.key.namespace();
        let spec = self.find_pod_spec_pointer().and_then(|pointer| value.pointer(&pointer));
        let mut references = spec.map(|spec| pod::find_references(spec, namespace)).unwrap_or_default();
        for claim in pod::iter_items(&value["spec"]["volumeClaimTemplates"]) {
            references.remove(&ObjectKey::new(
                "",
                "PersistentVolumeClaim",
                namespace,
                json::get_string(claim, "/metadata/name"),
            ));
        }
        if self.key.is("networking.k8s.io", "Ingress") {
            let secrets = pod::iter_items(&value["spec"]["tls"]).filter_map(|tls| tls["secretName"].as_str());
            references.extend(
                secrets.filter(|name| !name.is_empty()).map(|name| ObjectKey::new("", "Secret", namespace, name)),
            );
        }
        references.into_iter().collect()
    }

    fn read_replicas(&self, value: &Value) -> Option<Replicas> {
        let scale = match &self.custom_kind {
            _ if self.is_autoscaler() => ReplicaFields::AutoscalerBounds,
            Some(custom) => ReplicaFields::Count(custom.replicas.as_deref()?.into()),
            None => ReplicaFields::Count(kinds::find_by_key(&self.key)?.replicas?.into()),
        };
        let mut total = scale.read_share(value);
        let mut completions = None;
        if self.key.is("batch", "Job") {
            // With neither field set, a Job has one completion.
            let default = value["spec"]["parallelism"].is_null().then_some(1);
            completions = read_count(value, "/spec/completions").or(default);
        }
        total.replicas = total.replicas.min(completions.unwrap_or(u32::MAX));
        let spec = self.find_pod_spec_pointer().and_then(|pointer| value.pointer(&pointer)).unwrap_or(&Value::Null);
        Some(Replicas { fields: scale, total, completions, requirements: PodRequirements::from_pod_spec(spec) })
    }

    /// Whether it is unsafe to run a second copy of `value`, this object after overrides, on another cluster.
    pub fn is_stateful(&self, value: &Value) -> bool {
        let spec = self.find_pod_spec_pointer().and_then(|pointer| value.pointer(&pointer)).unwrap_or(&Value::Null);
        self.key.is("batch", "Job")
            || self.key.kind() == "StatefulSet"
            || value["spec"]["strategy"]["type"] == "Recreate"
            || pod::iter_items(&value["spec"]["volumeClaimTemplates"]).next().is_some()
            || pod::iter_items(&spec["volumes"]).any(|volume| volume["persistentVolumeClaim"].is_object())
    }
}
