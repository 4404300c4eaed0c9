//! Argo CD's objects, as child Apps.

mod application;
mod application_set;
mod destination;
mod environment;
mod installation;
mod jq_path;
mod namespace;
mod policy;
mod repository;
mod source;
mod spec;
mod sync;

use muster_object::kinds::parse_group;
use serde_json::Value;

use crate::{
    InterpretedTool,
    model::child::ChildSpec,
    parse::{
        interpreter::{ChildKind, DocumentRole, Interpreter},
        lowering::LoweringContext,
        reader::DocumentReader,
    },
};

const GROUP: &str = "argoproj.io";

/// Lowers an Application with its policies, which need its destination.
fn lower_application(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let child = application::lower_application(context, document.clone())?;
    Some(ChildSpec { policies: policy::lower_policies(context, &document)?, ..child })
}

/// The interpreter for `interpret: [argocd]`.
pub(super) struct ArgoCd;

impl Interpreter for ArgoCd {
    fn get_tool(&self) -> InterpretedTool {
        InterpretedTool::ArgoCd
    }

    fn classify_document(&self, reader: &mut DocumentReader, document: &Value) -> DocumentRole {
        match (parse_group(&reader.api_version), reader.kind.as_str()) {
            (GROUP, "Application" | "ApplicationSet") => DocumentRole::Interpreted,
            (GROUP, "AppProject") => {
                policy::warn_of_project_fields(reader, document);
                DocumentRole::Interpreted
            }
            // The operator's description of an installation, and a plugin's definition.
            (GROUP, "ArgoCD" | "ConfigManagementPlugin") => DocumentRole::Omitted,
            ("argocd-image-updater.argoproj.io", _) => {
                reader.warn("kind", installation::IMAGE_UPDATER_WARNING);
                DocumentRole::Omitted
            }
            ("", "ConfigMap") if reader.name == installation::SETTINGS_NAME => {
                installation::check_settings(reader, document);
                DocumentRole::Interpreted
            }
            ("", "ConfigMap") if reader.name == application_set::COMMAND_PARAMETERS_NAME => DocumentRole::Interpreted,
            _ if installation::is_installation_object(reader.location.path(), document) => DocumentRole::Omitted,
            _ => DocumentRole::Deployed,
        }
    }

    fn list_child_kinds(&self) -> &'static [ChildKind] {
        &[
            ChildKind {
                group: GROUP,
                kind: "Application",
                is_deferred: false,
                is_generator: false,
                lower: lower_application,
            },
            ChildKind {
                group: GROUP,
                kind: "ApplicationSet",
                is_deferred: false,
                is_generator: true,
                lower: application_set::lower_application_set,
            },
        ]
    }
}
