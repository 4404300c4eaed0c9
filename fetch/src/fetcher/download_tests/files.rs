//! Single files.

use super::*;

#[test]
fn a_file_is_downloaded_again_only_if_it_may_have_changed() {
    const TIME: &str = "Mon, 01 Jan 2024 00:00:00 GMT";
    for (headers, expected_status) in [
        (&[("etag", "\"1\"")][..], 304),
        (&[("last-modified", TIME)], 304),
        (&[("last-modified", TIME), ("date", TIME)], 200),
        (&[], 200),
    ] {
        let server = Server::start();
        server.put("/a.yaml", "1", headers);
        let (fetcher, source) =
            (TestFetcher::new(), create_source(server.format_url("/a.yaml"), VersionSelector::File));
        let version = fetcher.fetch(&source).unwrap();
        assert_eq!(
            (&version.id, fetcher.list_files(&source, &version)),
            (&compute_digest("1"), vec!["content=1".into()])
        );
        assert_eq!(fetcher.fetcher.fetch_source(&source, Some(&version)).unwrap(), version);
        assert_eq!(server.take_statuses(), [200, expected_status]);

        std::fs::remove_dir_all(fetcher.directory.path().join("sources")).unwrap();
        fetcher.fetcher.fetch_version(&source, &version).unwrap();
        assert_eq!(fetcher.list_files(&source, &version), ["content=1"]);
        server.put("/a.yaml", "2", &[]);
        assert_eq!(fetcher.fetch(&source).unwrap().id, compute_digest("2"));
        assert_eq!(
            TestFetcher::new().fetcher.fetch_version(&source, &version).unwrap_err().kind,
            FetchErrorKind::NotFound
        );
    }
}

#[test]
fn a_redirect_to_another_origin_gets_no_credentials() {
    let (server, storage) = (Server::start(), Server::start());
    server.require_password();
    server.put("/a.yaml", "", &[("location", &storage.format_url("/one"))]);
    storage.put("/one", "", &[("location", "/two?signature=hidden")]);
    let (fetcher, source) = (TestFetcher::new(), create_source(server.format_url("/a.yaml"), VersionSelector::File));
    fetcher.assert_error(&source, FetchErrorKind::Unauthorized, "401");
    fetcher.write_credentials(&[&server.format_url(""), &storage.format_url("")], "");
    fetcher.assert_error(&source, FetchErrorKind::NotFound, "/two responded with 404");
    storage.put("/two", "1", &[]);
    assert_eq!(fetcher.fetch(&source).unwrap().id, compute_digest("1"));
    storage.assert_anonymous_requests();
    storage.put("/one", "", &[("location", "/one")]);
    fetcher.assert_error(&source, FetchErrorKind::Rejected, "too many redirects");
}

#[test]
fn an_oversized_file_is_not_downloaded_at_each_poll() {
    for (headers, expected_statuses) in [(&[("etag", "\"1\"")][..], &[200, 304][..]), (&[], &[200])] {
        let server = Server::start();
        server.put("/a.yaml", "0".repeat(2 << 20), headers);
        let (fetcher, source) =
            (TestFetcher::new(), create_source(server.format_url("/a.yaml"), VersionSelector::File));
        for _ in 0..2 {
            fetcher.assert_error(&source, FetchErrorKind::Rejected, "exceeds the limit of 1 MiB");
        }
        assert_eq!(server.take_statuses(), expected_statuses);
    }
}
