//! Keeps a tenant whose files have an error at its last good files, while the rest of the commit is published.
//!
//! A tenant is a Guardrail with `paths` and `onlyNamespaces`. Where several match a file, the one with the fewest
//! namespaces owns it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::prune::NamespaceScope;

use super::{Planner, ReadContext, apps::Rejection};
use crate::{
    Diagnostics, HashMap, IsolatedError, LoadedModel, OwnerKind,
    diagnostics::{PendingDiagnostic, PendingDiagnostics},
    isolation::format_details,
    loaded::{HeldTenant, SourceSet},
    model::{Guardrail, Item},
};

impl HeldTenant {
    pub(super) fn contains_path(&self, path: &str) -> bool {
        self.guardrail.paths.is_match(path)
    }

    fn describe_error(&self, guardrails: &[Arc<Guardrail>]) -> IsolatedError {
        let namespaces: BTreeSet<_> = self.guardrail.only_namespaces.iter().flatten().cloned().collect();
        let is_unrelated = |other: &&Arc<Guardrail>| !namespaces.iter().all(|name| other.allows_namespace(name));
        let other_tenants: Vec<_> = guardrails.iter().filter(is_unrelated).collect();
        // The operators of a namespace that tenants share are not this tenant's.
        let mut owners = namespaces.clone();
        owners.retain(|name| !other_tenants.iter().any(|other| other.allows_namespace(name)));
        let has_fallback = self.last_good.list_entries().any(|(path, _)| self.contains_path(path));
        IsolatedError {
            kind: OwnerKind::Tenant,
            subject: format!("Tenant {}", self.guardrail.meta.key.name()),
            effect: if has_fallback { "stays at its last good files" } else { "is not deployed" }.into(),
            details: self.error.clone(),
            has_fallback,
            is_pending: false,
            owners: if owners.is_empty() { namespaces.clone() } else { owners },
            namespaces,
        }
    }
}

impl LoadedModel {
    /// An object that leaves another file may have moved into a held tenant's, so removals in its namespaces are held.
    pub(super) fn add_held_tenants(&mut self, held_tenants: &[HeldTenant]) {
        for tenant in held_tenants {
            let error = tenant.describe_error(&self.path_guardrails);
            self.unbuilt_scopes
                .push((self.fleet.all(), NamespaceScope { everywhere: false, namespaces: error.namespaces.clone() }));
            self.tenant_errors.push(error);
        }
        self.held_tenants = held_tenants.to_vec();
    }
}

/// By index in [`Tenants::guardrails`].
type ErrorsByTenant = BTreeMap<usize, PendingDiagnostics>;

/// The tenants of the commit that is being read.
struct Tenants<'a> {
    sources: &'a SourceSet,
    previous: &'a LoadedModel,
    /// Sorted by [`Guardrail::rank_tenant`].
    guardrails: Vec<&'a Arc<Guardrail>>,
    /// The last good files of each tenant whose files differ from them, by index in `guardrails`.
    fallbacks: BTreeMap<usize, &'a Arc<SourceSet>>,
}

impl<'a> Tenants<'a> {
    fn new(sources: &'a SourceSet, previous: &'a LoadedModel) -> Self {
        let all_guardrails: Vec<_> =
            sources.list_guardrails().filter(|guardrail| !guardrail.paths.is_empty()).collect();
        let existed_before = |guardrail: &Guardrail| {
            let mut same_name_guardrails =
                previous.path_guardrails.iter().filter(|earlier| earlier.meta.key == guardrail.meta.key);
            same_name_guardrails.any(|earlier| earlier.meta.location.path() == guardrail.meta.location.path())
        };
        // A Guardrail in a tenant's file is an error of that file. If two match each other's file, the new one is the error.
        let is_trusted = |guardrail: &Arc<Guardrail>| {
            let mut matching = all_guardrails.iter().filter(|other| {
                !Arc::ptr_eq(other, guardrail) && other.paths.is_match(&**guardrail.meta.location.path())
            });
            matching.all(|other| existed_before(guardrail) && !existed_before(other))
        };
        let mut guardrails = all_guardrails.clone();
        guardrails.retain(|guardrail| guardrail.is_tenant() && is_trusted(guardrail));
        guardrails.sort_by_key(|&guardrail| guardrail.rank_tenant());
        let mut tenants = Self { sources, previous, guardrails, fallbacks: BTreeMap::new() };
        tenants.fallbacks = tenants.find_fallbacks();
        tenants
    }

    fn find_owner(&self, path: &str) -> Option<usize> {
        self.guardrails.iter().position(|guardrail| guardrail.paths.is_match(path))
    }

    fn find_fallbacks(&self) -> BTreeMap<usize, &'a Arc<SourceSet>> {
        let previous = self.previous;
        let changed_paths = self.sources.list_changed_paths(&previous.sources);
        let changed_tenants = changed_paths.iter().filter_map(|path| self.find_owner(path));
        let mut fallbacks: BTreeMap<_, _> = changed_tenants.map(|index| (index, &previous.sources)).collect();
        for held in &previous.held_tenants {
            let same_name = self.guardrails.iter().position(|guardrail| guardrail.meta.key == held.guardrail.meta.key);
            let find_renamed = || {
                let mut paths = self.sources.list_entries().filter(|(path, _)| held.contains_path(path));
                paths.find_map(|(path, _)| self.find_owner(path))
            };
            fallbacks.extend(same_name.or_else(find_renamed).map(|index| (index, &held.last_good)));
        }
        // After its directory is renamed, a tenant's last good files are outside its `paths`, and would be lost.
        fallbacks.retain(|&index, last_good| {
            let guardrail = self.guardrails[index];
            let earlier = previous.path_guardrails.iter().find(|earlier| earlier.meta.key == guardrail.meta.key);
            earlier.filter(|earlier| !Arc::ptr_eq(earlier, guardrail)).is_none_or(|earlier| {
                let mut paths = last_good.files.keys().filter(|path| !self.sources.files.contains_key(*path));
                !paths.any(|path| earlier.paths.is_match(&**path) && !guardrail.paths.is_match(&**path))
            })
        });
        fallbacks
    }

    /// Whether the file at `path` declares something that acts outside the namespaces of tenant `index`.
    fn crosses_boundary(&self, index: usize, path: &str) -> bool {
        let guardrail = self.guardrails[index];
        let mut items = self.sources.files.get(path).into_iter().flat_map(|cached| &cached.parsed.items);
        items.any(|declared| match &declared.item {
            Item::App(_) => false,
            Item::Guardrail(declared) => !Arc::ptr_eq(declared, guardrail),
            _ => !guardrail.allows_namespace(declared.key.namespace()),
        })
    }

    /// Pairs each error with the tenants whose files it involves, and the path of one such file of each.
    fn find_error_owners<'p>(
        &self,
        errors: &'p PendingDiagnostics,
    ) -> Vec<(&'p Arc<PendingDiagnostic>, BTreeMap<usize, &'p str>)> {
        let mut owners: HashMap<&str, Option<usize>> = HashMap::default();
        let mut get_owner = |path: &'p str| *owners.entry(path).or_insert_with(|| self.find_owner(path));
        let errors = errors.list_errors();
        errors
            .map(|error| (error, error.list_files().filter_map(|path| Some((get_owner(path)?, path))).collect()))
            .collect()
    }

    fn find_own_errors(&self, index: usize, errors: &PendingDiagnostics) -> PendingDiagnostics {
        let own_errors = self.find_error_owners(errors).into_iter().filter(|(_, owners)| owners.contains_key(&index));
        own_errors.map(|(error, _)| error.clone()).collect()
    }

    /// The tenants outside `held` that certainly caused some of `rejection`, with their errors.
    fn find_failing_tenants(&self, rejection: &Rejection, held: &ErrorsByTenant) -> ErrorsByTenant {
        let errors = self.find_error_owners(&rejection.blocking_errors);
        let can_hold = |index: &usize| self.fallbacks.contains_key(index) && !held.contains_key(index);
        let files: BTreeSet<_> = errors.iter().flat_map(|(_, owners)| owners).collect();
        // A file that crosses its boundary causes errors in other tenants' files too, so its tenant is held first.
        let crossing =
            files.into_iter().filter(|(index, path)| can_hold(index) && self.crosses_boundary(**index, path));
        let mut failing: BTreeSet<_> = crossing.map(|(index, _)| *index).collect();
        if failing.is_empty() {
            let sole_owners = errors.iter().filter(|(_, owners)| owners.len() == 1);
            failing = sole_owners.flat_map(|(_, owners)| owners.keys().copied()).filter(can_hold).collect();
        }
        let mut errors_by_tenant = ErrorsByTenant::new();
        for (error, owners) in errors.into_iter().chain(self.find_error_owners(&rejection.app_errors)) {
            for index in owners.into_keys().filter(|index| failing.contains(index)) {
                errors_by_tenant.entry(index).or_default().push(error.clone());
            }
        }
        errors_by_tenant
    }
}

/// The search for the tenants that must be held for a commit to be accepted.
struct TenantSearch<'a, 'c> {
    planner: &'a mut Planner,
    context: &'a mut ReadContext<'c>,
    tenants: Tenants<'a>,
    held: ErrorsByTenant,
}

impl Planner {
    /// Call when the commit was rejected with no tenant held. `previous` is the model that the fleet runs.
    pub(super) fn hold_failing_tenants(
        &mut self,
        context: &mut ReadContext,
        previous: &LoadedModel,
        rejection: Rejection,
    ) -> Result<Arc<LoadedModel>, Diagnostics> {
        let sources = context.sources.clone();
        let tenants = Tenants::new(&sources, previous);
        let result = TenantSearch { planner: self, context, tenants, held: ErrorsByTenant::new() }.run(rejection);
        // The planner's files are its parse cache, and the next commit most likely has the same files as this one.
        self.activate_sources(&sources, &[]);
        result
    }
}

impl TenantSearch<'_, '_> {
    fn run(mut self, mut rejection: Rejection) -> Result<Arc<LoadedModel>, Diagnostics> {
        loop {
            let failing = self.tenants.find_failing_tenants(&rejection, &self.held);
            if failing.is_empty() {
                break;
            }
            self.held.extend(failing);
            match self.read_commit() {
                Ok(model) => return Ok(model),
                Err(next) => rejection = next,
            }
        }
        // A tenant's change can cause an error in a file that is not its own, as when two Apps get one name. If holding
        // every changed tenant removes the error, bisection finds those that are needed.
        let held_count = self.held.len();
        for &index in self.tenants.fallbacks.keys() {
            self.held.entry(index).or_default();
        }
        if self.held.len() == held_count || self.read_commit().is_err() {
            let mut problems = rejection.diagnostics.get_pending().clone();
            for errors in self.held.values() {
                problems.extend(errors);
            }
            return Err(problems.into());
        }
        self.release_tenants(&Vec::from_iter(self.held.keys().copied()));
        self.read_commit().map_err(|rejection| rejection.diagnostics)
    }

    /// Releases each of the held tenants `indices` that causes no error. Records the errors of the others.
    fn release_tenants(&mut self, indices: &[usize]) {
        let released: Vec<_> = indices.iter().filter_map(|index| self.held.remove_entry(index)).collect();
        let Err(mut rejection) = self.read_commit() else { return };
        self.held.extend(released);
        if let [index] = indices {
            rejection.blocking_errors.extend(&self.tenants.find_own_errors(*index, &rejection.app_errors));
            self.held.insert(*index, rejection.blocking_errors);
        } else {
            let (first_half, second_half) = indices.split_at(indices.len() / 2);
            self.release_tenants(first_half);
            self.release_tenants(second_half);
        }
    }

    fn read_commit(&mut self) -> Result<Arc<LoadedModel>, Rejection> {
        let held_tenants = self.held.iter().map(|(index, errors)| HeldTenant {
            guardrail: self.tenants.guardrails[*index].clone(),
            error: format_details(errors),
            last_good: self.tenants.fallbacks[index].clone(),
        });
        self.context.held_tenants = held_tenants.collect();
        self.context.listing = self.planner.activate_sources(self.tenants.sources, &self.context.held_tenants);
        self.planner.read_active_files(self.context)
    }
}
