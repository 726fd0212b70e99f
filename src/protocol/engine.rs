//! The two loops that drive everything: the poll, and the slower tick.

use std::time::Duration;

use super::{
    Core, allowance, connection::Peers, failover, incoming, links, one_sided, outgoing, rendezvous,
};
use crate::{
    PeerId,
    address::Identity,
    error::Fault,
    ids::LinkId,
    rail::{Event, RailSet},
    settings::Settings,
    status::Page,
};

/// The least time between two ticks.
const TICK: Duration = Duration::from_millis(2);
/// The most time that one tick counts towards the overdraft. More means that we were not polling.
const LONGEST_TICK: Duration = Duration::from_millis(100);

/// An endpoint without its API.
pub struct Engine<R> {
    pub peers: Peers,
    pub core: Core<R>,
    /// Where other processes can see its state.
    pub page: Option<Page>,
    last_review: Duration,
    warned_of_overdraft: bool,
    /// An empty list that keeps its allocation.
    spare: Vec<PeerId>,
}

impl<R: RailSet> Engine<R> {
    pub fn new(rails: R, settings: Settings) -> Self {
        let now = rails.now();
        Self {
            peers: Peers::default(),
            core: Core::new(rails, settings, now),
            page: None,
            last_review: now,
            warned_of_overdraft: false,
            spare: Vec::new(),
        }
    }

    /// Reads what has arrived and sends what can go. Says whether anything happened.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.core.counters.polls += 1;
        let (mut active, mut next) = (false, 0);
        while let Some(&(link, peer)) = self.core.rings.get(next) {
            next += 1;
            if !matches!(self.core.fabric.rails.ring_peek(link), Ok(None)) {
                self.read_ring(link, peer);
                active = true;
            }
        }
        let core = &mut self.core;
        core.fabric.rails.poll(&mut core.fabric.events);
        if self.has_chores() {
            active |= self.do_chores();
        }
        active
    }

    #[inline(never)]
    fn read_ring(&mut self, link: LinkId, peer: PeerId) {
        if let Some(connection) = self.peers.connection_mut(peer)
            && let Some(at) = connection.position(link)
            && let Err(fault) = incoming::drain_ring(&mut self.core, connection, at)
        {
            links::broken(&mut self.core, &mut self.peers, link, fault);
        }
    }

    /// Whether a poll has anything to do beyond looking for frames.
    #[inline(always)]
    pub fn has_chores(&self) -> bool {
        let core = &self.core;
        !core.fabric.events.is_empty() || !core.scheduled.is_empty() || core.budget.needs_service()
    }

    #[inline(never)]
    fn do_chores(&mut self) -> bool {
        let mut active = false;
        while let Some(event) = self.core.fabric.events.pop_front() {
            active |= self.handle(event);
        }
        self.answer_queries();
        let (core, peers) = (&mut self.core, &mut self.peers);
        if core.budget.needs_service() {
            allowance::serve_due(core, peers);
            if core.budget.round_is_due() {
                allowance::serve_hungry(core, peers, &mut self.spare);
            }
        }
        std::mem::swap(&mut core.scheduled, &mut self.spare);
        for peer in self.spare.drain(..) {
            if let Some(connection) = peers.connection_mut(peer) {
                connection.scheduled = false;
                active |= outgoing::pump(core, connection);
            }
        }
        active || !core.fabric.events.is_empty()
    }

    fn handle(&mut self, event: Event) -> bool {
        let (core, peers) = (&mut self.core, &mut self.peers);
        let find = |link: LinkId| {
            let peer = *core.owners.get(&link)?;
            Some((peer, peers.connection(peer)?.position(link)?))
        };
        match event {
            Event::Opened { link, peer, abilities } => {
                links::opened(core, peers, link, &peer, abilities);
            }
            Event::Broken(link, fault) => links::broken(core, peers, link, fault),
            Event::Unreachable(identity, fault) => self.unreachable(identity, &fault),
            Event::Started(link) | Event::Landed(link) | Event::Transferred { link, .. } => {
                let Some((peer, at)) = find(link) else { return false };
                let Some(connection) = peers.connection_mut(peer) else { return false };
                match event {
                    Event::Started(_) => links::started(core, connection, at),
                    Event::Transferred { token, moved, .. } if token & one_sided::TOKEN != 0 => {
                        one_sided::transferred(core, connection, token, moved);
                    }
                    Event::Transferred { token, moved, .. } => {
                        rendezvous::transferred(core, connection, token, moved);
                    }
                    _ => match incoming::drain_queue(core, connection, at) {
                        Ok(any) => return any,
                        Err(fault) => links::broken(core, peers, link, fault),
                    },
                }
            }
        }
        true
    }

    fn unreachable(&mut self, identity: Identity, fault: &Fault) {
        // The peer may have reached us meanwhile.
        if let Some(peer) = self.peers.find(identity)
            && self.peers.connection(peer).is_some_and(|c| c.channels.is_empty())
        {
            links::fail(&mut self.core, &mut self.peers, peer, None, fault);
        }
    }

    /// Ticks if it is time, and says whether it was. What a tick finds shows in the next poll.
    #[inline]
    pub fn tick_if_due(&mut self) -> bool {
        let now = self.core.fabric.rails.now();
        let due = now >= self.core.last_tick + TICK;
        if due {
            self.tick(now);
        }
        due
    }

    /// Does all that depends on time, or is too slow for each poll.
    #[inline(never)]
    pub fn tick(&mut self, now: Duration) {
        let _log = self.core.registers.log.as_ref().map(tracing::dispatcher::set_default);
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.core.last_tick, now));
        let (core, peers) = (&mut self.core, &mut self.peers);
        core.fabric.rails.tick(now, &mut core.fabric.events);
        links::close_lingering(core, peers);
        one_sided::recall_withdrawn(core, peers, now);
        if allowance::overdraw(core, peers, elapsed.min(LONGEST_TICK))
            && !std::mem::replace(&mut self.warned_of_overdraft, true)
        {
            tracing::warn!(
                "unexpected messages have filled the budget and none is being received, so the \
                 budget is slowly overdrawn; raise PREPOST_BUDGET, or set PREPOST_OVERDRAFT=0 to \
                 make their senders wait"
            );
        }
        allowance::serve_hungry(core, peers, &mut self.spare);
        if core.fabric.is_crowded() {
            recall_rings(core, peers);
        }
        if now >= self.last_review + core.fabric.settings.idle {
            self.last_review = now;
            self.review();
        }
        self.publish();
    }

    /// Takes back what quiet peers hold, and tries broken rails again.
    fn review(&mut self) {
        let core = &mut self.core;
        core.census = Default::default();
        core.fabric.ringless = [0, core.fabric.ringless[0]];
        let mut all_quiet = true;
        for peer in self.peers.ids() {
            let Some(connection) = self.peers.connection_mut(peer) else { continue };
            let quiet = !connection.channels.iter().any(|channel| channel.was_heard());
            if quiet {
                allowance::reclaim(core, connection);
                connection.trim();
            }
            all_quiet &= quiet;
            connection.channels.iter_mut().for_each(|channel| channel.review(&mut core.fabric));
            failover::remind(connection, false);
            if connection.pending || connection.channels.iter().any(|c| c.has_notices()) {
                connection.schedule(core);
            }
            if connection.links_lost > 0
                && let Some(peer) = self.peers.get(peer)
            {
                core.fabric.rails.connect(&peer.address, &mut core.fabric.events);
            }
        }
        if all_quiet {
            core.loans.collect(&mut core.fabric.pool);
            core.fabric.pool.trim();
            [false, true].into_iter().for_each(|untagged| core.inbox.held(untagged).trim());
        }
    }

    /// Whether it has neither a link nor a request.
    #[inline]
    pub fn is_unused(&self) -> bool {
        self.core.owners.is_empty() && self.core.requests.len() == 0
    }

    /// Whether a peer may still be writing memory of ours over a link that has ended.
    pub fn is_lingering(&self) -> bool {
        !self.core.lingering.is_empty()
    }
}

fn recall_rings<R>(core: &mut Core<R>, peers: &mut Peers) {
    for (link, peer) in core.rings.clone() {
        if let Some(connection) = peers.connection_mut(peer)
            && let Some(at) = connection.position(link)
        {
            connection.channels[at].recall_ring();
            connection.schedule(core);
        }
    }
}
