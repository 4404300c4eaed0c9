//! Downloads charts from repositories and registries. Each version is downloaded once and cached.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use muster_fetch::{ChartLocation, FetchError, RegistryChart};
use muster_manifests::{BuildError, Chart};
use muster_object::Digest;
use serde_json::json;

use super::program::Workspace;
use super::{Artifact, ArtifactKind, Builder};
use crate::artifact::ArtifactLoader;

/// The only environment variables that `helm pull` inherits.
const NETWORK_VARIABLES: [&str; 8] =
    ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

impl Builder {
    pub(super) fn locate_chart(&self, chart: &Chart) -> Artifact {
        let key = Digest::hash_parts([chart.repo.trim_end_matches('/'), &chart.name, &chart.version]);
        self.cache.locate_artifact(ArtifactKind::Chart, key)
    }

    /// Downloads `chart` into the cache, so that a build need not wait for its repository.
    pub fn prefetch_chart(&self, chart: &Chart) -> Result<(), BuildError> {
        self.get_chart_directory(chart, &|_| None).map(drop)
    }

    /// Returns the directory of the unpacked chart, after downloading it if necessary.
    pub(super) fn get_chart_directory(
        &self,
        chart: &Chart,
        load_artifact: ArtifactLoader,
    ) -> Result<PathBuf, BuildError> {
        let fetch = |directory: &Path| {
            self.download_chart(chart, directory)
                .map_err(|cause| BuildError::ChartDownload { chart: chart.clone().into(), cause: cause.into() })
        };
        Ok(self.cache.get_or_create_entry(&self.locate_chart(chart), load_artifact, fetch)?.join("chart"))
    }

    fn download_chart(&self, chart: &Chart, directory: &Path) -> Result<(), BuildError> {
        let to_error = |error: FetchError| BuildError::Environment(error.message);
        let chart_directory = directory.join("chart");
        match self.fetcher.locate_chart(chart).map_err(to_error)? {
            ChartLocation::Package(package) => {
                self.fetcher.unpack_chart(&package, &chart_directory).map_err(to_error)?
            }
            ChartLocation::Registry(chart) => self.pull_chart(&chart, &directory.join("unpacked"), &chart_directory)?,
        }
        match chart_directory.join("Chart.yaml").is_file() {
            true => Ok(()),
            false => Err(BuildError::from_invalid_input("the download contains no Chart.yaml")),
        }
    }

    /// Runs `helm pull`, which unpacks below `untar_directory`, and moves the chart to `chart_directory`.
    fn pull_chart(
        &self,
        chart: &RegistryChart,
        untar_directory: &Path,
        chart_directory: &Path,
    ) -> Result<(), BuildError> {
        let helm = self.find_helm()?;
        let workspace = Workspace::new(self.options.timeout())?;
        let mut pull = workspace.create_command(&helm);
        pull.envs(NETWORK_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        pull.args(["pull", "--untar", &format!("--version={}", chart.version), "--untardir"]).arg(untar_directory);
        if let Some(bundle) = &chart.ca_bundle {
            pull.arg("--ca-file").arg(workspace.write_file("ca.pem", bundle)?);
        }
        // The password is passed in a file, since any process can read another's arguments.
        if let Some((username, password)) = &chart.login {
            let host = chart.url.trim_start_matches("oci://").split('/').next().unwrap_or_default();
            let logins = json!({"auths": {host: {"auth": STANDARD.encode(format!("{username}:{password}"))}}});
            pull.env("HELM_REGISTRY_CONFIG", workspace.write_file("registries.json", logins.to_string())?);
        }
        workspace.run(&helm, pull.args(chart.is_plain_http.then_some("--plain-http")).arg(&chart.url))?;
        let entries = std::fs::read_dir(untar_directory).into_iter().flatten().flatten().map(|entry| entry.path());
        (entries.filter(|path| path.join("Chart.yaml").is_file()).take(1))
            .try_for_each(|path| std::fs::rename(path, chart_directory))
            .map_err(|error| BuildError::from_io("move the chart into the cache", error))
    }
}
