//! The sender's side of a rendezvous.
#![allow(unsafe_code)]

use super::{Announced, Bulk, Part, Stream, Way, device, plan::STRIPED};
use crate::{
    Descriptor, Error, SingleCopy,
    credit::Priority,
    error::Fault,
    memory::SpanMut,
    protocol::{Connection, Request, Requests, Shared, send},
    rail::{Access, RailSet},
    wire::{self, Control, Notice, Offer, Piece, Remote},
};

/// The most parts that a receiver may ask for of one message.
const MAX_ASKS: u8 = 64;

impl Bulk {
    /// Begins a rendezvous for the send `request`, whose envelope the peer may have.
    pub fn open(&mut self, request: Request, known: bool) {
        let send = Announced { request, exposure: None, known, asks: 0, cancelling: false };
        self.sends.insert(request.id(), send);
    }

    /// The envelope of the send `id` has gone.
    pub fn announced(&mut self, id: u32) {
        self.sends.get_mut(&id).into_iter().for_each(|send| send.known = true);
    }

    /// Whether the receiver has asked for any part.
    pub fn is_asked_for(&self, id: u32) -> bool {
        self.sends.get(&id).is_some_and(|send| send.asks > 0)
    }

    /// What asks the receiver to drop the envelope, unless it has been asked.
    pub fn cancel(&mut self, id: u32) -> Option<Control> {
        let send = self.sends.get_mut(&id)?;
        let again = std::mem::replace(&mut send.cancelling, true);
        (!again).then(|| Control::Cancel { send: send.request.to_bits() })
    }

    /// The send may be gone if the peer gave up on a broken link that still delivered its request.
    fn named(&mut self, name: u64) -> Option<&mut Announced> {
        let request = Request::from_bits(name);
        self.sends.get_mut(&request.id()).filter(|send| send.known && send.request == request)
    }

    /// Counts a request for `len` bytes at `offset` of a send that may be gone.
    fn check_ask(
        &mut self,
        requests: &Requests,
        name: u64,
        (offset, len): (u64, u64),
    ) -> Result<Option<u32>, Fault> {
        let Some(send) = self.named(name) else { return Ok(None) };
        send.asks += 1;
        let within = |end| end <= requests[send.request.id()].memory().len() as u64;
        if send.asks <= MAX_ASKS && len > 0 && offset.checked_add(len).is_some_and(within) {
            return Ok(Some(send.request.id()));
        }
        Err(Fault::protocol("a request for bytes that the message does not have"))
    }
}

fn may_write<R>(shared: &Shared<R>, memory: &Descriptor) -> bool {
    matches!(shared.transport.settings.single_copy, SingleCopy::Auto | SingleCopy::Write)
        && !memory.is_packed()
}

/// The envelope of the send `request`, whose buffer is opened to reads over the first channel unless
/// frames would be faster.
pub fn offer<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
    deferred: bool,
) -> Offer {
    let (first, bulk) = (&connection.channels[0], &connection.bulk);
    let (link, cpu_copies, is_up) = (first.link, first.abilities.cpu_copies, first.is_up());
    let (id, exposure) = (request.id(), bulk.sends.get(&request.id()).and_then(|it| it.exposure));
    let (memory, mode) = (shared.requests[id].memory(), shared.transport.settings.single_copy);
    let len = memory.len();
    // An adapter would pin each deferred payload, and frames are the faster way for those anyway.
    let direct = !deferred || cpu_copies;
    // A stripe that is read starts a trip ahead of those that are written, and would seem faster.
    let striped = len >= STRIPED
        && !cpu_copies
        && connection.channels[1..].iter().any(|it| !it.abilities.standby);
    let readable = mode == SingleCopy::Read || mode == SingleCopy::Auto && !striped;
    let whole =
        memory.contiguous(0, len).filter(|_| direct && readable && is_up && len > wire::FRAME);
    let (send, writes) = (request.to_bits(), direct && may_write(shared, memory));
    // An earlier try may have exposed it on another link, whose key means other memory here.
    let mut remote = exposure.and_then(|token| match bulk.parts[token as usize] {
        Part { way: Way::Readable { at, .. }, link: on, .. } if on == Some(link) => Some(at),
        _ => None,
    });
    if remote.is_none() {
        unexpose(shared, connection, id);
        // SAFETY: the part's pin keeps the memory until it is unexposed or the link is closed.
        remote =
            whole.and_then(|it| unsafe { shared.transport.rails.expose(link, it, Access::Read) });
        let exposure = remote.map(|at| {
            let (pin, way) = (shared.requests.pin(id), Way::Readable { at, send: id });
            connection.bulk.parts.insert(Part::new(pin, 0..len, way, Some(link))) as u32
        });
        connection.bulk.sends.get_mut(&id).into_iter().for_each(|send| send.exposure = exposure);
    }
    Offer { send, len: len as u64, deferred, writes, remote }
}

/// Closes a send's buffer to the receiver, and says on which channel it was open. On a link that is
/// dead, it stays open until that is closed.
fn unexpose<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
) -> Option<usize> {
    let token = connection.bulk.sends.get_mut(&id)?.exposure.take()?;
    let Part { way: Way::Readable { at: exposed, .. }, link: Some(link), .. } =
        connection.bulk.parts[token as usize]
    else {
        return None;
    };
    let at = connection.position(link)?;
    shared.transport.rails.unexpose(link, exposed);
    super::ended(shared, connection, token, true);
    Some(at)
}

/// Forgets the rendezvous of the send `id`, and says on which channel its buffer could be read.
pub fn close<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
) -> Option<usize> {
    let at = unexpose(shared, connection, id);
    connection.bulk.sends.remove(&id);
    at
}

/// The receiver wants `len` bytes at `offset` in frames, or else a handle for a process.
pub fn asked<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    (send, part): (u64, u32),
    (offset, len): (u64, u64),
    handle_for: Option<u64>,
) -> Result<(), Fault> {
    if connection.bulk.check_ask(&shared.requests, send, (offset, len))?.is_some() {
        let range = offset as usize..(offset + len) as usize;
        connection.bulk.streams.push_back(Stream { send, part, range, handle_for });
        connection.schedule(&mut shared.agenda);
        shared.counters.protocols.rendezvous_packets += u64::from(handle_for.is_none());
    }
    Ok(())
}

/// Sends one frame of the oldest range that was asked for.
#[inline(always)]
pub fn send_data<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    connection.bulk.has_streams() && send_frame(shared, connection)
}

#[inline(never)]
fn send_frame<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    let Stream { send, part, range: std::ops::Range { start, end }, handle_for } =
        connection.bulk.streams[0];
    if let Some(process) = handle_for
        && let Some(id) = connection.bulk.named(send).map(|it| it.request.id())
    {
        match device::send_handle(shared, connection, id, process) {
            Some(sent) => return sent,
            None => shared.counters.protocols.rendezvous_packets += 1,
        }
    }
    // If the receiver has read the rest itself, a frame with no bytes ends the part.
    let (memory, end) = match connection.bulk.named(send) {
        Some(send) => (shared.requests[send.request.id()].memory(), end),
        None => (&Descriptor::default(), start),
    };
    let piece = Piece::Data { part, offset: start as u64 };
    let take = send::piece(end - start, connection.frame_limit().saturating_sub(piece.size()));
    let write = |_: &mut _, stamp, out: SpanMut<'_>| {
        send::write_frame(out, stamp, (piece.size(), start), memory, |out| piece.emit(stamp, out));
    };
    let sent = connection.is_ready(&mut shared.agenda, memory, start, take)
        && connection.emit(&mut shared.transport, Priority::Data, piece.size() + take, write);
    if sent && start + take == end {
        connection.bulk.streams.pop_front();
    } else if sent {
        connection.bulk.streams[0].range.start += take;
    }
    sent
}

/// The receiver wants `len` bytes at `offset` written to `to`, over the channel `at`.
pub fn asked_to_write<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    (at, to): (usize, Remote),
    (send, theirs): (u64, u32),
    (offset, len): (u64, u64),
) -> Result<(), Fault> {
    let Some(id) = connection.bulk.check_ask(&shared.requests, send, (offset, len))? else {
        return Ok(());
    };
    if may_write(shared, shared.requests[id].memory()) {
        let way = Way::Writing { to, soon: shared.requests.len() > 1, theirs };
        let (range, link) =
            (offset as usize..(offset + len) as usize, connection.channels[at].link);
        connection.bulk.queue_copy(Part::new(shared.requests.pin(id), range, way, Some(link)));
    } else {
        connection.channels[at].notify(Notice::Written { part: theirs, moved: false });
    }
    connection.schedule(&mut shared.agenda);
    Ok(())
}

pub(super) fn wrote<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    part: &Part,
    theirs: u32,
    moved: bool,
) {
    if let Some(at) = part.link.and_then(|link| connection.position(link)) {
        let channel = &mut connection.channels[at];
        channel.notify(Notice::Written { part: theirs, moved });
        if moved {
            channel.bytes_sent += part.range.len() as u64;
            shared.counters.protocols.rendezvous_write += 1;
        }
        connection.schedule(&mut shared.agenda);
    }
}

/// The receiver has finished with a message, of which it read `pulled` bytes itself.
pub fn done<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    name: u64,
    pulled: u64,
    cancelled: bool,
) -> Result<(), Fault> {
    let send = connection.bulk.named(name).filter(|send| !cancelled || send.cancelling);
    let id =
        send.ok_or_else(|| Fault::protocol("the end of a send that is not open"))?.request.id();
    // A device buffer is read through a handle, with nothing exposed.
    let first = (!connection.channels.is_empty()).then_some(0);
    let by_handle = first.filter(|_| shared.requests[id].memory().is_packed());
    if let Some(at) = close(shared, connection, id).or(by_handle).filter(|_| pulled > 0) {
        connection.channels[at].bytes_sent += pulled.min(shared.requests[id].memory().len() as u64);
        shared.counters.protocols.rendezvous_read += 1;
    }
    if cancelled {
        shared.requests[id].fail(Error::Cancelled);
    }
    shared.requests.end(id);
    Ok(())
}
