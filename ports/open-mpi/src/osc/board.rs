//! The words by which the ranks of a window synchronise.
//!
//! Each rank has a board. Its neighbours map it, and the rest reach it as a region of the engine,
//! whose atomics are the CPU's too. So the two kinds of origin can share a lock.

use std::{
    mem::offset_of,
    sync::atomic::{AtomicU8, AtomicU64},
};

use super::{attachments::Table, desk::Desk};

/// Two cache lines, which processors fetch together.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

/// All zero at first. Two [`Flag`]s for each rank of the window follow it.
#[repr(C)]
pub struct Board {
    pub epoch: Apart<AtomicU64>,
    pub guard: Apart<AtomicU64>,
    rounds: Apart<[AtomicU8; 32]>,
    pub desk: Desk,
    pub attachments: Table,
}

/// A lock word. Its upper half is the [`holder`] of an exclusive lock, and its lower half counts
/// those who share it or wait to.
#[derive(Clone, Copy)]
pub enum Word {
    /// That of `MPI_Win_lock`.
    Epoch,
    /// What makes an accumulate atomic, where the engine does not.
    Guard,
}

/// A byte that one other rank sets.
#[derive(Clone, Copy)]
pub enum Flag {
    /// The number of the last barrier in which a round was passed.
    Round(usize),
    /// The rank has called `MPI_Win_post` for us.
    Posted(usize),
    /// The rank has called `MPI_Win_complete`.
    Completed(usize),
}

/// What a lock word holds while `rank` alone has it.
pub fn held_by(rank: usize) -> u64 {
    (rank as u64 + 1) << 32
}

pub fn holder(word: u64) -> Option<usize> {
    ((word >> 32) as usize).checked_sub(1)
}

impl Board {
    /// The room that one takes, with its flags.
    pub fn size(ranks: usize) -> usize {
        Flag::Posted(ranks).offset()
    }

    pub fn word(&self, word: Word) -> &AtomicU64 {
        match word {
            Word::Epoch => &self.epoch.0,
            Word::Guard => &self.guard.0,
        }
    }
}

impl Word {
    pub fn offset(self) -> usize {
        match self {
            Self::Epoch => offset_of!(Board, epoch),
            Self::Guard => offset_of!(Board, guard),
        }
    }
}

impl Flag {
    pub fn offset(self) -> usize {
        match self {
            Self::Round(round) => offset_of!(Board, rounds) + round,
            Self::Posted(rank) => size_of::<Board>() + 2 * rank,
            Self::Completed(rank) => size_of::<Board>() + 2 * rank + 1,
        }
    }
}
