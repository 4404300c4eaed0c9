//! Implements `restartOnConfigChange`: writes checksums of a workload's ConfigMaps and Secrets into its pod template.
//!
//! A ConfigMap's clusters can depend on its workload's, so the workload is planned twice: first without checksums, and
//! again once the ConfigMaps have their variants.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{
    Digest, ObjectKey, SyncOptions,
    diff::join_pointer,
    generated::{Template, ValueId},
    patch,
    restart::{self, CONFIG_CHECKSUM_ANNOTATION, SECRET_CHECKSUM_ANNOTATION},
};
use serde_json::Value;

use super::{inputs::ByAddress, object_plan::ObjectPlan, render::Rendering, resource::Variant};
use crate::{
    ClusterId, HashMap,
    diagnostics::PendingDiagnostics,
    model::{Model, Object, rollout::Rollout},
};

/// What a workload's second plan adds to the inputs of its first.
#[derive(PartialEq)]
pub(crate) struct RestartInputs {
    pub plan_without_checksums: ByAddress<ObjectPlan>,
    /// The variants of each ConfigMap and Secret in Git that the workload references.
    pub configs: Vec<Arc<[ConfigVariant]>>,
}

/// The content of a ConfigMap or Secret on some clusters.
#[derive(PartialEq)]
pub(crate) struct ConfigVariant {
    key: ObjectKey,
    pub clusters: Vec<ClusterId>,
    entry_digests: BTreeMap<String, Digest>,
    wave: i32,
}

impl ConfigVariant {
    /// Lists the variants of `object_plan`. Standby clusters are included, so that a failover changes no checksum.
    pub fn list_from_plan(object_plan: &ObjectPlan) -> Vec<Self> {
        let mut all_variants = Vec::new();
        for table in [&*object_plan.resource.variants, &object_plan.standby_variants] {
            let mut variants: Vec<_> = table.values().iter().map(Self::from_variant).collect();
            for (id, index) in object_plan.eligible.iter().filter_map(|id| Some((id, table.get_value_index(id)?))) {
                variants[index].clusters.push(id);
            }
            all_variants.append(&mut variants);
        }
        all_variants
    }

    fn from_variant(variant: &Variant) -> Self {
        let key = variant.item.key().clone();
        let object = variant.item.parse_object().expect("the planner limits the nesting depth");
        let options = variant.item.parse_sync_options().expect("written by this program");
        let mut entry_digests = BTreeMap::new();
        for (field, is_base64) in [("data", key.kind() == "Secret"), ("binaryData", true), ("stringData", false)] {
            for (name, value) in object[field].as_object().into_iter().flatten() {
                entry_digests.insert(name.clone(), hash_entry(value, is_base64, &options));
            }
        }
        Self { key, clusters: Vec::new(), entry_digests, wave: options.wave }
    }
}

/// Hashes the bytes that a pod reads, as far as the plan has them. SOPS ciphertext stays as it is when recipients change.
/// A generated value counts by its fingerprint, since its id can change while the value is kept.
fn hash_entry(value: &Value, is_base64: bool, options: &SyncOptions) -> Digest {
    let mut text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    if let Some(generated) = &options.generated
        && let Some(template) = Template::parse(&text)
    {
        let get_fingerprint = |id: &ValueId| generated.values.get(id).map_or("", |spec| &spec.fingerprint);
        let Ok(filled) = template.fill(&|id| Ok::<_, Infallible>(format!("\0{}\0", get_fingerprint(id))));
        text = filled;
    }
    let decoded = is_base64.then(|| STANDARD.decode(text.replace(['\r', '\n'], "")).ok()).flatten();
    Digest::hash_bytes(decoded.unwrap_or_else(|| text.into_bytes()))
}

/// The JSON Pointer to the pod template of `object`, if its App restarts it. That of a Job or Pod is immutable.
pub(super) fn find_restarted_template(object: &Object) -> Option<String> {
    if !object.app.as_ref()?.app.as_declared()?.restarts_on_config_change || object.key.is("batch", "Job") {
        return None;
    }
    let spec_pointer = object.find_pod_spec_pointer()?;
    spec_pointer.strip_suffix("/spec").filter(|pointer| !pointer.is_empty()).map(Into::into)
}

/// Annotates the pod template of `rendering` with the checksums of the entries of `configs` that it uses.
pub(super) fn add_checksums(object: &Object, configs: &[&ConfigVariant], rendering: &mut Rendering) {
    let Some(template_pointer) = find_restarted_template(object) else { return };
    let Some(spec) = rendering.value.pointer(&format!("{template_pointer}/spec")) else { return };
    let mut used_entries = BTreeMap::<&str, BTreeSet<_>>::new();
    let mut waves = BTreeMap::new();
    for reference in restart::list_config_references(spec, object.key.namespace()) {
        let Some(config) = configs.iter().find(|config| config.key == reference.key) else { continue };
        let annotation =
            if config.key.kind() == "Secret" { SECRET_CHECKSUM_ANNOTATION } else { CONFIG_CHECKSUM_ANNOTATION };
        let entries = config.entry_digests.iter().filter(|(name, _)| reference.entry.is_none_or(|used| used == *name));
        let entries = entries.map(|(name, digest)| [config.key.name().as_bytes(), name.as_bytes(), &digest.0]);
        used_entries.entry(annotation).or_default().extend(entries);
        waves.insert(&config.key, config.wave);
    }
    for (annotation, entries) in used_entries {
        let pointer = join_pointer(&format!("{template_pointer}/metadata/annotations"), annotation);
        let checksum = Digest::hash_parts(entries.into_iter().flatten());
        if let Err(error) = patch::set(&mut rendering.value, &pointer, checksum.to_string().into()) {
            rendering.problems.error(object.location.clone(), format!("cannot set {annotation}: {error}"));
        }
    }
    for (key, wave) in waves.iter().filter(|(_, wave)| **wave > rendering.sync_options.wave) {
        let message = format!("{key} is in the later wave {wave}, so {} restarts before it changes", object.key);
        rendering
            .problems
            .warn(object.location.clone(), message)
            .help("put it in the workload's wave, or an earlier one");
    }
    rendering.sync_options.restart_configs = waves.into_keys().cloned().collect();
}

/// Returns the Rollouts of the objects that none selects, and whose changes must be staged with a selected object's:
/// the ConfigMaps and Secrets of a workload that restarts, and the workloads that those restart.
pub(super) fn find_implied_rollouts(
    model: &Model,
    object_plans: &[Arc<ObjectPlan>],
    problems: &mut PendingDiagnostics,
) -> HashMap<ObjectKey, Arc<Rollout>> {
    let mut implied = HashMap::default();
    if model.rollouts().is_empty() {
        return implied;
    }
    let find_selecting = |key: &ObjectKey| {
        let mut declarations = model.find_objects(key).iter();
        declarations.find_map(|guarded| model.list_selecting_rollouts(&guarded.object).pop())
    };
    let workloads: Vec<_> = object_plans.iter().filter(|object_plan| !object_plan.restart_configs.is_empty()).collect();
    let mut workload_rollouts = BTreeMap::<&ObjectKey, Vec<_>>::new();
    for workload in &workloads {
        let rollout = find_selecting(&workload.resource.key);
        for key in &workload.restart_configs {
            workload_rollouts.entry(key).or_default().extend(rollout.clone());
        }
    }
    // A ConfigMap that workloads of several Rollouts use is not staged, so that it precedes all their restarts.
    for (key, rollouts) in workload_rollouts.into_iter().filter(|(key, _)| find_selecting(key).is_none()) {
        if let [first, others @ ..] = &rollouts[..]
            && others.iter().all(|other| Arc::ptr_eq(first, other))
        {
            implied.insert(key.clone(), first.clone());
        }
    }
    for workload in workloads {
        let object = &*workload.inputs.object;
        let mut own_rollout = find_selecting(&object.key);
        for key in &workload.restart_configs {
            let Some(rollout) = find_selecting(key).or_else(|| implied.get(key).cloned()) else { continue };
            let own = own_rollout.get_or_insert_with(|| {
                implied.insert(object.key.clone(), rollout.clone());
                rollout.clone()
            });
            if !Arc::ptr_eq(own, &rollout) {
                let message = format!(
                    "{} stages {key} and {} stages {}, which can therefore restart before the change arrives",
                    rollout.key(),
                    own.key(),
                    object.key
                );
                problems.warn(object.location.clone(), message).help("select both with one Rollout");
            }
        }
    }
    implied
}
