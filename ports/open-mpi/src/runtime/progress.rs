//! Polling the endpoint, handing out its completions, and waiting.

use std::{ffi::c_int, mem, thread};

use prepost::Completion;

use super::{Handler, POINT_TO_POINT, Runtime, lock::try_with, with};
use crate::{mpi::mpi, osc, pml};

/// The turns of a wait between two runs of Open MPI's progress, which moves non-blocking
/// collectives and much else. A turn that yields takes far longer.
const TURNS: u32 = 64;
const YIELDING_TURNS: u32 = 4;

impl Runtime {
    /// Hands out the completions that wait, and says how many there were.
    #[inline(always)]
    pub fn dispatch(&mut self) -> c_int {
        let mut count = 0;
        while self.engine.has_completion() {
            count += 1;
            match self.engine.next_received(|context| context[0] == POINT_TO_POINT) {
                Some((context, envelope)) => pml::received(self, context, &envelope),
                None => self.dispatch_any(),
            }
        }
        count
    }

    #[inline(never)]
    fn dispatch_any(&mut self) {
        match self.engine.next_completion() {
            Some(ref done @ Completion { context: [POINT_TO_POINT, ..], .. }) => {
                pml::completed(self, done);
            }
            None | Some(Completion { context: [0, ..], .. }) => {}
            Some(done) => {
                // SAFETY: only `track` sets any other context.
                (unsafe { mem::transmute::<usize, Handler>(done.context[0]) })(self, done)
            }
        }
    }

    /// Says how much happened. It polls only if nothing had finished already.
    #[inline(always)]
    fn advance(&mut self) -> c_int {
        let was_active = !self.matching().has_completion() && self.engine.progress();
        let count = self.dispatch() + c_int::from(was_active);
        if count == 0 {
            self.rest();
        }
        count
    }

    /// A poll has found nothing. Where Open MPI does not yield, the engine finds out whether to.
    #[inline(always)]
    fn rest(&mut self) {
        if mpi().yields() {
            self.engine.assume_shared_core();
        } else {
            self.engine.pause();
        }
        self.peers.warn_if_stranded();
    }
}

/// Polls once, and says how much happened. Open MPI calls this from its own progress.
#[inline(never)]
pub fn progress() -> c_int {
    let (count, has_deferred) = try_with(
        #[inline(always)]
        |runtime| (runtime.advance(), !runtime.deferred.is_empty()),
    )
    .unwrap_or((0, false));
    osc::progress();
    if has_deferred { count + run_deferred() } else { count }
}

#[inline(never)]
fn run_deferred() -> c_int {
    let mut count = 0;
    while let Some((work, argument)) = with(|runtime| runtime.deferred.pop_front()) {
        // SAFETY: the promise that was made to `later`.
        unsafe { work(argument) };
        count += 1;
    }
    count
}

/// Makes progress until `done`. The runtime must not be in use.
#[inline(always)]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let mut turn = 0u32;
    while !done() {
        turn = turn.wrapping_add(1);
        idle_turn(turn);
    }
}

/// The turn with this number of a loop that waits for something.
#[inline(always)]
pub fn idle_turn(turn: u32) {
    let yields = mpi().yields();
    if turn.is_multiple_of(if yields { YIELDING_TURNS } else { TURNS }) {
        (mpi().progress)();
    } else if progress() == 0 && yields {
        thread::yield_now();
    }
}
