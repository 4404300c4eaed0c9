//! Helpers for tests of the hub's configuration and operation.

use std::{path::PathBuf, process::Output};

use muster_protocol::{api, client::Client};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{Fleet, format_deployment, wait_until, wait_until_equal};

/// Returns the standard output of a command that must succeed.
pub async fn get_stdout(command: &mut tokio::process::Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout
}

/// Asserts that a command exited with `status`, and returns its standard error.
pub fn expect_exit_code(output: Output, status: i32) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(status), "{stderr}");
    stderr
}

/// Returns the value of `series`, which must be spelled as in the exposition, from the metrics at `port`.
pub async fn get_metric(port: u16, series: &str) -> Option<f64> {
    muster_protocol::install_tls_provider();
    let text = reqwest::get(format!("http://127.0.0.1:{port}/metrics")).await.ok()?.text().await.ok()?;
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// A private CA.
pub struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    pub fn new() -> Self {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "Test CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn to_pem(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate for `name`, and returns it and its key as PEM.
    pub fn issue_certificate(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let mut server = CertificateParams::new([name.into()]).unwrap();
        server.use_authority_key_identifier_extension = true;
        [server.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem()]
    }
}

impl Fleet {
    /// Atomically writes a file in the test's directory, outside the repository.
    pub fn write_temporary_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let temporary_path = self.directory.join("draft");
        let path = self.directory.join(name);
        std::fs::write(&temporary_path, content).and_then(|()| std::fs::rename(temporary_path, &path)).unwrap();
        path
    }

    /// Sets a flag for the hub's next start, replacing any earlier value.
    pub fn set_hub_flag(&mut self, flag: &str, value: impl AsRef<std::ffi::OsStr>) {
        let prefix = format!("--{flag}=");
        self.hub_flags.retain(|existing| !existing.starts_with(&prefix));
        self.hub_flags.push(format!("{prefix}{}", value.as_ref().display()));
    }

    /// Writes the Deployment `web`, with a policy that propagates it to every cluster.
    pub fn write_web(&self, replicas: u32) {
        let policy = format!(
            "---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: web, namespace: {}}}
spec: {{resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}], conflictResolution: Overwrite}}
",
            self.name
        );
        self.write_file("web.yaml", format_deployment(&self.name, "web", replicas, "web:1") + &policy);
    }

    pub fn declare_clusters(&self, names: impl IntoIterator<Item = impl std::fmt::Display>) {
        let declare =
            |name| format!("---\napiVersion: muster.dev/v1alpha1\nkind: Cluster\nmetadata: {{name: {name}}}\n");
        self.write_file("clusters.yaml", names.into_iter().map(declare).collect::<String>());
    }

    pub fn create_admin_client(&self) -> Client {
        let config = self.read_config().unwrap();
        Client::new(&config.hub, config.ca.as_deref(), Some(&config.token)).unwrap()
    }

    /// Returns `None` while the hub has no leader.
    pub async fn get_leader_status(&self) -> Option<api::Status> {
        self.create_admin_client().get(api::STATUS, &()).await.ok()
    }

    /// Waits until the hub publishes `commit` and reports no error.
    pub async fn wait_until_published(&self, commit: &str) {
        let poll = async || self.get_leader_status().await.map(|status| (status.commit, status.error));
        wait_until_equal("the hub's commit and error", poll, Some((Some(commit.to_owned()), None))).await;
    }

    /// Waits for a hub error that contains `text`, and returns the published commit.
    pub async fn wait_for_hub_error(&self, text: &str) -> Option<String> {
        let has_error = |status: &api::Status| status.error.as_ref().is_some_and(|error| error.contains(text));
        let status =
            wait_until(text, async || self.get_leader_status().await, |status| status.as_ref().is_some_and(has_error))
                .await;
        status.unwrap().commit
    }
}
