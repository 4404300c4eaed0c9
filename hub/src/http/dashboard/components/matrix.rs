//! The matrix of clusters and namespaces.

use std::collections::BTreeMap;

use askama::{Template, filters::HtmlSafe};
use muster_manifests::PlannedResource;
use muster_protocol::api::Connection;

use super::widgets::Pager;
use crate::{
    http::dashboard::url::PageUrl,
    service::query::{ClusterView, Condition, Scope, Snapshot},
};

const CLUSTERS_PER_PAGE: usize = 50;
const MAX_NAMESPACES: usize = 30;

/// One row for each cluster, and one column for each namespace.
#[derive(Template)]
#[template(path = "components/matrix.html")]
pub struct Matrix<'a> {
    url: PageUrl,
    /// The most severe first. The empty name stands for cluster-scoped objects.
    namespaces: Vec<&'a str>,
    omitted_count: usize,
    lines: Vec<(&'a ClusterView<'a>, Vec<Option<Cell>>)>,
    pager: Pager,
}

impl HtmlSafe for Matrix<'_> {}

/// The most severe condition, and the number of objects that are not healthy.
type Cell = (Condition, usize);

impl<'a> Matrix<'a> {
    /// Builds the page of `clusters` that `url` selects.
    pub fn new(snapshot: &'a Snapshot, scope: &Scope, mut clusters: Vec<&'a ClusterView<'a>>, url: &PageUrl) -> Self {
        let pager = Pager::paginate(&mut clusters, CLUSTERS_PER_PAGE, url);
        let mut resources: BTreeMap<&str, Vec<&PlannedResource>> = BTreeMap::new();
        for row in snapshot.rows().iter().filter(|row| scope.has_object(row.key())) {
            resources.entry(row.key().namespace()).or_default().push(row);
        }
        let cells: Vec<_> = clusters.iter().map(|view| compute_cells(view, &resources)).collect();
        let mut worst: BTreeMap<&str, Condition> = BTreeMap::new();
        for (namespace, (condition, objects)) in cells.iter().flatten() {
            let worst = worst.entry(namespace).or_insert(Condition::Healthy);
            if *objects > 0 {
                *worst = *condition.min(worst);
            }
        }
        let mut namespaces: Vec<_> = worst.keys().copied().collect();
        namespaces.sort_by_key(|namespace| (worst[namespace], namespace.is_empty()));
        namespaces.truncate(MAX_NAMESPACES);
        let select_columns =
            |cells: &BTreeMap<_, Cell>| namespaces.iter().map(|namespace| cells.get(namespace).copied()).collect();
        let lines = clusters.into_iter().zip(cells.iter().map(select_columns)).collect();
        Self { url: url.clone(), omitted_count: worst.len() - namespaces.len(), namespaces, lines, pager }
    }
}

fn compute_cells<'a>(
    view: &'a ClusterView,
    resources: &BTreeMap<&'a str, Vec<&PlannedResource>>,
) -> BTreeMap<&'a str, Cell> {
    let present = resources.iter().filter(|(_, resources)| resources.iter().any(|row| row.variant(view.id).is_some()));
    let mut cells: BTreeMap<_, _> =
        present.map(|(namespace, _)| (*namespace, (view.get_unlisted_condition(), 0))).collect();
    if view.connection != Connection::Connected {
        return cells;
    }
    for status in view.list_reported_objects() {
        let cell = cells.entry(status.key.namespace()).or_insert((Condition::Healthy, 0));
        let condition = Condition::from_status(status);
        *cell = (cell.0.min(condition), cell.1 + usize::from(condition != Condition::Healthy));
    }
    cells
}
