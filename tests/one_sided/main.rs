//! One-sided operations under faults. What every rail must do is in the conformance suite.

#[path = "../common/mod.rs"]
mod common;
mod processes;
mod simulated;
mod to_self;
