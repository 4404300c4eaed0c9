//! Polls a [`Source`] at an interval, and immediately when it is triggered.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{HeadError, Source};

/// Requests an immediate poll from the most recently created [`Poller`] of a source. Clones share that poller.
#[derive(Clone, Default)]
pub struct PollTrigger(Arc<Mutex<Option<mpsc::SyncSender<()>>>>);

impl PollTrigger {
    /// Never blocks. Requests that arrive during a poll cause one further poll.
    pub fn request_poll(&self) {
        if let Some(sender) = &*self.0.lock() {
            _ = sender.try_send(());
        }
    }

    /// Redirects requests to the returned receiver. The previous poller is woken, so that it notices its cancellation.
    fn subscribe(&self) -> mpsc::Receiver<()> {
        let (sender, receiver) = mpsc::sync_channel(1);
        if let Some(previous) = self.0.lock().replace(sender) {
            _ = previous.try_send(());
        }
        receiver
    }
}

/// The polling loop of one source.
pub struct Poller<S> {
    source: S,
    interval: Duration,
    requests: mpsc::Receiver<()>,
}

impl<S: Source> Poller<S> {
    /// Takes over the trigger of `source`. Cancel the source's previous poller first.
    pub fn new(source: S, interval: Duration) -> Self {
        let requests = source.trigger().subscribe();
        Self { source, interval, requests }
    }

    /// Passes the result of every poll to `on_poll`. Blocks until it finds `stop` cancelled before a poll.
    pub fn run(self, stop: &CancellationToken, on_poll: impl Fn(Result<S::Revision, HeadError<S::Revision>>)) {
        let mut watch = None;
        while !stop.is_cancelled() {
            let head = self.source.fetch_head();
            // After an error the watched files may have been replaced.
            if watch.is_none() || head.is_err() {
                watch = self.source.start_watch();
                // The head may have moved before the watch began.
                if watch.is_some() && self.source.fetch_head() != head {
                    self.source.trigger().request_poll();
                }
            }
            on_poll(head);
            self.source.compact_storage();
            _ = self.requests.recv_timeout(self.interval);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::ids::SourceId;

    /// A source whose head is the number of fetches so far.
    struct CountingSource {
        id: SourceId,
        trigger: PollTrigger,
        fetch_count: Cell<u32>,
    }

    impl Source for CountingSource {
        type Revision = u32;
        type Watch = ();

        fn id(&self) -> &SourceId {
            &self.id
        }

        fn trigger(&self) -> &PollTrigger {
            &self.trigger
        }

        fn fetch_head(&self) -> Result<u32, HeadError<u32>> {
            self.fetch_count.update(|count| count + 1);
            Ok(self.fetch_count.get())
        }

        fn start_watch(&self) -> Option<()> {
            Some(())
        }

        fn compact_storage(&self) {}
    }

    #[test]
    fn polls_immediately_if_the_head_moved_before_the_watch_or_on_request() {
        let trigger = PollTrigger::default();
        let source = CountingSource { id: "test".into(), trigger: trigger.clone(), fetch_count: Cell::new(0) };
        let stop = CancellationToken::new();
        let heads = RefCell::new(Vec::new());
        let interval = Duration::from_secs(60);
        let start = std::time::Instant::now();
        Poller::new(source, interval).run(&stop, |head| {
            let mut heads = heads.borrow_mut();
            heads.push(head.unwrap());
            if heads.len() == 3 {
                stop.cancel();
            }
            if heads.len() > 1 {
                trigger.request_poll();
            }
        });
        assert_eq!(heads.into_inner(), [1, 3, 4]);
        assert!(start.elapsed() < interval);
    }
}
