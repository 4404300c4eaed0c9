//! Validation of KubeFed's DNS kinds.

use crate::support::*;

const DNS: &str = "multiclusterdns.kubefed.io/v1alpha1";

fn format_domain(name: &str) -> String {
    format_object(DNS, "Domain", "kube-federation-system/corp", &format!("domain: {name}"))
}

fn format_service_record(id: &str, extra_fields: &str) -> String {
    format_with_spec(DNS, "ServiceDNSRecord", id, &format!("domainRef: corp, {extra_fields}"))
}

#[test]
fn records_without_names_or_targets_cause_warnings() {
    plan_files(&[format_fleet(), format_service_record("web", "")])
        .assert_warning("there is no Domain `corp`")
        .assert_warning("Service default/web is not in Git");
    plan_files(&[format_fleet(), format_domain("Example.org."), format_service_record("web", "")])
        .assert_warning("no zone name is generated for a, b, c");
}

#[test]
fn invalid_and_conflicting_names_are_rejected() {
    let ingress = |hosts| format_with_spec(DNS, "IngressDNSRecord", "other/x", &format!("hosts: [{hosts}]"));
    for (record, expected) in [
        (ingress("WWW.example.org"), "generates the name www.example.org, as does ServiceDNSRecord default/web"),
        (ingress("web.default.corp.svc.eu.example.org"), "as does ServiceDNSRecord default/web"),
        (ingress("'a b.example.org'"), "this must be a DNS name"),
        (format_service_record("api", "externalName: web"), "as does ServiceDNSRecord default/web"),
        (
            format_service_record("api", &format!("externalName: {}b", "a.".repeat(120))),
            "exceeds the DNS length limits",
        ),
        (format_service_record("api", "recordTTL: -1"), "recordTTL"),
        (format_with_spec(DNS, "Domain", "x", "domain: example.net"), "`domain` is missing"),
    ] {
        assert_rejected(
            &[format_fleet(), format_domain("example.org"), format_service_record("web", "dnsPrefix: www"), record],
            expected,
        );
    }
}

#[test]
fn a_tenant_declares_only_names_that_its_guardrail_allows() {
    let errors = |domains: &str, record: String| {
        let guardrail =
            format_native("Guardrail", "shop", &format!("paths: [shop], onlyNamespaces: [shop], {domains}"));
        let files = vec![
            ("fleet.yaml", format_fleet() + &format_domain("example.org") + &guardrail),
            ("shop/names.yaml", record),
        ];
        muster_manifests::Planner::default().plan_files(&files).err().map(|errors| errors.to_string())
    };
    let ingress = |hosts| format_with_spec(DNS, "IngressDNSRecord", "shop/x", &format!("hosts: [{hosts}]"));
    let own = "onlyDomains: [Shop.example.org.]";
    assert_eq!(errors("", format_service_record("shop/web", "externalName: store")), None);
    assert_eq!(errors(own, ingress("shop.example.org, '*.shop.example.org'")), None);
    assert_eq!(errors(own, format_service_record("shop/web", "dnsPrefix: www.shop")), None);
    for (domains, record, name) in [
        ("", ingress("login.example.org"), "login.example.org"),
        ("", format_service_record("shop/web", "dnsPrefix: www"), "www.example.org"),
        (own, ingress("workshop.example.org"), "workshop.example.org"),
        (own, ingress("'*.example.org'"), "*.example.org"),
    ] {
        assert_contains(
            errors(domains, record).unwrap(),
            &format!("claims {name}, which is outside the `onlyDomains`"),
        );
    }
}
