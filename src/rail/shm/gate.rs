//! The gate through which a peer copies to and from our memory.
//!
//! The kernel cannot take back the right to `process_vm_writev`, so the peer announces each write
//! and looks at the gate first, and the owner shuts the gate and then looks for a write.

use crate::sync::{Ordering, Shared, fence};

/// The memory that a gate takes.
pub const SIZE: usize = 8;

const SHUT: usize = 0;
const WRITING: usize = 4;

/// The gate to one process's memory, from either side.
#[derive(Debug)]
pub struct Gate(Shared);

impl Gate {
    /// The gate in `memory`. All zero is open.
    pub fn new(memory: Shared) -> Self {
        Self(memory)
    }

    /// The owner refuses all later copies. Returns false while a write is still under way.
    pub fn shut(&self) -> bool {
        self.0.word(SHUT).store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.0.word(WRITING).load(Ordering::Acquire) == 0
    }

    /// The peer runs `write`, unless the gate is shut.
    pub fn write<T>(&self, write: impl FnOnce() -> T) -> Option<T> {
        self.0.word(WRITING).store(1, Ordering::Relaxed);
        let written = self.is_open().then(write);
        self.0.word(WRITING).store(0, Ordering::Release);
        written
    }

    /// The peer runs `read`, and learns whether to believe it. A read harms nobody, so the owner
    /// never waits for one.
    pub fn read<T>(&self, read: impl FnOnce() -> T) -> Option<T> {
        let read = read();
        self.is_open().then_some(read)
    }

    fn is_open(&self) -> bool {
        fence(Ordering::SeqCst);
        self.0.word(SHUT).load(Ordering::Relaxed) == 0
    }
}
