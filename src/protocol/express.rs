//! The common case, written straight through: a message of one frame, in a ring, for a receive
//! that is posted. Anything else is declined before it has changed anything, and takes the general
//! path in `eager`.

use super::{
    Core,
    connection::Connection,
    eager::WHOLE,
    receive::{Envelope, Recv, Role, fill_request},
    request::Work,
};
use crate::{
    channel::Channel,
    matching::{Pattern, charge},
    memory::{Span, SpanMut},
    rail::{RailSet, Reading},
    wire::{self, Label},
};

/// The longest payload whose send is compiled into its caller.
const SHORT: usize = 64;

/// Sends a message if it can go into the peer's ring now.
#[inline(always)]
pub fn send<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> bool {
    if payload.len() <= SHORT {
        return put(core, connection, label, payload);
    }
    payload.len() <= WHOLE - wire::MAX_HEADER && put_long(core, connection, label, payload)
}

#[inline(never)]
fn put_long<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> bool {
    put(core, connection, label, payload)
}

#[inline(always)]
fn put<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> bool {
    let Connection { channels, replay: None, backlog, allowance, labels_out, .. } = connection
    else {
        return false;
    };
    let (true, Some(channel), Some(left)) =
        (backlog.is_empty(), channels.first_mut(), allowance.checked_sub(charge(payload.len())))
    else {
        return false;
    };
    let header = labels_out.eager_size(label);
    channel.send_in_ring(
        &mut core.fabric.rails,
        header + payload.len(),
        #[inline(always)]
        |stamp, mut out| {
            *allowance = left;
            core.counters.protocols.eager += 1;
            // The header goes last: the reader is watching its line, and would take it back.
            out.reborrow().skip(header).copy_from(payload);
            labels_out.emit_eager(label, stamp, &mut out);
        },
    )
}

/// How a run of frames ended.
#[derive(Clone, Copy)]
pub struct Run {
    /// A message was taken.
    pub any: bool,
    /// It stopped at a frame that needs the general path.
    pub declined: bool,
}

/// Passes message after message from the ring of the channel `at` to `take`, looking `peeks` times
/// for the first.
#[inline(always)]
fn read<R: RailSet>(
    rails: &mut R,
    connection: &mut Connection,
    (at, peeks): (usize, u32),
    mut take: impl FnMut(Envelope, Span<'_>) -> Reading,
) -> Run {
    const DECLINED: Run = Run { any: false, declined: true };
    let Connection { peer, channels, labels_in, assembly: None, pending: false, .. } = connection
    else {
        return DECLINED;
    };
    let plain = |channel: &&mut Channel| channel.reads_ring() && channel.next_number.is_none();
    let Some(channel) = channels.get_mut(at).filter(plain) else { return DECLINED };
    let (peer, seen, mut any) = (*peer, channel.ledger.grants().1, false);
    let accepted = rails.ring_read(
        channel.link,
        peeks,
        #[inline(always)]
        |frame| {
            // It does no harm if a frame that is declined after this is parsed again.
            let Some((label, size)) = wire::parse_plain(&frame, seen, labels_in) else {
                return Reading::Declined;
            };
            let payload = frame.skip(size);
            let reading = take(Envelope::of(peer, label, payload.len() as u64), payload);
            any |= reading != Reading::Declined;
            reading
        },
    );
    if any {
        channel.heard_in_ring();
    }
    Run { any, declined: !accepted }
}

/// Receives straight from the ring of the only peer that `pattern` accepts, with no request, if
/// the message comes within `peeks` looks. The caller has checked that nothing could match first.
#[inline(always)]
pub fn receive_into<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    pattern: Pattern,
    buffer: &mut [u8],
    peeks: u32,
) -> Option<Envelope> {
    let Core { fabric, budget, counters, .. } = core;
    let mut received = None;
    read(
        &mut fabric.rails,
        connection,
        (0, peeks),
        #[inline(always)]
        |envelope, payload| {
            let fits = pattern.accepts(envelope.key()) && payload.len() <= buffer.len();
            if !(fits && budget.spend(envelope.peer, charge(payload.len()))) {
                return Reading::Declined;
            }
            SpanMut::from(&mut *buffer).copy_from(payload);
            counters.messages_received += 1;
            received = Some(envelope);
            Reading::Last
        },
    );
    received
}

/// Fills the receives of the lineup, one of which is waiting, from the ring of the channel `at`.
#[inline(always)]
pub fn fill_lineup<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    peeks: u32,
) -> Run {
    let Core { fabric, requests, budget, counters, .. } = core;
    let lineup = &mut requests.lineup;
    read(
        &mut fabric.rails,
        connection,
        (at, peeks),
        #[inline(always)]
        |envelope, payload| {
            let paid = || budget.spend(envelope.peer, charge(payload.len()));
            if !lineup.fill(envelope, payload, paid) {
                return Reading::Declined;
            }
            counters.messages_received += 1;
            if lineup.is_waiting() { Reading::Taken } else { Reading::Last }
        },
    )
}

/// Fills up to `most` receives of the posted queue from the ring of the channel `at`.
#[inline(never)]
pub(super) fn fill_posted<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    mut most: usize,
) -> Run {
    let Core { fabric, requests, inbox, budget, counters, .. } = core;
    let posted = inbox.posted(false);
    read(
        &mut fabric.rails,
        connection,
        (at, 1),
        #[inline(always)]
        |envelope, payload| {
            let Some(id) = posted.find(envelope.key()) else { return Reading::Declined };
            let entry = &mut requests[id];
            let Work::Recv(recv @ Recv { role: Role::Plain, .. }) = &mut entry.work else {
                return Reading::Declined;
            };
            if !budget.spend(envelope.peer, charge(payload.len())) {
                return Reading::Declined;
            }
            recv.envelope = Some(envelope);
            fill_request(entry, 0, payload);
            posted.remove(id);
            requests.finish(id);
            counters.messages_received += 1;
            most -= 1;
            if posted.is_empty() || most == 0 { Reading::Last } else { Reading::Taken }
        },
    )
}
