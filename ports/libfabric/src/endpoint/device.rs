//! `FI_HMEM`: buffers on a GPU. An endpoint with that capability asks the driver about each buffer, so
//! the application need register none.

use prepost::{Descriptor, Filter, Request, Segment, cuda};

use super::State;
use crate::errno::{Errno, Result};

impl State {
    #[inline]
    pub(super) fn is_on_device(&self, buffer: &[Segment]) -> bool {
        let is_on_device = |it: &Segment| it.len > 0 && cuda::classify(it.ptr).is_for_device();
        self.hmem != 0 && buffer.iter().any(is_on_device)
    }

    /// # Safety
    /// As for [`Descriptor::pieces`].
    pub(super) unsafe fn describe(&self, buffer: &[Segment]) -> prepost::Result<Descriptor> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_on_device(buffer) {
                return cuda::describe(buffer.iter().map(|&piece| piece.into()));
            }
            Descriptor::pieces(buffer)
        }
    }

    /// # Safety
    /// As for [`Descriptor::pieces`].
    pub(super) unsafe fn post(
        &mut self,
        filter: Filter,
        buffer: &[Segment],
    ) -> prepost::Result<Request> {
        // SAFETY: the caller's promise.
        let room = unsafe { self.describe(buffer) }?;
        self.engine.recv_described(filter, room)
    }

    /// For what only the CPU can do.
    pub(super) fn require_host(&self, buffer: &[Segment], what: &str) -> Result<()> {
        Errno::NO_OPERATION.unless(!self.is_on_device(buffer)).inspect_err(|_| {
            tracing::warn!("{what} must be in the host's memory, not in a GPU's");
        })
    }

    /// A copy of a short payload, wherever that is.
    ///
    /// # Safety
    /// The payload is valid.
    pub(super) unsafe fn gather(&self, payload: &[Segment]) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        for &piece in payload {
            // SAFETY: the caller's promise.
            unsafe {
                if self.is_on_device(&[piece]) {
                    copy.extend(cuda::read(piece)?);
                } else {
                    copy.extend_from_slice(crate::c::array(piece.ptr, piece.len));
                }
            }
        }
        Ok(copy)
    }
}
