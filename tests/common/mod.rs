//! What the tests with real peer processes share.
//!
//! A test binary includes it with `#[path = "../common/mod.rs"] mod common;`.
#![allow(dead_code, unused_imports, reason = "each test binary uses a part of this module")]

pub mod cuda;
mod endpoint;
mod line;
pub mod messages;
mod pattern;
mod process;
mod usage;

use std::time::Duration;

pub use endpoint::*;
pub use line::Line;
pub use pattern::{Guarded, assert_pattern, fill_pattern, pattern};
pub use process::{Process, isolated};
pub use usage::{Usage, processor_time};

/// How long a test waits for anything. Only a hang comes near it, even on a loaded machine.
pub const LIMIT: Duration = Duration::from_secs(180);
/// [`LIMIT`] as the timeout of a blocking call.
pub const PATIENCE: Option<Duration> = Some(LIMIT);
