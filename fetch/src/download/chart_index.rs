//! A chart repository's `index.yaml`, of which one copy serves all its charts.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_manifests::VersionRange;
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;

use super::{
    http::{Access, Body, CachedResponse, Http},
    limits::{to_rejection, to_storage_error},
};
use crate::error::{FetchError, FetchErrorKind};

/// How long the result of one chart's request may serve other charts.
const SHARING_PERIOD: Duration = Duration::from_secs(10);
/// An index has about 50 nodes for each version.
const MAX_NODE_COUNT: usize = 8_000_000;

/// The fields of the file that are used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IndexFile {
    api_version: Option<String>,
    entries: Option<HashMap<String, Option<Vec<Option<IndexEntry>>>>>,
}

#[derive(Deserialize)]
struct IndexEntry {
    version: Option<Box<str>>,
    urls: Option<Box<[Box<str>]>>,
}

/// One version of a chart.
pub(super) struct Package {
    pub version: Box<str>,
    /// Absolute, or relative to the repository.
    pub url: Box<str>,
}

/// The packages of each chart.
pub(super) struct ChartIndex(HashMap<String, Box<[Package]>>);

impl ChartIndex {
    /// Parses `body` as a stream. No error quotes it, since it may not be an index at all.
    fn parse(body: Body) -> Result<Self, FetchError> {
        let mut reader = BufReader::new(body.file);
        let file: Result<IndexFile, _> = if reader.fill_buf().map_err(to_storage_error)?.starts_with(b"{\"") {
            serde_json::from_reader(reader).map_err(|error| format!("is invalid at line {}", error.line()))
        } else {
            let mut budget = serde_saphyr::Budget::default();
            budget.max_nodes = MAX_NODE_COUNT;
            budget.max_events = usize::MAX;
            budget.max_total_scalar_bytes = usize::MAX;
            budget.max_reader_input_bytes = None;
            let options = serde_saphyr::options! { budget: Some(budget), strict_indentation: false };
            serde_saphyr::from_reader_with_options(reader, options).map_err(|error| {
                let line = error.location().map_or(1, |location| location.line());
                format!("is invalid, or exceeds {MAX_NODE_COUNT} YAML nodes, at line {line}")
            })
        };
        let file = file.and_then(|file| match file.api_version {
            Some(_) => Ok(file),
            None => Err("has no `apiVersion`".into()),
        });
        let charts = file.map_err(|reason| to_rejection(format!("index.yaml {reason}")))?.entries.unwrap_or_default();
        let to_package = |entry: IndexEntry| {
            Some(Package { version: entry.version?, url: entry.urls?.into_vec().into_iter().next()? })
        };
        let to_packages =
            |entries: Option<Vec<_>>| entries.into_iter().flatten().flatten().filter_map(to_package).collect();
        Ok(Self(charts.into_iter().map(|(name, entries)| (name, to_packages(entries))).collect()))
    }

    /// Fails unless the index has the chart `name`.
    pub fn check_chart(&self, name: &str) -> Result<(), FetchError> {
        match self.0.contains_key(name) {
            true => Ok(()),
            false => Err(FetchError::new(FetchErrorKind::NotFound, format!("index.yaml has no chart {name}"))),
        }
    }

    fn find_exact_package(&self, name: &str, version: &str) -> Option<&Package> {
        self.0.get(name)?.iter().find(|package| *package.version == *version)
    }

    pub fn find_highest_package(&self, name: &str, range: &str) -> Option<&Package> {
        let versions = self.0.get(name)?.iter().map(|package| &*package.version);
        self.find_exact_package(name, VersionRange::parse(range).ok()?.find_highest(versions)?)
    }

    /// Returns the package whose version is the text `range`, or else the highest in that range, as Helm does.
    pub fn find_package(&self, name: &str, range: &str) -> Option<&Package> {
        self.find_exact_package(name, range).or_else(|| self.find_highest_package(name, range))
    }
}

type IndexResult = Result<Arc<ChartIndex>, FetchError>;

#[derive(Default)]
struct IndexState {
    response: Option<CachedResponse<Arc<ChartIndex>>>,
    /// When the last request ended, and its result.
    last_request: Option<(Instant, IndexResult)>,
    /// The chart names and ranges that have been looked up since then.
    lookups: HashSet<(String, String)>,
}

/// The indexes of chart repositories, by URL.
#[derive(Default)]
pub(super) struct ChartIndexes(Mutex<HashMap<String, Arc<Mutex<IndexState>>>>);

impl ChartIndexes {
    /// Returns the index of the repository at `repo_url`, in which `name` and `range` are to be looked up.
    ///
    /// A recent result is reused unless it lacks a match or has served this lookup before. So a round of polls sends
    /// one request for all charts, and a repeated poll always sends one.
    pub fn get_index(&self, http: &Http, repo_url: &Url, access: &Access, name: &str, range: &str) -> IndexResult {
        let start = Instant::now();
        let state = self.0.lock().entry(repo_url.to_string()).or_default().clone();
        let state = &mut *state.lock();
        let lookup = (name.to_owned(), range.to_owned());
        let is_new_lookup = state.lookups.insert(lookup.clone());
        if let Some((end, result)) = &state.last_request {
            let has_match = || result.as_ref().is_ok_and(|index| index.find_package(name, range).is_some());
            if *end > start || (is_new_lookup && end.elapsed() < SHARING_PERIOD && has_match()) {
                return result.clone();
            }
        }
        let mut index_url = repo_url.clone();
        index_url.set_path(&format!("{}index.yaml", repo_url.path()));
        let parse = |body| ChartIndex::parse(body).map(Arc::new);
        let result = http.download_if_changed(&index_url, access, &mut state.response, parse);
        state.last_request = Some((Instant::now(), result.clone()));
        state.lookups = [lookup].into();
        result
    }

    /// Drops the indexes of all repositories but those of `repo_urls`.
    pub fn retain_indexes(&self, repo_urls: &HashSet<String>) {
        self.0.lock().retain(|url, state| repo_urls.contains(url) || Arc::strong_count(state) > 1);
    }
}
