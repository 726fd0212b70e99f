//! Choosing the faster of two ways to move bytes, by timing both now and then.
//!
//! Which is faster depends on how far apart two cores are and on what is in their caches. Both can
//! change at any time, and differ with the length, so each power of two has a race of its own.

use std::time::Duration;

/// The timed turns that each way gets in a race. Its best counts, since the first finds the caches
/// as the other way left them.
const TRIES: u32 = 3;
/// The turns between two races: few after an upset, and twice as many each time there is none.
const GAPS: (u32, u32) = (64, 4096);
/// The gap stops growing once it lasts this many seconds.
const LONG_GAP: f32 = 0.1;
/// Between races, one turn in this many is timed.
const WATCH: u32 = 32;
/// The other way takes over only if it needs less than this share of the time.
const MARGIN: f32 = 0.9;

/// How to move the next bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// By the second way, and not the first.
    pub second: bool,
    /// The time that it takes is to be [recorded](Races::record).
    pub timed: bool,
    racing: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Race {
    second_leads: bool,
    turns: u32,
    gap: u32,
    results: u32,
    /// Timed turns in a row in which the leader was at under half of its best.
    slow: u32,
    /// Each way's best, in bytes a second.
    speeds: [f32; 2],
}

impl Race {
    #[inline]
    fn turn(&mut self) -> Turn {
        if self.turns >= 2 * TRIES + self.gap.max(GAPS.0) {
            (self.turns, self.results, self.speeds) = (0, 0, [0.0; 2]);
        }
        self.turns += 1;
        let racing = self.turns <= 2 * TRIES;
        let timed = racing || self.slow > 0 || self.turns.is_multiple_of(WATCH);
        Turn { second: self.second_leads ^ (self.turns <= TRIES), timed, racing }
    }
}

/// The races of one link. The first way leads until it loses.
#[derive(Debug, Default)]
pub struct Races(Vec<Race>);

impl Races {
    #[inline]
    fn race(&mut self, len: usize) -> &mut Race {
        let class = len.max(1).ilog2() as usize;
        if class >= self.0.len() {
            self.0.resize(class + 1, Race::default());
        }
        &mut self.0[class]
    }

    /// The way for the next `len` bytes.
    #[inline]
    pub fn turn(&mut self, len: usize) -> Turn {
        self.race(len).turn()
    }

    /// A timed turn has moved `len` bytes.
    pub fn record(&mut self, len: usize, turn: Turn, took: Duration) {
        let race = self.race(len);
        let best = &mut race.speeds[usize::from(turn.second)];
        let speed = len as f32 / took.as_secs_f32().max(1e-9);
        if !turn.racing {
            race.slow = if speed < *best / 2.0 { race.slow + 1 } else { 0 };
            if race.slow == TRIES {
                (race.slow, race.gap) = (0, 0);
            }
            return;
        }
        *best = best.max(speed);
        race.results += 1;
        if race.results == 2 * TRIES {
            let [leader, other] = [race.second_leads, !race.second_leads].map(usize::from);
            let upset = race.speeds[other] * MARGIN > race.speeds[leader];
            race.second_leads ^= upset;
            if upset {
                race.gap = GAPS.0;
            } else if race.gap as f32 * len as f32 / race.speeds[leader] < LONG_GAP {
                race.gap = (2 * race.gap).clamp(GAPS.0, GAPS.1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 20,000 turns go the second way, if the ways take these microseconds.
    fn second_turns(races: &mut Races, len: usize, micros: [u64; 2]) -> usize {
        let turn = |_: &u32| {
            let turn = races.turn(len);
            if turn.timed {
                races.record(len, turn, Duration::from_micros(micros[usize::from(turn.second)]));
            }
            turn.second
        };
        (0..20_000).filter(turn).count()
    }

    #[test]
    fn the_faster_way_gets_nearly_every_turn_and_a_change_is_noticed() {
        let races = &mut Races::default();
        assert!(second_turns(races, 1000, [5, 1]) > 19_900);
        assert!(second_turns(races, 9000, [1, 5]) < 100);
        assert!(second_turns(races, 1000, [2, 5]) < 100, "the leader has slowed");
        let late = 19_900 - GAPS.1 as usize;
        assert!(second_turns(races, 1000, [2, 1]) > late, "the other way has sped up");
    }
}
