//! Parses the subset of jq that `jqPathExpressions` commonly use.
//!
//! ```text
//! paths      = stage { "|" stage }
//! stage      = term { "," term }
//! term       = ( "." | "(" paths ")" | "select(" filter ")" ) { suffix }
//! suffix     = "." name | "." string | "[" [ string | index ] "]" | "?"
//! filter     = comparison { ( "and" | "or" ) comparison }
//! comparison = "(" comparison ")" | field ( ( "==" | "!=" ) constant | "|" function "(" string ")" )
//! ```

use muster_object::{
    diff::join_pointer,
    ignore_rule::{Comparison, Filter, Operator, PathStep},
};
use serde_json::Value;

/// It also bounds the depth of the recursion.
const MAX_SOURCE_BYTES: usize = 1024;
const MAX_PATHS: usize = 64;

type Path = Vec<PathStep>;

/// Returns the paths that `source` selects, or `None` if it is outside the subset.
pub(super) fn parse_jq_paths(source: &str) -> Option<Vec<Path>> {
    let mut parser = Parser { rest: Some(source).filter(|source| source.len() <= MAX_SOURCE_BYTES)? };
    parser.parse_paths().filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Consumes `token`, after any white space. Returns whether it was there.
    fn consume(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.consume(token).then_some(())
    }

    fn parse_paths(&mut self) -> Option<Vec<Path>> {
        let mut paths = vec![Path::new()];
        loop {
            let mut alternatives = self.parse_term()?;
            while self.consume(",") {
                alternatives.extend(self.parse_term()?);
            }
            if paths.len() * alternatives.len() > MAX_PATHS {
                return None;
            }
            paths = (paths.iter())
                .flat_map(|path| alternatives.iter().map(move |tail| [&path[..], tail].concat()))
                .collect();
            if !self.consume("|") {
                return Some(paths);
            }
        }
    }

    fn parse_term(&mut self) -> Option<Vec<Path>> {
        let mut paths = if self.consume("(") {
            self.parse_paths().filter(|_| self.consume(")"))?
        } else if self.consume("select") {
            self.expect("(")?;
            vec![vec![PathStep::Select(self.parse_filter().filter(|_| self.consume(")"))?)]]
        } else {
            self.rest.trim_start().starts_with('.').then(|| vec![Path::new()])?
        };
        let suffixes = self.parse_suffixes()?;
        paths.iter_mut().for_each(|path| path.extend_from_slice(&suffixes));
        Some(paths)
    }

    fn parse_suffixes(&mut self) -> Option<Path> {
        let mut path = Path::new();
        loop {
            if self.consume("[") {
                path.push(if self.consume("]") { PathStep::Each } else { PathStep::Key(self.parse_subscript()?) });
            } else if self.consume(".") {
                let length =
                    self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(self.rest.len());
                let (name, rest) = self.rest.split_at(length);
                self.rest = rest;
                match (name, rest.chars().next()) {
                    ("", Some('"')) => path.push(PathStep::Key(self.parse_string()?)),
                    // Recursive descent.
                    ("", Some('.')) => return None,
                    ("", _) => {}
                    _ => path.push(PathStep::Key(name.into())),
                }
            } else if !self.consume("?") {
                return Some(path);
            }
        }
    }

    /// Parses a key or an index, and the closing bracket.
    fn parse_subscript(&mut self) -> Option<String> {
        match self.parse_constant().filter(|_| self.consume("]"))? {
            Value::String(key) => Some(key),
            index => Some(index.as_u64()?.to_string()),
        }
    }

    fn parse_filter(&mut self) -> Option<Filter> {
        let mut alternatives = Vec::new();
        loop {
            let mut comparisons = vec![self.parse_comparison()?];
            while self.consume("and") {
                comparisons.push(self.parse_comparison()?);
            }
            alternatives.push(comparisons);
            if !self.consume("or") {
                return Some(Filter(alternatives));
            }
        }
    }

    fn parse_comparison(&mut self) -> Option<Comparison> {
        if self.consume("(") {
            return self.parse_comparison().filter(|_| self.consume(")"));
        }
        let pointer = self.parse_suffixes()?.iter().try_fold(String::new(), |pointer, step| match step {
            PathStep::Key(key) => Some(join_pointer(&pointer, key)),
            _ => None,
        })?;
        let mut find_operator = |operators: &[(&str, Operator)]| {
            operators.iter().find(|(token, _)| self.consume(token)).map(|(_, operator)| *operator)
        };
        if let Some(operator) = find_operator(&[("==", Operator::Equals), ("!=", Operator::NotEquals)]) {
            return Some(Comparison { pointer, operator, operand: self.parse_constant()? });
        }
        self.expect("|")?;
        let functions =
            [("startswith", Operator::StartsWith), ("endswith", Operator::EndsWith), ("contains", Operator::Contains)];
        let (_, operator) = functions.into_iter().find(|(name, _)| self.consume(name))?;
        self.expect("(")?;
        let operand = self.parse_string()?.into();
        self.expect(")")?;
        // `|` binds less tightly than `and` and `or`, so the comparison must end its group.
        self.rest.trim_start().starts_with(')').then_some(Comparison { pointer, operator, operand })
    }

    fn parse_string(&mut self) -> Option<String> {
        self.parse_constant()?.as_str().map(str::to_owned)
    }

    /// Parses a JSON string, number, boolean or null.
    fn parse_constant(&mut self) -> Option<Value> {
        let text = self.rest.trim_start();
        let length = if text.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
            strings.next()?.ok()?;
            strings.byte_offset()
        } else {
            text.find(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)).unwrap_or(text.len())
        };
        self.rest = &text[length..];
        serde_json::from_str(&text[..length]).ok()
    }
}

#[cfg(test)]
mod tests {
    use muster_object::ignore_rule::IgnoreRule;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_expression_covers_the_fields_that_jq_selects() {
        let object = json!({
            "a": [{"name": "web", "b": 1, "port": 80}, {"name": "proxy", "b": 2}],
            "m": {"x.io/y": 1, "z": 2},
        });
        let pointers = ["/a/0/b", "/a/1/b", "/a/1/name", "/m/x.io~1y", "/m/z"];
        for (source, expected) in [
            (".a[]?.b", &[0, 1][..]),
            (".a[1]", &[1, 2]),
            (".a.[] | .b", &[0, 1]),
            (r#".a[] | select(.name == "proxy")"#, &[1, 2]),
            (r#".a[]? | select(.name=="web").b"#, &[0]),
            (r#"(.a[] | select(.name != "web")).b"#, &[1]),
            (r#".a[] | select(.port == 80 and .b == 2 or .port == null) | .name"#, &[2]),
            (r#".a[] | select(.name | startswith("pro")) | .b"#, &[1]),
            (r#".a[] | select((.name | endswith("b")) or (.name | contains("ox"))) | .b"#, &[0, 1]),
            (r#".m."x.io/y""#, &[3]),
            (r#".m["x.io/y"], .a[0].b"#, &[0, 3]),
            (r#". | select(.m.z == 2) | .m | .z, .["x.io/y"]"#, &[3, 4]),
            (r#"select(.m.z == 3) | .m"#, &[]),
        ] {
            let paths = parse_jq_paths(source).unwrap_or_else(|| panic!("{source}"));
            let rules: Vec<_> = paths.into_iter().map(|path| IgnoreRule { path, ..IgnoreRule::default() }).collect();
            let is_covered = |index: &usize| rules.iter().any(|rule| rule.covers(pointers[*index], &object));
            assert_eq!(Vec::from_iter((0..pointers.len()).filter(is_covered)), expected, "{source}");
        }
    }

    #[test]
    fn an_expression_outside_the_subset_is_rejected() {
        for source in [
            "",
            "spec",
            "..|.a?",
            ".a[-1]",
            ".a[1:2]",
            ".a-b",
            ".a | keys",
            r#".a[] | select(.name | test("^x"))"#,
            r#".a[] | select(.name | startswith("x") or .b == 1)"#,
            ".a[] | select(.b > 1)",
            &"(.a, .b) | ".repeat(20),
        ] {
            assert_eq!(parse_jq_paths(source), None, "{source}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn quoted_keys_are_parsed_as_written(keys in prop::collection::vec(".{0,8}", 1..4)) {
            let source: String = keys.iter().map(|key| format!(".[{}]", json!(key))).collect();
            prop_assert_eq!(parse_jq_paths(&source), Some(vec![keys.into_iter().map(PathStep::Key).collect()]));
        }
    }
}
