//! Parses the `sops` field of an encrypted Secret, and decrypts the other fields with it.
//!
//! The planner adds all values of the file, in their original order, as `sops.values`, because the MAC covers those.

use std::{collections::HashMap, io::Read};

use aes_gcm::{
    AesGcm, KeyInit,
    aead::{Aead, Payload, consts::U32},
    aes::Aes256,
};
use age::{Decryptor, armor::ArmoredReader, x25519::Identity};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};

const CIPHERTEXT_PREFIX: &str = "ENC[AES256_GCM,";

/// SOPS uses nonces of 32 bytes.
type Cipher = AesGcm<Aes256, U32>;

#[derive(Deserialize)]
struct Envelope {
    age: Vec<Recipient>,
    lastmodified: String,
    mac: String,
    #[serde(default)]
    mac_only_encrypted: bool,
    /// Set by the planner if Flux would substitute variables in the plaintext.
    #[serde(default)]
    substituted: bool,
    /// Pairs of path and value. The path is the value's associated data.
    values: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct Recipient {
    recipient: String,
    /// The file's data key, encrypted for this recipient.
    enc: String,
}

const TAMPERED_HINT: &str = "the file was changed after it was encrypted; edit it only with sops";

/// Why a Secret cannot be decrypted. No message contains a value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("has no key for {0}")]
    NoKey(String),
    #[error("its SOPS metadata is incomplete")]
    IncompleteMetadata,
    #[error("{path} does not decrypt: {TAMPERED_HINT}")]
    InvalidCiphertext { path: String },
    #[error("its MAC does not match: {TAMPERED_HINT}")]
    MacMismatch,
    #[error("{field}.{name} is not under its MAC: {TAMPERED_HINT}")]
    Unauthenticated { field: String, name: String },
    #[error("{field}.{name} is not a string; put it in quotes")]
    NotAString { field: String, name: String },
    #[error(
        "{field}.{name} has a `${{…}}` expression, which is not substituted in encrypted text; write its value there, \
         or annotate the Secret with `kustomize.toolkit.fluxcd.io/substitute: disabled`"
    )]
    Expression { field: String, name: String },
}

/// Decrypts `secret` in place, and removes its `sops` field. `keys` has one age key per line.
pub fn decrypt_secret(secret: &mut Value, keys: &str) -> Result<(), Error> {
    let keys = keys.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let identities: Vec<Identity> = keys.filter_map(|key| key.parse().ok()).collect();
    let envelope = secret.as_object_mut().and_then(|fields| fields.remove("sops")).unwrap_or_default();
    let envelope: Envelope = serde_json::from_value(envelope).map_err(|_| Error::IncompleteMetadata)?;
    let cipher = envelope.age.iter().find_map(|recipient| recipient.create_cipher(&identities)).ok_or_else(|| {
        Error::NoKey(envelope.age.iter().map(|age| age.recipient.as_str()).collect::<Vec<_>>().join(" or "))
    })?;
    envelope.decrypt_fields(&cipher, secret)
}

impl Recipient {
    fn create_cipher(&self, identities: &[Identity]) -> Option<Cipher> {
        let decryptor = Decryptor::new(ArmoredReader::new(self.enc.trim().as_bytes())).ok()?;
        let mut key = Vec::new();
        decryptor.decrypt(identities.iter().map(|identity| identity as _)).ok()?.read_to_end(&mut key).ok()?;
        Cipher::new_from_slice(&key).ok()
    }
}

fn decrypt_value(cipher: &Cipher, value: &str, path: &str) -> Option<Vec<u8>> {
    let mut fields = value.strip_prefix(CIPHERTEXT_PREFIX)?.split(',');
    let mut decode_field = |name| STANDARD.decode(fields.next()?.strip_prefix(name)?).ok();
    let data = decode_field("data:")?;
    let nonce = decode_field("iv:")?;
    let tag = decode_field("tag:")?;
    cipher.decrypt(nonce[..].try_into().ok()?, Payload { msg: &[data, tag].concat(), aad: path.as_bytes() }).ok()
}

impl Envelope {
    fn decrypt_fields(&self, cipher: &Cipher, secret: &mut Value) -> Result<(), Error> {
        let mut mac = Sha512::new();
        let mut plaintexts = HashMap::new();
        if self.mac_only_encrypted {
            mac.update(Sha256::digest("sops"));
        }
        for (path, value) in &self.values {
            if !value.starts_with(CIPHERTEXT_PREFIX) {
                mac.update(if self.mac_only_encrypted { "" } else { value });
            } else if !value.ends_with(",type:comment]") {
                let plaintext = decrypt_value(cipher, value, path)
                    .ok_or_else(|| Error::InvalidCiphertext { path: path.clone() })?;
                mac.update(&plaintext);
                plaintexts.insert((path.clone(), value.as_str()), plaintext);
            }
        }
        let actual_mac: String = mac.finalize().iter().map(|byte| format!("{byte:02X}")).collect();
        if decrypt_value(cipher, &self.mac, &self.lastmodified) != Some(actual_mac.into_bytes()) {
            return Err(Error::MacMismatch);
        }
        for (field, entries) in secret.as_object_mut().into_iter().flatten().filter(|(field, _)| *field != "metadata") {
            for (name, value) in entries.as_object_mut().into_iter().flatten() {
                let Some(ciphertext) = value.as_str().filter(|text| text.starts_with(CIPHERTEXT_PREFIX)) else {
                    continue;
                };
                let Some(plaintext) = plaintexts.get(&(format!("{field}:{name}:"), ciphertext)).cloned() else {
                    return Err(Error::Unauthenticated { field: field.clone(), name: name.clone() });
                };
                match String::from_utf8(plaintext) {
                    Ok(text) if self.substituted && text.replace("$$", "").contains("${") => {
                        return Err(Error::Expression { field: field.clone(), name: name.clone() });
                    }
                    Ok(text) if ciphertext.ends_with(",type:str]") => {
                        *value = if self.substituted { text.replace("$$", "$") } else { text }.into();
                    }
                    _ => return Err(Error::NotAString { field: field.clone(), name: name.clone() }),
                }
            }
        }
        Ok(())
    }
}
