//! X.509 helpers that the key ring and the TLS server share.

use std::path::Path;

use rcgen::KeyPair;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::Error;
use crate::config::files;

/// The server name with which a standby connects to the leader. It always selects a certificate of the hub's own CA.
pub const PEER_NAME: &str = "replica.muster.invalid";

/// Generates a P-256 key. A hub that restarts makes a handshake with every agent, and P-384 is many times slower.
pub fn generate_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Reads the certificates of the PEM file at `path`, which must have at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = files::read_text(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::NoCertificate(path.into())),
    }
}

/// Returns the certificate blocks of the PEM file at `path`, without any private key that it also has.
///
/// The blocks are copied verbatim and not re-encoded, because each agent's credential holds a digest of this text.
pub(super) fn read_certificate_blocks(path: &Path) -> Result<String, Error> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    read_certificates(path)?;
    let text = files::read_text(path)?;
    let blocks = text.split(BEGIN).skip(1).filter_map(|block| block.split_once(END));
    Ok(blocks.map(|(body, _)| [BEGIN, body, END].concat()).collect::<Vec<_>>().join("\n"))
}
