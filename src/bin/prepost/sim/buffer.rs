//! Scattered buffers with guard bytes between their pieces, given to the engine in any of its ways.
#![allow(unsafe_code)]

use std::{cell::Cell, ops::Range, ptr, task::Poll};

use fastrand::Rng;
use prepost::{Descriptor, Packing, Segment};

thread_local! {
    /// Set when a callback has put the engine off, which then polls with nothing to show for it.
    pub static DELAYED: Cell<bool> = const { Cell::new(false) };
}

const GUARD: u8 = 0xEE;
const GAP: usize = 8;

pub struct Scattered {
    memory: Vec<u8>,
    pieces: Vec<Range<usize>>,
}

impl Scattered {
    /// Room for `len` bytes in `count` pieces, some of which may be empty.
    pub fn new(rng: &mut Rng, len: usize, count: usize) -> Self {
        let mut cuts: Vec<_> = (1..count).map(|_| rng.usize(..=len)).chain([0, len]).collect();
        cuts.sort_unstable();
        let piece = |i: usize| cuts[i] + GAP * (i + 1)..cuts[i + 1] + GAP * (i + 1);
        Self {
            memory: vec![GUARD; len + GAP * (count + 1)],
            pieces: (0..count).map(piece).collect(),
        }
    }

    pub fn holding(rng: &mut Rng, mut bytes: &[u8], count: usize) -> Self {
        let mut buffer = Self::new(rng, bytes.len(), count);
        for piece in &buffer.pieces {
            let (first, rest) = bytes.split_at(piece.len());
            buffer.memory[piece.clone()].copy_from_slice(first);
            bytes = rest;
        }
        buffer
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Range::len).sum()
    }

    pub fn segments(&mut self) -> Vec<Segment> {
        let start = self.memory.as_mut_ptr();
        let segment =
            |piece: &Range<_>| Segment { ptr: start.wrapping_add(piece.start), len: piece.len() };
        self.pieces.iter().map(segment).collect()
    }

    /// Its pieces, or callbacks that reach them and now and then take their time.
    ///
    /// # Safety
    /// As for [`Descriptor::pieces`].
    pub unsafe fn describe(&mut self, rng: &mut Rng, packed: bool) -> Descriptor {
        if !packed {
            // SAFETY: the caller's promise.
            return unsafe { Descriptor::pieces(&self.segments()) }.expect("the pieces are few");
        }
        let callbacks = Callbacks { pieces: self.segments(), staged: Vec::new(), rng: rng.fork() };
        Descriptor::packed(self.len(), callbacks)
    }

    /// All of its memory, guards included.
    pub fn extent(&self) -> Segment {
        Segment { ptr: self.memory.as_ptr().cast_mut(), len: self.memory.len() }
    }

    /// Returns the bytes in `range` and wipes them, as a caller that reuses its buffer would.
    pub fn take(&mut self, range: Range<usize>) -> Vec<u8> {
        assert!(range.end <= self.len(), "a completion reports bytes outside its buffer");
        let (mut bytes, mut passed) = (Vec::with_capacity(range.len()), 0);
        for piece in &self.pieces {
            let within = |at: usize| piece.start + at.saturating_sub(passed).min(piece.len());
            let part = &mut self.memory[within(range.start)..within(range.end)];
            bytes.extend_from_slice(part);
            part.fill(GUARD);
            passed += piece.len();
        }
        bytes
    }

    /// Whether nothing has been written to it but what was taken.
    pub fn is_blank(&self) -> bool {
        self.memory.chunks(4096).all(|chunk| *chunk == [GUARD; 4096][..chunk.len()])
    }
}

/// What it unpacks reaches the pieces only when it finishes.
struct Callbacks {
    pieces: Vec<Segment>,
    staged: Vec<(usize, Vec<u8>)>,
    rng: Rng,
}

impl Callbacks {
    fn dawdles(&mut self) -> bool {
        let dawdles = self.rng.u8(..4) == 0;
        DELAYED.set(DELAYED.get() || dawdles);
        dawdles
    }

    /// Calls `copy` with each run of the `len` bytes at `offset`, and with where that lies in them.
    fn each(&self, offset: usize, len: usize, mut copy: impl FnMut(*mut u8, Range<usize>)) {
        let mut passed = 0;
        for piece in &self.pieces {
            let (from, to) = (offset.max(passed), (offset + len).min(passed + piece.len));
            if from < to {
                copy(piece.ptr.wrapping_add(from - passed), from - offset..to - offset);
            }
            passed += piece.len;
        }
        assert!(offset + len <= passed, "a callback was asked for bytes outside its buffer");
    }
}

impl Packing for Callbacks {
    fn prepare(&mut self, _: Range<usize>) -> bool {
        !self.dawdles()
    }

    unsafe fn pack(&mut self, offset: usize, frame: Segment) {
        // SAFETY: the maker of the descriptor vouches for the pieces, and the engine for the frame.
        self.each(offset, frame.len, |run, at| unsafe {
            ptr::copy(run, frame.ptr.add(at.start), at.len())
        });
    }

    unsafe fn unpack(&mut self, offset: usize, frame: Segment) {
        let mut bytes = vec![0; frame.len];
        // SAFETY: the engine vouches for the frame.
        unsafe { ptr::copy(frame.ptr, bytes.as_mut_ptr(), frame.len) };
        self.staged.push((offset, bytes));
    }

    fn finish(&mut self) -> Poll<prepost::Result<()>> {
        if self.dawdles() {
            return Poll::Pending;
        }
        for (offset, bytes) in std::mem::take(&mut self.staged) {
            // SAFETY: the maker of the descriptor vouches for the pieces.
            self.each(offset, bytes.len(), |run, at| unsafe {
                ptr::copy(bytes[at.clone()].as_ptr(), run, at.len())
            });
        }
        Poll::Ready(Ok(()))
    }
}
