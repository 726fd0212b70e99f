//! The lineup: plain receives that messages fill in about the order of posting.
//!
//! Most receives live like that, and need neither an entry in the table nor a place in the posted
//! queue. Whatever else happens to one begins by giving them all both, with [`Requests::disband`].
//! So receives wait here only while the posted queue for tagged messages is empty, and those that
//! are filled here are newer than all in the completion queue.
#![allow(unsafe_code)]

use super::{Fate, Request, Requests};
use crate::{
    Envelope, PeerId, Segment, Tag,
    matching::{GLANCE, Key, Pattern, Posted},
    memory::{Scatter, Span, SpanMut},
};

/// The most places. More receives than this are seldom filled in order.
const PLACES: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Place {
    /// Its id stays with the place from one receive to the next.
    request: Request,
    pattern: Pattern,
    buffer: Segment,
    /// Means nothing until it is filled.
    envelope: Envelope,
}

/// The places from `taken` to `filled` have their messages, and those from there to `posted` wait.
#[derive(Debug, Default)]
pub struct Lineup {
    places: Vec<Place>,
    taken: usize,
    filled: usize,
    posted: usize,
}

impl Lineup {
    /// The number of open requests.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.posted - self.taken
    }

    /// The number of ids that it holds.
    #[inline(always)]
    pub(super) fn places(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    pub(super) fn has_received(&self) -> bool {
        self.taken < self.filled
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.filled < self.posted
    }

    /// What the receives that wait accept, oldest first.
    #[inline(always)]
    pub fn waiting(&self) -> impl Iterator<Item = Pattern> {
        self.places[self.filled..self.posted].iter().map(|place| place.pattern)
    }

    /// Gives a message to the oldest receive that accepts it, if that is near the front, has room,
    /// and the message can be `paid` for. A receive must be [waiting](Self::is_waiting).
    #[inline(always)]
    pub fn fill(
        &mut self,
        envelope: Envelope,
        payload: Span<'_>,
        paid: impl FnOnce() -> bool,
    ) -> bool {
        let key = envelope.key();
        let first = &self.places[self.filled];
        if first.pattern.accepts(key) {
            if !(payload.len() <= first.buffer.len && paid()) {
                return false;
            }
        } else {
            match self.glance(key) {
                Some(at) if payload.len() <= self.places[at].buffer.len && paid() => {
                    self.bring_forward(at)
                }
                _ => return false,
            }
        }
        let place = &mut self.places[self.filled];
        let Segment { ptr, len } = place.buffer;
        // Field by field, or the copy would wait for the stores that made `envelope`.
        let Envelope { peer, tag, data, len: sent } = &mut place.envelope;
        (*peer, *tag, *data, *sent) = (envelope.peer, envelope.tag, envelope.data, envelope.len);
        self.filled += 1;
        // SAFETY: the caller of `line_up` vouches for the buffer.
        unsafe { SpanMut::new(ptr, len) }.copy_from(payload);
        true
    }

    #[cold]
    fn glance(&self, key: Key) -> Option<usize> {
        Some(self.filled + self.waiting().take(GLANCE).position(|pattern| pattern.accepts(key))?)
    }

    #[cold]
    fn bring_forward(&mut self, at: usize) {
        (self.filled..at).rev().for_each(|before| self.places.swap(before, before + 1));
    }
}

impl Requests {
    /// Opens a receive at the end of the lineup, unless that is full.
    ///
    /// # Safety
    /// `buffer` must stay writable until the request has completed.
    #[inline(always)]
    pub unsafe fn line_up(&mut self, pattern: Pattern, buffer: Segment) -> Option<Request> {
        if self.lineup.posted >= self.lineup.places.len() && !self.make_place() {
            return None;
        }
        let serial = self.new_serial();
        let place = self.lineup.places.get_mut(self.lineup.posted)?;
        let request = Request { serial, ..place.request };
        (place.request, place.pattern, place.buffer) = (request, pattern, buffer);
        self.lineup.posted += 1;
        Some(request)
    }

    /// Moves the open requests to the front if that frees half of the places, or else adds one.
    #[cold]
    fn make_place(&mut self) -> bool {
        let Lineup { places, taken, filled, posted } = &mut self.lineup;
        if 2 * *taken > places.len() {
            places.rotate_left(*taken);
            (*taken, *filled, *posted) = (0, *filled - *taken, *posted - *taken);
        } else if places.len() < PLACES {
            let request = Request { index: self.new_id(), serial: 0 };
            let envelope = Envelope { peer: PeerId(0), tag: Tag(0), data: None, len: 0 };
            let (pattern, buffer) = (Pattern::default(), Segment::from(&[][..]));
            self.lineup.places.push(Place { request, pattern, buffer, envelope });
        }
        self.lineup.posted < self.lineup.places.len()
    }

    /// Frees the oldest finished request, if it is in the lineup.
    #[inline(always)]
    pub fn pop_received(&mut self) -> Option<(Request, Envelope)> {
        if !self.lineup.has_received() || self.any_queued() {
            return None;
        }
        let Lineup { places, taken, filled, posted } = &mut self.lineup;
        let place = places.get(*taken)?;
        *taken += 1;
        if taken == posted {
            (*taken, *filled, *posted) = (0, 0, 0);
        }
        Some((place.request, place.envelope))
    }

    /// Moves the lineup into the table, and the receives that wait into `posted` too.
    #[inline(always)]
    pub fn disband(&mut self, posted: &mut Posted) {
        if self.lineup.len() > 0 {
            self.enter_all(posted);
        }
    }

    #[inline(never)]
    fn enter_all(&mut self, posted: &mut Posted) {
        self.enter_received();
        for at in self.lineup.filled..self.lineup.posted {
            let Place { request, pattern, .. } = self.enter(at);
            posted.push(request.id(), pattern);
        }
        (self.lineup.taken, self.lineup.filled, self.lineup.posted) = (0, 0, 0);
    }

    /// Moves the receives that are filled into the table and the completion queue.
    #[inline(never)]
    pub(super) fn enter_received(&mut self) {
        for at in self.lineup.taken..self.lineup.filled {
            let Place { request, envelope, .. } = self.enter(at);
            let entry = &mut self[request.id()];
            entry.finished = true;
            if let Some(recv) = entry.as_recv() {
                recv.envelope = Some(envelope);
            }
            self.enqueue(request);
        }
        self.lineup.taken = self.lineup.filled;
    }

    /// Gives the receive at a place its entry, and the place another id.
    #[inline(always)]
    fn enter(&mut self, at: usize) -> Place {
        let place = self.lineup.places[at];
        self.lineup.places[at].request.index = self.new_id();
        let source = place.pattern.source().map(PeerId);
        // SAFETY: the caller of `line_up` vouches for the buffer.
        let memory = || unsafe { Scatter::new(&[place.buffer]) };
        self.occupy(place.request, Fate::Report, source, (false, false), memory);
        place
    }
}
