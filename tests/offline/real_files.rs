//! Files in the encodings and formats that editors and tools produce, and input that exceeds the limits.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const APP: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations:
    note: |
      café
      au lait
spec:
  ports: [{port: 80}]
";

fn render_file(path: &str, content: impl AsRef<[u8]>) -> Value {
    let checkout = Checkout::from_files(&[format_fleet(), format_placement("")]);
    checkout.write(path, content);
    let output = checkout.run("render . -o json --cluster a");
    assert_eq!(output.stderr, "", "{path}");
    output.parse_json()["a"].take()
}

#[test]
fn every_encoding_and_export_format_renders_the_same_object() {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web", "namespace": "default", "annotations": {"note": "café\nau lait\n"}},
        "spec": {"ports": [{"port": 80}]},
    });
    let windows = format!("\u{feff}{}", APP.replace('\n', "\r\n"));
    let mut export = service.clone();
    export["status"] = json!({"loadBalancer": {}});
    export["spec"]["clusterIP"] = json!("10.0.0.7");
    export["spec"]["clusterIPs"] = json!(["10.0.0.7"]);
    export["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = json!("{}");
    for (field, value) in [
        ("uid", json!("1")),
        ("resourceVersion", json!("7")),
        ("creationTimestamp", json!(null)),
        ("managedFields", json!([{}])),
    ] {
        export["metadata"][field] = value;
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [export], "metadata": {"resourceVersion": ""}});
    for (path, content) in [
        ("app.yaml", APP.as_bytes().to_vec()),
        ("windows.yaml", windows.as_bytes().to_vec()),
        ("powershell.yaml", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("big-endian.yaml", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("Équipe web/MY APP.YML", APP.trim_end().as_bytes().to_vec()),
        ("gaps.yaml", format!("%YAML 1.1\n---\n# nothing\n--- # next\n{APP}...\n---\n---\nnull\n---").into_bytes()),
        ("joined.yaml", format!("# first\n\u{feff}---\n\u{feff}{APP}").into_bytes()),
        ("export.yaml", muster_manifests::yaml::to_string(&list).into_bytes()),
        ("export.JSON", format!("{list:#}").into_bytes()),
        (
            "stream.json",
            format!("{service}\n{}", json!({"apiVersion": "v1", "kind": "List", "items": []})).into_bytes(),
        ),
    ] {
        assert_eq!(render_file(path, content), json!([service]), "{path}");
    }
}

#[tokio::test]
async fn kubectl_reads_back_what_is_printed() {
    let fragments = [
        "",
        " ",
        "\n",
        "\n\n",
        "\t",
        "\r",
        "on",
        "y",
        "~",
        "0644",
        "08",
        "1e3",
        "0x",
        "1_0",
        ".5",
        "+",
        "-",
        "12:30",
        "2027-01-02",
        ".inf",
        "<<",
        "=",
        "#",
        ":",
        "?",
        "'",
        "\"",
        "\\",
        "*",
        "&",
        "!",
        "|",
        "%",
        "{",
        "---",
        "...",
        "é",
        "🚀",
        "\u{0}",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
    ];
    let texts = || {
        fragments.iter().flat_map(|first| {
            fragments.iter().flat_map(move |second| [format!("{first}{second}"), format!("{first}a{second}")])
        })
    };
    let keyed: Value = texts().chain(["k".repeat(2000)]).map(|text| (text.clone(), json!([text]))).collect();
    let spec = json!({"keyed": keyed, "others": [0.5, 1e30, i64::MIN, null, [], {}, [[true]]]});
    let object = json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "x"}, "spec": spec});
    let checkout = Checkout::from_files(&[muster_manifests::yaml::to_string(&object)]);
    let mut kubectl = Command::new(muster_sandbox::programs::KUBECTL.get_path().await.unwrap());
    kubectl
        .args(["label", "--local", "-f", "0.yaml", "read=back", "-o", "json"])
        .env("KUBECONFIG", checkout.path().join("none"));
    assert_eq!(
        muster_object::diff::find_changes(
            &spec,
            &CommandOutput::from_command(kubectl.current_dir(checkout.path())).parse_json()["spec"]
        ),
        []
    );
}

#[track_caller]
fn assert_file_rejected(path: &str, content: impl AsRef<[u8]>, cause: &str) {
    let checkout = Checkout::from_files(&[format_fleet()]);
    checkout.write(path, content);
    let output = checkout.check_with_memory_limit();
    assert_eq!(output.exit_code, 1, "{path}: {}", output.stderr);
    assert_contains(&output.stderr, path);
    assert_contains(&output.stderr, cause);
}

#[test]
fn a_malformed_file_is_rejected_with_the_likely_cause() {
    assert_file_rejected("latin.yaml", APP.chars().map(|c| c as u8).collect::<Vec<_>>(), "not UTF-8");
    assert_file_rejected(
        "no-mark.yaml",
        "kind: x".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        "not UTF-8",
    );
    assert_file_rejected(
        "large.yaml",
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "Git LFS pointer",
    );
    assert_file_rejected("base/kustomization.yaml", "resources: [app.yaml]", "no App uses this kustomization");
    assert_file_rejected("sealed.yaml", format_object("v1", "Secret", "x", "sops: {mac: x}"), "no age recipient");
    assert_file_rejected("merge.yaml", format!("<<<<<<< HEAD\n{APP}=======\n{APP}>>>>>>> theirs\n"), "merge conflict");
    assert_file_rejected("pasted.yaml", APP.replace("kind: ", "kind:\u{a0}"), "no-break space");
}

#[test]
fn input_over_a_limit_is_rejected_under_a_memory_limit() {
    let level = |level: usize| format!("k{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    let bomb = |levels, seed: &str| format!("k0: &a0 {seed}\n{}", (1..levels).map(level).collect::<String>());
    assert_file_rejected("laughs.yaml", bomb(30, "lol"), "limit of 3 MiB");
    assert_file_rejected("many.yaml", format!("---\n{}", bomb(4, &"x".repeat(3000))).repeat(200), "limit of 128 MiB");
    assert_file_rejected("flow.yaml", "[".repeat(100_000), "limit of 128 levels");
    assert_file_rejected("block.yaml", "- ".repeat(100_000), "limit of 128 levels");
    assert_file_rejected(
        "aliased.yaml",
        (1..200).fold("k0: &a0 x\n".to_owned(), |text, n| text + &format!("k{n}: &a{n} [*a{}]\n", n - 1)),
        "limit of 128 levels",
    );
    assert_file_rejected("countless.yaml", "---\na\n".repeat(500_001), "limit of 500000 documents");
}

#[test]
fn more_clusters_than_the_limit_are_rejected() {
    assert_rejected(
        &[(0..20_001).map(|index| format_native("Cluster", &format!("c{index}"), "")).collect()],
        "limit of 20000 clusters",
    );
}
