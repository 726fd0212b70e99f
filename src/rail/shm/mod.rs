//! The shared-memory rail, between processes of one user on one host.
//!
//! Each link is a sealed anonymous file that both ends map, and a Unix socket that carries the
//! file, wakes a sleeper, and closes when the peer does. A busy link makes no system call.
//!
//! `ring`, `queue`, `doorbell` and `gate` are the lock-free core. They depend only on
//! `crate::sync`, so that loom can check them as they ship. Nothing read from shared memory is
//! trusted: each number is loaded once, and checked before it is used.

mod accept;
mod arena;
mod batch;
mod blocks;
mod connect;
mod distance;
mod doorbell;
mod gate;
mod greeting;
mod layout;
mod link;
mod process;
mod queue;
mod ring;
mod socket;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use hashbrown::HashMap;
use slab::Slab;

use self::{
    accept::Visitor,
    connect::Call,
    doorbell::Doorbell,
    link::{Link, Told},
    socket::{Socket, Watched},
};
use super::{
    Access, Events, Rail, Reading, Transfer,
    poller::{Owner, Poller},
};
use crate::{
    Address, Error, Result, SingleCopy,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Block, Mapping, Segment, Span, SpanMut},
    settings::Settings,
    sync::{self, Shared},
    vbuf::{Arena, Vbuf},
    wire::Remote,
};

/// Any number of peers may offer a ring, so past this many they are mapped only as they are used.
const MAPPED_AHEAD: usize = 4;

/// A connection at any stage. It keeps its index throughout, and so its bell and its epoll token.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would cost every message a load")]
enum Slot {
    /// `None` only while it is being heard.
    Visitor(Option<Visitor>),
    Call(Call),
    Link(Link),
}

/// The shared-memory rail of one endpoint.
#[derive(Debug)]
pub struct Shm {
    slots: Slab<Slot>,
    doorbell: Doorbell,
    rail: RailId,
    address: Address,
    /// The slot of each peer that we are calling or are linked to.
    by_peer: HashMap<Identity, usize>,
    /// The slots of strangers with their deadlines, oldest first.
    strangers: VecDeque<(usize, Duration)>,
    /// The calls to try again at the next tick.
    redial: Vec<usize>,
    /// The slots that we spoke on a moment ago, and until when that is worth a look at each poll.
    expected: Vec<usize>,
    expected_until: Duration,
    /// The peers that were not reached, and why, if there is another rail to try them on.
    pub missed: Option<Vec<(Address, Fault)>>,
    /// The bells being answered.
    rung: Vec<usize>,
    /// Where the next tick's sweep begins.
    swept: usize,
    /// Direct copies for the next poll.
    waiting: VecDeque<batch::Waiting>,
    /// How many rings we read or write.
    rings: usize,
    /// [`Block::freed`] when every peer had last been told.
    freed: u32,
    sleeping: bool,
    single_copy: bool,
    cookie: Box<u64>,
    owner: u32,
    poller: Arc<Poller>,
    listener: Watched,
    doorbell_file: OwnedFd,
    /// Given up when descriptors run out, to accept a caller and tell it so.
    spare: Option<Socket>,
}

impl Shm {
    /// Starts to listen for the peers of the endpoint at `address`.
    pub fn open(rail: RailId, address: Address, settings: &Settings) -> Result<Self> {
        Self::try_open(rail, address, settings).map_err(|e| Error::system("open the shm rail", e))
    }

    fn try_open(rail: RailId, address: Address, settings: &Settings) -> std::io::Result<Self> {
        sync::enrol();
        let poller = Arc::new(Poller::new()?);
        let (doorbell, doorbell_file) = Mapping::create("prepost-doorbell", doorbell::SIZE)?;
        Ok(Self {
            slots: Slab::new(),
            doorbell: Doorbell::new(Shared::new(doorbell)),
            rail,
            address,
            by_peer: HashMap::new(),
            strangers: VecDeque::new(),
            redial: Vec::new(),
            expected: Vec::new(),
            expected_until: Duration::ZERO,
            missed: None,
            rung: Vec::new(),
            swept: 0,
            waiting: VecDeque::new(),
            rings: 0,
            freed: 0,
            sleeping: false,
            single_copy: settings.single_copy != SingleCopy::Off,
            cookie: Box::new(getrandom::u64().map_err(|e| std::io::Error::other(e.to_string()))?),
            listener: Watched::new(socket::listen(address.identity())?, &poller, Owner::Listener)?,
            owner: std::process::id(),
            poller,
            doorbell_file,
            spare: Some(socket::unconnected()?),
        })
    }

    /// False in a forked child, which maps its parent's segments and must leave them alone.
    fn is_ours(&self) -> bool {
        std::process::id() == self.owner
    }

    fn id(&self, index: usize) -> LinkId {
        LinkId { rail: self.rail, index: index as u32 }
    }

    #[inline(always)]
    fn link(&mut self, link: LinkId) -> &mut Link {
        match self.slots.get_mut(link.index as usize) {
            Some(Slot::Link(link)) => link,
            _ => unreachable!("the engine names only links that are open"),
        }
    }

    /// See [`RailSet::ring_send`](super::RailSet::ring_send).
    #[inline(always)]
    pub fn ring_send(&mut self, link: LinkId, len: usize, write: impl FnOnce(SpanMut<'_>)) -> bool {
        let link = self.link(link);
        let Some(room) = link.ring_reserve(len, false) else { return false };
        write(room);
        link.ring_commit(len);
        true
    }

    /// See [`RailSet::ring_read`](super::RailSet::ring_read).
    #[inline(always)]
    pub fn ring_read(
        &mut self,
        link: LinkId,
        peeks: u32,
        read: impl FnMut(Span<'_>) -> Reading,
    ) -> bool {
        self.link(link).ring_read(peeks, read)
    }

    /// Has every peer unmap the shared buffers that have been freed, whose memory it would keep.
    fn withdraw_freed(&mut self) {
        let freed = Block::freed();
        if freed != self.freed {
            let untold = self.slots.iter_mut().filter_map(|(_, slot)| match slot {
                Slot::Link(link) => (!link.withdraw_freed()).then_some(()),
                _ => None,
            });
            if untold.count() == 0 {
                self.freed = freed;
            }
        }
    }

    /// Keeps count of the rings in use, as one of a link's two flags changes.
    fn use_ring(&mut self, link: LinkId, flag: fn(&mut Link) -> &mut bool, used: bool) {
        let was = std::mem::replace(flag(self.link(link)), used);
        self.rings = self.rings + usize::from(used) - usize::from(was);
    }
}

impl Rail for Shm {
    fn name(&self, _: RailId) -> &str {
        "shm"
    }

    fn connect(&mut self, peer: &Address, events: &mut Events) {
        if let Some(&index) = self.by_peer.get(&peer.identity()) {
            if let Slot::Link(Link { told: Told::Nothing { wanted }, .. }) = &mut self.slots[index]
            {
                *wanted = true;
            }
            return;
        }
        let index = self.slots.insert(Slot::call(*peer));
        self.by_peer.insert(peer.identity(), index);
        self.dial(index, events);
    }

    fn start(&mut self, link: LinkId) {
        self.link(link).start();
    }

    fn revoke(&mut self, link: LinkId) -> bool {
        !self.is_ours() || self.link(link).revoke()
    }

    fn close(&mut self, link: LinkId) {
        self.revoke(link);
        self.use_ring(link, |link| &mut link.reading, false);
        self.use_ring(link, |link| &mut link.writing, false);
        let peer = self.link(link).peer.identity();
        self.by_peer.remove(&peer);
        self.waiting.retain(|copy| copy.link != link);
        self.slots.remove(link.index as usize);
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut Events) {
        if self.doorbell.rung() {
            self.answer_bells(events);
        }
        if !self.waiting.is_empty() {
            self.copy_waiting(events);
        }
    }

    fn tick(&mut self, now: Duration, events: &mut Events) {
        if self.is_ours() {
            self.watch(now, events);
            self.withdraw_freed();
        }
    }

    fn arena(&mut self, link: LinkId) -> Option<&mut dyn Arena> {
        Some(&mut self.link(link).places)
    }

    #[inline]
    fn post_recv(&mut self, link: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)> {
        self.link(link).post_recv(vbuf)
    }

    #[inline]
    fn recv(&mut self, link: LinkId) -> Result<Option<(Vbuf, usize)>, Fault> {
        self.link(link).recv()
    }

    #[inline]
    fn reserve(&mut self, link: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault> {
        self.link(link).reserve(len).map(Some)
    }

    #[inline]
    fn commit(&mut self, link: LinkId, len: usize) {
        self.link(link).commit(len);
    }

    fn ring_open(&mut self, link: LinkId, wide: bool) -> Option<Remote> {
        self.use_ring(link, |link| &mut link.reading, true);
        self.link(link).open_ring(wide);
        Some(Remote { address: 0, key: wide.into() })
    }

    fn ring_close(&mut self, link: LinkId) {
        self.use_ring(link, |link| &mut link.reading, false);
        if self.is_ours() {
            self.link(link).discard_ring();
        }
    }

    #[inline(always)]
    fn ring_peek(&mut self, link: LinkId) -> Result<Option<Span<'_>>, Fault> {
        let link = self.link(link);
        if !link.has_frame() {
            return Ok(None);
        }
        link.reader.peek().map_err(|_| Fault::protocol("a frame too long for the ring"))
    }

    #[inline(always)]
    fn ring_release(&mut self, link: LinkId, _len: usize) {
        self.link(link).ring_release();
    }

    fn ring_attach(&mut self, link: LinkId, ring: Remote) -> bool {
        self.use_ring(link, |link| &mut link.writing, true);
        let populate = self.rings <= MAPPED_AHEAD;
        self.link(link).attach_ring(ring.key != 0, populate);
        true
    }

    fn ring_detach(&mut self, link: LinkId) {
        self.use_ring(link, |link| &mut link.writing, false);
        self.link(link).writer.reset(false);
    }

    #[inline(always)]
    fn ring_reserve(&mut self, link: LinkId, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        self.link(link).ring_reserve(len, urgent)
    }

    #[inline(always)]
    fn ring_commit(&mut self, link: LinkId, len: usize) {
        self.link(link).ring_commit(len);
    }

    #[inline]
    unsafe fn expose(&mut self, link: LinkId, memory: Segment, access: Access) -> Option<Remote> {
        let key = self.link(link).key_to(memory, access);
        Some(Remote { address: memory.ptr.expose_provenance() as u64, key })
    }

    fn recall_writes(&mut self, link: LinkId) -> bool {
        self.link(link).recall_writes()
    }

    fn may_read(&mut self, link: LinkId) -> bool {
        self.link(link).may_read()
    }

    unsafe fn transfer(
        &mut self,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        _: u32,
    ) -> Transfer {
        // SAFETY: the caller vouches for `local`.
        unsafe { self.link(link).transfer(access, local, remote) }
    }

    unsafe fn transfer_soon(
        &mut self,
        link: LinkId,
        access: Access,
        local: Segment,
        remote: Remote,
        token: u32,
    ) -> Transfer {
        // SAFETY: the caller vouches for `local`.
        unsafe { self.defer(batch::Waiting { link, access, local, remote, token }) }
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        if sleeping {
            self.doorbell.sleep(self.rings > 0);
        } else if self.sleeping {
            self.doorbell.rise();
        }
        self.sleeping = sleeping;
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }
}
