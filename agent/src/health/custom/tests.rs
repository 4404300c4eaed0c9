use serde_json::json;

use super::*;

/// Observes one custom resource over time. Times are seconds since its creation.
struct Observer {
    key: ObjectKey,
    custom_kind: Option<CustomKind>,
    has_status_subresource: bool,
    live: Value,
    state: Option<CustomState>,
}

fn to_timestamp(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + seconds).unwrap()
}

impl Observer {
    fn new(group_kind: &str) -> Self {
        let live = json!({"metadata": {"generation": 1, "creationTimestamp": to_timestamp(0)}, "spec": {"size": 3}});
        let key = format!("{group_kind}/shop/web").parse().unwrap();
        Self { key, custom_kind: None, has_status_subresource: true, live, state: None }
    }

    /// Sets `field` of the live object to `value`, and evaluates it.
    fn observe(&mut self, seconds: i64, field: &str, value: Value) -> Evaluation {
        self.live[field] = value;
        let context = Context {
            expressions: None,
            custom_kind: self.custom_kind.as_ref(),
            has_status_subresource: self.has_status_subresource,
            now: to_timestamp(seconds),
        };
        let (evaluation, state) = evaluate(&self.key, &self.live, context, self.state.as_ref());
        self.state = Some(state);
        evaluation
    }

    fn get_next(&self) -> Option<(i64, &Health)> {
        let (time, evaluation) = self.state.as_ref()?.next.as_ref()?;
        Some((time.duration_since(to_timestamp(0)).as_secs(), &evaluation.health))
    }
}

fn build_ready(status: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status}]})
}

fn is_pending(evaluation: &Evaluation) -> bool {
    matches!(&evaluation.health, Health::Progressing(cause) if cause.reason == StatusPending)
}

#[test]
fn a_first_status_is_awaited_for_30_seconds_if_the_kind_has_the_subresource() {
    let mut observer = Observer::new("example.com/Widget");
    assert!(is_pending(&observer.observe(1, "status", Value::Null)));
    assert_eq!(observer.get_next(), Some((30, &Health::Healthy)));
    assert_eq!(observer.observe(60, "spec", json!({"size": 4})).health, Health::Healthy);

    let mut observer = Observer { has_status_subresource: false, ..Observer::new("example.com/Widget") };
    assert_eq!(observer.observe(1, "status", Value::Null).health, Health::Healthy);
}

#[test]
fn the_table_says_whether_a_known_kind_needs_a_status() {
    let mut rollout = Observer::new("argoproj.io/Rollout");
    for (seconds, is_overdue) in [(599, false), (600, true)] {
        let evaluation = rollout.observe(seconds, "status", Value::Null);
        assert!(is_pending(&evaluation) && evaluation.is_status_overdue == is_overdue, "{evaluation:?}");
    }
    let mut monitor = Observer::new("monitoring.coreos.com/ServiceMonitor");
    assert_eq!(monitor.observe(1, "status", Value::Null).health, Health::Healthy);
}

#[test]
fn after_a_change_a_status_counts_once_rewritten_or_after_30_seconds() {
    for status in [build_ready("True"), json!({"phase": "Failed"})] {
        let mut observer = Observer::new("example.com/Widget");
        let before = observer.observe(100, "status", status.clone()).health;
        assert!(is_pending(&observer.observe(200, "spec", json!({"size": 4}))));
        assert_eq!(observer.get_next(), Some((230, &before)));
        assert!(is_pending(&observer.observe(229, "status", status.clone())));
        assert_eq!(observer.observe(230, "status", status).health, before);

        assert!(is_pending(&observer.observe(300, "spec", json!({"size": 5}))));
        assert_eq!(observer.observe(301, "status", json!({"phase": "Ready"})).health, Health::Healthy);
    }
}

#[test]
fn a_change_is_found_in_managed_fields_after_a_restart() {
    for (status_written_at, is_expected_pending) in [(99, true), (101, false)] {
        let mut observer = Observer::new("example.com/Widget");
        observer.live["metadata"]["generation"] = 2.into();
        observer.live["metadata"]["managedFields"] = json!([
            {"manager": crate::markers::FIELD_MANAGER, "time": to_timestamp(100)},
            {"manager": "operator", "time": to_timestamp(status_written_at), "fieldsV1": {"f:status": {}}},
        ]);
        assert_eq!(is_pending(&observer.observe(110, "status", build_ready("True"))), is_expected_pending);
    }
}

#[test]
fn not_ready_without_a_cause_is_degraded_ten_minutes_after_its_start_or_the_last_change() {
    let degraded = Health::degraded(ConditionFailed, "Ready is False");
    let mut observer = Observer::new("example.com/Widget");
    assert!(matches!(observer.observe(50, "status", build_ready("False")).health, Health::Progressing(_)));
    assert_eq!(observer.get_next(), Some((650, &degraded)));

    let mut dated = build_ready("False");
    dated["conditions"][0]["lastTransitionTime"] = json!(to_timestamp(10));
    assert_eq!(observer.observe(610, "status", dated.clone()).health, degraded);
    assert!(matches!(observer.observe(700, "spec", json!({"size": 4})).health, Health::Progressing(_)));
    assert_eq!(observer.get_next(), Some((1300, &degraded)));

    dated["conditions"][0]["lastTransitionTime"] = json!(Timestamp::MAX);
    assert!(matches!(observer.observe(2000, "status", dated).health, Health::Progressing(_)));
}

#[test]
fn a_resource_type_outranks_the_table() {
    let mut observer = Observer::new("argoproj.io/Rollout");
    observer.custom_kind = Some(CustomKind { healthy: Some("self.status.ok".into()), ..CustomKind::default() });
    assert_eq!(observer.observe(100, "status", json!({"ok": true, "abort": true})).health, Health::Healthy);
    assert!(matches!(observer.observe(101, "status", json!({"ok": false, "abort": true})).health, Health::Degraded(_)));
}

#[test]
fn a_kind_without_a_ready_count_has_the_replicas_ready_that_its_condition_covers() {
    let mut observer = Observer::new("example.com/Worker");
    observer.custom_kind = Some(CustomKind { replicas: Some("/spec/size".into()), ..CustomKind::default() });
    let mut count_ready = |seconds, field, value| observer.observe(seconds, field, value).replicas.unwrap().ready;
    assert_eq!(count_ready(100, "status", json!({})), 0);
    assert_eq!(count_ready(101, "status", build_ready("False")), 0);
    assert_eq!(count_ready(102, "status", json!({"phase": "Ready", "readyReplicas": 2})), 2);
    assert_eq!(count_ready(103, "status", build_ready("True")), 3);
    assert_eq!(count_ready(104, "spec", json!({"size": 9})), 3);
    assert_eq!(count_ready(105, "spec", json!({"size": 12})), 3);
    assert_eq!(count_ready(135, "status", build_ready("True")), 12);
}
