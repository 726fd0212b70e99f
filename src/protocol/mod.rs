//! The protocols, and the engine that runs them.
//!
//! | Owner | Holds | Folder |
//! | --- | --- | --- |
//! | `Outbound` | one peer's backlog, eager credit and header cache | `send` |
//! | `Inbound` | one peer's unfinished message, header cache and deferred envelopes | `receive` |
//! | `Matcher` | the posted and unexpected queues, and the budget | `receive` |
//! | `Bulk` | one peer's rendezvous, in both directions | `bulk` |
//! | `Requests` | each request's context, buffer and pins | `request` |
//! | `Peers` | the connections, and whose each link is | `peer` |
//!
//! A frame's handler only enqueues. `send::progress_sends` pushes frames and copies out, at the end
//! of a poll and when a request starts.

mod agenda;
mod bulk;
mod connection;
mod diagnosis;
mod engine;
mod one_sided;
mod peer;
mod receive;
mod request;
mod select;
mod send;

pub use bulk::DeviceStats;
#[cfg(feature = "internals")]
pub use diagnosis::{Audit, ChannelAudit};
pub use diagnosis::{Protocols, RailStats, Stats, Witness};
pub use engine::Engine;
pub use one_sided::{Kind, OneSidedStats, Op};
pub use peer::{PeerEvent, PeerStatus};
pub use receive::{Arrival, Envelope, Prospect, Role};
pub use request::{Buffer, Completion, Context, Entry, Notify, Request};
pub use select::{Claim, Filter, To};
pub use send::Level;

use self::{
    agenda::Agenda,
    connection::Connection,
    peer::Peers,
    request::{Pin, Requests, Work},
    send::progress_sends,
};
use crate::channel::Transport;

/// The owners that all peers have in common, so that a function can have them and one connection.
pub struct Shared<R> {
    transport: Transport<R>,
    requests: Requests,
    matcher: receive::Matcher,
    one_sided: one_sided::Common,
    registers: diagnosis::Registers,
    counters: diagnosis::Counters,
    profile: Option<Box<diagnosis::Ledger>>,
    agenda: Agenda,
}
