//! Roles, tokens and sign-in.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::Timestamp;
use muster_object::{Digest, names::is_dns_label};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A level of access. Each includes the permissions of the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Has read access to the fleet.
    Viewer,
    /// Also approves, reverts, pauses and drains.
    Operator,
    /// Also manages tokens and members, and accepts a lost database.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["viewer", "operator", "admin"][*self as usize])
    }
}

/// A role and its scope, written as `viewer`, `operator`, `admin`, `operator:shop+billing` or `viewer+operator:shop`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub role: Role,
    /// If not empty, restricts an operator to the objects in these namespaces.
    #[serde(default)]
    pub namespaces: BTreeSet<String>,
    /// The restricted operator also has read access to the whole fleet.
    #[serde(default)]
    #[serde(rename = "seesAll")]
    pub can_read_all: bool,
}

impl From<Role> for Grant {
    fn from(role: Role) -> Self {
        Self { role, namespaces: BTreeSet::new(), can_read_all: false }
    }
}

impl Grant {
    /// Returns the union of two grants.
    pub fn union(mut self, other: Self) -> Self {
        let sees_all = self.get_visible_namespaces().is_none() || other.get_visible_namespaces().is_none();
        if self.role == other.role && !self.namespaces.is_empty() && !other.namespaces.is_empty() {
            self.namespaces.extend(other.namespaces);
        } else {
            self = std::cmp::max_by_key(self, other, |grant| (grant.role, grant.namespaces.is_empty()));
        }
        Self { can_read_all: sees_all && !self.namespaces.is_empty(), ..self }
    }

    /// The namespaces to which read access is restricted, if it is restricted.
    pub fn get_visible_namespaces(&self) -> Option<&BTreeSet<String>> {
        if self.namespaces.is_empty() || self.can_read_all { None } else { Some(&self.namespaces) }
    }

    /// Whether it allows reading the objects in `namespace`.
    pub fn can_read(&self, namespace: &str) -> bool {
        self.get_visible_namespaces().is_none_or(|visible| visible.contains(namespace))
    }

    /// Whether its namespaces are valid names, and only an operator has any.
    pub fn is_valid(&self) -> bool {
        self.namespaces.is_empty()
            || (self.role == Role::Operator && self.namespaces.iter().all(|name| is_dns_label(name)))
    }
}

const VIEWER_PREFIX: &str = "viewer+";

/// The error for text that is not a [`Grant`].
#[derive(Debug, thiserror::Error)]
#[error("expected viewer, operator, admin, or operator:NAMESPACE with + between several namespaces")]
pub struct InvalidGrant;

impl FromStr for Grant {
    type Err = InvalidGrant;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scoped_text = text.strip_prefix(VIEWER_PREFIX).filter(|rest| rest.contains(':'));
        let text = scoped_text.unwrap_or(text);
        let sees_all = scoped_text.is_some();
        let (role, namespaces) = text.split_once(':').map_or((text, None), |(role, rest)| (role, Some(rest)));
        let role = [Role::Viewer, Role::Operator, Role::Admin].into_iter().find(|known| known.to_string() == role);
        let namespaces = namespaces.into_iter().flat_map(|names| names.split('+')).map(Into::into).collect();
        role.map(|role| Self { role, namespaces, can_read_all: sees_all }).filter(Self::is_valid).ok_or(InvalidGrant)
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            if self.can_read_all && !self.namespaces.is_empty() { VIEWER_PREFIX } else { "" },
            self.role
        )?;
        for (index, namespace) in self.namespaces.iter().enumerate() {
            write!(f, "{}{namespace}", if index == 0 { ':' } else { '+' })?;
        }
        Ok(())
    }
}

/// The name and permissions of the caller.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: String,
    #[serde(flatten)]
    pub grant: Grant,
}

/// A single-use link that signs a browser in with the permissions of the caller that requested it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SignInLink {
    pub url: String,
    /// `url` without the hub's address.
    pub path: String,
    #[schemars(with = "String")]
    pub expires: Timestamp,
}

/// The request to create an API token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewToken {
    /// Recorded in the history for each action that is taken with the token.
    pub name: String,
    #[serde(flatten)]
    pub grant: Grant,
    /// Without it, the token lasts until it is revoked.
    pub lifetime_seconds: Option<u32>,
}

/// A newly created API token.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenSecret {
    /// Returned only once: the hub stores only its hash.
    pub token: String,
}

/// The request to revoke an API token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenName {
    pub name: String,
}

/// An API token's metadata, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamedToken {
    pub name: String,
    #[serde(flatten)]
    pub grant: Grant,
    /// Who issued it.
    pub by: String,
    #[schemars(with = "String")]
    pub created: Timestamp,
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
}

/// Derives the code with which a browser authorizes a terminal's `secret` as a session. It does not reveal `secret`.
pub fn derive_terminal_code(secret: &str) -> String {
    Digest::hash_parts(["muster session", secret]).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_round_trip_and_malformed_ones_are_rejected() {
        for text in ["viewer", "admin", "operator", "operator:a+b", "viewer+operator:a"] {
            assert_eq!(text.parse::<Grant>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "root",
            "operator:",
            "operator:a+",
            "operator:a,b",
            "operator:-a",
            "admin:a",
            "viewer:a",
            "viewer+admin",
        ] {
            assert!(text.parse::<Grant>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_union_allows_what_either_grant_allows() {
        for (first, second, expected) in [
            ("operator:a", "operator:b", "operator:a+b"),
            ("operator:a", "viewer", "viewer+operator:a"),
            ("viewer+operator:a", "operator:b", "viewer+operator:a+b"),
            ("operator:a", "operator", "operator"),
            ("operator:a", "admin", "admin"),
        ] {
            let parse_grant = |text: &str| text.parse::<Grant>().unwrap();
            assert_eq!(
                [parse_grant(first).union(parse_grant(second)), parse_grant(second).union(parse_grant(first))],
                [parse_grant(expected), parse_grant(expected)]
            );
        }
    }
}
