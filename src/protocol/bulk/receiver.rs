//! The receiver's side of a rendezvous.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{
    Bulk, Part, Way, device, help,
    plan::{self, How, Lane, Target},
};
use crate::{
    SingleCopy,
    channel::{Channel, Stopwatch},
    cuda,
    error::Fault,
    ids::LinkId,
    memory::Span,
    protocol::{Connection, Pin, Shared},
    rail::{Access, RailSet},
    wire::{Control, Notice, Offer, Remote},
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
    /// Its envelope is charged to the budget while it is kept.
    pub paid: bool,
}

impl Source {
    /// What an `offer` that came over `channel` says.
    pub fn new(offer: Offer, channel: &Channel) -> Self {
        let Remote { address, key } = offer.remote.unwrap_or_default();
        let via = offer.remote.map_or(0, |_| channel.serial);
        Self { send: offer.send, address, key, via, writes: offer.writes, paid: true }
    }

    /// For a message that was withheld. Its bytes come in frames, since a request for a write could
    /// overtake the word that it is taken.
    pub fn withheld(send: u64) -> Self {
        Self { send, address: 0, key: 0, via: 0, writes: false, paid: false }
    }

    /// The part in which we read `range` over `link`.
    pub(super) fn read(self, pin: Pin, range: Range<usize>, link: LinkId, soon: bool) -> Part {
        let from = Remote { address: self.address.wrapping_add(range.start as u64), key: self.key };
        Part::new(pin, range, Way::Reading { from, soon }, Some(link))
    }
}

/// What a receive keeps of its rendezvous.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The sender's name for the message.
    send: u64,
    missing: usize,
    /// The bytes that we have read ourselves.
    pulled: u64,
}

impl Progress {
    pub fn missing(&self) -> usize {
        self.missing
    }
}

/// Plans how to move the bytes of the message that the receive `id` has matched.
pub fn begin<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
    source: Source,
) {
    let entry = &mut shared.requests[id];
    let sent = entry.envelope.map_or(0, |it| it.len);
    let (memory, mode) = (entry.memory(), shared.transport.settings.single_copy);
    let len = memory.len().min(sent as usize);
    let contiguous = memory.contiguous(0, len).is_some();
    let mode = if memory.is_packed() { SingleCopy::Off } else { mode };
    let borrowed = entry.as_recv().is_some_and(|recv| recv.is_borrowed());
    let Some(recv) = shared.requests.rest(id) else { return };
    recv.bulk = Progress { send: source.send, missing: len, pulled: 0 };
    let shares_core = shared.transport.shares_core;
    let unaided =
        shares_core || !connection.bulk.sends.is_empty() || connection.outbound.backlog() > 0;
    let target = Target { len, contiguous, borrowed, unaided };
    if len == 0 {
        return arrived(shared, connection, id, 0, false);
    }
    if mode == SingleCopy::Off && device::is_near(shared, connection, shared.requests[id].memory())
    {
        let part = Part::new(shared.requests.pin(id), 0..len, Way::Frames, None);
        let (send, part) = (source.send, connection.bulk.parts.insert(part) as u32);
        let ask = Control::AskHandle { send, part, len: len as u64, process: cuda::process() };
        return connection.post(&mut shared.agenda, ask);
    }
    let Connection { channels, bulk, .. } = connection;
    let alone = bulk.parts.len() <= bulk.sends.len();
    let mut lanes = plan::plan(channels, source, target, mode);
    let striped = lanes.iter().any(|lane| lane.channel != lanes[0].channel);
    // Over several links, the sender might hear that we are done before it hears what we asked.
    let reads_by_cpu = |lane: &Lane| {
        let abilities = channels[lane.channel].abilities;
        lane.how == How::Read && abilities.cpu_copies && !abilities.siblings
    };
    let readable = lanes.iter().any(reads_by_cpu).then_some(source);
    let tunes = mode == SingleCopy::Auto && !striped;
    let turn = tunes.then(|| plan::autotune(&mut lanes, channels, len, shares_core)).flatten();
    for &Lane { how, channel, offset, len: part_len } in &lanes {
        // When two ways are compared, one part stands for the message. A write is the last to end,
        // but word of that is late if other messages are ahead of it.
        let stands_for_all = how == lanes[if alone { 0 } else { lanes.len() - 1 }].how;
        let stopwatch = (striped || turn.is_some() && stands_for_all).then(|| {
            let bytes = if striped { part_len } else { len };
            Stopwatch { started: shared.transport.rails.precise_now(), bytes, turn }
        });
        let (pin, range, link) =
            (shared.requests.pin(id), offset..offset + part_len, connection.channels[channel].link);
        if how == How::Read {
            // Behind other messages, a read waits to share a system call with theirs.
            let part = source.read(pin, range, link, !alone && !target.borrowed && turn.is_none());
            connection.bulk.queue_copy(Part { stopwatch, ..part });
            continue;
        }
        let memory =
            shared.requests[id].memory().contiguous(offset, part_len).filter(|_| how == How::Write);
        // SAFETY: the part's pin keeps the memory until the sender says that it has written, or its
        // writes have been recalled or revoked. No write is planned for a borrowed buffer.
        let exposed =
            memory.and_then(|it| unsafe { shared.transport.rails.expose(link, it, Access::Write) });
        let part =
            Part::new(pin, range, exposed.map_or(Way::Frames, Way::Exposed), exposed.map(|_| link));
        let stopwatch = stopwatch.filter(|_| exposed.is_some() || how == How::Frames);
        ask(shared, connection, channel, Part { stopwatch, readable, ..part }, source.send);
    }
    connection.schedule(&mut shared.agenda);
}

/// Asks the sender to move `part`: by a write over the channel `at` if it is exposed, else in frames.
fn ask<R>(shared: &mut Shared<R>, connection: &mut Connection, at: usize, part: Part, send: u64) {
    let (offset, len, way) = (part.range.start as u64, part.range.len() as u64, part.way);
    help::asked(&mut shared.agenda, connection, &part);
    let part = connection.bulk.parts.insert(part) as u32;
    match way {
        Way::Exposed(target) => {
            connection.channels[at].notify(Notice::AskWrite { send, part, offset, len, target })
        }
        _ => connection.post(&mut shared.agenda, Control::Ask { send, part, offset, len }),
    }
}

/// Asks for the bytes after the first `asked`, if the request `id` has got room for them since.
pub fn ask_for_rest<R>(shared: &mut Shared<R>, connection: &mut Connection, id: u32, asked: usize) {
    let rest = asked..shared.requests[id].memory().len();
    if let Some(recv) = shared.requests.rest(id).filter(|_| !rest.is_empty()) {
        recv.bulk.missing += rest.len();
        let (send, pin) = (recv.bulk.send, shared.requests.pin(id));
        ask(shared, connection, 0, Part::new(pin, rest, Way::Frames, None), send);
    }
}

impl Bulk {
    /// The part that the peer knows as `token`, if it is `expected`. The peer has just moved it.
    fn part(
        &mut self,
        token: u32,
        expected: impl FnOnce(&Part) -> bool,
    ) -> Result<&mut Part, Fault> {
        self.help.moved();
        let part = self.parts.get_mut(token as usize).filter(|part| expected(part));
        part.ok_or_else(|| Fault::protocol("a part of a message that was not asked for"))
    }
}

/// Bytes of a part have arrived in a frame.
pub fn data<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    token: u32,
    offset: u64,
    payload: Span<'_>,
) -> Result<(), Fault> {
    let Part { range, pin, .. } = connection.bulk.part(token, |Part { way, range, .. }| {
        *way == Way::Frames && range.start as u64 == offset && payload.len() <= range.len()
    })?;
    range.start += payload.len();
    let over = range.start == range.end || pin.is_none() && payload.is_empty();
    if let Some(id) = pin.as_ref().map(Pin::id) {
        shared.requests[id].fill_request(offset as usize, payload);
        arrived(shared, connection, id, payload.len(), false);
    }
    if over {
        super::ended(shared, connection, token, true);
    }
    Ok(())
}

/// The sender has written a part over the channel `at`, or will not.
pub fn written<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    token: u32,
    moved: bool,
) -> Result<(), Fault> {
    let link = connection.channels[at].link;
    let on_link = |part: &Part| matches!(part.way, Way::Exposed(_)) && part.link == Some(link);
    if let Way::Exposed(target) = connection.bulk.part(token, on_link)?.way {
        shared.transport.rails.unexpose(link, target);
    }
    super::ended(shared, connection, token, moved);
    Ok(())
}

pub(super) fn part_ended<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
    part: &Part,
    moved: bool,
) {
    connection.bulk.help.ended(part);
    if let Some(stopwatch) = part.stopwatch.filter(|_| moved)
        && let Some(at) = part.link.map_or(Some(0), |link| connection.position(link))
        && let Some(channel) = connection.channels.get_mut(at)
    {
        channel.speed.observe(stopwatch, shared.transport.rails.precise_now());
    }
    let is_working = shared.requests.working(shared.requests.name(id)).is_some();
    let Some(recv) = shared.requests.rest(id).filter(|_| is_working) else { return };
    if moved {
        let pulled = matches!(part.way, Way::Reading { .. } | Way::Importing);
        return arrived(shared, connection, id, part.range.len(), pulled);
    }
    let (send, pin) = (recv.bulk.send, shared.requests.pin(id));
    let again = Part::new(pin, part.range.clone(), Way::Frames, None);
    ask(shared, connection, 0, Part { readable: part.readable, ..again }, send);
}

/// Counts `len` more bytes of the receive `id`, and ends it if they were the last.
fn arrived<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
    len: usize,
    pulled: bool,
) {
    let Some(progress) = shared.requests.rest(id).map(|recv| &mut recv.bulk) else { return };
    progress.missing -= len;
    progress.pulled += if pulled { len as u64 } else { 0 };
    if let Progress { send, missing: 0, pulled } = *progress {
        connection.post(&mut shared.agenda, Control::Done { send, pulled, cancelled: false });
        shared.matcher.finish(&mut shared.requests, id);
    }
}
