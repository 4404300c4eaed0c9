//! A member's status, drift, history and approvals, as the hub reports them.

use serde_json::{Value, json};

use super::{member::Member, wait_until_ok};

impl Member {
    async fn get_status(&self) -> Value {
        json!(self.fleet.get_status().await)
    }

    pub async fn get_drift(&self) -> Value {
        self.fleet.run_json("drift").await
    }

    /// Returns the JSON output of `commands`, concatenated.
    pub async fn get_json_output(&self, commands: &[&str]) -> String {
        let outputs = futures::future::join_all(commands.iter().map(|command| self.fleet.run_json(command))).await;
        Value::from(outputs).to_string()
    }

    /// Commits, and waits until the cluster has attempted that commit and its sync state is `sync`.
    pub async fn commit_and_wait_for_state(&self, objects: &[Value], sync: &str) {
        let commit = self.commit(objects);
        self.wait_for_status(&format!("{sync} at {commit}"), |cluster| {
            cluster["commit"] == commit && cluster["sync"] == sync
        })
        .await;
    }

    pub async fn commit_and_sync(&self, objects: &[Value]) {
        self.commit_and_wait_for_state(objects, "synced").await;
    }

    /// Waits until the cluster's connection, sync or health state equals `state`.
    pub async fn wait_for_state(&self, state: &str) {
        self.wait_for_status(state, |cluster| {
            ["connection", "sync", "health"].iter().any(|aspect| cluster[aspect] == state)
        })
        .await;
    }

    async fn wait_for_status(&self, description: &str, predicate: impl Fn(&Value) -> bool) {
        wait_until_ok(description, async || {
            let status = self.get_status().await;
            if predicate(&status["clusters"][0]) { Ok(()) } else { Err(status.to_string()) }
        })
        .await;
    }

    /// Waits until the cluster's message in `muster status` contains `text`.
    pub async fn wait_for_status_message(&self, text: &str) {
        wait_until_ok(text, async || {
            require_fragments(self.get_status().await["clusters"][0]["message"].to_string(), &[text])
        })
        .await;
    }

    /// Waits until the agent has logged each of these failures. The hub's status shows only one.
    pub async fn wait_for_logged_failures(&self, causes: &[&str]) {
        wait_until_ok("failures", async || require_fragments(self.get_agent_process().read_log(), causes)).await;
    }

    pub async fn wait_for_output(&self, command: &str, fragments: &[&str]) {
        wait_until_ok(&fragments.join(" "), async || {
            require_fragments(self.get_json_output(&[command]).await, fragments)
        })
        .await;
    }

    pub async fn wait_for_hub_error(&self, text: &str) {
        wait_until_ok("an error", async || {
            let status = self.get_status().await;
            status["error"].as_str().map_or(Err(status.to_string()), |error| require_fragments(error.into(), &[text]))
        })
        .await;
    }

    pub async fn wait_for_history(&self, fragments: &[&str]) {
        self.wait_for_output("history", fragments).await;
    }

    /// Waits until exactly `count` removals are held, and returns the approval ids.
    pub async fn wait_for_held_removals(&self, count: usize) -> Vec<String> {
        wait_until_ok(&format!("{count} holds"), async || {
            let approvals: Vec<muster_protocol::api::Approval> =
                serde_json::from_value(self.fleet.run_json("approve").await).unwrap();
            let held_count: usize = approvals.iter().map(|approval| approval.objects.len()).sum();
            if held_count == count {
                Ok(approvals.into_iter().map(|approval| approval.id).collect())
            } else {
                Err(held_count)
            }
        })
        .await
    }

    /// Waits until `muster drift` lists this field. An empty `manager` matches a field with no manager.
    pub async fn wait_for_drift(&self, path: &str, desired: Value, live: Value, manager: &str) {
        let is_expected_field = |field: &Value| {
            field["path"] == path
                && field["want"] == desired
                && field["have"] == live
                && field["by"].as_str().unwrap_or("") == manager
        };
        wait_until_ok(&format!("drift of {path}"), async || {
            let drift = self.get_drift().await;
            let mut fields = drift.as_array().unwrap().iter().flat_map(|object| object["fields"].as_array().unwrap());
            if fields.any(is_expected_field) { Ok(()) } else { Err(drift.to_string()) }
        })
        .await;
    }

    /// Asserts that there is no drift before or after a kill, and that the restarted agent writes nothing.
    pub async fn assert_restart_writes_nothing(&mut self) {
        let writes_before = self.list_writes();
        assert_eq!(self.get_drift().await, json!([]));
        self.start_agent();
        let idle_metrics =
            ["muster_agent_hub_connected 1", r#"state="pending"} 0"#, r#"state="drifted"} 0"#, r#"state="failed"} 0"#];
        wait_until_ok("the restarted agent to reconcile every object", async || {
            require_fragments(self.get_agent_endpoint("metrics").await, &idle_metrics)
        })
        .await;

        assert_eq!((self.get_drift().await, self.list_writes()), (json!([]), writes_before));
    }

    /// Waits until the cluster's dashboard page contains `text`.
    pub async fn wait_for_page_text(&self, text: &str) {
        wait_until_ok(text, async || require_fragments(self.fleet.get_page("/clusters/a").await, &[text])).await;
    }
}

fn require_fragments(text: String, fragments: &[&str]) -> Result<(), String> {
    if fragments.iter().all(|fragment| text.contains(fragment)) { Ok(()) } else { Err(text) }
}
