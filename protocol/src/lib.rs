//! The messages between the hub, agents and operators: JSON over HTTPS, on connections that the client opens.
//!
//! [`agent`] and [`api`] are two contracts with different audiences, and [`client`] implements both. Readers ignore
//! unknown fields, and digests and signatures cover the bytes as sent, so the hub and agents upgrade in any order.

pub mod agent;
pub mod api;
pub mod client;
pub mod wire;

pub use jiff::Timestamp;

/// Installs [`create_tls_provider`] as the process default. Call it before any TLS connection; later calls do nothing.
pub fn install_tls_provider() {
    let _already_installed = create_tls_provider().install_default();
}

/// Returns ring's provider, with X25519 as the preferred key exchange.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds everywhere with a C compiler alone")]
pub fn create_tls_provider() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // The default, P-384, would dominate the cost of a handshake.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

/// Returns 256 random bits as URL-safe text.
pub fn generate_secret() -> String {
    wire::encode_base64(generate_random_bytes())
}

/// Returns 256 bits from the operating system's random number generator.
pub fn generate_random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system provides randomness");
    bytes
}

/// The error of [`parse_duration`].
#[derive(Debug, thiserror::Error)]
#[error("expected a positive duration such as 500ms, 90s or 1h30m")]
pub struct InvalidDuration;

/// Parses the value of a duration flag, such as `90s` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<std::time::Duration, InvalidDuration> {
    match text.parse::<jiff::SignedDuration>() {
        Ok(duration) if duration.is_positive() => Ok(duration.unsigned_abs()),
        _ => Err(InvalidDuration),
    }
}
