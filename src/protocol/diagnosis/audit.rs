//! A look at the engine's accounts, for the simulation, the fuzzer and the lab.

use crate::{
    PeerId,
    credit::Ledger,
    ids::LinkId,
    protocol::{Engine, Notify},
    rail::RailSet,
};

/// The accounts of an endpoint at one moment.
#[derive(Debug)]
pub struct Audit {
    /// The charges of all unexpected messages.
    pub held: u64,
    /// By how much the budget is overdrawn.
    pub overdrawn: u64,
    /// The size of the lent buffers that are out.
    pub lent: u64,
    /// What the pool has set aside for windows and rings.
    pub reserved: usize,
    /// The rings that are offered or open.
    pub rings: usize,
    /// Open requests, the engine's own included.
    pub requests: usize,
    /// Unexpected messages, claimed ones included.
    pub unexpected: usize,
    /// Unexpected messages whose bytes are being fetched.
    pub fetches: usize,
    /// Parts of messages that are on the move.
    pub parts: usize,
    /// Every open channel.
    pub channels: Vec<ChannelAudit>,
    /// Every peer in use.
    pub peers: Vec<PeerAudit>,
}

/// The credits of one channel.
#[derive(Debug)]
pub struct ChannelAudit {
    /// Its link.
    pub link: LinkId,
    /// Whether it may send.
    pub up: bool,
    /// Its credits.
    pub ledger: Ledger,
}

/// Both directions of the budget for one peer.
#[derive(Debug)]
pub struct PeerAudit {
    /// The peer.
    pub peer: PeerId,
    /// What we may still spend of its budget.
    pub eager_credit: u64,
    /// What it may still spend of ours, as far as we have seen.
    pub allowed: u64,
    /// Its unexpected messages that are only envelopes.
    pub envelopes: usize,
    /// Whether it has been told to withhold its envelopes.
    pub withholds: bool,
}

impl<R: RailSet> Engine<R> {
    pub fn audit(&self) -> Audit {
        let Engine { shared, peers, .. } = self;
        let channels = peers.connections().flat_map(|connection| &connection.channels);
        let channels = channels.map(|channel| ChannelAudit {
            link: channel.link,
            up: channel.is_up(),
            ledger: channel.ledger.clone(),
        });
        let accounts = peers.connections().map(|connection| PeerAudit {
            peer: connection.peer,
            eager_credit: connection.outbound.eager_credit(),
            allowed: shared.matcher.budget().standing(connection.peer).1,
            envelopes: connection.inbound.envelopes(),
            withholds: connection.inbound.is_withheld(),
        });
        let fetches = shared.requests.iter().filter(|it| it.1.notifies() == Notify::Matcher);
        Audit {
            channels: channels.collect(),
            peers: accounts.collect(),
            held: shared.matcher.budget().held(),
            overdrawn: shared.matcher.budget().overdrawn(),
            lent: shared.matcher.bytes_lent(),
            reserved: shared.transport.pool.reserved(),
            rings: shared.transport.rings,
            requests: shared.requests.len(),
            unexpected: shared.matcher.waiting(),
            fetches: fetches.count(),
            parts: peers.connections().map(|connection| connection.bulk.parts()).sum(),
        }
    }
}
