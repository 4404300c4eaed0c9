//! Validates the object that each cluster gets: a custom resource against that cluster's CRD, and a built-in kind for
//! its required fields. Each variant of an object is validated once per variant of its CRD.

mod definitions;
mod mutators;

use muster_object::patch::is_within;
use rayon::prelude::*;
use serde_json::Value;

use super::{
    base::BasePlan,
    object_plan::ObjectPlan,
    render::{Classifier, Renderer},
    resource::Variant,
};
use crate::{
    ClusterSet, Severity,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    json,
    validation::{FieldViolation, RequestPhase, RequiredFields},
};
use definitions::{DefinitionIndex, PlacedDefinition};
use mutators::MutatorIndex;

/// With the value `"false"`, exempts an object from this validation.
const VALIDATE_ANNOTATION: &str = "muster.dev/validate";

/// Reports the fields of the objects in `plan` that an API server would reject.
pub(super) fn check_schemas(plan: &BasePlan, problems: &mut PendingDiagnostics) {
    let checker =
        SchemaChecker { plan, definitions: DefinitionIndex::new(plan, problems), mutators: MutatorIndex::new(plan) };
    let results: Vec<_> =
        plan.object_plans.par_iter().with_min_len(4).map(|object_plan| checker.check_object(object_plan)).collect();
    for result in &results {
        problems.extend(result);
    }
}

/// Pairs each variant of `object_plan` with the clusters that get it.
pub(super) fn list_placed_variants(object_plan: &ObjectPlan) -> impl Iterator<Item = (&Variant, ClusterSet)> {
    let resource = &object_plan.resource;
    let mut cluster_sets = vec![ClusterSet::new(); resource.variants().len()];
    if let [only] = &mut cluster_sets[..] {
        only.clone_from(&object_plan.selected);
    } else {
        for (id, index) in object_plan.selected.iter().filter_map(|id| Some((id, resource.variant_index(id)?))) {
            cluster_sets[index].insert(id);
        }
    }
    resource.variants().iter().zip(cluster_sets)
}

fn parse_variant(variant: &Variant) -> Value {
    json::parse(variant.item.json().get().as_bytes())
}

/// Drops those of `violations` that a Secret's value could avoid, and names the Secret where no string could.
fn reconcile_with_secret_values(variant: &Variant, violations: &mut Vec<FieldViolation>) {
    if violations.is_empty() {
        return;
    }
    let values = variant.item.parse_sync_options().unwrap_or_default().secret_values;
    let object = if values.is_empty() { return } else { parse_variant(variant) };
    violations.retain_mut(|violation| {
        let Some(field) = object.pointer(&violation.pointer) else { return true };
        let text = field.to_string();
        let Some((_, value)) = values.iter().find(|(alias, _)| text.contains(*alias)) else { return true };
        if violation.phase == RequestPhase::Decoding && field.is_string() {
            violation.help = Some(format!("it gets {value}, which only agents can read, and only as a string"));
        }
        violation.phase != RequestPhase::Validation
    });
}

/// What an object is validated against.
#[derive(Clone, Copy)]
enum Validator<'a> {
    BuiltIn,
    Custom(&'a PlacedDefinition<'a>),
}

impl Validator<'_> {
    fn find_violations(self, object_plan: &ObjectPlan, object: Value) -> Vec<FieldViolation> {
        if object["metadata"]["annotations"][VALIDATE_ANNOTATION] == "false" {
            return Vec::new();
        }
        match self {
            Self::BuiltIn => RequiredFields::find(json::get_string(&object, "/apiVersion"), &object_plan.resource.key)
                .map(|required_fields| required_fields.find_violations(object))
                .unwrap_or_default(),
            Self::Custom(placed) => placed.definition.find_violations(object),
        }
    }
}

/// A violation that some clusters' variants have.
struct PlacedViolation<'a> {
    violation: FieldViolation,
    validator: Validator<'a>,
    location: SourceLocation,
    clusters: ClusterSet,
}

struct SchemaChecker<'a> {
    plan: &'a BasePlan,
    definitions: DefinitionIndex<'a>,
    mutators: MutatorIndex<'a>,
}

impl SchemaChecker<'_> {
    fn check_object(&self, object_plan: &ObjectPlan) -> PendingDiagnostics {
        let object = &*object_plan.inputs.object;
        let mut problems = PendingDiagnostics::default();
        let definitions = self.definitions.find_definitions(&object.key);
        let has_required_fields = RequiredFields::find(&object.api_version, &object.key).is_some();
        if definitions.is_empty() && !has_required_fields {
            return problems;
        }
        let mut placed_violations = Vec::new();
        for (variant, clusters) in list_placed_variants(object_plan) {
            let custom =
                definitions.iter().map(|placed| (Validator::Custom(placed), clusters.intersection(&placed.clusters)));
            let built_in = has_required_fields.then(|| (Validator::BuiltIn, clusters.clone()));
            for (validator, clusters) in custom.chain(built_in).filter(|(_, clusters)| !clusters.is_empty()) {
                let mut violations = validator.find_violations(object_plan, parse_variant(variant));
                reconcile_with_secret_values(variant, &mut violations);
                if !violations.is_empty() {
                    placed_violations.extend(self.locate_violations(object_plan, validator, &violations, &clusters));
                }
            }
        }
        for placed in merge_clusters(placed_violations) {
            self.report_violation(object_plan, &placed, &mut problems);
        }
        object.attribute_problems(problems)
    }

    /// Locates each violation at the override that introduced it, or else at the field of the declared object.
    fn locate_violations<'v>(
        &self,
        object_plan: &ObjectPlan,
        validator: Validator<'v>,
        violations: &[FieldViolation],
        clusters: &ClusterSet,
    ) -> Vec<PlacedViolation<'v>> {
        let inputs = &object_plan.inputs;
        let renderer = Renderer { inputs, model: &self.plan.model };
        let mut placed_violations = Vec::new();
        for class in Classifier::new(inputs, &self.plan.model.fleet, clusters).finish() {
            let body = class.get_build_variant().unwrap_or(&inputs.object);
            let writes = renderer.render(inputs.object.parse_value(), &class).writes;
            let mut declared_violations = crate::HashSet::default();
            if !writes.is_empty() {
                declared_violations.extend(validator.find_violations(object_plan, body.parse_value()));
            }
            for violation in violations {
                let pointer = &violation.pointer;
                let write = (writes.iter())
                    .rfind(|write| is_within(pointer, &write.pointer) || is_within(&write.pointer, pointer))
                    .filter(|_| !declared_violations.contains(violation));
                placed_violations.push(PlacedViolation {
                    violation: violation.clone(),
                    validator,
                    location: write.map_or_else(|| body.location.join(pointer), |write| write.location.clone()),
                    clusters: class.clusters.clone(),
                });
            }
        }
        placed_violations
    }

    /// Reports an error, or a warning for the clusters on which the request can still succeed.
    fn report_violation(&self, object_plan: &ObjectPlan, placed: &PlacedViolation, problems: &mut PendingDiagnostics) {
        let PlacedViolation { violation, validator, location, clusters } = placed;
        let mut add_problem = |severity, clusters: &ClusterSet, help: Option<String>| {
            if clusters.is_empty() {
                return;
            }
            let mut message = violation.message.clone();
            if *clusters != object_plan.selected {
                message += &format!(" (on {})", self.plan.model.fleet.format_names(clusters));
            }
            let problem = problems.add(severity, location.clone(), message);
            if let Some(help) = help {
                problem.help(help);
            }
        };
        let key = &object_plan.resource.key;
        let definition =
            if let Validator::Custom(placed) = validator { Some(&placed.object_plan.resource) } else { None };
        let mut unmutated_clusters = clusters.clone();
        if violation.phase == RequestPhase::Validation {
            let plural = definition.and_then(|definition| definition.key.name().split('.').next());
            for mutator in self.mutators.find_mutators(key, plural) {
                let help = format!("an API server rejects the object unless {} corrects this", mutator.key);
                add_problem(Severity::Warning, &unmutated_clusters.intersection(&mutator.clusters), Some(help));
                unmutated_clusters.difference_with(&mutator.clusters);
            }
        }
        let severity = if violation.phase == RequestPhase::Pruning { Severity::Warning } else { Severity::Error };
        let help = violation.help.clone().or_else(|| Some(format!("its CRD is at {}", definition?.origin)));
        add_problem(severity, &unmutated_clusters, help);
    }
}

/// Merges the violations that differ only in their clusters.
fn merge_clusters(placed_violations: Vec<PlacedViolation<'_>>) -> Vec<PlacedViolation<'_>> {
    let mut merged: Vec<PlacedViolation> = Vec::new();
    let mut index_by_key = crate::HashMap::default();
    for placed in placed_violations {
        let location = &placed.location;
        let key = (
            placed.violation.clone(),
            std::sync::Arc::as_ptr(&location.document),
            location.pointer().map(str::to_owned),
        );
        let index = *index_by_key.entry(key).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(earlier) => earlier.clusters.union_with(&placed.clusters),
            None => merged.push(placed),
        }
    }
    merged
}
