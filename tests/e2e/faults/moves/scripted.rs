//! Combinations of faults that every run has, because a short random run could miss them.

use super::{
    faults::{ActiveFault, Fault},
    scenario::Scenario,
};

/// The first cluster of the ordered placement.
const PRIMARY: usize = 1;

impl Scenario {
    /// Restores a backup during a failover and a halt, and then while a drained cluster is down. Meanwhile a source is
    /// broken, and then its host hangs.
    pub async fn run_scripted_faults(&mut self) {
        self.start_persistent_faults(&[Fault::BadImage, Fault::ClusterCrashed, Fault::SourceBroken]).await;
        self.wait_until_none_pending("the halt", async |scenario, _| {
            if scenario.operator.statistics.halts == 0 { vec!["no Rollout has halted".into()] } else { Vec::new() }
        })
        .await;
        self.restore_fresh_backup().await;
        self.converge_fleet().await;

        self.start_persistent_faults(&[Fault::ClusterDrained, Fault::SourceHostHanging]).await;
        self.start_persistent_faults(&[Fault::ClusterCrashed]).await;
        self.restore_fresh_backup().await;
        self.converge_fleet().await;
    }

    /// Begins `faults` on the primary, with no end step, and waits for a checkpoint.
    async fn start_persistent_faults(&mut self, faults: &[Fault]) {
        for &fault in faults {
            self.start_fault(ActiveFault { fault, target: PRIMARY, end_step: usize::MAX }).await;
        }
        self.wait_for_checkpoint().await;
    }

    async fn restore_fresh_backup(&mut self) {
        self.start_fault(ActiveFault { fault: Fault::BackupRestored, target: 0, end_step: usize::MAX }).await;
        self.end_faults(|active| active.fault == Fault::BackupRestored).await;
        self.wait_for_checkpoint().await;
    }
}
