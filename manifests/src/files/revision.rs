//! Placeholders for the resolved revision of a build's source, which only the build knows.
//!
//! They stand for Argo CD's `$ARGOCD_APP_REVISION` and its short forms. Their delimiters are private-use characters.

use super::tool_options::ToolOptions;

pub(crate) const REVISION_PLACEHOLDER: &str = "\u{e000}revision\u{e001}";
/// The first 7 characters.
pub(crate) const SHORT_REVISION_PLACEHOLDER: &str = "\u{e000}revision-7\u{e001}";
/// The first 8 characters.
pub(crate) const SHORT_8_REVISION_PLACEHOLDER: &str = "\u{e000}revision-8\u{e001}";

impl ToolOptions {
    /// Returns a copy with each placeholder replaced by the result of `get_revision`, or `None` if there is no
    /// placeholder. The further builds have their own revisions, and are unchanged.
    pub fn substitute_revision(&self, get_revision: impl FnOnce() -> String) -> Option<Self> {
        let own = Self { further_builds: Vec::new(), ..self.clone() };
        let mut json = serde_json::to_string(&own).expect("the options have only string keys");
        let placeholders =
            [(REVISION_PLACEHOLDER, usize::MAX), (SHORT_REVISION_PLACEHOLDER, 7), (SHORT_8_REVISION_PLACEHOLDER, 8)];
        if !placeholders.iter().any(|(placeholder, _)| json.contains(placeholder)) {
            return None;
        }
        let revision = get_revision();
        for (placeholder, length) in placeholders {
            let quoted = serde_json::Value::from(String::from_iter(revision.chars().take(length))).to_string();
            json = json.replace(placeholder, &quoted[1..quoted.len() - 1]);
        }
        let own = serde_json::from_str(&json).expect("only the content of strings has changed");
        Some(Self { further_builds: self.further_builds.clone(), ..own })
    }
}
