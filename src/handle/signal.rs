//! How handles learn whether the driver will see a command that they have just queued.
//!
//! Each side writes, fences, and then looks at what the other writes. So a command is seen by the
//! driver's next look at the queue, or else its handle sees that the driver is not looking.

use crate::sync::{AtomicU32, Ordering, fence};

const ASLEEP: u32 = 1;
const GONE: u32 = 2;

/// What a handle must do about the command that it has queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Nothing,
    Wake,
    /// Empty the queue, since nobody else will.
    Discard,
}

/// The driver's state.
#[derive(Debug, Default)]
pub struct Signal(AtomicU32);

impl Signal {
    /// Called by a handle after it has queued a command.
    pub fn queued(&self) -> Duty {
        fence(Ordering::SeqCst);
        match self.0.load(Ordering::Relaxed) {
            GONE => Duty::Discard,
            // Only the first of a burst pays for the system call.
            ASLEEP if self.0.fetch_and(!ASLEEP, Ordering::Relaxed) == ASLEEP => Duty::Wake,
            _ => Duty::Nothing,
        }
    }

    /// The driver will look at the queue once more, and sleep if it is empty.
    pub fn sleep(&self) {
        self.announce(ASLEEP);
    }

    /// The driver is polling again.
    pub fn rise(&self) {
        self.0.fetch_and(!ASLEEP, Ordering::Relaxed);
    }

    /// The driver will empty the queue once more, and never again.
    pub fn leave(&self) {
        self.announce(GONE);
    }

    fn announce(&self, state: u32) {
        self.0.swap(state, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }
}
