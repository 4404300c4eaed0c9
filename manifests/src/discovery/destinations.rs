//! Finds the clusters that Argo CD's cluster Secrets, destinations and list generators name.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{names::is_dns_label, pod::iter_items};
use serde_json::Value;

use super::{
    DiscoveredCluster,
    repository::{Repository, is_of_kind},
};
use crate::{app::to_dns_label, json, sops::CIPHERTEXT_PREFIX};

/// Argo CD's name for the cluster in which it runs.
pub(super) const LOCAL_CLUSTER: &str = "in-cluster";
const LOCAL_SERVER: &str = "https://kubernetes.default.svc";
const SECRET_TYPE_LABEL: &str = "argocd.argoproj.io/secret-type";
/// It has a copy of the Secret's data.
const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The generators of the ApplicationSet `document`, including those within a matrix or a merge.
pub(super) fn list_generators(document: &Value) -> Vec<&Value> {
    let mut generators: Vec<_> = iter_items(&document["spec"]["generators"]).collect();
    let mut index = 0;
    while let Some(&generator) = generators.get(index) {
        generators.extend(["matrix", "merge"].into_iter().flat_map(|kind| iter_items(&generator[kind]["generators"])));
        index += 1;
    }
    generators
}

/// `value`, if it is text without a placeholder or ciphertext.
fn read_literal(value: &Value) -> Option<&str> {
    value
        .as_str()
        .filter(|text| !text.is_empty() && !["{{", "${", CIPHERTEXT_PREFIX].iter().any(|mark| text.contains(mark)))
}

/// Reads a cluster Secret. Only its name, its server and its metadata are used.
fn read_cluster_secret(secret: &Value) -> DiscoveredCluster {
    let read_field = |key: &str| {
        let decode = || String::from_utf8(STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok();
        read_literal(&secret["stringData"][key]).map(String::from).or_else(decode)
    };
    let read_map = |field: &str| -> BTreeMap<_, _> {
        let entries = secret["metadata"][field].as_object().into_iter().flatten();
        let entries = entries.filter(|(key, _)| ![SECRET_TYPE_LABEL, LAST_APPLIED_ANNOTATION].contains(&key.as_str()));
        entries.filter_map(|(key, value)| Some((key.clone(), read_literal(value)?.to_owned()))).collect()
    };
    DiscoveredCluster {
        name: read_field("name").unwrap_or_else(|| json::get_string(secret, "/metadata/name").to_owned()),
        server: read_field("server"),
        labels: read_map("labels"),
        annotations: read_map("annotations"),
    }
}

/// The destinations of an Application or an ApplicationSet, as (name, server).
fn list_destinations(document: &Value) -> Vec<(Option<&str>, Option<&str>)> {
    let destination = &document.pointer("/spec/template/spec").unwrap_or(&document["spec"])["destination"];
    let mut destinations = vec![(read_literal(&destination["name"]), read_literal(&destination["server"]))];
    let find_parameter = |field: &str| {
        let parameter = destination[field].as_str()?.strip_prefix("{{")?.strip_suffix("}}")?;
        Some(parameter.trim_matches([' ', '.']))
    };
    for element in
        list_generators(document).into_iter().flat_map(|generator| iter_items(&generator["list"]["elements"]))
    {
        let [name, server] = ["name", "server"].map(|field| read_literal(&element[find_parameter(field)?]));
        destinations.push((name.or(server.and(read_literal(&element["cluster"]))), server));
    }
    destinations
}

fn is_local_server(server: &str) -> bool {
    server.starts_with(LOCAL_SERVER)
}

/// Returns the clusters of the Applications in `files`, and warnings. Argo CD runs in each of `local_names`. Those
/// clusters come first, and a single one takes the name in its Secret.
pub(super) fn discover_clusters(
    repository: &Repository,
    files: &BTreeSet<&str>,
    local_names: &[String],
) -> (Vec<DiscoveredCluster>, Vec<String>) {
    let mut warnings = Vec::new();
    let create_cluster = |name: &str| DiscoveredCluster { name: name.into(), ..DiscoveredCluster::default() };
    let mut clusters: Vec<_> = local_names.iter().map(|name| create_cluster(name)).collect();
    let is_cluster_secret = |document: &&Value| {
        is_of_kind(document, "", &["Secret"]) && document["metadata"]["labels"][SECRET_TYPE_LABEL] == "cluster"
    };
    let mut found: Vec<_> = repository
        .iter_documents()
        .map(|(_, document)| document)
        .filter(is_cluster_secret)
        .map(read_cluster_secret)
        .collect();
    let has_secrets = !found.is_empty();
    let mut selecting_file = None;
    for &file in files {
        for document in repository.files[file].documents.iter().filter(|document| document["spec"].is_object()) {
            for (name, server) in list_destinations(document).into_iter().filter(|names| *names != (None, None)) {
                let is_local = server.is_some_and(is_local_server);
                let host = server.and_then(|server| server.split("://").last()?.split([':', '/']).next());
                let name = if is_local { LOCAL_CLUSTER } else { name.or(host).unwrap_or_default() };
                found.push(DiscoveredCluster { server: server.map(String::from), ..create_cluster(name) });
            }
            if list_generators(document).iter().any(|generator| generator["clusters"].is_object()) {
                selecting_file.get_or_insert(file);
            }
        }
    }
    for mut cluster in found {
        if cluster.name == LOCAL_CLUSTER || cluster.server.as_deref().is_some_and(is_local_server) {
            // With an Argo CD in each cluster, it is unknown which one a Secret describes.
            if let [_] = local_names {
                clusters[0].labels.append(&mut cluster.labels);
                clusters[0].annotations.append(&mut cluster.annotations);
                if clusters[0].name == LOCAL_CLUSTER && is_dns_label(&cluster.name) {
                    clusters[0].name = cluster.name;
                }
            }
            continue;
        }
        if cluster.server.is_some() && clusters.iter().any(|known| known.server == cluster.server) {
            continue;
        }
        let written_name = std::mem::take(&mut cluster.name);
        cluster.name = to_dns_label(&written_name);
        let same_name = clusters.iter().position(|known| known.name == cluster.name);
        match same_name {
            Some(index) if clusters[index].server.is_none() => clusters[index].server = cluster.server,
            Some(_) if cluster.server.is_none() => {}
            _ => {
                if same_name.is_some() {
                    cluster.name = format!("{:.55}-{}", cluster.name, clusters.len());
                } else if cluster.server.is_none() && cluster.name != written_name {
                    warnings.push(format!(
                        "the destination `{written_name}` is not a valid cluster name, so it does not match {}",
                        cluster.name
                    ));
                }
                clusters.push(cluster);
            }
        }
    }
    if let Some(file) = selecting_file.filter(|_| !has_secrets) {
        warnings.push(format!(
            "{file} has a cluster generator, and no cluster Secret is in Git; add each cluster, with its Secret's labels and annotations"
        ));
    }
    (clusters, warnings)
}
