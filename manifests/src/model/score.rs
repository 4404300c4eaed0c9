//! `weighBy` and `fillBy`: a CEL expression over one cluster.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use muster_object::capacity::{Capacity, Resources};
use muster_object::expression::{self, Expression};
use serde_json::{Value, json};

use crate::{Cluster, Fleet};

/// By cluster id: the score, `None` if it needs a capacity that is unknown, or the evaluation error.
pub(crate) type Scores = Arc<[Result<Option<f64>, ScoreError>]>;

/// Why a cluster has no score.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScoreError {
    #[error(transparent)]
    Expression(#[from] expression::Error),
    #[error("a weight cannot be negative")]
    NegativeWeight,
}

/// A compiled `weighBy` or `fillBy` expression.
pub(crate) struct Score {
    expression: Expression,
    pub source: String,
    pub is_fill_order: bool,
    pub reads_capacity: bool,
    /// The scores for the last fleet, cached because every workload of a Split has the same scores.
    cache: Mutex<(Weak<Fleet>, Scores)>,
}

impl Score {
    /// `expression` is compiled from `source`. With `is_fill_order`, scores order clusters instead of weighting them.
    pub fn new(expression: Expression, source: String, is_fill_order: bool) -> Self {
        let compact: String = source.chars().filter(|c| c.is_alphanumeric() || *c == '_').collect();
        let reads_capacity = compact.contains("clusterfree") || compact.contains("clustercapacity");
        Self { expression, source, is_fill_order, reads_capacity, cache: Mutex::default() }
    }

    /// The field of the Split that contains the expression.
    pub fn get_field_name(&self) -> &'static str {
        if self.is_fill_order { "fillBy" } else { "weighBy" }
    }

    /// Each cluster's score, from the capacity that Git declares.
    pub fn get_declared_scores(&self, fleet: &Arc<Fleet>) -> Scores {
        let mut cached = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if !cached.0.ptr_eq(&Arc::downgrade(fleet)) {
            *cached = (
                Arc::downgrade(fleet),
                fleet.clusters().iter().map(|cluster| self.evaluate(cluster, cluster.capacity.as_ref())).collect(),
            );
        }
        cached.1.clone()
    }

    /// Returns the score of `cluster`, or `None` if the expression reads a `capacity` that is unknown.
    pub fn evaluate(&self, cluster: &Cluster, capacity: Option<&Capacity>) -> Result<Option<f64>, ScoreError> {
        let mut variable = json!({
            "name": cluster.name,
            "labels": cluster.labels,
            "provider": cluster.provider.as_deref().unwrap_or_default(),
            "region": cluster.region.as_deref().unwrap_or_default(),
            "zones": cluster.zones,
            "intermittent": cluster.intermittent,
            "latencyMs": cluster.latency_ms,
        });
        if let Some(cost) = cluster.cost {
            variable["cost"] = cost.into();
        }
        match capacity {
            Some(capacity) => {
                variable["free"] = to_cel_amounts(capacity.sum_free());
                variable["capacity"] = to_cel_amounts(capacity.sum_allocatable());
            }
            None if self.reads_capacity => return Ok(None),
            None => {}
        }
        match self.expression.evaluate_number("cluster", &variable)? {
            score if score < 0.0 && !self.is_fill_order => Err(ScoreError::NegativeWeight),
            score => Ok(Some(score)),
        }
    }
}

/// CPU in cores, and other resources in their own units. Resources without a declared limit are omitted.
fn to_cel_amounts(resources: Resources) -> Value {
    let limited = resources.into_iter().filter(|(_, amount)| *amount != u64::MAX);
    limited.map(|(name, amount)| (name.clone(), amount as f64 / if name == "cpu" { 1000.0 } else { 1.0 })).collect()
}
