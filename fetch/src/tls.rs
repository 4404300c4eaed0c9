//! HTTP clients that trust one URL's CAs besides the system's. All clients share one copy of the system's CAs.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_platform_verifier::Verifier as SystemVerifier;

use crate::{
    error::{FetchError, FetchErrorKind},
    text_file::read_text,
};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| muster_protocol::create_tls_provider().into());
/// `None` if the system has no CAs.
static SYSTEM_VERIFIER: LazyLock<Option<SystemVerifier>> = LazyLock::new(|| SystemVerifier::new(PROVIDER.clone()).ok());

/// Verifies with the certificates of a CA file, and then with the system's.
#[derive(Debug)]
struct Verifier {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms) {
            Ok(()) => {}
            // `openssl req -x509` marks a self-signed certificate as a CA, which webpki rejects for a server. It checks
            // the validity period before that, and reports it with another variant.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.certificates.contains(leaf) => {}
            Err(error) => {
                let Some(system) = SYSTEM_VERIFIER.as_ref() else { return Err(error) };
                return system.verify_server_cert(leaf, intermediates, name, ocsp_response, now).map_err(
                    |system_error| {
                        if system_error == Error::from(CertificateError::UnknownIssuer) { error } else { system_error }
                    },
                );
            }
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

/// Returns a builder for an HTTP/1.1 client that trusts the certificates in `ca_file`, and the system's.
pub(crate) fn create_client_builder(ca_file: Option<&Path>) -> Result<reqwest::ClientBuilder, FetchError> {
    let mut verifier = Verifier { certificates: Vec::new(), roots: RootCertStore::empty() };
    if let Some(path) = ca_file {
        verifier.certificates = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).flatten().collect();
        if verifier.roots.add_parsable_certificates(verifier.certificates.iter().cloned()).0 == 0 {
            let message = format!("cannot use {}: it has no certificate in PEM form", path.display());
            return Err(FetchError::new(FetchErrorKind::Misconfigured, message));
        }
    }
    let config = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let config = config.expect("ring supports the default TLS versions").dangerous();
    let config = config.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    let user_agent = concat!("muster/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().tls_backend_preconfigured(config).user_agent(user_agent))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_listed_self_signed_certificate_is_trusted_for_its_name_until_it_expires() {
        let create_certificate = |last_year| {
            let mut parameters = CertificateParams::new(["git.test".into()]).unwrap();
            parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            parameters.not_after = date_time_ymd(last_year, 1, 1);
            parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
        };
        let [listed, expired, unlisted] = [2999, 2020, 2999].map(create_certificate);
        let mut verifier =
            Verifier { certificates: vec![listed.clone(), expired.clone()], roots: RootCertStore::empty() };
        verifier.roots.add_parsable_certificates(verifier.certificates.clone());
        let is_trusted = |certificate: &CertificateDer, name: &str| {
            verifier.verify_server_cert(certificate, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert!(is_trusted(&listed, "git.test"));
        assert!(
            !is_trusted(&listed, "other.test")
                && !is_trusted(&expired, "git.test")
                && !is_trusted(&unlisted, "git.test")
        );
    }
}
