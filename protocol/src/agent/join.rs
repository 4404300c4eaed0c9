//! The exchange of a single-use join token for a credential, and its renewal.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    agent::signing::{HubKey, SignedMessage},
    wire,
};

/// Followed by the version and a dot.
const PREFIX: &str = "muster";
const VERSION: u32 = 1;
/// The common name of a hub's own CA.
pub const HUB_CA_COMMON_NAME: &str = "muster hub CA";

/// The signing key and CAs with which a client authenticates its hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrustAnchors {
    pub key: HubKey,
    /// CAs as PEM; `None` if the system's trust store verifies the hub's certificate.
    pub ca: Option<String>,
}

/// A single-use join token for one cluster.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub cluster: String,
    pub secret: String,
    pub trust: TrustAnchors,
}

/// Why text cannot be parsed as a [`Token`].
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("the join token is incomplete or malformed; create one with `muster token create CLUSTER`")]
    Malformed,
    #[error("the join token has format version {0}, which needs a newer muster")]
    NewerVersion(u32),
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{VERSION}.{}", wire::encode_base64(serde_json::to_vec(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// White space and a byte order mark around the token are ignored.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
        let (version, body) = text.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')).unwrap_or_default();
        let token = match version.parse() {
            Ok(VERSION) => wire::decode_base64(body).and_then(|json| serde_json::from_slice(&json).ok()),
            Ok(newer @ VERSION..) => return Err(TokenError::NewerVersion(newer)),
            _ => None,
        };
        token.ok_or(TokenError::Malformed)
    }
}

/// The request to join.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinRequest {
    pub cluster: String,
    pub secret: String,
    /// The UID of `kube-system` or, if the agent may not read it, another UID that lasts as long as its installation.
    pub identity: String,
    /// A random idempotency key, stored before the first attempt. A used token is accepted again only with the same
    /// key, so the request can be retried if its response is lost.
    pub attempt: String,
}

/// Everything that an agent needs to connect to its hub. It is stored in a Secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentCredentials {
    pub cluster: String,
    pub credential: String,
    pub trust: TrustAnchors,
}

/// The response to a join.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinResponse {
    pub credential: String,
}

/// The request to renew a credential.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenewRequest {
    pub nonce: String,
}

/// The response to a renewal.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenewResponse {
    pub credential: String,
    /// A signed [`crate::agent::signing::KeyRotation`].
    #[serde(rename = "handover")]
    pub key_rotation: SignedMessage,
}
