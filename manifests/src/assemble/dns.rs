//! Checks DNS records against the objects, the fleet, Guardrails and each other.

use std::collections::BTreeSet;

use muster_object::names::is_within_dns_limits;

use crate::{
    ClusterSet, HashMap,
    diagnostics::PendingDiagnostics,
    model::{
        Guardrail, Model, PolicyMeta,
        dns::{ClusterTopology, DnsDeclarations, DnsRecord, Naming, is_in_domain},
    },
};

pub(super) fn check_records(model: &Model, problems: &mut PendingDiagnostics) {
    let Model { dns, fleet, .. } = model;
    if dns.records.is_empty() {
        return;
    }
    let topology = ClusterTopology::from_fleet(fleet);
    let mut owners_by_name = HashMap::<String, &PolicyMeta>::default();
    let mut clusters_without_zone: ClusterSet =
        fleet.ids().filter(|&id| fleet.cluster(id).region.is_none() || fleet.cluster(id).zones.is_empty()).collect();
    for record in &dns.records {
        let PolicyMeta { location, key } = &record.meta;
        for guardrail in model.path_guardrails.iter().filter(|guardrail| guardrail.paths.is_match(&**location.path())) {
            check_allowed_domains(dns, record, guardrail, problems);
        }
        if model.find_object(&record.target).is_none() {
            problems.warn(location.clone(), format!("{key} has no targets: {} is not in Git", record.target));
        }
        let endpoint_key = record.endpoint_key();
        for guarded in model.find_objects(&endpoint_key) {
            problems
                .error(location.clone(), format!("{key} generates {endpoint_key}, which is in Git too"))
                .attribute_to_apps(guarded.object.get_source_app_id());
        }
        if let Naming::Service { domain_ref, .. } = &record.naming {
            if !dns.domains.contains_key(domain_ref) {
                problems
                    .warn(
                        location.join("spec/domainRef"),
                        format!("{key} has no names: there is no Domain `{domain_ref}`"),
                    )
                    .suggest(domain_ref, dns.domains.keys().map(String::as_str));
            } else if !clusters_without_zone.is_empty() {
                // Taken, so that only the first record reports them.
                let clusters = fleet.format_names(&std::mem::take(&mut clusters_without_zone));
                let message = format!("no zone name is generated for {clusters}: `region` or `zones` is missing");
                problems.warn(location.clone(), message);
            }
        }
        let mut conflicting_records = BTreeSet::new();
        for name in dns.list_names(record, &topology).into_keys() {
            if !is_within_dns_limits(&name) {
                problems
                    .error(
                        location.clone(),
                        format!("{key} generates the name {name}, which exceeds the DNS length limits"),
                    )
                    .help("a name has at most 253 characters, and 1 to 63 between dots");
                break;
            }
            if let Some(first) = owners_by_name.insert(name.clone(), &record.meta)
                && conflicting_records.insert(&first.key)
            {
                let message =
                    format!("{key} generates the name {name}, as does {} at {}", first.key, first.location.origin());
                problems.error(location.clone(), message).involve_document(&first.location);
            }
        }
    }
}

/// Returns the names that `record` chooses freely. All its other names contain its namespace.
fn list_custom_names(dns: &DnsDeclarations, record: &DnsRecord) -> Vec<String> {
    match &record.naming {
        Naming::Ingress { hosts } => hosts.clone(),
        Naming::Service { domain_ref, prefix, .. } => {
            let aliases = prefix.iter().zip(dns.domains.get(domain_ref));
            aliases.map(|(prefix, domain)| format!("{prefix}.{}", domain.name)).collect()
        }
    }
}

fn check_allowed_domains(
    dns: &DnsDeclarations,
    record: &DnsRecord,
    guardrail: &Guardrail,
    problems: &mut PendingDiagnostics,
) {
    let Some(domains) = guardrail.resolve_allowlist(&guardrail.only_domains) else { return };
    for name in list_custom_names(dns, record) {
        if !domains.iter().any(|domain| is_in_domain(&name, domain)) {
            let message = format!(
                "{} claims {name}, which is outside the `onlyDomains` of {}",
                record.meta.key, guardrail.meta.key
            );
            problems.error(record.meta.location.clone(), message).help(guardrail.format_location());
        }
    }
}
