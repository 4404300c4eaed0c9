//! `muster federate`: wraps plain objects in KubeFed's federated kinds.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use muster_manifests::{ReadError, escape_controls, limits, list, strip, yaml};
use muster_object::{ObjectKey, kinds, patch, pod};
use serde_json::{Value, json};

use super::{ManifestFormat, Outcome, print_json};

/// The arguments of `muster federate`.
#[derive(clap::Args)]
pub struct Federate {
    /// Manifests, or exports from `kubectl get -o yaml`; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Place the objects on this cluster instead of all; may be repeated
    #[arg(long)]
    cluster: Vec<String>,
    /// The output format
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: ManifestFormat,
}

fn read_objects(path: &Path) -> anyhow::Result<Vec<Value>> {
    let name = path.display().to_string();
    let input: Box<dyn Read> = match name.as_str() {
        "-" => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?),
    };
    let mut bytes = Vec::new();
    input
        .take(limits::MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ReadError::check_size(&name, bytes.len() as u64)?;
    let documents = yaml::from_slice(&bytes).map_err(|error| anyhow!("{name}:{}: {}", error.line, error.message))?;
    let mut objects = Vec::new();
    for document in documents {
        match document["items"].as_array() {
            Some(items) if list::get_item_kind(&document).is_some() => {
                for mut item in items.iter().cloned() {
                    list::inherit_type(&mut item, &document);
                    objects.push(item);
                }
            }
            _ => objects.push(document),
        }
    }
    Ok(objects)
}

/// Whether a controller generates the object in each cluster, so that it does not belong in Git.
fn is_generated(key: &ObjectKey, object: &Value) -> bool {
    pod::iter_items(&object["metadata"]["ownerReferences"]).any(|owner| owner["controller"] == true)
        || key.kind() == "Event"
        || (key.is("", "Endpoints") && object["metadata"]["uid"].is_string())
        || (key.is("", "ConfigMap") && key.name() == "kube-root-ca.crt")
}

impl Federate {
    pub(super) fn run(self, output: &mut dyn Write) -> anyhow::Result<Outcome> {
        let mut federated = Vec::new();
        for path in &self.files {
            for (object, number) in read_objects(path)?.into_iter().zip(1..) {
                let key = ObjectKey::from_manifest(&object).with_context(|| {
                    format!("{}: object {number} lacks `apiVersion`, `kind` or a name", path.display())
                })?;
                if ["kubefed.io", "karmada.io", "muster.dev"].iter().any(|group| key.group().ends_with(group)) {
                    federated.push(object);
                } else if is_generated(&key, &object) {
                    eprintln!(
                        "skipped {}: a controller generates it in each cluster",
                        escape_controls(&key.to_string())
                    );
                } else {
                    federated.push(self.wrap_object(&key, object));
                }
            }
        }
        match self.output {
            ManifestFormat::Json => {
                print_json(output, &json!({"apiVersion": "v1", "kind": "List", "items": federated}))?
            }
            ManifestFormat::Yaml => {
                for object in &federated {
                    write!(output, "---\n{}", yaml::to_string(object))?;
                }
            }
        }
        Ok(Outcome::Success)
    }

    fn wrap_object(&self, key: &ObjectKey, mut template: Value) -> Value {
        strip::remove_assigned_fields(&mut template);
        strip::remove_server_fields(&mut template);
        if key.is("", "Service") {
            let ports = template.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten();
            if ports.filter_map(|port| patch::take(port, "/nodePort")).count() > 0 {
                eprintln!(
                    "{}: omitted `nodePort`, so that each cluster assigns its own",
                    escape_controls(&key.to_string())
                );
            }
            patch::take(&mut template, "/spec/healthCheckNodePort");
        }
        if kinds::find_by_key(key).is_some_and(|kind| template["apiVersion"] == kind.api_version) {
            patch::take(&mut template, "/apiVersion");
        }
        for pointer in ["/kind", "/metadata/name", "/metadata/namespace"] {
            patch::take(&mut template, pointer);
        }
        if template["metadata"] == json!({}) {
            patch::take(&mut template, "/metadata");
        }
        let mut metadata = json!({"name": key.name()});
        match key.effective_namespace() {
            "" => {}
            namespace => metadata["namespace"] = namespace.into(),
        }
        let placement = match &self.cluster[..] {
            [] => json!({"clusterSelector": {"matchLabels": {}}}),
            names => json!({"clusters": Vec::from_iter(names.iter().map(|name| json!({"name": name})))}),
        };
        let kind = format!("Federated{}", key.kind());
        json!({"apiVersion": "types.kubefed.io/v1beta1", "kind": kind, "metadata": metadata, "spec": {"template": template, "placement": placement}})
    }
}
