//! Accumulates and atomics.
//!
//! MPI asks for atomicity only among operations on one predefined type. For each type and window,
//! all ranks get it the same way: from the engine if the window is not near and the engine knows
//! the type, and otherwise from the target's guard.

use std::ptr::{self, null_mut};

use prepost::Segment;

use super::{
    Direction, batch,
    copies::Place,
    far,
    pieces::{List, Pieces, convert},
    update::{Action, Operands, Update},
    window::{Route, Target, Window},
};
use crate::{
    code::{Code, Result},
    mpi::{
        datatype::{Buffer, Datatype},
        mpi,
    },
};

/// The most bytes that are changed under one hold of the guard.
const CHUNK: usize = 128 << 10;
/// The longest piece that goes in a batch, in parts. The kernel would have to read it and write it.
const BATCHED: usize = 2 * batch::SHORT;

/// The origin's side of an accumulate. One that only reads has no values.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub values: Option<Buffer<'a>>,
    pub results: Option<Buffer<'a>>,
    /// One element, for a swap.
    pub comparand: *mut u8,
}

impl Window {
    /// # Safety
    /// The program's promises, for `MPI_Get_accumulate` and its like.
    #[inline(always)]
    pub unsafe fn accumulate(
        &self,
        action: Action,
        origin: Origin<'_>,
        place: Place<'_>,
    ) -> Result<()> {
        let target = self.enter(place.rank)?;
        let is_like = |it: Buffer| it.count == place.count && ptr::eq(it.datatype, place.datatype);
        // SAFETY: the caller's promise, and the remote bytes are in the window.
        unsafe {
            if origin.values.is_none_or(is_like)
                && origin.results.is_none_or(is_like)
                && let Some(update) = Update::new(action, place.datatype)
                && let len @ 1..=batch::SHORT = place.count * place.datatype.size
                && !mpi().devices.are_present()
            {
                let remote = Segment {
                    ptr: self.locate(target, place.displacement, [0, len as isize])?,
                    len,
                };
                let [values, results] =
                    [origin.values, origin.results].map(|it| it.map_or(null_mut(), |it| it.base));
                let operands = Operands { values, comparands: origin.comparand, results };
                return self.update_piece(target, update, operands, remote);
            }
            self.accumulate_described(target, action, origin, place)
        }
    }

    #[inline(never)]
    unsafe fn accumulate_described(
        &self,
        target: &Target,
        action: Action,
        origin: Origin<'_>,
        place: Place<'_>,
    ) -> Result<()> {
        let room = place.len();
        let len = origin.values.map_or(room, |values| values.len());
        if len == 0 || len > room || origin.results.is_some_and(|results| results.len() < len) {
            return if len == 0 { Ok(()) } else { Err(Code::TRUNCATE) };
        }
        let remote = self.resolve(target, place)?;
        let with =
            |buffer: Option<Buffer>,
             direction,
             work: &mut dyn FnMut(Option<Buffer<'_>>) -> Result<()>| match buffer {
                // SAFETY: as for `accumulate`.
                Some(buffer) => unsafe {
                    self.on_host(target, buffer, direction, |it| work(Some(it)))
                },
                None => work(None),
            };
        let comparand =
            (action == Action::SWAP).then_some(Buffer { base: origin.comparand, ..remote });
        with(comparand, Direction::Put, &mut |comparand| {
            with(origin.values, Direction::Put, &mut |values| {
                with(origin.results, Direction::Get, &mut |results| {
                    let comparand = comparand.map_or(null_mut(), |it| it.base);
                    let origin = Origin { values, results, comparand };
                    // SAFETY: as for `accumulate`.
                    unsafe { self.accumulate_pieces(target, action, origin, remote, len) }
                })
            })
        })
    }

    unsafe fn accumulate_pieces(
        &self,
        target: &Target,
        action: Action,
        origin: Origin<'_>,
        remote: Buffer<'_>,
        mut left: usize,
    ) -> Result<()> {
        // SAFETY: the datatypes last as long as the call.
        let walk = |buffer| unsafe { Pieces::of(buffer) };
        let (mut ours, mut theirs) =
            ([origin.values, origin.results].map(|it| it.map(walk)), walk(remote));
        // Only a replacement may mix types.
        let element = remote.datatype.element().unwrap_or(Datatype::byte());
        let update = Update::new(action, element);
        while left > 0 {
            let together =
                ours.iter_mut().flatten().map(Pieces::ahead).fold(theirs.ahead(), usize::min);
            let len = together.min(left).min(match target.route {
                _ if !self.near => far::ATOMIC,
                Route::Copied(_) if together <= BATCHED => batch::SHORT,
                Route::Copied(_) => 0,
                _ => CHUNK,
            });
            // SAFETY: as for `accumulate`.
            left -= unsafe {
                match update {
                    _ if together == 0 => return Err(Code::TYPE),
                    Some(update) if len > 0 => {
                        let [values, results] = ours
                            .each_mut()
                            .map(|it| it.as_mut().map_or(null_mut(), |it| it.take(len).ptr));
                        let operands = Operands { values, comparands: origin.comparand, results };
                        self.update_piece(target, update, operands, theirs.take(len))?;
                        len
                    }
                    _ => {
                        let len = left.min(CHUNK - CHUNK % element.size);
                        let what = (action, element, origin.comparand);
                        self.update_by_copies(target, what, &mut ours, &mut theirs, len)?;
                        len
                    }
                }
            };
        }
        Ok(())
    }

    /// On a copied route of a near window, the piece must be short.
    #[inline(always)]
    unsafe fn update_piece(
        &self,
        target: &Target,
        update: Update,
        operands: Operands,
        remote: Segment,
    ) -> Result<()> {
        // SAFETY: as for `accumulate`.
        unsafe {
            match target.route {
                _ if !self.near => self.update_far(target, update.for_engine()?, operands, remote),
                Route::Copied(_) => self.batch_update(target, update, operands, remote),
                _ => self.guarded(target, || update.apply(remote.ptr, operands, remote.len)),
            }
        }
    }

    /// Reads the next `len` bytes, changes them here, and writes them back.
    unsafe fn update_by_copies(
        &self,
        target: &Target,
        (action, element, comparands): (Action, &Datatype, *mut u8),
        [values, results]: &mut [Option<Pieces>; 2],
        theirs: &mut Pieces,
        len: usize,
    ) -> Result<()> {
        let (mut remote, mut list, mut found) = (Vec::new(), List::new(), 0);
        while let more @ 1.. = theirs.gather(len - found, &mut list) {
            remote.extend_from_slice(&list);
            found += more;
        }
        let (mut old, mut new) = (vec![0; len], vec![0; len]);
        // SAFETY: as for `accumulate`, and each copy is `len` bytes long.
        unsafe {
            values.iter_mut().for_each(|values| values.exchange(&mut new, false));
            let operands = Operands { values: new.as_mut_ptr(), comparands, results: null_mut() };
            let change = |bytes: &mut [u8]| {
                results.iter_mut().for_each(|results| results.exchange(bytes, true));
                let (memory, mut reduced) = (bytes.as_mut_ptr(), Ok(()));
                action.apply(memory, operands, len, || {
                    reduced = reduce_packed(action, element, [operands.values, memory], len);
                });
                reduced
            };
            self.submit()?;
            self.guarded(target, || self.rewrite(target, &remote, &mut old, action, change))?
        }
    }

    /// Reads `remote` into `bytes`, and writes back what `change` makes of them.
    pub fn rewrite(
        &self,
        target: &Target,
        remote: &[Segment],
        bytes: &mut [u8],
        action: Action,
        change: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let copy = |direction, mut bytes: &mut [u8]| {
            remote.chunks(super::host::PIECES).try_for_each(|pieces| {
                let len = pieces.iter().map(|piece| piece.len).sum();
                let part = bytes.split_off_mut(..len).ok_or(Code::TYPE)?;
                // SAFETY: the part is ours to write, and as long as the pieces.
                unsafe { self.copy_now(target, direction, &[part.into()], pieces) }
            })
        };
        copy(Direction::Get, bytes)?;
        change(bytes)?;
        if action == Action::READ { Ok(()) } else { copy(Direction::Put, bytes) }
    }
}

/// Open MPI computes on arrays, in which a pair such as `MPI_DOUBLE_INT` has padding.
///
/// # Safety
/// The values and the memory must be `len` bytes each.
unsafe fn reduce_packed(
    action: Action,
    element: &Datatype,
    [values, memory]: [*mut u8; 2],
    len: usize,
) -> Result<()> {
    let count = len / element.size;
    // SAFETY: the caller's promise, and the arrays have room for `count` elements.
    unsafe {
        if element.extent() == element.size as isize {
            action.reduce(Buffer { base: values, count, datatype: element }, memory);
            return Ok(());
        }
        let mut arrays = [(); 2].map(|()| vec![0u8; count * element.extent() as usize]);
        let [values_array, array] =
            arrays.each_mut().map(|it| Buffer { base: it.as_mut_ptr(), count, datatype: element });
        let packed = |base| Buffer { base, count: len, datatype: Datatype::byte() };
        convert(packed(values), values_array, len)?;
        convert(packed(memory), array, len)?;
        action.reduce(values_array, array.base);
        convert(array, packed(memory), len)
    }
}
