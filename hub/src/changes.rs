//! Notification that state which operators can see has changed.

use tokio::sync::watch;

/// Wakes the subscribers that render the hub's state. Clones share one channel, and notifications coalesce.
#[derive(Clone, Default)]
pub struct ChangeNotifier(watch::Sender<()>);

impl ChangeNotifier {
    /// Wakes every subscriber.
    pub fn notify(&self) {
        self.0.send_replace(());
    }

    /// Returns a receiver that is marked as changed by each later [`Self::notify`].
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }
}
