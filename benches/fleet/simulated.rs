//! Agents that speak the real protocol over TLS, check the hub's signature and report, but apply nothing.
//!
//! They keep no objects either, so unlike real ones they do not check a bundle against its signed digest.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use muster_object::Digest;
use muster_protocol::{
    agent::{
        bundle::FetchRequest,
        directives::Attachments,
        join::{AgentCredentials, Token},
        report::{ClusterInfo, Counts, Health, ObjectStatus, Report},
        signing::{BundleHeader, SignedMessage},
    },
    api,
    client::Client,
    wire,
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Deserialize)]
struct Update {
    signed: SignedMessage,
    base: Option<Digest>,
    put: Vec<IgnoredAny>,
    attachments: Attachments,
}

#[derive(Clone, Default)]
pub struct AgentStats {
    pub commit: String,
    pub update_count: u32,
    pub objects_received: usize,
    pub updated_at: Option<Instant>,
    pub reported_at: Option<Instant>,
    unhealthy_object: Option<Arc<ObjectStatus>>,
}

pub struct Agent {
    stats: Arc<Mutex<AgentStats>>,
    task: AbortOnDropHandle<anyhow::Result<()>>,
}

#[derive(Clone)]
struct CurrentBundle {
    header: BundleHeader,
    heartbeat: Duration,
    object_count: u32,
}

impl Agent {
    pub async fn join(admin: &Client, hub: &str, cluster: String) -> anyhow::Result<Self> {
        let request = api::NewJoinToken { cluster: cluster.clone(), lifetime_seconds: 3600 };
        let token: Token = admin.post::<api::JoinToken>(api::JOIN_TOKENS, &request).await?.token.parse()?;
        let credentials = Client::join(hub, &token, &cluster, "first").await?;
        let client = Client::for_member(hub, &credentials, &cluster)?;
        let stats = Arc::<Mutex<AgentStats>>::default();
        let task_stats = stats.clone();
        let task = tokio::spawn(async move {
            let (bundle_sender, bundle_receiver) = watch::channel(None);
            tokio::try_join!(
                run_fetch_loop(&client, &credentials, bundle_sender, &task_stats),
                run_report_loop(&client, bundle_receiver, &task_stats, get_retry_delay(&cluster))
            )
            .map(drop)
        });
        Ok(Self { stats, task: AbortOnDropHandle::new(task) })
    }

    pub fn get_stats(&self) -> AgentStats {
        self.stats.lock().expect("the lock is not poisoned").clone()
    }

    /// Reports `status`, which is drifted or degraded, from the next heartbeat on.
    pub fn set_unhealthy_object(&self, status: ObjectStatus) {
        self.stats.lock().expect("the lock is not poisoned").unhealthy_object = Some(Arc::new(status));
    }

    pub fn stop(&self) {
        self.task.abort();
    }
}

/// Returns the delay after a failure: 1 to 3 s, like a real agent's after a few failures.
fn get_retry_delay(cluster: &str) -> Duration {
    Duration::from_millis(1000 + 8 * u64::from(Digest::hash_bytes(cluster).0[0]))
}

async fn run_fetch_loop(
    client: &Client,
    credentials: &AgentCredentials,
    bundle_sender: watch::Sender<Option<CurrentBundle>>,
    stats: &Mutex<AgentStats>,
) -> anyhow::Result<()> {
    let mut fetch = FetchRequest::default();
    let mut objects = 0;
    loop {
        match client.post::<Option<Update>>(wire::FETCH, &fetch).await {
            Err(_) => tokio::time::sleep(get_retry_delay(&credentials.cluster)).await,
            Ok(None) => {}
            Ok(Some(update)) => {
                let header = update.signed.verify(&credentials.trust.key)?;
                anyhow::ensure!(header.cluster == credentials.cluster, "another cluster's bundle");
                let mut stats = stats.lock().expect("the lock is not poisoned");
                stats.commit = header.commit.clone();
                stats.updated_at = Some(Instant::now());
                stats.update_count += 1;
                stats.objects_received += update.put.len();
                objects = if update.base.is_some() { objects.max(update.put.len()) } else { update.put.len() };
                let heartbeat = Duration::from_millis(update.attachments.directives.heartbeat_ms);
                bundle_sender.send_replace(Some(CurrentBundle { header, heartbeat, object_count: objects as u32 }));
                fetch = FetchRequest {
                    current_header: Some(update.signed),
                    directives_version: Some(update.attachments.directives_version),
                    is_full_requested: false,
                };
            }
        }
    }
}

async fn run_report_loop(
    client: &Client,
    mut bundle_receiver: watch::Receiver<Option<CurrentBundle>>,
    stats: &Mutex<AgentStats>,
    retry: Duration,
) -> anyhow::Result<()> {
    let mut report = Report::default();
    loop {
        let Some(CurrentBundle { header, heartbeat, object_count: objects }) =
            bundle_receiver.wait_for(Option::is_some).await?.clone()
        else {
            continue;
        };
        report.serial += 1;
        report.digest = Some(header.digest);
        report.applied_commit = Some(header.commit);
        report.changed =
            Vec::from_iter(stats.lock().expect("the lock is not poisoned").unhealthy_object.as_deref().cloned());
        let degraded = report.changed.iter().filter(|status| status.health == Health::Degraded).count() as u32;
        report.counts =
            Counts { objects, degraded, drifted: report.changed.len() as u32 - degraded, ..Counts::default() };
        report.cluster_info =
            report.base.is_none().then(|| ClusterInfo { kube_version: "simulated".into(), ..ClusterInfo::default() });
        let (accepted, pause) = match client.report(&report).await {
            Ok(reply) if reply.needs_full_report => (false, Duration::ZERO),
            Ok(_) => (true, heartbeat),
            Err(_) => (false, retry),
        };
        report.base = accepted.then_some(report.serial);
        if accepted {
            stats.lock().expect("the lock is not poisoned").reported_at = Some(Instant::now());
        }
        _ = tokio::time::timeout(pause, bundle_receiver.changed()).await;
    }
}
