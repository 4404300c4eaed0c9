//! Predicts the changes that an API server rejects as an update, and what the agent then does.

mod built_in;
mod comparison;
mod custom;

use std::sync::Arc;

use muster_object::{Digest, ObjectKey, SyncOptions, kinds, patch::is_within, sync_options::ReplacePolicy};
use serde::Serialize;
use serde_json::Value;

use crate::{ClusterId, HashMap, Plan, PlannedResource, Variant, api_versions::KubeRelease, json};

/// The release that is assumed for a cluster without a `kubeVersion`: the one whose schemas `check` uses.
const DEFAULT_RELEASE: KubeRelease = KubeRelease(34);

/// A change to fields that cannot be updated in place.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct ImmutableChange {
    /// The JSON Pointers of the changed fields.
    pub paths: Arc<[String]>,
    /// What happens on the clusters.
    pub outcome: ImmutableOutcome,
}

/// What the agent does about an [`ImmutableChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ImmutableOutcome {
    /// The object is deleted and created again.
    Replaced,
    /// The apply fails, because the object may not be replaced.
    Fails,
    /// The apply fails, because replacing the object would lose data and its prune policy does not allow that.
    FailsToProtectData,
    /// The apply fails whatever the annotations, because a claim's storage request decreases.
    FailsToShrink,
}

/// Finds immutable changes. Each distinct pair of variants is compared once for each release and CRD.
pub(super) struct ImmutableChecker<'a> {
    plan: &'a Plan,
    /// The CRDs of `plan` by group.
    definitions: HashMap<&'a str, Vec<&'a PlannedResource>>,
    parsed_definitions: HashMap<Digest, Value>,
    results: HashMap<(Digest, Digest, KubeRelease, Option<Digest>), Option<ImmutableChange>>,
}

fn parse_object(variant: &Variant) -> Value {
    json::parse(variant.item.json().get().as_bytes())
}

impl<'a> ImmutableChecker<'a> {
    /// `plan` is the new plan, whose CRDs and cluster versions apply.
    pub fn new(plan: &'a Plan) -> Self {
        let mut definitions: HashMap<_, Vec<_>> = HashMap::default();
        for resource in plan.resources() {
            if resource.key().is("apiextensions.k8s.io", "CustomResourceDefinition")
                && let Some((_, group)) = resource.key().name().split_once('.')
            {
                definitions.entry(group).or_default().push(&**resource);
            }
        }
        Self { plan, definitions, parsed_definitions: HashMap::default(), results: HashMap::default() }
    }

    /// Returns the digest of the CRD that `cluster` gets for the kind of `key`.
    fn find_definition(&mut self, key: &ObjectKey, cluster: ClusterId) -> Option<Digest> {
        self.definitions.get(key.group())?.iter().find_map(|resource| {
            let variant = resource.variant(cluster)?;
            let digest = variant.item.digest();
            let definition = self.parsed_definitions.entry(digest).or_insert_with(|| parse_object(variant));
            (definition["spec"]["names"]["kind"] == key.kind()).then_some(digest)
        })
    }

    /// Returns the immutable fields that differ between `old` and `new`, two variants of one object on `cluster`.
    pub fn find_change(&mut self, cluster: ClusterId, old: &Variant, new: &Variant) -> Option<ImmutableChange> {
        let key = new.item.key();
        let release = self.plan.fleet().cluster(cluster).parse_release().unwrap_or(DEFAULT_RELEASE);
        let definition = self.find_definition(key, cluster);
        let result = self.results.entry((old.item.digest(), new.item.digest(), release, definition));
        let compare_variants = || {
            let options = new.item.parse_sync_options().unwrap_or_default();
            // Each run of a hook creates a new object.
            if options.get_transient_hook().is_some() {
                return None;
            }
            let [old, new] = [old, new].map(parse_object);
            let mut paths = match definition {
                Some(digest) => custom::find_changed_paths(&self.parsed_definitions[&digest], &old, &new),
                None => built_in::find_changed_paths(kinds::find_by_key(key)?.kind, release, &old, &new),
            };
            paths.retain(|path| !options.drift.ignore.iter().any(|ignored| is_within(path, ignored)));
            paths
                .retain(|path| !options.ignore_rules.iter().any(|rule| rule.is_create_only && rule.covers(path, &new)));
            let outcome = predict_outcome(key, &options, &old, &paths);
            (!paths.is_empty()).then(|| ImmutableChange { paths: paths.into(), outcome })
        };
        result.or_insert_with(compare_variants).clone()
    }
}

fn predict_outcome(key: &ObjectKey, options: &SyncOptions, old: &Value, paths: &[String]) -> ImmutableOutcome {
    if key.is("", "PersistentVolumeClaim") && paths == [built_in::STORAGE_REQUEST] {
        return ImmutableOutcome::FailsToShrink;
    }
    let deletes_claims = options.replace == ReplacePolicy::WithDependants
        && old["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        && old["spec"]["volumeClaimTemplates"][0].is_object();
    match options.replace {
        ReplacePolicy::Never => ImmutableOutcome::Fails,
        _ if options.blocks_replacement(key, deletes_claims) => ImmutableOutcome::FailsToProtectData,
        _ => ImmutableOutcome::Replaced,
    }
}
