//! Values that come from a Secret which the hub cannot read, because it is encrypted or is not in Git.
//!
//! While it builds Apps, the planner has a *placeholder* for each, which encodes its whole [`SecretValue`]. A bundle has
//! a short *alias* instead, and the object's sync options describe it. The agent replaces only those aliases.

mod features;
mod placeholder;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt};

pub use features::TextFeature;
pub use placeholder::{
    Occurrence, has_placeholder, list_occurrences, replace_aliases, replace_placeholders, rewrite_strings,
    split_placeholders,
};
use serde::{Deserialize, Serialize};

use crate::{
    Digest, ObjectKey,
    defaults::is_default,
    text_operator::{Operator, OperatorError},
};

/// The start of every alias.
const ALIAS_PREFIX: &str = "hidden-";
const MAX_ALIAS_KEY_LENGTH: usize = 20;
const ALIAS_DIGEST_LENGTH: usize = 10;
/// The bytes that the operators of one value may copy or compare.
const MAX_WORK_BYTES: usize = 8 << 20;

/// A value that only the agent can compute.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SecretValue {
    pub source: Source,
    /// With one of these, the value would not have passed unchanged through the steps that its placeholder did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forbidden: BTreeSet<TextFeature>,
}

/// How a [`SecretValue`] is computed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// The entry as it is.
    Entry(Lookup),
    /// The entry without line feeds.
    Variable(Lookup),
    /// Empty text, provided that the entry does not exist. The plan has used another value in its place.
    Absent(Lookup),
    /// The first operand is the operator's input, and the others are its arguments.
    Operation { operator: Operator, operands: Vec<Vec<Segment>> },
}

/// A part of a text with placeholders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Segment {
    Text(String),
    Value(SecretValue),
}

/// The entry `key` of the last of `secrets` that has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Lookup {
    pub secrets: Vec<SecretReference>,
    pub key: String,
}

/// A Secret in a [`Lookup`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecretReference {
    pub namespace: String,
    pub name: String,
    /// Whether the lookup goes on if the Secret does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_optional: bool,
}

/// Why a [`SecretValue`] cannot be computed. No message contains a value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ResolveError {
    #[error("waiting to read {0}")]
    Pending(ObjectKey),
    #[error("cannot read {secret}: {cause}")]
    Unreadable { secret: ObjectKey, cause: String },
    #[error("waiting for {0}, which does not exist")]
    MissingSecret(ObjectKey),
    #[error("waiting for {0}, which does not exist")]
    MissingEntry(Lookup),
    #[error("{0} exists, but the plan has a default or a value from Git in its place; remove one of the two")]
    UnexpectedEntry(Lookup),
    #[error("{0} is not UTF-8 text")]
    NotText(Lookup),
    #[error("in an expression with {value}, {cause}")]
    Operator { value: String, cause: OperatorError },
    #[error("{value} {feature}, so YAML or Helm could change it here; refer to the Secret by name instead")]
    ForbiddenFeature { value: String, feature: TextFeature },
}

/// Returns the entry with a key in a Secret, or `None` if the Secret exists without it.
pub type EntryReader<'a> = dyn Fn(&ObjectKey, &str) -> Result<Option<Vec<u8>>, ResolveError> + 'a;

impl SecretReference {
    /// Returns the Secret's identity.
    pub fn to_key(&self) -> ObjectKey {
        ObjectKey::new("", "Secret", &self.namespace, &self.name)
    }
}

impl Lookup {
    fn find_entry(&self, read_entry: &EntryReader) -> Result<Option<Vec<u8>>, ResolveError> {
        for secret in self.secrets.iter().rev() {
            match read_entry(&secret.to_key(), &self.key) {
                Ok(None) => {}
                Err(ResolveError::MissingSecret(_)) if secret.is_optional => {}
                result => return result,
            }
        }
        Ok(None)
    }

    fn read_text(&self, read_entry: &EntryReader) -> Result<String, ResolveError> {
        let bytes = self.find_entry(read_entry)?.ok_or_else(|| ResolveError::MissingEntry(self.clone()))?;
        String::from_utf8(bytes).map_err(|_| ResolveError::NotText(self.clone()))
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = Vec::from_iter(self.secrets.iter().map(|secret| format!("{}/{}", secret.namespace, secret.name)));
        write!(formatter, "`{}` of Secret {}", self.key, names.join(" or "))
    }
}

impl From<Source> for SecretValue {
    fn from(source: Source) -> Self {
        Self { source, forbidden: BTreeSet::new() }
    }
}

impl SecretValue {
    /// Returns the result of `operator` for `operands`, which are texts with placeholders.
    pub fn from_operation<'a>(operator: Operator, operands: impl Iterator<Item = &'a str>) -> Self {
        Source::Operation { operator, operands: operands.map(split_placeholders).collect() }.into()
    }

    /// Whether it only asserts that an entry does not exist.
    pub fn is_assertion(&self) -> bool {
        matches!(self.source, Source::Absent(_))
    }

    /// Returns every lookup that it depends on.
    pub fn list_lookups(&self) -> Vec<&Lookup> {
        match &self.source {
            Source::Entry(lookup) | Source::Variable(lookup) | Source::Absent(lookup) => vec![lookup],
            Source::Operation { operands, .. } => {
                let lookups = operands.iter().flatten().flat_map(|segment| match segment {
                    Segment::Text(_) => Vec::new(),
                    Segment::Value(value) => value.list_lookups(),
                });
                lookups.collect()
            }
        }
    }

    /// Returns a readable name for its source, such as `hidden-db-host-3f09c1a7be`. It is a valid DNS label.
    pub fn to_alias(&self) -> String {
        let key = self.list_lookups().first().map_or(String::new(), |lookup| lookup.key.to_ascii_lowercase());
        let words = key.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = Vec::from_iter(words).join("-");
        name.truncate(MAX_ALIAS_KEY_LENGTH);
        let digest = Digest::hash_bytes(serde_json::to_vec(&self.source).expect("it has no map")).to_string();
        format!("{ALIAS_PREFIX}{}-{}", name.trim_end_matches('-'), &digest[..ALIAS_DIGEST_LENGTH])
    }

    /// Computes the value from the entries that `read_entry` returns.
    pub fn resolve(&self, read_entry: &EntryReader) -> Result<String, ResolveError> {
        self.resolve_within(read_entry, &mut { MAX_WORK_BYTES })
    }

    fn resolve_within(&self, read_entry: &EntryReader, budget: &mut usize) -> Result<String, ResolveError> {
        let to_error = |cause| ResolveError::Operator { value: self.to_string(), cause };
        let text = match &self.source {
            Source::Entry(lookup) => lookup.read_text(read_entry)?,
            Source::Variable(lookup) => lookup.read_text(read_entry)?.replace('\n', ""),
            Source::Absent(lookup) => match lookup.find_entry(read_entry)? {
                Some(_) => return Err(ResolveError::UnexpectedEntry(lookup.clone())),
                None => String::new(),
            },
            Source::Operation { operator, operands } => {
                let mut resolve_segment = |segment: &Segment| match segment {
                    Segment::Text(text) => Ok(text.clone()),
                    Segment::Value(value) => value.resolve_within(read_entry, budget),
                };
                let texts = operands.iter().map(|operand| operand.iter().map(&mut resolve_segment).collect());
                let texts: Vec<String> = texts.collect::<Result<_, _>>()?;
                let (input, arguments) =
                    texts.split_first().map_or(("", &[][..]), |(input, rest)| (input.as_str(), rest));
                operator.apply(input, arguments, budget).map_err(to_error)?
            }
        };
        *budget = budget.checked_sub(text.len()).ok_or_else(|| to_error(OperatorError::TooLarge))?;
        match self.forbidden.iter().find(|feature| feature.is_in(&text)) {
            Some(&feature) => Err(ResolveError::ForbiddenFeature { value: self.to_string(), feature }),
            None => Ok(text),
        }
    }
}

impl fmt::Display for SecretValue {
    /// Names the entries that it depends on.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let names = BTreeSet::from_iter(self.list_lookups().into_iter().map(Lookup::to_string));
        formatter.write_str(&Vec::from_iter(names).join(" and "))
    }
}
