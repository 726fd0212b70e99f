//! What an endpoint has sent to each peer, and how long it has waited for each.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// All that the `profile` setting adds to the file of counters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// Each with the peer's identity.
    pub peers: Vec<(String, Traffic)>,
    /// The time in receives that name no source.
    pub waited_for_anyone: Duration,
    /// Whether the budget was ever too full for what a peer asked.
    pub lacked_budget: bool,
    /// Whether more peers were busy at once than there are rings.
    pub lacked_rings: bool,
}

/// The part of a [`Profile`] for one peer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Messages to it.
    pub messages: Sent,
    /// Bytes to it, headers included.
    pub bytes: u64,
    /// The time that we polled in vain with a receive from it or a send to it open.
    pub waited: Duration,
}

/// Messages, by the names of [`Protocols`](crate::Protocols).
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Sent {
    pub eager: u64,
    pub packetized: u64,
    pub rendezvous: u64,
    /// Those of the last kind that had one only for want of eager credit.
    pub parked: u64,
}

impl Sent {
    /// One rendezvous.
    pub(crate) fn rendezvous(is_parked: bool) -> Self {
        Self { rendezvous: 1, parked: is_parked.into(), ..Self::default() }
    }

    /// Adds `more`.
    #[inline]
    pub fn add(&mut self, more: Self) {
        self.eager += more.eager;
        self.packetized += more.packetized;
        self.rendezvous += more.rendezvous;
        self.parked += more.parked;
    }
}
