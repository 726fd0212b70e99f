//! Copies any range of a buffer's data, by the description that Open MPI has made of its datatype.
//!
//! Open MPI's convertor reads the same description, but cannot serve: a frame may begin or end
//! inside a basic element, and may come twice or out of order. The convertor packs only whole
//! elements, and misplaces bytes after a move to the inside of one.

use std::{ptr, slice, task::Poll};

use prepost::{Error, Packing, Segment};

use super::{datatype::Buffer, mpi};

/// The kind of entry that begins a loop. Its last entry is of another kind, which we never look at.
pub(super) const LOOP: u16 = 0;
/// For how many levels of loops the walker remembers where it stopped.
const LEVELS: usize = 4;

/// `dt_elem_desc_t`: evenly spaced blocks of one basic type, or an end of a loop.
#[repr(C)]
pub struct Entry {
    flags: u16,
    /// [`LOOP`], or a basic type.
    pub(super) kind: u16,
    /// The blocks. For a loop, how far on its last entry is.
    pub(super) count: u32,
    pub(super) length: Length,
    /// The distance between blocks. For a loop's last entry, the bytes of data in one turn.
    pub(super) stride: isize,
    /// Where the first block lies, in the first turn of every loop around it. For a loop, the
    /// distance between turns.
    pub(super) place: isize,
}

#[repr(C)]
pub(super) union Length {
    /// The basic elements in a block.
    elements: usize,
    turns: u32,
}

/// Evenly spaced pieces of memory, or evenly spaced turns of a loop.
#[derive(Clone, Copy)]
struct Row {
    start: *mut u8,
    stride: isize,
    count: usize,
    /// The bytes of data in each.
    each: usize,
}

impl Row {
    #[inline(always)]
    fn at(self, index: usize) -> *mut u8 {
        self.start.wrapping_offset(self.stride.wrapping_mul(index as isize))
    }
}

impl Entry {
    /// # Safety
    /// It is not an end of a loop.
    #[inline(always)]
    unsafe fn blocks(&self, base: *mut u8) -> Row {
        // SAFETY: so it has a basic type, which has a size.
        let each = unsafe { self.length.elements * *mpi().basic_sizes.add(self.kind.into()) };
        Row {
            start: base.wrapping_offset(self.place),
            stride: self.stride,
            count: self.count as usize,
            each,
        }
    }
}

/// What is done with each piece of memory.
trait Mover {
    /// # Safety
    /// Both hold `len` bytes.
    unsafe fn copy(&mut self, memory: *mut u8, frame: *mut u8, len: usize);

    /// How many more pieces it takes.
    #[inline(always)]
    fn room(&self) -> usize {
        usize::MAX
    }
}

struct Pack;
struct Unpack;

impl Mover for Pack {
    #[inline(always)]
    unsafe fn copy(&mut self, memory: *mut u8, frame: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(memory, frame, len) }
    }
}

impl Mover for Unpack {
    #[inline(always)]
    unsafe fn copy(&mut self, memory: *mut u8, frame: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(frame, memory, len) }
    }
}

/// Notes where each piece lies, and copies nothing.
struct List<'a>(slice::IterMut<'a, Segment>);

impl Mover for List<'_> {
    #[inline(always)]
    unsafe fn copy(&mut self, ptr: *mut u8, _: *mut u8, len: usize) {
        self.0.next().into_iter().for_each(|piece| *piece = Segment { ptr, len });
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.0.len()
    }
}

/// Either way, for an accelerator's memory.
struct Device<'a> {
    packs: bool,
    has_failed: &'a mut bool,
}

impl Mover for Device<'_> {
    unsafe fn copy(&mut self, memory: *mut u8, frame: *mut u8, len: usize) {
        let (from, to) = if self.packs { (memory, frame) } else { (frame, memory) };
        // SAFETY: the caller's promise.
        *self.has_failed |= !unsafe { mpi().devices.copy(from, to, len) };
    }
}

/// Where a copy stopped in a list of entries, so that the next need not go through it again.
#[derive(Clone, Copy)]
struct Mark {
    list: *const Entry,
    index: usize,
    /// The bytes of data before that entry.
    offset: usize,
}

/// One copy, under way. Its methods are sound as long as the frame and the buffer are valid.
struct Walk<'a, M> {
    mover: M,
    /// What is left of it.
    frame: Segment,
    marks: &'a mut [Mark; LEVELS],
}

impl<M: Mover> Walk<'_, M> {
    #[inline(always)]
    unsafe fn bytes(&mut self, memory: *mut u8, len: usize) {
        // SAFETY: every caller keeps within the frame and one block.
        unsafe { self.mover.copy(memory, self.frame.ptr, len) };
        self.advance(len);
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) {
        let left = if self.mover.room() == 0 { 0 } else { self.frame.len - len };
        self.frame = Segment { ptr: self.frame.ptr.wrapping_add(len), len: left };
    }

    /// Copies blocks that all fit. Short ones of the usual lengths take no call.
    #[inline(always)]
    unsafe fn whole_blocks(&mut self, row: Row) {
        let row = Row { count: row.count.min(self.mover.room()), ..row };
        let (mover, frame) = (&mut self.mover, self.frame.ptr);
        macro_rules! by_length {
            ($($each:literal)*) => {
                match row.each {
                    $($each => (0..row.count).for_each(|at| mover.copy(row.at(at), frame.wrapping_add(at * $each), $each)),)*
                    each => (0..row.count).for_each(|at| mover.copy(row.at(at), frame.wrapping_add(at * each), each)),
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe { by_length!(1 2 4 8 12 16 24 32 64) };
        self.advance(row.count * row.each);
    }

    /// Copies blocks like those of `row` from `start` on, but for `skip` bytes, as far as the frame goes.
    #[inline(never)]
    unsafe fn some_blocks(&mut self, start: *mut u8, row: &Row, skip: usize) {
        let row = Row { start, ..*row };
        let (mut next, inside) = (skip / row.each, skip % row.each);
        // SAFETY: each copy keeps within the frame and the row.
        unsafe {
            if inside > 0 {
                self.bytes(
                    row.at(next).wrapping_add(inside),
                    self.frame.len.min(row.each - inside),
                );
                next += 1;
            }
            let count = (row.count - next).min(self.frame.len / row.each);
            self.whole_blocks(Row { start: row.at(next), count, ..row });
            if next + count < row.count && self.frame.len > 0 {
                self.bytes(row.at(next + count), self.frame.len);
            }
        }
    }

    /// The same for the turns of a loop around `list`.
    unsafe fn turns(&mut self, list: &[Entry], turns: &Row, skip: usize, level: usize) {
        // SAFETY: a list of one entry has no loop.
        unsafe {
            if let [only @ Entry { count: 1, .. }] = list {
                return self.some_blocks(only.blocks(turns.start).start, turns, skip);
            }
            let (first, mut skip) = (skip / turns.each, skip % turns.each);
            for turn in first..turns.count {
                self.list(list, turns.at(turn), std::mem::take(&mut skip), level);
                if self.frame.len == 0 {
                    break;
                }
            }
        }
    }

    /// The same for one turn.
    #[inline(always)]
    unsafe fn list(&mut self, list: &[Entry], base: *mut u8, skip: usize, level: usize) {
        let mark = self.marks.get(level).filter(|it| it.offset <= skip && it.list == list.as_ptr());
        let (mut index, mut offset) = mark.map_or((0, 0), |mark| (mark.index, mark.offset));
        while let Some(entry) = list.get(index) {
            let (skip, mut last) = (skip.saturating_sub(offset), index);
            // SAFETY: the kind says what the entry is, and a loop's last entry is passed over.
            let len = unsafe {
                if entry.kind == LOOP {
                    last += entry.count as usize;
                    let (count, each) = (entry.length.turns as usize, list[last].stride as usize);
                    if skip < count * each {
                        let turns = Row { start: base, stride: entry.place, count, each };
                        self.turns(&list[index + 1..last], &turns, skip, level + 1);
                    }
                    count * each
                } else {
                    let row = entry.blocks(base);
                    let len = row.count * row.each;
                    if skip == 0 && len <= self.frame.len {
                        self.whole_blocks(row);
                    } else if skip < len {
                        self.some_blocks(row.start, &row, skip);
                    }
                    len
                }
            };
            if self.frame.len == 0 {
                if let Some(mark) = self.marks.get_mut(level) {
                    *mark = Mark { list: list.as_ptr(), index, offset };
                }
                return;
            }
            (index, offset) = (last + 1, offset + len);
        }
    }
}

/// A buffer of any datatype, on the host or on a device.
pub struct Walker {
    description: *const [Entry],
    elements: Row,
    is_on_device: bool,
    has_failed: bool,
    /// The bytes of the pieces that [`list`](Self::list) has given.
    listed: usize,
    marks: [Mark; LEVELS],
}

// SAFETY: it only describes memory.
unsafe impl Send for Walker {}

impl Walker {
    /// # Safety
    /// The buffer's memory and its datatype outlive every use of the walker.
    #[inline]
    pub unsafe fn new(buffer: Buffer<'_>) -> Self {
        let Buffer { base, count, datatype } = buffer;
        Self {
            description: ptr::slice_from_raw_parts(datatype.entries, datatype.entry_count),
            elements: Row { start: base, stride: datatype.extent(), count, each: datatype.size },
            is_on_device: buffer.is_on_device(),
            has_failed: false,
            listed: 0,
            marks: [Mark { list: ptr::null(), index: 0, offset: 0 }; LEVELS],
        }
    }

    /// Whether every copy so far went well.
    #[inline]
    pub fn result(&self) -> prepost::Result<()> {
        if self.has_failed {
            Err(Error::System("a copy to or from a device has failed".into()))
        } else {
            Ok(())
        }
    }

    /// Lists where the next pieces of the buffer lie, and says how many. It touches none, so they
    /// may be another process's.
    pub fn list(&mut self, pieces: &mut [Segment]) -> usize {
        let (room, len) = (pieces.len(), self.elements.count * self.elements.each - self.listed);
        if room == 0 || len == 0 {
            return 0;
        }
        let frame = Segment { ptr: ptr::null_mut(), len };
        let mut walk = Walk { mover: List(pieces.iter_mut()), frame, marks: &mut self.marks };
        // SAFETY: the datatype is alive, as was promised to `new`.
        unsafe { walk.turns(&*self.description, &self.elements, self.listed, 0) };
        self.listed += walk.frame.ptr.addr();
        room - walk.mover.room()
    }

    /// Where all the pieces lie.
    pub fn pieces(mut self) -> impl Iterator<Item = Segment> {
        let batches = std::iter::from_fn(move || {
            let mut batch = [Segment { ptr: ptr::null_mut(), len: 0 }; 64];
            let count = self.list(&mut batch);
            (count > 0).then(|| batch.into_iter().take(count))
        });
        batches.flatten()
    }

    /// # Safety
    /// `frame` is valid.
    #[inline(always)]
    unsafe fn walk(&mut self, mover: impl Mover, packs: bool, offset: usize, frame: Segment) {
        let Self { description, elements, is_on_device, has_failed, marks, .. } = self;
        if frame.len == 0 || offset >= elements.count * elements.each {
            return;
        }
        // SAFETY: the caller's promise, and the one made to `new`.
        unsafe {
            if *is_on_device {
                let mover = Device { packs, has_failed };
                Walk { mover, frame, marks }.turns(&**description, elements, offset, 0);
            } else {
                Walk { mover, frame, marks }.turns(&**description, elements, offset, 0);
            }
        }
    }
}

impl Packing for Walker {
    unsafe fn pack(&mut self, offset: usize, frame: Segment) {
        // SAFETY: the caller's promise.
        unsafe { self.walk(Pack, true, offset, frame) }
    }

    fn has_failed(&self) -> bool {
        self.has_failed
    }

    unsafe fn unpack(&mut self, offset: usize, frame: Segment) {
        // SAFETY: the caller's promise.
        unsafe { self.walk(Unpack, false, offset, frame) }
    }

    fn finish(&mut self) -> Poll<prepost::Result<()>> {
        Poll::Ready(self.result())
    }
}
