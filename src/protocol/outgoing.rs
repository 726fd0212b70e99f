//! A send from its start to its last frame: the backlog, the choice of protocol, and the pump
//! that sends whatever waits for a peer.
#![allow(unsafe_code)]

use bytes::Bytes;

use super::{
    Core,
    connection::Connection,
    eager, failover, one_sided, packetizer,
    rendezvous::{self, Announced},
    request::{Buffer, Fate, Request, Work},
};
use crate::{
    Error, SingleCopy,
    credit::Priority,
    error::Fault,
    matching::charge,
    memory::{Block, Payload, Scatter},
    rail::Rail,
    wire::{Control, Label},
};

/// The most data frames in one pump, so that a long message does not stop us from receiving.
const BURST: usize = 64;

/// The longest message that stays eager from a shared buffer, and in a stream.
const MAPPED: usize = 12 << 10;
const STREAMED: usize = 32 << 10;

/// When a send completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// When its buffer can be used again. The message then arrives even if we never poll again.
    #[default]
    Reusable,
    /// When the peer's endpoint has it.
    Delivered,
    /// When it has matched a receive.
    Matched,
}

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// In the backlog, with nothing sent.
    Queued,
    /// At the head of the backlog, with so many bytes sent.
    Packetizing(u32),
    /// All sent, and waiting for the acknowledgement.
    Undelivered,
    /// Its envelope is with the peer.
    Announced,
    /// Over, but for transfers that still read its buffer.
    Ended,
}

#[derive(Debug)]
pub struct Send {
    pub label: Label,
    pub level: Level,
    /// The caller may take the buffer back at any moment, so nothing else may be reading it.
    pub timed: bool,
    /// It goes by rendezvous even if it is short enough not to.
    pub direct: bool,
    pub stage: Stage,
    pub rendezvous: Announced,
}

impl Send {
    #[inline(always)]
    pub fn new(label: Label, level: Level, timed: bool) -> Self {
        let label = label.with_ack(level == Level::Delivered);
        Self {
            label,
            level,
            timed,
            direct: false,
            stage: Stage::Queued,
            rendezvous: Announced::default(),
        }
    }

    /// Whether the message is one that needs no rendezvous, given allowance.
    pub fn could_be_eager(&self, len: usize, connection: &Connection) -> bool {
        self.level != Level::Matched && !self.direct && len <= connection.eager_limit
    }
}

/// Whether a new send is faster copied directly, even if it is short enough for the ring. That is
/// so from a shared buffer, and in a stream of long messages, which share system calls.
pub fn goes_direct<R>(core: &Core<R>, connection: &mut Connection, memory: &Scatter) -> bool {
    let settings = &core.fabric.settings;
    let free = settings.eager_limit.is_none() && settings.single_copy == SingleCopy::Auto;
    let Some(first) = connection.channels.first().filter(|_| free) else { return false };
    let (abilities, len) = (first.abilities, memory.len());
    if len > MAPPED && abilities.maps && memory.contiguous(0, len).and_then(Block::around).is_some()
    {
        return true;
    }
    if len <= STREAMED || !(abilities.cpu_copies && abilities.read) {
        return false;
    }
    let has_company = connection.sent_alone == core.counters.polls;
    // The first of a burst is known only by the burst before it.
    std::mem::replace(&mut connection.streaming, has_company) || has_company
}

/// Sends what waits for the peer, as far as credits and room allow. Says whether anything went.
pub fn pump<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    let mut sent = false;
    for channel in &mut connection.channels {
        sent |= channel.send_notices(&mut core.fabric);
    }
    sent |= failover::pump(&mut core.fabric, connection);
    sent |= send_control(core, connection);
    let mut turns = 0;
    while turns < BURST
        && send_backlog(core, connection)
            | rendezvous::send_data(core, connection)
            | one_sided::send_next(core, connection)
    {
        turns += 1;
    }
    core.counters.pieces += turns as u64;
    let since = connection.stalled_since.filter(|_| turns == 0).unwrap_or(core.last_tick);
    connection.stalled_since = (!connection.backlog.is_empty()).then_some(since);
    let mut retry = turns == BURST;
    let mut pending = !(connection.backlog.is_empty()
        && connection.control.is_empty()
        && connection.streams.is_empty()
        && connection.one_sided.as_ref().is_none_or(|state| state.is_drained())
        && connection.arrived == connection.acknowledged
        && failover::is_settled(connection));
    for channel in &mut connection.channels {
        sent |= channel.return_credits(&mut core.fabric);
        channel.flush(&mut core.fabric);
        retry |= channel.take_busy();
        pending |= channel.has_notices() || channel.ledger.owes();
    }
    // What waits for credit is pumped when a frame brings some. Room comes with no such word.
    connection.pending = pending;
    if retry {
        connection.schedule(core);
    }
    sent || turns > 0
}

fn send_control<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    let mut sent = false;
    while let Some(&control) = connection.control.front()
        && connection.emit_control(&mut core.fabric, Priority::Control, control)
    {
        connection.control.pop_front();
        sent = true;
    }
    let count = connection.arrived;
    if count != connection.acknowledged
        && connection.emit_control(
            &mut core.fabric,
            Priority::Control,
            Control::Delivered { count },
        )
    {
        connection.acknowledged = count;
        sent = true;
    }
    sent
}

/// Sends one frame for the head of the backlog.
fn send_backlog<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    let (request, entry) = loop {
        let Some(&request) = connection.backlog.front() else { return false };
        if let Some(entry) = core.requests.unfinished(request) {
            break (request, entry);
        }
        connection.backlog.pop_front();
        connection.cancelled -= 1;
    };
    let len = entry.memory.len();
    let Some(send) = entry.as_send() else { return false };
    if connection.channels.is_empty() {
        return false;
    }
    if let Stage::Packetizing(_) = send.stage {
        return packetizer::send_piece(core, connection, request);
    }
    if !send.could_be_eager(len, connection) || connection.allowance < charge(len) {
        return rendezvous::announce(core, connection, request);
    }
    // It may have been exposed for an envelope that found no credit, before the allowance came.
    send.rendezvous.conceal(&mut core.fabric, connection);
    if eager::fits(connection, send.label, len) {
        eager::send_queued(core, connection)
    } else {
        packetizer::send_piece(core, connection, request)
    }
}

/// The last byte of the head of the backlog has gone.
#[inline]
pub(super) fn left<R>(core: &mut Core<R>, connection: &mut Connection) {
    let Some(request) = connection.backlog.pop_front() else { return };
    match core.requests[request.id()].as_send() {
        Some(send) if send.label.wants_ack() => {
            send.stage = Stage::Undelivered;
            connection.undelivered.push_back(request);
        }
        _ => core.requests.finish(request.id()),
    }
}

/// The peer has `count` of the messages that asked to hear so.
pub(super) fn delivered<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    count: u32,
) -> Result<(), Fault> {
    let new = count.wrapping_sub(connection.delivered) as usize;
    if new > connection.undelivered.len() {
        return Err(Fault::protocol("an acknowledgement of messages that were never sent"));
    }
    connection.delivered = count;
    connection.undelivered.drain(..new).for_each(|request| core.requests.finish(request.id()));
    Ok(())
}

/// Ends a send at once if nothing of it has gone, and asks the peer if only its envelope has.
pub fn cancel<R: Rail>(core: &mut Core<R>, connection: &mut Connection, request: Request) {
    let Some(entry) = core.requests.unfinished(request) else { return };
    let Some(send) = entry.as_send() else { return };
    match send.stage {
        Stage::Queued => {
            send.rendezvous.conceal(&mut core.fabric, connection);
            entry.fail(Error::Cancelled);
            core.requests.finish(request.id());
            connection.cancelled += 1;
            if connection.cancelled > connection.backlog.len() / 2 {
                connection.backlog.retain(|&request| core.requests.unfinished(request).is_some());
                connection.cancelled = 0;
            }
        }
        Stage::Announced if !std::mem::replace(&mut send.rendezvous.cancelling, true) => {
            let (tag, untagged) = (send.label.tag, send.label.untagged());
            connection.post(core, Control::Cancel { send: request.to_wire(), tag, untagged });
            pump(core, connection);
        }
        _ => {}
    }
}

/// Lets go of the buffer of a timed send whose deadline has passed. The rest of the send's life
/// goes on unseen.
pub fn abandon<R: Rail>(core: &mut Core<R>, connection: &mut Connection, request: Request) {
    let Some(entry) = core.requests.unfinished(request) else { return };
    entry.fate = Fate::Forget;
    let memory = std::mem::take(&mut entry.memory);
    let Work::Send(send) = &mut entry.work else { return };
    send.rendezvous.withdrawn = true;
    if let Stage::Packetizing(_) = send.stage {
        // The peer takes no other message until this one is whole.
        let mut copy = vec![0; memory.len()];
        memory.copy_out(0, copy[..].as_mut().into());
        let copy = Bytes::from(copy);
        // SAFETY: the entry owns the copy for as long as it has the scatter.
        entry.memory = unsafe { Scatter::new(&[copy[..].into()]) };
        entry.buffer = Buffer::Sent(copy);
    }
    cancel(core, connection, request);
}
