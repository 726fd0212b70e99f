//! Where a request's bytes are: in one piece of memory, in several, or behind callbacks.
#![allow(unsafe_code)]

use std::{cell::RefMut, fmt, task::Poll};

use super::{
    Segment, Span, SpanMut,
    packing::{Packed, Packing},
};
use crate::{Error, Result, limits};

/// Bytes to send.
pub trait Payload: Copy {
    /// How many there are.
    fn size(self) -> usize;
    /// Fills `out` with those from `offset` on. Returns false if a callback has failed instead.
    fn copy_out(self, offset: usize, out: SpanMut<'_>) -> bool;
}

impl Payload for Span<'_> {
    #[inline(always)]
    fn size(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn copy_out(self, offset: usize, mut out: SpanMut<'_>) -> bool {
        out.copy_from(self.skip(offset));
        true
    }
}

/// A buffer that need not be one piece of memory, for
/// [`send_described`](crate::Endpoint::send_described) and
/// [`recv_described`](crate::Endpoint::recv_described).
pub struct Descriptor {
    /// The one piece. Otherwise its pointer is null, and its length is that of the whole buffer.
    whole: Segment,
    /// Boxed, because every open request has room for a descriptor.
    layout: Option<Box<Layout>>,
}

enum Layout {
    Pieces(Box<[Segment]>),
    Packed(Box<Packed>),
}

impl Default for Descriptor {
    #[inline(always)]
    fn default() -> Self {
        Self::elsewhere(0, None)
    }
}

impl Descriptor {
    /// Up to [`limits::SEGMENTS`] pieces of memory, one after another. The list itself is copied.
    ///
    /// # Safety
    /// Until the request has completed or its endpoint has [closed](crate::Endpoint::close),
    /// the memory must stay readable and
    /// unchanged for a send, and writable and otherwise unused for a receive.
    #[inline(always)]
    pub unsafe fn pieces(segments: &[Segment]) -> Result<Self> {
        match *segments {
            // SAFETY: the caller's promise.
            [only] => Ok(unsafe { Self::whole(only) }),
            _ => Self::several(segments),
        }
    }

    /// `len` bytes that `packing` copies straight into the frames of a send, or out of those of a
    /// receive.
    pub fn packed(len: usize, packing: impl Packing + 'static) -> Self {
        Self::elsewhere(len, Some(Box::new(Layout::Packed(Packed::new(packing)))))
    }

    /// # Safety
    /// As for [`pieces`](Self::pieces).
    #[inline(always)]
    pub(crate) unsafe fn whole(whole: Segment) -> Self {
        Self { whole, layout: None }
    }

    /// As [`whole`](Self::whole), in place of a descriptor that [is whole](Self::is_whole).
    ///
    /// # Safety
    /// As for [`pieces`](Self::pieces).
    #[inline(always)]
    pub(crate) unsafe fn move_to(&mut self, whole: Segment) {
        self.whole = whole;
    }

    #[inline(always)]
    fn elsewhere(len: usize, layout: Option<Box<Layout>>) -> Self {
        Self { whole: Segment { ptr: std::ptr::null_mut(), len }, layout }
    }

    #[inline(never)]
    fn several(segments: &[Segment]) -> Result<Self> {
        limits::check(segments.len(), limits::SEGMENTS as u64, "pieces in a buffer")?;
        let len = segments.iter().fold(0, |sum: usize, piece| sum.saturating_add(piece.len));
        Ok(Self::elsewhere(len, Some(Box::new(Layout::Pieces(segments.into())))))
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.whole.len
    }

    /// The one piece of a descriptor that [is whole](Self::is_whole).
    #[inline(always)]
    pub(crate) fn only_piece(&self) -> Segment {
        self.whole
    }

    /// Leaves out all but the first `len` bytes.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.whole.len = self.whole.len.min(len);
    }

    /// Whether it owns nothing that must be dropped.
    #[inline(always)]
    pub(crate) fn is_whole(&self) -> bool {
        self.layout.is_none()
    }

    /// Whether only its callbacks can reach the bytes, and no rail.
    #[inline]
    pub(crate) fn is_packed(&self) -> bool {
        matches!(self.layout.as_deref(), Some(Layout::Packed(_)))
    }

    /// Its callbacks, if they are those of a `P`.
    pub(crate) fn packing<P: Packing>(&self) -> Option<RefMut<'_, P>> {
        let Some(Layout::Packed(packed)) = self.layout.as_deref() else { return None };
        packed.downcast()
    }

    /// Whether the `len` bytes at `offset` can be copied out now.
    #[inline]
    pub(crate) fn is_ready(&self, offset: usize, len: usize) -> bool {
        let Some(Layout::Packed(packed)) = self.layout.as_deref() else { return true };
        packed.prepare(offset..offset + len)
    }

    /// Whether every copy that was begun has ended, and how.
    pub(crate) fn poll_copies(&self) -> Poll<Result<(), Box<Error>>> {
        let Some(Layout::Packed(packed)) = self.layout.as_deref() else {
            return Poll::Ready(Ok(()));
        };
        packed.finish()
    }

    /// The pieces that hold the `len` bytes at `offset`, as far as there are such bytes.
    pub(crate) fn range(&self, mut offset: usize, len: usize) -> impl Iterator<Item = Segment> {
        let mut len = len.min(self.len().saturating_sub(offset));
        let all = match self.layout.as_deref() {
            None => std::slice::from_ref(&self.whole),
            Some(Layout::Pieces(pieces)) => pieces,
            Some(Layout::Packed(_)) => &[],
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
    pub(crate) fn contiguous(&self, offset: usize, len: usize) -> Option<Segment> {
        self.range(offset, len).next().filter(|piece| piece.len == len)
    }

    /// Copies as much of `from` as fits at `offset`, and returns how much that was.
    #[inline(always)]
    pub(crate) fn copy_in(&mut self, offset: usize, from: Span<'_>) -> usize {
        if self.whole.ptr.is_null() {
            return self.copy_in_pieces(offset, from);
        }
        // SAFETY: whoever made the descriptor vouches for the memory.
        unsafe { SpanMut::new(self.whole.ptr, self.whole.len) }.skip(offset).copy_from(from)
    }

    #[inline(never)]
    fn copy_in_pieces(&mut self, offset: usize, from: Span<'_>) -> usize {
        if let Some(Layout::Packed(packed)) = self.layout.as_deref() {
            return packed.unpack(offset, from.first(self.len().saturating_sub(offset)));
        }
        self.range(offset, from.len()).fold(0, |done, piece| {
            // SAFETY: as in `copy_in`.
            done + unsafe { SpanMut::new(piece.ptr, piece.len) }.copy_from(from.skip(done))
        })
    }

    #[inline(never)]
    fn copy_out_pieces(&self, offset: usize, mut out: SpanMut<'_>) -> bool {
        if let Some(Layout::Packed(packed)) = self.layout.as_deref() {
            return packed.pack(offset, out.first(self.len().saturating_sub(offset)));
        }
        for piece in self.range(offset, out.len()) {
            // SAFETY: as in `copy_in`.
            out.copy_from(unsafe { Span::new(piece.ptr, piece.len) });
        }
        true
    }
}

impl Payload for &Descriptor {
    #[inline(always)]
    fn size(self) -> usize {
        self.whole.len
    }

    #[inline(always)]
    fn copy_out(self, offset: usize, out: SpanMut<'_>) -> bool {
        if self.whole.ptr.is_null() {
            return self.copy_out_pieces(offset, out);
        }
        // SAFETY: as in `copy_in`.
        unsafe { Span::new(self.whole.ptr, self.whole.len) }.copy_out(offset, out)
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Descriptor({} bytes)", self.len())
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
            let mut scatter = unsafe { Descriptor::pieces(&pieces) }.unwrap();
            let copied = scatter.copy_in(offset, [1, 2, 3, 4][..].into());
            assert_eq!(copied, 4.min(10_usize.saturating_sub(offset)));
            let mut read = [0; 4];
            scatter.copy_out(offset, read[..].as_mut().into());
            assert_eq!(read[..copied], [1, 2, 3, 4][..copied]);
            assert_eq!(bytes.iter().filter(|&&byte| byte != 0).count(), copied);
        }
    }
}
