//! The memory that is attached to a dynamic window. Origins check an address against it, so that a
//! wrong one is an error of theirs and not a crash of the target.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytemuck::cast_slice_mut;

use super::{
    board::Board,
    making::is_of_host,
    window::{Target, Window},
};
use crate::code::{Code, Result};

const SLOTS: usize = 255;

/// The first address and the one past the last.
pub type Range = [usize; 2];

/// An entry keeps its slot, and an origin hears of it through some message. So it needs no lock.
#[repr(C)]
pub struct Table {
    /// No later slot has ever been used.
    used: AtomicUsize,
    /// How many ranges found no slot. While there are any, every address passes.
    unlisted: AtomicUsize,
    slots: [[AtomicUsize; 2]; SLOTS],
}

impl Table {
    fn ranges(&self) -> impl Iterator<Item = Range> {
        let listed = self.slots.iter().take(self.used.load(Relaxed)).map(load);
        listed.chain((self.unlisted.load(Relaxed) > 0).then_some([0, usize::MAX]))
    }
}

fn load(slot: &[AtomicUsize; 2]) -> Range {
    slot.each_ref().map(|word| word.load(Relaxed))
}

/// One datatype may span several attachments, so only the ends of `span` are looked for.
fn cover<I: Iterator<Item = Range>>(ranges: impl Fn() -> I, [first, end]: Range) -> bool {
    [first, end - 1].iter().all(|byte| ranges().any(|[from, to]| (from..to).contains(byte)))
}

impl Window {
    pub fn attach(&self, base: usize, len: usize) -> Result<()> {
        let mut unlisted = self.unlisted.as_ref().ok_or(Code::RMA_FLAVOR)?.lock();
        let end = base.checked_add(len).filter(|_| base != 0).ok_or(Code::RMA_ATTACH)?;
        is_of_host(base, len).then_some(()).ok_or(Code::RMA_ATTACH)?;
        let table = &self.board().attachments;
        match table.slots.iter().position(|slot| load(slot)[0] == 0) {
            Some(free) => {
                table.slots[free][0].store(base, Relaxed);
                table.slots[free][1].store(end, Relaxed);
                table.used.fetch_max(free + 1, Relaxed);
            }
            None => unlisted.push(base),
        }
        table.unlisted.store(unlisted.len(), Relaxed);
        Ok(())
    }

    pub fn detach(&self, base: usize) -> Result<()> {
        let mut unlisted = self.unlisted.as_ref().ok_or(Code::RMA_FLAVOR)?.lock();
        let table = &self.board().attachments;
        match table.slots.iter().find(|slot| base != 0 && load(slot)[0] == base) {
            Some(slot) => slot.iter().rev().for_each(|word| word.store(0, Relaxed)),
            None => {
                let at = unlisted.iter().rposition(|&it| it == base).ok_or(Code::BASE)?;
                unlisted.swap_remove(at);
            }
        }
        table.unlisted.store(unlisted.len(), Relaxed);
        Ok(())
    }

    /// A distant target's table is fetched only when our copy lacks the span.
    #[inline(never)]
    pub fn check_attached(&self, target: &Target, span: Range) -> Result<()> {
        let attached = if let Some(board) = target.board {
            cover(|| board.attachments.ranges(), span)
        } else {
            let known = || {
                let ranges = target.attachments.lock();
                cover(|| ranges.iter().copied(), span)
            };
            known() || self.fetch_attachments(target).map(|()| known())?
        };
        attached.then_some(()).ok_or(Code::RMA_RANGE)
    }

    fn fetch_attachments(&self, target: &Target) -> Result<()> {
        let mut words = [0usize; size_of::<Table>() / size_of::<usize>()];
        self.read_board(target, offset_of!(Board, attachments), cast_slice_mut(&mut words))?;
        // SAFETY: a table is that many words, and any values make one.
        let table: Table = unsafe { std::mem::transmute(words) };
        *target.attachments.lock() = table.ranges().collect();
        Ok(())
    }
}
