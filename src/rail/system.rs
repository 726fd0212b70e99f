//! The rails of a real endpoint, behind one address, one descriptor and the system's clock.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use rustix::time::{ClockId, clock_gettime};

use super::{
    Access, AdapterWork, Events, Rail, RailSet, Reading, Transfer,
    loopback::Loopback,
    network::{Carrier, Network},
    poller::{Interest, Owner, Poller},
    shm::Shm,
};
use crate::{
    Address, Cause, Error, Result,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Segment, Span, SpanMut},
    settings::Settings,
    vbuf::{Arena, Vbuf},
    wire::Remote,
};

const SHM: RailId = RailId(0);
const LOOPBACK: RailId = RailId(1);

/// The rails that the settings select on this host.
pub struct Rails {
    shm: Option<Shm>,
    /// Polls left until the other rails get one.
    countdown: u32,
    others: Box<Others>,
}

/// All that is kept off the path of shared memory.
struct Others {
    address: Address,
    loopback: Loopback,
    network: Option<Network>,
    poller: Arc<Poller>,
}

impl Rails {
    /// Opens the rails, and starts to listen for peers.
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut address = Address::random()?;
        let poller = Poller::new().map_err(|error| Error::system("create an epoll set", error))?;
        let poller = Arc::new(poller);
        let network = Network::open(&mut address, settings, &poller)?;
        let wants_shm =
            settings.rails.is_empty() || settings.rails.iter().any(|rail| rail == "shm");
        let mut shm = wants_shm.then(|| Shm::open(SHM, address, settings)).transpose()?;
        if let Some(shm) = &mut shm {
            shm.missed = network.is_some().then(Vec::new);
        }
        if let Some(descriptor) = shm.as_ref().and_then(Rail::descriptor) {
            let added = poller.add(descriptor, Owner::Rail, Interest::IN);
            added.map_err(|error| Error::system("watch a rail", error))?;
        }
        let loopback = Loopback::new(LOOPBACK);
        let others = Box::new(Others { address, loopback, network, poller });
        Ok(Self { shm, countdown: 1, others })
    }

    /// The names of the rails that can reach other endpoints.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let shm = self.shm.iter().map(|shm| shm.name(SHM));
        shm.chain(self.carriers().iter().map(|carrier| &*carrier.name))
    }

    /// The addresses at which the rail called `name` listens.
    pub fn hosts(&self, name: &str) -> &[IpNet] {
        self.carriers().iter().find(|carrier| carrier.name == name).map_or(&[], |it| &it.hosts)
    }

    fn carriers(&self) -> &[Carrier] {
        self.others.network.as_ref().map_or(&[], Network::carriers)
    }

    #[inline(never)]
    fn poll_others(&mut self, events: &mut Events) {
        self.others.loopback.poll(events);
        let hurried = self.shm.as_mut().is_some_and(|shm| shm.hurry(events));
        self.hand_over(events);
        let stride = self.others.network.as_mut().map_or(u32::MAX, |it| it.poll(events));
        self.countdown = if hurried { 1 } else { stride };
    }

    /// Looks on the network for the peers that shared memory did not reach.
    fn hand_over(&mut self, events: &mut Events) {
        if let Some(Shm { missed: Some(missed), .. }) = &mut self.shm
            && let Some(network) = &mut self.others.network
        {
            for (peer, fault) in std::mem::take(missed) {
                let failure = Fault::new(Cause::Unreachable, format!("shm: {fault}"));
                network.connect(&peer, Some(failure), events);
            }
        }
    }

    /// The network, if `link` is one of its links.
    fn network_of(&mut self, link: LinkId) -> Option<&mut Network> {
        self.countdown = 1;
        self.others.network.as_mut().filter(|_| link.rail > LOOPBACK)
    }
}

impl Others {
    #[inline(never)]
    fn rail(&mut self, rail: RailId) -> &mut dyn Rail {
        match &mut self.network {
            Some(network) if rail != LOOPBACK => network.rail(rail),
            _ => &mut self.loopback,
        }
    }
}

/// Passes calls on to the link's rail: inlined for shared memory, through a table for the rest.
/// A call to one of the rest may give it something to report, so it gets the next poll.
macro_rules! by_link {
    ($(fn $name:ident($($arg:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        #[inline(always)]
        fn $name(&mut self, link: LinkId, $($arg: $type),*) $(-> $output)? {
            by_link!(self, link, $name($($arg),*))
        }
    )*};
    ($self:ident, $link:ident, $name:ident($($arg:ident),*)) => {
        match &mut $self.shm {
            Some(shm) if $link.rail == SHM => shm.$name($link, $($arg),*),
            _ => {
                $self.countdown = 1;
                $self.others.rail($link.rail).$name($link, $($arg),*)
            }
        }
    };
}

impl Rail for Rails {
    by_link! {
        fn revoke() -> bool;
        fn arena() -> Option<&mut dyn Arena>;
        fn post_recv(vbuf: Vbuf) -> Result<(), (Vbuf, Fault)>;
        fn recv() -> Result<Option<(Vbuf, usize)>, Fault>;
        fn reserve(len: usize) -> Result<Option<SpanMut<'_>>, Fault>;
        fn commit(len: usize);
        fn flush();
        fn has_delivered() -> bool;
        fn ring_open(wide: bool) -> Option<Remote>;
        fn ring_close();
        fn ring_peek() -> Result<Option<Span<'_>>, Fault>;
        fn ring_release(len: usize);
        fn ring_attach(ring: Remote) -> bool;
        fn ring_detach();
        fn ring_reserve(len: usize, urgent: bool) -> Option<SpanMut<'_>>;
        fn ring_commit(len: usize);
        fn unexpose(exposed: Remote);
        fn recall_writes() -> bool;
        fn may_read() -> bool;
        fn drop_writes(exposed: Remote) -> bool;
        fn cut_short(token: u32) -> bool;
    }

    unsafe fn expose_alone(
        &mut self,
        link: LinkId,
        memory: Segment,
        access: Access,
    ) -> Option<Remote> {
        // SAFETY: the caller's promise is passed on.
        unsafe { by_link!(self, link, expose_alone(memory, access)) }
    }

    unsafe fn expose(&mut self, link: LinkId, memory: Segment, access: Access) -> Option<Remote> {
        // SAFETY: the caller's promise is passed on.
        unsafe { by_link!(self, link, expose(memory, access)) }
    }

    unsafe fn transfer(
        &mut self,
        link: LinkId,
        access: Access,
        local: &[Segment],
        remote: Remote,
        token: u32,
    ) -> Transfer {
        // SAFETY: the caller's promise is passed on.
        unsafe { by_link!(self, link, transfer(access, local, remote, token)) }
    }

    unsafe fn transfer_soon(
        &mut self,
        link: LinkId,
        access: Access,
        local: Segment,
        remote: Remote,
        token: u32,
    ) -> Transfer {
        // SAFETY: the caller's promise is passed on.
        unsafe { by_link!(self, link, transfer_soon(access, local, remote, token)) }
    }

    fn name(&self, rail: RailId) -> &str {
        match (rail, &self.shm, &self.others.network) {
            (SHM, Some(shm), _) => shm.name(rail),
            (LOOPBACK, ..) | (.., None) => self.others.loopback.name(rail),
            (.., Some(network)) => network.name(rail),
        }
    }

    fn work(&self, rail: RailId) -> Option<AdapterWork> {
        self.others.network.as_ref()?.work(rail)
    }

    fn connect(&mut self, peer: &Address, events: &mut Events) {
        self.countdown = 1;
        let others = &mut *self.others;
        match (&mut self.shm, &mut others.network) {
            _ if peer.identity() == others.address.identity() => {
                others.loopback.connect(peer, events)
            }
            (Some(shm), Some(network)) if !network.has_links(peer.identity()) => {
                shm.connect(peer, events);
                self.hand_over(events);
            }
            (_, Some(network)) => network.connect(peer, None, events),
            (Some(shm), None) => shm.connect(peer, events),
            (None, None) => unreachable!("a selection with no rail does not open"),
        }
    }

    fn start(&mut self, link: LinkId) {
        match self.network_of(link) {
            Some(network) => network.start(link),
            None => by_link!(self, link, start()),
        }
    }

    fn close(&mut self, link: LinkId) {
        match self.network_of(link) {
            Some(network) => network.close(link),
            None => by_link!(self, link, close()),
        }
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut Events) {
        if let Some(shm) = &mut self.shm {
            shm.poll(events);
        }
        self.countdown -= 1;
        if self.countdown == 0 {
            self.poll_others(events);
        }
    }

    fn tick(&mut self, now: Duration, events: &mut Events) {
        self.countdown = 1;
        if let Some(shm) = &mut self.shm {
            shm.tick(now, events);
        }
        self.hand_over(events);
        if let Some(network) = &mut self.others.network {
            network.tick(now, events);
        }
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        self.countdown = 1;
        if let Some(shm) = &mut self.shm {
            shm.set_sleeping(sleeping);
        }
        if let Some(network) = &mut self.others.network {
            network.set_sleeping(sleeping);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.others.poller.as_fd())
    }
}

// SAFETY: each rail keeps those promises, and the conformance tests hold it to them.
unsafe impl RailSet for Rails {
    fn address(&self) -> &Address {
        &self.others.address
    }

    fn is_same_user(&self, link: LinkId) -> bool {
        link.rail <= LOOPBACK
            || self.others.network.as_ref().is_some_and(|it| it.is_same_user(link))
    }

    #[inline]
    fn now(&self) -> Duration {
        coarse_now()
    }

    #[inline]
    fn precise_now(&self) -> Duration {
        read(ClockId::Monotonic)
    }

    #[inline(always)]
    fn ring_send(&mut self, link: LinkId, len: usize, write: impl FnOnce(SpanMut<'_>)) -> bool {
        match &mut self.shm {
            Some(shm) if link.rail == SHM => shm.ring_send(link, len, write),
            _ => false,
        }
    }

    #[inline(always)]
    fn ring_read(
        &mut self,
        link: LinkId,
        peeks: u32,
        read: impl FnMut(Span<'_>) -> Reading,
    ) -> bool {
        match &mut self.shm {
            Some(shm) if link.rail == SHM => shm.ring_read(link, peeks, read),
            _ => false,
        }
    }

    fn sleep(&mut self, limit: Duration) {
        self.others.poller.sleep(limit);
    }
}

#[inline]
pub(super) fn coarse_now() -> Duration {
    read(ClockId::MonotonicCoarse)
}

#[inline]
fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
