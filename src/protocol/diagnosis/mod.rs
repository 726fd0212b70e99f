//! What the engine tells of itself: counters, its status page, and its registers.

#[cfg(feature = "internals")]
mod audit;
mod counters;
mod profile;
mod registers;
mod report;
mod stall;
mod stats;

#[cfg(feature = "internals")]
pub use self::audit::{Audit, ChannelAudit};
pub(super) use self::{
    counters::Counters,
    profile::Ledger,
    registers::{Query, Registers, queried},
    stall::Vigil,
};
pub use self::{
    counters::Protocols,
    stall::Witness,
    stats::{RailStats, Stats},
};
