//! A receive from its match to its completion.
#![allow(unsafe_code)]

use super::{
    Core, inbox,
    request::{Buffer, Entry, Fate, Request, Work},
};
use crate::{
    Error, PeerId, Tag,
    matching::Key,
    memory::{Scatter, Span},
    wire::Label,
};

/// What messages packed into one buffer are aligned to.
const PACKING: usize = 8;

/// What a receiver learns of a message besides its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// Who sent it.
    pub peer: PeerId,
    /// Its tag, or zero if it is untagged.
    pub tag: Tag,
    /// Its immediate data.
    pub data: Option<u64>,
    /// Its length as sent, whatever the buffer held.
    pub len: u64,
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn of(peer: PeerId, label: Label, len: u64) -> Self {
        Self { peer, tag: Tag(label.tag), data: label.data(), len }
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> Key {
        Key { tag: self.tag.0, source: self.peer.0 }
    }
}

#[derive(Debug)]
pub enum Role {
    /// One message, into the request's memory.
    Plain,
    /// One message, into a buffer that is lent once its length is known.
    Lend,
    /// Message after message, each as a request of its own.
    Many(Box<Many>),
    /// One of those, at this offset.
    PartOf(Request, usize),
    /// The payload of an unexpected message, which its sender had parked.
    Fetch(Box<inbox::Fetch>),
}

#[derive(Debug)]
pub struct Many {
    used: usize,
    min_free: usize,
    /// Its messages that have not completed.
    open: usize,
}

impl Role {
    pub fn many(min_free: usize) -> Self {
        Self::Many(Box::new(Many { used: 0, min_free: min_free.max(1), open: 0 }))
    }
}

#[derive(Debug)]
pub struct Recv {
    pub role: Role,
    pub untagged: bool,
    /// The caller may take the buffer back at any moment, so nothing else may be writing it.
    pub timed: bool,
    /// The rendezvous parts that are on the move.
    pub parts: u32,
    /// The message that it matched.
    pub envelope: Option<Envelope>,
    /// The sender's name for that message, if it goes by rendezvous.
    pub send: u64,
    /// The bytes of it that we read ourselves.
    pub pulled: u64,
}

impl Recv {
    #[inline(always)]
    pub fn new(role: Role, untagged: bool, timed: bool) -> Self {
        Self { role, untagged, timed, parts: 0, envelope: None, send: 0, pulled: 0 }
    }
}

/// Copies `payload` to `offset` in a receive's buffer, and returns how much of it fitted.
#[inline(always)]
pub(super) fn fill_request(entry: &mut Entry, offset: usize, payload: Span<'_>) -> usize {
    entry.memory.copy_in(offset, payload)
}

/// Matches an arriving message, and returns the request that its bytes go to.
#[inline(always)]
pub(super) fn match_posted<R>(
    core: &mut Core<R>,
    untagged: bool,
    envelope: Envelope,
) -> Option<u32> {
    if !untagged && core.requests.lineup.is_waiting() {
        core.disband_lineup();
    }
    let id = core.inbox.posted(untagged).find(envelope.key())?;
    Some(bind(core, id, envelope))
}

/// Gives a message to the posted receive `id`, and returns the request that its bytes go to.
#[inline(always)]
pub(super) fn bind<R>(core: &mut Core<R>, id: u32, envelope: Envelope) -> u32 {
    let entry = &mut core.requests[id];
    let Work::Recv(recv) = &mut entry.work else { return id };
    if let Role::Many(_) = recv.role {
        return pack(core, id, envelope);
    }
    core.inbox.posted(recv.untagged).remove(id);
    recv.envelope = Some(envelope);
    entry.peer = Some(envelope.peer);
    if let Role::Lend = recv.role {
        lend(core, id, envelope.len);
    }
    id
}

#[inline(never)]
fn lend<R>(core: &mut Core<R>, id: u32, len: u64) {
    let entry = &mut core.requests[id];
    match core.loans.lend(&mut core.fabric.pool, len as usize) {
        Some(mut lent) => {
            // SAFETY: the entry owns the loan, whose bytes do not move, while it has the scatter.
            entry.memory = unsafe { Scatter::new(&[lent[..].as_mut().into()]) };
            entry.buffer = Buffer::Lent(lent);
        }
        None => entry.fail(Error::System(format!("no memory for a message of {len} bytes").into())),
    }
}

/// Opens the request for one message of the [`Role::Many`] receive `id`.
#[inline(never)]
fn pack<R>(core: &mut Core<R>, id: u32, envelope: Envelope) -> u32 {
    let parent = core.requests.name(id);
    let Entry { memory, work: Work::Recv(Recv { role: Role::Many(many), untagged, .. }), .. } =
        &mut core.requests[id]
    else {
        return id;
    };
    // SAFETY: the parent's memory stays valid until it completes, which is after all its parts.
    let part = unsafe { memory.part(many.used, envelope.len as usize) };
    let mut recv = Recv::new(Role::PartOf(parent, many.used), *untagged, false);
    recv.envelope = Some(envelope);
    many.used += part.len().max(1).next_multiple_of(PACKING);
    many.open += 1;
    if memory.len().saturating_sub(many.used) < many.min_free {
        core.inbox.posted(*untagged).remove(id);
    }
    core.requests.open(Entry::new(Fate::Report, Some(envelope.peer), part, Work::Recv(recv))).id()
}

/// Ends a receive that is no longer posted, with its error if it has one.
#[inline(always)]
pub(super) fn complete<R>(core: &mut Core<R>, id: u32) {
    let entry = &core.requests[id];
    if let Work::Recv(Recv { role: Role::Plain, .. }) = entry.work
        && entry.error.is_none()
    {
        core.counters.messages_received += 1;
        core.requests.finish(id);
    } else {
        complete_any(core, id);
    }
}

#[inline(never)]
fn complete_any<R>(core: &mut Core<R>, id: u32) {
    let entry = &mut core.requests[id];
    let received = entry.error.is_none();
    let Some(recv) = entry.as_recv() else { return };
    let parent = match &recv.role {
        Role::Fetch(_) => return inbox::fetched(core, id),
        Role::Many(many) if many.open > 0 => return,
        Role::Many(_) => return core.requests.finish(id),
        Role::PartOf(parent, _) => Some(parent.id()),
        Role::Plain | Role::Lend => None,
    };
    core.counters.messages_received += u64::from(received);
    core.requests.finish(id);
    if let Some(parent) = parent
        && let Some(Recv { role: Role::Many(many), untagged, .. }) = core.requests[parent].as_recv()
    {
        many.open -= 1;
        if core.inbox.posted(*untagged).pattern(parent).is_none() {
            complete_any(core, parent);
        }
    }
}

/// Ends a receive with `error` if it is still posted, and says whether it was.
pub fn withdraw<R>(core: &mut Core<R>, id: u32, error: Error) -> bool {
    let entry = &mut core.requests[id];
    let Some(posted) = entry.as_recv().map(|recv| core.inbox.posted(recv.untagged)) else {
        return false;
    };
    let was_posted = posted.pattern(id).is_some();
    if was_posted {
        posted.remove(id);
        entry.fail(error);
        complete(core, id);
    }
    was_posted
}
