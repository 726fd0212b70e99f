//! Passive synchronisation: locks, and flushes.
//!
//! Those who share a lock never wait for one who merely wants it alone. So a long
//! `MPI_Win_lock_all` and a waiting writer do not hold up a third rank between them.

use std::sync::atomic::{
    AtomicU64,
    Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst},
    fence,
};

use prepost::Operation;

use super::{
    access::State,
    board::{Word, held_by, holder},
    far::Through,
    wait::{Awaited, Purpose},
    window::{Route, Target, Window},
};
use crate::code::{Code, Result};

/// The pauses before each look at a guard that is taken.
const BACK_OFF: [u32; 3] = [32, 64, 128];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Exclusive,
}

impl Window {
    pub fn lock(&self, rank: i32, sharing: Sharing, unchecked: bool) -> Result<()> {
        let target = self.target(rank)?;
        if target.access.get() != State::Closed {
            return Err(Code::RMA_SYNC);
        }
        if !unchecked {
            self.acquire(target, Word::Epoch, sharing)?;
        }
        target.access.set(match sharing {
            _ if unchecked => State::Unchecked,
            Sharing::Shared => State::Shared,
            Sharing::Exclusive => State::Exclusive,
        });
        Ok(())
    }

    pub fn unlock(&self, rank: i32) -> Result<()> {
        let target = self.target(rank)?;
        if target.access.get() < State::Unchecked || self.locked_all.load(Relaxed) {
            return Err(Code::RMA_SYNC);
        }
        // Giving back a mapped lock is a fence too.
        let is_fenced = self.near && target.access.get() != State::Unchecked;
        self.begin_unlock(target)?;
        if is_fenced {
            self.breathe();
            return Ok(());
        }
        self.flush(target, Through::All)
    }

    /// The ranks whose locks we hold, each with whether we hold it alone.
    pub fn locks(&self) -> impl Iterator<Item = (usize, bool)> {
        let states = self.targets.iter().map(|target| (target.rank, target.access.get()));
        let held = states.filter(|(_, state)| matches!(state, State::Shared | State::Exclusive));
        held.map(|(rank, state)| (rank, state == State::Exclusive))
    }

    /// A distant target's lock takes a round trip, and is left until the target is used.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        if self.targets.iter().any(|target| target.access.get() != State::Closed) {
            return Err(Code::RMA_SYNC);
        }
        self.locked_all.store(true, Relaxed);
        let state = if unchecked { State::Unchecked } else { State::Deferred };
        self.targets.iter().for_each(|target| target.access.set(state));
        self.targets.iter().filter(|it| it.board.is_some()).try_for_each(|it| self.open(it))
    }

    pub fn unlock_all(&self) -> Result<()> {
        if !self.locked_all.swap(false, Relaxed) {
            return Err(Code::RMA_SYNC);
        }
        let begun = self.targets.iter().map(|it| self.begin_unlock(it)).fold(Ok(()), Result::and);
        begun.and(self.flush_all(Through::All))
    }

    #[inline(always)]
    fn begin_unlock(&self, target: &Target) -> Result<()> {
        let state = target.access.get();
        target.access.set(State::Closed);
        self.order(target)?;
        match state {
            State::Shared => self.release(target, Word::Epoch, Sharing::Shared),
            State::Exclusive => self.release(target, Word::Epoch, Sharing::Exclusive),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    pub fn flush(&self, target: &Target, through: Through) -> Result<()> {
        match target.route {
            Route::Mapped => fence(SeqCst),
            Route::Copied(_) => self.submit()?,
            Route::Far => {}
        }
        if !self.near && !target.link.has_passed(through) {
            return self.drain(target, through);
        }
        self.breathe();
        target.link.health()
    }

    pub fn flush_all(&self, through: Through) -> Result<()> {
        self.submit()?;
        fence(SeqCst);
        self.breathe();
        let far = self.targets.iter().take_while(|_| !self.near);
        far.map(|target| self.drain(target, through)).fold(Ok(()), Result::and)
    }

    /// Makes our operations on `target` take effect before whatever we next do to its board.
    #[inline]
    pub fn order(&self, target: &Target) -> Result<()> {
        if let Route::Copied(_) = target.route {
            self.submit()?;
        }
        match target.board {
            _ if self.near => Ok(()),
            Some(_) => self.drain(target, Through::All),
            None => self.drain(target, Through::Unordered),
        }
    }

    /// Runs `work` with no other accumulate at work on the target's memory.
    #[inline(always)]
    pub fn guarded<T>(&self, target: &Target, work: impl FnOnce() -> T) -> Result<T> {
        match target.board {
            Some(board) => {
                let (guard, ours) = (&board.guard.0, held_by(self.rank));
                if guard.compare_exchange(0, ours, Acquire, Relaxed).is_err() {
                    self.back_off(guard);
                    self.acquire(target, Word::Guard, Sharing::Exclusive)?;
                }
            }
            None => self.acquire(target, Word::Guard, Sharing::Exclusive)?,
        }
        let result = work();
        match target.board {
            Some(board) => board.guard.0.store(0, Release),
            None => self.release(target, Word::Guard, Sharing::Exclusive)?,
        }
        Ok(result)
    }

    /// Each look at a guard takes its cache line from the holder. Ranks that all count on one
    /// target finish sooner if they take longer turns.
    #[cold]
    fn back_off(&self, guard: &AtomicU64) {
        for pauses in BACK_OFF {
            (0..pauses).for_each(|_| std::hint::spin_loop());
            if guard.load(Relaxed) == 0 {
                break;
            }
        }
    }

    #[inline(always)]
    pub fn acquire(&self, target: &Target, word: Word, sharing: Sharing) -> Result<()> {
        let share = self.share(sharing);
        match target.board {
            Some(board) if board.word(word).compare_exchange(0, share, AcqRel, Relaxed).is_ok() => {
                Ok(())
            }
            _ => self.contend(target, word, sharing),
        }
    }

    /// What our hold adds to a lock word.
    fn share(&self, sharing: Sharing) -> u64 {
        if sharing == Sharing::Shared { 1 } else { held_by(self.rank) }
    }

    #[inline(never)]
    fn contend(&self, target: &Target, word: Word, sharing: Sharing) -> Result<()> {
        let (mapped, ours) = (target.board.map(|board| board.word(word)), held_by(self.rank));
        let mut joined = false;
        let purpose =
            if sharing == Sharing::Shared { Purpose::SharedLock } else { Purpose::ExclusiveLock };
        let look = || {
            let joins = sharing == Sharing::Shared && !std::mem::replace(&mut joined, true);
            let seen = match (mapped, sharing) {
                (Some(word), _) if joins => word.fetch_add(1, AcqRel),
                (Some(word), Sharing::Shared) => word.load(Acquire),
                (Some(word), Sharing::Exclusive) => {
                    let take = |seen| (seen == 0).then_some(ours);
                    word.fetch_update(AcqRel, Acquire, take).unwrap_or_else(|seen| seen)
                }
                (None, Sharing::Shared) => {
                    self.fetch(target, word, Operation::Sum, joins.into())?
                }
                (None, _) => self.fetch(target, word, Operation::SwapIfEqual, ours)?,
            };
            Ok(match holder(seen) {
                Some(rank) => Awaited::Rank(rank),
                None if seen == 0 || sharing == Sharing::Shared => Awaited::Nothing,
                None => Awaited::Unknown,
            })
        };
        match word {
            Word::Epoch => self.wait_for((purpose, Some(target.rank)), look),
            Word::Guard => self.wait(look),
        }
    }

    #[inline(always)]
    fn release(&self, target: &Target, word: Word, sharing: Sharing) -> Result<()> {
        let share = self.share(sharing);
        match target.board {
            Some(board) => _ = board.word(word).fetch_sub(share, SeqCst),
            None => self.add(target, word, share.wrapping_neg())?,
        }
        Ok(())
    }
}
