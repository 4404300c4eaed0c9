//! Recognizes the objects of Argo CD's own installation, and reports its settings that would change a build.

use muster_object::{diff::join_pointer, kinds::parse_group};
use serde_json::Value;

use crate::{json, parse::reader::DocumentReader};

/// The ConfigMap that has Argo CD's settings.
pub(super) const SETTINGS_NAME: &str = "argocd-cm";
pub(super) const IMAGE_UPDATER_WARNING: &str = "Argo CD Image Updater is not supported: images stay as Git has them";

/// The other ConfigMaps and Secrets that Argo CD finds by name.
const CONFIGURATION_NAMES: [&str; 10] = [
    "argocd-cmd-params-cm",
    "argocd-gpg-keys-cm",
    "argocd-image-updater-config",
    "argocd-image-updater-secret",
    "argocd-notifications-cm",
    "argocd-notifications-secret",
    "argocd-rbac-cm",
    "argocd-secret",
    "argocd-ssh-known-hosts-cm",
    "argocd-tls-certs-cm",
];

/// The values of `app.kubernetes.io/name` in the install manifests and charts, after `argocd-`.
const COMPONENT_NAMES: [&str; 12] = [
    "application-controller",
    "applicationset-controller",
    "commit-server",
    "dex-server",
    "image-updater",
    "metrics",
    "notifications-controller",
    "redis",
    "redis-ha",
    "redis-ha-haproxy",
    "repo-server",
    "server",
];

/// The flags of `kustomize.buildOptions` with which a successful build has the same objects as in muster.
const SUPPORTED_BUILD_FLAGS: [&str; 5] =
    ["--enable-helm", "--helm-command", "--load-restrictor", "--load_restrictor", "--reorder"];

/// Whether `document`, which is in the file `path`, installs or configures Argo CD. Its Namespace does not count, since
/// other objects may be in it.
pub(super) fn is_installation_object(path: &str, document: &Value) -> bool {
    let get_label = |key: &str| document["metadata"]["labels"][key].as_str().unwrap_or_default();
    let is_component =
        |name: &str| name.strip_prefix("argocd-").is_some_and(|component| COMPONENT_NAMES.contains(&component));
    let name = json::get_string(document, "/metadata/name");
    let has_known_identity =
        match (parse_group(json::get_string(document, "/apiVersion")), json::get_string(document, "/kind")) {
            ("", "Namespace") => return false,
            ("", "Secret") if !get_label("argocd.argoproj.io/secret-type").is_empty() => true,
            ("", "ConfigMap" | "Secret") => CONFIGURATION_NAMES.contains(&name),
            ("networking.k8s.io", "NetworkPolicy") => name.strip_suffix("-network-policy").is_some_and(is_component),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                let plural = name.strip_suffix(".argoproj.io").unwrap_or_default();
                ["applications", "applicationsets", "appprojects", "imageupdaters.argocd-image-updater"]
                    .contains(&plural)
            }
            _ => false,
        };
    let label_name = get_label("app.kubernetes.io/name");
    // The label alone is not enough: people also put it on what Argo CD merely deploys.
    let is_labelled = get_label("app.kubernetes.io/part-of") == "argocd"
        && ([name, label_name].iter().any(|name| name.starts_with("argocd-"))
            || get_label("helm.sh/chart").starts_with("argo-cd-"));
    has_known_identity || is_labelled || is_component(label_name) || path.contains("argo-cd/charts/redis-ha/")
}

/// Warns of each setting in `document`, the ConfigMap [`SETTINGS_NAME`], with which Argo CD builds differently.
pub(super) fn check_settings(reader: &mut DocumentReader, document: &Value) {
    for (key, value) in document["data"].as_object().into_iter().flatten() {
        let value = value.as_str().unwrap_or_default();
        let pointer = join_pointer("data", key);
        if key.starts_with("kustomize.buildOptions") {
            let flags = value.split_whitespace().filter_map(|word| word.split('=').next());
            let unsupported: Vec<_> =
                flags.filter(|flag| flag.starts_with("--") && !SUPPORTED_BUILD_FLAGS.contains(flag)).collect();
            if !unsupported.is_empty() {
                reader.warn(pointer, format!("Kustomize runs without {}", unsupported.join(" and ")));
            }
        } else if ["helm.enable", "kustomize.enable"].contains(&key.as_str()) && value == "false" {
            reader.warn(pointer, format!("`{key}` is ignored: charts and kustomizations are always built"));
        } else if key == "resource.inclusions" && !value.trim().is_empty() {
            reader.warn(pointer, "`resource.inclusions` is ignored: objects of every kind are deployed");
        } else if is_drift_or_health_setting(key) && !value.trim().is_empty() {
            reader.warn(pointer, format!("`{key}` is ignored")).help("use a DriftPolicy or a ResourceType");
        }
    }
}

/// Whether the setting `key` changes what counts as drift or as healthy. An Application's health always counts here.
fn is_drift_or_health_setting(key: &str) -> bool {
    let Some(rest) = key.strip_prefix("resource.customizations") else { return false };
    rest.is_empty()
        || rest.starts_with(".ignoreDifferences.")
        || (rest.starts_with(".health.") && rest != ".health.argoproj.io_Application")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_customizations_of_drift_and_health_get_a_warning() {
        for (suffix, expected) in [
            ("", true),
            (".ignoreDifferences.all", true),
            (".health.example.com_Worker", true),
            (".health.argoproj.io_Application", false),
            (".ignoreResourceUpdates.all", false),
        ] {
            assert_eq!(is_drift_or_health_setting(&format!("resource.customizations{suffix}")), expected, "{suffix}");
        }
    }

    #[test]
    fn only_the_objects_of_argo_cd_itself_are_recognized() {
        let part_of = json!({"app.kubernetes.io/part-of": "argocd"});
        let chart = json!({"app.kubernetes.io/part-of": "argocd", "helm.sh/chart": "argo-cd-9.0.0"});
        for (api_version, kind, name, labels, expected) in [
            ("apps/v1", "Deployment", "argocd-server", &part_of, true),
            ("apps/v1", "Deployment", "gitops-server", &chart, true),
            ("v1", "Service", "redis", &json!({"app.kubernetes.io/name": "argocd-redis"}), true),
            ("v1", "Secret", "shop", &json!({"argocd.argoproj.io/secret-type": "repository"}), true),
            ("v1", "ConfigMap", "argocd-rbac-cm", &Value::Null, true),
            ("networking.k8s.io/v1", "NetworkPolicy", "argocd-redis-network-policy", &Value::Null, true),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "appprojects.argoproj.io", &Value::Null, true),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "rollouts.argoproj.io", &Value::Null, false),
            ("v1", "Namespace", "argocd-system", &part_of, false),
            ("apps/v1", "Deployment", "shop", &part_of, false),
            ("apps/v1", "Deployment", "argo-rollouts", &json!({"app.kubernetes.io/part-of": "argo-rollouts"}), false),
            ("apps/v1", "Deployment", "argocd-demo", &Value::Null, false),
        ] {
            let document =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}});
            assert_eq!(is_installation_object("install.yaml", &document), expected, "{kind} {name}");
        }
    }
}
