//! One host's view of the network: the rail interface itself.

use std::{
    cell::{Cell, RefMut},
    time::Duration,
};

use hashbrown::HashMap;

use super::{
    Host, Network,
    arena::LinkArena,
    link::Parcel,
    transfer::Running,
    world::{Due, EndId, News, World},
};
use crate::{
    Address, Cause,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Segment, Span, SpanMut},
    rail::{Abilities, Access, Event, Events, Rail, RailSet, Transfer},
    vbuf::{Arena, Vbuf},
    wire::{FRAME, MAX_WINDOW, Remote},
};

/// How a reservation ends until the engine has filled it.
const UNWRITTEN: [u8; 16] = *b"left as reserved";
/// So many polls at one instant are a spin.
const SPINNING: u32 = 32;
/// The most time that a spin or a yield takes.
const SLICE: Duration = Duration::from_micros(100);

/// The rails of one simulated host, from [`Network::join`].
pub struct SimRails {
    network: Network,
    host: Host,
    address: Address,
    names: Vec<String>,
    arenas: HashMap<LinkId, LinkArena>,
    /// The frame between a reservation and its commit.
    draft: Vec<u8>,
    sleeping: bool,
    /// The time at the last precise reading of the clock, and the polls since.
    looked: Cell<(Duration, u32)>,
}

impl SimRails {
    pub(super) fn new(network: Network) -> Self {
        let host = network.world().add_host();
        let names = (0..network.world().fabrics.len()).map(|rail| format!("sim:{rail}")).collect();
        let (address, arenas) = (network.address(host), HashMap::new());
        Self {
            network,
            host,
            address,
            names,
            arenas,
            draft: Vec::new(),
            sleeping: false,
            looked: Cell::default(),
        }
    }

    /// What the network knows this host by.
    pub fn host(&self) -> Host {
        self.host
    }

    /// Ends this host, as [`Network::kill`] does.
    pub(crate) fn die(&self) {
        self.network.kill(self.host);
    }

    #[track_caller]
    fn at(&self, link: LinkId) -> (RefMut<'_, World>, EndId) {
        let world = self.network.world();
        let end = world.end_of(self.host, link);
        (world, end)
    }

    fn is_busy(&self, link: LinkId) -> bool {
        let (world, end) = &mut self.at(link);
        assert!(world.ends[*end].started, "the engine sent before the link had started");
        let busy = world.mishaps.busy;
        let busy = world.happens(busy);
        world.hosts[self.host.0].stirred |= busy;
        busy
    }

    fn is_refused(&self) -> bool {
        let mut world = self.network.world();
        let refused = world.mishaps.refused;
        world.happens(refused)
    }

    /// Room that is not zeroed, so that a byte the engine forgets to write shows.
    fn draft(&mut self, len: usize) -> SpanMut<'_> {
        self.draft = vec![0xA5; len];
        if let Some(tail) = self.draft.last_chunk_mut() {
            *tail = UNWRITTEN;
        }
        self.draft[..].as_mut().into()
    }

    fn take_draft(&mut self, len: usize) -> Vec<u8> {
        assert!((1..=self.draft.len()).contains(&len), "the engine overran its reservation");
        self.draft.truncate(len);
        assert!(!self.draft.ends_with(&UNWRITTEN), "the engine sent bytes that it never wrote");
        std::mem::take(&mut self.draft)
    }
}

impl Rail for SimRails {
    fn name(&self, rail: RailId) -> &str {
        &self.names[usize::from(rail.0)]
    }

    fn connect(&mut self, peer: &Address, _: &mut Events) {
        let mut world = self.network.world();
        let at = world.now + world.fabrics[0].latency;
        world.schedule(at, Due::Connect(self.host, peer.identity()));
    }

    fn start(&mut self, link: LinkId) {
        let (mut world, end) = self.at(link);
        world.send(end, Parcel::Started);
    }

    fn revoke(&mut self, link: LinkId) -> bool {
        let (mut world, end) = self.at(link);
        let late = world.mishaps.late;
        let adapter = !world.fabrics[world.ends[end].rail].abilities.cpu_copies;
        let running = world.ends[end].is_in_use(adapter) && world.happens(late);
        (world.ends[end].revoked, world.ends[end].fenced) = (true, !running);
        !running
    }

    fn close(&mut self, link: LinkId) {
        let (mut world, end) = self.at(link);
        let written = world.hosts[self.host.0].alive && world.ends[end].is_in_use(false);
        assert!(!written, "the engine closed a link over which the peer may still be writing");
        world.close(end);
        drop(world);
        self.arenas.remove(&link);
    }

    fn poll(&mut self, events: &mut Events) {
        self.looked.get_mut().1 = self.looked.get().1.saturating_add(1);
        let world = &mut *self.network.world();
        let host = &mut world.hosts[self.host.0];
        host.stirred = false;
        for peer in host.unreachable.drain(..) {
            let fault = Fault::new(Cause::Unreachable, "no rail reaches it");
            events.push_back(Event::Unreachable(peer, fault));
        }
        while (self.sleeping || !world.happens(world.mishaps.late))
            && let Some((id, news)) = world.hosts[self.host.0].news.pop_front()
        {
            let peer = world.ends[world.ends[id].far].host;
            let end = &mut world.ends[id];
            if matches!(news, News::Opened) {
                let index = world.hosts[self.host.0].links.insert(id) as u32;
                end.link = Some(LinkId { rail: RailId(end.rail as u8), index });
            }
            let Some(link) = end.link else { continue };
            let fabric = &world.fabrics[end.rail];
            events.push_back(match news {
                News::Opened => {
                    if fabric.arenas {
                        self.arenas.insert(link, LinkArena::new(self.network.clone(), id));
                    }
                    let peer = Box::new(world.hosts[peer.0].address);
                    let siblings = world.fabrics.len() > 1 && end.far != id;
                    Event::Opened {
                        link,
                        peer,
                        abilities: Abilities { siblings, ..fabric.abilities },
                    }
                }
                News::Started => {
                    end.started = true;
                    Event::Started(link)
                }
                News::Landed => {
                    end.announced += 1;
                    if matches!(events.back(), Some(&Event::Landed(last)) if last == link) {
                        continue;
                    }
                    Event::Landed(link)
                }
                News::Transferred { token, moved } => Event::Transferred { link, token, moved },
                News::Broken(fault) => Event::Broken(link, fault),
            });
        }
    }

    fn tick(&mut self, _: Duration, _: &mut Events) {}

    fn arena(&mut self, link: LinkId) -> Option<&mut dyn Arena> {
        Some(self.arenas.get_mut(&link)?)
    }

    fn post_recv(&mut self, link: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        let (mut world, end) = self.at(link);
        let end = &mut world.ends[end];
        assert!(end.posted.len() + end.landed.len() < MAX_WINDOW, "the window is too large");
        let from_arena = self.arenas.get(&link).is_none_or(|arena| arena.gave(&vbuf));
        assert!(from_arena && vbuf.capacity() >= FRAME, "the engine posted the wrong vbuf");
        end.posted.push_back(vbuf);
        Ok(())
    }

    fn recv(&mut self, link: LinkId) -> Result<Option<(Vbuf, usize)>, Fault> {
        let (mut world, end) = self.at(link);
        let end = &mut world.ends[end];
        let Some(left) = end.announced.checked_sub(1) else { return Ok(None) };
        end.announced = left;
        Ok(end.landed.pop_front())
    }

    fn reserve(&mut self, link: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault> {
        assert!(len <= FRAME, "the engine sent a frame that fits no vbuf");
        Ok((!self.is_busy(link)).then(|| self.draft(len)))
    }

    fn commit(&mut self, link: LinkId, len: usize) {
        let frame = self.take_draft(len);
        let (mut world, end) = self.at(link);
        world.ends[end].unflushed.push(Parcel::Frame(frame));
    }

    fn flush(&mut self, link: LinkId) {
        let (mut world, end) = self.at(link);
        world.flush(end);
    }

    fn has_delivered(&mut self, link: LinkId) -> bool {
        let (world, end) = self.at(link);
        let (ours, far) = (&world.ends[end], &world.ends[world.ends[end].far]);
        let is_frame = |parcel: &Parcel| matches!(parcel, Parcel::Frame(_) | Parcel::RingFrame(..));
        !(ours.cut || far.broken || ours.unflushed.iter().chain(&far.inbound).any(is_frame))
    }

    fn ring_open(&mut self, link: LinkId, _wide: bool) -> Option<Remote> {
        let refused = self.is_refused();
        let (mut world, end) = self.at(link);
        if refused || world.fabrics[world.ends[end].rail].abilities.ring_frame == 0 {
            return None;
        }
        Some(world.ends[end].open_ring())
    }

    fn ring_close(&mut self, link: LinkId) {
        let (mut world, end) = self.at(link);
        world.ends[end].ring.take().expect("the engine closed a ring that is not open");
    }

    fn ring_peek(&mut self, link: LinkId) -> Result<Option<Span<'_>>, Fault> {
        let (world, end) = self.at(link);
        let ring = world.ends[end].ring.as_ref().expect("the engine read a ring that is not open");
        // SAFETY: the frame's bytes are a heap block of their own, which only `ring_release`,
        // `ring_close` and `close` free.
        Ok(ring.frames.front().map(|frame| unsafe { Span::from(&frame[..]).detach() }))
    }

    fn ring_release(&mut self, link: LinkId, len: usize) {
        let (mut world, end) = self.at(link);
        let room = world.ends[end].release_ring_frame(len);
        world.send(end, room);
    }

    fn ring_attach(&mut self, link: LinkId, ring: Remote) -> bool {
        let refused = self.is_refused();
        let (mut world, end) = self.at(link);
        let abilities = world.fabrics[world.ends[end].rail].abilities;
        if refused || abilities.ring_frame == 0 {
            return false;
        }
        world.ends[end].attach_ring(ring, abilities);
        true
    }

    fn ring_detach(&mut self, link: LinkId) {
        let (mut world, end) = self.at(link);
        world.ends[end].attached.take().expect("the engine detached a ring that is not attached");
    }

    fn ring_reserve(&mut self, link: LinkId, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        let (world, end) = self.at(link);
        let longest = world.fabrics[world.ends[end].rail].abilities.ring_frame;
        assert!(len <= longest, "the engine sent a frame that is too long for the ring");
        let fits = world.ends[end].has_ring_room(len, urgent);
        drop(world);
        (fits && !self.is_busy(link)).then(|| self.draft(len))
    }

    fn ring_commit(&mut self, link: LinkId, len: usize) {
        let frame = self.take_draft(len);
        let (mut world, end) = self.at(link);
        world.ends[end].write_ring(frame);
    }

    unsafe fn expose(&mut self, link: LinkId, memory: Segment, access: Access) -> Option<Remote> {
        let refused = self.is_refused();
        let (mut world, end) = self.at(link);
        (!refused).then(|| world.ends[end].expose(memory, access))
    }

    fn unexpose(&mut self, link: LinkId, exposed: Remote) {
        let (mut world, end) = self.at(link);
        let exposures = &mut world.ends[end].exposures;
        let at = exposures.iter().position(|open| open.key == exposed.key);
        exposures.swap_remove(at.expect("the engine unexposed what it had not exposed"));
    }

    fn recall_writes(&mut self, link: LinkId) -> bool {
        let refused = self.is_refused();
        let (mut world, end) = self.at(link);
        let able = !refused && world.fabrics[world.ends[end].rail].abilities.cpu_copies;
        able.then(|| world.ends[end].recall_writes()).is_some()
    }

    unsafe fn transfer(
        &mut self,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        token: u32,
    ) -> Transfer {
        let (mut world, end) = self.at(link);
        // SAFETY: our caller vouches for `local`.
        unsafe { world.start_transfer(end, Running { access, local: local.into(), remote, token }) }
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.sleeping = sleeping;
    }
}

// SAFETY: the world touches memory only through the exposures and transfers that stand.
unsafe impl RailSet for SimRails {
    fn address(&self) -> &Address {
        &self.address
    }

    fn now(&self) -> Duration {
        self.network.now()
    }

    /// Polls take no time, except for a caller that spins while it watches the clock.
    fn is_same_user(&self, _: LinkId) -> bool {
        true
    }

    fn precise_now(&self) -> Duration {
        if matches!(self.looked.get(), (then, SPINNING..) if then == self.network.now()) {
            self.network.sleep(self.host, SLICE);
        }
        self.looked.set((self.network.now(), 0));
        self.network.now()
    }

    fn yield_now(&mut self) {
        self.network.sleep(self.host, SLICE);
    }

    fn was_preempted(&mut self) -> bool {
        true
    }

    fn sleep(&mut self, limit: Duration) {
        self.network.sleep(self.host, limit);
    }
}

impl Drop for SimRails {
    fn drop(&mut self) {
        self.die();
        let links = self.network.links(self.host);
        links.into_iter().for_each(|link| self.close(link));
    }
}
