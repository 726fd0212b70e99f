//! Messages that do not come in one frame: those that are pushed in pieces, and envelopes.

use super::{
    Envelope, Inbound,
    fetch::Store,
    matcher::{Body, Place},
    undo,
};
use crate::{
    error::Fault,
    limits,
    matching::{ENVELOPE, charge},
    memory::Span,
    protocol::{
        Connection, Shared,
        bulk::{self, Source},
    },
    rail::RailSet,
    vbuf::Vbuf,
    wire::{self, Control, MatchHeader, Offer},
};

/// The message that is arriving from a peer.
#[derive(Debug)]
pub(super) struct Assembly {
    pub label: MatchHeader,
    /// The bytes that will come, which are fewer than the message has if fewer were accepted.
    pub len: usize,
    pub received: usize,
    target: Target,
}

#[derive(Debug)]
enum Target {
    /// The receive that it matched, or the fetch that it is kept for.
    Request(u32),
    /// It matched nothing when it began, and tries again when it is whole.
    Vbuf(Vbuf),
    /// Its envelope is unexpected, and the sender knows it as `send`.
    Proposed { place: Place, send: u64 },
}

impl Inbound {
    /// Notes that nothing follows the revocable message `send` until it is accepted or withdrawn.
    pub(super) fn propose(&mut self, label: MatchHeader, (send, len): (u64, u64), place: Place) {
        let target = Target::Proposed { place, send };
        self.assembly = Some(Assembly { label, len: len as usize, received: 0, target });
    }

    /// The assembly, if it fills the request `id`.
    pub(super) fn filling(&self, id: u32) -> Option<&Assembly> {
        self.assembly
            .as_ref()
            .filter(|it| matches!(it.target, Target::Request(target) if target == id))
    }
}

/// An envelope has arrived on the channel `at`.
pub(super) fn announced<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    label: MatchHeader,
    offer: Offer,
) -> Result<(), Fault> {
    let (matcher, requests, inbound) =
        (&mut shared.matcher, &mut shared.requests, &mut connection.inbound);
    if offer.len > limits::MESSAGE || inbound.assembly.is_some() {
        return Err(Fault::protocol("an envelope out of turn or beyond the longest message"));
    }
    let envelope = Envelope::of(connection.peer, label, offer.len);
    let source = (!label.is_revocable()).then(|| Source::new(offer, &connection.channels[at]));
    if source.is_some() && !matcher.budget.spend(connection.peer, ENVELOPE) {
        return Err(super::unpaid());
    }
    let deferred = offer.deferred && offer.len <= wire::MAX_EAGER as u64;
    if deferred {
        matcher.budget.mark_due(connection.peer);
    }
    let (matched, mut place) =
        (matcher.match_arriving(requests, label.untagged(), envelope), Place::default());
    if matched.is_none() {
        let key = offer.send as u32;
        if source.is_some() {
            if inbound.envelopes.contains_key(&key) {
                return Err(Fault::protocol("two envelopes for one send"));
            }
            matcher.budget.keep(connection.peer, ENVELOPE);
        }
        let body = source.map_or(Body::Proposed, Body::Announced);
        place = matcher.keep(label.untagged(), envelope, body);
        inbound.envelopes.extend(source.map(|_| (key, place)));
        if inbound.deferred.len() > 2 * inbound.envelopes.len() {
            inbound.deferred.retain(|&place| matcher.get(place).is_some());
        }
        inbound.deferred.extend(deferred.then_some(place));
    }
    if source.is_none() {
        inbound.propose(label, (offer.send, offer.len), place);
    }
    match (matched, source) {
        (Some(id), Some(source)) => bulk::begin(shared, connection, id, source),
        (Some(id), None) => accept(shared, connection, id),
        (None, _) => {}
    }
    Ok(())
}

/// Drops an envelope for its sender, unless a receive or a claim has it.
pub(super) fn cancelled<R>(shared: &mut Shared<R>, connection: &mut Connection, send: u64) {
    let Some(&place) = connection.inbound.envelopes.get(&(send as u32)) else { return };
    if !shared.matcher.claims.contains_key(&place.arrival)
        && matches!(shared.matcher.get(place), Some((_, Body::Announced(it))) if it.send == send)
    {
        shared.matcher.queue(place.arrival).remove(place.index);
        connection.inbound.envelopes.remove(&(send as u32));
        shared.matcher.budget.refund(connection.peer, ENVELOPE);
        connection.post(&mut shared.agenda, Control::Done { send, pulled: 0, cancelled: true });
    }
}

/// Asks for as much of the peer's proposal as the request `id` has room for.
pub(super) fn accept<R>(shared: &mut Shared<R>, connection: &mut Connection, id: u32) {
    if let Some(assembly) = &mut connection.inbound.assembly
        && let Target::Proposed { send, .. } = assembly.target
    {
        assembly.target = Target::Request(id);
        assembly.len = assembly.len.min(shared.requests[id].memory().len());
        let len = assembly.len as u64;
        connection.post(&mut shared.agenda, Control::Accept { send, len });
    }
}

/// Begins a message of `len` bytes, of which `payload` are the first. Returns as
/// [`packetized_recv_data`] does.
pub(super) fn packetized_recv_req<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    label: MatchHeader,
    len: usize,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    if len > wire::MAX_EAGER {
        return Err(Fault::protocol("a packetized message that is too long"));
    }
    let Shared { matcher, requests, .. } = shared;
    let envelope = connection
        .inbound
        .on_eager(&mut matcher.budget, connection.peer, label, len)
        .ok_or_else(super::unpaid)?;
    let posted = &mut matcher.posted[usize::from(label.untagged())];
    let mut waiter = posted.take(envelope.key());
    // A receive that may give the message back must not be the one to cut it.
    let cuts = waiter.take_if(|waiter| {
        let entry = &mut requests[waiter.id];
        entry.memory().len() < len && entry.as_recv().is_some_and(|recv| recv.borrowed)
    });
    cuts.into_iter().for_each(|waiter| _ = posted.restore(waiter));
    let target = if let Some(waiter) = waiter {
        let id = matcher.bind_arriving(requests, waiter, label.untagged(), envelope);
        matcher.make_room(&mut requests[id]);
        Target::Request(id)
    } else {
        let vbuf = matcher.vbuf(len)?;
        matcher.budget.keep(connection.peer, charge(len));
        Target::Vbuf(vbuf)
    };
    connection.inbound.assembly = Some(Assembly { label, len, received: 0, target });
    packetized_recv_data(shared, connection, 0, payload)
}

/// Continues the message. Returns false if that ends the last receive that waited for the peer.
pub(super) fn packetized_recv_data<R>(
    Shared { matcher, requests, .. }: &mut Shared<R>,
    connection: &mut Connection,
    offset: u32,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    let follows =
        |it: &&mut Assembly| it.received as u32 == offset && payload.len() <= it.len - it.received;
    let stray = || Fault::protocol("a piece that does not continue a message");
    let assembly = connection.inbound.assembly.as_mut().filter(follows).ok_or_else(stray)?;
    match &mut assembly.target {
        Target::Request(id) => requests[*id].fill_request(assembly.received, payload),
        Target::Vbuf(vbuf) => vbuf.span_mut().skip(assembly.received).copy_from(payload),
        Target::Proposed { .. } => return Err(stray()),
    };
    assembly.received += payload.len();
    let whole = connection.inbound.assembly.take_if(|it| it.received == it.len);
    let Some(Assembly { label, len, target, .. }) = whole else { return Ok(true) };
    connection.pending |= connection.inbound.count(label);
    match target {
        Target::Request(id) => matcher.finish(requests, id),
        Target::Vbuf(vbuf) => {
            let (envelope, store) =
                (Envelope::of(connection.peer, label, len as u64), Store::Vbuf(vbuf));
            let Some(id) = matcher.match_arriving(requests, label.untagged(), envelope) else {
                let body = matcher.stow(store, envelope);
                matcher.keep(label.untagged(), envelope, body);
                return Ok(true);
            };
            matcher.hand_over(requests, id, envelope, store);
        }
        Target::Proposed { .. } => {}
    }
    Ok(matcher.posted[usize::from(label.untagged())].waits_for(connection.peer.0))
}

/// Drops the peer's unfinished message. If its sender could withdraw it, it was never sent.
/// Otherwise this gives the request that it was filling.
pub(super) fn discard<R>(
    Shared { matcher, requests, .. }: &mut Shared<R>,
    connection: &mut Connection,
) -> Option<u32> {
    let Assembly { label, len, target, .. } = connection.inbound.assembly.take()?;
    match target {
        Target::Vbuf(vbuf) => {
            matcher.free(Store::Vbuf(vbuf), Envelope::of(connection.peer, label, len as u64))
        }
        Target::Proposed { place, .. } => undo::drop_message(matcher, place),
        Target::Request(id) if label.is_revocable() => undo::withdrawn(matcher, requests, id),
        Target::Request(id) => return Some(id),
    }
    None
}
