//! Waiting for a request whose buffer is borrowed, and getting the buffer back however the call ends.

use std::time::Duration;

use scopeguard::ScopeGuard;

use super::{Endpoint, waiting::Watch};
use crate::{Completion, Envelope, Error, Request, Result, rail::RailSet};

/// How often to look for something that comes with no event.
pub(super) const RECHECK: Duration = Duration::from_millis(1);

impl<R: RailSet> Endpoint<R> {
    /// Once this has returned or unwound, nothing uses the request's buffer. A request with a
    /// deadline must have been opened as borrowed or revocable. Gives a receive's envelope.
    #[inline(always)]
    pub(super) fn await_borrowed(
        &mut self,
        request: Request,
        watch: &mut Watch,
    ) -> Result<Option<Envelope>> {
        let timed = watch.has_deadline();
        let mut this = scopeguard::guard(self, |this| this.unwind(request, timed));
        let complete = this.block_within(watch, |engine| !engine.requests().is_incomplete(request));
        let engine = &mut ScopeGuard::into_inner(this).engine;
        if !complete {
            // A send whose message has left has succeeded.
            return if engine.give_up(request) { Err(Error::TimedOut) } else { Ok(None) };
        }
        let Completion { result, envelope, .. } = engine.requests().collect(request);
        result.map(|()| envelope)
    }

    /// A panic leaves the call.
    #[cold]
    fn unwind(&mut self, request: Request, timed: bool) {
        if timed && self.engine.requests().is_incomplete(request) {
            self.engine.give_up(request);
            return;
        }
        self.engine.break_off(request);
        while self.engine.requests().is_incomplete(request) {
            self.linger();
        }
        self.engine.requests().free(request.id());
    }

    /// Waits a moment for the links that could not be closed yet.
    pub(super) fn linger(&mut self) {
        self.engine.rails_mut().sleep(RECHECK);
        self.engine.tick(self.engine.rails().now());
    }
}
