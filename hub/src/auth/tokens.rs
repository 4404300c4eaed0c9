//! Named tokens, for pipelines and for people without single sign-on.

use std::time::Duration;

use jiff::Timestamp;
use muster_protocol::api::{HistoryEvent, HistoryReason, NamedToken, NewToken, TokenSecret, Topic};
use serde::{Deserialize, Serialize};

use super::{ADMIN_NAME, AuthMethod, Authenticator, Error, Principal};
use crate::store::{self, Batch, Document};

/// Lets secret scanners recognize a token.
const PREFIX: &str = "muster.";

/// A named token's database record. Only the hash of the secret is stored.
#[derive(Serialize, Deserialize)]
pub struct TokenRecord {
    #[serde(rename = "about")]
    metadata: NamedToken,
    hash: String,
}

impl Document for TokenRecord {
    const KIND: &'static str = "access-token";
}

impl TokenRecord {
    fn is_active(&self) -> bool {
        self.metadata.expires.is_none_or(|expires| expires > Timestamp::now())
    }
}

/// Returns the name in `token`, if it has the form of a named token.
pub(super) fn parse_token_name(token: &str) -> Option<&str> {
    Some(token.strip_prefix(PREFIX)?.rsplit_once('.')?.0)
}

/// Returns the principal of the token `name`, if it has not expired and its hash is `hash`.
pub(super) async fn find_principal(
    auth: &Authenticator,
    name: &str,
    hash: blake3::Hash,
) -> Result<Option<Principal>, store::Error> {
    let matches = |stored: &TokenRecord| {
        stored.is_active() && stored.hash.parse().is_ok_and(|stored_hash: blake3::Hash| stored_hash == hash)
    };
    Ok(auth.store.get::<TokenRecord>(name).await?.filter(matches).map(|TokenRecord { metadata, hash }| Principal {
        name: metadata.name,
        grant: metadata.grant,
        method: AuthMethod::NamedToken { hash },
    }))
}

/// Creates a token on behalf of `principal`, and returns its secret.
pub async fn issue_token(auth: &Authenticator, principal: &Principal, request: NewToken) -> Result<TokenSecret, Error> {
    let NewToken { name, grant, lifetime_seconds } = request;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    if !(1..=64).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return Err(Error::InvalidTokenName);
    }
    if !grant.is_valid() {
        return Err(Error::InvalidGrant);
    }
    if name == ADMIN_NAME || auth.store.get::<TokenRecord>(&name).await?.is_some_and(|stored| stored.is_active()) {
        return Err(Error::TokenExists(name));
    }
    let token = format!("{PREFIX}{name}.{}", muster_protocol::generate_secret());
    let created = Timestamp::now();
    let event = HistoryEvent::new(
        Topic::Access,
        HistoryReason::TokenIssued,
        format!("issued the API token {name} with the role {grant}"),
    )
    .with_actor(&principal.name);
    let expires = lifetime_seconds.map(|seconds| created + Duration::from_secs(seconds.into()));
    let metadata = NamedToken { name: name.clone(), grant, by: principal.name.clone(), created, expires };
    let stored = TokenRecord { metadata, hash: blake3::hash(token.as_bytes()).to_string() };
    auth.store.write(Batch::default().put(&name, &stored).append_history([event])).await?;
    Ok(TokenSecret { token })
}

/// Lists the tokens that have not expired.
pub async fn list_tokens(auth: &Authenticator) -> Result<Vec<NamedToken>, Error> {
    Ok(auth
        .store
        .list::<TokenRecord>()
        .await?
        .into_values()
        .filter(TokenRecord::is_active)
        .map(|stored| stored.metadata)
        .collect())
}

/// Deletes the token `name` on behalf of `principal`, which also ends its sessions.
pub async fn revoke_token(auth: &Authenticator, principal: &Principal, name: &str) -> Result<(), Error> {
    auth.store.get::<TokenRecord>(name).await?.ok_or_else(|| Error::TokenNotFound(name.into()))?;
    let event = HistoryEvent::new(Topic::Access, HistoryReason::TokenRevoked, format!("revoked the API token {name}"))
        .with_actor(&principal.name);
    Ok(auth.store.write(Batch::default().delete::<TokenRecord>(name).append_history([event])).await?)
}
