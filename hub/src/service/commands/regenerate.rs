//! Requests for new generated values. The hub knows only their names; each agent replaces its own.

use std::collections::{BTreeSet, HashMap};

use muster_manifests::ClusterId;
use muster_object::{ObjectKey, generated::ValueKind};
use muster_protocol::{
    agent::directives::Regeneration,
    api::{AppTarget, ClusterValues, Filter, HistoryEvent, HistoryReason, NewRegeneration, Topic},
};

use super::CommandService;
use crate::{
    auth::Principal,
    service::{
        Error, QueryContext,
        query::{self, Scope, Snapshot},
    },
    store::Batch,
};

/// Lists the joined clusters of `target` with the generated values that `principal` may see.
pub fn list_generated_values(
    queries: &QueryContext,
    principal: &Principal,
    target: &AppTarget,
) -> Result<Vec<ClusterValues>, Error> {
    find_values(queries, principal, target).map(|(clusters, _)| clusters)
}

/// Also returns every object that has one of the App's values on those clusters, including hidden ones.
fn find_values(
    queries: &QueryContext,
    principal: &Principal,
    target: &AppTarget,
) -> Result<(Vec<ClusterValues>, BTreeSet<ObjectKey>), Error> {
    let snapshot = Snapshot::for_principal(queries, principal);
    let app = snapshot.resolve_app_name(&target.app)?;
    let filter = Filter { cluster: target.cluster.clone(), selector: target.selector.clone(), ..Filter::default() };
    let scope = Scope::new(&snapshot, &filter)?;
    let mut specs_by_item = HashMap::new();
    let mut rows = Vec::new();
    for row in snapshot.rows() {
        let known_count = specs_by_item.len();
        specs_by_item.extend(row.variants().iter().filter_map(|variant| {
            let options =
                variant.item.parse_sync_options().ok().filter(|options| options.app.as_ref() == Some(&app))?;
            Some((variant.item.digest(), options.generated?.values))
        }));
        rows.extend((specs_by_item.len() > known_count).then_some(row));
    }
    let mut clusters = Vec::new();
    let mut keys = BTreeSet::new();
    for (id, cluster) in (0..).map(ClusterId).zip(snapshot.clusters()).filter(|(_, cluster)| scope.has_cluster(cluster))
    {
        let Some(member) = queries.members.get(&cluster.name).filter(|member| member.get_record().identity.is_some())
        else {
            continue;
        };
        let consumers =
            rows.iter().filter_map(|row| Some((row.key(), specs_by_item.get(&row.variant(id)?.item.digest())?)));
        let visible: Vec<_> = consumers.clone().filter(|(key, _)| scope.has_object(key)).collect();
        if visible.is_empty() {
            continue;
        }
        keys.extend(consumers.map(|(key, _)| key.clone()));
        let specs = visible.into_iter().flat_map(|(_, specs)| specs.values());
        clusters.push(ClusterValues {
            cluster: cluster.name.clone(),
            connection: query::get_pending_directives(&snapshot, &member, None).connection,
            values: specs
                .filter(|spec| !matches!(spec.kind, ValueKind::Checksum { .. }))
                .map(|spec| spec.name.clone())
                .collect(),
            pending: member.get_record().regenerations.iter().any(|regeneration| regeneration.app == app),
        });
    }
    if clusters.is_empty() {
        return Err(Error::NoGeneratedValues(app));
    }
    Ok((clusters, keys))
}

impl CommandService {
    /// Directs the agents of the request's clusters to replace its values, and returns those clusters and values. A
    /// request that equals a pending one is not added, so a caller can retry.
    pub async fn request_regeneration(
        &self,
        principal: &Principal,
        request: &NewRegeneration,
    ) -> Result<Vec<ClusterValues>, Error> {
        let (clusters, keys) = find_values(&self.queries, principal, &request.target)?;
        keys.iter().try_for_each(|key| principal.authorize_change(Some(key)))?;
        let mut clusters = request.select_values(clusters)?;
        let app = &Snapshot::for_principal(&self.queries, principal).resolve_app_name(&request.target.app)?;
        // The object determines who may read the entry.
        let subject = keys.iter().find(|key| !key.namespace().is_empty());
        for cluster in &mut clusters {
            let values = if request.values.is_empty() { BTreeSet::new() } else { cluster.values.clone() };
            let names = values.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            let scope = if values.is_empty() { "all values" } else { &names };
            let message = format!("requested new generated values for App {app}: {scope}");
            let event = HistoryEvent::new(Topic::Other, HistoryReason::RegenerationRequested, message);
            let event = event.with_cluster(&cluster.cluster).with_object(subject).with_actor(&principal.name);
            let member = self.queries.find_member(&cluster.cluster)?;
            let updating = member.update(&self.queries.store, |record| {
                if !record.regenerations.iter().any(|pending| pending.app == *app && pending.values == values) {
                    record.regenerations.push(Regeneration {
                        id: muster_protocol::generate_secret(),
                        app: app.clone(),
                        values,
                    });
                }
                Ok::<_, Error>(Batch::default().append_history([event]))
            });
            updating.await?;
            cluster.pending = true;
        }
        self.queries.state.notify_changed();
        Ok(clusters)
    }
}
