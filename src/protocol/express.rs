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
    PeerId,
    channel::Fabric,
    ids::LinkId,
    matching::{Pattern, charge},
    memory::{Span, SpanMut},
    rail::{RailSet, Reading},
    wire::{self, Cache, Label},
};

/// Sends a message if it can go into the peer's ring now.
#[inline(always)]
pub fn send<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    label: Label,
    payload: Span<'_>,
) -> bool {
    let Connection { channels, replay: None, backlog, allowance, labels_out, .. } = connection
    else {
        return false;
    };
    let size = labels_out.eager_size(label) + payload.len();
    if payload.len() > WHOLE - wire::MAX_HEADER || !backlog.is_empty() {
        return false;
    }
    let (Some(channel), Some(left)) =
        (channels.first_mut(), allowance.checked_sub(charge(payload.len())))
    else {
        return false;
    };
    channel.send_in_ring(
        &mut core.fabric.rails,
        size,
        #[inline(always)]
        |stamp, mut out| {
            *allowance = left;
            core.counters.protocols.eager += 1;
            labels_out.emit_eager(label, stamp, &mut out);
            out.copy_from(payload);
        },
    )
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
    let (peer, link, seen, labels_in) = clear_ring(fabric, connection, 0)?;
    let mut received = None;
    for _ in 0..peeks {
        let accepted = fabric.rails.ring_read(
            link,
            #[inline(always)]
            |frame| {
                let Some((envelope, payload)) = plain_message(frame, peer, seen, labels_in) else {
                    return Reading::Declined;
                };
                let fits = pattern.accepts(envelope.key()) && payload.len() <= buffer.len();
                if !(fits && budget.spend(peer, charge(payload.len()))) {
                    return Reading::Declined;
                }
                SpanMut::from(&mut *buffer).copy_from(payload);
                counters.messages_received += 1;
                received = Some(envelope);
                Reading::Last
            },
        );
        if received.is_some() || !accepted {
            break;
        }
    }
    received
}

/// The peer, the link, the latest grant and the label cache, if the channel `at` has a ring whose
/// frames need no counting and can begin a message.
#[inline(always)]
fn clear_ring<'a, R: RailSet>(
    fabric: &mut Fabric<R>,
    connection: &'a mut Connection,
    at: usize,
) -> Option<(PeerId, LinkId, u16, &'a mut Cache)> {
    let Connection { peer, channels, labels_in, assembly: None, pending: false, .. } = connection
    else {
        return None;
    };
    let channel = channels.get_mut(at).filter(|c| c.reads_ring() && c.next_number.is_none())?;
    channel.heard(fabric, true);
    Some((*peer, channel.link, channel.ledger.grants().1, labels_in))
}

/// It does no harm if a frame that is declined after this is parsed again.
#[inline(always)]
fn plain_message<'a>(
    frame: Span<'a>,
    peer: PeerId,
    seen: u16,
    labels: &mut Cache,
) -> Option<(Envelope, Span<'a>)> {
    let (label, size) = wire::parse_plain(&frame, seen, labels)?;
    let payload = frame.skip(size);
    Some((Envelope::of(peer, label, payload.len() as u64), payload))
}

/// Takes up to `most` frames from the ring of the channel `at`. Returns false if it stopped at one
/// that it declines.
#[inline(always)]
pub(super) fn receive<R: RailSet>(
    core: &mut Core<R>,
    connection: &mut Connection,
    at: usize,
    mut most: usize,
) -> bool {
    let Core { fabric, requests, inbox, budget, counters, .. } = core;
    let Some((peer, link, seen, labels_in)) = clear_ring(fabric, connection, at) else {
        return false;
    };
    fabric.rails.ring_read(
        link,
        #[inline(always)]
        |frame| {
            let Some((envelope, payload)) = plain_message(frame, peer, seen, labels_in) else {
                return Reading::Declined;
            };
            let posted = inbox.posted(false);
            let Some(id) = posted.find(envelope.key()) else { return Reading::Declined };
            let entry = &mut requests[id];
            let Work::Recv(recv @ Recv { role: Role::Plain, .. }) = &mut entry.work else {
                return Reading::Declined;
            };
            if !budget.spend(peer, charge(payload.len())) {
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
