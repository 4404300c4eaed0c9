//! Archive entries and their encoding as rows. Names are encrypted too, since an object id confirms a guessed Secret.

use git2::{ObjectType, Oid};
use muster_fetch::parse_object_id;
use muster_object::Digest;

use crate::{keys::Cipher, store::ArchiveRow};

const COMPRESSION_LEVEL: i32 = 1;

/// The identity of an archive entry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EntryName {
    /// Its content is from [`encode_git_object`].
    GitObject(Oid),
    /// A chart or build output, by its key in the build cache.
    Artifact(Digest),
    /// Has no content: it records that `commit` was built by the program with this `identity`.
    Program { commit: Oid, identity: Box<str> },
    /// The versions of a revision's sources, by their id.
    Lock(Box<str>),
}

impl std::fmt::Display for EntryName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::GitObject(id) => write!(f, "git:{id}"),
            Self::Artifact(key) => write!(f, "artifact:{key}"),
            Self::Program { commit, identity } => write!(f, "program:{commit}:{identity}"),
            Self::Lock(id) => write!(f, "lock:{id}"),
        }
    }
}

impl EntryName {
    fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once(':')? {
            ("git", id) => Self::GitObject(parse_object_id(id).ok()?),
            ("lock", id) => Self::Lock(id.into()),
            ("artifact", key) => Self::Artifact(key.parse().ok()?),
            ("program", rest) => {
                let (commit, identity) = rest.split_once(':')?;
                Self::Program { commit: parse_object_id(commit).ok()?, identity: identity.into() }
            }
            _ => return None,
        })
    }
}

/// Encrypts an entry. The name is bound to the row's `id` and the body to the name, so fields cannot be swapped.
pub fn encode_row(cipher: &Cipher, id: String, name: &EntryName, content: &[u8]) -> ArchiveRow {
    let name = name.to_string();
    let compressed = zstd::bulk::compress(content, COMPRESSION_LEVEL).expect("compression in memory cannot fail");
    let body = cipher.encrypt(&name, compressed);
    ArchiveRow { name: cipher.encrypt(&id, name.into_bytes()), body, id }
}

/// Decrypts a row's name, and returns it with the id of the key that encrypted it.
pub fn decode_name(cipher: &Cipher, row_id: &str, encrypted_name: &str) -> Option<(EntryName, Digest)> {
    let (key_id, name) = cipher.decrypt(row_id, encrypted_name)?;
    Some((EntryName::parse(str::from_utf8(&name).ok()?)?, key_id))
}

/// Decrypts a row's name and content. Returns `None` if it is corrupt, or `cipher` lacks its key.
pub fn decode_row(cipher: &Cipher, row: &ArchiveRow) -> Option<(EntryName, Vec<u8>)> {
    let (name, _) = decode_name(cipher, &row.id, &row.name)?;
    let (_, compressed) = cipher.decrypt(&name.to_string(), &row.body)?;
    Some((name, zstd::decode_all(&compressed[..]).ok()?))
}

/// Encrypts `row` with `new_cipher`. Returns `None` if `old_cipher` cannot decrypt it.
pub fn reencrypt_row(old_cipher: &Cipher, new_cipher: &Cipher, row: &ArchiveRow) -> Option<ArchiveRow> {
    let (name, content) = decode_row(old_cipher, row)?;
    Some(encode_row(new_cipher, row.id.clone(), &name, &content))
}

/// Encodes `object` as its type, a space and its data.
pub fn encode_git_object(object: &git2::OdbObject) -> Vec<u8> {
    [object.kind().str().as_bytes(), b" ", object.data()].concat()
}

/// Reverses [`encode_git_object`].
pub fn decode_git_object(content: &[u8]) -> Option<(ObjectType, &[u8])> {
    let separator_index = content.iter().position(|byte| *byte == b' ')?;
    Some((ObjectType::from_str(str::from_utf8(&content[..separator_index]).ok()?)?, &content[separator_index + 1..]))
}
