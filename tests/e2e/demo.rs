//! `muster demo`, and the commands that it suggests.

use std::{process::Stdio, time::Duration};

use nix::{sys::signal, unistd::Pid};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::{create_muster_command, wait_until_equal};

#[tokio::test]
async fn the_demo_deploys_the_example_its_suggested_commands_work_and_it_cleans_up() {
    let mut command = tokio::process::Command::from(create_muster_command());
    let mut demo = command.arg("demo").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let mut banner = String::new();
    while !banner.contains("Ctrl-C") {
        banner += &(lines.next_line().await.unwrap().expect("the demo exited early") + "\n");
    }
    assert!(banner.contains("Dashboard: https://127.0.0.1:"), "{banner}");
    let mut suggested =
        banner.lines().skip_while(|line| !line.starts_with("In another")).skip(1).take_while(|line| !line.is_empty());
    let settings = suggested.next().unwrap();
    let directory = settings.split_whitespace().nth(1).unwrap().trim_end_matches("/env.sh");
    let shell = async |line: &str| {
        let mut shell = tokio::process::Command::from(muster_sandbox::create_isolated_command("sh"));
        shell.envs(["AUTHOR", "COMMITTER"].iter().flat_map(|role| {
            [(format!("GIT_{role}_NAME"), "test"), (format!("GIT_{role}_EMAIL"), "test@example.com")]
        }));
        let output = shell
            .env("KUBECACHEDIR", format!("{directory}/cache"))
            .args(["-c", &format!("{settings}\n{line}")])
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let get_ready_replicas = async |name: &str| {
        let get = format!("get deployment {name} --ignore-not-found -o jsonpath={{.status.readyReplicas}}");
        shell(&format!("for c in us-east1 us-west1 eu-west1; do kubectl --context $c -n shop {get}; printf /; done"))
            .await
    };
    wait_until_equal("payments", async || get_ready_replicas("payments").await, "5/3//").await;
    wait_until_equal("storefront", async || get_ready_replicas("storefront").await, "4/2/2/").await;

    for line in suggested {
        shell(line).await;
    }
    wait_until_equal("storefront", async || get_ready_replicas("storefront").await, "6/3/3/").await;
    wait_until_equal("payments", async || get_ready_replicas("payments").await, "5/3//").await;

    // Each extension fails closed and has no backend, so any call would block the objects in the second file.
    let repository = std::path::Path::new(directory).join("repo");
    for (file, content, objects) in [
        ("extensions.yaml", include_str!("demo/extensions.yaml"), "apiservice/v1.metrics.example.com"),
        ("guarded.yaml", include_str!("demo/guarded.yaml"), "configmap/guarded widgets.v1.example.com/guarded"),
    ] {
        std::fs::write(repository.join(file), content).unwrap();
        shell(&format!("git add . && git commit -m {file} && muster wait --timeout 120s")).await;
        shell(&format!("kubectl --context us-east1 -n shop get {objects}")).await;
    }
    // An unavailable APIService would keep every Namespace from being deleted.
    shell("kubectl create namespace temporary && kubectl delete namespace temporary --timeout 120s").await;
    let mut notices = Vec::new();
    while notices.len() < 4 {
        let line = tokio::time::timeout(Duration::from_secs(120), lines.next_line()).await.unwrap().unwrap().unwrap();
        notices.extend(line.strip_prefix("Not called in the demo: the backend of ").map(String::from));
    }
    notices.sort();
    let expected_notices = [
        "APIService v1.metrics.example.com",
        "CustomResourceDefinition widgets.example.com",
        "MutatingWebhookConfiguration guard",
        "ValidatingWebhookConfiguration guard",
    ];
    assert_eq!(notices, expected_notices);

    shell("kubectl create service loadbalancer public --tcp 80 && kubectl create ingress public --rule '/=public:80'")
        .await;
    shell("kubectl wait --for jsonpath='{.status.loadBalancer.ingress[0].ip}' service/public ingress/public").await;

    let volume = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: local}, spec: {capacity: {storage: 1Mi}, \
                  accessModes: [ReadWriteOnce], hostPath: {path: /nonexistent}, persistentVolumeReclaimPolicy: Delete}}";
    shell(&format!("printf '%s\\n' --- '{volume}' | kubectl create -f - -o yaml | grep 'ReclaimPolicy: Retain'")).await;

    let mut stdin = demo.stdin.take().unwrap();
    stdin.write_all(b"cut eu-west1\n").await.unwrap();
    wait_until_equal("storefront", async || get_ready_replicas("storefront").await, "8/4/3/").await;
    stdin.write_all(b"restore eu-west1\n").await.unwrap();
    wait_until_equal("storefront", async || get_ready_replicas("storefront").await, "6/3/3/").await;

    signal::kill(Pid::from_raw(demo.id().unwrap().cast_signed()), signal::SIGINT).unwrap();
    assert!(demo.wait().await.unwrap().success());
    let processes = std::process::Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&processes).contains(directory) && !std::path::Path::new(directory).exists());
}
