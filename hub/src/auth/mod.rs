//! Authentication and authorization of operators.
//!
//! Named [`tokens`] and [`sessions`] are stored as hashes in the database, so they and their revocation survive a
//! change of leader.

mod admin_file;
mod error;
pub mod oidc;
mod principal;
pub mod sessions;
pub mod tokens;

pub use admin_file::{AdminFile, AdminFileError};
pub use error::Error;
use muster_protocol::api::Role;
use principal::AuthMethod;
pub use principal::Principal;

use crate::{config, keys::Keys, store::Store};

/// The principal name of the admin token, which no named token may have.
const ADMIN_NAME: &str = "admin";

/// Verifies tokens and sessions, and holds what issuing them requires.
pub struct Authenticator {
    store: Store,
    keys: Keys,
    oidc: config::oidc::Options,
    url: String,
    /// `blake3::Hash` values compare in constant time.
    admin_token_hash: blake3::Hash,
    /// Held from checking that a terminal code is unused until its session is stored.
    terminal_lock: tokio::sync::Mutex<()>,
}

impl Authenticator {
    /// Creates an authenticator that accepts the token in `admin_file`, which it generates if there is none.
    pub fn new(admin_file: &AdminFile, store: Store, oidc: config::oidc::Options) -> Result<Self, AdminFileError> {
        Ok(Self {
            store,
            keys: admin_file.keys.clone(),
            oidc,
            url: admin_file.hub_url.into(),
            admin_token_hash: blake3::hash(admin_file.load_or_create_token()?.as_bytes()),
            terminal_lock: Default::default(),
        })
    }

    /// Returns the hub's public URL, without a trailing slash.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Returns the principal of `secret`, which is the admin token, a named token or a session's secret.
    pub async fn authenticate(&self, secret: &str) -> Result<Principal, Error> {
        let hash = blake3::hash(secret.as_bytes());
        let principal = if hash == self.admin_token_hash {
            let method = AuthMethod::AdminToken { hash: hash.to_string() };
            Some(Principal { name: ADMIN_NAME.into(), grant: Role::Admin.into(), method })
        } else if secret.is_empty() {
            None
        } else if let Some(name) = tokens::parse_token_name(secret) {
            tokens::find_principal(self, name, hash).await?
        } else {
            sessions::find_principal(self, secret).await?
        };
        principal.ok_or(Error::InvalidToken)
    }
}
