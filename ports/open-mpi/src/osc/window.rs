//! A window, and what it knows of each of its ranks.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use prepost::Region;

use super::{
    access::Access,
    attachments::Range,
    batch::{Batch, Misses},
    board::{Board, Flag},
    epochs::Exposure,
    far::Link,
    host::{Mapping, Process},
    mutex::Mutex,
};
use crate::{
    code::{Code, Result},
    mpi::{communicator::Group, window::Module},
};

/// How we reach a rank's memory.
pub enum Route {
    /// With loads and stores: our own, and what a neighbour has from `MPI_Win_allocate`.
    Mapped,
    /// Through the neighbour's desk, or else the kernel.
    Copied(Process),
    /// Through the engine.
    Far,
}

pub struct Target {
    pub rank: usize,
    pub route: Route,
    /// What its route calls the first byte: an address of ours, one of its own, or zero.
    pub base: usize,
    pub size: usize,
    pub unit: usize,
    /// Its size if a load or a store needs no check but that, and otherwise zero.
    pub direct: usize,
    /// Its board, if we have mapped it. It lasts only as long as the window.
    pub board: Option<&'static Board>,
    pub access: Access,
    pub misses: Misses,
    pub link: Link,
    /// Our copy of its attachments, if we have not mapped its board.
    pub attachments: Mutex<Vec<Range>>,
}

#[repr(C)]
pub struct Window {
    /// First, because it is all that Open MPI knows of a window of ours.
    pub module: Module,
    pub rank: usize,
    pub targets: Box<[Target]>,
    pub group: &'static Group,
    /// No rank has a far route to any. Otherwise all accumulates go through the engine, whose
    /// atomics do not heed the guard.
    pub near: bool,
    pub fenced: AtomicBool,
    pub locked_all: AtomicBool,
    pub barriers: AtomicU8,
    /// Calls that could have made progress since the last that did.
    pub breaths: AtomicU32,
    /// The ranks of `MPI_Win_start`, while its epoch lasts.
    pub started: Mutex<Option<Vec<usize>>>,
    pub posted: Mutex<Option<Exposure>>,
    pub batch: Mutex<Batch>,
    /// Only in a dynamic window: the attachments that its table has no room for.
    pub unlisted: Option<Mutex<Vec<usize>>>,
    pub own_board: &'static Board,
    pub regions: Vec<Region>,
    pub _mapping: Mapping,
}

impl Target {
    /// The flag, if we have mapped its board.
    pub fn flag(&self, flag: Flag) -> Option<&AtomicU8> {
        self.board.map(|board| flag_on(board, flag))
    }
}

fn flag_on(board: &Board, flag: Flag) -> &AtomicU8 {
    let address = std::ptr::from_ref(board).addr() + flag.offset();
    // SAFETY: the mapping has flags for all ranks of the window, and its provenance is exposed.
    unsafe { AtomicU8::from_ptr(std::ptr::with_exposed_provenance_mut(address)) }
}

impl Window {
    pub fn board(&self) -> &Board {
        self.own_board
    }

    pub fn flag(&self, flag: Flag) -> &AtomicU8 {
        flag_on(self.own_board, flag)
    }

    #[inline(always)]
    pub fn target(&self, rank: i32) -> Result<&Target> {
        self.targets.get(rank as usize).ok_or(Code::RANK)
    }

    /// The address, for the target's route, of a displacement. An operation touches bytes from
    /// `first` after it up to `end`, which must be in the window.
    #[inline(always)]
    pub fn locate(
        &self,
        target: &Target,
        displacement: isize,
        [first, end]: [isize; 2],
    ) -> Result<*mut u8> {
        let offset = displacement.checked_mul(target.unit as isize).ok_or(Code::RMA_RANGE)?;
        let [Some(first), Some(end)] = [first, end].map(|it| offset.checked_add(it)) else {
            return Err(Code::RMA_RANGE);
        };
        if first < 0 || end as usize > target.size {
            return Err(Code::RMA_RANGE);
        }
        if self.unlisted.is_some() {
            self.check_attached(target, [first as usize, end as usize])?;
        }
        Ok(std::ptr::with_exposed_provenance_mut(target.base.wrapping_add_signed(offset)))
    }
}
