//! JSON Schemas for editors, generated from the types that parse the files.

use schemars::{
    JsonSchema, Schema,
    generate::SchemaSettings,
    transform::{RecursiveTransform, Transform},
};
use serde_json::{Value, json};

use super::{
    DIALECTS,
    kubefed::{WRAPPER_API_VERSION, WrapperSpec},
};
use crate::parse::reader::Manifest;

/// A schema for each kind that muster reads itself, by file stem: `split`, `karmada-cluster`, `federated` and so on.
pub fn list_kind_schemas() -> Vec<(String, Value)> {
    let fixed_kinds = DIALECTS.list_kinds().map(|kind| {
        let prefix = if kind.api_version.starts_with("cluster.karmada.io") { "karmada-" } else { "" };
        (format!("{prefix}{}", kind.kind.to_lowercase()), kind.api_version, json!({"const": kind.kind}), kind.schema)
    });
    let wrapper = (
        "federated".to_owned(),
        WRAPPER_API_VERSION,
        json!({"type": "string", "pattern": "^Federated"}),
        Manifest::<WrapperSpec>::json_schema as _,
    );
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let build = |(name, api_version, kind, build): (String, &str, Value, fn(&mut _) -> Schema)| {
        let mut schema = build(&mut settings.clone().into_generator());
        RecursiveTransform(reject_unknown_fields).transform(&mut schema);
        let mut schema = schema.to_value();
        schema["$schema"] = json!(settings.meta_schema);
        muster_object::patch::take(&mut schema, "/description");
        schema["required"] = json!(["apiVersion", "kind", "metadata"]);
        schema["properties"]["apiVersion"] = json!({"const": api_version});
        schema["properties"]["kind"] = kind;
        (name, schema)
    };
    fixed_kinds.chain([wrapper]).map(build).collect()
}

fn reject_unknown_fields(schema: &mut Schema) {
    if schema.get("properties").is_some() {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    // Editors do not support Kubernetes' extensions, and a quantity may be any number.
    if schema.remove("x-kubernetes-int-or-string").is_some() {
        *schema = schemars::json_schema!({"type": ["string", "number"]});
    }
}

/// One schema for any file of a repository. It dispatches on `apiVersion` and `kind`, and accepts other objects.
pub fn build_repository_schema() -> Value {
    let case = |(_, mut schema): (String, Value)| {
        muster_object::patch::take(&mut schema, "/$schema");
        let identity = json!({"apiVersion": schema["properties"]["apiVersion"], "kind": schema["properties"]["kind"]});
        json!({"if": {"properties": identity, "required": ["apiVersion", "kind"]}, "then": schema})
    };
    json!({"$schema": SchemaSettings::draft07().meta_schema, "title": "muster", "allOf": Vec::from_iter(list_kind_schemas().into_iter().map(case))})
}
