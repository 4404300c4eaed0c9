//! A mock agent with no cluster, whose reports a test specifies.

use muster_protocol::{
    agent::{
        bundle::FetchRequest,
        directives::{AgentDirectives, Attachments},
        report::{Counts, FieldDrift, Health, ObjectStatus, Report, SyncState},
        signing::BundleHeader,
    },
    client::Client,
};

use super::Fleet;

pub struct MockAgent {
    client: Client,
    bundle_header: BundleHeader,
    directives_version: Option<muster_object::Digest>,
}

impl MockAgent {
    /// Joins as `name`, and fetches the current bundle.
    pub async fn join(fleet: &Fleet, name: &str) -> Self {
        let token = fleet.run_successfully(&format!("token create {name}")).await.trim().parse().unwrap();
        let credentials = Client::join(&fleet.get_hub_url(), &token, name, "first").await.unwrap();
        let client = Client::for_member(&fleet.get_hub_url(), &credentials, name).unwrap();
        let bundle_header =
            client.fetch(&FetchRequest::default()).await.unwrap().unwrap().signed.parse_unverified().unwrap();
        Self { client, bundle_header, directives_version: None }
    }

    /// Fetches the current bundle, and returns its directives.
    pub async fn fetch_bundle(&mut self) -> AgentDirectives {
        let update = self.client.fetch(&FetchRequest::default()).await.unwrap().unwrap();
        let attachments: Attachments = serde_json::from_str(update.attachments.get()).unwrap();
        self.bundle_header = update.signed.parse_unverified().unwrap();
        self.directives_version = Some(attachments.directives_version);
        attachments.directives
    }

    /// Acknowledges the directives of the last [`Self::fetch_bundle`] in a fetch, as an agent's next poll does.
    pub async fn acknowledge_directives(&self) {
        self.client
            .fetch(&FetchRequest { directives_version: self.directives_version, ..FetchRequest::default() })
            .await
            .unwrap();
    }

    /// Sends `report` as a full report for the last fetched bundle.
    pub async fn send_report(&self, report: Report) {
        let applied_commit = Some(self.bundle_header.commit.clone());
        self.client
            .report(&Report { digest: Some(self.bundle_header.digest), applied_commit, ..report })
            .await
            .unwrap();
    }

    pub async fn report_objects(&self, changed: Vec<ObjectStatus>) {
        let count = |has: &dyn Fn(&ObjectStatus) -> bool| changed.iter().filter(|status| has(status)).count() as u32;
        let [drifted, held, failed] =
            [SyncState::Drifted, SyncState::Held, SyncState::Failed].map(|sync| count(&|status| status.sync == sync));
        let counts = Counts {
            drifted,
            held,
            failed,
            degraded: count(&|status| status.health == Health::Degraded),
            ..Counts::default()
        };
        self.send_report(Report { counts, changed, ..Report::default() }).await;
    }
}

/// Returns the status of a ConfigMap with one field that has drifted to `live_value`.
pub fn build_drifted_status(namespace: &str, name: &str, live_value: &str) -> ObjectStatus {
    let field = FieldDrift {
        path: "/data/mode".into(),
        desired: "safe".into(),
        live: live_value.into(),
        by: Some(live_value.into()),
        at: None,
    };
    let key = muster_object::ObjectKey::new("", "ConfigMap", namespace, name);
    ObjectStatus { drift: vec![field], ..ObjectStatus::new(key, SyncState::Drifted, Health::Healthy) }
}

/// Starts a hub with no agents. Each of `clusters` is a name, optionally followed by more `metadata` fields.
pub async fn start_hub_with_clusters(name: &str, clusters: &[&str], flags: &[&str]) -> Fleet {
    let mut fleet = Fleet::new(name);
    fleet.declare_clusters(clusters);
    fleet.hub_flags = flags.iter().map(|flag| flag.to_string()).collect();
    fleet.start(&[]).await;
    fleet.wait_until_synced().await;
    fleet
}
