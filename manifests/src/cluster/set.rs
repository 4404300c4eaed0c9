//! Sets of clusters and values per cluster, at a bit or a byte each.

use std::hash::Hash;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::HashMap;

/// A cluster's index in its [`Fleet`](crate::Fleet), which is sorted by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterId(pub u16);

impl ClusterId {
    /// The id as an index into per-cluster slices.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A bit set of clusters. It grows as needed, and equality ignores its capacity.
#[derive(Clone, Debug, Default)]
pub struct ClusterSet(FixedBitSet);

impl ClusterSet {
    /// The empty set.
    pub const fn new() -> Self {
        Self(FixedBitSet::new())
    }

    /// The set of the first `count` clusters.
    pub(crate) fn from_count(count: usize) -> Self {
        let mut bits = FixedBitSet::with_capacity(count);
        bits.insert_range(..);
        Self(bits)
    }

    /// Whether `cluster` is a member.
    pub fn contains(&self, cluster: ClusterId) -> bool {
        self.0.contains(cluster.index())
    }

    /// Adds `cluster`.
    pub fn insert(&mut self, cluster: ClusterId) {
        if cluster.index() >= self.0.len() {
            self.0.grow((cluster.index() + 1).next_power_of_two());
        }
        self.0.insert(cluster.index());
    }

    /// Removes `cluster`, if it is a member.
    pub fn remove(&mut self, cluster: ClusterId) {
        if self.contains(cluster) {
            self.0.remove(cluster.index());
        }
    }

    /// The members, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = ClusterId> + '_ {
        self.0.ones().map(|index| ClusterId(index as u16))
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.count_ones(..)
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_clear()
    }

    /// Adds the members of `other`.
    pub fn union_with(&mut self, other: &Self) {
        self.0.union_with(&other.0);
    }

    /// Removes the members that are not in `other`.
    pub fn intersect_with(&mut self, other: &Self) {
        self.0.intersect_with(&other.0);
    }

    /// Removes the members of `other`.
    pub fn difference_with(&mut self, other: &Self) {
        self.0.difference_with(&other.0);
    }

    /// The clusters that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.intersect_with(other);
        both
    }

    /// The members that are not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.difference_with(other);
        rest
    }

    /// The clusters that are in any of `sets`.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::new();
        for set in sets {
            all.union_with(set);
        }
        all
    }
}

impl PartialEq for ClusterSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0) && other.0.is_subset(&self.0)
    }
}

impl Eq for ClusterSet {}

impl FromIterator<ClusterId> for ClusterSet {
    fn from_iter<I: IntoIterator<Item = ClusterId>>(clusters: I) -> Self {
        let mut set = Self::new();
        for cluster in clusters {
            set.insert(cluster);
        }
        set
    }
}

/// A map from clusters to a few distinct values, at one or two bytes per cluster.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PerCluster<T> {
    values: Vec<T>,
    value_indices: ValueIndices,
}

/// By cluster: zero for no value, else the value's index plus one.
#[derive(Clone, Debug, PartialEq)]
enum ValueIndices {
    U8(Box<[u8]>),
    U16(Box<[u16]>),
}

impl<T> PerCluster<T> {
    /// Calls `build_value` once for each distinct key.
    pub fn build<K: Hash + Eq + Copy>(
        keys: impl IntoIterator<Item = (ClusterId, K)>,
        mut build_value: impl FnMut(K) -> T,
    ) -> Self {
        let mut values = Vec::new();
        let mut indices = Vec::new();
        let mut index_by_key = HashMap::default();
        let mut last = None;
        for (cluster, key) in keys {
            let index = match last {
                Some((last_key, index)) if last_key == key => index,
                _ => *index_by_key.entry(key).or_insert_with(|| {
                    values.push(build_value(key));
                    values.len() as u16
                }),
            };
            last = Some((key, index));
            indices.resize(indices.len().max(cluster.index() + 1), 0);
            indices[cluster.index()] = index;
        }
        values.shrink_to_fit();
        let fits_in_byte = values.len() <= u8::MAX.into();
        Self {
            values,
            value_indices: if fits_in_byte {
                ValueIndices::U8(indices.iter().map(|&index| index as u8).collect())
            } else {
                ValueIndices::U16(indices.into())
            },
        }
    }

    /// Merges the values that have the same `key`.
    pub fn merge_equal<K: Hash + Eq>(self, key: impl Fn(&T) -> K) -> Self
    where
        T: Clone,
    {
        let mut first = HashMap::default();
        let merged: Vec<_> =
            self.values.iter().enumerate().map(|(index, value)| *first.entry(key(value)).or_insert(index)).collect();
        if first.len() == self.values.len() {
            return self;
        }
        Self::build(self.iter().filter_map(|(id, _)| Some((id, merged[self.get_value_index(id)?]))), |index| {
            self.values[index].clone()
        })
    }

    /// The distinct values, in the order that [`Self::get_value_index`] refers to.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The index in [`Self::values`] of the value for `cluster`, if it has one.
    pub fn get_value_index(&self, cluster: ClusterId) -> Option<usize> {
        match &self.value_indices {
            ValueIndices::U8(indices) => usize::from(*indices.get(cluster.index())?).checked_sub(1),
            ValueIndices::U16(indices) => usize::from(*indices.get(cluster.index())?).checked_sub(1),
        }
    }

    /// The value for `cluster`, if it has one.
    pub fn get(&self, cluster: ClusterId) -> Option<&T> {
        self.get_value_index(cluster).map(|index| &self.values[index])
    }

    /// Yields each cluster that has a value, in id order.
    pub fn iter(&self) -> impl Iterator<Item = (ClusterId, &T)> {
        let len = match &self.value_indices {
            ValueIndices::U8(indices) => indices.len(),
            ValueIndices::U16(indices) => indices.len(),
        };
        (0..len as u16).map(ClusterId).filter_map(|cluster| Some((cluster, self.get(cluster)?)))
    }
}

impl<T: Hash + Eq + Copy> FromIterator<(ClusterId, T)> for PerCluster<T> {
    fn from_iter<I: IntoIterator<Item = (ClusterId, T)>>(values: I) -> Self {
        Self::build(values, |value| value)
    }
}

/// Cluster names in one allocation, since a direct placement can list thousands for every object.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterNames(Arc<str>);

impl ClusterNames {
    /// Yields the names in insertion order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\0')
    }
}

impl<S: AsRef<str>> FromIterator<S> for ClusterNames {
    fn from_iter<I: IntoIterator<Item = S>>(names: I) -> Self {
        let mut joined = String::new();
        for name in names {
            joined.extend([&name.as_ref().replace('\0', "?"), "\0"]);
        }
        Self(joined.into())
    }
}
