//! One piece of a caller's buffer.
#![allow(unsafe_code)]

/// A pointer and a length: one piece of a possibly scattered buffer. Laid out like C's `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Segment {
    /// The first byte. It may be null if `len` is zero.
    pub ptr: *mut u8,
    /// The number of bytes.
    pub len: usize,
}

// SAFETY: a segment is only a description; whoever accesses the memory answers for that.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    pub(crate) const EMPTY: Self = Self { ptr: std::ptr::null_mut(), len: 0 };
}

impl From<&[u8]> for Segment {
    /// A segment that may only be read.
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        Self { ptr: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }
}

impl From<&mut [u8]> for Segment {
    #[inline]
    fn from(bytes: &mut [u8]) -> Self {
        Self { ptr: bytes.as_mut_ptr(), len: bytes.len() }
    }
}

impl Segment {
    pub(crate) fn addresses(self) -> std::ops::Range<usize> {
        self.ptr.addr()..self.ptr.addr().saturating_add(self.len)
    }
}
