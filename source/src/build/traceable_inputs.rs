//! Describes a Kustomize build's inputs to the planner, which locates diagnostics in them.

use std::{collections::HashSet, sync::Arc};

use muster_manifests::{ContentId, InputTree, InputTreeFile, SourceFile, TraceableInputs};

use super::{
    context::BuildContext,
    inputs::{BuildInputs, InputFile},
};

/// Wraps `build_inputs` without reading any file.
pub(super) fn describe_inputs<'a>(context: &BuildContext<'a>, build_inputs: BuildInputs) -> TraceableInputs<'a> {
    let id = ContentId::from_bytes(&build_inputs.compute_digest().0);
    let context = context.clone();
    let list = move || {
        let data_paths: HashSet<_> = build_inputs.data_files.iter().collect();
        let describe_file = |(staged_path, input): (&String, &InputFile)| {
            let path = Arc::<str>::from(context.format_path(staged_path));
            let handle = input.handle.clone();
            let file = InputTreeFile {
                file: SourceFile { path: path.clone(), id: input.id },
                is_data: data_paths.contains(staged_path),
                load: Box::new(move || handle.read_file(&path)),
            };
            (staged_path.clone(), file)
        };
        let children = (build_inputs.kustomizations.iter())
            .map(|(directory, kustomization)| (directory.clone(), kustomization.children.clone()));
        InputTree {
            directory: build_inputs.directory.clone(),
            files: build_inputs.files.iter().map(describe_file).collect(),
            children: children.collect(),
        }
    };
    TraceableInputs { id, list: Box::new(list) }
}
