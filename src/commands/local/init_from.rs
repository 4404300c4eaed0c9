//! `muster init --from`: writes the one file with which muster interprets a Flux or Argo CD repository.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, bail, ensure};
use muster_manifests::{
    Diagnostics, InterpretedTool,
    discovery::{self, DiscoveredFleet, get_tool_names},
    escape_controls, is_same_repository,
};
use muster_source::{CheckoutPath, Snapshot, read_origin_url};

use super::{Outcome, format_count};

const FILE_NAME: &str = "muster.yaml";
const MAX_LISTED_PATHS: usize = 3;

/// The values of `--from`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum SourceTool {
    Flux,
    Argocd,
}

impl From<SourceTool> for InterpretedTool {
    fn from(tool: SourceTool) -> Self {
        match tool {
            SourceTool::Flux => Self::Flux,
            SourceTool::Argocd => Self::ArgoCd,
        }
    }
}

/// The one diagnostic for `files` if they are another tool's repository, in which nothing is for muster. `directory` is
/// their path as the user gave it.
pub(super) fn suggest_init(files: &Snapshot, directory: &Path) -> Option<Diagnostics> {
    let (tool, file) = discovery::detect_tool(files)?;
    let (name, value) = get_tool_names(tool);
    Some(Diagnostics::from_file_error(
        &file,
        format!("this repository is for {name}, and declares no cluster and no App for muster"),
        format!("run `muster init --from {value} {}`, which adds one file and changes no other", directory.display()),
    ))
}

/// `path`, which is from the repository's root, as it is reached from `directory`.
fn format_relative_path(directory: &str, path: &str) -> String {
    let [from, to] =
        [directory, path].map(|path| Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty())));
    let shared_count = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let segments = [&vec![".."; from.len() - shared_count][..], &to[shared_count..]].concat();
    if segments.is_empty() { ".".into() } else { segments.join("/") }
}

/// Inspects the checkout of `directory`, and writes the file there.
pub(super) fn write_configuration(directory: &Path, tool: InterpretedTool) -> anyhow::Result<Outcome> {
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let CheckoutPath { root, subpath } = CheckoutPath::locate(directory)?;
    let output_path = directory.join(FILE_NAME);
    ensure!(
        output_path.symlink_metadata().is_err(),
        "{} already exists, so nothing was written",
        output_path.display()
    );
    let files = Snapshot::open_directory(&root)?;
    let fleet = discovery::discover_fleet(&files, tool, &subpath);
    if fleet.roots.is_empty() {
        let hint = discovery::detect_tool(&files).filter(|(other, _)| *other != tool);
        let hint = hint.map(|(other, _)| format!("; try --from {}", get_tool_names(other).1)).unwrap_or_default();
        bail!("{} has nothing that {} deploys, so nothing was written{hint}", root.display(), get_tool_names(tool).0);
    }
    let text = fleet.format_documents(tool, |path| format_relative_path(&subpath, path));
    fs::File::create_new(&output_path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", output_path.display()))?;

    let mut lines = describe_fleet(&fleet, tool);
    lines.push(format!("wrote {}", output_path.display()));
    let mut warnings = fleet.warnings.clone();
    let origin_url = git2::Repository::open(&root).ok().as_ref().and_then(read_origin_url);
    warnings.extend(fleet.own_url.as_ref().and_then(|url| check_origin(url, origin_url.as_deref(), &root)));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    let path = directory.display();
    lines.extend([
        String::new(),
        "Give each cluster its `spec.kubeVersion`, which charts read, and then try:".into(),
        format!("  muster check {path}"),
        format!("  muster render {path} --cluster {}", fleet.roots[0].clusters[0]),
        format!("  muster diff {path}"),
    ]);
    for line in lines {
        eprintln!("{}", escape_controls(&line));
    }
    Ok(Outcome::Success)
}

fn describe_fleet(fleet: &DiscoveredFleet, tool: InterpretedTool) -> Vec<String> {
    let names: Vec<_> = fleet.clusters.iter().map(|cluster| cluster.name.as_str()).collect();
    let mut lines = vec![format!("found {}: {}", format_count(names.len(), "cluster"), names.join(", "))];
    for root in &fleet.roots {
        lines.push(format!("found {}: {}", format_relative_path("", &root.path), root.evidence));
    }
    if !fleet.unused_files.is_empty() {
        let count = fleet.unused_files.len();
        lines.push(format!(
            "left out {} with {}'s documents that nothing above seems to deploy: {}{}",
            format_count(count, "file"),
            get_tool_names(tool).0,
            fleet.unused_files[..count.min(MAX_LISTED_PATHS)].join(", "),
            if count > MAX_LISTED_PATHS { ", ..." } else { "" }
        ));
    }
    lines
}

/// A warning if `own_url`, by which the repository names itself, is not the `origin_url` of its checkout at `root`.
fn check_origin(own_url: &str, origin_url: Option<&str>, root: &Path) -> Option<String> {
    if origin_url.is_some_and(|origin_url| is_same_repository(origin_url, own_url)) {
        return None;
    }
    let (cause, command) = match origin_url {
        Some(_) => ("is not this checkout's origin", "set-url"),
        None => ("this checkout does not have as its origin", "add"),
    };
    let remedy = if own_url.starts_with("oci://") {
        format!("pass `--source {own_url}={}`", root.display())
    } else {
        format!("run `git remote {command} origin {own_url}`, or pass `--source {own_url}={}`", root.display())
    };
    Some(format!(
        "the repository names itself {own_url}, which {cause}, so that is fetched instead of these files; {remedy}"
    ))
}
