use std::{collections::BTreeMap, sync::Arc};

use hickory_server::proto::{
    op::{Edns, Message, OpCode, Query, ResponseCode},
    rr::{
        DNSClass, Name, RData,
        RecordType::{self, A, AAAA, AXFR, CNAME, NS, SOA},
        rdata::opt::EdnsOption,
    },
};
use muster_manifests::{ClusterId, Plan, Planner};
use muster_object::ObjectKey;
use muster_protocol::agent::report::{ClusterInfo, LoadBalancerStatus};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, UdpSocket},
};

use super::{
    Serial,
    answer::{self, Authority, MAX_ANSWER_ADDRESSES},
};
use crate::{
    control::{
        ClusterObservation,
        dns::{DnsController, DnsInput},
    },
    ids::ClusterName,
};

const FLEET: &str = "
{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: a}, spec: {region: us, zones: [us1]}}
---
{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: b}, spec: {region: us, zones: [us2]}}
---
{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: c, labels: {dns: public}}, spec: {region: eu, zones: [eu1]}}
---
{apiVersion: multiclusterdns.kubefed.io/v1alpha1, kind: Domain, metadata: {name: corp}, domain: example.org}
---
{apiVersion: multiclusterdns.kubefed.io/v1alpha1, kind: ServiceDNSRecord, metadata: {name: web, namespace: shop},
 spec: {domainRef: corp, dnsPrefix: www}}
---
{apiVersion: multiclusterdns.kubefed.io/v1alpha1, kind: IngressDNSRecord, metadata: {name: web, namespace: shop},
 spec: {hosts: ['*.Shop.example.net.'], recordTTL: 30}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}}
---
{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {name: web, namespace: shop},
 spec: {resourceSelectors: [{apiVersion: v1, kind: Service}, {apiVersion: networking.k8s.io/v1, kind: Ingress}],
        placement: {clusterAffinity: {clusterNames: [a, b]}}}}
";
const GLOBAL_NAME: &str = "web.shop.corp.svc.example.org";

struct Fixture {
    plan: Arc<Plan>,
    observations: Vec<ClusterObservation>,
    lost: BTreeMap<ClusterName, String>,
    is_partition_suspected: bool,
    controller: DnsController,
}

impl Fixture {
    /// Plans `FLEET` with `from` replaced by `to`. Cluster `a` serves, `b` has no ready endpoints, and `c`, which does
    /// not have the Service, claims to serve it.
    fn new(from: &str, to: &str) -> Self {
        let observations = vec![ClusterObservation { is_joined: true, ..ClusterObservation::default() }; 3];
        let plan = build_plan(from, to);
        let mut fixture = Self {
            plan,
            observations,
            lost: BTreeMap::new(),
            is_partition_suspected: false,
            controller: DnsController::default(),
        };
        fixture.controller.step(build_input(&fixture.plan, &fixture.observations, &fixture.lost, false));
        fixture.send_report(0, "192.0.2.1", true).send_report(1, "192.0.2.2", false).send_report(2, "192.0.2.66", true);
        fixture
    }

    fn send_report(&mut self, cluster: usize, addresses: &str, has_endpoints: bool) -> &mut Self {
        let serving = LoadBalancerStatus {
            addresses: addresses.split(' ').map(|address| address.parse().unwrap()).collect(),
            has_endpoints,
        };
        let serving =
            self.plan.model().dns().records.iter().map(|record| (record.target.clone(), serving.clone())).collect();
        self.observations[cluster].cluster_info =
            Some(Arc::new(ClusterInfo { load_balancers: serving, ..ClusterInfo::default() }));
        self.step()
    }

    fn step(&mut self) -> &mut Self {
        self.controller.step_if_reports_changed(build_input(
            &self.plan,
            &self.observations,
            &self.lost,
            self.is_partition_suspected,
        ));
        self
    }

    fn format_records(&self, set: usize) -> Vec<String> {
        let lines = self.controller.get_zones().sets[set].endpoints.iter().map(|endpoint| {
            let targets: Vec<_> = endpoint.targets.iter().map(String::as_str).collect();
            format!("{} {} {} {}", endpoint.dns_name, endpoint.record_ttl, endpoint.record_type, targets.join(" "))
        });
        lines.map(|line| line.replace("web.shop.corp.svc", "P")).collect()
    }

    /// Returns the response code, the records' data, and `+SOA` for a negative answer.
    fn resolve(&self, name: &str, query_type: RecordType) -> String {
        let answer = Authority::new(self.controller.get_zones(), Serial(7)).answer_query(
            &answer::parse_name(name).unwrap(),
            query_type,
            0,
        );
        let data = answer.records.iter().map(|record| match &record.data {
            RData::SOA(soa) => format!(" {} {} {}", soa.mname, soa.rname, soa.serial),
            other => format!(" {other}"),
        });
        let data: String = data.collect();
        format!("{:?}{data}{}", answer.code, if answer.soa.is_some() { " +SOA" } else { "" })
    }
}

fn build_input<'a>(
    plan: &'a Plan,
    observations: &'a [ClusterObservation],
    lost: &'a BTreeMap<ClusterName, String>,
    is_partition_suspected: bool,
) -> DnsInput<'a> {
    DnsInput {
        plan,
        resources: plan.resources(),
        observations,
        lost,
        is_partition_suspected,
        wall_time: jiff::Timestamp::UNIX_EPOCH,
    }
}

fn build_plan(from: &str, to: &str) -> Arc<Plan> {
    Planner::default().plan_files(&vec![("fleet.yaml", FLEET.replace(from, to))]).unwrap()
}

#[test]
fn names_fall_back_from_zone_to_region_to_global() {
    let expected = [
        "P.eu.example.org 180 CNAME P.example.org",
        "P.eu1.eu.example.org 180 CNAME P.eu.example.org",
        "P.example.org 180 A 192.0.2.1",
        "P.us.example.org 180 A 192.0.2.1",
        "P.us1.us.example.org 180 A 192.0.2.1",
        "P.us2.us.example.org 180 CNAME P.us.example.org",
        "www.example.org 180 CNAME P.example.org",
    ];
    let fixture = Fixture::new("", "");
    assert_eq!(fixture.format_records(0), expected);
    assert_eq!(fixture.format_records(1), ["*.shop.example.net 30 A 192.0.2.1 192.0.2.2"]);

    let lenient = Fixture::new("dnsPrefix: www", "allowServiceWithoutEndpoints: true").format_records(0);
    let both = ["P.example.org 180 A 192.0.2.1 192.0.2.2", "P.us.example.org 180 A 192.0.2.1 192.0.2.2"];
    assert_eq!((&lenient[2..4], &*lenient[5]), (&both.map(String::from)[..], "P.us2.us.example.org 180 A 192.0.2.2"));

    let renamed = Fixture::new("dnsPrefix: www", "externalName: store");
    let renamed = &renamed.controller.get_zones().sets[0].endpoints[2];
    assert_eq!((&*renamed.dns_name, &*renamed.labels["serviceName"]), ("store.shop.corp.svc.example.org", "web"));
}

#[test]
fn lost_or_drained_cluster_is_removed_and_restored_and_last_good_answers_remain() {
    let mut fixture = Fixture::new("", "");
    assert_eq!(fixture.send_report(1, "192.0.2.2", true).resolve(GLOBAL_NAME, A), "NoError 192.0.2.1 192.0.2.2");
    fixture.lost.insert("a".into(), String::new());
    assert_eq!(fixture.step().resolve(GLOBAL_NAME, A), "NoError 192.0.2.2");
    fixture.observations[1].is_drained = true;
    assert_eq!(fixture.step().resolve(GLOBAL_NAME, A), "NoError 192.0.2.2");
    assert!(fixture.controller.get_zones().sets[0].last_good);
    fixture.lost.clear();
    assert_eq!(fixture.step().resolve(GLOBAL_NAME, A), "NoError 192.0.2.1");

    fixture.observations[1].is_drained = false;
    fixture.is_partition_suspected = true;
    assert_eq!(fixture.send_report(0, "192.0.2.9", true).resolve(GLOBAL_NAME, A), "NoError 192.0.2.1");
    fixture.is_partition_suspected = false;
    assert_eq!(fixture.step().resolve(GLOBAL_NAME, A), "NoError 192.0.2.2 192.0.2.9");
    // As after a restart, when only one cluster has reported again.
    fixture.observations[0].cluster_info = None;
    assert_eq!(fixture.step().resolve(GLOBAL_NAME, A), "NoError 192.0.2.2 192.0.2.9");

    // The Service may have moved into an App that fails, and then it is held and still serves.
    let app = "---\n{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {name: web}, spec: {path: missing}}";
    let moved = FLEET.replace("kind: Service, metadata: {name: web", "kind: Service, metadata: {name: other") + app;
    let mut planner = Planner::default();
    let model = planner.read_after(&vec![("fleet.yaml", moved)], fixture.plan.model()).unwrap();
    fixture.plan = planner.plan(&model).unwrap();
    fixture.controller.step(build_input(&fixture.plan, &fixture.observations, &fixture.lost, false));
    assert_eq!(fixture.resolve(GLOBAL_NAME, A), "NoError 192.0.2.2 192.0.2.9");

    fixture.plan = build_plan("kind: Service, metadata: {name: web", "kind: Service, metadata: {name: other");
    fixture.controller.step(build_input(&fixture.plan, &fixture.observations, &fixture.lost, false));
    assert_eq!(fixture.resolve("www.example.org", A), format!("NXDomain {GLOBAL_NAME}. +SOA"));
}

#[test]
fn answers_distinguish_nodata_from_nxdomain_and_refuse_other_zones() {
    let mut fixture = Fixture::new("", "");
    let chain = "NoError web.shop.corp.svc.eu.example.org. web.shop.corp.svc.example.org.";
    for (name, query_type, answer) in [
        ("web.shop.corp.svc.eu1.eu.example.org", A, &*format!("{chain} 192.0.2.1")),
        ("web.shop.corp.svc.eu1.eu.example.org", AAAA, &format!("{chain} +SOA")),
        ("www.example.org", CNAME, "NoError web.shop.corp.svc.example.org."),
        ("corp.svc.example.org", A, "NoError +SOA"),
        ("nothing.example.org", A, "NXDomain +SOA"),
        ("example.org", NS, "NoError ns.example.org."),
        ("example.org", SOA, "NoError ns.example.org. hostmaster.example.org. 7"),
        ("example.org", AXFR, "Refused"),
        ("any.thing.shop.example.net", A, "NoError 192.0.2.1 192.0.2.2"),
        ("shop.example.net", A, "NoError +SOA"),
        ("example.net", A, "Refused"),
    ] {
        assert_eq!(fixture.resolve(name, query_type), answer, "{name} {query_type}");
    }
    assert_eq!(fixture.send_report(1, "2001:db8::2", true).resolve(GLOBAL_NAME, AAAA), "NoError 2001:db8::2");
    assert_eq!(fixture.resolve("web.shop.corp.svc.us2.us.example.org", A), "NoError +SOA");

    let list_addresses =
        |subnet: u8| (0..200).map(|host| format!("198.51.{subnet}.{host}")).collect::<Vec<_>>().join(" ");
    let flooded = fixture
        .send_report(0, &list_addresses(0), true)
        .send_report(1, &list_addresses(1), true)
        .resolve(GLOBAL_NAME, A);
    assert_eq!((flooded.matches("198.51.0.").count(), flooded.matches("198.").count()), (32, MAX_ANSWER_ADDRESSES));
}

#[test]
fn endpoints_and_their_namespace_are_sent_to_selected_clusters_that_guardrails_allow() {
    let list_delivered = |fixture: &Fixture, cluster| {
        let rows = fixture.controller.add_endpoints(
            &fixture.plan,
            fixture.plan.resources().to_vec(),
            Some(&muster_manifests::select::parse_selector("dns").unwrap()),
        );
        assert!(rows.is_sorted_by_key(|row| row.key()));
        rows.iter().filter_map(|row| Some(row.variant(ClusterId(cluster))?.item.key().clone())).collect::<Vec<_>>()
    };
    let endpoint = |name| ObjectKey::new("externaldns.k8s.io", "DNSEndpoint", "shop", name);
    let fixture = Fixture::new("", "");
    assert_eq!(
        list_delivered(&fixture, 2),
        [ObjectKey::for_namespace("shop"), endpoint("ingress-web"), endpoint("service-web")]
    );
    assert!(!list_delivered(&fixture, 0).contains(&endpoint("service-web")));
    let guardrail = "example.org}\n---\n{apiVersion: muster.dev/v1alpha1, kind: Guardrail, metadata: {name: us}, \
                     spec: {onlyClusters: {exclude: [c]}}}";
    assert_eq!(list_delivered(&Fixture::new("example.org}", guardrail), 2), []);
}

#[tokio::test]
async fn server_echoes_the_question_truncates_only_udp_and_rejects_unsupported_requests() {
    let list_addresses =
        |subnet: u8| (0..32).map(|host| format!("2001:db8:{subnet}::{host}")).collect::<Vec<_>>().join(" ");
    let mut fixture = Fixture::new("", "");
    let authority = Authority::new(
        fixture
            .send_report(0, &list_addresses(0), true)
            .send_report(1, &list_addresses(1), true)
            .controller
            .get_zones(),
        Serial(7),
    );
    let bind = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let udp = bind().await;
    let client = bind().await;
    let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
    client.connect(udp.local_addr().unwrap()).await.unwrap();
    let mut stream = TcpStream::connect(tcp.local_addr().unwrap()).await.unwrap();
    tokio::spawn(super::server::serve(Arc::new(Some((Serial(7), authority)).into()), udp, tcp));
    let query = |query_type, edit: fn(&mut Message)| {
        let mut query = Message::query();
        let mut edns = Edns::new();
        query.add_query(Query::query(Name::from_ascii("wWw.Example.org.").unwrap(), query_type));
        edns.set_max_payload(4096).options_mut().insert(EdnsOption::Subnet("192.0.2.0/24".parse().unwrap()));
        edit(query.set_edns(edns));
        query.to_vec().unwrap()
    };
    let send_over_udp = async |query: Vec<u8>| {
        let mut datagram = [0; 4096];
        client.send(&query).await.unwrap();
        let length = client.recv(&mut datagram).await.unwrap();
        (Message::from_vec(&datagram[..length]).unwrap(), length)
    };

    let (alias, _) = send_over_udp(query(CNAME, |_| ())).await;
    assert_eq!(alias.queries[0].name().to_ascii(), "wWw.Example.org.");
    assert_eq!(
        (alias.metadata.authoritative, alias.metadata.recursion_available, alias.answers.len()),
        (true, false, 1)
    );
    for (query, max_length) in [(query(AAAA, |_| ()), 1232), (query(AAAA, |message| message.edns = None), 512)] {
        let (truncated, length) = send_over_udp(query).await;
        assert!(
            truncated.metadata.truncation && length <= max_length && truncated.edns.is_some() == (max_length > 512),
            "{length}: {truncated}"
        );
    }
    let request = query(AAAA, |_| ());
    stream.write_all(&[&(request.len() as u16).to_be_bytes(), &request[..]].concat()).await.unwrap();
    let mut response = vec![0; stream.read_u16().await.unwrap().into()];
    stream.read_exact(&mut response).await.unwrap();
    assert_eq!(Message::from_vec(&response).unwrap().answers.len(), 1 + MAX_ANSWER_ADDRESSES);

    for (query, code) in [
        (query(A, |message| message.metadata.op_code = OpCode::Update), ResponseCode::NotImp),
        (query(A, |message| message.queries.push(message.queries[0].clone())), ResponseCode::FormErr),
        (query(A, |_| ())[..15].to_vec(), ResponseCode::FormErr),
        (query(A, |message| _ = message.queries[0].set_query_class(DNSClass::CH)), ResponseCode::Refused),
        (query(A, |message| _ = message.edns.as_mut().unwrap().set_version(1)), ResponseCode::BADVERS),
    ] {
        assert_eq!(u16::from(send_over_udp(query).await.0.metadata.response_code), u16::from(code));
    }
}
