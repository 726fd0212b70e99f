//! Messages that span several frames, which are pushed one after another with no other between.
//!
//! Such a message is paid for and begins at once, or it is *proposed* and waits to be accepted. A
//! blocking send with a deadline is *revocable*: it is sent if its last frame goes in time, and is
//! withdrawn if not. So its sender alone decides, and needs no answer from a peer that computes.

use super::{Sent, Stage, backlog, withhold, write_frame};
use crate::{
    credit::Priority,
    error::Fault,
    protocol::{Connection, Request, Shared},
    rail::Rail,
    wire::Piece,
};

/// How much goes in the frame that has `room` for payload, with `left` bytes to go.
pub fn piece(left: usize, room: usize) -> usize {
    // Whole cache lines keep the copies at both ends aligned alike.
    if left <= room { left } else { room & !63 }
}

/// Sends the next frame of `request`, the head of the backlog.
pub(super) fn send_next<R: Rail>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
) -> bool {
    let Some((send, memory)) = shared.requests[request.id()].as_send() else { return false };
    let (label, len) = (send.label.with_revocable(send.revocable), memory.len());
    let (offset, more) = match send.stage {
        Stage::Packetizing(offset) => (offset, Some(Piece::More { offset: offset as u32 })),
        _ => (0, None),
    };
    let header = more.map_or(connection.outbound.labels.start_size(label), |more| more.size());
    let take = piece(len - offset, connection.frame_limit() - header);
    let (transport, size) = (&mut shared.transport, header + take);
    let sent = connection.is_ready(&mut shared.agenda, memory, offset, take)
        && connection.emit(transport, Priority::Data, size, |outbound, stamp, out| {
            write_frame(out, stamp, (header, offset), &*memory, |out| match more {
                Some(more) => more.emit(stamp, out),
                None => outbound.labels.emit_start(label, len as u32, stamp, out),
            });
        });
    if sent {
        send.stage = Stage::Packetizing(offset + take);
        if more.is_none() {
            connection.outbound.pay(len);
            connection
                .outbound
                .count(&mut shared.counters, Sent { packetized: 1, ..Sent::default() });
        }
        if offset + take == len {
            backlog::left(&mut shared.requests, &mut connection.outbound);
        }
    }
    sent
}

/// The peer wants the first `len` bytes of the proposal that it knows as `name`, which may have
/// been withdrawn since.
pub fn accepted<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    name: u64,
    len: u64,
) -> Result<(), Fault> {
    withhold::accepted(shared, &mut connection.outbound, Request::from_bits(name));
    let head = connection.outbound.backlog.front().filter(|head| head.to_bits() == name);
    let entry = head.and_then(|&head| shared.requests.working(head));
    let Some((send, memory)) = entry.and_then(|entry| entry.as_send()) else { return Ok(()) };
    match send.stage {
        Stage::Withdrawn => return Ok(()),
        Stage::Proposed if len <= memory.len() as u64 => send.stage = Stage::Packetizing(0),
        _ => return Err(Fault::protocol("a request for bytes that were not proposed")),
    }
    memory.truncate(len as usize);
    shared.counters.protocols.rendezvous_packets += 1;
    connection.schedule(&mut shared.agenda);
    Ok(())
}
