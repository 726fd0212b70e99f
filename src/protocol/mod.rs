//! The protocols, and the engine that runs them.
//!
//! A send goes through `outgoing` to `eager`, `packetizer` or `rendezvous`. An arriving frame goes
//! through `incoming` to the same three, which hand the message to `inbox` to be matched.

pub mod allowance;
mod census;
pub mod connection;
pub mod counters;
pub mod eager;
mod engine;
pub mod express;
pub mod failover;
pub mod inbox;
mod incoming;
pub mod links;
pub mod one_sided;
pub mod outgoing;
mod packetizer;
pub mod receive;
pub mod registers;
pub mod rendezvous;
mod report;
pub mod request;
pub mod stats;

use std::time::Duration;

use foldhash::HashMap;
use slab::Slab;

pub use engine::Engine;

use crate::{
    PeerFailure, PeerId,
    channel::Fabric,
    ids::LinkId,
    matching::Budget,
    rail::RailSet,
    settings::Settings,
    vbuf::{Loans, Pool},
};

/// What is told of each failed peer.
pub type FailureHandler = Box<dyn FnMut(&PeerFailure) + Send>;

/// All of an engine but its peers, so that a function can have this and one connection at once.
pub struct Core<R> {
    pub fabric: Fabric<R>,
    pub requests: request::Requests,
    pub inbox: inbox::Inbox,
    pub budget: Budget,
    pub loans: Loans,
    /// The parts of rendezvous messages that are on the move.
    pub parts: Slab<rendezvous::Part>,
    pub one_sided: one_sided::Shared,
    pub registers: registers::Registers,
    pub counters: counters::Counters,
    pub on_failure: Option<FailureHandler>,
    /// Whose each open link is.
    owners: HashMap<LinkId, PeerId>,
    /// The links whose rings we read.
    rings: Vec<(LinkId, PeerId)>,
    /// The peers to pump at the end of this poll.
    scheduled: Vec<PeerId>,
    /// Links that are finished, but over which the peer may still be writing our memory.
    lingering: Vec<(LinkId, PeerId)>,
    census: census::Census,
    channels_made: u32,
    /// The time, as closely as anything but the tick knows it.
    last_tick: Duration,
}

impl<R: RailSet> Core<R> {
    fn new(rails: R, settings: Settings, now: Duration) -> Self {
        Self {
            requests: request::Requests::new((rails.address().identity().0 >> 32) as u32),
            inbox: Default::default(),
            budget: Budget::new(settings.budget),
            loans: Loans::new(settings.headroom),
            parts: Slab::new(),
            one_sided: Default::default(),
            registers: Default::default(),
            last_tick: now,
            counters: Default::default(),
            on_failure: None,
            owners: HashMap::default(),
            rings: Vec::new(),
            scheduled: Vec::new(),
            lingering: Vec::new(),
            census: Default::default(),
            channels_made: 0,
            fabric: Fabric {
                rails,
                events: Default::default(),
                pool: Pool::new(settings.pool_limit),
                settings,
                rings: 0,
                ringless: [0; 2],
                wide_windows: 0,
            },
        }
    }
}

impl<R> Core<R> {
    /// Makes ordinary requests of the receives in the lineup. This comes before any use of the
    /// posted queue for tagged messages, and any look at a receive by its name.
    #[inline(always)]
    pub fn disband_lineup(&mut self) {
        self.requests.disband(self.inbox.posted(false));
    }
}
