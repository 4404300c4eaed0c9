//! Single sign-on with OpenID Connect's authorization code flow and PKCE. A user's groups determine the role.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use muster_protocol::api::Grant;
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EmptyExtraTokenFields, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdTokenClaims, IdTokenFields, Nonce, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, Scope, StandardErrorResponse, StandardTokenResponse, TokenResponse,
    core::{
        CoreAuthDisplay, CoreAuthPrompt, CoreAuthenticationFlow, CoreErrorResponseType, CoreGenderClaim,
        CoreJsonWebKey, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
        CoreRevocableToken, CoreRevocationErrorResponse, CoreTokenIntrospectionResponse, CoreTokenType,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use subtle::ConstantTimeEq;

use super::{AuthMethod, Authenticator, Error, Principal, sessions};
use crate::config::{files, oidc::Options};

/// The path to which the provider redirects the browser.
pub const CALLBACK_PATH: &str = "/sign-in/callback";
/// How long a user has to sign in at the provider.
pub const FLOW_LIFETIME: Duration = Duration::from_secs(600);
const SEAL_PURPOSE: &str = "single sign-on";
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);

/// The state of a sign-in, which the browser keeps in a sealed cookie while it is at the provider.
#[derive(Serialize, Deserialize)]
struct FlowState {
    state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    /// The page to open after the sign-in.
    #[serde(rename = "next")]
    next_page: String,
    expires: Timestamp,
}

/// Every non-standard claim of an ID token. The name of the groups claim is known only at run time.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct CustomClaims {
    #[serde(flatten)]
    by_name: Map<String, Value>,
}

impl AdditionalClaims for CustomClaims {}

type Claims = IdTokenClaims<CustomClaims, CoreGenderClaim>;
type TokenFields = IdTokenFields<
    CustomClaims,
    EmptyExtraTokenFields,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;
/// `CoreClient` after discovery, with [`CustomClaims`].
type Client = openidconnect::Client<
    CustomClaims,
    CoreAuthDisplay,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJsonWebKey,
    CoreAuthPrompt,
    StandardErrorResponse<CoreErrorResponseType>,
    StandardTokenResponse<TokenFields, CoreTokenType>,
    CoreTokenIntrospectionResponse,
    CoreRevocableToken,
    CoreRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// Starts a sign-in that ends at the page `next`. Returns the provider's URL and the sealed state for the cookie.
pub async fn begin_sign_in(auth: &Authenticator, next: &str) -> Result<(String, String), Error> {
    let (client, _) = discover_provider(auth).await?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let (url, state, nonce) = client
        .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
        .add_scopes(auth.oidc.oidc_scopes.iter().cloned().map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
    let expires = Timestamp::now() + FLOW_LIFETIME;
    let flow = FlowState { state: state.into_secret(), nonce, verifier, next_page: next.into(), expires };
    Ok((url.into(), auth.keys.seal(SEAL_PURPOSE, &flow)))
}

/// Exchanges the callback's `code` for an ID token. Returns the principal and the page that [`begin_sign_in`] was given.
pub async fn finish_sign_in(
    auth: &Authenticator,
    sealed_flow: &str,
    state: &str,
    code: &str,
) -> Result<(Principal, String), Error> {
    let flow: FlowState = auth.keys.unseal(SEAL_PURPOSE, sealed_flow).ok_or(Error::InvalidOidcFlow)?;
    let has_same_state = bool::from(flow.state.as_bytes().ct_eq(state.as_bytes()));
    if !has_same_state || flow.expires <= Timestamp::now() {
        return Err(Error::InvalidOidcFlow);
    }
    let (client, http) = discover_provider(auth).await?;
    let exchange = client.exchange_code(AuthorizationCode::new(code.into())).map_err(wrap_provider_error)?;
    let send = |request| send_request(http.clone(), request);
    let tokens = exchange.set_pkce_verifier(flow.verifier).request_async(&send).await.map_err(wrap_provider_error)?;
    let id_token = tokens.id_token().ok_or(Error::MissingIdToken)?;
    let claims = id_token.claims(&client.id_token_verifier(), &flow.nonce).map_err(Error::InvalidIdToken)?;

    let name = match claims.email() {
        Some(email) if claims.email_verified() != Some(false) => email.to_string(),
        _ => format!("sso:{}", claims.subject().as_str()),
    };
    let claim = &auth.oidc.oidc_groups_claim;
    let claimed_groups = list_groups(claims, claim)?;
    let configured_groups = auth.oidc.oidc_role.iter().map(|(group, _)| group);
    let groups = configured_groups.filter(|group| claimed_groups.contains(group)).cloned().collect();
    let method = AuthMethod::SingleSignOn { groups, until: Timestamp::now() + sessions::LIFETIME };
    match find_grant(&auth.oidc, &method) {
        Some(grant) => Ok((Principal { name, grant, method }, flow.next_page)),
        None => Err(Error::NoRole { claim: claim.clone(), principal: name }),
    }
}

/// Lists the strings in `claim`, which is a standard or a custom claim, and a string or an array.
fn list_groups(claims: &Claims, claim: &str) -> Result<Vec<String>, Error> {
    // A user can set these standard claims to anything, unless the provider says that it has verified them.
    let is_verified = match claim {
        "email" => claims.email_verified() == Some(true),
        "phone_number" => claims.phone_number_verified() == Some(true),
        _ => true,
    };
    if !is_verified {
        return Err(Error::UnverifiedClaim { claim: claim.into() });
    }
    let all_claims = serde_json::to_value(claims).map_err(wrap_provider_error)?;
    let value = &all_claims[claim];
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    Ok(values.iter().filter_map(Value::as_str).map(String::from).collect())
}

/// Evaluates `--oidc-role` for `method`. It runs on every request, so a changed flag applies to existing sessions.
pub(super) fn find_grant(options: &Options, method: &AuthMethod) -> Option<Grant> {
    let AuthMethod::SingleSignOn { groups, until } = method else { return None };
    let roles = options.oidc_role.iter().filter(|(group, _)| groups.contains(group) && *until > Timestamp::now());
    roles.map(|(_, grant)| grant.clone()).reduce(Grant::union)
}

/// Fetches the provider's metadata. It is not cached, so that a rotation of the provider's keys is never missed.
async fn discover_provider(auth: &Authenticator) -> Result<(Client, reqwest::Client), Error> {
    let options = &auth.oidc;
    let (Some(issuer), Some(client_id)) = (&options.oidc_issuer, &options.oidc_client_id) else {
        return Err(Error::OidcNotConfigured);
    };
    let read = |file: &Option<PathBuf>| file.as_deref().map(files::read_text).transpose().map_err(wrap_provider_error);
    let mut builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(PROVIDER_TIMEOUT);
    if let Some(ca) = read(&options.oidc_ca_file)? {
        let certificates = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).map_err(wrap_provider_error)?;
        builder = builder.tls_certs_only(certificates);
    }
    let http = builder.build().map_err(wrap_provider_error)?;
    let send = |request| send_request(http.clone(), request);
    let provider = CoreProviderMetadata::discover_async(issuer.clone(), &send).await.map_err(wrap_provider_error)?;
    let secret = read(&options.oidc_client_secret_file)?.map(ClientSecret::new);
    let callback = RedirectUrl::new(format!("{}{CALLBACK_PATH}", auth.url)).map_err(wrap_provider_error)?;
    let client = Client::from_provider_metadata(provider, ClientId::new(client_id.clone()), secret);
    Ok((client.set_redirect_uri(callback), http))
}

async fn send_request(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let received = http.execute(request.try_into()?).await?;
    let mut response = HttpResponse::default();
    *response.status_mut() = received.status();
    *response.headers_mut() = received.headers().clone();
    *response.body_mut() = received.bytes().await?.into();
    Ok(response)
}

fn wrap_provider_error(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::IdentityProvider(Box::new(error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_come_from_a_custom_claim_or_a_verified_standard_claim() {
        let claims = json!({
            "iss": "https://localhost", "aud": "hub", "exp": 2, "iat": 1, "sub": "ann",
            "email": "ann@example.com", "email_verified": true, "phone_number": "1",
            "groups": ["dev", 7, "ops"], "team": "shop",
        });
        let claims: Claims = serde_json::from_value(claims).unwrap();
        assert_eq!(list_groups(&claims, "groups").unwrap(), ["dev", "ops"]);
        assert_eq!(list_groups(&claims, "team").unwrap(), ["shop"]);
        assert_eq!(list_groups(&claims, "sub").unwrap(), ["ann"]);
        assert_eq!(list_groups(&claims, "email").unwrap(), ["ann@example.com"]);
        assert!(list_groups(&claims, "absent").unwrap().is_empty());
        assert!(matches!(list_groups(&claims, "phone_number"), Err(Error::UnverifiedClaim { .. })));
    }
}
