//! Starting operations, and sending them in packets.

use super::{
    FETCH_WINDOW, SHORT, State, direct, on_event,
    operations::{Kind, Op, Operations, Stage},
    outbox::emit,
    with_state,
};
use crate::{
    credit::Priority,
    memory::{Payload, Span, SpanMut},
    protocol::{Core, connection::Connection, outgoing, request::Fate},
    rail::Rail,
    wire::{Extent, OneSided},
};

/// Queues `op`, and sends what can go.
pub fn start<R: Rail>(core: &mut Core<R>, connection: &mut Connection, op: Op) {
    let counters = &mut core.counters.one_sided;
    match op.kind {
        Kind::Put => counters.puts += 1,
        Kind::Get => counters.gets += 1,
        Kind::Atomic(_) => counters.atomics += 1,
        Kind::Flush => {}
    }
    let operations = &mut connection.one_sided.get_or_insert_default().operations;
    let first_in_line = operations.has_room();
    operations.push(op);
    operations.complete(&mut core.requests, connection.peer);
    if first_in_line && !connection.waits_for_company(core.counters.polls) {
        connection.sent_alone = core.counters.polls;
        outgoing::pump(core, connection);
    } else {
        connection.schedule(core);
    }
}

/// Sends a short put with no request, if it can go now.
pub fn try_put<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    extent: Extent,
    bytes: Span<'_>,
) -> bool {
    with_state(connection, |State { operations, .. }, connection| {
        let packet = OneSided::Put { op: operations.next_number(), extent, at: 0 };
        let fill = |out: SpanMut<'_>| bytes.copy_out(0, out);
        let sent = operations.has_room()
            && emit(&mut core.fabric, connection, Priority::Data, packet, bytes.len(), fill);
        if sent {
            connection.channels[0].flush(&mut core.fabric);
            let mut op = Op::new(Kind::Put, extent, false);
            op.stage = Stage::Sent;
            operations.push(op);
            operations.admit();
            core.counters.one_sided.puts += 1;
        }
        sent
    })
}

/// Copies the bytes of the newest operation, if that is a short put that has not gone.
pub fn detach<R>(core: &mut Core<R>, connection: &mut Connection) {
    if let Some(op) = connection.one_sided.as_mut().and_then(|state| state.operations.newest())
        && let (Kind::Put, Stage::Queued, ..=SHORT, Some(request)) =
            (op.kind, op.stage, op.len(), op.request)
        && op.staged.is_empty()
    {
        op.staged.resize(op.len(), 0);
        core.requests[request.id()].memory.copy_out(0, op.staged[..].as_mut().into());
    }
}

/// Lets go of the buffer of the newest operation, a timed one whose deadline has passed. What has
/// not been sent of it never is.
pub fn abandon<R: Rail>(core: &mut Core<R>, connection: &mut Connection) {
    on_event(core, connection, |core, state, _| {
        let Some(op) = state.operations.newest() else { return };
        if let Some(request) = op.request {
            let entry = &mut core.requests[request.id()];
            (entry.fate, entry.memory) = (Fate::Forget, Default::default());
        }
        match (op.kind, op.stage) {
            // A later flush reports what this one would have.
            (Kind::Flush, _) => {
                op.request.take().into_iter().for_each(|r| core.requests.finish(r.id()))
            }
            (_, Stage::Queued) => op.stage = Stage::Done(None),
            // An empty last piece follows, which the target answers as usual.
            (Kind::Put, Stage::Sending) => op.sent = op.len(),
            _ => {}
        }
    });
}

/// Lets operations into the window, and chooses how each goes. Says whether there were any.
pub(super) fn admit<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    state: &mut State,
) -> bool {
    let mut any = false;
    while connection.channels.first().is_some_and(|channel| channel.is_up())
        && let Some(number) = state.operations.admit()
    {
        any = true;
        if state.operations.get(number).is_some_and(|op| op.stage == Stage::Queued) {
            direct::begin(core, connection, state, number);
        }
    }
    state.operations.complete(&mut core.requests, connection.peer);
    any
}

/// Sends the next packet, if there is one and it can go.
pub(super) fn send_next<R: Rail>(
    core: &mut Core<R>,
    connection: &mut Connection,
    operations: &mut Operations,
) -> bool {
    let held = operations.held;
    let (number, op) = loop {
        let Some(&number) = operations.sending.front() else { return false };
        match operations.get(number) {
            Some(op) if matches!(op.stage, Stage::Queued | Stage::Sending) => break (number, op),
            _ => _ = operations.sending.pop_front(),
        }
    };
    let (extent, from, left) = (op.extent, op.sent, op.len() - op.sent);
    let at = from as u64;
    // `copies` is how many times the packet carries `covered` bytes.
    let (packet, covered, copies) = match op.kind {
        Kind::Put => {
            let packet = OneSided::Put { op: number, extent, at };
            (packet, left.min(connection.frame_limit().saturating_sub(packet.size())), 1)
        }
        Kind::Atomic(atomic) => {
            let copies = atomic.copies();
            let packet = OneSided::Atomic { op: number, extent, at, code: atomic.to_bytes() };
            (packet, left.min(SHORT / copies), copies)
        }
        Kind::Get | Kind::Flush => (OneSided::Get { op: number, extent }, left, 0),
    };
    let holds = if op.is_held() { covered } else { 0 };
    let fill = |mut out: SpanMut<'_>| match (op.kind, op.request) {
        (Kind::Put, Some(request)) if op.staged.is_empty() => {
            core.requests[request.id()].memory.copy_out(from, out);
        }
        _ => (0..copies).for_each(|copy| {
            out.copy_from(Span::from(&op.staged[..]).skip(copy * op.len() + from).first(covered));
        }),
    };
    if held + holds > FETCH_WINDOW
        || !emit(&mut core.fabric, connection, Priority::Data, packet, copies * covered, fill)
    {
        return false;
    }
    op.sent += covered;
    op.stage = if covered == left { Stage::Sent } else { Stage::Sending };
    operations.held += holds;
    if covered == left {
        operations.sending.pop_front();
    }
    true
}
