//! JSON, YAML, base64 and checksums.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::Value as Json;
use sha2::Digest;

use super::{Call, Function};
use crate::{
    go_template::{DOCUMENT_PARSE_COST, Result, Value, fail, format::encode_hex},
    yaml,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("toJson mustToJson", 1..=1, |call| Ok(escape_html(&export_argument(call)?.to_string()))),
    ("toPrettyJson mustToPrettyJson", 1..=1, |call| Ok(escape_html(&format!("{:#}", export_argument(call)?)))),
    ("toRawJson mustToRawJson", 1..=1, |call| Ok(export_argument(call)?.to_string().into())),
    ("fromJson", 1..=1, |call| Ok(parse_json(call)?.unwrap_or_default())),
    ("mustFromJson", 1..=1, |call| parse_json(call)?.map_or_else(|| fail("the argument is not valid JSON"), Ok)),
    ("toYaml", 1..=1, |call| {
        let text = yaml::to_folded_string(&export_argument(call)?);
        Ok(text.strip_suffix('\n').unwrap_or(&text).into())
    }),
    ("fromYaml", 1..=1, |call| parse_yaml(call, Json::Object(Default::default()))),
    ("fromYamlArray", 1..=1, |call| parse_yaml(call, Json::Array(Vec::new()))),
    ("b64enc", 1..=1, |call| Ok(STANDARD.encode(call.get_string(0)?).into())),
    ("b64dec", 1..=1, |call| match STANDARD.decode(call.get_string(0)?.replace(['\r', '\n'], "")) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned().into()),
        Err(_) => fail("the argument is not valid base64"),
    }),
    ("sha1sum", 1..=1, |call| Ok(encode_hex(&sha1::Sha1::digest(call.get_string(0)?)).into())),
    ("sha256sum", 1..=1, |call| Ok(encode_hex(&sha2::Sha256::digest(call.get_string(0)?)).into())),
    ("sha512sum", 1..=1, |call| Ok(encode_hex(&sha2::Sha512::digest(call.get_string(0)?)).into())),
    ("adler32sum", 1..=1, |call| Ok(adler2::adler32_slice(call.get_string(0)?.as_bytes()).to_string().into())),
];

fn export_argument(call: &mut Call) -> Result<Json> {
    call.engine.export_json(&call.arguments[0], 0)
}

/// Escapes the characters that Go's JSON encoder escapes for HTML.
fn escape_html(json: &str) -> Value {
    let escape = |text: String, character: char| text.replace(character, &format!("\\u{:04x}", u32::from(character)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json.to_owned(), escape).into()
}

/// Returns `None` if the argument is not JSON.
fn parse_json(call: &mut Call) -> Result<Option<Value>> {
    let text = call.get_string(0)?;
    call.engine.charge(text.len() * DOCUMENT_PARSE_COST)?;
    serde_json::from_str(text).ok().map(|json| call.engine.import_json(&json)).transpose()
}

/// Parses a document of the same type as `empty`, which is also the result for an empty document.
fn parse_yaml(call: &mut Call, empty: Json) -> Result<Value> {
    let text = call.get_string(0)?;
    match call.engine.parse_yaml(text)? {
        Json::Null => call.engine.import_json(&empty),
        json if std::mem::discriminant(&json) == std::mem::discriminant(&empty) => call.engine.import_json(&json),
        _ => fail(format!("the document must be {}", crate::json::describe_type(&empty))),
    }
}
