//! Validation of SOPS files by `check`. Decryption is tested with the agent.

use super::{Repo, format_app};
use crate::support::{KARMADA, format_object, format_with_spec};

const OVERLAY: &str = "web/overlays/prod/kustomization.yaml";
const FILE: &str = "web/overlays/prod/database.sops.yaml";

#[test]
fn a_plain_or_built_secret_stays_encrypted_and_its_metadata_may_change() {
    let repo = Repo::from_example();
    let original = muster_manifests::yaml::from_slice(repo.read(FILE).as_bytes()).unwrap().remove(0);
    repo.edit(OVERLAY, "labels:", "namespace: store\nnameSuffix: -v2\nlabels:");
    repo.write("plain/secret.yaml", &format!("\u{feff}{}", repo.read(FILE).replace('\n', "\r\n")));
    repo.write("plain.yaml", &format_app("plain", "path: plain"));
    let plan = repo.plan();
    let [plain, built] = ["Secret/database", "Secret/database-v2"].map(|id| plan.get_field(id, "eu-1", ""));
    assert_eq!([&plain["stringData"], &built["stringData"]], [&original["stringData"]; 2]);
    assert_eq!(plain["sops"], built["sops"]);
    assert_eq!([&built["metadata"]["namespace"], &built["metadata"]["labels"]["env"]], ["store", "prod"]);
}

#[test]
fn changes_that_break_the_mac_or_apply_ciphertext_are_rejected() {
    let patch = "{target: {kind: Secret}, patch: '- {op: add, path: /stringData/MORE, value: x}'}";
    for (extra_fields, expected) in [
        (format!("patches: [{patch}]"), "breaks its MAC"),
        (
            format!("patches: [{}]", patch.replace("add, path: /stringData/MORE", "remove, path: /sops")),
            "would be applied as it is",
        ),
        ("patches: [{path: database.sops.yaml}]".into(), "for a patch, a generator or values breaks its MAC"),
        ("secretGenerator: [{name: x, files: [database.sops.yaml]}]".into(), "breaks its MAC"),
    ] {
        let repo = Repo::from_example();
        repo.edit(OVERLAY, "labels:", &format!("{extra_fields}\nlabels:"));
        repo.assert_rejected(expected);
    }
    let repo = Repo::from_example();
    let rule = "overriders: {plaintext: [{path: /stringData/USER, operator: replace, value: x}]}";
    let spec = format!("resourceSelectors: [{{apiVersion: v1, kind: Secret}}], overrideRules: [{{{rule}}}]");
    repo.write("more.yaml", &format_with_spec(KARMADA, "OverridePolicy", "shop/x", &spec));
    repo.assert_rejected("breaks its MAC");
    repo.edit("more.yaml", "/stringData/USER", "/sops/mac");
    repo.assert_rejected("an override cannot change a Secret's `sops`");

    let file = repo.read(FILE);
    let ciphertext = "'ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]'";
    for (text, expected) in [
        (format_object("v1", "Secret", "x", &format!("stringData: {{a: {ciphertext}}}")), "would be applied as it is"),
        (file.replace("kind: Secret", &format!("kind: {ciphertext}")), "--encrypted-regex"),
        (file.replace("kind: Secret", "kind: ConfigMap"), "only a Secret can be encrypted"),
        (file.replace("    age:", "    pgp:"), "no age recipient"),
    ] {
        repo.write("more.yaml", &text);
        repo.assert_rejected(expected);
    }
    repo.remove("more.yaml");
    repo.write("charts/api/templates/secret.yaml", &file.replace("database", "other"));
    repo.assert_rejected("breaks its MAC");
}
