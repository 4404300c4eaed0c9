//! `muster token`: join tokens for clusters, and named tokens for users and pipelines.

use std::{process::ExitCode, time::Duration};

use muster_protocol::{api, parse_duration};

use crate::{
    connection::{Connection, to_whole_seconds},
    output::{Output, PLAIN, format_table, format_time},
};

/// The subcommands of `muster token`.
#[derive(clap::Subcommand)]
pub enum Token {
    /// Print a single-use join token for a cluster
    Create {
        /// The cluster's name in Git
        cluster: String,
        /// The token's lifetime
        #[arg(long, default_value = "1h", value_parser = parse_duration)]
        ttl: Duration,
        #[command(flatten)]
        hub: Connection,
    },
    /// Print a new named token, for a person or a pipeline
    Issue {
        /// Recorded in the history with each action of the token
        name: String,
        /// viewer, operator, operator:NAMESPACE+NAMESPACE, viewer+operator:NAMESPACE or admin
        #[arg(long, default_value = "viewer")]
        role: api::Grant,
        /// The token's lifetime [default: until it is revoked]
        #[arg(long, value_parser = parse_duration)]
        ttl: Option<Duration>,
        #[command(flatten)]
        hub: Connection,
    },
    /// List the named tokens
    List {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        hub: Connection,
    },
    /// Revoke a named token, and the sessions that were started with it
    Revoke {
        name: String,
        #[command(flatten)]
        hub: Connection,
    },
}

impl Token {
    /// Runs the subcommand.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Create { cluster, ttl, hub } => {
                let request = api::NewJoinToken { cluster, lifetime_seconds: to_whole_seconds(ttl) };
                let created: api::JoinToken = hub.create_client()?.post(api::JOIN_TOKENS, &request).await?;
                if !created.declared {
                    eprintln!(
                        "warning: Git declares no cluster {:?}; its agent gets nothing until it does",
                        request.cluster
                    );
                }
                println!("{}", created.token);
            }
            Self::Issue { name, role, ttl, hub } => {
                let request = api::NewToken { name, grant: role, lifetime_seconds: ttl.map(to_whole_seconds) };
                println!("{}", hub.create_client()?.post::<api::TokenSecret>(api::TOKENS, &request).await?.token);
            }
            Self::List { output, hub } => {
                let tokens: Vec<api::NamedToken> = hub.create_client()?.get(api::TOKENS, &()).await?;
                let format_row = |token: &api::NamedToken| {
                    let expires = token.expires.map_or("never".into(), format_time);
                    [token.name.clone(), token.grant.to_string(), token.by.clone(), format_time(token.created), expires]
                        .map(|text| (PLAIN, text))
                };
                output.print(&tokens, |tokens| {
                    format_table(["NAME", "ROLE", "BY", "ISSUED", "EXPIRES"], tokens.iter().map(format_row))
                })?;
            }
            Self::Revoke { name, hub } => {
                hub.create_client()?.post::<()>(api::REVOKE_TOKEN, &api::TokenName { name: name.clone() }).await?;
                eprintln!("Revoked {name}.");
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
