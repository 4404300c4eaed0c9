//! One cluster: its API server, its controllers, and the files that they need.

use std::{
    collections::BTreeSet,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config, config::Kubeconfig};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    ClusterSpec, Error, Process, Request, Sandbox, audit, control_plane,
    egress::{self, EgressProxy},
    extensions, kubelet, load_balancer, map_io_error, programs, reserve_port,
};

/// The in-tree Portworx volume plugin connects to a Service's address from the controller manager.
const UNREGISTER_PORTWORX_GATE: &str = "InTreePluginPortworxUnregister";

impl Sandbox {
    /// Starts a cluster and waits until its API server is ready. Several can start at once.
    pub async fn start_cluster(&self, spec: ClusterSpec) -> Result<Cluster, Error> {
        Cluster::start(self.clone(), spec).await
    }
}

/// A running cluster. Its processes are killed on drop.
pub struct Cluster {
    spec: ClusterSpec,
    files: ClusterFiles,
    config: Config,
    api_server: Mutex<Option<Arc<Process>>>,
    controllers: Vec<Process>,
    kubelet: Option<AbortOnDropHandle<()>>,
    egress: EgressProxy,
    sandbox: Sandbox,
}

impl Cluster {
    async fn start(sandbox: Sandbox, spec: ClusterSpec) -> Result<Self, Error> {
        let files = ClusterFiles::create(sandbox.directory().join(&spec.name), &spec.name)?;
        let kubeconfig = Kubeconfig::read_from(files.directory.join("kubeconfig"))?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        let api_server = Mutex::default();
        let egress = EgressProxy::start(&files.directory)?;
        let mut cluster =
            Self { spec, files, config, api_server, controllers: Vec::new(), kubelet: None, egress, sandbox };
        cluster.start_api_server().await?;
        if cluster.spec.controllers {
            kubelet::register_nodes(cluster.create_client(), &cluster.spec).await?;
            cluster.start_controllers().await?;
        }
        Ok(cluster)
    }

    /// Returns the name in its [`ClusterSpec`].
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Returns the API server's address, which is stable across restarts.
    pub fn address(&self) -> SocketAddr {
        self.files.address
    }

    /// Returns the path of an administrator's kubeconfig, whose only context has the cluster's name.
    pub fn kubeconfig(&self) -> PathBuf {
        self.files.directory.join("kubeconfig")
    }

    /// Writes a kubeconfig for `address`, such as a [`Proxy`](crate::Proxy), with `token` or else the administrator's.
    pub fn write_kubeconfig(&self, path: &Path, address: SocketAddr, token: Option<&str>) -> Result<(), Error> {
        self.files.write_kubeconfig(path, address, token.unwrap_or(&self.files.admin_token))
    }

    /// Creates an administrator's client on the caller's runtime, with retries disabled.
    pub fn create_client(&self) -> Client {
        Client::try_from(self.config.clone()).expect("the sandbox wrote this configuration")
    }

    /// Returns the audit log's records that contain `substring`, such as a namespace, oldest first.
    pub fn list_requests(&self, substring: &str) -> Result<Vec<Request>, Error> {
        self.list_requests_from(&mut 0, substring)
    }

    /// Like [`Self::list_requests`], but reads from the byte offset `position`, and advances it.
    pub fn list_requests_from(&self, position: &mut u64, substring: &str) -> Result<Vec<Request>, Error> {
        let log = self.files.directory.join("audit.log");
        audit::read_requests(&log, substring, position).map_err(map_io_error("read", &log))
    }

    /// Each `host:port` beyond loopback to which the API server has asked for a connection.
    pub fn get_blocked_destinations(&self) -> BTreeSet<String> {
        self.egress.get_blocked_destinations()
    }

    /// For a cluster without [`ClusterSpec::calls_extensions`]: yields `Kind name` for each object whose webhook or
    /// aggregated API server is not called. An object can be yielded more than once.
    pub fn watch_disabled_extensions(&self) -> impl futures::Stream<Item = String> + Unpin + use<> {
        extensions::watch_disabled_extensions(self.create_client())
    }

    /// Returns the API server's process, or `None` while it is stopped.
    pub fn api_server(&self) -> Option<Arc<Process>> {
        self.api_server.lock().expect("the lock is not poisoned").clone()
    }

    /// Kills the API server. The cluster's objects stay in etcd.
    pub fn stop_api_server(&self) {
        if let Some(process) = self.api_server.lock().expect("the lock is not poisoned").take() {
            process.kill();
        }
    }

    /// Starts the API server, or restarts it, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<(), Error> {
        self.stop_api_server();
        let mut command = self.create_command(programs::KUBE_APISERVER).await?;
        command.args([
            &format!("--etcd-servers={}", self.sandbox.etcd_url),
            &format!("--etcd-prefix=/{}", self.spec.name),
            &format!("--secure-port={}", self.address().port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--profiling=false",
            // Nothing would remove a new node's taint, and a pod need not wait for its namespace's ServiceAccount.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            &format!("--egress-selector-config-file={}", egress::CONFIG_FILE),
            // No node has a usable address: the node proxy resolves a host name before it reaches the egress proxy.
            "--kubelet-preferred-address-types=",
        ]);
        if !self.spec.calls_extensions {
            command.args(["--disable-admission-plugins", extensions::WEBHOOK_ADMISSION_PLUGINS]);
            command.args(extensions::API_SERVER_FLAGS);
        }
        if self.spec.audit_log {
            let policy = if self.spec.audit_outcomes { "audit-writes.json" } else { "audit.json" };
            command.args(["--audit-policy-file", policy, "--audit-log-path=audit.log", "--audit-log-maxsize=2000"]);
        }
        let process = Process::spawn(&mut command, self.files.directory.join("kube-apiserver.log"))?;
        let client = self.create_client();
        let namespaces = Api::<Namespace>::all(client.clone());
        let ready = || async {
            let request = http::Request::get("/readyz").body(Vec::new()).expect("a valid request");
            client.request_text(request).await.is_ok()
                && namespaces.get("kube-system").await.is_ok()
                && namespaces.get("default").await.is_ok()
        };
        process.wait_until(ready).await?;
        if !self.spec.calls_extensions {
            extensions::install_policies(&client).await?;
            process.wait_until(|| extensions::are_policies_active(&client)).await?;
        }
        *self.api_server.lock().expect("the lock is not poisoned") = Some(Arc::new(process));
        Ok(())
    }

    async fn create_command(&self, program: programs::Program) -> Result<Command, Error> {
        let mut command = Command::new(program.get_path().await?);
        // An `HTTPS_PROXY` on loopback would pass the egress proxy, and forward requests to any host.
        command.current_dir(&self.files.directory).env("NO_PROXY", "*");
        Ok(command)
    }

    /// Returns the flag that sets `gate`, unless `program` is of a version that lacks the gate and would reject it.
    async fn get_feature_gate_flag(&self, program: programs::Program, gate: &str) -> Result<Option<String>, Error> {
        let mut command = tokio::process::Command::from(self.create_command(program).await?);
        let help = command.arg("--help").output().await.map_err(map_io_error("run", Path::new(program.name)))?;
        let has_gate = String::from_utf8_lossy(&help.stdout).contains(gate);
        Ok(has_gate.then(|| format!("--feature-gates={gate}=true")))
    }

    async fn start_controllers(&mut self) -> Result<(), Error> {
        // Simulated nodes send no heartbeats, to save CPU, so the node lifecycle controller must not run.
        let mut manager_flags =
            vec!["--controllers=*,-nodelifecycle".into(), "--service-account-private-key-file=accounts.key".into()];
        manager_flags
            .extend(self.get_feature_gate_flag(programs::KUBE_CONTROLLER_MANAGER, UNREGISTER_PORTWORX_GATE).await?);
        for (program, flags) in
            [(programs::KUBE_CONTROLLER_MANAGER, manager_flags), (programs::KUBE_SCHEDULER, Vec::new())]
        {
            let mut command = self.create_command(program).await?;
            command.args(flags).args([
                "--kubeconfig=control-plane.kubeconfig",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ]);
            let log = self.files.directory.join(format!("{}.log", program.name));
            self.controllers.push(Process::spawn(&mut command, log)?);
        }
        let accounts = Api::<k8s_openapi::api::core::v1::ServiceAccount>::namespaced(self.create_client(), "default");
        self.controllers[0].wait_until(|| async { accounts.get("default").await.is_ok() }).await?;

        let mut config = self.config.clone();
        config.auth_info.token = Some(self.files.control_plane_token.clone().into());
        let _runtime = crate::BACKGROUND_RUNTIME.enter();
        let client = Client::try_from(config)?;
        let load_balancer = OptionFuture::from(self.spec.assigns_addresses.then(|| load_balancer::run(client.clone())));
        self.kubelet = Some(crate::spawn_in_background(async move {
            futures::join!(kubelet::run(client), load_balancer);
        }));
        Ok(())
    }
}

struct ClusterFiles {
    name: String,
    directory: PathBuf,
    address: SocketAddr,
    admin_token: String,
    control_plane_token: String,
}

impl ClusterFiles {
    fn create(directory: PathBuf, name: &str) -> Result<Self, Error> {
        control_plane::create_private_directory(&directory)?;
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "muster sandbox");
        let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate()?)?;
        let server_key = rcgen::KeyPair::generate()?;
        let accounts_key = rcgen::KeyPair::generate()?;
        let server = rcgen::CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
        let token = |user: &str| hex::encode(Sha256::digest([user.as_bytes(), accounts_key.serialized_der()].concat()));
        let admin_token = token("admin");
        let control_plane_token = token("control-plane");
        let tokens = format!(
            "{admin_token},admin,admin,system:masters\n{control_plane_token},control-plane,control-plane,system:masters\n"
        );
        for (file, text) in [
            ("ca.crt", authority.pem()),
            ("server.crt", server.signed_by(&server_key, &authority)?.pem()),
            ("server.key", server_key.serialize_pem()),
            ("accounts.key", accounts_key.serialize_pem()),
            ("accounts.pub", accounts_key.public_key_pem()),
            ("tokens.csv", tokens),
            ("audit.json", audit::POLICY.into()),
            ("audit-writes.json", audit::WRITES_POLICY.into()),
        ] {
            let path = directory.join(file);
            fs::write(&path, text).map_err(map_io_error("write", &path))?;
        }
        let address = (Ipv4Addr::LOCALHOST, reserve_port()).into();
        let files = Self { name: name.into(), directory, address, admin_token, control_plane_token };
        files.write_kubeconfig(&files.directory.join("kubeconfig"), address, &files.admin_token)?;
        files.write_kubeconfig(
            &files.directory.join("control-plane.kubeconfig"),
            address,
            &files.control_plane_token,
        )?;
        Ok(files)
    }

    fn write_kubeconfig(&self, path: &Path, address: SocketAddr, token: &str) -> Result<(), Error> {
        let name = &self.name;
        let server =
            json!({"server": format!("https://{address}"), "certificate-authority": self.directory.join("ca.crt")});
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        fs::write(path, format!("{kubeconfig:#}\n")).map_err(map_io_error("write", path))
    }
}
