//! Long puts and gets in a single copy.
//!
//! Where a CPU copies, nothing but the target can check a key or stop an access. So the initiator
//! opens its own buffer, and the target copies. An adapter does both, so there the initiator
//! transfers, and once it has the key the target's CPU takes no part.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{
    SHORT, State, TOKEN,
    keys::{Lookup, Name},
    operations::{Kind, Stage},
};
use crate::{
    Rights, Segment, SingleCopy,
    channel::Channel,
    error::Fault,
    ids::LinkId,
    protocol::{Core, connection::Connection},
    rail::{Abilities, Access, Rail, Transfer},
    wire::{Direct, Extent, Remote},
};

/// What a put or a get does to the region.
pub(super) fn on_region(put: bool) -> (Rights, Access) {
    if put { (Rights::Write, Access::Write) } else { (Rights::Read, Access::Read) }
}

/// What it does to the initiator's buffer.
fn on_buffer(put: bool) -> Access {
    on_region(!put).1
}

/// Whether transfers need no help from the far CPU. A stream socket can write but not read, and
/// the end of its write says only that the bytes have left.
pub(super) fn is_adapter(abilities: Abilities) -> bool {
    abilities.read && abilities.write && !abilities.cpu_copies
}

/// Whether the `single_copy` setting allows a transfer in that direction.
pub(super) fn is_allowed<R>(core: &Core<R>, access: Access) -> bool {
    let mode = core.fabric.settings.single_copy;
    mode == SingleCopy::Auto
        || mode == if access == Access::Read { SingleCopy::Read } else { SingleCopy::Write }
}

/// Sets an operation of the window on its way: in a single copy if possible, else in packets.
pub(super) fn begin<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
    number: u32,
) {
    match try_begin(core, connection, state, number) {
        Some(Stage::Done(_)) => ended(core, connection, state, number, true),
        Some(_) => {}
        None => state.operations.send_in_packets(number),
    }
}

fn try_begin<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
    number: u32,
) -> Option<Stage> {
    let op = state.operations.get(number)?;
    let (put, extent, len) = (op.kind == Kind::Put, op.extent, op.len());
    if len <= connection.eager_limit.max(SHORT) || op.timed || !(put || op.kind == Kind::Get) {
        return None;
    }
    let &Channel { link, abilities, .. } = connection.channels.first()?;
    let access = if abilities.cpu_copies { on_buffer(put) } else { on_region(put).1 };
    let offered = if access == Access::Read { abilities.read } else { abilities.write };
    if !(is_adapter(abilities) || (abilities.cpu_copies && offered)) || !is_allowed(core, access) {
        return None;
    }
    let (memory, rails) = (&core.requests[op.request?.id()].memory, &mut core.fabric.rails);
    if abilities.cpu_copies {
        // SAFETY: the request is not timed, and keeps its memory until `Copied` or the link's end.
        let buffer = unsafe { rails.expose(link, memory.contiguous(0, len)?, access) }?;
        state.outbox.notify(link, Direct::Copy { op: number, extent, put, buffer });
        op.stage = Stage::Exposed(link, buffer);
        return Some(op.stage);
    }
    let name = Name { link, key: extent.key, put };
    let Lookup::Open(remote) = state.keys.look_up(name, extent, &mut state.outbox)? else {
        op.stage = Stage::Keyless(link);
        return Some(op.stage);
    };
    let pieces: SmallVec<[Segment; 2]> = memory.range(0, len).collect();
    // SAFETY: the request is not timed, and keeps its memory until the transfer or the link ends.
    let transfer = unsafe { rails.transfer(link, access, &pieces, remote, number | TOKEN) };
    if transfer == Transfer::Refused {
        return None;
    }
    state.keys.use_key(name);
    op.stage = Stage::Moving(link);
    Some(if transfer == Transfer::Done { Stage::Done(None) } else { op.stage })
}

/// Goes on with the operations that were waiting for a key.
pub(super) fn resume<R: Rail>(core: &mut Core<R>, connection: &mut Connection, state: &mut State) {
    for number in state.operations.window() {
        if state.operations.get(number).is_some_and(|op| matches!(op.stage, Stage::Keyless(_))) {
            begin(core, connection, state, number);
        }
    }
}

/// The target's side of [`Direct::Copy`]. Says whether the bytes have moved.
pub(super) fn copy<R: Rail>(
    core: &mut Core<R>,
    channel: &mut Channel,
    extent: Extent,
    put: bool,
    buffer: Remote,
) -> bool {
    let access = on_buffer(put);
    if !channel.abilities.cpu_copies || !is_allowed(core, access) || extent.len == 0 {
        return false;
    }
    // SAFETY: the part allows the copy until the closure returns, and by then a CPU has made it.
    let transfer =
        |part| unsafe { core.fabric.rails.transfer(channel.link, access, &[part], buffer, TOKEN) };
    let moved =
        core.one_sided.regions.access(extent, on_region(put).0, transfer) == Ok(Transfer::Done);
    if moved {
        core.counters.one_sided.served += 1;
        channel.bytes_sent += if put { 0 } else { extent.len };
    }
    moved
}

/// The answer to [`Direct::Copy`] has come over `link`.
pub(super) fn copied<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
    link: LinkId,
    number: u32,
    moved: bool,
) -> Result<(), Fault> {
    match state.operations.get(number).map(|op| op.stage) {
        Some(Stage::Exposed(on, _)) if on == link => {
            ended(core, connection, state, number, moved);
            Ok(())
        }
        _ => Err(Fault::protocol("the end of a copy that it was not asked for")),
    }
}

pub(super) fn transferred<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
    token: u32,
    moved: bool,
) {
    ended(core, connection, state, state.operations.number_of(token), moved);
}

/// A single copy is over, and has either moved the bytes or left them to packets.
fn ended<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
    number: u32,
    moved: bool,
) {
    let Some(op) = state.operations.get(number) else { return };
    let put = op.kind == Kind::Put;
    let link = match op.stage {
        Stage::Exposed(link, buffer) => {
            core.fabric.rails.conceal(link, buffer);
            link
        }
        Stage::Moving(link) => {
            state.keys.release(Name { link, key: op.extent.key, put }, &mut state.outbox);
            link
        }
        _ => return,
    };
    if !moved {
        tracing::debug!("a one-sided operation on {} falls back to packets", connection.peer);
        return state.operations.send_in_packets(number);
    }
    op.stage = Stage::Done(None);
    core.counters.one_sided.single_copy += 1;
    if put && let Some(at) = connection.position(link) {
        connection.channels[at].bytes_sent += op.extent.len;
    }
}
