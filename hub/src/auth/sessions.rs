//! Sessions of browsers and terminals, and the single-use links that start them.

use std::time::Duration;

use jiff::Timestamp;
use muster_protocol::api::{SignInLink, derive_terminal_code as hash_secret};
use serde::{Deserialize, Serialize};

use super::{AuthMethod, Authenticator, Error, Principal, oidc, tokens};
use crate::store::{self, Batch, Document};

/// How long a session lasts.
pub const LIFETIME: Duration = Duration::from_hours(12);
const LINK_LIFETIME: Duration = Duration::from_hours(1);

/// A session or, with `LINK`, an unused sign-in link. It is stored under the hash of its secret.
#[derive(Serialize, Deserialize)]
pub struct SessionRecord<const LINK: bool> {
    #[serde(rename = "who")]
    principal: Principal,
    expires: Timestamp,
}

type Session = SessionRecord<false>;
/// An unused sign-in link.
pub type SignInLinkRecord = SessionRecord<true>;

impl<const LINK: bool> Document for SessionRecord<LINK> {
    const KIND: &'static str = if LINK { "sign-in-link" } else { "session" };
}

/// Outlives the code's session, because the terminal keeps its secret and would get the role of a later session.
#[derive(Serialize, Deserialize)]
struct UsedTerminalCode {
    at: Timestamp,
}

impl Document for UsedTerminalCode {
    const KIND: &'static str = "used-terminal-code";
}

impl<const LINK: bool> SessionRecord<LINK> {
    /// Stores the record under `name` together with `batch`, and deletes expired records of its kind.
    async fn save(self, auth: &Authenticator, name: &str, batch: Batch) -> Result<(), store::Error> {
        let expired =
            auth.store.list::<Self>().await?.into_iter().filter(|(_, record)| record.expires <= Timestamp::now());
        let batch = expired.fold(batch, |batch, (name, _)| batch.delete::<Self>(&name));
        auth.store.write(batch.put(name, &self)).await
    }

    /// Returns the principal of `record`, unless the record or the credential behind it has expired or been revoked.
    async fn validate(record: Option<Self>, auth: &Authenticator) -> Result<Option<Principal>, store::Error> {
        let Some(Self { principal, .. }) = record.filter(|record| record.expires > Timestamp::now()) else {
            return Ok(None);
        };
        let is_valid = match &principal.method {
            AuthMethod::AdminToken { hash } => *hash == auth.admin_token_hash.to_string(),
            AuthMethod::SingleSignOn { .. } => {
                return Ok(
                    oidc::find_grant(&auth.oidc, &principal.method).map(|grant| Principal { grant, ..principal })
                );
            }
            AuthMethod::NamedToken { hash } => match hash.parse() {
                Ok(hash) => tokens::find_principal(auth, &principal.name, hash).await?.is_some(),
                Err(_) => false,
            },
        };
        Ok(is_valid.then_some(principal))
    }
}

/// Starts a session, and returns its secret. Ends the session of `replaced_secret`, which a sign-out could no longer
/// reach.
pub async fn start_session(
    auth: &Authenticator,
    principal: Principal,
    replaced_secret: Option<&str>,
) -> Result<String, store::Error> {
    let secret = muster_protocol::generate_secret();
    let mut batch = Batch::default();
    if let Some(replaced_secret) = replaced_secret {
        batch = batch.delete::<Session>(&hash_secret(replaced_secret));
    }
    Session { principal, expires: Timestamp::now() + LIFETIME }.save(auth, &hash_secret(&secret), batch).await?;
    Ok(secret)
}

/// Fails if the terminal code `code` has already been confirmed.
pub async fn check_code_unused(auth: &Authenticator, code: &str) -> Result<(), Error> {
    if auth.store.get::<UsedTerminalCode>(code).await?.is_some() || auth.store.get::<Session>(code).await?.is_some() {
        return Err(Error::TerminalCodeUsed);
    }
    Ok(())
}

/// Starts a session for the terminal that has the secret whose hash is `code`. Each code works once.
pub async fn start_terminal_session(auth: &Authenticator, principal: Principal, code: &str) -> Result<(), Error> {
    let _guard = auth.terminal_lock.lock().await;
    check_code_unused(auth, code).await?;
    let batch = Batch::default().put(code, &UsedTerminalCode { at: Timestamp::now() });
    Ok(Session { principal, expires: Timestamp::now() + LIFETIME }.save(auth, code, batch).await?)
}

/// Returns the principal of the session `secret`, if it is valid.
pub async fn find_principal(auth: &Authenticator, secret: &str) -> Result<Option<Principal>, store::Error> {
    Session::validate(auth.store.get(&hash_secret(secret)).await?, auth).await
}

/// Ends the session `secret`.
pub async fn end_session(auth: &Authenticator, secret: &str) -> Result<(), store::Error> {
    auth.store.write(Batch::default().delete::<Session>(&hash_secret(secret))).await
}

/// Creates a link that signs a browser in as `principal` once.
pub async fn create_link(auth: &Authenticator, principal: Principal) -> Result<SignInLink, store::Error> {
    let secret = muster_protocol::generate_secret();
    let expires = Timestamp::now() + LINK_LIFETIME;
    SignInLinkRecord { principal, expires }.save(auth, &hash_secret(&secret), Batch::default()).await?;
    let path = format!("/sign-in?link={secret}");
    Ok(SignInLink { url: format!("{}{path}", auth.url), path, expires })
}

/// Consumes the link `secret`, and returns its principal if it is valid.
pub async fn consume_link(auth: &Authenticator, secret: &str) -> Result<Option<Principal>, store::Error> {
    SignInLinkRecord::validate(auth.store.take(&hash_secret(secret)).await?, auth).await
}
