//! The one facade through which the lock-free code reaches shared memory.
//!
//! `loom-tests/` compiles that code against a facade of the same shape over loom's atomics and
//! cells, so what loom checks is what ships.
#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    ptr::NonNull,
    sync::{Arc, atomic},
};

pub use std::sync::atomic::{AtomicU32, Ordering, fence};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::memory::Mapping;
pub use crate::memory::{Span, SpanMut};

/// Part of a mapping that other processes access too: atomic words and plain bytes.
///
/// Offsets come from our own layout, or have been checked against it; one that is out of range
/// is a bug here and panics.
#[derive(Clone, Debug)]
pub struct Shared {
    start: NonNull<u8>,
    len: usize,
    mapping: Arc<Mapping>,
}

// SAFETY: the memory is kept alive by `mapping`, and is accessed only by atomics and copies.
unsafe impl Send for Shared {}

impl Shared {
    /// All of `mapping`.
    pub fn new(mapping: Mapping) -> Self {
        Self { start: mapping.start(), len: mapping.size(), mapping: Arc::new(mapping) }
    }

    /// The `len` bytes at `at`, which is a multiple of 8.
    pub fn part(&self, at: usize, len: usize) -> Self {
        assert!(at.is_multiple_of(8));
        Self { start: self.pointer(at, len), len, mapping: self.mapping.clone() }
    }

    /// The first `len` bytes. Given a constant, the compiler can drop the checks of what follows.
    #[inline(always)]
    pub fn view(&self, len: usize) -> View<'_> {
        View { start: self.pointer(0, len), len, _shared: PhantomData }
    }

    #[inline(always)]
    fn whole(&self) -> View<'_> {
        View { start: self.start, len: self.len, _shared: PhantomData }
    }

    /// See [`View::word`].
    #[inline(always)]
    pub fn word(&self, at: usize) -> &AtomicU32 {
        self.whole().word(at)
    }

    /// See [`View::span`].
    #[inline(always)]
    pub fn span(&self, at: usize, len: usize) -> Span<'_> {
        self.whole().span(at, len)
    }

    /// See [`View::span_mut`].
    #[inline(always)]
    pub fn span_mut(&self, at: usize, len: usize) -> SpanMut<'_> {
        self.whole().span_mut(at, len)
    }

    /// The address of the `len` bytes at `at`.
    #[inline(always)]
    pub fn pointer(&self, at: usize, len: usize) -> NonNull<u8> {
        self.whole().pointer(at, len)
    }

    /// Maps the first `len` bytes, so that no later access waits for a page.
    pub fn populate(&self, len: usize) {
        let from = self.pointer(0, len).addr().get() - self.mapping.start().addr().get();
        self.mapping.populate(from..from + len);
    }

    /// Gives the whole pages among the `len` bytes at `at` back to the system.
    pub fn discard(&self, at: usize, len: usize) {
        let from = self.pointer(at, len).addr().get() - self.mapping.start().addr().get();
        // SAFETY: we own the mapping, and make references only to atomics in it.
        unsafe { self.mapping.discard(from..from + len) };
    }
}

/// A borrowed [`Shared`].
#[derive(Clone, Copy)]
pub struct View<'a> {
    start: NonNull<u8>,
    len: usize,
    _shared: PhantomData<&'a Shared>,
}

impl<'a> View<'a> {
    /// The atomic word at `at`, which is a multiple of 4.
    #[inline(always)]
    pub fn word(self, at: usize) -> &'a AtomicU32 {
        // SAFETY: the word is in range and aligned, since every part starts at a multiple of 8.
        unsafe { self.pointer(at & !3, 4).cast().as_ref() }
    }

    /// Plain bytes to read.
    #[inline(always)]
    pub fn span(self, at: usize, len: usize) -> Span<'a> {
        // SAFETY: the range is checked, and stays mapped for `'a`.
        unsafe { Span::new(self.pointer(at, len).as_ptr(), len) }
    }

    /// Plain bytes to write.
    #[inline(always)]
    pub fn span_mut(self, at: usize, len: usize) -> SpanMut<'a> {
        // SAFETY: as in `span`; only atomics are ever referenced in shared memory.
        unsafe { SpanMut::new(self.pointer(at, len).as_ptr(), len) }
    }

    #[inline(always)]
    fn pointer(self, at: usize, len: usize) -> NonNull<u8> {
        assert!(at.checked_add(len).is_some_and(|end| end <= self.len));
        // SAFETY: `at` is within the mapping.
        unsafe { self.start.add(at) }
    }

    /// Asks for the cache line at `at`, in order to read it soon.
    #[inline(always)]
    pub fn prepare_read(self, at: usize) {
        let line = self.start.as_ptr().wrapping_add(at);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault and changes no value.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }

    /// Asks for the cache line at `at`, in order to write it soon.
    #[inline(always)]
    pub fn prepare_write(self, at: usize) {
        let line = self.start.as_ptr().wrapping_add(at);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch cannot fault and changes no value.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags));
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// The frequent side of a full fence whose whole cost is paid by [`heavy_fence`].
#[inline(always)]
pub fn light_fence() {
    atomic::compiler_fence(Ordering::SeqCst);
}

/// The rare side: makes every running thread of every [enrolled](enrol) process execute a fence.
///
/// Where the kernel forbids it, a wake-up can be missed. That costs one sleep, and every sleep
/// has a time limit.
pub fn heavy_fence() {
    fence(Ordering::SeqCst);
    let _ = membarrier(MembarrierCommand::GlobalExpedited);
}

/// Lets other processes' heavy fences reach this one.
pub fn enrol() {
    let _ = membarrier(MembarrierCommand::RegisterGlobalExpedited);
}
