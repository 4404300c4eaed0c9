//! Lowers a `repoURL` and its revision into a source or a chart.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::spec::Source;
use crate::{
    Chart, SourceRef, VersionSelector,
    files::{build::ChartError, version_range::VersionRange},
    parse::lowering::LoweringContext,
};

/// A version, which is a tag's or a branch's name even if it is partial, as `1.2` is.
static VERSION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^v?\d+(\.\d+){0,2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$").expect("the pattern is valid")
});

fn is_range(revision: &str) -> bool {
    !VERSION_PATTERN.is_match(revision) && VersionRange::parse(revision).is_ok()
}

fn parse_revision(url: &str, revision: &str) -> VersionSelector {
    if is_range(revision) {
        return VersionSelector::Semver(revision.to_owned());
    }
    if url.starts_with("oci://") {
        return match revision {
            "" => VersionSelector::Default,
            _ if revision.starts_with("sha256:") => VersionSelector::Digest(revision.to_owned()),
            // A tag cannot contain `+`.
            _ => VersionSelector::Tag(revision.replace('+', "_")),
        };
    }
    match (revision.strip_prefix("refs/heads/"), revision.strip_prefix("refs/tags/")) {
        (Some(branch), _) => VersionSelector::Branch(branch.to_owned()),
        (_, Some(tag)) => VersionSelector::Tag(tag.to_owned()),
        _ => VersionSelector::from_reference(revision),
    }
}

/// The Git or OCI repository `url` at `revision`. An error is reported at `pointer`.
pub(super) fn lower_repository(
    context: &mut LoweringContext,
    pointer: &str,
    url: &str,
    revision: &str,
) -> Option<SourceRef> {
    let url = url.trim();
    let source = SourceRef { repo: url.to_owned(), selector: parse_revision(url, revision) };
    match source.validate() {
        Ok(()) => Some(source),
        Err(error) => context.fail(pointer, error.to_string()),
    }
}

/// The repository that has the files of `source`, which is at `pointer`.
pub(super) fn lower_file_source(context: &mut LoweringContext, pointer: &str, source: &Source) -> Option<SourceRef> {
    let Source { repo_url, target_revision, tag_prefix, .. } = source;
    if !tag_prefix.is_empty() && !VERSION_PATTERN.is_match(target_revision) {
        return context.fail(
            format!("{pointer}/tagPrefix"),
            "`tagPrefix` is supported only if `targetRevision` is an exact version",
        );
    }
    lower_repository(context, pointer, repo_url, &format!("{tag_prefix}{target_revision}"))
}

/// Returns the URL of the chart repository or registry in which `source` names its `chart`.
fn get_chart_repository(source: &Source) -> String {
    let url = source.repo_url.trim().trim_end_matches('/');
    if !url.contains("://") {
        return format!("oci://{url}");
    }
    // With the scheme, the URL is the artifact's own and `chart` only repeats its name.
    let parent = url.strip_suffix(&format!("/{}", source.chart)).filter(|parent| parent.starts_with("oci://"));
    parent.unwrap_or(url).to_owned()
}

/// Whether `source` names a chart by its version, and not a directory in a repository or an artifact.
pub(super) fn has_remote_chart(source: &Source) -> bool {
    let is_artifact = source.repo_url.starts_with("oci://")
        && (!source.path.is_empty() || source.target_revision.starts_with("sha256:"));
    !source.chart.is_empty() && !is_artifact
}

/// The chart that `source` names, which is at `pointer`.
pub(super) fn lower_chart(context: &mut LoweringContext, pointer: &str, source: &Source) -> Option<Chart> {
    let repo = get_chart_repository(source);
    let version = &source.target_revision;
    let version = if repo.starts_with("oci://") { version.replace('_', "+") } else { version.clone() };
    let chart = Chart { repo, name: source.chart.clone(), version };
    let Err(error) = chart.validate() else { return Some(chart) };
    let field = match error {
        ChartError::InvalidName(_) => "chart",
        ChartError::InvalidVersion(_) => "targetRevision",
        ChartError::InvalidUrl | ChartError::CredentialsInUrl | ChartError::PathTraversal => "repoURL",
    };
    context.fail(format!("{pointer}/{field}"), error.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_revision_is_a_range_only_if_it_is_not_a_version() {
        use VersionSelector::*;
        let hash = "0123456789abcdef0123456789abcdef01234567";
        for (revision, expected) in [
            ("", Default),
            ("HEAD", Default),
            ("main", Reference("main".into())),
            ("release-1.20", Reference("release-1.20".into())),
            ("1.2", Reference("1.2".into())),
            ("v1.2.3-rc.1", Reference("v1.2.3-rc.1".into())),
            ("refs/heads/1.x", Branch("1.x".into())),
            ("refs/tags/v1", Tag("v1".into())),
            (hash, Commit(hash.into())),
            ("1.2.*", Semver("1.2.*".into())),
            ("*", Semver("*".into())),
            (">=1.0.0 <2.0.0", Semver(">=1.0.0 <2.0.0".into())),
        ] {
            assert_eq!(parse_revision("https://example.com/shop.git", revision), expected, "{revision}");
        }
        for (revision, expected) in [
            ("", Default),
            ("stable", Tag("stable".into())),
            ("1.2.3+build", Tag("1.2.3_build".into())),
            ("sha256:00", Digest("sha256:00".into())),
            ("^1.2", Semver("^1.2".into())),
        ] {
            assert_eq!(parse_revision("oci://example.com/shop", revision), expected, "{revision}");
        }
    }

    #[test]
    fn a_registry_is_named_with_or_without_its_scheme_and_the_chart() {
        for (url, expected) in [
            ("https://example.com/web/", "https://example.com/web"),
            ("example.com/charts", "oci://example.com/charts"),
            ("example.com/web", "oci://example.com/web"),
            ("oci://example.com/charts", "oci://example.com/charts"),
            ("oci://example.com/charts/web", "oci://example.com/charts"),
            ("oci://web", "oci://web"),
        ] {
            let source = serde_json::from_value(json!({"repoURL": url, "chart": "web"})).unwrap();
            assert_eq!(get_chart_repository(&source), expected);
        }
    }
}
