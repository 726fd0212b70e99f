//! Taking the results of requests.
#![allow(unsafe_code)]

use std::time::Duration;

use super::Endpoint;
use crate::{
    Buffer, Envelope, Error, Request, Result,
    protocol::{
        receive::{Recv, Role},
        request::{Entry, Fate, Work},
    },
    rail::RailSet,
};

pub(super) const UNKNOWN: Error =
    Error::Invalid("the request is not from this endpoint, or its completion has been taken");

/// The end of a request.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The request, whose name now means nothing.
    pub request: Request,
    /// How it went.
    pub result: Result<()>,
    /// The message that a receive matched, even if it then failed.
    pub envelope: Option<Envelope>,
    /// The buffer that the request owned.
    pub buffer: Buffer,
    /// For a message taken by [`Endpoint::recv_many_raw`]: that request, and the offset of the
    /// message in its buffer.
    pub part_of: Option<(Request, usize)>,
}

impl Completion {
    #[inline(always)]
    fn received(request: Request, envelope: Envelope) -> Self {
        let (envelope, buffer) = (Some(envelope), Buffer::None);
        Self { request, result: Ok(()), envelope, buffer, part_of: None }
    }

    fn new(request: Request, entry: &mut Entry) -> Self {
        let Entry { memory, buffer, error, work, .. } = entry;
        let mut buffer = match buffer {
            Buffer::None => Buffer::None,
            owned => std::mem::take(owned),
        };
        let fetched = if matches!(work, Work::OneSided) { memory.len() as u64 } else { 0 };
        let (envelope, part_of) = match *work {
            Work::Recv(Recv { envelope, role: Role::PartOf(parent, at), .. }) => {
                (envelope, Some((parent, at)))
            }
            Work::Recv(Recv { envelope, .. }) => (envelope, None),
            _ => (None, None),
        };
        let (sent, capacity) =
            (envelope.map_or(fetched, |envelope| envelope.len), memory.len() as u64);
        if let (Buffer::Filled(bytes), None) = (&mut buffer, &error) {
            // SAFETY: the receive's memory was the buffer's capacity, and this much has arrived.
            unsafe { bytes.set_len(sent.min(capacity) as usize) };
        }
        let result = match error.take() {
            Some(error) => Err(*error),
            None if sent > capacity => Err(Error::Truncated { sent, capacity }),
            None => Ok(()),
        };
        Self { request, result, envelope, buffer, part_of }
    }
}

impl<R: RailSet> Endpoint<R> {
    /// The oldest completion that has not been taken. It does not poll.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        if let Some((request, envelope)) = self.next_received() {
            return Some(Completion::received(request, envelope));
        }
        let request = self.engine.core.requests.pop_finished()?;
        self.collect(request, Some)
    }

    /// For the provider: whether [`next_completion`](Self::next_completion) has one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_completions(&self) -> bool {
        self.engine.core.requests.any_finished()
    }

    /// For the provider: the oldest completion, if it is that of a plain receive that went well
    /// and is quick to take.
    #[doc(hidden)]
    #[inline(always)]
    pub fn next_received(&mut self) -> Option<(Request, Envelope)> {
        self.engine.core.requests.pop_received()
    }

    /// The completion of `request`, if it has finished. It does not poll.
    #[inline]
    pub fn take(&mut self, request: Request) -> Result<Option<Completion>> {
        self.engine.core.disband_lineup();
        let requests = &mut self.engine.core.requests;
        let entry = requests.get(request).filter(|entry| entry.fate == Fate::Report);
        let Some(entry) = entry else { return Err(UNKNOWN) };
        if !entry.finished {
            return Ok(None);
        }
        requests.unqueue(request);
        self.collect(request, |completion| Ok(Some(completion)))
    }

    /// Waits for the completion of `request`. After [`Error::TimedOut`] the request is still open.
    #[inline]
    pub fn wait(&mut self, request: Request, timeout: Option<Duration>) -> Result<Completion> {
        self.engine.core.disband_lineup();
        self.wait_until_finished(request, timeout);
        self.take(request)?.ok_or(Error::TimedOut)
    }

    /// Waits for the oldest completion that has not been taken.
    #[inline(always)]
    pub fn wait_any(&mut self, timeout: Option<Duration>) -> Result<Completion> {
        if !self.engine.core.requests.any_finished() {
            self.await_any(timeout);
        }
        if let Some((request, envelope)) = self.next_received() {
            return Ok(Completion::received(request, envelope));
        }
        match self.engine.core.requests.pop_finished() {
            Some(request) => self.collect(request, Ok),
            None => Err(Error::TimedOut),
        }
    }

    #[inline(never)]
    fn await_any(&mut self, timeout: Option<Duration>) {
        if !self.watch_lineup() {
            self.block_until(timeout, |engine| engine.core.requests.any_finished());
        }
    }

    /// Returns false if the deadline came first.
    #[inline(always)]
    pub(super) fn wait_until_finished(
        &mut self,
        request: Request,
        timeout: Option<Duration>,
    ) -> bool {
        self.block_until(timeout, |engine| engine.core.requests.unfinished(request).is_none())
    }

    /// Frees a finished request that is not in the completion queue.
    ///
    /// Each branch builds the caller's value itself, since a completion is costly to move.
    #[inline(always)]
    fn collect<T>(&mut self, request: Request, wrap: impl FnOnce(Completion) -> T) -> T {
        match self.engine.core.requests.free_if_received(request.id()) {
            None => wrap(self.collect_any(request)),
            Some(envelope) => wrap(Completion::received(request, envelope)),
        }
    }

    #[inline(never)]
    pub(super) fn collect_any(&mut self, request: Request) -> Completion {
        let requests = &mut self.engine.core.requests;
        let completion = Completion::new(request, &mut requests[request.id()]);
        requests.free(request.id());
        completion
    }
}
