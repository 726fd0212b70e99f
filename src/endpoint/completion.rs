//! Open requests: giving them a context, cancelling them, and taking their results.

use std::time::Duration;

use super::Endpoint;
use crate::{Completion, Context, Envelope, Error, Request, Result, rail::RailSet};

impl<R: RailSet> Endpoint<R> {
    /// Has the completion of `request` carry `context`, so that the caller needs no table of its
    /// own. No completion is handed out before the call that starts its request has returned.
    #[inline(always)]
    pub fn set_context(&mut self, request: Request, context: Context) -> Result<()> {
        self.engine.requests().set_context(request, context)
    }

    /// An open request whose context is `wanted`, for a caller that has not kept its name. The
    /// search begins where the last one ended.
    pub fn find_request(&mut self, wanted: impl FnMut(&Context) -> bool) -> Option<Request> {
        self.engine.requests().find(wanted)
    }

    /// Tries to stop a send or a receive that has not matched. That takes constant time, on
    /// average, however many requests are open.
    ///
    /// The request completes either way: with [`Error::Cancelled`] if nothing was or will be
    /// received, and otherwise as usual. For a send, the answer may need the peer to poll.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        self.engine.cancel(request)
    }

    /// The oldest completion that has not been taken. It does not poll.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        let request = self.engine.requests().pop()?;
        Some(self.engine.requests().collect(request))
    }

    /// Whether [`next_completion`](Self::next_completion) has one.
    #[inline(always)]
    pub fn has_completion(&mut self) -> bool {
        self.engine.requests().any_queued()
    }

    /// A cheaper [`next_completion`](Self::next_completion), for a port's usual case: the oldest
    /// is a [`recv_raw`](Self::recv_raw) that a short message has filled, and its context is `wanted`.
    /// Any other is left where it is.
    #[inline(always)]
    pub fn next_received(
        &mut self,
        wanted: impl FnOnce(&Context) -> bool,
    ) -> Option<(Context, Envelope)> {
        self.engine.requests().pop_bare(wanted)
    }

    /// The completion of `request`, if it has finished. It does not poll.
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Result<Option<Completion>> {
        if !self.engine.requests().unqueue(request)? {
            return Ok(None);
        }
        Ok(Some(self.engine.requests().collect(request)))
    }

    /// Waits for the completion of `request`. After [`Error::TimedOut`] the request is still open.
    #[inline(always)]
    pub fn wait(&mut self, request: Request, timeout: Option<Duration>) -> Result<Completion> {
        if !self.engine.requests().unqueue(request)? {
            self.await_one(request, timeout)?;
        }
        Ok(self.engine.requests().collect(request))
    }

    #[inline(never)]
    fn await_one(&mut self, request: Request, timeout: Option<Duration>) -> Result<()> {
        self.watch_ring();
        self.block_until(timeout, |engine| !engine.requests().is_incomplete(request));
        self.engine.requests().unqueue(request)?.then_some(()).ok_or(Error::TimedOut)
    }

    /// Waits for the oldest completion that has not been taken.
    #[inline(always)]
    pub fn wait_any(&mut self, timeout: Option<Duration>) -> Result<Completion> {
        match self.engine.requests().pop().or_else(|| self.await_any(timeout)) {
            Some(request) => Ok(self.engine.requests().collect(request)),
            None => Err(Error::TimedOut),
        }
    }

    #[inline(never)]
    fn await_any(&mut self, timeout: Option<Duration>) -> Option<Request> {
        self.watch_ring();
        self.block_until(timeout, |engine| engine.requests().any_queued());
        self.engine.requests().pop()
    }
}
