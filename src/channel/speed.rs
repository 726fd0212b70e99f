//! How fast rendezvous parts have moved on a channel.

use std::time::Duration;

use super::autotune::{Autotune, Turn};

/// The timing of one part.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    pub started: Duration,
    /// The bytes that the part's time stands for.
    pub bytes: usize,
    /// Its turn in [`Speed::autotune`], or `None` if it is timed against other channels.
    pub turn: Option<Turn>,
}

#[derive(Debug, Default)]
pub struct Speed {
    /// Copying directly, against copying through the ring.
    pub autotune: Autotune,
    bytes: f64,
    seconds: f64,
    last_end: Duration,
}

impl Speed {
    /// Adds a part that has ended. Time spent queueing behind the one before does not count.
    pub fn observe(&mut self, Stopwatch { started, bytes, turn }: Stopwatch, end: Duration) {
        const KEEP: f64 = 0.95;
        let queued = started < self.last_end;
        let took = end.saturating_sub(started.max(std::mem::replace(&mut self.last_end, end)));
        match turn {
            // Frames that lay ready in the ring show our copy alone, and not the sender's.
            Some(turn) if turn.second && queued => self.autotune.record(bytes, turn, took * 3 / 2),
            Some(turn) => self.autotune.record(bytes, turn, took),
            None => {
                self.bytes = KEEP * self.bytes + bytes as f64;
                self.seconds = KEEP * self.seconds + took.as_secs_f64();
            }
        }
    }

    /// The recent speed of parts that were spread over several channels.
    pub fn bytes_per_second(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.bytes / self.seconds)
    }
}
