//! Runs a cluster without its API extensions: admission webhooks, conversion webhooks and aggregated API servers.
//!
//! No container runs in the sandbox, so their backends never respond. Left registered, they would reject writes and,
//! through failed discovery, block the deletion of every Namespace. The admission plugins that call webhooks are
//! disabled, and MutatingAdmissionPolicies remove the backend from each CustomResourceDefinition and APIService. Another
//! keeps PersistentVolumes from reaching the host's files.

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

/// The admission plugins that call webhooks.
pub const WEBHOOK_ADMISSION_PLUGINS: &str = "MutatingAdmissionWebhook,ValidatingAdmissionWebhook";
/// The flags that enable MutatingAdmissionPolicies.
pub const API_SERVER_FLAGS: [&str; 2] =
    ["--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"];

const ADMISSION_GROUP: &str = "admissionregistration.k8s.io";
/// Marks the objects that a policy has changed.
const LABEL: &str = "sandbox.muster.dev/backend-removed";

/// A kind whose objects can name a backend, and the CEL expressions that remove it.
struct BackendRule {
    group: &'static str,
    kind: &'static str,
    condition: &'static str,
    patch: &'static str,
    /// The name and spec of an object that matches `condition`.
    create_probe: fn() -> (&'static str, Value),
}

const RULES: [BackendRule; 3] = [
    BackendRule {
        group: "apiextensions.k8s.io",
        kind: "CustomResourceDefinition",
        condition: "has(object.spec.conversion) && has(object.spec.conversion.webhook)",
        patch: "[JSONPatch{op: 'remove', path: '/spec/conversion/webhook'},
                 JSONPatch{op: 'add', path: '/spec/conversion/strategy', value: 'None'}]",
        create_probe: || {
            let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://probe.invalid"}});
            let schema = json!({"openAPIV3Schema": {"type": "object"}});
            let spec = json!({
                "group": "sandbox.invalid", "scope": "Cluster", "names": {"kind": "Probe", "plural": "probes"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                "conversion": {"strategy": "Webhook", "webhook": webhook},
            });
            ("probes.sandbox.invalid", spec)
        },
    },
    // Without a Service an APIService is local, which makes it Available and leaves it out of aggregated discovery.
    BackendRule {
        group: "apiregistration.k8s.io",
        kind: "APIService",
        condition: "has(object.spec.service)",
        patch: "['service', 'caBundle', 'insecureSkipTLSVerify'].filter(field, field in object.spec)
                    .map(field, JSONPatch{op: 'remove', path: '/spec/' + field})",
        create_probe: || {
            let spec = json!({
                "group": "sandbox.invalid", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
                "service": {"namespace": "default", "name": "probe"},
            });
            ("v1.sandbox.invalid", spec)
        },
    },
    // The controller manager would delete a released volume's `hostPath` from the machine that runs the sandbox.
    BackendRule {
        group: "",
        kind: "PersistentVolume",
        condition: "has(object.spec.hostPath) && object.spec.persistentVolumeReclaimPolicy != 'Retain'",
        patch: "[JSONPatch{op: 'add', path: '/spec/persistentVolumeReclaimPolicy', value: 'Retain'}]",
        create_probe: || {
            let spec = json!({
                "capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nonexistent"},
                "persistentVolumeReclaimPolicy": "Delete",
            });
            ("probe", spec)
        },
    },
];

fn get_resource(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

async fn apply_object(
    client: &Client,
    resource: &ApiResource,
    (name, spec): (&str, Value),
    dry_run: bool,
) -> kube::Result<DynamicObject> {
    let object = DynamicObject::new(name, resource).data(json!({"spec": spec}));
    let parameters = PatchParams { dry_run, ..PatchParams::apply("sandbox") };
    Api::all_with(client.clone(), resource).patch(name, &parameters, &Patch::Apply(object)).await
}

/// Applies a policy and a binding for each of [`RULES`].
pub async fn install_policies(client: &Client) -> kube::Result<()> {
    let label_patch = format!(
        "has(object.metadata.labels)
            ? [JSONPatch{{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('{LABEL}'), value: 'true'}}]
            : [JSONPatch{{op: 'add', path: '/metadata/labels', value: {{'{LABEL}': 'true'}}}}]"
    );
    for rule in &RULES {
        let plural = get_resource(rule.group, "v1", rule.kind).plural;
        let name = format!("{plural}.sandbox.muster.dev");
        let mutations = [rule.patch, &label_patch]
            .map(|expression| json!({"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}));
        let policy = json!({
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [rule.group], "apiVersions": ["v1"], "resources": [plural], "operations": ["CREATE", "UPDATE"]},
            ]},
            "matchConditions": [{"name": "has-backend", "expression": rule.condition}],
            "mutations": mutations,
            "reinvocationPolicy": "Never",
        });
        let binding = json!({"policyName": name});
        for (kind, spec) in [("MutatingAdmissionPolicy", policy), ("MutatingAdmissionPolicyBinding", binding)] {
            apply_object(client, &get_resource(ADMISSION_GROUP, "v1beta1", kind), (&name, spec), false).await?;
        }
    }
    Ok(())
}

/// The API server loads policies asynchronously. Dry runs show whether it has.
pub async fn are_policies_active(client: &Client) -> bool {
    for rule in &RULES {
        let probe = apply_object(client, &get_resource(rule.group, "v1", rule.kind), (rule.create_probe)(), true).await;
        if !probe.is_ok_and(|probe| probe.labels().contains_key(LABEL)) {
            return false;
        }
    }
    true
}

/// Yields `Kind name` for each object whose backend is not called: the existing ones, then each one that is written.
pub fn watch_disabled_extensions(client: Client) -> impl Stream<Item = String> + Unpin {
    let webhook_kinds = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"]
        .map(|kind| (ADMISSION_GROUP, kind, watcher::Config::default()));
    let labelled_kinds = RULES.map(|rule| (rule.group, rule.kind, watcher::Config::default().labels(LABEL)));
    futures::stream::select_all(webhook_kinds.into_iter().chain(labelled_kinds).map(|(group, kind, config)| {
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(client.clone(), &get_resource(group, "v1", kind));
        let objects = watcher(api, config).default_backoff().applied_objects();
        objects.filter_map(move |object| async move { Some(format!("{kind} {}", object.ok()?.name_any())) }).boxed()
    }))
}
