//! Records the list of references with which a host starts a connection. libgit2 parses it, and needs it again for
//! each download.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, Read},
};

use flate2::bufread::GzDecoder;
use git2::{Direction, ObjectFormat, Oid};

use super::transport::{Bridge, Stream, to_network_error};
use crate::error::{FetchError, FetchErrorKind};

/// About a million references. It applies before and after decompression.
const MAX_ADVERTISEMENT_BYTES: u64 = 64 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The target of a branch or tag.
#[derive(Clone, Copy, Debug)]
pub struct RemoteReference {
    /// The object that it names, which is the one to request.
    pub target: Oid,
    /// For an annotated tag the tagged object, and otherwise `target`.
    pub peeled: Oid,
}

/// References by their whole names.
pub type References = BTreeMap<String, RemoteReference>;

/// Reads up to the first flush packet, after which a stateful host waits. Malformed input is left to libgit2.
fn read_until_flush(input: impl Read, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let mut input = BufReader::new(input);
    loop {
        let start = bytes.len();
        input.by_ref().take(4).read_to_end(bytes)?;
        match u64::from_str_radix(&String::from_utf8_lossy(&bytes[start..]), 16) {
            Ok(length @ 5..) => input.by_ref().take(length - 4).read_to_end(bytes)?,
            _ => return Ok(bytes.len()),
        };
    }
}

fn read_bounded(input: impl Read, is_stateless: bool) -> Result<Vec<u8>, FetchError> {
    let mut input = input.take(MAX_ADVERTISEMENT_BYTES);
    let mut bytes = Vec::new();
    let result = if is_stateless { input.read_to_end(&mut bytes) } else { read_until_flush(&mut input, &mut bytes) };
    if input.limit() == 0 {
        let message = format!("the host's list of references exceeds {} MiB", MAX_ADVERTISEMENT_BYTES >> 20);
        return Err(FetchError::new(FetchErrorKind::Rejected, message));
    }
    result.map(|_| bytes).map_err(to_network_error)
}

/// An advertisement as it was received, which may be compressed.
pub struct Advertisement {
    pub bytes: Vec<u8>,
    pub is_stateless: bool,
}

impl Advertisement {
    pub fn read(stream: &mut Stream) -> Result<Self, FetchError> {
        let is_stateless = stream.transport.is_stateless();
        Ok(Self { bytes: read_bounded(stream, is_stateless)?, is_stateless })
    }

    /// Returns the bytes for libgit2. It requests a thin pack whenever a host offers one, but a store may lack the
    /// bases of its deltas, so that capability is overwritten.
    pub fn decode_bytes(&self) -> Result<Vec<u8>, FetchError> {
        const THIN_PACK: &[u8] = b"thin-pack";
        let is_compressed = self.bytes.starts_with(&GZIP_MAGIC);
        let inflated = is_compressed.then(|| read_bounded(GzDecoder::new(&self.bytes[..]), true)).transpose()?;
        let mut bytes = Vec::new();
        // git2 panics on a name that is not UTF-8.
        for chunk in inflated.as_ref().unwrap_or(&self.bytes).utf8_chunks() {
            bytes.extend_from_slice(chunk.valid().as_bytes());
            bytes.resize(bytes.len() + chunk.invalid().len(), b'_');
        }
        if let Some(capabilities) = bytes.split_mut(|byte| *byte == 0).nth(1)
            && let Some(line) = capabilities.split_mut(|byte| *byte == b'\n').next()
        {
            line.split_mut(|byte| *byte == b' ').filter(|name| *name == THIN_PACK).for_each(|name| name.fill(b'-'));
        }
        Ok(bytes)
    }

    /// Returns the hash function, and the references whose whole names start with one of `prefixes`.
    pub fn parse(&self, prefixes: &[String], stream: &mut Stream) -> Result<(ObjectFormat, References), FetchError> {
        let bridge = Bridge::new(self.decode_bytes()?, self.is_stateless, None);
        list_references(&bridge, prefixes).map_err(|error| stream.explain_error(&error))
    }
}

fn list_references(bridge: &Bridge, prefixes: &[String]) -> Result<(ObjectFormat, References), git2::Error> {
    let mut remote = bridge.create_remote(None)?;
    remote.connect(Direction::Fetch)?;
    let mut references = References::new();
    for head in remote.list()?.iter().filter(|head| prefixes.iter().any(|prefix| head.name().starts_with(prefix))) {
        match head.name().strip_suffix("^{}").and_then(|name| references.get_mut(name)) {
            Some(tag) => tag.peeled = head.oid(),
            None => {
                _ = references.insert(head.name().into(), RemoteReference { target: head.oid(), peeled: head.oid() })
            }
        }
    }
    Ok((remote.object_format()?, references))
}
