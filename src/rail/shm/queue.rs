//! The receive queue: the receiver posts buffers by number, and the sender fills them in order.
//!
//! Each entry is one word that the two ends write in turn, so handing a buffer over and handing it
//! back cost one store each, and no counter is shared.

use crate::sync::{Ordering, Shared};

/// An entry that holds the number of an empty buffer.
const POSTED: u32 = 1 << 31;
/// An entry that holds the length of the frame in that buffer.
const LANDED: u32 = 1 << 30;
/// Set once the first buffers are posted.
const STARTED: usize = 0;
const ENTRIES: usize = 8;

/// The memory that a queue of `depth` entries takes.
pub const fn size(depth: usize) -> usize {
    ENTRIES + 4 * depth
}

/// The end that posts buffers. It may have at most `DEPTH` posted or landed.
#[derive(Debug)]
pub struct Receiver<const DEPTH: usize> {
    memory: Shared,
    oldest: usize,
    posted: usize,
}

impl<const DEPTH: usize> Receiver<DEPTH> {
    /// The receiver of `memory`, which is all zero.
    pub fn new(memory: Shared) -> Self {
        Self { memory, oldest: 0, posted: 0 }
    }

    /// Says that the buffers posted so far are the sender's first credits.
    pub fn start(&self) {
        self.memory.word(STARTED).store(1, Ordering::Release);
    }

    /// Hands the buffer numbered `place` to the sender.
    #[inline]
    pub fn post(&mut self, place: u32) {
        let entry = self.memory.word(size((self.oldest + self.posted) % DEPTH));
        entry.store(POSTED | place, Ordering::Release);
        self.posted += 1;
    }

    /// The length that the sender gives for the frame in the oldest buffer, once there is one.
    #[inline]
    pub fn landed(&self) -> Option<usize> {
        if self.posted == 0 {
            return None;
        }
        let entry = self.memory.word(size(self.oldest)).load(Ordering::Acquire);
        (entry & POSTED == 0).then_some((entry ^ LANDED) as usize)
    }

    /// Takes back the oldest buffer, in which a frame has landed.
    #[inline]
    pub fn advance(&mut self) {
        self.oldest = (self.oldest + 1) % DEPTH;
        self.posted -= 1;
    }
}

/// The end that fills buffers.
#[derive(Debug)]
pub struct Sender<const DEPTH: usize> {
    memory: Shared,
    next: usize,
}

impl<const DEPTH: usize> Sender<DEPTH> {
    /// The sender of `memory`.
    pub fn new(memory: Shared) -> Self {
        Self { memory, next: 0 }
    }

    /// Whether the receiver has called [`Receiver::start`].
    pub fn started(&self) -> bool {
        self.memory.word(STARTED).load(Ordering::Acquire) != 0
    }

    /// The number that the receiver gives for the next buffer, if it has posted one.
    #[inline]
    pub fn posted(&self) -> Option<usize> {
        let entry = self.memory.word(size(self.next)).load(Ordering::Acquire);
        (entry & POSTED != 0).then_some((entry ^ POSTED) as usize)
    }

    /// Hands that buffer back, with `len` bytes in it.
    #[inline]
    pub fn fill(&mut self, len: usize) {
        self.memory.word(size(self.next)).store(LANDED | len as u32, Ordering::Release);
        self.next = (self.next + 1) % DEPTH;
    }
}
