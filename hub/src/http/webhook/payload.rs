//! Finds the repositories in the start of a webhook's body, which is JSON, or a form with JSON in its field `payload`.

use std::{collections::BTreeMap, fmt};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

const FORM_PREFIX: &[u8] = b"payload=";
const MAX_URLS: usize = 8;
/// Limits the strings that are kept while parsing.
const MAX_FIELDS: usize = 256;
const MAX_FIELD_BYTES: usize = 512;

/// What a string in a payload says.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    GitUrl,
    RegistryAction,
    RegistryHost,
    RegistryRepository,
    /// `HOST/REPOSITORY:TAG`, or with `@DIGEST`.
    ArtifactReference,
}

/// The path of each field. An array's elements have the path of the array.
const FIELDS: [(&str, Field); 18] = [
    // GitHub, Gitea and Forgejo.
    ("/repository/clone_url", Field::GitUrl),
    ("/repository/ssh_url", Field::GitUrl),
    ("/repository/html_url", Field::GitUrl),
    // GitLab.
    ("/project/git_http_url", Field::GitUrl),
    ("/project/git_ssh_url", Field::GitUrl),
    ("/project/web_url", Field::GitUrl),
    ("/repository/git_http_url", Field::GitUrl),
    ("/repository/url", Field::GitUrl),
    // Bitbucket Cloud, and Bitbucket Data Center.
    ("/repository/links/html/href", Field::GitUrl),
    ("/repository/links/clone/href", Field::GitUrl),
    // Azure DevOps.
    ("/resource/repository/remoteUrl", Field::GitUrl),
    ("/resource/repository/sshUrl", Field::GitUrl),
    // Distribution.
    ("/events/action", Field::RegistryAction),
    ("/events/request/host", Field::RegistryHost),
    ("/events/target/repository", Field::RegistryRepository),
    // Harbor, in its own format and as CloudEvents.
    ("/type", Field::RegistryAction),
    ("/event_data/resources/resource_url", Field::ArtifactReference),
    ("/data/resources/resource_url", Field::ArtifactReference),
];

/// What a payload is about.
#[derive(Debug, Default, PartialEq)]
pub struct Payload {
    /// Without duplicates. A registry's have the scheme `oci`.
    pub urls: Vec<String>,
    /// Whether a registry only reports downloads.
    pub is_download: bool,
}

/// Whether `body` is a form. The `Content-Type` is unreliable, since `curl --data` declares a form for any body.
pub fn is_form(body: &[u8]) -> bool {
    body.starts_with(FORM_PREFIX)
}

/// Decodes the value of a form's only field, in chunks.
#[derive(Default)]
pub struct FormDecoder {
    has_skipped_name: bool,
    /// An escape that the last chunk did not complete.
    pending: Vec<u8>,
}

impl FormDecoder {
    /// The first `chunk` must satisfy [`is_form`].
    pub fn decode_chunk(&mut self, chunk: &[u8]) -> Vec<u8> {
        let start = if std::mem::replace(&mut self.has_skipped_name, true) { 0 } else { FORM_PREFIX.len() };
        let mut encoded = std::mem::take(&mut self.pending);
        encoded.extend(chunk[start..].iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
        if let Some(distance) = encoded.iter().rev().take(2).position(|byte| *byte == b'%') {
            self.pending = encoded.split_off(encoded.len() - 1 - distance);
        }
        percent_encoding::percent_decode(&encoded).collect()
    }
}

/// Parses `body` up to its end or its first syntax error.
pub fn parse_payload(body: &[u8]) -> Payload {
    let decoded = is_form(body).then(|| FormDecoder::default().decode_chunk(body));
    let mut fields = Vec::new();
    let collector = FieldCollector { path: "", event_index: 0, fields: &mut fields };
    _ = collector.deserialize(&mut serde_json::Deserializer::from_slice(decoded.as_deref().unwrap_or(body)));

    let mut events = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut urls = Vec::new();
    for (event_index, field, value) in &fields {
        match field {
            Field::GitUrl => urls.push(value.clone()),
            _ => _ = events.entry(event_index).or_default().insert(*field, value.as_str()),
        }
    }
    let mut downloaded_urls = Vec::new();
    for event in events.values() {
        let action = event.get(&Field::RegistryAction).copied().unwrap_or_default();
        let is_download = ["pull", "PULL_ARTIFACT", "harbor.artifact.pulled"].contains(&action);
        if is_download { &mut downloaded_urls } else { &mut urls }.extend(format_registry_url(event));
    }
    let is_download = urls.is_empty() && !downloaded_urls.is_empty();
    let mut payload = Payload { urls: Vec::new(), is_download };
    for url in if is_download { downloaded_urls } else { urls } {
        if payload.urls.len() < MAX_URLS && !payload.urls.contains(&url) {
            payload.urls.push(url);
        }
    }
    payload
}

fn format_registry_url(event: &BTreeMap<Field, &str>) -> Option<String> {
    let (host, repository) = match event.get(&Field::ArtifactReference) {
        Some(reference) => reference.split_once('/')?,
        None => (*event.get(&Field::RegistryHost).unwrap_or(&"unknown"), *event.get(&Field::RegistryRepository)?),
    };
    Some(format!("oci://{host}/{}", repository.split([':', '@']).next()?))
}

/// Collects the strings at the paths of [`FIELDS`] as they are read, so that a truncated body yields those before its
/// end. Everything else is skipped without being stored.
struct FieldCollector<'a> {
    path: &'a str,
    /// The index in the array `events`, or else 0.
    event_index: usize,
    fields: &'a mut Vec<(usize, Field, String)>,
}

impl<'de> DeserializeSeed<'de> for FieldCollector<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if FIELDS.iter().any(|(path, _)| path.starts_with(self.path)) {
            deserializer.deserialize_any(self)
        } else {
            deserializer.deserialize_ignored_any(IgnoredAny).map(drop)
        }
    }
}

impl<'de> Visitor<'de> for FieldCollector<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let path = &format!("{}/{key}", self.path);
            map.next_value_seed(FieldCollector { path, event_index: self.event_index, fields: self.fields })?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        let Self { path, mut event_index, fields } = self;
        while elements.next_element_seed(FieldCollector { path, event_index, fields })?.is_some() {
            event_index += usize::from(path == "/events");
        }
        Ok(())
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        if let Some((_, field)) = FIELDS.iter().find(|(path, _)| *path == self.path)
            && self.fields.len() < MAX_FIELDS
            && value.len() <= MAX_FIELD_BYTES
        {
            self.fields.push((self.event_index, *field, value.into()));
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn encode_form(json: &str) -> String {
        form_urlencoded::Serializer::new(String::new()).append_pair("payload", json).finish()
    }

    #[test]
    fn each_format_yields_its_repository_also_as_a_form_and_truncated() {
        let (git, oci) = ("https://example.com/team/shop", "oci://example.com:5000/team/shop");
        let build_event = |action, repository| json!({"action": action, "request": {"host": "example.com:5000"}, "target": {"repository": repository}});
        let resources = json!({"resources": [{"resource_url": "example.com:5000/team/shop@sha256:0a"}]});
        for (payload, url, is_download) in [
            (json!({"ref": 1, "repository": {"clone_url": git, "html_url": git, "ssh_url": null}}), git, false),
            (json!({"commits": [{"url": "https://other"}], "project": {"git_http_url": git}}), git, false),
            (json!({"repository": {"links": {"html": {"href": git}}}}), git, false),
            (json!({"repository": {"links": {"clone": [{"href": git, "name": "http"}]}}}), git, false),
            (json!({"resource": {"repository": {"remoteUrl": git}}}), git, false),
            (json!({"events": [build_event("pull", "other"), build_event("push", "team/shop")]}), oci, false),
            (json!({"events": [build_event("pull", "team/shop")]}), oci, true),
            (json!({"type": "PUSH_ARTIFACT", "event_data": resources}), oci, false),
            (json!({"type": "harbor.artifact.pulled", "data": resources}), oci, true),
        ] {
            let json = payload.to_string();
            let truncated = format!(r#"{}, "rest": ["a b"#, &json[..json.len() - 1]);
            for body in [encode_form(&json), encode_form(&truncated), json, truncated] {
                assert_eq!(parse_payload(body.as_bytes()), Payload { urls: vec![url.into()], is_download }, "{body}");
            }
        }
        for body in ["", "push", "payload=%", "[]", r#"{"repository": 1}"#, &"[".repeat(100_000)] {
            assert_eq!(parse_payload(body.as_bytes()), Payload::default());
        }
    }

    #[test]
    fn a_form_decodes_the_same_wherever_it_is_split() {
        let json = r#"{"message": "100% + é"}"#;
        let form = encode_form(json).into_bytes();
        for chunk_size in 1..form.len() {
            let mut decoder = FormDecoder::default();
            let (name, value) = form.split_at(FORM_PREFIX.len());
            let chunks = [name].into_iter().chain(value.chunks(chunk_size));
            assert_eq!(chunks.flat_map(|chunk| decoder.decode_chunk(chunk)).collect::<Vec<_>>(), json.as_bytes());
        }
    }
}
