//! A link's two rings: ours, which we read, and the peer's, which we write.

use super::Link;
use crate::{
    memory::{Span, SpanMut},
    rail::{
        Reading,
        shm::{
            layout::{RING_PAGES, WIDE_RING_PAGES},
            ring::SHORT,
        },
    },
};

/// A longer frame goes past the cache to a distant reader. The wait for that is a trip to memory,
/// which is more than a shorter one would save.
const CACHED: usize = 9 << 10;

impl Link {
    /// Makes our ring ready, so that its first lap waits for no page.
    pub fn open_ring(&mut self, wide: bool) {
        self.our_ring.populate(if wide { WIDE_RING_PAGES } else { RING_PAGES });
        self.reader.reset(wide);
    }

    /// The writer's side of [`open_ring`](Self::open_ring).
    pub fn attach_ring(&mut self, wide: bool, populate: bool) {
        if populate {
            self.their_ring.populate(if wide { WIDE_RING_PAGES } else { RING_PAGES });
        }
        self.writer.reset(wide);
    }

    /// Gives our ring's pages back to the system.
    pub fn discard_ring(&self) {
        self.our_ring.discard(0, WIDE_RING_PAGES);
    }

    #[inline(always)]
    pub fn ring_reserve(&mut self, len: usize, urgent: bool) -> Option<SpanMut<'_>> {
        let streams = self.streams(len);
        Some(self.writer.reserve(len, urgent)?.streaming(streams))
    }

    #[inline(always)]
    fn streams(&self, len: usize) -> bool {
        len > CACHED && self.distance.is_far()
    }

    #[inline(always)]
    pub fn ring_commit(&mut self, len: usize) {
        self.writer.commit(len);
        self.wake_if_asleep();
        if len > SHORT {
            self.mind_distance(len);
        }
    }

    #[inline]
    fn mind_distance(&mut self, len: usize) {
        if self.streams(len) {
            // Prepared lines would only slow a frame that goes past the cache.
            self.writer.skip_preparing();
        } else if self.distance.is_far() {
            self.writer.write_ahead(len);
        }
        self.distance.wrote(len, || self.writer.consumed());
    }

    /// Whether our ring has a frame. If not, the time goes to preparing the peer's.
    #[inline(always)]
    pub fn has_frame(&mut self) -> bool {
        let found = self.reader.has_frame();
        if !found {
            self.writer.prepare(self.distance.is_far());
        }
        found
    }

    /// Follows each change to a ring.
    #[inline(always)]
    fn wake_if_asleep(&mut self) {
        if self.button.must_wake() {
            self.wake();
        }
    }

    /// See [`RailSet::ring_read`](crate::rail::RailSet::ring_read).
    #[inline(always)]
    pub fn ring_read(&mut self, peeks: u32, mut read: impl FnMut(Span<'_>) -> Reading) -> bool {
        let mut next = match self.reader.peek() {
            Ok(None) => {
                for _ in 1..peeks {
                    if self.has_frame() {
                        break;
                    }
                }
                self.reader.peek()
            }
            found => found,
        };
        loop {
            let reading = match next {
                Ok(Some(frame)) => read(frame),
                other => return other.is_ok(),
            };
            match reading {
                Reading::Declined => return false,
                Reading::Last => return self.ring_release() | true,
                Reading::Taken if self.ring_release() => return true,
                Reading::Taken => self.reader.read_ahead(),
            }
            next = self.reader.peek();
        }
    }

    /// Says whether the writer has been given room, which is a good moment for other peers' turns.
    #[inline(always)]
    pub fn ring_release(&mut self) -> bool {
        let reported = self.reader.release();
        if reported {
            self.wake_if_asleep();
        }
        reported
    }
}
