//! The two repositories besides the fleet's: one that the faults of sources affect, and one that stays healthy.

use std::{fs, path::Path};

use muster_sandbox::{Proxy, Repository};
use serde_json::json;

use super::{faults::Fault, scenario::Scenario};
use crate::{
    agent::objects::build_object,
    faults::{NAMESPACE, invariants::Expectations, objects::create_manifest},
    support::{Fleet, servers::GitDaemon},
};

/// A ConfigMap from the healthy source. It must reach every cluster at each checkpoint.
pub const HEALTHY_MARKER: &str = "map-healthy";
/// A ConfigMap from the faulty source. It must do so unless that source has a fault.
pub const FAULTY_MARKER: &str = "map-faulty";
/// Only the faulty source's broken commits lack it, so it may never be deleted.
const LAST_GOOD_OBJECT: &str = "map-last-good";
const BRANCH: &str = "refs/heads/main";

pub struct Sources {
    /// The hubs reach the faulty source through it.
    pub link: Proxy,
    faulty: Repository,
    healthy: Repository,
    faulty_head: String,
    /// Counts the commits of both repositories.
    pub commit_count: u32,
    /// Whether the host may lack a version that a cluster runs.
    pub was_force_pushed: bool,
    _daemon: GitDaemon,
}

fn write_manifest(repository: &Repository, name: &str, stamp: u32) {
    repository.write(&format!("{name}.yaml"), create_manifest(name, stamp).to_string()).unwrap();
}

fn allow_content(expectations: &mut [Expectations], name: &str, stamp: u32) {
    for expectation in expectations {
        expectation.placed.insert((name.into(), stamp));
    }
}

impl Sources {
    /// Creates and serves both repositories, and declares an App for each in the work tree of `fleet`.
    pub async fn start(fleet: &Fleet, expectations: &mut [Expectations]) -> Self {
        let [faulty, healthy] = ["faulty", "healthy"].map(|name| Repository::init(fleet.directory.join(name)).unwrap());
        let daemon = GitDaemon::start(&fleet.directory).await;
        let link = Proxy::start(daemon.address).unwrap();
        for (name, address) in [("faulty", link.address()), ("healthy", daemon.address)] {
            let source = json!({"repo": format!("git://{address}/{name}"), "branch": "main"});
            let spec = json!({"spec": {"source": source, "namespace": NAMESPACE}});
            let app = build_object("muster.dev/v1alpha1", "App", name, spec);
            fleet.write_file(&format!("fleet/{name}.yaml"), app.to_string());
        }
        let faulty_head = String::new();
        let mut sources =
            Self { link, faulty, healthy, faulty_head, commit_count: 0, was_force_pushed: false, _daemon: daemon };
        allow_content(expectations, LAST_GOOD_OBJECT, 1);
        sources.commit_faulty(expectations, false);
        sources.commit_healthy(expectations);
        sources
    }

    /// Changes [`HEALTHY_MARKER`], and returns its stamp.
    pub fn commit_healthy(&mut self, expectations: &mut [Expectations]) -> u32 {
        self.commit_count += 1;
        allow_content(expectations, HEALTHY_MARKER, self.commit_count);
        write_manifest(&self.healthy, HEALTHY_MARKER, self.commit_count);
        self.healthy.commit("A change").unwrap();
        self.commit_count
    }

    /// Changes [`FAULTY_MARKER`], and returns its stamp. No part of a broken commit may reach a cluster.
    fn commit_faulty(&mut self, expectations: &mut [Expectations], is_broken: bool) -> u32 {
        self.commit_count += 1;
        write_manifest(&self.faulty, FAULTY_MARKER, self.commit_count);
        if is_broken {
            self.faulty.write(&format!("{LAST_GOOD_OBJECT}.yaml"), "kind: [").unwrap();
        } else {
            write_manifest(&self.faulty, LAST_GOOD_OBJECT, 1);
            allow_content(expectations, FAULTY_MARKER, self.commit_count);
        }
        self.faulty_head = self.faulty.commit("A change").unwrap();
        self.commit_count
    }

    /// Commits what a broken commit would deploy if its invalid file were ignored.
    pub fn commit_unrecorded_change(&mut self) {
        self.commit_count += 1;
        write_manifest(&self.faulty, FAULTY_MARKER, self.commit_count);
        fs::remove_file(self.faulty.path().join(format!("{LAST_GOOD_OBJECT}.yaml"))).unwrap();
        self.faulty.commit("A change").unwrap();
    }

    /// Deletes the faulty source's branch, or pushes it again.
    pub fn set_branch_deleted(&self, is_deleted: bool) {
        if is_deleted {
            let repository = git2::Repository::open(self.faulty.path()).unwrap();
            repository.find_reference(BRANCH).unwrap().delete().unwrap();
        } else {
            self.faulty.move_branch(&self.faulty_head).unwrap();
        }
    }
}

/// Replaces each pack under `directory` with a file of the same size. The hub may delete any of them meanwhile.
fn damage_packs(directory: &Path, temporary_path: &Path) {
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            damage_packs(&path, temporary_path);
        } else if path.extension().is_some_and(|extension| extension == "pack")
            && let Ok(content) = fs::read(&path)
        {
            fs::write(temporary_path, vec![0xa5; content.len()]).unwrap();
            _ = fs::rename(temporary_path, path);
        }
    }
}

impl Scenario {
    /// Commits to the faulty source, unless its branch is deleted. Returns the stamp of [`FAULTY_MARKER`].
    pub fn commit_to_faulty_source(&mut self) -> Option<u32> {
        if self.find_fault(Fault::SourceBranchDeleted).is_some() {
            return None;
        }
        let is_broken = self.find_fault(Fault::SourceBroken).is_some();
        let stamp = self.sources.commit_faulty(&mut self.repository.expectations, is_broken);
        self.log_event(format_args!("source commit {stamp} {:.8}", self.sources.faulty_head));
        Some(stamp)
    }

    /// Replaces the faulty source's history with one commit.
    pub fn force_push_source(&mut self) {
        if self.find_fault(Fault::SourceBranchDeleted).is_none() {
            self.sources.set_branch_deleted(true);
            self.sources.was_force_pushed = true;
            self.commit_to_faulty_source();
        }
    }

    /// Deletes or damages both hubs' copies of both sources.
    pub fn break_source_caches(&self, is_deleted: bool) {
        for fleet in &self.fleets {
            let directory = fleet.get_state_directory().join("builds/sources");
            let discarded_path = fleet.directory.join("discarded");
            if is_deleted {
                _ = fs::rename(directory, &discarded_path);
                _ = fs::remove_dir_all(discarded_path);
            } else {
                damage_packs(&directory, &discarded_path.with_extension("pack"));
            }
        }
    }
}
