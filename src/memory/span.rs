//! Bounds-checked byte ranges that are only ever copied from or to.
//!
//! A peer can rewrite shared memory at any moment, so a `&[u8]` over it would be unsound, and a
//! value checked in place could change before its use. A span hands out copies alone.
#![allow(unsafe_code)]

use std::{marker::PhantomData, ptr};

use super::Segment;
use crate::wire::{Sink, Source};

/// The shortest copy that can gain by going past the cache.
const STREAMED: usize = 256;

/// Bytes that may be read for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    ptr: *const u8,
    len: usize,
    _memory: PhantomData<&'a [u8]>,
}

/// Bytes that may be written for `'a`.
#[derive(Debug)]
pub struct SpanMut<'a> {
    ptr: *mut u8,
    len: usize,
    streaming: bool,
    _memory: PhantomData<&'a mut [u8]>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// `len` bytes at `ptr` must stay readable for `'a`.
    #[inline]
    pub unsafe fn new(ptr: *const u8, len: usize) -> Self {
        Self { ptr, len, _memory: PhantomData }
    }

    /// Frees the span from the borrow that it came from.
    ///
    /// # Safety
    /// The memory must stay readable for `'b`.
    #[inline]
    pub unsafe fn detach<'b>(self) -> Span<'b> {
        Span { ptr: self.ptr, len: self.len, _memory: PhantomData }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// What follows the first `count` bytes, if anything.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { ptr: self.ptr.wrapping_add(count), len: self.len - count, ..self }
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    pub fn first(self, count: usize) -> Self {
        Self { len: count.min(self.len), ..self }
    }

    /// Its address and length, for whoever copies without a reference.
    pub fn segment(self) -> Segment {
        Segment { ptr: self.ptr.cast_mut(), len: self.len }
    }

    /// A private copy.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        SpanMut::from(&mut bytes[..]).copy_from(self);
        bytes
    }
}

impl<'a> SpanMut<'a> {
    /// # Safety
    /// `len` bytes at `ptr` must stay writable for `'a`, with no Rust reference to them in use.
    #[inline]
    pub unsafe fn new(ptr: *mut u8, len: usize) -> Self {
        Self { ptr, len, streaming: false, _memory: PhantomData }
    }

    /// The same, with long copies going past the cache, or not.
    #[inline]
    pub fn streaming(self, streaming: bool) -> Self {
        Self { streaming, ..self }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What follows the first `count` bytes, if anything.
    #[inline]
    pub fn skip(self, count: usize) -> Self {
        let count = count.min(self.len);
        Self { ptr: self.ptr.wrapping_add(count), len: self.len - count, ..self }
    }

    /// The first `count` bytes, or all if there are fewer.
    #[inline]
    pub fn first(self, count: usize) -> Self {
        Self { len: count.min(self.len), ..self }
    }

    /// As [`Span::segment`].
    pub fn segment(&self) -> Segment {
        Segment { ptr: self.ptr, len: self.len }
    }

    /// The same bytes, to write for a while without moving this span on.
    #[inline]
    pub fn reborrow(&mut self) -> SpanMut<'_> {
        SpanMut { ..*self }
    }

    /// Copies as much of `from` as fits, moves on past it, and returns how much that was.
    #[inline(always)]
    pub fn copy_from(&mut self, from: Span<'_>) -> usize {
        let len = self.len.min(from.len);
        // SAFETY: both spans are valid for at least `len` bytes. One that streams is room in a
        // ring, which no payload overlaps.
        unsafe {
            if self.streaming && len >= STREAMED {
                super::stream::copy(from.ptr, self.ptr, len);
            } else {
                copy(from.ptr, self.ptr, len);
            }
        }
        self.ptr = self.ptr.wrapping_add(len);
        self.len -= len;
        len
    }
}

/// `ptr::copy`, without the call for the lengths where the call would be most of the cost.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies between one and two `T`s as two that may overlap.
    #[inline(always)]
    unsafe fn both_ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both `T`s lie within the `len` bytes that the caller vouches for.
        unsafe {
            let head = from.cast::<T>().read_unaligned();
            let tail = from.add(last).cast::<T>().read_unaligned();
            to.cast::<T>().write_unaligned(head);
            to.add(last).cast::<T>().write_unaligned(tail);
        }
    }
    use std::mem::MaybeUninit as Any;
    // SAFETY: the caller vouches for `len` bytes at both pointers.
    unsafe {
        match len {
            8..=16 => both_ends::<Any<u64>>(from, to, len),
            4..8 => both_ends::<Any<u32>>(from, to, len),
            0 => {}
            _ => ptr::copy(from, to, len),
        }
    }
}

impl<'a> From<&'a [u8]> for Span<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is readable for its lifetime.
        unsafe { Self::new(bytes.as_ptr(), bytes.len()) }
    }
}

impl<'a> From<&'a mut [u8]> for SpanMut<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the slice is writable, and borrowed exclusively, for its lifetime.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len()) }
    }
}

impl Source for Span<'_> {
    #[inline(always)]
    fn get<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        if at.checked_add(N)? > self.len {
            return None;
        }
        // SAFETY: the range was checked just above, and byte arrays need no alignment.
        let bytes = unsafe { self.ptr.add(at).cast::<[u8; N]>().read() };
        // The compiler may not move the read past this, so it cannot read a second time and get
        // a value other than the one that was checked.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Acquire);
        Some(bytes)
    }
}

impl Sink for SpanMut<'_> {
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        if N <= self.len {
            // SAFETY: there is room for `N` bytes, and byte arrays need no alignment.
            unsafe { self.ptr.cast::<[u8; N]>().write(bytes) };
            self.ptr = self.ptr.wrapping_add(N);
            self.len -= N;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_fills_exactly_what_fits_at_every_short_length() {
        let from: Vec<u8> = (1..=40).collect();
        for len in 0..=40 {
            let mut to = [0; 42];
            assert_eq!(SpanMut::from(&mut to[1..=len]).copy_from(from[..].into()), len);
            assert_eq!(to[1..=len], from[..len]);
            assert_eq!((to[0], to[len + 1]), (0, 0));
        }
    }
}
