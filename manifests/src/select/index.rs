//! Finds the policies that may select an object without testing every policy.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;

use super::{PolicyScope, ResourceSelector, Subject};
use crate::HashMap;

pub(crate) trait HasScope {
    fn scope(&self) -> &PolicyScope;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LabelState {
    Final,
    /// An override may still change the labels, so no label selector can be ruled out.
    MayChange,
}

#[derive(Clone, Copy, Hash)]
enum IndexTerm<'a> {
    Any,
    Name(&'a str),
    Label(&'a str, &'a str),
    SomeLabel,
}

/// Indexes each selector by the hash of its namespace, its kind and its most selective term.
pub(crate) struct PolicyIndex<T> {
    policies: Vec<Arc<T>>,
    buckets: HashMap<u64, Vec<u32>>,
    /// The combinations of (any namespace, any kind) that some selector has. The others need no lookup.
    patterns: Vec<(bool, bool)>,
}

impl<T> Default for PolicyIndex<T> {
    fn default() -> Self {
        Self { policies: Vec::new(), buckets: HashMap::default(), patterns: Vec::new() }
    }
}

fn hash_bucket(namespace: &str, kind: &str, handle: IndexTerm) -> u64 {
    FixedState::default().hash_one((namespace, kind, handle))
}

impl<T: HasScope> PolicyIndex<T> {
    /// Indexes `policy` under each of its selectors. A policy without selectors matches every object in its scope.
    pub fn insert(&mut self, policy: &Arc<T>) {
        let scope = policy.scope();
        let everything = [ResourceSelector::default()];
        for selector in if scope.selectors.is_empty() { &everything[..] } else { &scope.selectors } {
            let namespace = if scope.namespace.is_empty() { &selector.namespace } else { &scope.namespace };
            let pattern = (namespace.is_empty(), selector.kind.is_empty());
            if !self.patterns.contains(&pattern) {
                self.patterns.push(pattern);
            }
            let terms: &[IndexTerm] =
                match selector.label_selector.as_ref().and_then(|labels| labels.match_labels.first_key_value()) {
                    _ if !selector.name.is_empty() => &[IndexTerm::Name(&selector.name)],
                    Some((key, value)) => &[IndexTerm::Label(key, value), IndexTerm::SomeLabel],
                    None => &[IndexTerm::Any],
                };
            for handle in terms {
                self.buckets
                    .entry(hash_bucket(namespace, &selector.kind, *handle))
                    .or_default()
                    .push(self.policies.len() as u32);
            }
        }
        self.policies.push(policy.clone());
    }

    /// Every policy, in insertion order.
    pub fn all(&self) -> &[Arc<T>] {
        &self.policies
    }

    /// Returns the policies that select `subject`, in insertion order. If `labels` may change, a superset.
    pub fn find(&self, subject: Subject, labels: LabelState) -> Vec<Arc<T>> {
        let mut indices = Vec::new();
        for &(any_namespace, any_kind) in &self.patterns {
            let namespace = if any_namespace { "" } else { subject.namespace };
            let kind = if any_kind { "" } else { subject.kind };
            let mut look_up = |term| {
                indices.extend(self.buckets.get(&hash_bucket(namespace, kind, term)).into_iter().flatten().copied())
            };
            look_up(IndexTerm::Any);
            look_up(IndexTerm::Name(subject.name));
            match labels {
                LabelState::Final => {
                    for (key, value) in subject.labels {
                        look_up(IndexTerm::Label(key, value));
                    }
                }
                LabelState::MayChange => look_up(IndexTerm::SomeLabel),
            }
        }
        indices.sort_unstable();
        indices.dedup();
        let policies = indices.into_iter().map(|index: u32| &self.policies[index as usize]);
        policies
            .filter(|policy| policy.scope().covers_app(subject.app))
            .filter(|policy| labels == LabelState::MayChange || policy.scope().rank(subject).is_some())
            .cloned()
            .collect()
    }
}
