//! The rails of a real endpoint, behind one address, one descriptor and the system's clock.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};

use super::{
    Access, Events, Rail, RailSet, Transfer, loopback::Loopback, poller::Poller, shm::Shm,
};
use crate::{
    Address, Error, Result,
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
    poller: Poller,
}

impl Rails {
    /// Opens the rails, and starts to listen for peers.
    pub fn open(settings: &Settings) -> Result<Self> {
        let address = Address::random()?;
        let poller = Poller::new().map_err(|error| Error::system("create an epoll set", error))?;
        let shm = Some(Shm::open(SHM, address, settings)?);
        if let Some(descriptor) = shm.as_ref().and_then(Rail::descriptor) {
            poller.wake_on(descriptor).map_err(|error| Error::system("watch a rail", error))?;
        }
        let others = Box::new(Others { address, loopback: Loopback::new(LOOPBACK), poller });
        Ok(Self { shm, countdown: 1, others })
    }

    #[inline(never)]
    fn poll_others(&mut self, events: &mut Events) {
        self.others.loopback.poll(events);
        self.countdown = u32::MAX;
    }
}

impl Others {
    #[inline(never)]
    fn rail(&mut self, _: RailId) -> &mut dyn Rail {
        &mut self.loopback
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
        fn start();
        fn revoke() -> bool;
        fn close();
        fn arena() -> Option<&mut dyn Arena>;
        fn post_recv(vbuf: Vbuf) -> Result<(), (Vbuf, Fault)>;
        fn recv() -> Result<Option<(Vbuf, usize)>, Fault>;
        fn reserve(len: usize) -> Result<Option<SpanMut<'_>>, Fault>;
        fn commit(len: usize);
        fn flush();
        fn ring_open() -> Option<Remote>;
        fn ring_close();
        fn ring_peek() -> Result<Option<Span<'_>>, Fault>;
        fn ring_release(len: usize);
        fn ring_attach(ring: Remote) -> bool;
        fn ring_detach();
        fn ring_reserve(len: usize, urgent: bool) -> Option<SpanMut<'_>>;
        fn ring_commit(len: usize);
        fn conceal(exposed: Remote);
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

    fn name(&self, rail: RailId) -> &str {
        if rail == SHM { "shm" } else { self.others.loopback.name(rail) }
    }

    fn connect(&mut self, peer: &Address, events: &mut Events) {
        self.countdown = 1;
        match &mut self.shm {
            Some(shm) if peer.identity() != self.others.address.identity() => {
                shm.connect(peer, events)
            }
            _ => self.others.loopback.connect(peer, events),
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
        if let Some(shm) = &mut self.shm {
            shm.tick(now, events);
        }
    }

    fn set_sleeping(&mut self, sleeping: bool) {
        if let Some(shm) = &mut self.shm {
            shm.set_sleeping(sleeping);
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.others.poller.as_fd())
    }
}

impl RailSet for Rails {
    fn address(&self) -> &Address {
        &self.others.address
    }

    #[inline]
    fn now(&self) -> Duration {
        read(ClockId::MonotonicCoarse)
    }

    #[inline]
    fn precise_now(&self) -> Duration {
        read(ClockId::Monotonic)
    }

    fn sleep(&mut self, limit: Duration) {
        self.others.poller.sleep(limit);
    }
}

#[inline]
fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
