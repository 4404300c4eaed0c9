//! Text formatting and small components that several pages use.

use std::{borrow::Borrow, fmt};

use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;

use crate::{http::dashboard::url::PageUrl, service::query::Condition};

/// Formats `value` with thousands separators: `12,345`.
pub fn format_number(value: impl fmt::Display) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Formats `value` with `noun` in the singular or plural: `1 cluster`, `5,000 clusters`.
pub fn format_count(value: impl fmt::Display, noun: &str) -> String {
    let digits = format_number(value);
    format!("{digits} {noun}{}", if digits == "1" { "" } else { "s" })
}

/// Capitalizes `text`, and ends it with a full stop unless it has one or is a question.
pub fn format_sentence(text: &str) -> String {
    let mut letters = text.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain((!text.ends_with(['.', '?'])).then_some('.')).collect()
}

/// Returns the first eight digits of `commit`.
pub fn format_short_hash(commit: &str) -> String {
    format!("{commit:.8}")
}

/// A label with its condition's icon, so that colour is never the only indicator.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ condition.as_str() }}">{{ text }}</span>"#)]
pub struct Badge {
    condition: Condition,
    text: String,
}

impl HtmlSafe for Badge {}

impl Badge {
    /// Creates a badge with the icon and colour of `condition`.
    pub fn new(condition: Condition, text: impl ToString) -> Self {
        Self { condition, text: text.to_string() }
    }

    /// Creates a badge with the label of `condition`.
    pub fn from_condition(condition: impl Borrow<Condition>) -> Self {
        Self::new(*condition.borrow(), condition.borrow().label())
    }
}

/// `3 min ago`, with the exact time on hover.
pub struct RelativeTime(pub Timestamp);

impl HtmlSafe for RelativeTime {}

impl RelativeTime {
    /// Wraps `time` for display.
    pub fn new(time: &Timestamp) -> Self {
        Self(*time)
    }
}

impl fmt::Display for RelativeTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elapsed = Timestamp::now().duration_since(self.0).as_secs();
        let span = match elapsed.abs() {
            seconds @ ..60 => format!("{seconds} s"),
            seconds @ ..5400 => format!("{} min", (seconds + 30) / 60),
            seconds @ ..172_800 => format!("{} h", (seconds + 1800) / 3600),
            seconds => format!("{} days", seconds / 86_400),
        };
        let text = match elapsed {
            ..-10 => format!("in {span}"),
            10.. => format!("{span} ago"),
            _ => "just now".into(),
        };
        write!(f, r#"<time datetime="{:.0}" title="{} UTC">{text}</time>"#, self.0, self.0.strftime("%F %T"))
    }
}

/// The links to the previous and the next page of a list.
#[derive(Template)]
#[template(path = "components/pager.html")]
pub struct Pager {
    first: usize,
    last: usize,
    total: usize,
    previous: Option<PageUrl>,
    next: Option<PageUrl>,
}

impl HtmlSafe for Pager {}

impl Pager {
    /// Reduces `items` to the page that `url` selects.
    pub fn paginate<T>(items: &mut Vec<T>, size: usize, url: &PageUrl) -> Self {
        let total = items.len();
        let pages = items.len().div_ceil(size).max(1);
        let page = url.get("page").parse().unwrap_or(1).clamp(1, pages);
        items.truncate(page * size);
        items.drain(..(page - 1) * size);
        Self {
            first: (page - 1) * size + 1,
            last: total.min(page * size),
            total,
            previous: (page > 1).then(|| url.with("page", page - 1)),
            next: (page < pages).then(|| url.with("page", page + 1)),
        }
    }
}

/// The number of items in each condition, as links that filter the list.
#[derive(Template)]
#[template(path = "components/condition_filter.html")]
pub struct ConditionFilter {
    pub url: PageUrl,
    pub total: usize,
    pub counts: Vec<(Condition, usize)>,
}

impl HtmlSafe for ConditionFilter {}

impl ConditionFilter {
    /// Counts `items`, and keeps those in the condition that `url` selects.
    pub fn apply<T>(items: &mut Vec<T>, url: &PageUrl, has_condition: impl Fn(&T, Condition) -> bool) -> Self {
        let selected = Condition::ALL.into_iter().find(|condition| condition.as_str() == url.get("state"));
        let counts = Condition::ALL
            .map(|condition| (condition, items.iter().filter(|item| has_condition(item, condition)).count()));
        let counts = counts.into_iter().filter(|(condition, count)| *count > 0 || Some(*condition) == selected);
        let condition_filter = Self { url: url.clone(), total: items.len(), counts: counts.collect() };
        items.retain(|item| selected.is_none_or(|selected| has_condition(item, selected)));
        condition_filter
    }
}

/// Returns true if `text` contains every word of `search`, ignoring case.
pub fn matches_search(text: &str, search: &str) -> bool {
    search.is_empty() || search.to_lowercase().split_whitespace().all(|word| text.to_lowercase().contains(word))
}

/// Replicas, drawn to a scale that several bars can share.
#[derive(Default, Template)]
#[template(path = "components/bar.html")]
pub struct ReplicaBar {
    /// The replicas that Git gives a healthy fleet.
    pub planned: u64,
    pub published: u64,
    pub ready: u64,
    /// The number of ready replicas is unknown.
    pub is_unreported: bool,
    /// The number of replicas that the full width represents.
    pub scale: u64,
}

impl HtmlSafe for ReplicaBar {}

impl ReplicaBar {
    fn format_width(&self, replicas: impl Borrow<u64>) -> String {
        format!("{:.1}%", 100.0 * *replicas.borrow() as f64 / self.scale.max(1) as f64)
    }
}
