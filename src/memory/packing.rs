//! Buffers that only the caller's callbacks can reach.
#![allow(unsafe_code)]

use std::{
    any::Any,
    cell::{Cell, RefCell, RefMut},
    ops::Range,
    task::Poll,
};

use super::{Segment, Span, SpanMut};
use crate::{Error, Result, callbacks};

/// Copies between a message's frames and a buffer that the engine cannot address, such as an MPI
/// datatype or a device's memory. Pass one to [`Descriptor::packed`](crate::Descriptor::packed).
///
/// The methods run inside the endpoint's calls, so they must not block. Offsets mostly rise, but a
/// range is asked for again if its link breaks. The value is dropped when the completion is taken.
///
/// If a method panics, its request fails. If that is [`pack`](Self::pack), the peer is lost too,
/// since a frame has been promised to it.
pub trait Packing: Send + Any {
    /// For a send: whether `range` can be packed now. If not, the engine asks again at each poll,
    /// so this is where to start bringing the bytes to the host.
    fn prepare(&mut self, _range: Range<usize>) -> bool {
        true
    }

    /// For a send: fills `frame` with the bytes from `offset` on.
    ///
    /// # Safety
    /// `frame` is writable during the call. A peer may have it mapped, so make no reference to it.
    unsafe fn pack(&mut self, offset: usize, frame: Segment);

    /// Asked after each [`pack`](Self::pack). If that could not fill its frame, the peer is lost as
    /// after a panic, and receives nothing of the message. [`finish`](Self::finish) gives the cause.
    fn has_failed(&self) -> bool {
        false
    }

    /// For a receive: takes the bytes of `frame`, which belong at `offset`. The frame is used again
    /// at once, so a copy that finishes later must start from memory of the callee's own.
    ///
    /// # Safety
    /// `frame` is readable during the call. A peer may have it mapped, so make no reference to it.
    unsafe fn unpack(&mut self, offset: usize, frame: Segment);

    /// Asked at each poll once no more is to be packed or unpacked. The request completes only
    /// when this is ready, and fails if this does.
    fn finish(&mut self) -> Poll<Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// The callbacks, and whether one has panicked.
pub(super) struct Packed<P: ?Sized = dyn Packing> {
    panicked: Cell<bool>,
    packing: RefCell<P>,
}

impl Packed {
    pub fn new(packing: impl Packing + 'static) -> Box<Self> {
        Box::new(Packed { panicked: Cell::new(false), packing: RefCell::new(packing) })
    }

    /// After one panic, nothing more is called.
    fn call<T>(&self, callback: impl FnOnce(&mut dyn Packing) -> T) -> Option<T> {
        let mut result = None;
        if !self.panicked.get() {
            callbacks::shield(|| result = Some(callback(&mut *self.packing.borrow_mut())));
        }
        self.panicked.set(result.is_none());
        result
    }

    pub fn downcast<P: Packing>(&self) -> Option<RefMut<'_, P>> {
        RefMut::filter_map(self.packing.borrow_mut(), |it| (it as &mut dyn Any).downcast_mut()).ok()
    }

    pub fn prepare(&self, range: Range<usize>) -> bool {
        range.is_empty() || self.call(|packing| packing.prepare(range)).unwrap_or(true)
    }

    pub fn pack(&self, offset: usize, frame: SpanMut<'_>) -> bool {
        let pack = |it: &mut dyn Packing| {
            // SAFETY: the span is writable, and outlives the call.
            unsafe { it.pack(offset, frame.segment()) };
            !it.has_failed()
        };
        frame.is_empty() || self.call(pack) == Some(true)
    }

    pub fn unpack(&self, offset: usize, frame: Span<'_>) -> usize {
        if !frame.is_empty() {
            // SAFETY: the span is readable, and outlives the call.
            self.call(|packing| unsafe { packing.unpack(offset, frame.segment()) });
        }
        frame.len()
    }

    /// The error is boxed so that the usual answer stays in registers.
    pub fn finish(&self) -> Poll<Result<(), Box<Error>>> {
        let panicked = || Error::Invalid("a callback of the buffer has panicked").into();
        self.call(|packing| match packing.finish() {
            Poll::Pending => Poll::Pending,
            Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
            Poll::Ready(Err(error)) => Poll::Ready(Err(error.into())),
        })
        .unwrap_or_else(|| Poll::Ready(Err(panicked())))
    }
}
