//! The only way in which a field's value leaves the agent: redacted, and within the size limits of a report.

use muster_object::{Digest, ObjectKey, redact};
use muster_protocol::agent::report::FieldDrift;
use serde_json::Value;

use super::Difference;

/// The size limit of one value in a status, as JSON.
const MAX_STATUS_VALUE_BYTES: usize = 1 << 10;
/// The size limit of all fields in one object's status, as JSON.
const MAX_STATUS_BYTES: usize = 256 << 10;
/// The size limit of one value in an event, as JSON. Two fit into [`MAX_EVENT_BYTES`].
const MAX_EVENT_VALUE_BYTES: usize = 7 << 10;
/// The size limit of all fields in one event, as JSON. The hub stores 16 KiB.
const MAX_EVENT_BYTES: usize = 15 << 10;
/// Unchanged text on each side of an excerpt.
const CONTEXT_BYTES: usize = 40;

/// Converts `difference` for a status. A long value is truncated to the start of the range that differs.
pub fn summarize_difference(key: &ObjectKey, difference: &Difference) -> FieldDrift {
    split_difference(key, difference, MAX_STATUS_VALUE_BYTES, 1).remove(0)
}

/// Returns the summaries that fit into one status, and the number of `differences` that do not.
pub fn summarize_differences<'a>(
    key: &ObjectKey,
    mut differences: impl Iterator<Item = &'a Difference>,
) -> (Vec<FieldDrift>, usize) {
    let mut summaries = Vec::new();
    let mut total_bytes = 0;
    while total_bytes < MAX_STATUS_BYTES
        && let Some(difference) = differences.next()
    {
        let summary = summarize_difference(key, difference);
        total_bytes += measure_json(&summary);
        summaries.push(summary);
    }
    (summaries, differences.count())
}

/// Converts `differences` to the fields of one or more events. A long live value continues in further fields.
pub fn split_into_events(key: &ObjectKey, differences: &[Difference]) -> Vec<Vec<FieldDrift>> {
    let mut events = Vec::new();
    let mut fields = Vec::new();
    let mut total_bytes = 0;
    for field in
        differences.iter().flat_map(|difference| split_difference(key, difference, MAX_EVENT_VALUE_BYTES, usize::MAX))
    {
        let field_bytes = measure_json(&field);
        if total_bytes + field_bytes > MAX_EVENT_BYTES && !fields.is_empty() {
            events.push(std::mem::take(&mut fields));
            total_bytes = 0;
        }
        total_bytes += field_bytes;
        fields.push(field);
    }
    events.push(fields);
    events
}

/// Returns between 1 and `max_parts` fields, whose values each have about `max_bytes` at most.
fn split_difference(key: &ObjectKey, difference: &Difference, max_bytes: usize, max_parts: usize) -> Vec<FieldDrift> {
    let [desired, live] = [&difference.desired, &difference.live].map(|value| {
        let mut value = value.clone();
        if let Some(value) = &mut value {
            redact::redact_field(key, &difference.path, value);
        }
        value.unwrap_or_default()
    });
    let build_field = |desired, live| FieldDrift {
        path: difference.path.clone(),
        desired,
        live,
        by: difference.manager.clone(),
        at: difference.changed_at,
    };
    if measure_json(&desired).max(measure_json(&live)) <= max_bytes {
        return vec![build_field(desired, live)];
    }
    let mut desired_parts = split_value(&desired, &live, max_bytes, 1).into_iter();
    let live_parts = split_value(&live, &desired, max_bytes, max_parts).into_iter();
    live_parts.map(|live| build_field(desired_parts.next().unwrap_or_else(|| "(continued)".into()), live)).collect()
}

/// Cuts the range of `value` that differs from `other` into excerpts, each with its offsets and a digest of `value`.
fn split_value(value: &Value, other: &Value, max_bytes: usize, max_parts: usize) -> Vec<Value> {
    let [text, other_text] = [value, other].map(|value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.to_string(),
    });
    if text.len() <= CONTEXT_BYTES {
        return vec![value.clone()];
    }
    let prefix_bytes = text.bytes().zip(other_text.bytes()).take_while(|(left, right)| left == right).count();
    let suffix = text.bytes().skip(prefix_bytes).rev().zip(other_text.bytes().skip(prefix_bytes).rev());
    let suffix_bytes = suffix.take_while(|(left, right)| left == right).count();
    let mut start = text.floor_char_boundary(prefix_bytes.saturating_sub(CONTEXT_BYTES));
    let end = text.ceil_char_boundary((text.len() - suffix_bytes + CONTEXT_BYTES).min(text.len()));
    let digest = Digest::hash_bytes(&text).to_short_hex();
    let mut parts = Vec::new();
    while start < end && parts.len() < max_parts {
        let part_end = start + find_prefix_length(&text[start..end], max_bytes);
        let leading = if start > 0 { "…" } else { "" };
        let trailing = if part_end < text.len() { "…" } else { "" };
        let range = format!("bytes {start}–{part_end} of {}, digest {digest}", text.len());
        parts.push(format!("{leading}{}{trailing} ({range})", &text[start..part_end]).into());
        start = part_end;
    }
    parts
}

/// The length of the longest prefix of `text` that has at most `max_bytes` when escaped for JSON.
fn find_prefix_length(text: &str, max_bytes: usize) -> usize {
    let mut escaped_bytes = 0;
    let first_excess = text.char_indices().find(|(_, character)| {
        escaped_bytes += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            _ => character.len_utf8(),
        };
        escaped_bytes > max_bytes
    });
    first_excess.map_or(text.len(), |(index, _)| index)
}

/// Returns the length of `value` as JSON.
pub fn measure_json(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_difference(desired: Option<&str>, live: &str) -> Difference {
        Difference {
            path: "/data/key".into(),
            desired: desired.map(Into::into),
            live: Some(live.into()),
            manager: None,
            changed_at: None,
        }
    }

    #[test]
    fn a_long_secret_value_leaves_no_excerpt_or_digest() {
        let key = ObjectKey::new("", "Secret", "shop", "db");
        let difference = build_difference(Some(&"a".repeat(20_000)), &"b".repeat(20_000));
        let summary = summarize_difference(&key, &difference);
        assert_eq!([&summary.desired, &summary.live], [redact::HIDDEN; 2]);
        assert_eq!(split_into_events(&key, &[difference]), [[summary]]);
    }

    #[test]
    fn fields_beyond_the_status_limit_are_counted_and_still_recorded() {
        let key = ObjectKey::new("", "ConfigMap", "shop", "settings");
        let differences = vec![build_difference(None, &"x".repeat(900)); 1000];
        let (summaries, omitted_count) = summarize_differences(&key, differences.iter());
        assert!(summaries.len() > 200 && omitted_count > 0 && summaries.len() + omitted_count == 1000);
        assert_eq!(split_into_events(&key, &differences).concat().len(), 1000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn different_values_look_different_and_events_keep_the_whole_edit(
            pattern in "[aé\"\\x01\n]{1,5}",
            prefix_count in prop_oneof![Just(0usize), 0..3000usize],
            suffix_count in prop_oneof![Just(0usize), 0..3000usize],
            edit_length in prop_oneof![1..5usize, 1..30_000usize],
        ) {
            let key = ObjectKey::new("", "ConfigMap", "shop", "settings");
            let build_value = |middle: &str| pattern.repeat(prefix_count) + middle + &pattern.repeat(suffix_count);
            let edit = "Z".repeat(edit_length);
            let difference = build_difference(Some(&build_value("")), &build_value(&edit));
            let summary = summarize_difference(&key, &difference);
            prop_assert!(summary.live.as_str().unwrap().contains('Z') && summary.desired != summary.live);
            prop_assert!(measure_json(&summary) < 3 * MAX_STATUS_VALUE_BYTES);

            let longer = build_difference(Some(&build_value("")), &build_value(&(edit + "Z")));
            prop_assert_ne!(summarize_difference(&key, &longer).get_id(&key), summary.get_id(&key));

            let events = split_into_events(&key, &[difference]);
            prop_assert!(events.iter().all(|fields| measure_json(fields) <= 16 << 10));
            let recorded = events.iter().flatten().map(|field| field.live.as_str().unwrap().matches('Z').count());
            prop_assert_eq!(recorded.sum::<usize>(), edit_length);
        }
    }
}
