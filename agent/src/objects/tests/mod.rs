//! Tests of the object state machine and the object table, without an API server.

mod dependencies;
mod properties;
mod simulator;
mod table;
mod transitions;
