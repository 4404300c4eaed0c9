//! Keeps the number of connections within the file descriptor limit, without ever refusing a new one.
//!
//! A connection is busy while an agent has a request open on it, which the rate limiter bounds. All other connections
//! are idle. When there are too many, the one that has been idle for the longest time is closed.

use std::{
    collections::BTreeMap,
    future::{Ready, ready},
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use axum::{Extension, middleware::AddExtension};
use axum_server::accept::Accept;
use futures::task::AtomicWaker;
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, Join, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tower::Layer;

const MAX_IDLE_CONNECTIONS: u64 = 10_000;

/// Accepts TCP connections, and evicts idle ones.
#[derive(Clone)]
pub struct ConnectionTracker(Arc<Mutex<IdleQueue>>);

struct IdleQueue {
    capacity: usize,
    /// In the order in which they became idle.
    queue: BTreeMap<u64, Weak<Connection>>,
    last_position: u64,
}

/// The state of one connection, which each of its requests has as an extension.
pub struct Connection {
    tracker: ConnectionTracker,
    /// Changed only while `tracker` is locked.
    state: Mutex<State>,
    reader_waker: AtomicWaker,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle { position: u64 },
    Busy { requests: usize },
    Closed,
}

/// Protects a connection from eviction until it is dropped.
pub struct BusyGuard(Arc<Connection>);

impl ConnectionTracker {
    /// Allows idle connections to use at most half of the process's file descriptors.
    pub fn from_file_limit() -> Self {
        let capacity = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(MAX_IDLE_CONNECTIONS, |(file_limit, _)| MAX_IDLE_CONNECTIONS.min(file_limit / 2));
        Self(Arc::new(Mutex::new(IdleQueue { capacity: capacity as usize, queue: BTreeMap::new(), last_position: 0 })))
    }
}

impl IdleQueue {
    fn push(&mut self, connection: &Arc<Connection>) -> State {
        if self.queue.len() >= self.capacity
            && let Some(oldest) = self.queue.pop_first().and_then(|(_, oldest)| oldest.upgrade())
        {
            *oldest.state.lock() = State::Closed;
            oldest.reader_waker.wake();
        }
        self.last_position += 1;
        self.queue.insert(self.last_position, Arc::downgrade(connection));
        State::Idle { position: self.last_position }
    }
}

impl Connection {
    fn update_state(&self, transition: impl FnOnce(State, &mut IdleQueue) -> State) {
        let mut idle = self.tracker.0.lock();
        let previous = *self.state.lock();
        if let State::Idle { position } = previous {
            idle.queue.remove(&position);
        }
        let state = transition(previous, &mut idle);
        *self.state.lock() = state;
    }

    /// Marks the connection as busy until the guard is dropped.
    pub fn mark_busy(self: &Arc<Self>) -> BusyGuard {
        self.update_state(|state, _| match state {
            State::Idle { .. } => State::Busy { requests: 1 },
            State::Busy { requests } => State::Busy { requests: requests + 1 },
            State::Closed => State::Closed,
        });
        BusyGuard(self.clone())
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.update_state(|state, idle| match state {
            State::Busy { requests: 1 } => idle.push(&self.0),
            State::Busy { requests } => State::Busy { requests: requests - 1 },
            _ => State::Closed,
        });
    }
}

/// The read half of a connection. It fails after an eviction, which makes the server drop the connection.
pub struct EvictableReader(OwnedReadHalf, Arc<Connection>);

impl AsyncRead for EvictableReader {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.1.reader_waker.register(context.waker());
        if *self.1.state.lock() == State::Closed {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Drop for EvictableReader {
    fn drop(&mut self) {
        self.1.update_state(|_, _| State::Closed);
    }
}

impl<S> Accept<TcpStream, S> for ConnectionTracker {
    type Stream = Join<EvictableReader, OwnedWriteHalf>;
    type Service = AddExtension<S, Arc<Connection>>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        ready(stream.set_nodelay(true).map(|()| {
            let state = Mutex::new(State::Closed);
            let connection = Arc::new(Connection { tracker: self.clone(), state, reader_waker: AtomicWaker::new() });
            connection.update_state(|_, idle| idle.push(&connection));
            let (reader, writer) = stream.into_split();
            (tokio::io::join(EvictableReader(reader, connection.clone()), writer), Extension(connection).layer(service))
        }))
    }
}
