//! `keys.json`: generations of a seed and a CA. A change takes effect at a set time, on all replicas at once.

use std::{path::Path, time::Duration};

use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use muster_protocol::{
    agent::{join::HUB_CA_COMMON_NAME, signing::HubKey},
    generate_secret,
};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyUsagePurpose};
use serde::{Deserialize, Serialize};

use super::{Error, certificates::generate_key_pair};
use crate::config::{
    files::{self, FileError},
    state_directory,
};

const VERSION: u32 = 1;

/// The content of the keys file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyFile {
    version: u32,
    /// Identifies the hub across rotations.
    id: String,
    /// The admin token of replicas that share this file.
    pub(crate) admin_token: String,
    /// Oldest first.
    pub(super) generations: Vec<Generation>,
}

/// One CA, and one seed from which the other keys are derived.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    /// Before this time the generation is accepted, but new credentials do not get it.
    #[serde(rename = "from")]
    pub active_from: Timestamp,
    /// When the generation is retired.
    #[serde(rename = "until")]
    pub retired_at: Option<Timestamp>,
    seed: String,
    pub ca_key: String,
    pub ca_certificate: String,
}

impl Generation {
    fn new(active_from: Timestamp) -> Result<Self, rcgen::Error> {
        let key = generate_key_pair()?;
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, HUB_CA_COMMON_NAME);
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca_certificate = ca.self_signed(&key)?.pem();
        Ok(Self { active_from, retired_at: None, seed: generate_secret(), ca_key: key.serialize_pem(), ca_certificate })
    }

    /// Derives the key that signs bundles.
    pub fn derive_signing_key(&self) -> SigningKey {
        SigningKey::from_bytes(&blake3::derive_key("muster hub v1 signing", self.seed.as_bytes()))
    }

    /// Derives the MAC key of credentials, join tokens and cookies.
    pub fn derive_sealing_key(&self) -> [u8; 32] {
        blake3::derive_key("muster hub v1 sealing", self.seed.as_bytes())
    }

    /// Derives the key that encrypts the source archive.
    pub fn derive_encryption_key(&self) -> [u8; 32] {
        blake3::derive_key("muster hub v1 encryption", self.seed.as_bytes())
    }

    /// Returns true if the generation is no longer accepted at `now`.
    pub fn is_retired(&self, now: Timestamp) -> bool {
        self.retired_at.is_some_and(|retired_at| retired_at <= now)
    }
}

impl KeyFile {
    /// The name of the file in the state directory.
    pub const NAME: &str = crate::config::KEYS_FILE;

    /// Generates the keys of a new hub.
    pub fn generate() -> Result<Self, Error> {
        let generations = vec![Generation::new(Timestamp::UNIX_EPOCH)?];
        Ok(Self { version: VERSION, id: generate_secret(), admin_token: generate_secret(), generations })
    }

    /// Reads and validates the file at `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = files::read_text(path)?;
        if let Some(version) =
            state_directory::parse_format_version(text.as_bytes()).filter(|version| *version > VERSION)
        {
            return Err(FileError::NewerVersion { path: path.into(), version }.into());
        }
        match serde_json::from_str::<Self>(&text) {
            Ok(file) if file.is_valid() => Ok(file),
            Ok(_) => Err(Error::Damaged { path: path.into(), line: None }),
            Err(error) => Err(Error::Damaged { path: path.into(), line: Some(error.line()) }),
        }
    }

    pub(crate) fn is_valid(&self) -> bool {
        let mut secrets = self.generations.iter().map(|generation| &generation.seed).chain([&self.admin_token]);
        self.version <= VERSION
            && secrets.all(|secret| secret.len() >= 32)
            && self.generations.last().is_some_and(|generation| generation.retired_at.is_none())
    }

    /// Replaces the file at `path` atomically.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        Ok(state_directory::write_private_file(
            path,
            &serde_json::to_vec_pretty(self).expect("strings always serialize"),
        )?)
    }

    /// Returns the hub's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the public key of the newest generation, which may not be active yet.
    pub fn get_newest_key(&self) -> HubKey {
        HubKey::from(&self.generations.last().expect("a valid keys file has a generation").derive_signing_key())
    }

    /// Adds a generation that becomes active after `delay`, and removes those that are retired.
    pub fn rotate(&mut self, delay: Duration) -> Result<(), Error> {
        let now = Timestamp::now();
        self.generations.retain(|generation| !generation.is_retired(now));
        self.generations.push(Generation::new(now + delay)?);
        Ok(())
    }

    /// Retires all generations but the newest after `delay`. Returns how many had no retirement time yet.
    pub fn retire(&mut self, delay: Duration) -> usize {
        let retired_at = Timestamp::now() + delay;
        let (_newest, older) = self.generations.split_last_mut().expect("a valid keys file has a generation");
        let mut retired_count = 0;
        for generation in older.iter_mut().filter(|generation| generation.retired_at.is_none()) {
            generation.retired_at = Some(retired_at);
            retired_count += 1;
        }
        retired_count
    }
}
