//! Authenticated encryption of stored data, with one key for each generation of the keys file.

use muster_object::Digest;
use muster_protocol::wire;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::{Generation, KeyFile, KeyRing};

struct CipherKey {
    id: Digest,
    key: LessSafeKey,
}

impl From<&Generation> for CipherKey {
    fn from(generation: &Generation) -> Self {
        let bytes = generation.derive_encryption_key();
        let key = UnboundKey::new(&CHACHA20_POLY1305, &bytes).expect("the key has 32 bytes");
        Self { id: Digest::hash_bytes(bytes), key: LessSafeKey::new(key) }
    }
}

/// Encrypts with the active generation's key, and decrypts with that of any generation.
pub struct Cipher {
    active_key: CipherKey,
    /// Includes retired generations, since data may not have been encrypted again yet.
    all_keys: Vec<CipherKey>,
}

impl From<&KeyRing> for Cipher {
    fn from(ring: &KeyRing) -> Self {
        let all_keys = ring.file.generations.iter().map(CipherKey::from).collect();
        Self { active_key: (&ring.generations[ring.active_index].generation).into(), all_keys }
    }
}

impl From<KeyFile> for Cipher {
    fn from(file: KeyFile) -> Self {
        (&KeyRing::new(file, false, None)).into()
    }
}

impl Cipher {
    /// Returns the id of the key with which [`Self::encrypt`] encrypts.
    pub fn get_active_key_id(&self) -> Digest {
        self.active_key.id
    }

    /// Returns base64 text that decrypts only with the same `context`.
    pub fn encrypt(&self, context: &str, mut data: Vec<u8>) -> String {
        let nonce = *muster_protocol::generate_random_bytes().first_chunk::<NONCE_LEN>().expect("a nonce has 12 bytes");
        (self.active_key.key)
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut data)
            .expect("the data is shorter than the limit of 256 GiB");
        data.extend(nonce);
        wire::encode_base64(data)
    }

    /// Returns the id of the key that matched, and the plaintext.
    pub fn decrypt(&self, context: &str, text: &str) -> Option<(Digest, Vec<u8>)> {
        let bytes = wire::decode_base64(text)?;
        let (ciphertext, nonce) = bytes.split_last_chunk::<NONCE_LEN>()?;
        self.all_keys.iter().rev().find_map(|CipherKey { id, key }| {
            let mut data = ciphertext.to_vec();
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let length = key.open_in_place(nonce, Aad::from(context), &mut data).ok()?.len();
            data.truncate(length);
            Some((*id, data))
        })
    }
}
