//! vbufs: the fixed-size buffers that frames land in and that held messages are kept in.
#![allow(unsafe_code)]

mod lent;
mod pool;

use std::{
    alloc::{self, Layout},
    ptr::NonNull,
    slice,
};

pub use lent::{Lent, Loans};
pub use pool::{Arena, Class, Pool};

use crate::memory::{Segment, Span, SpanMut};

/// A buffer with one owner: the pool, a rail that it is posted to, or a message.
#[derive(Debug)]
pub struct Vbuf {
    start: NonNull<u8>,
    capacity: u32,
    place: u32,
}

/// The `place` of a vbuf that owns a heap block.
const HEAP: u32 = u32::MAX;

// SAFETY: a vbuf is the only handle to its memory in this process.
unsafe impl Send for Vbuf {}
// SAFETY: a shared reference allows only reading.
unsafe impl Sync for Vbuf {}

impl Vbuf {
    /// A vbuf over a rail's memory. `place` is for the [`Arena`] to find it by.
    ///
    /// # Safety
    /// The memory must stay valid, and be used by no other vbuf, while this one is in use.
    /// `place` must not be `u32::MAX`.
    pub unsafe fn in_arena(start: NonNull<u8>, capacity: u32, place: u32) -> Self {
        Self { start, capacity, place }
    }

    fn on_heap(class: Class) -> Option<Self> {
        // SAFETY: no class is empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(class.bytes())) })?;
        Some(Self { start, capacity: class.bytes() as u32, place: HEAP })
    }

    fn layout(capacity: usize) -> Layout {
        // SAFETY: 16 is a power of two, and a capacity fits in 32 bits.
        unsafe { Layout::from_size_align_unchecked(capacity, 16) }
    }

    /// What its arena knows it by.
    #[inline]
    pub fn place(&self) -> u32 {
        self.place
    }

    /// Its size in bytes.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Its address and size, for a device or a system call to write to.
    #[inline]
    pub fn segment(&self) -> Segment {
        Segment { ptr: self.start.as_ptr(), len: self.capacity() }
    }

    /// Its bytes.
    #[inline]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: the memory is valid while the vbuf is in use.
        unsafe { Span::new(self.start.as_ptr(), self.capacity()) }
    }

    /// Its bytes, to write.
    #[inline]
    pub fn span_mut(&mut self) -> SpanMut<'_> {
        // SAFETY: as in `span`, and the borrow is exclusive.
        unsafe { SpanMut::new(self.start.as_ptr(), self.capacity()) }
    }

    /// Its bytes as a slice. Empty for a vbuf in an arena, which a peer may be able to write.
    fn private(&self) -> &[u8] {
        let len = if self.place == HEAP { self.capacity() } else { 0 };
        // SAFETY: a heap block is initialised and ours alone.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), len) }
    }

    /// As [`private`](Self::private), to write.
    fn private_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `private`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.private().len()) }
    }
}

impl Drop for Vbuf {
    #[inline]
    fn drop(&mut self) {
        if self.place == HEAP {
            // SAFETY: `on_heap` allocated the block with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), Self::layout(self.capacity())) };
        }
    }
}
