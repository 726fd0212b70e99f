//! Whether the peer's cache is nearly as far away as memory, which changes the best way to write
//! frames. Cores can move at any time, so this is measured again and again.

use std::time::{Duration, Instant};

use crate::memory::memory_latency;

/// The bytes of long frames between two measurements, each of which costs a cache miss.
const BETWEEN: usize = 256 << 10;
/// So many in a row must agree for the verdict to change.
const VOTES: u8 = 3;

#[derive(Debug, Default)]
pub struct Distance {
    far: bool,
    dissent: u8,
    /// Bytes since the last measurement.
    written: usize,
    /// What the last measurement loaded.
    seen: u32,
}

impl Distance {
    #[inline(always)]
    pub fn is_far(&self) -> bool {
        self.far
    }

    /// Counts a frame of `len` bytes, and now and then times `load`, which reads a word that the
    /// peer keeps changing.
    #[inline(always)]
    pub fn wrote(&mut self, len: usize, load: impl FnOnce() -> u32) {
        self.written += len;
        if self.written >= BETWEEN {
            self.measure(load);
        }
    }

    #[cold]
    fn measure(&mut self, load: impl FnOnce() -> u32) {
        // Not a whole lap of a ring, which would bring the word back to the same value.
        self.written = BETWEEN / 4;
        let Some(memory) = memory_latency() else { return };
        let started = Instant::now();
        let value = load();
        let took = started.elapsed();
        // A word that has not changed was in our own cache.
        if value != std::mem::replace(&mut self.seen, value) {
            self.vote(took, memory);
        }
    }

    fn vote(&mut self, took: Duration, memory: Duration) {
        // Through the cache a line makes two trips: one to take it from the reader, and one back.
        let far = took > memory * 2 / 3;
        self.dissent = if far == self.far { 0 } else { self.dissent + 1 };
        if self.dissent == VOTES {
            (self.far, self.dissent) = (far, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_a_lasting_change_and_no_stray_measurement() {
        let mut distance = Distance::default();
        let mut after = |nanos: &[u64]| {
            for &nanos in nanos {
                distance.vote(Duration::from_nanos(nanos), Duration::from_nanos(150));
            }
            distance.is_far()
        };
        assert!(!after(&[50, 5000, 140, 50, 90, 90, 90]));
        assert!(after(&[140, 140, 140]));
        assert!(after(&[50, 50, 140, 50]));
        assert!(!after(&[50, 50]));
    }
}
