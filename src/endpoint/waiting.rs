//! Making progress, and waiting for it: spinning at first, then yielding, then sleeping.

use std::{os::fd::BorrowedFd, time::Duration};

use super::Endpoint;
use crate::{
    PeerId,
    channel::Channel,
    protocol::{Engine, express},
    rail::RailSet,
};

/// The polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
/// About two microseconds of looks at one ring: enough for an answer from a distant core.
const PEEKS: u32 = 1024;
/// The most blocking receives in a row that end without a poll.
const UNPOLLED: u32 = 32;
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
/// The longest sleep, so that ticks go on.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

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
    /// The last request that had been opened when the lineup was last watched.
    watched: u32,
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
#[derive(Default)]
struct Watch {
    started: Option<Duration>,
    idle_since: Option<Duration>,
}

impl<R: RailSet> Endpoint<R> {
    /// Reads what has arrived and sends what can go, and says whether anything happened. It never
    /// blocks.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.watch_lineup() || self.poll_and_tick()
    }

    /// Watches the ring that the first receive of the lineup waits on, and says whether that
    /// brought a message. An answer is often about to come, and a poll would be late to see it.
    /// This happens once for new requests, and for a quarter as long as in a blocking receive.
    #[inline(always)]
    pub(super) fn watch_lineup(&mut self) -> bool {
        let requests = &self.engine.core.requests;
        requests.lineup.is_waiting()
            && std::mem::replace(&mut self.waiter.watched, requests.last_opened())
                != self.waiter.watched
            && self.watch_ring()
    }

    #[inline(never)]
    fn watch_ring(&mut self) -> bool {
        let free = !self.engine.has_chores() && !self.waiter.armed;
        let Engine { core, peers, .. } = &mut self.engine;
        let source = core.requests.lineup.waiting().next().and_then(|first| first.source());
        if free
            && let Some(connection) = source.and_then(|peer| peers.connection_mut(PeerId(peer)))
            && let Some(peeks) = self.waiter.peeks()
            && express::fill_lineup(core, connection, 0, peeks.div_ceil(4)).any
        {
            return true;
        }
        self.waiter.polls_now();
        false
    }

    #[inline]
    fn poll_and_tick(&mut self) -> bool {
        if self.waiter.armed {
            self.disarm();
        }
        let active = self.poll();
        if active {
            self.waiter.pauses = 0;
            if !self.engine.core.counters.polls.is_multiple_of(POLLS_PER_LOOK.into()) {
                return true;
            }
        }
        (self.engine.tick_if_due() && self.poll()) | active
    }

    /// The one copy of the engine's poll that all callers share.
    #[inline(never)]
    fn poll(&mut self) -> bool {
        if self.engine.core.registers.log.is_some() {
            return self.poll_and_log();
        }
        self.engine.poll()
    }

    #[cold]
    #[inline(never)]
    fn poll_and_log(&mut self) -> bool {
        let _log = self.engine.core.registers.log.as_ref().map(tracing::dispatcher::set_default);
        self.engine.poll()
    }

    /// Blocks until [`progress`](Self::progress) has something to do. Returns false if the timeout
    /// came first.
    pub fn park(&mut self, timeout: Option<Duration>) -> bool {
        let mut polled = false;
        self.watch_lineup() || self.block_until(timeout, |_| std::mem::replace(&mut polled, true))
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

    /// Prepares for the caller to sleep on [`descriptor`](Self::descriptor), and returns for how
    /// long it may. `None` means that something has just happened instead. The next call that
    /// polls undoes this; a send or receive that is started meanwhile needs a new `arm`.
    pub fn arm(&mut self) -> Option<Duration> {
        if self.progress() {
            return None;
        }
        self.rails_mut().set_sleeping(true);
        self.waiter.armed = true;
        (!self.poll()).then_some(LONGEST_SLEEP)
    }

    /// What becomes readable when an [armed](Self::arm) endpoint has something to do.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.engine.core.fabric.rails.descriptor()
    }

    #[cold]
    fn disarm(&mut self) {
        self.waiter.armed = false;
        self.rails_mut().set_sleeping(false);
        let now = self.rails_mut().now();
        self.engine.tick(now);
    }

    /// Offers the core to others if a send waits for credit from a peer that has no ring for us,
    /// and so has a crowd of senders. Whichever ran beside that peer would otherwise get credit
    /// after credit for a whole time slice.
    pub(super) fn take_turns(&mut self, peer: PeerId) {
        if let Some(connection) = self.engine.peers.connection(peer)
            && !connection.backlog.is_empty()
            && connection.channels.first().is_some_and(Channel::goes_without_ring)
        {
            self.yield_core();
        }
    }

    #[cold]
    fn yield_core(&mut self) {
        let rails = self.rails_mut();
        let before = rails.precise_now();
        rails.yield_now();
        let took = rails.precise_now().saturating_sub(before);
        self.waiter.yielded(took, || self.engine.core.fabric.rails.was_preempted());
    }

    /// Polls until `done`, which is asked first and then whenever something has happened. Returns
    /// false if the timeout came first.
    #[inline(always)]
    pub(super) fn block_until(
        &mut self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        done(&mut self.engine) || self.poll_until(timeout, done)
    }

    #[inline(never)]
    fn poll_until(
        &mut self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Engine<R>) -> bool,
    ) -> bool {
        if self.waiter.armed {
            self.disarm();
        }
        let mut watch = Watch::default();
        loop {
            let mut active = self.poll();
            // Counted across calls, so that an endpoint that is never idle still ticks.
            let look = self.engine.core.counters.polls.is_multiple_of(POLLS_PER_LOOK.into());
            if active {
                watch.idle_since = None;
                if look {
                    self.engine.tick_if_due();
                }
                if done(&mut self.engine) {
                    return true;
                }
            }
            if look || (!active && self.waiter.crowded > 0) || timeout == Some(Duration::ZERO) {
                let in_time;
                (in_time, active) = self.rest(&mut watch, timeout, active);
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
    fn rest(&mut self, watch: &mut Watch, timeout: Option<Duration>, busy: bool) -> (bool, bool) {
        let now = self.rails_mut().precise_now();
        let spent = now.saturating_sub(*watch.started.get_or_insert(now));
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(spent));
        let active = self.engine.tick_if_due() && self.poll();
        if active || busy || left.is_zero() {
            watch.idle_since = None;
            return (!left.is_zero(), active);
        }
        let idle = now.saturating_sub(*watch.idle_since.get_or_insert(now));
        let crowded = self.waiter.crowded > 0;
        if idle >= if crowded { CROWDED_DOZE } else { DOZE } {
            let limit = self.arm();
            match limit {
                Some(limit) => self.rails_mut().sleep(limit.min(left)),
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
