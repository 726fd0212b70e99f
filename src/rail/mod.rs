//! Rails: the ways to reach peers, behind one interface shaped after RDMA verbs.
//!
//! A rail makes links, moves frames over them into posted vbufs, and may offer rings and remote
//! memory access. It knows nothing of credits, tags or requests. All system calls and all clock
//! readings of the engine happen here.
#![allow(unsafe_code)]

pub mod contact;
mod exit;
mod loopback;
pub mod network;
pub(crate) mod poller;
mod preemption;
pub mod proof;
pub mod rdma;
mod shm;
#[cfg(feature = "internals")]
pub mod sim;
mod socket;
mod system;
mod tcp;
mod unforked;
#[cfg(feature = "verbs")]
mod verbs;

use std::{collections::VecDeque, os::fd::BorrowedFd, time::Duration};

pub use system::Rails;

use crate::{
    Address,
    address::Identity,
    error::Fault,
    ids::{LinkId, RailId},
    memory::{Segment, Span, SpanMut},
    vbuf::{Arena, Vbuf},
    wire::Remote,
};

/// What a rail has to tell the engine, oldest first.
pub type Events = VecDeque<Event>;

/// Something that happened on a rail.
#[derive(Debug)]
pub enum Event {
    /// A link exists, made by either side. The engine posts vbufs and calls [`Rail::start`].
    /// Two endpoints have at most one link on each rail, even if both connect at once.
    Opened {
        /// The new link.
        link: LinkId,
        /// Who is at its other end.
        peer: Box<Address>,
        /// What it can do.
        abilities: Abilities,
    },
    /// The other end has called [`Rail::start`], so frames may be sent. Comes before any `Landed`.
    Started(LinkId),
    /// [`Rail::recv`] may have frames. It is not repeated for frames that the engine leaves there.
    Landed(LinkId),
    /// A [`Rail::transfer`] that was `Pending` has ended, and no longer touches its buffer.
    Transferred {
        /// The link that it was started on.
        link: LinkId,
        /// What the engine knows it by.
        token: u32,
        /// False if the bytes must go another way. A link that fails says `Broken` instead.
        moved: bool,
    },
    /// The link is dead. The engine takes the frames that had landed, then closes it.
    Broken(LinkId, Fault),
    /// [`Rail::connect`] made no link.
    Unreachable(Identity, Fault),
}

/// What a link can do beyond sending frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// We can read memory that the peer exposes.
    pub read: bool,
    /// The peer can be asked to write memory that we expose.
    pub write: bool,
    /// A transfer runs on the CPU of the end that starts it, so two ends are faster than one.
    pub cpu_copies: bool,
    /// Both ends are this endpoint.
    pub to_self: bool,
    /// A [`SharedBuffer`](crate::SharedBuffer) is exposed under a key other than zero, and can be
    /// read with a plain copy even without `read`.
    pub maps: bool,
    /// Each [`Rail::flush`] is costly, so sends with an open request should wait for company.
    pub batches: bool,
    /// The peer may get links on other rails too, so frames are kept until it acknowledges them.
    /// Frames go on the link whose rail has the lowest id.
    pub siblings: bool,
    /// It is kept in case those fail, and takes no part of a message while one works.
    pub standby: bool,
    /// The longest frame that a ring takes, or zero if there are no rings.
    pub ring_frame: usize,
    /// The memory that one ring takes at the receiver.
    pub ring_bytes: usize,
    /// The same for a wide ring, which is faster, or zero if there is no such kind.
    pub wide_ring_bytes: usize,
}

/// The direction of a remote access, seen from the end that starts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// From the exposed memory.
    Read,
    /// To the exposed memory.
    Write,
}

/// How a [`Rail::transfer`] began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// The bytes have moved.
    Done,
    /// [`Event::Transferred`] follows, unless the link breaks.
    Pending,
    /// The bytes must go another way.
    Refused,
}

/// What a rail has asked of its RDMA adapter so far.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct AdapterWork {
    /// Work requests posted to send queues: sends, RDMA writes and RDMA reads.
    pub send_requests: u64,
    /// The calls that posted them.
    pub send_doorbells: u64,
    /// Work requests posted to receive queues.
    pub receive_requests: u64,
    /// The calls that posted them.
    pub receive_doorbells: u64,
    /// Completions of either kind.
    pub completions: u64,
    /// Registrations of the caller's memory.
    pub registrations: u64,
}

/// What the engine made of a frame in [`RailSet::ring_read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It has read the frame, and wants the next.
    Taken,
    /// It has read the frame, and wants no more for now.
    Last,
    /// The frame stays in the ring.
    Declined,
}

/// One rail, or a set of them.
///
/// No method blocks, except `sleep`. The engine names only links that are open, and after
/// [`close`](Self::close) a rail reports nothing more about the link.
pub trait Rail {
    /// The name of `rail` as users write it, such as `shm`.
    fn name(&self, rail: RailId) -> &str;

    /// The counts of `rail`, if it runs on an adapter.
    fn work(&self, _rail: RailId) -> Option<AdapterWork> {
        None
    }

    /// Begins to reach `peer`. Ends in `Opened`, for each rail used, or in `Unreachable`. For a
    /// peer that has links, it tries once more on the rails that have none, and fails quietly.
    fn connect(&mut self, peer: &Address, events: &mut Events);

    /// Tells the other end that the first vbufs are posted.
    fn start(&mut self, link: LinkId);

    /// Stops the peer's access to exposed memory for good. Returns false while an access that
    /// has begun may still be running; the engine asks again later.
    fn revoke(&mut self, _link: LinkId) -> bool {
        true
    }

    /// Ends the link, with its posted vbufs, rings, exposures and transfers. Frames that are
    /// not yet [delivered](Self::has_delivered) may be lost. The peer then sees `Broken`.
    fn close(&mut self, link: LinkId);

    /// Reports what has happened. Called in a tight loop, so an idle link must cost nothing.
    fn poll(&mut self, events: &mut Events);

    /// Does what is too slow for `poll`: accepting, noticing deaths, checking deadlines. Called
    /// every few milliseconds while the endpoint is polled, and after each sleep.
    fn tick(&mut self, now: Duration, events: &mut Events);

    /// Where vbufs for `link` must come from, if not from the heap.
    fn arena(&mut self, _link: LinkId) -> Option<&mut dyn Arena> {
        None
    }

    /// Hands over a vbuf to receive one frame into. A link has at most
    /// [`MAX_WINDOW`](crate::wire::MAX_WINDOW) posted or landed.
    fn post_recv(&mut self, link: LinkId, vbuf: Vbuf) -> Result<(), (Vbuf, Fault)>;

    /// The oldest frame that has landed, and its length. A frame that found no vbuf is a fault.
    fn recv(&mut self, link: LinkId) -> Result<Option<(Vbuf, usize)>, Fault>;

    /// Room for a frame of `len` bytes, at most [`FRAME`](crate::wire::FRAME), for which the
    /// engine holds a credit. `None` means busy: the engine tries again at every poll, and the
    /// rail's descriptor becomes readable when that is worthwhile.
    fn reserve(&mut self, link: LinkId, len: usize) -> Result<Option<SpanMut<'_>>, Fault>;

    /// Sends the `len` bytes just reserved, at the latest on the next `flush`.
    fn commit(&mut self, link: LinkId, len: usize);

    /// Makes sure that all that was committed, to the queue or the ring, reaches the peer even if
    /// the rail is never called again.
    fn flush(&mut self, _link: LinkId) {}

    /// Whether all that was committed has reached the peer's host, where neither our exit nor a
    /// cut can lose it. Asked at intervals, between polls. A link on which that can no longer
    /// happen says `Broken`.
    fn has_delivered(&mut self, _link: LinkId) -> bool {
        true
    }

    /// Sets up an empty ring for the peer to write, and says where it is.
    fn ring_open(&mut self, _link: LinkId, _wide: bool) -> Option<Remote> {
        None
    }

    /// Frees the ring from `ring_open`. The peer has refused it or has finished with it.
    fn ring_close(&mut self, _link: LinkId) {}

    /// The oldest frame in our ring, which stays readable until `ring_release`, `ring_close` or
    /// `close`, whatever else is called.
    fn ring_peek(&mut self, _link: LinkId) -> Result<Option<Span<'_>>, Fault> {
        Ok(None)
    }

    /// Gives the space of the frame from `ring_peek`, `len` bytes long, back to the writer.
    fn ring_release(&mut self, _link: LinkId, _len: usize) {}

    /// Prepares to write the ring that the peer has opened at `ring`, or declines.
    fn ring_attach(&mut self, _link: LinkId, _ring: Remote) -> bool {
        false
    }

    /// Undoes `ring_attach`, after the last frame has been committed.
    fn ring_detach(&mut self, _link: LinkId) {}

    /// As `reserve`, in the peer's ring, with no credit. Some of the ring is kept for frames that
    /// are `urgent`.
    fn ring_reserve(&mut self, _link: LinkId, _len: usize, _urgent: bool) -> Option<SpanMut<'_>> {
        None
    }

    /// As `commit`, for `ring_reserve`.
    fn ring_commit(&mut self, _link: LinkId, _len: usize) {}

    /// Opens `memory` to the peer's transfers, or declines.
    ///
    /// # Safety
    /// `memory` must allow `access` until `unexpose` is called or `revoke` returns true.
    unsafe fn expose(
        &mut self,
        _link: LinkId,
        _memory: Segment,
        _access: Access,
    ) -> Option<Remote> {
        None
    }

    /// As `expose`, but under a key that certainly ends with `unexpose`, whatever the peer has said.
    ///
    /// # Safety
    /// As for `expose`.
    unsafe fn expose_alone(
        &mut self,
        link: LinkId,
        memory: Segment,
        access: Access,
    ) -> Option<Remote> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.expose(link, memory, access) }
    }

    /// Has the peer's writes to `exposed` thrown away until it is unexposed, or returns false.
    fn drop_writes(&mut self, _link: LinkId, _exposed: Remote) -> bool {
        false
    }

    /// Lets go of the memory of the pending write `token`, or returns false. It still ends as usual,
    /// but the peer may get zeros.
    fn cut_short(&mut self, _link: LinkId, _token: u32) -> bool {
        false
    }

    /// Undoes `expose`, once the peer has said that it is done with the memory.
    fn unexpose(&mut self, _link: LinkId, _exposed: Remote) {}

    /// Makes the peer's writes to all that is exposed so far fail from now on. Returns false if
    /// the rail cannot, or if a write may be under way.
    fn recall_writes(&mut self, _link: LinkId) -> bool {
        false
    }

    /// Whether the peer still lets us read its memory, as it does until it closes the link.
    fn may_read(&mut self, _link: LinkId) -> bool {
        true
    }

    /// Copies between `local`, which is not empty, and as many bytes at `remote`. The address in
    /// `remote` may have been advanced within what the peer exposed. A frame committed after a
    /// write has ended lands after the written bytes.
    ///
    /// # Safety
    /// The memory of `local` must allow the copy until the transfer ends or the link is closed.
    /// On a link to ourselves, the bytes at `remote` must be exposed.
    unsafe fn transfer(
        &mut self,
        _link: LinkId,
        _access: Access,
        _local: &[Segment],
        _remote: Remote,
        _token: u32,
    ) -> Transfer {
        Transfer::Refused
    }

    /// As [`transfer`](Self::transfer), but it may be left for a later poll even where the CPU
    /// copies, so that several go together.
    ///
    /// # Safety
    /// As for `transfer`.
    unsafe fn transfer_soon(
        &mut self,
        link: LinkId,
        access: Access,
        local: Segment,
        remote: Remote,
        token: u32,
    ) -> Transfer {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.transfer(link, access, &[local], remote, token) }
    }

    /// Says whether the endpoint is about to sleep. From `set_sleeping(true)` on, anything new
    /// (a frame, room in a ring, an event) either shows in the next poll or wakes the descriptor.
    fn set_sleeping(&mut self, _sleeping: bool) {}

    /// What becomes readable when there is work for `tick` or, while sleeping, for `poll`.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// All the rails of one endpoint, with its address and its clock.
///
/// # Safety
/// The engine hands out and frees buffers on a rail's word. So the [`Rail`] methods must keep their
/// promises about memory: how long a frame stays readable, and when an exposure or a transfer has
/// stopped touching its buffer.
pub unsafe trait RailSet: Rail {
    /// The endpoint's own address.
    fn address(&self) -> &Address;

    /// Whether the peer on `link` runs on this host, as our own user. It may take milliseconds.
    fn is_same_user(&self, _link: LinkId) -> bool {
        false
    }

    /// The time since some fixed moment. Cheap, and good to a few milliseconds.
    fn now(&self) -> Duration;

    /// The same clock, good to a microsecond.
    fn precise_now(&self) -> Duration;

    /// [`ring_reserve`](Rail::ring_reserve), `write`, [`ring_commit`](Rail::ring_commit) and
    /// [`flush`](Rail::flush) in one step. It may decline a link for which that saves nothing.
    fn ring_send(&mut self, link: LinkId, len: usize, write: impl FnOnce(SpanMut<'_>)) -> bool {
        let sent = self.ring_reserve(link, len, false).map(write).is_some();
        if sent {
            self.ring_commit(link, len);
            self.flush(link);
        }
        sent
    }

    /// [`ring_peek`](Rail::ring_peek), `read` and [`ring_release`](Rail::ring_release), for frame
    /// after frame, with up to `peeks` looks for the first. Returns false if it stops at a frame
    /// that it or `read` declines. It stops after a while anyway, so that a flood starves nobody.
    fn ring_read(
        &mut self,
        link: LinkId,
        _peeks: u32,
        mut read: impl FnMut(Span<'_>) -> Reading,
    ) -> bool {
        for _ in 0..256 {
            let (len, reading) = match self.ring_peek(link) {
                Ok(Some(frame)) => (frame.len(), read(frame)),
                other => return other.is_ok(),
            };
            if reading != Reading::Declined {
                self.ring_release(link, len);
            }
            if reading != Reading::Taken {
                return reading == Reading::Last;
            }
        }
        true
    }

    /// Lets another process have the core, if one is waiting for it.
    fn yield_now(&mut self) {
        std::thread::yield_now();
    }

    /// Whether another process has had the core since this was last asked.
    fn was_preempted(&mut self) -> bool {
        preemption::happened()
    }

    /// Waits until the descriptor is readable, or for at most `limit`.
    fn sleep(&mut self, limit: Duration);
}
