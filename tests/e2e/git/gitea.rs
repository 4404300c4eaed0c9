//! One Gitea for all tests, on which each fleet has its repository.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::support::{Fleet, get_stdout, servers::WORLD_READABLE_DIRECTORY};

static GITEA: OnceCell<Gitea> = OnceCell::const_new();

pub struct Gitea(muster_sandbox::Gitea);

impl std::ops::Deref for Gitea {
    type Target = muster_sandbox::Gitea;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Gitea {
    /// Creates a private repository with one cluster, and configures the fleet's hub with its URL, CA and token.
    pub async fn host_repository(fleet: &mut Fleet) -> &'static Self {
        let start = async || Self(muster_sandbox::Gitea::start(&WORLD_READABLE_DIRECTORY).await.unwrap());
        let gitea = GITEA.get_or_init(start).await;
        gitea.call_api(Method::POST, "user/repos", json!({"name": fleet.name, "private": true})).await;
        fleet.declare_clusters(["east"]);
        fleet.set_hub_flag("repo", gitea.format_url(fleet, ""));
        fleet.set_hub_flag("poll", "200ms");
        fleet.set_hub_flag("git-ca-file", fleet.write_temporary_file("ca.crt", gitea.read_ca()));
        fleet.set_hub_flag("git-token-file", fleet.write_temporary_file("token", &gitea.token));
        gitea
    }

    pub fn read_ca(&self) -> Vec<u8> {
        std::fs::read(&self.ca_file).unwrap()
    }

    pub fn format_url(&self, fleet: &Fleet, credentials: &str) -> String {
        self.0.format_url(&fleet.name, credentials)
    }

    pub async fn call_api(&self, method: Method, path: &str, body: Value) -> Value {
        self.0.call_api(method, path, body).await.unwrap()
    }

    pub async fn push(&self, fleet: &Fleet, refspec: &str) {
        let mut git = tokio::process::Command::from(self.create_git_command(fleet.repository.path()));
        get_stdout(git.args(["push", "--force", &self.format_url(fleet, &format!("ops:{}@", self.token)), refspec]))
            .await;
    }

    /// Commits and pushes a change, and returns its hash.
    pub async fn scale_and_push(&self, fleet: &Fleet, replicas: u32) -> String {
        fleet.write_web(replicas);
        let commit = fleet.commit();
        self.push(fleet, "main").await;
        commit
    }
}
