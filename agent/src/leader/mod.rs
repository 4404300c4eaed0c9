//! Leader election: runs a term whenever this replica holds the cluster's Lease.

mod term;

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    error::Error,
    kubernetes::{ApiClient, ApiError, lease::LeaderElector},
    options::Options,
    telemetry::metrics::Metrics,
};

/// Alternates between standing by and leading, until `stop` is cancelled or a term fails.
pub async fn run_election_loop(options: Options, stop: CancellationToken) -> Result<(), Error> {
    muster_protocol::client::Client::parse_address(&options.hub).map_err(Error::Join)?;
    muster_protocol::install_tls_provider();
    let api = create_api_client(&options).await?;
    let metrics = Metrics::new();
    let (holder_identity, _server) = start_metrics_server(options.listen, &metrics).await?;
    let mut elector = LeaderElector::new(api, &options.state_namespace, &holder_identity, options.lease_duration);
    loop {
        let acquiring = elector.acquire(|| metrics.ready.set(1));
        let Some(mut lease) = stop.run_until_cancelled(acquiring).await else { return Ok(()) };
        tracing::info!("this agent has acquired the Lease, and is the leader");
        metrics.active.set(1);
        let (api_error_sender, api_error) = watch::channel(None);
        let api = lease.create_client();
        let record_renewal = |result: Result<(), &ApiError>| {
            let message = result.err().map(ToString::to_string);
            api_error_sender.send_if_modified(|current| std::mem::replace(current, message) != *current);
        };
        tokio::select! {
            biased;
            cause = lease.renew_until_lost(record_renewal) => tracing::warn!("this agent has stopped writing: {cause}"),
            result = term::run_term(&options, api, &metrics, api_error, &stop) => {
                lease.release().await;
                return result;
            }
        }
        metrics.reset_for_standby();
    }
}

async fn create_api_client(options: &Options) -> Result<ApiClient, Error> {
    let mut config = kube::Config::infer().await.map_err(|error| Error::Kubeconfig(error.into()))?;
    // The client's own retries would hide an outage for minutes.
    config.default_retry = false;
    config.disable_compression = true;
    let user_agent = format!("muster/{} ({})", env!("CARGO_PKG_VERSION"), options.state_namespace);
    if let Ok(user_agent) = user_agent.parse() {
        config.headers.push((http::header::USER_AGENT, user_agent));
    }
    Ok(ApiClient::new(kube::Client::try_from(config).map_err(|error| Error::Kubeconfig(error.into()))?))
}

/// Serves metrics and probes on `address`, if any. Also returns the Lease holder identity, which is unique among
/// running agents. With an `address`, it is the same after a restart.
async fn start_metrics_server(
    address: Option<SocketAddr>,
    metrics: &Arc<Metrics>,
) -> Result<(String, Option<AbortOnDropHandle<()>>), Error> {
    let hostname = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let Some(address) = address else {
        return Ok((format!("{hostname}_{}", &muster_protocol::generate_secret()[..8]), None));
    };
    let to_listen_error = |cause| Error::Listen { address, cause };
    let listener = tokio::net::TcpListener::bind(address).await.map_err(to_listen_error)?;
    let holder_identity = format!("{hostname}_{}", listener.local_addr().map_err(to_listen_error)?);
    let server = axum::serve(listener, metrics.clone().into_router());
    Ok((holder_identity, Some(AbortOnDropHandle::new(tokio::spawn(async { drop(server.await) })))))
}
