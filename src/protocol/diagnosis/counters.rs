//! What an endpoint counts as it works.

use serde::Serialize;

use crate::{channel::Channel, ids::RailId};

/// How an endpoint's sends went.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Protocols {
    /// Messages in one frame.
    pub eager: u64,
    /// Messages in several frames.
    pub packetized: u64,
    /// Messages whose envelope went ahead of their bytes.
    pub rendezvous: u64,
    /// Those of them that would have been eager or packetized but for the receiver's budget.
    pub parked: u64,
    /// Messages whose envelopes were kept back for a time, because that budget had no room for them.
    pub withheld: u64,
    /// Rendezvous parts that the receiver read.
    pub rendezvous_read: u64,
    /// Rendezvous parts that we wrote.
    pub rendezvous_write: u64,
    /// Rendezvous parts that went in frames.
    pub rendezvous_packets: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub polls: u64,
    pub protocols: Protocols,
    /// Frames sent from a queue, and those received that are part of something longer.
    pub pieces: u64,
    pub one_sided: crate::protocol::OneSidedStats,
    pub device: crate::protocol::DeviceStats,
    pub peers_failed: u64,
    /// Times that frames were moved off a broken link.
    pub failovers: u64,
    /// The bytes sent on channels that are gone.
    pub bytes_sent: Vec<(RailId, u64)>,
}

impl Counters {
    pub fn messages_sent(&self) -> u64 {
        self.protocols.eager + self.protocols.packetized + self.protocols.rendezvous
    }

    /// Keeps the counts of a channel that is about to go.
    pub fn absorb(&mut self, channel: &Channel) {
        match self.bytes_sent.iter_mut().find(|(rail, _)| *rail == channel.link.rail) {
            Some((_, bytes)) => *bytes += channel.bytes_sent,
            None => self.bytes_sent.push((channel.link.rail, channel.bytes_sent)),
        }
    }
}
