//! Computes the authoritative answer to a DNS query.

use std::{collections::HashMap, net::IpAddr};

use hickory_server::proto::{
    op::ResponseCode,
    rr::{
        Name, RData, Record, RecordType,
        rdata::{CNAME, NS, SOA},
    },
};
use muster_protocol::api::{dns, dns::Endpoint};

use super::{Serial, Zones};

const NAME_SERVER_TTL: u32 = 3600;
/// How long resolvers cache a negative answer. Short, since a name gets an answer when its first cluster serves.
const NEGATIVE_TTL: u32 = 10;
/// The limit of the addresses of one type in one answer. With more, successive answers rotate through them.
pub const MAX_ANSWER_ADDRESSES: usize = 64;
/// The longest CNAME chain: from a zone's name through its region's to the global one.
const MAX_CHAIN_LENGTH: usize = 3;

/// The content of a response.
pub struct Answer {
    pub code: ResponseCode,
    /// Aliases, in the order in which they are followed, and then the last name's records.
    pub records: Vec<Record>,
    /// Present when the last name has no record of the queried type.
    pub soa: Option<Record>,
}

impl From<ResponseCode> for Answer {
    fn from(code: ResponseCode) -> Self {
        Self { code, records: Vec::new(), soa: None }
    }
}

/// The records of all zones, indexed by name.
#[derive(Default)]
pub struct Authority {
    /// The SOA record of each zone.
    zones: HashMap<Name, Record>,
    /// An empty non-terminal, which only has other names below it, exists with no records.
    records: HashMap<Name, Vec<Record>>,
}

/// Returns `None` for a name that DNS cannot represent, which the planner has rejected already.
pub fn parse_name(name: &str) -> Option<Name> {
    Name::from_labels(name.split('.').map(str::as_bytes)).ok()
}

/// Lists `name` and then each of its parents, without the root.
fn list_ancestors(name: &Name) -> impl Iterator<Item = Name> {
    std::iter::successors(Some(name.clone()), |name| Some(name.base_name()).filter(|parent| !parent.is_root()))
}

impl Authority {
    /// Indexes the records of `zones`.
    pub fn new(zones: &Zones, serial: Serial) -> Self {
        let mut authority = Self::default();
        for (apex, server) in zones.domains.iter().filter_map(|(apex, server)| Some((parse_name(apex)?, server))) {
            authority.add_zone(apex, server.as_deref().and_then(parse_name), serial);
        }
        let mut endpoints: Vec<_> = zones.sets.iter().flat_map(|set| &set.endpoints).collect();
        endpoints.sort_by_key(|endpoint| endpoint.dns_name.len());
        for Endpoint { dns_name, record_type, targets, record_ttl, .. } in endpoints {
            let Some(name) = parse_name(dns_name) else { continue };
            // An Ingress's host outside every Domain is a zone of its own.
            if authority.find_soa(&name).is_none() {
                authority.add_zone(if name.is_wildcard() { name.base_name() } else { name.clone() }, None, serial);
            }
            let record_data = targets.iter().filter_map(|target| match record_type {
                dns::RecordType::Cname => Some(RData::CNAME(CNAME(parse_name(target)?))),
                dns::RecordType::A | dns::RecordType::Aaaa => target.parse::<IpAddr>().ok().map(RData::from),
            });
            for data in record_data {
                authority.add_record(Record::from_rdata(name.clone(), *record_ttl, data));
            }
        }
        authority
    }

    fn add_zone(&mut self, apex: Name, server: Option<Name>, serial: Serial) {
        let get_subdomain = |label: &str| apex.prepend_label(label).unwrap_or_else(|_| apex.clone());
        let server = server.unwrap_or_else(|| get_subdomain("ns"));
        // Serial numbers wrap around (RFC 1982). The three timers are for secondaries, of which there are none.
        let soa =
            SOA::new(server.clone(), get_subdomain("hostmaster"), serial.0 as u32, 3600, 600, 86_400, NEGATIVE_TTL);
        let soa = Record::from_rdata(apex.clone(), NEGATIVE_TTL, RData::SOA(soa));
        self.add_record(Record::from_rdata(apex.clone(), NAME_SERVER_TTL, RData::NS(NS(server))));
        self.add_record(soa.clone());
        self.zones.insert(apex, soa);
    }

    fn add_record(&mut self, record: Record) {
        for parent in list_ancestors(&record.name).skip(1) {
            self.records.entry(parent).or_default();
        }
        self.records.entry(record.name.clone()).or_default().push(record);
    }

    fn find_soa(&self, name: &Name) -> Option<&Record> {
        list_ancestors(name).find_map(|apex| self.zones.get(&apex))
    }

    /// `None` if the name does not exist, not even through a wildcard (RFC 4592).
    fn find_records(&self, name: &Name) -> Option<&Vec<Record>> {
        self.records.get(name).or_else(|| {
            let closest = list_ancestors(name).find(|parent| self.records.contains_key(parent))?;
            self.records.get(&closest.prepend_label("*").ok()?)
        })
    }

    /// Answers a query for `name`. `rotation` shifts the addresses, so that clients which use the first one spread out.
    pub fn answer_query<'a>(&'a self, mut name: &'a Name, query_type: RecordType, rotation: usize) -> Answer {
        if self.find_soa(name).is_none() || matches!(query_type, RecordType::AXFR | RecordType::IXFR) {
            return ResponseCode::Refused.into();
        }
        let mut answer = Answer::from(ResponseCode::NoError);
        for _ in 0..MAX_CHAIN_LENGTH {
            let Some(records) = self.find_records(name) else {
                answer.code = ResponseCode::NXDomain;
                break;
            };
            let with_query_name = |record: &Record| Record::from_rdata(name.clone(), record.ttl, record.data.clone());
            // One set of records answers ANY (RFC 8482).
            let query_type = match records.first() {
                Some(record) if query_type == RecordType::ANY => record.record_type(),
                _ => query_type,
            };
            let matching: Vec<_> = records.iter().filter(|record| record.record_type() == query_type).collect();
            if !matching.is_empty() {
                let rotated = matching.iter().copied().cycle().skip(rotation % matching.len());
                answer.records.extend(rotated.take(matching.len().min(MAX_ANSWER_ADDRESSES)).map(with_query_name));
                return answer;
            }
            let Some(alias @ Record { data: RData::CNAME(CNAME(target)), .. }) = records.first() else { break };
            answer.records.push(with_query_name(alias));
            name = target;
        }
        Answer { soa: self.find_soa(name).cloned(), ..answer }
    }
}
