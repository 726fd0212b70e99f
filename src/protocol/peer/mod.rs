//! Peers from their first link to their end.

mod closing;
mod events;
pub(super) mod failover;
pub(super) mod links;
mod table;

pub use self::events::PeerEvent;
pub(super) use self::table::Peers;
use super::Engine;
use crate::{Address, PeerId, Result, channel::Channel, rail::RailSet};

/// How sends to a connected peer stand, from [`peer_status`](crate::Endpoint::peer_status).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The sends that have yet to leave. They do so only when the endpoint is polled.
    pub backlog: usize,
    /// The bytes sent over the link that messages take, which is zero during the handshake.
    pub bytes_sent: u64,
    /// A `try_send` now would take a system call of its own, whereas a send with a request would
    /// share one at the next poll.
    pub in_burst: bool,
}

impl<R: RailSet> Engine<R> {
    pub fn insert(&mut self, address: &Address) -> Result<PeerId> {
        let peer = self.peers.meet(address, self.shared.matcher.budget())?;
        self.peers.set_inserted(peer, true).map(|()| peer)
    }

    pub fn forget(&mut self, peer: PeerId) -> Result<()> {
        self.peers.set_inserted(peer, false)
    }

    pub fn peer_address(&self, peer: PeerId) -> Option<Address> {
        self.peers.address(peer)
    }

    #[inline]
    pub fn peer_status(&self, peer: PeerId) -> Option<PeerStatus> {
        self.peers.connection(peer).map(|connection| PeerStatus {
            backlog: connection.outbound.unsent(),
            bytes_sent: connection.channels.first().map_or(0, |channel| channel.bytes_sent),
            in_burst: connection.outbound.waits_for_company(self.polls()),
        })
    }

    /// Whether a send waits for credit from a peer that has no ring for us, and so has a crowd of
    /// senders.
    pub fn is_in_crowd(&self, peer: PeerId) -> bool {
        self.peers.connection(peer).is_some_and(|connection| {
            connection.outbound.backlog() > 0
                && connection.channels.first().is_some_and(Channel::goes_without_ring)
        })
    }
}
