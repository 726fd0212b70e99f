//! Whether an operation on a target may go now. What an epoch has put off is done at the first.

use std::sync::atomic::{
    AtomicU8,
    Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use super::{
    board::{Flag, Word},
    locks::Sharing,
    wait::{Awaited, Purpose},
    window::{Target, Window},
};
use crate::code::{Code, Result};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum State {
    /// No epoch names it, though a fence may have opened all.
    Closed,
    /// In `MPI_Win_start`'s group. Its post has not been seen.
    Unposted,
    /// Under `MPI_Win_lock_all`, with its lock not asked for yet.
    Deferred,
    /// A thread is getting its lock.
    Locking,
    Started,
    /// Under a lock that the program promised not to need.
    Unchecked,
    Shared,
    Exclusive,
}

#[derive(Default)]
pub struct Access(AtomicU8);

impl Access {
    #[inline(always)]
    pub fn get(&self) -> State {
        // SAFETY: only states are stored, and zero is one.
        unsafe { std::mem::transmute(self.0.load(Acquire)) }
    }

    pub fn set(&self, state: State) {
        self.0.store(state as u8, Release);
    }

    /// Says whether it was `from`.
    pub fn change(&self, from: State, to: State) -> bool {
        self.0.compare_exchange(from as u8, to as u8, AcqRel, Acquire).is_ok()
    }
}

impl Window {
    /// The target of an operation, once it may be accessed.
    #[inline(always)]
    pub fn enter(&self, rank: i32) -> Result<&Target> {
        let target = self.target(rank)?;
        if !self.is_open(target) {
            self.open(target)?;
        }
        Ok(target)
    }

    #[inline(always)]
    pub fn is_open(&self, target: &Target) -> bool {
        let state = target.access.get();
        state >= State::Started || (state == State::Closed && self.fenced.load(Relaxed))
    }

    #[inline(never)]
    pub fn open(&self, target: &Target) -> Result<()> {
        self.wait_for((Purpose::Post, None), || match target.access.get() {
            State::Closed => Err(Code::RMA_SYNC),
            State::Unposted if self.flag(Flag::Posted(target.rank)).load(Acquire) != 0 => {
                target.access.set(State::Started);
                Ok(Awaited::Nothing)
            }
            State::Deferred if target.access.change(State::Deferred, State::Locking) => {
                let taken = self.acquire(target, Word::Epoch, Sharing::Shared);
                target.access.set(if taken.is_ok() { State::Shared } else { State::Deferred });
                taken.map(|()| Awaited::Nothing)
            }
            State::Unposted | State::Deferred | State::Locking => Ok(Awaited::Rank(target.rank)),
            _ => Ok(Awaited::Nothing),
        })
    }
}
