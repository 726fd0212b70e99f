//! Receiving, at each level of the API, and looking at messages before receiving them.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::BytesMut;

use super::{Claim, Endpoint, Filter, sending::check_pieces};
use crate::{
    Buffer, Envelope, Error, Request, Result, Segment,
    memory::Scatter,
    protocol::{
        Engine, express, inbox,
        receive::{self, Role},
        request::{Entry, Fate},
    },
    rail::RailSet,
};

fn cast_as(role: Role) -> impl FnOnce(&mut Entry) {
    |entry| {
        if let Some(recv) = entry.as_recv() {
            recv.role = role;
        }
    }
}

impl<R: RailSet> Endpoint<R> {
    /// Blocks until a message that `filter` accepts is in `buffer`.
    ///
    /// After [`Error::TimedOut`] no message was taken. If the deadline passes in the middle of a
    /// long message, the error is [`Error::CutOff`] and that message is lost; a receive from
    /// [`start_recv`](Self::start_recv) can be waited for again instead.
    #[inline]
    pub fn recv(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Envelope> {
        let filter = filter.into();
        match self.recv_express(&filter, buffer) {
            Some(envelope) => Ok(envelope),
            None => self.post_and_wait(filter, buffer, timeout),
        }
    }

    #[inline(always)]
    fn recv_express(&mut self, filter: &Filter, buffer: &mut [u8]) -> Option<Envelope> {
        let peeks = self.waiter.peeks()?;
        let Engine { core, peers, .. } = &mut self.engine;
        let connection = peers.connection_mut(filter.source?)?;
        let alone =
            filter.is_plain() && core.requests.len() == 0 && core.inbox.held(false).is_empty();
        alone.then(|| express::receive_into(core, connection, filter.pattern(), buffer, peeks))?
    }

    #[inline(never)]
    fn post_and_wait(
        &mut self,
        filter: Filter,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Envelope> {
        self.waiter.polls_now();
        let buffer = [buffer.into()];
        // SAFETY: this call does not return until the receive has finished or let go of the memory.
        let memory = || unsafe { Scatter::new(&buffer) };
        let request = self.post(&filter, Fate::Await, timeout.is_some(), memory, |_| {})?;
        if !self.wait_until_finished(request, timeout) {
            return Err(self.give_up(request));
        }
        if let Some(envelope) = self.engine.core.requests.free_if_received(request.id()) {
            return Ok(envelope);
        }
        let completion = self.collect_any(request);
        completion.result?;
        completion.envelope.ok_or(Error::Cancelled)
    }

    #[cold]
    fn give_up(&mut self, request: Request) -> Error {
        let core = &mut self.engine.core;
        let entry = &mut core.requests[request.id()];
        (entry.fate, entry.memory) = (Fate::Forget, Scatter::default());
        match (entry.peer, receive::withdraw(core, request.id(), Error::TimedOut)) {
            (Some(peer), false) => Error::CutOff(peer),
            _ => Error::TimedOut,
        }
    }

    /// Starts a receive that replaces the contents of `buffer`, up to its capacity. The buffer
    /// comes back as [`Buffer::Filled`].
    #[inline]
    pub fn start_recv(
        &mut self,
        filter: impl Into<Filter>,
        mut buffer: BytesMut,
    ) -> Result<Request> {
        let filter = filter.into();
        buffer.clear();
        let room = buffer.spare_capacity_mut();
        let room = Segment { ptr: room.as_mut_ptr().cast(), len: room.len() };
        // SAFETY: the request owns the buffer, whose bytes do not move, for as long as the scatter.
        let memory = unsafe { Scatter::new(&[room]) };
        let own = |entry: &mut Entry| entry.buffer = Buffer::Filled(buffer);
        self.post(&filter, Fate::Report, false, || memory, own)
    }

    /// Starts a receive for a message of any length, which comes as [`Buffer::Lent`].
    pub fn start_recv_lent(&mut self, filter: impl Into<Filter>) -> Result<Request> {
        let filter = filter.into();
        self.post(&filter, Fate::Report, false, Scatter::default, cast_as(Role::Lend))
    }

    /// Starts a receive that fills the pieces of `buffer` one after another.
    ///
    /// # Safety
    /// The memory must stay writable, and be left alone, until the request has completed or the
    /// endpoint has closed. The list of pieces itself is copied.
    #[inline(always)]
    pub unsafe fn recv_raw(
        &mut self,
        filter: impl Into<Filter>,
        buffer: &[Segment],
    ) -> Result<Request> {
        let filter = filter.into();
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if let &[only] = buffer
                && let Some(request) = self.line_up(filter, only)
            {
                return Ok(request);
            }
            self.post_raw(filter, buffer)
        }
    }

    /// The part of [`recv_raw`](Self::recv_raw) that takes few instructions, and may decline.
    ///
    /// # Safety
    /// As for `recv_raw`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn line_up(&mut self, filter: Filter, buffer: Segment) -> Option<Request> {
        let Engine { core, peers, .. } = &mut self.engine;
        let plain = filter.is_plain()
            && core.inbox.posted(false).is_empty()
            && core.inbox.held(false).is_empty()
            && filter.source.is_none_or(|peer| peers.connection(peer).is_some())
            && core.requests.admit_recv().is_ok();
        // SAFETY: the caller vouches for the memory.
        plain.then(|| unsafe { core.requests.line_up(filter.pattern(), buffer) })?
    }

    /// # Safety
    /// As for [`recv_raw`](Self::recv_raw).
    #[inline(never)]
    unsafe fn post_raw(&mut self, filter: Filter, buffer: &[Segment]) -> Result<Request> {
        check_pieces(buffer)?;
        // SAFETY: the caller vouches for the memory.
        let memory = || unsafe { Scatter::new(buffer) };
        self.post(&filter, Fate::Report, false, memory, |_| {})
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
        let filter = filter.into();
        if filter.claim.is_some() {
            return Err(Error::Invalid("a claim is for one message, not for many"));
        }
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe { Scatter::new(&[buffer]) };
        self.post(&filter, Fate::Report, false, || memory, cast_as(Role::many(min_free)))
    }

    /// The envelope of the message that a receive with `filter` would take now. It polls once if
    /// there is none.
    pub fn probe(&mut self, filter: impl Into<Filter>) -> Result<Option<Envelope>> {
        Ok(self.peek(&filter.into())?.map(|claim| claim.envelope))
    }

    /// As [`probe`](Self::probe), and keeps the message from every other receive.
    pub fn claim(&mut self, filter: impl Into<Filter>) -> Result<Option<Claim>> {
        Ok(self.peek(&filter.into())?.inspect(|claim| self.engine.core.inbox.claim(claim.id)))
    }

    /// Drops a claimed message. Its sender sees it as received.
    pub fn discard(&mut self, claim: Claim) -> Result<()> {
        self.post(&claim.into(), Fate::Forget, false, Scatter::default, |_| {}).map(drop)
    }

    fn peek(&mut self, filter: &Filter) -> Result<Option<Claim>> {
        if filter.claim.is_some() {
            return Err(Error::Invalid("the message is claimed already"));
        }
        let look =
            |engine: &mut Engine<R>| engine.core.inbox.peek(filter.untagged, filter.pattern());
        let found = look(&mut self.engine).or_else(|| {
            self.progress();
            look(&mut self.engine)
        });
        if let (None, Some(peer)) = (found, filter.source) {
            self.engine.peers.reach(&mut self.engine.core, peer)?;
        }
        Ok(found.map(|(id, envelope)| Claim { id, envelope }))
    }

    /// Opens a plain receive, lets `adapt` make more of it, and posts it.
    #[inline(always)]
    fn post(
        &mut self,
        filter: &Filter,
        fate: Fate,
        timed: bool,
        memory: impl FnOnce() -> Scatter,
        adapt: impl FnOnce(&mut Entry),
    ) -> Result<Request> {
        let Engine { core, peers, .. } = &mut self.engine;
        core.requests.admit_recv()?;
        if !filter.untagged && core.requests.lineup.is_waiting() {
            core.disband_lineup();
        }
        let unusual = filter.claim.is_some()
            || filter.source.is_some_and(|peer| peers.connection(peer).is_none());
        let request =
            core.requests.open_recv(fate, filter.source, (filter.untagged, timed), memory);
        adapt(&mut core.requests[request.id()]);
        if unusual {
            return self.post_unusual(*filter, request);
        }
        inbox::post(core, peers, request.id(), filter.untagged, filter.pattern());
        Ok(request)
    }

    /// Posts a receive for a claimed message, or from a peer that is not connected.
    #[cold]
    fn post_unusual(&mut self, filter: Filter, request: Request) -> Result<Request> {
        let Engine { core, peers, .. } = &mut self.engine;
        let reached = match (filter.claim, filter.source) {
            (Some(claim), _) if core.inbox.is_claimed(claim) => {
                inbox::post_claimed(core, peers, request.id(), claim);
                return Ok(request);
            }
            (None, Some(peer)) => peers.reach(core, peer).map(drop),
            _ => Err(Error::Invalid("the claim is not from this endpoint, or has been used")),
        };
        if let Err(error @ Error::Invalid(_)) = reached {
            core.requests.free(request.id());
            return Err(error);
        }
        // What a lost peer sent before can still be received.
        inbox::post(core, peers, request.id(), filter.untagged, filter.pattern());
        if let Err(error) = reached {
            receive::withdraw(core, request.id(), error);
        }
        Ok(request)
    }
}
