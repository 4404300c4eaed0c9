//! Every App: its source, its clusters, and whether it builds.

use std::collections::{BTreeMap, HashMap};

use askama::Template;
use muster_manifests::{AppReason, AppStatus};

use crate::{
    http::dashboard::{
        components::dependency_graph::DependencyGraph,
        components::widgets::{Badge, Pager, format_count, format_number, matches_search},
        request::{Layout, PageRequest, PageResult, render_page},
        url::PageUrl,
    },
    service::query::Condition,
    state::errors::VisibleError,
};

const APPS_PER_PAGE: usize = 50;

#[derive(Template)]
#[template(path = "apps.html")]
struct Page<'a> {
    layout: Layout,
    rows: Vec<Row<'a>>,
    /// The App whose children are listed.
    parent: Option<&'a AppStatus>,
    kind_counts: BTreeMap<&'a str, usize>,
    pager: Pager,
    graph: DependencyGraph<'a>,
}

/// One App, as far as the principal may see it.
struct Row<'a> {
    app: &'a AppStatus,
    errors: Vec<String>,
    parents: Vec<String>,
    child_count: usize,
}

fn build_badge(app: &AppStatus) -> Badge {
    match app.reason {
        AppReason::Built => Badge::new(Condition::Healthy, "built"),
        AppReason::UsingLastGoodBuild => Badge::new(Condition::Failed, "last good output"),
        AppReason::BuildFailed => Badge::new(Condition::Failed, "not deployed"),
        AppReason::AwaitingSource => Badge::new(Condition::Syncing, "waiting for its source"),
    }
}

fn get_objects_url(app: &AppStatus) -> PageUrl {
    PageUrl::from_path("/workloads").with("kinds", "all").with("app", &app.name)
}

fn get_children_url(name: &str) -> PageUrl {
    PageUrl::from_path("/apps").with("parent", name)
}

/// Renders `/apps`.
pub async fn render(request: PageRequest) -> PageResult {
    let snapshot = request.take_snapshot();
    let url = &request.url;
    let published = snapshot.current.iter().flat_map(|current| current.plan.model().apps());
    let visible_apps: Vec<_> = published.filter(|app| snapshot.is_app_visible(app)).collect();
    let mut child_counts = HashMap::<&str, usize>::new();
    for parent in visible_apps.iter().flat_map(|app| &app.parents) {
        *child_counts.entry(parent).or_default() += 1;
    }
    let (parent_name, kind) = (url.get("parent"), url.get("kind"));
    let parent = visible_apps.iter().copied().find(|app| *app.name == *parent_name);
    let mut apps = visible_apps;
    apps.retain(|app| {
        matches_search(&app.name, url.get("q"))
            && (parent_name.is_empty() || parent.is_some_and(|parent| app.parents.contains(&parent.name)))
    });
    let mut kind_counts = BTreeMap::<&str, usize>::new();
    for &app in &apps {
        *kind_counts.entry(&app.kind).or_default() += 1;
    }
    apps.retain(|app| kind.is_empty() || app.kind == kind);
    apps.sort_by_key(|app| (app.error.is_none(), !app.parents.is_empty()));
    let pager = Pager::paginate(&mut apps, APPS_PER_PAGE, url);
    let visible = request.principal.grant.get_visible_namespaces();
    let rows = apps.into_iter().map(|app| {
        let error = app.isolated_error.as_ref().and_then(|error| VisibleError::new(error, visible));
        Row {
            app,
            errors: error.map(|error| [vec![error.summary], error.details].concat()).unwrap_or_default(),
            parents: snapshot.list_visible_parents(app),
            child_count: child_counts.get(&*app.name).copied().unwrap_or_default(),
        }
    });
    let rows = rows.collect();
    // A parent's page lists only its children, and the graph has all Apps.
    let graph = match parent {
        Some(_) => DependencyGraph::default(),
        None => DependencyGraph::new(&snapshot, |app| snapshot.is_app_visible(app), url),
    };
    render_page(Page { layout: request.build_layout("/apps", "Apps"), rows, parent, kind_counts, graph, pager })
}
