//! Values that Flux takes from Secrets which only agents can read.

use muster_object::{
    ObjectKey,
    generated::ValueKind,
    secret_values::{
        Lookup, ResolveError, SecretReference, SecretValue, Source, TextFeature, replace_aliases, rewrite_strings,
    },
};
use serde_json::{Value, json};

use crate::{
    apps::{Repo, format_app, format_config_map},
    support::{TestPlan, assert_contains, format_native, format_object, format_with_spec},
};

const SOURCE: &str = "sourceRef: {kind: GitRepository, name: flux-system}";
const ENCRYPTED: &str = "{kind: Secret, name: cluster-secrets}";
const DOMAIN: &str = "`SECRET_DOMAIN` of Secret flux-system/cluster-secrets";

fn format_kustomization(name: &str, fields: &str) -> String {
    let spec = format!("{SOURCE}, interval: 1h, prune: true, path: {name}, {fields}");
    format_with_spec("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &format!("flux-system/{name}"), &spec)
}

/// A repository whose Kustomization `web` has `manifests`, and variables from `substitute_from`.
fn create_repo(substitute_from: &str, manifests: &str) -> Repo {
    Repo::from_files(&[
        ("muster.yaml", &format_app("root", "path: root, namespace: flux-system, interpret: [flux]")),
        ("root/secrets.yaml", include_str!("../../shared/cluster-secrets.sops.yaml")),
        ("root/settings.yaml", &format_object("v1", "ConfigMap", "settings", "data: {ZONE: east}")),
        ("root/web.yaml", &format_kustomization("web", &format!("postBuild: {{substituteFrom: [{substitute_from}]}}"))),
        ("web/manifests.yaml", manifests),
    ])
}

/// A repository with a release of a chart that has `template`. It gets `host` by substitution and `password` by path.
fn create_chart_repo(template: &str) -> Repo {
    let password = "{kind: Secret, name: cluster-secrets, valuesKey: DB_PASSWORD, targetPath: password}";
    let chart = format!("chart: {{spec: {{chart: chart, {SOURCE}}}}}");
    let spec = format!("interval: 1h, {chart}, values: {{host: 'www.${{SECRET_DOMAIN}}'}}, valuesFrom: [{password}]");
    let repo =
        create_repo(ENCRYPTED, &format_with_spec("helm.toolkit.fluxcd.io/v2", "HelmRelease", "flux-system/db", &spec));
    repo.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    repo.write("chart/templates/all.yaml", template);
    repo
}

/// Returns the object `id` as an agent fills it, if every Secret has `entries`.
fn fill_object(plan: &TestPlan, id: &str, entries: &[(&str, &str)]) -> Result<Value, ResolveError> {
    let read_entry = |_: &ObjectKey, key: &str| {
        Ok(entries.iter().find(|(name, _)| *name == key).map(|(_, text)| text.as_bytes().to_vec()))
    };
    let values = plan.get_sync_options(id, "a").secret_values.into_iter();
    let texts =
        values.map(|(alias, value)| Ok((alias, value.resolve(&read_entry)?))).collect::<Result<_, ResolveError>>()?;
    let mut object = plan.get_field(id, "a", "");
    rewrite_strings(&mut object, &mut |text| replace_aliases(text, &texts));
    Ok(object)
}

fn find_forbidden_feature(plan: &TestPlan, id: &str, key: &str, text: &str) -> Option<TextFeature> {
    match fill_object(plan, id, &[(key, text)]) {
        Ok(_) => None,
        Err(ResolveError::ForbiddenFeature { feature, .. }) => Some(feature),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn substitution_and_its_operators_are_left_to_the_agent() {
    let data = "data: {host: 'www.${SECRET_DOMAIN}', name: '${SECRET_DOMAIN/./-}-tls', upper: 'x${SECRET_DOMAIN^^}', \
                default: 'x${UNSET:=${SECRET_DOMAIN}}', length: 'x${#SECRET_DOMAIN}'}";
    let labelled = "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: labelled, namespace: shop, labels: {host: 'a.${SECRET_DOMAIN}'}}}";
    let repo = create_repo(ENCRYPTED, &(format_object("v1", "ConfigMap", "shop/web", data) + labelled));
    let plan = repo.plan();
    let entries = [("SECRET_DOMAIN", "shop.example\n")];
    let expected = json!({
        "host": "www.shop.example", "name": "shop-example-tls", "upper": "xSHOP.EXAMPLE", "default": "xshop.example",
        "length": "x12",
    });
    assert_eq!(fill_object(&plan, "ConfigMap/web", &entries).unwrap()["data"], expected);
    assert_eq!(
        fill_object(&plan, "ConfigMap/labelled", &entries).unwrap()["metadata"]["labels"]["host"],
        "a.shop.example"
    );
    let rendered = repo.run("render").stdout;
    assert_contains(&rendered, "host: www.hidden-secret-domain-");
    assert!(!rendered.contains("mustersecret"), "{rendered}");
}

#[test]
fn a_value_that_yaml_would_read_differently_is_forbidden_only_there() {
    let objects = [
        ("whole", "'${DB_PASSWORD}'"),
        ("inner", "'a-${DB_PASSWORD}'"),
        ("quoted", "'*${DB_PASSWORD}'"),
        ("block", r#""a\n${DB_PASSWORD}\n""#),
    ];
    let objects = objects
        .map(|(name, text)| format_object("v1", "ConfigMap", &format!("shop/{name}"), &format!("data: {{a: {text}}}")));
    let plan = create_repo(ENCRYPTED, &objects.concat()).plan();
    use TextFeature::{NonString, SingleQuote, YamlPrefix, YamlSeparator};
    for (text, expected) in [
        ("p&ss\"w0rd$", [None; 4]),
        ("8080", [Some(NonString), None, None, None]),
        ("*it's", [Some(YamlPrefix), None, Some(SingleQuote), None]),
        ("a #b", [Some(YamlSeparator), Some(YamlSeparator), None, None]),
    ] {
        let find_feature = |name| find_forbidden_feature(&plan, &format!("ConfigMap/{name}"), "DB_PASSWORD", text);
        assert_eq!(["whole", "inner", "quoted", "block"].map(find_feature), expected, "{text}");
    }
}

#[test]
fn a_field_that_the_plan_needs_fails_with_its_line_and_cause() {
    let cases = [
        (format_config_map("shop/'tls-${SECRET_DOMAIN}'", "a"), "an object's name must be in the plan"),
        (format_config_map("'${SECRET_DOMAIN}'/web", "a"), "an object's namespace must be in the plan"),
        (format_object("v1", "ConfigMap", "shop/keys", "data: {'${SECRET_DOMAIN}': a}"), "the keys of a map must be"),
        (
            format_with_spec("v1", "Service", "shop/web", "ports: [{port: '${SECRET_DOMAIN}'}]"),
            "`port` must be a whole number",
        ),
        (format_kustomization("other", "targetNamespace: '${SECRET_DOMAIN}'"), "the plan depends on this field"),
    ];
    let repo = create_repo(ENCRYPTED, "");
    for (manifest, cause) in cases {
        repo.write("web/manifests.yaml", &manifest);
        let errors = repo.assert_rejected(&format!("this gets {DOMAIN}, which only agents can read, but {cause}"));
        assert_contains(&errors, "web/manifests.yaml:");
        assert!(!errors.contains("mustersecret"), "{errors}");
    }
}

#[test]
fn a_secret_that_is_not_in_git_supplies_unset_variables_and_must_lack_the_others() {
    let sources = format!("{{kind: ConfigMap, name: settings}}, {ENCRYPTED}, {{kind: Secret, name: external}}");
    let data = "data: {token: 'a${TOKEN}', size: '${SIZE:=1Gi}', host: 'a.${SECRET_DOMAIN}'}";
    let plan = create_repo(&sources, &format_object("v1", "ConfigMap", "shop/'web-${ZONE}'", data)).plan();
    let id = "ConfigMap/web-east";
    let entries = [("TOKEN", "bc"), ("SECRET_DOMAIN", "example")];
    let object = fill_object(&plan, id, &entries).unwrap();
    assert_eq!(object["data"], json!({"token": "abc", "size": "1Gi", "host": "a.example"}));
    assert_eq!(object["metadata"].get("annotations"), None);
    for key in ["ZONE", "SIZE"] {
        let error = fill_object(&plan, id, &[entries[0], entries[1], (key, "x")]).unwrap_err();
        assert_contains(error, &format!("`{key}` of Secret flux-system/external exists"));
    }
    let error = fill_object(&plan, id, &entries[..1]).unwrap_err();
    assert_contains(error, "`SECRET_DOMAIN` of Secret flux-system/cluster-secrets or flux-system/external");
}

#[test]
fn a_chart_may_copy_a_value_in_any_encoding_and_take_its_checksum() {
    let objects = [
        ("Secret", "encoded", "data: {url: {{ printf \"db://u:%s@h\" .Values.password | b64enc }}}"),
        ("ConfigMap", "plain", "data:\n  host: {{ .Values.host | lower }}"),
        ("Secret", "generated", "stringData:\n  url: {{ .Values.host }}/{{ randAlphaNum 20 }}"),
    ];
    let objects = objects.map(|(kind, name, fields)| {
        format!("---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: {name}}}\n{fields}\n")
    });
    let annotations =
        "{checksum/password: '{{ sha256sum .Values.password }}', checksum/other: '{{ sha256sum \"a\" }}'}";
    let template =
        format!("{{metadata: {{annotations: {annotations}}}, spec: {{containers: [{{name: a, image: a}}]}}}}");
    let workload = format_object("v1", "PodTemplate", "db", &format!("template: {template}"));
    let plan = create_chart_repo(&(objects.concat() + &workload)).plan();

    let encoded = fill_object(&plan, "Secret/encoded", &[("DB_PASSWORD", "P&\"\n")]).unwrap();
    assert_eq!(encoded["data"]["url"], "ZGI6Ly91OlAmIgpAaA==");
    assert_eq!(find_forbidden_feature(&plan, "Secret/encoded", "DB_PASSWORD", "a,b"), Some(TextFeature::SetSyntax));
    assert_eq!(find_forbidden_feature(&plan, "ConfigMap/plain", "SECRET_DOMAIN", "shop.example"), None);
    assert_eq!(
        find_forbidden_feature(&plan, "ConfigMap/plain", "SECRET_DOMAIN", "Shop.example"),
        Some(TextFeature::UpperCase)
    );
    let generated = fill_object(&plan, "Secret/generated", &[("SECRET_DOMAIN", "shop.example")]).unwrap();
    assert_contains(&generated["stringData"]["url"], "www.shop.example/mustergenerated");

    let options = plan.get_sync_options("PodTemplate/db", "a");
    let specs = Vec::from_iter(options.generated.unwrap().values.into_values());
    let aliases = Vec::from_iter(options.secret_values.into_keys());
    let ([spec], [alias]) = (&specs[..], &aliases[..]) else { panic!("{specs:?} {aliases:?}") };
    assert_eq!(spec.kind, ValueKind::Checksum { length: 64 });
    assert!(alias.starts_with("hidden-db-password-") && spec.fingerprint.ends_with(alias), "{spec:?}");
}

#[test]
fn a_chart_that_computes_on_a_value_fails() {
    let repo = create_chart_repo("");
    for (expression, key) in [
        (".Values.host | replace \".\" \"-\"", "SECRET_DOMAIN"),
        ("ternary \"a\" \"b\" (hasSuffix \".net\" .Values.host)", "SECRET_DOMAIN"),
        ("(genSelfSignedCert .Values.host nil nil 1).Cert | b64enc", "SECRET_DOMAIN"),
        ("sha256sum .Values.password", "DB_PASSWORD"),
    ] {
        let data = format!("data: {{a: '{{{{ {expression} }}}}'}}");
        repo.write("chart/templates/all.yaml", &format_object("v1", "ConfigMap", "db", &data));
        let errors = repo.assert_rejected(&format!("the chart does more than copy `{key}` of Secret"));
        assert_contains(errors, "ConfigMap db /data/a changes in another way");
    }
    repo.edit("web/manifests.yaml", ", targetPath: password", "");
    repo.assert_rejected("is a whole values file and is encrypted");
}

#[test]
fn a_placeholder_cannot_be_forged_and_a_tenant_can_use_only_its_own_secrets() {
    let secrets =
        vec![SecretReference { namespace: "flux-system".into(), name: "sops-age".into(), is_optional: false }];
    let forged = SecretValue::from(Source::Entry(Lookup { secrets, key: "age.agekey".into() })).to_placeholder();
    let repo = create_repo(ENCRYPTED, &format_config_map("shop/web", &forged));
    repo.assert_rejected("no `substituteFrom` or `valuesFrom` gives it to this object");

    // Neither does a document pass it on to its child.
    let substitute = format!("postBuild: {{substitute: {{KEY: {forged}}}}}");
    repo.write("web/manifests.yaml", &format_kustomization("inner", &substitute));
    repo.write("inner/web.yaml", &format_config_map("shop/web", "${KEY}"));
    assert!(repo.plan().get_sync_options("ConfigMap/web", "a").secret_values.is_empty());

    repo.remove("inner");
    repo.write("web/manifests.yaml", &format_config_map("shop/web", "${SECRET_DOMAIN}"));
    repo.write("tenant.yaml", &format_native("Guardrail", "shop", "paths: [web], onlyNamespaces: [shop]"));
    repo.assert_rejected("a tenant or a confined App can use only the Secrets of its own namespaces");
}

#[test]
fn decryption_names_its_keys_and_flux_may_change_an_encrypted_secrets_metadata() {
    let repo = create_repo(
        ENCRYPTED,
        &include_str!("../../shared/cluster-secrets.sops.yaml").replace("cluster-secrets", "db"),
    );
    let patch = "{target: {kind: Secret}, patch: '- {op: add, path: /metadata/labels/patched, value: a}'}";
    let fields = format!(
        "decryption: {{provider: sops, secretRef: {{name: keys}}}}, targetNamespace: shop, patches: [{patch}], \
         components: [../component], commonMetadata: {{labels: {{common: b}}}}"
    );
    repo.write("root/web.yaml", &format_kustomization("web", &fields));
    let component =
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, labels: [{pairs: {component: c}}]}";
    repo.write("component/kustomization.yaml", component);
    let plan = repo.plan();
    assert_eq!(
        plan.get_field("Secret/db", "a", "/metadata/labels"),
        json!({"patched": "a", "common": "b", "component": "c"})
    );
    assert_eq!(
        plan.get_sync_options("Secret/db", "a").key_secret,
        Some(ObjectKey::new("", "Secret", "flux-system", "keys"))
    );
    repo.edit("root/web.yaml", "provider: sops", "provider: vault");
    repo.assert_rejected("the only provider is `sops`");
}
