//! Sending, at each level of the API. Each first tries to send its message at once.
#![allow(unsafe_code)]

use std::time::Duration;

use bytes::Bytes;

use super::{Endpoint, waiting::Watch};
use crate::{
    Buffer, Descriptor, Request, Result, Segment, To, hints::spill, limits, memory::Span,
    protocol::Notify, rail::RailSet,
};

impl<R: RailSet> Endpoint<R> {
    /// Copies a message of up to [`limits::TRY_SEND`] bytes to the peer, with no request.
    ///
    /// [`WouldBlock`](crate::Error::WouldBlock) means that the connection is still being made, or
    /// that the peer has no room: call [`progress`](Self::progress) and try again. That lasts for as
    /// long as the peer's budget is full of messages that it does not receive.
    #[inline(always)]
    pub fn try_send(&mut self, to: impl Into<To>, payload: &[u8]) -> Result<()> {
        let (to, payload) = (to.into(), Span::from(payload));
        limits::check(payload.len(), limits::TRY_SEND as u64, "bytes for try_send")?;
        if self.engine.try_eager(to, payload, false) {
            Ok(())
        } else {
            self.engine.retry_eager(spill(to), payload)
        }
    }

    /// Sends `payload`, and blocks until the send completes.
    ///
    /// After [`TimedOut`](crate::Error::TimedOut) nobody receives the message. If all of it has left
    /// by the deadline and only the word of its delivery is missing, the send succeeds. With no
    /// timeout a long message can go in a single copy, because the peer may then read the buffer.
    #[inline]
    pub fn send(
        &mut self,
        to: impl Into<To>,
        payload: &[u8],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let to = to.into();
        if self.engine.try_eager(to, Span::from(payload), false) {
            return Ok(());
        }
        self.send_and_wait(spill(to), payload, timeout)
    }

    #[inline(never)]
    fn send_and_wait(&mut self, to: To, payload: &[u8], timeout: Option<Duration>) -> Result<()> {
        // SAFETY: `await_borrowed` ends every use of the memory.
        let buffer = (unsafe { Descriptor::whole(payload.into()) }, Buffer::None);
        let request = self.engine.start_send(to, buffer, Notify::Caller, timeout.is_some())?;
        // Whichever of a crowd ran beside the peer would get credit after credit for a time slice.
        if timeout != Some(Duration::ZERO) && self.engine.is_in_crowd(to.peer()) {
            self.yield_core();
        }
        self.await_borrowed(request, &mut Watch::new(timeout)).map(drop)
    }

    /// Starts sending `payload`, which comes back as [`Buffer::Sent`].
    ///
    /// The loss of the peer shows in the completion, not here.
    #[inline]
    pub fn start_send(&mut self, to: impl Into<To>, payload: Bytes) -> Result<Request> {
        let to = to.into();
        self.engine.requests().admit_send()?;
        if self.engine.try_eager(to, Span::from(&payload[..]), true) {
            return Ok(self.engine.sent(to, Descriptor::default(), Buffer::Sent(payload)));
        }
        // SAFETY: the request owns the bytes, which do not move, for as long as the descriptor.
        let buffer = (unsafe { Descriptor::whole(payload[..].into()) }, Buffer::Sent(payload));
        self.engine.start_send(to, buffer, Notify::Queue, false)
    }

    /// Starts sending the bytes of `payload`, one piece after another. `None` means that the send
    /// is complete already, and no completion follows.
    ///
    /// # Safety
    /// The memory must stay readable and unchanged until the request has completed or the endpoint
    /// has [closed](Self::close). The list of pieces itself is copied.
    #[inline(always)]
    pub unsafe fn send_raw(
        &mut self,
        to: impl Into<To>,
        payload: &[Segment],
    ) -> Result<Option<Request>> {
        let to = to.into();
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let &[only] = payload else {
                return self.send_described(spill(to), Descriptor::pieces(payload)?);
            };
            if self.engine.try_eager(to, Span::new(only.ptr, only.len), true) {
                return Ok(None);
            }
            self.queue_send(spill(to), Descriptor::whole(only)).map(Some)
        }
    }

    /// As [`send_raw`](Self::send_raw), for any kind of buffer. One with callbacks always gets a
    /// request.
    #[inline(never)]
    pub fn send_described(
        &mut self,
        to: impl Into<To>,
        payload: Descriptor,
    ) -> Result<Option<Request>> {
        let to = to.into();
        self.engine.requests().admit_send()?;
        let is_short = payload.len() <= limits::TRY_SEND || !payload.is_packed();
        if is_short
            && payload.is_ready(0, payload.len())
            && self.engine.try_eager(to, &payload, true)
        {
            return Ok(payload.is_packed().then(|| self.engine.sent(to, payload, Buffer::None)));
        }
        self.queue_send(to, payload).map(Some)
    }

    #[inline(never)]
    fn queue_send(&mut self, to: To, payload: Descriptor) -> Result<Request> {
        self.engine.start_send(to, (payload, Buffer::None), Notify::Queue, false)
    }
}
