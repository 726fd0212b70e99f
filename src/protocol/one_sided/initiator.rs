//! Starting operations, and sending them in packets.

use super::{
    FETCH_WINDOW, SHORT, Turn, on_event,
    operations::{Kind, Op, Stage},
    outbox::emit,
};
use crate::{
    Descriptor, Error, PeerId, Regions, Result,
    credit::Priority,
    limits,
    memory::{Payload, Span, SpanMut},
    protocol::{
        Buffer, Connection, Engine, Notify, Request, Shared, Work, progress_sends,
        send::write_frame,
    },
    rail::{Rail, RailSet},
    wire::{Extent, OneSided},
};

impl<R: RailSet> Engine<R> {
    /// The table of regions that it serves.
    pub fn regions(&self) -> &Regions {
        &self.shared.one_sided.regions
    }

    pub fn set_regions(&mut self, regions: Regions) {
        self.shared.one_sided.regions = regions;
    }

    /// Queues `op`, and sends what can go. A short put whose bytes are not `owned` is done with them
    /// on return.
    pub fn start_access(
        &mut self,
        peer: PeerId,
        mut op: Op,
        (memory, owned): (Descriptor, Buffer),
        notify: Notify,
    ) -> Result<Request> {
        let Self { shared, peers, .. } = self;
        shared.requests.admit_send()?;
        limits::check(memory.len(), limits::MESSAGE, "bytes in a put or a get")?;
        let request = shared.requests.open(notify, Work::OneSided(peer), memory, owned);
        let Some(connection) = peers.reach_for(shared, peer, request)? else { return Ok(request) };
        let counters = &mut shared.counters.one_sided;
        match op.kind {
            Kind::Put => counters.puts += 1,
            Kind::Get => counters.gets += 1,
            Kind::Atomic(_) => counters.atomics += 1,
            Kind::Flush => {}
        }
        op.request = Some(request);
        let operations = &mut connection.one_sided.get_or_insert_default().operations;
        let first_in_line = operations.has_room();
        operations.push(op);
        operations.complete(&mut shared.requests, peer);
        if first_in_line && connection.outbound.goes_alone(shared.counters.polls) {
            progress_sends(shared, connection);
        } else {
            connection.schedule(&mut shared.agenda);
        }
        if let Some(op) = connection.one_sided.as_mut().and_then(|state| state.operations.newest())
            && (op.kind, op.stage, op.request) == (Kind::Put, Stage::Queued, Some(request))
            && op.len() <= SHORT
            && shared.requests[request.id()].owns_nothing()
            && !shared.requests[request.id()].memory().is_packed()
        {
            op.staged.resize(op.len(), 0);
            shared.requests[request.id()].memory().copy_out(0, op.staged[..].as_mut().into());
        }
        Ok(request)
    }

    /// Sends a short put with no request, if it can go now.
    pub fn try_put(&mut self, peer: PeerId, extent: Extent, bytes: Span<'_>) -> Result<()> {
        let Self { shared, peers, .. } = self;
        let connection = peers.reach(shared, peer)?;
        let operations = &connection.one_sided.get_or_insert_default().operations;
        let packet = OneSided::Put { op: operations.next_number(), extent, at: 0 };
        let (transport, fill) =
            (&mut shared.transport, |out: SpanMut<'_>| _ = bytes.copy_out(0, out));
        if !(operations.has_room()
            && emit(transport, connection, Priority::Data, packet, bytes.len(), fill))
        {
            progress_sends(shared, connection);
            return Err(Error::WouldBlock);
        }
        connection.channels[0].flush(transport);
        let operations = &mut connection.one_sided.get_or_insert_default().operations;
        let mut op = Op::new(Kind::Put, extent, false);
        op.stage = Stage::Sent;
        operations.push(op);
        operations.admit();
        shared.counters.one_sided.puts += 1;
        Ok(())
    }
}

/// Lets go of the borrowed buffer of the newest operation. If that has begun, it is carried out
/// whole, and if not, it never is.
pub fn give_up<R: Rail>(shared: &mut Shared<R>, connection: &mut Connection) {
    on_event(shared, connection, |Turn { shared, state, .. }| {
        let Some(op) = state.operations.newest() else { return };
        if let Some(request) = op.request {
            let memory = std::mem::take(shared.requests[request.id()].memory_mut());
            shared.requests.redirect(request.id(), Notify::Nobody);
            if (op.kind, op.stage) == (Kind::Put, Stage::Sending) {
                match op.staged.try_reserve_exact(op.len()) {
                    Ok(()) => op.staged.resize(op.len(), 0),
                    // An empty last piece follows, which the target answers as usual.
                    Err(_) => op.sent = op.len(),
                }
                memory.copy_out(0, op.staged[..].as_mut().into());
            }
        }
        match (op.kind, op.stage) {
            // A later flush reports what this one would have.
            (Kind::Flush, _) => {
                op.request.take().into_iter().for_each(|r| shared.requests.end(r.id()))
            }
            (_, Stage::Queued) => op.stage = Stage::Done(None),
            _ => {}
        }
    });
}

impl<R: Rail> Turn<'_, R> {
    /// Lets operations into the window, and chooses how each goes. Says whether there were any.
    pub(super) fn admit(&mut self) -> bool {
        let mut any = false;
        while self.connection.channels.first().is_some_and(|channel| channel.is_up())
            && let Some(number) = self.state.operations.admit()
        {
            any = true;
            if self.state.operations.get(number).is_some_and(|op| op.stage == Stage::Queued) {
                self.begin(number);
            }
        }
        self.state.operations.complete(&mut self.shared.requests, self.connection.peer);
        any
    }

    /// Sends the next packet, if there is one and it can go.
    pub(super) fn send_packet(&mut self) -> bool {
        let Self { shared, connection, state: super::State { operations, .. } } = self;
        let held = operations.held;
        let (number, op) = loop {
            let Some(&number) = operations.sending.front() else { return false };
            match operations.get(number) {
                Some(op) if matches!(op.stage, Stage::Queued | Stage::Sending) => {
                    break (number, op);
                }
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
        if held + holds > FETCH_WINDOW {
            return false;
        }
        let transport = &mut shared.transport;
        let sent = match (op.kind, op.request) {
            (Kind::Put, Some(request)) if op.staged.is_empty() => {
                let (memory, header) = (shared.requests[request.id()].memory(), packet.size());
                connection.is_ready(&mut shared.agenda, memory, from, covered)
                    && connection.emit(
                        transport,
                        Priority::Data,
                        header + covered,
                        |_, stamp, out| {
                            write_frame(out, stamp, (header, from), memory, |it| {
                                packet.emit(stamp, it)
                            });
                        },
                    )
            }
            _ => {
                emit(transport, connection, Priority::Data, packet, copies * covered, |mut out| {
                    let staged = Span::from(&op.staged[..]);
                    for copy in 0..copies {
                        out.copy_from(staged.skip(copy * op.len() + from).first(covered));
                    }
                })
            }
        };
        if !sent {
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
}
