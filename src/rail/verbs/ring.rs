//! The layout of a fast-path ring, whose bytes may land in any order.
//!
//! A record is an eight-byte header, a frame, and one to eight bytes of padding. The reader keeps
//! free space zeroed, so a byte that has not landed reads as zero, and can only make a sum smaller.
//! The header holds the length, and a number that brings the sum of the length and the rest up to
//! [`WHOLE`]. That sum is therefore reached if and only if every byte reads as it was sent. This
//! is a Berger code: unlike a hash, it has no collisions.
//!
//! A record that begins before the end of the ring runs on into slack, so none is ever split.

use std::ops::Range;

use super::ffi::{Block, barrier};
use crate::{
    error::Fault,
    memory::{Span, SpanMut},
    wire::{Sink, Source},
};

const LAP: usize = 128 << 10;
/// Space goes back to the writer in these units. Their count fits a byte, which cannot tear.
const QUARTER: usize = LAP / 4;
/// The space that only urgent frames may take.
const RESERVE: usize = 4 << 10;
const HEADER: usize = 8;
const WHOLE: u64 = (1 << 48) - 1;

/// The longest frame: 8 KiB of payload and any header.
pub const LONGEST: usize = (8 << 10) + 120;
/// The memory of a ring, at each end.
pub const BYTES: usize = LAP + record_len(LONGEST);

// A reader that has caught up holds back under two quarters and a record. The next must still fit.
const _: () = assert!(2 * QUARTER + 2 * record_len(LONGEST) + RESERVE <= LAP);

const fn record_len(frame: usize) -> usize {
    HEADER + (frame + 1).next_multiple_of(8)
}

/// A count of the bytes that have gone through the ring.
#[derive(Clone, Copy, Debug, Default)]
struct Position(u64);

impl Position {
    fn offset(self) -> usize {
        self.0 as usize % LAP
    }

    fn after(self, frame: usize) -> Self {
        Self(self.0 + record_len(frame).min(LAP - self.offset()) as u64)
    }

    fn quarters(self) -> u64 {
        self.0 / QUARTER as u64
    }
}

/// The sum of the 32-bit words of `bytes`, whose length is a multiple of eight.
#[inline]
fn sum(bytes: Span<'_>) -> u64 {
    fn of<const N: usize>(block: [u8; N]) -> u64 {
        block.as_chunks().0.iter().map(|&word| u64::from(u32::from_le_bytes(word))).sum()
    }
    let (mut total, mut at) = (0, 0);
    while let Some(block) = bytes.get::<64>(at) {
        (total, at) = (total + of(block), at + 64);
    }
    while let Some(block) = bytes.get::<8>(at) {
        (total, at) = (total + of(block), at + 8);
    }
    total
}

/// The end that builds records, in a mirror of the ring.
#[derive(Debug, Default)]
pub struct Writer {
    next: Position,
    /// The quarters that the reader has given back.
    returned: u64,
}

impl Writer {
    /// Where in the mirror a frame of `len` bytes goes, if the ring has room. `returned` is the
    /// count that the reader last sent.
    #[inline]
    pub fn reserve(&mut self, len: usize, urgent: bool, returned: u8) -> Option<usize> {
        self.returned += u64::from(returned.wrapping_sub(self.returned as u8));
        let room = if urgent { LAP } else { LAP - RESERVE };
        let fits = self.next.after(len).0 <= self.returned * QUARTER as u64 + room as u64;
        (fits && len <= LONGEST).then(|| self.next.offset() + HEADER)
    }

    /// Finishes the record of the frame just reserved, and says which bytes of the mirror must
    /// be written to the same place in the ring.
    #[inline]
    pub fn commit(&mut self, mirror: &mut Block, len: usize) -> Range<usize> {
        let record = self.next.offset()..self.next.offset() + record_len(len);
        let mut padding = mirror.span_mut().first(record.end).skip(record.start + HEADER + len);
        // Not zero, or the ring could be read to its end and freed with a packet still to come.
        padding.copy_from([1; 8][..].into());
        let check =
            WHOLE - len as u64 - sum(mirror.span().first(record.end).skip(record.start + HEADER));
        mirror.span_mut().skip(record.start).put((check << 16 | len as u64).to_le_bytes());
        self.next = self.next.after(len);
        record
    }
}

/// The end that owns the ring.
#[derive(Debug, Default)]
pub struct Reader {
    next: Position,
    /// The quarters that have been zeroed for the writer.
    returned: u64,
}

impl Reader {
    /// The next frame, if all of it has landed.
    #[inline]
    pub fn peek<'a>(&self, ring: Span<'a>) -> Result<Option<Span<'a>>, Fault> {
        let record = ring.skip(self.next.offset());
        let header = record.get(0).map_or(0, u64::from_le_bytes);
        if header == 0 {
            return Ok(None);
        }
        let (len, padded) =
            (usize::from(header as u16), record.first(record_len(header as u16 as _)));
        let total = (header >> 16) + len as u64 + sum(padded.skip(HEADER));
        if len > LONGEST || total > WHOLE {
            return Err(Fault::protocol("a damaged record in the ring"));
        }
        barrier::after_loads();
        Ok((total == WHOLE).then(|| padded.skip(HEADER).first(len)))
    }

    /// Moves past a frame of `len` bytes. Returns a new count of quarters for the writer, if any
    /// have become free.
    ///
    /// The latest record is left as it is. It reads as whole before its zero bytes have landed,
    /// so its write may still be going on.
    #[inline]
    pub fn release(&mut self, ring: SpanMut<'_>, len: usize) -> Option<u8> {
        let passed = self.next.quarters() > self.returned;
        self.next = self.next.after(len);
        passed.then(|| self.zero_quarter(ring))
    }

    #[cold]
    fn zero_quarter(&mut self, ring: SpanMut<'_>) -> u8 {
        let start = self.returned as usize % 4 * QUARTER;
        let end = if start + QUARTER == LAP { BYTES } else { start + QUARTER };
        let mut rest = ring.first(end).skip(start);
        while rest.copy_from([0; 4096][..].into()) > 0 {}
        self.returned += 1;
        self.returned as u8
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    struct Ends {
        writer: Writer,
        mirror: Block,
        reader: Reader,
        ring: Block,
        returned: u8,
    }

    impl Ends {
        fn new() -> Self {
            let (mirror, ring) = (Block::new(BYTES).unwrap(), Block::new(BYTES).unwrap());
            Self { writer: Writer::default(), mirror, reader: Reader::default(), ring, returned: 0 }
        }

        fn write(&mut self, frame: &[u8], urgent: bool) -> Option<Range<usize>> {
            let at = self.writer.reserve(frame.len(), urgent, self.returned)?;
            self.mirror.span_mut().skip(at).copy_from(frame.into());
            Some(self.writer.commit(&mut self.mirror, frame.len()))
        }

        fn land(&mut self, bytes: Range<usize>) {
            let from = self.mirror.span().first(bytes.end).skip(bytes.start);
            self.ring.span_mut().skip(bytes.start).copy_from(from);
        }

        fn read(&mut self) -> Option<Vec<u8>> {
            let frame = self.reader.peek(self.ring.span()).unwrap()?.to_vec();
            let returned = self.reader.release(self.ring.span_mut(), frame.len());
            self.returned = returned.unwrap_or(self.returned);
            Some(frame)
        }
    }

    fn frame(random: &mut fastrand::Rng, longest: usize) -> Vec<u8> {
        let bytes = [[0, 0], [0, 1], [0, 255], [255, 255], [1, 128]][random.usize(..5)];
        (0..random.usize(4..=longest)).map(|_| bytes[random.usize(..2)]).collect()
    }

    #[test]
    fn a_frame_is_read_only_when_whole_in_whatever_order_its_bytes_land() {
        let (mut random, mut ends) = (fastrand::Rng::with_seed(1), Ends::new());
        for _ in 0..3000 {
            let frame = frame(&mut random, 300);
            let mut order: Vec<_> = ends.write(&frame, false).unwrap().collect();
            random.shuffle(&mut order);
            for at in order {
                ends.land(at..at + 1);
                let seen = ends.reader.peek(ends.ring.span()).unwrap();
                assert!(seen.is_none_or(|seen| seen.to_vec() == frame));
            }
            assert_eq!(ends.read(), Some(frame));
        }
    }

    #[test]
    fn a_writer_never_overtakes_the_reader_and_never_waits_for_one_that_has_caught_up() {
        let (mut random, mut ends) = (fastrand::Rng::with_seed(2), Ends::new());
        let mut unread = VecDeque::new();
        while ends.reader.returned < 300 {
            let longest = [16, LONGEST][random.usize(..2)];
            let frame = frame(&mut random, longest);
            if let Some(record) = ends.write(&frame, random.bool()) {
                ends.land(record);
                unread.push_back(frame);
            } else {
                assert!(!unread.is_empty());
                for _ in 0..random.usize(1..30) {
                    assert_eq!(ends.read(), unread.pop_front());
                }
            }
        }
    }

    #[test]
    fn a_full_ring_still_takes_urgent_frames() {
        let mut ends = Ends::new();
        while ends.write(&[1; 20], false).is_some() {}
        assert_eq!((0..).take_while(|_| ends.write(&[1; 20], true).is_some()).count(), 128);
    }

    #[test]
    fn a_record_that_no_writer_makes_is_a_fault() {
        for header in [u64::MAX, LONGEST as u64 + 1, WHOLE << 16 | 8] {
            let mut ends = Ends::new();
            ends.ring.span_mut().put(header.to_le_bytes());
            assert!(ends.reader.peek(ends.ring.span()).is_err());
        }
    }
}
