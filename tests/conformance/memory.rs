//! The kinds of memory that raw calls are given, each with guard bytes around every piece.
#![allow(unsafe_code)]

use std::{ptr, slice};

use prepost::Segment;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::common::{assert_pattern, pattern};

const UNTOUCHED: u8 = 0xa5;
/// Odd, so that pieces begin at every alignment.
const GUARD: usize = 61;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Heap,
    /// A shared mapping that ends at a forbidden page, so that reading too far shows as well.
    Mapped,
    /// Pieces of many lengths, empty ones among them.
    Scattered,
}

pub struct Memory {
    pub segments: Vec<Segment>,
    /// All that may be accessed: the segments and their guards.
    whole: Segment,
    _heap: Vec<u8>,
    mapping: Option<Segment>,
}

impl Memory {
    pub fn new(kind: Kind, len: usize) -> Self {
        if kind == Kind::Mapped {
            return Self::mapped(len);
        }
        let (mut pieces, mut rest) = (Vec::new(), len);
        if kind == Kind::Scattered {
            for wanted in [0, 1, 7, 0, 56, 3, 1999, 4096, len / 3, 0] {
                pieces.push(wanted.min(rest));
                rest -= wanted.min(rest);
            }
        }
        pieces.push(rest);
        let mut heap = vec![UNTOUCHED; len + (pieces.len() + 1) * GUARD];
        let whole = Segment::from(heap.as_mut_slice());
        // Later pieces lie at lower addresses, so nothing can get by on taking them for one.
        let mut end = whole.len;
        let segments = pieces.into_iter().map(|len| {
            end -= GUARD + len;
            Segment { ptr: whole.ptr.wrapping_add(end), len }
        });
        Self { segments: segments.collect(), whole, _heap: heap, mapping: None }
    }

    fn mapped(len: usize) -> Self {
        let page = rustix::param::page_size();
        let usable = (len + GUARD).next_multiple_of(page);
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and both later calls stay within the mapping.
        let start = unsafe {
            let start =
                mm::mmap_anonymous(ptr::null_mut(), usable + page, rights, MapFlags::SHARED);
            let start = start.unwrap();
            mm::mprotect(start.byte_add(usable), page, MprotectFlags::empty()).unwrap();
            start.cast::<u8>().write_bytes(UNTOUCHED, usable);
            start.cast::<u8>()
        };
        Self {
            segments: vec![Segment { ptr: start.wrapping_add(usable - len), len }],
            whole: Segment { ptr: start, len: usable },
            _heap: Vec::new(),
            mapping: Some(Segment { ptr: start, len: usable + page }),
        }
    }

    /// Memory that holds `len` bytes of the pattern `seed`.
    pub fn patterned(kind: Kind, seed: u64, len: usize) -> Self {
        let memory = Self::new(kind, len);
        let bytes = pattern(seed, len);
        let mut rest = bytes.as_slice();
        for segment in &memory.segments {
            let piece = rest.split_off(..segment.len).unwrap();
            // SAFETY: the segment lies in memory that we own and have not yet handed out.
            unsafe { segment.ptr.copy_from(piece.as_ptr(), piece.len()) };
        }
        memory
    }

    /// Fails unless the segments begin with `len` bytes of the pattern and all else is untouched.
    /// No request may still be using the memory.
    #[track_caller]
    pub fn assert_holds(self, seed: u64, len: usize) {
        // SAFETY: `whole` is ours, and no request uses it any more.
        let whole = unsafe { slice::from_raw_parts_mut(self.whole.ptr, self.whole.len) };
        let mut gathered = Vec::with_capacity(len);
        for segment in &self.segments {
            let at = segment.ptr.addr() - self.whole.ptr.addr();
            let written = &mut whole[at..][..segment.len.min(len - gathered.len())];
            gathered.extend_from_slice(written);
            written.fill(UNTOUCHED);
        }
        assert_eq!(gathered.len(), len);
        assert_pattern(seed, &gathered);
        assert!(*whole == vec![UNTOUCHED; whole.len()], "a byte outside the message was written");
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping {
            // SAFETY: we made the mapping, and nothing refers to it any more.
            unsafe { mm::munmap(mapping.ptr.cast(), mapping.len).unwrap() };
        }
    }
}
