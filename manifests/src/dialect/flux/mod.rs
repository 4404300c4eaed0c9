//! Flux's objects, as child Apps.
//!
//! A Kustomization or a HelmRelease becomes one build, whose source, ConfigMaps and Secrets it looks up in the outputs
//! of all Apps. An ArtifactGenerator and a FluxInstance only generate documents.

mod artifact_generator;
mod chart;
mod data;
mod helm_release;
mod installation;
mod kustomization;
mod policy;
mod post_build;
mod secrets;
mod source;
mod spec;
mod sync;
mod target_path;
mod values;

use muster_object::kinds::parse_group;
use serde_json::Value;

use crate::{
    InterpretedTool,
    model::child::ChildSpec,
    parse::{
        interpreter::{ChildKind, DocumentRole, Interpreter, LowerChildFn},
        lowering::LoweringContext,
        reader::DocumentReader,
    },
};
use spec::{EXTENSIONS_GROUP, HELM_GROUP, KUSTOMIZE_GROUP, OPERATOR_GROUP, SOURCE_GROUP};

const fn describe_generator(group: &'static str, kind: &'static str, lower: LowerChildFn) -> ChildKind {
    ChildKind { group, kind, is_deferred: false, is_generator: true, lower }
}

const CHILD_KINDS: &[ChildKind] = &[
    ChildKind {
        group: KUSTOMIZE_GROUP,
        kind: "Kustomization",
        is_deferred: false,
        is_generator: false,
        lower: kustomization::lower,
    },
    ChildKind {
        group: HELM_GROUP,
        kind: "HelmRelease",
        is_deferred: true,
        is_generator: false,
        lower: helm_release::lower,
    },
    describe_generator(EXTENSIONS_GROUP, "ArtifactGenerator", artifact_generator::lower),
    describe_generator(OPERATOR_GROUP, "FluxInstance", installation::lower),
    describe_generator(OPERATOR_GROUP, "ResourceSet", reject_resource_set),
];
const SOURCE_KINDS: [&str; 5] = ["ExternalArtifact", "GitRepository", "HelmChart", "HelmRepository", "OCIRepository"];

/// A ResourceSet is a child App that fails, so that the Apps that wait for its objects do not go on without them.
fn reject_resource_set(context: &mut LoweringContext, _document: Value) -> Option<ChildSpec> {
    context
        .error("kind", "a ResourceSet is not supported, so its objects are not deployed")
        .help("commit the output of `flux-operator build resourceset` in its place");
    None
}

/// Warns of the fields of a source's spec, or of a chart template's, at `pointer` that have no effect.
fn warn_of_source_fields(reader: &mut DocumentReader, document: &Value, pointer: &str) {
    let Some(spec) = document.pointer(pointer) else { return };
    if !spec["verify"].is_null() {
        let help = match reader.kind.as_str() {
            "GitRepository" => "require signed commits with `allowedSignersFile` or `pgpKeysFile` in --credentials",
            _ => "pin an OCI artifact by its `digest`, and verify that in CI",
        };
        reader.warn(format!("{pointer}/verify"), "`verify` is not supported: no signature is checked").help(help);
    }
    if spec["suspend"] == true {
        reader
            .warn(format!("{pointer}/suspend"), "`suspend` is not supported on a source: its new versions are deployed")
            .help("pin its version, or suspend the objects that use it");
    }
}

/// The interpreter for `interpret: [flux]`.
pub(super) struct Flux;

impl Interpreter for Flux {
    fn get_tool(&self) -> InterpretedTool {
        InterpretedTool::Flux
    }

    fn classify_document(&self, reader: &mut DocumentReader, document: &Value) -> DocumentRole {
        let (group, kind) = (parse_group(&reader.api_version).to_owned(), reader.kind.clone());
        if installation::is_controller_object(document) {
            policy::warn_of_controller_flags(reader, document);
            // A controller's flags restrict the documents that it reconciles.
            return if kind == "Deployment" { DocumentRole::Interpreted } else { DocumentRole::Omitted };
        }
        if !installation::is_flux_group(&group) {
            return DocumentRole::Deployed;
        }
        if group == SOURCE_GROUP && SOURCE_KINDS.contains(&kind.as_str()) {
            warn_of_source_fields(reader, document, "/spec");
            return DocumentRole::Interpreted;
        }
        if CHILD_KINDS.iter().any(|child| child.group == group && child.kind == kind) {
            warn_of_source_fields(reader, document, "/spec/chart/spec");
            return DocumentRole::Interpreted;
        }
        let help = match (group.split('.').next(), kind.as_str()) {
            (_, "Receiver") => Some("send the webhook to the hub instead"),
            (Some("notification"), _) => Some("the hub has its own notifications and commit statuses"),
            (Some("image"), _) => Some("let CI or a dependency bot commit new image tags"),
            _ => None,
        };
        reader.warn("kind", format!("Flux's {kind} is not supported, so it is left out")).help_if_some(help);
        DocumentRole::Omitted
    }

    fn list_child_kinds(&self) -> &'static [ChildKind] {
        CHILD_KINDS
    }
}
