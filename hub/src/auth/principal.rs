//! An authenticated user or pipeline, and its authorization checks.

use jiff::Timestamp;
use muster_object::ObjectKey;
use muster_protocol::api::{Approval, ApprovalKind, Grant, Role};
use serde::{Deserialize, Serialize};

use super::{Error, error::Permission};

/// An authenticated caller of the operator API or the dashboard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Principal {
    pub name: String,
    pub grant: Grant,
    #[serde(rename = "proof")]
    pub(super) method: AuthMethod,
}

/// The credential with which a principal authenticated. Its sessions end when that credential does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum AuthMethod {
    AdminToken { hash: String },
    NamedToken { hash: String },
    SingleSignOn { groups: Vec<String>, until: Timestamp },
}

impl Principal {
    /// Fails unless the principal has `role` or a higher one.
    pub fn require_role(&self, role: Role) -> Result<(), Error> {
        if self.grant.role >= role { Ok(()) } else { Err(self.deny(Permission::Role(role))) }
    }

    /// Fails unless the principal may change `object`. `None` stands for a whole cluster, or the hub.
    pub fn authorize_change(&self, object: Option<&ObjectKey>) -> Result<(), Error> {
        self.require_role(Role::Operator)?;
        let granted = &self.grant.namespaces;
        match object.map(ObjectKey::namespace).filter(|namespace| !namespace.is_empty()) {
            _ if granted.is_empty() => Ok(()),
            Some(namespace) if granted.contains(namespace) => Ok(()),
            Some(namespace) if !self.grant.can_read(namespace) => Err(self.deny(Permission::HiddenNamespace)),
            Some(namespace) => Err(self.deny(Permission::Namespace(namespace.into()))),
            None => Err(self.deny(Permission::Fleet)),
        }
    }

    /// Fails unless the principal may change every object that `approval` affects. A recovery requires an admin.
    pub fn authorize_approval(&self, approval: &Approval) -> Result<(), Error> {
        match approval.kind {
            ApprovalKind::Recovery => self.require_role(Role::Admin),
            _ if approval.objects.is_empty() => self.authorize_change(None),
            _ => {
                let mut objects = approval.objects.iter().chain(&approval.cascaded_objects);
                objects.try_for_each(|object| self.authorize_change(Some(&object.key())))
            }
        }
    }

    fn deny(&self, required: Permission) -> Error {
        Error::PermissionDenied { required, principal: self.name.clone(), grant: self.grant.clone() }
    }
}
