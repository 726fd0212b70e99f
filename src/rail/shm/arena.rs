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

/// So many free places give their pages back at once. The pool no longer counts them, and a narrowed
/// window's would otherwise stay beside the windows that grow in its stead.
const UNTIDY: u32 = 4;

/// Hands out the lowest free place, so that a small window touches few pages.
#[derive(Debug)]
pub struct Places {
    memory: Shared,
    /// A bit for each place.
    free: [u64; PLACES / 64],
    /// Likewise, for those of them that may still take memory.
    untidy: [u64; PLACES / 64],
}

impl Places {
    pub fn new(memory: Shared) -> Self {
        Self { memory, free: [u64::MAX; PLACES / 64], untidy: [0; PLACES / 64] }
    }

    fn lowest_free(&self) -> Option<usize> {
        let word = self.free.iter().position(|&word| word != 0)?;
        Some(64 * word + self.free[word].trailing_zeros() as usize)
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
        let untidy = std::mem::take(&mut self.untidy);
        if untidy == [0; PLACES / 64] {
            return;
        }
        let mut run = 0;
        for end in (0..=PLACES).filter(|&place| place == PLACES || !has(&self.free, place)) {
            if (run..end).any(|place| has(&untidy, place)) {
                self.memory.discard(run * FRAME, (end - run) * FRAME);
            }
            run = end + 1;
        }
    }
}

fn has(places: &[u64], place: usize) -> bool {
    places[place / 64] >> (place % 64) & 1 == 1
}

impl Arena for Places {
    unsafe fn carve(&mut self) -> Option<Vbuf> {
        let place = self.lowest_free()?;
        self.free[place / 64] &= !(1 << (place % 64));
        self.untidy[place / 64] &= !(1 << (place % 64));
        let start = self.memory.pointer(place * FRAME, FRAME);
        // SAFETY: the place was free, and stays mapped until the link is closed, which ends the
        // use of its vbufs.
        Some(unsafe { Vbuf::in_arena(start, FRAME as u32, place as u32) })
    }

    fn restore(&mut self, vbuf: Vbuf) {
        let place = vbuf.place() as usize;
        self.free[place / 64] |= 1 << (place % 64);
        self.untidy[place / 64] |= 1 << (place % 64);
        if self.untidy.iter().map(|word| word.count_ones()).sum::<u32>() >= UNTIDY {
            self.tidy();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Mapping;

    #[test]
    fn a_window_that_narrows_gives_back_its_pages_and_keeps_its_frames() {
        let (mapping, file) = Mapping::create("arena", SIZE).unwrap();
        let mut places = Places::new(Shared::new(mapping));
        // SAFETY: the vbufs are dropped before the arena.
        let mut window: Vec<_> = (0..128).map(|_| unsafe { places.carve() }.unwrap()).collect();
        window.iter_mut().for_each(|vbuf| _ = vbuf.span_mut().copy_from([7; FRAME][..].into()));
        window.drain(..96).for_each(|vbuf| places.restore(vbuf));
        assert_eq!(rustix::fs::fstat(&file).unwrap().st_blocks as usize * 512, 32 * FRAME);
        for vbuf in window {
            let mut frame = [0; FRAME];
            crate::memory::SpanMut::from(&mut frame[..]).copy_from(vbuf.span());
            assert_eq!(frame, [7; FRAME]);
        }
    }
}
