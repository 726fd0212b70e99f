//! Describing the engine's state for its status page.

use super::{
    Engine,
    connection::Connection,
    outgoing::{Level, Send, Stage},
    receive::{Recv, Role},
    request::Work,
};
use crate::{
    PeerId,
    channel::Channel,
    matching::Pattern,
    rail::RailSet,
    status::{ChannelState, Held, LISTED, Listing, Obstacle, OpenSend, Receive, Report},
};

impl<R: RailSet> Engine<R> {
    /// Brings the status page up to date, if there is one.
    pub fn publish(&mut self) {
        let Some(mut page) = self.page.take() else { return };
        let counters = &self.core.counters;
        let traffic = counters.messages_sent()
            + counters.messages_received
            + counters.unexpected
            + counters.pieces
            + counters.one_sided.single_copy
            + counters.one_sided.served;
        page.publish(counters.polls, traffic, || self.report());
        self.page = Some(page);
    }

    fn report(&self) -> Report {
        let stats = self.stats();
        Report {
            pid: std::process::id(),
            budget: self.core.budget.limit,
            budget_used: stats.bytes_held,
            receives: self.receives(),
            held: Listing::new(stats.messages_held as usize, self.held()),
            sends: self.sends(),
            channels: self.channel_states(),
            counters: serde_json::to_value(stats).unwrap_or_default(),
        }
    }

    fn identity(&self, peer: PeerId) -> String {
        self.peers.get(peer).map(|peer| peer.address.identity().to_string()).unwrap_or_default()
    }

    /// What each posted receive accepts, whether it is untagged, and whether it takes many messages.
    pub(super) fn posted_receives(&self) -> impl Iterator<Item = (Pattern, bool, bool)> {
        let requests = &self.core.requests;
        let queues = [false, true].into_iter().zip(self.core.inbox.queues());
        let queued = queues.flat_map(move |(untagged, (posted, _))| {
            posted.ids().filter_map(move |id| {
                let many =
                    matches!(requests[id].work, Work::Recv(Recv { role: Role::Many(_), .. }));
                Some((posted.pattern(id)?, untagged, many))
            })
        });
        requests.lineup.waiting().map(|pattern| (pattern, false, false)).chain(queued)
    }

    fn receives(&self) -> Listing<Receive> {
        let describe = |(pattern, untagged, standing): (Pattern, bool, bool)| {
            let (source, tag, ignore) = pattern.parts();
            let source = source.map(|source| self.identity(PeerId(source)));
            Receive { source, tag: (!untagged).then_some(tag), ignore, standing }
        };
        Listing::new(self.posted_receives().count(), self.posted_receives().map(describe))
    }

    fn held(&self) -> impl Iterator<Item = Held> {
        [false, true].into_iter().zip(self.core.inbox.queues()).flat_map(
            move |(untagged, (_, held))| {
                held.iter().map(move |(key, held)| Held {
                    source: self.identity(PeerId(key.source)),
                    tag: (!untagged).then_some(key.tag),
                    len: held.envelope(*key).len,
                })
            },
        )
    }

    fn sends(&self) -> Listing<OpenSend> {
        let open = || {
            let messages = self.core.requests.iter().filter_map(|(_, entry)| {
                let Work::Send(send) = &entry.work else { return None };
                let connection = self.peers.connection(entry.peer?)?;
                let (tag, len) =
                    ((!send.label.untagged()).then_some(send.label.tag), entry.memory.len());
                Some((connection, tag, len as u64, obstacle(send, len, connection)))
            });
            let one_sided = self.peers.connections().filter_map(|connection| {
                let op = connection.one_sided.as_ref()?.operations.oldest()?;
                Some((connection, None, op.extent.len, Obstacle::Service))
            });
            one_sided.chain(messages)
        };
        let describe = |(connection, tag, len, waits_for): (&Connection, _, _, _)| OpenSend {
            target: self.identity(connection.peer),
            tag,
            len,
            waits_for: if connection.has_started { waits_for } else { Obstacle::Connection },
        };
        Listing::new(open().count(), open().map(describe))
    }

    fn channel_states(&self) -> Listing<ChannelState> {
        let with_backlog = |wanted| {
            self.channels().filter(move |(c, _)| c.stalled_since.is_some() == wanted).take(LISTED)
        };
        let channels = with_backlog(true).chain(with_backlog(false));
        let states = channels.map(|(connection, channel)| self.channel_state(connection, channel));
        Listing::new(self.channels().count(), states)
    }

    pub(super) fn channel_state(&self, connection: &Connection, channel: &Channel) -> ChannelState {
        // The backlog goes out on the first channel.
        let first = connection.position(channel.link) == Some(0);
        let stalled_since = connection.stalled_since.filter(|_| first);
        ChannelState {
            peer: self.identity(connection.peer),
            rail: self.core.fabric.rails.name(channel.link.rail).into(),
            credits: channel.ledger.remote_credit().into(),
            preposts: channel.ledger.preposts().into(),
            backlog: if first {
                (connection.backlog.len() - connection.cancelled) as u64
            } else {
                0
            },
            stall_ms: stalled_since
                .map_or(0, |since| self.core.last_tick.saturating_sub(since).as_millis() as u64),
            fast_path: channel.writes_ring(),
        }
    }
}

fn obstacle(send: &Send, len: usize, connection: &Connection) -> Obstacle {
    match send.stage {
        Stage::Queued | Stage::Packetizing(_) => Obstacle::Credit,
        Stage::Announced if send.rendezvous.is_asked_for() => Obstacle::Delivery,
        Stage::Announced if send.level == Level::Matched => Obstacle::SynchronousMatch,
        Stage::Announced if send.could_be_eager(len, connection) => Obstacle::Budget,
        Stage::Announced => Obstacle::Match,
        _ => Obstacle::Delivery,
    }
}
