//! The one epoll set of an endpoint.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

pub use rustix::event::epoll::EventFlags as Interest;
use rustix::event::{
    PollFd, PollFlags, Timespec,
    epoll::{self, CreateFlags, EventData},
};
use smallvec::SmallVec;

use super::unforked::Unforked;

/// The most descriptors that one call reports. The rest come first in the next.
const BATCH: usize = 64;

/// Who looks after a descriptor. An index may have been reused by the time that it is reported,
/// so each owner copes with a descriptor that is not ready.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    /// A rail with a descriptor of its own, which only has to end a sleep.
    Rail,
    Listener,
    Caller(u32),
    Search(u32),
    SideChannel(u32),
    Link(u32),
}

impl Owner {
    fn pack(self) -> EventData {
        let (kind, index) = match self {
            Self::Rail => (0, 0),
            Self::Listener => (1, 0),
            Self::Caller(index) => (2, index),
            Self::Search(index) => (3, index),
            Self::SideChannel(index) => (4, index),
            Self::Link(index) => (5, index),
        };
        EventData::new_u64(kind << 32 | u64::from(index))
    }

    fn unpack(data: EventData) -> Self {
        let index = data.u64() as u32;
        match data.u64() >> 32 {
            1 => Self::Listener,
            2 => Self::Caller(index),
            3 => Self::Search(index),
            4 => Self::SideChannel(index),
            5 => Self::Link(index),
            _ => Self::Rail,
        }
    }
}

/// Readable when any descriptor in it is ready.
#[derive(Debug)]
pub struct Poller(Unforked<OwnedFd>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Unforked::new(|| epoll::create(CreateFlags::CLOEXEC))?))
    }

    pub fn add(&self, descriptor: impl AsFd, owner: Owner, interest: Interest) -> io::Result<()> {
        Ok(epoll::add(self, descriptor, owner.pack(), interest)?)
    }

    pub fn change(&self, descriptor: impl AsFd, owner: Owner, to: Interest) -> io::Result<()> {
        Ok(epoll::modify(self, descriptor, owner.pack(), to)?)
    }

    /// Does nothing if the descriptor is not in the set.
    pub fn remove(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(self, descriptor);
    }

    /// The owners of what is ready now.
    pub fn ready(&self) -> SmallVec<[Owner; 8]> {
        let mut batch = [MaybeUninit::uninit(); BATCH];
        let ready = epoll::wait(self, &mut batch, Some(&Timespec::default()));
        ready.iter().flat_map(|(ready, _)| ready.iter()).map(|it| Owner::unpack(it.data)).collect()
    }

    /// Waits until something is ready, `limit` has passed or a signal arrives.
    pub fn sleep(&self, limit: Duration) {
        let limit = Timespec::try_from(limit).ok();
        let _ = rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], limit.as_ref());
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
