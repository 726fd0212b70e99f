//! Undoing a match, so that no deadline loses a message or fails a receive.
//!
//! When the receiver gives up, the message is unexpected again in its old place, and its bytes go
//! on arriving in memory of our own. When the sender does, the receive is posted in its old place.

use super::{
    Arrival, Envelope, Matcher, Recv, Role, assembly,
    fetch::{Fetch, Store},
    fill::footprint,
    matcher::{Body, Pace, Place},
    posting, withheld,
};
use crate::{
    Descriptor, Error, Lent,
    memory::Payload,
    protocol::{Buffer, Connection, Engine, Notify, Peers, Request, Requests, Shared, bulk},
    rail::RailSet,
};

/// Ends an incomplete receive as if it had never been posted. It has a borrowed buffer or a loan.
pub fn take_back<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers, request: Request) {
    let id = request.id();
    shared.requests.redirect(id, Notify::Nobody);
    let Some(entry) = shared.requests.working(request) else { return };
    let envelope = entry.envelope;
    let Some(&mut Recv { arrival, ref rest, .. }) = entry.as_recv() else { return };
    let (fetch, progress) = rest.as_ref().map(|rest| (rest.fetch, rest.bulk)).unwrap_or_default();
    let Some(envelope) = envelope else { return shared.matcher.cancel(&mut shared.requests, id) };
    let mut connection = peers.connection_mut(envelope.peer);
    let assembly = connection.as_ref().and_then(|it| it.inbound.filling(fetch.unwrap_or(id)));
    let revocable = assembly.is_some_and(|assembly| assembly.label.is_revocable());
    if fetch.is_some() {
        shared.requests.free(id);
    } else if let Some(assembly) = assembly {
        set_aside(shared, id, assembly.received, assembly.len);
    } else {
        let asked = shared.requests[id].memory().len().min(envelope.len as usize);
        // The next receive may have room for more, but a sender must not choose what we allocate.
        let len =
            if envelope.len <= shared.matcher.budget.limit { envelope.len as usize } else { asked };
        set_aside(shared, id, asked - progress.missing(), len);
        connection
            .iter_mut()
            .for_each(|connection| bulk::ask_for_rest(shared, connection, id, asked));
    }
    let (fetch, pace) = (fetch.unwrap_or(id), if revocable { Pace::Revocable } else { Pace::Slow });
    reinstate(shared, peers, envelope, arrival, Body::Fetching { fetch, pace });
}

/// Makes a fetch of the receive `id`, with room for `len` bytes of which the first have `arrived`.
/// Only frames fill a borrowed buffer between polls, so nothing else knows of its memory.
fn set_aside<R>(
    Shared { matcher, requests, .. }: &mut Shared<R>,
    id: u32,
    arrived: usize,
    len: usize,
) {
    let entry = &mut requests[id];
    let old = std::mem::take(entry.memory_mut());
    let lent = match (entry.own(Buffer::None), entry.error()) {
        (Buffer::Lent(lent), _) => Ok(lent),
        (_, Some(error)) => Err(error.clone()),
        _ => matcher.lend(len).map(|mut lent| {
            old.copy_out(0, lent[..arrived.min(len)].as_mut().into());
            lent
        }),
    };
    Fetch::cast(requests, id, lent.into(), Place::default());
}

impl<R: RailSet> Engine<R> {
    /// Makes a message unexpected again that a receive had taken whole.
    pub fn put_back(&mut self, envelope: Envelope, arrival: Arrival, payload: Lent) {
        let matcher = &mut self.shared.matcher;
        matcher.received = matcher.received.saturating_sub(1);
        let body = Body::Stored(Store::Lent(payload.into()));
        reinstate(&mut self.shared, &mut self.peers, envelope, arrival, body);
    }
}

/// Makes a message unexpected again, and gives it to the oldest receive that accepts it.
fn reinstate<R: RailSet>(
    shared: &mut Shared<R>,
    peers: &mut Peers,
    envelope: Envelope,
    arrival: Arrival,
    body: Body,
) {
    let fetch = if let Body::Fetching { fetch, .. } = body { Some(fetch) } else { None };
    let (place, is_in_line) = withheld::restore(shared, peers, envelope, arrival, body);
    if let Some(fetch) = fetch.and_then(|fetch| Fetch::of(&mut shared.requests, fetch)) {
        (fetch.place, fetch.heir) = (place, None);
    }
    let untagged = place.arrival.untagged();
    if is_in_line
        && !shared.matcher.claims.contains_key(&place.arrival)
        && let Some(waiter) = shared.matcher.posted[usize::from(untagged)].take(envelope.key())
    {
        posting::take(shared, peers, waiter, untagged, place.index);
    }
}

/// Drops an unexpected message that its sender has withdrawn. A claim on it is left to fail.
pub(super) fn drop_message(matcher: &mut Matcher, place: Place) {
    let claimed = matcher.claims.contains_key(&place.arrival);
    match matcher.get(place) {
        Some((_, body)) if claimed => *body = Body::Stored(Store::Lost(Error::Cancelled.into())),
        Some(_) => drop(matcher.queue(place.arrival).remove(place.index)),
        None => {}
    }
}

/// The sender has withdrawn the message that the request `id` was being filled with.
pub(super) fn withdrawn(matcher: &mut Matcher, requests: &mut Requests, id: u32) {
    let entry = &mut requests[id];
    let len = entry.memory().len();
    let Some(recv) = entry.as_recv() else { return };
    match *recv.role() {
        Role::Fetch(_) => {
            let Some((place, heir)) = matcher.drop_fetch(requests, id) else { return };
            drop_message(matcher, place);
            heir.into_iter().for_each(|heir| withdrawn(matcher, requests, heir.id()));
        }
        Role::PartOf(whole, offset) => {
            let (is_over, room) =
                (requests.working(whole).is_none(), requests[whole.id()].memory().len());
            if let Some(Recv { rest: Some(rest), cancelled, .. }) = requests[whole.id()].as_recv()
                && let Role::Many { used, .. } = &mut rest.role
                && *used == offset + footprint(len)
            {
                *used = offset;
                if is_over
                    && !*cancelled
                    && offset < room.max(1)
                    && requests[whole.id()].error().is_none()
                {
                    requests.resume(whole.id());
                    wait_again(matcher, requests, whole.id());
                }
            }
            requests.free(id);
        }
        _ => {
            entry.envelope = None;
            if entry.lends() {
                entry.describe(Descriptor::default());
                entry.own(Buffer::None);
                entry.forgive();
            }
            wait_again(matcher, requests, id);
        }
    }
}

fn wait_again(matcher: &mut Matcher, requests: &mut Requests, id: u32) {
    let Some(recv) = requests[id].as_recv() else { return };
    let (untagged, waiter) = (recv.untagged, recv.waiter(id));
    if recv.cancelled {
        return requests.abort(id, &Error::Cancelled);
    }
    matcher.seekers.reopen(untagged, waiter.order);
    if matcher.unexpected[usize::from(untagged)].find(waiter.pattern).is_some() {
        // Only a receive from any source can find a message waiting, and taking it needs that peer.
        matcher.restored.push(waiter);
    } else {
        matcher.posted[usize::from(untagged)].restore(waiter);
    }
}

/// Posts the receives that [`withdrawn`] had to leave for when all peers are at hand.
#[inline]
pub fn repost<R: RailSet>(shared: &mut Shared<R>, peers: &mut Peers) {
    while !shared.matcher.restored.is_empty() {
        let waiter = shared.matcher.restored.remove(0);
        let untagged = shared.requests[waiter.id].as_recv().is_some_and(|recv| recv.untagged);
        posting::take_all(shared, peers, waiter, untagged, None);
    }
}

/// Fails the receives that wait for a peer which is lost, and closes its account.
pub fn abort_all<R>(shared: &mut Shared<R>, connection: &mut Connection, error: &Error) {
    let filling = assembly::discard(shared, connection);
    withheld::end(shared, connection);
    let posted =
        shared.matcher.posted.iter_mut().flat_map(|posted| posted.drain(connection.peer.0));
    for id in filling.into_iter().chain(posted.map(|waiter| waiter.id)) {
        shared.requests.abort(id, error);
    }
    shared.matcher.budget.close(connection.peer);
}
