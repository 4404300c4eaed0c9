//! The settings of Argo CD's installation that change what an ApplicationSet generates.

use muster_object::ObjectKey;
use serde::Deserialize;

use super::spec::ApplicationsSync;
use crate::parse::lowering::LoweringContext;

/// The ConfigMap that has the flags of Argo CD's programs.
pub(in crate::dialect::argocd) const COMMAND_PARAMETERS_NAME: &str = "argocd-cmd-params-cm";

/// The defaults are those of an installation without that ConfigMap.
#[derive(Clone, Copy, Default)]
pub(super) struct Settings {
    /// Whether a Git file generator's `*` stops at `/`.
    pub uses_new_globbing: bool,
    pub includes_hidden_directories: bool,
    /// The `applicationsSync` of every ApplicationSet.
    policy: Option<ApplicationsSync>,
    allows_policy_override: bool,
}

impl Settings {
    /// Reads the ConfigMap in the ApplicationSet's namespace. Only the first cluster's counts, so that an installation
    /// which differs by cluster does not multiply the evaluations of the generators.
    pub fn read(context: &mut LoweringContext) -> Self {
        let key = ObjectKey::new("", "ConfigMap", context.key.namespace(), COMMAND_PARAMETERS_NAME);
        let Some(object) = context.find_object_on_first_cluster(&key) else { return Self::default() };
        let data = &object.parse_value()["data"];
        let is_enabled = |name: &str| data[name].as_str().is_some_and(|value| value.eq_ignore_ascii_case("true"));
        Self {
            uses_new_globbing: is_enabled("applicationsetcontroller.enable.new.git.file.globbing"),
            includes_hidden_directories: is_enabled("reposerver.include.hidden.directories"),
            policy: ApplicationsSync::deserialize(&data["applicationsetcontroller.policy"]).ok(),
            allows_policy_override: is_enabled("applicationsetcontroller.enable.policy.override"),
        }
    }

    /// Returns the policy in effect for an ApplicationSet whose `applicationsSync` is `own_policy`.
    pub fn resolve_policy(&self, own_policy: Option<ApplicationsSync>) -> Option<ApplicationsSync> {
        if self.allows_policy_override { own_policy.or(self.policy) } else { self.policy.or(own_policy) }
    }
}
