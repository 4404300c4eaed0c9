//! Slows down the repairs of an object that another field manager repeatedly reverts.

use std::time::Duration;

use tokio::time::Instant;

use crate::drift;

/// How many consecutive repairs run without a delay.
const MAX_IMMEDIATE_REPAIRS: u32 = 6;
/// A repair within this period after the previous one, or after its delay, counts as consecutive.
const RESET_PERIOD: Duration = Duration::from_secs(15);
const MAX_DELAY: Duration = Duration::from_secs(300);

/// A series of consecutive repairs of one object.
pub struct RepairBackoff {
    /// The field manager that caused the drift, if the API server recorded one.
    pub field_manager: Option<String>,
    repair_count: u32,
    last_repair: Instant,
}

impl RepairBackoff {
    /// Adds a repair of drift by `field_manager` to `previous`. A manual edit ends the series.
    pub fn after_repair(previous: Option<Box<Self>>, field_manager: Option<&str>) -> Option<Box<Self>> {
        if field_manager.is_some_and(drift::is_interactive_tool) {
            return None;
        }
        let now = Instant::now();
        let previous_count = previous
            .filter(|backoff| now < backoff.get_deadline().unwrap_or(backoff.last_repair) + RESET_PERIOD)
            .map_or(0, |backoff| backoff.repair_count);
        let field_manager = field_manager.map(Into::into);
        Some(Box::new(Self { field_manager, repair_count: previous_count + 1, last_repair: now }))
    }

    /// Returns the earliest time of the next repair, or `None` if repairs are not delayed.
    pub fn get_deadline(&self) -> Option<Instant> {
        let exponent = self.repair_count.checked_sub(MAX_IMMEDIATE_REPAIRS)?.min(16);
        Some(self.last_repair + Duration::from_secs(2 << exponent).min(MAX_DELAY))
    }
}
