//! Git sources, from a local repository and over HTTP and the daemon's protocol.

mod fixture;
mod responses;

use std::{
    fs,
    io::Write,
    net::TcpListener,
    time::{Duration, Instant},
};

use fixture::{Fixture, PROTOCOLS, Protocol, create_fetcher, generate_noise, read_content};
use muster_manifests::{
    SourceRef,
    VersionSelector::{Branch, Commit, Default as DefaultBranch, Reference, Semver, Tag},
};

use crate::{Credentials, FetchErrorKind, FetchOptions, Fetcher, packs::MAX_PACKS};

#[test]
fn every_selector_resolves_over_every_protocol_and_hash_function() {
    for (protocol, format) in PROTOCOLS.into_iter().flat_map(|protocol| [(protocol, "sha1"), (protocol, "sha256")]) {
        let fixture = Fixture::new(protocol, format);
        assert!(fixture.fetch(DefaultBranch).unwrap_err().message.contains("empty"), "{protocol:?}");
        let inner = fixture.commit("inner");
        for (content, command) in [
            ("1.2", "tag v1.2.0"),
            ("1.10", "tag -a -m Release v1.10.0"),
            ("2", "tag v2.0.0"),
            ("branch", "branch v2.0.0"),
            ("pull", "update-ref refs/pull/1/head HEAD"),
            ("main", "status"),
        ] {
            fixture.commit(content);
            fixture.run_git(command);
        }
        for (selector, expected) in [
            (DefaultBranch, "main"),
            (Tag("v1.10.0".into()), "1.10"),
            (Semver("~1.2".into()), "1.2"),
            (Branch("v2.0.0".into()), "branch"),
            (Reference("v2.0.0".into()), "2"),
            (Reference("main".into()), "main"),
            (Reference("refs/pull/1/head".into()), "pull"),
            (Commit(inner.clone()), "inner"),
        ] {
            assert_eq!(fixture.fetch_content(selector), expected, "{protocol:?} {format}");
        }
        let version = fixture.fetch(Semver(">=1 <2".into())).unwrap();
        assert_eq!(version.id, fixture.run_git("rev-parse v1.10.0^{commit}"));
        assert_eq!((version.tag.as_deref(), &*version.author, &*version.subject), (Some("v1.10.0"), "Test", "Change"));
        fixture.run_git("branch -D v2.0.0");
        for (selector, expected) in [
            (Branch("v2.0.0".into()), "no such branch"),
            (Branch("mai".into()), "no such branch"),
            (Semver(">=3".into()), "no tag in the range"),
            (Reference(inner[..8].into()), "abbreviated"),
            (Commit("1".repeat(40)), "no commit"),
            (Commit("1".repeat(64)), "no commit"),
        ] {
            let error = fixture.fetch(selector).unwrap_err();
            assert!(
                error.kind == FetchErrorKind::NotFound && error.message.contains(expected),
                "{protocol:?}: {error}"
            );
        }
    }
}

#[test]
fn ancestry_is_kept_and_reverts_and_force_pushes_are_followed() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, "sha1");
        let [oldest, _, first] = ["old", "older than the first fetch", "first"].map(|content| fixture.commit(content));
        fixture.fetch(DefaultBranch).unwrap();
        let skipped = ["a", "b", "c"].map(|content| fixture.commit(content));
        let version = fixture.fetch(DefaultBranch).unwrap();
        let source = fixture.to_source(DefaultBranch);
        for commit in skipped.iter().chain([&first]) {
            assert!(fixture.fetcher.is_same_or_descendant(&source, &version, &commit[..8]), "{protocol:?}");
        }
        fixture.run_git(&format!("reset --hard {oldest}"));
        assert_eq!(fixture.fetch_content(DefaultBranch), "old");
        fixture.commit("rewritten");
        let version = fixture.fetch(DefaultBranch).unwrap();
        assert!(!fixture.fetcher.is_same_or_descendant(&source, &version, &first));
        fixture.commit("older than the first fetch");
        assert_eq!(fixture.fetch_content(DefaultBranch), "older than the first fetch");
    }
}

#[test]
fn an_unchanged_poll_is_one_request_and_writes_nothing() {
    let fixture = Fixture::new(Protocol::Http, "sha1");
    fixture.commit("first");
    fixture.fetch(DefaultBranch).unwrap();
    fixture.take_request_count();
    let commit = fixture.commit("second");
    fixture.fetch(DefaultBranch).unwrap();
    assert_eq!(fixture.take_request_count(), 2);
    let read_times =
        || Vec::from_iter(fixture.list_cached_files().iter().map(|path| path.metadata().unwrap().modified().unwrap()));
    let times = read_times();
    fixture.fetch(DefaultBranch).unwrap();
    assert_eq!((fixture.take_request_count(), read_times()), (1, times));
    fixture.fetch(Commit(commit)).unwrap();
    assert_eq!(fixture.take_request_count(), 0);
}

#[test]
fn a_large_source_is_refused_once_leaves_nothing_and_can_recover() {
    for protocol in PROTOCOLS {
        let fixture = Fixture::new(protocol, "sha1");
        let assert_refused = || {
            let files = fixture.list_cached_files();
            for _ in 0..2 {
                fixture.take_request_count();
                let error = fixture.fetch(DefaultBranch).unwrap_err();
                assert!(
                    error.kind == FetchErrorKind::Rejected && error.message.contains("--max-source-mib"),
                    "{error}"
                );
            }
            assert!(fixture.take_request_count() <= 1);
            assert_eq!(fixture.list_cached_files(), files);
        };
        fixture.commit(generate_noise(0, 2 << 20));
        assert_refused();
        fixture.commit("small");
        assert_eq!(fixture.fetch_content(DefaultBranch), "small");
        fixture.commit(vec![0; 2 << 20]);
        assert_refused();
        // Twelve small trees stand for 10^12 files.
        let mut entry = format!("100644 blob {}", fixture.run_git("rev-parse HEAD~:file"));
        for _ in 0..12 {
            let entries: String = (0..10).map(|name| format!("{entry}\t{name}\n")).collect();
            entry = format!("040000 tree {}", fixture.run_git_with_input("mktree", &entries));
        }
        let good = fixture.commit("small again");
        assert_eq!(fixture.fetch_content(DefaultBranch), "small again");
        let bomb = fixture.run_git(&format!("commit-tree -m Bomb -p {good} {}", &entry[12..]));
        fixture.run_git(&format!("update-ref refs/heads/main {bomb}"));
        assert_refused();
    }
}

#[test]
fn disk_use_is_bounded_and_an_open_version_stays_readable() {
    let fixture = Fixture::new(Protocol::Http, "sha1");
    fixture.commit("pinned");
    fixture.run_git("tag pinned");
    let pinned = fixture.fetch(Tag("pinned".into())).unwrap();
    let [dropped, held] = ["dropped", "held"].map(|content| {
        fixture.commit(content);
        fixture.fetch(DefaultBranch).unwrap()
    });
    let handle = fixture.open(&held).unwrap();
    let mut version = held.clone();
    for number in 0..50 {
        if number % 5 == 4 {
            fixture.run_git("reset --hard HEAD~2");
        }
        fixture.commit(generate_noise(number, 100_000));
        version = fixture.fetch(DefaultBranch).unwrap();
        let files = fixture.list_cached_files();
        assert!(files.len() < 2 * MAX_PACKS + 10);
        assert!(files.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() < 4_000_000);
    }
    assert_eq!(read_content(&handle, &held), b"held");
    assert_eq!(read_content(&fixture.open(&pinned).unwrap(), &pinned), b"pinned");
    let source = fixture.to_source(DefaultBranch);
    assert!(fixture.open(&dropped).is_none() && fixture.fetcher.is_same_or_descendant(&source, &version, &dropped.id));
    fixture.fetcher.fetch_version(&source, &dropped).unwrap();
    assert_eq!(read_content(&fixture.open(&dropped).unwrap(), &dropped), b"dropped");

    fixture.fetcher.retain_sources([]);
    assert_eq!(read_content(&handle, &held), b"held");
    drop(handle);
    fixture.fetcher.retain_sources([&source]);
    assert!(fixture.open(&version).is_some());
    fixture.fetcher.retain_sources([]);
    assert_eq!(fixture.list_cached_files().len(), 0);
}

#[test]
fn a_corrupt_or_deleted_store_is_fetched_again() {
    let mut fixture = Fixture::new(Protocol::Http, "sha1");
    fixture.commit("content");
    for suffix in [".pack", ".idx", "index.json", "config", "HEAD"] {
        for (is_deleted, is_restarted) in [(false, false), (false, true), (true, false), (true, true)] {
            assert_eq!(fixture.fetch_content(DefaultBranch), "content");
            for path in fixture.list_cached_files().iter().filter(|path| path.to_string_lossy().ends_with(suffix)) {
                fs::remove_file(path).unwrap();
                if !is_deleted {
                    fs::write(path, "[[[garbage").unwrap();
                }
            }
            if is_restarted {
                fixture.fetcher = create_fetcher(fixture.directory.path());
            }
        }
    }
    let version = fixture.fetch(DefaultBranch).unwrap();
    let handle = fixture.open(&version).unwrap();
    fs::remove_dir_all(fixture.directory.path().join("cache")).unwrap();
    assert!(fixture.open(&version).is_none());
    fixture.fetch(DefaultBranch).unwrap();
    assert_eq!(read_content(&handle, &version), b"content");
}

#[test]
fn fetchers_share_a_directory() {
    let fixture = Fixture::new(Protocol::Http, "sha1");
    let commits =
        Vec::from_iter((0..2 * MAX_PACKS).map(|number| (number.to_string(), fixture.commit(number.to_string()))));
    std::thread::scope(|scope| {
        for commits in commits.chunks(8) {
            scope.spawn(|| {
                let fetcher = create_fetcher(fixture.directory.path());
                let open = |(_, commit): &(String, String)| {
                    let source = fixture.to_source(Commit(commit.clone()));
                    let version = fetcher.fetch_source(&source, None).unwrap();
                    (fetcher.open_version(&source, &version).unwrap(), version)
                };
                for ((repository, version), (content, _)) in
                    Vec::from_iter(commits.iter().map(open)).iter().zip(commits.iter())
                {
                    assert_eq!(read_content(repository, version), content.as_bytes());
                }
            });
        }
    });
}

#[test]
fn a_signature_is_required_for_both_hash_functions() {
    for format in ["sha1", "sha256"] {
        let mut fixture = Fixture::new(Protocol::Http, format);
        let [key, signers] = ["key", "signers"].map(|name| fixture.directory.path().join(name));
        let mut keygen = std::process::Command::new("ssh-keygen");
        assert!(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(&key).status().unwrap().success());
        fs::write(&signers, format!("ops {}", fs::read_to_string(key.with_extension("pub")).unwrap())).unwrap();
        let credentials = Credentials {
            url: fixture.url.clone(),
            allowed_signers_file: Some(signers.clone()),
            ..Credentials::default()
        };
        fixture.fetcher = Fetcher::new(fixture.directory.path().join("cache"), FetchOptions::default(), credentials);
        fixture.commit("content");
        assert!(fixture.fetch(DefaultBranch).unwrap_err().message.contains("it is not signed"));
        fixture.run_git(&format!("-c gpg.format=ssh commit --amend -m Signed -S{}", key.display()));
        assert_eq!(fixture.fetch_content(DefaultBranch), "content");
        fs::write(&signers, "# No key is left.").unwrap();
        assert_eq!(fixture.fetch(DefaultBranch).unwrap_err().kind, FetchErrorKind::Rejected);
    }
}

#[test]
fn a_host_that_hangs_or_trickles_times_out() {
    const HEADERS: &str = "HTTP/1.1 200 OK\r\ncontent-type: application/x-git-upload-pack-advertisement\r\n\r\nffff";
    let directory = tempfile::tempdir().unwrap();
    let options = FetchOptions { git_timeout: Duration::from_millis(200), ..FetchOptions::default() };
    let known_hosts = directory.path().join("known_hosts");
    fs::write(&known_hosts, format!("127.0.0.1 ssh-ed25519 {}", "A".repeat(68))).unwrap();
    let credentials = Credentials { known_hosts_file: Some(known_hosts), ..Credentials::default() };
    let fetcher = Fetcher::new(directory.path().join("cache"), options, credentials);
    for (scheme, start) in [("http", ""), ("https", ""), ("git", ""), ("ssh", ""), ("http", HEADERS), ("git", "ffff")] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let repo = format!("{scheme}://{}/a.git", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let mut socket = listener.accept()?.0;
            std::io::Read::read(&mut socket, &mut [0; 4096]).and_then(|_| socket.write_all(start.as_bytes()))?;
            while !start.is_empty() && socket.write_all(b"0").is_ok() {
                std::thread::sleep(Duration::from_millis(20));
            }
            std::io::copy(&mut socket, &mut std::io::sink())
        });
        let start = Instant::now();
        let error = fetcher.fetch_source(&SourceRef { repo, selector: DefaultBranch }, None).unwrap_err();
        assert!(error.is_transient() && error.message.contains("--git-timeout"), "{scheme}: {error}");
        assert!(start.elapsed() < Duration::from_secs(10));
    }
}
