//! Push webhooks of Git hosts and registries. A webhook only triggers a poll; no content is taken from it.
//!
//! The start of the [`payload`] names a repository, which selects the few secrets that the [`proof`] is checked against.
//! So the cost of a request does not depend on the number of secrets.

mod matching;
mod payload;
mod proof;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use futures::StreamExt;
use matching::NamedRepositories;
use muster_manifests::{SourceRef, VersionSelector};
use proof::Proof;

use super::ApiError;
use crate::{config::files, http::context::Hub, source::Source as _};

/// The path that Git hosts and registries post to.
pub const PATH: &str = "/v1/webhook";
/// The largest payload that GitHub sends.
const MAX_BODY_BYTES: usize = 25 << 20;
/// How much of a body is buffered and searched for its repository. The rest is hashed as a stream.
const MAX_PARSED_BYTES: usize = 512 << 10;
/// How many secrets from `--credentials` a request is checked against. It is always this many, so that the time to
/// hash a body does not reveal whether its repository has a secret.
const SOURCE_SECRET_COUNT: usize = 3;

/// A repository that a payload names, and the file with its secret.
struct Target {
    /// `None` for a repository that is not a source.
    source: Option<SourceRef>,
    secret_file: Option<PathBuf>,
}

/// Authenticates the request, and polls the repositories that it names and that its secret covers.
pub async fn handle_webhook(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, ApiError> {
    let shared_file = hub.options.git.webhook_secret_file.as_deref();
    let has_credentials = hub.options.builds.fetch.has_credentials();
    if shared_file.is_none() && !has_credentials {
        return Err(ApiError::not_found("webhooks are disabled; set --webhook-secret-file on the hub"));
    }
    let create_rejection = || {
        ApiError::unauthenticated(
            "invalid webhook signature: it matches neither --webhook-secret-file nor the repository's \
             `webhookSecretFile`",
        )
    };
    let proof = Proof::from_headers(&headers).ok_or_else(create_rejection)?;
    let mut chunks = Body::new(http_body_util::Limited::new(body, MAX_BODY_BYTES)).into_data_stream().fuse();
    let mut start = Vec::new();
    while start.len() < MAX_PARSED_BYTES
        && let Some(chunk) = chunks.next().await
    {
        start.extend_from_slice(&chunk.map_err(|_| create_rejection())?);
    }
    let payload = payload::parse_payload(&start[..start.len().min(MAX_PARSED_BYTES)]);
    let fleet = SourceRef { repo: hub.options.repo.clone(), selector: VersionSelector::Default };
    let targets = list_targets(&hub, &fleet, &payload.urls);

    let mut secret_files = vec![shared_file];
    for file in targets.iter().filter_map(|target| target.secret_file.as_deref()) {
        if secret_files.len() <= SOURCE_SECRET_COUNT && !secret_files.contains(&Some(file)) {
            secret_files.push(Some(file));
        }
    }
    secret_files.resize(if has_credentials { 1 + SOURCE_SECRET_COUNT } else { 1 }, None);
    let read_secret = |file| files::read_text(file).inspect_err(|error| tracing::error!("{error}")).ok();
    let secrets: Vec<_> = secret_files.iter().map(|file| file.and_then(read_secret)).collect();
    let mut verifier = proof.create_verifier(&secrets, payload::is_form(&start));
    verifier.update(&std::mem::take(&mut start));
    while let Some(chunk) = chunks.next().await {
        verifier.update(&chunk.map_err(|_| create_rejection())?);
    }
    let matches = verifier.list_matches();
    if !matches.contains(&true) {
        return Err(match (shared_file, &secrets[0]) {
            (Some(_), None) => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the hub cannot read its webhook secret"),
            _ => create_rejection(),
        });
    }

    let has_shared_secret = matches[0];
    let is_covered = |target: &&Target| {
        let mut results = secret_files.iter().zip(&matches);
        has_shared_secret || results.any(|(file, is_match)| *is_match && *file == target.secret_file.as_deref())
    };
    let sources: BTreeSet<_> = targets.iter().filter(is_covered).filter_map(|target| target.source.as_ref()).collect();
    // A registry also reports each of the hub's own downloads.
    if !payload.is_download {
        hub.queries.tracker.request_polls(|source| sources.contains(source));
        if has_shared_secret || sources.contains(&fleet) {
            hub.queries.source.trigger().request_poll();
        }
    }
    Ok(StatusCode::ACCEPTED)
}

/// Lists the sources that `urls` name, the closest matches first, and then `urls` themselves. A webhook of a whole
/// organization also reports repositories that are not sources, and a host disables or retries one that fails.
fn list_targets(hub: &Hub, fleet: &SourceRef, urls: &[String]) -> Vec<Target> {
    let fetcher = hub.queries.tracker.builder.get_fetcher();
    let find_secret_file = |url: &str| fetcher.locate_endpoint(url).ok()?.credentials.webhook_secret_file;
    let named = NamedRepositories::new(urls);
    let sources = hub.queries.tracker.list_statuses().into_keys().chain([fleet.clone()]);
    let match_source =
        |source: SourceRef| Some((named.match_source(&source, &fetcher.apply_mirrors(&source.repo))?, source));
    let mut sources: Vec<_> = sources.filter_map(match_source).collect();
    sources.sort();
    let sources = sources
        .into_iter()
        .map(|(_, source)| Target { secret_file: find_secret_file(&source.repo), source: Some(source) });
    sources.chain(urls.iter().map(|url| Target { source: None, secret_file: find_secret_file(url) })).collect()
}
