//! An object that is not synced or not healthy: its status, its drifted fields, and the available actions.

use askama::{Template, filters::HtmlSafe};
use muster_object::ObjectKey;
use muster_protocol::{
    agent::report::{FieldDrift, ObjectStatus, SyncState},
    api::{Connection, DirectiveKind},
};
use serde_json::Value;

use super::widgets::{Badge, RelativeTime};
use crate::{
    http::dashboard::{request::PageRequest, url::PageUrl},
    service::query::{ClusterView, Condition},
};

const MAX_FIELDS: usize = 30;

/// One object's status in one cluster.
#[derive(Template)]
#[template(path = "components/object.html")]
pub struct ObjectCard<'a> {
    cluster: &'a str,
    shows_cluster: bool,
    max_fields: usize,
    status: &'a ObjectStatus,
    badges: Vec<Badge>,
    actions: Vec<(&'static str, PageUrl)>,
}

impl HtmlSafe for ObjectCard<'_> {}

impl<'a> ObjectCard<'a> {
    /// Creates a card without actions.
    pub fn new(view: &ClusterView<'a>, status: &'a ObjectStatus) -> Self {
        let states = [Condition::from(status.sync), status.health.into()];
        let mut badges: Vec<_> = states
            .into_iter()
            .filter(|condition| *condition != Condition::Healthy)
            .map(Badge::from_condition)
            .collect();
        if view.connection != Connection::Connected {
            badges.push(Badge::new(view.get_condition(), "as last reported"));
        }
        if [Some(&status.key), None].into_iter().any(|object| view.is_pending(DirectiveKind::Revert, object)) {
            badges.push(Badge::new(Condition::Syncing, "revert requested"));
        }
        Self { cluster: view.name(), shows_cluster: false, max_fields: MAX_FIELDS, status, badges, actions: Vec::new() }
    }

    /// Removes the limit on the number of drifted fields.
    pub fn with_all_fields(self) -> Self {
        Self { max_fields: usize::MAX, ..self }
    }

    /// Shows the cluster's name too.
    pub fn with_cluster(self) -> Self {
        Self { shows_cluster: true, ..self }
    }

    /// Adds the actions that the principal of `request` may take.
    pub fn with_actions(mut self, request: &PageRequest, view: &ClusterView) -> Self {
        let ObjectStatus { key, drift, hold, sync, .. } = self.status;
        if request.principal.authorize_change(Some(key)).is_ok() {
            let is_paused = view.find_pause(Some(key)).is_some();
            let actions = [
                (!drift.is_empty() && *sync != SyncState::Paused, "Revert to Git", "revert"),
                (is_paused, "Resume", "resume"),
                (hold.is_none() && !is_paused, "Pause", "pause"),
            ];
            let build_action = |(_, label, action)| (label, request.get_action_url(action, self.cluster, Some(key)));
            self.actions = actions.into_iter().filter(|(applies, ..)| *applies).map(build_action).collect();
        }
        if hold.is_some() {
            self.actions.push(("Review the removal", PageUrl::from_path("/approvals").with("cluster", self.cluster)));
        }
        self
    }
}

/// `Deployment shop/web`, with the name emphasized.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<span class="dim">{{ self.0.kind() }} {% if !self.0.namespace().is_empty() %}{{ self.0.namespace() }}/{% endif %}</span>{{ self.0.name() }}"#
)]
pub struct ObjectLabel(ObjectKey);

impl HtmlSafe for ObjectLabel {}

impl ObjectLabel {
    /// Creates the label of `key`.
    pub fn new(key: impl std::borrow::Borrow<ObjectKey>) -> Self {
        Self(key.borrow().clone())
    }
}

/// The desired and the actual value of each drifted field.
#[derive(Template)]
#[template(path = "components/fields.html")]
pub struct DriftTable<'a> {
    lines: Vec<(&'a FieldDrift, [Option<HighlightedValue>; 2])>,
    omitted_count: usize,
    /// The heading of the column of actual values.
    live: &'a str,
}

impl HtmlSafe for DriftTable<'_> {}

/// A value's common prefix, the part that differs from the other value, and its common suffix.
type HighlightedValue = (String, String, String);

impl<'a> DriftTable<'a> {
    /// Lists all `fields`.
    pub fn new(fields: &'a [FieldDrift], live: &'a str) -> Self {
        Self::with_limit(fields, live, usize::MAX)
    }

    fn with_limit(fields: &'a [FieldDrift], live: &'a str, max_fields: usize) -> Self {
        let lines = fields
            .iter()
            .take(max_fields)
            .map(|field| (field, highlight_difference(&field.desired, &field.live)))
            .collect();
        Self { lines, omitted_count: fields.len().saturating_sub(max_fields), live }
    }
}

/// A side is `None` if its value is null.
fn highlight_difference(desired: &Value, actual: &Value) -> [Option<HighlightedValue>; 2] {
    // Strings are quoted only if the type differs or one is empty.
    let is_unquoted =
        [desired, actual].iter().all(|value| value.is_null() || value.as_str().is_some_and(|text| !text.is_empty()));
    let [desired, actual] = [desired, actual].map(|value| match value {
        Value::Null => None,
        Value::String(text) if is_unquoted => Some(text.clone()),
        other => Some(muster_manifests::yaml::to_string(other).trim_end().to_owned()),
    });
    fn tokenize(text: &Option<String>) -> Vec<&str> {
        text.as_deref().unwrap_or_default().split_inclusive(|c: char| !c.is_alphanumeric()).collect()
    }
    let left = tokenize(&desired);
    let right = tokenize(&actual);
    let prefix_length = left.iter().zip(&right).take_while(|(a, b)| a == b).count();
    let reversed_pairs = left[prefix_length..].iter().rev().zip(right[prefix_length..].iter().rev());
    let suffix_length = reversed_pairs.take_while(|(a, b)| a == b).count();
    let split = |tokens: &[&str]| {
        // Values with nothing in common are not highlighted.
        if prefix_length + suffix_length == 0 {
            return (tokens.concat(), String::new(), String::new());
        }
        let suffix_start = tokens.len() - suffix_length;
        (
            tokens[..prefix_length].concat(),
            tokens[prefix_length..suffix_start].concat(),
            tokens[suffix_start..].concat(),
        )
    };
    [desired.as_ref().map(|_| split(&left)), actual.as_ref().map(|_| split(&right))]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn difference_is_highlighted_and_no_text_is_lost() {
        let render = |desired, actual| {
            highlight_difference(&desired, &actual).map(|side| side.map(|(a, b, c)| format!("{a}[{b}]{c}")))
        };
        let both = |a: &str, b: &str| [Some(a.to_owned()), Some(b.to_owned())];
        assert_eq!(render(json!("shop/web:1.41"), json!("shop/web:1.42")), both("shop/web:1.[41]", "shop/web:1.[42]"));
        assert_eq!(render(json!("é é"), json!("é é é")), both("é []é", "é [é ]é"));
        assert_eq!(render(json!(null), json!(7)), [None, Some("7[]".into())]);
        let [text, integer] = render(json!("2"), json!(2));
        assert_ne!(text, integer);
    }
}
