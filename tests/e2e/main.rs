//! The real `muster` binary against real API servers and Git. One test binary, so that tests share control planes.

mod access;
mod access_sso;
mod agent;
mod agent_abuse;
mod apps;
mod availability;
mod commands;
mod dashboard;
mod demo;
mod dns;
mod egress;
mod evidence;
mod failover;
mod faults;
mod formats;
mod git;
mod install;
mod join;
mod monitoring;
mod network;
mod rollout;
mod rotation;
mod support;
mod sync;
mod tenants;
mod upgrade;
