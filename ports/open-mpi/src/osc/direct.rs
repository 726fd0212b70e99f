//! The usual operations on mapped memory, in as few instructions as they allow. Whatever is
//! unusual or wrong gives `None` before anything is touched, and takes the general way.

use std::{
    ptr,
    sync::atomic::{
        Ordering::{Acquire, Relaxed, Release, SeqCst},
        fence,
    },
};

use super::{
    Direction,
    board::held_by,
    copies::Place,
    update::{Action, Operands, copy, is_integer},
    window::{Target, Window},
};
use crate::mpi::datatype::Buffer;

impl Window {
    /// The target, and where the bytes of `place` are.
    #[inline(always)]
    fn find(&self, place: Place<'_>, len: usize) -> Option<(&Target, *mut u8)> {
        let target = self.targets.get(place.rank as usize).filter(|it| self.is_open(it))?;
        let offset = (place.displacement as usize).checked_mul(target.unit)?;
        let is_simple = place.datatype.has_no_gaps() && place.datatype.true_lb == 0;
        (is_simple && offset < target.direct && len <= target.direct - offset)
            .then(|| (target, ptr::with_exposed_provenance_mut(target.base + offset)))
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    #[inline(always)]
    pub unsafe fn transfer_directly(
        &self,
        direction: Direction,
        local: Buffer<'_>,
        place: Place<'_>,
    ) -> Option<()> {
        (local.count == place.count && ptr::eq(local.datatype, place.datatype)).then_some(())?;
        let (from, to) = direction.order(local.base, self.find(place, local.len())?.1);
        // SAFETY: the caller's promise, and the bytes are in the window.
        unsafe { copy(from, to, local.len()) };
        Some(())
    }

    /// For one element of the place's type.
    ///
    /// # Safety
    /// As for [`accumulate`](Self::accumulate).
    #[inline(always)]
    pub unsafe fn update_directly(
        &self,
        action: Action,
        operands: Operands,
        place: Place<'_>,
    ) -> Option<()> {
        let len = place.datatype.size;
        let is_simple = !action.computes() || (action == Action::SUM && is_integer(place.datatype));
        (is_simple && self.near && matches!(len, 4 | 8)).then_some(())?;
        let (target, memory) = self.find(place, len)?;
        let guard = &target.board?.guard.0;
        guard.compare_exchange(0, held_by(self.rank), Acquire, Relaxed).ok()?;
        macro_rules! through {
            ($word:ty) => {{
                let read = |at: *mut u8| at.cast::<$word>().read_unaligned();
                let write = |at: *mut u8, word| at.cast::<$word>().write_unaligned(word);
                let old = read(memory);
                match action {
                    Action::SUM => write(memory, old.wrapping_add(read(operands.values))),
                    Action::READ => {}
                    Action::SWAP if old != read(operands.comparands) => {}
                    _ => write(memory, read(operands.values)),
                }
                if !operands.results.is_null() {
                    write(operands.results, old);
                }
            }};
        }
        // SAFETY: the caller's promise, and the word is in the window.
        unsafe { if len == 8 { through!(u64) } else { through!(u32) } };
        guard.store(0, Release);
        Some(())
    }

    #[inline(always)]
    pub fn flush_directly(&self, rank: i32) -> Option<()> {
        self.targets.get(rank as usize).filter(|target| target.direct > 0)?;
        self.holds_breath().then(|| fence(SeqCst))
    }
}
