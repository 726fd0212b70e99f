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
    matching::charge,
    memory::Span,
    rail::{RailSet, Reading},
    wire::{self, Label},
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
    channel.send_in_ring(&mut core.fabric.rails, size, #[inline(always)] |stamp, mut out| {
        *allowance = left;
        core.counters.protocols.eager += 1;
        labels_out.emit_eager(label, stamp, &mut out);
        out.copy_from(payload);
    })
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
    let Connection { peer, channels, labels_in, assembly: None, pending: false, .. } = connection
    else {
        return false;
    };
    let Some(channel) = channels.get_mut(at).filter(|channel| channel.next_number.is_none()) else {
        return false;
    };
    channel.heard(fabric, true);
    let (peer, (_, seen)) = (*peer, channel.ledger.grants());
    fabric.rails.ring_read(channel.link, #[inline(always)] |frame| {
        // Parsing a frame twice does no harm.
        let Some((label, size)) = wire::parse_plain(&frame, seen, labels_in) else {
            return Reading::Declined;
        };
        let payload = frame.skip(size);
        let envelope = Envelope::of(peer, label, payload.len() as u64);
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
    })
}
