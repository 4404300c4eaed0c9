//! The stored form of a schedule that repeats every week.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use jiff::{
    ToSpan,
    civil::{Time, Weekday},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};

use crate::model::rollout::{SyncSchedule, Window};

const MINUTES_PER_DAY: usize = 24 * 60;
const MINUTES_PER_WEEK: usize = 7 * MINUTES_PER_DAY;

/// See [`SyncSchedule`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScheduleSpec {
    pub description: String,
    pub windows: Vec<WindowSpec>,
    pub allows_approval: bool,
}

/// See [`Window`]. Days count from Sunday, and times are in minutes from midnight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowSpec {
    days: Vec<i8>,
    from: u16,
    to: u16,
    zone: String,
}

impl ScheduleSpec {
    /// Returns the schedule. A window in a time zone that this machine does not know is never open.
    pub fn to_schedule(&self) -> SyncSchedule {
        let to_time = |minutes: u16| Time::midnight().wrapping_add(i32::from(minutes).minutes());
        let to_window = |spec: &WindowSpec| {
            let days = spec.days.iter().map(|day| Weekday::Sunday.wrapping_add(*day)).collect();
            Some(Window { days, from: to_time(spec.from), to: to_time(spec.to), zone: TimeZone::get(&spec.zone).ok()? })
        };
        let windows = self.windows.iter().filter_map(to_window).collect();
        SyncSchedule { description: self.description.clone(), windows, allows_approval: self.allows_approval }
    }
}

/// A set of the minutes of a week.
pub(crate) struct WeeklyMinutes(FixedBitSet);

impl Default for WeeklyMinutes {
    fn default() -> Self {
        Self(FixedBitSet::with_capacity(MINUTES_PER_WEEK))
    }
}

impl WeeklyMinutes {
    /// Adds `minute_count` minutes from `start`, which is in minutes from the midnight that begins `day`. Sunday is 0.
    pub fn insert_period(&mut self, day: usize, start: usize, minute_count: usize) {
        let start = (day * MINUTES_PER_DAY + start) % MINUTES_PER_WEEK;
        let end = start + minute_count.min(MINUTES_PER_WEEK);
        self.0.insert_range(start..end.min(MINUTES_PER_WEEK));
        self.0.insert_range(..end.saturating_sub(MINUTES_PER_WEEK));
    }

    /// Returns the other minutes of the week.
    pub fn into_complement(mut self) -> Self {
        self.0.toggle_range(..);
        self
    }

    /// Returns windows that are open in exactly these minutes, by the clocks of `zone`.
    pub fn to_windows(&self, zone: &str) -> Vec<WindowSpec> {
        let mut days_by_period = BTreeMap::<_, Vec<_>>::new();
        let minutes: Vec<_> = self.0.ones().collect();
        for run in minutes.chunk_by(|a, b| a + 1 == *b && b % MINUTES_PER_DAY != 0) {
            let from = run[0] % MINUTES_PER_DAY;
            let period = (from as u16, (from + run.len()) as u16);
            days_by_period.entry(period).or_default().push((run[0] / MINUTES_PER_DAY) as i8);
        }
        days_by_period.into_iter().map(|((from, to), days)| WindowSpec { days, from, to, zone: zone.into() }).collect()
    }
}
