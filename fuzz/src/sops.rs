//! An encrypted file, through the planner and then the agent. The seeds were written by sops 3.13.1.

#[path = "../../agent/src/apply/sops/envelope.rs"]
mod envelope;

use std::sync::LazyLock;

use muster_manifests::Planner;
use serde_json::Value;

const KEY: &str = include_str!("../../examples/apps/example.agekey");
const FLEET: &str = "\
{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: east}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata: {name: all}
spec: {resourceSelectors: [{apiVersion: v1, kind: Secret}]}
";

/// Returns the encrypted seed files.
pub fn list_seeds() -> Vec<Vec<u8>> {
    crate::read_files("fuzz/seeds/sops")
}

/// Decrypts the encrypted Secrets of `file`, as an agent does before applying them.
pub fn decrypt_secrets(file: &[u8]) -> Result<Vec<Value>, String> {
    let files = vec![("fleet.yaml", FLEET.as_bytes()), ("secrets.yaml", file)];
    let plan = Planner::default().plan_files(&files).map_err(|errors| errors.to_string())?;
    let objects = plan
        .resources()
        .iter()
        .flat_map(|resource| resource.variants())
        .map(|variant| variant.item.parse_object().unwrap());
    let decrypt =
        |mut secret| envelope::decrypt_secret(&mut secret, KEY).map(|()| secret).map_err(|error| error.to_string());
    objects.filter(|object| object["kind"] == "Secret" && object.get("sops").is_some()).map(decrypt).collect()
}

fn list_entries(secret: &Value) -> impl Iterator<Item = (&String, &Value)> {
    ["data", "stringData"].into_iter().flat_map(|field| secret[field].as_object()).flatten()
}

static GENUINE: LazyLock<Vec<Value>> =
    LazyLock::new(|| list_seeds().iter().flat_map(|seed| decrypt_secrets(seed).unwrap()).collect());

/// Checks that no ciphertext is applied, and that no value is revealed under another name or in a message.
pub fn check(input: &[u8]) -> bool {
    let is_revealed = |text: &str| text.contains("swordfish") && !String::from_utf8_lossy(input).contains("swordfish");
    let secrets = decrypt_secrets(input).inspect_err(|message| assert!(!is_revealed(message), "{message}"));
    for secret in secrets.iter().flatten() {
        assert!(secret.get("sops").is_none() && !is_revealed(&secret["metadata"].to_string()));
        for entry @ (_, value) in list_entries(secret) {
            let text = value.as_str().unwrap_or_default();
            assert!(!text.starts_with("ENC[AES256_GCM,"), "{entry:?}");
            assert!(
                !is_revealed(text) || GENUINE.iter().flat_map(list_entries).any(|genuine_entry| genuine_entry == entry),
                "{entry:?}"
            );
        }
    }
    secrets.is_ok_and(|secrets| !secrets.is_empty())
}
