//! Resolves a chart's range, and finds and downloads the package of an exact version.

use std::{fs, io, io::BufReader, path::Path};

use muster_manifests::{Chart, VersionRange};
use reqwest::Url;

use super::{
    Downloader,
    archive::{ArchiveLayout, read_archive, reject_path},
    certificates::SYSTEM_CERTIFICATES,
    http::{Access, parse_http_url},
    limits::{SizeBudget, to_rejection, to_storage_error},
};
use crate::{
    credentials::Endpoint,
    error::{FetchError, FetchErrorKind},
};

/// Where the package of a chart's version is.
pub enum ChartLocation {
    /// At an HTTP(S) URL.
    Package(ChartPackage),
    /// In a registry.
    Registry(RegistryChart),
}

/// A package that [`Fetcher::unpack_chart`](crate::Fetcher::unpack_chart) can download.
pub struct ChartPackage {
    url: Url,
    access: Access,
}

/// What `helm pull` needs for a chart in a registry.
pub struct RegistryChart {
    /// `oci://HOST/PATH`, after mirrors.
    pub url: String,
    /// The version, which stands for a tag.
    pub version: String,
    /// The user name and the password.
    pub login: Option<(String, String)>,
    /// The `caFile` and the system's certificates as PEM, since Helm would trust a file instead of the system.
    pub ca_bundle: Option<String>,
    /// Whether the registry is reached without TLS.
    pub is_plain_http: bool,
}

/// Applies the mirrors to a URL, and finds the credentials for the result.
pub(crate) type EndpointLocator<'a> = &'a dyn Fn(&str) -> Result<Endpoint, FetchError>;

/// Parses the URL of a chart repository, and ends its path with a slash, so that relative URLs are below it.
pub(super) fn parse_repo_url(text: &str) -> Result<Url, FetchError> {
    let mut url = parse_http_url(text)?;
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

fn remove_login(mut endpoint: Endpoint) -> Endpoint {
    let credentials = &mut endpoint.credentials;
    (credentials.username, credentials.password, credentials.password_file) = (None, None, None);
    endpoint
}

/// Returns the endpoint of the chart `name` in the registry `repo`. A mirror may apply to that chart alone, but only the
/// credentials of `repo` are used: access is granted by `repo`, and a name can reach below another prefix.
fn locate_registry_chart(repo: &str, name: &str, locate: EndpointLocator) -> Result<Endpoint, FetchError> {
    let format_url = |repo: &str| format!("{}/{name}", repo.trim_end_matches('/'));
    let (repo_endpoint, chart_endpoint) = (locate(repo)?, locate(&format_url(repo))?);
    Ok(match chart_endpoint.url == format_url(&repo_endpoint.url) {
        true => Endpoint { url: chart_endpoint.url, credentials: repo_endpoint.credentials },
        false => remove_login(chart_endpoint),
    })
}

fn to_missing_error(reason: String) -> FetchError {
    FetchError::new(FetchErrorKind::NotFound, reason)
}

impl Downloader {
    /// Returns the highest version of the chart `name` in `range`.
    pub(super) fn resolve_chart_range(
        &self,
        repo: &str,
        name: &str,
        range: &str,
        locate: EndpointLocator,
    ) -> Result<String, FetchError> {
        let parsed_range = VersionRange::parse(range).map_err(|error| to_rejection(error.to_string()))?;
        let endpoint = locate(repo)?;
        let version = if endpoint.url.starts_with("oci://") {
            let endpoint = locate_registry_chart(repo, name, locate)?;
            let versions = self.open_registry(&endpoint)?.list_versions()?;
            parsed_range.find_highest(versions.iter().map(String::as_str)).map(String::from)
        } else {
            let access = Access::read(&endpoint.credentials)?;
            let index = self.indexes.get_index(&self.http, &parse_repo_url(&endpoint.url)?, &access, name, range)?;
            index.check_chart(name)?;
            index.find_highest_package(name, range).map(|package| package.version.to_string())
        };
        version.ok_or_else(|| to_missing_error(format!("no version of the chart {name} is in the range `{range}`")))
    }

    /// Finds the package of `chart`, whose version is exact.
    ///
    /// An index may name a package on any host, as those of most public repositories do. Its author need not own that
    /// host's credentials, so only the repository's own are used, and only for its own origin.
    pub fn locate_chart(&self, chart: &Chart, locate: EndpointLocator) -> Result<ChartLocation, FetchError> {
        let Chart { repo, name, version } = chart;
        let endpoint = locate(repo)?;
        if endpoint.url.starts_with("oci://") {
            return self.describe_registry_chart(locate_registry_chart(repo, name, locate)?, version);
        }
        let (repo_url, access) = (parse_repo_url(&endpoint.url)?, Access::read(&endpoint.credentials)?);
        let index = self.indexes.get_index(&self.http, &repo_url, &access, name, version)?;
        index.check_chart(name)?;
        let package = index.find_package(name, version);
        let package =
            package.ok_or_else(|| to_missing_error(format!("index.yaml has no version {version} of {name}")))?;
        let to_url_error = || to_rejection("the chart's URL in index.yaml is not an HTTP(S) or OCI URL");
        if let Some(address) = package.url.strip_prefix("oci://") {
            let tagged = address.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            let (address, tag) = tagged.unwrap_or((address, &package.version));
            let endpoint = remove_login(locate(&format!("oci://{address}"))?);
            return self.describe_registry_chart(endpoint, &tag.replace('_', "+"));
        }
        let is_relative = Url::parse(&package.url).is_err();
        let declared_repo_url = parse_repo_url(repo).unwrap_or_else(|_| repo_url.clone());
        let mut declared_url = declared_repo_url.join(&package.url).map_err(|_| to_url_error())?;
        // Mirrors and credentials apply to no URL that has a query or a fragment.
        let query = declared_url.query().or(repo_url.query().filter(|_| is_relative)).map(String::from);
        declared_url.set_query(None);
        declared_url.set_fragment(None);
        parse_http_url(declared_url.as_str()).map_err(|_| to_url_error())?;
        let package_endpoint = locate(declared_url.as_str())?;
        let mut url = match is_relative && package_endpoint.url == declared_url.as_str() {
            true => repo_url.join(&package.url).map_err(|_| to_url_error())?,
            false => parse_http_url(&package_endpoint.url)?,
        };
        url.set_query(query.as_deref());
        let access = match url.origin() == repo_url.origin() {
            true => access,
            false => Access::read_trust(package_endpoint.credentials.ca_file.or(endpoint.credentials.ca_file))?,
        };
        Ok(ChartLocation::Package(ChartPackage { url, access }))
    }

    fn describe_registry_chart(&self, endpoint: Endpoint, version: &str) -> Result<ChartLocation, FetchError> {
        let is_plain_http = self.open_registry(&endpoint)?.detect_plain_http()?;
        let Access { login, ca } = Access::read(&endpoint.credentials)?;
        let ca_bundle = ca.map(|ca| format!("{}{}\n", *SYSTEM_CERTIFICATES, ca.pem));
        Ok(ChartLocation::Registry(RegistryChart {
            url: endpoint.url,
            version: version.into(),
            login,
            ca_bundle,
            is_plain_http,
        }))
    }

    /// Downloads `package`, and writes its files to the empty `directory` as `helm pull --untar` does: a later file
    /// replaces an earlier one, and a symbolic link becomes an empty file.
    pub fn unpack_chart(&self, package: &ChartPackage, directory: &Path) -> Result<(), FetchError> {
        let body = self.http.download(&package.url, &package.access)?;
        let mut budget = SizeBudget::new("the unpacked chart", self.http.max_mib);
        read_archive(BufReader::new(body.file), ArchiveLayout::Chart, &mut budget, |entry| {
            if entry.path.is_empty() {
                return Err(reject_path(".", "is not a valid name for a file"));
            }
            let path = directory.join(entry.path);
            let mut write_file = || {
                fs::create_dir_all(path.parent().unwrap_or(directory))?;
                let mut file = fs::File::create(&path)?;
                if entry.is_link { Ok(0) } else { io::copy(entry.content, &mut file) }
            };
            write_file().map(drop).map_err(to_storage_error)
        })
    }
}
