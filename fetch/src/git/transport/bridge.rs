//! Plugs a [`Stream`] into libgit2 as a smart subtransport, under a private URL scheme.

use std::{
    cell::Cell,
    io::{self, Cursor, Read, Take, Write},
    sync::{Arc, Once},
};

use git2::transport::{Service, SmartSubtransport, SmartSubtransportStream, Transport};
use parking_lot::Mutex;

use super::{Stream, to_network_error};
use crate::error::FetchError;

const SCHEME: &str = "muster";
/// libgit2 moves the rest of its buffer after each line, so it parses small reads faster.
const MAX_REPLAY_READ_BYTES: u64 = 2048;

thread_local! {
    /// The argument of the transport factory, which libgit2 calls on the thread that connects.
    static NEXT_BRIDGE: Cell<Option<Bridge>> = const { Cell::new(None) };
}

pub struct BridgeState {
    advertisement: Cursor<Vec<u8>>,
    /// Without it, requests are discarded.
    pub stream: Option<Take<Stream>>,
    /// The error of `stream`, of which libgit2 would keep only the text.
    pub error: Option<FetchError>,
}

/// Replays a recorded advertisement to libgit2, and then forwards its requests to the host.
#[derive(Clone)]
pub struct Bridge {
    pub state: Arc<Mutex<BridgeState>>,
    is_stateless: bool,
}

impl Bridge {
    pub fn new(advertisement: Vec<u8>, is_stateless: bool, stream: Option<Take<Stream>>) -> Self {
        let state = BridgeState { advertisement: Cursor::new(advertisement), stream, error: None };
        Self { state: Arc::new(state.into()), is_stateless }
    }

    /// Creates a remote, which is detached if there is no `repository`. Its next connection uses this bridge.
    pub fn create_remote<'a>(&self, repository: Option<&'a git2::Repository>) -> Result<git2::Remote<'a>, git2::Error> {
        static REGISTRATION: Once = Once::new();
        #[expect(unsafe_code, reason = "every remote is created below, so no transport is created concurrently")]
        REGISTRATION.call_once(|| unsafe {
            git2::transport::register(SCHEME, |remote| {
                let bridge = NEXT_BRIDGE.take().ok_or_else(|| git2::Error::from_str("the remote has no bridge"))?;
                Transport::smart(remote, bridge.is_stateless, bridge)
            })
            .expect("the scheme is registered once");
        });
        let url = format!("{SCHEME}://host");
        let remote = match repository {
            Some(repository) => repository.remote_anonymous(&url)?,
            None => git2::Remote::create_detached(url)?,
        };
        NEXT_BRIDGE.set(Some(self.clone()));
        Ok(remote)
    }

    fn use_stream(&self, operation: impl FnOnce(&mut Take<Stream>) -> Result<usize, FetchError>) -> io::Result<usize> {
        let state = &mut *self.state.lock();
        state.stream.as_mut().map_or(Ok(0), operation).map_err(|error| {
            state.error = Some(error);
            io::ErrorKind::Other.into()
        })
    }
}

impl SmartSubtransport for Bridge {
    fn action(&self, _url: &str, _service: Service) -> Result<Box<dyn SmartSubtransportStream>, git2::Error> {
        Ok(Box::new(self.clone()))
    }

    fn close(&self) -> Result<(), git2::Error> {
        Ok(())
    }
}

impl Read for Bridge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = Read::take(&mut self.state.lock().advertisement, MAX_REPLAY_READ_BYTES).read(buffer)?;
        if length > 0 { Ok(length) } else { self.use_stream(|stream| stream.read(buffer).map_err(to_network_error)) }
    }
}

impl Write for Bridge {
    /// libgit2 writes each request in one call.
    fn write(&mut self, request: &[u8]) -> io::Result<usize> {
        self.state.lock().advertisement = Cursor::default();
        self.use_stream(|stream| stream.get_mut().transport.send_request(request.into()).map(|()| 0))?;
        Ok(request.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
