//! Messages that fit one frame, alone or several to a frame.

use super::{
    Core,
    connection::Connection,
    inbox, outgoing,
    receive::{self, Envelope},
    request::{Entry, Requests, Work},
};
use crate::{
    credit::Priority,
    error::Fault,
    matching::charge,
    memory::{Payload, Span},
    rail::Rail,
    wire::{self, Label, Packet, Piece, Stamp},
};

/// The longest frame that is not cut up, so that the receiver can copy one piece out while the
/// next is copied in.
pub(super) const WHOLE: usize = 8192 + wire::MAX_HEADER;

/// Whether the message goes in one frame.
#[inline(always)]
pub fn fits(connection: &Connection, label: Label, len: usize) -> bool {
    connection.labels_out.eager_size(label) + len <= connection.frame_limit().min(WHOLE)
}

/// Sends a message that [`fits`], if it can go now and nothing is ahead of it.
#[inline(always)]
pub fn send_now<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: impl Payload,
) -> bool {
    let Some(allowance) = connection.allowance.checked_sub(charge(payload.size())) else {
        return false;
    };
    let size = connection.labels_out.eager_size(label) + payload.size();
    let sent = connection.backlog.is_empty()
        && connection.emit(&mut core.fabric, Priority::Data, size, |labels, stamp, mut out| {
            labels.emit_eager(label, stamp, &mut out);
            payload.copy_out(0, out);
        });
    if sent {
        connection.allowance = allowance;
        connection.channels[0].flush(&mut core.fabric);
        core.counters.protocols.eager += 1;
    }
    sent
}

/// The sends at the head of the backlog that can share a frame.
#[derive(Default)]
struct Run {
    count: usize,
    /// The size of their frames, each with its length before it.
    size: usize,
    charge: u64,
}

const ITEM_PREFIX: usize = 2;

fn plan_run(requests: &Requests, connection: &Connection) -> Run {
    let (mut run, mut labels) = (Run::default(), connection.labels_out);
    for &request in &connection.backlog {
        let Some(Entry { work: Work::Send(send), finished: false, memory, .. }) =
            requests.get(request)
        else {
            break;
        };
        let size = run.size + ITEM_PREFIX + labels.eager_size(send.label) + memory.len();
        // A frame in a ring costs no credit, so there is nothing to save.
        let full = connection.channels[0].writes_ring() || Piece::Batch.size() + size > wire::FRAME;
        if (run.count > 0 && full) || !send.could_be_eager(memory.len(), connection) {
            break;
        }
        let charge = run.charge + charge(memory.len());
        if charge > connection.allowance {
            break;
        }
        labels.skip(send.label);
        run = Run { count: run.count + 1, size, charge };
    }
    run
}

/// Sends the head of the backlog, which [`fits`], with as many of the sends behind it as do too.
pub(super) fn send_queued<R: Rail>(core: &mut Core<R>, connection: &mut Connection) -> bool {
    let run = plan_run(&core.requests, connection);
    let batch = run.count > 1;
    let size = if batch { Piece::Batch.size() + run.size } else { run.size - ITEM_PREFIX };
    let backlog = std::mem::take(&mut connection.backlog);
    let sent = connection.emit(&mut core.fabric, Priority::Data, size, |labels, stamp, mut out| {
        if batch {
            Piece::Batch.emit(stamp, &mut out);
        }
        for request in backlog.iter().take(run.count) {
            let Entry { work: Work::Send(send), memory, .. } = &core.requests[request.id()] else {
                continue;
            };
            if batch {
                wire::begin_batch_item(labels.eager_size(send.label) + memory.len(), &mut out);
            }
            labels.emit_eager(send.label, if batch { Stamp::default() } else { stamp }, &mut out);
            memory.copy_out(0, out.reborrow().first(memory.len()));
            out = out.skip(memory.len());
        }
    });
    connection.backlog = backlog;
    if sent {
        connection.allowance -= run.charge;
        core.counters.protocols.eager += run.count as u64;
        (0..run.count).for_each(|_| outgoing::left(core, connection));
    }
    sent
}

/// Takes in a whole message. Returns false if it took the last receive that was posted.
#[inline(always)]
pub(super) fn eager_recv<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    admit(core, connection, payload.len())?;
    deliver(core, connection, label, payload)
}

/// Checks that the peer may begin an eager or packetized message now, and charges for it.
#[inline(always)]
pub(super) fn admit<R>(
    core: &mut Core<R>,
    connection: &Connection,
    len: usize,
) -> Result<(), Fault> {
    if connection.assembly.is_none() && core.budget.spend(connection.peer, charge(len)) {
        return Ok(());
    }
    Err(Fault::protocol("a message out of turn or beyond its allowance"))
}

/// Gives a whole message to its receive, or holds it. Returns as [`eager_recv`] does.
#[inline(always)]
fn deliver<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> Result<bool, Fault> {
    acknowledge(connection, label);
    let envelope = Envelope::of(connection.peer, label, payload.len() as u64);
    let Some(id) = receive::match_posted(core, label.untagged(), envelope) else {
        return inbox::hold_copy(core, label.untagged(), envelope, payload).map(|()| true);
    };
    receive::fill_request(&mut core.requests[id], 0, payload);
    receive::complete(core, id);
    Ok(!core.inbox.posted(label.untagged()).is_empty())
}

/// Counts a message that has arrived whole, if its sender wants to hear of that.
#[inline(always)]
pub(super) fn acknowledge(connection: &mut Connection, label: Label) {
    if label.wants_ack() {
        connection.arrived = connection.arrived.wrapping_add(1);
        connection.pending = true;
    }
}

/// Takes in the messages of a batch.
pub(super) fn batch_recv<R>(
    core: &mut Core<R>,
    connection: &mut Connection,
    mut rest: Span<'_>,
) -> Result<(), Fault> {
    while !rest.is_empty() {
        let (at, len) = wire::batch_item(&rest).map_err(Fault::protocol)?;
        let frame = rest.skip(at).first(len);
        let header =
            wire::parse_header(&frame, &mut connection.labels_in).map_err(Fault::protocol)?;
        let Packet::Eager(label) = header.packet else {
            return Err(Fault::protocol("a batch of something other than messages"));
        };
        eager_recv(core, connection, label, frame.skip(header.size))?;
        rest = rest.skip(at + len);
    }
    Ok(())
}
