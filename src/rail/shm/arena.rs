//! The vbufs of one link, which lie in its segment so that the peer can fill them.

use crate::{
    sync::Shared,
    vbuf::{Arena, Vbuf},
    wire::{FRAME, MAX_WINDOW},
};

/// How many vbufs an arena holds: a whole window, and some that are being read.
pub const PLACES: usize = MAX_WINDOW + 64;
/// The memory that an arena spans.
pub const SIZE: usize = PLACES * FRAME;

/// Hands out the lowest free place, so that a small window touches few pages.
#[derive(Debug)]
pub struct Places {
    memory: Shared,
    /// A bit for each place.
    free: [u64; PLACES / 64],
    /// Whether free places may still take memory.
    untidy: bool,
}

impl Places {
    pub fn new(memory: Shared) -> Self {
        Self { memory, free: [u64::MAX; PLACES / 64], untidy: false }
    }

    fn lowest_free(&self) -> Option<usize> {
        let word = self.free.iter().position(|&word| word != 0)?;
        Some(64 * word + self.free[word].trailing_zeros() as usize)
    }

    fn is_free(&self, place: usize) -> bool {
        self.free[place / 64] >> (place % 64) & 1 == 1
    }

    /// Exchanges an empty vbuf for a lower one, so that a window that has shrunk draws together.
    #[inline]
    pub fn lower(&mut self, vbuf: Vbuf) -> Vbuf {
        if self.lowest_free().is_some_and(|place| place < vbuf.place() as usize)
            // SAFETY: it takes the place of `vbuf`, whose holder has made the same promise.
            && let Some(lower) = unsafe { self.carve() }
        {
            self.restore(vbuf);
            return lower;
        }
        vbuf
    }

    /// Gives the pages of free places back to the system.
    pub fn tidy(&mut self) {
        if !std::mem::take(&mut self.untidy) {
            return;
        }
        let mut run = 0;
        for end in (0..=PLACES).filter(|&place| place == PLACES || !self.is_free(place)) {
            self.memory.discard(run * FRAME, (end - run) * FRAME);
            run = end + 1;
        }
    }
}

impl Arena for Places {
    unsafe fn carve(&mut self) -> Option<Vbuf> {
        let place = self.lowest_free()?;
        self.free[place / 64] &= !(1 << (place % 64));
        let start = self.memory.pointer(place * FRAME, FRAME);
        // SAFETY: the place was free, and stays mapped until the link is closed, which ends the
        // use of its vbufs.
        Some(unsafe { Vbuf::in_arena(start, FRAME as u32, place as u32) })
    }

    fn restore(&mut self, vbuf: Vbuf) {
        let place = vbuf.place() as usize;
        self.free[place / 64] |= 1 << (place % 64);
        self.untidy = true;
    }
}
