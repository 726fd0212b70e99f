//! The two loops that drive everything: the poll, and the slower tick.

use std::time::Duration;

use super::{
    Agenda, Peers, Request, Requests, Shared, Work, bulk,
    diagnosis::Vigil,
    one_sided,
    peer::{failover, links},
    progress_sends,
    receive::{self, Matcher},
    send,
};
use crate::{
    Cause, PeerId, Result,
    channel::Transport,
    error::Fault,
    ids::LinkId,
    rail::{Event, RailSet},
    settings::Settings,
    status::{Page, StatsFile},
};

/// The least time between two ticks.
const TICK: Duration = Duration::from_millis(2);
/// The most time that one tick counts towards the overdraft. More means that we were not polling.
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// The longest sleep, so that ticks go on.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// An endpoint without its API, and without any waiting.
pub struct Engine<R> {
    pub(super) peers: Peers,
    pub(super) shared: Shared<R>,
    /// Where other processes can see its state, and where its counters outlast it.
    pub(super) page: Option<Page>,
    pub(super) stats_file: Option<StatsFile>,
    pub(super) vigil: Option<Vigil>,
    last_review: Duration,
    warned_of_overdraft: bool,
    /// An empty list that keeps its allocation.
    spare: Vec<PeerId>,
}

impl<R: RailSet> Engine<R> {
    pub fn new(rails: R, settings: Settings) -> Self {
        let now = rails.now();
        // What tells the names that this endpoint gives out from those of another.
        let mark = (rails.address().identity().0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
        let shared = Shared {
            requests: Requests::new(mark),
            matcher: Matcher::new(&settings, mark),
            profile: settings.profile.then(Box::default),
            transport: Transport::new(rails, settings),
            one_sided: Default::default(),
            registers: Default::default(),
            counters: Default::default(),
            agenda: Agenda { last_tick: now, ..Agenda::default() },
        };
        let (page, stats_file, vigil, warned_of_overdraft, spare) = Default::default();
        let (peers, last_review) = (Peers::new(mark), now);
        Self { peers, shared, page, stats_file, vigil, last_review, warned_of_overdraft, spare }
    }

    #[inline(always)]
    pub fn rails(&self) -> &R {
        &self.shared.transport.rails
    }

    #[inline(always)]
    pub fn rails_mut(&mut self) -> &mut R {
        &mut self.shared.transport.rails
    }

    #[inline(always)]
    pub fn share_core(&mut self) {
        self.shared.transport.shares_core = true;
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.transport.settings
    }

    #[inline(always)]
    pub fn requests(&mut self) -> &mut Requests {
        &mut self.shared.requests
    }

    #[inline(always)]
    pub fn polls(&self) -> u64 {
        self.shared.counters.polls
    }

    /// Reads what has arrived and sends what can go. Says whether anything happened.
    #[inline(never)]
    pub fn poll(&mut self) -> bool {
        if self.shared.registers.log.is_some() { self.poll_and_log() } else { self.poll_once() }
    }

    #[cold]
    #[inline(never)]
    fn poll_and_log(&mut self) -> bool {
        let _log = self.shared.registers.log.as_ref().map(tracing::dispatcher::set_default);
        self.poll_once()
    }

    #[inline(always)]
    fn poll_once(&mut self) -> bool {
        self.shared.counters.polls += 1;
        let (mut active, mut next) = (false, 0);
        while let Some(&(link, peer)) = self.shared.agenda.rings.get(next) {
            next += 1;
            if !matches!(self.shared.transport.rails.ring_peek(link), Ok(None)) {
                self.read_ring(link, peer);
                active = true;
            }
        }
        let transport = &mut self.shared.transport;
        transport.rails.poll(&mut transport.events);
        if self.has_chores() {
            active |= self.do_chores();
        }
        active
    }

    #[inline(never)]
    fn read_ring(&mut self, link: LinkId, peer: PeerId) {
        if let Some(connection) = self.peers.connection_mut(peer)
            && let Some(at) = connection.position(link)
            && let Err(fault) = receive::drain_ring(&mut self.shared, connection, at)
        {
            links::broken(&mut self.shared, &mut self.peers, link, fault);
        }
    }

    /// The peer whose ring is worth [watching](Self::watch) before a poll, once for a new receive.
    #[inline(always)]
    pub fn take_awaited(&mut self) -> Option<PeerId> {
        self.shared.agenda.awaited.take().filter(|_| !self.has_chores())
    }

    /// Whether a poll has anything to do beyond looking for frames.
    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        let Shared { transport, agenda, requests, matcher, .. } = &self.shared;
        !transport.events.is_empty()
            || !agenda.scheduled.is_empty()
            || agenda.stirred | requests.is_restless()
            || matcher.budget().needs_service()
    }

    #[inline(never)]
    fn do_chores(&mut self) -> bool {
        let mut active = std::mem::take(&mut self.shared.agenda.stirred);
        while let Some(event) = self.shared.transport.events.pop_front() {
            active |= self.handle(event);
        }
        self.answer_queries();
        let Self { shared, peers, spare, .. } = self;
        receive::repost(shared, peers);
        if shared.matcher.budget().needs_service() {
            receive::serve_due(shared, peers);
            if shared.matcher.budget().round_is_due() {
                receive::serve_hungry(shared, peers, spare);
            }
        }
        if shared.matcher.seeks() {
            receive::seek(shared, peers);
        }
        shared.agenda.hurried = false;
        std::mem::swap(&mut shared.agenda.scheduled, spare);
        for peer in spare.drain(..) {
            if let Some(connection) = peers.connection_mut(peer) {
                connection.scheduled = false;
                active |= progress_sends(shared, connection);
            }
        }
        if shared.requests.is_restless() {
            active |= self.settle_requests();
        }
        active || !self.shared.transport.events.is_empty()
    }

    /// Goes on with the requests that wait for no peer, and says whether any has completed.
    #[inline(never)]
    fn settle_requests(&mut self) -> bool {
        let Shared { requests, matcher, .. } = &mut self.shared;
        let mut any = requests.poll_copies();
        while let Some(id) = requests.next_fetched() {
            matcher.fetched(requests, id);
            any = true;
        }
        if !self.shared.agenda.importing.is_empty() {
            any |= bulk::poll_imports(&mut self.shared, &mut self.peers);
        }
        any
    }

    fn handle(&mut self, event: Event) -> bool {
        let Self { shared, peers, .. } = self;
        match event {
            Event::Opened { link, peer, abilities } => {
                links::opened(shared, peers, link, &peer, abilities)
            }
            Event::Started(link) => links::started(shared, peers, link),
            Event::Broken(link, fault) => links::broken(shared, peers, link, fault),
            Event::Unreachable(identity, fault) => {
                links::unreachable(shared, peers, identity, &fault)
            }
            Event::Landed(link) => {
                let Some((connection, at)) = peers.on_link(link) else { return false };
                match receive::drain_queue(shared, connection, at) {
                    Ok(any) => return any,
                    Err(fault) => links::broken(shared, peers, link, fault),
                }
            }
            Event::Transferred { link, token, moved } => {
                let Some((connection, _)) = peers.on_link(link) else { return false };
                if token & one_sided::TOKEN != 0 {
                    one_sided::transferred(shared, connection, (link, token), moved);
                } else {
                    bulk::ended(shared, connection, token, moved);
                }
            }
        }
        true
    }

    /// Ticks if it is time. Says whether that, or anything else, calls for a poll.
    #[inline]
    pub fn tick_if_due(&mut self) -> bool {
        let now = self.shared.transport.rails.now();
        let due = now >= self.shared.agenda.last_tick + TICK;
        if due {
            self.tick(now);
        }
        if self.shared.profile.is_some() {
            self.note_waiting();
        }
        if self.shared.agenda.helpers.is_empty() {
            return due;
        }
        bulk::take_over(&mut self.shared, &mut self.peers);
        due || self.has_chores()
    }

    /// Does all that depends on time, or is too slow for each poll.
    #[inline(never)]
    pub fn tick(&mut self, now: Duration) {
        let _log = self.shared.registers.log.as_ref().map(tracing::dispatcher::set_default);
        let Self { shared, peers, .. } = self;
        let elapsed = now.saturating_sub(std::mem::replace(&mut shared.agenda.last_tick, now));
        shared.transport.rails.tick(now, &mut shared.transport.events);
        shared.agenda.stirred |= links::close_lingering(shared, peers);
        one_sided::recall_withdrawn(shared, peers, now);
        if receive::overdraw(shared, peers, elapsed.min(LONGEST_TICK))
            && !std::mem::replace(&mut self.warned_of_overdraft, true)
        {
            crate::log!(
                warn,
                "unexpected messages have filled the budget and none is being received, so the \
                 budget is slowly overdrawn; raise PREPOST_BUDGET, or set PREPOST_OVERDRAFT=0 to \
                 make their senders wait"
            );
        }
        receive::serve_hungry(shared, peers, &mut self.spare);
        if shared.transport.is_crowded() || shared.transport.pool.is_tight() {
            for (link, _) in shared.agenda.rings.clone() {
                let Some((connection, at)) = peers.on_link(link) else { continue };
                if shared.transport.is_crowded() || connection.channels[at].has_wide_ring() {
                    connection.channels[at].recall_ring();
                    connection.schedule(&mut shared.agenda);
                }
            }
        }
        if now >= self.last_review + shared.transport.settings.idle {
            self.last_review = now;
            self.review();
        }
        self.shared.agenda.stirred |= self.settle_requests();
        self.publish();
    }

    /// Takes back what quiet peers hold, and tries broken rails again.
    fn review(&mut self) {
        let Self { shared, peers, .. } = self;
        shared.transport.ringless = [0, shared.transport.ringless[0]];
        let mut all_quiet = true;
        for peer in peers.in_use() {
            let Some(connection) = peers.connection_mut(peer) else { continue };
            let quiet = !connection.channels.iter().any(|channel| channel.was_heard());
            if quiet {
                receive::reclaim(shared, connection);
                connection.trim();
            }
            all_quiet &= quiet;
            connection
                .channels
                .iter_mut()
                .for_each(|channel| channel.review(&mut shared.transport));
            failover::remind(connection, false);
            if connection.pending || connection.channels.iter().any(|c| c.has_notices()) {
                connection.schedule(&mut shared.agenda);
            }
            if connection.life.links_lost > 0
                && let Some(address) = peers.address(peer)
            {
                shared.transport.rails.connect(&address, &mut shared.transport.events);
            }
        }
        if all_quiet {
            shared.transport.pool.trim();
            shared.matcher.trim();
        }
    }

    /// The longest that it may go unpolled when nothing wakes it.
    pub fn longest_sleep(&self) -> Duration {
        let Shared { agenda, requests, .. } = &self.shared;
        let hurried = agenda.hurried || requests.is_restless() || !agenda.helpers.is_empty();
        if hurried { bulk::PATIENCE } else { LONGEST_SLEEP }
    }

    /// Whether it has neither a link nor a request.
    #[inline]
    pub fn is_unused(&self) -> bool {
        !self.peers.has_links() && self.shared.requests.len() == 0
    }

    /// Tries to stop a send or a receive that has not matched.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        self.shared.requests.callers(request)?;
        self.stop(request);
        Ok(())
    }

    fn stop(&mut self, request: Request) {
        let Self { shared, peers, .. } = self;
        match shared.requests[request.id()].work() {
            Work::Recv(_) => shared.matcher.cancel(&mut shared.requests, request.id()),
            Work::Send(it) => {
                let Some(to) = peers.connection_mut(it.peer()) else { return };
                send::cancel(shared, to, request);
            }
            Work::OneSided(_) => {}
        }
    }

    /// Ends an incomplete request that is borrowed, revocable or a receive with a loan. Nothing uses
    /// its buffer then, and nobody hears of it. Returns false for a send whose message has left.
    #[cold]
    pub fn give_up(&mut self, request: Request) -> bool {
        let Self { shared, peers, .. } = self;
        // With no transfer under way, a send or an access has ended with its peer.
        match shared.requests[request.id()].work() {
            Work::Recv(_) => receive::take_back(shared, peers, request),
            Work::Send(it) => {
                return peers
                    .connection_mut(it.peer())
                    .is_none_or(|to| send::withdraw(shared, to, request));
            }
            Work::OneSided(peer) => peers
                .connection_mut(*peer)
                .into_iter()
                .for_each(|to| one_sided::give_up(shared, to)),
        }
        true
    }

    /// Ends the work of any request. If its peer has a share in it, that takes closing their links.
    #[cold]
    pub fn break_off(&mut self, request: Request) {
        self.stop(request);
        let peer = self.shared.requests.working(request).and_then(|entry| entry.peer());
        let fault = Fault::new(Cause::System, "a panic here broke off a transfer");
        peer.into_iter()
            .for_each(|peer| links::fail(&mut self.shared, &mut self.peers, peer, None, &fault));
    }
}
