//! Unusual advertisements and packs, and the size of incremental downloads.

use std::io::Write;

use axum::{Router, http::header::CONTENT_TYPE, routing::any};
use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};
use muster_manifests::{SourceRef, VersionSelector::Default as DefaultBranch};

use super::fixture::{Fixture, Protocol, create_fetcher, generate_noise, start_server};
use crate::{FetchError, FetchErrorKind};

const SERVICE_HEADER: &[u8] = b"001e# service=git-upload-pack\n0000";

/// Fetches from a host that responds with `advertisement` and then `pack`, and checks that no file is left.
fn fetch_error(advertisement: Vec<u8>, pack: &[u8]) -> FetchError {
    let create_route = |body: Vec<u8>| {
        any(async move || ([(CONTENT_TYPE, "application/x-git-upload-pack-advertisement")], body.clone()))
    };
    let router = Router::new()
        .route("/a.git/info/refs", create_route(advertisement))
        .route("/a.git/git-upload-pack", create_route([b"0008NAK\n", pack].concat()));
    let source = SourceRef { repo: start_server(router) + "/a.git", selector: DefaultBranch };
    let directory = tempfile::tempdir().unwrap();
    let error = create_fetcher(directory.path()).fetch_source(&source, None).unwrap_err();
    assert_eq!(std::fs::read_dir(directory.path().join("cache")).map_or(0, Iterator::count), 0);
    error
}

fn create_advertisement(lines: &[&[u8]]) -> Vec<u8> {
    let packets = lines.iter().map(|line| [format!("{:04x}", line.len() + 4).as_bytes(), line].concat());
    [SERVICE_HEADER, &Vec::from_iter(packets).concat(), b"0000"].concat()
}

fn encode_object(header: &[u8], content: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(header.to_vec(), Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn declared_sizes_are_refused_before_the_content_is_inflated() {
    let blob = encode_object(&[0x33], b"abc");
    let create_delta = |content| [blob.clone(), encode_object(&[0x67, blob.len() as u8], content)].concat();
    for (object_count, objects, expected) in [
        (1u32, blob.clone(), "no commit"),
        (1 << 20, blob.clone(), "--max-source-mib"),
        (1, encode_object(&[0xb0, 0x80, 0x80, 0x80, 0x10], b"abc"), "--max-source-mib"),
        (2, create_delta(&[3, 0x80, 0x80, 0x80, 0x80, 2, 0x90]), "--max-source-mib"),
    ] {
        let mut pack = [b"PACK\0\0\0\x02", &object_count.to_be_bytes()[..], &objects].concat();
        pack.extend(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, &pack).as_ref());
        // The host also lacks shallow fetches, and has a name that is not UTF-8.
        let hash = [b'1'; 40];
        let lines = [&b" HEAD\0ofs-delta\n"[..], b" refs/heads/\xff\n"].map(|rest| [&hash[..], rest].concat());
        let error = fetch_error(create_advertisement(&[&lines[0], &lines[1]]), &pack);
        assert!(error.message.contains(expected), "{object_count} objects: {error}");
    }
}

#[test]
fn an_invalid_or_oversized_advertisement_is_explained() {
    let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
    compressed.write_all(&vec![0; 65 << 20]).unwrap();
    for (advertisement, kind, expected) in [
        (create_advertisement(&[b"ERR access denied\x1b\n"]), FetchErrorKind::Unauthorized, "responded: access denied"),
        (SERVICE_HEADER.into(), FetchErrorKind::Unavailable, "closed the connection early"),
        (b"<html>".into(), FetchErrorKind::Unavailable, "cannot process the host's response"),
        (compressed.finish().unwrap(), FetchErrorKind::Rejected, "exceeds 64 MiB"),
    ] {
        let error = fetch_error(advertisement, b"");
        assert!(error.kind == kind && error.message.contains(expected) && !error.message.contains('\x1b'), "{error}");
    }
}

#[test]
fn a_merge_of_a_branch_from_before_the_first_fetch_is_one_small_download() {
    let fixture = Fixture::new(Protocol::Http, "sha1");
    fixture.commit(generate_noise(0, 2 << 20));
    let content = generate_noise(1, 10_000);
    fixture.commit(&content);
    fixture.run_git("branch topic");
    fixture.commit("main");
    fixture.fetch(DefaultBranch).unwrap();
    // In a thin pack, this would be a delta against a file that was never fetched.
    fixture.run_git("switch topic");
    let inner = fixture.commit([&content[..], b"change"].concat());
    fixture.commit("topic");
    fixture.run_git("switch main");
    fixture.run_git("merge -X theirs --no-edit topic");
    fixture.take_request_count();
    let version = fixture.fetch(DefaultBranch).unwrap();
    assert_eq!(fixture.take_request_count(), 2);
    assert!(fixture.fetcher.is_same_or_descendant(&fixture.to_source(DefaultBranch), &version, &inner));
}
