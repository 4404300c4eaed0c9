//! The byte streams over which a host's `git-upload-pack` is reached.

mod bridge;
pub mod http;
mod known_hosts;
pub mod ssh;
mod stream;

use std::{
    io::{self, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

pub use bridge::Bridge;
use muster_protocol::client::format_error_chain;
pub use stream::Stream;

use super::address::HostedAddress;
use crate::error::{FetchError, FetchErrorKind};

const CREDENTIALS_REJECTED: &str = "the host does not accept the credentials";

/// Reads the host's responses. The first is its advertisement, which needs no request.
pub trait Transport: Read + Send {
    fn send_request(&mut self, request: Vec<u8>) -> Result<(), FetchError>;

    /// Whether each request has a response of its own, as over HTTP.
    fn is_stateless(&self) -> bool {
        false
    }

    /// Returns what the host wrote besides its response, once that has ended.
    fn read_error_output(&mut self) -> String {
        String::new()
    }

    /// Returns the password that was sent, which the host could repeat in a message.
    fn get_password(&self) -> Option<&str> {
        None
    }
}

/// `symptom` stands between "the host" and the flag's name.
fn create_timeout_error(symptom: &str) -> FetchError {
    FetchError::new(FetchErrorKind::Unavailable, format!("timed out: the host {symptom} --git-timeout"))
}

/// Converts `error`, which may wrap a [`FetchError`].
pub fn to_network_error(error: io::Error) -> FetchError {
    match error.downcast::<FetchError>() {
        Ok(error) => error,
        Err(error) if matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock) => {
            create_timeout_error("sent nothing for longer than")
        }
        Err(error) => FetchError::new(FetchErrorKind::Unavailable, format_error_chain(&error)),
    }
}

fn connect_socket(address: &HostedAddress, timeout: Duration) -> Result<TcpStream, FetchError> {
    let connect = || {
        let mut last_error = io::Error::other("the name has no address");
        for socket_address in (address.host.as_str(), address.port).to_socket_addrs()? {
            match TcpStream::connect_timeout(&socket_address, timeout) {
                Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    };
    connect().map_err(|error| to_network_error(error).with_context(format!("cannot connect to {}", address.host)))
}

/// Connects to a Git daemon, for `git://`.
pub fn connect_daemon(address: &HostedAddress, timeout: Duration) -> Result<TcpStream, FetchError> {
    let mut socket = connect_socket(address, timeout)?;
    socket.set_read_timeout(Some(timeout)).and(socket.set_write_timeout(Some(timeout))).map_err(to_network_error)?;
    let request = format!("git-upload-pack {}\0host={}\0", address.path, address.host);
    socket.send_request(format!("{:04x}{request}", request.len() + 4).into_bytes())?;
    Ok(socket)
}

impl Transport for TcpStream {
    fn send_request(&mut self, request: Vec<u8>) -> Result<(), FetchError> {
        self.write_all(&request).map_err(to_network_error)
    }
}
