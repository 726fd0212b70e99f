//! What the `profile` setting keeps for each peer: what was sent to it, and the time waited for it.

use std::{collections::BTreeMap, time::Duration};

use smallvec::SmallVec;

use crate::{
    PeerId,
    channel::Channel,
    protocol::{Connection, Engine, Work},
    rail::RailSet,
    status::{Profile, Traffic},
};

/// After a longer time between two looks, the program was computing and not waiting.
const LONGEST_LOOK: Duration = Duration::from_millis(60);
/// A wait is shared among at most so many of the peers that it is for.
const AWAITED: usize = 16;

#[derive(Default)]
pub struct Ledger {
    /// What has gone over channels that are closed, and all the waiting.
    peers: BTreeMap<PeerId, Traffic>,
    waited_for_anyone: Duration,
    /// The time of the last look, and the traffic until then.
    last: (Duration, u64),
    pub lacked_rings: bool,
}

impl Ledger {
    /// Takes over the counts of a channel that is about to go, and those of its connection so far.
    pub fn absorb(&mut self, connection: &mut Connection, channel: &Channel) {
        let traffic = self.peers.entry(connection.peer).or_default();
        traffic.messages.add(std::mem::take(&mut connection.outbound.sent));
        traffic.bytes += channel.bytes_sent;
    }
}

impl<R: RailSet> Engine<R> {
    /// If nothing has moved since the last look, puts that time down to those whom we wait for.
    #[cold]
    pub(in crate::protocol) fn note_waiting(&mut self) {
        let (now, traffic) = (self.rails().precise_now(), self.traffic());
        let shared = &mut self.shared;
        let Some(ledger) = &mut shared.profile else { return };
        let (then, before) = std::mem::replace(&mut ledger.last, (now, traffic));
        let time = now.saturating_sub(then);
        ledger.lacked_rings |= shared.transport.is_crowded();
        if traffic != before || time > LONGEST_LOOK {
            return;
        }
        let open = shared.requests.iter().filter(|it| shared.requests.is_incomplete(it.0));
        let targets = open.take(AWAITED).filter_map(|(_, entry)| match entry.work() {
            Work::Send(send) => Some(Some(send.peer())),
            _ => None,
        });
        let posted = shared.matcher.receives().take(AWAITED).filter(|(waiter, _)| {
            !matches!(shared.requests[waiter.id].work(), Work::Recv(recv) if recv.takes_many())
        });
        let sources = posted.map(|(waiter, _)| waiter.pattern).chain(shared.matcher.sought());
        let sources = sources.map(|pattern| pattern.parts().0.map(PeerId));
        let awaited: SmallVec<[_; 2 * AWAITED]> = sources.chain(targets).collect();
        for peer in &awaited {
            let share = time / awaited.len() as u32;
            match peer {
                Some(peer) => ledger.peers.entry(*peer).or_default().waited += share,
                None => ledger.waited_for_anyone += share,
            }
        }
    }

    pub(super) fn profile(&self) -> Option<Profile> {
        let ledger = self.shared.profile.as_ref()?;
        let mut peers = ledger.peers.clone();
        for connection in self.peers.connections() {
            let traffic = peers.entry(connection.peer).or_default();
            traffic.messages.add(connection.outbound.sent);
            traffic.bytes += connection.channels.iter().map(|it| it.bytes_sent).sum::<u64>();
        }
        Some(Profile {
            peers: peers.into_iter().map(|(peer, it)| (self.identity(peer), it)).collect(),
            waited_for_anyone: ledger.waited_for_anyone,
            lacked_budget: self.shared.matcher.budget().ran_short,
            lacked_rings: ledger.lacked_rings,
        })
    }
}
