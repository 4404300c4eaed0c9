//! The build environment: the `$ARGOCD_APP_*` variables in a source's parameters.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_lite::{Captures, Regex};

use crate::{
    files::revision::{REVISION_PLACEHOLDER, SHORT_8_REVISION_PLACEHOLDER, SHORT_REVISION_PLACEHOLDER},
    parse::lowering::LoweringContext,
};

/// The syntax of Go's `os.Expand`: a name in braces, an unclosed brace, a special character, or a bare name.
static VARIABLE_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$(?:\{([^}]*)\}|\{|([*#$@!?0-9-])|([A-Za-z0-9_]+))").expect("the pattern is valid"));

/// The values of the variables for one source.
pub(super) struct BuildEnvironment<'a>(BTreeMap<&'static str, &'a str>);

impl<'a> BuildEnvironment<'a> {
    /// The variables for the resolved revision are added as placeholders, which the build replaces.
    pub fn new(variables: impl IntoIterator<Item = (&'static str, &'a str)>) -> Self {
        let mut values = BTreeMap::from_iter(variables);
        values.insert("ARGOCD_APP_REVISION", REVISION_PLACEHOLDER);
        values.insert("ARGOCD_APP_REVISION_SHORT", SHORT_REVISION_PLACEHOLDER);
        values.insert("ARGOCD_APP_REVISION_SHORT_8", SHORT_8_REVISION_PLACEHOLDER);
        Self(values)
    }

    /// Returns `text` with each variable replaced, and whether all of them are defined.
    fn expand_text(&self, text: &str) -> (String, bool) {
        let mut is_complete = true;
        let expanded = VARIABLE_PATTERN.replace_all(text, |captures: &Captures| {
            let name = captures.iter().skip(1).flatten().next().map_or("", |name| name.as_str());
            let value = if name == "$" { Some("$") } else { self.0.get(name).copied() };
            is_complete &= value.is_some();
            value.unwrap_or_default().to_owned()
        });
        (expanded.into_owned(), is_complete)
    }

    /// Replaces the variables in `text`, which is at `pointer`.
    pub fn substitute_text(&self, context: &mut LoweringContext, pointer: &str, text: &str) -> String {
        let (expanded, is_complete) = self.expand_text(text);
        // The message omits the name, which may be part of a password.
        if !is_complete {
            context
                .warn(
                    pointer,
                    "this has a variable that the build environment lacks, which Argo CD too replaces by nothing",
                )
                .help("write `$$` for a dollar sign");
        }
        expanded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_follow_the_syntax_of_go() {
        let environment = BuildEnvironment::new([("NAME", "web")]);
        for (text, expected, is_complete) in [
            ("$NAME-${NAME}x", "web-webx", true),
            ("$$NAME $$$NAME", "$NAME $web", true),
            ("5$ and $", "5$ and $", true),
            ("^a$|b$/", "^a$|b$/", true),
            ("$NAMEx.", ".", false),
            ("$2a$10$abc", "a0", false),
            ("a${}b${c", "abc", false),
            ("${NAME:-x}", "", false),
        ] {
            assert_eq!(environment.expand_text(text), (expected.to_owned(), is_complete), "{text}");
        }
    }
}
