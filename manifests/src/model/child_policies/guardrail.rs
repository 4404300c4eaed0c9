//! The namespaces and kinds that one child App may deploy.

use globset::GlobBuilder;
use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Restricts the output of one child App. Its clusters and sources are checked when its document is lowered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ChildGuardrail {
    /// Names the document that declares it.
    pub name: String,
    /// That document's namespace.
    pub namespace: String,
    /// That document's file.
    pub file: String,
    pub namespaces: PatternList,
    pub cluster_kinds: KindFilter,
    pub namespaced_kinds: KindFilter,
}

/// Allows a name that matches one of `allowed` and none of `denied`. A glob that starts with `!` is negated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PatternList {
    pub allowed: Vec<String>,
    pub denied: Vec<String>,
}

/// Allows an object that matches one of `allowed` and none of `denied`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KindFilter {
    /// `None` matches every object.
    pub allowed: Option<Vec<KindPattern>>,
    pub denied: Vec<KindPattern>,
}

/// Globs for an object's group, kind and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct KindPattern {
    pub group: String,
    pub kind: String,
    /// Empty for any name.
    pub name: String,
}

impl PatternList {
    /// Whether it allows `name`.
    pub fn allows_name(&self, name: &str) -> bool {
        let matches = |pattern: &String| match pattern.strip_prefix('!') {
            Some(negated) => !matches_glob(negated, name),
            None => matches_glob(pattern, name),
        };
        self.allowed.iter().any(matches) && !self.denied.iter().any(matches)
    }
}

impl KindFilter {
    /// Whether it allows the object `key`.
    pub fn allows_object(&self, key: &ObjectKey) -> bool {
        let matches = |KindPattern { group, kind, name }: &KindPattern| {
            matches_glob(kind, key.kind())
                && matches_glob(group, key.group())
                && (name.is_empty() || matches_glob(name, key.name()))
        };
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(matches)) && !self.denied.iter().any(matches)
    }
}

impl ChildGuardrail {
    /// Describes why it forbids the object `key`, if it does. With `is_scope_assumed`, the kind may be cluster-scoped.
    pub fn describe_violation(&self, key: &ObjectKey, is_scope_assumed: bool) -> Option<String> {
        let (name, namespace) = (&self.name, key.namespace());
        let kind = || format!("kind {} of API group \"{}\"", key.kind(), key.group());
        if namespace.is_empty() {
            return (!self.cluster_kinds.allows_object(key))
                .then(|| format!("{name} does not allow the cluster-scoped {}", kind()));
        }
        // A list that names the kind itself is evidence of its scope.
        let is_listed = || self.cluster_kinds.allowed.iter().flatten().any(|pattern| pattern.kind == key.kind());
        let is_listed_as_cluster_scoped = is_scope_assumed && is_listed() && self.cluster_kinds.allows_object(key);
        if !self.namespaced_kinds.allows_object(key) && !is_listed_as_cluster_scoped {
            return Some(format!("{name} does not allow the namespaced {}", kind()));
        }
        (!self.namespaces.allows_name(namespace))
            .then(|| format!("{name} does not allow namespace {namespace} on this App's clusters"))
    }
}

/// Whether `pattern` matches `text`. `**` matches a `/`, and so does a `*` that is the whole pattern. An invalid pattern
/// matches nothing.
pub(crate) fn matches_glob(pattern: &str, text: &str) -> bool {
    const METACHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];
    if pattern == "*" {
        return true;
    }
    if !pattern.contains(METACHARACTERS) {
        return pattern == text;
    }
    // Compiling a glob costs far more than these common forms do.
    if let Some((prefix, suffix)) = pattern.split_once("**").or_else(|| pattern.split_once('*'))
        && !prefix.contains(METACHARACTERS)
        && !suffix.contains(METACHARACTERS)
    {
        let middle = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
        return middle.is_some_and(|middle| pattern.contains("**") || !middle.contains('/'));
    }
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_double_star_or_a_lone_star_crosses_a_slash() {
        for (pattern, text, expected) in [
            ("*", "https://host/a/b", true),
            ("*", "", true),
            ("", "", true),
            ("", "apps", false),
            ("team-*", "team-a", true),
            ("team-*", "my-team-a", false),
            ("a*a", "a", false),
            ("https://host/org/*", "https://host/org/repo", true),
            ("https://host/org/*", "https://host/org/group/repo", false),
            ("https://host/org**", "https://host/org/group/repo", true),
            ("https://*.host/**", "https://git.host/a/b", true),
            ("https://*.host/**", "https://other/git.host/b", false),
            ("{dev,test}-?", "test-1", true),
            ("[a", "[a", false),
        ] {
            assert_eq!(matches_glob(pattern, text), expected, "{pattern} {text}");
        }
    }
}
