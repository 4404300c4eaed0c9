//! Input from the network, or pasted from a terminal.

use std::sync::LazyLock;

use muster_object::capacity::PodRequirements;
use muster_protocol::{
    agent::{
        bundle::{Bundle, BundleUpdate},
        join::Token,
        report::Report,
    },
    api::Config,
    wire,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

fn read_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../tests/formats/v1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Returns the fixture `name` as plain JSON, and as a zstd frame.
fn list_encodings(name: &str) -> Vec<Vec<u8>> {
    vec![read_fixture(name), zstd::bulk::compress(&read_fixture(name), 1).unwrap()]
}

fn decode_message<T: DeserializeOwned>(input: &[u8]) -> Option<T> {
    wire::decode(input, !input.starts_with(b"{"), 1 << 20).ok()
}

fn round_trip<T: Serialize + DeserializeOwned>(message: &T) -> T {
    let body = wire::encode(message).unwrap();
    wire::decode(&body.bytes, body.compressed, usize::MAX - 1).unwrap()
}

static TOKEN: LazyLock<Token> =
    LazyLock::new(|| String::from_utf8(read_fixture("join.token")).unwrap().parse().unwrap());

pub fn list_token_seeds() -> Vec<Vec<u8>> {
    vec![read_fixture("join.token"), serde_json::to_vec(&*TOKEN).unwrap(), read_fixture("admin.yaml")]
}

/// Checks that a join token, the JSON inside one, or admin.yaml round-trips, and that no error quotes the secret.
pub fn check_token(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let tokens = [text.parse::<Token>(), format!("muster1.{}", wire::encode_base64(input)).parse()];
    for token in &tokens {
        match token {
            Ok(token) => assert!(format!("\u{feff}{token}\r\n").parse::<Token>().unwrap() == *token),
            Err(error) => assert!(error.to_string().len() < 90, "{error}"),
        }
    }
    let config = Config::parse(&text);
    match &config {
        Ok(config) => assert_eq!(json!(Config::parse(&config.to_yaml()).unwrap()), json!(config)),
        Err(error) => assert!(error.to_string().len() < 90, "{error}"),
    }
    tokens.iter().any(Result::is_ok) || config.is_ok()
}

fn accept_update(current: Option<&Bundle>, update: BundleUpdate) -> Option<Bundle> {
    Bundle::accept(current, update, &TOKEN.cluster, &TOKEN.trust.key).ok()
}

/// A full bundle, and the result of applying a delta to it.
static SIGNED: LazyLock<[Bundle; 2]> = LazyLock::new(|| {
    let first = accept_update(None, decode_message(&read_fixture("messages/update-whole.json")).unwrap()).unwrap();
    let second =
        accept_update(Some(&first), decode_message(&read_fixture("messages/update-difference.json")).unwrap()).unwrap();
    [first, second]
});

pub fn list_bundle_seeds() -> Vec<Vec<u8>> {
    [list_encodings("messages/update-whole.json"), list_encodings("messages/update-difference.json")].concat()
}

/// Checks that only the bytes that the hub signed are accepted.
pub fn check_bundle(input: &[u8]) -> bool {
    let Some(bundle) = decode_message(input).and_then(|update| accept_update(Some(&SIGNED[0]), update)) else {
        return false;
    };
    let serialize_content = |bundle: &Bundle| {
        let items = bundle.items.list_all();
        serde_json::to_string(&(&bundle.header, bundle.profile, &bundle.attachments, items)).unwrap()
    };
    assert!(SIGNED.iter().any(|signed| serialize_content(signed) == serialize_content(&bundle)));
    assert_eq!(
        serialize_content(&accept_update(None, round_trip(&bundle.to_update())).unwrap()),
        serialize_content(&bundle)
    );
    true
}

pub fn list_report_seeds() -> Vec<Vec<u8>> {
    list_encodings("messages/report.json")
}

/// Checks that a report round-trips, and that reserving pods reduces its capacity by exactly that many.
pub fn check_report(input: &[u8]) -> bool {
    let Some(report) = decode_message::<Report>(input) else { return false };
    assert_eq!(round_trip(&report), report);
    if let Some(mut capacity) = report.cluster_info.and_then(|cluster_info| cluster_info.capacity) {
        let requirements = PodRequirements::from_pod_spec(
            &json!({"containers": [{"resources": {"requests": {"cpu": "250m", "memory": "1Gi"}}}]}),
        );
        let fitting_pod_count = capacity.count_schedulable_pods(&requirements);
        let free = capacity.sum_free();
        capacity.reserve(&requirements, 3);
        assert!(
            fitting_pod_count == u32::MAX
                || capacity.count_schedulable_pods(&requirements) == fitting_pod_count.saturating_sub(3)
        );
        assert!(capacity.sum_free().iter().all(|(name, amount)| *amount <= free[name]));
    }
    true
}
