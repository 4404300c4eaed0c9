//! The HTTP CONNECT proxy through which an API server opens every connection except those to etcd.
//!
//! Webhooks, APIServices and the `proxy` subresources name arbitrary hosts. With an egress selector, the API server
//! passes the unresolved host to this proxy, which connects only to loopback addresses and resolves no name.

use std::{
    collections::BTreeSet,
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixListener, UnixStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, map_io_error};

/// The API server's `--egress-selector-config-file`, relative to its working directory.
pub const CONFIG_FILE: &str = "egress.json";
const SOCKET_FILE: &str = "egress.sock";
const MAX_HEADER_BYTES: u64 = 8 << 10;

type BlockedDestinations = Arc<Mutex<BTreeSet<String>>>;

/// A running proxy, which stops on drop.
pub struct EgressProxy {
    blocked_destinations: BlockedDestinations,
    _accept_task: AbortOnDropHandle<()>,
}

impl EgressProxy {
    /// Creates the socket and [`CONFIG_FILE`] in `directory`, the API server's working directory.
    pub fn start(directory: &Path) -> Result<Self, Error> {
        let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": SOCKET_FILE}}});
        // `cluster` covers Services, pods and nodes; `controlplane` covers webhooks that have a URL.
        let selections = ["cluster", "controlplane"].map(|name| json!({"name": name, "connection": connection}));
        let config = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": selections,
        });
        let config_path = directory.join(CONFIG_FILE);
        std::fs::write(&config_path, config.to_string()).map_err(map_io_error("write", &config_path))?;

        let listener = bind_socket(directory).map_err(map_io_error("listen on", &directory.join(SOCKET_FILE)))?;
        let blocked_destinations = BlockedDestinations::default();
        let accept_task = crate::spawn_in_background(accept_connections(listener, blocked_destinations.clone()));
        Ok(Self { blocked_destinations, _accept_task: accept_task })
    }

    /// Returns each `host:port` that the proxy has rejected.
    pub fn get_blocked_destinations(&self) -> BTreeSet<String> {
        self.blocked_destinations.lock().expect("the lock is not poisoned").clone()
    }
}

/// Binds through a temporary symlink, because `directory` may exceed the limit of about 100 bytes on a socket's path.
fn bind_socket(directory: &Path) -> io::Result<UnixListener> {
    let temporary_directory = tempfile::tempdir()?;
    let symlink = temporary_directory.path().join("link");
    std::os::unix::fs::symlink(directory, &symlink)?;
    // A cluster that ran in this directory before leaves its socket file.
    _ = std::fs::remove_file(directory.join(SOCKET_FILE));
    let _runtime = crate::BACKGROUND_RUNTIME.enter();
    UnixListener::bind(symlink.join(SOCKET_FILE))
}

async fn accept_connections(listener: UnixListener, blocked_destinations: BlockedDestinations) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => _ = tokio::spawn(handle_connection(client, blocked_destinations.clone())),
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn handle_connection(client: UnixStream, blocked_destinations: BlockedDestinations) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let destination = read_destination(&mut client).await?;
    let Some(address) = parse_loopback_address(&destination) else {
        blocked_destinations.lock().expect("the lock is not poisoned").insert(destination);
        return client.write_all(b"HTTP/1.1 403 The sandbox connects only to loopback addresses\r\n\r\n").await;
    };
    match TcpStream::connect(address).await {
        Ok(mut server) => {
            server.set_nodelay(true)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
        Err(error) => client.write_all(format!("HTTP/1.1 502 {}\r\n\r\n", error.kind()).as_bytes()).await,
    }
}

/// Consumes the header of a request `CONNECT host:port HTTP/1.1`, and returns `host:port`.
async fn read_destination(client: &mut BufReader<UnixStream>) -> io::Result<String> {
    let mut lines = client.take(MAX_HEADER_BYTES).lines();
    let request_line = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    let destination = request_line.strip_prefix("CONNECT ").and_then(|rest| rest.strip_suffix(" HTTP/1.1"));
    destination.map(String::from).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse_loopback_address(destination: &str) -> Option<SocketAddr> {
    match destination.strip_prefix("localhost:") {
        Some(port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        None => destination.parse().ok().filter(|address: &SocketAddr| address.ip().is_loopback()),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_loopback_address;

    #[test]
    fn only_loopback_literals_and_localhost_are_allowed() {
        for destination in ["127.0.0.1:443", "127.8.0.1:1", "[::1]:443", "localhost:8443"] {
            assert!(parse_loopback_address(destination).is_some(), "{destination}");
        }
        let names = ["webhook.invalid:443", "localhost.invalid:443", "127.0.0.1.invalid:443", "localhost:x", ""];
        for destination in names.into_iter().chain(["192.0.2.1:443", "0.0.0.0:443", "[2001:db8::1]:443"]) {
            assert_eq!(parse_loopback_address(destination), None, "{destination}");
        }
    }
}
