//! The flags of cross-cluster DNS.

use std::net::SocketAddr;

use muster_manifests::select::{LabelSelector, parse_selector};

/// The flags of the DNS server and of DNSEndpoint delivery.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "DNS")]
pub struct Options {
    /// Answer for the DNS records in Git at this address, over UDP and TCP
    #[arg(long, env = "MUSTER_DNS_LISTEN", value_name = "ADDR")]
    pub dns_listen: Option<SocketAddr>,
    /// Send DNSEndpoint objects, for external-dns, to the clusters with these labels, such as dns=public
    #[arg(long, env = "MUSTER_DNS_CLUSTERS", value_name = "SELECTOR", value_parser = parse_nonempty_selector)]
    pub dns_clusters: Option<LabelSelector>,
}

fn parse_nonempty_selector(text: &str) -> Result<LabelSelector, &'static str> {
    let selector = parse_selector(text).ok().filter(|selector| !selector.match_expressions.is_empty());
    selector.ok_or("expected a comma-separated list of KEY=VALUE, KEY!=VALUE, KEY or !KEY")
}
