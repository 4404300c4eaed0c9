//! Decides whether a file may name a URL. The hub has a disk, credentials and network access that a tenant lacks.

use muster_manifests::{BuildError, RepoAccess, RepoKind, RepoUrl, SourceRef, Transport};

use super::{FileSystem, find_mount_directory};

impl FileSystem<'_> {
    /// Fails unless the file at `naming_path`, or else the App, may use `url`. Returns the fleet repository's files
    /// whose Guardrails apply to what `url` names in turn.
    pub(super) fn check_access(
        &self,
        url: &str,
        kind: RepoKind,
        naming_path: Option<&str>,
    ) -> Result<Vec<String>, BuildError> {
        // A copy has the access of its original, and a merged file only what all its originals have.
        let origins = naming_path.map(|path| self.list_origins(path)).unwrap_or_default();
        if origins.is_empty() {
            return self.check_file_access(url, kind, None);
        }
        let results = origins.iter().map(|path| self.check_file_access(url, kind, Some(path)));
        Ok(results.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Fails unless the App may read the fleet repository without naming its URL.
    pub(super) fn check_fleet_access(&self) -> Result<(), BuildError> {
        match &self.declaring_source {
            Some(source) if self.is_confined && !self.is_fleet_url(&source.repo)? => Err(BuildError::InvalidInput(
                format!("a confined App that {} declares cannot read the fleet repository", source.repo),
            )),
            _ => Ok(()),
        }
    }

    /// Like [`Self::check_access`], for a `naming_path` that is not a copy.
    fn check_file_access(
        &self,
        url: &str,
        kind: RepoKind,
        naming_path: Option<&str>,
    ) -> Result<Vec<String>, BuildError> {
        let (parent, mut naming_paths) = match naming_path.map(|path| self.find_mount(path)) {
            Some(Some(mount)) => (Some(mount.source), mount.naming_paths),
            Some(None) => (None, Vec::new()),
            None => (self.declaring_source.clone(), Vec::new()),
        };
        naming_paths
            .extend(naming_path.filter(|path| find_mount_directory(path).is_none()).map(|path| self.format_path(path)));
        let transport = RepoUrl::parse(url).map(|url| url.transport).ok();
        match (self.restrictions.evaluate_url(url, kind, &naming_paths), parent) {
            (RepoAccess::Forbidden { guardrail }, _) => {
                return Err(BuildError::RepoForbidden { repo: url.into(), kind, guardrail });
            }
            (RepoAccess::Listed { guardrail } | RepoAccess::Unlisted { guardrail }, _)
                if transport == Some(Transport::Local) =>
            {
                return Err(BuildError::InvalidInput(format!(
                    "{url} is a local path, which files under {guardrail} cannot name"
                )));
            }
            (_, Some(parent)) if transport == Some(Transport::Local) && !parent.is_local() => {
                return Err(BuildError::InvalidInput(format!(
                    "{url} is a local path, which a remote source cannot name"
                )));
            }
            (RepoAccess::Unguarded | RepoAccess::Unlisted { .. }, Some(parent)) if self.is_confined => {
                self.check_borrowed_access(url, kind, &parent)?;
            }
            _ => {}
        }
        Ok(naming_paths)
    }

    /// The files of a confined App's source may use only that source's own credentials.
    fn check_borrowed_access(&self, url: &str, kind: RepoKind, parent: &SourceRef) -> Result<(), BuildError> {
        let resolver = self.get_resolver()?;
        let find_scope = |url: &str| match resolver.get_fetcher().locate_endpoint(url) {
            Ok(endpoint) => Ok(endpoint.credentials.has_secret().then_some(endpoint.credentials.url)),
            Err(error) => Err(BuildError::Environment(error.message)),
        };
        let reason = if self.is_fleet_url(url)? && !self.is_fleet_url(&parent.repo)? {
            "is the fleet repository"
        } else if resolver.is_replay() || find_scope(url)?.is_none() || find_scope(url)? == find_scope(&parent.repo)? {
            return Ok(());
        } else {
            "has credentials of its own"
        };
        Err(BuildError::InvalidInput(format!(
            "{url} {reason}, so the App's source may name it only if a Guardrail for the App's file lists it in `{kind}`"
        )))
    }

    /// Whether `url`, or its mirror, is the fleet repository.
    pub(super) fn is_fleet_url(&self, url: &str) -> Result<bool, BuildError> {
        let resolver = self.get_resolver()?;
        Ok(resolver.get_fleet().has_url(url)
            || resolver.get_fleet().has_url(&resolver.get_fetcher().apply_mirrors(url)))
    }
}
