//! A read-only look at the engine's accounts, for the simulation, the fuzzer and the lab.

use super::Endpoint;
use crate::{PeerId, credit::Ledger, ids::LinkId, protocol::Engine, rail::RailSet};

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
    pub allowance: u64,
    /// What it may still spend of ours, as far as we have seen.
    pub allowed: u64,
    /// Its unexpected messages that are only envelopes.
    pub envelopes: usize,
}

impl<R: RailSet> Endpoint<R> {
    #[doc(hidden)]
    pub fn audit(&self) -> Audit {
        let Engine { core, peers, .. } = &self.engine;
        let channels = peers.connections().flat_map(|connection| &connection.channels);
        let channels = channels.map(|channel| ChannelAudit {
            link: channel.link,
            up: channel.is_up(),
            ledger: channel.ledger.clone(),
        });
        let peers = peers.connections().map(|connection| PeerAudit {
            peer: connection.peer,
            allowance: connection.allowance,
            allowed: core.budget.standing(connection.peer).1,
            envelopes: connection.envelopes,
        });
        Audit {
            channels: channels.collect(),
            peers: peers.collect(),
            held: core.budget.held(),
            overdrawn: core.budget.overdrawn(),
            lent: core.loans.bytes_out(),
            reserved: core.fabric.pool.reserved(),
            rings: core.fabric.rings,
            requests: core.requests.len(),
            unexpected: core.inbox.queues().map(|(_, held)| held.len()).sum(),
            parts: core.parts.len(),
        }
    }
}
