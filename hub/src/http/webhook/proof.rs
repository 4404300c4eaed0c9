//! The ways in which a webhook proves that it knows a secret. Comparisons take constant time.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use subtle::ConstantTimeEq;

use super::payload::FormDecoder;
use crate::http::codec::get_header;

/// The headers that can have the body's HMAC-SHA256 in hexadecimal, each with its prefix.
const SIGNATURE_HEADERS: [(&str, &str); 4] = [
    ("x-hub-signature-256", "sha256="),
    // Bitbucket. GitHub's header of this name has SHA-1.
    ("x-hub-signature", "sha256="),
    ("x-gitea-signature", ""),
    ("x-forgejo-signature", ""),
];

/// The credentials in a request's headers.
pub struct Proof {
    /// Each may be the secret itself. They are hashed, because `ct_eq` returns early for different lengths.
    tokens: Vec<blake3::Hash>,
    signatures: Vec<Vec<u8>>,
    /// What precedes the body in a signature of Standard Webhooks, which GitLab's signing tokens follow.
    standard_prefix: Option<String>,
}

/// Checks a [`Proof`] against several secrets in one pass over the body.
pub struct Verifier<'a> {
    proof: &'a Proof,
    secrets: &'a [Option<String>],
    /// By secret. Empty without a signature.
    body_hashes: Vec<hmac::Context>,
    /// GitHub signs a form as it is sent, but Gitea signs the JSON in it.
    form: Option<(FormDecoder, Vec<hmac::Context>)>,
}

fn list_tokens(headers: &HeaderMap) -> Vec<blake3::Hash> {
    let authorization = get_header(headers, AUTHORIZATION);
    let parameter = match authorization.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.into(),
        Some((scheme, encoded)) if scheme.eq_ignore_ascii_case("basic") => {
            let decoded = STANDARD.decode(encoded).unwrap_or_default();
            decoded.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default().to_vec()
        }
        _ => Vec::new(),
    };
    let tokens = [get_header(headers, "x-gitlab-token").as_bytes(), authorization.as_bytes(), &parameter];
    tokens.into_iter().filter(|token| !token.is_empty()).map(blake3::hash).collect()
}

impl Proof {
    /// Returns `None` if `headers` have neither a token nor a signature.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let decode_header = |(name, prefix): &(&str, &str)| {
            hex::decode(get_header(headers, *name).strip_prefix(prefix)?).ok().filter(|bytes| !bytes.is_empty())
        };
        let mut signatures: Vec<_> = SIGNATURE_HEADERS.iter().filter_map(decode_header).collect();
        let mut standard_prefix = None;
        if signatures.is_empty() {
            let listed = get_header(headers, "webhook-signature").split(' ');
            signatures.extend(listed.filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok()));
            let [id, timestamp] = ["webhook-id", "webhook-timestamp"].map(|name| get_header(headers, name));
            standard_prefix = Some(format!("{id}.{timestamp}."));
        }
        let tokens = list_tokens(headers);
        (!tokens.is_empty() || !signatures.is_empty()).then_some(Self { tokens, signatures, standard_prefix })
    }

    /// A `None` among `secrets` takes as long as a secret, and never matches.
    pub fn create_verifier<'a>(&'a self, secrets: &'a [Option<String>], is_form: bool) -> Verifier<'a> {
        let start_hash = |secret: &Option<String>| {
            let secret = secret.as_deref().unwrap_or_default();
            let decode_key = |_| STANDARD.decode(secret.strip_prefix("whsec_")?).ok();
            let key = self.standard_prefix.as_ref().and_then(decode_key).unwrap_or_else(|| secret.into());
            let mut hash = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
            hash.update(self.standard_prefix.as_deref().unwrap_or_default().as_bytes());
            hash
        };
        let is_signed = !self.signatures.is_empty();
        let body_hashes: Vec<_> = secrets.iter().filter(|_| is_signed).map(start_hash).collect();
        let form = (is_form && is_signed).then(|| (FormDecoder::default(), body_hashes.clone()));
        Verifier { proof: self, secrets, body_hashes, form }
    }
}

impl Verifier<'_> {
    /// Hashes the next `chunk` of the body.
    pub fn update(&mut self, chunk: &[u8]) {
        self.body_hashes.iter_mut().for_each(|hash| hash.update(chunk));
        if let Some((decoder, hashes)) = &mut self.form {
            let decoded = decoder.decode_chunk(chunk);
            hashes.iter_mut().for_each(|hash| hash.update(&decoded));
        }
    }

    /// Returns for each secret whether the request proves it.
    pub fn list_matches(self) -> Vec<bool> {
        let form_hashes = self.form.map(|(_, hashes)| hashes).unwrap_or_default();
        let is_match = |(index, secret): (usize, &Option<String>)| {
            let is_signed = |hash: &hmac::Context| {
                let expected = hash.clone().sign();
                self.proof.signatures.iter().any(|actual| expected.as_ref().ct_eq(actual).into())
            };
            let has_signature = self.body_hashes.get(index).into_iter().chain(form_hashes.get(index)).any(is_signed);
            let expected = blake3::hash(secret.as_deref().unwrap_or_default().as_bytes());
            (has_signature || self.proof.tokens.contains(&expected)) && secret.is_some()
        };
        self.secrets.iter().enumerate().map(is_match).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::payload::is_form, *};

    fn verify_request(headers: &[(&str, String)], secrets: &[Option<&str>], body: &str) -> Vec<bool> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let proof = Proof::from_headers(&headers).unwrap();
        let secrets: Vec<_> = secrets.iter().map(|secret| secret.map(String::from)).collect();
        let mut verifier = proof.create_verifier(&secrets, is_form(body.as_bytes()));
        verifier.update(body.as_bytes());
        verifier.list_matches()
    }

    #[test]
    fn a_proof_is_valid_only_for_its_secret_and_a_signature_only_for_its_body() {
        // From `openssl dgst -sha256 -hmac secret`, of `push` and of `7.9.push`.
        let hex = "c50b1e90ac5d7de5b8cf336cb5018ec5aa9a92455cfa60a9f30d736546171a7e";
        let base64 = "lek6v8kWJ/c7XRdjjQwiqt9FRaCkmDmfkaebBv1QQ+Y=";
        let standard = [
            ("webhook-id", "7".into()),
            ("webhook-timestamp", "9".into()),
            ("webhook-signature", format!("v1,{base64}")),
        ];
        for (secret, is_signature, headers) in [
            (
                "secret",
                true,
                vec![("x-hub-signature", "sha1=00".into()), ("x-hub-signature-256", format!("sha256={hex}"))],
            ),
            ("secret", true, vec![("x-hub-signature", format!("sha256={hex}"))]),
            ("secret", true, vec![("x-gitea-signature", hex.into())]),
            ("secret", true, vec![("x-forgejo-signature", hex.into()), ("authorization", "Bearer proxy".into())]),
            ("whsec_c2VjcmV0", true, standard.into()),
            ("secret", false, vec![("x-gitlab-token", "secret".into())]),
            ("secret", false, vec![("authorization", "secret".into())]),
            ("secret", false, vec![("authorization", "Bearer secret".into())]),
            ("se:cret", false, vec![("authorization", format!("Basic {}", STANDARD.encode("user:se:cret")))]),
        ] {
            let secrets = [Some("other"), Some(secret), None, Some("whsec_b3RoZXI=")];
            for (body, expected) in [("push", true), ("payload=pu%73h", true), ("pull", !is_signature)] {
                assert_eq!(verify_request(&headers, &secrets, body), [false, expected, false, false], "{headers:?}");
            }
        }
        assert!(Proof::from_headers(&HeaderMap::new()).is_none());
    }

    #[test]
    fn a_missing_secret_is_not_an_empty_one() {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, b""), b"push");
        let headers = [("x-gitea-signature", hex::encode(signature)), ("authorization", "Basic dXNlcjo=".into())];
        assert_eq!(verify_request(&headers, &[None], "push"), [false]);
    }
}
