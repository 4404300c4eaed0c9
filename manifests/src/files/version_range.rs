//! Ranges of semantic versions, for tags and charts, with the syntax and meaning that they have in Helm and Flux.
//!
//! Cargo's and npm's ranges differ from those: here `1.2.3` is exact, `!=` exists, and one pre-release in a list of
//! comparisons admits the pre-releases of every version.

use std::sync::LazyLock;

use regex_lite::Regex;
use semver::{BuildMetadata, Prerelease};

/// Helm's limit.
const MAX_RANGE_BYTES: usize = 512;

/// Matches a hyphen range or a comparison at the start of the text, and the separator after it.
static TERM_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let version = r"[0-9A-Za-z*.+-]+";
    let pattern = format!(r"^(?:({version})\s+-\s+({version})|([!=<>~^]*)\s*({version}))(?:\s*,\s*|\s+|$)");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// Why a range cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a version range, such as `>=1.2 <2`, `~1.4` or `1.x`")]
pub struct RangeError(String);

/// A version in which trailing numbers may be missing.
#[derive(Clone, Debug)]
struct PartialVersion {
    /// Major, minor and patch. A missing number is zero.
    numbers: [u64; 3],
    /// How many of `numbers` precede the first that is missing or a wildcard.
    precision: usize,
    prerelease: Prerelease,
    build: BuildMetadata,
}

impl PartialVersion {
    /// Accepts a `v` prefix and leading zeros, and `x`, `X` and `*` if `allows_wildcards`.
    fn parse(text: &str, allows_wildcards: bool) -> Option<Self> {
        let split_suffix = |text, separator| match str::split_once(text, separator) {
            Some((_, "")) => None,
            parts => Some(parts.unwrap_or((text, ""))),
        };
        let (text, build) = split_suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, prerelease) = split_suffix(text, '-')?;
        let (mut numbers, mut precision) = ([0; 3], 0);
        for (index, segment) in text.split('.').enumerate() {
            let number = numbers.get_mut(index)?;
            if allows_wildcards && ["x", "X", "*"].contains(&segment) {
                continue;
            }
            let value = segment.parse().ok()?;
            if precision == index {
                (*number, precision) = (value, index + 1);
            }
        }
        Some(Self { numbers, precision, prerelease: prerelease.parse().ok()?, build: build.parse().ok()? })
    }

    /// The key by which versions are compared.
    fn get_precedence(&self) -> ([u64; 3], &Prerelease) {
        (self.numbers, &self.prerelease)
    }
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Tilde,
    Caret,
}

#[derive(Clone, Debug)]
struct Comparison {
    operator: Operator,
    bound: PartialVersion,
}

impl Comparison {
    fn parse(operator: &str, bound: &str) -> Option<Self> {
        let operator = match operator {
            "" | "=" => Operator::Equal,
            "!=" => Operator::NotEqual,
            ">" => Operator::Greater,
            ">=" | "=>" => Operator::GreaterOrEqual,
            "<" => Operator::Less,
            "<=" | "=<" => Operator::LessOrEqual,
            "~" | "~>" => Operator::Tilde,
            "^" => Operator::Caret,
            _ => return None,
        };
        Some(Self { operator, bound: PartialVersion::parse(bound, true)? })
    }

    /// A bound that is only a wildcard has Helm's irregular meanings: `<=*` is `<=0.0`, and `^*` is `^0.0.0`.
    fn matches(&self, version: &PartialVersion) -> bool {
        let bound = &self.bound;
        let order = version.get_precedence().cmp(&bound.get_precedence());
        let compare_prefix = |length: usize| version.numbers[..length].cmp(&bound.numbers[..length]);
        match (self.operator, bound.precision) {
            (Operator::Equal, 3) => order.is_eq(),
            (Operator::Equal | Operator::Tilde, 0 | 3) if bound.numbers == [0; 3] => order.is_ge(),
            (Operator::Equal | Operator::Tilde, precision) => order.is_ge() && compare_prefix(precision.min(2)).is_eq(),
            (Operator::Caret, precision) => {
                let is_last_fixed = |length: &usize| bound.numbers[length - 1] > 0 || precision == *length;
                order.is_ge() && compare_prefix((1..3).find(is_last_fixed).unwrap_or(3)).is_eq()
            }
            (Operator::NotEqual, 1) => compare_prefix(1).is_ne(),
            (Operator::NotEqual, 2) => compare_prefix(2).is_ne() || version.prerelease != bound.prerelease,
            (Operator::NotEqual, _) => order.is_ne(),
            (Operator::Greater, precision @ (1 | 2)) => compare_prefix(precision).is_gt(),
            (Operator::Greater, _) => order.is_gt(),
            (Operator::GreaterOrEqual, _) => order.is_ge(),
            (Operator::Less, _) => order.is_lt(),
            (Operator::LessOrEqual, 3) => order.is_le(),
            (Operator::LessOrEqual, 1) => compare_prefix(1).is_le(),
            (Operator::LessOrEqual, _) => compare_prefix(2).is_le(),
        }
    }
}

/// Parses one alternative of a range.
fn parse_comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut rest = text.trim();
    let mut comparisons = Vec::new();
    while comparisons.is_empty() || !rest.is_empty() {
        let term = TERM_PATTERN.captures(rest)?;
        if term.get(1).is_some() {
            comparisons.extend([Comparison::parse(">=", &term[1])?, Comparison::parse("<=", &term[2])?]);
        } else {
            comparisons.push(Comparison::parse(&term[3], &term[4])?);
        }
        rest = &rest[term[0].len()..];
    }
    (!text.trim().ends_with(',')).then_some(comparisons)
}

/// A parsed range.
#[derive(Clone, Debug)]
pub struct VersionRange {
    /// A version must match every comparison of one of these.
    alternatives: Vec<Vec<Comparison>>,
}

impl VersionRange {
    /// Parses `text`.
    pub fn parse(text: &str) -> Result<Self, RangeError> {
        let alternatives = (text.len() <= MAX_RANGE_BYTES).then(|| text.split("||").map(parse_comparisons).collect());
        Ok(Self { alternatives: alternatives.flatten().ok_or_else(|| RangeError(text.to_owned()))? })
    }

    fn contains(&self, version: &PartialVersion) -> bool {
        self.alternatives.iter().any(|comparisons| {
            let is_prerelease = |comparison: &Comparison| !comparison.bound.prerelease.is_empty();
            (version.prerelease.is_empty() || comparisons.iter().any(is_prerelease))
                && comparisons.iter().all(|comparison| comparison.matches(version))
        })
    }

    /// Returns the highest of `versions` that is in the range. Among equal versions it prefers the one with more
    /// numbers, then the higher build metadata, so the order of `versions` never matters.
    ///
    /// Names that are not versions are skipped. So is a single number without a `v`, since a build number, a date or
    /// an abbreviated commit hash would outrank every release.
    pub fn find_highest<'a>(&self, versions: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let rank_version = |name: &'a str| {
            let version = PartialVersion::parse(name, false)?;
            let is_match = (version.precision > 1 || name.starts_with('v')) && self.contains(&version);
            is_match.then_some((version.numbers, version.prerelease, version.precision, version.build, name))
        };
        versions.into_iter().filter_map(rank_version).max().map(|(.., name)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_selects_the_highest_matching_name_in_any_order() {
        let names = "latest 0.0.3 0.2.5 v1.2 1.2.0 1.2.7+9 1.2.7+10 v1.10.0 2.0.0-rc.9 2.0.0-rc.10 2024.01.5 8301947";
        for (range, expected) in [
            ("*", Some("2024.01.5")),
            ("2024.1.x", Some("2024.01.5")),
            (">=1.2 <2", Some("v1.10.0")),
            (">= v1.2, < 2, != 1.10", Some("1.2.7+10")),
            ("~>1.2", Some("1.2.7+10")),
            ("1.2.0", Some("1.2.0")),
            ("0.1 - 1.2", Some("1.2.7+10")),
            ("^0.0.3 || ^0.2", Some("0.2.5")),
            (">=1.0.0-0 <3", Some("2.0.0-rc.10")),
            ("^2", None),
        ] {
            let parsed = VersionRange::parse(range).unwrap();
            assert_eq!(parsed.find_highest(names.split(' ')), expected, "{range}");
            assert_eq!(parsed.find_highest(names.rsplit(' ')), expected, "{range}");
        }
    }

    #[test]
    fn malformed_ranges_are_rejected() {
        for range in ["", "latest", "1 ||", ">=1,", ">=1<2", "==1", "1.2.3.4", "1..2", "1.0.0-", "1.0.0-01", "1 -"] {
            assert!(VersionRange::parse(range).is_err(), "{range}");
        }
    }
}
