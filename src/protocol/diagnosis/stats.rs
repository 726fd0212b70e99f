//! The engine's counters and holdings, in the form that users see.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Protocols;
use crate::{
    protocol::{DeviceStats, Engine, OneSidedStats},
    rail::{AdapterWork, RailSet},
};

/// What an endpoint has done, and what it holds now.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that have left, or whose envelopes have.
    pub messages_sent: u64,
    /// Messages that receives have taken.
    pub messages_received: u64,
    /// Messages that arrived before their receive.
    pub messages_unexpected: u64,
    /// How the sent messages went.
    pub protocols: Protocols,
    /// Puts, gets and atomics.
    pub one_sided: OneSidedStats,
    /// Messages between GPUs on this host.
    pub device: DeviceStats,
    /// Each rail that has had a link, by name.
    pub rails: BTreeMap<String, RailStats>,
    /// Peers that are connected or connecting.
    pub peers_connected: u64,
    /// Peers that were lost other than by closing.
    pub peers_failed: u64,
    /// Links that broke while their peer kept another.
    pub failovers: u64,
    /// Requests whose completions have not been taken.
    pub open_requests: u64,
    /// Unexpected messages that are held, whole or as envelopes.
    pub messages_held: u64,
    /// What they take of the budget.
    pub bytes_held: u64,
    /// By how much the overdraft has raised the budget.
    pub bytes_overdrawn: u64,
    /// What windows and rings take of the pool, beyond each channel's floor.
    pub bytes_reserved: u64,
    /// Fast-path rings that peers have from us.
    pub rings: u64,
}

/// What one rail has carried.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RailStats {
    /// Bytes to peers: frames, and payloads that moved directly between buffers.
    pub bytes_sent: u64,
    /// What a verbs rail has asked of its adapter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<AdapterWork>,
}

impl<R: RailSet> Engine<R> {
    pub fn stats(&self) -> Stats {
        let (shared, peers) = (&self.shared, &self.peers);
        let (counters, (received, unexpected)) = (&shared.counters, shared.matcher.counts());
        let mut rails = BTreeMap::<_, RailStats>::new();
        let open = peers.connections().flat_map(|connection| &connection.channels);
        let open = open.map(|channel| (channel.link.rail, channel.bytes_sent));
        for (rail, bytes) in open.chain(counters.bytes_sent.iter().copied()) {
            let stats = rails.entry(shared.transport.rails.name(rail)).or_default();
            stats.bytes_sent += bytes;
            stats.adapter = shared.transport.rails.work(rail);
        }
        Stats {
            messages_sent: counters.messages_sent(),
            messages_received: received,
            messages_unexpected: unexpected,
            protocols: counters.protocols,
            one_sided: counters.one_sided,
            device: counters.device,
            rails: rails.into_iter().map(|(name, stats)| (name.to_owned(), stats)).collect(),
            peers_connected: peers.connections().count() as u64,
            peers_failed: counters.peers_failed,
            failovers: counters.failovers,
            open_requests: shared.requests.len() as u64,
            messages_held: shared.matcher.waiting() as u64,
            bytes_held: shared.matcher.budget().held(),
            bytes_overdrawn: shared.matcher.budget().overdrawn(),
            bytes_reserved: shared.transport.pool.reserved() as u64,
            rings: shared.transport.rings as u64,
        }
    }
}
