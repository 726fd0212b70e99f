//! Pushing out all that waits for a peer.

use super::backlog;
use crate::{
    protocol::{Connection, Shared, bulk, one_sided, peer::failover},
    rail::RailSet,
};

/// The most data frames in one go, so that a long message does not stop us from receiving.
const BURST: usize = 64;

/// Sends what waits for the peer, as far as credits and room allow, and makes the copies that wait.
/// Frames go first, so that the peer copies while we do. Says whether anything happened.
pub fn progress_sends<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    let mut any = send_frames(shared, connection);
    while bulk::copy_next(shared, connection) {
        any = send_frames(shared, connection) | true;
    }
    any
}

#[inline(never)]
fn send_frames<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    let mut sent = false;
    for channel in &mut connection.channels {
        sent |= channel.send_notices(&mut shared.transport);
    }
    sent |= failover::progress(&mut shared.transport, connection);
    while let Some(&control) = connection.control.front()
        && connection.emit_control(&mut shared.transport, control)
    {
        connection.control.pop_front();
        sent = true;
    }
    if let Some(acknowledgement) = connection.inbound.owed()
        && connection.emit_control(&mut shared.transport, acknowledgement)
    {
        connection.inbound.acknowledge();
        sent = true;
    }
    let mut turns = 0;
    while turns < BURST
        && backlog::send_next(shared, connection)
            | bulk::send_data(shared, connection)
            | one_sided::send_next(shared, connection)
    {
        turns += 1;
    }
    shared.counters.pieces += turns as u64;
    let outbound = &mut connection.outbound;
    let since = outbound.stalled_since.filter(|_| turns == 0).unwrap_or(shared.agenda.last_tick);
    outbound.stalled_since = (!outbound.backlog.is_empty()).then_some(since);
    let mut retry = turns == BURST;
    let mut pending = !(connection.has_sent_all()
        && connection.control.is_empty()
        && connection.outbound.withholding.is_none()
        && failover::is_settled(connection));
    for channel in &mut connection.channels {
        sent |= channel.return_credits(&mut shared.transport);
        channel.flush(&mut shared.transport);
        retry |= channel.take_busy();
        pending |= channel.has_notices() || channel.ledger.owes();
    }
    // What waits for credit goes when a frame brings some. Room comes with no such word.
    connection.pending = pending;
    if retry {
        connection.schedule(&mut shared.agenda);
    }
    sent || turns > 0
}
