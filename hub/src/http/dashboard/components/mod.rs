//! The parts that pages are composed of.

pub mod alerts;
pub mod dependency_graph;
pub mod dns_names;
pub mod matrix;
pub mod objects;
pub mod timeline;
pub mod widgets;
