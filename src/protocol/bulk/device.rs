//! A message between two device buffers on one host, in one copy.
//!
//! The receiver asks for a handle in place of frames, and copies from the sender's buffer itself. So
//! an envelope carries nothing of the device, and an unexpected one holds none of its memory. A sender
//! that has no handle sends frames, and a receiver that cannot use one asks for them.

use std::task::Poll;

use bytemuck::Zeroable;
use serde::Serialize;

use super::{Part, Way};
use crate::{
    Descriptor, SingleCopy,
    credit::Priority,
    cuda::{Detour, Handle, Transfer},
    error::Fault,
    memory::{Span, SpanMut},
    protocol::{Connection, Peers, Shared, progress_sends},
    rail::RailSet,
    wire::Piece,
};

/// How long messages between two device buffers on this host went.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Received in one copy.
    pub single_copy: u64,
    /// Sent through the host, because the buffer is managed, from a pool, virtual or irregular.
    pub staged_unexportable: u64,
    /// Received through the host, because this process cannot see the sender's GPU.
    pub staged_hidden: u64,
    /// Moved through the host, because the driver refused or the two strides do not fit.
    pub staged_refused: u64,
}

impl DeviceStats {
    fn note(&mut self, detour: Detour) {
        let (count, why) = match detour {
            Detour::Unexportable => {
                (&mut self.staged_unexportable, "CUDA cannot export the buffer".into())
            }
            Detour::Hidden => {
                (&mut self.staged_hidden, "the sender's GPU is hidden from us".into())
            }
            Detour::Failed(error) => (&mut self.staged_refused, error.to_string()),
        };
        *count += 1;
        if count.is_power_of_two() {
            crate::log!(info, "device messages go through the host ({count} so far): {why}");
        }
    }
}

/// Whether `memory` is on a device, and could move in one copy to or from that of the peer.
pub fn is_near<R>(shared: &Shared<R>, connection: &Connection, memory: &Descriptor) -> bool {
    let abilities = connection.channels.first().map(|channel| channel.abilities);
    memory.packing::<Transfer>().is_some()
        && matches!(shared.transport.settings.single_copy, SingleCopy::Auto | SingleCopy::Read)
        && abilities.is_some_and(|it| it.maps || it.to_self)
}

/// Answers the oldest stream with a handle for `process`, and says whether that has gone. `None`
/// leaves the answer to frames.
#[cold]
pub(super) fn send_handle<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    id: u32,
    process: u64,
) -> Option<bool> {
    connection.bulk.streams[0].handle_for = None;
    let memory = shared.requests[id].memory();
    let mut transfer =
        is_near(shared, connection, memory).then(|| memory.packing::<Transfer>())??;
    let handle = transfer.export(process).map_err(|why| shared.counters.device.note(why)).ok()?;
    let piece = Piece::Handle { part: connection.bulk.streams[0].part };
    let size = piece.size() + size_of::<Handle>();
    let sent = connection.emit(&mut shared.transport, Priority::Data, size, |_, stamp, mut out| {
        piece.emit(stamp, &mut out);
        out.copy_from(bytemuck::bytes_of(&handle).into());
    });
    if sent {
        connection.bulk.streams.pop_front();
    } else {
        connection.bulk.streams[0].handle_for = Some(process);
    }
    Some(sent)
}

/// The sender has answered the part `token` with a handle.
#[cold]
pub fn handle_arrived<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    token: u32,
    payload: Span<'_>,
) -> Result<(), Fault> {
    let (unasked, mut handle) =
        (|| Fault::protocol("a handle that was not asked for"), Handle::zeroed());
    let Some(Part { way: Way::Frames, pin: Some(pin), range, .. }) =
        connection.bulk.parts.get(token as usize)
    else {
        return Err(unasked());
    };
    let (memory, len) = (shared.requests[pin.id()].memory(), range.end);
    let is_expected = range.start == 0
        && payload.len() == size_of::<Handle>()
        && is_near(shared, connection, memory);
    let mut transfer = memory.packing::<Transfer>().filter(|_| is_expected).ok_or_else(unasked)?;
    SpanMut::from(bytemuck::bytes_of_mut(&mut handle)).copy_from(payload);
    let started = transfer.import(&handle, len, &mut connection.bulk.imports);
    drop(transfer);
    if let Err(why) = started {
        shared.counters.device.note(why);
        super::ended(shared, connection, token, false);
        return Ok(());
    }
    connection.bulk.parts[token as usize].way = Way::Importing;
    shared.agenda.importing.push((connection.peer, token));
    shared.requests.stir();
    Ok(())
}

/// Ends the parts whose device copies are over, and says whether there were any.
#[cold]
pub fn poll_imports<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers) -> bool {
    let mut importing = std::mem::take(&mut shared.agenda.importing);
    let before = importing.len();
    importing.retain(|&(peer, token)| {
        let Some(connection) = peers.connection_mut(peer) else { return false };
        let Some(Part { way: Way::Importing, pin: Some(pin), .. }) =
            connection.bulk.parts.get(token as usize)
        else {
            return false;
        };
        let transfer = shared.requests[pin.id()].memory().packing::<Transfer>();
        let Some(Poll::Ready(copied)) = transfer.map(|mut it| it.poll_import()) else {
            return true;
        };
        // A sender that has closed meanwhile may have used its buffer again.
        let is_open = |link| shared.transport.rails.may_read(link);
        let was_open = connection.channels.first().map(|it| it.link).is_some_and(is_open);
        let moved =
            copied.map_err(|error| shared.counters.device.note(error.into())).is_ok() && was_open;
        shared.counters.device.single_copy += u64::from(moved);
        super::ended(shared, connection, token, moved);
        // The caller may not poll again soon, and the sender waits for word.
        progress_sends(shared, connection);
        false
    });
    let any = importing.len() < before;
    if !importing.is_empty() {
        shared.requests.stir();
    }
    shared.agenda.importing = importing;
    any
}
