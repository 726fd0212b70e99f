//! Settings: what a user may change, and the defaults.

mod builder;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

pub use self::{
    builder::Builder,
    table::SETTINGS,
    value::{parse_size, show_size},
};
use crate::wire;

/// The smallest window: two credits for data, and the control reserve.
pub const MIN_WINDOW: usize = crate::credit::FLOOR as usize;

/// Which ends of a rendezvous may copy straight between the two buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SingleCopy {
    /// Whichever is fastest.
    Auto,
    /// The receiver reads.
    Read,
    /// The sender writes.
    Write,
    /// Neither: payloads go in packets.
    Off,
}

/// An endpoint's checked settings.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Rails as users write them, in lower case up to the colon. Empty means the best for each peer.
    pub rails: Vec<String>,
    /// Bytes that unexpected messages may take.
    pub budget: u64,
    /// Bytes that windows and rings may take beyond each channel's floor.
    pub pool_limit: usize,
    /// The most vbufs posted for one channel: from `MIN_WINDOW` to [`wire::MAX_WINDOW`].
    pub window_limit: usize,
    /// How many peers may have a fast-path ring at once.
    pub rings: usize,
    /// The longest message sent without a rendezvous: at most [`wire::MAX_EAGER`].
    /// `None` leaves it to each rail.
    pub eager_limit: Option<usize>,
    /// Which ends of a rendezvous may copy directly.
    pub single_copy: SingleCopy,
    /// Bytes left free before each lent payload: at most 4096.
    pub headroom: usize,
    /// The longest message for which the engine allocates a buffer.
    pub lend_limit: u64,
    /// Bytes a second by which the budget may be overdrawn. Zero turns the overdraft off.
    pub overdraft: u64,
    /// Where to write the counters on closing.
    pub stats: Option<PathBuf>,
    /// Whether that file also has the traffic and the waiting for each peer.
    pub profile: bool,
    /// How long a peer must be quiet before its window and ring are taken back.
    pub idle: Duration,
    /// How long a host may be silent before its peers have failed.
    pub timeout: Duration,
    /// The ports to listen on. `None` means any.
    pub tcp_ports: Option<RangeInclusive<u16>>,
    /// Whether other users and other hosts may write registers.
    pub open_registers: bool,
    /// The most ports that the default rails have.
    pub verbs_ports: usize,
    /// The partition key. `None` means the first of a full member.
    pub verbs_partition: Option<u16>,
    /// The service level.
    pub verbs_service_level: u8,
    /// The traffic class. `None` means the usual one for the fabric.
    pub verbs_traffic_class: Option<u8>,
    /// The GID index. `None` means chosen by type.
    pub verbs_gid: Option<u8>,
    /// The path MTU in bytes. `None` means the port's.
    pub verbs_mtu: Option<u32>,
    /// Whether peers share one receive queue. `None` means where the device can.
    pub verbs_shared_queue: Option<bool>,
    /// The share of the window, in percent, that is owed before credits return in a frame of
    /// their own. Only the lab and the benchmarks change it.
    pub return_percent: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rails: Vec::new(),
            budget: 32 << 20,
            pool_limit: 9 << 20,
            window_limit: wire::MAX_WINDOW / 2,
            rings: 16,
            eager_limit: None,
            single_copy: SingleCopy::Auto,
            headroom: 0,
            lend_limit: 1 << 30,
            overdraft: 0,
            stats: None,
            profile: false,
            idle: Duration::from_secs(2),
            timeout: Duration::from_secs(30),
            tcp_ports: None,
            open_registers: false,
            verbs_ports: 2,
            verbs_partition: None,
            verbs_service_level: 0,
            verbs_traffic_class: None,
            verbs_gid: None,
            verbs_mtu: None,
            verbs_shared_queue: None,
            return_percent: 50,
        }
    }
}
