//! The sender's side of a rendezvous.
#![allow(unsafe_code)]

use std::ops::Range;

use smallvec::SmallVec;

use super::{Part, Way, plan::STRIPED};
use crate::{
    Error, Segment, SingleCopy,
    channel::Fabric,
    credit::Priority,
    error::Fault,
    memory::{Payload, Scatter},
    protocol::{
        Core,
        connection::Connection,
        outgoing::{self, Send, Stage},
        packetizer,
        request::{Entry, Request, Requests, Work},
    },
    rail::{Access, Rail, RailSet},
    wire::{self, Control, Notice, Offer, Piece, Remote},
};

/// The most parts that a receiver may ask for of one message.
const MAX_ASKS: u8 = 64;

/// What a send keeps once it goes by rendezvous.
#[derive(Clone, Copy, Debug, Default)]
pub struct Announced {
    /// The buffer as the receiver may read it, and the serial number of the channel for that.
    exposed: Remote,
    via: u32,
    asks: u8,
    /// Writes that are still reading the buffer.
    pub transfers: u8,
    /// The receiver has been asked to drop it.
    pub cancelling: bool,
    /// The caller has taken the buffer back.
    pub withdrawn: bool,
}

impl Announced {
    /// Whether the receiver has asked for any part.
    pub fn is_asked_for(&self) -> bool {
        self.asks > 0
    }

    /// Closes the buffer to the receiver.
    pub fn conceal<R: Rail>(&mut self, fabric: &mut Fabric<R>, connection: &mut Connection) {
        if let Some(channel) = connection.by_serial(std::mem::take(&mut self.via)) {
            fabric.rails.conceal(channel.link, self.exposed);
        }
    }
}

/// A range of a message that the receiver wants in frames.
#[derive(Debug)]
pub struct Stream {
    request: Request,
    part: u32,
    range: Range<usize>,
}

/// Sends the envelope of `request`, the head of the backlog.
pub fn announce<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    request: Request,
) -> bool {
    let Entry { work: Work::Send(send), memory, .. } = &mut core.requests[request.id()] else {
        return false;
    };
    let mode = core.fabric.settings.single_copy;
    let parked = send.could_be_eager(memory.len(), connection);
    // An adapter would pin each parked payload, and frames are the faster way for those anyway.
    let direct = !parked || connection.channels[0].abilities.cpu_copies;
    // A stripe that is read starts a trip ahead of those that are written, and would seem faster.
    let striped = memory.len() >= STRIPED
        && connection.channels.len() > 1
        && !connection.channels[0].abilities.cpu_copies;
    let readable = mode == SingleCopy::Read || mode == SingleCopy::Auto && !striped;
    if direct && readable && !send.timed {
        expose(&mut core.fabric, connection, &mut send.rendezvous, memory);
    } else {
        // An earlier try may have exposed it on another link, whose key means other memory here.
        send.rendezvous.conceal(&mut core.fabric, connection);
    }
    let offer = Offer {
        send: request.to_wire(),
        len: memory.len() as u64,
        parked,
        writes: direct && may_write(mode, send, connection, 0),
        remote: (send.rendezvous.via != 0).then_some(send.rendezvous.exposed),
    };
    let label = send.label.with_ack(false);
    let size = connection.labels_out.announce_size(label);
    let sent = connection.emit(&mut core.fabric, Priority::Data, size, |labels, stamp, mut out| {
        labels.emit_announce(label, offer, stamp, &mut out);
    });
    if sent {
        send.stage = Stage::Announced;
        connection.backlog.pop_front();
        core.counters.protocols.rendezvous += 1;
        core.counters.protocols.parked += u64::from(parked);
    }
    sent
}

/// Opens the buffer to reads over the first channel, unless a frame or two would be cheaper.
fn expose<R: Rail>(
    fabric: &mut Fabric<R>,
    connection: &mut Connection,
    announced: &mut Announced,
    memory: &Scatter,
) {
    let first = &connection.channels[0];
    let (link, serial) = (first.link, first.serial);
    if announced.via == serial || !first.is_up() || memory.len() <= wire::FRAME {
        return;
    }
    announced.conceal(fabric, connection);
    // SAFETY: the send is not timed, and keeps its memory until `Done` or the end of the link.
    let expose = |whole| unsafe { fabric.rails.expose(link, whole, Access::Read) };
    if let Some(exposed) = memory.contiguous(0, memory.len()).and_then(expose) {
        (announced.exposed, announced.via) = (exposed, serial);
    }
}

fn may_write(mode: SingleCopy, send: &Send, connection: &Connection, at: usize) -> bool {
    matches!(mode, SingleCopy::Auto | SingleCopy::Write)
        && !send.rendezvous.withdrawn
        && (!send.timed || connection.channels[at].abilities.cpu_copies)
}

/// The send that the peer knows as `send`. It may be gone if the peer gave up on a broken link
/// that still delivered its request.
fn named<'a>(
    requests: &'a mut Requests,
    connection: &Connection,
    send: u64,
) -> Option<(&'a mut Send, &'a Scatter)> {
    match requests.unfinished(Request::from_wire(send))? {
        Entry {
            work: Work::Send(send @ Send { stage: Stage::Announced, .. }),
            peer,
            memory,
            ..
        } if *peer == Some(connection.peer) => Some((send, memory)),
        _ => None,
    }
}

fn check_ask(send: &mut Send, memory: &Scatter, offset: u64, len: u64) -> Result<(), Fault> {
    send.rendezvous.asks += 1;
    let within = |end| end <= memory.len() as u64 || send.rendezvous.withdrawn;
    if send.rendezvous.asks <= MAX_ASKS && len > 0 && offset.checked_add(len).is_some_and(within) {
        return Ok(());
    }
    Err(Fault::protocol("a request for bytes that the message does not have"))
}

/// The receiver wants `len` bytes at `offset` in frames.
pub fn asked<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    name: u64,
    part: u32,
    (offset, len): (u64, u64),
) -> Result<(), Fault> {
    if let Some((send, memory)) = named(&mut core.requests, connection, name) {
        check_ask(send, memory, offset, len)?;
        let range = offset as usize..(offset + len) as usize;
        connection.streams.push_back(Stream { request: Request::from_wire(name), part, range });
        connection.schedule(core);
        core.counters.protocols.rendezvous_packets += 1;
    }
    Ok(())
}

/// Sends one frame of the oldest range that was asked for.
pub fn send_data<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    let Some(&Stream { request, part, ref range }) = connection.streams.front() else {
        return false;
    };
    let Range { start, end } = *range;
    let (sent, left) = match named(&mut core.requests, connection, request.to_wire()) {
        None => (true, 0),
        Some((send, _)) if send.rendezvous.withdrawn => {
            let withdrawn = Control::Withdrawn { part };
            (connection.emit_control(&mut core.fabric, Priority::Control, withdrawn), 0)
        }
        Some((_, memory)) => {
            let piece = Piece::Data { part, offset: start as u64 };
            let take =
                packetizer::piece(start, end - start, connection.frame_limit() - piece.size());
            let size = piece.size() + take;
            let sent =
                connection.emit(&mut core.fabric, Priority::Data, size, |_, stamp, mut out| {
                    piece.emit(stamp, &mut out);
                    memory.copy_out(start, out);
                });
            (sent, end - start - take)
        }
    };
    if sent && left == 0 {
        connection.streams.pop_front();
    } else if sent {
        connection.streams[0].range.start = end - left;
    }
    sent
}

/// The receiver wants `len` bytes at `offset` written to `target`, over the channel `at`.
pub fn asked_to_write<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    name: u64,
    theirs: u32,
    (offset, len): (u64, u64),
    target: Remote,
) -> Result<(), Fault> {
    let in_company = core.requests.len() > 1;
    let Some((send, memory)) = named(&mut core.requests, connection, name) else { return Ok(()) };
    check_ask(send, memory, offset, len)?;
    send.rendezvous.transfers += 1;
    let (offset, len, link) = (offset as usize, len as usize, connection.channels[at].link);
    let (request, peer, way) =
        (Request::from_wire(name).id(), connection.peer, Way::Writing(theirs));
    let part = Part { request, peer, offset, len, way, link: Some(link), stopwatch: None };
    if !may_write(core.fabric.settings.single_copy, send, connection, at) {
        wrote(core, connection, part, theirs, false);
        return Ok(());
    }
    let local: SmallVec<[Segment; 4]> = memory.range(offset, len).collect();
    let may_wait = in_company && !send.timed;
    // SAFETY: the send does not complete, so keeps its memory, while it has transfers. A timed
    // one, which may lose its memory, writes only where the write ends within this call.
    if unsafe { super::transfer(core, connection, (link, part), (&local, target), may_wait) } {
        outgoing::pump(core, connection);
    }
    Ok(())
}

pub(super) fn wrote<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    part: Part,
    theirs: u32,
    moved: bool,
) {
    if let Some(at) = part.link.and_then(|link| connection.position(link)) {
        let channel = &mut connection.channels[at];
        channel.notify(Notice::Written { part: theirs, moved });
        if moved {
            channel.bytes_sent += part.len as u64;
            core.counters.protocols.rendezvous_write += 1;
        }
        connection.schedule(core);
    }
    if let Some(send) = core.requests[part.request].as_send() {
        send.rendezvous.transfers -= 1;
        if send.rendezvous.transfers == 0 && matches!(send.stage, Stage::Ended) {
            core.requests.finish(part.request);
        }
    }
}

/// The receiver has finished with a message, of which it read `pulled` bytes itself.
pub fn done<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    name: u64,
    pulled: u64,
    cancelled: bool,
) -> Result<(), Fault> {
    let known = named(&mut core.requests, connection, name);
    let Some((send, memory)) = known.filter(|(send, _)| !cancelled || send.rendezvous.cancelling)
    else {
        return Err(Fault::protocol("the end of a send that is not open"));
    };
    if let Some(channel) = connection.by_serial(send.rendezvous.via).filter(|_| pulled > 0) {
        channel.bytes_sent += pulled.min(memory.len() as u64);
        core.counters.protocols.rendezvous_read += 1;
    }
    send.rendezvous.conceal(&mut core.fabric, connection);
    send.stage = Stage::Ended;
    let (id, idle) = (Request::from_wire(name).id(), send.rendezvous.transfers == 0);
    if cancelled {
        core.requests[id].fail(Error::Cancelled);
    }
    if idle {
        core.requests.finish(id);
    }
    Ok(())
}
