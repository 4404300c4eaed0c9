//! The state that request handlers share during one term.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::{
    auth::{Authenticator, Principal},
    config::Options,
    keys::Keys,
    service::{
        QueryContext, agents::AgentService, commands::CommandService, enrollment::EnrollmentService, query::Snapshot,
    },
};

/// The leader's services. A handler passes on only the service that it calls, never the whole context.
pub struct Hub {
    pub options: Arc<Options>,
    pub keys: Keys,
    pub authenticator: Authenticator,
    pub queries: QueryContext,
    pub commands: CommandService,
    pub enrollment: EnrollmentService,
    pub agents: AgentService,
    /// Cancelled when the term ends.
    pub shutdown: CancellationToken,
}

impl Hub {
    /// Returns the current publication, limited to the namespaces that `principal` may read.
    pub fn get_snapshot<'a>(&'a self, principal: &'a Principal) -> Snapshot<'a> {
        Snapshot::for_principal(&self.queries, principal)
    }
}
