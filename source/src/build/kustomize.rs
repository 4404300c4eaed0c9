//! Lists a kustomization's inputs and runs Kustomize. It fetches any URL given as a path, so all paths are checked first,
//! and each URL is replaced by the path of a mounted source.

use std::collections::BTreeMap;

use muster_manifests::{BuildConventions, BuildError, KUSTOMIZATION_FILES, limits, sops, yaml};

use super::{
    RenderedFiles,
    context::{BuildContext, PathErrorKind},
    conventions::flux,
    format_documents,
    inflation::{self, Inflation, Kustomization},
    inputs::BuildInputs,
    program::{Program, Workspace},
    references::{ReferenceKind, collect_plugin_references, collect_references, replace_references},
    remote_paths::{RemotePath, is_remote},
};
use crate::{
    entry::{EntryKind, get_file_name, join_path, strip_directory},
    file_system::{ResolvedEntry, find_mount_directory},
};

/// Stands for `..` in the path of a copy. Flux lets a kustomization load any file of its repository. Kustomize still runs
/// with its load restrictions, which keep it from this host's files, so such a file is copied below the kustomization.
const PARENT_ALIAS: &str = ".muster-parent";
const UNSUPPORTED_URL: &str =
    "only a base can be a Git URL, and a file an HTTP URL; a plugin's configuration can have neither";

/// Resolves `.` and `..` lexically, as Kustomize does. Returns `None` if the path escapes its repository.
pub(super) fn normalize_path(path: &str) -> Option<String> {
    let root = find_mount_directory(path);
    let mut parts = Vec::new();
    for part in path[root.map_or(0, str::len)..].split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." { _ = parts.pop()? } else { parts.push(part) }
    }
    if parts.first().is_some_and(|part| part.eq_ignore_ascii_case(".git")) {
        return None;
    }
    Some(root.into_iter().chain(parts).collect::<Vec<_>>().join("/"))
}

/// The path from `directory` to `target`. Both are relative to the repository root.
pub(super) fn format_relative_path(directory: &str, target: &str) -> String {
    let path_to_root = "../".repeat(directory.split('/').filter(|segment| !segment.is_empty()).count());
    format!("./{path_to_root}{target}")
}

/// Resolves the URL `reference` of the kustomization that has `naming_paths`. Returns `None` if its source cannot be
/// used: the file system keeps that error, and going on lets the other sources be fetched at the same time.
fn mount_remote_path(
    context: &BuildContext,
    naming_paths: &[String; 2],
    kind: ReferenceKind,
    reference: &str,
) -> Result<Option<ResolvedEntry>, BuildError> {
    let remote = RemotePath::from_reference(kind, reference);
    let RemotePath { source, path } = remote.ok_or_else(|| BuildError::from_invalid_input(UNSUPPORTED_URL))?;
    let mount = |naming_path: &String| context.file_system.mount_source(&source, Some(naming_path));
    let Ok(root) = mount(&naming_paths[0]).and_then(|_| mount(&naming_paths[1])) else { return Ok(None) };
    context
        .resolve_path(&root, &path)
        .map(Some)
        .map_err(|error| BuildError::InvalidInput(format!("in {source}, {error}")))
}

/// Adds the kustomization in `directory`, and everything that it references, to the build's inputs.
pub(super) fn collect_inputs(
    context: &BuildContext,
    directory: &str,
    build_inputs: &mut BuildInputs,
    depth: usize,
) -> Result<(), BuildError> {
    if !build_inputs.visited_paths.insert(directory.to_owned()) {
        return Ok(());
    }
    if depth >= limits::MAX_DEPTH {
        return Err(BuildError::InvalidInput(format!(
            "kustomizations are nested deeper than the limit of {} levels",
            limits::MAX_DEPTH
        )));
    }
    let files: Vec<_> = KUSTOMIZATION_FILES
        .into_iter()
        .filter_map(|name| Some((name, context.resolve_path(directory, name).ok()?)))
        .collect();
    if files.is_empty() {
        return Err(BuildError::InvalidInput(format!("{} has no kustomization.yaml", context.format_path(directory))));
    }
    files.into_iter().try_for_each(|(name, entry)| collect_file(context, directory, name, entry, build_inputs, depth))
}

/// The reference by which the kustomization in `directory` loads its copy of the file at `path`. `None` if the file is
/// below `directory`.
fn format_copy_reference(directory: &str, path: &str) -> Option<String> {
    let ancestors = directory.rmatch_indices('/').map(|(index, _)| &directory[..index]);
    let mut ancestors = [directory].into_iter().chain(ancestors).chain([""]).enumerate();
    let (level_count, rest) =
        ancestors.find_map(|(count, ancestor)| Some((count, strip_directory(path, ancestor)?)))?;
    (level_count > 0).then(|| format!("{}{rest}", format!("{PARENT_ALIAS}/").repeat(level_count)))
}

/// Adds `node`, the kustomization file `name` of `directory`, and everything that it references.
pub(super) fn collect_file(
    context: &BuildContext,
    directory: &str,
    name: &str,
    (canonical_path, node): ResolvedEntry,
    build_inputs: &mut BuildInputs,
    depth: usize,
) -> Result<(), BuildError> {
    let path = join_path(directory, name);
    let add_path = |error: BuildError| error.in_file(context.format_path(&path));
    let to_error = |reason: String| add_path(BuildError::InvalidInput(reason));
    let bytes = context.read_file(&canonical_path, &node.handle).map_err(add_path)?;
    let mut pending = Vec::new();
    let documents = yaml::from_slice(&bytes).map_err(|error| to_error(error.to_string()))?;
    for document in &documents {
        collect_references(document, &mut pending).map_err(add_path)?;
    }
    build_inputs.add_file(context, &path, &canonical_path, node.handle.clone())?;
    let document_count = documents.len();
    let document = documents.into_iter().next().unwrap_or_default();
    let paths = [path.clone(), canonical_path];
    let mut kustomization =
        Kustomization::collect(context, directory, paths.clone(), document, build_inputs).map_err(add_path)?;
    let mut local_references = BTreeMap::new();
    for (reference_kind, reference) in pending.extract_if(.., |(_, reference)| is_remote(reference)) {
        let Some((canonical_path, node)) =
            mount_remote_path(context, &paths, reference_kind, &reference).map_err(add_path)?
        else {
            continue;
        };
        let local_reference = if node.kind == EntryKind::Directory {
            self::collect_inputs(context, &canonical_path, build_inputs, depth + 1)?;
            let local_reference = format_relative_path(directory, &canonical_path);
            kustomization.children.push((local_reference.clone(), canonical_path));
            local_reference
        } else {
            // Kustomize loads files only from below the kustomization, and a generator's key is the file's name.
            let file_name = get_file_name(reference.split('?').next().unwrap_or_default());
            let local_reference = format!(".remote-{}/{file_name}", local_references.len());
            let staged_path = join_path(directory, &local_reference);
            build_inputs.add_file(context, &staged_path, &canonical_path, node.handle)?;
            build_inputs.data_files.extend((reference_kind == ReferenceKind::Data).then_some(staged_path));
            local_reference
        };
        local_references.insert(reference, local_reference);
    }
    let mut plugin_files = Vec::new();
    while let Some((reference_kind, reference)) = pending.pop() {
        if is_remote(&reference) {
            return Err(to_error(UNSUPPORTED_URL.to_owned()));
        }
        let staged_path = match normalize_path(&join_path(directory, &reference)) {
            Some(staged_path) if !reference.starts_with('/') => staged_path,
            _ => return Err(to_error(format!("`{reference}` {}", PathErrorKind::OutsideRepository))),
        };
        // A malformed inline patch is parsed as a path, and may contain a secret.
        let subject = if reference.contains([' ', '\n']) { "an entry".to_owned() } else { format!("`{reference}`") };
        let (canonical_path, node) =
            context.resolve_path("", &staged_path).map_err(|error| to_error(format!("{subject} {}", error.kind)))?;
        if node.kind == EntryKind::Directory {
            if reference_kind != ReferenceKind::Resource {
                return Err(to_error(format!("{subject} is a directory; name the files in it")));
            }
            self::collect_inputs(context, &canonical_path, build_inputs, depth + 1)?;
            kustomization.children.push((reference, canonical_path.clone()));
            if staged_path != canonical_path {
                build_inputs.links.insert(staged_path, canonical_path);
            }
            continue;
        }
        let staged_path = match format_copy_reference(directory, &staged_path) {
            Some(local_reference) if context.conventions != BuildConventions::Native => {
                let copy_path = join_path(directory, &local_reference);
                local_references.insert(reference, local_reference);
                copy_path
            }
            _ => staged_path,
        };
        if reference_kind == ReferenceKind::Plugin {
            let mut plugin_paths = Vec::new();
            let plugins = context.parse_yaml(&canonical_path, &node.handle)?;
            for plugin in &plugins {
                collect_plugin_references(plugin, &mut plugin_paths).map_err(add_path)?;
            }
            plugin_files.push((staged_path.clone(), plugins));
            pending.extend(plugin_paths.into_iter().map(|(_, path)| (ReferenceKind::Data, path)));
        }
        if reference_kind == ReferenceKind::Data {
            build_inputs.data_files.push(staged_path.clone());
        }
        build_inputs.add_file(context, &staged_path, &canonical_path, node.handle)?;
    }
    if !local_references.is_empty() {
        replace_references(&mut kustomization.document, &local_references);
        // A URL that is left, as in an inline plugin, would be fetched by Kustomize itself.
        let mut remaining = Vec::new();
        collect_references(&kustomization.document, &mut remaining).map_err(add_path)?;
        if let Some((_, reference)) = remaining.iter().find(|(_, path)| local_references.contains_key(path)) {
            return Err(to_error(match is_remote(reference) {
                true => UNSUPPORTED_URL.to_owned(),
                false => format!("an inline plugin cannot load `{reference}`; move the plugin to a file"),
            }));
        }
        if document_count > 1 && local_references.keys().any(|reference| is_remote(reference)) {
            return Err(to_error(UNSUPPORTED_URL.to_owned()));
        }
        build_inputs.rewritten_files.insert(path.clone(), yaml::to_string(&kustomization.document));
        for (staged_path, original_plugins) in plugin_files {
            let mut plugins = original_plugins.clone();
            for plugin in &mut plugins {
                replace_references(plugin, &local_references);
            }
            if plugins != original_plugins {
                build_inputs.rewritten_files.insert(staged_path, format_documents(&plugins));
            }
        }
    }
    build_inputs.kustomizations.insert(directory.to_owned(), kustomization.into());
    Ok(())
}

pub(super) fn render(
    program: &Program,
    workspace: &Workspace,
    context: &BuildContext,
    build_inputs: &BuildInputs,
    inflation: &Inflation,
) -> Result<RenderedFiles, BuildError> {
    let submodule_paths = context.list_submodule_paths();
    build_inputs.stage_files(context, &workspace.get_staging_directory(), |path, bytes| {
        if let Some(text) = build_inputs.rewritten_files.get(path) {
            return Ok(text.clone().into_bytes());
        }
        if build_inputs.is_data_file(path) {
            return super::reject_ciphertext(bytes);
        }
        let bytes = sops::prepare_for_kustomize(&bytes)?.unwrap_or(bytes);
        if !build_inputs.scanned_files.contains(path) {
            return Ok(bytes);
        }
        flux::prepare_scanned_file(bytes, super::is_read_directly(&context.format_path(path), &submodule_paths))
    })?;
    let aliases = inflation.stage(build_inputs, &workspace.get_staging_directory())?;
    let mut command = workspace.create_command(program);
    command.arg("build").arg(workspace.get_staging_directory().join(&build_inputs.directory));
    let name = format!("{} (built)", context.format_path(&join_path(&build_inputs.directory, "kustomization.yaml")));
    let output = workspace.run(program, &mut command).map_err(|mut error| {
        if let BuildError::ProgramFailed { message, .. } = &mut error {
            *message = context.file_system.replace_mount_paths(&message.replace(PARENT_ALIAS, ".."));
        }
        error
    })?;
    // `buildMetadata` puts each file's path in an annotation.
    let output = output.replace(&format!("{PARENT_ALIAS}/"), "../");
    Ok(vec![(name, inflation::restore_output(output, &aliases)?)])
}
