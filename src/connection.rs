//! The client configuration for a hub, and paginated requests.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use muster_protocol::{
    api::{Config, Filter, Page},
    client::{self, Client},
};
use serde::de::DeserializeOwned;

/// The flag that selects the hub.
#[derive(clap::Args)]
pub struct Connection {
    /// File with the hub's URL and a token, such as admin.yaml in its state directory [default: from `muster login`]
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Returns the path of the configuration that `muster login` writes.
pub fn get_login_path() -> Option<PathBuf> {
    let directory = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|directory| directory.is_absolute());
    Some(directory.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("muster/config.yaml"))
}

impl Connection {
    /// Reads the file of `--config`, or else the one that `muster login` wrote.
    pub fn read_config(&self) -> anyhow::Result<Config> {
        let path = self.config.clone().or_else(|| get_login_path().filter(|path| path.exists()));
        let path =
            path.context("no hub is configured; run `muster login URL`, or set MUSTER_CONFIG to the hub's admin.yaml")?;
        let read = || anyhow::Ok(Config::parse(&std::fs::read_to_string(&path)?)?);
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Creates an authenticated client for the configured hub.
    pub fn create_client(&self) -> anyhow::Result<Client> {
        let config = self.read_config()?;
        Ok(Client::new(&config.hub, config.ca.as_deref(), Some(&config.token))?)
    }
}

/// The flags that filter by cluster and namespace.
#[derive(clap::Args)]
pub struct FilterArguments {
    /// Only this cluster
    #[arg(long)]
    cluster: Option<String>,
    /// Only clusters with these labels, such as env=prod,region!=eu
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// Only objects in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

impl FilterArguments {
    /// Converts the flags to an API filter.
    pub fn to_filter(&self) -> Filter {
        let cluster = self.cluster.clone();
        let selector = self.selector.clone();
        let namespace = self.namespace.clone();
        Filter { cluster, selector, namespace, ..Filter::default() }
    }
}

/// Returns whether a retry can succeed, as during a restart of the hub.
pub fn is_transient(error: &client::Error) -> bool {
    match error {
        client::Error::Rejected { status, .. } => status.is_server_error() || status.as_u16() == 429,
        other => matches!(other, client::Error::Unreachable(_)),
    }
}

/// Fetches every page of the list at `path`, up to `filter.limit` items.
pub async fn fetch_all_pages<T: DeserializeOwned>(
    hub: &Client,
    path: &str,
    mut filter: Filter,
) -> Result<Vec<T>, client::Error> {
    let mut items = Vec::new();
    while filter.limit != Some(0) {
        let page: Page<T> = hub.get(path, &filter).await?;
        filter.limit = filter.limit.map(|limit| limit.saturating_sub(page.items.len() as u32));
        filter.after = page.next;
        items.extend(page.items);
        if filter.after.is_none() {
            break;
        }
    }
    Ok(items)
}

/// Rounds `duration` up to the whole seconds that the API takes, saturating at `u32::MAX`.
pub fn to_whole_seconds(duration: Duration) -> u32 {
    duration.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX)
}
