//! Carrying out a peer's packets on our regions.

use super::{SHORT, Turn};
use crate::{
    Refusal,
    error::Fault,
    memory::{Span, SpanMut},
    region::Atomic,
    wire::Extent,
};

impl<R> Turn<'_, R> {
    pub(super) fn put(
        &mut self,
        op: u32,
        extent: Extent,
        at: u64,
        payload: Span<'_>,
    ) -> Result<(), Fault> {
        let last = is_last(extent, at, payload.len())?;
        if at == 0 || self.state.refused != Some(op) {
            let result = self.shared.one_sided.regions.write(extent, at, payload);
            if self.settle(op, last, result) && last {
                self.state.outbox.applied(op);
            }
        }
        Ok(())
    }

    /// A short get reads at once, which keeps its place in the order. A long one reads as it is sent.
    pub(super) fn get(&mut self, op: u32, extent: Extent) {
        if extent.len > SHORT as u64 {
            return self.state.outbox.stream(op, extent);
        }
        let bytes = &mut [0; SHORT][..extent.len as usize];
        let result = self.shared.one_sided.regions.read(extent, bytes.into());
        if self.settle(op, true, result) {
            self.state.outbox.hold(op, bytes);
        }
    }

    pub(super) fn atomic(
        &mut self,
        op: u32,
        extent: Extent,
        at: u64,
        code: [u8; 3],
        payload: Span<'_>,
    ) -> Result<(), Fault> {
        let malformed = || Fault::protocol("an atomic operation that makes no sense");
        let atomic = Atomic::from_bytes(code).ok_or_else(malformed)?;
        let copies = atomic.copies();
        if payload.len() > SHORT || !payload.len().is_multiple_of(copies * atomic.element.size()) {
            return Err(malformed());
        }
        let bytes = &mut [0; SHORT][..payload.len()];
        SpanMut::from(&mut *bytes).copy_from(payload);
        let (values, comparands) = bytes.split_at_mut(payload.len() / copies);
        let last = is_last(extent, at, values.len())?;
        if at == 0 || self.state.refused != Some(op) {
            let result =
                self.shared.one_sided.regions.apply(extent, at, atomic, values, comparands);
            match self.settle(op, last, result) {
                true if atomic.fetches => self.state.outbox.hold(op, values),
                true if last => self.state.outbox.applied(op),
                _ => {}
            }
        }
        Ok(())
    }

    /// Counts the outcome of one piece, answers a refusal, and says whether the piece was applied.
    fn settle(&mut self, op: u32, last: bool, result: Result<(), Refusal>) -> bool {
        let counters = &mut self.shared.counters.one_sided;
        self.state.refused = result.is_err().then_some(op);
        match result {
            Ok(()) => counters.served += u64::from(last),
            Err(reason) => {
                counters.refused += 1;
                self.state.outbox.refuse(op, reason);
            }
        }
        result.is_ok()
    }
}

/// Whether `len` bytes from the `at`th are the last of `extent`.
fn is_last(extent: Extent, at: u64, len: usize) -> Result<bool, Fault> {
    let end = at.checked_add(len as u64).filter(|&end| end <= extent.len);
    Ok(end.ok_or_else(|| Fault::protocol("a piece outside its operation"))? == extent.len)
}
