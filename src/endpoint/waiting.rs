//! Making progress, and waiting for it: spinning at first, then yielding, then sleeping.

use std::{os::fd::BorrowedFd, time::Duration};

use super::{Endpoint, borrowing::RECHECK};
use crate::{callbacks, protocol::Engine, rail::RailSet};

/// The polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
/// About two microseconds of looks at one ring: enough for an answer from a distant core.
const PEEKS: u32 = 1024;
/// The most blocking receives in a row that end without a poll.
const UNPOLLED: u32 = POLLS_PER_LOOK;
/// How long nothing must happen before we ask whether another process wants the core.
const SPIN: Duration = Duration::from_micros(20);
/// How long nothing must happen before we sleep, on a core of our own and on a shared one.
const DOZE: Duration = Duration::from_millis(2);
const CROWDED_DOZE: Duration = Duration::from_micros(300);
/// A yield that takes this long may have let another process run. The kernel must confirm it: with
/// some mitigations on, a yield to nobody takes as long.
const SWITCHED: Duration = Duration::from_micros(2);
/// After so many yields that found nobody waiting, the core counts as our own again.
const CROWD_MEMORY: u8 = 4;
/// A yield that takes this long has gone to a process that keeps the core. Spinning before the next
/// costs little beside that, and without it that process would get nearly all of the time.
const HOGGED: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct Waiter {
    /// Above zero while the core is shared, when spinning only delays the peer.
    crowded: u8,
    /// Calls of `pause` since anything happened.
    pauses: u32,
    /// The rails have been told that we sleep.
    armed: bool,
    /// Receives that have watched one ring alone since the last that polled.
    unpolled: u32,
}

impl Waiter {
    /// How many times a blocking receive may look at its peer's ring before it polls everything.
    /// Every so often none may, so that the other peers and the tick have their turn.
    #[inline(always)]
    pub(super) fn peeks(&mut self) -> Option<u32> {
        self.unpolled += 1;
        let peeks = if self.crowded > 0 { 1 } else { PEEKS };
        (self.unpolled <= UNPOLLED).then_some(peeks)
    }

    pub(super) fn polls_now(&mut self) {
        self.unpolled = 0;
    }

    fn yielded(&mut self, took: Duration, was_preempted: impl FnOnce() -> bool) {
        self.crowded = match took {
            _ if took >= HOGGED => 0,
            _ if took >= SWITCHED && was_preempted() => CROWD_MEMORY,
            _ => self.crowded.saturating_sub(1),
        };
    }
}

/// The clock of one blocking call. It starts when the call first has time to spare.
pub(super) struct Watch {
    timeout: Option<Duration>,
    started: Option<Duration>,
    idle_since: Option<Duration>,
}

impl Watch {
    #[inline(always)]
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, started: None, idle_since: None }
    }

    pub(super) fn has_deadline(&self) -> bool {
        self.timeout.is_some()
    }

    pub(super) fn left(&mut self, now: Duration) -> Duration {
        let spent = now.saturating_sub(*self.started.get_or_insert(now));
        self.timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(spent))
    }
}

impl<R: RailSet> Endpoint<R> {
    /// Reads what has arrived and sends what can go, and says whether anything happened. It never
    /// blocks.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.watch_ring() || self.poll_and_tick()
    }

    /// Watches the ring that the newest receive waits on, and says whether that brought a message.
    /// An answer is often about to come, and a poll would be late to see it. This happens once for
    /// new receives, and for a quarter as long as in a blocking one.
    #[inline(always)]
    pub(super) fn watch_ring(&mut self) -> bool {
        let Some(peer) = self.engine.take_awaited() else { return false };
        let peeks = self.waiter.peeks().filter(|_| !self.waiter.armed);
        let any = peeks.is_some_and(|peeks| self.engine.watch(peer, peeks.div_ceil(4)));
        if !any {
            self.waiter.polls_now();
        }
        any
    }

    #[inline]
    fn poll_and_tick(&mut self) -> bool {
        if self.waiter.armed {
            self.disarm();
        }
        self.waiter.polls_now();
        let active = self.engine.poll();
        self.resume_panic();
        if active {
            self.waiter.pauses = 0;
            if !self.engine.polls().is_multiple_of(POLLS_PER_LOOK.into()) {
                return true;
            }
        }
        (self.engine.tick_if_due() && self.engine.poll()) | active
    }

    /// Lets a callback's panic go on, between two steps of the engine. A close is finished first.
    #[inline(always)]
    fn resume_panic(&self) {
        if callbacks::may_have_panicked() && self.owner.is_some() {
            callbacks::resume();
        }
    }

    /// Blocks until [`progress`](Self::progress) has something to do. Returns false if the timeout
    /// came first.
    pub fn park(&mut self, timeout: Option<Duration>) -> bool {
        let mut polled = false;
        self.watch_ring() || self.block_until(timeout, |_| std::mem::replace(&mut polled, true))
    }

    /// For a caller that spins on [`progress`](Self::progress), when that found nothing: gives the
    /// core away if another process is waiting for it.
    #[inline]
    pub fn pause(&mut self) {
        // An MPI also polls endpoints that it does not use, in the same loop as one that is busy.
        if self.engine.is_unused() {
            return;
        }
        self.waiter.pauses = self.waiter.pauses.wrapping_add(1);
        if self.waiter.crowded > 0 || self.waiter.pauses.is_multiple_of(8 * POLLS_PER_LOOK) {
            self.yield_core();
        }
    }

    /// For a caller that yields by itself in place of [`pause`](Self::pause), which would find this
    /// out: says that other threads want the core, so that no call spins on a peer. From
    /// then on, long messages take the ways that need no idle core.
    #[inline]
    pub fn assume_shared_core(&mut self) {
        self.waiter.crowded = CROWD_MEMORY;
        self.engine.share_core();
    }

    /// Prepares for the caller to sleep on [`descriptor`](Self::descriptor), and returns for how
    /// long it may. `None` means that something has just happened instead. The next call that
    /// polls undoes this; a send or receive that is started meanwhile needs a new `arm`.
    pub fn arm(&mut self) -> Option<Duration> {
        if self.progress() {
            return None;
        }
        self.engine.rails_mut().set_sleeping(true);
        self.waiter.armed = true;
        (!self.engine.poll()).then(|| self.engine.longest_sleep())
    }

    /// What becomes readable when an [armed](Self::arm) endpoint has something to do.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.engine.rails().descriptor()
    }

    #[cold]
    fn disarm(&mut self) {
        self.waiter.armed = false;
        self.engine.rails_mut().set_sleeping(false);
        let now = self.engine.rails_mut().now();
        self.engine.tick(now);
    }

    #[cold]
    pub(super) fn yield_core(&mut self) {
        let rails = self.engine.rails_mut();
        let before = rails.precise_now();
        rails.yield_now();
        let took = rails.precise_now().saturating_sub(before);
        self.waiter.yielded(took, || self.engine.rails_mut().was_preempted());
    }

    /// Polls until `done`, which is asked first and then whenever something has happened. Returns
    /// false if the timeout came first.
    #[inline(always)]
    pub(super) fn block_until(
        &mut self,
        timeout: Option<Duration>,
        done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        self.block_within(&mut Watch::new(timeout), done)
    }

    /// The same, for one of several waits that share a deadline.
    #[inline(always)]
    pub(super) fn block_within(
        &mut self,
        watch: &mut Watch,
        mut done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        done(&mut self.engine) || self.poll_until(watch, done)
    }

    /// The same, for something that may come with no event.
    pub(super) fn recheck_until(
        &mut self,
        watch: &mut Watch,
        mut done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        loop {
            let left = watch.left(self.engine.rails().precise_now());
            if self.block_until(Some(left.min(RECHECK)), &mut done) || done(&mut self.engine) {
                return true;
            }
            if left <= RECHECK {
                return false;
            }
        }
    }

    #[inline(never)]
    fn poll_until(
        &mut self,
        watch: &mut Watch,
        mut done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        if self.waiter.armed {
            self.disarm();
        }
        loop {
            let mut active = self.engine.poll();
            self.resume_panic();
            // Counted across calls, so that an endpoint that is never idle still ticks.
            let look = self.engine.polls().is_multiple_of(POLLS_PER_LOOK.into());
            if active {
                watch.idle_since = None;
                if look {
                    self.engine.tick_if_due();
                }
                if done(&mut self.engine) {
                    return true;
                }
            }
            let hurried = watch.timeout == Some(Duration::ZERO);
            if look || (!active && self.waiter.crowded > 0) || hurried {
                let in_time;
                (in_time, active) = self.rest(watch, active);
                if active && done(&mut self.engine) {
                    return true;
                }
                if !in_time {
                    return false;
                }
            }
        }
    }

    /// Looks at the clock, and yields or sleeps if nothing has happened for long enough. Returns
    /// whether there is time left, and whether anything happened.
    #[inline(never)]
    fn rest(&mut self, watch: &mut Watch, busy: bool) -> (bool, bool) {
        let now = self.engine.rails_mut().precise_now();
        let left = watch.left(now);
        let active = (self.engine.tick_if_due() || self.engine.has_chores()) && self.engine.poll();
        if active || busy || left.is_zero() {
            watch.idle_since = None;
            return (!left.is_zero(), active);
        }
        let idle = now.saturating_sub(*watch.idle_since.get_or_insert(now));
        let crowded = self.waiter.crowded > 0;
        if idle >= if crowded { CROWDED_DOZE } else { DOZE } {
            let limit = self.arm();
            match limit {
                Some(limit) => self.engine.rails_mut().sleep(limit.min(left)),
                None => watch.idle_since = None,
            }
            if self.waiter.armed {
                self.disarm();
            }
            return (true, limit.is_none());
        }
        if crowded || idle >= SPIN {
            self.yield_core();
        }
        (true, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_yields_show_a_shared_core_only_while_they_go_to_another_process() {
        let mut waiter = Waiter::default();
        let mut is_crowded_after = |preempted: &[bool]| {
            preempted.iter().for_each(|&preempted| waiter.yielded(2 * SWITCHED, || preempted));
            waiter.crowded > 0
        };
        assert!(!is_crowded_after(&[false]));
        assert!(is_crowded_after(&[true, false]));
        assert!(!is_crowded_after(&[false; CROWD_MEMORY as usize]));
    }
}
