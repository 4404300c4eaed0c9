//! An AppProject's `syncWindows`, as weekly schedules.

use std::{collections::BTreeSet, ops::RangeInclusive};

use jiff::{SignedDuration, tz::TimeZone};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::super::spec::Destination;
use crate::{
    diagnostics::location::SourceLocation,
    model::child_policies::{ChildPolicies, ScheduleSpec, WeeklyMinutes, matches_glob},
    parse::lowering::LoweringContext,
};

const DAY_NAMES: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SyncWindow {
    kind: String,
    schedule: String,
    duration: String,
    applications: Vec<String>,
    namespaces: Vec<String>,
    clusters: Vec<String>,
    manual_sync: bool,
    time_zone: String,
    and_operator: bool,
    #[serde(rename = "description")]
    _description: Value,
    /// A release is not interrupted either way.
    #[serde(rename = "syncOverrun")]
    _sync_overrun: Value,
}

/// Why a window cannot become a weekly schedule.
#[derive(Debug, PartialEq, thiserror::Error)]
enum WindowError {
    #[error("its `kind` is neither `allow` nor `deny`")]
    InvalidKind,
    #[error("its `schedule` is not a cron expression of five fields")]
    InvalidSchedule,
    #[error("its `schedule` names months or days of the month, which is not supported")]
    NotWeekly,
    #[error("its `duration` is not one such as 90m or 8h")]
    InvalidDuration,
    #[error("its `timeZone` is not an IANA name")]
    InvalidTimeZone,
}

impl SyncWindow {
    fn selects_application(&self, name: &str, destination: &Destination) -> bool {
        let terms = [
            (&self.applications, &[name][..]),
            (&self.clusters, &[destination.name.as_str(), destination.server.as_str()][..]),
            (&self.namespaces, &[destination.namespace.as_str()][..]),
        ];
        let matches = |(patterns, values): &(&Vec<String>, &[&str])| {
            let matches_value = |pattern: &str, value: &str| !value.is_empty() && matches_glob(pattern, value);
            patterns.iter().any(|pattern| pattern == "*" || values.iter().any(|value| matches_value(pattern, value)))
        };
        terms.iter().any(matches) && (!self.and_operator || terms.iter().filter(|term| !term.0.is_empty()).all(matches))
    }

    fn get_time_zone(&self) -> &str {
        if self.time_zone.is_empty() { "UTC" } else { &self.time_zone }
    }

    /// Returns the minutes in which it allows a sync.
    fn compute_open_minutes(&self) -> Result<WeeklyMinutes, WindowError> {
        TimeZone::get(self.get_time_zone()).map_err(|_| WindowError::InvalidTimeZone)?;
        let duration: SignedDuration = self.duration.parse().map_err(|_| WindowError::InvalidDuration)?;
        let minute_count = usize::try_from(duration.as_secs()).map_err(|_| WindowError::InvalidDuration)?.div_ceil(60);
        let fields: Vec<_> = self.schedule.split_whitespace().collect();
        let [minutes, hours, month_days, months, days] = fields[..] else { return Err(WindowError::InvalidSchedule) };
        if ![month_days, months].iter().all(|field| ["*", "?", "*/1"].contains(field)) {
            return Err(WindowError::NotWeekly);
        }
        let parse = |field, range, names| parse_cron_field(field, range, names).ok_or(WindowError::InvalidSchedule);
        let (minutes, hours) = (parse(minutes, 0..=59, &[])?, parse(hours, 0..=23, &[])?);
        let mut active = WeeklyMinutes::default();
        for day in parse(days, 0..=6, &DAY_NAMES)? {
            for start in hours.iter().flat_map(|hour| minutes.iter().map(move |minute| hour * 60 + minute)) {
                active.insert_period(day, start, minute_count);
            }
        }
        match self.kind.as_str() {
            "allow" => Ok(active),
            "deny" => Ok(active.into_complement()),
            _ => Err(WindowError::InvalidKind),
        }
    }
}

/// Returns the values in `range` that `field` lists. `names` stand for the values from 0.
fn parse_cron_field(field: &str, range: RangeInclusive<usize>, names: &[&str]) -> Option<BTreeSet<usize>> {
    let parse_value = |text: &str| {
        let value = names.iter().position(|name| name.eq_ignore_ascii_case(text)).or_else(|| text.parse().ok());
        value.filter(|value| range.contains(value))
    };
    let mut values = BTreeSet::new();
    for term in field.split(',') {
        let (bounds, step) = term.split_once('/').map_or((term, None), |(bounds, step)| (bounds, Some(step)));
        let (first, last) = match bounds.split_once('-') {
            _ if ["*", "?"].contains(&bounds) => (*range.start(), *range.end()),
            Some((first, last)) => (parse_value(first)?, parse_value(last)?),
            None if step.is_some() => (parse_value(bounds)?, *range.end()),
            None => (parse_value(bounds)?, parse_value(bounds)?),
        };
        let step = step.unwrap_or("1").parse().ok().filter(|step| *step > 0 && first <= last)?;
        values.extend((first..=last).step_by(step));
    }
    Some(values)
}

/// Adds those of `windows` that select the Application to `policies`. `project` names the document at `location`.
pub(super) fn apply_sync_windows(
    context: &mut LoweringContext,
    (project, location): (&str, &SourceLocation),
    windows: &[SyncWindow],
    destination: &Destination,
    policies: &mut ChildPolicies,
) {
    let name = context.key.name();
    let description = format!("an `allow` window of {project}");
    let mut allowed = None;
    for (index, window) in
        windows.iter().enumerate().filter(|(_, window)| window.selects_application(name, destination))
    {
        let open_windows = match window.compute_open_minutes() {
            Ok(minutes) => minutes.to_windows(window.get_time_zone()),
            Err(error) => {
                let message = format!(
                    "this window cannot be followed, so the changes of its Applications need approval: {error}"
                );
                context.warn_at(location.join(format!("spec/syncWindows/{index}")), message);
                policies.approval_cause.get_or_insert(format!("a sync window of {project} cannot be followed"));
                continue;
            }
        };
        if window.kind == "deny" {
            let description = format!("the end of the `deny` window `{}` of {project}", window.schedule);
            policies.schedules.push(ScheduleSpec {
                description,
                windows: open_windows,
                allows_approval: window.manual_sync,
            });
            continue;
        }
        let schedule = allowed.get_or_insert_with(|| ScheduleSpec {
            description: description.clone(),
            windows: Vec::new(),
            allows_approval: true,
        });
        schedule.windows.extend(open_windows);
        schedule.allows_approval &= window.manual_sync;
    }
    policies.schedules.extend(allowed);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::SyncSchedule;

    fn find_opening(kind: &str, schedule: &str, duration: &str, zone: &str, now: &str) -> Result<String, WindowError> {
        let [kind, schedule, duration, time_zone] = [kind, schedule, duration, zone].map(String::from);
        let window = SyncWindow { kind, schedule, duration, time_zone, ..SyncWindow::default() };
        let windows = window.compute_open_minutes()?.to_windows(window.get_time_zone());
        let schedule = ScheduleSpec { windows, ..ScheduleSpec::default() }.to_schedule();
        let opening = SyncSchedule::find_common_opening(&[&schedule], now.parse().unwrap());
        Ok(opening.map_or("never".into(), |time| time.to_string()))
    }

    #[test]
    fn window_opens_by_its_schedule_duration_and_time_zone() {
        // 9 January 2027 is a Saturday.
        let now = "2027-01-09T12:00:00Z";
        for (kind, schedule, duration, zone, expected) in [
            ("allow", "10 1 * * *", "1h", "", "2027-01-10T01:10:00Z"),
            ("allow", "0 9 * * MON-fri", "8h", "America/New_York", "2027-01-11T14:00:00Z"),
            ("allow", "0 18 * * 5", "62h", "", now),
            ("allow", "5/20 13 * * *", "30s", "", "2027-01-09T13:05:00Z"),
            ("deny", "0 18 * * 5", "62h", "", "2027-01-11T08:00:00Z"),
            ("deny", "0 22 * * *", "1h30m", "", now),
            ("deny", "* * * * *", "1h", "", "never"),
        ] {
            assert_eq!(find_opening(kind, schedule, duration, zone, now).as_deref(), Ok(expected), "{kind} {schedule}");
        }
        for (kind, schedule, duration, zone, expected) in [
            ("deny", "0 0 24 12 *", "48h", "", WindowError::NotWeekly),
            ("deny", "0 24 * * *", "1h", "", WindowError::InvalidSchedule),
            ("deny", "*/0 * * * *", "1h", "", WindowError::InvalidSchedule),
            ("deny", "@daily", "1h", "", WindowError::InvalidSchedule),
            ("deny", "0 0 * * *", "soon", "", WindowError::InvalidDuration),
            ("deny", "0 0 * * *", "1h", "Mars/Base", WindowError::InvalidTimeZone),
            ("block", "0 0 * * *", "1h", "", WindowError::InvalidKind),
        ] {
            assert_eq!(find_opening(kind, schedule, duration, zone, now), Err(expected));
        }
    }
}
