//! The TCP rails: frames and emulated remote writes over one connection for each peer and rail.
//!
//! The busiest links are *hot*: they are out of the poller and each poll reads them directly, which
//! spares the receiver a system call and the sender a wake-up. The rest wait in the poller.

mod inbound;
mod link;
mod outbound;
mod pulse;
mod record;
#[cfg(test)]
mod tests;

use std::{io, sync::Arc, time::Duration};

use hashbrown::HashSet;
use slab::Slab;

use self::{link::Link, record::Record};
use super::{
    Abilities, Access, Events, Rail, Transfer,
    poller::Poller,
    socket::{Patience, Socket},
};
use crate::{
    Address,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Segment, SpanMut},
    vbuf::Vbuf,
    wire::{FRAME, Remote},
};

/// Beyond this many, asking the poller is cheaper than trying each.
const HOT_LINKS: usize = 2;
/// A hot link that is idle for this long goes back to the poller.
const COOLING: Duration = Duration::from_millis(20);
/// The most that one read takes.
const STAGE: usize = 68 << 10;

/// The links of every TCP rail of an endpoint.
#[derive(Debug)]
pub struct Tcp {
    links: Slab<Link>,
    hot: Vec<usize>,
    /// Whether a link that is not hot has been active in this period, and in the last.
    crowded: [bool; 2],
    sleeping: bool,
    /// Where bytes are read to. Empty until there is a link.
    stage: Vec<u8>,
    /// Where the engine builds a frame.
    frame: Box<[u8; FRAME]>,
    poller: Arc<Poller>,
    patience: Patience,
    cooled_at: Duration,
    pulse_at: Duration,
}

impl Tcp {
    pub const ABILITIES: Abilities = Abilities {
        read: false,
        write: true,
        cpu_copies: false,
        to_self: false,
        maps: false,
        batches: true,
        siblings: false,
        standby: false,
        ring_frame: 0,
        ring_bytes: 0,
        wide_ring_bytes: 0,
    };

    pub fn new(poller: Arc<Poller>, patience: Patience) -> Self {
        Self {
            links: Slab::new(),
            hot: Vec::new(),
            crowded: [false; 2],
            sleeping: false,
            stage: Vec::new(),
            frame: Box::new([0; FRAME]),
            poller,
            patience,
            cooled_at: Duration::ZERO,
            pulse_at: Duration::ZERO,
        }
    }

    /// Makes a link of a connection whose handshake is over.
    pub fn adopt(&mut self, rail: RailId, peer: Identity, socket: Socket) -> io::Result<LinkId> {
        socket.carry_payloads()?;
        self.poller.remove(&socket);
        self.stage.resize(STAGE, 0);
        let id = LinkId { rail, index: self.links.vacant_key() as u32 };
        let index = self.links.insert(Link::new(id, peer, socket, self.patience));
        self.settle(index);
        Ok(id)
    }

    pub fn has_hot_links(&self) -> bool {
        !self.hot.is_empty()
    }

    /// Whether there is traffic that only the poller can find.
    pub fn is_crowded(&self) -> bool {
        self.crowded != [false; 2]
    }

    /// Serves a link that the poller has reported.
    pub fn ready(&mut self, index: u32, events: &mut Events) {
        if let Some(link) = self.links.get_mut(index as usize) {
            link.serve(&mut self.stage, events);
            self.settle(index as usize);
        }
    }

    /// Sees to it that a link that has just been used is either hot or in the poller.
    #[inline]
    fn settle(&mut self, index: usize) {
        if self.hot.contains(&index) {
            return;
        }
        let link = &mut self.links[index];
        let active = std::mem::take(&mut link.active) && !self.sleeping;
        let heats = active && self.hot.len() < HOT_LINKS;
        self.crowded[0] |= active && !heats;
        if !link.register(&self.poller, !heats) || heats {
            link.active = true;
            self.hot.push(index);
        }
    }

    /// Puts the hot links that have been idle, or all of them, back in the poller.
    fn cool(&mut self, all: bool) {
        self.hot.retain(|&index| {
            let link = &mut self.links[index];
            let stays = std::mem::take(&mut link.active) && !all;
            stays || !link.register(&self.poller, true)
        });
    }

    /// Only a peer's last hope needs the whole timeout. A drop has no more than that to move the
    /// frames of a silent link to another.
    fn leave_faint_links(&mut self, events: &mut Events) {
        let patience = self.patience;
        let is_faint = |link: &Link| !link.broken && link.pulse.is_faint(patience);
        if self.links.iter().any(|(_, link)| is_faint(link)) {
            let steady = |link: &&Link| !link.broken && link.pulse.is_steady(patience);
            let heard: HashSet<_> =
                self.links.iter().map(|(_, link)| link).filter(steady).map(|it| it.peer).collect();
            for (_, link) in &mut self.links {
                if is_faint(link) && heard.contains(&link.peer) {
                    link.give_way(events);
                }
            }
        }
    }

    #[inline]
    fn link(&mut self, link: LinkId) -> &mut Link {
        &mut self.links[link.index as usize]
    }
}

impl Rail for Tcp {
    fn name(&self, _: RailId) -> &str {
        "tcp"
    }

    /// Links come from [`adopt`](Self::adopt).
    fn connect(&mut self, _: &Address, _: &mut Events) {}

    fn start(&mut self, link: LinkId) {
        self.link(link)
            .write(|outbound, socket| outbound.signal(socket, Record::Started(socket.intake()?)));
        self.settle(link.index as usize);
    }

    fn revoke(&mut self, link: LinkId) -> bool {
        self.link(link).inbound.revoke();
        true
    }

    fn close(&mut self, link: LinkId) {
        self.hot.retain(|&index| index != link.index as usize);
        let mut link = self.links.remove(link.index as usize);
        link.register(&self.poller, false);
    }

    #[inline]
    fn poll(&mut self, events: &mut Events) {
        for &index in &self.hot {
            self.links[index].serve(&mut self.stage, events);
        }
    }

    fn tick(&mut self, now: Duration, events: &mut Events) {
        if now.saturating_sub(self.cooled_at) >= COOLING {
            self.cooled_at = now;
            self.crowded = [false, self.crowded[0]];
            self.cool(false);
        }
        let elapsed = now.saturating_sub(self.pulse_at);
        if elapsed >= self.patience.get() / 16 {
            self.pulse_at = now;
            for (index, link) in &mut self.links {
                link.take_pulse(elapsed, events);
                if !self.hot.contains(&index) {
                    link.outbound.shrink();
                }
            }
            self.leave_faint_links(events);
        }
    }

    #[inline]
    fn post_recv(&mut self, link: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        self.link(link).inbound.posted.push_back(vbuf);
        Ok(())
    }

    #[inline]
    fn recv(&mut self, link: LinkId) -> Result<Option<(Vbuf, usize)>, Fault> {
        Ok(self.link(link).inbound.landed.pop_front())
    }

    #[inline]
    fn reserve(&mut self, id: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault> {
        let link = self.link(id);
        let at_once = link.write(|outbound, _| Ok(outbound.has_room(len))) == Some(true);
        let room = at_once || {
            let made = link.write(|outbound, socket| outbound.make_room(socket, len));
            self.settle(id.index as usize);
            made == Some(true)
        };
        Ok(room.then(|| SpanMut::from(&mut self.frame[..len])))
    }

    #[inline]
    fn commit(&mut self, link: LinkId, len: usize) {
        self.links[link.index as usize].outbound.push(&self.frame[..len]);
    }

    #[inline]
    fn flush(&mut self, link: LinkId) {
        self.link(link).write(|outbound, socket| outbound.flush(socket));
        self.settle(link.index as usize);
    }

    fn has_delivered(&mut self, link: LinkId) -> bool {
        self.flush(link);
        self.link(link).has_delivered()
    }

    unsafe fn expose(&mut self, link: LinkId, memory: Segment, access: Access) -> Option<Remote> {
        match access {
            // SAFETY: the caller's promise is passed on.
            Access::Write => unsafe { self.link(link).inbound.expose(memory) },
            Access::Read => None,
        }
    }

    fn unexpose(&mut self, link: LinkId, exposed: Remote) {
        self.link(link).inbound.unexpose(exposed);
    }

    fn drop_writes(&mut self, link: LinkId, exposed: Remote) -> bool {
        self.link(link).inbound.drop_writes(exposed);
        true
    }

    fn cut_short(&mut self, link: LinkId, token: u32) -> bool {
        self.link(link).outbound.cut_short(token);
        true
    }

    unsafe fn transfer(
        &mut self,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        token: u32,
    ) -> Transfer {
        if access == Access::Read {
            return Transfer::Refused;
        }
        let ended = self.link(link).write(|outbound, socket| {
            // SAFETY: the caller's promise is passed on.
            let alone = unsafe { outbound.queue(local, remote, token) };
            if alone { outbound.pump(socket) } else { Ok(None) }
        });
        self.settle(link.index as usize);
        if ended.flatten().is_some() { Transfer::Done } else { Transfer::Pending }
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.sleeping = sleeping;
        if sleeping {
            self.cool(true);
        }
    }
}
