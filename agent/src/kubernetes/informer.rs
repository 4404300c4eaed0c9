//! Feeds a cache from kube's `watcher`.
//!
//! The watcher has no timeout for lists, ignores `Retry-After`, and restarts a watch that ends without any delay. Its
//! requests therefore go through [`send_request`], and it is replaced after any error, which forces a new list.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use http::{Request, Response};
use kube::{client::Body, runtime::watcher};
use tokio::time::Instant;

use super::{
    ApiClient, ApiError,
    api::{LIST_TIMEOUT, REQUEST_TIMEOUT, read_body},
    resource::{RawObject, UnparsedObject},
    watch::{MIN_HEALTHY_WATCH_DURATION, ObjectQuery, PAGE_SIZE, WATCH_TIMEOUT_SECONDS},
};
use crate::backoff::Backoff;

/// A change to a cached collection, or the error after which the collection is listed again.
pub type CacheEvent = Result<watcher::Event<RawObject>, ApiError>;

/// Lists and watches the objects of `query`, and passes each event to `handle_event`. Never returns.
pub async fn run_informer(api: ApiClient, query: ObjectQuery, mut handle_event: impl FnMut(CacheEvent)) {
    let mut backoff = Backoff::default();
    loop {
        let mut events = pin!(create_watcher(&api, &query));
        let mut listed_at = None;
        let error = loop {
            let event = match events.next().await.expect("a watcher never ends") {
                Ok(watcher::Event::Init) => watcher::Event::Init,
                Ok(watcher::Event::InitApply(object)) => watcher::Event::InitApply(object.into()),
                Ok(watcher::Event::InitDone) => {
                    listed_at = Some(Instant::now());
                    watcher::Event::InitDone
                }
                Ok(watcher::Event::Apply(object)) => watcher::Event::Apply(object.into()),
                Ok(watcher::Event::Delete(object)) => watcher::Event::Delete(object.into()),
                Err(error) => break error,
            };
            handle_event(Ok(event));
        };
        handle_event(Err(error.into()));
        if listed_at.is_some_and(|time| time.elapsed() > MIN_HEALTHY_WATCH_DURATION) {
            backoff = Backoff::default();
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

fn create_watcher(
    api: &ApiClient,
    query: &ObjectQuery,
) -> impl futures::Stream<Item = watcher::Result<watcher::Event<UnparsedObject>>> + use<> {
    let api = api.clone();
    let mut last_watch_start: Option<Instant> = None;
    let service = tower::service_fn(move |request: Request<Body>| {
        let is_watch =
            request.uri().query().is_some_and(|parameters| parameters.split('&').any(|pair| pair == "watch=true"));
        let mut previous_watch_duration = None;
        if is_watch {
            previous_watch_duration = last_watch_start.replace(Instant::now()).map(|start| start.elapsed());
        }
        send_request(api.clone(), request.map(|_| Vec::new()), is_watch, previous_watch_duration)
    });
    let client = kube::Client::new(service, "default");
    let objects = match query.resource.filter_namespace(&query.namespace) {
        Some(namespace) => kube::Api::namespaced_with(client, namespace, &query.resource),
        None => kube::Api::all_with(client, &query.resource),
    };
    let config = watcher::Config {
        label_selector: query.label_selector.clone(),
        field_selector: query.field_selector.clone(),
        ..watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_TIMEOUT_SECONDS)
    };
    watcher(objects, config)
}

async fn send_request(
    api: ApiClient,
    request: Request<Vec<u8>>,
    is_watch: bool,
    previous_watch_duration: Option<Duration>,
) -> Result<Response<Body>, ApiError> {
    // A proxy may close watches before they deliver any event, and only a list can reveal what was missed.
    if let Some(duration) = previous_watch_duration.filter(|duration| *duration <= MIN_HEALTHY_WATCH_DURATION) {
        return Err(ApiError::transient(format!("a watch was closed after {duration:?}")));
    }
    if is_watch {
        return Ok(Response::new(api.send(request, REQUEST_TIMEOUT).await?));
    }
    Ok(Response::new(read_body(api.send(request, LIST_TIMEOUT).await?).await?.into()))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use tokio::sync::mpsc;
    use tokio_util::task::AbortOnDropHandle;

    use super::{super::Resource, *};

    const LIST: &str = r#"{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"7"},
        "items":[{"metadata":{"namespace":"shop","name":"a","resourceVersion":"5"},"spec":{"nodeName":"n1"}}]}"#;
    const WATCH: &str = concat!(
        r#"{"type":"ADDED","object":{"metadata":{"name":"b","resourceVersion":"8"},"spec":{"nodeName":"n2"}}}"#,
        "\n",
        r#"{"type":"DELETED","object":{"metadata":{"name":"a","resourceVersion":"9"}}}"#,
        "\n",
    );

    /// Returns the first `count` events from a mock API server. `respond` takes whether the request is a watch.
    async fn collect_events(count: usize, respond: fn(bool) -> (u16, &'static str)) -> Vec<String> {
        let server = tower::service_fn(move |request: Request<Body>| async move {
            assert_eq!(request.uri().path(), "/api/v1/namespaces/shop/pods");
            let parameters = request.uri().query().unwrap();
            assert!(parameters.contains("labelSelector=app%3Dweb"), "{parameters}");
            let (status, body) = respond(parameters.contains("watch=true"));
            Ok::<_, Infallible>(Response::builder().status(status).body(Body::from(body.as_bytes().to_vec())).unwrap())
        });
        let api = ApiClient::new(kube::Client::new(server, "default"));
        let query = ObjectQuery::new(&Resource::namespaced("v1", "pods"), "shop").with_labels("app=web");
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let _informer = AbortOnDropHandle::new(tokio::spawn(run_informer(api, query, move |event| {
            _ = sender.send(match event {
                Ok(watcher::Event::Init) => "init".into(),
                Ok(watcher::Event::InitDone) => "done".into(),
                Ok(watcher::Event::InitApply(pod) | watcher::Event::Apply(pod)) => {
                    format!("{} on {}", pod.meta.name, pod.parse()["spec"]["nodeName"].as_str().unwrap())
                }
                Ok(watcher::Event::Delete(pod)) => format!("{} deleted", pod.meta.name),
                Err(error) => format!("error {}", error.code),
            });
        })));
        let mut events = Vec::new();
        while events.len() < count {
            events.push(receiver.recv().await.unwrap());
        }
        events
    }

    #[tokio::test]
    async fn a_watch_that_closes_early_is_followed_by_a_list() {
        let events = collect_events(8, |is_watch| (200, if is_watch { WATCH } else { LIST })).await;
        assert_eq!(events, ["init", "a on n1", "done", "b on n2", "a deleted", "error 0", "init", "a on n1"]);
    }

    #[tokio::test]
    async fn a_rejected_watch_keeps_its_status_code_and_is_followed_by_a_list() {
        let events = collect_events(6, |is_watch| if is_watch { (403, "") } else { (200, LIST) }).await;
        assert_eq!(events, ["init", "a on n1", "done", "error 403", "init", "a on n1"]);
    }
}
