//! A fleet repository with an App whose source is a team's repository.

use muster_manifests::Diagnostics;

use crate::apps::{Repo, format_app, hub::Hub};
use crate::support::{Checkout, TestPlan};

pub const TEAM_URL: &str = "https://git.example.com/teams/shop.git";

pub struct TeamFixture {
    pub fleet: Repo,
    pub team: Checkout,
    pub hub: Hub,
    /// The fields of the App `shop` besides its `source`.
    pub app_spec: String,
}

impl TeamFixture {
    pub fn new(app_spec: &str) -> Self {
        let team = Checkout::from_files(&[]);
        let mut fleet = Repo::from_files(&[]);
        fleet.options.fetch.mirrors.push(format!("{TEAM_URL}=file://{}", team.path().display()).parse().unwrap());
        Self { fleet, team, hub: Hub::default(), app_spec: app_spec.into() }
    }

    /// Commits `text` as the team's `all.yaml`, and pins the App to that commit, so that a replay gets the same version.
    pub fn commit_source(&self, text: &str) {
        self.team.write("all.yaml", text);
        self.team.commit();
        let commit = git2::Repository::open(self.team.path()).unwrap().head().unwrap().target().unwrap();
        let spec = format!("source: {{repo: '{TEAM_URL}', commit: '{commit}'}}, {}", self.app_spec);
        self.fleet.write("apps/shop.yaml", &format_app("shop", &spec));
    }

    /// Commits `text`, and lets the hub read both repositories.
    #[track_caller]
    pub fn try_publish(&mut self, text: &str) -> Result<TestPlan, Diagnostics> {
        self.commit_source(text);
        self.hub.read_commit(&self.fleet)
    }

    /// Publishes `text`, and asserts that nothing fails.
    #[track_caller]
    pub fn publish(&mut self, text: &str) -> TestPlan {
        let plan = self.try_publish(text).unwrap();
        assert_eq!(self.hub.list_errors(), [""; 0]);
        plan
    }

    /// Publishes `text`, and asserts that only the App fails, with an error that contains `expected`.
    #[track_caller]
    pub fn assert_app_fails(&mut self, text: &str, expected: &str) -> TestPlan {
        let plan = self.try_publish(text).unwrap();
        assert_eq!(self.hub.list_failing(), ["App shop"], "{text}");
        crate::support::assert_contains(&self.hub.list_errors()[0], expected);
        plan
    }
}
