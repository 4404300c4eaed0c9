//! Messages that some receiver has not accepted yet. They are stored, so delivery continues in the next term.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use muster_object::Digest;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::grouper::Message;
use crate::store::{self, Batch, Document, Store};

const MAX_MESSAGES: usize = 500;
const RETENTION: SignedDuration = SignedDuration::from_hours(72);

#[derive(Serialize, Deserialize)]
struct QueuedMessage {
    message: Message,
    queued_at: Timestamp,
    /// Digests of the receivers' URLs, which are secrets. A receiver with a corrected URL is a new one.
    accepted_by: BTreeSet<Digest>,
}

impl Document for QueuedMessage {
    const KIND: &'static str = "notification";
}

#[derive(Default)]
struct Queue {
    messages: BTreeMap<u64, QueuedMessage>,
    next_serial: u64,
    /// The serials whose stored document is outdated.
    unsaved: BTreeSet<u64>,
}

/// The queue of messages, shared by all receivers.
pub struct Outbox {
    queue: Mutex<Queue>,
    receiver_ids: BTreeSet<Digest>,
    /// Changes when a message is added.
    pub additions: watch::Sender<()>,
    deliveries: watch::Sender<()>,
}

impl Outbox {
    /// Loads the stored messages, which are due to each of `receiver_ids`.
    pub async fn load(store: &Store, receiver_ids: BTreeSet<Digest>) -> Result<Self, store::Error> {
        let documents = store.list::<QueuedMessage>().await?.into_iter();
        let messages: BTreeMap<u64, _> =
            documents.filter_map(|(name, queued)| Some((name.parse().ok()?, queued))).collect();
        let next_serial = messages.last_key_value().map_or(0, |(serial, _)| serial + 1);
        let queue = Mutex::new(Queue { messages, next_serial, unsaved: BTreeSet::new() });
        Ok(Self { queue, receiver_ids, additions: watch::Sender::default(), deliveries: watch::Sender::default() })
    }

    /// Queues `message`, and wakes the receivers.
    pub fn add_message(&self, message: Message, queued_at: Timestamp) {
        let mut queue = self.queue.lock();
        let serial = queue.next_serial;
        queue.next_serial += 1;
        queue.messages.insert(serial, QueuedMessage { message, queued_at, accepted_by: BTreeSet::new() });
        queue.unsaved.insert(serial);
        self.additions.send_replace(());
    }

    /// Returns the oldest message with a serial of at least `min_serial` that `receiver_id` has not accepted.
    pub fn find_undelivered_message(&self, receiver_id: Digest, min_serial: u64) -> Option<(u64, Message)> {
        let queue = self.queue.lock();
        let found = queue.messages.range(min_serial..).find(|(_, queued)| !queued.accepted_by.contains(&receiver_id));
        found.map(|(serial, queued)| (*serial, queued.message.clone()))
    }

    /// Records that `receiver_id` has accepted the message `serial`.
    pub fn record_delivery(&self, serial: u64, receiver_id: Digest) {
        let Queue { messages, unsaved, .. } = &mut *self.queue.lock();
        if let Some(queued) = messages.get_mut(&serial) {
            queued.accepted_by.insert(receiver_id);
            unsaved.insert(serial);
            self.deliveries.send_replace(());
        }
    }

    /// Waits until every receiver has accepted every message.
    pub async fn wait_until_delivered(&self) {
        let is_delivered = || self.receiver_ids.iter().all(|id| self.find_undelivered_message(*id, 0).is_none());
        let mut deliveries = self.deliveries.subscribe();
        while !is_delivered() {
            _ = deliveries.changed().await;
        }
    }

    /// Removes the messages that every receiver has accepted, and then those past the limits on count and age.
    pub fn remove_finished_messages(&self, now: Timestamp) {
        let Queue { messages, unsaved, .. } = &mut *self.queue.lock();
        let delivered = messages.extract_if(.., |_, queued| queued.accepted_by.is_superset(&self.receiver_ids));
        unsaved.extend(delivered.map(|(serial, _)| serial));
        while let Some((_, oldest)) = messages.first_key_value()
            && (messages.len() > MAX_MESSAGES || now.duration_since(oldest.queued_at) > RETENTION)
        {
            tracing::error!(
                title = oldest.message.title,
                "an undelivered notification is discarded: the queue keeps {MAX_MESSAGES} messages for {RETENTION:#}"
            );
            unsaved.extend(messages.pop_first().map(|(serial, _)| serial));
        }
    }

    /// Writes `batch` and the queue's changes in one transaction.
    pub async fn save_with(&self, store: &Store, mut batch: Batch) -> Result<(), store::Error> {
        let serials = std::mem::take(&mut self.queue.lock().unsaved);
        for serial in &serials {
            batch = match self.queue.lock().messages.get(serial) {
                Some(queued) => batch.put(&serial.to_string(), queued),
                None => batch.delete::<QueuedMessage>(&serial.to_string()),
            };
        }
        store.write(batch).await.inspect_err(|_| self.queue.lock().unsaved.extend(serials))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::notifications::Topic;

    #[tokio::test]
    async fn a_message_stays_for_each_receiver_until_it_accepts_or_a_limit_is_reached() {
        let (_directory, store) = Store::create_for_test().await;
        let [first, second] = ["first", "second"].map(Digest::hash_bytes);
        let reload = async |outbox: Outbox, now| {
            outbox.remove_finished_messages(now);
            outbox.save_with(&store, Batch::default()).await.unwrap();
            Outbox::load(&store, [first, second].into()).await.unwrap()
        };
        let find_title = |outbox: &Outbox, id| outbox.find_undelivered_message(id, 0).map(|(_, message)| message.title);
        let now = Timestamp::now();
        let outbox = Outbox::load(&store, [first, second].into()).await.unwrap();
        for index in 0..MAX_MESSAGES + 2 {
            let title = index.to_string();
            let message = Message {
                topic: Topic::Drift,
                resolved: false,
                reason: None,
                title,
                clusters: [].into(),
                lines: vec![],
            };
            outbox.add_message(message, now);
        }
        outbox.record_delivery(2, first);
        let outbox = reload(outbox, now).await;
        assert_eq!([first, second].map(|id| find_title(&outbox, id).unwrap()), ["3", "2"]);

        outbox.record_delivery(2, second);
        let outbox = reload(outbox, now).await;
        assert_eq!(find_title(&outbox, Digest::hash_bytes("new")).unwrap(), "3");
        assert_eq!(find_title(&reload(outbox, now + RETENTION * 2).await, first), None);
    }
}
