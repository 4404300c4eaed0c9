//! The URLs of pages. Every filter is a query parameter, so any view can be shared as a link.

use std::{collections::BTreeMap, fmt};

use muster_object::ObjectKey;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const PATH_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'/');

/// A URL on the dashboard, without scheme and host. Parameters with an empty value are not written.
#[derive(Clone)]
pub struct PageUrl {
    path: String,
    query: BTreeMap<String, String>,
    fragment: &'static str,
}

impl PageUrl {
    /// Takes the path and query of `uri`. Of a repeated parameter, the last value counts.
    pub fn from_uri(uri: &axum::http::Uri) -> Self {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Self { query, ..Self::from_path(uri.path()) }
    }

    /// Creates a URL without parameters.
    pub fn from_path(path: &str) -> Self {
        Self { path: path.into(), query: BTreeMap::new(), fragment: "" }
    }

    /// Returns the URL of the page of the cluster `name`.
    pub fn for_cluster(name: &str) -> Self {
        Self::from_path(&format!("/clusters/{}", utf8_percent_encode(name, PATH_ESCAPES)))
    }

    /// Returns the URL of the page of the object `key`.
    pub fn for_workload(key: &ObjectKey) -> Self {
        Self::from_path("/workload").with("object", key.as_str())
    }

    /// Returns the URL of `path`, with the same parameters.
    pub fn with_path(&self, path: &str) -> Self {
        Self { query: self.query.clone(), ..Self::from_path(path) }
    }

    /// Adds a fragment such as `#objects`, so that a filter far down a page does not scroll back to its top.
    pub fn with_fragment(&self, fragment: &'static str) -> Self {
        Self { fragment, ..self.clone() }
    }

    /// Returns the trimmed value of the parameter `name`, which is empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.query.get(name).map_or("", |value| value.trim())
    }

    /// Like [`Self::get`], with `None` for an empty value.
    pub fn get_non_empty(&self, name: &str) -> Option<String> {
        Some(self.get(name)).filter(|value| !value.is_empty()).map(Into::into)
    }

    /// Sets the parameter `name`, and returns to the first page of the list.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut url = self.clone();
        url.query.retain(|name, _| name != "page" && name != "after");
        url.query.insert(name.into(), value.to_string());
        url
    }

    /// Sets the parameter `name` to `value`, or clears it if it has that value already.
    pub fn toggle(&self, name: &str, value: &str) -> Self {
        self.with(name, if self.get(name) == value { "" } else { value })
    }
}

impl fmt::Display for PageUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)?;
        let parameters = self.query.iter().filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        if !query.is_empty() {
            // A query may contain slashes, which keeps object keys and paths readable.
            write!(f, "?{}", query.replace("%2F", "/"))?;
        }
        f.write_str(self.fragment)
    }
}

/// Returns `target` if it is a path on this dashboard, and otherwise `/`. This prevents open redirects.
pub fn sanitize_redirect(target: &str) -> &str {
    let is_printable = target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_printable && target.starts_with('/') && !target.starts_with("//") { target } else { "/" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameter_values_are_escaped_and_round_trip() {
        let url = PageUrl::from_path("/").with("q", "a&b=c #/%2F+").with("e", "").to_string();
        assert_eq!(url, "/?q=a%26b%3Dc+%23/%252F%2B");
        assert_eq!(PageUrl::from_uri(&url.parse().unwrap()).get("q"), "a&b=c #/%2F+");
    }

    #[test]
    fn redirects_stay_on_this_dashboard() {
        assert_eq!(sanitize_redirect("/clusters/east?state=drifted"), "/clusters/east?state=drifted");
        for external in ["", "https://example.com", "//example.com", "/\\example.com", "/\t/example.com"] {
            assert_eq!(sanitize_redirect(external), "/");
        }
    }
}
