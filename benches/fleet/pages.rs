//! Every page, list and command of a large fleet, of which a few clusters are drifted or degraded.

use muster_object::ObjectKey;
use muster_protocol::{
    Timestamp,
    agent::report::{FieldDrift, Health, ObjectStatus, Replicas, SyncState},
    api,
    api::{dns, live},
};
use muster_sandbox::workload::{format_app_name, format_cluster_name, format_namespace};

use crate::{
    fleet::Fleet,
    measure::{self, Column, wait_until},
};

const REPEATS: usize = 9;

fn get_deployment_key(app: usize) -> ObjectKey {
    ObjectKey::new("apps", "Deployment", &format_namespace(app), &format_app_name(app))
}

/// About one cluster in fifty gets drift, and one in two hundred an image that it cannot pull.
pub async fn inject_drift_and_failures(fleet: &Fleet) -> anyhow::Result<()> {
    let mut unhealthy_count = 0;
    for (index, agent) in fleet.agents.iter().enumerate() {
        let app = index % fleet.workload.apps;
        let random_byte = muster_object::Digest::hash_bytes(index.to_string()).0[0];
        let by = Some("kubectl-edit".into());
        let at = Some(Timestamp::now());
        let field = FieldDrift { path: "/metadata/labels/debug".into(), desired: ().into(), live: "on".into(), by, at };
        let settings = ObjectKey::new("", "ConfigMap", &format_namespace(app), &format_app_name(app));
        agent.set_unhealthy_object(match random_byte {
            0 => ObjectStatus {
                message: "ImagePullBackOff".into(),
                replicas: Some(Replicas { desired: 4, ready: 1, ..Replicas::default() }),
                ..ObjectStatus::new(get_deployment_key(app), SyncState::Synced, Health::Degraded)
            },
            1..6 => {
                ObjectStatus { drift: vec![field], ..ObjectStatus::new(settings, SyncState::Drifted, Health::Healthy) }
            }
            _ => continue,
        });
        unhealthy_count += 1;
    }
    wait_until("the reports of drift and failed pulls", async || {
        let status: api::Status = fleet.admin.get(api::STATUS, &()).await?;
        Ok(status.clusters.iter().filter(|cluster| cluster.counts.drifted + cluster.counts.degraded > 0).count()
            >= unhealthy_count)
    })
    .await
}

/// Times each request until the last byte of its gzipped response, and each command including process start.
pub async fn measure_pages(fleet: &Fleet) -> anyhow::Result<Column> {
    let config = fleet.hub.read_config()?;
    let http = fleet.hub.create_http_client()?;
    let mut column = Column::default();
    let cluster = format_cluster_name(2);
    let namespace = format_namespace(0);
    // These run before any cluster is degraded, which would stall the drain.
    for verb in ["pause", "resume", "revert", "drain", "undrain"] {
        column.add(format!("`muster {verb} CLUSTER`"), time_command(fleet, &format!("{verb} {cluster}"), 1).await?, "");
    }
    inject_drift_and_failures(fleet).await?;
    let static_pages =
        "/ /?group=region /?view=matrix /drift /workloads /apps /rollouts /activity /activity?kind=removals /approvals";
    let lists = [api::STATUS, api::DRIFT, api::HISTORY, api::PROGRESS, api::APPROVALS, live::ADJUSTMENTS, dns::DNS];
    let object_paths = [
        format!("/?namespace={namespace}"),
        format!("/clusters/{cluster}"),
        format!("/workload?object={}", get_deployment_key(0).as_str()),
        format!("{}?cluster={cluster}", live::DRAIN),
    ];
    let others = [api::WHOAMI, api::TOKENS, api::KEYS, api::OPENAPI];
    for path in static_pages.split(' ').chain(object_paths.iter().map(String::as_str)).chain(lists).chain(others) {
        let get = async || {
            let request = http.get(format!("{}{path}", config.hub)).bearer_auth(&config.token);
            let response = request.header("accept-encoding", "gzip").send().await?;
            anyhow::ensure!(response.status().is_success(), "{path} responded with {}", response.status());
            Ok(response.bytes().await.map(drop)?)
        };
        column.add(format!("`{path}`"), measure::measure_median(REPEATS, get).await?, "100 ms");
    }
    for arguments in ["status", "status -o json", "drift", "history", "approve"] {
        column.add(format!("`muster {arguments}`"), time_command(fleet, arguments, REPEATS).await?, "");
    }
    Ok(column)
}

async fn time_command(fleet: &Fleet, arguments: &str, repeats: usize) -> anyhow::Result<String> {
    let mut command = muster_sandbox::create_isolated_command(measure::get_program_path());
    command.args(arguments.split(' ')).env("MUSTER_CONFIG", fleet.hub.admin_file());
    measure::measure_median(repeats, async || measure::run_successfully(&mut command)).await
}
