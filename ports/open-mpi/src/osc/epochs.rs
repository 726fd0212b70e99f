//! Active synchronisation: fences, and post, start, complete and wait.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{
    access::State,
    board::Flag,
    far::Through,
    wait::{Awaited, Purpose},
    watch::{Watches, report},
    window::{Target, Window},
};
use crate::{
    code::{Code, Result},
    mpi::communicator::Group,
};

/// After so many calls of `MPI_Win_test` in vain, the engine watches the origin.
const TESTS: u32 = 256;

/// From `MPI_Win_post` until `MPI_Win_wait` or `MPI_Win_test` ends it.
#[derive(Default)]
pub struct Exposure {
    /// Those that have yet to complete.
    origins: Vec<usize>,
    tests: u32,
    watches: Watches,
}

impl Window {
    pub fn fence(&self, last: bool) -> Result<()> {
        if self.locked_all.load(Relaxed) || self.started.lock().is_some() {
            return Err(Code::RMA_SYNC);
        }
        self.fenced.store(!last, Relaxed);
        self.settle()
    }

    /// Returns once the operations of all ranks have taken effect. In each round of the barrier, a
    /// rank tells one twice as far away as in the last.
    pub fn settle(&self) -> Result<()> {
        self.flush_all(Through::All)?;
        let (number, ranks) = (self.barriers.load(Relaxed).wrapping_add(1), self.targets.len());
        self.barriers.store(number, Relaxed);
        (0..ranks.next_power_of_two().ilog2() as usize).try_for_each(|round| {
            let (flag, distance) = (Flag::Round(round), 1 << round);
            self.signal(&self.targets[(self.rank + distance) % ranks], flag, number)?;
            let (flag, from) = (self.flag(flag), (self.rank + ranks - distance) % ranks);
            // The other may be in the next barrier by now, and no further.
            self.wait_for((Purpose::Fence, None), || {
                Awaited::unless(flag.load(Acquire).wrapping_sub(number) <= 1, from)
            })
        })
    }

    pub fn post(&self, origins: &Group, unchecked: bool) -> Result<()> {
        let origins = origins.ranks_in(self.group)?;
        if self.posted.lock().is_some() {
            return Err(Code::RMA_SYNC);
        }
        for &rank in origins.iter().filter(|_| !unchecked) {
            self.signal(&self.targets[rank], Flag::Posted(self.rank), 1)?;
        }
        *self.posted.lock() = Some(Exposure { origins, ..Exposure::default() });
        Ok(())
    }

    /// A target's post is waited for only when the target is used.
    pub fn start(&self, targets: &Group, unchecked: bool) -> Result<()> {
        let (ranks, mut started) = (targets.ranks_in(self.group)?, self.started.lock());
        let accesses = || ranks.iter().map(|&rank| &self.targets[rank].access);
        if started.is_some() || accesses().any(|access| access.get() != State::Closed) {
            return Err(Code::RMA_SYNC);
        }
        let state = if unchecked { State::Started } else { State::Unposted };
        accesses().for_each(|access| access.set(state));
        *started = Some(ranks);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        let ranks = self.started.lock().take().ok_or(Code::RMA_SYNC)?;
        let targets = || ranks.iter().map(|&rank| &self.targets[rank]);
        let end = |target: &Target| {
            let ordered = self.open(target).and_then(|()| self.order(target));
            target.access.set(State::Closed);
            ordered?;
            self.flag(Flag::Posted(target.rank)).store(0, Relaxed);
            self.signal(target, Flag::Completed(self.rank), 1)
        };
        targets().map(end).fold(Ok(()), Result::and)?;
        targets().try_for_each(|target| self.drain(target, Through::Holding))
    }

    pub fn await_origins(&self) -> Result<()> {
        self.wait_for((Purpose::Complete, None), || self.close_exposure(&mut self.posted.lock()))
    }

    /// Says whether the exposure epoch is over.
    pub fn test(&self) -> Result<bool> {
        self.breathe();
        let mut posted = self.posted.lock();
        let loss = posted.as_ref().and_then(|exposure| exposure.watches.loss());
        let (Awaited::Rank(rank), Some(exposure)) =
            (self.close_exposure(&mut posted)?, &mut *posted)
        else {
            return Ok(true);
        };
        report(loss)?;
        exposure.tests = exposure.tests.wrapping_add(1);
        if exposure.tests.is_multiple_of(TESTS) {
            exposure.watches.keep_on(self, rank..=rank)?;
        }
        Ok(false)
    }

    /// Crosses off origins that have completed, and ends the epoch with the last.
    fn close_exposure(&self, posted: &mut Option<Exposure>) -> Result<Awaited> {
        let origins = &mut posted.as_mut().ok_or(Code::RMA_SYNC)?.origins;
        while let Some(&rank) = origins.last() {
            let flag = self.flag(Flag::Completed(rank));
            if flag.load(Acquire) == 0 {
                return Ok(Awaited::Rank(rank));
            }
            flag.store(0, Relaxed);
            origins.pop();
        }
        *posted = None;
        Ok(Awaited::Nothing)
    }

    fn signal(&self, target: &Target, flag: Flag, value: u8) -> Result<()> {
        match target.flag(flag) {
            Some(flag) => flag.store(value, Release),
            None => self.set_flag(target, flag, value)?,
        }
        Ok(())
    }
}
