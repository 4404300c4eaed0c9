//! Checks one API server's audit log against the commits and approvals so far.

use std::collections::{BTreeMap, BTreeSet};

use muster_sandbox::{Cluster, Request};

use super::{NAMESPACE, objects::COMMIT_ANNOTATION};

/// The writes that are allowed on one cluster. Objects are identified by name, and commits by number.
#[derive(Default)]
pub struct Expectations {
    /// Each object and commit that has been placed on the cluster.
    pub placed: BTreeSet<(String, u32)>,
    /// For each object, the latest commit that removed it from the cluster.
    pub removed: BTreeMap<String, u32>,
    /// The objects that must not be deleted without approval.
    pub held: BTreeSet<String>,
}

#[derive(Default)]
pub struct AuditChecker {
    position: u64,
    /// For each name, the newest commit that has been written, even if the object was deleted since.
    pub newest_commits: BTreeMap<String, u32>,
    pub write_count: u32,
}

impl AuditChecker {
    /// Returns the violations since the last call. Call it before each change to `expectations`, which could hide one.
    pub fn take_violations(&mut self, cluster: &Cluster, expectations: &Expectations) -> Vec<String> {
        let requests = cluster.list_requests_from(&mut self.position, "\"userAgent\":\"muster/").unwrap();
        let describe_violation =
            |request: &Request| Some(format!("{} {}", request.object.name, self.check_request(request, expectations)?));
        requests.iter().filter(|request| request.is_write()).filter_map(describe_violation).collect()
    }

    /// Describes the violation in `request`, if any. A rejected attempt counts too.
    fn check_request(&mut self, request: &Request, expectations: &Expectations) -> Option<String> {
        let Request { object, verb, request_object, response_status, .. } = request;
        let name = &object.name;
        let newest = self.newest_commits.get(&object.name).copied();
        if verb.starts_with("delete") {
            // A deletion is checked when it is received, not when it completes.
            return match response_status.is_null() {
                true if expectations.removed.get(name).copied() <= newest => Some("was deleted, but Git has it".into()),
                true if expectations.held.contains(name) => Some("was deleted without approval".into()),
                _ => None,
            };
        }
        // The agent's own state, its Events, and the Namespace that the objects imply.
        if verb != "patch" || name == NAMESPACE || !request_object["kind"].is_string() {
            return None;
        }
        self.write_count += 1;
        let commit = request_object["metadata"]["annotations"][COMMIT_ANNOTATION]
            .as_str()
            .map_or(0, |text| text.parse().unwrap());
        if !expectations.placed.contains(&(name.clone(), commit)) {
            return Some(format!("of commit {commit} was written outside its placement"));
        }
        if let Some(newest) = newest.filter(|newest| *newest > commit) {
            return Some(format!("went back from commit {newest} to {commit}"));
        }
        if matches!(response_status["code"].as_u64(), Some(200 | 201)) {
            self.newest_commits.insert(name.clone(), commit);
        }
        None
    }
}
