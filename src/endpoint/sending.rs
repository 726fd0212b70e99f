//! Sending, at each level of the API.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::Bytes;

use super::{Endpoint, To};
use crate::{
    Buffer, Error, Level, Request, Result, Segment, limits,
    memory::{Payload, Scatter, Span},
    protocol::{
        Engine, eager, express,
        outgoing::{self, Send},
        request::{Entry, Fate, Work},
    },
    rail::RailSet,
};

#[inline(always)]
pub(super) fn check_pieces(segments: &[Segment]) -> Result<()> {
    limits::check(segments.len(), limits::SEGMENTS as u64, "pieces in a buffer")
}

/// Checks a caller's buffer against the limits.
///
/// # Safety
/// As for [`Scatter::new`].
#[inline(always)]
pub(super) unsafe fn checked(segments: &[Segment]) -> Result<Scatter> {
    check_pieces(segments)?;
    // SAFETY: the caller vouches for the memory.
    Ok(unsafe { Scatter::new(segments) })
}

impl<R: RailSet> Endpoint<R> {
    /// Copies a message of up to [`limits::TRY_SEND`] bytes to the peer, with no request.
    ///
    /// [`Error::WouldBlock`] means that the connection is still being made, or that the peer has
    /// no room: call [`progress`](Self::progress) and try again. That lasts for as long as the
    /// peer's budget is full of messages that it does not receive.
    #[inline(always)]
    pub fn try_send(&mut self, to: impl Into<To>, payload: &[u8]) -> Result<()> {
        let to = to.into();
        if payload.len() <= limits::TRY_SEND && self.send_express(to, payload.into()) {
            return Ok(());
        }
        self.try_send_again(to, payload)
    }

    /// For the provider, before a [`try_send`](Self::try_send): whether that would be a second
    /// system call for `to` since the last poll, which a send with a request could share.
    #[doc(hidden)]
    #[inline(always)]
    pub fn is_in_burst(&mut self, to: &To) -> bool {
        let Engine { core, peers, .. } = &mut self.engine;
        let polls = core.counters.polls;
        peers.connection_mut(to.peer).is_some_and(|connection| {
            let waits = connection.waits_for_company(polls);
            connection.sent_alone = polls;
            waits
        })
    }

    #[inline(never)]
    fn try_send_again(&mut self, to: To, payload: &[u8]) -> Result<()> {
        limits::check(payload.len(), limits::TRY_SEND as u64, "bytes for try_send")?;
        if to.level != Level::Reusable {
            return Err(Error::Invalid("try_send cannot wait for a delivery or a match"));
        }
        let Engine { core, peers, .. } = &mut self.engine;
        let connection = peers.reach(core, to.peer)?;
        if connection.pending {
            outgoing::pump(core, connection);
        }
        if eager::send_now(core, connection, to.label, Span::from(payload)) {
            return Ok(());
        }
        // A rail that was busy is tried again at each poll.
        connection.schedule(core);
        Err(Error::WouldBlock)
    }

    /// Sends `payload`, and blocks until the send completes.
    ///
    /// After [`Error::TimedOut`] the message may still arrive, whole. If the peer was in the middle
    /// of receiving it, that receive fails with [`Error::CutOff`]. A send with no timeout is faster
    /// for long messages, because the peer may then read the buffer directly.
    #[inline]
    pub fn send(
        &mut self,
        to: impl Into<To>,
        payload: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let to = to.into();
        if self.send_express(to, payload.into()) {
            return Ok(());
        }
        self.send_and_wait(to, payload, timeout)
    }

    #[inline(never)]
    fn send_and_wait(&mut self, to: To, payload: &[u8], timeout: Option<Duration>) -> Result<()> {
        if self.send_at_once(to, Span::from(payload), false) {
            return Ok(());
        }
        // SAFETY: this call does not return until the send has finished or let go of the memory.
        let memory = unsafe { Scatter::new(&[payload.into()]) };
        let request = self.open_send(to, memory, Buffer::None, Fate::Await, timeout.is_some())?;
        if timeout != Some(Duration::ZERO) {
            self.take_turns(to.peer);
        }
        if self.wait_until_finished(request, timeout) {
            return self.collect_any(request).result;
        }
        let Engine { core, peers, .. } = &mut self.engine;
        // A timed send has no transfer under way, so it would have finished with its peer.
        if let Some(connection) = peers.connection_mut(to.peer) {
            outgoing::abandon(core, connection, request);
        }
        Err(Error::TimedOut)
    }

    /// Starts sending `payload`, which comes back as [`Buffer::Sent`].
    ///
    /// The loss of the peer shows in the completion, not here.
    #[inline]
    pub fn start_send(&mut self, to: impl Into<To>, payload: Bytes) -> Result<Request> {
        let to = to.into();
        self.engine.core.requests.admit_send()?;
        let bytes = Span::from(&payload[..]);
        if self.send_express(to, bytes) || self.send_at_once(to, bytes, true) {
            let work = Work::Send(Send::new(to.label, to.level, false));
            let mut entry = Entry::new(Fate::Report, None, Scatter::default(), work);
            entry.buffer = Buffer::Sent(payload);
            let request = self.engine.core.requests.open(entry);
            self.engine.core.requests.finish(request.id());
            return Ok(request);
        }
        // SAFETY: the request owns the bytes, which do not move, for as long as the scatter.
        let memory = unsafe { Scatter::new(&[payload[..].into()]) };
        self.open_send(to, memory, Buffer::Sent(payload), Fate::Report, false)
    }

    /// Starts sending the bytes of `payload`, one piece after another. `None` means that the send
    /// is complete already, and no completion follows.
    ///
    /// # Safety
    /// The memory must stay readable and unchanged until the request has completed or the endpoint
    /// has closed. The list of pieces itself is copied.
    #[inline]
    pub unsafe fn send_raw(
        &mut self,
        to: impl Into<To>,
        payload: &[Segment],
    ) -> Result<Option<Request>> {
        let to = to.into();
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if let &[only] = payload
                && self.send_express(to, Span::new(only.ptr, only.len))
            {
                return Ok(None);
            }
            self.send_pieces(to, payload)
        }
    }

    /// # Safety
    /// As for [`send_raw`](Self::send_raw).
    #[inline(never)]
    unsafe fn send_pieces(&mut self, to: To, payload: &[Segment]) -> Result<Option<Request>> {
        // SAFETY: the caller vouches for the memory.
        let memory = unsafe { checked(payload)? };
        if self.send_at_once(to, &memory, true) {
            return Ok(None);
        }
        self.open_send(to, memory, Buffer::None, Fate::Report, false).map(Some)
    }

    /// The part of every send that takes few instructions. It completes the send, or declines.
    #[doc(hidden)]
    #[inline(always)]
    pub fn send_express(&mut self, to: To, payload: Span<'_>) -> bool {
        let Engine { core, peers, .. } = &mut self.engine;
        let Some(connection) = peers.connection_mut(to.peer) else { return false };
        to.level == Level::Reusable
            && payload.len() <= connection.eager_limit
            && express::send(core, connection, to.label, payload)
    }

    /// Sends a message in one frame if that completes the send. Where flushing is costly, only the
    /// first send since the last poll goes at once if the others `may_wait`.
    #[inline(never)]
    fn send_at_once(&mut self, to: To, payload: impl Payload, may_wait: bool) -> bool {
        let Engine { core, peers, .. } = &mut self.engine;
        let Some(connection) = peers.connection_mut(to.peer) else { return false };
        let sent = to.level == Level::Reusable
            && payload.size() <= connection.eager_limit
            && eager::fits(connection, to.label, payload.size())
            && !(may_wait && connection.waits_for_company(core.counters.polls))
            && eager::send_now(core, connection, to.label, payload);
        if sent {
            connection.sent_alone = core.counters.polls;
        }
        sent
    }

    #[inline(never)]
    fn open_send(
        &mut self,
        to: To,
        memory: Scatter,
        buffer: Buffer,
        fate: Fate,
        timed: bool,
    ) -> Result<Request> {
        let Engine { core, peers, .. } = &mut self.engine;
        core.requests.admit_send()?;
        limits::check(memory.len(), limits::MESSAGE, "bytes in a message")?;
        let work = Work::Send(Send::new(to.label, to.level, timed));
        let mut entry = Entry::new(fate, Some(to.peer), memory, work);
        entry.buffer = buffer;
        match peers.reach(core, to.peer) {
            Ok(connection) => {
                let direct = outgoing::goes_direct(core, connection, &entry.memory);
                if let Some(send) = entry.as_send() {
                    send.direct = direct;
                }
                let request = core.requests.open(entry);
                connection.backlog.push_back(request);
                if connection.backlog.len() > 1 || connection.waits_for_company(core.counters.polls)
                {
                    connection.schedule(core);
                } else {
                    connection.sent_alone = core.counters.polls;
                    outgoing::pump(core, connection);
                }
                Ok(request)
            }
            Err(error @ Error::Peer(_)) => {
                entry.fail(error);
                let request = core.requests.open(entry);
                core.requests.finish(request.id());
                Ok(request)
            }
            Err(error) => Err(error),
        }
    }
}
