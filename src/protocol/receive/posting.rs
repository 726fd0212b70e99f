//! The caller's side of receiving: posting, looking, claiming and cancelling.
#![allow(unsafe_code)]

use super::{
    Arrival, Envelope, Matcher, Prospect, Role,
    fetch::{self, Fetch, Store},
    matcher::{Body, Pace, Place},
    withheld,
};
use crate::{
    Error, PeerId, Result, Segment,
    hints::{cold_path, spill, unspill},
    matching::{Pattern, Waiter, charge},
    memory::{Span, SpanMut},
    protocol::{
        Claim, Engine, Entry, Filter, Notify, Peers, Request, Requests, Shared, bulk::Source,
        progress_sends,
    },
    rail::RailSet,
};

const UNCLAIMED: Error = Error::Invalid("the claim is not from this endpoint, or has been used");

impl<R: RailSet> Engine<R> {
    /// Opens a receive, lets `adapt` make more of it and name its role, and posts it unless it finds its message.
    /// That is the `chosen` one, if the caller has looked already.
    ///
    /// # Safety
    /// `memory` must stay writable, and otherwise unused, while the request has it.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        (filter, chosen): (Filter, Prospect),
        (notify, borrowed): (Notify, bool),
        memory: Segment,
        adapt: impl FnOnce(&mut Entry) -> Role,
    ) -> Result<Request> {
        let Self { shared, peers, .. } = self;
        shared.requests.admit_recv()?;
        // SAFETY: the caller's promise.
        let (request, entry) = unsafe { shared.requests.open_recv(notify, memory) };
        if let Some(recv) = entry.as_recv() {
            recv.set_source(filter.source);
            (recv.untagged, recv.borrowed, recv.cancelled) = (filter.untagged, borrowed, false);
        }
        match adapt(entry) {
            plain @ Role::Plain => std::mem::forget(plain),
            role => shared.requests.cast(request.id(), role),
        }
        let queue = usize::from(filter.untagged);
        let waiter = shared.matcher.posted[queue].admit(request.id(), filter.pattern());
        let found = match chosen {
            _ if filter.claim.is_some() => {
                return self.post_claimed(spill(filter), spill(waiter)).map(|()| request);
            }
            _ if shared.matcher.seeks() => {
                let index =
                    if let Prospect::Message(it, _) = chosen { Some(it.index) } else { None };
                return self.post_seeking(spill(waiter), filter.untagged, index).map(|()| request);
            }
            Prospect::Message(place, _) => Some(place.index),
            _ => shared.matcher.unexpected[queue].find(waiter.pattern),
        };
        if let Some(index) = found {
            cold_path();
            take(shared, peers, waiter, filter.untagged, index);
        } else if shared.matcher.posted[queue].push(waiter) {
            shared.agenda.awaited = filter.source;
        } else {
            post_unconnected(shared, peers, spill(waiter), filter.untagged)?;
        }
        Ok(request)
    }

    /// The same while a peer withholds messages.
    #[cold]
    #[inline(never)]
    fn post_seeking(&mut self, waiter: Waiter, untagged: bool, chosen: Option<u32>) -> Result<()> {
        let Self { shared, peers, .. } = self;
        if let Some(index) = withheld::posting(shared, peers, waiter, untagged, chosen) {
            take(shared, peers, waiter, untagged, index);
        } else if !shared.matcher.posted[usize::from(untagged)].push(waiter) {
            post_unconnected(shared, peers, waiter, untagged)?;
        }
        Ok(())
    }

    #[cold]
    fn post_claimed(&mut self, filter: Filter, waiter: Waiter) -> Result<()> {
        let Self { shared, peers, .. } = self;
        let claims = &mut shared.matcher.claims;
        let claimed = filter.claim.and_then(|claim| Some((claim, claims.get_mut(&claim)?.take()?)));
        let (Some((claim, index)), Some(recv)) = (claimed, shared.requests[waiter.id].as_recv())
        else {
            shared.requests.free(waiter.id);
            return Err(UNCLAIMED);
        };
        // The claim stands for as long as the receive may give the message back.
        if !recv.borrowed {
            claims.remove(&claim);
        }
        // No other message will do, should this one be withdrawn.
        recv.cancelled = true;
        take(shared, peers, waiter, filter.untagged, index);
        Ok(())
    }

    /// Forgets the claim that a blocking receive had, unless its message has been given back.
    #[inline]
    pub fn end_claim(&mut self, filter: &Filter) {
        let claims = &mut self.shared.matcher.claims;
        if let Some(claim) = filter.claim.filter(|claim| claims.get(claim) == Some(&None)) {
            claims.remove(&claim);
        }
    }

    /// What a receive with `filter` would find now.
    #[inline(always)]
    pub fn prospect(&mut self, filter: &Filter) -> Prospect {
        if self.shared.matcher.unexpected[usize::from(filter.untagged)].is_empty() {
            return Prospect::Nothing;
        }
        let peers = self.peers.iter().map(|(peer, _)| peer);
        self.shared.matcher.prospect(peers, filter.untagged, filter.pattern())
    }

    /// The same, or else what is known of the messages that are withheld.
    #[inline(always)]
    fn look(&mut self, filter: &Filter) -> Prospect {
        if self.shared.matcher.seeks() {
            return unspill(withheld::look(&mut self.shared, &mut self.peers, spill(*filter)));
        }
        self.prospect(filter)
    }

    /// What a probe finds. If there is nothing, reading will stop at such a message.
    #[inline(always)]
    pub fn probe(&mut self, filter: &Filter) -> Option<Envelope> {
        let found = match self.look(filter) {
            Prospect::Message(_, envelope) | Prospect::Withheld(envelope) => Some(envelope),
            Prospect::Nothing | Prospect::Later => None,
        };
        self.shared.matcher.sought = found.is_none().then(|| filter.pattern());
        found
    }

    /// Connects to the peer that `filter` names, or finds it to be lost.
    #[inline(always)]
    pub fn reach_source(&mut self, filter: &Filter) -> Result<()> {
        let Some(peer) = filter.source else { return Ok(()) };
        self.peers.reach(&mut self.shared, peer).map(drop)
    }

    /// Claims the message that a probe finds. One that may be withdrawn is fetched first, if there
    /// is memory for it, and meanwhile another peer's message may go ahead of it.
    pub fn claim(&mut self, filter: &Filter) -> Result<Option<Claim>> {
        for may_fetch in [true, false] {
            let found = self.look(filter);
            let Self { shared, peers, .. } = self;
            let (place, envelope) = match found {
                Prospect::Message(place, envelope) => (place, envelope),
                Prospect::Withheld(envelope) => {
                    let Some(connection) = peers.connection_mut(envelope.peer) else { break };
                    match withheld::pull_to_claim(shared, connection, filter) {
                        Some(place) => (place, envelope),
                        // It cannot be claimed unfetched, so asking again may be no help.
                        None => {
                            return shared.matcher.check_loan(envelope.len as usize).map(|()| None);
                        }
                    }
                }
                _ => break,
            };
            match shared.matcher.get(place).map(|(_, body)| body) {
                None | Some(Body::Fetching { pace: Pace::Revocable, .. }) => break,
                Some(Body::Proposed) if !may_fetch => break,
                Some(Body::Proposed) => {
                    if let lent @ Ok(_) = shared.matcher.lend_within_limit(envelope.len as usize) {
                        let Some(connection) = peers.connection_mut(envelope.peer) else { break };
                        fetch::begin(shared, connection, place, lent.into());
                        progress_sends(shared, connection);
                        continue;
                    }
                }
                _ => {}
            }
            shared.matcher.claim(place);
            return Ok(Some(Claim { id: place.arrival, envelope }));
        }
        Ok(None)
    }

    pub fn claim_from_bits(&mut self, bits: u64) -> Result<Claim> {
        let matcher = &mut self.shared.matcher;
        let claim = Arrival::from_bits(bits).and_then(|arrival| {
            let index = (*matcher.claims.get(&arrival)?)?;
            Some(Claim { id: arrival, envelope: matcher.get(Place { index, arrival })?.0 })
        });
        claim.ok_or(UNCLAIMED)
    }

    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.shared.requests.len() == 0 && self.shared.matcher.unexpected[0].is_empty()
    }

    /// Whether the receive `request` has its message, unless its work has ended.
    pub fn has_matched(&mut self, request: Request) -> Option<bool> {
        Some(self.shared.requests.working(request)?.envelope.is_some())
    }
}

impl Matcher {
    /// Copies out the oldest tagged message that `pattern` accepts, if it is all here and fits.
    #[inline(never)]
    pub(super) fn take_whole(&mut self, pattern: Pattern, buffer: &mut [u8]) -> Option<Envelope> {
        if self.seekers.has_favourite() {
            return None;
        }
        let index = self.unexpected[0].find(pattern)?;
        self.copy_out(false, index, |it| buffer.get_mut(..it.len as usize).map(SpanMut::from))
    }

    /// Moves the unexpected message at `index` to the `room` for it, if it is all here.
    #[inline(always)]
    fn copy_out<'a>(
        &mut self,
        untagged: bool,
        index: u32,
        room: impl FnOnce(Envelope) -> Option<SpanMut<'a>>,
    ) -> Option<Envelope> {
        let queue = &mut self.unexpected[usize::from(untagged)];
        let (key, message) = queue.get_mut(index)?;
        let envelope = message.envelope(key);
        if let Body::Inline(bytes) = &message.body {
            room(envelope)?.copy_from(bytes[..].into());
            queue.forget(index);
            self.budget.refund(envelope.peer, charge(0));
        } else {
            cold_path();
            let Body::Stored(Store::Vbuf(vbuf)) = &message.body else { return None };
            room(envelope)?.copy_from(vbuf.span());
            if let Body::Stored(store) = queue.remove(index)?.1.body {
                self.free(store, envelope);
            }
        }
        self.received += 1;
        Some(envelope)
    }

    /// Gives the bound receive `id` the body of its message. If the bytes are with the sender, this
    /// says how to [ask for](fetch::ask_for) them.
    pub(super) fn give(
        &mut self,
        requests: &mut Requests,
        id: u32,
        envelope: Envelope,
        body: Body,
    ) -> Option<Option<Source>> {
        match body {
            Body::Inline(bytes) => {
                self.fill(requests, id, Span::from(&bytes[..]).first(envelope.len as usize));
                self.budget.refund(envelope.peer, charge(envelope.len as usize));
            }
            Body::Stored(store) => self.hand_over(requests, id, envelope, store),
            Body::Fetching { fetch, .. } => {
                let heir = Some(requests.name(id));
                Fetch::of(requests, fetch).into_iter().for_each(|fetch| fetch.heir = heir);
                requests.rest(id).into_iter().for_each(|rest| rest.fetch = Some(fetch));
            }
            Body::Announced(source) => {
                self.refund_envelope(envelope.peer, Some(source));
                return Some(Some(source));
            }
            Body::Proposed => return Some(None),
        }
        None
    }

    /// Ends the receive `id` if it is still posted.
    pub fn cancel(&mut self, requests: &mut Requests, id: u32) {
        let waits = requests.working(requests.name(id)).is_some_and(|it| it.envelope.is_none());
        let Some(recv) = requests[id].as_recv() else { return };
        recv.cancelled = true;
        if waits {
            self.posted[usize::from(recv.untagged)].remove(id, recv.source());
            requests.abort(id, &Error::Cancelled);
        }
    }
}

/// Posts a receive whose source is not in use: that is its first use, or else the receive fails.
#[cold]
fn post_unconnected<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
) -> Result<()> {
    let (peer, request) =
        (PeerId(waiter.pattern.source().unwrap_or(0)), shared.requests.name(waiter.id));
    if peers.reach_for(shared, peer, request)?.is_some() {
        shared.matcher.posted[usize::from(untagged)].restore(waiter);
    }
    Ok(())
}

/// Gives the unexpected message at `index` to a receive that is not in the posted queue.
#[inline(always)]
pub(super) fn take<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
    index: u32,
) {
    let Shared { matcher, requests, .. } = shared;
    let taken = matcher.copy_out(
        untagged,
        index,
        #[inline(always)]
        |envelope| requests.end_bare(waiter.id, envelope),
    );
    if taken.is_none() {
        take_all(shared, peers, spill(waiter), untagged, Some(index));
    }
}

/// Gives a receive that is not in the posted queue the message at `first`, and then all that it
/// accepts for as long as it wants more. If it still does, it is posted.
#[inline(never)]
pub(super) fn take_all<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
    mut first: Option<u32>,
) {
    let queue = usize::from(untagged);
    while let Some(index) =
        first.take().or_else(|| shared.matcher.unexpected[queue].find(waiter.pattern))
    {
        if !take_one(shared, peers, waiter, untagged, index) {
            return;
        }
    }
    if !shared.matcher.posted[queue].restore(waiter) {
        // It has had a message from that peer, which is therefore no stranger.
        let _ = post_unconnected(shared, peers, waiter, untagged);
    }
}

/// Says whether the receive wants more messages.
fn take_one<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    waiter: Waiter,
    untagged: bool,
    index: u32,
) -> bool {
    let Shared { matcher, requests, .. } = shared;
    let Some((key, message)) = matcher.unexpected[usize::from(untagged)].remove(index) else {
        return true;
    };
    let envelope = message.envelope(key);
    let (id, wants_more) = matcher.bind(requests, waiter, envelope, message.arrival);
    if let Some(source) = matcher.give(requests, id, envelope, message.body) {
        match peers.reach(shared, envelope.peer) {
            Ok(connection) => {
                shared.matcher.make_room(&mut shared.requests[id]);
                fetch::ask_for(shared, connection, id, source);
                progress_sends(shared, connection);
            }
            Err(error) => shared.requests.abort(id, &error),
        }
    }
    wants_more
}
