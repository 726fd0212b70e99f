//! Datatypes, and the buffers that they describe.

use std::cell::UnsafeCell;

use prepost::{Descriptor, Segment, cuda};

use super::{
    mpi,
    object::Object,
    walker::{Entry, Walker},
};

/// One element is one piece of memory.
pub(super) const CONTIGUOUS: u16 = 0x10;
/// So is any number of them.
pub(super) const NO_GAPS: u16 = 0x20;

/// `opal_datatype_t`, with which `ompi_datatype_t` begins.
#[repr(C)]
pub struct Datatype {
    pub object: Object,
    pub(super) flags: u16,
    id: u16,
    basic_types: u32,
    /// The bytes of data in one element.
    pub size: usize,
    pub true_lb: isize,
    pub true_ub: isize,
    pub lb: isize,
    pub ub: isize,
    between: [usize; 14],
    /// Its optimised description, which it has once it is committed.
    pub(super) entry_count: usize,
    pub(super) entries: *const Entry,
    rest: UnsafeCell<usize>,
}

impl Datatype {
    pub fn extent(&self) -> isize {
        self.ub - self.lb
    }

    pub fn has_no_gaps(&self) -> bool {
        self.flags & NO_GAPS != 0
    }
}

/// A buffer as the application gives it.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub base: *mut u8,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Buffer<'_> {
    /// The bytes of data in it.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count.wrapping_mul(self.datatype.size)
    }

    #[inline(always)]
    fn span(self) -> Segment {
        Segment { ptr: self.base.wrapping_offset(self.datatype.true_lb), len: self.len() }
    }

    /// As [`contiguous`](Self::contiguous), for the cases that one test can tell.
    #[inline(always)]
    pub fn plain(self) -> Option<Segment> {
        (self.datatype.flags & mpi().devices.plain_flag() != 0).then(|| self.span())
    }

    /// Its bytes, if they are one piece of the host's memory.
    pub fn contiguous(self) -> Option<Segment> {
        self.whole().filter(|bytes| bytes.len == 0 || !self.is_on_device())
    }

    /// Its bytes, if they are one piece, wherever that is.
    #[inline(always)]
    pub fn whole(self) -> Option<Segment> {
        let whole = if self.count == 1 { CONTIGUOUS | NO_GAPS } else { NO_GAPS };
        (self.datatype.flags & whole != 0 || self.len() == 0).then(|| self.span())
    }

    #[inline]
    pub fn is_on_device(self) -> bool {
        mpi().devices.holds(self.span().ptr)
    }

    /// Whether the engine can copy it. Open MPI copies for other accelerators.
    pub fn is_cudas(self) -> bool {
        mpi().devices.are_present() && cuda::classify(self.span().ptr).is_for_device()
    }

    /// The buffer as the engine takes it.
    ///
    /// # Safety
    /// The memory stays as [`Descriptor::pieces`] demands. Unless the buffer is
    /// [`contiguous`](Self::contiguous), the datatype outlives the descriptor too.
    #[inline(always)]
    pub unsafe fn describe(self) -> prepost::Result<Descriptor> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.contiguous() {
                Some(bytes) => Descriptor::pieces(&[bytes]),
                None if self.is_cudas() => match self.whole() {
                    Some(bytes) => cuda::describe([bytes.into()]),
                    None => cuda::describe(Walker::new(self).pieces().map(Into::into)),
                },
                None => Ok(Descriptor::packed(self.len(), Walker::new(self))),
            }
        }
    }
}
