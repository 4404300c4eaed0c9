//! Posts the outbox to one webhook. Each receiver has its own loop, so one that is down delays no other.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_object::Digest;
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use super::{grouper::Message, outbox::Outbox};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(MAX_RETRY_DELAY)
    .without_max_times();

/// The body that a receiver expects. The discriminants are part of stored receiver ids.
#[derive(Clone, Copy)]
pub enum Format {
    Json = 0,
    Slack = 1,
}

/// One webhook.
pub struct Receiver<'a> {
    pub url: &'a Url,
    pub format: Format,
}

#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error("the receiver returned {0}")]
    Status(StatusCode),
    #[error("{}", muster_protocol::client::format_error_chain(.0))]
    Network(reqwest::Error),
}

impl DeliveryError {
    /// Whether the receiver objects to the message's content, and so may accept the next one.
    fn is_about_message(&self) -> bool {
        matches!(
            self,
            Self::Status(StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY)
        )
    }
}

impl Receiver<'_> {
    /// Returns the id under which deliveries are stored. It does not reveal the URL, which is a secret.
    pub fn compute_id(&self) -> Digest {
        Digest::hash_parts([self.url.as_str().as_bytes(), &[self.format as u8]])
    }

    /// Posts the messages in `outbox`, with retries, until it is dropped.
    pub async fn deliver_messages(&self, outbox: &Outbox, hub_url: &str) {
        let mut additions = outbox.additions.subscribe();
        // `None` while deliveries succeed.
        let mut backoff = None;
        loop {
            additions.mark_unchanged();
            let Err(error) = self.post_undelivered(outbox, hub_url).await else {
                if backoff.take().is_some() {
                    tracing::info!(host = self.url.host_str(), "notifications are delivered again");
                }
                _ = additions.changed().await;
                continue;
            };
            if backoff.is_none() {
                tracing::error!(
                    host = self.url.host_str(),
                    "a notification was not delivered, and is retried: {error}"
                );
            }
            let retry_delay = backoff.get_or_insert_with(|| BACKOFF.build()).next().unwrap_or(MAX_RETRY_DELAY);
            tokio::select! {
                () = tokio::time::sleep(retry_delay) => {}
                _ = additions.changed(), if error.is_about_message() => {}
            }
        }
    }

    /// Posts in order, and stops at an error unless it concerns only that message.
    async fn post_undelivered(&self, outbox: &Outbox, hub_url: &str) -> Result<(), DeliveryError> {
        let receiver_id = self.compute_id();
        let mut min_serial = 0;
        let mut result = Ok(());
        while let Some((serial, message)) = outbox.find_undelivered_message(receiver_id, min_serial) {
            min_serial = serial + 1;
            match self.post_message(&message, hub_url).await {
                Ok(()) => outbox.record_delivery(serial, receiver_id),
                Err(error) if error.is_about_message() => result = Err(error),
                Err(error) => return Err(error),
            }
        }
        result
    }

    async fn post_message(&self, message: &Message, hub_url: &str) -> Result<(), DeliveryError> {
        let page_url = format!("{hub_url}{}", message.topic.get_page_path());
        let body = match self.format {
            Format::Json => format_json(message, &page_url),
            Format::Slack => format_slack(message, &page_url),
        };
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        let response = async { client.build()?.post(self.url.clone()).json(&body).send().await }.await;
        let status = response.map_err(|error| DeliveryError::Network(error.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(DeliveryError::Status(status)) }
    }
}

fn format_json(message: &Message, url: &str) -> Value {
    let Message { topic, resolved, reason, title, clusters, lines } = message;
    let reason = reason.as_deref().unwrap_or("Unknown");
    json!({
        "version": 1, "topic": topic, "resolved": resolved, "reason": reason, "title": title,
        "clusters": clusters, "lines": lines, "url": url,
    })
}

/// Slack reads `&`, `<` and `>` as markup, mentions included, and nothing else inside a code block.
fn format_slack(message: &Message, url: &str) -> Value {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
    let text = format!("*<{url}|{}>*\n```{}```", escape(&message.title), escape(&message.lines.join("\n")));
    json!({"text": text, "unfurl_links": false, "unfurl_media": false})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::notifications::Topic;

    #[test]
    fn a_member_cannot_mention_or_link_in_slack() {
        let lines = vec!["``` <!channel> <https://example.com|here> &".into()];
        let message = Message {
            topic: Topic::Drift,
            resolved: false,
            reason: None,
            title: "Drift".into(),
            clusters: Default::default(),
            lines,
        };
        let expected = "*<u|Drift>*\n```''' &lt;!channel&gt; &lt;https://example.com|here&gt; &amp;```";
        assert_eq!(format_slack(&message, "u")["text"], expected);
    }
}
