//! Where a device buffer's bytes lie, and the fewest driver calls that copy a range of them.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    device::{Allocation, COPY, Device, Memory},
    driver::{Copy2d, Driver, Object, Plane},
};
use crate::{Error, Result, Segment, limits};

/// Evenly spaced blocks of memory, such as a column of a matrix. A [`Segment`] converts, as one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) stride: isize,
    pub(super) count: usize,
}

impl From<Segment> for Rows {
    fn from(only: Segment) -> Self {
        Self::new(only, 0, 1)
    }
}

impl Rows {
    /// `count` blocks like `first`, each beginning `stride` bytes after the one before.
    pub fn new(first: Segment, stride: isize, count: usize) -> Self {
        Self { start: first.ptr.expose_provenance(), len: first.len, stride, count }
    }

    pub(super) fn flat(start: usize, len: usize) -> Self {
        Self { start, len, stride: 0, count: 1 }
    }

    fn bytes(self) -> usize {
        self.len * self.count
    }

    fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(self.stride.wrapping_mul(index as isize))
    }

    /// From its lowest address to its highest, unless it is empty or those are no addresses.
    pub(super) fn extent(self) -> Option<Range<usize>> {
        self.len.checked_mul(self.count).filter(|&bytes| bytes > 0)?;
        let reach = self.stride.checked_mul(isize::try_from(self.count - 1).ok()?)?;
        let last = self.start.checked_add_signed(reach)?;
        Some(self.start.min(last)..self.start.max(last).checked_add(self.len)?)
    }

    /// Takes in `next`, if that only carries it on.
    fn absorb(&mut self, next: Self) -> bool {
        let stride = next.start.wrapping_sub(self.at(self.count - 1)) as isize;
        if (self.count, next.count, stride) == (1, 1, self.len as isize) {
            self.len += next.len;
        } else if self.len == next.len
            && [*self, next].iter().all(|it| it.count == 1 || it.stride == stride)
        {
            (self.stride, self.count) = (stride, self.count + next.count);
        } else {
            return false;
        }
        true
    }

    /// The bytes in `range`: the end of one block, whole blocks, and the beginning of another.
    fn cut(self, range: Range<usize>) -> impl Iterator<Item = Self> {
        let (first, last) = (range.start.div_ceil(self.len), range.end / self.len);
        let head = (first * self.len).min(range.end) - range.start;
        let tail = if last < first { 0 } else { range.end % self.len };
        let parts = [
            Self::flat(self.at(range.start / self.len) + range.start % self.len, head),
            Self { start: self.at(first), count: last.saturating_sub(first), ..self },
            Self::flat(self.at(last), tail),
        ];
        parts.into_iter().filter(|part| part.bytes() > 0)
    }

    /// Blocks of the same lengths, end to end from `start`.
    fn packed_at(self, start: usize) -> Self {
        Self { start, stride: self.len as isize, ..self }
    }
}

/// Each with the bytes that come before it.
type Placed = SmallVec<[(usize, Rows); 1]>;

/// A buffer that the driver knows.
#[derive(Clone, Debug)]
pub struct Layout {
    pub(super) rows: Placed,
    pub(super) len: usize,
    pub(super) device: &'static Device,
    /// That of the first rows.
    pub(super) allocation: Allocation,
}

/// Joins what can be one driver call.
fn merged(all: impl IntoIterator<Item = Rows>) -> Result<(Placed, usize)> {
    let (mut merged, mut len) = (Placed::new(), 0usize);
    for rows in all.into_iter().filter(|rows| rows.len > 0 && rows.count > 0) {
        let end = len.saturating_add(rows.len.saturating_mul(rows.count));
        limits::check(end, limits::MESSAGE, "bytes in a device buffer")?;
        let is_flat = rows.stride == rows.len as isize;
        let rows = if is_flat { Rows::flat(rows.start, rows.bytes()) } else { rows };
        if !merged.last_mut().is_some_and(|(_, last)| last.absorb(rows)) {
            merged.push((len, rows));
        }
        len = end;
    }
    Ok((merged, len))
}

impl Layout {
    /// Checks the rows against what the driver has given out. `None` if they are empty.
    pub fn new(rows: impl IntoIterator<Item = Rows>) -> Result<Option<Self>> {
        let ((rows, len), driver) = (merged(rows)?, Driver::get()?);
        let (mut first, mut known) = (None, Allocation::default());
        for (_, rows) in &rows {
            let extent = rows.extent().ok_or(Error::Invalid("the rows leave the address space"))?;
            if !known.holds(&extent) {
                known = Allocation::around(driver, extent.start);
            }
            if known.memory == Memory::Host {
                return Err(Error::Invalid("the buffer is not CUDA's memory, or has been freed"));
            } else if !known.holds(&extent) {
                return Err(Error::Invalid("the buffer runs past the end of its CUDA allocation"));
            }
            first.get_or_insert(known);
        }
        let Some(allocation) = first else { return Ok(None) };
        Ok(Some(Self { rows, len, device: Device::get(allocation.ordinal)?, allocation }))
    }

    pub fn device(&self) -> &'static Device {
        self.device
    }

    pub(super) fn only(&self) -> Option<Rows> {
        if let [(_, only)] = *self.rows { Some(only) } else { None }
    }

    fn cut(&self, range: Range<usize>) -> impl Iterator<Item = Rows> {
        cut(&self.rows, range)
    }

    /// Starts copying `range` to the memory at `flat`, or from it if `inwards`.
    ///
    /// # Safety
    /// Both sides allow the copy until it has ended, and the device's context is current.
    pub(super) unsafe fn copy(
        &self,
        (range, mut flat): (Range<usize>, usize),
        inwards: bool,
        stream: Object,
    ) -> Result<()> {
        self.cut(range).try_for_each(|ours| {
            let theirs = ours.packed_at(flat);
            flat += ours.bytes();
            let (from, to) = if inwards { (theirs, ours) } else { (ours, theirs) };
            // SAFETY: the caller's promise.
            unsafe { copy_rows(self.device, from, to, stream) }
        })
    }

    /// Whether [`copy_from`](Self::copy_from) can do without a buffer between the two.
    pub(super) fn fits(&self, source: &Self) -> bool {
        let [ours, theirs] = [self, source].map(Self::only);
        [ours, theirs].iter().flatten().any(|it| it.count == 1)
            || ours.zip(theirs).is_some_and(|(ours, theirs)| ours.len == theirs.len)
    }

    /// Starts filling our first `len` bytes from a `source` that [fits](Self::fits).
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(super) unsafe fn copy_from(&self, source: &Self, len: usize, stream: Object) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.only(), source.only()) {
                (_, Some(Rows { start, count: 1, .. })) => self.copy((0..len, start), true, stream),
                (Some(Rows { start, count: 1, .. }), _) => {
                    source.copy((0..len, start), false, stream)
                }
                _ => (source.cut(0..len).zip(self.cut(0..len)))
                    .try_for_each(|(from, to)| copy_rows(self.device, from, to, stream)),
            }
        }
    }
}

fn cut(rows: &[(usize, Rows)], range: Range<usize>) -> impl Iterator<Item = Rows> {
    let Range { start, end } = range;
    let first = rows.partition_point(|(before, rows)| before + rows.bytes() <= start);
    rows[first..].iter().take_while(move |(before, _)| *before < end).flat_map(
        move |&(before, rows)| {
            rows.cut(start.saturating_sub(before)..(end - before).min(rows.bytes()))
        },
    )
}

/// # Safety
/// As for [`Layout::copy`]. The two have the same blocks, whatever their strides.
unsafe fn copy_rows(device: &Device, from: Rows, to: Rows, stream: Object) -> Result<()> {
    let (driver, Rows { len, count, .. }) = (device.driver, from);
    let is_pitch = |rows: Rows| (len as isize..=device.max_pitch as isize).contains(&rows.stride);
    // SAFETY: the caller's promise.
    unsafe {
        if count > 1 && is_pitch(from) && is_pitch(to) {
            let [from, to] = [from, to].map(|it| Plane::new(it.start, it.stride as usize));
            let copy = Copy2d { from, to, width: len, height: count };
            return driver.check(COPY, (driver.cuMemcpy2DAsync_v2)(&copy, stream));
        }
        let copy = |at| (driver.cuMemcpyAsync)(to.at(at), from.at(at), len, stream);
        (0..count).try_for_each(|at| driver.check(COPY, copy(at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(rows: impl IntoIterator<Item = Rows>) -> Vec<usize> {
        let blocks = rows.into_iter().flat_map(|it| (0..it.count).map(move |n| (it.at(n), it.len)));
        blocks.flat_map(|(start, len)| start..start + len).collect()
    }

    #[test]
    fn any_range_of_merged_rows_has_the_addresses_of_the_rows_as_given() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let given: Vec<_> = (0..rng.usize(1..5))
                .map(|_| {
                    let (start, stride) = (rng.usize(100..108), rng.isize(-3..5));
                    Rows { start, len: rng.usize(0..4), stride, count: rng.usize(0..4) }
                })
                .collect();
            let ((rows, len), all) = (merged(given.clone()).unwrap(), addresses(given));
            let start = rng.usize(..=len);
            let range = start..rng.usize(start..=len);
            assert_eq!(len, all.len());
            assert_eq!(addresses(cut(&rows, range.clone())), all[range]);
        }
    }

    #[test]
    fn the_pieces_of_a_column_become_one_set_of_rows() {
        let (rows, _) = merged((0..1000).map(|row| Rows::flat(64 + row * 800, 8))).unwrap();
        assert_eq!(*rows, [(0, Rows { start: 64, len: 8, stride: 800, count: 1000 })]);
        assert_eq!(cut(&rows, 3..7997).count(), 3);
    }
}
