//! What renders a build again without its repository: Helm's arguments and a copy of the chart and its values.
//!
//! It is part of the build's cache entry, so the hub archives it. It holds no generated value.

use std::{fs, path::Path};

use muster_manifests::{BuildError, yaml};
use muster_object::{Digest, generated::Values};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::analysis::Extractor;
use crate::{
    artifact::{ArtifactKind, ArtifactLoader},
    build::{
        Builder, RenderedFiles, helm,
        inputs::create_staged_path,
        program::{Program, Workspace},
    },
};

const GENERATOR_FILE: &str = "generator.json";
const FILES_DIRECTORY: &str = "generator";
/// A render can fail to match if a value happens to contain the text that follows it.
const MAX_ATTEMPTS: usize = 3;

/// One run of `helm template`. Paths are relative to the workspace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub arguments: Vec<String>,
    /// The paths of the values documents.
    pub values_files: Vec<String>,
    /// For a chart in the repository, its directory there.
    pub chart_directory: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Generator {
    invocation: Invocation,
    extractor: Extractor,
}

impl Invocation {
    pub fn run(
        &self,
        program: &Program,
        workspace: &Workspace,
        time_zone: Option<&Path>,
    ) -> Result<RenderedFiles, BuildError> {
        let mut command = workspace.create_command(program);
        command.args(&self.arguments).env("TZ", time_zone.unwrap_or(Path::new("UTC")));
        Ok(helm::split_by_template(&workspace.run(program, &mut command)?, self.chart_directory.as_deref()))
    }

    pub(super) fn read_values(&self, workspace: &Workspace) -> Vec<Value> {
        let parse = |path: &String| yaml::from_slice(&fs::read(workspace.home().join(path)).ok()?).ok();
        self.values_files.iter().filter_map(parse).flatten().collect()
    }
}

/// Copies the package and the values files of `invocation` from the directory `source` to `destination`.
fn copy_inputs(invocation: &Invocation, source: &Path, destination: &Path) -> Result<(), BuildError> {
    let mut paths = invocation.values_files.iter().map(String::as_str).chain([helm::PACKAGE_FILE]);
    paths.try_for_each(|path| create_staged_path(destination, path, |copy| fs::copy(source.join(path), copy).map(drop)))
}

/// Saves the generator of the build in `workspace` to its cache entry, `output_directory`.
pub fn save(
    workspace: &Workspace,
    invocation: Invocation,
    extractor: Extractor,
    output_directory: &Path,
) -> Result<(), BuildError> {
    // Only inputs are copied, since the workspace also has Helm's output.
    copy_inputs(&invocation, workspace.home(), &output_directory.join(FILES_DIRECTORY))?;
    let json = serde_json::to_vec(&Generator { invocation, extractor }).expect("it has only strings and numbers");
    fs::write(output_directory.join(GENERATOR_FILE), json)
        .map_err(|error| BuildError::from_io("write to the cache", error))
}

impl Builder {
    /// Renders the build with the key `generator` once more, and returns its generated values.
    pub fn generate_values(&self, generator: Digest, load_artifact: ArtifactLoader) -> Result<Values, BuildError> {
        let is_missing =
            || BuildError::Environment("the chart's build is neither in the cache nor in the archive".into());
        let artifact = self.cache.locate_artifact(ArtifactKind::Output, generator);
        let directory = self.cache.get_or_create_entry(&artifact, load_artifact, |_| Err(is_missing()))?;
        let json = fs::read(directory.join(GENERATOR_FILE)).ok();
        let Generator { invocation, extractor } =
            json.and_then(|json| serde_json::from_slice(&json).ok()).ok_or_else(is_missing)?;
        let program = self.find_helm()?;
        let workspace = Workspace::new(self.options.timeout())?;
        copy_inputs(&invocation, &directory.join(FILES_DIRECTORY), workspace.home())?;
        for _ in 0..MAX_ATTEMPTS {
            if let Some(values) = extractor.extract(&invocation.run(&program, &workspace, None)?) {
                return Ok(values);
            }
        }
        Err(BuildError::from_invalid_input("the chart's output no longer has the structure of its first renders"))
    }
}
