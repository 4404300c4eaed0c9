//! Runs `git-upload-pack` over SSH. A handshake costs more than all the rest of a poll, so sessions are reused by the
//! URLs that have the same host, user, key and known hosts.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use muster_object::Digest;
use parking_lot::Mutex;
use ssh2::{Channel, ErrorCode, MethodType, Session};

use super::{CREDENTIALS_REJECTED, Transport, connect_socket, known_hosts::HostKeys, to_network_error};
use crate::{
    error::{FetchError, FetchErrorKind},
    git::host::Host,
    text_file::read_text,
};

const MAX_IDLE_SESSIONS: usize = 128;
/// Limits how long a key that the host has removed keeps working.
const MAX_SESSION_AGE: Duration = Duration::from_secs(600);
/// A firewall can drop an idle session without notice.
const IDLE_SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_OUTPUT_BYTES: u64 = 4096;
/// The keys in `~/.ssh` that OpenSSH tries.
const DEFAULT_KEY_FILES: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];
/// libssh2's `AUTHENTICATION_FAILED` and `PUBLICKEY_UNVERIFIED`.
const REJECTION_CODES: [ErrorCode; 2] = [ErrorCode::Session(-18), ErrorCode::Session(-19)];

static IDLE_SESSIONS: Mutex<Vec<AuthenticatedSession>> = Mutex::new(Vec::new());

struct AuthenticatedSession {
    /// The digest of all that decides whether a session can be opened.
    settings: Digest,
    opened_at: Instant,
    session: Session,
    socket: Arc<TcpStream>,
}

impl Drop for AuthenticatedSession {
    /// Keeps libssh2 from waiting for the host when it frees the session.
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn to_fetch_error(error: ssh2::Error) -> FetchError {
    to_network_error(error.into())
}

fn to_milliseconds(timeout: Duration) -> u32 {
    timeout.as_millis().try_into().unwrap_or(u32::MAX).max(1)
}

fn get_user_file(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".ssh").join(name)
}

/// The settings of a session, with the content of their files.
struct Login<'a> {
    host: &'a Host,
    username: &'a str,
    key: Option<String>,
    known_hosts: String,
    uses_agent: bool,
    uses_default_keys: bool,
}

impl<'a> Login<'a> {
    fn read(host: &'a Host, uses_ambient_credentials: bool) -> Result<Self, FetchError> {
        let credentials = &host.credentials;
        Ok(Self {
            host,
            username: credentials.username.as_deref().or(host.address.username.as_deref()).unwrap_or("git"),
            key: credentials.ssh_key_file.as_deref().map(read_text).transpose()?.map(|key| key + "\n"),
            known_hosts: match &credentials.known_hosts_file {
                Some(path) => read_text(path)?,
                None => read_text(&get_user_file("known_hosts")).unwrap_or_default(),
            },
            uses_agent: uses_ambient_credentials || credentials.is_fleet,
            uses_default_keys: uses_ambient_credentials,
        })
    }

    fn compute_digest(&self) -> Digest {
        let address = &self.host.address;
        let options = format!("{} {} {}", address.port, self.uses_agent, self.uses_default_keys);
        let key = self.key.as_deref().unwrap_or_default();
        Digest::hash_parts([address.host.as_str(), &options, self.username, key, &self.known_hosts])
    }

    fn open_session(&self) -> Result<AuthenticatedSession, FetchError> {
        let Host { address, credentials, timeout, .. } = self.host;
        let socket = Arc::new(connect_socket(address, *timeout)?);
        let session = Session::new().map_err(to_fetch_error)?;
        let mut opened =
            AuthenticatedSession { settings: self.compute_digest(), opened_at: Instant::now(), session, socket };
        let session = &mut opened.session;
        session.set_tcp_stream(opened.socket.clone());
        session.set_timeout(to_milliseconds(*timeout));
        let host_keys = HostKeys::parse(session, &self.known_hosts, address).map_err(to_fetch_error)?;
        let algorithms = host_keys.format_algorithms();
        let create_host_key_error = |reason: &str| {
            let setting = credentials.format_setting("--git-known-hosts-file", "knownHostsFile");
            FetchError::new(FetchErrorKind::Misconfigured, format!("{reason}; list the host's key in {setting}"))
        };
        if algorithms.is_empty() {
            return Err(create_host_key_error("the SSH host is unknown"));
        }
        session.method_pref(MethodType::HostKey, &algorithms).map_err(to_fetch_error)?;
        session.handshake().map_err(|error| match error.code() {
            // `KEX_FAILURE`: no algorithm is common.
            ErrorCode::Session(-5) => create_host_key_error(error.message()),
            _ => to_fetch_error(error),
        })?;
        if !session.host_key().is_some_and(|(key, _)| host_keys.contains(key)) {
            return Err(create_host_key_error("the SSH host's key is not the known one"));
        }
        self.authenticate(session)?;
        Ok(opened)
    }

    fn authenticate(&self, session: &Session) -> Result<(), FetchError> {
        let setting = self.host.credentials.format_setting("--git-ssh-key-file", "sshKeyFile");
        let reject = |message: String| Err(FetchError::new(FetchErrorKind::Unauthorized, message));
        if let Some(key) = &self.key {
            return match session.userauth_pubkey_memory(self.username, None, key, None) {
                Ok(()) => Ok(()),
                Err(error) if REJECTION_CODES.contains(&error.code()) => reject(CREDENTIALS_REJECTED.into()),
                // `FILE`, or an unspecified error from OpenSSL's parser.
                Err(error) if matches!(error.code(), ErrorCode::Session(-16 | -1)) => {
                    let message = format!("{setting} is not a private key without a passphrase");
                    Err(FetchError::new(FetchErrorKind::Misconfigured, message))
                }
                Err(error) => Err(to_fetch_error(error)),
            };
        }
        if !self.uses_agent {
            return reject(format!("the host requires a key; set {setting}"));
        }
        let try_agent = || {
            let mut agent = session.agent()?;
            agent.connect()?;
            agent.list_identities()?;
            Ok::<_, ssh2::Error>(agent.identities()?.iter().any(|key| agent.userauth(self.username, key).is_ok()))
        };
        let try_key_file = |name: &&str| {
            let path = get_user_file(name);
            path.exists() && session.userauth_pubkey_file(self.username, None, &path, None).is_ok()
        };
        if try_agent().unwrap_or(false) || (self.uses_default_keys && DEFAULT_KEY_FILES.iter().any(try_key_file)) {
            return Ok(());
        }
        reject(format!("ssh-agent has no key that the host accepts; set {setting}"))
    }
}

fn take_idle_session(settings: Digest) -> Option<AuthenticatedSession> {
    let mut sessions = IDLE_SESSIONS.lock();
    sessions.retain(|session| session.opened_at.elapsed() < MAX_SESSION_AGE);
    let index = sessions.iter().position(|session| session.settings == settings)?;
    Some(sessions.swap_remove(index))
}

/// One run of `git-upload-pack`.
pub struct SshTransport {
    /// It is `None` only while this is dropped.
    open: Option<(AuthenticatedSession, Channel)>,
    has_failed: bool,
}

impl SshTransport {
    pub fn connect(host: &Host, uses_ambient_credentials: bool) -> Result<Self, FetchError> {
        if host.address.path.starts_with('-') {
            return Err(FetchError::new(FetchErrorKind::Rejected, "the repository's path starts with `-`"));
        }
        let login = Login::read(host, uses_ambient_credentials)?;
        let reused = take_idle_session(login.compute_digest()).and_then(|idle| {
            idle.session.set_timeout(to_milliseconds(host.timeout.min(IDLE_SESSION_TIMEOUT)));
            idle.session.channel_session().ok().map(|channel| (idle, channel))
        });
        let (opened, channel) = match reused {
            Some(reused) => reused,
            None => {
                let opened = login.open_session()?;
                opened.session.channel_session().map(|channel| (opened, channel)).map_err(to_fetch_error)?
            }
        };
        opened.session.set_timeout(to_milliseconds(host.timeout));
        let mut transport = Self { open: Some((opened, channel)), has_failed: true };
        let command = format!("git-upload-pack '{}'", host.address.path.replace('\'', r"'\''"));
        transport.get_channel().exec(&command).map_err(to_fetch_error)?;
        transport.has_failed = false;
        Ok(transport)
    }

    fn get_channel(&mut self) -> &mut Channel {
        &mut self.open.as_mut().expect("the channel is open until the transport is dropped").1
    }
}

impl Read for SshTransport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.get_channel().read(buffer).inspect_err(|_| self.has_failed = true)
    }
}

impl Transport for SshTransport {
    fn send_request(&mut self, request: Vec<u8>) -> Result<(), FetchError> {
        self.get_channel().write_all(&request).inspect_err(|_| self.has_failed = true).map_err(to_network_error)
    }

    fn read_error_output(&mut self) -> String {
        // A new session is authenticated again, which tells a removed key from a missing repository.
        self.has_failed = true;
        let mut output = Vec::new();
        _ = self.get_channel().stderr().take(MAX_ERROR_OUTPUT_BYTES).read_to_end(&mut output);
        String::from_utf8_lossy(&output).into_owned()
    }
}

impl Drop for SshTransport {
    fn drop(&mut self) {
        let Some((opened, mut channel)) = self.open.take() else { return };
        opened.session.set_timeout(to_milliseconds(IDLE_SESSION_TIMEOUT));
        // A flush ends the command without an error in the host's log. Data in reply is the rest of a refused pack.
        let is_idle = !self.has_failed && {
            _ = channel.write_all(b"0000");
            _ = channel.send_eof();
            channel.read(&mut [0]).is_ok_and(|length| length == 0) && channel.close().is_ok()
        };
        if !is_idle {
            drop(opened);
            return;
        }
        drop(channel);
        let mut sessions = IDLE_SESSIONS.lock();
        if sessions.len() < MAX_IDLE_SESSIONS {
            sessions.push(opened);
        }
    }
}
