//! The system's CA certificates, for the clients that cannot share this crate's verifier.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};

/// As PEM, and empty if the system has none. It honours `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(super) static SYSTEM_CERTIFICATES: LazyLock<String> = LazyLock::new(|| {
    let format_certificate = |certificate| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(certificate))
    };
    rustls_native_certs::load_native_certs().certs.iter().map(format_certificate).collect()
});
