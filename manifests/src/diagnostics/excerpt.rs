//! The source line shown with a diagnostic, with anything that could be a Secret's value masked.

use std::ops::Range;

const MASK: &str = "********";

#[derive(Clone, Debug, Default)]
pub(super) struct Excerpt {
    pub text: String,
    pub highlight: Range<usize>,
}

/// A conservative test on raw text, since the document may not parse. Matches a Secret, a FederatedSecret, a policy
/// that may patch one, a kustomization that generates one, an App, a child App or a Cluster with values or variables,
/// and a document with `data` whose `kind` is malformed.
pub(super) fn may_contain_secrets(document: &str) -> bool {
    let split_words = || document.split(|c: char| !c.is_ascii_alphanumeric());
    let contains_any = |keywords: &[&str]| split_words().any(|word| keywords.contains(&word));
    contains_any(&["Secret", "FederatedSecret", "SecretList", "stringData", "secretGenerator"])
        || (contains_any(&["App", "Cluster"]) && contains_any(&["values", "variables"]))
        || (contains_any(&["HelmRelease", "Kustomization", "Application", "ApplicationSet"])
            && contains_any(&["values", "valuesObject", "parameters", "substitute"]))
        || (contains_any(&["data"]) && !contains_any(&["ConfigMap", "FederatedConfigMap", "Guardrail"]))
}

impl Excerpt {
    /// Quotes `line` with the byte range `mark` highlighted. If `is_sensitive`, its values are masked.
    pub fn new((line, mark): (&str, Range<usize>), pointer: Option<&str>, is_sensitive: bool) -> Self {
        // The renderer escapes ASCII controls but not C1 controls. The replacement has the same length, so offsets stay valid.
        let text = line.replace(|c| ('\u{80}'..='\u{9f}').contains(&c), "¿");
        let indent = text.len() - text.trim_start_matches(' ').len();
        let mark = mark.start.max(indent).min(mark.end)..mark.end;
        if is_sensitive { Self::from_masked_line(&text, indent, mark, pointer) } else { Self { text, highlight: mark } }
    }

    /// Shows only the key that `pointer` names, and its value only if that is one word outside a Secret's data.
    fn from_masked_line(line: &str, indent: usize, mark: Range<usize>, pointer: Option<&str>) -> Self {
        let prefix = if line[..mark.start].bytes().all(|byte| b" -".contains(&byte)) {
            &line[..mark.start]
        } else {
            &line[..indent]
        };
        let segments = || pointer.unwrap_or_default().split('/');
        let key = line[mark.start..].split(':').next().unwrap_or_default();
        let is_named =
            segments().next_back().is_some_and(|last| !last.is_empty() && last == key.trim_matches(['"', '\'']));
        let is_public = ["apiVersion", "kind", "name", "namespace", "clusterName", "path", "op", "operator"]
            .contains(&key)
            && !segments().any(|segment| ["data", "stringData", "value"].contains(&segment))
            && pointer.is_some()
            && line[mark.start..].split_whitespace().count() == 2
            && !line[mark.start..].contains([',', '{', '[']);
        let (text, width) = match (is_public, is_named) {
            (true, _) => (format!("{prefix}{}", &line[mark.start..]), key.len()),
            (false, true) => (format!("{prefix}{key}: {MASK}"), key.len()),
            (false, false) => (format!("{prefix}{MASK}"), MASK.len()),
        };
        Self { text, highlight: prefix.len()..prefix.len() + width }
    }
}
