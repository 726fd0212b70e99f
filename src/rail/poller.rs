//! The one epoll set of an endpoint.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::event::{
    PollFd, PollFlags, Timespec,
    epoll::{self, CreateFlags, EventData, EventFlags},
};

use super::unforked::Unforked;

/// Readable when any descriptor in it is ready.
#[derive(Debug)]
pub struct Poller(Unforked<OwnedFd>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Unforked::new(|| epoll::create(CreateFlags::CLOEXEC))?))
    }

    /// Adds a rail's own descriptor, which only has to end a sleep.
    pub fn wake_on(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        Ok(epoll::add(self, descriptor, EventData::new_u64(0), EventFlags::IN)?)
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
