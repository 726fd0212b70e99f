//! Reading a channel's frames, and sending each to the protocol that it belongs to.
#![allow(unsafe_code)]

use super::{
    Envelope, assembly, grants,
    withheld::{self, Shown},
};
use crate::{
    Cause, PeerId, Register,
    error::Fault,
    hints::{spill, unspill},
    limits,
    memory::{Span, SpanMut},
    protocol::{
        Connection, Engine, Filter, Request, Shared, bulk,
        diagnosis::{self, Query},
        one_sided,
        peer::failover,
        send,
    },
    rail::{RailSet, Reading},
    wire::{self, Control, Header, MatchHeader, Notice, Packet, Piece},
};

/// The most frames taken from one ring in one poll, so that a flood starves nobody.
const BURST: usize = 256;

impl<R: RailSet> Engine<R> {
    /// Receives with no request: a message that is here already, or else one from the ring of the peer
    /// that `filter` names, if nothing else could match first and it comes within `peeks` looks.
    #[inline(always)]
    pub fn recv_direct(
        &mut self,
        filter: &Filter,
        buffer: &mut [u8],
        peeks: u32,
    ) -> Option<Envelope> {
        let Shared { requests, matcher, .. } = &self.shared;
        if filter.untagged || filter.claim.is_some() {
            return None;
        } else if !matcher.unexpected[0].is_empty() {
            return unspill(self.shared.matcher.take_whole(spill(filter.pattern()), buffer));
        }
        let peer = filter.source?;
        if requests.len() > 0 && (self.has_chores() || matcher.waits_for(peer)) {
            return None;
        }
        let Shared { transport, matcher, .. } = &mut self.shared;
        let Connection { channels, inbound, .. } = self.peers.connection_mut(peer)?;
        let mut received = None;
        channels.first_mut()?.read_plain(
            &mut transport.rails,
            peeks,
            #[inline(always)]
            |frame, seen| {
                // It does no harm if a frame that is declined after this is parsed again.
                let Some((label, payload)) = inbound.parse_plain(frame, seen) else {
                    return Reading::Declined;
                };
                let key = Envelope::of(peer, label, 0).key();
                if filter.pattern().accepts(key) && payload.len() <= buffer.len() {
                    received = inbound.on_eager(&mut matcher.budget, peer, label, payload.len());
                }
                if received.is_none() {
                    return Reading::Declined;
                }
                SpanMut::from(&mut *buffer).copy_from(payload);
                matcher.received += 1;
                Reading::Last
            },
        );
        received
    }

    /// Reads the ring of the peer that the newest receive names, looking `peeks` times for a frame.
    /// Says whether there was a message.
    #[inline(never)]
    pub fn watch(&mut self, peer: PeerId, peeks: u32) -> bool {
        let waits = self.shared.matcher.waits_for(peer);
        let connection = self.peers.connection_mut(peer).filter(|_| waits);
        connection.is_some_and(|connection| read_messages(&mut self.shared, connection, 0, peeks).0)
    }
}

/// Reads frames from the ring of the channel `at`.
///
/// It stops once no receive is left to match. The next frame's cache line may be the one that the
/// sender is writing, and a frame is better left in the ring than copied out as unexpected.
#[inline(always)]
pub fn drain_ring<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let (_, finished) = read_messages(shared, connection, at, 1);
    if finished { Ok(()) } else { drain_any_frames(shared, connection, at) }
}

/// Reads the frames of a ring for as long as they are whole messages that say nothing else. Says
/// whether there were any, and whether there is no other frame to read.
#[inline(never)]
fn read_messages<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    peeks: u32,
) -> (bool, bool) {
    let Shared { transport, matcher, requests, .. } = shared;
    let Connection { peer, channels, inbound, .. } = connection;
    let Some(channel) = channels.get_mut(at) else { return (false, true) };
    let peer = *peer;
    channel.read_plain(
        &mut transport.rails,
        peeks,
        #[inline(always)]
        |frame, seen| {
            if let Some((label, payload)) = inbound.parse_plain(frame, seen)
                && let Some(envelope) =
                    inbound.on_eager(&mut matcher.budget, peer, label, payload.len())
            {
                let hungry = matcher.deliver(requests, false, envelope, payload);
                return if hungry { Reading::Taken } else { Reading::Last };
            }
            Reading::Declined
        },
    )
}

/// Takes in a whole message. Returns false if it took the last receive that waited for its sender.
#[inline(always)]
fn message<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    label: MatchHeader,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    let Shared { matcher, requests, .. } = shared;
    let envelope =
        connection.inbound.on_eager(&mut matcher.budget, connection.peer, label, payload.len());
    let envelope = envelope.ok_or_else(super::unpaid)?;
    connection.pending |= connection.inbound.count(label);
    Ok(matcher.deliver(requests, label.untagged(), envelope, payload))
}

/// Takes in the messages of a batch.
fn batch<R>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    mut rest: Span<'_>,
) -> Result<(), Fault> {
    while !rest.is_empty() {
        let (at, len) = wire::batch_item(&rest).map_err(Fault::protocol)?;
        let frame = rest.skip(at).first(len);
        let header =
            wire::parse_header(&frame, &mut connection.inbound.labels).map_err(Fault::protocol)?;
        let Packet::Eager(label) = header.packet else {
            return Err(Fault::protocol("a batch of something other than messages"));
        };
        message(shared, connection, label, frame.skip(header.size))?;
        rest = rest.skip(at + len);
    }
    Ok(())
}

#[inline(never)]
fn drain_any_frames<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let link = connection.channels[at].link;
    for _ in 0..BURST {
        let Some(frame) = shared.transport.rails.ring_peek(link)? else { break };
        // SAFETY: a peeked frame stays readable until it is released, or its link is closed.
        let frame = unsafe { frame.detach() };
        let hungry = read_frame(shared, connection, at, frame, true)?;
        shared.transport.rails.ring_release(link, frame.len());
        if !connection.channels[at].reads_ring() {
            return leave_ring(shared, connection, at);
        }
        if !hungry {
            break;
        }
    }
    if connection.pending {
        connection.schedule(&mut shared.agenda);
    }
    Ok(())
}

#[cold]
fn leave_ring<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    let channel = &mut connection.channels[at];
    channel.close_ring(&mut shared.transport);
    shared.agenda.rings.retain(|&(link, _)| link != channel.link);
    connection.schedule(&mut shared.agenda);
    drain_queue(shared, connection, at).map(drop)
}

/// Reads the frames that have landed on the channel `at`, and says whether there were any.
pub fn drain_queue<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<bool, Fault> {
    let link = connection.channels[at].link;
    // A link that takes no more vbufs may still have frames, which must not be lost.
    let (mut any, mut reposted) = (false, Ok(()));
    while !connection.channels[at].reads_ring()
        && let Some((vbuf, len)) = shared.transport.rails.recv(link)?
    {
        any = true;
        let read = read_frame(shared, connection, at, vbuf.span().first(len), false);
        reposted = reposted.and(connection.channels[at].release_vbuf(&mut shared.transport, vbuf));
        read?;
    }
    let channel = &connection.channels[at];
    if connection.pending
        || channel.ledger.owes()
        || channel.has_notices()
        || !failover::is_settled(connection)
    {
        connection.schedule(&mut shared.agenda);
    }
    reposted.map(|()| any)
}

/// Reads all that had arrived on the channel `at` of a link that is about to be closed.
pub fn drain_all<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
) -> Result<(), Fault> {
    drain_queue(shared, connection, at)?;
    // No ring holds more frames than it has bytes, so a peer that still writes cannot keep us here.
    for _ in 0..connection.channels[at].ring_bytes {
        let channel = &connection.channels[at];
        if !channel.reads_ring() || shared.transport.rails.ring_peek(channel.link)?.is_none() {
            break;
        }
        drain_any_frames(shared, connection, at)?;
    }
    Ok(())
}

/// Acts on one frame. Returns false if it completed the last receive that was posted.
#[inline(always)]
fn read_frame<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    frame: Span<'_>,
    in_ring: bool,
) -> Result<bool, Fault> {
    if connection.channels[at].next_number.is_some() && is_repeat(shared, connection, at, frame)? {
        return Ok(true);
    }
    let Header { stamp, packet, size } =
        wire::parse_header(&frame, &mut connection.inbound.labels).map_err(Fault::protocol)?;
    let channel = &mut connection.channels[at];
    channel.accept(&mut shared.transport, stamp)?;
    match packet {
        Packet::Notice(_) => {}
        _ if in_ring => channel.heard_in_ring(),
        Packet::Control(_) => channel.heard_control(),
        _ => channel.heard_on_queue(&mut shared.transport),
    }
    match packet {
        Packet::Eager(label) => message(shared, connection, label, frame.skip(size)),
        other => dispatch(shared, connection, at, other, frame.skip(size)),
    }
}

#[inline(never)]
fn is_repeat<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    frame: Span<'_>,
) -> Result<bool, Fault> {
    let (stamp, is_notice) = wire::parse_stamp(&frame).map_err(Fault::protocol)?;
    let repeat = !is_notice && !failover::is_new(connection, at);
    connection.pending |= !failover::is_settled(connection);
    if repeat {
        connection.channels[at].accept(&mut shared.transport, stamp)?;
    }
    Ok(repeat)
}

#[inline(never)]
fn dispatch<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    packet: Packet,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    // A correct peer is owed no more than a few answers for each send that it has open.
    if connection.control.len() > 3 * limits::OPEN_SENDS {
        return Err(Fault::protocol("requests whose answers it never reads"));
    }
    shared.counters.pieces += u64::from(matches!(packet, Packet::Piece(_) | Packet::OneSided(_)));
    match packet {
        Packet::Eager(label) => return message(shared, connection, label, payload),
        Packet::Start(label, len) => {
            connection.channels[at].expect(&mut shared.transport, len as usize)?;
            return assembly::packetized_recv_req(shared, connection, label, len as usize, payload);
        }
        Packet::Piece(Piece::More { offset }) => {
            return assembly::packetized_recv_data(shared, connection, offset, payload);
        }
        Packet::Piece(Piece::Batch) => batch(shared, connection, payload)?,
        Packet::Piece(Piece::Data { part, offset }) => {
            bulk::data(shared, connection, part, offset, payload)?;
        }
        Packet::Piece(Piece::Handle { part }) => {
            bulk::handle_arrived(shared, connection, part, payload)?;
        }
        Packet::Announce(label, offer) => {
            assembly::announced(shared, connection, at, label, offer)?
        }
        Packet::OneSided(packet) => one_sided::receive(shared, connection, packet, payload)?,
        Packet::Direct(packet) => one_sided::notice(shared, connection, at, packet)?,
        Packet::Control(packet) => control(shared, connection, packet)?,
        Packet::Notice(packet) => notice(shared, connection, at, packet)?,
    }
    Ok(true)
}

fn control<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    packet: Control,
) -> Result<(), Fault> {
    match packet {
        Control::Withhold => {
            send::asked_to_withhold(&mut connection.outbound)?;
            connection.schedule(&mut shared.agenda);
        }
        Control::Show { label, len, send, number, answers } => {
            withheld::shown(shared, connection, Shown { label, len, send, number }, answers)?;
        }
        Control::Seek { tag, ignore, untagged, takes, first } => {
            send::sought(&mut connection.outbound, (tag, ignore, untagged), takes, first)?;
        }
        Control::Absent => withheld::absent(shared, connection)?,
        Control::Take { send } => send::taken(shared, connection, Request::from_bits(send))?,
        Control::Seen { count } => {
            send::seen(&mut shared.requests, &mut connection.outbound, count)?;
        }
        Control::Retract { number } => withheld::retracted(shared, connection, number)?,
        Control::Passed { number } => withheld::passed(shared, connection, number)?,
        Control::CaughtUp => withheld::caught_up(shared, connection)?,
        Control::Ask { send, part, offset, len } => {
            bulk::asked(shared, connection, (send, part), (offset, len), None)?;
        }
        Control::AskHandle { send, part, len, process } => {
            bulk::asked(shared, connection, (send, part), (0, len), Some(process))?;
        }
        Control::Accept { send, len } => send::accepted(shared, connection, send, len)?,
        Control::Withdraw => {
            if !connection.inbound.assembly.as_ref().is_some_and(|it| it.label.is_revocable()) {
                return Err(Fault::protocol("the withdrawal of a message that was not revocable"));
            }
            assembly::discard(shared, connection);
            connection.schedule(&mut shared.agenda);
        }
        Control::Done { send, pulled, cancelled } => {
            bulk::done(shared, connection, send, pulled, cancelled)?;
        }
        Control::Cancel { send } => assembly::cancelled(shared, connection, send),
        Control::Delivered { count } => {
            send::delivered(&mut shared.requests, &mut connection.outbound, count)?
        }
        Control::Allow { bytes } => connection.outbound.allow(bytes),
        Control::Reclaim => {
            let bytes = connection.outbound.give_back();
            connection.post(&mut shared.agenda, Control::GiveBack { bytes });
        }
        Control::GiveBack { bytes } => grants::given_back(shared, connection, bytes)?,
        Control::Query { serial, register, write, value } => {
            let (register, write) = (Register(register), write.then_some(value));
            diagnosis::queried(shared, connection, Query { serial, register, write });
        }
        Control::Answer { serial, value } => {
            shared.registers.answered(connection.peer, serial, Ok(value))
        }
        Control::Declined { serial, reason } => {
            shared.registers.answered(connection.peer, serial, Err(reason))
        }
        Control::Closing => connection.life.closing = true,
        Control::Bye { panicked: false } => {
            return Err(Fault::new(Cause::Closed, "it closed its endpoint"));
        }
        Control::Bye { panicked: true } => {
            connection.life.panicked = true;
            return Err(Fault::new(
                Cause::Died,
                "it panicked, or could not read a buffer that it was sending",
            ));
        }
    }
    Ok(())
}

fn notice<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    at: usize,
    packet: Notice,
) -> Result<(), Fault> {
    let channel = &mut connection.channels[at];
    match packet {
        Notice::Credit => return Ok(()),
        Notice::Shrink => channel.shrink_asked(),
        Notice::RecvAddr { ring } => channel.recv_addr(&mut shared.transport, ring)?,
        Notice::RecvAddrReply { accepted } => {
            channel.recv_addr_reply(&mut shared.transport, accepted)?;
            shared.agenda.rings.extend(accepted.then_some((channel.link, connection.peer)));
        }
        Notice::RingRecall => channel.ring_recalled()?,
        Notice::RingEnd => channel.ring_ended()?,
        Notice::AskWrite { send, part, offset, len, target } => {
            bulk::asked_to_write(shared, connection, (at, target), (send, part), (offset, len))?;
        }
        Notice::Written { part, moved } => bulk::written(shared, connection, at, part, moved)?,
        Notice::Resume { first } => failover::resume(connection, at, first)?,
        Notice::Ack { next } => {
            failover::acknowledged(&mut shared.transport.pool, connection, next)?
        }
    }
    connection.pending = true;
    Ok(())
}
