//! Receives: plain, into a multi-receive buffer, and by peek, claim and discard.

use std::ptr;

use prepost::{Filter, Segment};

use super::{State, operation::Operation, stranded::has_left};
use crate::{
    errno::{Errno, Result},
    queue::{Entry, Failure},
    sys::*,
};

const PROBING: u64 = FI_PEEK | FI_CLAIM | FI_DISCARD;
const PLAIN: u64 = FI_COMPLETION | FI_MORE;

/// The messages that a receive takes.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: fi_addr_t,
    /// The tag, and the bits of it to ignore.
    pub tag: Option<(u64, u64)>,
}

impl Wanted {
    #[inline(always)]
    fn operation(self, buffer: &[Segment], context: Opaque, flags: u64) -> Operation {
        let kind = if self.tag.is_some() { FI_TAGGED } else { FI_MSG };
        let buffer = buffer.first().map_or(ptr::null_mut(), |first| first.ptr.cast());
        Operation { context, flags: FI_RECV | kind | (flags & FI_COMPLETION), buffer }
    }
}

impl State {
    #[inline(always)]
    fn filter(&self, wanted: Wanted) -> Result<Filter> {
        let tagged = |(tag, ignored): (u64, u64)| Filter::tag(tag).ignore(ignored);
        let filter = wanted.tag.map_or(Filter::untagged(), tagged);
        if wanted.from != NO_ADDRESS && self.directed {
            return Ok(filter.source(self.peer(wanted.from)?));
        }
        Errno::BAD_STATE.unless(self.enabled).map(|()| filter)
    }

    /// Receives with `flags`, or with the endpoint's own.
    ///
    /// # Safety
    /// The buffer stays valid, and is left alone, until the receive completes.
    #[inline(always)]
    pub(super) unsafe fn receive(
        &mut self,
        wanted: Wanted,
        buffer: &[Segment],
        context: Opaque,
        flags: Option<u64>,
    ) -> Result<()> {
        // Only untagged buffers take several messages.
        let defaults = if wanted.tag.is_some() { self.rx_flags & PLAIN } else { self.rx_flags };
        let flags = flags.unwrap_or(defaults);
        // SAFETY: the caller's promise.
        unsafe {
            if (flags | self.hmem) & !PLAIN == 0
                && let &[only] = buffer
            {
                let started = self.engine.recv_raw(self.filter(wanted)?, &[only]);
                return self.track(started, wanted.operation(buffer, context, flags));
            }
            self.receive_any(wanted, buffer, context, flags)
        }
    }

    /// # Safety
    /// As for [`Self::receive`].
    #[inline(never)]
    unsafe fn receive_any(
        &mut self,
        wanted: Wanted,
        buffer: &[Segment],
        context: Opaque,
        flags: u64,
    ) -> Result<()> {
        let operation = wanted.operation(buffer, context, flags);
        // SAFETY: the caller's promise.
        unsafe {
            match (flags & !PLAIN, wanted.tag) {
                (0, _) => {
                    let started = self.post(self.filter(wanted)?, buffer);
                    self.track(started, operation)
                }
                (FI_MULTI_RECV, None) => self.receive_many(wanted, buffer, operation),
                (flags, Some(_)) if flags & !PROBING == 0 => {
                    self.probe(wanted, buffer, operation, flags)
                }
                _ => Err(Errno::BAD_FLAGS),
            }
        }
    }

    /// # Safety
    /// As for [`Self::receive`].
    unsafe fn receive_many(
        &mut self,
        wanted: Wanted,
        buffer: &[Segment],
        operation: Operation,
    ) -> Result<()> {
        self.require_host(buffer, "a buffer for FI_MULTI_RECV")?;
        let &[buffer] = buffer else { return Err(Errno::INVALID) };
        // SAFETY: the caller's promise.
        let started =
            unsafe { self.engine.recv_many_raw(self.filter(wanted)?, buffer, self.min_free) };
        let flags = FI_MULTI_RECV | (operation.flags & FI_COMPLETION);
        self.track(started, Operation { flags, ..operation })
    }

    /// # Safety
    /// As for [`Self::receive`].
    unsafe fn probe(
        &mut self,
        wanted: Wanted,
        buffer: &[Segment],
        operation: Operation,
        flags: u64,
    ) -> Result<()> {
        // Nothing is received, so nothing is counted and no buffer is reported.
        let looked = Operation::new(operation.context, operation.flags | FI_PEEK);
        let found = match (flags & FI_PEEK != 0, flags & FI_CLAIM != 0, flags & FI_DISCARD != 0) {
            (true, false, false) => self.engine.probe(self.filter(wanted)?),
            (true, true, false) => self.engine.claim(self.filter(wanted)?).map(|claim| {
                self.claims.extend(claim.map(|claim| (operation.context, claim)));
                claim.map(|claim| claim.envelope())
            }),
            (true, false, true) => self.engine.claim(self.filter(wanted)?).and_then(|claim| {
                claim.map(|claim| self.engine.discard(claim).map(|()| claim.envelope())).transpose()
            }),
            (false, true, discard) => {
                let claim = self.claims.remove(&operation.context).ok_or(Errno::INVALID)?;
                if !discard {
                    // SAFETY: the caller's promise.
                    let started = unsafe { self.post(claim.into(), buffer) };
                    return self.track(started, operation);
                }
                self.engine.discard(claim).map(|()| Some(claim.envelope()))
            }
            _ => return Err(Errno::BAD_FLAGS),
        };
        match found {
            Ok(Some(envelope)) => self.reports.succeed(self.entry(looked, Some(&envelope))),
            Err(error) if flags & FI_PEEK == 0 || !has_left(&error) => {
                self.refuse(error, looked)?
            }
            nothing => {
                if let Err(error) = nothing {
                    self.stranded.note(error);
                }
                let failure = Failure { code: Errno::NO_MESSAGE, overflow: 0, text: None };
                self.reports.fail(Entry::new(looked.context, looked.flags), failure);
                // A blocking probe spins on this, and never finds its queue empty.
                if !self.progress() {
                    self.pause();
                }
            }
        }
        Ok(())
    }
}
