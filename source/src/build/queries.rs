//! Answers the planner's questions about a build's repository, without running a program.

use muster_manifests::{BuildError, BuildRequest, FileQuery, FileQueryKind, FileQueryResult, MatchedFile, limits};

use super::{
    context::BuildContext,
    inputs::{MAX_FILE_COUNT, MAX_TOTAL_BYTES},
    values_files::is_path_missing,
};
use crate::{
    entry::{EntryKind, join_path, remove_dot_segments},
    file_system::{FleetTree, compile_text_glob},
};

/// Runs `query` on the source of `build`.
pub(crate) fn read_matching_files(fleet: &FleetTree, build: &BuildRequest, query: &FileQuery) -> FileQueryResult {
    let context = BuildContext::new(fleet, &BuildRequest { is_rooted: true, ..build.clone() });
    let files = list_matches(&context, query);
    let files = context.file_system.get_source_error().map_or(files, Err);
    FileQueryResult { sources: context.file_system.list_sources(), files: files.map(Into::into) }
}

fn list_matches(context: &BuildContext, query: &FileQuery) -> Result<Vec<MatchedFile>, BuildError> {
    let file_system = &context.file_system;
    let globs = match &query.kind {
        FileQueryKind::Directories => None,
        FileQueryKind::Files(globs) => {
            Some(globs.iter().map(|glob| compile_text_glob(glob)).collect::<Result<Vec<_>, _>>()?)
        }
    };
    let prefix = remove_dot_segments(&query.prefix);
    let start = match context.resolve_path(&context.origin, &prefix) {
        Ok((start, node)) if node.kind == EntryKind::Directory => start,
        // An unreadable directory must not look like an empty one, whose Applications would be removed.
        Err(error) if !is_path_missing(file_system, &join_path(&context.origin, &prefix)) => return Err(error.into()),
        _ => return Ok(Vec::new()),
    };
    let mut files = Vec::new();
    let mut total_bytes = 0;
    file_system.walk_directory(&start, |entry| {
        let path = join_path(&prefix, entry.relative_path);
        match &globs {
            None if entry.is_directory() => files.push(MatchedFile { path, content: Vec::new() }),
            Some(globs) if globs.iter().any(|glob| glob.is_match(&path)) => {
                if let Some((canonical_path, node)) = file_system.resolve_file(&entry)? {
                    let content = context.read_file(&canonical_path, &node.handle)?;
                    total_bytes += content.len();
                    files.push(MatchedFile { path, content });
                }
            }
            _ => {}
        }
        if files.len() > MAX_FILE_COUNT || total_bytes > MAX_TOTAL_BYTES {
            return Err(BuildError::InvalidInput(format!(
                "the matches exceed the limit of {MAX_FILE_COUNT} paths or {} MiB",
                MAX_TOTAL_BYTES / limits::MIB
            )));
        }
        Ok(true)
    })?;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

/// The canonical path of the directory of `build`. For an assembled tree, that of the directory that was copied.
pub(crate) fn locate_directory(fleet: &FleetTree, build: &BuildRequest) -> Option<String> {
    let context = BuildContext::open(fleet, build).ok().filter(|_| build.helm.chart.is_none())?;
    let (path, node) = context.resolve_path(&context.origin, &context.path).ok()?;
    context.file_system.list_origins(&path).pop().filter(|_| node.kind == EntryKind::Directory)
}
