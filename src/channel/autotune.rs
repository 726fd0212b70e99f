//! Choosing the faster of two ways to move bytes, by timing both now and then.
//!
//! Which is faster depends on how far apart two cores are and on what is in their caches. Both can
//! change at any time, and differ with the length, so each power of two has a trial of its own.

use std::time::Duration;

/// The timed turns that each way gets in a trial. Its best counts, since the first finds the caches
/// as the other way left them.
const TRIES: u32 = 3;
/// The turns between two trials: few after an upset, and twice as many each time there is none.
const GAPS: (u32, u32) = (64, 4096);
/// The gap stops growing once it lasts this many seconds.
const LONG_GAP: f32 = 0.1;
/// Between trials, one turn in this many is timed.
const WATCH: u32 = 32;
/// The other way takes over only if it needs less than this share of the time.
const MARGIN: f32 = 0.9;

/// A sender has trials once so many sends in a row have been less than this far apart.
const RUN: u32 = 8;
const BRISK: Duration = Duration::from_micros(50);

/// How to move the next bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// By the second way, and not the first.
    pub second: bool,
    /// The time that it takes is to be [recorded](Autotune::record).
    pub timed: bool,
    on_trial: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Trial {
    second_leads: bool,
    turns: u32,
    gap: u32,
    results: u32,
    /// Timed turns in a row in which the leader was at under half of its best.
    slow: u32,
    /// Each way's best, in bytes a second.
    speeds: [f32; 2],
}

impl Trial {
    #[inline]
    fn turn(&mut self) -> Turn {
        if self.turns >= 2 * TRIES + self.gap.max(GAPS.0) {
            (self.turns, self.results, self.speeds) = (0, 0, [0.0; 2]);
        }
        self.turns += 1;
        let on_trial = self.turns <= 2 * TRIES;
        let timed = on_trial || self.slow > 0 || self.turns.is_multiple_of(WATCH);
        Turn { second: self.second_leads ^ (self.turns <= TRIES), timed, on_trial }
    }
}

/// The trials of one link. The first way leads until it loses.
#[derive(Debug, Default)]
pub struct Autotune(Vec<Trial>);

impl Autotune {
    #[inline]
    fn trial(&mut self, len: usize) -> &mut Trial {
        let class = len.max(1).ilog2() as usize;
        if class >= self.0.len() {
            self.0.resize(class + 1, Trial::default());
        }
        &mut self.0[class]
    }

    /// The way for the next `len` bytes.
    #[inline]
    pub fn turn(&mut self, len: usize) -> Turn {
        self.trial(len).turn()
    }

    /// A timed turn has moved `len` bytes.
    pub fn record(&mut self, len: usize, turn: Turn, took: Duration) {
        self.judge(len, turn, took, [MARGIN; 2]);
    }

    /// The same, with the margin by which each way must win to take over.
    fn judge(&mut self, len: usize, turn: Turn, took: Duration, margins: [f32; 2]) {
        let trial = self.trial(len);
        let best = &mut trial.speeds[usize::from(turn.second)];
        let speed = len as f32 / took.as_secs_f32().max(1e-9);
        if !turn.on_trial {
            trial.slow = if speed < *best / 2.0 { trial.slow + 1 } else { 0 };
            if trial.slow == TRIES {
                (trial.slow, trial.gap) = (0, 0);
            }
            return;
        }
        *best = best.max(speed);
        trial.results += 1;
        if trial.results == 2 * TRIES {
            let [leader, other] = [trial.second_leads, !trial.second_leads].map(usize::from);
            let upset = trial.speeds[other] * margins[other] > trial.speeds[leader];
            trial.second_leads ^= upset;
            // Two ends whose trials stayed in step would each be timing the other's too.
            trial.turns += took.subsec_nanos() % (GAPS.0 / 2);
            if upset {
                trial.gap = GAPS.0;
            } else if trial.gap as f32 * len as f32 / trial.speeds[leader] < LONG_GAP {
                trial.gap = (2 * trial.gap).clamp(GAPS.0, GAPS.1);
            }
        }
    }
}

/// Trials for a sender, which sees no message arrive. It takes the time from one send to the next,
/// which also has what each way leaves for the program to fetch from another cache.
#[derive(Debug, Default)]
pub struct Cadence {
    trials: Autotune,
    last: Duration,
    /// The last send, if it was timed.
    timed: Option<(usize, Turn)>,
    /// Sends in a row that were less than [`BRISK`] apart.
    brisk: u32,
}

impl Cadence {
    /// Whether `len` bytes that are sent `now` go the second way. A program that computes between
    /// its sends always gets the first, since its time says nothing of them.
    pub fn goes_second(&mut self, len: usize, now: Duration) -> bool {
        let took = now.saturating_sub(std::mem::replace(&mut self.last, now));
        if let Some((len, turn)) = self.timed.take() {
            // Our send is only a part of that time, and the first way waits for nobody.
            self.trials.judge(len, turn, took, [1.0, MARGIN]);
        }
        self.brisk = if took < BRISK { self.brisk.saturating_add(1) } else { 0 };
        self.brisk > RUN && {
            let turn = self.trials.turn(len);
            self.timed = turn.timed.then_some((len, turn));
            turn.second
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 20,000 turns go the second way, if the ways take these microseconds.
    fn second_turns(trials: &mut Autotune, len: usize, micros: [u64; 2]) -> usize {
        let turn = |_: &u32| {
            let turn = trials.turn(len);
            if turn.timed {
                trials.record(len, turn, Duration::from_micros(micros[usize::from(turn.second)]));
            }
            turn.second
        };
        (0..20_000).filter(turn).count()
    }

    #[test]
    fn the_faster_way_gets_nearly_every_turn_and_a_change_is_noticed() {
        let trials = &mut Autotune::default();
        assert!(second_turns(trials, 1000, [5, 1]) > 19_900);
        assert!(second_turns(trials, 9000, [1, 5]) < 100);
        assert!(second_turns(trials, 1000, [2, 5]) < 100, "the leader has slowed");
        let late = 19_900 - GAPS.1 as usize;
        assert!(second_turns(trials, 1000, [2, 1]) > late, "the other way has sped up");
    }

    #[test]
    fn a_sender_takes_the_way_with_the_shorter_step_unless_it_computes_between_sends() {
        let second_sends = |micros: [u64; 2]| {
            let (mut cadence, mut now) = (Cadence::default(), Duration::ZERO);
            let send = |_: &u32| {
                let second = cadence.goes_second(40_000, now);
                now += Duration::from_micros(micros[usize::from(second)]);
                second
            };
            (0..20_000).filter(send).count()
        };
        assert!(second_sends([12, 6]) > 19_900);
        assert!(second_sends([12, 16]) < 100);
        assert_eq!(second_sends([120, 60]), 0);
    }
}
