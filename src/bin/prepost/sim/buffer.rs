//! Scattered buffers with guard bytes between their pieces.

use std::ops::Range;

use fastrand::Rng;
use prepost::Segment;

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
