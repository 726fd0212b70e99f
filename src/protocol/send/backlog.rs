//! Sends that have a request: joining the backlog, the choice of protocol, and leaving early.

use super::{Outbound, Send, Sent, Stage, eager, pieces, progress_sends, withhold};
use crate::{
    Descriptor, Error, Result, SingleCopy,
    credit::Priority,
    cuda::Transfer,
    error::Fault,
    limits,
    matching::ENVELOPE,
    memory::Block,
    protocol::{Buffer, Connection, Engine, Notify, Request, Requests, Shared, To, Work, bulk},
    rail::RailSet,
    wire::{Control, Offer},
};

/// The longest message that stays eager from a shared buffer, and in a stream.
const MAPPED: usize = 12 << 10;
const STREAMED: usize = 32 << 10;

impl<R: RailSet> Engine<R> {
    /// Makes a complete request for a send that went at once.
    #[inline]
    pub fn sent(&mut self, to: To, memory: Descriptor, owned: Buffer) -> Request {
        let send = Send::new(to, false, Stage::Sent);
        let request = self.shared.requests.open(Notify::Queue, Work::Send(send), memory, owned);
        self.shared.requests.end(request.id());
        request
    }

    /// Starts a send that could not go at once. The loss of its peer shows in its completion.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        to: To,
        (memory, owned): (Descriptor, Buffer),
        notify: Notify,
        revocable: bool,
    ) -> Result<Request> {
        self.shared.requests.admit_send()?;
        limits::check(memory.len(), limits::MESSAGE, "bytes in a message")?;
        let send = Send::new(to, revocable, Stage::Queued);
        let request = self.shared.requests.open(notify, Work::Send(send), memory, owned);
        self.join_backlog(to.peer, request).map(|()| request)
    }

    #[inline(never)]
    fn join_backlog(&mut self, peer: crate::PeerId, request: Request) -> Result<()> {
        let Self { shared, peers, .. } = self;
        let Some(connection) = peers.reach_for(shared, peer, request)? else { return Ok(()) };
        if shared.requests[request.id()].memory().len() > MAPPED {
            choose_direct(shared, connection, request);
        }
        connection.outbound.backlog.push_back(request);
        if connection.outbound.backlog.len() == 1
            && connection.outbound.goes_alone(shared.counters.polls)
        {
            progress_sends(shared, connection);
        } else {
            connection.schedule(&mut shared.agenda);
        }
        Ok(())
    }
}

/// Has a send go by rendezvous if that is faster, though it may be short enough for the ring. That
/// is so from a shared buffer or a GPU, and in a stream of long messages, which share system calls.
/// In an exchange or on a shared core, the bytes are fresh and no core is idle, which suits the ring.
/// One that goes alone is tried both ways.
fn choose_direct<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
) {
    // A blocking send that the ring can take does not come to depend on the peer's polling.
    let may_try = shared.requests.callers(request).is_ok();
    let settings = &shared.transport.settings;
    let free = settings.eager_limit.is_none() && settings.single_copy == SingleCopy::Auto;
    let Some(first) = connection.channels.first().filter(|_| free) else { return };
    let memory = shared.requests[request.id()].memory();
    let has_handle = memory.packing::<Transfer>().is_some_and(|it| it.is_exportable())
        && bulk::is_near(shared, connection, memory);
    let Some((send, memory)) = shared.requests[request.id()].as_send() else { return };
    let (abilities, len, outbound) = (first.abilities, memory.len(), &mut connection.outbound);
    if send.revocable || memory.is_packed() {
        return send.asks_first |= has_handle;
    }
    let is_long = len > STREAMED && abilities.cpu_copies && abilities.read;
    if abilities.maps && memory.contiguous(0, len).and_then(Block::around).is_some() {
        send.asks_first = true;
    } else if is_long && !shared.transport.shares_core && !shared.matcher.waits_for(connection.peer)
    {
        let has_company = outbound.sent_alone == Some(shared.counters.polls);
        // The first of a burst is known only by the burst before it.
        send.asks_first = std::mem::replace(&mut outbound.streaming, has_company) || has_company;
        if may_try && !send.asks_first && send.needs_no_match(len, outbound) && first.writes_ring()
        {
            let now = shared.transport.rails.precise_now();
            send.asks_first = outbound.cadence.get_or_insert_default().goes_second(len, now);
        }
    }
}

/// The oldest send in the backlog that has not been cancelled.
#[inline(always)]
pub(super) fn head(requests: &mut Requests, outbound: &mut Outbound) -> Option<Request> {
    while requests.working(*outbound.backlog.front()?).is_none() {
        outbound.backlog.pop_front();
        outbound.cancelled -= 1;
    }
    outbound.backlog.front().copied()
}

/// Sends one frame for the head of the backlog, or about the messages that are withheld.
pub(super) fn send_next<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection) -> bool {
    if connection.outbound.withholding.is_some()
        && let Some(sent) = withhold::send_next(shared, connection)
    {
        return sent;
    }
    let Some(request) = head(&mut shared.requests, &mut connection.outbound) else { return false };
    let entry = &mut shared.requests[request.id()];
    let Some((send, memory)) = entry.as_send().filter(|_| !connection.channels.is_empty()) else {
        return false;
    };
    let (len, outbound) = (memory.len(), &connection.outbound);
    let is_eager = send.needs_no_match(len, outbound) && !send.asks_first && outbound.can_pay(len);
    match send.stage {
        Stage::Queued if is_eager && eager::fits(connection, send.label, len) => {
            connection.is_ready(&mut shared.agenda, memory, 0, len)
                && eager::send_queued(shared, connection)
        }
        Stage::Queued if is_eager => pieces::send_next(shared, connection, request),
        Stage::Packetizing(_) => pieces::send_next(shared, connection, request),
        // A proposal is free, since no other message can follow it.
        Stage::Queued if !send.revocable && outbound.eager_credit < ENVELOPE => false,
        Stage::Queued | Stage::Announcing => announce(shared, connection, request),
        Stage::Withdrawn if connection.emit_control(&mut shared.transport, Control::Withdraw) => {
            connection.outbound.backlog.pop_front();
            shared.requests.end(request.id());
            true
        }
        _ => false,
    }
}

/// Sends the envelope of `request`, the head of the backlog.
fn announce<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
) -> bool {
    let Some((send, memory)) = shared.requests[request.id()].as_send() else { return false };
    let (len, mut stage) = (memory.len(), send.stage);
    let deferred = send.needs_no_match(len, &connection.outbound);
    let is_parked = send.is_parked(len, &connection.outbound);
    let (label, offer, next) = if send.revocable {
        let (name, len) = (request.to_bits(), len as u64);
        let offer = Offer { send: name, len, deferred, writes: false, remote: None };
        (send.label.with_revocable(true), offer, Stage::Proposed)
    } else {
        let label = send.label.with_ack(false);
        if std::mem::replace(&mut stage, Stage::Announcing) == Stage::Queued {
            connection.bulk.open(request, false);
        }
        (label, bulk::offer(shared, connection, request, deferred), Stage::Announced)
    };
    let size = connection.outbound.labels.announce_size(label);
    let sent =
        connection.emit(&mut shared.transport, Priority::Data, size, |outbound, stamp, mut out| {
            outbound.labels.emit_announce(label, offer, stamp, &mut out);
        });
    if sent {
        stage = next;
        if next == Stage::Announced {
            connection.outbound.backlog.pop_front();
            connection.outbound.eager_credit -= ENVELOPE;
            connection.bulk.announced(request.id());
        }
        connection.outbound.count(&mut shared.counters, Sent::rendezvous(is_parked));
    }
    shared.requests[request.id()].as_send().into_iter().for_each(|(send, _)| send.stage = stage);
    sent
}

/// The last byte of the head of the backlog has gone.
#[inline(always)]
pub(super) fn left(requests: &mut Requests, outbound: &mut Outbound) {
    let Some(request) = outbound.backlog.pop_front() else { return };
    match requests[request.id()].as_send() {
        Some((send, _)) if send.label.wants_ack() => {
            send.stage = Stage::Sent;
            outbound.undelivered.push_back(request);
        }
        _ => requests.end(request.id()),
    }
}

/// The peer has `count` of the messages that asked to hear so.
pub fn delivered(
    requests: &mut Requests,
    outbound: &mut Outbound,
    count: u32,
) -> Result<(), Fault> {
    let new = count.wrapping_sub(outbound.delivered) as usize;
    if new > outbound.undelivered.len() {
        return Err(Fault::protocol("an acknowledgement of messages that were never sent"));
    }
    outbound.delivered = count;
    outbound.undelivered.drain(..new).for_each(|request| requests.end(request.id()));
    Ok(())
}

/// Ends a send at once if nothing of it has gone, and asks the peer if only its envelope has.
pub fn cancel<R: RailSet>(shared: &mut Shared<R>, connection: &mut Connection, request: Request) {
    let Some((send, _)) = shared.requests.working(request).and_then(|it| it.as_send()) else {
        return;
    };
    match send.stage {
        stage @ (Stage::Queued | Stage::Announcing) => {
            send.stage = Stage::Withdrawn;
            shared.requests.abort(request.id(), &Error::Cancelled);
            if stage == Stage::Announcing {
                bulk::close(shared, connection, request.id());
            }
            let outbound = &mut connection.outbound;
            outbound.cancelled += 1;
            if outbound.cancelled > outbound.backlog.len() / 2 {
                outbound.backlog.retain(|&request| shared.requests.working(request).is_some());
                outbound.cancelled = 0;
            }
        }
        Stage::Withheld { .. } => {
            withhold::cancel(&mut shared.requests, &mut connection.outbound, request);
            progress_sends(shared, connection);
        }
        Stage::Announced => {
            connection.control.extend(connection.bulk.cancel(request.id()));
            progress_sends(shared, connection);
        }
        _ => {}
    }
}

/// Lets go of a revocable send that has not ended, and of its buffer. Returns false if it is too
/// late: its last byte has gone, so the peer receives it.
pub fn withdraw<R: RailSet>(
    shared: &mut Shared<R>,
    connection: &mut Connection,
    request: Request,
) -> bool {
    shared.requests.redirect(request.id(), Notify::Nobody);
    let Some((send, memory)) = shared.requests[request.id()].as_send() else { return true };
    *memory = Descriptor::default();
    match send.stage {
        Stage::Sent => return false,
        Stage::Queued | Stage::Withheld { .. } => cancel(shared, connection, request),
        _ => {
            send.stage = Stage::Withdrawn;
            progress_sends(shared, connection);
        }
    }
    true
}

/// Fails the sends that have not left, or have not been acknowledged.
pub fn abort_all(requests: &mut Requests, outbound: &mut Outbound, error: &Error) {
    let withheld = outbound.withholding.take().map(|it| it.requests(requests)).unwrap_or_default();
    let sends = outbound.undelivered.drain(..).chain(withheld).chain(outbound.backlog.drain(..));
    for request in sends {
        if requests.working(request).is_some() {
            requests.abort(request.id(), error);
        }
    }
}
