//! The API server's audit log.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::Path,
};

use serde::Deserialize;
use serde_json::Value;

/// Logs each request on receipt, so it is in the log before its effect is visible. Omits the control plane's requests.
pub const POLICY: &str = r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
"rules": [{"level": "None", "users": ["system:apiserver", "control-plane"]}, {"level": "Metadata"}]}"#;

/// Logs only writes, on receipt and again on completion. A completed patch includes its body.
pub const WRITES_POLICY: &str = r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [
{"level": "None", "users": ["system:apiserver", "control-plane"]}, {"level": "Request", "verbs": ["patch"]},
{"level": "Metadata", "verbs": ["create", "update", "delete", "deletecollection"]}]}"#;

/// One request that the API server has received.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The path and query.
    #[serde(rename = "requestURI")]
    pub uri: String,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// The object or collection that was requested.
    #[serde(rename = "objectRef")]
    pub object: ObjectRef,
    /// The request's body. Null except in the record of a completed patch.
    pub request_object: Value,
    /// The response's `Status`. Null except in the record of a completed request.
    pub response_status: Value,
}

/// The `objectRef` of a request.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ObjectRef {
    /// The plural resource name.
    pub resource: String,
    /// Empty for a cluster-scoped resource.
    pub namespace: String,
    /// Empty for a list, a watch or a `create`.
    pub name: String,
}

impl Request {
    /// Returns whether the request modifies an object. A dry run does not.
    pub fn is_write(&self) -> bool {
        !matches!(&*self.verb, "get" | "list" | "watch") && !self.uri.contains("dryRun=")
    }
}

/// Reads the records that contain `substring`, from the byte offset `position`, and advances `position`.
pub fn read_requests(log: &Path, substring: &str, position: &mut u64) -> std::io::Result<Vec<Request>> {
    let mut log = BufReader::new(File::open(log)?);
    log.seek(SeekFrom::Start(*position))?;
    let mut requests = Vec::new();
    let mut line = String::new();
    // The last line may be half written.
    while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
        *position += line.len() as u64;
        if line.contains(substring)
            && let Ok(request) = serde_json::from_str(&line)
        {
            requests.push(request);
        }
        line.clear();
    }
    Ok(requests)
}
