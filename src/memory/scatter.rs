//! A request's buffer, which may lie in several pieces.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{Segment, Span, SpanMut};

/// Bytes to send.
pub trait Payload: Copy {
    /// How many there are.
    fn size(self) -> usize;
    /// Fills `out` with those from `offset` on.
    fn copy_out(self, offset: usize, out: SpanMut<'_>);
}

impl Payload for Span<'_> {
    #[inline(always)]
    fn size(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn copy_out(self, offset: usize, mut out: SpanMut<'_>) {
        out.copy_from(self.skip(offset));
    }
}

/// Pieces of memory that count as one run of bytes.
#[derive(Debug)]
pub struct Scatter {
    /// The one piece. If there are several, its pointer is null and its length is their sum.
    whole: Segment,
    segments: SmallVec<[Segment; 2]>,
}

impl Default for Scatter {
    fn default() -> Self {
        Self { whole: Segment { ptr: std::ptr::null_mut(), len: 0 }, segments: SmallVec::new() }
    }
}

impl Scatter {
    /// # Safety
    /// While the scatter is in use, the memory must stay readable, and writable if it is to be
    /// [filled](Self::copy_in).
    #[inline(always)]
    pub unsafe fn new(segments: &[Segment]) -> Self {
        if let &[only] = segments {
            return Self { whole: only, segments: SmallVec::new() };
        }
        Self::of_pieces(segments)
    }

    #[inline(never)]
    fn of_pieces(segments: &[Segment]) -> Self {
        let segments: SmallVec<_> = segments.iter().filter(|s| s.len > 0).copied().collect();
        let len = segments.iter().fold(0, |sum: usize, s: &Segment| sum.saturating_add(s.len));
        Self { whole: Segment { ptr: std::ptr::null_mut(), len }, segments }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.whole.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.whole.len == 0
    }

    /// Whether its list of pieces is on the heap.
    #[inline(always)]
    pub fn is_allocated(&self) -> bool {
        self.segments.spilled()
    }

    /// The pieces that hold the `len` bytes at `offset`, as far as there are such bytes.
    pub fn range(&self, mut offset: usize, mut len: usize) -> impl Iterator<Item = Segment> {
        let all = if self.whole.ptr.is_null() {
            &self.segments[..]
        } else {
            std::slice::from_ref(&self.whole)
        };
        let pieces = all.iter().map_while(move |segment| {
            let skipped = offset.min(segment.len);
            let piece = Segment {
                ptr: segment.ptr.wrapping_add(skipped),
                len: len.min(segment.len - skipped),
            };
            let wanted = len > 0;
            offset -= skipped;
            len -= piece.len;
            wanted.then_some(piece)
        });
        pieces.filter(|piece| piece.len > 0)
    }

    /// The `len` bytes at `offset`, if they lie in one piece.
    pub fn contiguous(&self, offset: usize, len: usize) -> Option<Segment> {
        self.range(offset, len).next().filter(|piece| piece.len == len)
    }

    /// The same memory, from `offset` on and at most `len` bytes long.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn part(&self, offset: usize, len: usize) -> Self {
        let pieces: SmallVec<[Segment; 2]> = self.range(offset, len).collect();
        // SAFETY: the caller vouches for the memory.
        unsafe { Self::new(&pieces) }
    }

    /// Copies as much of `from` as fits at `offset`, and returns how much that was.
    #[inline(always)]
    pub fn copy_in(&mut self, offset: usize, from: Span<'_>) -> usize {
        if self.whole.ptr.is_null() {
            return self.copy_in_pieces(offset, from);
        }
        // SAFETY: `new`'s caller vouches for the memory.
        unsafe { SpanMut::new(self.whole.ptr, self.whole.len) }.skip(offset).copy_from(from)
    }

    #[inline(never)]
    fn copy_in_pieces(&mut self, offset: usize, from: Span<'_>) -> usize {
        self.range(offset, from.len()).fold(0, |done, piece| {
            // SAFETY: `new`'s caller vouches for the memory.
            done + unsafe { SpanMut::new(piece.ptr, piece.len) }.copy_from(from.skip(done))
        })
    }
}

impl Payload for &Scatter {
    #[inline]
    fn size(self) -> usize {
        self.whole.len
    }

    fn copy_out(self, offset: usize, mut out: SpanMut<'_>) {
        for piece in self.range(offset, out.len()) {
            // SAFETY: `new`'s caller vouches for the memory.
            out.copy_from(unsafe { Span::new(piece.ptr, piece.len) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_at_any_offset_crosses_pieces_and_stops_at_the_end() {
        for offset in 0..12 {
            let mut bytes = [0; 10];
            let (front, back) = bytes.split_at_mut(3);
            let pieces = [back.into(), Segment::from(&[][..]), front.into()];
            // SAFETY: `bytes` outlives the scatter.
            let mut scatter = unsafe { Scatter::new(&pieces) };
            let copied = scatter.copy_in(offset, [1, 2, 3, 4][..].into());
            assert_eq!(copied, 4.min(10_usize.saturating_sub(offset)));
            let mut read = [0; 4];
            scatter.copy_out(offset, read[..].as_mut().into());
            assert_eq!(read[..copied], [1, 2, 3, 4][..copied]);
            assert_eq!(bytes.iter().filter(|&&byte| byte != 0).count(), copied);
        }
    }
}
