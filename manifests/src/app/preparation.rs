//! Completes an App's builds with what depends on the commit: its Guardrails, and which optional values files exist.

use std::sync::Arc;

use super::{App, BuildRequest, expand::Expansion};
use crate::{
    ClusterSet, HashMap, RepoRestrictions, SourceTree, files::repo_restrictions::RepoRestriction, model::Guardrail,
};

/// Collects the allowlists of those `guardrails` that have `paths`.
pub(crate) fn collect_repo_restrictions<'a>(
    guardrails: impl Iterator<Item = &'a Arc<Guardrail>>,
) -> Arc<[RepoRestriction]> {
    let to_restriction = |guardrail: &Arc<Guardrail>| RepoRestriction {
        guardrail: guardrail.meta.key.to_string(),
        paths: guardrail.paths.clone(),
        chart_repos: guardrail.resolve_allowlist(&guardrail.only_chart_repos).map(<[_]>::to_vec),
        sources: guardrail.resolve_allowlist(&guardrail.only_sources).map(<[_]>::to_vec),
    };
    guardrails.filter(|guardrail| !guardrail.paths.is_empty()).map(to_restriction).collect()
}

impl App {
    /// Applies `restrictions` to the App's builds.
    pub(crate) fn restrict_repos(&self, restrictions: &Arc<[RepoRestriction]>) -> RepoRestrictions {
        if restrictions.is_empty() {
            RepoRestrictions::default()
        } else {
            RepoRestrictions::new(restrictions, self.list_guarded_paths().cloned().collect())
        }
    }
}

impl Expansion {
    /// Adds `restrictions` to each build, and the optional values files that `files` has to its values files. Merges the
    /// builds that are then equal. The result is valid only for `files`, so it is not cached.
    pub(crate) fn prepare_builds(
        self: Arc<Self>,
        files: &dyn SourceTree,
        restrictions: &RepoRestrictions,
    ) -> Arc<Self> {
        if *restrictions == RepoRestrictions::default()
            && self.builds.iter().all(|(build, _)| build.optional_values_files.is_empty())
        {
            return self;
        }
        let mut builds = Vec::<(BuildRequest, ClusterSet)>::new();
        #[expect(
            clippy::mutable_key_type,
            reason = "only the match caches of globs are mutable, and they are not hashed"
        )]
        let mut indices = HashMap::default();
        for (build, clusters) in &self.builds {
            let mut build = BuildRequest { repo_restrictions: restrictions.clone(), ..build.clone() };
            for file in std::mem::take(&mut build.optional_values_files) {
                if !files.is_values_file_missing(&build, &file) {
                    build.helm.values_files.push(file);
                }
            }
            let index = *indices.entry(build.clone()).or_insert(builds.len());
            if index == builds.len() {
                builds.push((build, ClusterSet::new()));
            }
            builds[index].1.union_with(clusters);
        }
        Arc::new(self.with_builds(builds))
    }
}

impl BuildRequest {
    /// The directory that is built, unless a source has it or the build is of a remote chart.
    pub(super) fn get_own_directory(&self) -> Option<&str> {
        (self.helm.chart.is_none() && self.source.is_none()).then_some(&self.path)
    }

    /// The paths of the source tree at which the values or patch file `file` may be.
    pub(super) fn list_candidate_paths(&self, file: &str) -> impl Iterator<Item = String> + use<> {
        [file.to_owned()].into_iter().chain(self.source.is_none().then(|| format!("{}/{file}", self.path)))
    }

    /// Returns the paths at which each optional values file may be, with `..` resolved.
    pub(super) fn list_optional_paths(&self) -> impl Iterator<Item = String> {
        let paths = self.optional_values_files.iter().flat_map(|file| self.list_candidate_paths(file));
        paths.filter_map(|path| {
            let mut segments = Vec::new();
            for segment in path.split('/') {
                match segment {
                    "" | "." => {}
                    ".." => _ = segments.pop()?,
                    _ => segments.push(segment),
                }
            }
            Some(segments.join("/"))
        })
    }
}
