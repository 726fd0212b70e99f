//! Describing the engine's state for its status page.

use crate::{
    PeerId, Result,
    channel::Channel,
    protocol::{Connection, Engine, Entry, Shared, Work},
    rail::RailSet,
    status::{
        ChannelState, LISTED, Listing, Obstacle, OpenSend, Page, Receive, Report, StatsFile,
        Unexpected,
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
        self.stats_file.take().map_or(Ok(()), |file| file.close(&self.stats()))
    }

    /// Brings the status page and the file of counters up to date, if there are any.
    pub fn publish(&mut self) {
        let Some(mut page) = self.page.take() else { return };
        let (counters, (received, unexpected)) =
            (&self.shared.counters, self.shared.matcher.counts());
        let traffic = counters.messages_sent()
            + received
            + unexpected
            + counters.pieces
            + counters.one_sided.single_copy
            + counters.one_sided.served;
        page.publish(counters.polls, traffic, || self.report());
        self.page = Some(page);
        let news = [traffic, counters.peers_failed];
        if let Some(mut file) = self.stats_file.take() {
            file.refresh(news, || self.stats());
            self.stats_file = Some(file);
        }
    }

    fn report(&self) -> Report {
        let stats = self.stats();
        Report {
            pid: std::process::id(),
            budget: self.shared.matcher.budget().limit,
            budget_used: stats.bytes_held,
            receives: self.receives(),
            held: Listing::new(stats.messages_held as usize, self.held()),
            sends: self.sends(),
            channels: self.channel_states(),
            counters: serde_json::to_value(stats).unwrap_or_default(),
        }
    }

    fn identity(&self, peer: PeerId) -> String {
        self.peers.address(peer).map(|address| address.identity().to_string()).unwrap_or_default()
    }

    fn receives(&self) -> Listing<Receive> {
        let Shared { matcher, requests, .. } = &self.shared;
        let receives = matcher.receives().map(|(waiter, untagged)| {
            let (source, tag, ignore) = waiter.pattern.parts();
            let standing =
                matches!(requests[waiter.id].work(), Work::Recv(recv) if recv.takes_many());
            let source = source.map(|source| self.identity(PeerId(source)));
            Receive { source, tag: (!untagged).then_some(tag), ignore, standing }
        });
        Listing::new(matcher.receives().count(), receives)
    }

    fn held(&self) -> impl Iterator<Item = Unexpected> {
        self.shared.matcher.messages().map(|(envelope, untagged)| Unexpected {
            source: self.identity(envelope.peer),
            tag: (!untagged).then_some(envelope.tag.0),
            len: envelope.len,
        })
    }

    fn sends(&self) -> Listing<OpenSend> {
        let requests = &self.shared.requests;
        let message = |(request, entry): (_, &Entry)| {
            let (Work::Send(send), len) = (entry.work(), entry.memory().len()) else { return None };
            let to =
                self.peers.connection(send.peer()).filter(|_| requests.is_incomplete(request))?;
            let asked_for = to.bulk.is_asked_for(request.id());
            let obstacle =
                if asked_for { Obstacle::Delivery } else { send.obstacle(len, &to.outbound) };
            Some((to, send.tag(), len as u64, obstacle))
        };
        let open = || {
            let one_sided = self.peers.connections().filter_map(|connection| {
                let op = connection.one_sided.as_ref()?.operations.oldest()?;
                Some((connection, None, op.extent.len, Obstacle::Service))
            });
            one_sided.chain(requests.iter().filter_map(message))
        };
        let describe = |(connection, tag, len, waits_for): (&Connection, _, _, _)| OpenSend {
            target: self.identity(connection.peer),
            tag,
            len,
            waits_for: if connection.life.started { waits_for } else { Obstacle::Connection },
        };
        Listing::new(open().count(), open().map(describe))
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
