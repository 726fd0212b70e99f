//! Describing the engine's state for its status page.

use std::collections::HashSet;

use super::Counters;
use crate::{
    PeerId, Result,
    channel::Channel,
    matching::Pattern,
    protocol::{Connection, Engine, Entry, Request, Shared, Work},
    rail::RailSet,
    status::{
        ChannelState, Extras, LISTED, Listing, Obstacle, OpenSend, Page, Receive, Report,
        StatsFile, Unexpected,
    },
};

impl<R: RailSet> Engine<R> {
    /// Begins the status page, and the file of counters if the settings ask for one. `port` is who
    /// opened the endpoint.
    pub fn begin_reports(&mut self, port: &'static str) -> Result<()> {
        let (address, stats) = (*self.rails().address(), self.stats());
        self.stats_file =
            self.settings().stats.as_deref().map(|it| StatsFile::new(it, &address, port, &stats));
        self.page = Some(Page::new(&address)?);
        self.publish();
        Ok(())
    }

    pub fn end_reports(&mut self) -> Result<()> {
        let Some(file) = self.stats_file.take() else { return Ok(()) };
        file.close((self.stats(), Extras { stalled: None, profile: self.profile() }))
    }

    /// A number that changes with each message.
    fn messages(&self) -> u64 {
        let (received, unexpected) = self.shared.matcher.counts();
        self.shared.counters.messages_sent() + received + unexpected
    }

    /// A number that changes with any traffic.
    pub(super) fn traffic(&self) -> u64 {
        let Counters { pieces, one_sided, .. } = &self.shared.counters;
        self.messages() + pieces + one_sided.single_copy + one_sided.served
    }

    /// Brings the status page and the file of counters up to date, if there are any.
    pub fn publish(&mut self) {
        let Some(mut page) = self.page.take() else { return };
        if self.ends_stall(self.messages()) {
            page.hurry();
        }
        let (polls, traffic) = (self.shared.counters.polls, self.traffic());
        let report = page.publish(polls, traffic, || self.report());
        self.page = Some(page);
        let Some(mut file) = self.stats_file.take() else { return };
        // Under an MPI the file also shows that we poll.
        let news = if self.vigil.is_some() { polls } else { traffic };
        file.refresh([news, self.shared.counters.peers_failed], || {
            let stalled = self.witness().map(|_| report.unwrap_or_else(|| self.report()));
            (self.stats(), Extras { stalled, profile: self.profile() })
        });
        self.stats_file = Some(file);
    }

    fn report(&self) -> Report {
        let (stats, awaited) = (self.stats(), self.awaited().into_iter().collect());
        let report = Report {
            pid: std::process::id(),
            budget: self.shared.matcher.budget().limit,
            budget_used: stats.bytes_held,
            receives: self.receives(&awaited),
            held: Listing::new(stats.messages_held as usize, self.held()),
            sends: self.sends(&awaited),
            channels: self.channel_states(),
            counters: serde_json::to_value(stats).unwrap_or_default(),
            stall: None,
        };
        Report { stall: self.stall(&report), ..report }
    }

    pub(super) fn identity(&self, peer: PeerId) -> String {
        self.peers.address(peer).map(|address| address.identity().to_string()).unwrap_or_default()
    }

    pub(super) fn receive(&self, pattern: Pattern, untagged: bool) -> Receive {
        let (source, tag, ignore) = pattern.parts();
        let source = source.map(|source| self.identity(PeerId(source)));
        Receive { source, tag: (!untagged).then_some(tag), ignore, standing: false, awaited: false }
    }

    fn receives(&self, awaited: &HashSet<Request>) -> Listing<Receive> {
        let Shared { matcher, requests, .. } = &self.shared;
        let open = awaited.iter().filter(|&&request| requests.is_incomplete(request));
        let awaited: &HashSet<_> = &open.map(|request| request.id()).collect();
        let those = |wanted| {
            let posted = matcher.receives();
            let posted = posted.filter(move |it| awaited.contains(&it.0.id) == wanted);
            posted.map(move |(waiter, untagged)| Receive {
                standing: matches!(requests[waiter.id].work(), Work::Recv(it) if it.takes_many()),
                awaited: wanted,
                ..self.receive(waiter.pattern, untagged)
            })
        };
        Listing::new(
            matcher.receives().count(),
            those(true).take(awaited.len()).chain(those(false)),
        )
    }

    fn held(&self) -> impl Iterator<Item = Unexpected> {
        self.shared.matcher.messages().map(|(envelope, untagged)| Unexpected {
            source: self.identity(envelope.peer),
            tag: (!untagged).then_some(envelope.tag.0),
            len: envelope.len,
        })
    }

    fn sends(&self, awaited: &HashSet<Request>) -> Listing<OpenSend> {
        let requests = &self.shared.requests;
        let message = |(request, entry): (_, &Entry)| {
            let (Work::Send(send), len) = (entry.work(), entry.memory().len()) else { return None };
            let to =
                self.peers.connection(send.peer()).filter(|_| requests.is_incomplete(request))?;
            let asked_for = to.bulk.is_asked_for(request.id());
            let obstacle =
                if asked_for { Obstacle::Delivery } else { send.obstacle(len, &to.outbound) };
            Some((to, send.tag(), len as u64, obstacle, awaited.contains(&request)))
        };
        let open = || {
            let one_sided = self.peers.connections().filter_map(|connection| {
                let op = connection.one_sided.as_ref()?.operations.oldest()?;
                Some((connection, None, op.extent.len, Obstacle::Service, false))
            });
            one_sided.chain(requests.iter().filter_map(message))
        };
        let describe =
            |(connection, tag, len, waits_for, awaited): (&Connection, _, _, _, _)| OpenSend {
                target: self.identity(connection.peer),
                tag,
                len,
                waits_for: if connection.life.started { waits_for } else { Obstacle::Connection },
                awaited,
            };
        let those = |wanted| open().filter(move |&(.., awaited)| awaited == wanted);
        let listed = those(true).take(awaited.len()).chain(those(false));
        Listing::new(open().count(), listed.map(describe))
    }

    fn channel_states(&self) -> Listing<ChannelState> {
        let with_backlog = |wanted| {
            self.channels()
                .filter(move |(c, _)| c.outbound.stalled_since().is_some() == wanted)
                .take(LISTED)
        };
        let channels = with_backlog(true).chain(with_backlog(false));
        let states = channels.map(|(connection, channel)| self.channel_state(connection, channel));
        Listing::new(self.channels().count(), states)
    }

    pub(super) fn channel_state(&self, connection: &Connection, channel: &Channel) -> ChannelState {
        // The backlog goes out on the first channel.
        let first = connection.position(channel.link) == Some(0);
        let stalled_since = connection.outbound.stalled_since().filter(|_| first);
        ChannelState {
            peer: self.identity(connection.peer),
            rail: self.shared.transport.rails.name(channel.link.rail).into(),
            credits: channel.ledger.remote_credit().into(),
            preposts: channel.ledger.preposts().into(),
            backlog: if first { connection.outbound.unsent() as u64 } else { 0 },
            stall_ms: stalled_since.map_or(0, |since| {
                self.shared.agenda.last_tick.saturating_sub(since).as_millis() as u64
            }),
            fast_path: channel.writes_ring(),
        }
    }
}
