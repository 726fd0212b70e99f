//! What the engine tells of itself: counters, its status page, and its registers.

#[cfg(feature = "internals")]
mod audit;
mod counters;
mod registers;
mod report;
mod stats;

#[cfg(feature = "internals")]
pub use self::audit::{Audit, ChannelAudit};
pub(super) use self::{
    counters::Counters,
    registers::{Query, Registers, queried},
};
pub use self::{
    counters::Protocols,
    stats::{RailStats, Stats},
};
