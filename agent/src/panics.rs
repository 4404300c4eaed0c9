//! Detects a panic in any task or thread. An agent with a dead watch would keep the Lease and report stale state.

use tokio::sync::mpsc;

/// Installs a process-wide hook. The receiver gets the source location of each later panic.
pub fn watch_panics() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        previous_hook(panic);
        _ = sender.send(panic.location().map(ToString::to_string).unwrap_or_default());
    }));
    receiver
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_panic_in_a_detached_task_is_reported() {
        let mut locations = super::watch_panics();
        drop(tokio::spawn(async { panic!("injected") }));
        // Other tests share the hook.
        let wait_for_panic = async { while !locations.recv().await.unwrap().starts_with(file!()) {} };
        tokio::time::timeout(std::time::Duration::from_secs(120), wait_for_panic).await.unwrap();
    }
}
