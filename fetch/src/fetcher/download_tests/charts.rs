//! Chart repositories.

use muster_manifests::Chart;

use super::*;
use crate::ChartLocation;

fn create_range(repo: &str, name: &str, range: &str) -> SourceRef {
    create_source(repo, VersionSelector::Chart { name: name.into(), range: range.into() })
}

fn format_index(package_url: &str) -> String {
    format!("apiVersion: v1\nentries:\n  api:\n  - version: v1.0.0\n    urls: ['{package_url}']\n")
}

fn create_package() -> Vec<u8> {
    create_archive(&[
        (EntryType::Regular, "api/Chart.yaml", "name: api"),
        (EntryType::Symlink, "api/link", "Chart.yaml"),
    ])
}

impl TestFetcher {
    fn locate_chart(&self, repo: &str) -> Result<ChartLocation, FetchError> {
        self.fetcher.locate_chart(&Chart { repo: repo.into(), name: "api".into(), version: "1.0.0".into() })
    }

    /// Downloads the chart `api` 1.0.0, and checks that it is the one of [`create_package`].
    fn download_chart(&self, repo: &str) -> Result<(), FetchError> {
        let ChartLocation::Package(package) = self.locate_chart(repo)? else { panic!("the chart is in a registry") };
        let directory = tempfile::tempdir().unwrap();
        self.fetcher.unpack_chart(&package, directory.path())?;
        let read_file = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
        assert_eq!(["Chart.yaml", "link"].map(read_file), ["name: api", ""]);
        Ok(())
    }
}

#[test]
fn the_charts_of_a_repository_share_one_request_in_each_round() {
    let server = Server::start();
    let index = "apiVersion: v1\nentries:\n  empty:\n  api:\n  - null\n  - {version: 1.10, urls: &urls [a.tgz]}\n  \
                 - {version: 1.9.0, urls: *urls, annotations: {a: [b]}}\n  - {version: 1.11.0}\n  \
                 web:\n  - {version: v2.0.0, urls: [b.tgz]}\n";
    server.put("/charts/index.yaml", index, &[("etag", "\"1\"")]);
    let (fetcher, repo) = (TestFetcher::new(), server.format_url("/charts"));
    let poll = || ["api", "web"].map(|name| fetcher.fetch(&create_range(&repo, name, "*")).unwrap().id);
    assert_eq!([poll(), poll()], [["1.10", "v2.0.0"]; 2]);
    assert_eq!(server.take_statuses(), [200, 304]);
    server.put("/charts/index.yaml", index.replace("v2.0.0", "v2.1.0"), &[("etag", "\"2\"")]);
    assert_eq!(poll(), ["1.10", "v2.1.0"]);
    fetcher.assert_error(&create_range(&repo, "api", "^3"), FetchErrorKind::NotFound, "is in the range `^3`");
    fetcher.assert_error(&create_range(&repo, "other", "*"), FetchErrorKind::NotFound, "has no chart other");
    for (body, expected) in [("<html>hidden</html>", "is invalid"), ("a: hidden", "has no `apiVersion`")] {
        server.put("/charts/index.yaml", body, &[]);
        let error = TestFetcher::new().fetch(&create_range(&repo, "api", "*")).unwrap_err();
        assert!(error.message.contains(expected) && !error.message.contains("hidden"), "{error}");
    }
}

#[test]
fn every_form_of_package_url_stays_in_the_mirror() {
    let (origin, mirror) = (Server::start(), Server::start());
    mirror.require_password();
    for (package_url, mirrored_path) in [
        ("api.tgz".to_owned(), "/all/charts/api.tgz"),
        ("../files/api.tgz".into(), "/all/files/api.tgz"),
        ("/files/api.tgz".into(), "/all/files/api.tgz"),
        (origin.format_url("/charts/api.tgz?raw=1"), "/all/charts/api.tgz?raw=1"),
        (mirror.format_url("/own/api.tgz"), "/own/api.tgz"),
    ] {
        mirror.put("/all/charts/index.yaml", format_index(&package_url), &[]);
        mirror.put(mirrored_path, create_package(), &[]);
        let rule = format!("{}={}", origin.format_url(""), mirror.format_url("/all"));
        let fetcher = TestFetcher::with_options(|options| options.mirrors = vec![rule.parse().unwrap()]);
        fetcher.write_credentials(&[&mirror.format_url("/all")], "");
        fetcher.download_chart(&origin.format_url("/charts/")).unwrap();
        assert_eq!(mirror.take_request_lines(), ["GET /all/charts/index.yaml".into(), format!("GET {mirrored_path}")]);
    }
    assert!(origin.take_requests().is_empty());
}

#[test]
fn an_index_gets_no_other_credentials_and_no_local_file() {
    let (server, other) = (Server::start(), Server::start());
    server.require_password();
    other.put("/api.tgz", create_package(), &[]);
    let (fetcher, repo) = (TestFetcher::new(), server.format_url(""));
    let registry = format!("oci://{}/charts", other.address);
    fetcher.write_credentials(&[&repo, &other.format_url(""), &registry], "");
    server.put("/index.yaml", format_index(&other.format_url("/api.tgz")), &[]);
    fetcher.download_chart(&repo).unwrap();
    server.put("/index.yaml", format_index(&format!("{registry}/api:1.0.0_b")), &[]);
    let Ok(ChartLocation::Registry(chart)) = fetcher.locate_chart(&repo) else { panic!("expected a registry") };
    assert_eq!(
        (chart.url, &*chart.version, chart.login, chart.is_plain_http),
        (format!("{registry}/api"), "1.0.0+b", None, true)
    );
    other.assert_anonymous_requests();

    let path = fetcher.directory.path().join("api.tgz");
    std::fs::write(&path, create_package()).unwrap();
    server.put("/index.yaml", format_index(&format!("file://{}", path.display())), &[]);
    assert!(fetcher.download_chart(&repo).unwrap_err().message.contains("is not an HTTP(S) or OCI URL"));
    server.put("/index.yaml", format_index(path.to_str().unwrap()), &[]);
    assert_eq!(fetcher.download_chart(&repo).unwrap_err().kind, FetchErrorKind::NotFound);
    server.put("/index.yaml", format_index("api.tgz"), &[]);
    for path in ["api/../a", "api\\..\\..\\a", "api//a", "/a", "a"] {
        server.put("/api.tgz", create_archive(&[(EntryType::Regular, path, "")]), &[]);
        assert_eq!(fetcher.download_chart(&repo).unwrap_err().kind, FetchErrorKind::Rejected, "{path}");
    }
}

#[test]
fn a_charts_name_reaches_no_credentials_that_its_registry_lacks() {
    let server = Server::start();
    server.require_password();
    server.put("/v2/other/api/tags/list", r#"{"tags": ["1.0.0"]}"#, &[]);
    let (fetcher, registry) = (TestFetcher::new(), format!("oci://{}", server.address));
    fetcher.write_credentials(&[&format!("{registry}/other")], "");
    assert_eq!(fetcher.fetch(&create_range(&format!("{registry}/other"), "api", "*")).unwrap().id, "1.0.0");
    fetcher.assert_error(&create_range(&registry, "other/api", "*"), FetchErrorKind::Unauthorized, "401");
    let chart = Chart { repo: registry, name: "other/api".into(), version: "1.0.0".into() };
    assert!(
        matches!(fetcher.fetcher.locate_chart(&chart), Ok(ChartLocation::Registry(chart)) if chart.login.is_none())
    );
}
