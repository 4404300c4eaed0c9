//! The simulated pods of one Deployment, which is updated with `maxUnavailable: 0` and `maxSurge: 100%`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// Long enough that a removal before the replacement is ready shows as a dip.
const STARTUP_DELAY: Duration = Duration::from_millis(400);

/// A pod template's image, `app:VERSION` or `bad:VERSION`. Pods of a bad image never become ready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Image {
    pub version: u32,
    pub is_bad: bool,
}

impl Image {
    pub fn parse(text: &str) -> Self {
        let (name, version) = text.split_once(':').unwrap();
        Self { version: version.parse().unwrap(), is_bad: name == "bad" }
    }
}

impl std::fmt::Display for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", if self.is_bad { "bad" } else { "app" }, self.version)
    }
}

#[derive(Clone)]
struct Pod {
    image: Image,
    start_time: Instant,
    is_ready: bool,
}

#[derive(Default)]
pub struct PodSet {
    pub image: Image,
    pub desired_count: u32,
    pods: Vec<Pod>,
}

impl PodSet {
    pub fn count_ready(&self) -> u32 {
        self.count_pods(|pod| pod.is_ready)
    }

    /// Whether all desired pods have the current image and are ready.
    pub fn is_complete(&self) -> bool {
        self.pods.iter().all(|pod| pod.is_ready && pod.image == self.image)
    }

    fn count_pods(&self, predicate: impl Fn(&Pod) -> bool) -> u32 {
        self.pods.iter().filter(|pod| predicate(pod)).count().try_into().unwrap()
    }

    /// Makes every pod unready, and restarts its startup delay.
    pub fn restart_pods(&mut self) {
        for pod in &mut self.pods {
            pod.start_time = Instant::now();
            pod.is_ready = false;
        }
    }

    /// Creates and removes pods. The ready count falls only if it exceeds `desired_count`.
    pub fn reconcile_pods(&mut self) {
        for pod in &mut self.pods {
            pod.is_ready |= !pod.image.is_bad && pod.start_time.elapsed() >= STARTUP_DELAY;
        }
        self.pods.sort_by_key(|pod| !pod.is_ready);
        let (mut current, mut old): (Vec<_>, Vec<_>) = self.pods.drain(..).partition(|pod| pod.image == self.image);
        let desired_count = self.desired_count as usize;
        current.resize(desired_count, Pod { image: self.image, start_time: Instant::now(), is_ready: false });
        old.truncate(desired_count - current.iter().filter(|pod| pod.is_ready).count());
        self.pods = [current, old].concat();
    }

    pub fn get_status(&self, generation: Option<i64>) -> Value {
        // As with a short `progressDeadlineSeconds`.
        let is_stalled = self.image.is_bad && self.desired_count > 0;
        let condition = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
        json!({
            "observedGeneration": generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.count_pods(|pod| pod.image == self.image),
            "readyReplicas": self.count_ready(),
            "availableReplicas": self.count_ready(),
            "conditions": is_stalled.then_some([condition]),
        })
    }
}
