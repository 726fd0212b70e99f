//! One request's device buffer: a pipeline through pinned fragments, or one copy from a peer's.

use std::{collections::VecDeque, ops::Range, sync::Arc, task::Poll};

use super::{
    device::{Event, Lane, Memory},
    ipc::{self, Detour, Handle, Imports, Loan, Mapping},
    layout::{Layout, Rows},
    pinned::{Fragment, LONGEST},
};
use crate::{
    Descriptor, Error, Packing, Result, Segment,
    memory::{Span, SpanMut},
};

/// The fragments that one request has on the move.
const DEPTH: usize = 3;
/// The first is short, since nothing overlaps with it.
const FIRST: usize = 64 << 10;

/// A buffer in device, managed or pinned memory, for
/// [`send_described`](crate::Endpoint::send_described) and its kin: the bytes of all `rows` in turn.
///
/// It fails if there is no driver, or if some rows do not lie within an allocation of CUDA's.
///
/// # Safety
/// As for [`Descriptor::pieces`]. No kernel may be using the memory meanwhile either.
pub unsafe fn describe(rows: impl IntoIterator<Item = Rows>) -> Result<Descriptor> {
    let Some(layout) = Layout::new(rows)? else { return Ok(Descriptor::default()) };
    if let (Memory::Pinned, Some(Rows { start, len, count: 1, .. })) =
        (layout.allocation.memory, layout.only())
    {
        let ptr = std::ptr::with_exposed_provenance_mut(start);
        // SAFETY: the caller's promise, and it is the host's memory.
        return unsafe { Descriptor::pieces(&[Segment { ptr, len }]) };
    }
    let (moving, filling, import, loan, failure) = Default::default();
    Ok(Descriptor::packed(layout.len, Transfer { layout, moving, filling, import, loan, failure }))
}

/// A range of the buffer on its way to or from a fragment.
struct Moving {
    // First, so that the copy has ended before the fragment goes back.
    event: Event,
    range: Range<usize>,
    fragment: Fragment,
}

pub struct Transfer {
    layout: Layout,
    moving: VecDeque<Moving>,
    /// What has arrived and has yet to start for the device.
    filling: Option<(Range<usize>, Fragment)>,
    import: Option<(Event, Option<Arc<Mapping>>)>,
    loan: Option<Loan>,
    failure: Option<Error>,
}

impl Transfer {
    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }

    fn start(&self, range: Range<usize>, flat: usize, inwards: bool) -> Result<Event> {
        let lane = if inwards { Lane::ToDevice } else { Lane::ToHost };
        // SAFETY: the promise to `describe` covers the buffer, and each caller keeps `flat` for as long
        // as the event.
        let copy = |stream| unsafe { self.layout.copy((range, flat), inwards, stream) };
        self.layout.device.start(lane, copy)
    }

    fn start_fragment(&mut self, range: Range<usize>, fragment: Fragment, inwards: bool) {
        let event = self.note(self.start(range.clone(), fragment.address, inwards));
        self.moving.extend(event.map(|event| Moving { event, range, fragment }));
    }

    /// For when other requests have all the fragments. So none ever waits for another's peer.
    fn copy_now(&mut self, offset: usize, frame: Segment, inwards: bool) {
        let started =
            self.start(offset..offset + frame.len, frame.ptr.expose_provenance(), inwards);
        self.note(started.and_then(|mut event| event.wait()));
    }

    /// Whether the copy for the `at`th fragment is over, or has failed.
    fn is_over(&mut self, at: usize) -> bool {
        let polled = self.moving[at].event.poll();
        self.note(polled).unwrap_or(true)
    }

    fn flush(&mut self) {
        if let Some((range, fragment)) = self.filling.take() {
            self.start_fragment(range, fragment, true);
        }
        while !self.moving.is_empty() && self.is_over(0) {
            self.moving.pop_front();
        }
    }

    /// Whether another process could copy from it.
    pub fn is_exportable(&self) -> bool {
        self.layout.allocation.is_exportable && self.layout.only().is_some()
    }

    /// What lets an endpoint of `process` copy from it.
    pub fn export(&mut self, process: u64) -> Result<Handle, Detour> {
        if process != ipc::process() {
            return Handle::export(&self.layout);
        }
        let (handle, loan) = Handle::lend(&self.layout);
        self.loan = Some(loan);
        Ok(handle)
    }

    /// Starts filling its first `len` bytes from a peer's buffer.
    pub fn import(
        &mut self,
        from: &Handle,
        len: usize,
        imports: &mut Imports,
    ) -> Result<(), Detour> {
        let ours = &self.layout;
        let start = |theirs: &Layout| {
            if theirs.len < len || !ours.fits(theirs) {
                return Err(Error::Invalid("the two buffers have blocks of different lengths"));
            }
            // SAFETY: the promise to `describe` covers ours, and theirs is kept with the event.
            ours.device.start(Lane::Across, |stream| unsafe { ours.copy_from(theirs, len, stream) })
        };
        self.import = Some(from.reach(ours, imports, start)?);
        Ok(())
    }

    /// Whether that copy has ended, and how. After a failure the bytes can still come in frames.
    pub fn poll_import(&mut self) -> Poll<Result<()>> {
        match self.import.as_mut().map_or(Ok(true), |(event, _)| event.poll()) {
            Ok(false) => Poll::Pending,
            over => {
                self.import = None;
                Poll::Ready(over.map(drop))
            }
        }
    }
}

impl Packing for Transfer {
    fn prepare(&mut self, range: Range<usize>) -> bool {
        if !self.moving.front().is_some_and(|it| it.range.contains(&range.start)) {
            self.moving.clear();
        }
        let mut next = self.moving.back().map_or(range.start, |it| it.range.end);
        while self.moving.len() < DEPTH && next < self.layout.len && self.failure.is_none() {
            let len = (self.layout.len - next).min(next.clamp(FIRST, LONGEST));
            let Some(fragment) = Fragment::take(self.layout.device, len) else { break };
            self.start_fragment(next..next + len, fragment, false);
            next += len;
        }
        let needed = self.moving.iter().take_while(|it| it.range.start < range.end).count();
        (0..needed).all(|at| self.is_over(at))
    }

    unsafe fn pack(&mut self, mut offset: usize, frame: Segment) {
        // SAFETY: the caller's promise.
        let mut frame = unsafe { SpanMut::new(frame.ptr, frame.len) };
        while !frame.is_empty()
            && let Some(Moving { event, range, fragment }) = self.moving.front_mut()
            && range.contains(&offset)
        {
            let (waited, end) = (event.wait(), range.end);
            // SAFETY: the fragment holds its range, and the copy to it has ended.
            let bytes = unsafe { Span::new(fragment.at(offset - range.start), end - offset) };
            offset += frame.copy_from(bytes);
            self.note(waited);
            if offset == end {
                self.moving.pop_front();
            }
        }
        if !frame.is_empty() {
            self.copy_now(offset, frame.segment(), false);
        }
    }

    fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    unsafe fn unpack(&mut self, mut offset: usize, frame: Segment) {
        // SAFETY: the caller's promise.
        let mut frame = unsafe { Span::new(frame.ptr, frame.len) };
        while !frame.is_empty() && self.failure.is_none() {
            if self.filling.as_ref().is_none_or(|(range, _)| range.end != offset) {
                self.flush();
                // A device that is slower than the wire must not take the other requests' fragments.
                if self.moving.len() >= DEPTH {
                    let waited = self.moving.pop_front().map_or(Ok(()), |mut it| it.event.wait());
                    self.note(waited);
                }
                let fragment = Fragment::take(self.layout.device, self.layout.len - offset);
                self.filling = fragment.map(|fragment| (offset..offset, fragment));
            }
            let Some((range, fragment)) = &mut self.filling else {
                return self.copy_now(offset, frame.segment(), true);
            };
            // SAFETY: that is the rest of the fragment, which no copy has yet.
            let mut room = unsafe {
                SpanMut::new(fragment.at(range.len()), fragment.capacity() - range.len())
            };
            let taken = room.copy_from(frame);
            (range.end, offset, frame) = (offset + taken, offset + taken, frame.skip(taken));
            if room.is_empty() || offset == self.layout.len {
                self.flush();
            }
        }
    }

    fn finish(&mut self) -> Poll<Result<()>> {
        self.flush();
        self.loan = None;
        if !self.moving.is_empty() || self.poll_import().is_pending() {
            return Poll::Pending;
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }
}
