//! Reading a channel's frames, and sending each to the protocol that it belongs to.
#![allow(unsafe_code)]

use super::{
    Core, allowance,
    connection::Connection,
    eager, express, failover, inbox, one_sided, outgoing, packetizer,
    registers::{self, Query},
    rendezvous,
};
use crate::{
    Cause, Register,
    error::Fault,
    limits,
    memory::Span,
    rail::RailSet,
    wire::{self, Control, Header, Notice, Packet, Piece},
};

/// The most frames taken from one ring in one poll, so that a flood starves nobody.
const BURST: usize = 256;

/// Reads frames from the ring of the channel `at`.
///
/// It stops once no receive is left to match. The next frame's cache line may be the one that the
/// sender is writing, and a frame is better left in the ring than copied out as unexpected.
#[inline(always)]
pub(super) fn drain_ring<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let run = if core.requests.lineup.is_waiting() {
        express::fill_lineup(core, connection, at, 1)
    } else {
        express::fill_posted(core, connection, at, BURST)
    };
    if run.declined { drain_any_frames(core, connection, at) } else { Ok(()) }
}

#[inline(never)]
fn drain_any_frames<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let link = connection.channels[at].link;
    for _ in 0..BURST {
        let Some(frame) = core.fabric.rails.ring_peek(link)? else { break };
        // SAFETY: a peeked frame stays readable until it is released, or its link is closed.
        let frame = unsafe { frame.detach() };
        let hungry = read_frame(core, connection, at, frame, true)?;
        core.fabric.rails.ring_release(link, frame.len());
        if !connection.channels[at].reads_ring() {
            return leave_ring(core, connection, at);
        }
        if !hungry {
            break;
        }
    }
    if connection.pending {
        connection.schedule(core);
    }
    Ok(())
}

#[cold]
fn leave_ring<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let channel = &mut connection.channels[at];
    channel.close_ring(&mut core.fabric);
    core.rings.retain(|&(link, _)| link != channel.link);
    connection.schedule(core);
    drain_queue(core, connection, at).map(drop)
}

/// Reads the frames that have landed on the channel `at`, and says whether there were any.
pub(super) fn drain_queue<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<bool, Fault> {
    let link = connection.channels[at].link;
    // A link that takes no more vbufs may still have frames, which must not be lost.
    let (mut any, mut reposted) = (false, Ok(()));
    while !connection.channels[at].reads_ring()
        && let Some((vbuf, len)) = core.fabric.rails.recv(link)?
    {
        any = true;
        let read = read_frame(core, connection, at, vbuf.span().first(len), false);
        reposted = reposted.and(connection.channels[at].release_vbuf(&mut core.fabric, vbuf));
        read?;
    }
    let channel = &connection.channels[at];
    if connection.pending
        || channel.ledger.owes()
        || channel.has_notices()
        || !failover::is_settled(connection)
    {
        connection.schedule(core);
    }
    reposted.map(|()| any)
}

/// Reads all that had arrived on the channel `at` of a link that is about to be closed.
pub(super) fn drain_all<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    drain_queue(core, connection, at)?;
    // No ring holds more frames than it has bytes, so a peer that still writes cannot keep us here.
    for _ in 0..connection.channels[at].ring_bytes {
        let channel = &connection.channels[at];
        if !channel.reads_ring() || core.fabric.rails.ring_peek(channel.link)?.is_none() {
            break;
        }
        drain_any_frames(core, connection, at)?;
    }
    Ok(())
}

/// Acts on one frame. Returns false if it completed the last receive that was posted.
#[inline(always)]
fn read_frame<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    frame: Span<'_>,
    in_ring: bool,
) -> Result<bool, Fault> {
    if connection.channels[at].next_number.is_some() && is_repeat(core, connection, at, frame)? {
        return Ok(true);
    }
    let Header { stamp, packet, size } =
        wire::parse_header(&frame, &mut connection.labels_in).map_err(Fault::protocol)?;
    let channel = &mut connection.channels[at];
    channel.accept(&mut core.fabric, stamp)?;
    match packet {
        Packet::Notice(_) => {}
        _ if in_ring => channel.heard_in_ring(),
        Packet::Control(_) => channel.heard_control(),
        _ => channel.heard_on_queue(&mut core.fabric),
    }
    match packet {
        Packet::Eager(label) => eager::eager_recv(core, connection, label, frame.skip(size)),
        other => dispatch(core, connection, at, other, frame.skip(size)),
    }
}

#[inline(never)]
fn is_repeat<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    frame: Span<'_>,
) -> Result<bool, Fault> {
    let (stamp, is_notice) = wire::parse_stamp(&frame).map_err(Fault::protocol)?;
    let repeat = !is_notice && !failover::is_new(connection, at);
    connection.pending |= !failover::is_settled(connection);
    if repeat {
        connection.channels[at].accept(&mut core.fabric, stamp)?;
    }
    Ok(repeat)
}

#[inline(never)]
fn dispatch<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    packet: Packet,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    // A correct peer is owed no more than a few answers for each send that it has open.
    if connection.control.len() > 2 * limits::ENVELOPES_PER_PEER {
        return Err(Fault::protocol("requests whose answers it never reads"));
    }
    core.counters.pieces += u64::from(matches!(packet, Packet::Piece(_) | Packet::OneSided(_)));
    match packet {
        Packet::Eager(label) => return eager::eager_recv(core, connection, label, payload),
        Packet::Start(label, len) => {
            connection.channels[at].expect(&mut core.fabric, len as usize)?;
            return packetizer::packetized_recv_req(core, connection, label, len as usize, payload);
        }
        Packet::Piece(Piece::More { offset }) => {
            return packetizer::packetized_recv_data(core, connection, offset as usize, payload);
        }
        Packet::Piece(Piece::Batch) => eager::batch_recv(core, connection, payload)?,
        Packet::Piece(Piece::Data { part, offset }) => {
            rendezvous::data(core, connection, part, offset, payload)?;
        }
        Packet::Announce(label, offer) => {
            rendezvous::announced(core, connection, at, label, offer)?
        }
        Packet::OneSided(packet) => one_sided::receive(core, connection, packet, payload)?,
        Packet::Direct(packet) => one_sided::notice(core, connection, at, packet)?,
        Packet::Control(packet) => control(core, connection, packet)?,
        Packet::Notice(packet) => notice(core, connection, at, packet)?,
    }
    Ok(true)
}

fn control<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    packet: Control,
) -> Result<(), Fault> {
    match packet {
        Control::Ask { send, part, offset, len } => {
            rendezvous::asked(core, connection, send, part, (offset, len))?;
        }
        Control::Withdrawn { part } => rendezvous::withdrawn(core, connection, part)?,
        Control::Done { send, pulled, cancelled } => {
            rendezvous::done(core, connection, send, pulled, cancelled)?;
        }
        Control::Cancel { send, tag, untagged } => {
            inbox::cancel(core, connection, untagged, tag, send)
        }
        Control::Delivered { count } => outgoing::delivered(core, connection, count)?,
        Control::Allow { bytes } => {
            connection.allowance = connection.allowance.saturating_add(bytes)
        }
        Control::Reclaim => allowance::reclaimed(core, connection),
        Control::GiveBack { bytes } => allowance::given_back(core, connection, bytes)?,
        Control::Query { serial, register, write, value } => {
            let (register, write) = (Register(register), write.then_some(value));
            registers::queried(core, connection, Query { serial, register, write });
        }
        Control::Answer { serial, value } => {
            core.registers.answered(connection.peer, serial, Ok(value))
        }
        Control::Declined { serial, reason } => {
            core.registers.answered(connection.peer, serial, Err(reason))
        }
        Control::Closing => connection.closing = true,
        Control::Bye => return Err(Fault::new(Cause::Closed, "it closed its endpoint")),
    }
    Ok(())
}

fn notice<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    packet: Notice,
) -> Result<(), Fault> {
    let channel = &mut connection.channels[at];
    match packet {
        Notice::Credit => return Ok(()),
        Notice::Shrink => channel.shrink_asked(),
        Notice::RecvAddr { ring } => channel.recv_addr(&mut core.fabric, ring)?,
        Notice::RecvAddrReply { accepted } => {
            channel.recv_addr_reply(&mut core.fabric, accepted)?;
            core.rings.extend(accepted.then_some((channel.link, connection.peer)));
        }
        Notice::RingRecall => channel.ring_recalled()?,
        Notice::RingEnd => channel.ring_ended()?,
        Notice::AskWrite { send, part, offset, len, target } => {
            rendezvous::asked_to_write(core, connection, at, send, part, (offset, len), target)?;
        }
        Notice::Written { part, moved } => rendezvous::written(core, connection, at, part, moved)?,
        Notice::Resume { first } => failover::resume(connection, at, first)?,
        Notice::Ack { next } => failover::acknowledged(&mut core.fabric.pool, connection, next)?,
    }
    connection.pending = true;
    Ok(())
}
