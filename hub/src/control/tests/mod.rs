//! Runs [`step`](super::step) and the real planner against simulated clusters, on a virtual clock.

mod app_gates;
mod autoscaling;
mod fixtures;
mod member;
mod restore_histories;
mod restores;
mod rollout_histories;
mod rollouts;
mod scheduling;
mod scheduling_histories;
mod simulator;
