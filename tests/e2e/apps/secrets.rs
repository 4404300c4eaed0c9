//! SOPS files, encrypted for the example's key.

use serde_json::json;

use super::{charts::EXAMPLE, create_age_key_secret};
use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

#[tokio::test]
async fn secrets_are_decrypted_only_in_the_agent_and_only_with_a_valid_mac() {
    const NAME: &str = "apps-sops";
    let mut fleet = Fleet::new(NAME);
    let cluster = clusters::get_shared(0).await;
    let spec = format!("{{path: secrets, namespace: {NAME}}}");
    fleet.write_file(
        "app.yaml",
        format!("{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: all}}, spec: {spec}}}"),
    );
    fleet.write_file("example.agekey", std::fs::read(format!("{EXAMPLE}/example.agekey")).unwrap());
    // Two documents under one MAC, with a comment, a boolean, an empty value and keys out of order.
    fleet.write_file("secrets/pair.yaml", include_str!("pair.sops.yaml"));
    // With `mac_only_encrypted`, the name is not under the MAC.
    fleet.write_file(
        "secrets/lenient.yaml",
        include_str!("lenient.sops.yaml").replace("name: lenient", "name: renamed"),
    );
    fleet.write_file("secrets/plain.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}}");
    fleet.start(&[("east", cluster)]).await;
    let get_message = async |fleet: &Fleet| fleet.get_status().await.clusters[0].message.clone().unwrap_or_default();
    let get_data = async |name| cluster.get_object("Secret", NAME, name).await["data"].clone();

    wait_until(
        "the missing key",
        async || get_message(&fleet).await,
        |text| text.contains("sops-age has no key for age1"),
    )
    .await;
    wait_until(
        "the unencrypted object",
        async || cluster.get_object("ConfigMap", NAME, "plain").await,
        |object| object.is_object(),
    )
    .await;
    assert_eq!(get_data("first").await, json!(null));
    create_age_key_secret(&fleet, "east", cluster).await;
    fleet.wait_until_synced().await;
    let expected =
        [json!({"a": "", "z": "dHdvCmxpbmVz"}), json!({"token": "c3dvcmRmaXNo"}), json!({"pin": "MTIzNA=="})];
    assert_eq!([get_data("first").await, get_data("second").await, get_data("renamed").await], expected);

    // A restarted agent decrypts again to detect drift, and rewrites no unchanged Secret.
    let get_resource_version =
        async || cluster.get_object("Secret", NAME, "first").await["metadata"]["resourceVersion"].clone();
    let before = get_resource_version().await;
    fleet.kill_agent("east");
    cluster.run_kubectl(&format!(r#"-n {NAME} patch secret second -p {{"data":{{"token":"eA=="}}}}"#)).await;
    fleet.start_agent("east");
    wait_until_equal("the repair", async || get_data("second").await, expected[1].clone()).await;
    fleet.wait_until_synced().await;
    assert_eq!(get_resource_version().await, before);

    fleet.edit_file("secrets/pair.yaml", "name: first", "name: stolen");
    fleet.commit();
    wait_until("the MAC", async || get_message(&fleet).await, |text| text.contains("its MAC does not match")).await;
    assert_eq!([get_data("stolen").await, get_data("second").await], [json!(null), expected[1].clone()]);

    let logs = [fleet.hub.as_ref(), fleet.agents["east"].process.as_ref()].map(|process| process.unwrap().read_log());
    let outputs = logs.concat()
        + &fleet.run_successfully("history -o json").await
        + &fleet.run_successfully("drift -o json").await;
    assert!(!outputs.contains("swordfish") && !outputs.contains("c3dvcmRmaXNo"), "{outputs}");
}

#[tokio::test]
async fn a_tenant_cannot_decrypt_a_copied_file_with_the_clusters_key() {
    const NAME: &str = "apps-tenant";
    let mut fleet = Fleet::new(NAME);
    let cluster = clusters::get_shared(0).await;
    let format_native = |kind, name, spec: String| {
        format!(
            "---\n{{apiVersion: muster.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
        )
    };
    let format_app = |name| format_native("App", name, format!("path: {name}, namespace: {NAME}-{name}"));
    let rule = format_native("Guardrail", "shop", format!("paths: [shop], onlyNamespaces: [{NAME}-shop]"));
    fleet.write_file("apps.yaml", format_app("bank") + &format_app("shop") + &rule);
    fleet.write_file("example.agekey", std::fs::read(format!("{EXAMPLE}/example.agekey")).unwrap());
    for file in ["bank/pin.yaml", "shop/copy.yaml"] {
        fleet.write_file(file, include_str!("lenient.sops.yaml"));
    }
    fleet.start(&[("east", cluster)]).await;
    create_age_key_secret(&fleet, "east", cluster).await;
    let get_pin =
        async |team| cluster.get_object("Secret", &format!("{NAME}-{team}"), "lenient").await["data"]["pin"].clone();
    wait_until_equal("the owner's Secret", async || get_pin("bank").await, "MTIzNA==").await;
    let get_message = async || fleet.get_status().await.clusters[0].message.clone().unwrap_or_default();
    wait_until("the decryption error", get_message, |text| text.contains(&format!("{NAME}-shop/sops-age has no key")))
        .await;
    assert_eq!(get_pin("shop").await, json!(null));

    let key = fleet.repository.path().join("example.agekey");
    cluster.run_kubectl(&format!("-n {NAME}-shop create secret generic sops-age --from-file={}", key.display())).await;
    wait_until_equal("the Secret, with the tenant's own key", async || get_pin("shop").await, "MTIzNA==").await;
}
