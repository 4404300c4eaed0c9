//! Validation of Rollouts, and their preview in `muster diff`.

use crate::support::*;

fn format_rollout(id: &str, stages: &str) -> String {
    format_native("Rollout", id, &format!("stages: [{stages}]"))
}

#[test]
fn a_diff_shows_the_order_in_which_clusters_would_get_a_change() {
    let stages = "{name: canary, clusters: {clusterNames: [c]}, soak: 90m}, {name: edge, clusters: {exclude: [a, b]}}, \
                  {name: rest, atOnce: 50%, approval: true, window: {days: [Mon, Fri], from: '09:00', to: '16:00', zone: Europe/London}}";
    let checkout = Checkout::from_files(&[
        format_fleet(),
        format_deployment("web", 6),
        format_placement(""),
        format_rollout("default/shop", stages),
    ]);
    checkout.commit();
    checkout.write("1.yaml", format_deployment("web", 9));
    assert!(!checkout.run("diff .").stdout.contains("Rollout"), "a replica count is not staged");
    checkout.write("1.yaml", format_deployment("web", 6).replace(":2.0", ":2.1"));
    let order = "Rollout order
  Rollout default/shop stages 1 object, and halts on failure
    1. canary: c; then soaks 1h 30m
!   2. edge: no cluster, so it will ask for approval
    3. rest: a, b; after approval; within Mon Fri 09:00-16:00 Europe/London; 1 at once
";
    assert_contains(checkout.run("diff .").stdout, order);
    assert_eq!(checkout.run("diff . -o json").parse_json()["rollouts"][0]["stages"][0]["clusters"][0], "c");
}

#[test]
fn invalid_rollouts_are_rejected() {
    for (stages, expected) in [
        ("", "at least one stage"),
        ("{name: a, clusters: {}}, {name: a}", "another stage has the same name"),
        ("{name: a}, {name: b}", "only one stage can omit `clusters`"),
        ("{name: a, soak: -5m}", "write a duration"),
        ("{name: a, soak: 2 fortnights}", "write a duration"),
        ("{name: a, atOnce: 0}", "a number above 0"),
        ("{name: a, atOnce: 120%}", "a percentage from 1% to 100%"),
        ("{name: a, window: {zone: Europe/Londn}}", "an IANA time zone"),
        ("{name: a, window: {zone: UTC, from: '9am'}}", "a time of day"),
        ("{name: a, window: {zone: UTC, days: [Mnd]}}", "Mon"),
        ("{name: a, aproval: true}", "unknown field `aproval`"),
    ] {
        assert_rejected(&[format_fleet(), format_rollout("x", stages)], expected);
    }
    let web = format_fleet() + &format_deployment("web", 1) + &format_placement("");
    let both = [web.clone(), format_rollout("x", "{name: a, atOnce: 2}"), format_rollout("default/z", "{name: a}")];
    assert_rejected(&both, "Deployment default/web is selected by both Rollout x and Rollout default/z");
    plan_files(&[web, format_rollout("other/z", "{name: a}")]).assert_warning("Rollout other/z selects no object");
}
