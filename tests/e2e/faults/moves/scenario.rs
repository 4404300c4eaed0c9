//! The scenario's processes, and the commits that are made during its faults.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use muster_sandbox::{Proxy, programs, reserve_port};
use tokio_util::task::AbortOnDropHandle;

use super::{
    CLUSTERS, WORKLOADS,
    faults::{ActiveFault, Fault},
    invariants::Checker,
    operator::Operator,
    repository::Repository,
    simulator::Simulator,
    sources::Sources,
};
use crate::{
    faults::{
        member::{Member, MemberSpec},
        rng::Rng,
    },
    support::{Fleet, get_metric, servers::Database, wait_until},
};

const NAME: &str = "moves";
const MEMBER_SPEC: MemberSpec = MemberSpec {
    prefixes: &["map", "workload", "hpa", "claim", "set", "widget", "balancer"],
    controller_interval: Duration::from_millis(700),
    has_api_proxy: false,
};
/// The failback delay doubles with each loss, up to 32 times this.
const HUB_FLAGS: [&str; 4] = ["--poll=500ms", "--lease-duration=2s", "--failover-after=2s", "--failback-after=100ms"];

pub struct Scenario {
    /// One for each hub replica. The first also has the repository and the agents.
    pub fleets: [Fleet; 2],
    pub members: Vec<Member>,
    pub database: Database,
    /// The hubs reach PostgreSQL through it.
    pub database_link: Proxy,
    pub repository: Repository,
    pub sources: Sources,
    /// The workloads' version in each commit, by hash.
    pub versions: BTreeMap<String, u32>,
    pub head_commit: String,
    pub active_faults: Vec<ActiveFault>,
    pub step_count: usize,
    pub operator: Operator,
    pub rng: Rng,
    pub helm_path: PathBuf,
    metrics_ports: [u16; 2],
    checker: Arc<Mutex<Checker>>,
    _simulators: Vec<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Apps,
    Release,
    Size,
    Weights,
    Order,
}

impl Scenario {
    pub async fn start(seed: u32) -> Self {
        let clusters = futures::future::join_all(CLUSTERS.map(|name| Member::start_cluster(NAME, name)));
        let (clusters, database) = tokio::join!(clusters, Database::create(NAME));
        let database_link = Proxy::start(([127, 0, 0, 1], database.get_port()).into()).unwrap();
        let mut fleets = [Fleet::new(NAME), Fleet::new(&format!("{NAME}-replica"))];
        let mut rng = Rng::new(seed);
        let mut repository = Repository::create(&fleets[0], &mut rng);
        let sources = Sources::start(&fleets[0], &mut repository.expectations).await;
        let head_commit = fleets[0].commit();

        let keys_file = fleets[0].directory.join("keys.json");
        fleets[0].run_successfully(&format!("keys create {}", keys_file.display())).await;
        let repository_path = fleets[0].repository.path().to_owned();
        let helm_path = programs::HELM.get_path().await.unwrap();
        let metrics_ports = [reserve_port(), reserve_port()];
        for (fleet, metrics_port) in fleets.iter_mut().zip(metrics_ports) {
            fleet.hub_flags = HUB_FLAGS.map(String::from).into();
            fleet.set_hub_flag("repo", &repository_path);
            fleet.set_hub_flag("database", database.format_url(database_link.address().port()));
            fleet.set_hub_flag("keys-file", &keys_file);
            fleet.set_hub_flag("helm", &helm_path);
            // Longer than any timeout in the test, so the test fails if anything waits for a host that hangs.
            fleet.set_hub_flag("git-timeout", "10m");
            fleet.set_hub_flag("metrics-listen", format!("127.0.0.1:{metrics_port}"));
            fleet.start_hub().await;
        }

        let checker =
            Arc::new(Mutex::new(Checker::new(repository.image.version, &fleets[0].directory.join("events.log"))));
        let mut members = Vec::new();
        let mut simulators = Vec::new();
        for (index, cluster) in clusters.into_iter().enumerate() {
            let simulator = Simulator::new(cluster.create_client(), index, checker.clone());
            simulators.push(AbortOnDropHandle::new(tokio::spawn(simulator.run())));
            members.push(Member::join(&mut fleets[0], CLUSTERS[index], cluster, MEMBER_SPEC).await);
        }
        let mut scenario = Self {
            fleets,
            members,
            database,
            database_link,
            versions: BTreeMap::from([(head_commit.clone(), repository.image.version)]),
            repository,
            sources,
            head_commit,
            active_faults: Vec::new(),
            step_count: 0,
            operator: Operator::default(),
            rng,
            helm_path,
            metrics_ports,
            checker,
            _simulators: simulators,
        };
        scenario.route_agents();
        scenario.wait_for_checkpoint().await;
        scenario.converge_fleet().await;
        scenario
    }

    pub fn get_checker(&self) -> MutexGuard<'_, Checker> {
        self.checker.lock().unwrap()
    }

    pub fn log_event(&self, message: impl std::fmt::Display) {
        self.get_checker().log_event(message);
    }

    /// Returns the index of the replica that is the leader, or 0 during an election.
    pub async fn find_leader(&self) -> usize {
        usize::from(get_metric(self.metrics_ports[1], "muster_hub_deciding").await == Some(1.0))
    }

    /// Returns when the replica serves metrics, without waiting for an election.
    pub async fn restart_hub(&mut self, index: usize) {
        self.fleets[index].spawn_hub();
        let port = self.metrics_ports[index];
        wait_until("the hub to serve metrics", async || get_metric(port, "muster_hub_deciding").await, Option::is_some)
            .await;
    }

    /// Returns `preferred`, or the other replica's index if that one is killed or suspended.
    pub fn get_available_hub(&self, preferred: usize) -> usize {
        let is_down = |active: &ActiveFault| active.fault.stops_hub() && active.target == preferred;
        if self.active_faults.iter().any(is_down) { 1 - preferred } else { preferred }
    }

    /// Spreads the agents over the available replicas, as a load balancer with health checks would.
    pub fn route_agents(&self) {
        for (index, member) in self.members.iter().enumerate() {
            let port = self.fleets[self.get_available_hub(index % self.fleets.len())].hub_port;
            member.hub_link.set_target(([127, 0, 0, 1], port).into());
        }
    }

    /// Returns the violations since the last call. Must run before `repository.expectations` allows anything more.
    pub fn take_violations(&mut self) -> Vec<String> {
        let mut violations = std::mem::take(&mut self.get_checker().violations);
        for ((member, expectation), name) in self.members.iter_mut().zip(&self.repository.expectations).zip(CLUSTERS) {
            let messages = member.audit_checker.take_violations(&member.cluster, expectation);
            violations.extend(messages.iter().map(|message| format!("Audit log of {name}: {message}")));
        }
        violations
    }

    pub fn assert_no_violations(&mut self) {
        let violations = self.take_violations();
        assert!(violations.is_empty(), "{violations:#?}; see events.log in {}", self.fleets[0].directory.display());
    }

    /// Applies `change` to the work tree and commits it. While Git is unavailable, the next commit includes it.
    pub fn commit(&mut self, description: &str, change: impl FnOnce(&mut Repository, &Fleet, &mut Rng)) {
        self.assert_no_violations();
        self.repository.commit_count += 1;
        change(&mut self.repository, &self.fleets[0], &mut self.rng);
        let image = self.repository.image;
        let mut checker = self.checker.lock().unwrap();
        checker.bad_versions.extend(image.is_bad.then_some(image.version));
        for (workload, size) in self.repository.sizes.iter() {
            checker.lower_min_ready_count(*workload, *size);
        }
        drop(checker);
        if self.find_fault(Fault::GitUnavailable).is_none() {
            self.head_commit = self.fleets[0].commit();
            self.versions.insert(self.head_commit.clone(), image.version);
        }
        self.log_event(format_args!("commit {} {:.8}: {description}", self.repository.commit_count, self.head_commit));
    }

    /// Makes a random commit, lets a random time pass, and ends the faults that are due.
    pub async fn run_step(&mut self) {
        use Change::*;
        let change = self.rng.choose_weighted([(Apps, 10), (Release, 2), (Size, 2), (Weights, 1), (Order, 1)]);
        self.commit(&format!("{change:?}"), |repository, fleet, rng| match change {
            Apps => repository.change_apps(fleet, rng),
            Release => repository.write_release(fleet, repository.image.is_bad),
            Size => {
                for workload in WORKLOADS.into_iter().filter(|workload| workload.autoscaler.is_none()) {
                    repository.sizes.insert(workload, 6 + u32::try_from(rng.next_below(7)).unwrap());
                }
                repository.write_workloads(fleet);
            }
            Weights => repository.write_weights(fleet, rng),
            Order => repository.reverse_order(fleet),
        });
        match self.rng.next_below(4) {
            0 => _ = self.sources.commit_healthy(&mut self.repository.expectations),
            1 | 2 => _ = self.commit_to_faulty_source(),
            _ => {}
        }
        let delay = tokio::time::sleep(Duration::from_millis(16 << self.rng.next_below(7)));
        if self.rng.next_below(2) == 0 {
            self.send_operator_requests().await;
        }
        delay.await;
        self.step_count += 1;
        let step_count = self.step_count;
        self.end_faults(|active| active.end_step <= step_count).await;
    }
}
