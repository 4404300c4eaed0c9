//! A repository on a Git host, and the start of each connection to it.

use std::{collections::HashMap, sync::Arc};

use git2::ObjectFormat;
use muster_object::Digest;
use parking_lot::Mutex;

use super::{
    advertisement::{Advertisement, References},
    host::Host,
    transport::{Stream, Transport, connect_daemon, http::HttpTransport, ssh::SshTransport},
};
use crate::error::FetchError;

/// The results of [`Advertisement::parse`] for the advertisement with `digest`, by their prefixes.
#[derive(Default)]
struct ParseCache {
    digest: Option<Digest>,
    results: HashMap<Vec<String>, (ObjectFormat, References)>,
}

/// A repository on a Git host, with the credentials and trust settings to fetch it.
pub struct Remote {
    /// The client of its host's API.
    pub host: Arc<Host>,
    uses_ambient_credentials: bool,
    cache: Mutex<ParseCache>,
}

impl Remote {
    pub(super) fn new(host: Host, uses_ambient_credentials: bool) -> Self {
        Self { host: host.into(), uses_ambient_credentials, cache: Mutex::default() }
    }

    pub(super) fn connect(&self) -> Result<(Stream, Advertisement), FetchError> {
        let Host { address, timeout, .. } = &*self.host;
        let transport: Box<dyn Transport> = if address.is_ssh {
            Box::new(SshTransport::connect(&self.host, self.uses_ambient_credentials)?)
        } else if address.url.starts_with("git://") {
            Box::new(connect_daemon(address, *timeout)?)
        } else {
            Box::new(HttpTransport::connect(self.host.clone(), self.uses_ambient_credentials)?)
        };
        let mut stream = Stream::new(transport, *timeout);
        Advertisement::read(&mut stream).map(|advertisement| (stream, advertisement))
    }

    /// Calls [`Advertisement::parse`], unless the advertisement is unchanged since a call with the same `prefixes`.
    pub(super) fn list_references(
        &self,
        advertisement: &Advertisement,
        prefixes: &[String],
        stream: &mut Stream,
    ) -> Result<(ObjectFormat, References), FetchError> {
        let digest = Some(Digest::hash_bytes(&advertisement.bytes));
        let mut cache = self.cache.lock();
        if cache.digest != digest {
            *cache = ParseCache { digest, results: HashMap::new() };
        }
        if !cache.results.contains_key(prefixes) {
            cache.results.insert(prefixes.into(), advertisement.parse(prefixes, stream)?);
        }
        Ok(cache.results[prefixes].clone())
    }
}
