//! The Secrets that Flux's documents name: for variables, for Helm values and for decryption.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{
    ObjectKey,
    generated::Template,
    secret_values::{Lookup, SecretReference, SecretValue, Source, TextFeature},
};
use serde_json::Value;

use crate::{json, parse::lowering::LoweringContext, sops, variables};

/// How an entry becomes a part of a release's values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValuesUse {
    /// It is a values file.
    File,
    /// It is parsed like the value of `--set`.
    TargetPath,
    /// It is one string.
    LiteralTargetPath,
}

/// What Git tells of a Secret.
pub(super) struct SecretEntries {
    secret: SecretReference,
    /// `None` if the Secret is not in Git. An entry is `None` if only agents can read it.
    entries: Option<BTreeMap<String, Option<String>>>,
}

fn read_entries(secret: &Value) -> BTreeMap<String, Option<String>> {
    let mut entries = BTreeMap::new();
    for field in ["data", "stringData"] {
        for (key, value) in secret[field].as_object().into_iter().flatten() {
            let text = value.as_str().unwrap_or_default();
            let decode = || STANDARD.decode(text.replace(['\r', '\n'], "")).unwrap_or_default();
            let is_known = !text.starts_with(sops::CIPHERTEXT_PREFIX) && Template::parse(text).is_none();
            let bytes = is_known.then(|| if field == "data" { decode() } else { text.into() });
            entries.insert(key.clone(), bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    entries
}

/// Looks up the Secret `key`. One that is not in Git is read by agents, which wait for it unless it `is_optional`.
pub(super) fn read_secret(context: &mut LoweringContext, key: &ObjectKey, is_optional: bool) -> SecretEntries {
    let entries = context.find_object(key).map(|secret| read_entries(&secret.parse_value()));
    let is_optional = is_optional && entries.is_none();
    SecretEntries {
        secret: SecretReference { namespace: key.namespace().into(), name: key.name().into(), is_optional },
        entries,
    }
}

impl SecretEntries {
    fn create_lookup(&self, key: &str) -> Lookup {
        Lookup { secrets: vec![self.secret.clone()], key: key.into() }
    }

    /// Returns the variables that it sets as an item of `postBuild.substituteFrom`. If its keys are unknown, it returns
    /// none, and takes precedence over `earlier_variables` instead.
    pub fn list_variables(
        &self,
        context: &mut LoweringContext,
        earlier_variables: &mut BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let access = context.get_secret_access();
        let Some(entries) = &self.entries else {
            access.entries.insert((self.secret.to_key(), None));
            variables::add_live_secret(earlier_variables, &self.secret);
            return BTreeMap::new();
        };
        let mut create_placeholder = |key| {
            let value = Source::Variable(self.create_lookup(key)).into();
            access.add_value(&value);
            value.to_placeholder()
        };
        entries
            .iter()
            .map(|(key, text)| (key.clone(), text.clone().unwrap_or_else(|| create_placeholder(key))))
            .collect()
    }

    /// Returns the entry `key` for the item of `valuesFrom` at `pointer`, or `Some(None)` if that item is skipped.
    pub fn get_helm_value(
        &self,
        context: &mut LoweringContext,
        pointer: &str,
        key: &str,
        usage: ValuesUse,
        is_optional: bool,
    ) -> Option<Option<String>> {
        const FILE_HELP: &str = "give each secret value an item of its own with `targetPath`, and the rest to `values`";
        let lookup = self.create_lookup(key);
        let value = match (self.entries.as_ref().map(|entries| entries.get(key)), usage) {
            (Some(Some(Some(text))), _) => return Some(Some(text.clone())),
            (Some(None), _) if is_optional => return Some(None),
            (Some(None), _) => return context.fail(pointer, format!("{} has no key `{key}`", self.secret.to_key())),
            (None, ValuesUse::File) if is_optional => {
                context.get_secret_access().add_value(&Source::Absent(lookup).into());
                return Some(None);
            }
            (entry, ValuesUse::File) => {
                let state = if entry.is_some() { "encrypted" } else { "not in Git" };
                let message =
                    format!("{lookup} is a whole values file and is {state}, so the hub cannot render the chart");
                context.error(pointer, message).help(FILE_HELP);
                return None;
            }
            (_, ValuesUse::TargetPath) => SecretValue {
                source: Source::Entry(lookup),
                forbidden: [TextFeature::NonString, TextFeature::SetSyntax].into(),
            },
            (_, ValuesUse::LiteralTargetPath) => Source::Entry(lookup).into(),
        };
        context.get_secret_access().add_value(&value);
        Some(Some(value.to_placeholder()))
    }
}

/// Reads the `decryption` of the Kustomization `document`.
pub(super) fn read_decryption(context: &mut LoweringContext, document: &Value) {
    let decryption = &document["spec"]["decryption"];
    if decryption.is_null() {
        return;
    }
    if decryption["provider"] != "sops" {
        context.error("spec/decryption/provider", "the only provider is `sops`");
    }
    if !decryption["serviceAccountName"].is_null() {
        context.warn("spec/decryption/serviceAccountName", "this has no effect: agents decrypt only with age keys");
    }
    let name = json::get_string(decryption, "/secretRef/name");
    let key_secret = (!name.is_empty()).then(|| ObjectKey::new("", "Secret", context.key.namespace(), name));
    context.get_secret_access().key_secret = key_secret;
}
