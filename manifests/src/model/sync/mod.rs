//! How the objects of a child App are applied, repaired, awaited and removed.

mod annotations;
mod selector;

use std::borrow::Cow;

use annotations::find_removal_marker;
pub(crate) use annotations::{AnnotationSets, ArgoDefaults, describe_unknown_argo_option};
use muster_object::{
    ObjectKey, SyncOptions,
    health::HealthExpressions,
    hooks::is_shareable,
    ignore_rule::IgnoreRule,
    kinds,
    prune::{RemovalAction, RemovalRules},
    sync_options::{AwaitedState, DriftMode, PrunePolicy, ReplacePolicy},
};
pub(crate) use selector::{NamePattern, ObjectSelector};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Object, app::AppMembership};
use crate::{BuildTool, ClusterSet, InterpretedTool, InterpretedTools, diagnostics::PendingDiagnostics};

/// The rules of a child App's document for its objects. The default changes no sync option.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SyncRules {
    /// The annotations by which an object overrides these rules.
    pub annotations: AnnotationSets,
    pub removal: RemovalRules,
    /// The `propagationPolicy` of a deletion.
    pub propagation_policy: Option<PropagationPolicy>,
    /// No object is created or changed.
    pub is_suspended: bool,
    /// Whether it is also suspended while its parent is, as a document that fixes its own content is.
    pub inherits_suspension: bool,
    pub replace: ReplacePolicy,
    pub drift_mode: DriftMode,
    /// Each rule applies to the objects that its selector matches.
    pub ignore: Vec<(ObjectSelector, IgnoreRule)>,
    pub awaited_objects: AwaitedObjects,
    /// For the awaited objects. The first that matches applies.
    pub health_rules: Vec<HealthRule>,
    pub chart_crds: ChartCrdPolicy,
}

/// What happens to the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum PropagationPolicy {
    Background,
    Foreground,
    Orphan,
}

impl PropagationPolicy {
    /// Parses a `name` in lower case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "background" => Some(Self::Background),
            "foreground" => Some(Self::Foreground),
            "orphan" => Some(Self::Orphan),
            _ => None,
        }
    }
}

/// The objects for which dependants wait beyond their being applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum AwaitedObjects {
    /// Every object, until it is healthy.
    #[default]
    AllHealthy,
    /// Every object, by [`find_standard_state`].
    All,
    /// Like `All`, but without Jobs.
    AllButJobs,
    /// These objects, by [`find_standard_state`].
    Only(Vec<ObjectKey>),
}

/// The health expressions for one kind, or for all kinds of a group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HealthRule {
    pub group: String,
    pub kind: Option<String>,
    pub expressions: HealthExpressions,
}

/// What happens to the CRDs in a chart's `crds/`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ChartCrdPolicy {
    /// They are like any other object.
    #[default]
    Ordinary,
    /// They are created if missing, and neither updated nor deleted.
    Create,
    /// They are created and updated, but not deleted.
    Update,
}

impl SyncRules {
    /// Returns the rules of an App that interprets `tools`, for the objects of its own output.
    fn for_root(tools: InterpretedTools) -> Self {
        let annotations = AnnotationSets {
            flux_kustomization: tools.contains(InterpretedTool::Flux),
            flux_helm_release: false,
            argo_cd: tools.contains(InterpretedTool::ArgoCd).then(ArgoDefaults::default),
        };
        Self { annotations, ..Self::default() }
    }

    /// Stops all writes, and preserves the objects that leave the App or with it.
    pub fn suspend(&mut self) {
        self.stop_writes();
        self.removal.actions.on_app_removal = RemovalAction::Orphan;
    }

    fn stop_writes(&mut self) {
        self.is_suspended = true;
        self.removal.actions.on_drop = self.removal.actions.on_drop.max(RemovalAction::Hold);
    }

    /// Adds what follows from the App's document being an object of the App `parent_id`, which has `parent_rules` unless
    /// it is a root.
    pub fn inherit(&mut self, parent_id: &str, parent_rules: Option<&Self>, document: &Value) {
        let on_app_removal = &mut self.removal.actions.on_app_removal;
        *on_app_removal = find_removal_marker(document).max(*on_app_removal);
        let Some(parent_rules) = parent_rules else { return };
        if parent_rules.is_suspended && self.inherits_suspension {
            self.stop_writes();
        }
        let RemovalRules { actions, ancestors, .. } = &parent_rules.removal;
        if *actions != Default::default() || !ancestors.is_empty() {
            // An App that manages its own document is its own ancestor.
            let earlier = ancestors.iter().take_while(|(id, _)| id != parent_id).cloned();
            self.removal.ancestors = [(parent_id.to_owned(), *actions)].into_iter().chain(earlier).collect();
        }
    }

    /// Sets the `options` of `object`, whose rendered manifest is `value`. Call it before applying policies and muster's
    /// own annotations, which take precedence.
    pub fn apply(&self, object: &Object, value: &Value, options: &mut SyncOptions, problems: &mut PendingDiagnostics) {
        let key = &object.key;
        options.removes_tracking = self.annotations != AnnotationSets::default();
        options.removal = self.removal.clone();
        options.suspended |= self.is_suspended;
        options.replace = self.replace;
        options.drift.mode = self.drift_mode;
        if let Some(policy) = &self.propagation_policy {
            options.delete_options.get_or_insert_with(|| json!({"propagationPolicy": policy}));
        }
        let matching = self.ignore.iter().filter(|(selector, _)| selector.matches(key, value));
        options.ignore_rules = matching.map(|(_, rule)| rule.clone()).collect();
        self.apply_health_rules(key, options);
        if self.chart_crds != ChartCrdPolicy::Ordinary
            && is_crd(key)
            && BuildTool::Helm.is_crds_part(object.location.path())
        {
            options.prune = PrunePolicy::Keep;
            options.create_only = self.chart_crds == ChartCrdPolicy::Create;
        }
        self.annotations.apply(object, value, options, problems);
    }

    fn apply_health_rules(&self, key: &ObjectKey, options: &mut SyncOptions) {
        let is_awaited = match &self.awaited_objects {
            AwaitedObjects::AllHealthy => return,
            AwaitedObjects::All => true,
            AwaitedObjects::AllButJobs => !key.is("batch", "Job"),
            // A health check of a cluster-scoped object may name a namespace.
            AwaitedObjects::Only(keys) => keys.iter().any(|awaited| {
                awaited.is(key.group(), key.kind())
                    && awaited.name() == key.name()
                    && (key.namespace().is_empty() || awaited.namespace() == key.namespace())
            }),
        };
        let is_match =
            |rule: &&HealthRule| rule.group == key.group() && rule.kind.as_ref().is_none_or(|kind| kind == key.kind());
        let rule = self.health_rules.iter().find(is_match).filter(|_| is_awaited);
        options.health_expressions = rule.map(|rule| Box::new(rule.expressions.clone()));
        options.dependants_await = match rule {
            _ if self.is_suspended => AwaitedState::Present,
            Some(_) => AwaitedState::Healthy,
            // A dependant may have instances of a CRD, which must be established first.
            None if is_awaited || is_shareable(key) => find_standard_state(key),
            None => AwaitedState::Applied,
        };
    }
}

impl AppMembership {
    /// Returns the rules of the first spec of a child App, or those of an App with `interpret`.
    pub fn get_first_sync_rules(&self) -> Option<Cow<'_, SyncRules>> {
        match self.app.as_declared().map(|declared| declared.template.build.interpreted_tools) {
            Some(tools) => (!tools.is_empty()).then(|| Cow::Owned(SyncRules::for_root(tools))),
            None => self.specs.first().map(|(spec, _)| Cow::Borrowed(&spec.sync)),
        }
    }

    /// Returns the distinct rules that differ from the first spec's, each with its clusters.
    pub fn group_other_sync_rules(&self) -> Vec<(&SyncRules, ClusterSet)> {
        let mut groups = Vec::<(&SyncRules, ClusterSet)>::new();
        for (spec, clusters) in self.specs.iter().skip(1).filter(|(spec, _)| spec.sync != self.specs[0].0.sync) {
            match groups.iter_mut().find(|(rules, _)| **rules == spec.sync) {
                Some((_, known_clusters)) => known_clusters.union_with(clusters),
                None => groups.push((&spec.sync, clusters.clone())),
            }
        }
        groups
    }
}

/// Returns the state in which kstatus, the convention of Kubernetes' own tools, calls the object `key` current. It asks
/// for less than health: an Ingress needs no address, so its controller may be a dependant.
fn find_standard_state(key: &ObjectKey) -> AwaitedState {
    match kinds::find_by_key(key) {
        None => AwaitedState::ConditionsMet,
        Some(kind) if kind.pod_spec.is_some() || is_crd(key) || key.is("", "PersistentVolumeClaim") => {
            AwaitedState::Healthy
        }
        Some(_) => AwaitedState::Applied,
    }
}

fn is_crd(key: &ObjectKey) -> bool {
    key.is("apiextensions.k8s.io", "CustomResourceDefinition")
}
