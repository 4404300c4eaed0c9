//! A TCP proxy that can cut, delay or drop traffic.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use crate::Error;

/// How a [`Proxy`] treats traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// Forwards it.
    Open,
    /// Closes every connection, and each new one.
    Cut,
    /// Delays each read by this long.
    Delayed(Duration),
    /// Reads bytes and delivers none. A connection that has lost bytes is closed when the state changes.
    Blackholed,
}

/// Forwards a loopback port to `target` until dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    link: watch::Sender<LinkState>,
    target: watch::Sender<SocketAddr>,
    _accept_task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Listens on an ephemeral loopback port.
    pub fn start(target: SocketAddr) -> Result<Self, Error> {
        let listen = || {
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            let _runtime = crate::BACKGROUND_RUNTIME.enter();
            Ok((listener.local_addr()?, TcpListener::from_std(listener)?))
        };
        let (address, listener) = listen().map_err(|source| Error::Io { action: "start a proxy".into(), source })?;
        let (link, state) = watch::channel(LinkState::Open);
        let (target, current_target) = watch::channel(target);
        let accept_task = crate::spawn_in_background(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        _ = tokio::spawn(forward_connection(client, current_target.clone(), state.clone()))
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(Self { address, link, target, _accept_task: accept_task })
    }

    /// Returns the address on which the proxy listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sets the state of all current and future connections.
    pub fn set_state(&self, link: LinkState) {
        self.link.send_replace(link);
    }

    /// Forwards new connections to `target`, and closes those to any other address.
    pub fn set_target(&self, target: SocketAddr) {
        self.target.send_replace(target);
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.set_state(LinkState::Cut);
    }

    /// Forwards traffic again.
    pub fn restore(&self) {
        self.set_state(LinkState::Open);
    }
}

async fn forward_connection(
    mut client: TcpStream,
    mut current_target: watch::Receiver<SocketAddr>,
    mut state: watch::Receiver<LinkState>,
) {
    let target = *current_target.borrow();
    let link = state.clone();
    let copy = async {
        let mut server = TcpStream::connect(target).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(copy_stream(from_client, to_server, link.clone()), copy_stream(from_server, to_client, link))
    };
    tokio::select! {
        biased;
        _ = state.wait_for(|link| *link == LinkState::Cut) => {}
        _ = current_target.wait_for(|address| *address != target) => {}
        _ = copy => {}
    }
}

async fn copy_stream(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut state: watch::Receiver<LinkState>,
) -> std::io::Result<()> {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let link = *state.borrow();
        match link {
            _ if length == 0 => return to.shutdown().await,
            LinkState::Delayed(delay) => tokio::time::sleep(delay).await,
            LinkState::Blackholed => {
                _ = state.wait_for(|link| *link != LinkState::Blackholed).await;
                return Err(std::io::ErrorKind::ConnectionReset.into());
            }
            LinkState::Open | LinkState::Cut => {}
        }
        to.write_all(&buffer[..length]).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn is_echoed(stream: &mut TcpStream) -> bool {
        stream.write_u8(7).await.is_ok() && stream.read_u8().await.is_ok_and(|byte| byte == 7)
    }

    #[tokio::test]
    async fn a_cut_closes_existing_and_new_connections_until_restored() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Proxy::start(server.local_addr().unwrap()).unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = server.accept().await {
                let (mut from, mut to) = stream.into_split();
                tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
            }
        });
        let connect = async || TcpStream::connect(proxy.address()).await.unwrap();
        let mut old = connect().await;
        assert!(is_echoed(&mut old).await);
        proxy.cut();
        assert!(!is_echoed(&mut old).await && !is_echoed(&mut connect().await).await);
        proxy.restore();
        assert!(is_echoed(&mut connect().await).await);
    }
}
