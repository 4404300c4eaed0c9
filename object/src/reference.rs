//! Object references on the command line.

use std::{collections::BTreeSet, str::FromStr};

use crate::ObjectKey;

const SHORT_NAMES: &[(&str, &str)] = &[
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("deploy", "deployment"),
    ("ds", "daemonset"),
    ("hpa", "horizontalpodautoscaler"),
    ("ing", "ingress"),
    ("netpol", "networkpolicy"),
    ("ns", "namespace"),
    ("pdb", "poddisruptionbudget"),
    ("pv", "persistentvolume"),
    ("pvc", "persistentvolumeclaim"),
    ("rs", "replicaset"),
    ("sa", "serviceaccount"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

/// `KIND[.GROUP]/[NAMESPACE/]NAME`, with the kind in any letter case, plural or abbreviated; or a full [`ObjectKey`].
#[derive(Clone, Debug)]
pub struct Reference {
    group: Option<String>,
    kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// Why a reference does not identify one object.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("name the object as KIND/NAME or KIND/NAMESPACE/NAME, such as deployment/web")]
    Malformed,
    #[error("several objects match; name one of {}", .0.join(", "))]
    Ambiguous(Vec<String>),
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (group, kind, namespace, name) = match text.splitn(4, '/').collect::<Vec<_>>()[..] {
            [kind, name] => (None, kind, None, name),
            [kind, namespace, name] => (None, kind, Some(namespace), name),
            [group, kind, namespace, name] => (Some(group), kind, Some(namespace), name),
            _ => return Err(Error::Malformed),
        };
        let (kind, group) = kind.split_once('.').map_or((kind, group), |(kind, group)| (kind, Some(group)));
        let kind = kind.to_lowercase();
        let kind = SHORT_NAMES.iter().find(|(short, _)| *short == kind).map_or(kind, |(_, long)| (*long).into());
        Ok(Self { group: group.map(Into::into), kind, namespace: namespace.map(Into::into), name: name.into() })
    }
}

impl Reference {
    /// Whether `key` has the referenced kind and, if one was given, group.
    pub fn matches_kind(&self, key: &ObjectKey) -> bool {
        let kind = key.kind().to_lowercase();
        let plurals = [format!("{kind}s"), format!("{kind}es"), format!("{}ies", kind.trim_end_matches('y'))];
        (plurals.contains(&self.kind) || self.kind == kind || self.kind == format!("federated{kind}"))
            && self.group.as_ref().is_none_or(|group| group == key.group())
    }

    /// Whether `key` is in the referenced namespace, or none was given.
    pub fn matches_namespace(&self, key: &ObjectKey) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| namespace == key.namespace())
    }

    /// Returns the one matching key, if any. Fails if several match.
    pub fn find_key<'a>(&self, keys: impl IntoIterator<Item = &'a ObjectKey>) -> Result<Option<&'a ObjectKey>, Error> {
        let is_match =
            |key: &&ObjectKey| key.name() == self.name && self.matches_namespace(key) && self.matches_kind(key);
        let matches: BTreeSet<_> = keys.into_iter().filter(is_match).collect();
        let format_qualified = |key: &&ObjectKey| {
            format!("{}/{}/{}", [key.kind(), key.group()].join(".").trim_end_matches('.'), key.namespace(), key.name())
        };
        if matches.len() > 1 {
            Err(Error::Ambiguous(matches.iter().map(format_qualified).collect()))
        } else {
            Ok(matches.first().copied())
        }
    }
}
