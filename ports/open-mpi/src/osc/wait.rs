//! Waiting for other ranks, and serving them meanwhile.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use super::{
    desk::{self, serve},
    watch::{Watches, report},
    window::Window,
};
use crate::{
    code::Result,
    mpi::mpi,
    runtime::idle_turn,
    witness::{Wait, Waiting},
};

/// The turns between two polls of the engine, when what we wait for does not come through it.
const TURNS_PER_POLL: u32 = 16;
/// The turns between two looks at the clock.
const TURNS_PER_LOOK: u32 = 64;
/// How often a long wait has the engine watch those whom it is for. That takes a connection.
const PATIENCE: Duration = Duration::from_millis(250);
/// How many are watched at once, in turn, if it cannot tell which.
const ROLL: usize = 16;
/// Of so many calls that could make progress in a near window, one does.
const BREATHS: u32 = 256;

/// What a wait is for, in the words of `prepost why`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    SharedLock,
    ExclusiveLock,
    Fence,
    Post,
    Complete,
}

pub enum Awaited {
    /// The wait is over.
    Nothing,
    Rank(usize),
    /// Those who share a lock.
    Unknown,
}

impl Awaited {
    pub fn unless(over: bool, rank: usize) -> Result<Self> {
        Ok(if over { Self::Nothing } else { Self::Rank(rank) })
    }
}

impl Window {
    /// Makes progress until `look` awaits nothing, or one whom it awaits is lost.
    #[inline(always)]
    pub fn wait(&self, mut look: impl FnMut() -> Result<Awaited>) -> Result<()> {
        match look()? {
            Awaited::Nothing => Ok(()),
            _ => self.keep_waiting(None, &mut look),
        }
    }

    /// The same, for something that the program on another rank has to do. The `purpose` comes with
    /// the rank whose lock it is, if it is a lock.
    #[inline(always)]
    pub fn wait_for(
        &self,
        purpose: (Purpose, Option<usize>),
        mut look: impl FnMut() -> Result<Awaited>,
    ) -> Result<()> {
        match look()? {
            Awaited::Nothing => Ok(()),
            _ => self.keep_waiting(Some(purpose), &mut look),
        }
    }

    #[inline(never)]
    fn keep_waiting(
        &self,
        purpose: Option<(Purpose, Option<usize>)>,
        look: &mut dyn FnMut() -> Result<Awaited>,
    ) -> Result<()> {
        let mut noted: Option<(usize, Waiting)> = None;
        let (mut turns, mut since, mut roll, mut watches) = (0u32, None, 0, Watches::default());
        loop {
            turns = turns.wrapping_add(1);
            if !self.near || turns.is_multiple_of(TURNS_PER_POLL) || mpi().yields() {
                idle_turn(turns);
            } else {
                serve();
                std::hint::spin_loop();
            }
            let loss = watches.loss();
            let suspects = match look()? {
                Awaited::Nothing => return Ok(()),
                Awaited::Rank(rank) => rank..rank + 1,
                Awaited::Unknown => roll..roll + ROLL.min(self.targets.len()),
            };
            report(loss)?;
            if !turns.is_multiple_of(TURNS_PER_LOOK) {
                continue;
            }
            if let Some((purpose, rank)) = purpose
                && let rank = rank.unwrap_or(suspects.start)
                && noted.as_ref().is_none_or(|it| it.0 != rank)
            {
                drop(noted.take());
                noted = Some((rank, Waiting::begin(Wait::Window(self, purpose, rank))));
            }
            if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                (since, roll) = (None, suspects.end);
                watches.keep_on(self, suspects.map(|rank| rank % self.targets.len()))?;
            }
        }
    }

    /// For a call that a program may repeat while it watches its window. Others must be served
    /// meanwhile, and its own messages must move.
    #[inline(always)]
    pub fn breathe(&self) {
        let breaths = self.breaths.load(Relaxed).wrapping_add(1);
        self.breaths.store(breaths, Relaxed);
        if !self.near || breaths.is_multiple_of(BREATHS) {
            (mpi().progress)();
        } else {
            serve();
        }
    }

    /// Counts a breath and says so, if [`breathe`](Self::breathe) would do no more than that.
    #[inline(always)]
    pub fn holds_breath(&self) -> bool {
        let breaths = self.breaths.load(Relaxed).wrapping_add(1);
        let holds = self.near && !breaths.is_multiple_of(BREATHS) && !desk::any();
        if holds {
            self.breaths.store(breaths, Relaxed);
        }
        holds
    }
}
