//! One hub process. It is a standby until it acquires the lease, and then the leader for one term. Only the database
//! and the Git mirror outlive a term, so a restart, a takeover and a restore all take the same path.

pub mod backup;
mod election;
mod error;
mod reload;
mod supervisor;
mod term;
mod tls;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use error::Error;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use supervisor::Supervisor;
use tls::Certificates;
use tokio_util::sync::CancellationToken;

use crate::{
    auth::AdminFile,
    config::{Options, state_directory::StateDirectory},
    http,
    http::gateway::Gateway,
    integrations::dns,
    keys::{KeyFile, Keys},
    sequence_log::SequenceLog,
    source::{
        HeadError, Poller, Source as _,
        git::{Commit, GitSource},
    },
    store,
    store::Store,
};

/// The lease under which a new database is initialized.
const INITIALIZATION_LEASE: Duration = Duration::from_secs(10);

/// What a hub process holds across terms.
struct Replica {
    options: Options,
    state_directory: StateDirectory,
    /// Where other replicas reach this one.
    address: SocketAddr,
    /// The hub's public URL.
    url: String,
    keys: Keys,
    certificates: Arc<Certificates>,
    store: Store,
    source: GitSource,
    builder: Arc<muster_source::Builder>,
    gateway: Arc<Gateway>,
    supervisor: Supervisor,
}

/// Runs a hub until `shutdown` is cancelled.
pub async fn run(mut options: Options, shutdown: CancellationToken) -> Result<(), Error> {
    muster_protocol::install_tls_provider();
    raise_file_limit();
    if options.url.as_ref().is_some_and(|url| url.scheme() != "https") {
        return Err(Error::InsecureUrl);
    }
    let state_directory = StateDirectory::open(&options.storage.state)?;
    let builder = options.create_builder();
    let source = GitSource::open(&options, &state_directory, builder.clone())?;
    options.repo = source.id().to_string();
    let store = Store::open(&options.storage.state, options.storage.database.as_deref()).await?;
    let keys = load_or_generate_keys(&options, &state_directory, &store).await?;

    let listener = http::bind_listener(options.listen).map_err(Error::with_listen_address(options.listen))?;
    let bound = listener.local_addr().map_err(Error::with_listen_address(options.listen))?;
    let address = SocketAddr::new(options.network.advertise.unwrap_or(bound.ip()), bound.port());
    if store.is_shared && address.ip().is_unspecified() {
        return Err(Error::MissingAdvertiseAddress);
    }
    let certificates = Certificates::new(&keys, &options, bound)?;
    let tls = if options.network.plain_http { None } else { Some(certificates.clone().build_server_config()?) };
    let gateway = Gateway::new(keys.clone(), options.network.proxy_hops);
    let supervisor = Supervisor::new(shutdown.clone());
    let url = options.get_public_url(bound);
    let replica = Replica {
        options,
        state_directory,
        address,
        url,
        keys,
        certificates,
        store,
        source,
        builder,
        gateway,
        supervisor,
    };
    replica.spawn_auxiliary_servers(&shutdown).await?;
    replica.refresh_admin_file()?;

    tracing::info!(url = replica.url, repo = replica.options.repo, "the hub is listening");
    let server = http::serve(replica.gateway.clone().build_router(), listener, tls, shutdown.clone());
    tokio::try_join!(
        async { server.await.map_err(Error::with_listen_address(bound)) },
        replica.run_elections(&shutdown),
        async { Ok(shutdown.run_until_cancelled(replica.reload_files_periodically()).await) },
    )?;
    replica.supervisor.get_panicked_worker().map_or(Ok(()), |name| Err(Error::Panicked(name)))
}

/// Each agent holds a connection, and the usual soft limit is 1,024 file descriptors.
fn raise_file_limit() {
    if let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);
    }
}

async fn load_or_generate_keys(
    options: &Options,
    state_directory: &StateDirectory,
    store: &Store,
) -> Result<Keys, Error> {
    let path = options.storage.get_keys_path();
    if options.storage.keys_file.is_none() && !path.exists() {
        // Keys without a database are evidence of data loss, so the database is initialized first.
        initialize_database(store).await?;
        KeyFile::generate()?.write(&path)?;
    }
    let keys = Keys::load(options)?;
    let generated_path = state_directory.get_path(KeyFile::NAME);
    if KeyFile::read(&generated_path).is_ok_and(|generated| generated.id() != keys.get_ring().file.id()) {
        return Err(Error::KeysFileMismatch(generated_path));
    }
    Ok(keys)
}

/// Marks a database that no hub has used as new, so that it is not mistaken for a lost one.
async fn initialize_database(store: &Store) -> Result<(), store::Error> {
    let lease = store.read_lease().await?;
    if lease.hub_id.is_empty()
        && let Some(term) = store.acquire_lease(&lease, "", "", INITIALIZATION_LEASE).await?
    {
        SequenceLog::load(&store.with_term(term.clone()).await?, false).await?;
        store.release_lease(&term).await?;
    }
    Ok(())
}

impl Replica {
    /// Starts the metrics server and the DNS server, which run on standbys too.
    async fn spawn_auxiliary_servers(&self, shutdown: &CancellationToken) -> Result<(), Error> {
        if let Some(address) = self.options.network.metrics_listen {
            let listener = http::bind_listener(address).map_err(Error::with_listen_address(address))?;
            let server = http::serve(self.gateway.clone().build_monitoring_router(), listener, None, shutdown.clone());
            self.supervisor.spawn_task("metrics server", shutdown, server);
        }
        if let Some(address) = self.options.dns.dns_listen {
            let server = dns::server::start(address, self.store.clone()).await;
            self.supervisor.spawn_task("DNS server", shutdown, server.map_err(Error::with_listen_address(address))?);
        }
        Ok(())
    }

    /// Polls the source on its own thread until `stop` is cancelled.
    fn spawn_poller(
        &self,
        stop: CancellationToken,
        on_poll: impl Fn(Result<Commit, HeadError<Commit>>) + Send + 'static,
    ) {
        let poller = Poller::new(self.source.clone(), self.options.poll);
        self.supervisor.spawn_thread("Git poller", move || poller.run(&stop, on_poll));
    }

    fn get_admin_file(&self) -> AdminFile<'_> {
        AdminFile { directory: &self.state_directory, keys: &self.keys, hub_url: &self.url }
    }

    fn refresh_admin_file(&self) -> Result<(), Error> {
        Ok(self.get_admin_file().refresh(self.options.storage.keys_file.is_some())?)
    }
}
