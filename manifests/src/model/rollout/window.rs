//! The time window in which a stage may update more clusters.

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

/// A recurring time window in a time zone.
#[derive(Clone)]
pub struct Window {
    /// The days on which the window opens. Empty means every day.
    pub(crate) days: Vec<Weekday>,
    pub(crate) from: Time,
    /// The closing time. It is on the next day unless it is after `from`.
    pub(crate) to: Time,
    pub(crate) zone: TimeZone,
}

impl Window {
    /// The earliest time from `now` at which the window is open. A time that daylight saving skips is shifted by the gap.
    pub fn find_next_opening(&self, now: Timestamp) -> Timestamp {
        let today = self.zone.to_datetime(now).date();
        let find_opening_time = |offset: i32| {
            let day = today.checked_add(offset.days()).ok()?;
            let last_day = if self.to > self.from { day } else { day.tomorrow().ok()? };
            let start = self.zone.to_timestamp(day.to_datetime(self.from)).ok()?.max(now);
            let end = self.zone.to_timestamp(last_day.to_datetime(self.to)).ok()?;
            (start < end && (self.days.is_empty() || self.days.contains(&day.weekday()))).then_some(start)
        };
        // Two weeks are searched, since daylight saving can skip a short window once.
        (-1..=14).find_map(find_opening_time).unwrap_or(Timestamp::MAX)
    }
}

impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.days.iter().try_for_each(|day| write!(f, "{:.3} ", format!("{day:?}")))?;
        let from = self.from.strftime("%H:%M");
        let to = self.to.strftime("%H:%M");
        write!(f, "{from}-{to} {}", self.zone.iana_name().unwrap_or("UTC"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_opening(days: &[Weekday], from: &str, to: &str, now: &str) -> String {
        let from = from.parse().unwrap();
        let to = to.parse().unwrap();
        let zone = TimeZone::get("Europe/London").unwrap();
        Window { days: days.to_vec(), from, to, zone }.find_next_opening(now.parse().unwrap()).to_string()
    }

    #[test]
    fn a_window_follows_its_time_zone_across_daylight_saving() {
        // London's clocks go forward at 01:00 UTC on Sunday 28 March 2027, and back on 31 October.
        let open_office_hours = |now| find_opening(&[Weekday::Monday, Weekday::Friday], "09:00", "16:00", now);
        assert_eq!(open_office_hours("2027-03-26T08:59:59Z"), "2027-03-26T09:00:00Z");
        assert_eq!(open_office_hours("2027-03-26T15:59:59Z"), "2027-03-26T15:59:59Z");
        assert_eq!(open_office_hours("2027-03-26T16:00:00Z"), "2027-03-29T08:00:00Z");
        assert_eq!(open_office_hours("2027-10-29T15:00:00Z"), "2027-11-01T09:00:00Z");
        let skipped = find_opening(&[Weekday::Sunday], "01:30", "02:00", "2027-03-27T12:00:00Z");
        assert_eq!(skipped, "2027-04-04T00:30:00Z");
    }

    #[test]
    fn an_overnight_window_belongs_to_the_day_on_which_it_opens() {
        let open_overnight = |now| find_opening(&[Weekday::Friday], "22:00", "04:00", now);
        assert_eq!(open_overnight("2027-01-09T03:00:00Z"), "2027-01-09T03:00:00Z");
        assert_eq!(open_overnight("2027-01-08T03:00:00Z"), "2027-01-08T22:00:00Z");
        assert_eq!(open_overnight("2027-01-09T04:00:00Z"), "2027-01-15T22:00:00Z");
    }
}
