//! Lowers an ArtifactGenerator into ExternalArtifact documents, each of which lists its resolved copy operations.

use std::collections::BTreeMap;

use muster_object::{
    ObjectKey,
    names::{is_dns_label, is_dns_subdomain},
};
use regex_lite::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    source::{Artifact, COPIES_FIELD, resolve_copied_artifact},
    spec::{ObjectReference, SOURCE_GROUP, parse_spec, to_option},
};
use crate::{
    ArtifactCopy, CopyStrategy, FileQuery, FileQueryKind, model::child::ChildSpec, parse::lowering::LoweringContext,
    variables::is_valid_name,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct GeneratorSpec {
    sources: Vec<AliasedSource>,
    path_pattern: String,
    artifacts: Vec<OutputArtifact>,
    managed_namespaces: Value,
    _common_metadata: Value,
    _service_account_name: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct AliasedSource {
    alias: String,
    #[serde(flatten)]
    reference: ObjectReference,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct OutputArtifact {
    name: String,
    namespace: String,
    copy: Vec<CopyOperation>,
    _inputs_from: Value,
    _origin_revision: Value,
    _revision: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct CopyOperation {
    from: String,
    to: String,
    exclude: Vec<String>,
    #[schemars(with = "String", extend("enum" = ["Overwrite", "Merge", "Extract"]))]
    strategy: CopyStrategy,
    optional: bool,
}

/// The values of a path pattern's captures for one directory, by `{name}`.
type Captures = BTreeMap<String, String>;

fn substitute_captures(text: &str, captures: &Captures) -> String {
    captures.iter().fold(text.to_owned(), |text, (placeholder, value)| text.replace(placeholder, value))
}

/// Returns the source and the path that `text`, of the form `@ALIAS/PATH`, names.
fn parse_aliased_path<'a>(
    context: &mut LoweringContext,
    pointer: &str,
    text: &'a str,
    sources: &'a BTreeMap<String, Artifact>,
) -> Option<(&'a Artifact, &'a str)> {
    let parts = text.strip_prefix('@').and_then(|text| text.split_once('/'));
    parts
        .and_then(|(alias, path)| Some((sources.get(alias)?, path)))
        .or_else(|| context.fail(pointer, "this must start with `@`, an alias from `sources`, and `/`"))
}

/// Compiles a path with `{name}` captures. Returns `None` if a capture is malformed or repeated.
fn compile_path_pattern(pattern: &str) -> Option<Regex> {
    let mut pieces = pattern.split('{');
    let mut expression = format!("^{}", regex_lite::escape(pieces.next()?));
    for piece in pieces {
        let (name, literal) = piece.split_once('}').filter(|(name, _)| is_valid_name(name))?;
        expression += &format!("(?P<{name}>[^/]+){}", regex_lite::escape(literal));
    }
    Regex::new(&(expression + "$")).ok()
}

/// Returns the captures of each directory that matches `path_pattern`.
fn match_directories(
    context: &mut LoweringContext,
    path_pattern: &str,
    sources: &BTreeMap<String, Artifact>,
) -> Option<Vec<Captures>> {
    const POINTER: &str = "spec/pathPattern";
    let (artifact, pattern) = parse_aliased_path(context, POINTER, path_pattern, sources)?;
    let Some(regex) = compile_path_pattern(pattern) else {
        return context.fail(POINTER, "each capture must have the form `{name}`, with a name of its own");
    };
    let literal_prefix = pattern.split('{').next().unwrap_or_default();
    let prefix = literal_prefix.rsplit_once('/').unwrap_or_default().0.to_owned();
    let query = FileQuery { prefix, kind: FileQueryKind::Directories };
    let directories = context.read_files(POINTER, artifact.source.clone(), &query)?;
    let matches = directories.iter().filter_map(|directory| regex.captures(&directory.path));
    let names = || regex.capture_names().flatten();
    Some(matches.map(|found| names().map(|name| (format!("{{{name}}}"), found[name].to_owned())).collect()).collect())
}

fn lower_copy(
    context: &mut LoweringContext,
    pointer: &str,
    operation: &CopyOperation,
    sources: &BTreeMap<String, Artifact>,
    captures: &Captures,
) -> Option<ArtifactCopy> {
    let (artifact, from) = parse_aliased_path(context, &format!("{pointer}/from"), &operation.from, sources)?;
    let Some(to) = operation.to.strip_prefix("@artifact/") else {
        return context.fail(format!("{pointer}/to"), "`to` must start with `@artifact/`");
    };
    Some(ArtifactCopy {
        exclude: operation.exclude.iter().map(|glob| substitute_captures(glob, captures)).collect(),
        strategy: operation.strategy,
        is_optional: operation.optional,
        ..artifact.create_copy(substitute_captures(from, captures), substitute_captures(to, captures))
    })
}

pub(super) fn lower(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let (key, location) = (context.key, context.location);
    let spec: GeneratorSpec = parse_spec(context, location, &document)?;
    if !spec.managed_namespaces.is_null() {
        context.warn("spec/managedNamespaces", "`managedNamespaces` is not supported, so it creates no Namespace");
    }
    let mut sources = BTreeMap::new();
    for (index, AliasedSource { alias, reference }) in spec.sources.into_iter().enumerate() {
        let location = location.join(format!("spec/sources/{index}"));
        sources.insert(alias, resolve_copied_artifact(context, &location, &reference.to_key(SOURCE_GROUP, key))?);
    }
    let matches = match spec.path_pattern.as_str() {
        "" => vec![Captures::new()],
        path_pattern => match_directories(context, path_pattern, &sources)?,
    };
    let mut documents = BTreeMap::new();
    for captures in &matches {
        for (index, artifact) in spec.artifacts.iter().enumerate() {
            let pointer = format!("spec/artifacts/{index}");
            let render_name = |template| substitute_captures(template, captures).to_lowercase();
            let name = render_name(&artifact.name);
            let namespace = to_option(render_name(&artifact.namespace)).unwrap_or_else(|| key.namespace().to_owned());
            if !is_dns_subdomain(&name) || !is_dns_label(&namespace) {
                return context.fail(pointer, format!("`{namespace}/{name}` is not a valid namespace and name"));
            }
            let copies = artifact.copy.iter().enumerate().map(|(index, operation)| {
                lower_copy(context, &format!("{pointer}/copy/{index}"), operation, &sources, captures)
            });
            let document = json!({
                "apiVersion": format!("{SOURCE_GROUP}/v1"),
                "kind": "ExternalArtifact",
                "metadata": {"name": name, "namespace": namespace},
                "spec": {COPIES_FIELD: copies.collect::<Option<Vec<_>>>()?},
            });
            if documents.insert(ObjectKey::new(SOURCE_GROUP, "ExternalArtifact", &namespace, &name), document).is_some()
            {
                return context.fail(pointer, format!("two artifacts have the name `{namespace}/{name}`"));
            }
        }
    }
    Some(ChildSpec { documents: documents.into_values().collect(), ..ChildSpec::default() })
}
