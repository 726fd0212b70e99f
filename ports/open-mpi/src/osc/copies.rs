//! Puts and gets.

use prepost::Segment;

use super::{
    Direction, batch,
    far::Through,
    host,
    pieces::{List, Pieces, convert},
    update::copy,
    wait::Awaited,
    window::{Route, Target, Window},
};
use crate::{
    code::{Code, Result},
    mpi::datatype::{Buffer, Datatype},
};

/// The target's side of an operation, as the program names it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub rank: i32,
    pub displacement: isize,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Place<'_> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.count.saturating_mul(self.datatype.size)
    }

    /// How far from the displacement its first byte lies, and the end of its last.
    fn span(self) -> Option<[isize; 2]> {
        let last = (self.count as isize - 1).checked_mul(self.datatype.extent())?;
        let Datatype { true_lb, true_ub, .. } = *self.datatype;
        Some([true_lb.checked_add(last.min(0))?, true_ub.checked_add(last.max(0))?])
    }
}

impl Window {
    /// The place, which is not empty, as a buffer at an address of the target's route.
    pub fn resolve<'a>(&self, target: &Target, place: Place<'a>) -> Result<Buffer<'a>> {
        let Place { displacement, count, datatype, .. } = place;
        let base = self.locate(target, displacement, place.span().ok_or(Code::RMA_RANGE)?)?;
        Ok(Buffer { base, count, datatype })
    }

    /// # Safety
    /// The program's promises, for `MPI_Put` or `MPI_Get`.
    #[inline(always)]
    pub unsafe fn transfer(
        &self,
        direction: Direction,
        local: Buffer<'_>,
        place: Place<'_>,
    ) -> Result<()> {
        let target = self.enter(place.rank)?;
        // SAFETY: the caller's promise, and the remote bytes are in the window.
        unsafe {
            if let Some(bytes @ Segment { len: len @ 1..=host::BYTES, .. }) = local.plain()
                && place.datatype.has_no_gaps()
                && place.count.wrapping_mul(place.datatype.size) == len
            {
                let first = place.datatype.true_lb;
                let base =
                    self.locate(target, place.displacement, [first, first + len as isize])?;
                let remote = Segment { ptr: base.wrapping_offset(first), len };
                return self.copy_piece(target, direction, &[bytes], remote);
            }
            self.transfer_described(target, direction, local, place)
        }
    }

    #[inline(never)]
    unsafe fn transfer_described(
        &self,
        target: &Target,
        direction: Direction,
        local: Buffer<'_>,
        place: Place<'_>,
    ) -> Result<()> {
        let (mut left, room) = direction.order(local.len(), place.len());
        if left == 0 || left > room {
            return if left == 0 { Ok(()) } else { Err(Code::TRUNCATE) };
        }
        let (remote, mut list) = (self.resolve(target, place)?, List::new());
        // SAFETY: as for `transfer`.
        unsafe {
            if let Route::Mapped = target.route {
                let (from, to) = direction.order(local, remote);
                return convert(from, to, left);
            }
            self.on_host(target, local, direction, |local| {
                let (mut local, mut remote) = (Pieces::of(local), Pieces::of(remote));
                while let len @ 1.. =
                    local.gather(left.min(remote.ahead()).min(host::BYTES), &mut list)
                {
                    self.copy_piece(target, direction, &list, remote.take(len))?;
                    left -= len;
                }
                if left == 0 { Ok(()) } else { Err(Code::TYPE) }
            })
        }
    }

    /// Runs `work` on `buffer`, or on a copy if it is in a device's memory.
    ///
    /// # Safety
    /// The buffer must allow what `direction` does to it.
    pub unsafe fn on_host(
        &self,
        target: &Target,
        buffer: Buffer<'_>,
        direction: Direction,
        work: impl FnOnce(Buffer<'_>) -> Result<()>,
    ) -> Result<()> {
        if !buffer.is_on_device() {
            return work(buffer);
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(buffer.len()).map_err(|_| Code::NO_MEM)?;
        let staged =
            Buffer { base: bytes.as_mut_ptr(), count: buffer.len(), datatype: Datatype::byte() };
        // SAFETY: the copy has room for the buffer, and outlasts the work on it.
        unsafe {
            convert(buffer, staged, staged.count)?;
            let worked = work(staged);
            worked.and(self.flush(target, Through::Holding))?;
            if direction == Direction::Get { convert(staged, buffer, staged.count) } else { Ok(()) }
        }
    }

    #[inline(always)]
    unsafe fn copy_piece(
        &self,
        target: &Target,
        direction: Direction,
        local: &[Segment],
        remote: Segment,
    ) -> Result<()> {
        // SAFETY: as for `transfer`.
        unsafe {
            match target.route {
                Route::Mapped => copy_mapped(direction, local, remote.ptr),
                Route::Copied(_) if remote.len <= batch::SHORT => {
                    self.batch_copy(target, direction, local, remote)?;
                }
                Route::Copied(_) => self.copy_now(target, direction, local, &[remote])?,
                Route::Far => self.copy_far(target, direction, local, remote)?,
            }
        }
        Ok(())
    }

    /// Copies between two lists of as many bytes, which one system call could take, and waits.
    ///
    /// # Safety
    /// The local memory must allow the copy, and the remote be in the window.
    #[inline(never)]
    pub unsafe fn copy_now(
        &self,
        target: &Target,
        direction: Direction,
        local: &[Segment],
        remote: &[Segment],
    ) -> Result<()> {
        if let Route::Copied(process) = &target.route {
            // SAFETY: the caller's promise.
            return match unsafe { process.copy(direction, local, remote) } {
                Ok(()) => Ok(()),
                // The engine says who has died.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                    self.wait(|| Ok(Awaited::Rank(target.rank)))
                }
                Err(error) => {
                    tracing::warn!(
                        "cannot reach the memory of a window's rank {}: {error}",
                        target.rank
                    );
                    Err(Code::RMA_RANGE)
                }
            };
        }
        let mut remote = remote.iter().map(|&piece| Pieces::from(piece)).peekable();
        let started = local.iter().try_for_each(|&piece| {
            let mut piece = Pieces::from(piece);
            while let Some(next) = remote.peek_mut().filter(|_| piece.ahead() > 0) {
                let part = next.take(piece.ahead());
                // SAFETY: the caller's promise, and we wait below.
                unsafe { self.copy_piece(target, direction, &[piece.take(part.len)], part)? };
                if next.ahead() == 0 {
                    remote.next();
                }
            }
            Ok(())
        });
        started.and(self.drain(target, Through::All))
    }
}

#[inline(always)]
unsafe fn copy_mapped(direction: Direction, local: &[Segment], mut remote: *mut u8) {
    for piece in local {
        let (from, to) = direction.order(piece.ptr, remote);
        // SAFETY: as for `transfer`.
        unsafe { copy(from, to, piece.len) };
        remote = remote.wrapping_add(piece.len);
    }
}
