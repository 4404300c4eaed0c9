//! The flags of single sign-on.

use std::path::PathBuf;

use muster_protocol::api::Grant;
use openidconnect::IssuerUrl;

/// The OpenID Connect provider, and the mapping from its groups to roles.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Single sign-on")]
pub struct Options {
    /// The OpenID Connect provider; register URL/sign-in/callback with it
    #[arg(long, env = "MUSTER_OIDC_ISSUER", value_name = "URL", value_parser = parse_issuer)]
    #[arg(requires_all = ["oidc_client_id", "oidc_role"])]
    pub oidc_issuer: Option<IssuerUrl>,
    /// The hub's id at the provider
    #[arg(long, env = "MUSTER_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,
    /// Holds the hub's secret at the provider, unless it is a public client
    #[arg(long, env = "MUSTER_OIDC_CLIENT_SECRET_FILE", value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_client_secret_file: Option<PathBuf>,
    /// A group's role: viewer, operator, operator:NS+NS or admin. People in none of the groups are refused
    #[arg(long, env = "MUSTER_OIDC_ROLE", value_name = "GROUP=ROLE", value_delimiter = ';', value_parser = parse_role)]
    #[arg(requires = "oidc_issuer")]
    pub oidc_role: Vec<(String, Grant)>,
    /// The claim of the ID token that lists a person's groups
    #[arg(long, env = "MUSTER_OIDC_GROUPS_CLAIM", value_name = "NAME", default_value = "groups")]
    pub oidc_groups_claim: String,
    /// The scopes to ask for besides `openid`; some providers need `groups`
    #[arg(
        long,
        env = "MUSTER_OIDC_SCOPES",
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "email,profile"
    )]
    pub oidc_scopes: Vec<String>,
    /// The CA of the provider's certificate [default: the system's CAs]
    #[arg(long, env = "MUSTER_OIDC_CA_FILE", value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_ca_file: Option<PathBuf>,
}

fn parse_issuer(text: &str) -> Result<IssuerUrl, &'static str> {
    let is_safe = |issuer: &IssuerUrl| {
        issuer.url().scheme() == "https" || matches!(issuer.url().host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
    };
    IssuerUrl::new(text.into()).ok().filter(is_safe).ok_or("expected a URL that starts with https://")
}

/// Splits at the last `=`, because LDAP group names can contain that character.
fn parse_role(text: &str) -> Result<(String, Grant), Box<dyn std::error::Error + Send + Sync>> {
    let (group, grant) = text.rsplit_once('=').ok_or("expected GROUP=ROLE, such as platform=admin")?;
    Ok((group.trim().into(), grant.trim().parse()?))
}
