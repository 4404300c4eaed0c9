//! Resolves a reference to a GitRepository, an OCIRepository or an ExternalArtifact into the files of a build.

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::spec::{BOOTSTRAP_NAME, ObjectReference, SOURCE_GROUP, parse_spec, to_option};
use crate::{
    ArtifactCopy, BuildConventions, BuildRequest, SourceFilter, SourceRef, ToolOptions, VersionSelector,
    diagnostics::location::SourceLocation, model::Object, parse::lowering::LoweringContext,
};

/// On a generated GitRepository, this annotation makes it stand for the root App's source.
pub(super) const ROOT_SOURCE_ANNOTATION: &str = "muster.dev/root-source";
/// The field of a generated ExternalArtifact's spec that has its [`ArtifactCopy`] list.
pub(super) const COPIES_FIELD: &str = "copies";

/// The files of a Flux source.
#[derive(Default)]
pub(super) struct Artifact {
    /// `None` for the fleet repository, and if there are `copies`.
    pub source: Option<SourceRef>,
    pub filter: SourceFilter,
    /// If there are any, the files are those that they assemble.
    pub copies: Vec<ArtifactCopy>,
}

impl Artifact {
    /// A request to build the directory `path` with Flux's conventions.
    pub fn into_build(self, path: String) -> BuildRequest {
        let Self { source, filter, copies } = self;
        let tool_options =
            ToolOptions { conventions: BuildConventions::Flux, filter, copies, ..ToolOptions::default() };
        BuildRequest { source, path, tool_options, ..BuildRequest::default() }
    }

    /// A copy operation from this artifact, which must have no `copies` of its own.
    pub fn create_copy(&self, from: String, to: String) -> ArtifactCopy {
        ArtifactCopy { source: self.source.clone(), filter: self.filter.clone(), from, to, ..ArtifactCopy::default() }
    }
}

/// The fields that configure how Flux fetches a source. muster has its own credentials and intervals.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FetchSettings {
    _access_from: Value,
    _cert_secret_ref: Value,
    _insecure: Value,
    _interval: Value,
    _provider: Value,
    _proxy_secret_ref: Value,
    _secret_ref: Value,
    _service_account_name: Value,
    _suspend: Value,
    _timeout: Value,
    _verify: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct GitRepositorySpec {
    url: String,
    #[serde(rename = "ref")]
    reference: GitReference,
    ignore: Option<String>,
    sparse_checkout: Vec<String>,
    include: Vec<Include>,
    _git_implementation: Value,
    _recurse_submodules: Value,
    #[serde(flatten)]
    _settings: FetchSettings,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct GitReference {
    branch: String,
    tag: String,
    semver: String,
    name: String,
    commit: String,
}

impl GitReference {
    /// Chooses among the fields with Flux's precedence.
    fn into_selector(self) -> VersionSelector {
        let parse_name = |name: String| match (name.strip_prefix("refs/heads/"), name.strip_prefix("refs/tags/")) {
            (Some(branch), _) => VersionSelector::Branch(branch.into()),
            (_, Some(tag)) => VersionSelector::Tag(tag.into()),
            _ => VersionSelector::from_reference(&name),
        };
        (to_option(self.commit.to_ascii_lowercase()).map(VersionSelector::Commit))
            .or(to_option(self.name).map(parse_name))
            .or(to_option(self.tag).map(VersionSelector::Tag))
            .or(to_option(self.semver).map(VersionSelector::Semver))
            .unwrap_or_else(|| VersionSelector::Branch(to_option(self.branch).unwrap_or_else(|| "master".into())))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Include {
    repository: ObjectReference,
    from_path: String,
    to_path: String,
}

/// The spec of an OCIRepository, which a HelmRelease can also have inline.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OciRepositorySpec {
    url: String,
    #[serde(rename = "ref")]
    reference: OciReference,
    ignore: Option<String>,
    _layer_selector: Value,
    #[serde(flatten)]
    _settings: FetchSettings,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct OciReference {
    digest: String,
    semver: String,
    semver_filter: String,
    tag: String,
}

impl OciRepositorySpec {
    /// Returns the artifact. `location` is that of the spec.
    pub fn into_artifact(self, context: &mut LoweringContext, location: &SourceLocation) -> Option<Artifact> {
        let OciReference { digest, semver, semver_filter, tag } = self.reference;
        if digest.is_empty() && !semver.is_empty() && !semver_filter.is_empty() {
            context
                .error_at(location.join("ref/semverFilter"), "`semverFilter` is not supported")
                .help("select the tags with the range in `semver` alone, or set `tag`");
            return None;
        }
        if !self.url.starts_with("oci://") {
            context.error_at(location.join("url"), "an OCIRepository's `url` must start with oci://");
            return None;
        }
        let selector = (to_option(digest).map(VersionSelector::Digest))
            .or(to_option(semver).map(VersionSelector::Semver))
            .or(to_option(tag).map(VersionSelector::Tag));
        let source = SourceRef { repo: self.url, selector: selector.unwrap_or(VersionSelector::Default) };
        let filter = SourceFilter { ignore: self.ignore, ..SourceFilter::default() };
        Some(Artifact { source: Some(validate_source(context, location, source)?), filter, copies: Vec::new() })
    }
}

fn validate_source(context: &mut LoweringContext, location: &SourceLocation, source: SourceRef) -> Option<SourceRef> {
    let Err(error) = source.validate() else { return Some(source) };
    let is_url_error = SourceRef { selector: VersionSelector::Default, ..source }.validate().is_err();
    context.error_at(location.join(if is_url_error { "url" } else { "ref" }), error.to_string());
    None
}

/// Returns the source document `key`, or reports at `location` that no App's output has it.
pub(super) fn require_source<'a>(
    context: &mut LoweringContext<'a>,
    location: &SourceLocation,
    key: &ObjectKey,
) -> Option<&'a Object> {
    let found = context.find_object(key);
    if found.is_none() {
        let help = match key.kind() {
            "ExternalArtifact" => "an ExternalArtifact must come from an ArtifactGenerator in Git",
            _ => "declare it in a directory that a Kustomization builds; without `namespace`, it is in the referrer's",
        };
        let message = format!("no App's output has the {} {}/{}", key.kind(), key.namespace(), key.name());
        context.error_at(location.clone(), message).help(help);
    }
    found
}

/// Reports that the reference at `location` has a `kind` other than `expected_kinds`.
pub(super) fn reject_source_kind<T>(
    context: &mut LoweringContext,
    location: &SourceLocation,
    kind: &str,
    expected_kinds: &str,
) -> Option<T> {
    if kind == "Bucket" {
        context
            .error_at(location.join("kind"), "a Bucket is not supported as a source")
            .help("publish its files to a Git repository, or as an OCI artifact");
    } else {
        context.error_at(location.join("kind"), format!("`kind` must be {expected_kinds}"));
    }
    None
}

/// Resolves the source `key`, which the reference at `location` names.
pub(super) fn resolve_artifact(
    context: &mut LoweringContext,
    location: &SourceLocation,
    key: &ObjectKey,
) -> Option<Artifact> {
    resolve_nested_artifact(context, location, key, false)
}

/// Resolves a source from which files are copied, and which therefore cannot be assembled from copies itself.
pub(super) fn resolve_copied_artifact(
    context: &mut LoweringContext,
    location: &SourceLocation,
    key: &ObjectKey,
) -> Option<Artifact> {
    if ["HelmChart", "ExternalArtifact"].contains(&key.kind()) {
        let message = format!("copying files from the kind {} is not supported", key.kind());
        context.error_at(location.join("kind"), message).help("copy them from a GitRepository or an OCIRepository");
        return None;
    }
    resolve_nested_artifact(context, location, key, true)
}

fn resolve_nested_artifact(
    context: &mut LoweringContext,
    location: &SourceLocation,
    key: &ObjectKey,
    is_copied: bool,
) -> Option<Artifact> {
    let kind = key.kind();
    if !["GitRepository", "OCIRepository", "ExternalArtifact"].contains(&kind) {
        return reject_source_kind(context, location, kind, "GitRepository, OCIRepository or ExternalArtifact");
    }
    let root = Artifact { source: context.lineage.root_source.clone(), ..Artifact::default() };
    let is_root_kind =
        kind == "GitRepository" || (kind == "OCIRepository" && root.source.as_ref().is_some_and(SourceRef::is_oci));
    if is_root_kind && key.name() == BOOTSTRAP_NAME && context.find_object(key).is_none() {
        return Some(root);
    }
    let object = require_source(context, location, key)?;
    let mut document = object.parse_value();
    let spec_location = object.location.join("spec");
    match kind {
        "OCIRepository" => parse_spec::<OciRepositorySpec>(context, &object.location, &document)?
            .into_artifact(context, &spec_location),
        "ExternalArtifact" => read_generated_copies(context, location, key, document["spec"].take()),
        _ => {
            let spec: GitRepositorySpec = parse_spec(context, &object.location, &document)?;
            let source = if document["metadata"]["annotations"][ROOT_SOURCE_ANNOTATION].is_null() {
                let source = SourceRef { repo: spec.url, selector: spec.reference.into_selector() };
                Some(validate_source(context, &spec_location, source)?)
            } else {
                root.source
            };
            let filter = SourceFilter { ignore: spec.ignore, sparse_checkout: spec.sparse_checkout };
            let artifact = Artifact { source, filter, copies: Vec::new() };
            if spec.include.is_empty() {
                Some(artifact)
            } else if is_copied {
                let message = "`include` is not supported in a GitRepository from which another source copies files";
                context.error_at(spec_location.join("include"), message);
                None
            } else {
                add_includes(context, object, &artifact, spec.include)
            }
        }
    }
}

fn read_generated_copies(
    context: &mut LoweringContext,
    location: &SourceLocation,
    key: &ObjectKey,
    spec: Value,
) -> Option<Artifact> {
    let copies = Vec::<ArtifactCopy>::deserialize(&spec[COPIES_FIELD]).unwrap_or_default();
    // A user can write this document too, so its URLs are not trusted.
    if copies.is_empty() || copies.iter().flat_map(|copy| &copy.source).any(|source| source.validate().is_err()) {
        let message = format!("the ExternalArtifact {} does not come from an ArtifactGenerator in Git", key.name());
        context.error_at(location.clone(), message);
        return None;
    }
    Some(Artifact { copies, ..Artifact::default() })
}

/// Returns `artifact`, which is that of the GitRepository `object`, with the files of `includes` copied into it.
fn add_includes(
    context: &mut LoweringContext,
    object: &Object,
    artifact: &Artifact,
    includes: Vec<Include>,
) -> Option<Artifact> {
    let to_prefix = |path: &str| -> String {
        path.split('/').filter(|name| !["", "."].contains(name)).map(|name| format!("{name}/")).collect()
    };
    let mut copies = vec![artifact.create_copy("**".into(), String::new())];
    for (index, Include { repository, from_path, to_path }) in includes.into_iter().enumerate() {
        let key = ObjectKey::new(SOURCE_GROUP, "GitRepository", object.key.namespace(), &repository.name);
        let included = resolve_copied_artifact(context, &object.location.join(format!("spec/include/{index}")), &key)?;
        let destination = to_option(to_path).unwrap_or(repository.name);
        copies.push(included.create_copy(to_prefix(&from_path) + "**", to_prefix(&destination)));
    }
    Some(Artifact { copies, ..Artifact::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn git_reference_fields_have_the_precedence_of_flux() {
        use VersionSelector::*;
        for (reference, expected) in [
            (json!({}), Branch("master".into())),
            (json!({"branch": "dev", "tag": ""}), Branch("dev".into())),
            (json!({"branch": "dev", "semver": "1.x"}), Semver("1.x".into())),
            (json!({"tag": "v1", "semver": "1.x"}), Tag("v1".into())),
            (json!({"tag": "v1", "name": "refs/heads/a/b"}), Branch("a/b".into())),
            (json!({"name": "refs/tags/v2"}), Tag("v2".into())),
            (json!({"name": "refs/pull/4/head"}), Reference("refs/pull/4/head".into())),
            (json!({"name": "refs/heads/a", "commit": "AB12"}), Commit("ab12".into())),
        ] {
            assert_eq!(GitReference::deserialize(&reference).unwrap().into_selector(), expected, "{reference}");
        }
    }
}
