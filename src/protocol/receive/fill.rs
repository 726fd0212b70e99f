//! A receive from its match to its end.
#![allow(unsafe_code)]

use super::{Arrival, Envelope, Matcher, fetch::Fetch};
use crate::{
    Descriptor, Lent, PeerId,
    matching::{Pattern, Waiter},
    memory::Span,
    protocol::{Buffer, Entry, Pin, Request, Requests, bulk::Progress},
};

/// What messages packed into one buffer are aligned to.
const PACKING: usize = 8;

/// What a receive does with its message.
#[derive(Debug, Default)]
pub enum Role {
    /// One message, into the request's memory.
    #[default]
    Plain,
    /// One message, into a buffer that is lent once its length is known.
    Lend,
    /// Message after message, each as a request of its own, until less than `min_free` is left.
    Many { used: usize, min_free: usize },
    /// One of those, at this offset.
    PartOf(Request, usize),
    /// The payload of an unexpected message.
    Fetch(Box<Fetch>),
}

/// What a request keeps of a receive. It takes no more room than a send, of which millions may be open.
#[derive(Debug, Default)]
pub struct Recv {
    /// It means nothing unless it is `named`.
    source: u64,
    named: bool,
    pub(super) untagged: bool,
    /// The caller may take the buffer back at any moment, so nothing else may be writing it.
    pub(super) borrowed: bool,
    /// It is to end if its message is withdrawn, and not to wait for another.
    pub(super) cancelled: bool,
    /// The places that the two had, in case the match is undone: a tag, the ignored bits and an order.
    pub(super) arrival: Arrival,
    place: [u64; 3],
    pub rest: Option<Box<Rest>>,
}

/// What a plain receive has no use for, unless its bytes come on request.
#[derive(Debug, Default)]
pub struct Rest {
    pub role: Role,
    /// The request that is fetching the message, if this one has nothing to do but wait.
    pub(super) fetch: Option<u32>,
    pub bulk: Progress,
    /// The pin that it has on the receive that it is part of.
    pub whole: Option<Pin>,
}

impl Recv {
    #[inline(always)]
    pub(super) fn source(&self) -> Option<u64> {
        self.named.then_some(self.source)
    }

    #[inline(always)]
    pub(super) fn set_source(&mut self, source: Option<PeerId>) {
        (self.source, self.named) = (source.map_or(0, PeerId::to_bits), source.is_some());
    }

    /// The place in the posted queue that the bound receive `id` had.
    pub(super) fn waiter(&self, id: u32) -> Waiter {
        let [tag, ignore, order] = self.place;
        Waiter { pattern: Pattern::new(self.source(), tag, ignore), id, order }
    }

    #[inline]
    pub(super) fn role(&self) -> &Role {
        self.rest.as_ref().map_or(&Role::Plain, |rest| &rest.role)
    }

    #[inline]
    pub(super) fn role_mut(&mut self) -> Option<&mut Role> {
        self.rest.as_mut().map(|rest| &mut rest.role)
    }

    pub fn arrival(&self) -> Arrival {
        self.arrival
    }

    pub fn part_of(&self) -> Option<(Request, usize)> {
        if let Role::PartOf(whole, offset) = *self.role() { Some((whole, offset)) } else { None }
    }

    pub fn is_borrowed(&self) -> bool {
        self.borrowed
    }

    pub fn takes_many(&self) -> bool {
        matches!(self.role(), Role::Many { .. })
    }
}

impl Entry {
    /// Copies `payload` to `offset` in a receive's buffer, and returns how much of it fitted.
    #[inline(always)]
    pub fn fill_request(&mut self, offset: usize, payload: Span<'_>) -> usize {
        self.memory_mut().copy_in(offset, payload)
    }

    pub(super) fn lends(&mut self) -> bool {
        self.as_recv().is_some_and(|recv| matches!(recv.role(), Role::Lend))
    }

    /// Makes `lent` the buffer of a receive.
    pub(super) fn take_loan(&mut self, mut lent: Lent) {
        // SAFETY: the entry owns the loan, whose bytes do not move, while it has the descriptor.
        self.describe(unsafe { Descriptor::whole(lent[..].as_mut().into()) });
        self.own(Buffer::Lent(lent));
    }
}

impl Matcher {
    /// Ends the bound receive `id` with a whole message.
    #[inline(never)]
    pub(super) fn fill(&mut self, requests: &mut Requests, id: u32, payload: Span<'_>) {
        self.make_room(&mut requests[id]);
        requests[id].fill_request(0, payload);
        self.finish(requests, id);
    }

    /// Ends a receive whose bytes have all arrived.
    #[inline]
    pub fn finish(&mut self, requests: &mut Requests, id: u32) {
        let entry = &mut requests[id];
        let fetches = entry.as_recv().is_some_and(|recv| matches!(recv.role(), Role::Fetch(_)));
        self.received += u64::from(entry.error().is_none() && !fetches);
        requests.end(id);
    }

    /// Matches a message that begins to arrive, and returns the request that its bytes go to.
    pub(super) fn match_arriving(
        &mut self,
        requests: &mut Requests,
        untagged: bool,
        envelope: Envelope,
    ) -> Option<u32> {
        let waiter = self.posted[usize::from(untagged)].take(envelope.key())?;
        let id = self.bind_arriving(requests, waiter, untagged, envelope);
        self.make_room(&mut requests[id]);
        Some(id)
    }

    #[inline(always)]
    pub(super) fn bind_arriving(
        &mut self,
        requests: &mut Requests,
        waiter: Waiter,
        untagged: bool,
        envelope: Envelope,
    ) -> u32 {
        let arrival = self.arrive(untagged);
        let (id, wants_more) = self.bind(requests, waiter, envelope, arrival);
        if wants_more {
            self.posted[usize::from(untagged)].restore(waiter);
        }
        id
    }

    /// Gives a message to a receive that is out of the posted queue, and returns the request that
    /// its bytes go to, and whether the receive wants more messages.
    #[inline(never)]
    pub(super) fn bind(
        &mut self,
        requests: &mut Requests,
        waiter: Waiter,
        envelope: Envelope,
        arrival: Arrival,
    ) -> (u32, bool) {
        let entry = &mut requests[waiter.id];
        let room = entry.memory().len();
        let Some(recv) = entry.as_recv() else { return (waiter.id, false) };
        let (_, tag, ignore) = waiter.pattern.parts();
        recv.place = [tag, ignore, waiter.order];
        recv.rest.iter_mut().for_each(|rest| rest.fetch = None);
        let Some(Role::Many { used, min_free }) = recv.role_mut() else {
            recv.arrival = arrival;
            entry.envelope = Some(envelope);
            return (waiter.id, false);
        };
        let (offset, len) = (*used, (envelope.len as usize).min(room - *used));
        *used += footprint(len);
        let wants_more = room.saturating_sub(*used) >= *min_free;
        let (part, entry) = requests.open_part(waiter.id, offset, len);
        entry.envelope = Some(envelope);
        if !wants_more {
            requests.end(waiter.id);
        }
        (part.id(), wants_more)
    }

    /// Gives a bound receive its loan, if it is one that needs a loan and has none.
    #[inline]
    pub(super) fn make_room(&mut self, entry: &mut Entry) {
        if entry.lends() && entry.owns_nothing() {
            match self.lend_within_limit(entry.envelope.map_or(0, |it| it.len as usize)) {
                Ok(lent) => entry.take_loan(lent),
                Err(error) => entry.fail(error),
            }
        }
    }
}

/// What a message takes of a buffer that has many.
pub(super) fn footprint(len: usize) -> usize {
    len.max(1).next_multiple_of(PACKING)
}
