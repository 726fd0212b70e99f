//! Sending the filters of new receives to the peers that withhold messages, a round at a time.

use super::{Question, Search, probes};
use crate::{
    PeerId,
    matching::Waiter,
    protocol::{Connection, Peers, Request, Requests, Shared},
    rail::RailSet,
    wire::{Control, MAX_SEEKS},
};

/// The most receives that are passed over to fill a round, which may have to be repeated.
const LOOKAHEAD: usize = 4096;

/// Notes a new receive, and gives the unexpected message that it takes: the `chosen` one, unless a
/// probe with its filter has found another.
#[cold]
#[inline(never)]
pub fn posting<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
    chosen: Option<u32>,
) -> Option<u32> {
    let queue = usize::from(untagged);
    let withholds =
        |peer| peers.connection(PeerId(peer)).is_some_and(|it| it.inbound.is_withheld());
    let Shared { matcher, requests, agenda, .. } = shared;
    if waiter.pattern.source().map_or(!matcher.seekers.peers.is_empty(), withholds) {
        let log = &mut matcher.seekers.log[queue];
        if log.len() > 2 * requests.len() + MAX_SEEKS {
            log.retain(|&(_, request)| waits(requests, request));
        }
        log.push_back((waiter, requests.name(waiter.id)));
        agenda.stirred = true;
    }
    probes::take_favourite(shared, peers, waiter, untagged)
        .or(chosen)
        .or_else(|| shared.matcher.unexpected[queue].find(waiter.pattern))
}

fn waits(requests: &mut Requests, request: Request) -> bool {
    requests.working(request).is_some_and(|entry| entry.envelope.is_none())
}

/// Tells each peer that withholds what we have seen, and begins a round if it has answered the last.
#[cold]
pub fn seek<R>(shared: &mut Shared<R>, peers: &mut Peers) {
    let Shared { matcher, requests, .. } = shared;
    let reopened = std::mem::take(&mut matcher.seekers.reopened);
    for queue in (0..2).filter(|&queue| reopened[queue].is_some()) {
        let log = &mut matcher.seekers.log[queue];
        *log = matcher.posted[queue].iter().map(|it| (it, requests.name(it.id))).collect();
        log.make_contiguous().sort_unstable_by_key(|(waiter, _)| waiter.order);
    }
    let mut cleared = [u64::MAX; 2];
    for at in 0..shared.matcher.seekers.peers.len() {
        let Some(connection) = peers.connection_mut(shared.matcher.seekers.peers[at]) else {
            continue;
        };
        let Some(mut search) = connection.inbound.withheld.take() else { continue };
        search.go_back(reopened);
        search.acknowledge(shared, connection);
        if search.round.is_empty() {
            search.begin_round(shared, connection);
        }
        cleared = [0, 1].map(|queue| cleared[queue].min(search.cleared[queue]));
        connection.inbound.withheld = Some(search);
    }
    for (log, cleared) in shared.matcher.seekers.log.iter_mut().zip(cleared) {
        log.drain(..log.partition_point(|(waiter, _)| waiter.order <= cleared));
    }
}

impl Search {
    fn acknowledge<R>(&mut self, shared: &mut Shared<R>, connection: &mut Connection) {
        if std::mem::replace(&mut self.acknowledged, self.mentions) != self.mentions {
            // A peer that shows and does not read must not grow the queue.
            if let Some(Control::Seen { .. }) = connection.control.back() {
                connection.control.pop_back();
            }
            connection.post(&mut shared.agenda, Control::Seen { count: self.mentions });
        }
    }

    fn begin_round<R>(&mut self, shared: &mut Shared<R>, connection: &mut Connection) {
        let Shared { matcher, requests, agenda, .. } = shared;
        self.taken.clear();
        self.spoilt = false;
        self.ask_for_probes(MAX_SEEKS / 4);
        for (queue, log) in matcher.seekers.log.iter().enumerate() {
            let next = log.partition_point(|(waiter, _)| waiter.order <= self.cleared[queue]);
            let (before, mut passed) = (self.round.len(), 0);
            for &(Waiter { pattern, order, .. }, request) in log.range(next..) {
                // The untagged receives have a share of each round too.
                if self.round.len() + MAX_SEEKS / 4 * (1 - queue) >= MAX_SEEKS || passed > LOOKAHEAD
                {
                    break;
                }
                if pattern.source().is_none_or(|source| source == connection.peer.0)
                    && waits(requests, request)
                {
                    let (untagged, order) = (queue == 1, Some(order));
                    self.round.push_back(Question { pattern, untagged, order });
                } else if self.round.len() == before {
                    self.cleared[queue] = order;
                } else {
                    passed += 1;
                }
            }
        }
        for (at, &Question { pattern, untagged, order }) in self.round.iter().enumerate() {
            let ((_, tag, ignore), takes) = (pattern.parts(), order.is_some());
            connection.post(agenda, Control::Seek { tag, ignore, untagged, takes, first: at == 0 });
        }
    }
}
