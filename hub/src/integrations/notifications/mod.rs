//! Webhook notifications: [`alerts`] are collected, the [`grouper`] groups them into messages, and these stay in the
//! [`outbox`] until each [`receiver`] has accepted them.

mod alerts;
mod grouper;
mod outbox;
mod receiver;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use grouper::{AlertGrouper, Incident};
use jiff::Timestamp;
use outbox::Outbox;
use receiver::{Format, Receiver};
use serde::{Deserialize, Serialize};

use crate::{
    config::notifications::Options,
    service::QueryContext,
    store::{self, Batch, Document, Store},
};

/// A message that every receiver accepts within this time is never stored, so a restart cannot repeat it from there.
const FIRST_DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);
const DOCUMENT_NAME: &str = "notifications";

/// What has been notified, so that a restarted hub does not repeat it.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct NotifierState {
    #[serde(rename = "keys")]
    sent_keys: BTreeSet<String>,
    #[serde(default, rename = "open")]
    open_incidents: BTreeSet<Incident>,
    /// The id of the newest history record that has been processed.
    #[serde(rename = "record")]
    last_record_id: i64,
}

impl Document for NotifierState {
    const KIND: &'static str = "notifier";
}

/// Sends notifications until it is dropped. Messages link to the dashboard at `hub_url`.
pub async fn run_notifier(context: QueryContext, options: Options, hub_url: String) {
    let json_receivers = options.notify_webhook.iter().map(|url| Receiver { url, format: Format::Json });
    let slack_receivers = options.notify_slack.iter().map(|url| Receiver { url, format: Format::Slack });
    let receivers: Vec<_> = json_receivers.chain(slack_receivers).collect();
    if receivers.is_empty() {
        return;
    }
    let (state, outbox) = loop {
        match load_state(&context.store, &receivers).await {
            Ok(loaded) => break loaded,
            Err(error) => tracing::warn!(%error, "cannot load the state of notifications"),
        }
        tokio::time::sleep(options.notify_delay).await;
    };
    let deliveries = receivers.iter().map(|receiver| receiver.deliver_messages(&outbox, &hub_url));
    tokio::join!(queue_messages(&context, &options, state, &outbox), futures::future::join_all(deliveries));
}

async fn load_state(store: &Store, receivers: &[Receiver<'_>]) -> Result<(NotifierState, Outbox), store::Error> {
    let state = match store.get::<NotifierState>(DOCUMENT_NAME).await? {
        Some(state) => state,
        None => {
            NotifierState { last_record_id: alerts::get_newest_record_id(store).await?, ..NotifierState::default() }
        }
    };
    Ok((state, Outbox::load(store, receivers.iter().map(Receiver::compute_id).collect()).await?))
}

/// Continues while the database fails, since that is a subject of notifications too.
async fn queue_messages(context: &QueryContext, options: &Options, mut saved: NotifierState, outbox: &Outbox) {
    let mut grouper = AlertGrouper::new(options.notify_delay, &saved.sent_keys, &saved.open_incidents, Instant::now());
    let mut last_record_id = saved.last_record_id;
    let mut was_failing = false;
    loop {
        tokio::time::sleep(options.notify_delay / 4).await;
        let mut alerts = alerts::list_active_alerts(context);
        let read_result =
            alerts::read_events(&context.store, &mut last_record_id).await.map(|events| alerts.extend(events));
        alerts.retain(|alert| options.notify_about.is_empty() || options.notify_about.contains(&alert.topic));
        let messages = grouper.process_alerts(alerts, &alerts::list_disconnected_clusters(context), Instant::now());
        if !messages.is_empty() {
            for message in messages {
                outbox.add_message(message, Timestamp::now());
            }
            _ = tokio::time::timeout(FIRST_DELIVERY_TIMEOUT, outbox.wait_until_delivered()).await;
        }
        outbox.remove_finished_messages(Timestamp::now());
        let current = NotifierState {
            sent_keys: grouper.list_sent_keys(),
            open_incidents: grouper.list_open_incidents(),
            last_record_id: if grouper.is_idle() { last_record_id } else { saved.last_record_id },
        };
        let batch = if current == saved { Batch::default() } else { Batch::default().put(DOCUMENT_NAME, &current) };
        let write_result = outbox.save_with(&context.store, batch).await.map(|()| saved = current);
        let result = read_result.and(write_result);
        if !was_failing && let Err(error) = &result {
            tracing::warn!(%error, "cannot read or store the state of notifications");
        }
        was_failing = result.is_err();
    }
}
