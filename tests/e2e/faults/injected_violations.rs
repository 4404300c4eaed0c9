//! Shows that each of the five invariants can fail.

use kube::api::{Patch, PatchParams};

use super::{
    MEMBERS,
    objects::{create_manifest, get_api},
    run::Run,
};
use crate::support::wait_until_equal;

impl Run {
    /// Replaces the agent with a client that has its user agent, and violates each invariant once.
    pub async fn inject_violations(&mut self) {
        let names @ [desired, older, claim] = ["map-desired", "map-older", "claim-held"];
        for _ in 0..2 {
            self.commit(|history, fleet, _| history.write_everywhere(fleet, &names));
            self.converge_fleet().await;
        }
        let newest = self.history.commit_count;
        let rendered = self.fleet.run_json("render .").await;
        self.fleet.kill_agent(MEMBERS[0]);
        self.history.expectations[0].removed.insert(claim.into(), newest + 1);

        let kubeconfig = kube::config::Kubeconfig::read_from(self.members[0].cluster.kubeconfig()).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.headers.push((reqwest::header::USER_AGENT, "muster/injected".parse().unwrap()));
        let impostor = config.try_into().unwrap();
        let user_client = self.members[0].client.clone();
        for (client, name) in [(&impostor, desired), (&impostor, claim), (&user_client, older)] {
            get_api(client, name).delete(name, &Default::default()).await.unwrap();
        }
        for (name, commit) in [(older, newest - 1), ("map-stray", newest)] {
            let content = Patch::Apply(create_manifest(name, commit));
            get_api(&impostor, name).patch(name, &PatchParams::apply("muster"), &content).await.unwrap();
        }

        let expected = [
            format!("{desired} was deleted, but Git has it"),
            format!("{claim} was deleted without approval"),
            format!("{older} went back from commit {newest} to {}", newest - 1),
            format!("map-stray of commit {newest} was written outside its placement"),
        ];
        let mut violations = Vec::new();
        let collect_violations = async || {
            violations.extend(self.take_violations(0));
            violations.clone()
        };
        wait_until_equal("the violations", collect_violations, expected).await;
        let differences = self.members[0].list_differences(&rendered[MEMBERS[0]]).await;
        for expected in ["map-desired is missing", "map-older differs in /data/setting", "map-stray is left over"] {
            assert!(differences.iter().any(|difference| difference == expected), "{differences:?}");
        }
    }
}
