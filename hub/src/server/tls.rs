//! The certificates that the hub serves.

use std::{net::SocketAddr, sync::Arc};

use axum_server::tls_rustls::RustlsConfig;
use muster_protocol::create_tls_provider;
use parking_lot::RwLock;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::{
    pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::Error;
use crate::{
    config::{NetworkOptions, Options, files},
    keys::{
        Keys,
        certificates::{PEER_NAME, generate_key_pair, read_certificates},
    },
};

/// Selects the certificate for each TLS handshake: `--tls-cert-file`, or one that the hub's own CA has issued.
#[derive(Debug)]
pub struct Certificates {
    names: Vec<String>,
    self_issued: RwLock<Arc<CertifiedKey>>,
    configured: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Certificates {
    /// Issues a certificate for the loopback names, the listener's address `bound` and `--url`.
    pub fn new(keys: &Keys, options: &Options, bound: SocketAddr) -> Result<Arc<Self>, Error> {
        let public_host = options.url.as_ref().and_then(|url| url.host_str()).map(|host| host.trim_matches(['[', ']']));
        let bound = bound.ip().to_string();
        let names = ["localhost", "127.0.0.1", "::1", PEER_NAME, &bound].into_iter().chain(public_host);
        let names: Vec<_> = names.map(String::from).collect();
        let self_issued = issue_certificate(keys, &names)?.into();
        let configured = read_configured_certificate(&options.network)?.into();
        Ok(Arc::new(Self { names, self_issued, configured }))
    }

    /// Replaces the self-issued certificate after a change of the CAs.
    pub fn reissue(&self, keys: &Keys) -> Result<(), Error> {
        *self.self_issued.write() = issue_certificate(keys, &self.names)?;
        Ok(())
    }

    /// Reads `--tls-cert-file` and its key again. If they do not match, as between the writes of the two files, the
    /// previous pair stays in use.
    pub fn reload(&self, network: &NetworkOptions) -> Result<(), Error> {
        *self.configured.write() = read_configured_certificate(network)?;
        Ok(())
    }

    /// Returns a server configuration that always serves the current certificates.
    pub fn build_server_config(self: Arc<Self>) -> Result<RustlsConfig, Error> {
        let builder = rustls::ServerConfig::builder_with_provider(create_tls_provider().into());
        let mut config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(RustlsConfig::from_config(Arc::new(config)))
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        if hello.server_name() != Some(PEER_NAME)
            && let Some(configured) = self.configured.read().clone()
        {
            return Some(configured);
        }
        Some(self.self_issued.read().clone())
    }
}

/// Issues a certificate for `names`. Its private key is never written to disk.
fn issue_certificate(keys: &Keys, names: &[String]) -> Result<Arc<CertifiedKey>, Error> {
    let mut parameters = CertificateParams::new(names)?;
    parameters.distinguished_name.push(DnType::CommonName, "muster hub");
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    let key = generate_key_pair()?;
    let ring = keys.get_ring();
    let ca = Issuer::from_ca_cert_pem(
        &ring.get_oldest_generation().ca_certificate,
        KeyPair::from_pem(&ring.get_oldest_generation().ca_key)?,
    )?;
    let chain = vec![parameters.signed_by(&key, &ca)?.into()];
    let private_key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    Ok(Arc::new(CertifiedKey::from_der(chain, private_key, &create_tls_provider())?))
}

fn read_configured_certificate(network: &NetworkOptions) -> Result<Option<Arc<CertifiedKey>>, Error> {
    let Some((chain, key)) = network.tls_cert_file.as_ref().zip(network.tls_key_file.as_ref()) else { return Ok(None) };
    let private_key = PrivateKeyDer::from_pem_slice(files::read_text(key)?.as_bytes());
    let private_key = private_key.map_err(|_| Error::NoPrivateKey(key.clone()))?;
    let certified_key = CertifiedKey::from_der(read_certificates(chain)?, private_key, &create_tls_provider());
    let mismatch = |source| Error::CertificateKeyMismatch { key: key.clone(), certificate: chain.clone(), source };
    Ok(Some(Arc::new(certified_key.map_err(mismatch)?)))
}
