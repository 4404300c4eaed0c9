//! Renders an object once for each class of clusters to which the same overrides apply.

use std::borrow::Cow;

use muster_object::{
    ObjectKey, SyncOptions,
    diff::join_pointer,
    hooks::{get_manifest_key, is_shareable},
    names::{is_label_key, is_label_value},
    patch,
    patch::is_within,
    secret_values::has_placeholder,
    sync_options::{AdoptionPolicy, PrunePolicy},
};
use serde_json::Value;

use super::{
    generated_values,
    inputs::{ByAddress, PlanInputs},
    placement::PlacementSource,
    restarts::{self, ConfigVariant},
    secret_values,
};
use crate::{
    ClusterId, ClusterSet, Fleet, HashMap,
    cluster::set::PerCluster,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    json, limits,
    model::{DriftPolicy, Model, Object, OverridePolicy, ReplicaFields, hooks, sync::SyncRules},
    overrides::{Edit, OverrideError, OverrideRule},
    parse::built_in,
    select::{PolicyScope, Subject},
    sops, strip,
};

/// A change to the rendered object that applies on some clusters.
#[derive(Clone, Copy)]
pub(crate) enum Modifier<'a> {
    /// An App's build output for these clusters, which replaces the object's own content.
    BuildVariant(&'a Object),
    /// The rules of a child App on these clusters, if they differ from those of its first spec.
    Sync(&'a SyncRules),
    Completions(u32),
    DirectOverrides(&'a [Edit]),
    Rule(&'a ByAddress<OverridePolicy>, &'a OverrideRule),
    Drift(&'a DriftPolicy),
    Suspended,
    /// The content of a ConfigMap or Secret whose change restarts the workload.
    Config(&'a ConfigVariant),
}

/// Clusters with the same modifiers.
pub(crate) struct ClusterClass<'a> {
    pub clusters: ClusterSet,
    modifiers: Vec<Modifier<'a>>,
}

impl<'a> ClusterClass<'a> {
    /// The App's build output for these clusters, if it differs from the object's own content.
    pub fn get_build_variant(&self) -> Option<&'a Object> {
        if let Some(&Modifier::BuildVariant(body)) = self.modifiers.first() { Some(body) } else { None }
    }
}

/// Partitions clusters by their modifiers. Each modifier costs time proportional to the clusters that it applies to.
pub(crate) struct Classifier<'a> {
    eligible: &'a ClusterSet,
    /// For each class but the first: its parent class, and the modifier that split it off.
    nodes: Vec<(usize, Modifier<'a>)>,
    class_by_cluster: Vec<usize>,
}

impl<'a> Classifier<'a> {
    /// Partitions the `eligible` clusters by the builds, overrides, drift policies, suspension and configs in `inputs`.
    pub fn new(inputs: &'a PlanInputs, fleet: &Fleet, eligible: &'a ClusterSet) -> Self {
        let mut classifier = Self { eligible, nodes: Vec::new(), class_by_cluster: vec![0; fleet.clusters().len()] };
        for (body, clusters) in inputs.object.app.iter().flat_map(|membership| &membership.variants[1..]) {
            classifier.add_modifier(Modifier::BuildVariant(body), clusters.iter());
        }
        for (rules, clusters) in inputs.object.app.iter().flat_map(|membership| membership.group_other_sync_rules()) {
            classifier.add_modifier(Modifier::Sync(rules), clusters.iter());
        }
        for (names, edits) in
            inputs.object.get_direct_placement().into_iter().flat_map(|placement| &placement.overrides)
        {
            classifier.add_modifier(Modifier::DirectOverrides(edits), names.iter().filter_map(|name| fleet.id(name)));
        }
        for policy in inputs.cluster_overrides.iter().chain(&inputs.overrides) {
            for rule in &policy.rules {
                classifier.add_modifier(Modifier::Rule(policy, rule), rule.clusters.select_clusters(fleet).iter());
            }
        }
        for policy in &inputs.drift_policies {
            classifier.add_modifier(Modifier::Drift(policy), policy.clusters.select_clusters(fleet).iter());
        }
        if let Some(suspended) = inputs.policy.as_ref().and_then(|policy| policy.suspended_clusters.as_ref()) {
            classifier.add_modifier(Modifier::Suspended, suspended.select_clusters(fleet).iter());
        }
        for config in
            inputs.derived.restart.iter().flat_map(|restart| &restart.configs).flat_map(|variants| variants.iter())
        {
            classifier.add_modifier(Modifier::Config(config), config.clusters.iter().copied());
        }
        classifier
    }

    /// Splits each class into the part within `clusters`, which gets `modifier`, and the rest.
    pub fn add_modifier(&mut self, modifier: Modifier<'a>, clusters: impl Iterator<Item = ClusterId>) {
        let mut child_classes = HashMap::default();
        for id in clusters.filter(|&id| self.eligible.contains(id)) {
            let class = &mut self.class_by_cluster[id.index()];
            *class = *child_classes.entry(*class).or_insert_with(|| {
                self.nodes.push((*class, modifier));
                self.nodes.len()
            });
        }
    }

    /// Returns the non-empty classes, each with its modifiers in the order in which they were added.
    pub fn finish(self) -> Vec<ClusterClass<'a>> {
        let list_modifiers = |class: usize| {
            let get_node = |class: usize| self.nodes.get(class.checked_sub(1)?);
            let mut modifiers: Vec<_> = std::iter::successors(get_node(class), |(parent, _)| get_node(*parent))
                .map(|(_, modifier)| *modifier)
                .collect();
            modifiers.reverse();
            modifiers
        };
        let class_by_cluster =
            PerCluster::build(self.eligible.iter().map(|id| (id, self.class_by_cluster[id.index()])), |class| class);
        let mut result: Vec<_> = class_by_cluster
            .values()
            .iter()
            .map(|&class| ClusterClass { clusters: ClusterSet::new(), modifiers: list_modifiers(class) })
            .collect();
        for id in self.eligible.iter() {
            if let Some(index) = class_by_cluster.get_value_index(id) {
                result[index].clusters.insert(id);
            }
        }
        result
    }
}

/// A field that an override wrote.
pub(crate) struct FieldWrite {
    pub pointer: String,
    pub location: SourceLocation,
    /// The suffix of `location`, relative to the policy or to the cluster's entry in the direct overrides.
    pub edit_pointer: String,
    /// `None` for an override of a direct placement.
    pub policy: Option<ObjectKey>,
}

/// An object after the overrides of one class of clusters.
pub(crate) struct Rendering {
    pub value: Value,
    pub sync_options: SyncOptions,
    pub writes: Vec<FieldWrite>,
    /// Whether its build has a different replica count than the App's first build.
    pub has_own_replica_count: bool,
    /// If one is an error, `value` is only partly overridden and must not be published.
    pub problems: PendingDiagnostics,
}

impl Rendering {
    /// Returns the last override that wrote one of the fields at `pointers`, or else the first of them in the source of
    /// `object` for `class`.
    pub fn locate_fields(&self, object: &Object, class: &ClusterClass, pointers: &[&str]) -> SourceLocation {
        let is_written = |write: &&FieldWrite| pointers.iter().any(|pointer| is_within(pointer, &write.pointer));
        match self.writes.iter().rfind(is_written) {
            Some(write) => write.location.clone(),
            None => class.get_build_variant().unwrap_or(object).location.join(pointers[0]),
        }
    }
}

/// Renders one object for each of its cluster classes.
pub(crate) struct Renderer<'a> {
    pub inputs: &'a PlanInputs,
    pub model: &'a Model,
}

/// Returns the rank with which `scope` selects `object`, given the labels of its rendered `value`.
pub(crate) fn rank_rendered_object(scope: &PolicyScope, object: &Object, value: &Value) -> Option<u8> {
    scope.rank(Subject { labels: &Object::read_labels(value), ..object.subject() })
}

impl Renderer<'_> {
    /// Applies the modifiers of `class` to `base`, the object's declared content, and validates the result.
    pub fn render(&self, base: Value, class: &ClusterClass) -> Rendering {
        let get_total = |object: &Object| object.replicas.as_ref().map(|replicas| replicas.total);
        let body = class.get_build_variant();
        let mut rendering = Rendering {
            value: body.map_or(base, Object::parse_value),
            has_own_replica_count: body.is_some_and(|body| get_total(body) != get_total(&self.inputs.object)),
            sync_options: self.build_base_sync_options(),
            writes: Vec::new(),
            problems: PendingDiagnostics::default(),
        };
        if self.apply_overrides(&mut rendering, class).is_some() && !rendering.writes.is_empty() {
            self.validate_overridden(&mut rendering);
        }
        secret_values::take_secret_values(self.inputs, class, &mut rendering);
        self.finish_sync_options(&mut rendering, class);
        if self.inputs.derived.restart.is_some() {
            let configs = class.modifiers.iter().filter_map(|modifier| match modifier {
                Modifier::Config(config) => Some(*config),
                _ => None,
            });
            restarts::add_checksums(&self.inputs.object, &Vec::from_iter(configs), &mut rendering);
        }
        rendering
    }

    /// Applies completions, direct overrides, fleet-wide policies and namespaced policies, in that order. `None` on error.
    fn apply_overrides(&self, rendering: &mut Rendering, class: &ClusterClass) -> Option<()> {
        let object = &*self.inputs.object;
        for modifier in &class.modifiers {
            if let Modifier::Completions(count) = modifier {
                patch::set(&mut rendering.value, "/spec/completions", (*count).into()).ok()?;
            }
        }
        for modifier in &class.modifiers {
            if let Modifier::DirectOverrides(edits) = modifier
                && let Some(placement) = object.get_direct_placement()
                && let Some(first) = class.clusters.iter().next()
            {
                let entry = placement.locate_overrides(&self.model.fleet.cluster(first).name);
                self.apply_edits(rendering, edits, &entry, None, class)?;
            }
        }
        for is_fleet_wide in [true, false] {
            let mut rules = Vec::new();
            for modifier in &class.modifiers {
                if let Modifier::Rule(policy, rule) = modifier
                    && policy.scope.namespace.is_empty() == is_fleet_wide
                    && let Some(rank) = rank_rendered_object(&policy.scope, object, &rendering.value)
                {
                    rules.push((rank, &policy.meta, rule));
                }
            }
            rules.sort_by_key(|(rank, meta, _)| (*rank, meta.key.name()));
            for (_, meta, rule) in rules {
                self.apply_edits(rendering, &rule.edits, &meta.location, Some(&meta.key), class)?;
            }
        }
        Some(())
    }

    fn apply_edits(
        &self,
        rendering: &mut Rendering,
        edits: &[Edit],
        base_location: &SourceLocation,
        policy: Option<&ObjectKey>,
        class: &ClusterClass,
    ) -> Option<()> {
        for edit in edits {
            let location = base_location.join(&edit.pointer);
            match edit.action.apply(&self.inputs.object.key, &mut rendering.value) {
                Ok(result) => {
                    if let Some(warning) = result.warning {
                        rendering.problems.warn(location.clone(), warning);
                    }
                    rendering.writes.extend(result.written_pointers.into_iter().map(|pointer| FieldWrite {
                        pointer,
                        location: location.clone(),
                        edit_pointer: edit.pointer.clone(),
                        policy: policy.cloned(),
                    }));
                }
                Err(error) => {
                    let problem = rendering.problems.error(
                        location,
                        format!("this override fails for {}: {error}", self.model.fleet.format_names(&class.clusters)),
                    );
                    if let OverrideError::Patch(patch::Error::Missing { pointer, siblings }) = &error {
                        problem.suggest(
                            pointer.rsplit('/').next().unwrap_or_default(),
                            siblings.iter().map(String::as_str),
                        );
                    }
                    return None;
                }
            }
        }
        Some(())
    }

    /// Validates the overridden object like a declared one, and locates each error at the override that caused it.
    fn validate_overridden(&self, Rendering { value, writes, problems, .. }: &mut Rendering) {
        let object = &*self.inputs.object;
        let locate_write = |pointer: &str| {
            writes
                .iter()
                .rfind(|write| is_within(pointer, &write.pointer) || is_within(&write.pointer, pointer))
                .map(|write| write.location.clone())
        };
        let locate_last_write = || writes[writes.len() - 1].location.clone();
        if ObjectKey::from_manifest(value) != Some(get_manifest_key(&object.key)) {
            let location = ["/metadata/name", "/metadata/namespace", "/kind", "/apiVersion"]
                .into_iter()
                .find_map(locate_write)
                .unwrap_or_else(locate_last_write);
            problems.error(location, "an override cannot change an object's group, kind, name or namespace");
            return;
        }
        if json::measure_depth(value) >= limits::MAX_DEPTH || json::to_compact(value).len() > limits::MAX_OBJECT_BYTES {
            let limit = limits::MAX_OBJECT_BYTES / limits::MIB;
            problems.error(
                locate_last_write(),
                format!("overrides take the object past the limit of {} levels or {limit} MiB", limits::MAX_DEPTH),
            );
            return;
        }
        strip::remove_server_fields(value);
        if let Err(error) = sops::validate_object(value) {
            problems
                .error(locate_write(&error.pointer).unwrap_or_else(locate_last_write), error.message)
                .help(error.help);
            return;
        }
        // Otherwise a tenant could copy another tenant's ciphertext into a Secret that the cluster's keys decrypt.
        if sops::is_encrypted(value)
            && let Some(location) = locate_write("/sops")
        {
            problems.error(location, "an override cannot change a Secret's `sops`");
            return;
        }
        for violation in built_in::find_violations(value) {
            if let Some(location) = locate_write(&violation.pointer) {
                violation.report(location, problems);
            }
        }
        for (name, label) in Object::read_labels(value)
            .iter()
            .filter(|(name, label)| !is_label_key(name) || !(is_label_value(label) || has_placeholder(label)))
        {
            let location = locate_write(&join_pointer("/metadata/labels", name)).unwrap_or_else(locate_last_write);
            problems.error(location, format!("this override leaves a label that is not valid: {name}={label}"));
        }
        if object.is_autoscaler() {
            let bounds = ReplicaFields::AutoscalerBounds.read_share(value);
            if bounds.max < Some(bounds.replicas) {
                problems.error(locate_last_write(), "overrides leave `maxReplicas` below `minReplicas`");
            }
        }
        if !problems.has_errors()
            && let Some(replicas) = &object.replicas
            && let Some(pointer) = replicas.fields.find_invalid_pointer(value)
        {
            problems.error(
                locate_write(pointer).unwrap_or_else(locate_last_write),
                "this override leaves no valid replica count",
            );
        }
    }

    fn build_base_sync_options(&self) -> SyncOptions {
        let PlanInputs { object, derived, .. } = self.inputs;
        let custom = object.custom_kind.clone();
        let (conflict, preserve) = match (self.inputs.find_placement_source(), &derived.inherited) {
            (PlacementSource::Direct(placement), _) => {
                let conflict = if self.model.settings.is_adoption_disabled {
                    AdoptionPolicy::Abort
                } else {
                    AdoptionPolicy::Adopt
                };
                let app = object.app_id().map(ToString::to_string);
                return SyncOptions { custom, conflict, app, ..placement.sync_options.clone() };
            }
            (PlacementSource::Policy(policy), _) => (policy.conflict, policy.preserve_on_deletion),
            (_, Some(inherited)) => (inherited.conflict.unwrap_or_default(), inherited.preserve_on_deletion),
            _ => (AdoptionPolicy::Adopt, false),
        };
        SyncOptions {
            custom,
            app: object.app_id().map(ToString::to_string),
            // Namespaces and CRDs never wait.
            has_dependencies: !is_shareable(&object.key)
                && object.app.as_ref().is_some_and(|membership| membership.has_dependencies),
            conflict: if object.app.is_some() { AdoptionPolicy::Adopt } else { conflict },
            prune: if preserve { PrunePolicy::KeepIfLeavesGit } else { PrunePolicy::Guarded },
            ..SyncOptions::default()
        }
    }

    /// Applies the sync options that depend on the cluster class or on the rendered labels and annotations.
    fn finish_sync_options(
        &self,
        Rendering { value, sync_options, writes, problems, .. }: &mut Rendering,
        class: &ClusterClass,
    ) {
        let object = &*self.inputs.object;
        let class_rules = class.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Sync(rules) => Some(Cow::Borrowed(*rules)),
            _ => None,
        });
        let rules = class_rules.or_else(|| object.app.as_ref()?.get_first_sync_rules());
        if let Some(rules) = &rules {
            rules.apply(class.get_build_variant().unwrap_or(object), value, sync_options, problems);
        }
        let mut drift: Option<&DriftPolicy> = None;
        for modifier in &class.modifiers {
            match modifier {
                Modifier::Suspended => sync_options.suspended = true,
                Modifier::Drift(policy) if rank_rendered_object(&policy.scope, object, value).is_some() => {
                    if let Some(first) = drift.replace(policy) {
                        let clusters = self.model.fleet.format_names(&class.clusters);
                        let first = &first.meta;
                        let message = format!(
                            "two DriftPolicies select it on {clusters}: this one and {} at {}",
                            first.key,
                            first.location.origin()
                        );
                        problems.error(policy.meta.location.clone(), message);
                    }
                    sync_options.drift.clone_from(&policy.drift);
                }
                _ => {}
            }
        }
        for marker in &self.model.markers {
            if let Err(message) = marker.apply(&object.key, value, sync_options) {
                problems.error(object.location.join(marker.format_pointer()), message);
            }
        }
        if let Err(message) = generated_values::take_generated_values(value, object.app.is_some(), sync_options) {
            problems.error(object.location.clone(), message);
        }
        sync_options.may_be_cluster_scoped = self.inputs.may_be_cluster_scoped(value);
        sync_options.own_keys = sops::is_encrypted(value)
            && (object.is_confined || self.inputs.path_guardrails.iter().any(|guardrail| guardrail.is_tenant()));
        if let Err(marker) = sync_options.apply_annotations(value) {
            let metadata_write = writes.iter().rfind(|write| is_within(&write.pointer, "/metadata"));
            problems
                .error(metadata_write.map_or(&object.location, |write| &write.location).clone(), marker.to_string());
        }
        if rules.is_some_and(|rules| rules.annotations.has_void_wave(value)) {
            sync_options.wave = 0;
        }
        if let Some(membership) = &object.app {
            hooks::apply_hook_options(
                class.get_build_variant().unwrap_or(object),
                value,
                membership.wave,
                sync_options,
            );
        }
    }
}
