//! Where receives and messages wait for each other: posting, holding, claiming, and fetching the
//! payloads that senders had to park.
#![allow(unsafe_code)]

use super::{
    Core,
    connection::{Connection, Peers},
    outgoing,
    receive::{self, Envelope, Recv, Role},
    rendezvous::{self, Source},
    request::{Entry, Fate, Request, Work},
};
use crate::{
    Cause, Error, PeerId, Tag,
    error::Fault,
    limits,
    matching::{INLINE, Key, Pattern, Posted, Unexpected, charge},
    memory::{Scatter, Span, SpanMut},
    rail::RailSet,
    vbuf::{Class, Vbuf},
    wire::Control,
};

/// Names a held message. The low bit of the serial number says whether it is untagged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeldId {
    index: u32,
    serial: u32,
}

impl HeldId {
    pub fn untagged(self) -> bool {
        self.serial & 1 == 1
    }
}

/// An unexpected message.
#[derive(Debug)]
pub struct Held {
    data: u64,
    has_data: bool,
    len: u64,
    serial: u32,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Inline([u8; INLINE]),
    Copied(Vbuf),
    /// The bytes are with the sender.
    Announced(Source),
    /// They are on their way, to the request with this id.
    Fetching(u32),
    /// They will never come.
    Lost(Box<Error>),
}

impl Held {
    pub fn envelope(&self, key: Key) -> Envelope {
        let data = self.has_data.then_some(self.data);
        Envelope { peer: PeerId(key.source), tag: Tag(key.tag), data, len: self.len }
    }
}

/// A parked payload on its way into the budget.
#[derive(Debug)]
pub struct Fetch {
    vbuf: Vbuf,
    held: HeldId,
    /// The receive that has matched the message meanwhile.
    heir: Option<Request>,
}

/// Both queues, for tagged and for untagged messages.
#[derive(Debug, Default)]
pub struct Inbox {
    posted: [Posted; 2],
    held: [Unexpected<Held>; 2],
    serial: u32,
}

impl Inbox {
    #[inline(always)]
    pub fn posted(&mut self, untagged: bool) -> &mut Posted {
        &mut self.posted[usize::from(untagged)]
    }

    #[inline(always)]
    pub fn held(&mut self, untagged: bool) -> &mut Unexpected<Held> {
        &mut self.held[usize::from(untagged)]
    }

    /// Both queues to look at: for tagged messages, then for untagged ones.
    pub fn queues(&self) -> impl Iterator<Item = (&Posted, &Unexpected<Held>)> {
        self.posted.iter().zip(&self.held)
    }

    /// The oldest held message that `pattern` accepts.
    pub fn peek(&mut self, untagged: bool, pattern: Pattern) -> Option<(HeldId, Envelope)> {
        let index = self.held(untagged).find(pattern)?;
        let (key, held) = self.held(untagged).get_mut(index)?;
        Some((HeldId { index, serial: held.serial }, held.envelope(key)))
    }

    /// Keeps a held message for the receive that will name it.
    pub fn claim(&mut self, id: HeldId) {
        self.held(id.untagged()).unlink(id.index);
    }

    pub fn is_claimed(&mut self, id: HeldId) -> bool {
        self.get(id).is_some() && !self.held(id.untagged()).is_linked(id.index)
    }

    fn get(&mut self, id: HeldId) -> Option<(Key, &mut Held)> {
        self.held(id.untagged()).get_mut(id.index).filter(|(_, held)| held.serial == id.serial)
    }
}

#[inline]
fn hold<R>(core: &mut Core<R>, untagged: bool, envelope: Envelope, body: Body) -> HeldId {
    core.counters.unexpected += 1;
    core.inbox.serial = core.inbox.serial.wrapping_add(2);
    let serial = core.inbox.serial | u32::from(untagged);
    let (data, has_data) = (envelope.data.unwrap_or(0), envelope.data.is_some());
    let held = Held { data, has_data, len: envelope.len, serial, body };
    HeldId { index: core.inbox.held(untagged).push(envelope.key(), held), serial }
}

/// A vbuf for a message of `len` bytes from `peer`, charged to the budget.
pub(super) fn take_vbuf<R>(core: &mut Core<R>, peer: PeerId, len: usize) -> Result<Vbuf, Fault> {
    let vbuf = Class::holding(len).and_then(|class| core.fabric.pool.take(class));
    let vbuf = vbuf.ok_or_else(|| Fault::new(Cause::Exhausted, "no memory to hold its message"))?;
    core.budget.hold(peer, charge(len));
    Ok(vbuf)
}

/// Undoes [`take_vbuf`].
pub(super) fn give_vbuf<R>(core: &mut Core<R>, peer: PeerId, len: usize, vbuf: Vbuf) {
    core.fabric.pool.give(vbuf);
    core.budget.refund(peer, charge(len));
}

fn inline(payload: Span<'_>) -> Body {
    let mut bytes = [0; INLINE];
    SpanMut::from(&mut bytes[..]).copy_from(payload);
    Body::Inline(bytes)
}

/// The body for a message of `len` bytes in `vbuf`. One that is charged for no vbuf keeps none.
fn stow<R>(core: &mut Core<R>, vbuf: Vbuf, len: usize) -> Body {
    if len > INLINE {
        return Body::Copied(vbuf);
    }
    let body = inline(vbuf.span());
    core.fabric.pool.give(vbuf);
    body
}

/// Holds a copy of an eager message.
#[inline(never)]
pub(super) fn hold_copy<R>(
    core: &mut Core<R>,
    untagged: bool,
    envelope: Envelope,
    payload: Span<'_>,
) -> Result<(), Fault> {
    let body = if payload.len() <= INLINE {
        core.budget.hold(envelope.peer, charge(payload.len()));
        inline(payload)
    } else {
        let mut vbuf = take_vbuf(core, envelope.peer, payload.len())?;
        vbuf.span_mut().copy_from(payload);
        Body::Copied(vbuf)
    };
    hold(core, untagged, envelope, body);
    Ok(())
}

/// Holds a message that is whole in a vbuf from [`take_vbuf`].
pub(super) fn hold_vbuf<R>(core: &mut Core<R>, untagged: bool, envelope: Envelope, vbuf: Vbuf) {
    let body = stow(core, vbuf, envelope.len as usize);
    hold(core, untagged, envelope, body);
}

/// Completes the receive `id` from a vbuf from [`take_vbuf`].
pub(super) fn hand_over<R>(core: &mut Core<R>, id: u32, envelope: Envelope, vbuf: Vbuf) {
    let len = envelope.len as usize;
    receive::fill_request(&mut core.requests[id], 0, vbuf.span().first(len));
    give_vbuf(core, envelope.peer, len, vbuf);
    receive::complete(core, id);
}

/// Holds the envelope of a message whose bytes are with the sender.
pub(super) fn hold_envelope<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    untagged: bool,
    envelope: Envelope,
    source: Source,
    parked: bool,
) -> Result<(), Fault> {
    if connection.envelopes >= limits::ENVELOPES_PER_PEER {
        return Err(Fault::protocol("more open sends than the limit"));
    }
    connection.envelopes += 1;
    let id = hold(core, untagged, envelope, Body::Announced(source));
    if parked {
        if connection.parked.len() >= 2 * connection.envelopes {
            connection.parked.retain(|&id| core.inbox.get(id).is_some());
        }
        connection.parked.push_back(id);
    }
    Ok(())
}

/// Drops an announced message for its sender, unless a receive or a claim has it.
pub(super) fn cancel<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    untagged: bool,
    tag: u64,
    send: u64,
) {
    let held = core.inbox.held(untagged);
    let wanted = |held: &Held| matches!(held.body, Body::Announced(source) if source.send == send);
    if let Some(index) = held.pick(Key { tag, source: connection.peer.0 }, wanted) {
        held.remove(index);
        connection.envelopes -= 1;
        connection.post(core, Control::Done { send, pulled: 0, cancelled: true });
    }
}

/// Posts the receive `id`, which first takes what it can of the held messages.
#[inline(always)]
pub fn post<R: RailSet>(
    core: &mut Core<R>,
    peers: &mut Peers,
    id: u32,
    untagged: bool,
    pattern: Pattern,
) {
    core.inbox.posted(untagged).push(id, pattern);
    while let Some(index) = core.inbox.held(untagged).find(pattern) {
        take(core, peers, id, untagged, index);
        if core.inbox.posted(untagged).pattern(id).is_none() {
            break;
        }
    }
}

/// Starts the receive `id` on a claimed message.
pub fn post_claimed<R: RailSet>(core: &mut Core<R>, peers: &mut Peers, id: u32, claim: HeldId) {
    core.inbox.posted(claim.untagged()).push(id, Pattern::default());
    take(core, peers, id, claim.untagged(), claim.index);
}

/// Gives a held message to the posted receive `id`.
#[inline(never)]
fn take<R: RailSet>(core: &mut Core<R>, peers: &mut Peers, id: u32, untagged: bool, index: u32) {
    let (key, held) = core.inbox.held(untagged).remove(index);
    let envelope = held.envelope(key);
    let id = receive::bind(core, id, envelope);
    let error = match held.body {
        Body::Inline(bytes) => {
            let len = envelope.len as usize;
            receive::fill_request(&mut core.requests[id], 0, Span::from(&bytes[..]).first(len));
            core.budget.refund(envelope.peer, charge(len));
            return receive::complete(core, id);
        }
        Body::Copied(vbuf) => return hand_over(core, id, envelope, vbuf),
        Body::Fetching(fetch) => {
            let heir = core.requests.name(id);
            if let Some(Recv { role: Role::Fetch(fetch), .. }) = core.requests[fetch].as_recv() {
                fetch.heir = Some(heir);
            }
            return;
        }
        Body::Announced(source) => match peers.reach(core, envelope.peer) {
            Ok(connection) => {
                connection.envelopes -= 1;
                rendezvous::begin(core, connection, id, source);
                outgoing::pump(core, connection);
                return;
            }
            Err(error) => error,
        },
        Body::Lost(error) => *error,
    };
    core.requests[id].fail(error);
    receive::complete(core, id);
}

/// Fetches the peer's parked payloads, oldest first, while the budget has room. That lets their
/// sends complete without a match, as they would have if the allowance had been there.
pub(super) fn fetch_parked<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    fair: bool,
) {
    let peer = connection.peer;
    while let Some(&id) = connection.parked.front() {
        if let Some((key, held)) = core.inbox.get(id)
            && let Body::Announced(source) = held.body
        {
            let (envelope, len) = (held.envelope(key), held.len as usize);
            if core.budget.room(peer, fair) < charge(len) {
                return;
            }
            let Ok(vbuf) = take_vbuf(core, peer, len) else { return };
            // SAFETY: the entry owns the vbuf, whose bytes do not move, while it has the scatter.
            let memory = unsafe { Scatter::new(&[vbuf.segment()]) };
            let role = Role::Fetch(Box::new(Fetch { vbuf, held: id, heir: None }));
            let recv = Recv { envelope: Some(envelope), ..Recv::new(role, id.untagged(), false) };
            let fetch =
                core.requests.open(Entry::new(Fate::Await, Some(peer), memory, Work::Recv(recv)));
            if let Some((_, held)) = core.inbox.get(id) {
                held.body = Body::Fetching(fetch.id());
            }
            connection.envelopes -= 1;
            rendezvous::begin(core, connection, fetch.id(), source);
        }
        connection.parked.pop_front();
    }
}

/// The fetch `id` has ended, well or not.
pub(super) fn fetched<R>(core: &mut Core<R>, id: u32) {
    let entry = &mut core.requests[id];
    let done = Work::Recv(Recv::new(Role::Plain, false, false));
    let (work, error) = (std::mem::replace(&mut entry.work, done), entry.error.take());
    core.requests.free(id);
    let Work::Recv(Recv { role: Role::Fetch(fetch), envelope: Some(envelope), .. }) = work else {
        return;
    };
    let (Fetch { vbuf, held, heir }, len) = (*fetch, envelope.len as usize);
    let waiting = heir.filter(|&heir| core.requests.unfinished(heir).is_some());
    let body = match (error, waiting) {
        (None, Some(heir)) => return hand_over(core, heir.id(), envelope, vbuf),
        (None, None) => stow(core, vbuf, len),
        (Some(error), waiting) => {
            give_vbuf(core, envelope.peer, len, vbuf);
            if let Some(heir) = waiting {
                core.requests[heir.id()].fail(*error);
                return receive::complete(core, heir.id());
            }
            // Its sender gave up on it, and nobody here has asked for it.
            if matches!(*error, Error::CutOff(_)) && !core.inbox.is_claimed(held) {
                core.inbox.held(held.untagged()).remove(held.index);
                return;
            }
            Body::Lost(error)
        }
    };
    if let Some((_, held)) = core.inbox.get(held) {
        held.body = body;
    }
}
