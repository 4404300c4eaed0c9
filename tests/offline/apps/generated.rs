//! The values that charts generate: their placeholders in the plan, and fresh sets of them.

use std::collections::BTreeMap;

use muster_object::generated::{self, ValueKind, ValueSpec, decode_text};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Repo, format_app};
use crate::support::{TestPlan, assert_contains, format_object};

fn create_repo(objects: &[String]) -> Repo {
    Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: chart")),
        ("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("chart/values.yaml", "{host: db, password: swordfish, other: 1}"),
        ("chart/templates/all.yaml", &objects.concat()),
    ])
}

fn format_secret(name: &str, entries: &[(&str, &str)]) -> String {
    let lines = entries.iter().map(|(key, pipeline)| format!("\n  {key}: {{{{ {pipeline} | b64enc | quote }}}}"));
    format_object("v1", "Secret", name, &format!("data:{}", lines.collect::<String>()))
}

/// Returns the specs of the values of the object `id`, by name.
fn get_specs(plan: &TestPlan, id: &str) -> BTreeMap<String, ValueSpec> {
    let specs = plan.get_sync_options(id, "a").generated.expect(id).values.into_values();
    specs.map(|spec| (spec.name.clone(), spec)).collect()
}

/// Returns the objects `ids` with one fresh set of values, and with the `data` of Secrets decoded.
fn generate_objects<const N: usize>(repo: &Repo, ids: [&str; N]) -> [Value; N] {
    let plan = repo.plan();
    let generator = plan.get_sync_options(ids[0], "a").generated.unwrap().generator;
    let values = repo.create_builder().generate_values(generator, &|_| None).unwrap();
    ids.map(|id| {
        let mut object = plan.get_field(id, "a", "");
        for (pointer, template) in generated::list_templates(&object.clone()) {
            let text = template.fill(&|id| values.get(id).cloned().ok_or(())).expect(&pointer);
            let decoded = decode_text(&text).filter(|_| id.starts_with("Secret/"));
            *object.pointer_mut(&pointer).unwrap() = decoded.unwrap_or(text).into();
        }
        object
    })
}

fn render_without_cache(repo: &Repo) -> String {
    let cache = tempfile::tempdir().unwrap();
    let output = repo.create_command("render --cluster a").env("XDG_CACHE_HOME", cache.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn one_password_agrees_in_every_encoding_and_its_placeholder_is_stable() {
    let repo = create_repo(&[
        "{{ $password := randAlphaNum 16 }}{{ $symbols := randAscii 20 }}\n".into(),
        format_secret(
            "db",
            &[
                ("password", "$password"),
                ("symbols", "$symbols"),
                ("glued", r#"printf "a%sb%sc" $password $symbols"#),
                ("url", r#"printf "postgres://app:%s@%s/shop" $password .Values.host"#),
                ("path", r#"printf "hooks/%s/run" $password"#),
                ("nested", r#"printf "{\"auth\": \"%s\"}" (printf "app:%s" $password | b64enc)"#),
                ("digest", "sha256sum $password"),
                ("id", "uuidv4"),
                ("bytes", "randBytes 32"),
                ("pin", "randNumeric 2"),
            ],
        ),
        format_object(
            "v1",
            "ConfigMap",
            "settings",
            "data:\n  app.ini: |\n    host={{ .Values.host }}\n    password={{ $password }}",
        ),
    ]);
    assert_eq!(render_without_cache(&repo), render_without_cache(&repo));

    let [secret, settings] = generate_objects(&repo, ["Secret/db", "ConfigMap/settings"]);
    let [password, symbols] = ["password", "symbols"].map(|key| secret["data"][key].as_str().unwrap());
    assert_eq!([password.len(), symbols.len(), secret["data"]["id"].as_str().unwrap().len()], [16, 20, 36]);
    assert_eq!(secret["data"]["glued"], format!("a{password}b{symbols}c"));
    assert_eq!(secret["data"]["url"], format!("postgres://app:{password}@db/shop"));
    assert_eq!(secret["data"]["path"], format!("hooks/{password}/run"));
    assert_eq!(secret["data"]["digest"], hex::encode(Sha256::digest(password)));
    let nested: Value = serde_json::from_str(secret["data"]["nested"].as_str().unwrap()).unwrap();
    assert_eq!(decode_text(nested["auth"].as_str().unwrap()).unwrap(), format!("app:{password}"));
    assert_eq!(settings["data"]["app.ini"], format!("host=db\npassword={password}\n"));
    assert_ne!(generate_objects(&repo, ["Secret/db"])[0]["data"]["password"], password);

    let specs = get_specs(&repo.plan(), "Secret/db");
    assert_eq!(specs.len(), 6, "{:?}", specs.keys());
    assert_eq!(
        specs["Secret db /data/digest"].kind,
        ValueKind::Sha256(specs["Secret db /data/password"].group.clone())
    );
}

#[test]
fn objects_that_are_rendered_in_random_order_keep_their_own_fields() {
    let repo = create_repo(&[
        "{{ range $name := splitList \"\" (shuffle \"abcdef\") }}\n".into(),
        format_secret("'{{ $name }}'", &[("'{{ $name }}'", "print $name \"-\" (randAlphaNum 16)")]),
        "{{ end }}".into(),
    ]);
    let [first, last] = generate_objects(&repo, ["Secret/a", "Secret/f"]);
    for (secret, name) in [(first, "a"), (last, "f")] {
        assert_eq!(secret["data"][name].as_str().unwrap().split_once('-').unwrap().0, name);
    }
}

#[test]
fn text_that_adjoins_a_value_follows_git() {
    let pipeline = r#"print .Values.password (randAlphaNum 12) "end""#;
    let repo = create_repo(&[format_secret("db", &[("token", pipeline)])]);
    let get_token = || decode_text(repo.plan().get_field("Secret/db", "a", "/data/token").as_str().unwrap()).unwrap();
    let before = get_token();
    assert!(before.starts_with("swordfishmustergenerated") && before.ends_with("end"), "{before}");
    repo.edit("chart/values.yaml", "swordfish", "marlin");
    assert_eq!(get_token(), before.replace("swordfish", "marlin"));
    assert_eq!(generate_objects(&repo, ["Secret/db"])[0]["data"]["token"].as_str().unwrap().len(), 21);
}

#[test]
fn a_constant_that_the_chart_keeps_with_lookup_is_generated_unless_git_sets_it() {
    let create_lookup_repo = |condition: &str| {
        create_repo(&[
            r#"{{ $old := lookup "v1" "Secret" .Release.Namespace "db" }}{{ $password := .Values.password }}
               {{ if $old }}{{ $password = b64dec $old.data.password }}{{ end }}
"#
            .into(),
            format_secret("db", &[("password", "$password"), ("host", ".Values.host")]),
            format_secret("app", &[("url", r#"printf "app:%s@db" $password"#), ("token", "randAlphaNum 12")]),
            format!("{{{{ if {condition} }}}}\n{}{{{{ end }}}}", format_object("v1", "ConfigMap", "first", "")),
        ])
    };
    let repo = create_lookup_repo("true");
    assert_eq!(render_without_cache(&repo), render_without_cache(&repo));
    assert_eq!(Vec::from_iter(get_specs(&repo.plan(), "Secret/db").into_keys()), ["Secret db /data/password"]);
    assert_eq!(get_specs(&repo.plan(), "Secret/app").len(), 2);
    let [db, app] = generate_objects(&repo, ["Secret/db", "Secret/app"]);
    assert_eq!([&db["data"]["password"], &app["data"]["url"]], ["swordfish", "app:swordfish@db"]);

    repo.write("app.yaml", &format_app("web", "path: chart, helm: {values: {password: marlin}}"));
    assert_eq!(repo.plan().get_sync_options("Secret/db", "a").generated, None);

    // Finding the Secret would drop an object, so the plan is that of a first install.
    let plan = create_lookup_repo("not $old").plan();
    assert_eq!(plan.get_sync_options("Secret/db", "a").generated, None);
    assert_eq!(plan.describe_placement("ConfigMap/first"), "a b c");
}

#[test]
fn a_key_its_certificate_and_its_authority_are_one_group() {
    let repo = create_repo(&[
        r#"{{ $ca := genCAWithKey "ca" 9 (genPrivateKey "ecdsa") }}
           {{ $leaf := genSignedCert "web" nil (list .Values.host) 9 $ca }}
           {{ $other := genSelfSignedCertWithKey "other" nil nil 9 (genPrivateKey "ecdsa") }}
"#
        .into(),
        format_secret(
            "tls",
            &[("ca", "$ca.Cert"), ("crt", "$leaf.Cert"), ("key", "$leaf.Key"), ("chain", "print $leaf.Cert $ca.Cert")],
        ),
        format_secret("other", &[("crt", "$other.Cert"), ("key", "$other.Key")]),
        format_object("v1", "ConfigMap", "trust", "data:\n  trust.yaml: |\n    ca: |{{ $ca.Cert | trim | nindent 6 }}"),
    ]);
    let [tls, trust] = generate_objects(&repo, ["Secret/tls", "ConfigMap/trust"]);
    let [authority, leaf] = ["ca", "crt"].map(|key| tls["data"][key].as_str().unwrap());
    assert_eq!(tls["data"]["chain"], format!("{leaf}{authority}"));
    let trust = muster_manifests::yaml::from_slice(trust["data"]["trust.yaml"].as_str().unwrap().as_bytes()).unwrap();
    assert_eq!(trust[0]["ca"], authority);

    let plan = repo.plan();
    let [specs, other_specs] =
        ["Secret/tls", "Secret/other"].map(|id| Vec::from_iter(get_specs(&plan, id).into_values()));
    assert_eq!([specs.len(), other_specs.len()], [3, 2]);
    assert!(specs.iter().all(|spec| spec.kind == ValueKind::Pem && spec.group == specs[0].group));
    assert!(other_specs[0].group == other_specs[1].group && other_specs[0].group != specs[0].group);

    repo.edit("chart/values.yaml", "host: db", "host: renamed");
    let renamed = get_specs(&repo.plan(), "Secret/tls");
    assert_eq!(specs.iter().filter(|spec| renamed[&spec.name].fingerprint != spec.fingerprint).count(), 1);
}

#[test]
fn a_checksum_and_a_password_hash_follow_their_inputs_and_nothing_else() {
    let pod = r#"spec: {selector: {matchLabels: {app: web}}, template: {
        metadata: {labels: {app: web}, annotations: {checksum: {{ randAlpha 9 | sha256sum | quote }} } },
        spec: {containers: [{name: web, image: "web:{{ .Values.other }}", envFrom: [{secretRef: {name: db}}]}]}}}"#;
    let repo = create_repo(&[
        format_secret("db", &[("token", "randAlphaNum 12"), ("host", ".Values.host")]),
        format_secret("users", &[("htpasswd", r#"htpasswd "admin" .Values.password"#)]),
        format_object("apps/v1", "Deployment", "web", pod),
    ]);
    let get_fingerprints = || {
        let plan = repo.plan();
        ["Deployment/web", "Secret/users"].map(|id| get_specs(&plan, id).pop_first().unwrap().1.fingerprint)
    };
    assert_eq!(
        get_specs(&repo.plan(), "Deployment/web").pop_first().unwrap().1.kind,
        ValueKind::Checksum { length: 64 }
    );
    for (from, to, expected) in [
        ("other: 1", "other: 2", [false, false]),
        ("host: db", "host: x", [true, false]),
        ("swordfish", "marlin", [false, true]),
    ] {
        let before = get_fingerprints();
        repo.edit("chart/values.yaml", from, to);
        let after = get_fingerprints();
        assert_eq!([0, 1].map(|index| before[index] != after[index]), expected, "{to}");
    }
}

#[test]
fn times_and_name_suffixes_leave_the_plan_stable() {
    let repo = create_repo(&[
        format_secret(
            "times",
            &[("year", r#"now | date "2006""#), ("utc", r#"dateInZone "2006-01-02T15:04:05Z" (now) "UTC""#)],
        ),
        format_object("v1", "ConfigMap", "x", "data: {a: b}").replace("name: x", "name: 'x-{{ randAlpha 5 | lower }}'"),
    ]);
    assert_eq!(render_without_cache(&repo), render_without_cache(&repo));
    let [times] = generate_objects(&repo, ["Secret/times"]);
    let time: jiff::Timestamp = times["data"]["utc"].as_str().unwrap().parse().unwrap();
    assert_eq!(times["data"]["year"], time.strftime("%Y").to_string());
}

#[test]
fn a_difference_without_a_placeholder_is_rejected_by_field() {
    for (fields, expected) in [
        (
            "spec: {port: {{ randInt 1 1000000000 }} }",
            "Widget x /spec/port differs in each render, and it is not always a string",
        ),
        ("spec: { k{{ randAlpha 9 }}: swordfish }", "Widget x /spec differs in each render, and its keys differ"),
    ] {
        let output = create_repo(&[format_object("example.com/v1", "Widget", "x", fields)]).assert_rejected(expected);
        assert_contains(&output, "chart/templates/all.yaml");
        assert!(!output.contains("swordfish"), "{output}");
    }
}
