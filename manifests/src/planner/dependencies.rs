//! Resolves and validates `dependsOn`. An invalid entry is an error of the App that has it, and of no other.

use std::{collections::VecDeque, sync::Arc};

use muster_object::{graph, hooks::is_shareable};

use super::apps::AppCandidate;
use crate::{
    ClusterSet, Fleet, HashMap, LoadedModel,
    app::{App, DependencyGraph, DependencyNode, OutputCache},
    diagnostics::{PendingDiagnostic, PendingDiagnostics, location::SourceLocation},
    model::Model,
};

/// How many errors of one kind get a suggestion or a printed cycle, each of which searches all Apps.
const MAX_DETAILED_ERRORS: usize = 20;

/// An App that another waits for.
#[derive(Clone)]
pub(super) struct Dependency {
    /// As in `dependsOn`.
    pub name: String,
    /// The entry that names it. `None` if it only follows from another entry or from the App's ancestors, and so is
    /// left out where it would be an error.
    pub location: Option<SourceLocation>,
    /// The clusters that must get it, if not all of the dependant's.
    pub clusters: Option<ClusterSet>,
}

impl App {
    /// The entries of its `dependsOn`. Empty for a child App.
    pub(super) fn list_declared_dependencies(&self) -> Vec<Dependency> {
        let names = self.as_declared().into_iter().flat_map(|declared| &declared.depends_on).enumerate();
        let to_dependency = |(position, name): (usize, &String)| Dependency {
            name: name.clone(),
            location: Some(self.meta.location.join(format!("spec/dependsOn/{position}"))),
            clusters: None,
        };
        names.map(to_dependency).collect()
    }
}

impl AppCandidate {
    /// Whether no cluster gets this commit's build, so that a further error changes nothing.
    pub(super) fn has_fallen_back(&self) -> bool {
        self.last_good.as_ref().is_some_and(|last_good| !last_good.is_partial)
    }

    fn find_tenant(&self) -> Option<&str> {
        let tenants = self.guardrails.iter().filter(|guardrail| guardrail.is_tenant());
        Some(tenants.min_by_key(|&guardrail| guardrail.rank_tenant())?.meta.key.name())
    }
}

/// The `dependsOn` of all Apps, each of which is identified by its index among the candidates.
pub(super) struct Resolution<'a> {
    /// Sorted by name.
    candidates: &'a [AppCandidate],
    fleet: &'a Arc<Fleet>,
    /// The dependencies of each App, without unknown names and, once they are reported, without cycles.
    edges: Vec<Vec<usize>>,
    /// The position in `dependsOn` of each edge.
    positions: HashMap<(usize, usize), usize>,
    /// The result of `spec.clusters`, for the Apps that have or are a dependency.
    selections: HashMap<usize, ClusterSet>,
    order: Vec<usize>,
    pub problems: PendingDiagnostics,
}

impl<'a> Resolution<'a> {
    /// A cycle is an error of the Apps that close it: those with an edge that `previous` lacks.
    pub fn new(candidates: &'a [AppCandidate], fleet: &'a Arc<Fleet>, previous: Option<&LoadedModel>) -> Self {
        let mut resolution = Self {
            candidates,
            fleet,
            edges: vec![Vec::new(); candidates.len()],
            positions: HashMap::default(),
            selections: HashMap::default(),
            order: Vec::new(),
            problems: PendingDiagnostics::default(),
        };
        resolution.resolve_names();
        if !resolution.selections.is_empty() {
            resolution.check_clusters();
            resolution.check_cycles(previous);
            resolution.order = graph::sort_acyclic(&mut resolution.edges);
        }
        resolution
    }

    fn get_name(&self, index: usize) -> &'a str {
        &self.candidates[index].app.id
    }

    /// The entry that gives the edge from the App `index` to the App `target`.
    fn get_dependency(&self, index: usize, target: usize) -> &'a Dependency {
        &self.candidates[index].dependencies[self.positions[&(index, target)]]
    }

    /// Reports `message` at entry `position` of the App `index`, unless that App has fallen back.
    fn add_error(&mut self, index: usize, position: usize, message: &str) -> Option<&mut PendingDiagnostic> {
        let candidate = Some(&self.candidates[index]).filter(|candidate| !candidate.has_fallen_back())?;
        let meta = &candidate.app.meta;
        let location = candidate.dependencies[position].location.clone()?;
        Some(self.problems.error(location, format!("{}: {message}", meta.key)).attribute_to_apps([&candidate.app.id]))
    }

    /// Returns the App that `name` means in the `dependsOn` of the App `index`.
    fn find_app(&self, index: usize, name: &str) -> Option<usize> {
        let find_id = |id: &str| self.candidates.binary_search_by(|candidate| (*candidate.app.id).cmp(id)).ok();
        let namespace = self.get_name(index).split_once('/').map(|(namespace, _)| namespace);
        let neighbour = namespace.and_then(|namespace| {
            // A tenant cannot redirect a name by declaring an App in another's namespace.
            find_id(&format!("{namespace}/{name}")).filter(|&found| {
                self.candidates[found].find_tenant() == self.candidates[index].find_tenant()
                    || self.candidates[found].guardrails.iter().all(|guardrail| guardrail.allows_namespace(namespace))
            })
        });
        neighbour.or_else(|| find_id(name))
    }

    fn resolve_names(&mut self) {
        let (candidates, fleet) = (self.candidates, self.fleet);
        let mut unknown_count = 0;
        for (index, candidate) in candidates.iter().enumerate() {
            for (position, Dependency { name, .. }) in candidate.dependencies.iter().enumerate() {
                let target = self.find_app(index, name);
                for app in target.into_iter().chain([index]) {
                    self.selections.entry(app).or_insert_with(|| candidates[app].app.select_clusters(fleet));
                }
                match target {
                    Some(target) if target == index => _ = self.add_error(index, position, "it depends on itself"),
                    Some(target) => {
                        if *self.positions.entry((index, target)).or_insert(position) == position {
                            self.edges[index].push(target);
                        }
                    }
                    None => {
                        unknown_count += 1;
                        let is_detailed = unknown_count <= MAX_DETAILED_ERRORS;
                        let suggestion = if is_detailed { self.suggest_name(index, name) } else { None };
                        let message = format!("it depends on App `{name}`, which is not declared");
                        if let Some((error, suggestion)) = self.add_error(index, position, &message).zip(suggestion) {
                            error.help(format!("did you mean `{suggestion}`?"));
                        }
                    }
                }
            }
            self.edges[index].sort_unstable();
        }
    }

    /// Returns the App whose name, with or without its namespace, is most like `name`. No other tenant's is suggested.
    fn suggest_name(&self, index: usize, name: &str) -> Option<&'a str> {
        fn strip_namespace(id: &str) -> &str {
            id.rsplit('/').next().unwrap_or(id)
        }
        let own = &self.candidates[index];
        let is_visible = |other: &&AppCandidate| {
            let tenants = own.find_tenant().zip(other.find_tenant());
            other.app.id != own.app.id && tenants.is_none_or(|(own, other)| own == other)
        };
        let ids: Vec<_> = self.candidates.iter().filter(is_visible).map(|other| &*other.app.id).collect();
        let find_short = |short: &str| ids.iter().copied().find(|id| strip_namespace(id) == short);
        find_short(strip_namespace(name))
            .or_else(|| crate::find_nearest(name, ids.iter().copied()))
            .or_else(|| find_short(crate::find_nearest(name, ids.iter().map(|id| strip_namespace(id)))?))
    }

    fn check_clusters(&mut self) {
        for index in 0..self.edges.len() {
            for target in self.edges[index].clone() {
                let dependency = self.get_dependency(index, target);
                let required = dependency.clusters.as_ref().unwrap_or(&self.selections[&index]);
                let missing = required.difference(&self.selections[&target]);
                if missing.is_empty() || dependency.location.is_none() {
                    continue;
                }
                let (name, clusters) = (self.get_name(target), self.fleet.format_names(&missing));
                let subject = if missing.len() == 1 { "cluster" } else { "clusters" };
                let verb = if missing.len() == 1 { "does" } else { "do" };
                let message = format!("it depends on App {name}, which {subject} {clusters} {verb} not get");
                if let Some(error) = self.add_error(index, self.positions[&(index, target)], &message)
                    && dependency.clusters.is_none()
                {
                    error.help(format!("narrow this App's `spec.clusters`, or widen that of App {name}"));
                }
            }
        }
    }

    fn check_cycles(&mut self, previous: Option<&LoadedModel>) {
        let components = graph::find_components(&self.edges);
        // The other Apps of its cycle keep their order.
        for index in 0..self.edges.len() {
            let mut targets = std::mem::take(&mut self.edges[index]);
            let is_required = |target| {
                !self.candidates[index].has_fallen_back() && self.get_dependency(index, target).location.is_some()
            };
            targets.retain(|&target| components[target] != components[index] || is_required(target));
            self.edges[index] = targets;
        }
        let components = graph::find_components(&self.edges);
        let mut cycle_count = 0;
        for index in 0..self.edges.len() {
            let closes_cycle = |&target: &usize| {
                components[target] == components[index]
                    && previous
                        .is_none_or(|model| !model.dependencies.has_edge(self.get_name(index), self.get_name(target)))
            };
            let Some(target) = self.edges[index].iter().copied().find(closes_cycle) else { continue };
            cycle_count += 1;
            let path = if cycle_count <= MAX_DETAILED_ERRORS {
                self.find_path(target, index)
            } else {
                vec![self.get_name(target), "…", self.get_name(index)]
            };
            let message = format!("`dependsOn` forms a cycle: {} -> {}", self.get_name(index), path.join(" -> "));
            self.add_error(index, self.positions[&(index, target)], &message);
        }
    }

    /// Returns the names on a shortest path from `start` to `end`, both included.
    fn find_path(&self, start: usize, end: usize) -> Vec<&'a str> {
        let mut parents = HashMap::default();
        let mut queue = VecDeque::from([start]);
        while let Some(index) = queue.pop_front() {
            for &target in &self.edges[index] {
                if target != start && *parents.entry(target).or_insert(index) == index {
                    queue.push_back(target);
                }
            }
        }
        let path = std::iter::successors(Some(end), |index| parents.get(index).copied());
        let mut names: Vec<_> = path.map(|index| self.get_name(index)).collect();
        names.reverse();
        names
    }

    /// Returns the valid dependencies. `model` has the objects of the Apps.
    pub fn into_graph(mut self, model: &Model) -> DependencyGraph {
        let mut members: Vec<_> = std::mem::take(&mut self.selections).into_iter().collect();
        members.sort_by_key(|(index, _)| *index);
        let node_indices: HashMap<_, _> = members.iter().enumerate().map(|(node, (index, _))| (*index, node)).collect();
        let to_node_indices =
            |indices: &[usize]| indices.iter().filter_map(|index| node_indices.get(index).copied()).collect();
        let dependants = graph::reverse_edges(&self.edges);
        let build_node = |(index, mut clusters): (usize, ClusterSet)| {
            let candidate = &self.candidates[index];
            if let Some(output) = candidate.last_good.as_ref().and_then(|last_good| last_good.output.as_ref()) {
                clusters.union_with(&output.list_clusters(&model.fleet));
            }
            DependencyNode {
                name: candidate.app.id.clone(),
                is_dependant: !candidate.dependencies.is_empty(),
                dependencies: to_node_indices(&self.edges[index]),
                dependants: to_node_indices(&dependants[index]),
                tenant: candidate.find_tenant().map(String::from),
                clusters,
                shared_objects: Vec::new(),
            }
        };
        let mut graph = DependencyGraph {
            nodes: members.into_iter().map(build_node).collect(),
            order: to_node_indices(&self.order),
        };
        let objects = if graph.nodes.is_empty() { &[] } else { &model.objects[..] };
        let duplicates = objects.chunk_by(|a, b| a.object.key == b.object.key).filter(|chunk| chunk.len() > 1);
        for object in duplicates.flatten().map(|guarded| &guarded.object).filter(|object| is_shareable(&object.key)) {
            if let Some(membership) = &object.app
                && let Some(index) = graph.find_index(&membership.app.id)
            {
                graph.nodes[index].shared_objects.push((object.key.clone(), membership.clusters.clone()));
            }
        }
        graph
    }
}

/// Makes each App with an invalid dependency fall back to its output in `previous`. Returns whether there is one.
pub(super) fn hold_invalid_dependants(
    candidates: &mut [AppCandidate],
    fleet: &Arc<Fleet>,
    previous: &LoadedModel,
    outputs: &OutputCache,
) -> bool {
    let problems = Resolution::new(candidates, fleet, Some(previous)).problems;
    let mut errors_by_app = problems.group_errors_by_app().unwrap_or_default();
    for candidate in candidates.iter_mut() {
        let Some(mut errors) = errors_by_app.remove(&candidate.app.id) else { continue };
        let build = candidate.current_build.clone();
        if let Some(build) = &build {
            errors.extend(&build.problems.clone().into_errors().with_apps([&candidate.app.id]));
        }
        let earlier = previous.find_app(&candidate.app.id).and_then(|status| status.output.as_ref());
        candidate.fall_back(&errors, earlier, outputs);
        if let Some(last_good) = &mut candidate.last_good {
            last_good.is_pending = false;
            last_good.is_output_current = !last_good.is_partial
                && build.zip(earlier).is_some_and(|(build, earlier)| build.is_equivalent_to(earlier));
        }
    }
    problems.has_errors()
}
