//! A fleet in which each App has a private repository of its own, on a real Gitea over HTTPS.

use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_sandbox::{Gitea, Hub, Repository, workload};
use reqwest::Method;
use serde_json::json;

use crate::{
    measure::{self, Column, format_duration, get_median, wait_until},
    simulated::Agent,
};

const CLUSTER_COUNT: usize = 3;
const PUSH_COUNT: usize = 15;
/// Three polls of every source.
const REST_DURATION: Duration = Duration::from_secs(45);
const WEBHOOK_SECRET: &str = "benchmark";

fn format_manifests(image_tag: usize) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, data: {{mode: live}}}}
---
{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{selector: {{app: web}}, ports: [{{port: 80}}]}}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
spec:
  replicas: 2
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec: {{containers: [{{name: web, image: 'web:{image_tag}'}}]}}
"
    )
}

struct GitHost {
    gitea: Gitea,
    /// The work tree from which every repository is pushed.
    team: Repository,
}

impl GitHost {
    async fn start(directory: &Path, source_count: usize) -> anyhow::Result<Self> {
        std::fs::set_permissions(directory, PermissionsExt::from_mode(0o755))?;
        let host = Self { gitea: Gitea::start(directory).await?, team: Repository::init(directory.join("team"))? };
        let template = json!({"name": "template", "private": true, "template": true});
        host.gitea.call_api(Method::POST, "user/repos", template).await?;
        host.push("template", 0)?;
        let is_filled =
            async || Ok(host.gitea.call_api(Method::GET, "repos/ops/template", json!({})).await?["empty"] == false);
        wait_until("Gitea to process the push", is_filled).await?;
        let generate = |index: usize| {
            let body = json!({"owner": "ops", "name": format!("team-{index}"), "private": true, "git_content": true});
            host.gitea.call_api(Method::POST, "repos/ops/template/generate", body)
        };
        stream::iter(0..source_count).map(generate).buffered(2).try_collect::<Vec<_>>().await?;
        Ok(host)
    }

    fn run_git(&self, directory: &Path, command: &str, name: &str) -> anyhow::Result<()> {
        let url = self.gitea.format_url(name, &format!("ops:{}@", self.gitea.token));
        measure::run_successfully(self.gitea.create_git_command(directory).args([
            command,
            &url,
            "+main:refs/heads/main",
        ]))
    }

    fn push(&self, name: &str, image_tag: usize) -> anyhow::Result<()> {
        self.team.write("deploy/web.yaml", format_manifests(image_tag))?;
        self.team.commit("A change")?;
        self.run_git(self.team.path(), "push", name)
    }
}

fn write_fleet(repository: &Repository, gitea: &Gitea, source_count: usize) -> anyhow::Result<()> {
    let format_document = |kind: &str, name: String, spec: serde_json::Value| {
        json!({"apiVersion": "muster.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
    };
    for name in (0..CLUSTER_COUNT).map(workload::format_cluster_name) {
        repository.write(&format!("clusters/{name}.yaml"), format_document("Cluster", name.clone(), json!({})))?;
    }
    for name in (0..source_count).map(|index| format!("team-{index}")) {
        let source = json!({"repo": gitea.format_url(&name, ""), "branch": "main"});
        let spec = json!({"source": source, "path": "deploy", "namespace": name});
        repository.write(&format!("apps/{name}.yaml"), format_document("App", name.clone(), spec))?;
    }
    repository.commit("Declare the teams")?;
    Ok(())
}

/// Pushes to one source. Returns the medians of the time from its webhook until every agent has the change, and of the
/// time that `git fetch` takes for the same push.
async fn time_pushes(host: &GitHost, hub: &Hub, agents: &[Agent], directory: &Path) -> anyhow::Result<[Duration; 2]> {
    let clone = directory.join("clone.git");
    git2::Repository::init_bare(&clone)?;
    let client = hub.create_http_client()?;
    let payload = json!({"project": {"git_http_url": host.gitea.format_url("team-0", "")}});
    let [mut delivery_times, mut fetch_times] = [Vec::new(), Vec::new()];
    for image_tag in 1.. {
        let pushed_at = Instant::now();
        host.push("team-0", image_tag)?;
        // Gitea works on a push for a while, on the same cores.
        tokio::time::sleep(Duration::from_millis(500)).await;
        let list_update_times = || agents.iter().map(|agent| agent.get_stats().updated_at.unwrap_or(pushed_at));
        let start = Instant::now();
        let request = client.post(format!("https://{}/v1/webhook", hub.address()));
        request.header("x-gitlab-token", WEBHOOK_SECRET).json(&payload).send().await?.error_for_status()?;
        wait_until("the push", async || Ok(list_update_times().all(|time| time > pushed_at))).await?;
        // A push that a regular poll found first says nothing about webhooks.
        delivery_times.extend(list_update_times().max().and_then(|time| time.checked_duration_since(start)));
        let start = Instant::now();
        host.run_git(&clone, "fetch", "team-0")?;
        fetch_times.push(start.elapsed());
        if delivery_times.len() == PUSH_COUNT {
            break;
        }
    }
    Ok([delivery_times, fetch_times].map(get_median))
}

async fn measure_fleet(host: &GitHost, directory: &Path, source_count: usize) -> anyhow::Result<Column> {
    let repository = Repository::init(directory.join("repo"))?;
    write_fleet(&repository, &host.gitea, source_count)?;
    let [credentials, secret] = ["credentials.yaml", "secret"].map(|name| directory.join(name).display().to_string());
    let format_entry = |index| {
        let url = host.gitea.format_url(&format!("team-{index}"), "");
        json!({"url": url, "username": "ops", "password": host.gitea.token, "caFile": host.gitea.ca_file})
    };
    std::fs::write(&credentials, serde_json::Value::from_iter((0..source_count).map(format_entry)).to_string())?;
    std::fs::write(&secret, WEBHOOK_SECRET)?;
    let mut column = Column::default();
    for description in ["`muster check`, cold", "`muster check`, cached"] {
        let mut check = muster_sandbox::create_isolated_command(measure::get_program_path());
        check.env("XDG_CACHE_HOME", directory.join("cache")).args(["check", "--credentials", &credentials]);
        let start = Instant::now();
        measure::run_successfully(check.arg(repository.path()))?;
        column.add(description, format_duration(start.elapsed()), "");
    }

    let start = Instant::now();
    let flags = ["--credentials", &credentials, "--webhook-secret-file", &secret];
    let hub = Hub::start(measure::get_program_path(), repository.path(), directory, &flags).await?;
    let (admin, url) = (hub.create_client()?, hub.read_config()?.hub);
    let join = |index| Agent::join(&admin, &url, workload::format_cluster_name(index));
    let agents: Vec<_> = stream::iter(0..CLUSTER_COUNT).then(join).try_collect().await?;
    // Each App has three objects and a Namespace.
    let has_everything = |agent: &Agent| agent.get_stats().objects_received >= 4 * source_count;
    wait_until("every source", async || Ok(agents.iter().all(has_everything))).await?;
    column.add("From a new hub's start until every App is delivered", format_duration(start.elapsed()), "");

    let [delivery, fetch] = time_pushes(host, &hub, &agents, directory).await?;
    column.add("From a push's webhook until every agent has it", format_duration(delivery), "≤ 100 ms");
    let ratio = delivery.as_secs_f64() / fetch.as_secs_f64();
    column.add("The same, against `git fetch` of that push", format!("{ratio:.2} × {}", format_duration(fetch)), "");
    let cpu_time = measure::read_cpu_time(hub.process())?;
    tokio::time::sleep(REST_DURATION).await;
    let cpu_share = (measure::read_cpu_time(hub.process())? - cpu_time).as_secs_f64() / REST_DURATION.as_secs_f64();
    column.add("Hub CPU at rest, of one core", format!("{:.1}%", cpu_share * 100.0), "≤ 10%");
    column.add("Peak hub memory", format!("{} MiB", measure::read_peak_mib(hub.process())?), "≤ 256 MiB");
    Ok(column)
}

pub async fn run() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let host = GitHost::start(directory.path(), 500).await?;
    let few = measure_fleet(&host, &directory.path().join("few"), 50).await?;
    let many = measure_fleet(&host, &directory.path().join("many"), 500).await?;
    measure::print_table("Sources", &[("50 sources".into(), &few), ("500 sources".into(), &many)]);
    Ok(())
}
