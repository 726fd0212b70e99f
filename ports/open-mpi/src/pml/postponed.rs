//! A receive that is started while nothing else is open, and is posted only once that matters.
//!
//! That is the first step of an exchange, and of most collectives. So the send that follows leaves
//! sooner, and a wait for this receive is the same as a blocking one.

use std::{ptr::NonNull, slice};

use prepost::{Endpoint, Envelope, Filter, Segment};

use super::{
    request::{Handle, Holder},
    route,
};
use crate::runtime::Runtime;

pub struct Postponed {
    request: Handle,
    filter: Filter,
    room: Segment,
}

impl Runtime {
    /// The endpoint, for whatever matches messages: a receive, a probe, a cancel or a poll.
    #[inline(always)]
    pub fn matching(&mut self) -> &mut Endpoint {
        if self.pml.postponed.is_some() {
            self.post_postponed();
        }
        &mut self.engine
    }

    /// # Safety
    /// The memory stays valid, and is left alone, until the request has completed. No other receive
    /// is postponed.
    #[inline(always)]
    pub(super) unsafe fn postpone(
        &mut self,
        filter: Filter,
        room: Segment,
        holder: Holder<'_>,
    ) -> Handle {
        let request = self.open_receive(holder);
        self.pml.postponed = Some(Postponed { request, filter, room });
        request
    }

    #[inline(never)]
    fn post_postponed(&mut self) {
        let Some(Postponed { request, filter, room }) = self.pml.postponed.take() else { return };
        // SAFETY: the promise that was made to `postpone`.
        match unsafe { self.engine.recv_raw(filter, &[room]) } {
            Ok(id) => self.attach(id, request),
            Err(error) => self.end_badly(request, None, error),
        }
    }

    /// Completes `request`, if it is postponed and its message comes by the shortest way.
    #[inline(always)]
    pub(super) fn receive_postponed(&mut self, request: Handle) {
        if let Some(it) = self.pml.postponed.as_ref().filter(|it| it.request.0 == request.0)
            // SAFETY: the promise that was made to `postpone`.
            && let Some(envelope) = unsafe { receive_direct(&mut self.engine, it.filter, it.room) }
        {
            self.pml.postponed = None;
            self.end(request, route::status(&envelope));
        }
    }
}

/// # Safety
/// The memory is valid.
#[inline(always)]
pub unsafe fn receive_direct(
    engine: &mut Endpoint,
    filter: Filter,
    Segment { ptr, len }: Segment,
) -> Option<Envelope> {
    let start = NonNull::new(ptr).unwrap_or(NonNull::dangling());
    // SAFETY: the caller's promise. Only an empty buffer can be null.
    engine.try_recv_direct(filter, unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) })
}
