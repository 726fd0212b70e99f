//! The gate through which a peer copies to and from our memory.
//!
//! The kernel cannot take back the right to `process_vm_writev`, so the peer announces each write
//! and looks at the gate first, and the owner changes the gate and then looks for a write.

use crate::sync::{Ordering, Shared, fence};

/// The memory that a gate takes.
pub const SIZE: usize = 8;

/// The pass that a write must show, which is even, or else [`SHUT`].
const PASS: usize = 0;
const WRITING: usize = 4;
const SHUT: u32 = 1;

/// The gate to one process's memory, from either side.
#[derive(Debug)]
pub struct Gate(Shared);

impl Gate {
    /// The gate in `memory`. All zero is open.
    pub fn new(memory: Shared) -> Self {
        Self(memory)
    }

    /// What the owner gives out with memory to write.
    pub fn pass(&self) -> u32 {
        self.0.word(PASS).load(Ordering::Relaxed)
    }

    /// The owner refuses all later copies. Returns false while a write is still under way.
    pub fn shut(&self) -> bool {
        self.admit(SHUT)
    }

    /// The owner refuses the passes given out so far. Returns false if a write may be under way.
    pub fn recall(&self) -> bool {
        let busy = self.0.word(WRITING).load(Ordering::Relaxed) != 0;
        !busy && self.admit(self.pass().wrapping_add(2))
    }

    fn admit(&self, pass: u32) -> bool {
        self.0.word(PASS).store(pass, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.0.word(WRITING).load(Ordering::Acquire) == 0
    }

    /// The peer runs `write`, if its `pass` is still good.
    pub fn write<T>(&self, pass: u32, write: impl FnOnce() -> T) -> Option<T> {
        self.0.word(WRITING).store(1, Ordering::Relaxed);
        let written = (self.look() == pass & !SHUT).then(write);
        self.0.word(WRITING).store(0, Ordering::Release);
        written
    }

    /// The peer runs `read`, and learns whether to believe it. A read harms nobody, so the owner
    /// never waits for one.
    pub fn read<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let read = read();
        (self.look() & SHUT == 0).then_some(read)
    }

    fn look(&self) -> u32 {
        fence(Ordering::SeqCst);
        self.pass()
    }
}
