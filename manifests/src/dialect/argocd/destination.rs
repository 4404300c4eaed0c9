//! Resolves an Application's `destination` to clusters.

use super::spec::Destination;
use crate::{Cluster, ClusterSet, parse::lowering::LoweringContext};

/// Argo CD's name and URL for the cluster in which it runs.
pub(super) const LOCAL_NAME: &str = "in-cluster";
pub(super) const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
/// Ends the host that stands for a Cluster without `spec.values.server`. The domain is reserved, and never resolves.
const PLACEHOLDER_DOMAIN: &str = ".cluster.invalid";
/// Each suggestion is linear in the number of candidates.
const MAX_SUGGESTION_CANDIDATES: usize = 200;

/// The URL by which a destination selects `cluster`.
pub(super) fn get_server(cluster: &Cluster) -> String {
    cluster.get_server().map_or_else(|| format!("https://{}{PLACEHOLDER_DOMAIN}", cluster.name), String::from)
}

/// Sends the child to the cluster that `destination` names. Argo CD's own cluster is each of the parent's.
pub(super) fn apply_destination(context: &mut LoweringContext, destination: &Destination) -> Option<()> {
    let (name, server) = (destination.name.as_str(), destination.server.trim_end_matches('/'));
    if !matches!((name, server), (LOCAL_NAME, "") | ("", LOCAL_SERVER)) {
        let clusters = find_clusters(context, name, server)?;
        context.set_destination(clusters);
    }
    Some(())
}

fn find_clusters(context: &mut LoweringContext, name: &str, server: &str) -> Option<ClusterSet> {
    let fleet = context.fleet;
    match (name, server) {
        ("", "") => context.fail("spec/destination", "`destination` needs a `name` or a `server`"),
        (name, "") => {
            if let Some(id) = fleet.id(name) {
                return Some([id].into_iter().collect());
            }
            let names = fleet.clusters().iter().take(MAX_SUGGESTION_CANDIDATES).map(|cluster| cluster.name.as_str());
            context
                .error("spec/destination/name", format!("no Cluster is named `{name}`"))
                .suggest(name, names.chain([LOCAL_NAME]));
            None
        }
        ("", server) => {
            let name = server.strip_prefix("https://").and_then(|host| host.strip_suffix(PLACEHOLDER_DOMAIN));
            let named_id = name.and_then(|name| fleet.id(name));
            let clusters: ClusterSet =
                fleet.servers.get(server).into_iter().flatten().copied().chain(named_id).collect();
            let message = match clusters.len() {
                1 => return Some(clusters),
                0 => "no Cluster has this URL as its `spec.values.server`".to_owned(),
                _ => format!("{} have this URL as their `spec.values.server`", fleet.format_names(&clusters)),
            };
            context.error("spec/destination/server", message).help("set that value in exactly one Cluster");
            None
        }
        _ => context.fail("spec/destination", "`destination` cannot have both a `name` and a `server`"),
    }
}
