//! Replaces a request's placeholders for the resolved revision of its source.

use std::borrow::Cow;

use git2::Oid;
use muster_manifests::{BuildConventions, BuildRequest};

use crate::file_system::{FileSystem, FleetTree};

/// Returns `build` without placeholders. Each of its further builds has a revision of its own.
pub fn resolve_revisions<'a>(fleet: &FleetTree, build: &'a BuildRequest) -> Cow<'a, BuildRequest> {
    let mut resolved = Cow::Borrowed(build);
    if build.tool_options.conventions != BuildConventions::ArgoCd {
        return resolved;
    }
    let substitute = |part: &BuildRequest| {
        part.tool_options.substitute_revision(|| {
            // Files that are in no commit have none. If a source cannot be resolved, the build itself reports why.
            find_revision(&FileSystem::new(fleet, build), part).unwrap_or_else(|| Oid::ZERO_SHA1.to_string())
        })
    };
    if let Some(options) = substitute(build) {
        resolved.to_mut().tool_options = options;
    }
    for (index, further) in build.tool_options.further_builds.iter().enumerate() {
        if let Some(options) = substitute(further) {
            resolved.to_mut().tool_options.further_builds[index].tool_options = options;
        }
    }
    resolved
}

/// The version of the chart of `build`, or else the commit or digest of its source.
fn find_revision(file_system: &FileSystem, build: &BuildRequest) -> Option<String> {
    if let Some(chart) = &build.helm.chart {
        return Some(file_system.resolve_chart(chart, None).ok()?.version);
    }
    if file_system.mount_repository(build.source.as_ref()).ok()?.is_empty() {
        return Some(file_system.fleet.commit?.to_string());
    }
    Some(file_system.list_sources().remove(build.source.as_ref()?)??.id.clone())
}
