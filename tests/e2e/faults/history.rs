//! The repository of a fault run: random commits, and the expectations that follow from them.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    MEMBERS,
    invariants::Expectations,
    objects::{create_manifest, create_policy, create_weighted_split, holds_data},
    rng::Rng,
};
use crate::{agent::objects::ManifestBuilder, support::Fleet};

/// The member indexes of each placement, indexed by the value of the label `on`.
const PLACEMENTS: [&[usize]; 3] = [&[0], &[1], &[0, 1]];
const EVERYWHERE: usize = 2;
/// The target number of objects in the repository.
const TARGET_OBJECT_COUNT: usize = 24;

#[derive(Default)]
pub struct History {
    pub commit_count: u32,
    /// Each object in Git, with its index in [`PLACEMENTS`]. A name's prefix selects the kind, and no name is reused.
    pub objects: BTreeMap<String, usize>,
    pub expectations: [Expectations; MEMBERS.len()],
}

impl History {
    /// Writes the policies, with new random weights for the replicas.
    pub fn write_policies(fleet: &Fleet, rng: &mut Rng) {
        for (placement_index, members) in PLACEMENTS.iter().enumerate() {
            let clusters: Vec<_> = members.iter().map(|member| MEMBERS[*member]).collect();
            let split = create_weighted_split(clusters.iter().map(|name| (*name, 1 + rng.next_below(4))));
            let placement = json!({"clusterAffinity": {"clusterNames": clusters}, "replicaScheduling": split});
            let policy = create_policy(&placement_index.to_string(), &["map", "secret", "claim", "web"], placement);
            fleet.write_file(&format!("on-{placement_index}.json"), policy.to_string());
        }
    }

    /// Adds, changes, moves and removes objects in the work tree, for one commit.
    pub fn change_randomly(&mut self, fleet: &Fleet, rng: &mut Rng) {
        self.commit_count += 1;
        let mut names: Vec<_> = self.objects.keys().cloned().collect();
        let should_remove = rng.next_below(8) + TARGET_OBJECT_COUNT < names.len() + 4;
        for index in 0..names.len().min(3) {
            let name = names.swap_remove(rng.next_below(names.len()));
            if index == 0 && should_remove {
                self.remove_object(fleet, &name);
            } else {
                let should_move = !holds_data(&name) && rng.next_below(4) == 0;
                self.write_object(
                    fleet,
                    &name,
                    if should_move { rng.next_below(PLACEMENTS.len()) } else { self.objects[&name] },
                );
            }
        }
        for _ in 0..if self.objects.len() < TARGET_OBJECT_COUNT / 2 { 3 } else { 1 } {
            let kind = rng.choose_weighted([("map", 4), ("web", 4), ("secret", 2), ("claim", 2), ("space", 1)]);
            let name = format!("{kind}-{}", self.commit_count);
            let placement_index = rng.next_below(PLACEMENTS.len());
            if !self.objects.contains_key(&name) {
                self.write_object(fleet, &name, if kind == "space" { EVERYWHERE } else { placement_index });
            }
        }
        if rng.next_below(6) == 0 {
            Self::write_policies(fleet, rng);
        }
    }

    /// As one commit, writes new content for `names` and places them on every member.
    pub fn write_everywhere(&mut self, fleet: &Fleet, names: &[impl AsRef<str>]) {
        self.commit_count += 1;
        for name in names {
            self.write_object(fleet, name.as_ref(), EVERYWHERE);
        }
    }

    /// As one commit, removes every object. On a member with ten or more objects, each removal must be held.
    pub fn remove_everything(&mut self, fleet: &Fleet) {
        self.commit_count += 1;
        for (name, placement_index) in self.objects.clone() {
            for member in PLACEMENTS[placement_index] {
                self.expectations[*member].held.insert(name.clone());
            }
            self.remove_object(fleet, &name);
        }
    }

    fn write_object(&mut self, fleet: &Fleet, name: &str, placement_index: usize) {
        self.record_removal(name, PLACEMENTS[placement_index]);
        self.objects.insert(name.into(), placement_index);
        for member in PLACEMENTS[placement_index] {
            let expectations = &mut self.expectations[*member];
            expectations.placed.insert((name.into(), self.commit_count));
            if holds_data(name) {
                expectations.held.insert(name.into());
            }
        }
        let object = create_manifest(name, self.commit_count)
            .with_patch(json!({"metadata": {"labels": {"on": placement_index.to_string()}}}));
        fleet.write_file(&format!("{name}.json"), object.to_string());
    }

    fn remove_object(&mut self, fleet: &Fleet, name: &str) {
        self.record_removal(name, &[]);
        fleet.remove_file(&format!("{name}.json"));
    }

    fn record_removal(&mut self, name: &str, retained_members: &[usize]) {
        let previous_members = self.objects.remove(name).map_or(&[][..], |placement_index| PLACEMENTS[placement_index]);
        for member in previous_members.iter().filter(|member| !retained_members.contains(member)) {
            self.expectations[*member].removed.insert(name.into(), self.commit_count);
        }
    }
}
