//! The fast-path ring: frames from one writer to one reader, back to back.
//!
//! A record is an atomic length and then the frame, so a short message and the news of it cross
//! in one cache line. The length's upper half is the distance to the next record, which the reader
//! would otherwise have to work out. A length of zero means "nothing yet": the writer clears the next length
//! before it publishes a record, and the reader writes nothing into the records at all. A record
//! never wraps: the last one of a lap runs on into slack. A long frame ends with a line, so that a
//! payload of whole lines is copied aligned, and lies apart from the line that the reader watches.

use std::ops::Range;

use crate::{
    hints::cold_path,
    sync::{Ordering, Shared, Span, SpanMut},
};

const LINE: usize = 64;
const LENGTH: usize = 4;
/// Where the reader says how far it has read.
const CONSUMED: usize = 0;
/// Where the records begin: two lines on, because processors fetch lines in pairs.
const RECORDS: usize = 2 * LINE;
/// The longest frame that follows its length at once.
pub const SHORT: usize = 2 * LINE;
/// The lengths of the frames that have a [gap](Ring::gap) behind them.
const GAPPED: Range<usize> = 8 * LINE..129 * LINE + 1;
/// The most lines of a frame that are asked for as soon as it is seen.
const FETCHED: usize = 32;
/// The most bytes that the writer prepares, and the lines that it does between two looks.
const PREPARED: usize = 16 << 10;
const STEP: usize = 8;
/// How far beyond those it asks a distant reader for lines: past the next frame of 8 KiB.
const LEAD: usize = 160 * LINE;

/// The dimensions of a ring of `BYTES` bytes, a power of two, or of its wide form.
pub struct Ring<const BYTES: usize>;

impl<const BYTES: usize> Ring<BYTES> {
    /// The longest frame: a power of two of payload, and a header.
    pub const FRAME: usize = BYTES / 16 + LINE;
    /// The memory that the ring takes.
    pub const SIZE: usize = RECORDS + BYTES + Self::FRAME + LINE;
    /// The lap of a wide ring. A line has left the reader's private cache by the time that it is
    /// written again, which nearly halves the cost of a long frame between neighbouring cores.
    const WIDE: usize = 8 * BYTES;
    /// The memory that a wide ring takes.
    pub const WIDE_SIZE: usize = RECORDS + Self::WIDE + Self::FRAME + LINE;
    /// The room that only urgent frames may use.
    const RESERVE: usize = BYTES / 32;
    /// The reader reports only on crossing a multiple of this, so that the writer seldom loses a
    /// cache line to it. What an empty ring leaves unreported never keeps a frame out.
    const STRIDE: usize = BYTES / 8;

    fn lap(wide: bool) -> usize {
        if wide { Self::WIDE } else { BYTES }
    }

    /// The same position, in a form that the compiler knows to be aligned and within the ring.
    #[inline(always)]
    fn known(at: usize) -> usize {
        at & (Self::WIDE - 8)
    }

    /// Where the frame of a record at `at` begins.
    #[inline(always)]
    fn frame(at: usize, len: usize) -> usize {
        let start = at + LENGTH;
        if len <= SHORT { start } else { start + (start + len).wrapping_neg() % LINE }
    }

    /// What stays unused behind a frame. The reader's processor fetches beyond the end of what is
    /// read, and would take back lines that the writer has prepared. Longer frames are mostly pieces of
    /// a message, and gain by that.
    #[inline(always)]
    fn gap(len: usize) -> usize {
        if GAPPED.contains(&len) { 16 * LINE } else { 0 }
    }

    /// Apart, so that a short frame pays one branch for it.
    #[inline(never)]
    fn past_gap(end: usize, len: usize) -> usize {
        end + Self::gap(len)
    }

    /// Where the record after one at `at` begins, with `lap` for the start of the next lap.
    #[inline(always)]
    fn after(at: usize, len: usize, lap: usize) -> usize {
        let size = (LENGTH + len + 7) & !7;
        let end = at + size;
        // Messages tend to repeat their size, and one that straddles lines costs two transfers.
        let straddles = end % LINE + size > LINE;
        let end = if len <= SHORT { end } else { Self::past_gap(end, len) };
        (if straddles { (end + LINE - 1) & !(LINE - 1) } else { end }).min(lap)
    }
}

/// A record's length that no writer may give.
#[derive(Debug)]
pub struct Overlong;

/// The end that owns the ring.
#[derive(Debug)]
pub struct Reader<const BYTES: usize> {
    memory: Shared,
    at: usize,
    /// Where the record after the one from `peek` begins, by the writer's word.
    next: usize,
    lap: usize,
}

impl<const BYTES: usize> Reader<BYTES> {
    /// The reader of `memory`, which is all zero.
    pub fn new(memory: Shared) -> Self {
        Self { memory, at: 0, next: 0, lap: BYTES }
    }

    /// Empties the ring, while it has no writer.
    pub fn reset(&mut self, wide: bool) {
        (self.at, self.lap) = (0, Ring::<BYTES>::lap(wide));
        self.memory.word(CONSUMED).store(0, Ordering::Relaxed);
        self.memory.word(RECORDS).store(0, Ordering::Relaxed);
    }

    /// Whether there is a frame, or will be by the next `peek`.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
        memory.word(RECORDS + Ring::<BYTES>::known(self.at)).load(Ordering::Relaxed) as u16 != 0
    }

    /// Asks for a line that a stream is about to reach. One further on would often be taken from the
    /// writer too early.
    #[inline(always)]
    pub fn read_ahead(&self) {
        let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
        memory.prepare_read(RECORDS + Ring::<BYTES>::known(self.at) + 2 * LINE);
    }

    /// The oldest frame.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Option<Span<'_>>, Overlong> {
        let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
        let at = Ring::<BYTES>::known(self.at);
        let word = memory.word(RECORDS + at).load(Ordering::Acquire);
        self.next = at + (word >> 16) as usize;
        match usize::from(word as u16) {
            0 => Ok(None),
            len @ ..=SHORT if len <= Ring::<BYTES>::FRAME => {
                // Its last line can be on its way while its receive is found.
                memory.prepare_read(RECORDS + at + LENGTH + len - 1);
                Ok(Some(memory.span(RECORDS + at + LENGTH, len)))
            }
            len if len > Ring::<BYTES>::FRAME => Err(Overlong),
            len => {
                // The rest of the frame can be on its way while its header is read.
                (1..=FETCHED.min(len / LINE))
                    .for_each(|n| memory.prepare_read(RECORDS + at + n * LINE));
                Ok(Some(memory.span(RECORDS + Ring::<BYTES>::frame(at, len), len)))
            }
        }
    }

    /// Moves past the frame from `peek`. Returns true if the writer has been given room, and so
    /// must be woken.
    #[inline(always)]
    pub fn release(&mut self) -> bool {
        let mut next = self.next;
        if next >= self.lap {
            cold_path();
            next = 0;
        }
        let crossed = next ^ self.at >= Ring::<BYTES>::STRIDE;
        self.at = next;
        if crossed {
            self.memory.word(CONSUMED).store(next as u32, Ordering::Release);
        }
        crossed
    }
}

/// The end that was offered the ring.
#[derive(Debug)]
pub struct Writer<const BYTES: usize> {
    memory: Shared,
    at: usize,
    lap: usize,
    /// How far `at` may move, by the reader's last report.
    room: usize,
    /// Where `at` stood when the writer last had time to spare.
    rested_at: usize,
    /// The lines that are still to be [prepared](Self::prepare). Those before them have been.
    unprepared: Range<usize>,
}

impl<const BYTES: usize> Writer<BYTES> {
    /// The writer of `memory`.
    pub fn new(memory: Shared) -> Self {
        Self { memory, at: 0, lap: BYTES, room: 0, rested_at: 0, unprepared: 0..0 }
    }

    /// Starts again, after the reader has been reset.
    pub fn reset(&mut self, wide: bool) {
        (self.at, self.room, self.lap) = (0, 0, Ring::<BYTES>::lap(wide));
        (self.rested_at, self.unprepared) = (0, 0..0);
    }

    /// Room for a frame of `len` bytes, from 1 to [`Ring::FRAME`], unless the ring is full.
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        let kept = if urgent { 0 } else { Ring::<BYTES>::RESERVE };
        // Its length and padding are less than two lines.
        if len + 2 * LINE + Ring::<BYTES>::gap(len) + kept > self.room
            && !self.look_for_room(len, kept)
        {
            return None;
        }
        let frame = Ring::<BYTES>::frame(Ring::<BYTES>::known(self.at), len);
        Some(self.memory.view(Ring::<BYTES>::WIDE_SIZE).span_mut(RECORDS + frame, len))
    }

    /// A reader that lies here only has its own frames overwritten.
    #[cold]
    fn look_for_room(&mut self, len: usize, kept: usize) -> bool {
        let needed = Ring::<BYTES>::after(self.at, len, self.lap) - self.at + kept;
        if needed <= self.room {
            return true;
        }
        let consumed = self.memory.word(CONSUMED).load(Ordering::Acquire) as usize;
        // Eight bytes stay free, for the next length, and so that full and empty differ.
        self.room = consumed.wrapping_sub(self.at + 8) & (self.lap - 1);
        needed <= self.room
    }

    /// Uses a moment to spare on the lines that the next frames will need, if they are as many as
    /// the last. The reader's cache has those lines, and taking them is half the cost of a frame.
    ///
    /// That needs a store. A prefetch leaves a line that both caches have as it is. But stores wait
    /// for each other, so with a `far` reader the lines that have left our cache are asked for early.
    #[inline(always)]
    pub fn prepare(&mut self, far: bool) {
        if self.rested_at != self.at || !self.unprepared.is_empty() {
            self.prepare_some(far);
        }
    }

    #[inline(never)]
    fn prepare_some(&mut self, far: bool) {
        let burst = self.at.wrapping_sub(self.rested_at) & (self.lap - 1);
        if burst > 0 {
            let end = self.at + (burst.min(PREPARED) + 1).min(self.room);
            // The reader is watching the line at `at`.
            self.unprepared = (self.at | (LINE - 1)) + 1..end.min(self.lap);
            self.rested_at = self.at;
        }
        let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
        for line in self.unprepared.clone().step_by(LINE).take(STEP) {
            memory.word(RECORDS + Ring::<BYTES>::known(line)).store(0, Ordering::Relaxed);
            self.unprepared.start = line + LINE;
            if far {
                memory.prepare_write(RECORDS + ((line + LEAD) & (self.lap - 1)));
            }
        }
    }

    /// The reader's last report, which vouches for nothing here.
    pub fn consumed(&self) -> u32 {
        self.memory.word(CONSUMED).load(Ordering::Relaxed)
    }

    /// Prepares nothing on account of the frames so far.
    pub fn skip_preparing(&mut self) {
        (self.rested_at, self.unprepared) = (self.at, 0..0);
    }

    /// Asks for the lines of the fourth frame to come, if those are `len` bytes each. A frame that
    /// is long enough for a gap keeps as many lines on their way by itself.
    #[inline(always)]
    pub fn write_ahead(&self, len: usize) {
        if len < GAPPED.start {
            let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
            let size = len.next_multiple_of(LINE) + LINE;
            let lines = (3 * size..4 * size).step_by(LINE);
            lines.for_each(|line| memory.prepare_write(RECORDS + self.at + line));
        }
    }

    /// Publishes the `len` bytes that were reserved.
    #[inline(always)]
    pub fn commit(&mut self, len: usize) {
        let memory = self.memory.view(Ring::<BYTES>::WIDE_SIZE);
        let at = Ring::<BYTES>::known(self.at);
        let end = Ring::<BYTES>::after(at, len, self.lap);
        let next = Ring::<BYTES>::known(end & (self.lap - 1));
        memory.word(RECORDS + next).store(0, Ordering::Relaxed);
        const { assert!(Ring::<BYTES>::FRAME + 18 * LINE < 1 << 16) };
        memory.word(RECORDS + at).store((len | (end - at) << 16) as u32, Ordering::Release);
        self.room -= end - at;
        self.at = next;
        // In a stream there is no time to prepare, but a line that has left our cache can be asked for.
        if len <= SHORT {
            memory.prepare_write(RECORDS + next + 2 * LINE);
        }
    }
}
