//! OCI artifacts.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tar::EntryType::{Char, Directory, Fifo, GNULongName, Link, Regular, Symlink, XGlobalHeader};

use super::*;

const FLUX_TYPE: &str = "application/vnd.cncf.flux.content.v1.tar+gzip";
const ORAS_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";

impl Server {
    fn create_source(&self, selector: VersionSelector) -> SourceRef {
        create_source(format!("oci://{}/team/app", self.address), selector)
    }

    /// Returns the descriptor. An empty `title` is left out.
    fn push_blob(&self, media_type: &str, title: &str, content: impl AsRef<[u8]>) -> Value {
        let digest = compute_digest(&content);
        self.put(&format!("/v2/team/app/blobs/{digest}"), &content, &[]);
        let annotations = (!title.is_empty()).then(|| json!({"org.opencontainers.image.title": title}));
        json!({"mediaType": media_type, "digest": digest, "size": content.as_ref().len(), "annotations": annotations})
    }

    /// Returns the descriptor.
    fn push_manifest(&self, tag: &str, manifest: &Value) -> Value {
        let body = manifest.to_string();
        let digest = compute_digest(&body);
        for name in [tag, &digest] {
            self.put(&format!("/v2/team/app/manifests/{name}"), &body, &[("docker-content-digest", &digest)]);
        }
        json!({"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": digest, "size": body.len()})
    }

    fn push_layers(&self, tag: &str, layers: &[Value]) -> Value {
        self.push_manifest(tag, &create_manifest(layers))
    }

    fn push_archive(&self, tag: &str, entries: &[(EntryType, &str, &str)]) -> Value {
        self.push_layers(tag, &[self.push_blob(FLUX_TYPE, "", create_archive(entries))])
    }
}

fn create_manifest(layers: &[Value]) -> Value {
    let config = json!({"mediaType": "application/vnd.oci.empty.v1+json", "digest": compute_digest("{}"), "size": 2});
    json!({"schemaVersion": 2, "config": config, "layers": layers})
}

#[test]
fn a_digest_gives_one_version_and_an_unchanged_poll_is_one_request() {
    let server = Server::start();
    let archive = create_archive(&[
        (XGlobalHeader, "pax_global_header", "6 a=b\n"),
        (Directory, "./", ""),
        (Regular, "./b//one.yaml", "1"),
        (Regular, ".git/config", "skipped"),
        (Symlink, "a", "b/one.yaml"),
    ]);
    let mut manifest = create_manifest(&[server.push_blob(FLUX_TYPE, "", archive)]);
    let hash = "ab".repeat(20);
    manifest["annotations"] = json!({
        "org.opencontainers.image.revision": format!("main@sha1:{hash}"),
        "org.opencontainers.image.source": "https://ci:token@example.com/app.git\n",
    });
    let digest = server.push_manifest("latest", &manifest)["digest"].as_str().unwrap().to_owned();
    let (fetcher, source) = (TestFetcher::new(), server.create_source(VersionSelector::Default));
    let version = fetcher.fetch(&source).unwrap();
    assert_eq!(fetcher.list_files(&source, &version), ["a->b/one.yaml", "b/one.yaml=1"]);
    assert_eq!((&version.id, version.origin_commit.as_ref()), (&digest, Some(&hash)));
    assert_eq!(version.subject, format!("main@sha1:{hash} from https://example.com/app.git"));

    server.take_requests();
    for _ in 0..2 {
        assert_eq!(fetcher.fetcher.fetch_source(&source, Some(&version)).unwrap(), version);
    }
    let requests = server.take_requests();
    assert!(matches!(&requests[..], [first, second] if first.client == second.client), "{requests:?}");
    assert_eq!(requests[0].line, "HEAD /v2/team/app/manifests/latest");

    server.push_archive("latest", &[(Regular, "two.yaml", "2")]);
    let next_version = fetcher.fetcher.fetch_source(&source, Some(&version)).unwrap();
    assert_eq!(fetcher.list_files(&source, &next_version), ["two.yaml=2"]);
    let replica = TestFetcher::new();
    replica.fetcher.fetch_version(&source, &version).unwrap();
    assert_eq!(replica.list_files(&source, &version).len(), 2);
    let pinned = server.create_source(VersionSelector::Digest(digest));
    assert_eq!(TestFetcher::new().fetch(&pinned).unwrap(), version);
    server.take_requests();
    assert_eq!(replica.fetcher.fetch_source(&pinned, Some(&version)).unwrap(), version);
    assert!(server.take_requests().is_empty());
}

/// Stored revisions have the hash, so it must never change.
#[test]
fn the_unpacked_commit_has_a_fixed_hash() {
    let server = Server::start();
    let manifest = server.push_layers("latest", &[server.push_blob(ORAS_TYPE, "a", "1")]);
    let version = TestFetcher::new().fetch(&server.create_source(VersionSelector::Default)).unwrap();
    let hash_object =
        |kind, content: &[u8]| git2::Oid::hash_object_ext(kind, content, git2::ObjectFormat::Sha1).unwrap();
    let tree = hash_object(
        git2::ObjectType::Tree,
        &[b"100644 a\0", hash_object(git2::ObjectType::Blob, b"1").as_bytes()].concat(),
    );
    let signature = "muster <muster@localhost> 0 +0000";
    let commit =
        format!("tree {tree}\nauthor {signature}\ncommitter {signature}\n\n{}", manifest["digest"].as_str().unwrap());
    assert_eq!(version.unpacked_commit, Some(hash_object(git2::ObjectType::Commit, commit.as_bytes()).to_string()));
}

#[test]
fn an_index_gives_the_distinct_layers_of_its_manifests() {
    let server = Server::start();
    let shared = server.push_blob(ORAS_TYPE, "charts/dependency.tgz", "kept as a file");
    let first = server.push_layers("first", &[shared.clone(), server.push_blob(ORAS_TYPE, "a.yaml", "1")]);
    let second = server.push_layers("second", &[shared, server.push_blob(ORAS_TYPE, "b.yaml", "1")]);
    let packed = server
        .push_layers("packed", &[server.push_blob(ORAS_TYPE, "x.tar.gz", create_archive(&[(Regular, "c", "3")]))]);
    let mut attestation = server.push_layers("other", &[server.push_blob("application/vnd.in-toto+json", "", "{}")]);
    attestation["annotations"] = json!({"vnd.docker.reference.type": "attestation-manifest"});
    server.push_manifest("latest", &json!({"schemaVersion": 2, "manifests": [first, second, packed, attestation]}));
    let (fetcher, source) = (TestFetcher::new(), server.create_source(VersionSelector::Default));
    let files = fetcher.list_files(&source, &fetcher.fetch(&source).unwrap());
    assert_eq!(files, ["a.yaml=1", "b.yaml=1", "c=3", "charts/dependency.tgz=kept as a file"]);
}

#[test]
fn a_range_reads_every_page_of_tags() {
    let server = Server::start();
    let link = "<http://127.0.0.1:1/v2/team/app/tags/list?last=opaque>; rel=\"next\"";
    server.put("/v2/team/app/tags/list?n=1000", json!({"tags": ["1.0.0", "latest"]}).to_string(), &[("link", link)]);
    let full_page: Vec<_> = (0..1000).map(|patch| format!("1.1.{patch}")).collect();
    server.put("/v2/team/app/tags/list?last=opaque", json!({"tags": full_page}).to_string(), &[]);
    let last_page = json!({"tags": ["1.2.0_build.7", "1.3.0-rc.1", "2.0.0"]});
    server.put("/v2/team/app/tags/list?n=1000&last=1.1.999", last_page.to_string(), &[]);
    server.push_archive("1.2.0_build.7", &[(Regular, "a", "1")]);
    let fetcher = TestFetcher::new();
    let version = fetcher.fetch(&server.create_source(VersionSelector::Semver("1.x".into()))).unwrap();
    assert_eq!(version.tag.as_deref(), Some("1.2.0_build.7"));
    let chart = VersionSelector::Chart { name: "app".into(), range: "^1".into() };
    assert_eq!(
        fetcher.fetch(&create_source(format!("oci://{}/team", server.address), chart)).unwrap().id,
        "1.2.0+build.7"
    );
    fetcher.assert_error(
        &server.create_source(VersionSelector::Semver("3".into())),
        FetchErrorKind::NotFound,
        "no tag",
    );
}

#[test]
fn an_invalid_or_oversized_artifact_is_rejected_and_not_downloaded_again() {
    let server = Server::start();
    let (fetcher, source) = (TestFetcher::new(), server.create_source(VersionSelector::Default));
    let assert_rejected = |expected: &str| {
        fetcher.assert_error(&source, FetchErrorKind::Rejected, expected);
        let first_requests = server.take_request_lines();
        fetcher.assert_error(&source, FetchErrorKind::Rejected, expected);
        assert_eq!(server.take_request_lines(), ["HEAD /v2/team/app/manifests/latest"]);
        first_requests
    };
    let half_limit = "0".repeat(600_000);
    let deep_path = "a/".repeat(70);
    for (entries, expected) in [
        (&[(Regular, "a/../../b", "")][..], "`a/../../b` contains `..`"),
        (&[(Regular, "/a", "")], "`/a` is an absolute path"),
        (&[(Regular, "a", "1"), (Regular, "./a", "2")], "`a` occurs twice"),
        (&[(Regular, "a/b", "1"), (Regular, "a", "2")], "`a` occurs twice"),
        (&[(Symlink, "a", "b"), (Regular, "a/c", "")], "`a/c` is below a file or a symbolic link"),
        (&[(Regular, "a", ""), (Link, "b", "a")], "`b` is a hard link"),
        (&[(Char, "a", "")], "`a` is a device"),
        (&[(Fifo, "b", "")], "`b` is a device"),
        (&[(Regular, ".", "")], "is not a valid name"),
        (&[(GNULongName, "name", &deep_path[..139]), (Regular, "a", "")], "has over 64 segments"),
        (&[(GNULongName, "name", &half_limit), (Regular, "a", "")], "headers exceed"),
        (&[(Regular, "a", &half_limit), (Regular, "b", &half_limit)], "unpacked content exceeds the limit of 1 MiB"),
    ] {
        server.push_archive("latest", entries);
        assert_rejected(expected);
    }
    let mut truncated = create_archive(&[(Regular, "a", &half_limit)]);
    truncated.truncate(truncated.len() / 2);
    let replace_field = |field: &str, value: Value| {
        let mut layer = server.push_blob(ORAS_TYPE, "a", "content");
        layer[field] = value;
        layer
    };
    for (layer, expected) in [
        (server.push_blob(ORAS_TYPE, "../a", ""), "contains `..`"),
        (server.push_blob(FLUX_TYPE, "", truncated), "not a valid tar"),
        (server.push_blob("text/plain", "", "text"), "not a valid tar"),
        (server.push_blob("application/vnd.oci.empty.v1+json", "", "{}"), "has no layers"),
        (replace_field("size", json!(3)), "does not have its declared size"),
        (replace_field("size", json!(-1)), "negative"),
        (replace_field("digest", json!("sha256:../../other")), "is not a SHA-256 digest"),
    ] {
        server.push_layers("latest", &[layer]);
        assert_rejected(expected);
    }
    server.push_layers("latest", &[replace_field("size", json!(1 << 30))]);
    assert!(!assert_rejected("the download exceeds the limit of 1 MiB").concat().contains("blobs"));
    server.push_manifest("latest", &json!({"padding": "0".repeat(5 << 20)}));
    assert_rejected("the manifest exceeds");
}

#[test]
fn content_that_differs_from_its_digest_is_not_used() {
    let server = Server::start();
    let (fetcher, source) = (TestFetcher::new(), server.create_source(VersionSelector::Default));
    let layer = server.push_blob(ORAS_TYPE, "a", "genuine");
    let manifest = server.push_layers("latest", std::slice::from_ref(&layer));
    for (kind, descriptor) in [("blobs", layer), ("manifests", manifest)] {
        let digest = descriptor["digest"].as_str().unwrap();
        server.put(&format!("/v2/team/app/{kind}/{digest}"), "altered", &[]);
        fetcher.assert_error(&source, FetchErrorKind::Unavailable, &format!("{digest} does not match"));
    }
}

#[test]
fn a_token_is_cached_and_renewed_and_reaches_no_other_host() {
    let [registry, token_service, storage] = [(); 3].map(|()| Server::start());
    token_service.require_password();
    let rotate_token = |token: &str| {
        token_service.put("/token", json!({"token": token}).to_string(), &[]);
        let challenge = format!("Bearer realm=\"{}\",service=\"test\"", token_service.format_url("/token"));
        registry.state.lock().protection = Some((format!("Bearer {token}"), challenge));
    };
    rotate_token("first");
    let layer = registry.push_blob(ORAS_TYPE, "a", "1");
    let blob_path = format!("/v2/team/app/blobs/{}", layer["digest"].as_str().unwrap());
    registry.put(&blob_path, "", &[("location", &storage.format_url("/one"))]);
    storage.put("/one", "", &[("location", "/two")]);
    storage.put("/two", "1", &[]);
    registry.push_layers("latest", &[layer]);
    let (fetcher, source) = (TestFetcher::new(), registry.create_source(VersionSelector::Default));
    fetcher.assert_error(&source, FetchErrorKind::Unauthorized, "--credentials");

    fetcher.write_credentials(&[&source.repo], "");
    let version = fetcher.fetch(&source).unwrap();
    storage.assert_anonymous_requests();
    assert_eq!(token_service.take_statuses(), [401, 200]);
    registry.take_requests();
    fetcher.fetcher.fetch_source(&source, Some(&version)).unwrap();
    assert_eq!((registry.take_statuses(), token_service.take_statuses()), (vec![200], vec![]));
    rotate_token("second");
    assert_eq!(fetcher.fetcher.fetch_source(&source, Some(&version)).unwrap(), version);

    let neighbour = create_source(format!("oci://{}/team/other", registry.address), VersionSelector::Default);
    fetcher.assert_error(&neighbour, FetchErrorKind::Unauthorized, "--credentials");
    fetcher.write_credentials(&[&neighbour.repo], "");
    fetcher.assert_error(&source, FetchErrorKind::Unauthorized, "--credentials");
}

#[test]
fn signers_and_malformed_names_fail_without_a_request() {
    let server = Server::start();
    let fetcher = TestFetcher::new();
    let source = server.create_source(VersionSelector::Default);
    let tagged_url = create_source(format!("{}:v1", source.repo), VersionSelector::Default);
    fetcher.assert_error(&tagged_url, FetchErrorKind::Misconfigured, "without a tag");
    fetcher.assert_error(
        &server.create_source(VersionSelector::Tag("a/b".into())),
        FetchErrorKind::NotFound,
        "not a valid OCI tag",
    );
    let file = create_source(server.format_url("/a.yaml"), VersionSelector::File);
    for field in ["allowedSignersFile: signers", "pgpKeysFile: keys"] {
        fetcher.write_credentials(&[&source.repo, &file.repo], field);
        fetcher.assert_error(&source, FetchErrorKind::Rejected, "signers are configured");
        fetcher.assert_error(&file, FetchErrorKind::Rejected, "signers are configured");
    }
    assert!(server.take_requests().is_empty());
}

#[test]
fn a_server_that_never_responds_times_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let fetcher = TestFetcher::with_options(|options| options.git_timeout = Duration::from_millis(100));
    let start = Instant::now();
    for (scheme, selector) in [("oci", VersionSelector::Default), ("http", VersionSelector::File)] {
        fetcher.assert_error(
            &create_source(format!("{scheme}://{address}/a"), selector),
            FetchErrorKind::Unavailable,
            "--git-timeout",
        );
    }
    assert!(start.elapsed() < Duration::from_secs(10));
}
