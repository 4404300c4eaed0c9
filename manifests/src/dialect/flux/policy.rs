//! `serviceAccountName`, and the controllers' flags that lock down a multi-tenant installation.

use muster_object::{ObjectKey, pod::iter_items};
use serde_json::Value;

use super::spec::{BOOTSTRAP_NAME, OPERATOR_GROUP};
use crate::{
    json,
    model::child_policies::{ChildPolicies, ServiceAccount},
    parse::{lowering::LoweringContext, reader::DocumentReader},
};

const CONTROLLER_NAMESPACE: &str = "flux-system";
/// Flux's own manifests, which are not deployed, bind these accounts of [`CONTROLLER_NAMESPACE`] to `cluster-admin`.
const ADMIN_ACCOUNTS: [&str; 3] = ["flux-operator", "helm-controller", "kustomize-controller"];
/// The operator accepts no other name for a FluxInstance.
const INSTANCE_NAME: &str = "flux";
/// The fields by which a Kustomization or a HelmRelease can name a source in another namespace.
const SOURCE_NAMESPACE_POINTERS: [&str; 3] =
    ["/spec/sourceRef/namespace", "/spec/chart/spec/sourceRef/namespace", "/spec/chartRef/namespace"];

/// What a controller imposes on the documents that it reconciles.
#[derive(Default)]
struct Lockdown {
    default_account: Option<String>,
    forbids_cross_namespace_references: bool,
}

/// Returns the last value of the flag `name` in the Deployment `controller`. Without `=`, that is the next argument,
/// or `true` if `is_boolean`.
fn find_flag<'a>(controller: &'a Value, name: &str, is_boolean: bool) -> Option<&'a str> {
    let containers = iter_items(&controller["spec"]["template"]["spec"]["containers"]);
    let arguments: Vec<_> =
        containers.flat_map(|container| iter_items(&container["args"])).filter_map(Value::as_str).collect();
    arguments.iter().enumerate().rev().find_map(|(index, argument)| match argument.strip_prefix(name)? {
        "" if is_boolean => Some("true"),
        "" => arguments.get(index + 1).copied(),
        rest => rest.strip_prefix('='),
    })
}

fn is_flag_enabled(controller: &Value, name: &str) -> bool {
    find_flag(controller, name, true).is_some_and(|value| value.starts_with(['t', 'T', '1']))
}

/// Warns if the Deployment `controller` has a lockdown flag that is not honoured.
pub(super) fn warn_of_controller_flags(reader: &mut DocumentReader, controller: &Value) {
    if is_flag_enabled(controller, "--no-remote-bases") {
        reader
            .warn("spec/template/spec/containers", "`--no-remote-bases` is not supported: remote bases are fetched")
            .help("list the allowed URLs in the `onlySources` of a Guardrail");
    }
}

fn find_lockdown(context: &mut LoweringContext) -> Lockdown {
    let name = if context.key.kind() == "HelmRelease" { "helm-controller" } else { "kustomize-controller" };
    if let Some(controller) = context.find_object(&ObjectKey::new("apps", "Deployment", CONTROLLER_NAMESPACE, name)) {
        let controller = controller.parse_value();
        return Lockdown {
            default_account: find_flag(&controller, "--default-service-account", false).map(String::from),
            forbids_cross_namespace_references: is_flag_enabled(&controller, "--no-cross-namespace-refs"),
        };
    }
    let instance =
        context.find_object(&ObjectKey::new(OPERATOR_GROUP, "FluxInstance", CONTROLLER_NAMESPACE, INSTANCE_NAME));
    let cluster = instance.map(|instance| instance.parse_value()["spec"]["cluster"].take()).unwrap_or_default();
    // The operator gives the Kustomization that it syncs the controller's own account.
    let is_bootstrap = (context.key.namespace(), context.key.name()) == (CONTROLLER_NAMESPACE, BOOTSTRAP_NAME);
    if cluster["multitenant"] != true || is_bootstrap {
        return Lockdown::default();
    }
    let default_account = cluster["tenantDefaultServiceAccount"].as_str().unwrap_or("default");
    Lockdown { default_account: Some(default_account.into()), forbids_cross_namespace_references: true }
}

/// Lowers the policies of `document`, a Kustomization or a HelmRelease. Returns `None` if the lockdown forbids it.
pub(super) fn lower_policies(context: &mut LoweringContext, document: &Value) -> Option<ChildPolicies> {
    let lockdown = find_lockdown(context);
    let namespace = context.key.namespace();
    let is_foreign = |pointer: &&str| !["", namespace].contains(&json::get_string(document, pointer));
    if lockdown.forbids_cross_namespace_references
        && let Some(pointer) = SOURCE_NAMESPACE_POINTERS.into_iter().find(is_foreign)
    {
        return context.fail(pointer, "Flux's `--no-cross-namespace-refs` forbids a source in another namespace");
    }
    let names = [document["spec"]["serviceAccountName"].as_str(), lockdown.default_account.as_deref()];
    let name = names.into_iter().flatten().find(|name| !name.is_empty());
    let name = name.filter(|name| namespace != CONTROLLER_NAMESPACE || !ADMIN_ACCOUNTS.contains(name));
    let account = name.map(|name| ServiceAccount { namespace: namespace.into(), name: name.into() });
    Some(ChildPolicies { service_accounts: account.into_iter().collect(), ..ChildPolicies::default() })
}
