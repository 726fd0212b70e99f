//! Receiving, at each level of the API, and looking at messages before receiving them.
#![allow(unsafe_code)]

use std::{mem::forget, time::Duration};

use bytes::BytesMut;

use super::{Endpoint, waiting::Watch};
use crate::{
    Buffer, Claim, Completion, Descriptor, Envelope, Error, Filter, Lent, Request, Result, Segment,
    hints::spill,
    protocol::{Arrival, Entry, Notify, Prospect, Role},
    rail::RailSet,
};

impl<R: RailSet> Endpoint<R> {
    /// Blocks until a message that `filter` accepts is in `buffer`.
    ///
    /// After [`Error::TimedOut`] no message was taken, though `buffer` may have been written. One
    /// that was still arriving goes on doing so, and is there for the next receive.
    #[inline(always)]
    pub fn recv(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Envelope> {
        let filter = filter.into();
        match self.try_recv_direct(filter, buffer) {
            Some(envelope) => Ok(envelope),
            None => self.post_and_wait(spill(filter), buffer, timeout),
        }
    }

    /// The shortcut with which [`recv`](Self::recv) begins, for a caller that does its own waiting.
    /// It copies a message to `buffer` with no request: one that has arrived whole, or a short one
    /// that comes within about 2 µs from the peer that `filter` names.
    ///
    /// `None` says only that the shortcut did not apply: start a receive then, and poll.
    #[inline(always)]
    pub fn try_recv_direct(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
    ) -> Option<Envelope> {
        let peeks = self.waiter.peeks()?;
        self.engine.recv_direct(&filter.into(), buffer, peeks)
    }

    /// Whether no request is open and no tagged message waits for its receive. Posting a receive then
    /// does nothing that could not be left until the next poll, probe or receive.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.engine.is_idle()
    }

    #[inline(never)]
    fn post_and_wait(
        &mut self,
        filter: Filter,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Envelope> {
        self.waiter.polls_now();
        let (watch, mut prospect) = (&mut Watch::new(timeout), Prospect::Nothing);
        if filter.is_open_to_all()
            && !self.block_within(watch, |engine| {
                prospect = engine.prospect(&filter);
                prospect != Prospect::Later
            })
        {
            return Err(Error::TimedOut);
        }
        let how = (Notify::Caller, timeout.is_some());
        // SAFETY: `await_borrowed` ends every use of the memory.
        let request =
            unsafe { self.engine.post((filter, prospect), how, buffer.into(), |_| Role::Plain)? };
        let received =
            self.await_borrowed(request, watch).and_then(|it| it.ok_or(Error::Cancelled));
        self.engine.end_claim(&filter);
        received
    }

    /// Starts a receive that replaces the contents of `buffer`, up to its capacity. The buffer
    /// comes back as [`Buffer::Filled`].
    #[inline]
    pub fn start_recv(
        &mut self,
        filter: impl Into<Filter>,
        mut buffer: BytesMut,
    ) -> Result<Request> {
        buffer.clear();
        let room = buffer.spare_capacity_mut();
        let room = Segment { ptr: room.as_mut_ptr().cast(), len: room.len() };
        let own = |entry: &mut Entry| {
            forget(entry.own(Buffer::Filled(buffer)));
            Role::Plain
        };
        // SAFETY: the request owns the buffer, whose bytes do not move.
        unsafe { self.post(filter.into(), room, own) }
    }

    /// Starts a receive whose message comes as [`Buffer::Lent`]. One that is longer than the
    /// `lend_limit` setting fails it with [`Error::Limit`].
    pub fn start_recv_lent(&mut self, filter: impl Into<Filter>) -> Result<Request> {
        self.post_bufferless((filter.into(), Prospect::Nothing), Notify::Queue, |_| Role::Lend)
    }

    /// Starts a receive that fills the pieces of `buffer` one after another.
    ///
    /// # Safety
    /// The memory must stay writable, and be left alone, until the request has completed or the
    /// endpoint has [closed](Self::close). The list of pieces itself is copied.
    #[inline(always)]
    pub unsafe fn recv_raw(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &[Segment],
    ) -> Result<Request> {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let &[only] = buffer else {
                return self.recv_described(spill(filter.into()), Descriptor::pieces(buffer)?);
            };
            self.post(filter.into(), only, |_| Role::Plain)
        }
    }

    /// As [`recv_raw`](Self::recv_raw), for any kind of buffer.
    #[inline(never)]
    pub fn recv_described(
        &mut self,
        filter: impl Into<Filter>,
        buffer: Descriptor,
    ) -> Result<Request> {
        self.post_bufferless((filter.into(), Prospect::Nothing), Notify::Queue, |it| {
            it.describe(buffer);
            Role::Plain
        })
    }

    /// Starts a receive that takes message after message into `buffer`, each at a multiple of 8
    /// bytes, until less than `min_free` is left.
    ///
    /// Each message has a completion of its own, with [`part_of`](crate::Completion::part_of) set.
    /// The request's completion comes after them all.
    ///
    /// # Safety
    /// As for [`recv_raw`](Self::recv_raw). A message may be read once it has completed.
    pub unsafe fn recv_many_raw(
        &mut self,
        filter: impl Into<Filter>,
        buffer: Segment,
        min_free: usize,
    ) -> Result<Request> {
        let (filter, role) = (filter.into(), Role::Many { used: 0, min_free: min_free.max(1) });
        if filter.is_claim() {
            return Err(Error::Invalid("a claim is for one message, not for many"));
        }
        // SAFETY: the caller vouches for the memory.
        unsafe { self.post(filter, buffer, |_| role) }
    }

    /// # Safety
    /// As for [`recv_raw`](Self::recv_raw).
    #[inline(always)]
    unsafe fn post(
        &mut self,
        filter: Filter,
        memory: Segment,
        adapt: impl FnOnce(&mut Entry) -> Role,
    ) -> Result<Request> {
        // SAFETY: the caller's promise.
        unsafe {
            self.engine.post((filter, Prospect::Nothing), (Notify::Queue, false), memory, adapt)
        }
    }

    pub(super) fn post_bufferless(
        &mut self,
        wanted: (Filter, Prospect),
        notify: Notify,
        adapt: impl FnOnce(&mut Entry) -> Role,
    ) -> Result<Request> {
        // SAFETY: there is no memory.
        unsafe { self.engine.post(wanted, (notify, false), Segment::EMPTY, adapt) }
    }

    /// The envelope of the message that a receive with `filter` would take now. It polls once if
    /// there is none.
    #[inline(always)]
    pub fn probe(&mut self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        let filter = filter.into();
        if filter.is_claim() {
            return Err(Error::Invalid("the message is claimed already"));
        }
        if let Some(envelope) = self.engine.probe(&filter) {
            return Ok(Some(envelope));
        }
        if let Err(error) = self.engine.reach_source(&filter) {
            self.progress();
            return Err(error);
        }
        Ok(if self.progress() { self.engine.probe(&filter) } else { None })
    }

    /// As [`probe`](Self::probe), and keeps the message from every other receive. A long message
    /// from a send with a deadline is fetched first, so it is found only by a later call. If it is
    /// past both the budget and the `lend_limit` setting, that is an [`Error::Limit`], and the
    /// message is left for a receive.
    pub fn claim(&mut self, filter: impl Into<Filter>) -> Result<Option<Claim>> {
        let filter = filter.into();
        self.probe(filter)?.map_or(Ok(None), |_| self.engine.claim(&filter))
    }

    /// Undoes [`Claim::to_bits`], for a claim of this endpoint that has not been used.
    pub fn claim_from_bits(&mut self, bits: u64) -> Result<Claim> {
        self.engine.claim_from_bits(bits)
    }

    /// Drops a claimed message. Its sender sees it as received.
    pub fn discard(&mut self, claim: Claim) -> Result<()> {
        self.post_bufferless((claim.into(), Prospect::Nothing), Notify::Nobody, |_| Role::Plain)
            .map(drop)
    }

    /// As [`start_recv_lent`](Self::start_recv_lent), unless the receive would have to wait for a
    /// message that another has given up on, when some other peer might be quicker.
    pub(crate) fn start_recv_ready(&mut self, filter: Filter) -> Option<Result<Request>> {
        let prospect =
            if filter.is_open_to_all() { self.engine.prospect(&filter) } else { Prospect::Nothing };
        (prospect != Prospect::Later)
            .then(|| self.post_bufferless((filter, prospect), Notify::Queue, |_| Role::Lend))
    }

    /// Whether the receive `request` has its message, unless it has finished.
    pub(crate) fn has_matched(&mut self, request: Request) -> Option<bool> {
        self.engine.has_matched(request)
    }

    /// Ends a receive from [`start_recv_lent`](Self::start_recv_lent) as if it had never been
    /// posted. No completion follows.
    pub(crate) fn take_back(&mut self, request: Request) {
        match self.take(request) {
            Ok(Some(Completion {
                envelope: Some(it),
                buffer: Buffer::Lent(payload),
                result: Ok(()),
                arrival,
                ..
            })) => {
                self.put_back(it, arrival, payload);
            }
            Ok(None) => _ = self.engine.give_up(request),
            _ => {}
        }
    }

    /// Makes a lent message unexpected again, for the next receive that accepts it.
    pub(crate) fn put_back(&mut self, envelope: Envelope, arrival: Arrival, payload: Lent) {
        self.engine.put_back(envelope, arrival, payload);
    }
}
