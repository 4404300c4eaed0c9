//! The Rollout kind.

use jiff::{
    civil::{Time, Weekday},
    tz::TimeZone,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use muster_object::{Digest, names::is_label_value};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{
        Item,
        rollout::{BatchSize, Rollout, Stage, Window},
    },
    parse::{reader::DocumentReader, validate::find_duplicates},
    select::{Affinity, ResourceSelector},
};

/// The name of the stage that is appended if every declared stage has `clusters`.
const REMAINDER_STAGE_NAME: &str = "(others)";
const MAX_SOAK: jiff::SignedDuration = jiff::SignedDuration::from_hours(24 * 365);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RolloutSpec {
    /// The objects whose changes are staged; with none, all of them.
    resources: Vec<ResourceSelector>,
    /// Only the objects of these Apps, each as name or namespace/name, and of the Apps that they declare.
    apps: Vec<String>,
    on_failure: OnFailure,
    stages: Vec<StageSpec>,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StageSpec {
    name: String,
    /// Without it, the clusters that no other stage selects.
    clusters: Option<Affinity>,
    /// How long it must stay healthy before the next stage starts, such as 10m.
    soak: Option<String>,
    /// How many of its clusters change together: a number, or a percentage such as 25%.
    at_once: Option<IntOrString>,
    /// Whether it starts only after `muster approve`.
    #[serde(default)]
    approval: bool,
    /// When it may start on further clusters.
    window: Option<WindowSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct WindowSpec {
    /// The days on which the window opens. With none, every day.
    #[serde(default)]
    days: Vec<Day>,
    /// Such as "09:00"; midnight unless given.
    from: Option<String>,
    /// On the next day unless it is after `from`.
    to: Option<String>,
    /// An IANA name, such as Europe/London or UTC.
    zone: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let rules = Digest::hash_parts(["stages", "onFailure"].map(|field| document["spec"][field].to_string()));
    let RolloutSpec { resources, apps, on_failure, stages } = reader.parse_spec(&mut document)?;
    reader.require(!stages.is_empty(), "spec/stages", "a Rollout needs at least one stage");
    for index in find_duplicates(stages.iter().map(|stage| &stage.name)) {
        reader.error(format!("spec/stages/{index}/name"), "another stage has the same name");
    }
    for (index, _) in stages.iter().enumerate().filter(|(_, stage)| stage.clusters.is_none()).skip(1) {
        reader.error(
            format!("spec/stages/{index}"),
            "only one stage can omit `clusters` and take the remaining clusters",
        );
    }
    let stages =
        stages.into_iter().enumerate().map(|(index, spec)| lower_stage(reader, &format!("spec/stages/{index}"), spec));
    let mut stages: Vec<_> = stages.collect();
    if stages.iter().all(|stage| stage.clusters.is_some()) {
        stages.push(Stage { name: REMAINDER_STAGE_NAME.into(), ..Stage::default() });
    }
    let meta = reader.build_meta(&reader.namespace);
    let scope = reader.build_scope("spec/resources", meta.key.namespace(), resources);
    let rolls_back = on_failure == OnFailure::Rollback;
    reader.declare(
        meta.key.clone(),
        Item::Rollout(Rollout { meta, scope, apps, gates: None, stages, rolls_back, rules_digest: rules }.into()),
    )
}

fn lower_stage(reader: &mut DocumentReader, path: &str, spec: StageSpec) -> Stage {
    let StageSpec { name, clusters, soak, at_once, approval, window: window_spec } = spec;
    let is_valid_name = !name.is_empty() && is_label_value(&name);
    reader.require(
        is_valid_name,
        format!("{path}/name"),
        "a stage's name is letters, digits and inner `-`, `_` or `.`",
    );
    if let Some(affinity) = &clusters {
        reader.check_affinity(&format!("{path}/clusters"), affinity);
    }
    let soak = soak.and_then(|text| {
        let soak = text.parse::<jiff::SignedDuration>().ok().filter(|soak| *soak <= MAX_SOAK);
        let soak = soak.and_then(|soak| soak.try_into().ok());
        soak.or_else(|| reader.fail(format!("{path}/soak"), "write a duration such as 90s, 10m or 48h, up to a year"))
    });
    let at_once = at_once.and_then(|value| {
        let parse_percent =
            |text: &str| text.strip_suffix('%')?.parse().ok().filter(|percent_value| (1..=100).contains(percent_value));
        match value {
            IntOrString::Int(count) => count.try_into().ok().filter(|count| *count > 0).map(BatchSize::Count),
            IntOrString::String(text) => parse_percent(&text).map(BatchSize::Percent),
        }
        .or_else(|| reader.fail(format!("{path}/atOnce"), "write a number above 0, or a percentage from 1% to 100%"))
    });
    let window = window_spec.and_then(|spec| lower_window(reader, &format!("{path}/window"), spec));
    Stage { name, clusters, soak: soak.unwrap_or_default(), batch_size: at_once, requires_approval: approval, window }
}

fn lower_window(reader: &mut DocumentReader, path: &str, spec: WindowSpec) -> Option<Window> {
    let [from, to] = [("from", spec.from), ("to", spec.to)].map(|(field, text)| match text.as_deref() {
        None | Some("24:00") => Some(Time::midnight()),
        Some(text) => Time::strptime("%H:%M", text)
            .map_or_else(|_| reader.fail(format!("{path}/{field}"), "write a time of day such as \"09:00\""), Some),
    });
    let zone = TimeZone::get(&spec.zone).ok().filter(|zone| !zone.is_unknown());
    let zone = zone.or_else(|| reader.fail(format!("{path}/zone"), "write an IANA time zone such as Europe/London"));
    let days = spec.days.into_iter().map(|day| Weekday::Monday.wrapping_add(day as i8)).collect();
    Some(Window { days, from: from?, to: to?, zone: zone? })
}
