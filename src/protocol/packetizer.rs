//! Messages that are sent without a rendezvous, but span several frames.
//!
//! Their frames follow each other with no other message between them, so a peer has at most one
//! under way.

use super::{
    Core,
    connection::Connection,
    eager, inbox,
    outgoing::{self, Stage},
    receive::{self, Envelope},
    request::{Entry, Request, Work},
};
use crate::{
    credit::Priority,
    error::Fault,
    matching::charge,
    memory::{Payload, Span},
    rail::Rail,
    vbuf::Vbuf,
    wire::{self, Label, Piece},
};

/// The payload of a piece near either end of a message, where frames can be that long.
const PIECE: usize = 8192;

/// How much goes in the frame that has `room` for payload, with `done` bytes sent and `left` to go.
pub(super) fn piece(done: usize, left: usize, room: usize) -> usize {
    // Near either end, short pieces leave less time in which only one side is copying.
    let most = if done < 2 * PIECE || left <= 2 * PIECE { room.min(PIECE) } else { room };
    // Whole cache lines keep the copies at both ends aligned alike.
    if left <= most { left } else { most & !63 }
}

/// The packetized message that is arriving from a peer.
#[derive(Debug)]
pub struct Assembly {
    label: Label,
    len: usize,
    received: usize,
    target: Target,
}

#[derive(Debug)]
enum Target {
    /// The receive that it matched.
    Request(u32),
    /// It matched nothing when it began, and tries again when it is whole.
    Held(Vbuf),
}

/// Sends the next frame of `request`, the head of the backlog.
pub(super) fn send_piece<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    request: Request,
) -> bool {
    let Entry { work: Work::Send(send), memory, .. } = &mut core.requests[request.id()] else {
        return false;
    };
    let (label, len) = (send.label, memory.len());
    let more = match send.stage {
        Stage::Packetizing(offset) => Some(offset),
        _ => None,
    };
    let offset = more.unwrap_or(0) as usize;
    let header = more
        .map_or(connection.labels_out.start_size(label), |offset| Piece::More { offset }.size());
    let take = piece(offset, len - offset, connection.frame_limit() - header);
    let sent = connection.emit(
        &mut core.fabric,
        Priority::Data,
        header + take,
        |labels, stamp, mut out| {
            match more {
                Some(offset) => Piece::More { offset }.emit(stamp, &mut out),
                None => labels.emit_start(label, len as u32, stamp, &mut out),
            }
            (&*memory).copy_out(offset, out);
        },
    );
    if sent {
        send.stage = Stage::Packetizing((offset + take) as u32);
        if more.is_none() {
            connection.allowance -= charge(len);
            core.counters.protocols.packetized += 1;
        }
        if offset + take == len {
            outgoing::left(core, connection);
        }
    }
    sent
}

/// Begins a message of `len` bytes, of which `payload` are the first. Returns as
/// [`packetized_recv_data`] does.
pub(super) fn packetized_recv_req<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    len: usize,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    if len > wire::MAX_EAGER {
        return Err(Fault::protocol("a packetized message that is too long"));
    }
    eager::admit(core, connection, len)?;
    let envelope = Envelope::of(connection.peer, label, len as u64);
    let target = match receive::match_posted(core, label.untagged(), envelope) {
        Some(id) => Target::Request(id),
        None => Target::Held(inbox::take_vbuf(core, connection.peer, len)?),
    };
    connection.assembly = Some(Assembly { label, len, received: 0, target });
    packetized_recv_data(core, connection, 0, payload)
}

/// Continues the message. Returns false if that completes the last receive that was posted.
pub(super) fn packetized_recv_data<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    offset: usize,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    let follows = |a: &&mut Assembly| a.received == offset && payload.len() <= a.len - offset;
    let Some(assembly) = connection.assembly.as_mut().filter(follows) else {
        return Err(Fault::protocol("a piece that does not continue a message"));
    };
    match &mut assembly.target {
        Target::Request(id) => receive::fill_request(&mut core.requests[*id], offset, payload),
        Target::Held(vbuf) => vbuf.span_mut().skip(offset).copy_from(payload),
    };
    assembly.received += payload.len();
    let whole = connection.assembly.take_if(|assembly| assembly.received == assembly.len);
    let Some(Assembly { label, len, target, .. }) = whole else { return Ok(true) };
    eager::acknowledge(connection, label);
    match target {
        Target::Request(id) => receive::complete(core, id),
        Target::Held(vbuf) => {
            let envelope = Envelope::of(connection.peer, label, len as u64);
            let Some(id) = receive::match_posted(core, label.untagged(), envelope) else {
                inbox::hold_vbuf(core, label.untagged(), envelope, vbuf);
                return Ok(true);
            };
            inbox::hand_over(core, id, envelope, vbuf);
        }
    }
    Ok(!core.inbox.posted(label.untagged()).is_empty())
}

/// Frees what a failed peer's unfinished message was being kept in.
pub(super) fn discard<R>(core: &mut Core<R>, connection: &mut Connection) {
    if let Some(Assembly { target: Target::Held(vbuf), len, .. }) = connection.assembly.take() {
        inbox::give_vbuf(core, connection.peer, len, vbuf);
    }
}
