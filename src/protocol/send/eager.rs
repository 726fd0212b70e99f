//! Messages that fit one frame, alone or several to a frame.

use super::{Level, Outbound, Send, Sent, Stage, backlog};
use crate::{
    Descriptor, Error, Result,
    credit::Priority,
    hints::spill,
    matching::charge,
    memory::{Payload, Span},
    protocol::{Connection, Engine, Requests, Shared, To, Work},
    rail::RailSet,
    wire::{self, MatchHeader, Piece},
};

/// The longest payload whose send is compiled into its caller.
const SHORT: usize = 64;
/// What goes before each frame in a batch.
const ITEM_PREFIX: usize = 2;

impl<R: RailSet> Engine<R> {
    /// Completes a send at once, with no request, if its message can go in one frame now. Where
    /// flushing is costly, one that `may_wait` goes only if it is the first since the last poll.
    #[inline(always)]
    pub fn try_eager(&mut self, to: To, payload: impl Payload, may_wait: bool) -> bool {
        let Some(connection) = self.peers.connection_mut(to.peer) else { return false };
        to.level == Level::Reusable
            && if payload.size() <= SHORT {
                send(&mut self.shared, connection, to.label, payload, may_wait)
            } else {
                send_long(&mut self.shared, connection, spill(to.label), payload, may_wait)
            }
    }

    /// For a send that cannot have a request: tries again after what is ahead of it.
    #[inline(never)]
    pub fn retry_eager(&mut self, to: To, payload: Span<'_>) -> Result<()> {
        if to.level != Level::Reusable {
            return Err(Error::Invalid("try_send cannot wait for a delivery or a match"));
        }
        let Self { shared, peers, .. } = self;
        let connection = peers.reach(shared, to.peer)?;
        if connection.pending {
            super::progress_sends(shared, connection);
        }
        let outbound = &connection.outbound;
        let is_next = outbound.backlog.is_empty()
            && outbound.withholding.is_none()
            && outbound.can_pay(payload.len());
        if is_next && send_in_turn(shared, connection, to.label, payload, false) {
            return Ok(());
        }
        // A rail that was busy is tried again at each poll.
        connection.schedule(&mut shared.agenda);
        Err(Error::WouldBlock)
    }
}

/// Keeps the code for a longer payload out of the caller.
#[inline(never)]
fn send_long<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    label: MatchHeader,
    payload: impl Payload,
    may_wait: bool,
) -> bool {
    send(shared, connection, label, payload, may_wait)
}

#[inline(always)]
fn send<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    label: MatchHeader,
    payload: impl Payload,
    may_wait: bool,
) -> bool {
    let Connection { outbound, channels, replay, .. } = connection;
    let len = payload.size();
    if !(outbound.backlog.is_empty() && len < outbound.inline_below && outbound.can_pay(len)) {
        return false;
    }
    // A ring that needs no flush takes the frame in one step.
    if let (Some(channel), None) = (channels.first_mut(), replay)
        && channel.send_in_ring(
            &mut shared.transport.rails,
            outbound.labels.eager_size(label) + len,
            #[inline(always)]
            |stamp, out| outbound.write_eager(label, payload, stamp, out),
        )
    {
        // Under a profile nothing goes this way, so the peer's own count can be left out.
        shared.counters.protocols.eager += 1;
        return true;
    }
    send_in_turn(shared, connection, spill(label), payload, may_wait)
}

#[inline(never)]
fn send_in_turn<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    label: MatchHeader,
    payload: impl Payload,
    may_wait: bool,
) -> bool {
    let (size, polls) =
        (connection.outbound.labels.eager_size(label) + payload.size(), shared.counters.polls);
    let sent = !(may_wait && connection.outbound.waits_for_company(polls))
        && size <= connection.frame_limit()
        && connection.emit(&mut shared.transport, Priority::Data, size, |outbound, stamp, out| {
            outbound.write_eager(label, payload, stamp, out);
        });
    if sent {
        connection.channels[0].flush(&mut shared.transport);
        connection.outbound.sent_alone = Some(polls);
        connection.outbound.count(&mut shared.counters, Sent { eager: 1, ..Sent::default() });
    }
    sent
}

/// Whether the message goes in one frame.
pub(super) fn fits(connection: &Connection, label: MatchHeader, len: usize) -> bool {
    connection.outbound.labels.eager_size(label) + len <= connection.frame_limit()
}

/// The sends of the backlog, up to the first that has been cancelled.
fn queued<'a>(
    requests: &'a Requests,
    outbound: &Outbound,
    at: usize,
) -> Option<(&'a Send, &'a Descriptor)> {
    let entry = requests.get(*outbound.backlog.get(at)?)?;
    let Work::Send(send @ Send { stage: Stage::Queued, .. }) = entry.work() else { return None };
    Some((send, entry.memory()))
}

/// How many sends at the head of the backlog can share a frame, and the size of their own frames.
fn plan_run(requests: &Requests, connection: &Connection) -> (usize, usize) {
    let outbound = &connection.outbound;
    let (mut count, mut size, mut cost, mut labels) = (0, 0, 0, outbound.labels);
    // A frame in a ring costs no credit, so there is nothing to save.
    let mut is_open = !connection.channels[0].writes_ring();
    while let Some((send, memory)) = queued(requests, outbound, count) {
        let longer = size + labels.eager_size(send.label) + memory.len();
        cost += charge(memory.len());
        is_open &= !memory.is_packed()
            && Piece::Batch.size() + longer + (count + 1) * ITEM_PREFIX <= wire::FRAME
            && cost <= outbound.eager_credit
            && !send.asks_first
            && (send.released || outbound.withholding.is_none())
            && send.needs_no_match(memory.len(), outbound);
        if count > 0 && !is_open {
            break;
        }
        labels.skip(send.label);
        (count, size) = (count + 1, longer);
    }
    (count, size)
}

/// Sends the head of the backlog, which [`fits`], with as many of the sends behind it as do too.
pub(super) fn send_queued<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    let Shared { transport, requests, counters, .. } = shared;
    let (count, size) = plan_run(requests, connection);
    let size = size + if count > 1 { Piece::Batch.size() + count * ITEM_PREFIX } else { 0 };
    let sent = connection.emit(transport, Priority::Data, size, |outbound, mut stamp, mut out| {
        if count > 1 {
            Piece::Batch.emit(std::mem::take(&mut stamp), &mut out);
        }
        for at in 0..count {
            let Some((send, memory)) = queued(requests, outbound, at) else { break };
            let size = outbound.labels.eager_size(send.label) + memory.len();
            if count > 1 {
                wire::begin_batch_item(size, &mut out);
            }
            outbound.write_eager(send.label, memory, stamp, out.reborrow().first(size));
            out = out.skip(size);
        }
    });
    if sent {
        connection.outbound.count(counters, Sent { eager: count as u64, ..Sent::default() });
        (0..count).for_each(|_| backlog::left(requests, &mut connection.outbound));
    }
    sent
}
