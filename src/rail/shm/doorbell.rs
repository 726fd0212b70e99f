//! The doorbell: one page for an endpoint, on which peers say who has news and see if it sleeps.
//!
//! The bells are a bitmap under a summary word, so a poll that finds nothing is one load however
//! many peers there are.

use crate::sync::{Ordering, Shared, fence, heavy_fence, light_fence};

/// The memory that a doorbell takes.
pub const SIZE: usize = 4096;
/// The number of bells. Links whose indices differ by a multiple of this share one.
pub const BELLS: usize = 32 * 32;

/// The number of the owner's current nap, or zero while it is awake. Every send reads it, so it
/// has a pair of cache lines to itself.
const NAP: usize = 0;
const SUMMARY: usize = 128;
const GROUPS: usize = SUMMARY + 4;

/// The owner's side.
#[derive(Debug)]
pub struct Doorbell {
    memory: Shared,
    naps: u32,
}

impl Doorbell {
    /// The owner of `memory`, which is all zero.
    pub fn new(memory: Shared) -> Self {
        Self { memory, naps: 0 }
    }

    /// Whether any bell has been rung since the last `answer`.
    #[inline(always)]
    pub fn rung(&self) -> bool {
        self.memory.word(SUMMARY).load(Ordering::Relaxed) != 0
    }

    /// Silences the bells, and passes each that had been rung to `each`.
    pub fn answer(&self, mut each: impl FnMut(usize)) {
        for group in bits(self.memory.word(SUMMARY).swap(0, Ordering::Acquire)) {
            let bells = self.memory.word(GROUPS + 4 * group).swap(0, Ordering::Acquire);
            bits(bells).for_each(|bell| each(32 * group + bell));
        }
    }

    /// Begins a nap. Whatever a peer publishes is either seen by our next look, or followed by
    /// that peer's finding that it must wake us. `rings` says whether any peer uses
    /// [`Button::must_wake`], whose fence we then pay for.
    pub fn sleep(&mut self, rings: bool) {
        self.naps = self.naps.checked_add(1).unwrap_or(1);
        self.memory.word(NAP).store(self.naps, Ordering::Relaxed);
        if rings {
            heavy_fence();
        } else {
            fence(Ordering::SeqCst);
        }
    }

    /// Ends the nap.
    pub fn rise(&self) {
        self.memory.word(NAP).store(0, Ordering::Relaxed);
    }
}

fn bits(mut word: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = word.trailing_zeros() as usize;
        word &= word.checked_sub(1)?;
        Some(lowest)
    })
}

/// A peer's side.
///
/// Each peer wakes the owner once in a nap, whatever the others do. If one could claim the job
/// for all, it could be stopped before doing it.
#[derive(Debug)]
pub struct Button {
    memory: Shared,
    bell: usize,
    ended: u32,
}

impl Button {
    /// The button for the owner's link numbered `index`.
    pub fn new(memory: Shared, index: usize) -> Self {
        Self { memory, bell: index % BELLS, ended: 0 }
    }

    /// Rings the bell. Returns true if the owner must be woken.
    #[inline]
    pub fn press(&mut self) -> bool {
        let (group, bell) = (self.bell / 32, self.bell % 32);
        self.memory.word(GROUPS + 4 * group).fetch_or(1 << bell, Ordering::Release);
        self.memory.word(SUMMARY).fetch_or(1 << group, Ordering::Release);
        fence(Ordering::SeqCst);
        self.in_new_nap()
    }

    /// Whether the owner must be woken for a change to a ring, which it watches without a bell.
    #[inline(always)]
    pub fn must_wake(&mut self) -> bool {
        light_fence();
        self.in_new_nap()
    }

    #[inline(always)]
    fn in_new_nap(&mut self) -> bool {
        let nap = self.memory.word(NAP).load(Ordering::Relaxed);
        nap != 0 && nap != std::mem::replace(&mut self.ended, nap)
    }
}
