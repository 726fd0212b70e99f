//! The receiver's side of a rendezvous.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{
    Part, Way,
    plan::{self, How, Lane, Target},
};
use crate::{
    Error, Segment, SingleCopy,
    channel::Stopwatch,
    error::Fault,
    limits,
    memory::Span,
    protocol::{
        Core,
        connection::Connection,
        inbox, outgoing,
        receive::{self, Envelope},
        request::{Entry, Work},
    },
    rail::{Access, RailSet},
    wire::{self, Control, Label, Notice, Offer, Remote},
};

/// Where the bytes of an announced message can be had.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub send: u64,
    address: u64,
    pub(super) key: u32,
    /// The serial number of the channel over which they can be read, or zero.
    pub(super) via: u32,
    pub(super) writes: bool,
}

/// An envelope has arrived on the channel `at`.
pub fn announced<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    label: Label,
    offer: Offer,
) -> Result<(), Fault> {
    if offer.len > limits::MESSAGE || connection.assembly.is_some() {
        return Err(Fault::protocol("an envelope out of turn or beyond the longest message"));
    }
    let Remote { address, key } = offer.remote.unwrap_or_default();
    let via = offer.remote.map_or(0, |_| connection.channels[at].serial);
    let source = Source { send: offer.send, address, key, via, writes: offer.writes };
    let envelope = Envelope::of(connection.peer, label, offer.len);
    let parked = offer.parked && offer.len <= wire::MAX_EAGER as u64;
    if parked {
        core.budget.mark_due(connection.peer);
    }
    match receive::match_posted(core, label.untagged(), envelope) {
        Some(id) => begin(core, connection, id, source),
        None => inbox::hold_envelope(core, connection, label.untagged(), envelope, source, parked)?,
    }
    Ok(())
}

/// Starts moving the bytes of the message that the receive `id` has matched.
pub fn begin<R: RailSet>(core: &mut Core<R>, connection: &mut Connection, id: u32, source: Source) {
    let Entry { memory, work: Work::Recv(recv), .. } = &mut core.requests[id] else { return };
    let len = recv.envelope.map_or(0, |envelope| memory.len().min(envelope.len as usize));
    let target = Target { len, contiguous: memory.contiguous(0, len).is_some(), timed: recv.timed };
    let mode = core.fabric.settings.single_copy;
    let alone = core.parts.is_empty();
    let mut lanes = if len == 0 {
        SmallVec::new()
    } else {
        plan::plan(&connection.channels, source, target, mode)
    };
    let striped = lanes.iter().any(|lane| lane.channel != lanes[0].channel);
    let races = mode == SingleCopy::Auto && !striped;
    let turn = races.then(|| plan::race(&mut lanes, &mut connection.channels, len)).flatten();
    (recv.send, recv.pulled) = (source.send, 0);
    // One more than there are, so that the receive outlives parts that end at once.
    recv.parts = lanes.len() as u32 + 1;
    for &Lane { how, channel, offset, len: part_len } in &lanes {
        // Behind other messages, a read waits to share a system call with theirs.
        let may_wait = !alone && !target.timed && turn.is_none();
        if how == How::Read && lanes.len() > 1 {
            outgoing::pump(core, connection);
        }
        // In a race one part stands for the message. A write is the last to end, but word of that
        // is late if other messages are ahead of it.
        let stands_for_all = how == lanes[if alone { 0 } else { lanes.len() - 1 }].how;
        let stopwatch = (striped || turn.is_some() && stands_for_all).then(|| {
            let bytes = if striped { part_len } else { len };
            Stopwatch { started: core.fabric.rails.precise_now(), bytes, turn }
        });
        let (peer, link) = (connection.peer, Some(connection.channels[channel].link));
        let part =
            Part { request: id, peer, offset, len: part_len, way: Way::Reading, link, stopwatch };
        match how {
            How::Read => read(core, connection, channel, part, source, may_wait),
            How::Write => ask_to_write(core, connection, channel, part, source.send),
            How::Frames => ask(core, connection, part, source.send),
        }
    }
    release(core, connection, id);
}

fn read<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    part: Part,
    source: Source,
    may_wait: bool,
) {
    let local: SmallVec<[Segment; 4]> =
        core.requests[part.request].memory.range(part.offset, part.len).collect();
    let remote =
        Remote { address: source.address.wrapping_add(part.offset as u64), key: source.key };
    let link = connection.channels[at].link;
    // SAFETY: the receive does not complete, so keeps its memory, while it has parts. A timed one,
    // which may lose its memory, reads only where the read ends within this call.
    unsafe { super::transfer(core, connection, (link, part), (&local, remote), may_wait) };
}

fn ask_to_write<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    part: Part,
    send: u64,
) {
    let channel = &mut connection.channels[at];
    let memory = core.requests[part.request].memory.contiguous(part.offset, part.len);
    // SAFETY: the receive is not timed, and keeps its memory until the part ends: when the sender
    // says that it has written, or when the link has been revoked.
    let expose = |memory| unsafe { core.fabric.rails.expose(channel.link, memory, Access::Write) };
    let Some(target) = memory.and_then(expose) else {
        return ask(core, connection, Part { stopwatch: None, ..part }, send);
    };
    let token = core.parts.insert(Part { way: Way::Exposed(target), ..part }) as u32;
    let (offset, len) = (part.offset as u64, part.len as u64);
    channel.notify(Notice::AskWrite { send, part: token, offset, len, target });
    connection.schedule(core);
}

fn ask<R>(core: &mut Core<R>, connection: &mut Connection, part: Part, send: u64) {
    let token = core.parts.insert(Part { way: Way::Frames, link: None, ..part }) as u32;
    let (offset, len) = (part.offset as u64, part.len as u64);
    connection.post(core, Control::Ask { send, part: token, offset, len });
}

/// The part that the peer knows as `token`, if it is the peer's and is `expected`.
fn named<'a, R>(
    core: &'a mut Core<R>,
    connection: &Connection,
    token: u32,
    expected: impl FnOnce(&Part) -> bool,
) -> Result<&'a mut Part, Fault> {
    let part = core.parts.get_mut(token as usize);
    part.filter(|part| part.peer == connection.peer && expected(part))
        .ok_or_else(|| Fault::protocol("a part of a message that was not asked for"))
}

/// Bytes of a part have arrived in a frame.
pub fn data<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    token: u32,
    offset: u64,
    payload: Span<'_>,
) -> Result<(), Fault> {
    let part = named(core, connection, token, |part| {
        part.way == Way::Frames && part.offset as u64 == offset && payload.len() <= part.len
    })?;
    part.offset += payload.len();
    part.len -= payload.len();
    let Part { request, len: left, .. } = *part;
    receive::fill_request(&mut core.requests[request], offset as usize, payload);
    if left == 0 {
        super::transferred(core, connection, token, true);
    }
    Ok(())
}

/// The sender has written a part over the channel `at`, or will not.
pub fn written<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    token: u32,
    moved: bool,
) -> Result<(), Fault> {
    let link = connection.channels[at].link;
    let on_link = |part: &Part| matches!(part.way, Way::Exposed(_)) && part.link == Some(link);
    if let Way::Exposed(target) = named(core, connection, token, on_link)?.way {
        core.fabric.rails.conceal(link, target);
    }
    super::transferred(core, connection, token, moved);
    Ok(())
}

/// The sender has taken its buffer back before all of a part was sent.
pub fn withdrawn<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    token: u32,
) -> Result<(), Fault> {
    let request = named(core, connection, token, |part| part.way == Way::Frames)?.request;
    core.requests[request].fail(Error::CutOff(connection.peer));
    super::transferred(core, connection, token, false);
    Ok(())
}

pub(super) fn part_ended<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    part: Part,
    moved: bool,
) {
    let Entry { error, work: Work::Recv(recv), .. } = &mut core.requests[part.request] else {
        return;
    };
    if !moved && error.is_none() {
        let send = recv.send;
        return ask(core, connection, Part { stopwatch: None, ..part }, send);
    }
    if moved && part.way == Way::Reading {
        recv.pulled += part.len as u64;
    }
    if let Some(stopwatch) = part.stopwatch.filter(|_| moved)
        && let Some(at) = part.link.map_or(Some(0), |link| connection.position(link))
        && let Some(channel) = connection.channels.get_mut(at)
    {
        channel.speed.observe(stopwatch, core.fabric.rails.precise_now());
    }
    release(core, connection, part.request);
}

/// Counts off one part of the receive `id`, and ends it if that was the last.
fn release<R>(core: &mut Core<R>, connection: &mut Connection, id: u32) {
    let Some(recv) = core.requests[id].as_recv() else { return };
    recv.parts -= 1;
    if recv.parts == 0 {
        let done = Control::Done { send: recv.send, pulled: recv.pulled, cancelled: false };
        connection.post(core, done);
        receive::complete(core, id);
    }
}
