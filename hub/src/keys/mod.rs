//! The hub's keys. During a rotation there are several generations: each agent's bundles are signed with the one that
//! it trusts, and the certificate is issued by the oldest CA, which all agents trust.

pub mod certificates;
mod cipher;
mod error;
mod file;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use cipher::Cipher;
use ed25519_dalek::SigningKey;
pub use error::Error;
pub use file::{Generation, KeyFile};
use jiff::Timestamp;
use muster_object::Digest;
use muster_protocol::{
    agent::{
        join::TrustAnchors,
        signing::{HubKey, SignedMessage},
    },
    wire,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{config::Options, ids::ClusterName};

/// A shared handle to the current [`KeyRing`].
#[derive(Clone)]
pub struct Keys {
    ring: watch::Sender<Arc<KeyRing>>,
    /// By cluster: the digest of the key and CAs in the credential that its agent last presented.
    trust_by_cluster: Arc<Mutex<HashMap<ClusterName, Digest>>>,
}

/// An immutable snapshot of the keys.
pub struct KeyRing {
    pub file: KeyFile,
    /// The generations that are not retired, oldest first.
    generations: Vec<DerivedKeys>,
    /// The index of the generation that new credentials get.
    pub active_index: usize,
    /// The public key and the CAs that new credentials pin.
    pub trust: TrustAnchors,
    pub trust_digest: Digest,
}

struct DerivedKeys {
    generation: Generation,
    signing_key: SigningKey,
    public_key: HubKey,
    sealing_key: [u8; 32],
}

impl KeyRing {
    fn new(file: KeyFile, with_own_ca: bool, configured_ca: Option<String>) -> Self {
        let now = Timestamp::now();
        let generations = file.generations.iter().filter(|generation| !generation.is_retired(now)).map(|generation| {
            let signing_key = generation.derive_signing_key();
            DerivedKeys {
                public_key: (&signing_key).into(),
                signing_key,
                sealing_key: generation.derive_sealing_key(),
                generation: generation.clone(),
            }
        });
        let generations: Vec<_> = generations.collect();
        let active_index = generations.iter().rposition(|keys| keys.generation.active_from <= now).unwrap_or(0);
        let mut ca = String::new();
        if with_own_ca {
            ca.extend(generations[..=active_index].iter().map(|keys| keys.generation.ca_certificate.as_str()));
        }
        ca.extend(configured_ca.map(|pem| pem + "\n"));
        let trust = TrustAnchors {
            key: generations[active_index].public_key.clone(),
            ca: Some(ca).filter(|ca| !ca.is_empty()),
        };
        let trust_digest = Digest::hash_parts([trust.key.to_string(), trust.ca.clone().unwrap_or_default()]);
        Self { file, generations, active_index, trust, trust_digest }
    }

    fn read(options: &Options) -> Result<Self, Error> {
        let configured_ca = options.network.tls_ca_file.as_deref().map(certificates::read_certificate_blocks);
        let file = KeyFile::read(&options.storage.get_keys_path())?;
        Ok(Self::new(file, options.network.serves_own_certificate(), configured_ca.transpose()?))
    }

    /// Returns true if `key` belongs to a generation that is not retired.
    pub fn contains_key(&self, key: &HubKey) -> bool {
        self.generations.iter().any(|keys| keys.public_key == *key)
    }

    /// Returns the generation whose CA signs the hub's certificate.
    pub fn get_oldest_generation(&self) -> &Generation {
        &self.generations[0].generation
    }

    /// Returns, as PEM, every CA that may have issued another replica's certificate.
    pub fn get_peer_cas(&self) -> String {
        self.file.generations.iter().map(|generation| generation.ca_certificate.as_str()).collect()
    }
}

impl Keys {
    /// Reads the keys file and `--tls-ca-file`.
    pub fn load(options: &Options) -> Result<Self, Error> {
        Ok(Self::new(KeyRing::read(options)?))
    }

    fn new(ring: KeyRing) -> Self {
        Self { ring: watch::Sender::new(Arc::new(ring)), trust_by_cluster: Arc::default() }
    }

    /// Reads the files again, and applies the activations and retirements that are due. Returns true on a change.
    pub fn reload(&self, options: &Options) -> Result<bool, Error> {
        let new = KeyRing::read(options)?;
        Ok(self.ring.send_if_modified(|old| {
            let has_changed =
                (&old.file, old.generations.len(), &old.trust) != (&new.file, new.generations.len(), &new.trust);
            if has_changed {
                *old = Arc::new(new);
            }
            has_changed
        }))
    }

    /// Resolves when the keys change or after `timeout`, and immediately if that is `None`.
    pub async fn wait_for_change(&self, timeout: Option<Duration>) {
        _ = tokio::time::timeout(timeout.unwrap_or_default(), self.ring.subscribe().changed()).await;
    }

    /// Returns the current snapshot.
    pub fn get_ring(&self) -> Arc<KeyRing> {
        self.ring.borrow().clone()
    }

    /// Returns the public key and the CAs that new credentials pin.
    pub fn get_trust(&self) -> TrustAnchors {
        self.get_ring().trust.clone()
    }

    /// Returns the private key of `key`, unless it is retired.
    pub fn find_signing_key(&self, key: &HubKey) -> Option<SigningKey> {
        self.get_ring().generations.iter().find(|keys| keys.public_key == *key).map(|keys| keys.signing_key.clone())
    }

    /// Returns true if a key that is not retired has signed `signed`.
    pub fn has_signed(&self, signed: &SignedMessage) -> bool {
        self.get_ring().generations.iter().any(|keys| signed.verify(&keys.public_key).is_ok())
    }

    /// Records that the agent of `cluster` trusts the key and CAs with `trust_digest`.
    pub fn record_agent_trust(&self, cluster: &ClusterName, trust_digest: Digest) {
        let mut trust_by_cluster = self.trust_by_cluster.lock();
        if trust_by_cluster.get(cluster) != Some(&trust_digest) {
            trust_by_cluster.insert(cluster.clone(), trust_digest);
        }
    }

    /// Returns true if the agent of `cluster` has presented a credential with the current key and CAs.
    pub fn is_up_to_date(&self, cluster: &str) -> bool {
        self.trust_by_cluster.lock().get(cluster) == Some(&self.get_ring().trust_digest)
    }

    /// Serializes `value` and appends a MAC that binds it to this hub and to `purpose`. It is not encrypted.
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        let body = wire::encode_base64(serde_json::to_vec(value).expect("sealed values have string keys"));
        let ring = self.get_ring();
        format!("{body}.{}", ring.generations[ring.active_index].compute_mac(purpose, &body))
    }

    /// Returns the value in `text`, if [`Self::seal`] made it for `purpose` with a key that is not retired.
    pub fn unseal<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let (body, mac) = text.split_once('.')?;
        let mac = blake3::Hash::from_hex(mac).ok()?;
        // Comparing two `blake3::Hash` values takes constant time.
        let is_authentic = self.get_ring().generations.iter().any(|keys| keys.compute_mac(purpose, body) == mac);
        if !is_authentic {
            return None;
        }
        serde_json::from_slice(&wire::decode_base64(body)?).ok()
    }
}

impl DerivedKeys {
    fn compute_mac(&self, purpose: &str, body: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.sealing_key, format!("{purpose}\n{body}").as_bytes())
    }
}

#[cfg(test)]
impl From<KeyFile> for Keys {
    fn from(file: KeyFile) -> Self {
        Self::new(KeyRing::new(file, true, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_value_is_bound_to_its_hub_and_purpose() {
        let [hub, other] = [(); 2].map(|()| Keys::from(KeyFile::generate().unwrap()));
        let sealed = hub.seal("member", &"east");
        assert_eq!(hub.unseal::<String>("member", &sealed).as_deref(), Some("east"));
        assert_eq!(hub.unseal::<String>("session", &sealed), None);
        assert_eq!(other.unseal::<String>("member", &sealed), None);
        let swapped = format!("{}.{}", wire::encode_base64("\"west\""), sealed.split_once('.').unwrap().1);
        assert_eq!(hub.unseal::<String>("member", &swapped), None);
    }

    #[test]
    fn generation_is_active_from_its_start_and_accepted_until_retired() {
        let mut file = KeyFile::generate().unwrap();
        let first = Keys::from(file.clone());
        let can_unseal = |file: &KeyFile| Keys::from(file.clone()).unseal::<u8>("", &first.seal("", &1)).is_some();
        file.rotate(Duration::from_secs(600)).unwrap();
        assert_eq!(Keys::from(file.clone()).get_trust(), first.get_trust());
        file.rotate(Duration::ZERO).unwrap();
        assert_eq!(Keys::from(file.clone()).get_trust().key, file.get_newest_key());
        assert!(can_unseal(&file));
        assert_eq!(file.retire(Duration::ZERO), 2);
        assert!(!can_unseal(&file));
    }
}
