//! Arithmetic and formatting for replica shares.

use muster_manifests::Share;

/// Returns the maximum number of replicas that a cluster can run under `share`.
pub fn get_replica_limit(share: Share) -> u32 {
    if share.replicas == 0 { 0 } else { share.max.unwrap_or(u32::MAX) }
}

/// Compares two shares. The autoscaler's maximum is ignored if both have 0 replicas.
pub fn is_same_share(left: Share, right: Share) -> bool {
    left == right || (left.replicas == 0 && right.replicas == 0)
}

/// Formats `count` as "1 replica" or "2 replicas".
pub fn format_replicas(count: u32) -> String {
    format!("{count} replica{}", if count == 1 { "" } else { "s" })
}
